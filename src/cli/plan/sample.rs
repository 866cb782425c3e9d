//! The series that a plan is worked out from: those of a file, or made-up ones.

use std::collections::BTreeMap;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use crate::cli::import::{self, Destination, FileSummary, ReadOptions, StopReason};
use crate::cli::progress;
use crate::model::time::{self, DAY};
use crate::model::{Batch, Columns, Value};

/// A value takes 32 bytes in memory, and a larger one counts as several. Once a sample has this many, further series are only counted.
const MAX_KEPT_VALUES: usize = 4_000_000;

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    #[error(transparent)]
    Unreadable(#[from] StopReason),
    #[error("it has no usable point{0}")]
    Empty(String),
}

#[derive(Default)]
pub struct Sample {
    /// The sorted points of each series, by its text. They are empty for a series that was only counted.
    pub series: BTreeMap<String, Columns>,
    pub summary: FileSummary,
    values: usize,
}

impl Destination for Sample {
    fn deliver(&mut self, batch: &Batch, summary: &mut FileSummary) -> Result<(), StopReason> {
        let mut scratch = Vec::new();
        for point in batch.points() {
            let columns = self.series.entry(point.series.into()).or_default();
            if self.values < MAX_KEPT_VALUES {
                for (name, value) in point.shape.fields(point.values, &mut scratch).into_iter().flatten() {
                    columns.push(name, point.time, value.clone().into_owned());
                    self.values += Columns::weight_of(value);
                }
            }
        }
        summary.accepted += batch.len();
        Ok(())
    }
}

impl Sample {
    pub fn read(path: &Path, read_options: &ReadOptions) -> Result<Self, SampleError> {
        let mut sample = Self::default();
        let mut summary = FileSummary::default();
        import::read(path, read_options, &progress::bytes(None), &mut sample, &mut summary)?;
        if sample.series.is_empty() {
            let first_error = summary.errors.first().map(|first| format!(": {first}"));
            return Err(SampleError::Empty(first_error.unwrap_or_default()));
        }
        for columns in sample.series.values_mut() {
            columns.sort_and_dedup();
        }
        Ok(Self { summary, ..sample })
    }

    /// Whether its points have times of their own, and not those at which they were read.
    pub fn is_timed(&self) -> bool {
        self.summary.untimed == 0
    }

    /// One series with two labels, whose `fields` are random walks of percentages with two decimals.
    pub fn made_up(interval: i64, fields: usize) -> Self {
        let start = time::floor(time::now(), DAY);
        let max_points = (MAX_KEPT_VALUES / 8 / fields).min(8640);
        let points = (DAY / interval).clamp(1, max_points as i64);
        let mut columns = Columns::default();
        for field in 0..fields {
            let mut cells = Vec::new();
            let mut hundredths = 5000;
            for point in 0..points {
                // A hash stands in for a random number, so that the same arguments always give the same plan.
                let step = (xxh3_64(format!("{field} {point}").as_bytes()) % 201) as i64 - 100;
                hundredths = (hundredths + step).clamp(0, 10_000);
                cells.push((start + point * interval, Value::Float(hundredths as f64 / 100.0)));
            }
            let name = if fields == 1 { "value".into() } else { format!("field_{field:04}") };
            columns.0.insert(name, cells);
        }
        Self { series: [("metric_name,host=host-00001,region=region-1".into(), columns)].into(), ..Self::default() }
    }
}
