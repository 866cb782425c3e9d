//! Evaluates PromQL. Times here are milliseconds.
//!
//! Each node is evaluated for all steps at once. A scalar is a value for each step, and an instant vector is such a
//! row of values for each series. A [`Vector`] knows its labels early, but reads its series only when they are needed,
//! on all cores. So `sum(rate(x[5m]))` holds a few series at a time, however many there are.

mod aggregate;
mod binary;
mod calls;
mod evaluation;
mod histogram;
mod histogram_sums;
mod matching;
mod ranking;
mod relabel;
mod run;
mod selectors;
mod values;
mod vector;

use std::sync::Arc;

use evaluation::Evaluation;
use run::Run;
use tokio_util::sync::CancellationToken;
use values::Steps;
pub use values::is_present;
use vector::Row;

use super::{Queries, QueryError, Warnings};
use crate::model::{Budget, Floats};
use crate::promql::LabelSet;
use crate::promql::ast::{Expr, Type};

pub struct Request<'a> {
    pub text: &'a str,
    pub expression: &'a Expr,
    pub start: i64,
    pub end: i64,
    /// `None` for an instant query. In a range query, the expression must be a scalar or an instant vector.
    pub step: Option<i64>,
    pub lookback: i64,
    pub budget: &'a Budget,
    pub warnings: &'a Warnings,
    /// Ends any computation that has not noticed otherwise that nobody waits for it.
    pub stop: CancellationToken,
}

pub struct Outcome {
    pub answer: Answer,
    /// PromQL's hints about the expression.
    pub infos: Vec<String>,
}

pub enum Answer {
    Scalar(f64),
    String(String),
    /// Each row has one value.
    Vector(Vec<Row>),
    /// Each row has a value or a gap for each step. They are sorted by their labels.
    Rows(Steps, Vec<Row>),
    /// The samples of a range selector, sorted by their labels.
    Samples(Vec<(LabelSet, Floats)>),
}

impl Queries {
    pub async fn evaluate(&self, request: Request<'_>) -> Result<Outcome, QueryError> {
        let run = Arc::new(Run::new(request.budget, request.warnings, &request.stop));
        let evaluation = Evaluation::new(self, &request, run.clone());
        let answer = evaluation.answer(request.expression).await?;
        Ok(Outcome { answer, infos: run.infos() })
    }
}

impl Evaluation<'_> {
    async fn answer(&self, expression: &Expr) -> Result<Answer, QueryError> {
        let Request { start, end, step, .. } = *self.request;
        let steps = Steps::between(start, end, step.unwrap_or(1));
        Ok(match (expression.value_type, step) {
            (Type::String, _) => Answer::String(expression.string().into()),
            (Type::Matrix, _) => self.range_vector(expression, steps).await?,
            (Type::Scalar, None) => Answer::Scalar(self.scalar(expression, steps).await?[0]),
            (Type::Vector, None) => Answer::Vector(self.rows(expression, steps).await?),
            (Type::Scalar, Some(_)) => {
                Answer::Rows(steps, vec![Row::new(LabelSet::default(), self.scalar(expression, steps).await?)?])
            }
            (Type::Vector, Some(_)) => self.sorted_rows(expression, steps).await?,
        })
    }

    async fn sorted_rows(&self, expression: &Expr, steps: Steps) -> Result<Answer, QueryError> {
        let mut rows = self.rows(expression, steps).await?;
        rows.sort_unstable_by(|a, b| a.labels.cmp(&b.labels));
        Ok(Answer::Rows(steps, rows))
    }

    /// A range selector or a subquery that no function is applied to.
    async fn range_vector(&self, expression: &Expr, steps: Steps) -> Result<Answer, QueryError> {
        match self.range_argument(expression, steps)? {
            (selectors::Ranged::Selector(selector), ranges) => {
                Ok(Answer::Samples(self.raw_samples(selector, ranges).await?))
            }
            (selectors::Ranged::Subquery(inner, inner_steps), _) => self.sorted_rows(inner, inner_steps).await,
        }
    }
}
