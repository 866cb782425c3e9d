//! The routes that list series, labels and metadata.

use std::collections::BTreeMap;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::response::Response;

use super::failure::Failure;
use super::{Call, respond};
use crate::http::Caller;
use crate::query::Scope;

pub async fn series(caller: Caller, request: Request) -> Result<Response, Failure> {
    respond(caller, request, async |call| {
        if call.form.text("match[]").is_none() {
            return Err(Failure::parameter("match[]", "it is missing"));
        }
        let series = call.queries.list_label_sets(&scope(&call)?).await?;
        call.success(&call.limited(Vec::from_iter(series))?)
    })
    .await
}

pub async fn labels(caller: Caller, request: Request) -> Result<Response, Failure> {
    respond(caller, request, async |call| {
        let names = call.queries.list_label_names(&scope(&call)?).await?;
        call.success(&call.limited(Vec::from_iter(names))?)
    })
    .await
}

pub async fn values(
    caller: Caller,
    label: Result<Path<String>, PathRejection>,
    request: Request,
) -> Result<Response, Failure> {
    let Path(label) = label.map_err(|_| Failure::parameter("name", "it is not UTF-8"))?;
    let label = unescape_name(&label).unwrap_or(label);
    respond(caller, request, async move |call| {
        let values = call.queries.list_label_values(&label, &scope(&call)?).await?;
        call.success(&call.limited(Vec::from_iter(values))?)
    })
    .await
}

pub async fn metadata(caller: Caller, request: Request) -> Result<Response, Failure> {
    respond(caller, request, async |call| {
        // Unlike on the other routes, 0 gives nothing here, and a negative limit is none.
        let limit = call.form.text("limit").map_or(Ok(-1), str::parse::<i64>);
        let limit = limit.map_err(|_| Failure::parameter("limit", "it is not a whole number"))?;
        let wanted = call.form.text("metric");
        let all = call.queries.metadata(&call.warnings).await?.into_iter();
        let listed = all.filter(|(metric, _)| wanted.is_none_or(|wanted| wanted == metric));
        let listed = listed.take(usize::try_from(limit).unwrap_or(usize::MAX));
        call.success(&BTreeMap::from_iter(listed.map(|(metric, metadata)| (metric, [metadata]))))
    })
    .await
}

pub(super) fn scope(call: &Call) -> Result<Scope, Failure> {
    let mut selectors = call.form.selectors()?;
    if selectors.is_empty() {
        selectors.push(Vec::new());
    }
    Ok(Scope { selectors, range: call.form.range()?, budget: call.budget.clone(), warnings: call.warnings.clone() })
}

/// Reads a name that was escaped for a path: `U__service_2e_name` is `service.name`. `None` if it is not such a name.
fn unescape_name(escaped: &str) -> Option<String> {
    let mut rest = escaped.strip_prefix("U__")?;
    let mut name = String::new();
    while let Some((plain, after)) = rest.split_once('_') {
        let (digits, after) = after.split_once('_')?;
        name.push_str(plain);
        name.push(if digits.is_empty() { '_' } else { char::from_u32(u32::from_str_radix(digits, 16).ok()?)? });
        rest = after;
    }
    Some(name + rest)
}
