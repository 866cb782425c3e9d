//! The aggregation operators. Each series is added to its group as it arrives, and then dropped.

use std::collections::hash_map::Entry;
use std::fmt::Display;

use foldhash::HashMap;

use super::evaluation::Evaluation;
use super::histogram_sums::HistogramSums;
use super::ranking::Ranking;
use super::relabel::check_name;
use super::values::{ABSENT, Steps, Values, is_present};
use super::vector::{Row, Stream, Vector};
use crate::promql::ast::{Aggregation, Expr, LabelFilter};
use crate::promql::native::{HistogramText, Remark};
use crate::promql::operators::Aggregator;
use crate::promql::statistics::{Count, Deviation, Max, Mean, Min, One, Statistic, Sum, Variance, quantile};
use crate::promql::{Float, LabelSet};
use crate::query::QueryError;

/// Which group each series of a vector is in.
struct Groups {
    labels: Vec<LabelSet>,
    of_series: Vec<usize>,
}

impl Groups {
    fn new(series: &[LabelSet], grouping: Option<&LabelFilter>) -> Self {
        let Some(grouping) = grouping else {
            return Self { labels: vec![LabelSet::default()], of_series: vec![0; series.len()] };
        };
        let mut places = HashMap::default();
        let mut labels = Vec::new();
        let place_of = |own: &LabelSet| {
            *places.entry(own.signature(grouping)).or_insert_with_key(|signature| {
                labels.push(signature.clone());
                labels.len() - 1
            })
        };
        let of_series = series.iter().map(place_of).collect();
        Self { labels, of_series }
    }
}

impl Evaluation<'_> {
    pub async fn aggregate(&self, aggregation: &Aggregation, steps: Steps) -> Result<Vector, QueryError> {
        let Aggregation { aggregator, grouping, parameter, operand } = aggregation;
        let numbers = match (aggregator, parameter) {
            (Aggregator::Quantile, Some(fraction)) => self.quantile_fraction(fraction, steps).await?,
            (Aggregator::Topk | Aggregator::Bottomk, Some(count)) => self.scalar(count, steps).await?,
            _ => self.filled(Steps { count: 0, ..steps }, 0.0)?,
        };
        let (series, mut stream) = self.operand(*aggregator, operand, steps).await?.into_stream();
        let mut sums = HistogramSums::new(*aggregator == Aggregator::Avg, &self.run.budget);
        let groups = Groups::new(&series, grouping.as_ref());
        let rows = match aggregator {
            Aggregator::Avg => self.fold::<Mean>(stream, groups, &mut sums, steps).await?,
            Aggregator::Count => self.fold::<Count>(stream, groups, &mut sums, steps).await?,
            Aggregator::Group => self.fold::<One>(stream, groups, &mut sums, steps).await?,
            Aggregator::Max => self.fold::<Max>(stream, groups, &mut sums, steps).await?,
            Aggregator::Min => self.fold::<Min>(stream, groups, &mut sums, steps).await?,
            Aggregator::Stddev => self.fold::<Deviation>(stream, groups, &mut sums, steps).await?,
            Aggregator::Stdvar => self.fold::<Variance>(stream, groups, &mut sums, steps).await?,
            Aggregator::Sum => self.fold::<Sum>(stream, groups, &mut sums, steps).await?,
            Aggregator::Quantile => self.quantiles(stream, groups, &numbers, steps).await?,
            Aggregator::CountValues => {
                let label = parameter.as_ref().map_or("", |label| label.string());
                self.count_values(stream, groups, label, grouping.as_ref(), steps).await?
            }
            Aggregator::Topk | Aggregator::Bottomk => {
                let is_top = *aggregator == Aggregator::Topk;
                let mut ranking = Ranking::new(&numbers, is_top, groups.labels.len(), &self.run.budget)?;
                while let Some((index, values)) = stream.next().await? {
                    ranking.add(groups.of_series[index], index, &values)?;
                }
                ranking.into_rows(series, steps, &self.run.budget)?
            }
        };
        self.reporter(operand).report_all(&sums.remarks);
        Ok(self.vector_of(rows))
    }

    /// The series to aggregate, with histograms only if the aggregator looks into them.
    async fn operand(&self, aggregator: Aggregator, operand: &Expr, steps: Steps) -> Result<Vector, QueryError> {
        let vector = self.vector(operand, steps).await?;
        Ok(match aggregator {
            Aggregator::Avg | Aggregator::CountValues | Aggregator::Sum => vector,
            Aggregator::Count | Aggregator::Group => vector.presence(),
            _ => {
                let reporter = self.reporter(operand);
                vector.then(move |_, mut values| {
                    if values.has_histograms() {
                        reporter.report(Remark::IgnoredHistograms);
                        values.replace_histograms(|_, _| None);
                    }
                    Ok(values)
                })
            }
        })
    }

    async fn fold<S: Statistic>(
        &self,
        mut stream: Stream,
        groups: Groups,
        sums: &mut HistogramSums,
        steps: Steps,
    ) -> Result<Vec<Row>, QueryError> {
        let mut charge = self.run.budget.empty_charge();
        let mut states = vec![Vec::<Option<S>>::new(); groups.labels.len()];
        while let Some((index, values)) = stream.next().await? {
            let of_steps = &mut states[groups.of_series[index]];
            if of_steps.is_empty() {
                charge.grow(steps.count * size_of::<Option<S>>())?;
                of_steps.resize(steps.count, None);
            }
            for (step, value) in values.present() {
                of_steps[step].get_or_insert_default().add(value);
            }
            sums.add(groups.of_series[index], &values)?;
        }
        let mut rows = Vec::new();
        let met = groups.labels.into_iter().zip(states).enumerate().filter(|(_, (_, of_steps))| !of_steps.is_empty());
        for (group, (labels, of_steps)) in met {
            let mut values = self.each_step(steps, |step| of_steps[step].map_or(ABSENT, |state| state.get()))?;
            sums.finish(group, &mut values)?;
            rows.push(Row::new(labels, values)?);
        }
        Ok(rows)
    }

    /// A quantile needs all its values at once.
    async fn quantiles(
        &self,
        mut stream: Stream,
        groups: Groups,
        fractions: &[f64],
        steps: Steps,
    ) -> Result<Vec<Row>, QueryError> {
        let mut members = Vec::from_iter(groups.labels.iter().map(|_| Vec::<Values>::new()));
        while let Some((index, values)) = stream.next().await? {
            members[groups.of_series[index]].push(values);
        }
        let mut rows = Vec::new();
        let mut at_step = Vec::new();
        for (labels, members) in groups.labels.into_iter().zip(members).filter(|(_, members)| !members.is_empty()) {
            let mut values = self.filled(steps, ABSENT)?;
            for (step, value) in values.iter_mut().enumerate() {
                at_step.clear();
                at_step.extend(members.iter().map(|member| member[step]).filter(|&value| is_present(value)));
                if !at_step.is_empty() {
                    *value = quantile(fractions[step], &mut at_step);
                }
            }
            rows.push(Row::new(labels, values)?);
        }
        Ok(rows)
    }

    /// The value becomes `label` before the series are grouped, so `without` can take it away again.
    async fn count_values(
        &self,
        mut stream: Stream,
        groups: Groups,
        label: &str,
        grouping: Option<&LabelFilter>,
        steps: Steps,
    ) -> Result<Vec<Row>, QueryError> {
        check_name(label)?;
        let is_dropped = matches!(grouping, Some(filter @ LabelFilter::Except(_)) if !filter.keeps(label));
        let mut rows = Vec::<Row>::new();
        let mut by_labels = HashMap::<LabelSet, usize>::default();
        let mut by_group_and_bits = HashMap::<(usize, u64), usize>::default();
        let mut charge = self.run.budget.empty_charge();
        let mut place_of = |rows: &mut Vec<Row>, group: usize, value: &dyn Display| {
            let text = if is_dropped { String::new() } else { value.to_string() };
            let labels = groups.labels[group].with(label, &text);
            charge.grow(2 * labels.bytes())?;
            let place = *by_labels.entry(labels.clone()).or_insert(rows.len());
            if place == rows.len() {
                rows.push(Row::new(labels, self.filled(steps, ABSENT)?)?);
            }
            Ok::<_, QueryError>(place)
        };
        let add_one = |count: &mut f64| *count = if is_present(*count) { *count + 1.0 } else { 1.0 };
        while let Some((index, values)) = stream.next().await? {
            let group = groups.of_series[index];
            for (step, value) in values.present() {
                let place = match by_group_and_bits.entry((group, value.to_bits())) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => *new.insert(place_of(&mut rows, group, &Float(value))?),
                };
                add_one(&mut rows[place].values[step]);
            }
            for (step, histogram) in values.histograms() {
                let place = place_of(&mut rows, group, &HistogramText(histogram))?;
                add_one(&mut rows[place].values[step]);
            }
        }
        Ok(rows)
    }
}
