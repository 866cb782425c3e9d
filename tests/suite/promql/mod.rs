//! PromQL, Prometheus's HTTP API, and each series' newest point.

mod api;
mod commands;
mod grafana;
mod histograms;
mod language;
mod latest;
mod limits;
mod listings;
mod metadata;
mod old_data;
mod peers;
mod senders;

use serde_json::Value;

use crate::rig::protobuf::{nested, post, series};
use crate::rig::{Daemon, HOUR, MILLISECOND, MINUTE, Reply, now};

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");
const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

type Parameters<'a> = &'a [(&'a str, &'a str)];

/// A whole hour, one to two hours ago.
fn past_hour() -> i64 {
    now() / HOUR * HOUR - HOUR
}

/// A time or a duration as a parameter.
fn seconds(time: i64) -> String {
    ((time / MILLISECOND) as f64 / 1000.0).to_string()
}

fn form(parameters: Parameters) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish()
}

/// Posts a form to a route under /api/v1/.
#[track_caller]
fn ask(daemon: &Daemon, route: &str, parameters: Parameters) -> Reply {
    daemon.request("POST", &format!("/api/v1/{route}"), &[FORM], form(parameters))
}

/// The `data` of a reply, which must be a success without warnings.
#[track_caller]
fn data(reply: Reply) -> Value {
    let mut json = reply.is(200).json();
    assert_eq!(json["status"], "success");
    assert_eq!(json.get("warnings"), None);
    json["data"].take()
}

/// Checks for an error in Prometheus's form, whose text holds `cause`.
#[track_caller]
fn assert_fails(reply: Reply, status: u16, error_type: &str, cause: &str) {
    let json = reply.fails_with(status, &[cause]).json();
    assert_eq!([&json["status"], &json["errorType"]], ["error", error_type]);
}

#[track_caller]
fn instant(daemon: &Daemon, expression: &str, time: i64) -> Reply {
    ask(daemon, "query", &[("query", expression), ("time", &seconds(time))])
}

#[track_caller]
fn range(daemon: &Daemon, expression: &str, start: i64, end: i64, step: i64) -> Reply {
    let [start, end, step] = [start, end, step].map(seconds);
    ask(daemon, "query_range", &[("query", expression), ("start", &start), ("end", &end), ("step", &step)])
}

/// Each series of a vector or a matrix as `name{label=value} 1 2`, in the order served, and to six decimals.
#[track_caller]
fn rows(data: &Value) -> Vec<String> {
    let row = |series: &Value| {
        let samples = series["values"].as_array().cloned().unwrap_or_else(|| vec![series["value"].clone()]);
        let values = samples.iter().map(|sample| ((number(sample) * 1e6).round() / 1e6).to_string());
        format!("{} {}", name(&series["metric"]), Vec::from_iter(values).join(" "))
    };
    data["result"].as_array().unwrap().iter().map(row).collect()
}

fn name(labels: &Value) -> String {
    let others = labels.as_object().unwrap().iter().filter(|(label, _)| *label != "__name__");
    let pairs = Vec::from_iter(others.map(|(label, value)| format!("{label}={}", value.as_str().unwrap())));
    format!("{}{{{}}}", labels["__name__"].as_str().unwrap_or_default(), pairs.join(","))
}

/// The value of a sample, which is a time and a string.
fn number(sample: &Value) -> f64 {
    sample[1].as_str().unwrap().parse().unwrap()
}

/// Checks the [`rows`] of an instant query, in any order.
#[track_caller]
fn assert_rows(daemon: &Daemon, expression: &str, time: i64, expected: &[&str]) {
    let mut found = rows(&data(instant(daemon, expression, time)));
    let mut expected = expected.to_vec();
    found.sort();
    expected.sort();
    assert_eq!(found, expected, "{expression}");
}

/// Sends lines such as `heat,host=a 20 _ 22 stale` by remote write. Each word is a minute, and `_` one with no sample.
#[track_caller]
fn write_minutes(daemon: &Daemon, start: i64, lines: &[&str]) {
    let mut request = Vec::new();
    for line in lines {
        let (names, words) = line.split_once(' ').unwrap();
        let labels = names.split(',').map(|pair| pair.split_once('=').unwrap_or(("__name__", pair)));
        let mut samples = Vec::new();
        for (minute, word) in (0..).zip(words.split(' ')).filter(|(_, word)| *word != "_") {
            let value = if word == "stale" { STALE } else { word.parse().unwrap() };
            samples.push((start + minute * MINUTE, value));
        }
        request.extend(nested(1, series(&Vec::from_iter(labels), &samples)));
    }
    post(daemon, "/api/v1/write", request).is(204);
}
