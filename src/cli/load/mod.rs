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
use send::Progress;
use tally::{Report, Tally};
use tokio::signal::unix::{SignalKind, signal};
use verify::Check;

use super::client::{self, Client};
use super::figures::{count, print};
use super::{Outcome, progress};
use crate::config::{Config, Span};
use crate::model::time::{self, MILLISECOND};

/// As long as the slowest query may take by default.
const REQUEST_PATIENCE: Duration = Duration::from_secs(35);
const READERS: usize = 4;

pub const EXAMPLES: &str = "Examples:
  tidegate load
  tidegate load --hosts 10000 --interval 10s --burst-every 1h --duration 2h --url https://metrics.example:8086";

#[derive(clap::Args)]
pub struct Arguments {
    /// Each reports 5 points an interval, and 10 in a burst
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    hosts: u32,
    /// Between a host's reports
    #[arg(long, default_value = "1s", value_parser = some_time)]
    interval: Span,
    /// How long to send. Ctrl-C ends it early
    #[arg(long, default_value = "15s", value_parser = some_time)]
    duration: Span,
    /// All hosts report at once when the time is a multiple of this; 0s for never
    #[arg(long, default_value = "10s")]
    burst_every: Span,
    /// The share of hosts whose clock is years off
    #[arg(long, default_value = "2%", value_parser = share)]
    wrong_clocks: f64,
    /// The share of requests that are sent twice
    #[arg(long, default_value = "2%", value_parser = share)]
    resends: f64,
    /// The hosts are divided among these
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=2048))]
    connections: u16,
    /// A request takes all that is due on its connection, up to about this many points
    #[arg(long, default_value = "5000")]
    batch: NonZeroUsize,
    /// What the metrics' names start with
    #[arg(long, default_value = "load", value_parser = name)]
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

fn some_time(text: &str) -> Result<Span, String> {
    text.parse().and_then(|span| if span >= Span::millis(1) { Ok(span) } else { Err("it must be at least 1ms".into()) })
}

fn share(text: &str) -> Result<f64, &'static str> {
    // A bare 1 could mean all, or one in a hundred.
    let percent = text.trim().strip_suffix('%').or((text == "0").then_some(text)).and_then(|n| n.trim().parse().ok());
    percent
        .filter(|n| (0.0..=100.0).contains(n))
        .map(|n: f64| n / 100.0)
        .ok_or("it must be from 0% to 100%, with the sign")
}

fn name(text: &str) -> Result<String, &'static str> {
    let plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    plain.then(|| text.into()).ok_or("it must be letters, digits or any of _-.")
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

struct Run {
    arguments: Arguments,
    client: Client,
    fleet: Fleet,
    tally: Mutex<Tally>,
    stop: Arc<AtomicBool>,
}

/// In Unix milliseconds.
fn now() -> i64 {
    time::now() / MILLISECOND
}

pub fn run(config: &Config, arguments: Arguments) -> Outcome {
    let client = Client::new(config, &arguments.daemon, REQUEST_PATIENCE)?;
    // A wrong address, or a token that cannot read, is better found now than at the end.
    let probe = if arguments.no_verify { "/ping".into() } else { format!("/v1/series?metric={}_", arguments.name) };
    let reply = client.get(&probe)?;
    if reply.status >= 300 && !reply.is_passing() {
        return Err(LoadError::Refused("a query", reply.cause()).into());
    }
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let (fleet, tally) = (Fleet::new(&arguments, now()), Mutex::new(Tally::new()?));
    let run = Run { arguments, client, fleet, tally, stop: stop_on_signal()? };
    let report = run.play();
    print(&report, run.arguments.json)?;
    match (report.error, report.read_back) {
        (Some(error), _) => Err(error.into()),
        (_, Some(verdict)) if verdict.example.is_some() => Err("not all that was acknowledged reads back".into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// The first signal ends the sending, and the next the process.
fn stop_on_signal() -> std::io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if stop.swap(true, Ordering::Relaxed) {
                    std::process::exit(128 + kind.as_raw_value());
                }
            }
        });
    }
    Ok(stop)
}

impl Run {
    fn play(&self) -> Report {
        let (began, lanes) = (Instant::now(), usize::from(self.arguments.connections).min(self.fleet.hosts));
        let mut lanes = Vec::from_iter((0..lanes).map(|lane| Progress::new(self, lane, lanes)));
        let sending = |tally: &Tally| {
            let (seconds, points, p99) =
                (began.elapsed().as_secs(), count(tally.acknowledged), tally.latency_millis(0.99));
            format!(
                "{seconds}s of {}: {points} points, p99 {p99:.0} ms, {} retries",
                self.arguments.duration, tally.retries
            )
        };
        let sent = self.in_parallel(lanes.iter_mut().map(|lane| || send::send(self, lane)), sending);
        let mut report = self.tally.lock().report(began.elapsed());
        report.error = sent.err().map(|error| error.to_string());
        if self.arguments.no_verify {
            return report;
        }
        self.tally.lock().advanced = Instant::now();
        let checks = Mutex::new(Check::all(self, &lanes));
        let reader = || std::iter::from_fn(|| checks.lock().next()).try_for_each(|check| check.run());
        let reading =
            |tally: &Tally| format!("reading back: {} of {}", count(tally.verdict.verified), count(tally.acknowledged));
        match self.in_parallel([reader; READERS], reading) {
            Ok(()) => report.read_back = Some(std::mem::take(&mut self.tally.lock().verdict)),
            Err(error) => _ = report.error.get_or_insert(error.to_string()),
        }
        report
    }

    /// Runs each job in a thread, showing `status` meanwhile. A failure stops the sending.
    fn in_parallel(
        &self,
        jobs: impl IntoIterator<Item = impl FnOnce() -> Result<(), LoadError> + Send>,
        status: impl Fn(&Tally) -> String,
    ) -> Result<(), LoadError> {
        let (live, failure) = (progress::line(), Mutex::new(Ok(())));
        let fail = |error| {
            if !matches!(error, LoadError::Interrupted) {
                *failure.lock() = Err(error);
                self.stop.store(true, Ordering::Relaxed);
            }
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter(jobs.into_iter().map(|job| scope.spawn(|| job().map_err(fail))));
            for tick in (1..).take_while(|_| !threads.iter().all(|thread| thread.is_finished())) {
                thread::sleep(Duration::from_millis(100));
                let line = status(&self.tally.lock());
                if live.is_hidden() && tick % 50 == 0 {
                    _ = writeln!(stderr(), "{line}");
                }
                live.set_message(line);
            }
        });
        failure.into_inner()
    }
}
