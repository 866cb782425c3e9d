//! When each kind of key should expire under a policy.

use std::ops::RangeInclusive;

use super::catalog::Catalog;
use super::kinds::Kind;
use crate::model::SeriesId;
use crate::model::time::{self, Bucket, DAY, HOUR, SECOND};
use crate::storage::connection::StoreConnection;
use crate::storage::open::names;
use crate::storage::policy::Policy;
use crate::storage::{events, keys, records, sessions};

/// When a key should expire, in Unix seconds.
pub struct Expiry {
    /// The expiries that need no repair.
    pub acceptable: RangeInclusive<i64>,
    /// The expiry to give a key whose own is not acceptable.
    pub wanted: i64,
}

impl Kind<'_> {
    /// `None` for a key whose expiry is never to be changed.
    pub fn expiry(self, connection: &StoreConnection, policy: &Policy, catalog: &Catalog) -> Option<Expiry> {
        let config = connection.store.config();
        let now = time::now();
        let hold = policy.longest_hold();
        // For keys that are not the open layout's buckets, any expiry is acceptable here.
        let after = |span: i64| Expiry { acceptable: 0..=i64::MAX, wanted: now.saturating_add(span) / SECOND };
        Some(match self {
            Self::Meta | Self::Unknown => return None,
            Self::OldPile { .. } | Self::OldRollup { .. } | Self::OldJournal | Self::OldRecord => return None,
            Self::Open { bucket, series, .. } => {
                // A key whose full name is unknown gets the longest retention of any rule.
                let series = catalog.series_named(series).filter(|_| policy.has_rules());
                let own_policy = series.map(|series| policy.of_series(series.text()));
                bucket_expiry(own_policy.as_deref().unwrap_or(policy), catalog.series_of(self)?, bucket)
            }
            Self::Names { first_day, .. } => {
                Expiry { acceptable: 0..=i64::MAX, wanted: names::expiry(policy, first_day) }
            }
            Self::Manifest | Self::Journal => after(policy.longest() + hold + 2 * DAY),
            Self::Slice { segment } => match catalog.segment_expiry(segment) {
                Some(wanted) => Expiry { acceptable: 0..=i64::MAX, wanted },
                // It is of a segment that was never committed.
                None => after(HOUR),
            },
            Self::Lease | Self::Cached | Self::CacheSizes | Self::Probe => after(10 * SECOND),
            Self::OtlpOwners => after(policy.longest_raw() + DAY),
            Self::RecordsPage | Self::RecordsVersion => {
                Expiry { acceptable: 0..=i64::MAX, wanted: records::expiry(policy) }
            }
            Self::Daemons => after(HOUR),
            Self::Confirmed => after(DAY),
            Self::Events { day, .. } => {
                let wanted = events::expiry(policy, day);
                Expiry { acceptable: wanted..=wanted, wanted }
            }
            Self::Code => after(time::nanos(sessions::CODE_LIFETIME)),
            Self::Session => after(time::nanos(sessions::MAX_IDLE)),
            Self::Guesses => after(time::nanos(sessions::WRONG_CODE_PERIOD)),
            Self::Metadata => after(2 * DAY),
            Self::Losses => after(policy.longest() + 2 * DAY),
            Self::Quota => after(2 * config.quota.window.nanos()),
            Self::ActiveSeries | Self::ActiveCounts => after(2 * config.quota.series_idle.nanos()),
        })
    }
}

fn bucket_expiry(policy: &Policy, id: SeriesId, bucket: Bucket) -> Expiry {
    let retention = policy.raw_of(bucket);
    let last = keys::last_expiry(bucket, retention);
    // Points that have waited for the archive may last longer.
    let acceptable = last - HOUR / SECOND..=last + policy.longest_hold() / SECOND;
    Expiry { acceptable, wanted: keys::expiry(id, bucket, retention) }
}
