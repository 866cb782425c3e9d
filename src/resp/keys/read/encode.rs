//! The shapes of the replies to reads, in both versions of RESP. No I/O.

use super::find::Key;
use crate::protocol::resp::{Reply, Version};
use crate::timeseries::{Aggregator, GroupBy, LabelChoice, Range, Record, Rows, Sample};

/// A sample's time and value, uncompressed.
const SAMPLE_BYTES: i64 = 16;

/// What `TS.INFO` says of a key's samples.
#[derive(Default)]
pub struct Totals {
    pub samples: i64,
    pub days: i64,
    pub first_time: i64,
    pub last_time: i64,
}

pub fn sample(reply: &mut Reply, sample: Option<Sample>) {
    match sample {
        Some(Sample { time, value }) => row(reply, time, &[value]),
        None => reply.array(0),
    }
}

pub fn rows(reply: &mut Reply, rows: &Rows, is_reverse: bool) {
    reply.array(rows.len());
    if is_reverse {
        rows.iter().rev().for_each(|(time, values)| row(reply, time, values));
    } else {
        rows.iter().for_each(|(time, values)| row(reply, time, values));
    }
}

/// An entry of the reply to `TS.MGET`.
pub fn key_with_sample(reply: &mut Reply, key: &Key, choice: &LabelChoice, newest: Option<Sample>) {
    reply.entry(&key.name, 2);
    labels(reply, &chosen_labels(key, choice));
    sample(reply, newest);
}

/// An entry of the reply to `TS.MRANGE`.
pub fn key_with_rows(reply: &mut Reply, key: &Key, choice: &LabelChoice, range: &Range, of_key: &Rows) {
    let has_details = reply.version == Version::Three;
    reply.entry(&key.name, if has_details { 3 } else { 2 });
    labels(reply, &chosen_labels(key, choice));
    if has_details {
        let aggregators = range.aggregation.iter().flat_map(|aggregation| &aggregation.aggregators);
        detail(reply, "aggregators", &Vec::from_iter(aggregators.copied().map(Aggregator::name)));
    }
    rows(reply, of_key, range.is_reverse);
}

/// The start of an entry of `TS.MRANGE` with `GROUPBY`. The group's rows must follow.
pub fn group(
    reply: &mut Reply,
    GroupBy { label, reducer }: &GroupBy,
    value: &str,
    members: &[&Key],
    choice: &LabelChoice,
) {
    let has_details = reply.version == Version::Three;
    let sources = Vec::from_iter(members.iter().map(|key| key.name.as_str()));
    let joined_sources = sources.join(",");
    let mut all = vec![(label.as_str(), value)];
    if !has_details {
        all.extend([("__reducer__", reducer.name()), ("__source__", &joined_sources)]);
    }
    reply.entry(&format!("{label}={value}"), if has_details { 4 } else { 2 });
    let value_of = |wanted: &str| all.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value);
    labels(reply, &choose(choice, all.iter().copied(), value_of));
    if has_details {
        detail(reply, "reducers", &[reducer.name()]);
        detail(reply, "sources", &sources);
    }
}

pub fn info(reply: &mut Reply, key: &Key, record: &Record, totals: &Totals) {
    reply.map(14);
    for (name, number) in [
        ("totalSamples", totals.samples),
        ("memoryUsage", totals.samples * SAMPLE_BYTES),
        ("firstTimestamp", totals.first_time),
        ("lastTimestamp", totals.last_time),
        ("retentionTime", record.retention),
        ("chunkCount", totals.days),
        ("chunkSize", record.chunk_size),
    ] {
        reply.simple(name);
        reply.integer(number);
    }
    reply.simple("chunkType");
    reply.simple(if record.is_compressed { "compressed" } else { "uncompressed" });
    reply.simple("duplicatePolicy");
    reply.simple(record.duplicate_policy.name());
    reply.simple("labels");
    labels(reply, &chosen_labels(key, &LabelChoice::All));
    reply.simple("sourceKey");
    reply.bulk_or_null(record.source.as_ref());
    reply.simple("rules");
    reply.nested_map(record.rules.len());
    for rule in &record.rules {
        reply.entry(&rule.destination, 3);
        reply.integer(rule.step);
        reply.simple(&rule.aggregator.name().to_uppercase());
        reply.integer(rule.alignment);
    }
    let (max_time_difference, max_value_difference) = record.ignore;
    reply.simple("ignoreMaxTimeDiff");
    reply.integer(max_time_difference);
    reply.simple("ignoreMaxValDiff");
    match reply.version {
        Version::Two => reply.bulk(max_value_difference.to_string()),
        Version::Three => reply.double(max_value_difference),
    }
}

fn row(reply: &mut Reply, time: i64, values: &[f64]) {
    reply.array(1 + values.len());
    reply.integer(time);
    values.iter().for_each(|&value| reply.double(value));
}

/// A label that was selected and that the key lacks has no value.
type Shown<'a> = Vec<(&'a str, Option<&'a str>)>;

fn chosen_labels<'a>(key: &'a Key, choice: &'a LabelChoice) -> Shown<'a> {
    choose(choice, key.labels.iter().map(|(name, value)| (name.as_str(), value.as_str())), |name| key.label(name))
}

fn choose<'a>(
    choice: &'a LabelChoice,
    all: impl Iterator<Item = (&'a str, &'a str)>,
    value_of: impl Fn(&str) -> Option<&'a str>,
) -> Shown<'a> {
    match choice {
        LabelChoice::None => Vec::new(),
        LabelChoice::All => all.map(|(name, value)| (name, Some(value))).collect(),
        LabelChoice::Selected(names) => names.iter().map(|name| (name.as_str(), value_of(name))).collect(),
    }
}

fn labels(reply: &mut Reply, shown: &Shown) {
    reply.nested_map(shown.len());
    shown.iter().for_each(|&(name, value)| reply.text_entry(name, value));
}

/// A map with one list, which only version 3 has.
fn detail(reply: &mut Reply, name: &str, texts: &[&str]) {
    reply.map(1);
    reply.bulk(name);
    reply.array_of_bulks(texts);
}
