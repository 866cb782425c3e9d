//! Selectors and subqueries, and the functions over their ranges.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;

use super::evaluation::{Evaluation, wrong_type};
use super::run::{Reporter, Run};
use super::values::{ABSENT, Steps, Values};
use super::vector::Vector;
use crate::model::histogram::ResetHint;
use crate::model::time::{DAY, MILLISECOND};
use crate::model::{Budget, Floats, Histogram, OverBudget, excerpt, time};
use crate::promql::LabelSet;
use crate::promql::ast::{At, Expr, Node, Selector, Shift};
use crate::promql::duration::QueryTimes;
use crate::promql::native::ranges::MixedSweep;
use crate::promql::ranges::{RangeFunction, Step, Sweep};
use crate::promql::samples::{Samples, is_stale};
use crate::query::QueryError;
use crate::query::column_reader::{self, Need, to_nanoseconds};
use crate::query::columns::Selected;
use crate::query::warnings::Warning;

const DEFAULT_SUBQUERY_STEP: i64 = 60_000;
/// A function looks at about this many samples between checks of whether the query has been stopped.
const SAMPLES_BETWEEN_CHECKS: usize = 1 << 20;
const COUNTER_ENDINGS: [&str; 4] = ["_total", "_sum", "_count", "_bucket"];

/// What has ranges.
pub enum Ranged<'a> {
    Selector(&'a Selector),
    /// The inner expression, and the steps at which it is evaluated.
    Subquery(&'a Expr, Steps),
}

/// The range of each step.
#[derive(Clone, Copy)]
pub struct Ranges {
    steps: Steps,
    /// Where the ranges end. With `@`, their length is 0.
    ends: Steps,
    width: i64,
}

/// Applies a function to one series at a time.
struct Reducer {
    function: RangeFunction,
    ranges: Ranges,
    parameter: Option<Values>,
    run: Arc<Run>,
    /// `None` for an instant selector, which calls for no remarks.
    reporter: Option<Reporter>,
}

impl Ranges {
    /// From the first instant of the first range to the end of the last.
    fn span(self) -> RangeInclusive<i64> {
        self.ends.start - self.width + 1..=self.ends.last()
    }
}

impl Evaluation<'_> {
    /// `function` is one of the two that look back for a series' current sample.
    pub async fn instant_selector(
        &self,
        selector: &Selector,
        function: RangeFunction,
        steps: Steps,
    ) -> Result<Vector, QueryError> {
        let ranges = self.ranges(&selector.shift, self.request.lookback, steps)?;
        self.reduce_stored(
            selector,
            Reducer { function, ranges, parameter: None, run: self.run.clone(), reporter: None },
        )
        .await
    }

    /// Applies `function` to a range selector or a subquery. The series keep their names.
    pub async fn over_ranges(
        &self,
        argument: &Expr,
        function: RangeFunction,
        parameter: Option<Values>,
        steps: Steps,
    ) -> Result<Vector, QueryError> {
        let (ranged, ranges) = self.range_argument(argument, steps)?;
        let reporter = Some(self.reporter(argument));
        let reducer = Reducer { function, ranges, parameter, run: self.run.clone(), reporter };
        let vector = match ranged {
            Ranged::Selector(selector) => self.reduce_stored(selector, reducer).await?,
            Ranged::Subquery(inner, inner_steps) => self
                .vector(inner, inner_steps)
                .await?
                .then(move |_, values| reducer.reduce(samples_of_subquery(&values, inner_steps, &reducer.run.budget)?)),
        };
        if function.is_for_counters() { self.hint_at_gauges(argument, vector) } else { Ok(vector) }
    }

    pub fn range_argument<'e>(&self, argument: &'e Expr, steps: Steps) -> Result<(Ranged<'e>, Ranges), QueryError> {
        match &argument.without_parentheses().node {
            Node::Range(selector, width) => Ok((
                Ranged::Selector(selector),
                self.ranges(&selector.shift, width.length(self.query_times())?, steps)?,
            )),
            Node::Subquery(subquery) => {
                let ranges = self.ranges(&subquery.shift, subquery.range.length(self.query_times())?, steps)?;
                let length = subquery.step.as_ref().map(|step| step.length(self.query_times())).transpose()?;
                let length = length.unwrap_or(DEFAULT_SUBQUERY_STEP);
                // Its steps are counted from 1970, so they do not move with the query.
                let (start, end) = ranges.span().into_inner();
                let first = time::floor(start - 1, length) + length;
                Ok((Ranged::Subquery(&subquery.inner, Steps::between(first, end, length)), ranges))
            }
            _ => Err(wrong_type(argument)),
        }
    }

    /// The samples in a selector's one range, sorted by their labels.
    pub async fn raw_samples(
        &self,
        selector: &Selector,
        ranges: Ranges,
    ) -> Result<Vec<(LabelSet, Floats)>, QueryError> {
        let span = ranges.span();
        let range = to_nanoseconds(&span);
        let Selected { scan, columns, labels, charge: _charge } = self.select(selector, &range).await?;
        let mut all = Vec::new();
        for (column, labels) in columns.iter().zip(labels) {
            let (samples, _) = column_reader::read(&scan, column, &range, Need::EVERY_SAMPLE, &self.run.budget).await?;
            let mut floats = Floats::new(&self.run.budget);
            for (time, value) in samples.floats.iter().filter(|(time, value)| span.contains(time) && !is_stale(*value))
            {
                floats.push(time, value)?;
            }
            for (time, histogram) in samples.floats.histograms().iter().filter(|(time, _)| span.contains(time)) {
                floats.attach_histogram(*time, histogram.clone())?;
            }
            warn_if_approximate(&self.run, samples.rollups.iter().map(|rollup| rollup.step).max());
            warn_if_approximate(&self.run, samples.histogram_rollups.iter().map(|rollup| rollup.step).max());
            if !floats.is_empty() {
                all.push((labels, floats));
            }
        }
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }

    async fn reduce_stored(&self, selector: &Selector, reducer: Reducer) -> Result<Vector, QueryError> {
        let range = to_nanoseconds(&reducer.ranges.span());
        let selected = self.select(selector, &range).await?;
        let step_count = reducer.ranges.steps.count;
        let need = reducer.need().for_columns(&selected.columns);
        Ok(Vector::stored(
            selected,
            range,
            need,
            step_count,
            Box::new(move |samples| reducer.reduce(samples)),
            &self.run,
        ))
    }

    async fn select(&self, selector: &Selector, range: &RangeInclusive<i64>) -> Result<Selected, QueryError> {
        let Run { budget, warnings, .. } = &*self.run;
        let checked = self.checked_for_gaps.lock().await.replace(range.clone());
        if checked.is_none_or(|checked| time::overlap(&checked, range) != *range) {
            self.queries.warn_of_gaps(range, warnings).await?;
        }
        Box::pin(self.queries.select_columns(&selector.matchers, range, budget, warnings)).await
    }

    fn ranges(&self, shift: &Shift, width: i64, steps: Steps) -> Result<Ranges, QueryError> {
        let offset = shift.offset.as_ref().map_or(Ok(0), |offset| offset.milliseconds(self.query_times()))?;
        let fixed_at = |time: i64| Steps { start: time - offset, length: 0, ..steps };
        let ends = match shift.at {
            Some(At::Time(time)) => fixed_at(time),
            Some(At::Start) => fixed_at(self.request.start),
            Some(At::End) => fixed_at(self.request.end),
            None => Steps { start: steps.start - offset, ..steps },
        };
        Ok(Ranges { steps, ends, width })
    }

    fn query_times(&self) -> QueryTimes {
        QueryTimes { step: self.request.step.unwrap_or(0), range: self.request.end - self.request.start }
    }

    /// Adds an info for each name that has a float, and does not end as a counter's does.
    fn hint_at_gauges(&self, argument: &Expr, vector: Vector) -> Result<Vector, QueryError> {
        let position = self.position(argument);
        let hint = |name: &str| {
            let is_counter = name.is_empty() || COUNTER_ENDINGS.iter().any(|ending| name.ends_with(ending));
            let sentence = "metric might not be a counter, name does not end in _total/_sum/_count/_bucket";
            (!is_counter).then(|| Arc::<str>::from(format!("{sentence}: {} ({position})", excerpt(name))))
        };
        let mut by_name = HashMap::default();
        let names = vector.labels().iter().map(LabelSet::name);
        let hints = Vec::from_iter(names.map(|name| by_name.entry(name).or_insert_with(|| hint(name)).clone()));
        let sentence_bytes: usize = by_name.values().flatten().map(|sentence| sentence.len()).sum();
        if sentence_bytes == 0 {
            return Ok(vector);
        }
        let charge = self.run.budget.charge(sentence_bytes + size_of_val(&hints[..]))?;
        let run = self.run.clone();
        Ok(vector.then(move |index, values| {
            let _held = &charge;
            if let Some(hint) = hints[index].as_ref().filter(|_| values.has_floats()) {
                run.add_info(hint);
            }
            Ok(values)
        }))
    }
}

impl Reducer {
    fn need(&self) -> Need {
        let Ranges { ends, width, .. } = self.ranges;
        let between_ends = if ends.count > 1 { ends.length } else { 0 };
        // Only the end of a lookback counts, because the last sample before it is all that is wanted.
        let counted_width = if self.function.sees_staleness() { 0 } else { width };
        let spans = [ends.start, between_ends, counted_width];
        let alignment = spans.into_iter().fold(DAY / MILLISECOND, greatest_common_divisor) * MILLISECOND;
        Need {
            function: self.function,
            alignment: if self.function.needs_only_totals() { alignment } else { 1 },
            tolerance: between_ends.max(counted_width).saturating_mul(MILLISECOND),
            width: counted_width.saturating_mul(MILLISECOND),
        }
    }

    fn reduce(&self, mut samples: Samples) -> Result<Values, QueryError> {
        let Ranges { steps, ends, .. } = self.ranges;
        if !self.function.sees_staleness() {
            samples.floats.remove(is_stale);
        }
        let has_histograms = !samples.floats.histograms().is_empty();
        let values = if has_histograms { self.reduce_mixed(&samples)? } else { self.reduce_floats(&samples)? };
        if self.function.sees_staleness() && !samples.stale_windows.is_empty() {
            let unsure = (0..steps.count).filter_map(|index| samples.stale_window_around(ends.time(index)));
            warn_if_approximate(&self.run, unsure.max());
        }
        Ok(values)
    }

    #[inline]
    fn step(&self, index: usize) -> Step {
        let parameter = self.parameter.as_ref().map_or(0.0, |parameter| parameter[index]);
        Step { time: self.ranges.steps.time(index), end: self.ranges.ends.time(index), parameter }
    }

    fn reduce_floats(&self, samples: &Samples) -> Result<Values, QueryError> {
        let Ranges { steps, ends, width } = self.ranges;
        let mut values = Values::filled(steps, ABSENT, &self.run.budget)?;
        let mut sweep = Sweep::new(self.function, width, samples);
        let is_same_at_all_steps = ends.length == 0 && self.parameter.is_none();
        let mut samples_since_check = 0;
        for index in 0..steps.count {
            values[index] = sweep.value(self.step(index)).unwrap_or(ABSENT);
            if is_same_at_all_steps {
                let value = values[0];
                values.fill(value);
                break;
            }
            samples_since_check += sweep.samples_in_range();
            if samples_since_check > SAMPLES_BETWEEN_CHECKS {
                samples_since_check = 0;
                self.run.check()?;
            }
        }
        warn_if_approximate(&self.run, sweep.approximated_by);
        Ok(values)
    }

    fn reduce_mixed(&self, samples: &Samples) -> Result<Values, QueryError> {
        let Ranges { steps, width, .. } = self.ranges;
        let mut values = Values::filled(steps, ABSENT, &self.run.budget)?;
        let mut sweep = MixedSweep::new(self.function, width, samples);
        for index in 0..steps.count {
            self.run.check()?;
            values.set(index, sweep.value(self.step(index)))?;
        }
        warn_if_approximate(&self.run, sweep.approximated_by());
        if let Some(reporter) = &self.reporter {
            reporter.report_all(&sweep.remarks);
        }
        Ok(values)
    }
}

fn samples_of_subquery(values: &Values, steps: Steps, budget: &Budget) -> Result<Samples, OverBudget> {
    let mut floats = Floats::new(budget);
    values.present().try_for_each(|(step, value)| floats.push(steps.time(step), value))?;
    for (step, histogram) in values.histograms() {
        // Several steps may see one sample, and its reset must not count at each of them.
        let histogram = match histogram.hint {
            ResetHint::Reset => Arc::new(Histogram { hint: ResetHint::Unknown, ..Histogram::clone(histogram) }),
            _ => histogram.clone(),
        };
        floats.attach_histogram(steps.time(step), histogram)?;
    }
    Ok(Samples::of(floats))
}

fn greatest_common_divisor(one: i64, other: i64) -> i64 {
    if other == 0 { one.abs() } else { greatest_common_divisor(other, one % other) }
}

fn warn_if_approximate(run: &Run, rollup_step: Option<i64>) {
    if let Some(step) = rollup_step {
        run.warnings.add(Warning::Approximate { step: step * MILLISECOND });
    }
}
