//! The routes that read points and series back.

use std::borrow::Cow;
use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::{Serialize, Serializer};
use tokio::sync::OwnedSemaphorePermit;

use super::parameters::Parameters;
use super::{Api, ApiError, REPLY_BYTES, Shared};
use crate::config::Span;
use crate::model::time::{self, HOUR, MILLISECOND};
use crate::model::{Aggregate, Columns, Series, Value, excerpt};
use crate::query::{Cursor, Query, Ranked, Ranking, Resolution, Selector};

const MATCHERS: usize = 32;

pub async fn points(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    let known = ["metric", "match", "field", "from", "to", "limit", "cursor", "step", "agg", "max_points"];
    let parameters = Parameters::of(&uri).allow_only(&known)?;
    parameters.require("metric")?;
    let query = query(&parameters, Some(HOUR))?;
    let page = match (resolution(&parameters)?, parameters.get("agg")?) {
        (Some(resolution), agg) => api.queries.windows(&query, resolution, agg.unwrap_or(Aggregate::Avg)).await?,
        (None, Some(_)) => return Err(ApiError::bad_request("parameter agg needs step or max_points")),
        (None, None) => api.queries.points(&query).await?,
    };
    let series = page.series.iter().map(|(series, columns)| SeriesJson::new(series, Some(columns)));
    json(&api, &PageJson { series: series.collect(), step: page.step.map(|step| step / MILLISECOND), next: page.next })
}

fn resolution(parameters: &Parameters) -> Result<Option<Resolution>, ApiError> {
    let step = parameters.read("step", |text| match text.trim().parse::<Span>()?.nanos() {
        step if step > 0 && step % MILLISECOND == 0 => Ok(step),
        _ => Err("it is not a whole number of milliseconds above 0".to_owned()),
    })?;
    Ok(step.map(Resolution::Step).or(parameters.count("max_points")?.map(Resolution::MaxPoints)))
}

pub async fn top(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    #[derive(Serialize)]
    struct RankedJson<'a> {
        #[serde(flatten)]
        series: SeriesJson<'a>,
        field: &'a str,
        value: Value<'a>,
    }
    let parameters =
        Parameters::of(&uri).allow_only(&["metric", "match", "field", "from", "to", "limit", "agg", "order"])?;
    parameters.require("metric")?;
    let lowest_first = parameters.read("order", |text| match text {
        "asc" | "desc" => Ok(text == "asc"),
        _ => Err(format!("{} is neither asc nor desc", excerpt(text))),
    })?;
    let ranking = Ranking {
        aggregate: parameters.get("agg")?.unwrap_or(Aggregate::Avg),
        lowest_first: lowest_first == Some(true),
    };
    let (fields, query) = (Vec::from_iter(parameters.get("field")?), query(&parameters, Some(HOUR))?);
    let ranked = api.queries.top(&Query { fields, limit: query.limit.or(Some(10)), ..query }, ranking).await?;
    let series = ranked.iter().map(|Ranked { series, field, value }| RankedJson {
        series: SeriesJson::new(series, None),
        field,
        value: value.value(),
    });
    json(&api, &BTreeMap::from([("series", Vec::from_iter(series))]))
}

pub async fn series(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    let parameters = Parameters::of(&uri).allow_only(&["metric", "match", "from", "to", "limit", "cursor"])?;
    let (series, next) = api.queries.series(&query(&parameters, None)?).await?;
    json(
        &api,
        &PageJson { series: series.iter().map(|series| SeriesJson::new(series, None)).collect(), step: None, next },
    )
}

/// Without `from` and `to`, the range is the `span` up to now, or all time if there is none.
pub fn query(parameters: &Parameters, span: Option<i64>) -> Result<Query, ApiError> {
    let now = time::now();
    let to = parameters.time("to", now)?.unwrap_or(if span.is_some() { now } else { i64::MAX });
    let from = parameters.time("from", now)?.unwrap_or(span.map_or(i64::MIN, |span| to.min(now).saturating_sub(span)));
    if from > to {
        return Err(ApiError::bad_request("parameter from is later than to"));
    }
    // Before any is compiled.
    if parameters.all::<String>("match")?.len() > MATCHERS {
        return Err(ApiError::bad_request(format!("parameter match is given more than the limit of {MATCHERS} times")));
    }
    Ok(Query {
        selector: Selector { metric: parameters.get("metric")?, matchers: parameters.all("match")? },
        fields: parameters.all("field")?,
        range: from..=to,
        limit: parameters.count("limit")?,
        cursor: parameters
            .read("cursor", |text| Cursor::parse(text).ok_or("it is not the `next` of an earlier page"))?,
    })
}

pub fn json(api: &Api, reply: &impl Serialize) -> Result<Response, ApiError> {
    budgeted(api, "application/json", serde_json::to_vec(reply).map_err(ApiError::internal)?)
}

/// A reply that counts against the budget until its client has taken it.
fn budgeted(api: &Api, content_type: &'static str, bytes: Vec<u8>) -> Result<Response, ApiError> {
    struct Held {
        bytes: Vec<u8>,
        _room: OwnedSemaphorePermit,
    }
    impl AsRef<[u8]> for Held {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    let room = api.replies.clone().try_acquire_many_owned(bytes.len().min(REPLY_BYTES) as u32);
    let _room = room.map_err(|_| ApiError::passing("too many large replies are waiting for their clients"))?;
    Ok(([(CONTENT_TYPE, content_type)], Bytes::from_owner(Held { bytes, _room })).into_response())
}

#[derive(Serialize)]
struct PageJson<'a> {
    series: Vec<SeriesJson<'a>>,
    /// In milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<i64>,
    next: Option<Cursor>,
}

#[derive(Serialize)]
struct SeriesJson<'a> {
    metric: Cow<'a, str>,
    labels: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    points: Option<PointsJson<'a>>,
}

impl<'a> SeriesJson<'a> {
    fn new(series: &'a Series, columns: Option<&'a Columns>) -> Self {
        Self { metric: series.metric(), labels: series.labels().collect(), points: columns.map(PointsJson) }
    }
}

struct PointsJson<'a>(&'a Columns);

impl Serialize for PointsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct PointJson<'a> {
            timestamp: i64,
            #[serde(skip_serializing_if = "Option::is_none")]
            nanos: Option<i64>,
            fields: BTreeMap<&'a str, &'a Value<'a>>,
        }
        out.collect_seq(self.0.points().into_iter().map(|(time, fields)| PointJson {
            timestamp: time.div_euclid(MILLISECOND),
            nanos: Some(time.rem_euclid(MILLISECOND)).filter(|&nanos| nanos != 0),
            fields: fields.into_iter().collect(),
        }))
    }
}
