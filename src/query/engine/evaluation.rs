//! Walks an expression's tree. The other files add a method for each kind of node.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use super::Request;
use super::run::{Reporter, Run};
use super::values::{Steps, Values, is_present};
use super::vector::{Row, Vector};
use crate::model::Histogram;
use crate::promql::ast::{Expr, Node};
use crate::promql::ranges::RangeFunction;
use crate::promql::{Float, Position};
use crate::query::warnings::Warning;
use crate::query::{Queries, QueryError};

pub struct Evaluation<'a> {
    pub queries: &'a Queries,
    pub request: &'a Request<'a>,
    pub run: Arc<Run>,
    /// The nanoseconds for which it has warned of any gaps. Most selectors of a query have the same range.
    pub checked_for_gaps: Mutex<Option<std::ops::RangeInclusive<i64>>>,
}

impl<'a> Evaluation<'a> {
    pub fn new(queries: &'a Queries, request: &'a Request<'a>, run: Arc<Run>) -> Self {
        Self { queries, request, run, checked_for_gaps: Mutex::default() }
    }

    /// `expression` has the type of an instant vector.
    pub async fn vector(&self, expression: &Expr, steps: Steps) -> Result<Vector, QueryError> {
        let vector = self.vector_by_kind(expression, steps).await?;
        // Each node above goes through all the labels without yielding, and there may be hundreds of nodes.
        self.run.check()?;
        Ok(vector)
    }

    fn vector_by_kind<'s>(&'s self, expression: &'s Expr, steps: Steps) -> BoxFuture<'s, Result<Vector, QueryError>> {
        match &expression.without_parentheses().node {
            _ if steps.count == 0 => Box::pin(async { Ok(self.vector_of(Vec::new())) }),
            Node::Selector(selector) => Box::pin(self.instant_selector(selector, RangeFunction::Current, steps)),
            Node::Call(function, arguments) => Box::pin(self.vector_call(expression, function, arguments, steps)),
            Node::Aggregation(aggregation) => Box::pin(self.aggregate(aggregation, steps)),
            Node::Binary(binary) => Box::pin(self.vector_operation(binary, steps)),
            Node::Unary { is_negative: false, operand } => self.vector_by_kind(operand, steps),
            Node::Unary { is_negative: true, operand } => Box::pin(async move {
                self.vector(operand, steps).await?.then(|_, values| negate(values)).without_names().await
            }),
            _ => Box::pin(async { Err(wrong_type(expression)) }),
        }
    }

    pub async fn rows(&self, expression: &Expr, steps: Steps) -> Result<Vec<Row>, QueryError> {
        self.vector(expression, steps).await?.collect().await
    }

    /// `expression` has the type of a scalar. It has a value at every step.
    pub fn scalar<'s>(&'s self, expression: &'s Expr, steps: Steps) -> BoxFuture<'s, Result<Values, QueryError>> {
        Box::pin(async move {
            self.run.check()?;
            match &expression.without_parentheses().node {
                Node::Number { value, .. } => self.filled(steps, *value),
                Node::Call(function, arguments) => self.scalar_call(function, arguments, steps).await,
                Node::Binary(binary) => self.scalar_operation(binary, steps).await,
                Node::Unary { is_negative, operand } => {
                    let values = self.scalar(operand, steps).await?;
                    self.each_step(steps, |step| if *is_negative { -values[step] } else { values[step] })
                }
                _ => Err(wrong_type(expression)),
            }
        })
    }

    pub fn filled(&self, steps: Steps, value: f64) -> Result<Values, QueryError> {
        Ok(Values::filled(steps, value, &self.run.budget)?)
    }

    pub fn each_step(&self, steps: Steps, value_at: impl Fn(usize) -> f64) -> Result<Values, QueryError> {
        Ok(Values::from_fn(steps, &self.run.budget, value_at)?)
    }

    /// No two of `rows` may have the same labels.
    pub fn vector_of(&self, rows: Vec<Row>) -> Vector {
        Vector::of_rows(rows, &self.run)
    }

    /// The fraction of a quantile, with a warning if it is not one at every step.
    pub async fn quantile_fraction(&self, expression: &Expr, steps: Steps) -> Result<Values, QueryError> {
        let fractions = self.scalar(expression, steps).await?;
        if let Some(&wrong) = fractions.iter().find(|fraction| !(0.0..=1.0).contains(*fraction)) {
            self.warn(expression, format!("quantile value should be between 0 and 1, got {}", Float(wrong)));
        }
        Ok(fractions)
    }

    pub fn warn(&self, about: &Expr, sentence: impl Display) {
        self.run.warnings.add(Warning::Promql(format!("{sentence} ({})", self.position(about))));
    }

    pub fn reporter(&self, about: &Expr) -> Reporter {
        Reporter { run: self.run.clone(), position: self.position(about).to_string() }
    }

    pub fn position(&self, expression: &Expr) -> Position {
        Position::of(self.request.text, expression.offset)
    }
}

fn negate(mut values: Values) -> Result<Values, QueryError> {
    for step in 0..values.len() {
        if let Some(histogram) = values.histogram(step) {
            values.set(step, Some(Histogram::clone(histogram).times(-1.0).into()))?;
        } else if is_present(values[step]) {
            values[step] = -values[step];
        }
    }
    Ok(values)
}

/// The parser's check of types rules this out.
pub fn wrong_type(expression: &Expr) -> QueryError {
    QueryError::Crashed(format!("an expression of the type {} is out of place", expression.value_type))
}
