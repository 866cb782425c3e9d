//! The open layout: a sorted set of times and a hash of JSON details for each series and bucket.

mod erase;
mod merge;
pub mod names;
mod read;
mod write;

pub use erase::erase;
pub use read::{newest_time, read};
pub use write::{write, write_with_min_expiry};

use std::collections::BTreeMap;

use crate::model::Value;
use crate::model::time::MILLISECOND;

type Fields = BTreeMap<String, Value<'static>>;

/// Appends the member that stands for `time`: its milliseconds, then any nanoseconds, as in `1718150400000-000250`.
fn put_member(out: &mut String, time: i64) {
    out.push_str(itoa::Buffer::new().format(score(time)));
    let nanos = time.rem_euclid(MILLISECOND);
    if nanos != 0 {
        // Adding a million pads the number to six digits. The leading 1 is then dropped.
        let mut digits = itoa::Buffer::new();
        let padded = digits.format(MILLISECOND + nanos);
        out.push('-');
        out.push_str(&padded[1..]);
    }
}

fn member(time: i64) -> String {
    let mut member = String::new();
    put_member(&mut member, time);
    member
}

fn member_time(member: &str) -> Option<i64> {
    // A minus sign at the start belongs to the milliseconds.
    let split = member.rsplit_once('-').filter(|(millis, _)| !millis.is_empty());
    let (millis, nanos) = split.unwrap_or((member, "0"));
    millis.parse::<i64>().ok()?.checked_mul(MILLISECOND)?.checked_add(nanos.parse().ok()?)
}

fn score(time: i64) -> i64 {
    time.div_euclid(MILLISECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_spell_every_time() {
        for (time, spelled) in [(0, "0"), (2_000_250, "2-000250"), (-1, "-1-999999"), (-2_000_000, "-2")] {
            assert_eq!((member(time).as_str(), member_time(spelled)), (spelled, Some(time)));
        }
    }
}
