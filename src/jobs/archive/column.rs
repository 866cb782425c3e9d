//! Rolls up one day of one column, and adds it to the file of each tier.

use bytes::Bytes;

use crate::archive::ArchiveError;
use crate::archive::rollups::FileWriter;
use crate::codec::chunk::Chunk;
use crate::config::Tiers;
use crate::model::time::{Bucket, DAY};
use crate::model::{Cell, Value, Window, add_cells, add_summaries, extend_windows, update_field};
use crate::storage::compaction::schedule::MAX_SAMPLES_PER_WINDOW;

pub struct TierFile {
    pub step: i64,
    /// `None` if the tier has expired. Its windows are still computed, because coarser ones are added up from them.
    pub writer: Option<FileWriter>,
}

/// What one tier had of a column.
pub struct StoredColumn {
    pub step: i64,
    pub windows: Vec<Window>,
    pub chunks: Vec<Chunk<Bytes>>,
}

/// A column's raw points.
#[derive(Clone)]
pub struct RawColumn {
    /// The windows of each tier that is not made from a finer one, with its step.
    windows: Vec<(i64, Vec<Window>)>,
    /// `None` once there are more than any tier would keep.
    samples: Option<Vec<Cell>>,
    max_samples: usize,
}

impl RawColumn {
    pub fn new(tiers: &Tiers) -> Self {
        let from_raw = tiers.all().iter().filter(|tier| tiers.chain(tier.step).len() == 1);
        let most_windows = tiers.all().first().map_or(0, |finest| DAY / finest.step);
        Self {
            windows: from_raw.map(|tier| (tier.step, Vec::new())).collect(),
            samples: Some(Vec::new()),
            max_samples: most_windows as usize * MAX_SAMPLES_PER_WINDOW,
        }
    }

    /// Adds cells that are later than all before.
    pub fn add(&mut self, cells: &[Cell]) {
        for (step, windows) in &mut self.windows {
            add_cells(windows, cells, *step);
        }
        self.samples.take_if(|samples| samples.len() + cells.len() > self.max_samples);
        // A tier may outlive the raw points. Of a string, it keeps only that there was one.
        let without_text =
            |(time, value): &Cell| (*time, if value.text().is_some() { Value::Str("".into()) } else { value.clone() });
        if let Some(samples) = &mut self.samples {
            samples.extend(cells.iter().map(without_text));
        }
    }

    /// `stored` has the oldest first, and `files` the finest. `is_kept` tells whether the series has the tier of a step.
    pub async fn write(
        mut self,
        series: &str,
        field: &str,
        day: Bucket,
        stored: Vec<StoredColumn>,
        is_kept: &dyn Fn(i64) -> bool,
        files: &mut [TierFile],
    ) -> Result<(), ArchiveError> {
        let mut done = Vec::<(i64, Vec<Window>)>::new();
        for TierFile { step, writer } in files {
            let stored = Vec::from_iter(stored.iter().filter(|column| column.step == *step));
            let mut windows = Vec::new();
            for column in &stored {
                update_field(&mut windows, column.windows.clone());
            }
            if let Some(samples) = &self.samples {
                extend_windows(&mut windows, samples, *step);
            }
            update_field(&mut windows, self.recompute(*step, &done));

            if let Some(writer) = writer.as_mut().filter(|_| !windows.is_empty() && is_kept(*step)) {
                let has_raw = self.samples.as_ref().is_none_or(|samples| !samples.is_empty());
                let unchanged = stored.last().filter(|column| !has_raw && seen(&column.windows) == seen(&windows));
                if let Some(samples) = self.samples_to_keep(&windows) {
                    writer.builder.add_cells(series, field, samples);
                } else if let Some(column) = unchanged {
                    // It may have kept its samples, which its windows could not give back.
                    column.chunks.iter().for_each(|chunk| writer.builder.add_chunk(series, field, day.start, chunk));
                } else {
                    writer.builder.add_windows(series, field, &windows);
                }
                writer.flush().await?;
            }
            done.push((*step, windows));
        }
        Ok(())
    }

    /// The windows of `step`, from the coarsest of the `finer` tiers that divides it, or else from the raw points.
    fn recompute(&mut self, step: i64, finer: &[(i64, Vec<Window>)]) -> Vec<Window> {
        let mut windows = Vec::new();
        if let Some((_, source)) = finer.iter().rfind(|(finer_step, _)| step % finer_step == 0) {
            add_summaries(&mut windows, source.iter().copied(), step);
        } else if let Some((_, from_raw)) = self.windows.iter_mut().find(|(own_step, _)| *own_step == step) {
            windows = std::mem::take(from_raw);
        }
        windows
    }

    /// With few in a window, samples take about the room of their windows, and answer every query exactly.
    fn samples_to_keep(&self, windows: &[Window]) -> Option<&[Cell]> {
        let are_all = |samples: &&[Cell]| samples.len() as u64 == seen(windows);
        self.samples
            .as_deref()
            .filter(are_all)
            .filter(|samples| samples.len() <= MAX_SAMPLES_PER_WINDOW * windows.len())
    }
}

fn seen(windows: &[Window]) -> u64 {
    windows.iter().map(|(_, summary)| summary.seen).sum()
}
