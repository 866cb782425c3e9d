//! Makes a day of values out of a shorter sample, by replaying stretches of it in a random order.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::model::time::DAY;
use crate::model::{Cell, Histogram, Number, Value};

/// A series with more values in a day is thinned out, which changes the size of its windows very little.
const MAX_CELLS: usize = 5760;
const STRETCH: usize = 60;
/// Floats with more decimal places than this are not rounded.
const MAX_DECIMALS: usize = 9;

/// A counter goes on rising from one stretch to the next. Any other field repeats the sample's values.
pub fn day_like(cells: &[Cell], per_day: f64) -> Vec<Cell> {
    let count = (per_day.round() as usize).clamp(1, MAX_CELLS);
    let levels = levels_of_counter(cells);
    let decimals = cells.iter().take(STRETCH).map(|(_, value)| decimals(value)).max().unwrap_or(0);
    let mut level = levels.as_ref().map_or(0.0, |levels| levels[0]);
    let mut histogram_level = first_of_counter_histograms(cells);
    let mut day = Vec::with_capacity(count);
    for place in 0..count {
        // A hash stands in for a random number, so that the same sample always gives the same plan.
        let start = xxh3_64(&(place / STRETCH).to_le_bytes()) as usize % cells.len();
        let index = (start + place % STRETCH) % cells.len();
        let value = match (&levels, &cells[index].1) {
            (Some(levels), recorded) => {
                level += levels[index] - levels[index.saturating_sub(1)];
                if matches!(recorded, Value::Float(_)) {
                    Value::Float(round(level, decimals))
                } else {
                    Value::Int(level as i64)
                }
            }
            (None, recorded) => match &mut histogram_level {
                Some(level) => {
                    *level = risen(level, &cells[index.saturating_sub(1)].1, recorded).unwrap_or(level.clone());
                    Value::Histogram(level.clone())
                }
                None => recorded.clone(),
            },
        };
        day.push((DAY / count as i64 * place as i64, value));
    }
    day
}

/// The values as floats, if they are numbers that never fall and are not all the same.
fn levels_of_counter(cells: &[Cell]) -> Option<Vec<f64>> {
    let levels: Vec<f64> =
        cells.iter().map(|(_, value)| Number::of(value).map(Number::float)).collect::<Option<_>>()?;
    (levels.is_sorted() && levels.first() < levels.last()).then_some(levels)
}

/// The first value, if all are histograms of a counter that is never reset.
fn first_of_counter_histograms(cells: &[Cell]) -> Option<Arc<Histogram>> {
    let all: Vec<_> = cells.iter().map(|(_, value)| value.histogram()).collect::<Option<_>>()?;
    let is_counter = all.windows(2).all(|pair| !pair[1].is_gauge() && !pair[1].is_reset_after(pair[0]));
    all.first().copied().filter(|_| is_counter).cloned()
}

/// `level`, with the observations that came between two recorded histograms.
fn risen(level: &Histogram, earlier: &Value, later: &Value) -> Option<Arc<Histogram>> {
    let rise = later.histogram()?.minus(earlier.histogram()?).ok()?;
    Some(Arc::new(Histogram { hint: level.hint, ..level.plus(&rise).ok()? }))
}

fn decimals(value: &Value) -> usize {
    let Value::Float(float) = value else { return 0 };
    float.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

/// Adding floats leaves noise in their last bits, which the sender's own numbers would not have.
fn round(float: f64, decimals: usize) -> f64 {
    let scale = 10_f64.powi(decimals as i32);
    if decimals > MAX_DECIMALS { float } else { (float * scale).round() / scale }
}
