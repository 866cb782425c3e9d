//! An instant vector over all steps, whose series are read and computed only as they are taken from it.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tokio_util::task::AbortOnDropHandle;

use super::run::Run;
use super::values::{ABSENT, Values, is_present};
use crate::model::{Charge, Histogram, OverBudget};
use crate::promql::LabelSet;
use crate::promql::samples::Samples;
use crate::query::QueryError;
use crate::query::column_reader::{self, Need};
use crate::query::columns::{Column, Selected};
use crate::query::scan::Scan;
use crate::storage::Pace;

/// This many batches are worked on at once. It is more than most machines have cores, as some wait for Redis.
const BATCHES_AT_ONCE: usize = 8;
/// Each batch holds one whole series, so fewer run at once if that would make more days than this.
const DAYS_AT_ONCE: usize = 180;
const MAX_SERIES_PER_BATCH: usize = 64;
const MAX_VALUES_PER_BATCH: usize = 64 * 1024;
/// Histograms can take a batch past this. It then ends early, and the later ones are made shorter.
const MAX_BYTES_PER_BATCH: usize = 2 << 20;

/// Turns a series' samples into its values.
pub type Reduce = Box<dyn Fn(Samples) -> Result<Values, QueryError> + Send + Sync>;
/// Changes the values of the series with an index.
type Stage = Box<dyn Fn(usize, Values) -> Result<Values, QueryError> + Send + Sync>;
/// Some series, each with its index.
type Computed = Vec<(usize, Values)>;

pub struct Row {
    pub labels: LabelSet,
    pub values: Values,
}

pub struct Vector {
    /// No two are the same. A series may turn out to have no value at any step.
    labels: Vec<LabelSet>,
    source: Source,
    stages: Vec<Stage>,
    run: Arc<Run>,
    labels_charge: Charge,
}

enum Source {
    Computed(Vec<Values>),
    Stored(Box<Stored>),
}

struct Stored {
    scan: Scan<'static>,
    columns: Vec<Column>,
    /// In nanoseconds.
    range: RangeInclusive<i64>,
    need: Need,
    reduce: Reduce,
    series_per_batch: usize,
    batches_at_once: usize,
}

/// A vector's values, series by series and in order, so that a sum is the same to the last bit each time.
pub struct Stream {
    ready: std::vec::IntoIter<(usize, Values)>,
    /// Those that are still to be applied to `ready`.
    stages: Vec<Stage>,
    batches: Option<Batches>,
    run: Arc<Run>,
    pace: Pace,
    _labels_charge: Charge,
}

struct Batches {
    work: Arc<Work>,
    unstarted: Range<usize>,
    series_per_batch: usize,
    running: VecDeque<AbortOnDropHandle<Result<Batch, QueryError>>>,
}

struct Batch {
    computed: Computed,
    /// The indexes that it had no room for.
    left_out: Range<usize>,
}

struct Work {
    stored: Box<Stored>,
    stages: Vec<Stage>,
    run: Arc<Run>,
}

impl Row {
    pub fn new(labels: LabelSet, mut values: Values) -> Result<Self, OverBudget> {
        values.charge.grow(labels.bytes())?;
        Ok(Self { labels, values })
    }
}

impl Vector {
    pub fn stored(
        selected: Selected,
        range: RangeInclusive<i64>,
        need: Need,
        steps: usize,
        reduce: Reduce,
        run: &Arc<Run>,
    ) -> Self {
        let Selected { scan, columns, labels, charge } = selected;
        let most = MAX_SERIES_PER_BATCH.min(MAX_VALUES_PER_BATCH / steps.max(1));
        let series_per_batch = columns.len().div_ceil(BATCHES_AT_ONCE).min(most).max(1);
        let days = columns.iter().map(|column| column.found.days.len()).fold(1, usize::max);
        let batches_at_once = (DAYS_AT_ONCE / days).clamp(2, BATCHES_AT_ONCE);
        let stored = Stored { scan, columns, range, need, reduce, series_per_batch, batches_at_once };
        let source = Source::Stored(Box::new(stored));
        Self { labels, source, stages: Vec::new(), run: run.clone(), labels_charge: charge }
    }

    /// No two of `rows` may have the same labels.
    pub fn of_rows(rows: Vec<Row>, run: &Arc<Run>) -> Self {
        let (labels, values) = rows.into_iter().map(|row| (row.labels, row.values)).unzip();
        let labels_charge = run.budget.empty_charge();
        Self { labels, source: Source::Computed(values), stages: Vec::new(), run: run.clone(), labels_charge }
    }

    /// Rows with the same labels become one series. It fails if two of them have a value at the same step.
    pub fn of_merged_rows(rows: Vec<Row>, run: &Arc<Run>) -> Result<Self, QueryError> {
        let mut places = HashMap::<&LabelSet, usize>::default();
        let mut place_of = |labels| {
            let unused = places.len();
            *places.entry(labels).or_insert(unused)
        };
        let row_places = Vec::from_iter(rows.iter().map(|row| place_of(&row.labels)));
        let mut merged = Vec::<Row>::new();
        for (row, place) in rows.into_iter().zip(row_places) {
            let Some(earlier) = merged.get_mut(place) else {
                merged.push(row);
                continue;
            };
            if !earlier.values.merge(&row.values)? {
                let cause = format!("vector cannot contain metrics with the same labelset {}", row.labels);
                return Err(QueryError::Execution(cause));
            }
        }
        Ok(Self::of_rows(merged, run))
    }

    pub fn labels(&self) -> &[LabelSet] {
        &self.labels
    }

    pub fn then(mut self, stage: impl Fn(usize, Values) -> Result<Values, QueryError> + Send + Sync + 'static) -> Self {
        self.stages.push(Box::new(stage));
        self
    }

    /// `change` is given a step's index and its float. If it returns `None`, the step is left without a value, as is
    /// any step that has a histogram.
    pub fn map(self, change: impl Fn(usize, f64) -> Option<f64> + Send + Sync + 'static) -> Self {
        self.then(move |_, mut values| {
            for (step, value) in values.iter_mut().enumerate().filter(|(_, value)| is_present(**value)) {
                *value = change(step, *value).unwrap_or(ABSENT);
            }
            values.replace_histograms(|_, _| None);
            Ok(values)
        })
    }

    /// Puts `float_for` each histogram in its place.
    pub fn replace_histograms(self, float_for: impl Fn(&Histogram) -> Option<f64> + Send + Sync + 'static) -> Self {
        self.then(move |_, mut values| {
            values.replace_histograms(|_, histogram| float_for(histogram));
            Ok(values)
        })
    }

    /// For a use that asks only whether a step has a value.
    pub fn presence(self) -> Self {
        self.replace_histograms(|_| Some(1.0))
    }

    pub async fn without_names(self) -> Result<Self, QueryError> {
        self.relabel(&mut |labels| Ok(labels.without_name())).await
    }

    pub async fn relabel(
        mut self,
        change: &mut (dyn FnMut(&LabelSet) -> Result<LabelSet, QueryError> + Send),
    ) -> Result<Self, QueryError> {
        for labels in &mut self.labels {
            let changed = change(labels)?;
            self.labels_charge.grow(changed.bytes().saturating_sub(labels.bytes()))?;
            *labels = changed;
        }
        if HashSet::from_iter(&self.labels).len() == self.labels.len() {
            return Ok(self);
        }
        let run = self.run.clone();
        Self::of_merged_rows(self.collect().await?, &run)
    }

    /// The series that have a value at any step.
    pub async fn collect(self) -> Result<Vec<Row>, QueryError> {
        let (mut labels, mut stream) = self.into_stream();
        let mut rows = Vec::new();
        while let Some((index, values)) = stream.next().await? {
            rows.push(Row::new(std::mem::take(&mut labels[index]), values)?);
        }
        Ok(rows)
    }

    /// The stream gives each series' index in the labels.
    pub fn into_stream(self) -> (Vec<LabelSet>, Stream) {
        let Self { labels, source, stages, run, labels_charge } = self;
        let (ready, stages, batches) = match source {
            Source::Computed(values) => (values.into_iter().enumerate().collect(), stages, None),
            Source::Stored(stored) => {
                let series_per_batch = stored.series_per_batch;
                let work = Arc::new(Work { stored, stages, run: run.clone() });
                (
                    Vec::new(),
                    Vec::new(),
                    Some(Batches { work, unstarted: 0..labels.len(), series_per_batch, running: VecDeque::new() }),
                )
            }
        };
        let ready = ready.into_iter();
        (labels, Stream { ready, stages, batches, run, pace: Pace::default(), _labels_charge: labels_charge })
    }
}

impl Stream {
    /// The next series that has a value at any step.
    pub async fn next(&mut self) -> Result<Option<(usize, Values)>, QueryError> {
        loop {
            self.pace.yield_if_due().await;
            if let Some((index, values)) = self.ready.next() {
                let values = apply(&self.stages, index, values, &self.run)?;
                if values.has_any() {
                    return Ok(Some((index, values)));
                }
                continue;
            }
            let Some(batches) = &mut self.batches else { return Ok(None) };
            let Some(batch) = batches.next().await? else { return Ok(None) };
            self.ready = batch.into_iter();
        }
    }
}

impl Batches {
    async fn next(&mut self) -> Result<Option<Computed>, QueryError> {
        if self.unstarted == (0..1) {
            // A task of its own would cost more than one series does.
            return Box::pin(self.work.clone().compute(std::mem::take(&mut self.unstarted)))
                .await
                .map(|batch| Some(batch.computed));
        }
        while self.running.len() < self.work.stored.batches_at_once && !self.unstarted.is_empty() {
            let Range { start, end } = self.unstarted;
            self.unstarted.start = end.min(start + self.series_per_batch);
            let batch = self.work.clone().compute(start..self.unstarted.start);
            self.running.push_back(AbortOnDropHandle::new(tokio::spawn(batch)));
        }
        let Some(oldest) = self.running.pop_front() else { return Ok(None) };
        let Batch { computed, left_out } = oldest.await.map_err(|cause| QueryError::Crashed(cause.to_string()))??;
        if !left_out.is_empty() {
            self.series_per_batch = self.series_per_batch.min(computed.len());
            self.running.push_front(AbortOnDropHandle::new(tokio::spawn(self.work.clone().compute(left_out))));
        }
        Ok(Some(computed))
    }
}

impl Work {
    async fn compute(self: Arc<Self>, mut indexes: Range<usize>) -> Result<Batch, QueryError> {
        let Stored { scan, columns, range, need, reduce, .. } = &*self.stored;
        let mut batch = Vec::with_capacity(indexes.len());
        let mut bytes = 0;
        while bytes < MAX_BYTES_PER_BATCH
            && let Some(index) = indexes.next()
        {
            let (samples, _charge) = column_reader::read(scan, &columns[index], range, *need, &self.run.budget).await?;
            if !samples.floats.is_empty() {
                let values = apply(&self.stages, index, reduce(samples)?, &self.run)?;
                bytes += values.charge.bytes();
                batch.push((index, values));
            }
        }
        Ok(Batch { computed: batch, left_out: indexes })
    }
}

fn apply(stages: &[Stage], index: usize, values: Values, run: &Run) -> Result<Values, QueryError> {
    stages.iter().try_fold(values, |values, stage| {
        run.check()?;
        stage(index, values)
    })
}
