//! Calls of functions. The parser has checked the number and the types of their arguments.

use std::f64::consts::PI;

use super::evaluation::{Evaluation, wrong_type};
use super::values::{ABSENT, Steps, Values, is_present};
use super::vector::{Row, Vector};
use crate::model::MatchKind;
use crate::model::prometheus_view::NAME_LABEL;
use crate::promql::LabelSet;
use crate::promql::ast::{Expr, Node};
use crate::promql::functions::{Function, Kind, clamp, part_of_date, round};
use crate::promql::ranges::{RangeFunction, seconds};
use crate::promql::statistics::nan_first;
use crate::query::QueryError;

impl Evaluation<'_> {
    pub async fn scalar_call(
        &self,
        function: &Function,
        arguments: &[Expr],
        steps: Steps,
    ) -> Result<Values, QueryError> {
        match function.kind {
            Kind::Pi => self.filled(steps, PI),
            Kind::Time => self.times(steps),
            _ => self.lone_value(&arguments[0], steps).await,
        }
    }

    pub async fn vector_call(
        &self,
        call: &Expr,
        function: &Function,
        arguments: &[Expr],
        steps: Steps,
    ) -> Result<Vector, QueryError> {
        let vector = match function.kind {
            Kind::OverRange(function) => return self.range_call(function, arguments, steps).await,
            Kind::Absent | Kind::AbsentOverTime => return self.absent(function, &arguments[0], steps).await,
            Kind::HistogramFraction => return self.histogram_fraction(arguments, steps).await,
            Kind::HistogramQuantile => return self.histogram_quantile(arguments, steps).await,
            Kind::LabelJoin => return self.label_join(arguments, steps).await,
            Kind::LabelReplace => return self.label_replace(arguments, steps).await,
            Kind::Sort { is_descending } => return self.sort(call, &arguments[0], is_descending, steps).await,
            Kind::Vector => return self.unlabelled(self.scalar(&arguments[0], steps).await?),
            Kind::OfNativeHistogram(property) => self.vector(&arguments[0], steps).await?.then(move |_, mut values| {
                values.fill(ABSENT);
                values.replace_histograms(|_, histogram| Some(property(histogram)));
                Ok(values)
            }),
            Kind::Pi | Kind::Scalar | Kind::Time => return Err(wrong_type(call)),
            Kind::Math(apply) => self.vector(&arguments[0], steps).await?.map(move |_, value| Some(apply(value))),
            Kind::Timestamp => self.timestamp(&arguments[0], steps).await?,
            Kind::Clamp | Kind::ClampMax | Kind::ClampMin => self.clamp(function, arguments, steps).await?,
            Kind::Round => {
                let units = self.scalar_or(arguments.get(1), 1.0, steps).await?;
                self.vector(&arguments[0], steps).await?.map(move |step, value| Some(round(value, units[step])))
            }
            Kind::Calendar(part) => {
                let times = match arguments.first() {
                    Some(argument) => self.vector(argument, steps).await?,
                    None => self.unlabelled(self.times(steps)?)?,
                };
                times.map(move |_, time| Some(part_of_date(time, part)))
            }
        };
        vector.without_names().await
    }

    async fn range_call(
        &self,
        function: RangeFunction,
        arguments: &[Expr],
        steps: Steps,
    ) -> Result<Vector, QueryError> {
        let (ranged, parameter) = match function {
            RangeFunction::Quantile => (&arguments[1], Some(self.quantile_fraction(&arguments[0], steps).await?)),
            RangeFunction::PredictLinear => (&arguments[0], Some(self.scalar(&arguments[1], steps).await?)),
            _ => (&arguments[0], None),
        };
        let vector = self.over_ranges(ranged, function, parameter, steps).await?;
        if function.keeps_name() { Ok(vector) } else { vector.without_names().await }
    }

    fn times(&self, steps: Steps) -> Result<Values, QueryError> {
        self.each_step(steps, |step| seconds(steps.time(step)))
    }

    fn unlabelled(&self, values: Values) -> Result<Vector, QueryError> {
        Ok(self.vector_of(vec![Row::new(LabelSet::default(), values)?]))
    }

    async fn scalar_or(&self, argument: Option<&Expr>, default: f64, steps: Steps) -> Result<Values, QueryError> {
        match argument {
            Some(argument) => self.scalar(argument, steps).await,
            None => self.filled(steps, default),
        }
    }

    /// At each step, the value of the only series that has one. Otherwise it is NaN.
    async fn lone_value(&self, argument: &Expr, steps: Steps) -> Result<Values, QueryError> {
        let mut lone = self.filled(steps, ABSENT)?;
        let (_, mut stream) = self.vector(argument, steps).await?.into_stream();
        while let Some((_, values)) = stream.next().await? {
            for (step, value) in values.present() {
                lone[step] = if is_present(lone[step]) { f64::NAN } else { value };
            }
        }
        self.each_step(steps, |step| if is_present(lone[step]) { lone[step] } else { f64::NAN })
    }

    /// Only a selector's samples have times of their own. Any other value has that of its step.
    async fn timestamp(&self, argument: &Expr, steps: Steps) -> Result<Vector, QueryError> {
        if let Node::Selector(selector) = &argument.without_parentheses().node {
            return self.instant_selector(selector, RangeFunction::CurrentTime, steps).await;
        }
        Ok(self.vector(argument, steps).await?.presence().map(move |step, _| Some(seconds(steps.time(step)))))
    }

    async fn clamp(&self, function: &Function, arguments: &[Expr], steps: Steps) -> Result<Vector, QueryError> {
        let min = arguments.get(1).filter(|_| !matches!(function.kind, Kind::ClampMax));
        let max = arguments.last().filter(|_| !matches!(function.kind, Kind::ClampMin));
        let min = self.scalar_or(min, f64::NEG_INFINITY, steps).await?;
        let max = self.scalar_or(max, f64::INFINITY, steps).await?;
        Ok(self.vector(&arguments[0], steps).await?.map(move |step, value| clamp(value, min[step], max[step])))
    }

    async fn absent(&self, function: &Function, argument: &Expr, steps: Steps) -> Result<Vector, QueryError> {
        let present = match function.kind {
            Kind::Absent => self.vector(argument, steps).await?,
            _ => self.over_ranges(argument, RangeFunction::Present, None, steps).await?,
        };
        let mut absent = self.filled(steps, 1.0)?;
        let (_, mut stream) = present.presence().into_stream();
        while let Some((_, values)) = stream.next().await? {
            for (step, _) in values.present() {
                absent[step] = ABSENT;
            }
        }
        Ok(self.vector_of(vec![Row::new(labels_of_absent(argument), absent)?]))
    }

    /// NaN comes last in either direction, and histograms are left out.
    async fn sort(
        &self,
        call: &Expr,
        argument: &Expr,
        is_descending: bool,
        steps: Steps,
    ) -> Result<Vector, QueryError> {
        if self.request.start < self.request.end {
            self.warn(call, "sort is ineffective for range queries since results are always ordered by labels");
        }
        let floats = self.vector(argument, steps).await?.replace_histograms(|_| None);
        if steps.count > 1 {
            return Ok(floats);
        }
        let mut rows = floats.collect().await?;
        let rank = |row: &Row| if is_descending { row.values[0] } else { -row.values[0] };
        rows.sort_by(|a, b| nan_first(rank(b), rank(a)));
        Ok(self.vector_of(rows))
    }
}

/// The labels that a selector gives one value. A later matcher on the same label takes it away again.
fn labels_of_absent(argument: &Expr) -> LabelSet {
    let mut labels = LabelSet::default();
    let (Node::Selector(selector) | Node::Range(selector, _)) = &argument.without_parentheses().node else {
        return labels;
    };
    let mut seen = Vec::new();
    for matcher in selector.matchers.iter().filter(|matcher| matcher.label != NAME_LABEL) {
        let is_first_equal = matcher.kind == MatchKind::Equal && !seen.contains(&&matcher.label);
        if is_first_equal {
            seen.push(&matcher.label);
        }
        labels = labels.with(&matcher.label, if is_first_equal { &matcher.value } else { "" });
    }
    labels
}
