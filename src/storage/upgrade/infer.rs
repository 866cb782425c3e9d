//! Works out the retention of a store that has none on record, from the expiries of its keys.

use std::collections::BTreeMap;

use redis::{cmd, pipe};

use super::old_keys;
use crate::client::{NodeHandle, StoreError};
use crate::codec::format1::block;
use crate::config::{Span, Tier, Tiers};
use crate::model::time::{self, Bucket, MINUTE, SECOND};
use crate::model::{SeriesId, Shard};
use crate::storage::connection::StoreConnection;
use crate::storage::keys;
use crate::storage::keyspace::catalog::Catalog;
use crate::storage::keyspace::kinds::{Kind, RAW_STEP};
use crate::storage::keyspace::scan::Scan;
use crate::storage::open::names::{self, Entries};
use crate::storage::policy::Policy;
use crate::storage::retention::Retention;

/// The keys to sample on each primary. SCAN returns them in no order, so this many include some of every tier and of
/// the newest bucket.
const SAMPLED_KEYS: usize = 20_000;
const BLOCKS_PER_CALL: isize = 16;
const MAX_RETENTION: Span = Span::days(36_525);

/// The retentions that the keys of raw points, or of one tier, were written with.
#[derive(Clone, Copy)]
struct SeenRetentions {
    newest_bucket: Bucket,
    of_newest: i64,
    longest: i64,
    shortest: i64,
}

/// The retentions that were seen, by the tier's step or [`RAW_STEP`].
#[derive(Default)]
struct Sample(BTreeMap<i64, SeenRetentions>);

/// Whether the index lists any series for this month or the last.
pub async fn has_recent_series(connection: &StoreConnection) -> Result<bool, StoreError> {
    old_keys::has_recent_index(connection, "s").await
}

/// The policy that the store's keys were written with. What they do not show is taken from the settings.
pub async fn policy(connection: &StoreConnection) -> Result<Policy, StoreError> {
    let config = connection.store.config();
    let passes = old_keys::archive_passes(&connection.keys, Shard::FIRST);
    let had_archive: bool = connection.on(Shard::FIRST).call(&passes, cmd("EXISTS").arg(&passes)).await?;
    if had_archive && !config.given.archive_url {
        return Err(StoreError::Mismatch(
            "the store was written with an archive, and has no record yet of where that is: \
             start a daemon once with its archive.url, or with archive.url = \"\" if it is no longer used"
                .into(),
        ));
    }

    let mut sample = Sample::default();
    for node in connection.primaries() {
        sample.add_keys(connection, node).await?;
    }
    if !sample.0.contains_key(&RAW_STEP) {
        for shard in Shard::all() {
            sample.add_journal(connection, shard).await?;
        }
    }
    let now = time::now();
    let newest = sample.retention(connection, |seen| seen.of_newest);
    let longest = sample.retention(connection, |seen| seen.longest);
    let mut policy = Policy::inferred(config, newest, longest, now);
    if sample.0.values().any(|seen| seen.shortest < seen.of_newest) {
        policy.raised_at = Some(now);
    }
    if had_archive && let Some(archive) = &mut policy.archive {
        archive.has_unmarked_days = has_archived_series(connection).await?;
    }
    Ok(policy)
}

/// Whether a day that is on record as archived has series, judged by a page of each shard's index.
async fn has_archived_series(connection: &StoreConnection) -> Result<bool, StoreError> {
    for shard in Shard::all() {
        // The field `<day>` counts a day's passes, and `<day>:since` exists while changes wait.
        let key = old_keys::archive_passes(&connection.keys, shard);
        let fields: Vec<String> = connection.on(shard).call(&key, cmd("HKEYS").arg(&key)).await?;
        let is_archived = |day: &Bucket| !fields.contains(&format!("{day}:since"));
        for day in fields.iter().filter_map(|field| Bucket::parse_day(field)).filter(is_archived) {
            let page = Entries::new(connection, shard, day).next().await?.unwrap_or_default();
            if page.iter().any(|entry| entry.days & names::bit_of(day) != 0) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The retention that [`keys::expiry`] must have been given, for a key to expire at `expires`.
fn retention_of_key(name: &[u8], id: SeriesId, bucket: Bucket, expires: i64) -> i64 {
    let is_shortened = name.contains(&b'~');
    if is_shortened {
        // Such a name does not give the series' true id, so the spread of up to half an hour is rounded away.
        let past_bucket = (expires - bucket.end() / SECOND).saturating_mul(SECOND);
        time::floor(past_bucket, 30 * MINUTE) - 30 * MINUTE
    } else {
        (expires - keys::expiry(id, bucket, 0)).saturating_mul(SECOND)
    }
}

impl Sample {
    async fn add_keys(&mut self, connection: &StoreConnection, node: NodeHandle<'_>) -> Result<(), StoreError> {
        let catalog = Catalog::default();
        let mut scan = Scan::new(connection, node, "*");
        let mut sampled = 0;
        while sampled < SAMPLED_KEYS
            && let Some(mut names) = scan.next().await?
        {
            names.retain(|name| Kind::of(&connection.keys, name).data().is_some());
            if names.is_empty() {
                continue;
            }
            sampled += names.len();
            let mut questions = pipe();
            for name in &names {
                questions.cmd("EXPIRETIME").arg(&name[..]);
            }
            let expiries: Vec<i64> = node.pipeline("", &questions).await?;
            for (name, expires) in names.iter().zip(expiries) {
                let kind = Kind::of(&connection.keys, name);
                if expires > 0
                    && let Some((bucket, step)) = kind.data()
                    && let Some(id) = catalog.series_of(kind)
                {
                    self.add(step, bucket, retention_of_key(name, id, bucket, expires));
                }
            }
        }
        Ok(())
    }

    /// A journal expires with the latest bucket that it has points of.
    async fn add_journal(&mut self, connection: &StoreConnection, shard: Shard) -> Result<(), StoreError> {
        let node = connection.on(shard);
        let key = old_keys::journal(&connection.keys, shard);
        let expires: i64 = node.call(&key, cmd("EXPIRETIME").arg(&key)).await?;
        if expires < 0 {
            return Ok(());
        }
        let mut latest = None;
        for first in (0..).step_by(BLOCKS_PER_CALL.unsigned_abs()) {
            let blocks: Vec<Vec<u8>> =
                node.call(&key, cmd("LRANGE").arg((&key, first, first + BLOCKS_PER_CALL - 1))).await?;
            if blocks.is_empty() {
                break;
            }
            for rows in blocks.iter().filter_map(|block| block::decode(block).ok()) {
                latest = latest.max(rows.rows.iter().map(|row| row.time).max());
            }
        }
        if let Some(latest) = latest {
            let bucket = connection.store.config().storage.bucket.bucket(latest);
            self.add(RAW_STEP, bucket, (expires - keys::last_expiry(bucket, 0)).saturating_mul(SECOND));
        }
        Ok(())
    }

    fn add(&mut self, step: i64, bucket: Bucket, retention: i64) {
        let retention = retention.min(MAX_RETENTION.nanos()).max(step).max(SECOND);
        let first =
            SeenRetentions { newest_bucket: bucket, of_newest: retention, longest: retention, shortest: retention };
        let seen = self.0.entry(step).or_insert(first);
        if (bucket.start, retention) > (seen.newest_bucket.start, seen.of_newest) {
            seen.newest_bucket = bucket;
            seen.of_newest = retention;
        }
        seen.longest = seen.longest.max(retention);
        seen.shortest = seen.shortest.min(retention);
    }

    fn retention(&self, connection: &StoreConnection, pick: impl Fn(&SeenRetentions) -> i64) -> Retention {
        let settings = &connection.store.config().retention;
        let raw = self.0.get(&RAW_STEP).map_or(settings.raw, |seen| Span::from_nanos(pick(seen)));
        let tiers =
            Vec::from_iter(self.0.range(RAW_STEP + 1..).map(|(&step, seen)| Tier { step, retention: pick(seen) }));
        let rollups = if tiers.is_empty() { settings.rollups.clone() } else { Tiers::new(tiers) };
        Retention { raw, rollups, archive: None, rules: Vec::new(), events: settings.events }
    }
}
