//! What the windows of one field keep of their histograms. It follows the windows' numbers.

use std::sync::Arc;

use super::{MAX_DECODED_BYTES, histograms, plan, sequence};
use crate::model::Window;
use crate::model::histogram::{Histogram, HistogramRun, HistogramSummary, Total};
use crate::model::wire::{Cursor, Damaged};

// What a run's total is. A run of one sample has `NO_RESET`, since its total follows from that sample.
const NO_RESET: i64 = 0;
const BEFORE_RESETS: i64 = 1;
const SUM: i64 = 2;
const UNKNOWN: i64 = 3;

const MALFORMED: Damaged = Damaged("a window's histograms are malformed");

pub fn put(out: &mut Vec<u8>, windows: &[Window]) {
    let mut shapes: [Vec<i64>; 3] = Default::default();
    let mut delays = Vec::new();
    let mut samples = Vec::<&Histogram>::new();
    let mut totals = Vec::<&Histogram>::new();
    for (start, summary) in windows {
        let shape = summary.histograms.as_deref().map_or([0; 3], shape_of);
        shapes.iter_mut().zip(shape).for_each(|(lane, number)| lane.push(number));
        let Some(summary) = &summary.histograms else { continue };
        delays.extend(summary.samples().map(|(time, _)| time.wrapping_sub(*start)));
        samples.extend(summary.samples().map(|(_, histogram)| &**histogram));
        totals.extend(summary.run.total.histogram().filter(|_| summary.run.count > 1).map(Arc::as_ref));
    }
    for lane in shapes.iter().chain([&delays]) {
        out.extend(plan::integers(lane));
    }
    histograms::put(out, &samples);
    histograms::put(out, &totals);
}

/// The number of leading samples, the number in the run, and the kind of total.
fn shape_of(HistogramSummary { leading, run }: &HistogramSummary) -> [i64; 3] {
    let kind = match run.total {
        _ if run.count == 1 => NO_RESET,
        Total::BeforeResets(None) => NO_RESET,
        Total::BeforeResets(Some(_)) => BEFORE_RESETS,
        Total::Sum(_) => SUM,
        Total::Unknown => UNKNOWN,
    };
    [leading.len() as i64, run.count as i64, kind]
}

/// Gives `windows` their histograms.
pub fn read(input: &mut Cursor, windows: &mut [Window]) -> Result<(), Damaged> {
    let leading_counts = sequence::read(input, windows.len())?;
    let run_counts = sequence::read(input, windows.len())?;
    let kinds = sequence::read(input, windows.len())?;
    let is_possible = |count: &i64| (0..=HistogramSummary::MAX_LEADING as i64).contains(count);
    if !leading_counts.iter().all(is_possible) || run_counts.iter().any(|&count| count < 0) {
        return Err(MALFORMED);
    }
    let sample_count = leading_counts.iter().sum::<i64>() + run_counts.iter().map(|&count| count.min(2)).sum::<i64>();
    let total_count = kinds.iter().filter(|&&kind| kind == BEFORE_RESETS || kind == SUM).count();

    let mut bytes_left = MAX_DECODED_BYTES;
    let delays = sequence::read(input, sample_count as usize)?;
    let mut samples = delays.into_iter().zip(histograms::read(input, sample_count as usize, &mut bytes_left)?);
    let mut totals = histograms::read(input, total_count, &mut bytes_left)?.into_iter();
    for (at, (start, summary)) in windows.iter_mut().enumerate().filter(|&(at, _)| run_counts[at] > 0) {
        let mut next_sample =
            || samples.next().map(|(delay, histogram)| (start.wrapping_add(delay), histogram)).ok_or(MALFORMED);
        let leading = (0..leading_counts[at]).map(|_| next_sample()).collect::<Result<_, _>>()?;
        let mut run = HistogramRun::of(next_sample()?);
        if run_counts[at] > 1 {
            run.count = run_counts[at] as u64;
            run.last = next_sample()?;
            run.total = read_total(kinds[at], &mut totals).ok_or(MALFORMED)?;
        }
        summary.histograms = Some(Arc::new(HistogramSummary { leading, run }));
    }
    Ok(())
}

fn read_total(kind: i64, totals: &mut impl Iterator<Item = Arc<Histogram>>) -> Option<Total> {
    match kind {
        NO_RESET => Some(Total::BeforeResets(None)),
        BEFORE_RESETS => Some(Total::BeforeResets(Some(totals.next()?))),
        SUM => Some(Total::Sum(totals.next()?)),
        UNKNOWN => Some(Total::Unknown),
        _ => None,
    }
}
