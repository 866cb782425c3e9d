//! `histogram_quantile` and `histogram_fraction`. A classic histogram is the series that differ only in the label `le`.

use foldhash::HashMap;

use super::evaluation::Evaluation;
use super::values::{ABSENT, Steps, Values, is_present};
use super::vector::{Row, Vector};
use crate::model::{self, excerpt};
use crate::promql::LabelSet;
use crate::promql::ast::Expr;
use crate::promql::buckets::{Bucket, Histogram};
use crate::promql::native::{Remark, Remarks, estimates};
use crate::query::QueryError;

const BOUND_LABEL: &str = "le";

/// A function's value at a step, for each kind of histogram.
type OfClassic<'a> = &'a (dyn Fn(usize, Histogram) -> f64 + Sync);
type OfNative<'a> = &'a (dyn Fn(usize, &model::Histogram, &mut Remarks) -> f64 + Sync);

/// One classic histogram's series, each with its upper bound.
struct Family {
    labels: LabelSet,
    buckets: Vec<(f64, Values)>,
}

impl Evaluation<'_> {
    pub async fn histogram_quantile(&self, arguments: &[Expr], steps: Steps) -> Result<Vector, QueryError> {
        let fractions = self.quantile_fraction(&arguments[0], steps).await?;
        let position = self.position(&arguments[1]);
        let info = format!("input to histogram_quantile needed to be fixed for monotonicity ({position})");
        let quantile = |step: usize, mut histogram: Histogram| {
            if histogram.make_monotonic() {
                self.run.add_info(&info);
            }
            histogram.quantile(fractions[step])
        };
        let of_native: OfNative = &|step, histogram, remarks| estimates::quantile(histogram, fractions[step], remarks);
        self.over_histograms(&arguments[1], steps, &quantile, of_native).await
    }

    pub async fn histogram_fraction(&self, arguments: &[Expr], steps: Steps) -> Result<Vector, QueryError> {
        let lower = self.scalar(&arguments[0], steps).await?;
        let upper = self.scalar(&arguments[1], steps).await?;
        let of_classic: OfClassic = &|step, histogram| histogram.fraction(lower[step], upper[step]);
        let of_native: OfNative =
            &|step, histogram, remarks| estimates::fraction(histogram, lower[step], upper[step], remarks);
        self.over_histograms(&arguments[2], steps, of_classic, of_native).await
    }

    async fn over_histograms(
        &self,
        argument: &Expr,
        steps: Steps,
        of_classic: OfClassic<'_>,
        of_native: OfNative<'_>,
    ) -> Result<Vector, QueryError> {
        let mut remarks = Remarks::default();
        let mut bucket_rows = Vec::new();
        let mut results = Vec::new();
        let (mut labels, mut stream) = self.vector(argument, steps).await?.into_stream();
        while let Some((index, mut values)) = stream.next().await? {
            if values.has_histograms() {
                let mut own = self.filled(steps, ABSENT)?;
                for (step, histogram) in values.histograms() {
                    own[step] = of_native(step, histogram, &mut remarks);
                }
                results.push(Row::new(labels[index].clone(), own)?);
                values.replace_histograms(|_, _| None);
            }
            if values.has_floats() {
                bucket_rows.push(Row::new(std::mem::take(&mut labels[index]), values)?);
            }
        }

        let native_places = HashMap::from_iter(results.iter().map(|row| row.labels.clone()).zip(0..));
        for family in self.families(argument, bucket_rows) {
            self.run.check()?;
            let mut values = self.of_family(&family, steps, of_classic)?;
            if let Some(&place) = native_places.get(&family.labels) {
                drop_shared_steps(&mut values, &mut results[place].values, &mut remarks);
            }
            results.push(Row::new(family.labels, values)?);
        }
        self.reporter(argument).report_all(&remarks);
        for row in &mut results {
            row.labels = row.labels.without_name();
        }
        Vector::of_merged_rows(results, &self.run)
    }

    fn of_family(&self, family: &Family, steps: Steps, value_of: OfClassic) -> Result<Values, QueryError> {
        let mut buckets = Vec::new();
        let mut values = self.filled(steps, ABSENT)?;
        for (step, value) in values.iter_mut().enumerate() {
            let all = family.buckets.iter().map(|(upper, counts)| Bucket { upper: *upper, count: counts[step] });
            buckets.clear();
            buckets.extend(all.filter(|bucket| is_present(bucket.count)));
            if !buckets.is_empty() {
                *value = Histogram::new(&mut buckets).map_or(f64::NAN, |histogram| value_of(step, histogram));
            }
        }
        Ok(values)
    }

    fn families(&self, argument: &Expr, rows: Vec<Row>) -> Vec<Family> {
        let mut families = Vec::new();
        let mut places = HashMap::default();
        let mut malformed = None;
        for Row { labels, values } in rows {
            let Ok(upper) = labels.get(BOUND_LABEL).parse() else {
                malformed.get_or_insert(labels);
                continue;
            };
            let labels = labels.keeping(|name| name != BOUND_LABEL);
            let place = *places.entry(labels.clone()).or_insert(families.len());
            if place == families.len() {
                families.push(Family { labels, buckets: Vec::new() });
            }
            families[place].buckets.push((upper, values));
        }
        if let Some(labels) = malformed {
            let value = excerpt(labels.get(BOUND_LABEL));
            self.warn(argument, format!("bucket label {BOUND_LABEL:?} is missing or has a malformed value of {value}"));
        }
        families
    }
}

/// Where a classic and a native histogram have the same name and labels, neither is taken to be the right one.
fn drop_shared_steps(classic: &mut [f64], native: &mut [f64], remarks: &mut Remarks) {
    for (classic, native) in classic.iter_mut().zip(native) {
        if is_present(*classic) && is_present(*native) {
            *classic = ABSENT;
            *native = ABSENT;
            remarks.add(Remark::MixedClassicAndNative);
        }
    }
}
