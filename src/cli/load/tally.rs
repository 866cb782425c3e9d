//! The figures of a run, and its report.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::cli::output::{count, counted};

pub struct Tally {
    pub acknowledged: u64,
    pub retries: u64,
    pub resent: u64,
    corrected: u64,
    max_behind_millis: i64,
    /// The latencies of the acknowledged requests, in microseconds.
    latencies: Histogram<u64>,
    pub verdict: Verdict,
    /// When reading back began, or last found points that were missing before.
    pub last_progress: Instant,
}

/// What reading back found.
#[derive(Default, Serialize)]
pub struct Verdict {
    pub verified: u64,
    pub missing: u64,
    /// Points that came back with other values.
    pub altered: u64,
    /// The first fault.
    pub example: Option<String>,
}

impl Verdict {
    pub fn add(&mut self, other: Self) {
        self.verified += other.verified;
        self.missing += other.missing;
        self.altered += other.altered;
        if self.example.is_none() {
            self.example = other.example;
        }
    }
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
            max_behind_millis: 0,
            latencies: Histogram::new_with_max(3_600_000_000, 3)?,
            verdict: Verdict::default(),
            last_progress: Instant::now(),
        })
    }

    pub fn record_latency(&mut self, latency: Duration) {
        self.latencies.saturating_record(latency.as_micros() as u64);
    }

    pub fn acknowledge(&mut self, points: usize, corrected: u64, behind_millis: i64) {
        self.acknowledged += points as u64;
        self.corrected += corrected;
        self.max_behind_millis = self.max_behind_millis.max(behind_millis);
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
            most_behind_ms: self.max_behind_millis,
            latency_ms: Latencies { p50, p90, p99, max },
            read_back: None,
            error: None,
        }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Latencies { p50, p90, p99, max } = &self.latency_ms;
        let acknowledged = counted(self.acknowledged, "point", "points");
        let rate = count(self.points_per_second as u64);
        let requests = count(self.requests);
        let resent = counted(self.resent, "was a resend", "were resends");
        let retries = count(self.retries);
        let corrected = counted(self.corrected, "point", "points");
        writeln!(out, "acknowledged  {acknowledged} in {:.1} s, {rate} a second", self.seconds)?;
        writeln!(out, "requests      {requests} taken, of which {resent}; {retries} had to be retried")?;
        writeln!(out, "latency       p50 {p50:.1} ms, p90 {p90:.1} ms, p99 {p99:.1} ms, max {max:.1} ms")?;
        writeln!(out, "schedule      at most {} ms behind", self.most_behind_ms)?;
        writeln!(out, "wrong clocks  {corrected} corrected")?;
        if let Some(Verdict { verified, missing, altered, example }) = &self.read_back {
            let verified = counted(*verified, "point", "points");
            let [missing, altered] = [*missing, *altered].map(count);
            writeln!(out, "read back     {verified} as sent, {missing} missing, {altered} altered")?;
            if let Some(example) = example {
                writeln!(out, "first fault   {example}")?;
            }
        }
        Ok(())
    }
}
