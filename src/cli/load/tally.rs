//! The figures of a run, and its report.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

use super::verify::Verdict;
use crate::cli::figures::count;

pub struct Tally {
    pub acknowledged: u64,
    pub retries: u64,
    pub resent: u64,
    corrected: u64,
    most_behind_millis: i64,
    /// Microseconds, of the requests that were taken.
    latencies: Histogram<u64>,
    pub verdict: Verdict,
    /// When reading back began, or last found points that were missing before.
    pub advanced: Instant,
}

#[derive(Serialize)]
pub struct Report {
    seconds: f64,
    acknowledged: u64,
    points_per_second: f64,
    requests: u64,
    retries: u64,
    resent: u64,
    corrected: u64,
    most_behind_ms: i64,
    latency_ms: Latencies,
    pub read_back: Option<Verdict>,
    pub error: Option<String>,
}

#[derive(Serialize)]
struct Latencies {
    p50: f64,
    p90: f64,
    p99: f64,
    max: f64,
}

impl Tally {
    pub fn new() -> Result<Self, hdrhistogram::CreationError> {
        Ok(Self {
            acknowledged: 0,
            retries: 0,
            resent: 0,
            corrected: 0,
            most_behind_millis: 0,
            latencies: Histogram::new_with_max(3_600_000_000, 3)?,
            verdict: Verdict::default(),
            advanced: Instant::now(),
        })
    }

    pub fn time(&mut self, latency: Duration) {
        self.latencies.saturating_record(latency.as_micros() as u64);
    }

    pub fn acknowledge(&mut self, points: usize, corrected: u64, behind_millis: i64) {
        self.acknowledged += points as u64;
        self.corrected += corrected;
        self.most_behind_millis = self.most_behind_millis.max(behind_millis);
    }

    pub fn latency_millis(&self, quantile: f64) -> f64 {
        self.latencies.value_at_quantile(quantile) as f64 / 1000.0
    }

    pub fn report(&self, elapsed: Duration) -> Report {
        let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0].map(|quantile| self.latency_millis(quantile));
        Report {
            seconds: elapsed.as_secs_f64(),
            acknowledged: self.acknowledged,
            points_per_second: self.acknowledged as f64 / elapsed.as_secs_f64(),
            requests: self.latencies.len(),
            retries: self.retries,
            resent: self.resent,
            corrected: self.corrected,
            most_behind_ms: self.most_behind_millis,
            latency_ms: Latencies { p50, p90, p99, max },
            read_back: None,
            error: None,
        }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Latencies { p50, p90, p99, max }, rate) = (&self.latency_ms, count(self.points_per_second as u64));
        let [acknowledged, requests, retries, resent, corrected] =
            [self.acknowledged, self.requests, self.retries, self.resent, self.corrected].map(count);
        writeln!(out, "acknowledged  {acknowledged} points in {:.1} s, {rate} a second", self.seconds)?;
        writeln!(out, "requests      {requests} taken, of which {resent} were resends; {retries} had to be retried")?;
        writeln!(out, "latency       p50 {p50:.1} ms, p90 {p90:.1} ms, p99 {p99:.1} ms, max {max:.1} ms")?;
        writeln!(out, "schedule      at most {} ms behind", self.most_behind_ms)?;
        writeln!(out, "wrong clocks  {corrected} points corrected")?;
        if let Some(Verdict { verified, missing, altered, example }) = &self.read_back {
            let [verified, missing, altered] = [*verified, *missing, *altered].map(count);
            writeln!(out, "read back     {verified} points as sent, {missing} missing, {altered} altered")?;
            example.iter().try_for_each(|example| writeln!(out, "first fault   {example}"))?;
        }
        Ok(())
    }
}
