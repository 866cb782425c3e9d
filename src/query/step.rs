//! Picks a step for a query that says only how many points it wants.

use std::ops::RangeInclusive;

use crate::config::Retention;
use crate::model::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};

/// The finest round step that gives at most `points` windows, and for which something is still kept of the range's
/// start.
pub fn pick(range: &RangeInclusive<i64>, points: usize, retention: &Retention, now: i64) -> i64 {
    let (age, tiers) = (now.saturating_sub(*range.start()), retention.rollups.all());
    let longest_kept = tiers.iter().rev().max_by_key(|tier| tier.retention.min(age));
    let finest =
        longest_kept.filter(|tier| age.min(tier.retention) > retention.raw.nanos()).map_or(1, |tier| tier.step);
    // A step that a tier divides is far quicker to answer.
    let on_a_tier = |step: i64| {
        let usable = tiers.iter().rfind(|tier| tier.step <= step && tier.step % finest == 0);
        let unit = usable.map_or(finest, |tier| tier.step);
        (step + unit - 1) / unit * unit
    };
    let windows = |step: i64| range.end().div_euclid(step).abs_diff(range.start().div_euclid(step)) + 1;
    let round: [(i64, &[i64]); 5] = [
        (MILLISECOND, &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
        (SECOND, &[1, 2, 5, 10, 15, 30]),
        (MINUTE, &[1, 2, 5, 10, 15, 30]),
        (HOUR, &[1, 2, 3, 6, 12]),
        (DAY, &[1, 2, 7, 14, 30, 90, 180, 365, 3_650]),
    ];
    let steps = round.into_iter().flat_map(|(unit, counts)| counts.iter().map(move |count| count * unit));
    steps.map(on_a_tier).find(|&step| windows(step) <= points as u64).unwrap_or(36_500 * DAY)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::spell;

    #[test]
    fn the_step_is_round_and_fits_what_is_kept() {
        let now = 20_000 * DAY + 7 * SECOND;
        let check = |rollups: &str, ago: i64, length: i64, points, expected: &str| {
            let retention = Retention { rollups: rollups.parse().unwrap(), ..Retention::default() };
            assert_eq!(spell(pick(&(now - ago..=now - ago + length), points, &retention, now)), expected);
        };
        check("1m:90d,1h:2y", HOUR, HOUR, 500, "10s");
        check("1m:90d,1h:2y", HOUR, HOUR, 61, "1m");
        check("1m:90d,1h:2y", HOUR, HOUR, 60, "2m");
        check("1m:90d,1h:2y", 30 * DAY, HOUR, 500, "1m");
        check("1m:90d,1h:2y", 100 * DAY, HOUR, 500, "1h");
        check("1m:90d,1h:2y", 1_000 * DAY, HOUR, 500, "1h");
        check("1m:90d,1h:2y", 30 * DAY, 30 * DAY, 500, "2h");
        check("4m:90d", DAY, DAY, 300, "8m");
        check("", 30 * DAY, HOUR, 500, "10s");
        check("1m:1d", 30 * DAY, HOUR, 500, "10s");
    }
}
