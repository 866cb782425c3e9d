//! Writes one segment for each class of series, so that Redis can expire each class by itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::change::Change;
use super::writer::SegmentWriter;
use crate::client::Purpose;
use crate::codec::segment::Class;
use crate::storage::policy::Policy;

/// Tells the classes of series that come in order, so each is looked up only once.
pub struct Classifier {
    pub policy: Arc<Policy>,
    last: Option<(String, Option<Class>)>,
}

/// Without retention rules, it has one writer at most.
pub struct ClassWriters<'a> {
    change: &'a Change<'a>,
    purpose: Purpose,
    pub writers: BTreeMap<Option<Class>, SegmentWriter<'a>>,
}

impl Classifier {
    pub fn new(change: &Change) -> Self {
        Self { policy: change.connection.store.policy(), last: None }
    }

    pub fn class_of(&mut self, series: &str) -> Option<Class> {
        if !self.policy.has_rules() {
            return None;
        }
        self.last.take_if(|(last, _)| last != series);
        self.last.get_or_insert_with(|| (series.into(), self.policy.class_of(series))).1.clone()
    }
}

impl<'a> ClassWriters<'a> {
    pub fn new(change: &'a Change<'a>, purpose: Purpose) -> Self {
        Self { change, purpose, writers: BTreeMap::new() }
    }

    pub fn of(&mut self, class: Option<Class>) -> &mut SegmentWriter<'a> {
        self.writers.entry(class).or_insert_with(|| SegmentWriter::new(self.change, self.purpose))
    }
}
