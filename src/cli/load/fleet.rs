//! What the fleet sends, and when. Every point follows from its host and its time, so none has to be remembered.

use std::f64::consts::TAU;
use std::fmt::Write;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Arguments;
use crate::model::time::{MILLISECOND, YEAR};

/// Hosts that share a `rack` label, and are read back together.
pub const RACK: usize = 50;
/// Only hosts with a wrong clock send this field. It tells their points apart once the daemon has moved them.
pub const TRUE_TIME: &str = "true_time";

type Fields = Vec<(&'static str, Value)>;

pub struct Metric {
    pub name: &'static str,
    /// The label that tells a host's series apart, and its values.
    pub parts: Option<(&'static str, &'static [&'static str])>,
    fields: fn(&Source) -> Fields,
}

const STEADY: &[Metric] = &[
    Metric {
        name: "cpu",
        parts: None,
        fields: |at| {
            vec![("user", tenths(5.0 + 70.0 * at.wave() + 8.0 * at.noise())), ("system", tenths(9.0 * at.noise()))]
        },
    },
    Metric {
        name: "mem",
        parts: None,
        fields: |at| {
            vec![("used", (4096 * (1e6 * (1.0 + at.wave())) as i64).into()), ("swapping", (at.noise() > 0.99).into())]
        },
    },
    Metric {
        name: "net",
        parts: Some(("direction", &["in", "out"])),
        fields: |at| vec![("bytes", (at.time % (1 << 36) * 100 + (99.0 * at.noise()) as i64).into())],
    },
    Metric {
        name: "app",
        parts: None,
        fields: |at| {
            let state = if at.noise() > 0.98 { "degraded" } else { "ok" };
            vec![("latency_ms", tenths(20.0 + 30.0 * at.wave() + 200.0 * at.noise().powi(8))), ("state", state.into())]
        },
    },
];

/// What cron sets off on every host at the same moment.
const BURST: &[Metric] = &[Metric {
    name: "job",
    parts: Some((
        "job",
        &["audit", "backup", "billing", "cleanup", "export", "index", "report", "rotate", "sync", "update"],
    )),
    fields: |at| vec![("seconds", tenths(60.0 * at.noise())), ("exit_code", i64::from(at.noise() > 0.97).into())],
}];

/// One series at one time.
pub struct Source {
    pub host: usize,
    pub part: usize,
    pub time: i64,
}

impl Source {
    /// From 0 to 1 and back in ten minutes, each host in a phase of its own.
    fn wave(&self) -> f64 {
        0.5 + 0.5 * (TAU * (self.time % 600_000) as f64 / 600_000.0 + self.host as f64).sin()
    }

    fn noise(&self) -> f64 {
        xxh3_64_with_seed(&self.time.to_le_bytes(), (self.host << 8 | self.part) as u64) as f64 / u64::MAX as f64
    }
}

fn tenths(value: f64) -> Value {
    ((value * 10.0).round() / 10.0).into()
}

impl Metric {
    pub fn series(&self) -> usize {
        self.parts.map_or(1, |(_, values)| values.len())
    }

    pub fn fields(&self, source: &Source) -> Fields {
        (self.fields)(source)
    }
}

/// Reports that every host makes at one period. Times are Unix milliseconds.
pub struct Stream {
    pub metrics: &'static [Metric],
    first: i64,
    period: i64,
    /// The hosts' reports are spread over this much of each period.
    spread: i64,
    hosts: i64,
}

impl Stream {
    pub fn time(&self, host: usize, round: usize) -> i64 {
        self.first
            + round as i64 * self.period
            + (i128::from(self.spread) * host as i128 / i128::from(self.hosts)) as i64
    }

    /// The round in which `host` reports at `time`, if it does.
    pub fn round(&self, host: usize, time: i64) -> Option<usize> {
        let since = time.checked_sub(self.time(host, 0))?;
        usize::try_from(since / self.period).ok().filter(|_| since % self.period == 0)
    }

    /// In one report.
    pub fn points(&self) -> usize {
        self.metrics.iter().map(Metric::series).sum()
    }
}

pub struct Fleet {
    pub name: String,
    pub hosts: usize,
    pub streams: Vec<Stream>,
    pub start: i64,
    pub end: i64,
    wrong_clocks: usize,
}

impl Fleet {
    pub fn new(arguments: &Arguments, start: i64) -> Self {
        let [interval, every, duration] =
            [arguments.interval, arguments.burst_every, arguments.duration].map(|span| span.nanos() / MILLISECOND);
        let hosts = arguments.hosts.into();
        let mut streams = vec![Stream { metrics: STEADY, first: start, period: interval, spread: interval, hosts }];
        if every > 0 {
            streams.push(Stream {
                metrics: BURST,
                first: start - start % every + every,
                period: every,
                spread: 0,
                hosts,
            });
        }
        let wrong_clocks = (arguments.wrong_clocks * hosts as f64).ceil() as usize;
        Self {
            name: arguments.name.clone(),
            hosts: hosts as usize,
            streams,
            start,
            end: start + duration,
            wrong_clocks,
        }
    }

    /// By how much the host's clock is wrong: reset to long ago, or set to the wrong year.
    pub fn clock_error(&self, host: usize) -> Option<i64> {
        (host < self.wrong_clocks).then_some(YEAR / MILLISECOND * if host.is_multiple_of(2) { -30 } else { 1 })
    }

    /// Adds one report, as line protocol in milliseconds.
    pub fn write(&self, lines: &mut String, stream: &Stream, host: usize, time: i64) -> std::fmt::Result {
        let error = self.clock_error(host);
        for (metric, part) in stream.metrics.iter().flat_map(|metric| (0..metric.series()).map(move |n| (metric, n))) {
            write!(lines, "{}_{},host=host-{host:05}", self.name, metric.name)?;
            if let Some((label, values)) = metric.parts {
                write!(lines, ",{label}={}", values[part])?;
            }
            write!(lines, ",rack=rack-{}", host / RACK)?;
            let fields = metric.fields(&Source { host, part, time }).into_iter();
            for (place, (name, value)) in fields.chain(error.map(|_| (TRUE_TIME, time.into()))).enumerate() {
                let (before, after) = (if place == 0 { ' ' } else { ',' }, if value.is_i64() { "i" } else { "" });
                write!(lines, "{before}{name}={value}{after}")?;
            }
            writeln!(lines, " {}", time + error.unwrap_or(0))?;
        }
        Ok(())
    }
}
