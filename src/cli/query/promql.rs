//! `tidegate query` with a PromQL expression.

use std::collections::BTreeMap;
use std::error::Error;

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::Arguments;
use crate::cli::Outcome;
use crate::cli::client::Client;
use crate::cli::pages::fetch;
use crate::config::Span;
use crate::model::prometheus_view::NAME_LABEL;
use crate::model::time::{self, HOUR, MILLISECOND, SECOND};
use crate::model::{Columns, SAMPLE_FIELD, Series, Value};
use crate::query::{for_terminal, parse_time};

/// The steps of a range, unless --step or --max-points says otherwise.
const DEFAULT_STEPS: usize = 60;

#[derive(Deserialize)]
struct Reply {
    data: Data,
    #[serde(default)]
    warnings: Vec<String>,
    #[serde(default)]
    infos: Vec<String>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Scalar(Sample),
    String(Sample),
    Vector(Vec<Row>),
    Matrix(Vec<Row>),
}

/// Unix time, and a value.
type Sample = (f64, String);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    metric: BTreeMap<String, String>,
    value: Option<Sample>,
    values: Vec<Sample>,
    histogram: Option<(f64, Histogram)>,
    histograms: Vec<(f64, Histogram)>,
}

/// A table has no room for its buckets, which `--json` shows.
#[derive(Deserialize)]
struct Histogram {
    count: String,
    sum: String,
}

pub fn run(client: &Client, arguments: &Arguments) -> Outcome {
    let json: serde_json::Value = fetch(client, &path(arguments)?)?;
    let Reply { data, warnings, infos } = Reply::deserialize(&json)?;
    let is_string = matches!(data, Data::String(_));
    let rows = match data {
        Data::Scalar(sample) | Data::String(sample) => vec![Row { value: Some(sample), ..Row::default() }],
        Data::Vector(rows) | Data::Matrix(rows) => rows,
    };
    let mut remarks = String::from_iter(warnings.iter().map(|warning| format!("warning: {}\n", for_terminal(warning))));
    remarks.extend(infos.iter().map(|info| for_terminal(info) + "\n"));
    if rows.is_empty() {
        remarks += "no series match\n";
    }
    let series = Vec::from_iter(rows.into_iter().map(|row| row.into_columns(is_string)));
    arguments.output.print(&json, &series, &remarks)
}

fn path(arguments: &Arguments) -> Result<String, Box<dyn Error>> {
    let zone = arguments.tz.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get)?;
    let now = time::now();
    let time_of =
        |text: &Option<String>, default| text.as_ref().map_or(Ok(default), |text| parse_time(text, now, &zone));
    let seconds = |nanos: i64| (nanos.div_euclid(MILLISECOND) as f64 / 1000.0).to_string();
    let end = time_of(&arguments.to, now)?;
    let mut parameters = form_urlencoded::Serializer::new(String::new());
    parameters.append_pair("query", &arguments.metric);
    parameters.extend_pairs(arguments.output.limit.map(|limit| ("limit", limit.to_string())));
    let is_instant = match arguments.max_points {
        _ if arguments.step.is_some() => false,
        Some(points) => points.get() == 1,
        None => arguments.from.is_none(),
    };
    if is_instant {
        return Ok(format!("/api/v1/query?{}", parameters.append_pair("time", &seconds(end)).finish()));
    }
    let start = time_of(&arguments.from, end.saturating_sub(HOUR))?;
    let step = match &arguments.step {
        Some(step) => step.parse::<Span>()?.nanos(),
        None => {
            let gaps = arguments.max_points.map_or(DEFAULT_STEPS, |points| points.get() - 1);
            (end.abs_diff(start).div_ceil(gaps as u64).div_ceil(SECOND as u64) as i64).max(1).saturating_mul(SECOND)
        }
    };
    parameters.extend_pairs([("start", seconds(start)), ("end", seconds(end)), ("step", seconds(step))]);
    Ok(format!("/api/v1/query_range?{}", parameters.finish()))
}

fn nanoseconds(seconds: f64) -> i64 {
    ((seconds * 1000.0).round() as i64).saturating_mul(MILLISECOND)
}

impl Row {
    /// The series has an empty metric if the row has no name.
    fn into_columns(mut self, is_string: bool) -> (Series, Columns) {
        let mut text = Series::escape(&self.metric.remove(NAME_LABEL).unwrap_or_default());
        for (name, value) in &self.metric {
            text += &format!(",{}={}", Series::escape(name), Series::escape(value));
        }
        let mut columns = Columns::default();
        for (seconds, value) in self.value.into_iter().chain(self.values) {
            let number = value.parse().ok().filter(|_| !is_string);
            columns.push(SAMPLE_FIELD, nanoseconds(seconds), number.map_or(Value::Str(value.into()), Value::Float));
        }
        for (seconds, Histogram { count, sum }) in self.histogram.into_iter().chain(self.histograms) {
            for (field, number) in [("count", count), ("sum", sum)] {
                columns.push(field, nanoseconds(seconds), Value::Float(number.parse().unwrap_or(f64::NAN)));
            }
        }
        (Series::from_text(&text), columns)
    }
}
