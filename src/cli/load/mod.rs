//! `tidegate load`: plays a fleet against a daemon, then checks that all it acknowledged reads back.

mod fleet;
mod send;
mod tally;
mod verify;

use std::io::{Write, stderr};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fleet::Fleet;
use parking_lot::Mutex;
use send::Connection;
use tally::{Report, Tally, Verdict};
use tokio::signal::unix::{SignalKind, signal};
use verify::Check;

use super::client::{self, Client};
use super::output::{count, counted, print};
use super::{Outcome, progress};
use crate::config::{Config, Span};
use crate::model::time::{self, MILLISECOND};

/// A little longer than the slowest query may take by default.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
/// The threads that read points back.
const READERS: usize = 4;
const STATUS_INTERVAL: Duration = Duration::from_millis(100);
/// Without a terminal, only one status in this many is printed.
const STATUSES_PER_LINE: usize = 50;

pub const EXAMPLES: &str = "Examples:
  tidegate load
  tidegate load --hosts 10000 --interval 10s --burst-every 1h --duration 2h --url https://metrics.example:8086";

#[derive(clap::Args)]
pub struct Arguments {
    /// Each reports 5 points an interval, and 10 in a burst
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    hosts: u32,
    /// Between a host's reports
    #[arg(long, default_value = "1s", value_parser = parse_positive_span)]
    interval: Span,
    /// How long to send. Ctrl-C ends it early
    #[arg(long, default_value = "15s", value_parser = parse_positive_span)]
    duration: Span,
    /// All hosts report at once when the time is a multiple of this; 0s for never
    #[arg(long, default_value = "10s")]
    burst_every: Span,
    /// The share of hosts whose clock is years off
    #[arg(long, default_value = "2%", value_parser = parse_share)]
    wrong_clocks: f64,
    /// The share of requests that are sent twice
    #[arg(long, default_value = "2%", value_parser = parse_share)]
    resends: f64,
    /// The hosts are divided among these
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=2048))]
    connections: u16,
    /// A request takes all that is due on its connection, up to about this many points
    #[arg(long, default_value = "5000")]
    batch: NonZeroUsize,
    /// What the metrics' names start with
    #[arg(long, default_value = "load", value_parser = parse_name)]
    name: String,
    /// How long to retry a request, and to wait for missing points to turn up
    #[arg(long, default_value = "1m")]
    patience: Span,
    /// Read nothing back
    #[arg(long)]
    no_verify: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: client::Arguments,
}

fn parse_positive_span(text: &str) -> Result<Span, String> {
    let span: Span = text.parse()?;
    if span < Span::millis(1) {
        return Err("it must be at least 1ms".into());
    }
    Ok(span)
}

/// Parses a percentage into a fraction. The sign is required, because a bare 1 could mean all, or one in a hundred.
fn parse_share(text: &str) -> Result<f64, &'static str> {
    if text == "0" {
        return Ok(0.0);
    }
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    match percent {
        Some(percent) if (0.0..=100.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err("it must be from 0% to 100%, with the sign"),
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if text.is_empty() || !text.bytes().all(is_allowed) {
        return Err("it must be letters, digits or any of _-.");
    }
    Ok(text.into())
}

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error("{0} was answered {1}")]
    Refused(&'static str, String),
    #[error("{0} was retried for all of --patience: {1}")]
    GaveUp(&'static str, String),
    #[error("a query's reply makes no sense: {0}")]
    Reply(#[from] serde_json::Error),
    #[error("the run was stopped")]
    Interrupted,
}

/// What the threads of one run share.
struct Run {
    arguments: Arguments,
    client: Client,
    fleet: Fleet,
    tally: Mutex<Tally>,
    stop: Arc<AtomicBool>,
}

fn now_millis() -> i64 {
    time::now() / MILLISECOND
}

pub fn run(config: &Config, arguments: Arguments) -> Outcome {
    let client = Client::new(config, &arguments.daemon, REQUEST_TIMEOUT)?;
    // A wrong address, or a token that cannot read, is better found now than at the end.
    let probe = if arguments.no_verify { "/ping".into() } else { format!("/v1/series?metric={}_", arguments.name) };
    let reply = client.get(&probe)?;
    if reply.status >= 300 && !reply.is_transient() {
        return Err(LoadError::Refused("a query", reply.cause()).into());
    }
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let fleet = Fleet::new(&arguments, now_millis());
    let tally = Mutex::new(Tally::new()?);
    let run = Run { arguments, client, fleet, tally, stop: stop_on_signal()? };
    let report = run.play();
    print(&report, run.arguments.json)?;
    if let Some(error) = report.error {
        return Err(error.into());
    }
    if report.read_back.is_some_and(|verdict| verdict.example.is_some()) {
        return Err("not all that was acknowledged reads back".into());
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns a flag that the first signal sets, to end the sending. A second signal ends the process.
fn stop_on_signal() -> std::io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        let stop = stop.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                let was_stopped = stop.swap(true, Ordering::Relaxed);
                if was_stopped {
                    std::process::exit(128 + kind.as_raw_value());
                }
            }
        });
    }
    Ok(stop)
}

impl Run {
    fn play(&self) -> Report {
        let began = Instant::now();
        let total = usize::from(self.arguments.connections).min(self.fleet.hosts);
        let mut connections = Vec::from_iter((0..total).map(|index| Connection::new(&self.fleet, index, total)));
        let sent = self.send_all(&mut connections, began);
        let mut report = self.tally.lock().report(began.elapsed());
        report.error = sent.err().map(|error| error.to_string());
        if self.arguments.no_verify {
            return report;
        }
        match self.read_back(&connections) {
            Ok(verdict) => report.read_back = Some(verdict),
            // An error while sending is the more useful one to report.
            Err(error) => report.error = report.error.or(Some(error.to_string())),
        }
        report
    }

    fn send_all(&self, connections: &mut [Connection], began: Instant) -> Result<(), LoadError> {
        let status = |tally: &Tally| {
            let seconds = began.elapsed().as_secs();
            let duration = self.arguments.duration;
            let points = counted(tally.acknowledged, "point", "points");
            let retries = counted(tally.retries, "retry", "retries");
            let p99 = tally.latency_millis(0.99);
            format!("{seconds}s of {duration}: {points}, p99 {p99:.0} ms, {retries}")
        };
        let senders = connections.iter_mut().map(|connection| || send::send(self, connection));
        self.in_parallel(senders, status)
    }

    fn read_back(&self, connections: &[Connection]) -> Result<Verdict, LoadError> {
        self.tally.lock().last_progress = Instant::now();
        let checks = Mutex::new(Check::all(self, connections).into_iter());
        let next_check = || checks.lock().next();
        let reader = || {
            while let Some(check) = next_check() {
                check.run()?;
            }
            Ok(())
        };
        let status =
            |tally: &Tally| format!("reading back: {} of {}", count(tally.verdict.verified), count(tally.acknowledged));
        self.in_parallel([reader; READERS], status)?;
        Ok(std::mem::take(&mut self.tally.lock().verdict))
    }

    /// Runs each job in a thread, showing `status` meanwhile. A failure stops the sending.
    fn in_parallel(
        &self,
        jobs: impl IntoIterator<Item = impl FnOnce() -> Result<(), LoadError> + Send>,
        status: impl Fn(&Tally) -> String,
    ) -> Result<(), LoadError> {
        let status_line = progress::line();
        let failure = Mutex::new(Ok(()));
        let fail = |error| {
            if !matches!(error, LoadError::Interrupted) {
                *failure.lock() = Err(error);
                self.stop.store(true, Ordering::Relaxed);
            }
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter(jobs.into_iter().map(|job| scope.spawn(|| job().map_err(fail))));
            let mut statuses = 0;
            while !threads.iter().all(|thread| thread.is_finished()) {
                thread::sleep(STATUS_INTERVAL);
                statuses += 1;
                let line = status(&self.tally.lock());
                if status_line.is_hidden() && statuses % STATUSES_PER_LINE == 0 {
                    _ = writeln!(stderr(), "{line}");
                }
                status_line.set_message(line);
            }
        });
        failure.into_inner()
    }
}
