//! Binary operators with a scalar, and the set operators. `matching` has those between two vectors.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::evaluation::Evaluation;
use super::matching::{Calculation, Join, signature};
use super::run::Reporter;
use super::values::{ABSENT, Steps, Values, is_present};
use super::vector::{Row, Vector};
use crate::promql::LabelSet;
use crate::promql::ast::{Binary, Type};
use crate::promql::native::{Remarks, Sample};
use crate::promql::operators::Operator;
use crate::query::QueryError;

impl Evaluation<'_> {
    pub async fn scalar_operation(&self, binary: &Binary, steps: Steps) -> Result<Values, QueryError> {
        let left = self.scalar(&binary.left, steps).await?;
        let right = self.scalar(&binary.right, steps).await?;
        let calculation = Calculation::of(binary);
        self.each_step(steps, |step| calculation.apply(left[step], right[step], left[step]).unwrap_or(f64::NAN))
    }

    pub async fn vector_operation(&self, binary: &Binary, steps: Steps) -> Result<Vector, QueryError> {
        if binary.operator.is_set_operator() {
            return self.set_operation(binary, steps).await;
        }
        let calculation = Calculation::of(binary);
        let (vector, scalars, is_scalar_left) = match (binary.left.value_type, binary.right.value_type) {
            (Type::Scalar, _) => {
                let left = self.scalar(&binary.left, steps).await?;
                (self.vector(&binary.right, steps).await?, left, true)
            }
            (_, Type::Scalar) => {
                (self.vector(&binary.left, steps).await?, self.scalar(&binary.right, steps).await?, false)
            }
            _ => return self.join(binary, steps).await,
        };
        let operation = WithScalar { calculation, scalars, is_scalar_left, reporter: self.reporter(&binary.left) };
        let vector = vector.then(move |_, values| operation.apply(values));
        if calculation.keeps_name() { Ok(vector) } else { vector.without_names().await }
    }

    /// The side that may have many series for each match is streamed, and the other is held.
    async fn join(&self, binary: &Binary, steps: Steps) -> Result<Vector, QueryError> {
        let left = self.vector(&binary.left, steps).await?;
        let right = self.vector(&binary.right, steps).await?;
        let is_left_many = binary.modifiers.group.as_ref().is_none_or(|group| group.is_left);
        let (many, one) = if is_left_many { (left, right) } else { (right, left) };
        let mut join = Join::new(binary, one.collect().await?, is_left_many, steps, &self.run.budget)?;
        let (labels, mut stream) = many.into_stream();
        while let Some((index, values)) = stream.next().await? {
            join.add(&labels[index], &values)?;
        }
        self.reporter(&binary.left).report_all(&join.remarks);
        Vector::of_merged_rows(join.into_rows(), &self.run)
    }

    async fn set_operation(&self, binary: &Binary, steps: Steps) -> Result<Vector, QueryError> {
        let mut left = self.rows(&binary.left, steps).await?;
        let right = self.vector(&binary.right, steps).await?;
        let mut presence = Presence { binary, by_signature: HashMap::default() };
        if binary.operator == Operator::Or {
            for row in &left {
                presence.add(self, &row.labels, &row.values, steps)?;
            }
            let mut right = right.collect().await?;
            presence.filter(&mut right, false);
            left.append(&mut right);
            return Vector::of_merged_rows(left, &self.run);
        }
        let (labels, mut stream) = right.into_stream();
        while let Some((index, values)) = stream.next().await? {
            presence.add(self, &labels[index], &values, steps)?;
        }
        presence.filter(&mut left, binary.operator == Operator::And);
        Ok(self.vector_of(left))
    }
}

/// An operator and its scalar side.
struct WithScalar {
    calculation: Calculation,
    scalars: Values,
    is_scalar_left: bool,
    reporter: Reporter,
}

impl WithScalar {
    fn apply(&self, mut values: Values) -> Result<Values, QueryError> {
        if self.calculation.is_for_histograms() || values.has_histograms() {
            return self.apply_to_samples(values);
        }
        for (own, &scalar) in values.iter_mut().zip(self.scalars.iter()).filter(|(own, _)| is_present(**own)) {
            let (left, right) = if self.is_scalar_left { (scalar, *own) } else { (*own, scalar) };
            *own = self.calculation.apply(left, right, *own).unwrap_or(ABSENT);
        }
        Ok(values)
    }

    fn apply_to_samples(&self, mut values: Values) -> Result<Values, QueryError> {
        let mut remarks = Remarks::default();
        for (step, &scalar) in self.scalars.iter().enumerate() {
            let Some(own) = &values.sample(step) else { continue };
            let scalar = &Sample::Float(scalar);
            let (left, right) = if self.is_scalar_left { (scalar, own) } else { (own, scalar) };
            values.set(step, self.calculation.apply_to_samples(left, right, own, &mut remarks))?;
        }
        self.reporter.report_all(&remarks);
        Ok(values)
    }
}

/// The steps at which one side has any series of each signature.
struct Presence<'a> {
    binary: &'a Binary,
    by_signature: HashMap<LabelSet, Values>,
}

impl Presence<'_> {
    fn add(
        &mut self,
        evaluation: &Evaluation,
        labels: &LabelSet,
        values: &Values,
        steps: Steps,
    ) -> Result<(), QueryError> {
        let any = match self.by_signature.entry(signature(self.binary, labels)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(evaluation.filled(steps, ABSENT)?),
        };
        for (step, value) in values.present() {
            any[step] = value;
        }
        for (step, _) in values.histograms() {
            any[step] = 1.0;
        }
        Ok(())
    }

    /// Keeps the values that have a match, or those that have none.
    fn filter(&self, rows: &mut [Row], keeps_matched: bool) {
        for row in rows {
            let matching = self.by_signature.get(&signature(self.binary, &row.labels));
            for step in 0..row.values.len() {
                if matching.is_some_and(|other| is_present(other[step])) != keeps_matched {
                    row.values.clear(step);
                }
            }
        }
    }
}
