//! Computes the windows of compaction rules. Each comes from the source's samples, so a repeated write changes nothing.

use futures_util::future::try_join_all;

use super::draft::Draft;
use super::due::DueWindows;
use crate::query::QueryError;
use crate::resp::keys::samples::{KEYS_AT_ONCE, KeySamples, Reading, times_of_newest};
use crate::storage::Policy;
use crate::timeseries::{LAST_TIME, Record, Sample};

/// Adds the windows that the draft's samples have closed or changed to the rules' destinations.
pub async fn add_due_windows(draft: &mut Draft<'_>, policy: &Policy, reading: &Reading) -> Result<(), QueryError> {
    let mut work = Vec::new();
    for key in &draft.keys {
        let Some(source) = key.record.as_deref() else { continue };
        work.extend(key.due.values().map(|due| (source, &key.written, due)));
    }
    let Some(earliest) = work.iter().filter_map(|&(source, _, due)| earliest_read(due, source, policy)).min() else {
        return Ok(());
    };
    let sources = Vec::from_iter(work.iter().map(|&(source, ..)| source));
    let scan = reading.scan_records(&sources, &(earliest.max(0)..=LAST_TIME)).await?;
    let mut computed = Vec::new();
    for some in work.chunks(KEYS_AT_ONCE) {
        let mut reads = Vec::new();
        for &(source, written, due) in some {
            reads.push(compute(due, KeySamples::of_record(&scan, source).with_unwritten(written)));
        }
        computed.extend(try_join_all(reads).await?);
    }
    for (destination, windows) in computed {
        windows.into_iter().for_each(|window| draft.add_window(&destination, window));
    }
    Ok(())
}

/// The earliest time that computing the windows may have to read.
fn earliest_read(due: &DueWindows, source: &Record, policy: &Policy) -> Option<i64> {
    let first = due.ranges().iter().map(|range| *range.start()).min()?;
    let needs_neighbours = due.rule.aggregation().needs_neighbours();
    Some(if needs_neighbours { first.min(*times_of_newest(source, policy).start()) } else { first })
}

/// The rule's destination, and the windows to write there.
async fn compute(due: &DueWindows, source: KeySamples<'_>) -> Result<(String, Vec<Sample>), QueryError> {
    let mut windows = Vec::new();
    for range in due.ranges() {
        windows.extend(source.compact(&due.rule, &range).await?.samples());
    }
    Ok((due.rule.destination.clone(), windows))
}
