//! The routes that read points and series back.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use axum::http::Uri;
use axum::response::Response;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};

use super::parameters::Parameters;
use super::reply::{Reply, run_cached_query, run_query};
use super::{ApiError, Caller, window};
use crate::config::Span;
use crate::model::time::{self, HOUR, MILLISECOND};
use crate::model::{Aggregate, Columns, Matcher, PatternBudget, Selector, Series, Value, excerpt};
use crate::query::{Cursor, Page, Query, Ranked, Ranking, Resolution, Warnings};

const MAX_MATCHERS: usize = 32;
const DEFAULT_TOP_LIMIT: usize = 10;
/// CSV and line protocol have no place for a cursor, so a file that was cut short would look whole.
const TEXT_TOO_LONG: &str = "the result does not fit one page: shorten the range, set a step, use \
                             `tidegate query --format csv` or `tidegate export`, or give a limit and follow the header \
                             X-Tidegate-Next";

#[derive(Clone, Copy)]
enum Format {
    Json,
    Csv,
    LineProtocol,
}

pub async fn points(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    let selecting = ["metric", "match", "field", "from", "to", "limit", "cursor"].as_slice();
    let formatting = ["step", "agg", "max_points", "tz", "format", "partial"].as_slice();
    let parameters = Parameters::of(&uri).allow_only(&[selecting, formatting].concat())?;
    parameters.require("metric")?;
    match window::resolution(&parameters)? {
        Some(resolution) => {
            run_cached_query(&caller, &uri, read_page(caller.clone(), parameters, Some(resolution))).await
        }
        None => run_query(&caller, read_page(caller.clone(), parameters, None)).await,
    }
}

async fn read_page(caller: Caller, parameters: Parameters, resolution: Option<Resolution>) -> Result<Reply, ApiError> {
    let query = parse_query(&parameters, Some(HOUR))?;
    let format = parameters.read("format", parse_format)?.unwrap_or(Format::Json);
    let aggregate: Option<Aggregate> = parameters.get("agg")?;
    let warnings = Warnings::default();
    let page = match resolution {
        Some(resolution) => {
            let aggregate = aggregate.unwrap_or(Aggregate::Avg);
            caller.queries.windows(&query, resolution, aggregate, &warnings).await?
        }
        None if aggregate.is_some() => return Err(ApiError::bad_request("parameter agg needs step or max_points")),
        None => caller.queries.points(&query, &warnings).await?,
    };
    match format {
        Format::Json => page_as_json(page, &warnings),
        _ if page.next.is_some() && query.limit.is_none() => Err(ApiError::bad_request(TEXT_TOO_LONG)),
        Format::Csv => Reply::csv(&page, &warnings, &parameters),
        Format::LineProtocol => Reply::line_protocol(&page, &warnings, &parameters),
    }
}

fn parse_format(text: &str) -> Result<Format, String> {
    match text {
        "json" => Ok(Format::Json),
        "csv" => Ok(Format::Csv),
        "lp" | "line" => Ok(Format::LineProtocol),
        _ => Err(format!("{} is not json, csv or lp", excerpt(text))),
    }
}

fn page_as_json(page: Page, warnings: &Warnings) -> Result<Reply, ApiError> {
    let series = page.series.iter().map(|(series, columns)| SeriesJson::new(series, Some(columns))).collect();
    let step = page.step.map(|step| step / MILLISECOND);
    Reply::json(&PageJson { series, step, next: page.next }, warnings)
}

pub async fn latest(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    let parameters = Parameters::of(&uri).allow_only(&["metric", "match", "silent_for", "limit", "cursor"])?;
    run_query(&caller, read_latest(caller.clone(), parameters)).await
}

async fn read_latest(caller: Caller, parameters: Parameters) -> Result<Reply, ApiError> {
    let query = parse_query(&parameters, None)?;
    let silent_for: Option<Span> = parameters.get("silent_for")?;
    let until = silent_for.map_or(i64::MAX, |silence| time::now().saturating_sub(silence.nanos()));
    let warnings = Warnings::default();
    page_as_json(caller.queries.latest(&query, until, &warnings).await?, &warnings)
}

pub async fn top(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    let known = ["metric", "match", "field", "from", "to", "tz", "limit", "agg", "order"];
    let parameters = Parameters::of(&uri).allow_only(&known)?;
    parameters.require("metric")?;
    run_cached_query(&caller, &uri, rank(caller.clone(), parameters)).await
}

async fn rank(caller: Caller, parameters: Parameters) -> Result<Reply, ApiError> {
    let lowest_first = parameters.either("order", "asc", "desc")? == Some("asc");
    let aggregate = parameters.get("agg")?.unwrap_or(Aggregate::Avg);
    let ranking = Ranking { aggregate, lowest_first };
    let field: Option<String> = parameters.get("field")?;
    let mut query = parse_query(&parameters, Some(HOUR))?;
    query.fields = field.into_iter().collect();
    query.limit = query.limit.or(Some(DEFAULT_TOP_LIMIT));
    let warnings = Warnings::default();
    let ranked = caller.queries.top(&query, ranking, &warnings).await?;
    let series = ranked.iter().map(|Ranked { series, field, value }| RankedJson {
        series: SeriesJson::new(series, None),
        field,
        value: value.value(),
    });
    Reply::json(&BTreeMap::from([("series", Vec::from_iter(series))]), &warnings)
}

pub async fn series(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    let parameters = Parameters::of(&uri).allow_only(&["metric", "match", "from", "to", "limit", "cursor"])?;
    run_query(&caller, list_series(caller.clone(), parameters)).await
}

async fn list_series(caller: Caller, parameters: Parameters) -> Result<Reply, ApiError> {
    let warnings = Warnings::default();
    let query = parse_query(&parameters, None)?;
    let (series, next) = caller.queries.list_series(&query, &warnings).await?;
    let series = series.iter().map(|series| SeriesJson::new(series, None)).collect();
    Reply::json(&PageJson { series, step: None, next }, &warnings)
}

/// Without `from` and `to`, the range is the `default_span` up to now, or all time if that is `None`.
pub fn parse_query(parameters: &Parameters, default_span: Option<i64>) -> Result<Query, ApiError> {
    let range = parse_range(parameters, default_span)?;
    let matchers = parse_matchers(parameters)?;
    let parse_cursor = |text: &str| Cursor::parse(text).ok_or("it is not the `next` of an earlier page");
    Ok(Query {
        selector: Selector { metric: parameters.get("metric")?, matchers },
        fields: parameters.all("field")?,
        range,
        limit: parameters.count("limit")?,
        cursor: parameters.read("cursor", parse_cursor)?,
    })
}

pub fn parse_range(parameters: &Parameters, default_span: Option<i64>) -> Result<RangeInclusive<i64>, ApiError> {
    let now = time::now();
    let zone = window::zone(parameters)?.unwrap_or(TimeZone::UTC);
    let default_to = if default_span.is_some() { now } else { i64::MAX };
    let to = parameters.time("to", now, &zone)?.unwrap_or(default_to);
    let default_from = default_span.map_or(i64::MIN, |span| to.min(now).saturating_sub(span));
    let from = parameters.time("from", now, &zone)?.unwrap_or(default_from);
    if from > to {
        return Err(ApiError::bad_request("parameter from is later than to"));
    }
    Ok(from..=to)
}

pub fn parse_matchers(parameters: &Parameters) -> Result<Vec<Matcher>, ApiError> {
    let texts: Vec<String> = parameters.all("match")?;
    // They are counted first, because compiling a pattern is costly.
    if texts.len() > MAX_MATCHERS {
        let cause = format!("parameter match is given more than the limit of {MAX_MATCHERS} times");
        return Err(ApiError::bad_request(cause));
    }
    PatternBudget::parse_all(&texts).map_err(|cause| ApiError::bad_request(format!("parameter match: {cause}")))
}

#[derive(Serialize)]
struct PageJson<'a> {
    series: Vec<SeriesJson<'a>>,
    /// The length of a window, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<i64>,
    next: Option<Cursor>,
}

#[derive(Serialize)]
struct RankedJson<'a> {
    #[serde(flatten)]
    series: SeriesJson<'a>,
    field: &'a str,
    value: Value<'a>,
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
