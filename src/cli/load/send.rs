//! One connection's share of the fleet. It sends strictly in order, and each request until it is taken, so a count of
//! reports says exactly which were acknowledged.

use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::fleet::Stream;
use super::{LoadError, Run, now};

const RETRY_AFTER: Duration = Duration::from_millis(250);
/// The longest sleep without looking whether the run was stopped.
const NAP_MILLIS: i64 = 100;

/// How far the connection `lane` is in each stream. It has the hosts `lane`, `lane + lanes` and so on.
#[derive(Clone)]
pub struct Progress {
    lane: usize,
    lanes: usize,
    hosts: usize,
    reports: Vec<usize>,
}

impl Progress {
    pub fn new(run: &Run, lane: usize, lanes: usize) -> Self {
        let hosts = (run.fleet.hosts - lane).div_ceil(lanes);
        Self { lane, lanes, hosts, reports: vec![0; run.fleet.streams.len()] }
    }

    /// The reports that one of its hosts has made.
    pub fn rounds(&self, stream: usize, host: usize) -> usize {
        (self.reports[stream] + self.hosts - 1 - host / self.lanes) / self.hosts
    }

    /// The time, stream and host of the next report.
    fn next(&self, streams: &[Stream]) -> (i64, usize, usize) {
        let next = |(place, (stream, reports)): (usize, (&Stream, &usize))| {
            let host = self.lane + reports % self.hosts * self.lanes;
            (stream.time(host, reports / self.hosts), place, host)
        };
        streams.iter().zip(&self.reports).enumerate().map(next).min().unwrap_or((i64::MAX, 0, 0))
    }
}

/// Sends until the run ends, and leaves in `acknowledged` what the daemon took.
pub fn send(run: &Run, acknowledged: &mut Progress) -> Result<(), LoadError> {
    let (fleet, mut lines) = (&run.fleet, String::new());
    loop {
        let (due, moment) = (acknowledged.next(&fleet.streams).0, now());
        // A daemon that has fallen behind gets a second to catch up, not the whole backlog.
        if due >= fleet.end || moment > fleet.end + 1000 || run.stop.load(Ordering::Relaxed) {
            return Ok(());
        }
        if due > moment {
            sleep(Duration::from_millis((due - moment).min(NAP_MILLIS) as u64));
            continue;
        }
        let (mut sent, mut points) = (acknowledged.clone(), 0);
        lines.clear();
        while let (time, stream, host) = sent.next(&fleet.streams)
            && time <= moment.min(fleet.end - 1)
            && points < run.arguments.batch.get()
        {
            // Writing to a string cannot fail.
            _ = fleet.write(&mut lines, &fleet.streams[stream], host, time);
            sent.reports[stream] += 1;
            points += fleet.streams[stream].points();
        }
        let corrected = deliver(run, &lines)?;
        *acknowledged = sent;
        run.tally.lock().acknowledge(points, corrected, moment - due);
        if rand::random_bool(run.arguments.resends) {
            run.tally.lock().resent += 1;
            deliver(run, &lines)?;
        }
    }
}

/// Sends as an agent does: again after passing trouble. Returns how many times were corrected.
fn deliver(run: &Run, lines: &str) -> Result<u64, LoadError> {
    let first = Instant::now();
    loop {
        let began = Instant::now();
        let trouble = match run.client.post("/write?precision=ms&on_skew=correct", lines.as_bytes()) {
            Ok(reply) if reply.status == 204 => {
                run.tally.lock().time(began.elapsed());
                return Ok(reply.corrected);
            }
            Ok(reply) if reply.is_passing() => reply.cause(),
            Ok(reply) => return Err(LoadError::Refused("a write", reply.cause())),
            Err(error) => error.to_string(),
        };
        run.tally.lock().retries += 1;
        if first.elapsed() > run.arguments.patience.get() {
            return Err(LoadError::GaveUp("a write", trouble));
        }
        // Nothing was promised about this request, so nothing is expected of it.
        if run.stop.load(Ordering::Relaxed) {
            return Err(LoadError::Interrupted);
        }
        sleep(RETRY_AFTER);
    }
}
