//! Gathers one file's points into batches, and counts what became of them.

use super::StopReason;
use super::summary::FileSummary;
use crate::model::labels::WriteLabels;
use crate::model::{Batch, Refusal, time};

/// A daemon can store this many points within the four seconds that it allows a write.
const BATCH_POINTS: usize = 5_000;
const BATCH_BYTES: usize = 512 << 10;

pub trait Destination {
    /// Takes a batch, and records in `summary` what became of its points. Each point's position is its line.
    fn deliver(&mut self, batch: &Batch, summary: &mut FileSummary) -> Result<(), StopReason>;

    /// Later points belong to this Influx database, or to none.
    fn use_database(&mut self, _name: Option<&str>) {}
}

/// For a file that is only being checked.
pub struct Discard;

impl Destination for Discard {
    fn deliver(&mut self, _batch: &Batch, _summary: &mut FileSummary) -> Result<(), StopReason> {
        Ok(())
    }
}

pub struct Sink<'a> {
    pub batch: Batch,
    pub summary: &'a mut FileSummary,
    pub labels: WriteLabels,
    destination: &'a mut dyn Destination,
    started: i64,
    /// How many of the batch's rows [`Self::record`] has seen.
    recorded: usize,
}

impl<'a> Sink<'a> {
    pub fn new(destination: &'a mut dyn Destination, summary: &'a mut FileSummary) -> Self {
        destination.use_database(None);
        let labels = WriteLabels::default();
        Self { batch: Batch::default(), summary, labels, destination, started: time::now(), recorded: 0 }
    }

    pub fn last_position(&self) -> u32 {
        self.batch.rows().last().map_or(0, |row| row.position)
    }

    /// Records that a parser has just added the item at `line` to the batch, or refused it. A full batch is delivered.
    pub fn record(&mut self, line: u32, outcome: Result<(), Refusal>) -> Result<(), StopReason> {
        let outcome = outcome.and_then(|()| self.add_labels(line));
        if let Err(refusal) = outcome {
            self.summary.refused += 1;
            self.summary.add_error(line, refusal.cause);
        } else if let Some(row) = self.batch.rows_mut().get_mut(self.recorded) {
            row.position = line;
            // The time is assigned here and not by the daemon, so that a batch that is sent again is stored only once.
            if !row.timed {
                row.time = self.started + self.summary.untimed as i64;
                row.timed = true;
                self.summary.untimed += 1;
            }
        }
        self.recorded = self.batch.len();
        if self.batch.len() >= BATCH_POINTS || self.batch.bytes() >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn add_labels(&mut self, line: u32) -> Result<(), Refusal> {
        if self.labels.is_empty() {
            return Ok(());
        }
        self.batch.label_from(self.recorded, &self.labels).map_err(|invalid| invalid.at(line))
    }

    /// Later points belong to this Influx database.
    pub fn use_database(&mut self, name: &str) -> Result<(), StopReason> {
        self.flush()?;
        self.destination.use_database(Some(name));
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), StopReason> {
        self.recorded = 0;
        let batch = std::mem::take(&mut self.batch);
        let Some(first) = batch.rows().first() else { return Ok(()) };
        self.destination.deliver(&batch, self.summary).map_err(|stop| match stop {
            StopReason::Closed => stop,
            _ => StopReason::Destination(format!("from line {} on, points may be missing: {stop}", first.position)),
        })
    }
}
