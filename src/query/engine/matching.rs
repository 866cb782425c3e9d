//! Arithmetic and comparisons between two vectors, whose series are matched by their labels, step by step.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::values::{ABSENT, Steps, Values, is_present};
use super::vector::Row;
use crate::model::{Budget, Charge};
use crate::promql::LabelSet;
use crate::promql::ast::{Binary, LabelFilter};
use crate::promql::native::{self, Remarks, Sample};
use crate::promql::operators::Operator;
use crate::query::QueryError;

/// What an operator does with two numbers.
#[derive(Clone, Copy)]
pub struct Calculation {
    operator: Operator,
    returns_bool: bool,
}

/// Matches each series of the "many" side with the "one" side. Without a group modifier, the left counts as "many".
pub struct Join<'a> {
    binary: &'a Binary,
    is_left_many: bool,
    /// The "one" side, by signature. Several series may have one signature if they take turns.
    ones: HashMap<LabelSet, Vec<Row>>,
    /// The steps at which two of them do not take turns, each with the error that it is.
    clashes: BTreeMap<usize, String>,
    /// The steps at which each match has been made already.
    matched: HashMap<LabelSet, Vec<bool>>,
    rows: Vec<Row>,
    steps: Steps,
    budget: &'a Budget,
    charge: Charge,
    pub remarks: Remarks,
}

impl Calculation {
    pub fn of(binary: &Binary) -> Self {
        Self { operator: binary.operator, returns_bool: binary.modifiers.returns_bool }
    }

    /// A comparison without `bool` is a filter: it gives `own` if it holds, and nothing otherwise.
    #[inline]
    pub fn apply(self, left: f64, right: f64, own: f64) -> Option<f64> {
        match self.operator {
            Operator::Arithmetic(arithmetic) => Some(arithmetic.apply(left, right)),
            Operator::Comparison(comparison) if self.returns_bool => {
                Some(u8::from(comparison.holds(left, right)).into())
            }
            Operator::Comparison(comparison) => comparison.holds(left, right).then_some(own),
            Operator::Trim(_) | Operator::And | Operator::Or | Operator::Unless => None,
        }
    }

    /// Like [`Self::apply`], where either side may be a histogram.
    pub fn apply_to_samples(
        self,
        left: &Sample,
        right: &Sample,
        own: &Sample,
        remarks: &mut Remarks,
    ) -> Option<Sample> {
        match (left, right, own) {
            (&Sample::Float(left), &Sample::Float(right), &Sample::Float(own)) if !self.is_for_histograms() => {
                self.apply(left, right, own).map(Sample::Float)
            }
            _ => native::operators::apply(self.operator, self.returns_bool, left, right, remarks),
        }
    }

    /// Whether two floats call for a remark.
    pub fn is_for_histograms(self) -> bool {
        matches!(self.operator, Operator::Trim(_))
    }

    pub fn keeps_name(self) -> bool {
        matches!(self.operator, Operator::Comparison(_) | Operator::Trim(_)) && !self.returns_bool
    }
}

/// The labels by which a series is matched.
pub fn signature(binary: &Binary, labels: &LabelSet) -> LabelSet {
    labels.signature(binary.modifiers.matching.as_ref().unwrap_or(&LabelFilter::Except(Vec::new())))
}

impl<'a> Join<'a> {
    pub fn new(
        binary: &'a Binary,
        one_side: Vec<Row>,
        is_left_many: bool,
        steps: Steps,
        budget: &'a Budget,
    ) -> Result<Self, QueryError> {
        let mut charge = budget.empty_charge();
        let mut ones = HashMap::<_, Vec<Row>>::default();
        for row in one_side {
            charge.grow(row.labels.bytes())?;
            ones.entry(signature(binary, &row.labels)).or_default().push(row);
        }
        // The search goes through rows, so the budget bounds it. A subquery without any may have trillions of steps.
        let mut clashes = BTreeMap::new();
        for (signature, rows) in ones.iter().filter(|(_, rows)| rows.len() > 1) {
            for step in 0..steps.count {
                if !clashes.contains_key(&step)
                    && let Some(cause) = clash(signature, rows, step, is_left_many)
                {
                    charge.grow(cause.len())?;
                    clashes.insert(step, cause);
                }
            }
        }
        Ok(Self {
            binary,
            is_left_many,
            ones,
            clashes,
            matched: HashMap::default(),
            rows: Vec::new(),
            steps,
            budget,
            charge,
            remarks: Remarks::default(),
        })
    }

    /// Adds a series of the "many" side.
    pub fn add(&mut self, labels: &LabelSet, values: &Values) -> Result<(), QueryError> {
        // As in Prometheus, a clash is an error at any step at which both sides have a series, matching or not.
        if let Some((_, cause)) = self.clashes.iter().find(|&(&step, _)| values.has(step)) {
            return Err(QueryError::Execution(cause.clone()));
        }
        let calculation = Calculation::of(self.binary);
        let signature = signature(self.binary, labels);
        let is_grouped = self.binary.modifiers.group.is_some();
        let earlier_rows = self.rows.len();
        for one in self.ones.get(&signature).into_iter().flatten() {
            let result_labels = result_labels(self.binary, labels, &one.labels);
            let match_labels = if is_grouped { result_labels.clone() } else { signature.clone() };
            if !self.matched.contains_key(&match_labels) {
                self.charge.grow(self.steps.count + match_labels.bytes())?;
            }
            let is_matched = self.matched.entry(match_labels).or_insert_with(|| vec![false; self.steps.count]);
            let mut results = Values::filled(self.steps, ABSENT, self.budget)?;
            let mut mark = |step: usize| match std::mem::replace(&mut is_matched[step], true) {
                true => Err(multiple_matches(&signature, is_grouped)),
                false => Ok(()),
            };
            let (left, right) = if self.is_left_many { (values, &one.values) } else { (&one.values, values) };
            if calculation.is_for_histograms() || left.has_histograms() || right.has_histograms() {
                for step in 0..self.steps.count {
                    let Some((left, right)) = left.sample(step).zip(right.sample(step)) else { continue };
                    mark(step)?;
                    results.set(step, calculation.apply_to_samples(&left, &right, &left, &mut self.remarks))?;
                }
            } else {
                for (step, left) in left.present().filter(|&(step, _)| is_present(right[step])) {
                    mark(step)?;
                    results[step] = calculation.apply(left, right[step], left).unwrap_or(ABSENT);
                }
            }
            // Series that take turns on the "one" side, as after each restart, mostly continue the same row.
            match self.rows[earlier_rows..].last_mut().filter(|row| row.labels == result_labels) {
                Some(row) => _ = row.values.merge(&results)?,
                None if results.has_any() => self.rows.push(Row::new(result_labels, results)?),
                None => {}
            }
        }
        Ok(())
    }

    /// Several may have the same labels.
    pub fn into_rows(self) -> Vec<Row> {
        self.rows
    }
}

fn result_labels(binary: &Binary, many: &LabelSet, one: &LabelSet) -> LabelSet {
    let labels = if Calculation::of(binary).keeps_name() { many.clone() } else { many.without_name() };
    match (&binary.modifiers.group, &binary.modifiers.matching) {
        (Some(group), _) => group.included.iter().fold(labels, |labels, name| labels.with(name, one.get(name))),
        (None, Some(matching)) => labels.keeping(|name| matching.keeps(name)),
        (None, None) => labels,
    }
}

fn clash(signature: &LabelSet, rows: &[Row], step: usize, is_left_many: bool) -> Option<String> {
    let mut present = rows.iter().filter(|row| row.values.has(step)).map(|row| &row.labels);
    let [first, second] = [present.next()?, present.next()?];
    let side = if is_left_many { "right" } else { "left" };
    Some(format!(
        "found duplicate series for the match group {signature} on the {side} hand-side of the operation: \
         [{first}, {second}];many-to-many matching not allowed: matching labels must be unique on one side"
    ))
}

fn multiple_matches(signature: &LabelSet, is_grouped: bool) -> QueryError {
    let advice = if is_grouped {
        "grouping labels must ensure unique matches"
    } else {
        "many-to-one matching must be explicit (group_left/group_right)"
    };
    QueryError::Execution(format!("multiple matches for labels: {advice}, at {signature}"))
}
