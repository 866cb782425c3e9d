//! The memory that a day of one series takes. Compressed sizes come from running the real codec on the sample.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::replay;
use crate::admin::footprint::{self, OpenPoint};
use crate::archive;
use crate::codec::chunk::{self, Chunk, USUAL_MAX_CELLS};
use crate::model::time::{DAY, MILLISECOND, Width};
use crate::model::{Cell, Columns, Series, add_cells};
use crate::storage::compaction::schedule::MAX_SAMPLES_PER_WINDOW;

/// With fewer points than this, a sample says too little about how its values compress.
pub const MIN_RELIABLE_POINTS: usize = 16;
/// The compressed size that is assumed for a value of such a sample.
const ASSUMED_VALUE_BYTES: f64 = 2.0;
/// About how many points of a series are measured as JSON, for the open layout.
const MEASURED_DETAILS: usize = 500;
/// With at least this many windows in the sample, they are measured as they are.
const MIN_MEASURED_WINDOWS: usize = 48;
/// A column's entry in a page of names, and the length before its values.
const COLUMN_BYTES: f64 = 2.0;
/// How well sorted names compress.
const TEXT_BYTES_PER_NAME_BYTE: f64 = 24.0;

/// One series of the sample.
pub struct Profile<'a> {
    pub text: &'a str,
    columns: Columns,
    times: Vec<i64>,
    /// The share of its times' size that falls to it, as series with the same times store them together.
    pub share_of_times: f64,
    pub interval: i64,
    details: Vec<OpenPoint>,
}

fn times(columns: &Columns) -> Vec<i64> {
    let mut times = Vec::from_iter(columns.0.values().flatten().map(|cell| cell.0));
    times.sort_unstable();
    times.dedup();
    times
}

/// The usual time between a series' points: the mean of the gaps, leaving out any that are more than four times the
/// 90th percentile.
pub fn interval(columns: &Columns) -> Option<i64> {
    let mut gaps = Vec::from_iter(times(columns).windows(2).map(|pair| pair[1].saturating_sub(pair[0])));
    gaps.sort_unstable();
    let longest = gaps.get(gaps.len() * 9 / 10)?.saturating_mul(4);
    gaps.retain(|gap| *gap <= longest);
    let total: i128 = gaps.iter().map(|&gap| i128::from(gap)).sum();
    Some((total / gaps.len() as i128) as i64)
}

impl<'a> Profile<'a> {
    pub fn new(text: &'a str, columns: &Columns, interval: i64) -> Self {
        let columns = with_interval(columns, interval);
        let points = columns.points();
        let measure = |(time, fields): &(i64, Vec<_>)| OpenPoint {
            detail_bytes: serde_json::to_vec(&BTreeMap::from_iter(fields.iter().copied())).map_or(0, |json| json.len()),
            whole_millisecond: time % MILLISECOND == 0,
        };
        let details = points.iter().step_by(points.len().div_ceil(MEASURED_DETAILS)).map(measure).collect();
        Self { text, times: times(&columns), columns, share_of_times: 1.0, interval, details }
    }

    pub fn is_reliable(&self) -> bool {
        self.times.len() >= MIN_RELIABLE_POINTS
    }

    pub fn points_per_day(&self) -> f64 {
        DAY as f64 / self.interval as f64
    }

    pub fn values_per_point(&self) -> f64 {
        self.columns.count() as f64 / self.times.len() as f64
    }

    /// The same for all series whose points have the same times.
    pub fn hash_of_times(&self) -> u64 {
        xxh3_64(&Vec::from_iter(self.times.iter().flat_map(|time| time.to_le_bytes())))
    }

    /// The buckets that it has in a day. A series that is slower than its buckets has one for each point.
    pub fn buckets_per_day(&self, width: Width) -> f64 {
        self.points_per_day().min((DAY / width.nanos()) as f64)
    }

    pub fn open_bytes_per_day(&self, width: Width) -> f64 {
        let buckets = self.buckets_per_day(width);
        buckets * footprint::open_bucket(self.text, self.points_per_day() / buckets, &self.details)
    }

    pub fn sample_bytes_per_day(&self, width: Width) -> f64 {
        self.total_of_columns(|cells, per_day| self.sample_bytes(cells, per_day, self.buckets_per_day(width)))
    }

    /// With `may_keep_samples`, a column is kept as samples if those are smaller than its windows.
    pub fn rollup_bytes_per_day(&self, step: i64, may_keep_samples: bool) -> f64 {
        self.total_of_columns(|cells, per_day| {
            let as_windows = self.window_bytes(cells, per_day, step);
            if !may_keep_samples || is_dense(per_day, step) {
                return as_windows;
            }
            as_windows.min(self.sample_bytes(cells, per_day, self.buckets_per_day(Width::Day)))
        })
    }

    /// The archive keeps a column as samples whenever a window has few.
    pub fn archived_rollup_bytes_per_day(&self, step: i64) -> f64 {
        self.total_of_columns(|cells, per_day| {
            if is_dense(per_day, step) {
                return self.window_bytes(cells, per_day, step);
            }
            self.sample_bytes(cells, per_day, self.buckets_per_day(Width::Day))
        })
    }

    pub fn parquet_bytes_per_day(&self) -> f64 {
        let series = Series::from_text(self.text);
        let measure = |times: &[i64]| {
            let mut columns = self.columns.clone();
            columns.narrow(&(times[0]..=times[times.len() - 1]), &[]);
            archive::parquet_bytes(&series, columns).unwrap_or(0) as f64
        };
        // A row group holds several series' days, so its own overhead is left out.
        let times = &self.times[..self.times.len().min(USUAL_MAX_CELLS)];
        let bytes_per_point = if self.is_reliable() {
            (measure(times) - measure(&times[..1])).max(0.0) / (times.len() - 1) as f64
        } else {
            ASSUMED_VALUE_BYTES * self.values_per_point()
        };
        self.text.len() as f64 + bytes_per_point * self.points_per_day()
    }

    /// What its name adds to each segment that has it.
    pub fn name_bytes(&self) -> f64 {
        self.text.len() as f64 / TEXT_BYTES_PER_NAME_BYTE + COLUMN_BYTES * self.columns.0.len() as f64
    }

    /// Adds up a figure that is given each column's cells, and how many it has in a day.
    fn total_of_columns(&self, of_column: impl Fn(&[Cell], f64) -> f64) -> f64 {
        let per_day = |cells: &[Cell]| self.points_per_day() * cells.len() as f64 / self.times.len() as f64;
        self.columns.0.values().map(|cells| of_column(cells, per_day(cells))).sum()
    }

    fn sample_bytes(&self, cells: &[Cell], per_day: f64, buckets: f64) -> f64 {
        let chunks = buckets * (per_day / buckets / USUAL_MAX_CELLS as f64).ceil();
        chunks * scaled_bytes(cells, per_day / chunks, |some| self.bytes_of(chunk::encode_cells(some)))
    }

    fn window_bytes(&self, cells: &[Cell], per_day: f64, step: i64) -> f64 {
        let mut windows = Vec::new();
        add_cells(&mut windows, cells, step);
        // What a window costs depends on how many values it has, so a short sample is first made into a day.
        if windows.len() < MIN_MEASURED_WINDOWS {
            windows.clear();
            add_cells(&mut windows, &replay::day_like(cells, per_day), step);
        }
        let windows_per_day = per_day.min((DAY / step) as f64);
        let chunks = per_day.min(1.0) * (windows_per_day / USUAL_MAX_CELLS as f64).ceil();
        chunks * scaled_bytes(&windows, windows_per_day / chunks, |some| self.bytes_of(chunk::encode_windows(some)))
    }

    fn bytes_of(&self, chunk: Chunk<Vec<u8>>) -> f64 {
        chunk.values.len() as f64 + chunk.times.len() as f64 * self.share_of_times / self.columns.0.len() as f64
    }
}

/// Whether windows of `step` have too many values for a tier to keep those.
fn is_dense(values_per_day: f64, step: i64) -> bool {
    values_per_day > (MAX_SAMPLES_PER_WINDOW as i64 * (DAY / step)) as f64
}

/// The same values, moved to an even `interval` unless they already have about that one.
fn with_interval(columns: &Columns, wanted: i64) -> Columns {
    let mut moved = columns.clone();
    if interval(columns).is_none_or(|own| own.abs_diff(wanted) > wanted.unsigned_abs() / 10) {
        let old_times = times(columns);
        for (time, _) in moved.0.values_mut().flatten() {
            *time = (old_times.partition_point(|old| old < time) as i64).saturating_mul(wanted);
        }
        moved.sort_and_dedup();
    }
    moved
}

/// Estimates the bytes of a chunk with `wanted` cells or windows like `items`. `measure` compresses some of them.
fn scaled_bytes<T>(items: &[T], wanted: f64, measure: impl Fn(&[T]) -> f64) -> f64 {
    let chunks = items.chunks_exact(wanted.round().max(1.0) as usize);
    if chunks.len() > 0 {
        // Up to four are measured, spread over the sample.
        let stride = chunks.len().div_ceil(4);
        let sizes = Vec::from_iter(chunks.step_by(stride).map(measure));
        return sizes.iter().sum::<f64>() / sizes.len() as f64;
    }
    let whole = measure(items);
    let count = items.len() as f64;
    let bytes_per_item = if items.len() >= MIN_RELIABLE_POINTS {
        // The whole has a chunk's fixed overhead once and the two halves have it twice, so this cancels it out.
        let (early, late) = items.split_at(items.len() / 2);
        (2.0 * whole - measure(early) - measure(late)).max(0.0) / count
    } else {
        ASSUMED_VALUE_BYTES
    };
    whole + bytes_per_item * (wanted - count)
}
