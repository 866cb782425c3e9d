//! What all the tasks of one query share.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::model::Budget;
use crate::promql::native::{Remark, Remarks};
use crate::query::warnings::Warning;
use crate::query::{QueryError, Warnings};

const MAX_INFOS: usize = 10;

pub struct Run {
    pub budget: Budget,
    pub warnings: Warnings,
    infos: Mutex<BTreeSet<String>>,
    stop: CancellationToken,
}

/// Turns remarks on one expression into warnings and infos.
pub struct Reporter {
    pub run: Arc<Run>,
    /// Where the expression is in the query.
    pub position: String,
}

impl Reporter {
    pub fn report(&self, remark: Remark) {
        let sentence = format!("{} ({})", remark.sentence(), self.position);
        if remark.is_warning() {
            self.run.warnings.add(Warning::Promql(sentence))
        } else {
            self.run.add_info(&sentence)
        }
    }

    pub fn report_all(&self, remarks: &Remarks) {
        remarks.iter().for_each(|remark| self.report(remark));
    }
}

impl Run {
    pub fn new(budget: &Budget, warnings: &Warnings, stop: &CancellationToken) -> Self {
        Self { budget: budget.clone(), warnings: warnings.clone(), infos: Mutex::default(), stop: stop.clone() }
    }

    /// Fails once nobody waits for the answer. A loop that can be long and cannot yield calls this now and then.
    pub fn check(&self) -> Result<(), QueryError> {
        if self.stop.is_cancelled() { Err(QueryError::Cancelled) } else { Ok(()) }
    }

    pub fn add_info(&self, sentence: &str) {
        let mut infos = self.infos.lock();
        if infos.len() < MAX_INFOS && !infos.contains(sentence) {
            infos.insert(sentence.into());
        }
    }

    pub fn infos(&self) -> Vec<String> {
        self.infos.lock().iter().map(|sentence| format!("PromQL info: {sentence}")).collect()
    }
}
