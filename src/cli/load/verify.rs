//! Reads back what was acknowledged, a rack and a page at a time. It keeps one bit for each point of that rack.

use std::collections::HashMap;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fleet::{Metric, RACK, Source, TRUE_TIME};
use super::send::Progress;
use super::{LoadError, Run, now};

const PAGE_POINTS: usize = 10_000;
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// Corrected times follow the daemon's clock, which may not be this machine's.
const CORRECTED_SLACK_MILLIS: i64 = 15 * 60_000;

#[derive(Default, Serialize)]
pub struct Verdict {
    pub verified: u64,
    pub missing: u64,
    /// Points that came back with other values.
    pub altered: u64,
    /// The first fault.
    pub example: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    series: Vec<PageSeries>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct PageSeries {
    labels: HashMap<String, String>,
    points: Vec<PagePoint>,
}

#[derive(Deserialize)]
struct PagePoint {
    timestamp: i64,
    fields: serde_json::Map<String, Value>,
}

/// One metric of one rack.
pub struct Check<'a> {
    run: &'a Run,
    lanes: &'a [Progress],
    stream: usize,
    metric: &'a Metric,
    hosts: Range<usize>,
}

impl<'a> Check<'a> {
    pub fn all(run: &'a Run, lanes: &'a [Progress]) -> impl Iterator<Item = Self> + Send {
        let streams = run.fleet.streams.iter().enumerate();
        streams.flat_map(|(stream, own)| own.metrics.iter().map(move |metric| (stream, metric))).flat_map(
            move |(stream, metric)| {
                let rack = move |first: usize| first..run.fleet.hosts.min(first + RACK);
                (0..run.fleet.hosts).step_by(RACK).map(move |first| Self {
                    run,
                    lanes,
                    stream,
                    metric,
                    hosts: rack(first),
                })
            },
        )
    }

    /// Points in a spool are acknowledged but cannot be read yet, so it looks again for as long as more turn up.
    pub fn run(&self) -> Result<(), LoadError> {
        let (run, mut most) = (self.run, None);
        let found = loop {
            let found = self.read()?;
            let mut tally = run.tally.lock();
            if most.is_some_and(|most| found.verified > most) {
                tally.advanced = Instant::now();
            }
            most = most.max(Some(found.verified));
            if found.missing == 0 || tally.advanced.elapsed() > run.arguments.patience.get() {
                break found;
            }
            drop(tally);
            sleep(LOOK_AGAIN);
        };
        let all = &mut run.tally.lock().verdict;
        all.verified += found.verified;
        all.missing += found.missing;
        all.altered += found.altered;
        all.example = all.example.take().or(found.example);
        Ok(())
    }

    fn rounds(&self, host: usize) -> usize {
        self.lanes[host % self.lanes.len()].rounds(self.stream, host)
    }

    fn read(&self) -> Result<Verdict, LoadError> {
        let (fleet, parts) = (&self.run.fleet, self.metric.series());
        let (stream, name) = (&fleet.streams[self.stream], format!("{}_{}", fleet.name, self.metric.name));
        let slack = fleet.clock_error(self.hosts.start).map_or(0, |_| CORRECTED_SLACK_MILLIS);
        let (rack, from, to) = (self.hosts.start / RACK, fleet.start - slack, now() + slack);
        let query = format!("/v1/query?metric={name}&match=rack%3Drack-{rack}&from={from}&to={to}&limit={PAGE_POINTS}");
        let mut seen =
            Vec::from_iter(self.hosts.clone().map(|host| vec![0_u8; (self.rounds(host) * parts).div_ceil(8)]));
        let (mut verdict, mut path) = (Verdict::default(), Some(query.clone()));
        while let Some(page) = path.map(|path| self.fetch(&path)).transpose()? {
            for series in &page.series {
                let Some((host, part)) = self.identify(series) else { continue };
                for point in &series.points {
                    let time = match fleet.clock_error(host) {
                        Some(_) => point.fields.get(TRUE_TIME).and_then(Value::as_i64).unwrap_or(0),
                        None => point.timestamp,
                    };
                    // Any other is from an earlier run, or from a request that was never acknowledged.
                    let Some(round) = stream.round(host, time).filter(|&round| round < self.rounds(host)) else {
                        continue;
                    };
                    let place = round * parts + part;
                    let (byte, bit) = (&mut seen[host - self.hosts.start][place / 8], 1 << (place % 8));
                    // A resent point whose time was corrected may be stored twice.
                    if std::mem::replace(byte, *byte | bit) & bit != 0 {
                        continue;
                    }
                    let sent = self.metric.fields(&Source { host, part, time });
                    match sent.iter().find(|(field, value)| point.fields.get(*field) != Some(value)) {
                        None => verdict.verified += 1,
                        Some((field, value)) => {
                            verdict.altered += 1;
                            verdict.example.get_or_insert_with(|| {
                                format!("{name} of host-{host:05} at {time} lacks {field}={value}")
                            });
                        }
                    }
                }
            }
            path = page.next.map(|next| {
                format!("{query}&cursor={}", String::from_iter(form_urlencoded::byte_serialize(next.as_bytes())))
            });
        }
        for (host, seen) in self.hosts.clone().zip(seen) {
            for place in (0..self.rounds(host) * parts).filter(|place| seen[place / 8] >> (place % 8) & 1 == 0) {
                verdict.missing += 1;
                let time = stream.time(host, place / parts);
                verdict.example.get_or_insert_with(|| format!("{name} of host-{host:05} at {time} is missing"));
            }
        }
        Ok(verdict)
    }

    fn identify(&self, series: &PageSeries) -> Option<(usize, usize)> {
        let host = series.labels.get("host")?.strip_prefix("host-")?.parse().ok().filter(|n| self.hosts.contains(n))?;
        let Some((label, values)) = self.metric.parts else { return Some((host, 0)) };
        Some((host, values.iter().position(|value| series.labels.get(label).is_some_and(|own| own == value))?))
    }

    fn fetch(&self, path: &str) -> Result<Page, LoadError> {
        let first = Instant::now();
        loop {
            let trouble = match self.run.client.get(path) {
                Ok(reply) if reply.status == 200 => return Ok(serde_json::from_slice(&reply.body)?),
                Ok(reply) if reply.is_passing() => reply.cause(),
                Ok(reply) => return Err(LoadError::Refused("a query", reply.cause())),
                Err(error) => error.to_string(),
            };
            if first.elapsed() > self.run.arguments.patience.get() {
                return Err(LoadError::GaveUp("a query", trouble));
            }
            sleep(LOOK_AGAIN);
        }
    }
}
