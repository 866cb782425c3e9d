//! The routes that take an expression.

use axum::extract::Request;
use axum::response::Response;

use super::encode::Encoder;
use super::failure::Failure;
use super::{Call, Json, respond};
use crate::http::Caller;
use crate::model::time::{self, MILLISECOND};
use crate::promql;
use crate::promql::ast::{Expr, Type};
use crate::query::{self, Answer, Outcome};

const DEFAULT_LOOKBACK: i64 = 5 * 60_000;
/// Prometheus's own limit.
const MAX_STEPS: i64 = 11_000;

pub async fn instant(caller: Caller, request: Request) -> Result<Response, Failure> {
    respond(caller, request, async |call| {
        let time = call.form.time("time")?.unwrap_or(time::now() / MILLISECOND);
        evaluate(&call, time, time, None).await
    })
    .await
}

pub async fn range(caller: Caller, request: Request) -> Result<Response, Failure> {
    respond(caller, request, async |call| {
        let missing = |name| Failure::parameter(name, "it is missing");
        let start = call.form.time("start")?.ok_or_else(|| missing("start"))?;
        let end = call.form.time("end")?.ok_or_else(|| missing("end"))?;
        let step = call.form.duration("step")?.ok_or_else(|| missing("step"))?;
        if end < start {
            return Err(Failure::parameter("end", "end timestamp must not be before start time"));
        }
        if step <= 0 {
            return Err(Failure::parameter("step", "it must be a millisecond or more"));
        }
        if (end - start) / step > MAX_STEPS {
            let cause = "exceeded maximum resolution of 11,000 points per timeseries: lengthen the step";
            return Err(Failure::parameter("step", cause));
        }
        evaluate(&call, start, end, Some(step)).await
    })
    .await
}

pub async fn format(caller: Caller, request: Request) -> Result<Response, Failure> {
    respond(caller, request, async |call| call.success(&promql::pretty(&parse(&call)?.1))).await
}

fn parse(call: &Call) -> Result<(&str, Expr), Failure> {
    let text = call.form.text("query").unwrap_or_default();
    Ok((text, promql::parse(text).map_err(|cause| Failure::parameter("query", cause))?))
}

async fn evaluate(call: &Call, start: i64, end: i64, step: Option<i64>) -> Result<Json, Failure> {
    let (text, expression) = parse(call)?;
    if step.is_some() && !matches!(expression.value_type, Type::Scalar | Type::Vector) {
        let cause =
            format!("a range query takes a scalar or an instant vector, and this is a {}", expression.value_type);
        return Err(Failure::parameter("query", cause));
    }
    let lookback = call.form.duration("lookback_delta")?.filter(|&lookback| lookback > 0).unwrap_or(DEFAULT_LOOKBACK);
    let Call { budget, warnings, .. } = call;
    let stop = call.stop.clone();
    let request = query::Request { text, expression: &expression, start, end, step, lookback, budget, warnings, stop };
    let Outcome { answer, infos } = call.queries.evaluate(request).await?;
    let answer = match answer {
        Answer::Vector(rows) => Answer::Vector(call.limited(rows)?),
        Answer::Rows(steps, rows) => Answer::Rows(steps, call.limited(rows)?),
        Answer::Samples(all) => Answer::Samples(call.limited(all)?),
        single => single,
    };
    let mut out = Encoder::begin(budget);
    out.answer(answer, start)?;
    let (bytes, charge) = out.finish(&warnings.sentences(), &infos)?;
    Ok(Json { bytes, _charge: charge })
}
