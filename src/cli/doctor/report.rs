//! What `doctor` prints.

use std::cmp::Reverse;
use std::fmt::{self, Display};

use serde::Serialize;

use super::finding::{Finding, Status};
use crate::admin::{Repaired, Survey};
use crate::cli::output::{count, counted, size};

/// How many metrics each ranking lists.
const TOP: usize = 10;

#[derive(Serialize)]
pub struct Report {
    keys: u64,
    bytes: Option<u64>,
    findings: Vec<Finding>,
    most_series: Vec<Metric>,
    most_bytes: Vec<Metric>,
    pub fixed: Option<Repaired>,
}

#[derive(Serialize)]
struct Metric {
    metric: String,
    series: u64,
    bytes: Option<u64>,
}

impl Report {
    pub fn new(survey: &Survey, findings: Vec<Finding>) -> Self {
        Self {
            keys: survey.keys,
            bytes: survey.bytes,
            findings,
            most_series: top_metrics(survey, |series, _| series),
            most_bytes: top_metrics(survey, |_, bytes| bytes),
            fixed: None,
        }
    }
}

/// The metrics with the highest `score`, which is given a metric's series and its bytes.
fn top_metrics(survey: &Survey, score: fn(u64, u64) -> u64) -> Vec<Metric> {
    let mut metrics = Vec::from_iter(&survey.metrics);
    metrics.retain(|&(_, &(series, bytes))| score(series, bytes) > 0);
    metrics.sort_unstable_by_key(|&(name, &(series, bytes))| (Reverse(score(series, bytes)), name));
    let mut top = Vec::new();
    for (name, &(series, bytes)) in metrics.into_iter().take(TOP) {
        let bytes = survey.bytes.is_some().then_some(bytes);
        top.push(Metric { metric: name.clone(), series, bytes });
    }
    top
}

fn size_if_known(bytes: Option<u64>) -> String {
    bytes.map_or("unknown size".into(), size)
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(Repaired { restored, lengthened, shortened, deleted, rebuilt, relisted }) = &self.fixed {
            let restored = counted(*restored, "expiry", "expiries");
            let deleted = counted(*deleted, "key", "keys");
            let rebuilt = counted(*rebuilt, "sorted set", "sorted sets");
            let relisted = counted(*relisted, "bucket", "buckets");
            write!(out, "Fixed: {restored} restored, {lengthened} lengthened and {shortened} shortened; ")?;
            writeln!(out, "{deleted} deleted; {rebuilt} rebuilt; {relisted} listed again\n")?;
        }
        writeln!(out, "Store: {}, {}", counted(self.keys, "key", "keys"), size_if_known(self.bytes))?;
        let mut current_node = &None;
        for Finding { check, node, status, summary, examples, remedy } in &self.findings {
            if node != current_node {
                current_node = node;
                writeln!(out, "\nRedis at {}", node.as_deref().unwrap_or_default())?;
            }
            let status = match status {
                Status::Ok => "ok",
                Status::Unknown => "unknown",
                Status::Warning => "warning",
                Status::Fault => "FAULT",
            };
            writeln!(out, "  {status:8} {check:13} {summary}")?;
            for example in examples {
                writeln!(out, "{:27}{example}", "")?;
            }
            if let Some(remedy) = remedy {
                writeln!(out, "{:25}Remedy: {remedy}", "")?;
            }
        }
        for (title, metrics) in [("Most series", &self.most_series), ("Most bytes", &self.most_bytes)] {
            if !metrics.is_empty() {
                writeln!(out, "\n{title}")?;
            }
            for Metric { metric, series, bytes } in metrics {
                writeln!(
                    out,
                    "  {:>10} series  {:>10}  {}",
                    count(*series),
                    size_if_known(*bytes),
                    metric.escape_debug()
                )?;
            }
        }
        Ok(())
    }
}
