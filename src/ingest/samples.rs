//! Takes samples whose series and times have been settled already, as those of RedisTimeSeries keys have.

use std::iter::Zip;
use std::ops::RangeFrom;
use std::slice;
use std::sync::Arc;

use super::Ingest;
use super::admit::{Abort, Handling, Origin};
use crate::model::known::{Lookup, Spelling};
use crate::model::{Batch, Invalid, Refusal, SAMPLE_FIELD, Series, Value};
use crate::protocol::Parser;
use crate::protocol::relabel::Rules;

/// About the length of a sample as a line, by which admission sizes its batches.
const SAMPLE_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub struct SeriesSample<'a> {
    pub series: &'a Series,
    pub time: i64,
    pub value: f64,
}

#[derive(Clone)]
struct Samples<'a> {
    /// Each with its position.
    unread: Zip<slice::Iter<'a, SeriesSample<'a>>, RangeFrom<u32>>,
    known: Lookup<'a>,
}

impl Ingest {
    /// Stores the samples without waiting for a batch to fill. They get no labels, and no rule is applied to them.
    ///
    /// Without `may_spool`, they go to Redis now or not at all. Returns every refusal, in the order of their positions.
    pub async fn write_samples(
        &self,
        samples: &[SeriesSample<'_>],
        origin: &Origin,
        may_spool: bool,
    ) -> Result<Vec<Refusal>, Abort> {
        let table = self.known_series();
        let parser = Samples { unread: samples.iter().zip(1..), known: Lookup::new(&table) };
        let handling = Handling { is_urgent: true, may_spool, listed_refusals: usize::MAX };
        Ok(self.admit(parser, samples.len() * SAMPLE_BYTES, origin, handling).await?.refusals)
    }

    /// The rules of `ingest.relabel_file`, if it has any. A reload gives another `Arc`.
    pub fn relabel_rules(&self) -> Option<Arc<Rules>> {
        Some(self.relabel_file.as_ref()?.current()?.rules)
    }
}

impl Parser for Samples<'_> {
    const ITEM: &'static str = "sample";

    #[inline]
    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let (&SeriesSample { series, time, value }, position) = self.unread.next()?;
        let key = self.known.key(Spelling::Id, &series.id().0);
        let added = match self.known.find(key).or_else(|| self.known.remember(key, series.text())) {
            Some(known) => batch.add_sample(known, time, value, position),
            None => add_in_full(batch, SeriesSample { series, time, value }, position),
        };
        Some(added.map_err(|invalid| invalid.at(position)))
    }
}

/// For when the table of known series is full.
fn add_in_full(batch: &mut Batch, sample: SeriesSample, position: u32) -> Result<(), Invalid> {
    let mut draft = batch.draft();
    draft.canonical_series(sample.series.text());
    draft.field(SAMPLE_FIELD, &Value::Float(sample.value))?;
    draft.finish(Some(sample.time), position)
}
