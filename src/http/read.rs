//! The routes that read points and series back.

use std::borrow::Cow;
use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use serde::{Serialize, Serializer};

use super::parameters::Parameters;
use super::reply::{Reply, cached};
use super::{ApiError, Shared};
use crate::config::Span;
use crate::model::time::{self, HOUR, MILLISECOND};
use crate::model::{Aggregate, Columns, Series, Value, excerpt};
use crate::query::{Cursor, Page, Query, Ranked, Ranking, Resolution, Selector};

const MATCHERS: usize = 32;
/// A file that was cut short would look whole.
const CSV_CUT: &str = "the result does not fit one page: shorten the range, set a step, use `tidegate query --format csv`, \
                       or give a limit and follow the header X-Tidegate-Next";

pub async fn points(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    let known = ["metric", "match", "field", "from", "to", "limit", "cursor", "step", "agg", "max_points", "format"];
    let parameters = Parameters::of(&uri).allow_only(&known)?;
    parameters.require("metric")?;
    let query = query(&parameters, Some(HOUR))?;
    let csv = parameters.read("format", |text| match text {
        "json" | "csv" => Ok(text == "csv"),
        _ => Err(format!("{} is neither json nor csv", excerpt(text))),
    })?;
    let render = |page: Page| match csv {
        Some(true) if page.next.is_some() && query.limit.is_none() => Err(ApiError::bad_request(CSV_CUT)),
        Some(true) => Reply::csv(&page),
        _ => {
            let series = page.series.iter().map(|(series, columns)| SeriesJson::new(series, Some(columns))).collect();
            Reply::json(&PageJson { series, step: page.step.map(|step| step / MILLISECOND), next: page.next })
        }
    };
    match (resolution(&parameters)?, parameters.get("agg")?) {
        (Some(resolution), agg) => {
            let windows = api.queries.windows(&query, resolution, agg.unwrap_or(Aggregate::Avg));
            cached(&api, &uri, async { render(windows.await?) }).await
        }
        (None, Some(_)) => Err(ApiError::bad_request("parameter agg needs step or max_points")),
        (None, None) => render(api.queries.points(&query).await?)?.send(&api),
    }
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
    let query = Query { fields, limit: query.limit.or(Some(10)), ..query };
    let rank = async {
        let ranked = api.queries.top(&query, ranking).await?;
        let series = ranked.iter().map(|Ranked { series, field, value }| RankedJson {
            series: SeriesJson::new(series, None),
            field,
            value: value.value(),
        });
        Reply::json(&BTreeMap::from([("series", Vec::from_iter(series))]))
    };
    cached(&api, &uri, rank).await
}

pub async fn series(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    let parameters = Parameters::of(&uri).allow_only(&["metric", "match", "from", "to", "limit", "cursor"])?;
    let (series, next) = api.queries.series(&query(&parameters, None)?).await?;
    let series = series.iter().map(|series| SeriesJson::new(series, None)).collect();
    Reply::json(&PageJson { series, step: None, next })?.send(&api)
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
