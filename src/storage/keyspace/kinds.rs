//! Tells from a key's name what it is.

use crate::config::Span;
use crate::model::time::{Bucket, HOUR, Width};
use crate::model::{SeriesId, Shard};
use crate::storage::keys::Keys;

/// Stands for raw points where the step of a tier is expected.
pub const RAW_STEP: i64 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind<'a> {
    Meta,
    /// `series` is the `<metric>:<labels>` of its name.
    Open {
        series: &'a str,
        bucket: Bucket,
        detail: bool,
    },
    /// The open layout's series of one shard and month.
    Names {
        shard: Shard,
        first_day: Bucket,
    },
    Manifest,
    /// A journal, open or sealed.
    Journal,
    Slice {
        segment: u64,
    },
    /// Points of store format 1.
    OldPile {
        id: SeriesId,
        bucket: Bucket,
    },
    OldRollup {
        id: SeriesId,
        step: i64,
        day: Bucket,
    },
    OldJournal,
    /// Part of format 1's index, or of its records of pending work.
    OldRecord,
    Lease,
    Quota,
    ActiveSeries,
    ActiveCounts,
    OtlpOwners,
    /// A page of the records of RedisTimeSeries keys, or of their newest samples.
    RecordsPage,
    /// The version of those records, or the epoch of those samples.
    RecordsVersion,
    /// A cached query reply, or a claim to be computing one.
    Cached,
    CacheSizes,
    /// The daemons that are running.
    Daemons,
    /// The times of which Redis has lost points.
    Losses,
    /// A day's types and help texts of metrics.
    Metadata,
    /// A day's stream of events, or its index.
    Events {
        day: Bucket,
        index: bool,
    },
    /// A one-time code for signing in.
    Code,
    Session,
    /// A count of wrong codes.
    Guesses,
    /// A count of confirmed writes.
    Confirmed,
    Probe,
    /// A key under the prefix that this version does not make. It is never changed.
    Unknown,
}

impl<'a> Kind<'a> {
    pub fn of(keys: &Keys, key: &'a [u8]) -> Self {
        let Ok(key) = str::from_utf8(key) else { return Self::Unknown };
        // The keys that belong to no shard have no hash tag.
        match keys.without_prefix(key) {
            Some("meta") => Self::Meta,
            Some("daemons") => Self::Daemons,
            Some("lost") => Self::Losses,
            Some(name) if name.strip_prefix("metadata:").and_then(bucket).is_some() => Self::Metadata,
            Some(name) if name.starts_with("ev:") || name.starts_with("index-ev:") => {
                Self::of_events(keys, key, name).unwrap_or(Self::Unknown)
            }
            _ => keys.without_head(key).and_then(Self::parse).unwrap_or(Self::Unknown),
        }
    }

    /// `name` is `key` without the prefix.
    fn of_events(keys: &Keys, key: &str, name: &str) -> Option<Self> {
        let day = Bucket::parse_day(name.split(':').nth(1)?)?;
        let index = key == keys.event_index(day);
        (index || key == keys.events(day)).then_some(Self::Events { day, index })
    }

    fn parse(name: &'a str) -> Option<Self> {
        let id = |text: &str| SeriesId::parse(text.as_bytes());
        let shard = |text: &str| Shard::all().nth(text.parse().ok()?);
        let if_shard = |text: &str, kind: Self| shard(text).map(|_| kind);
        // A pile's name may end with the number of one of its parts.
        let is_pile_suffix = |rest: &[&str]| match rest {
            [] => true,
            [number] => number.parse::<u32>().is_ok(),
            _ => false,
        };
        Some(match name.split(':').collect::<Vec<_>>()[..] {
            ["ms", metric, labels, name_of_bucket, ref rest @ ..] if matches!(rest, [] | ["detail"]) => Self::Open {
                series: &name["ms:".len()..][..metric.len() + 1 + labels.len()],
                bucket: bucket(name_of_bucket)?,
                detail: !rest.is_empty(),
            },
            ["ix", number, month, "s"] => {
                Self::Names { shard: shard(number)?, first_day: Bucket::parse_day(&format!("{month}01"))? }
            }
            ["v2", number, "manifest"] => if_shard(number, Self::Manifest)?,
            ["v2", number, "journal"] | ["v2", number, "sealed", _] => if_shard(number, Self::Journal)?,
            ["v2", _, "seg", segment, _] => Self::Slice { segment: u64::from_str_radix(segment, 16).ok()? },
            ["p", series, name, ref rest @ ..] if is_pile_suffix(rest) => {
                Self::OldPile { id: id(series)?, bucket: bucket(name)? }
            }
            ["r", step, series, day, ref rest @ ..] if is_pile_suffix(rest) => {
                Self::OldRollup { id: id(series)?, step: step.parse::<Span>().ok()?.nanos(), day: bucket(day)? }
            }
            ["journal", number, "blocks"] => if_shard(number, Self::OldJournal)?,
            ["ix", number, _, name] if matches!(name.trim_end_matches(char::is_numeric), "f" | "t") => {
                if_shard(number, Self::OldRecord)?
            }
            ["todo" | "doing" | "archive", number, name]
                if matches!(name, "days" | "passes") || bucket(name).is_some() =>
            {
                if_shard(number, Self::OldRecord)?
            }
            ["lease", number, ..] => if_shard(number, Self::Lease)?,
            ["quota", number, _, _] => if_shard(number, Self::Quota)?,
            ["active", "0", _, _, name] if name.starts_with('s') => Self::ActiveSeries,
            ["active", "0", _, _, name] if name.starts_with('m') => Self::ActiveCounts,
            ["otlp", number, _] => if_shard(number, Self::OtlpOwners)?,
            ["rts", "0", "records" | "newest", _] => Self::RecordsPage,
            ["rts", "0", "version" | "epoch"] => Self::RecordsVersion,
            ["cache", number, "sizes"] => if_shard(number, Self::CacheSizes)?,
            ["cache", number, _] | ["cache", number, _, "claim"] => if_shard(number, Self::Cached)?,
            ["code", _] => Self::Code,
            ["session", _] => Self::Session,
            ["guesses", _] => Self::Guesses,
            ["confirmed", number, _] => if_shard(number, Self::Confirmed)?,
            ["probe", number, ""] => if_shard(number, Self::Probe)?,
            _ => return None,
        })
    }

    /// The type that the key should have, as TYPE names it. `None` for a key that this version does not make.
    pub fn redis_type(self) -> Option<&'static str> {
        Some(match self {
            Self::Open { detail: true, .. }
            | Self::Names { .. }
            | Self::Manifest
            | Self::Quota
            | Self::ActiveCounts
            | Self::Daemons
            | Self::Losses
            | Self::Metadata
            | Self::RecordsPage
            | Self::OtlpOwners => "hash",
            Self::Open { .. } | Self::CacheSizes => "zset",
            Self::Meta | Self::Slice { .. } | Self::Lease | Self::Cached | Self::Confirmed | Self::Probe => "string",
            Self::Code | Self::Session | Self::Guesses | Self::RecordsVersion => "string",
            Self::Events { index: false, .. } => "stream",
            Self::Events { index: true, .. } => "zset",
            Self::Journal => "list",
            Self::ActiveSeries => "set",
            Self::OldPile { .. } | Self::OldRollup { .. } | Self::OldJournal | Self::OldRecord | Self::Unknown => {
                return None;
            }
        })
    }

    /// For a key of one series' points or windows: its bucket, and the step of its tier or [`RAW_STEP`].
    pub fn data(self) -> Option<(Bucket, i64)> {
        match self {
            Self::Open { bucket, .. } | Self::OldPile { bucket, .. } => Some((bucket, RAW_STEP)),
            Self::OldRollup { day, step, .. } => Some((day, step)),
            _ => None,
        }
    }

    pub fn is_of_format_1(self) -> bool {
        matches!(self, Self::OldPile { .. } | Self::OldRollup { .. } | Self::OldJournal | Self::OldRecord)
    }

    /// Whether the key's expiry must be moved when a retention is raised. A segment's follows its manifest instead.
    pub fn follows_retention(self) -> bool {
        matches!(self, Self::Open { .. } | Self::Names { .. } | Self::Journal | Self::Losses | Self::OtlpOwners)
            || matches!(self, Self::Events { .. } | Self::RecordsPage | Self::RecordsVersion)
    }
}

/// Parses the name of a day or an hour, spelled exactly as tidegate spells it.
fn bucket(name: &str) -> Option<Bucket> {
    let (day, hour) = name.split_at_checked("YYYYMMDD".len())?;
    let day = Bucket::parse_day(day)?;
    let bucket = match hour {
        "" => day,
        _ => Width::Hour.bucket(day.start.checked_add(i64::from(hour.parse::<u8>().ok()?) * HOUR)?),
    };
    (bucket.to_string() == name).then_some(bucket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_tidegate_makes_are_known() {
        let known = |tagged, key: &str| Kind::of(&Keys::new("ts", tagged), key.as_bytes()) != Kind::Unknown;
        assert!(known(false, "ts:ms:cpu::2024061223:detail") && known(true, "ts:{113}:ms:cpu:a:20240612"));
        for key in ["ts:daemons", "ts:lost", "ts:{113}:confirmed:1:all", "ts:{113}:probe:1:"] {
            assert!(known(true, key), "{key}");
        }
        assert!(!known(true, "ts:ms:cpu:a:20240612") && !known(true, "ts:{7}:ms:cpu:a:20240612"));
        for key in
            ["ts:ms:cpu:a:2024061224", "ts:ms:cpu:a:20241312", "ts:ms:ms:cpu:a:20240612", "ts:b:meta", "ts2:meta"]
        {
            assert!(!known(false, key), "{key}");
        }
    }
}
