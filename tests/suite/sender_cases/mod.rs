//! tests/cases/senders.jsonl: what real senders send and real programs export, with the replies and points to expect.
//!
//! A case has `steps`, and may have `settings` for its daemon and a [pattern] for all that is `stored` afterwards.
//! With `typed`, 3 and 3.0 differ there. With `or_refused`, its last step may instead be refused, if that stores
//! nothing and the message has this regex. `basis` says where the expected result comes from.
//!
//! Times count from 12:00 UTC yesterday. In any text, `{s}`, `{ms}`, `{us}` and `{ns}` are that instant, and `{ms+5}` is
//! five units later. `{iso+5}` is five seconds later in RFC 3339, and `{t+5:%H:%M}` is the same by strftime.

mod pattern;
mod payload;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::UdpSocket;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pattern::{Strictness, fits};
use regex::{Captures, Regex};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{self, DAY, Daemon, HOUR, Point, SECOND, Store, encode, eventually, run};

/// An HTTP reply, or a command's exit status and output.
#[derive(Default)]
struct Outcome {
    status: i64,
    is_refusal: bool,
    headers: Value,
    body: Vec<u8>,
    /// The body and any standard error.
    text: String,
}

/// One case, with a daemon of its own. All cases share a Redis, each under another prefix.
struct Replay<'a> {
    store: &'a Store,
    case: &'a Value,
    settings: Vec<(&'a str, String)>,
    daemon: Daemon,
    folder: TempDir,
    noon: i64,
    began: i64,
}

#[test]
fn every_case_holds() {
    let store = Store::under_test();
    let noon = rig::yesterday() + 12 * HOUR;
    let lines = with_times(include_str!("../../cases/senders.jsonl"), noon);
    let cases: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() >= 48);
    let fails = |case: &&Value| catch_unwind(AssertUnwindSafe(|| Replay::start(&store, case, noon).check())).is_err();
    let failed = Vec::from_iter(cases.iter().filter(fails).map(|case| text(&case["name"])));
    assert!(failed.is_empty(), "{failed:#?}");
}

fn with_times(text: &str, noon: i64) -> String {
    let placeholder = Regex::new(r"\{(s|ms|us|ns|iso|t)([+-]\d+)?(?::(%[^}]*))?\}").unwrap();
    let spell = |found: &Captures| {
        let later: i64 = found.get(2).map_or(0, |later| later.as_str().parse().unwrap());
        let unit = match &found[1] {
            "s" => SECOND,
            "ms" => 1_000_000,
            "us" => 1_000,
            "ns" => 1,
            _ => {
                let format = found.get(3).map_or("%FT%TZ", |format| format.as_str());
                return jiff::Timestamp::from_second(noon / SECOND + later).unwrap().strftime(format).to_string();
            }
        };
        (noon / unit + later).to_string()
    };
    placeholder.replace_all(text, spell).into_owned()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn pairs(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), text(value)))
}

fn borrowed<'a>(settings: &'a [(&'a str, String)]) -> Vec<(&'a str, &'a str)> {
    settings.iter().map(|(name, value)| (*name, value.as_str())).collect()
}

/// A pattern of the form `^(?![\s\S]*TEXT)` asks that the text is absent. The regex crate has no look-ahead.
fn says(message: &str, pattern: &Value) -> bool {
    match text(pattern).strip_prefix(r"^(?![\s\S]*").and_then(|rest| rest.strip_suffix(')')) {
        Some(absent) => !says(message, &absent.into()),
        None => Regex::new(&format!("(?i){}", text(pattern))).unwrap().is_match(message),
    }
}

impl<'a> Replay<'a> {
    fn start(store: &'a Store, case: &'a Value, noon: i64) -> Self {
        let listeners = items(&case["steps"]).iter().filter_map(|step| step["udp"].as_str());
        let all = listeners.map(|name| (name, "127.0.0.1:0")).chain(pairs(&case["settings"]));
        let mut settings = Vec::from_iter(all.map(|(name, value)| (name, value.to_owned())));
        settings.push(("storage.prefix", format!("case{}", rig::now())));
        let daemon = store.daemon(&borrowed(&settings));
        Self { store, case, settings, daemon, folder: TempDir::new().unwrap(), noon, began: rig::now() }
    }

    fn check(mut self) {
        let case = self.case;
        let steps = items(&case["steps"]);
        for (number, step) in (1..).zip(steps) {
            let may_refuse = case.get("or_refused").filter(|_| number == steps.len());
            let before = may_refuse.map(|_| self.stored());
            let outcome = self.take(step);
            let place = format!("{}, step {number}: {}", case["name"], outcome.text);
            if may_refuse.is_some_and(|pattern| outcome.is_refusal && says(&outcome.text, pattern)) {
                assert_eq!(Some(self.stored()), before, "{place}");
                return;
            }
            assert_expected(step, &outcome, &place);
        }
        let Some(expected) = case.get("stored") else { return };
        if steps.iter().any(|step| step.get("udp").is_some()) {
            eventually("the datagram's points", || self.has_stored(expected));
        }
        assert!(self.has_stored(expected), "{}: stored {}, and not {expected}", case["name"], self.stored());
    }

    fn take(&mut self, step: &Value) -> Outcome {
        let payload = payload::of(step);
        let outcome = if let Some(request) = step["http"].as_str() {
            self.request(request, &step["headers"], payload)
        } else if let Some(name) = step["import"].as_str() {
            if let Some(payload) = payload {
                fs::write(self.folder.path().join(name), payload).unwrap();
            }
            self.command(["import", name].into_iter().chain(items(&step["args"]).iter().map(text)))
        } else if let Some(listener) = step["udp"].as_str() {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            socket.send_to(&payload.unwrap(), self.daemon.address(listener)).unwrap();
            Outcome::default()
        } else if step["fresh"] == true {
            let Self { daemon, settings, .. } = Self::start(self.store, self.case, self.noon);
            self.daemon = daemon;
            self.settings = settings;
            Outcome::default()
        } else {
            self.command(step["run"].as_array().expect("a known kind of step").iter().map(text))
        };
        if let Some(name) = step["save"].as_str() {
            fs::write(self.folder.path().join(name), &outcome.body).unwrap();
        }
        outcome
    }

    fn request(&self, request: &str, headers: &Value, payload: Option<Vec<u8>>) -> Outcome {
        let (method, path) = request.split_once(' ').unwrap();
        let headers = Vec::from_iter(pairs(headers));
        let reply = match payload {
            Some(body) => self.daemon.request(method, path, &headers, body),
            None => self.daemon.request(method, path, &headers, ()),
        };
        Outcome {
            status: reply.status.into(),
            is_refusal: (400..500).contains(&reply.status),
            headers: reply.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect(),
            text: reply.text(),
            body: reply.body,
        }
    }

    fn command<'w>(&self, words: impl Iterator<Item = &'w str>) -> Outcome {
        let address = self.daemon.http.to_string();
        let mut settings = borrowed(&self.settings);
        settings.push(("http.listen", &address));
        let finished = run(self.store.command(&settings).current_dir(&self.folder).args(words));
        let status = finished.status.code().unwrap().into();
        let text = format!("{}{}", finished.stdout, finished.stderr);
        Outcome { status, is_refusal: status == 1, headers: Value::Null, body: finished.stdout.into(), text }
    }

    fn has_stored(&self, pattern: &Value) -> bool {
        let strictness = Strictness { is_typed: self.case["typed"] == true, is_closed: false };
        pattern::fits_in_any_order(pattern, &self.stored(), strictness)
    }

    /// Every series in the store.
    fn stored(&self) -> Value {
        let mut series = BTreeMap::<_, Vec<Point>>::new();
        for metric in items(&self.daemon.get("/v1/names/metrics").is(200).json()["names"]) {
            let range = format!("from={}&to={}", self.noon - 30 * DAY, rig::now() + HOUR);
            for point in self.daemon.query(&format!("metric={}&{range}", encode(text(metric)))) {
                series.entry((point.metric.clone(), point.labels.to_string())).or_default().push(point);
            }
        }
        series.values().map(|points| self.describe(points)).collect()
    }

    /// A point is its time and its fields. `numbers` has only the numeric fields, and `names` has the metric, the labels'
    /// values and the fields' names, for cases that leave it open which of those a word becomes.
    fn describe(&self, points: &[Point]) -> Value {
        let Point { metric, labels, .. } = &points[0];
        let mut all = Vec::new();
        let mut numbers = Vec::new();
        let mut field_names = BTreeSet::new();
        for Point { time, fields, .. } in points {
            let fields = fields.as_object().unwrap();
            field_names.extend(fields.keys().map(String::as_str));
            all.push(json!([self.offset(*time), fields]));
            let numeric = serde_json::Map::from_iter(fields.clone().into_iter().filter(|(_, value)| value.is_number()));
            if !numeric.is_empty() {
                numbers.push(json!([self.offset(*time), numeric]));
            }
        }
        let label_values = pairs(labels).map(|(_, value)| value);
        let names = Vec::from_iter([metric.as_str()].into_iter().chain(label_values).chain(field_names));
        json!({"metric": metric, "labels": labels, "points": all, "numbers": numbers, "names": names})
    }

    /// The seconds since noon, or "now" for the server's time.
    fn offset(&self, time: i64) -> Value {
        match time - self.noon {
            _ if time >= self.began - 15 * SECOND => json!("now"),
            nanos if nanos % SECOND == 0 => json!(nanos / SECOND),
            nanos => json!(nanos as f64 / SECOND as f64),
        }
    }
}

fn assert_expected(step: &Value, outcome: &Outcome, place: &str) {
    let loosely = Strictness::default();
    let status = step.get("status").or(step.get("exit")).cloned().unwrap_or(json!(0));
    assert!(fits(&status, &json!(outcome.status), loosely), "status {} in {place}", outcome.status);
    if let Some(headers) = step.get("reply_headers") {
        assert!(fits(headers, &outcome.headers, loosely), "headers {} in {place}", outcome.headers);
    }
    if let Some(reply) = step.get("reply") {
        let is_protobuf = outcome.headers["content-type"].as_str().is_some_and(|kind| kind.contains("protobuf"));
        let body =
            if is_protobuf { payload::decode(&outcome.body) } else { serde_json::from_slice(&outcome.body).unwrap() };
        assert!(fits(reply, &body, loosely), "{place}");
    }
    assert!(step.get("says").is_none_or(|pattern| says(&outcome.text, pattern)), "{place}");
}
