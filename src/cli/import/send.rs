//! Delivers batches, as one JSON sample a line: the one format that can carry every point.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

use super::StopReason;
use super::sink::Destination;
use super::summary::FileSummary;
use crate::cli::client::{self, Client, ClientError, Reply};
use crate::cli::output::counted;
use crate::config::Config;
use crate::model::{Batch, Series, Value};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(4);

/// Prints the samples, for `--dry-run`.
pub struct Printer<W>(pub W);

impl<W: Write> Destination for Printer<W> {
    fn deliver(&mut self, batch: &Batch, summary: &mut FileSummary) -> Result<(), StopReason> {
        match self.0.write_all(&encode_samples(batch)?) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(StopReason::Closed),
            Err(error) => return Err(error.into()),
        }
        summary.accepted += batch.len();
        Ok(())
    }
}

/// Posts the samples to a daemon.
pub struct Sender {
    client: Client,
    /// The route without its optional parameters.
    base_route: String,
    route: String,
    retry_for: Duration,
    progress: ProgressBar,
    /// Until the daemon has answered once, silence is more likely a wrong address than a restart, and is not retried.
    has_answered: bool,
}

#[derive(Deserialize)]
struct Receipt {
    accepted: usize,
    rejected: usize,
    errors: Vec<String>,
}

impl Sender {
    pub fn new(
        config: &Config,
        daemon: &client::Arguments,
        retry_for: Duration,
        is_backfill: bool,
        progress: ProgressBar,
    ) -> Result<Self, ClientError> {
        let client = Client::new(config, daemon, REQUEST_TIMEOUT)?;
        // With either, the daemon never moves an old point to the present.
        let on_skew = if is_backfill { "backfill" } else { "reject" };
        let route = format!("/v1/samples?on_skew={on_skew}&precision=ns");
        Ok(Self { client, base_route: route.clone(), route, retry_for, progress, has_answered: false })
    }

    fn post(&mut self, body: &[u8], summary: &mut FileSummary) -> Result<Reply, String> {
        let first_try = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let reply = self.client.post(&self.route, body);
            self.has_answered |= reply.is_ok();
            let cause = match reply {
                Ok(reply) if !reply.is_transient() => return Ok(reply),
                Ok(reply) => reply.cause(),
                Err(error) if self.has_answered => error.to_string(),
                Err(error) => return Err(format!("{error}; start it, or give --url")),
            };
            if first_try.elapsed() + pause > self.retry_for {
                return Err(format!("--retry-for has passed, and the last try ended in {cause}"));
            }
            if pause == FIRST_PAUSE {
                self.progress.suspend(|| _ = writeln!(io::stderr(), "tidegate: trying again after {cause}"));
            }
            sleep(pause);
            pause = MAX_PAUSE.min(2 * pause);
            summary.retries += 1;
        }
    }
}

impl Destination for Sender {
    fn use_database(&mut self, name: Option<&str>) {
        self.route = self.base_route.clone();
        if let Some(name) = name {
            self.route += "&db=";
            self.route.extend(form_urlencoded::byte_serialize(name.as_bytes()));
        }
    }

    fn deliver(&mut self, batch: &Batch, summary: &mut FileSummary) -> Result<(), StopReason> {
        let reply = self.post(&encode_samples(batch)?, summary).map_err(StopReason::Destination)?;
        let receipt = serde_json::from_slice::<Receipt>(&reply.body);
        let receipt = receipt.map_err(|_| StopReason::Destination(format!("the daemon answered {}", reply.cause())))?;
        summary.accepted += receipt.accepted;
        summary.refused += receipt.rejected;
        for error in receipt.errors {
            let (line, cause) = locate_error(&error, batch).unwrap_or((0, &error));
            summary.add_error(line, cause.into());
        }
        let points = counted(summary.accepted as u64, "point", "points");
        self.progress.set_message(format!("{}: {points}", summary.file));
        Ok(())
    }
}

/// Splits an error such as `sample 3: cause` into the line that the sample came from, and the cause.
fn locate_error<'a>(error: &'a str, batch: &Batch) -> Option<(u32, &'a str)> {
    let (number, cause) = error.strip_prefix("sample ")?.split_once(": ")?;
    let index = number.parse::<usize>().ok()?.checked_sub(1)?;
    Some((batch.rows().get(index)?.position, cause))
}

fn encode_samples(batch: &Batch) -> io::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Sample<'a> {
        metric: Cow<'a, str>,
        labels: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
        timestamp: i64,
        fields: BTreeMap<&'a str, &'a Value<'a>>,
    }
    let mut out = Vec::new();
    let mut scratch = Vec::new();
    for point in batch.points() {
        let series = Series::from_text(point.series);
        let fields = point.shape.fields(point.values, &mut scratch).map_err(io::Error::other)?.collect();
        let sample =
            Sample { metric: series.metric(), labels: series.labels().collect(), timestamp: point.time, fields };
        serde_json::to_writer(&mut out, &sample)?;
        out.push(b'\n');
    }
    Ok(out)
}
