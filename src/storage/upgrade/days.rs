//! Converts one day's piles, rollups and index entries. The open layout's buckets stay as they are, and are listed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use redis::cmd;

use super::old_keys::{self, Pile};
use crate::client::{Purpose, StoreError, TransientKind};
use crate::codec::format1::rollup;
use crate::codec::segment::{Content, Header};
use crate::model::time::{self, Bucket, DAY, HOUR, SECOND, Width};
use crate::model::{Columns, Series, Shard, Value};
use crate::storage::compaction::{Rank, Staging, lifetime};
use crate::storage::connection::StoreConnection;
use crate::storage::keys::Partition;
use crate::storage::keyspace::kinds::Kind;
use crate::storage::keyspace::scan::Scan;
use crate::storage::open::names::{self, Entries};
use crate::storage::segments::{Change, SegmentWriter};

/// Series are converted in groups whose texts have about this many bytes.
const GROUP_BYTES: usize = 1 << 20;
const PILES_PER_READ: usize = 48;

/// What format 1's keys say there is to convert.
#[derive(Default)]
pub struct Listed {
    /// The shards that have series on each day.
    pub days: BTreeMap<Bucket, BTreeSet<Shard>>,
    /// The steps of the tiers that have any key.
    pub steps: BTreeSet<i64>,
}

pub async fn listed_days(connection: &StoreConnection) -> Result<Listed, StoreError> {
    let mut listed = Listed::default();
    let mut months = BTreeSet::new();
    for node in connection.primaries() {
        let mut scan = Scan::new(connection, node, "*");
        while let Some(keys) = scan.next().await? {
            for key in &keys {
                match Kind::of(&connection.keys, key) {
                    Kind::Names { shard, first_day } => _ = months.insert((shard, first_day)),
                    Kind::OldRollup { step, .. } => _ = listed.steps.insert(step),
                    _ => {}
                }
            }
        }
    }
    for (shard, first_day) in months {
        let mut days = 0;
        let mut entries = Entries::new(connection, shard, first_day);
        while let Some(page) = entries.next().await? {
            days = page.iter().fold(days, |days, entry| days | entry.days);
        }
        for number in (0..31).filter(|number| days >> number & 1 == 1) {
            listed.days.entry(Width::Day.bucket(first_day.start + number * DAY)).or_default().insert(shard);
        }
    }
    Ok(listed)
}

/// Returns the errors of the keys that could not be read. Those are left as they are.
pub async fn convert_day(
    connection: &StoreConnection,
    listed: &Listed,
    day: Bucket,
    rank: Rank,
) -> Result<Vec<StoreError>, StoreError> {
    let mut errors = Vec::new();
    for partition in connection.keys.partitions() {
        let mut conversion = Conversion { connection, partition, day, steps: &listed.steps, rank, errors: &mut errors };
        let mut group = BTreeSet::new();
        let mut bytes = 0;
        for shard in connection.keys.shards_of(partition).filter(|shard| listed.days[&day].contains(shard)) {
            let mut entries = Entries::new(connection, shard, day);
            while let Some(page) = entries.next().await? {
                for entry in page.into_iter().filter(|entry| entry.days & names::bit_of(day) != 0) {
                    bytes += entry.series.text().len();
                    group.insert(entry.series);
                }
                if bytes > GROUP_BYTES {
                    conversion.convert(&Vec::from_iter(std::mem::take(&mut group))).await?;
                    bytes = 0;
                }
            }
        }
        conversion.convert(&Vec::from_iter(group)).await?;
    }
    Ok(errors)
}

struct Conversion<'a> {
    connection: &'a StoreConnection,
    partition: Partition,
    day: Bucket,
    steps: &'a BTreeSet<i64>,
    rank: Rank,
    errors: &'a mut Vec<StoreError>,
}

impl Conversion<'_> {
    /// `group` is sorted.
    async fn convert(&mut self, group: &[Series]) -> Result<(), StoreError> {
        if group.is_empty() {
            return Ok(());
        }
        for &step in self.steps {
            self.convert_rollups(group, step).await?;
        }
        if self.connection.store.is_packed() { self.convert_piles(group).await } else { self.list_buckets(group).await }
    }

    async fn convert_piles(&mut self, group: &[Series]) -> Result<(), StoreError> {
        let connection = self.connection;
        let node = connection.on_partition(self.partition);
        let mut staging = Staging::new(connection, self.partition, Content::Samples, self.rank);
        let mut converted = Vec::new();
        for bucket in connection.store.config().storage.bucket.buckets(&self.day.range()) {
            for some in group.chunks(PILES_PER_READ) {
                let keys = some.iter().map(|series| old_keys::pile(&connection.keys, series.id(), bucket)).collect();
                for (series, pile) in some.iter().zip(Pile::read_all(node, keys).await?) {
                    let Some(pile) = pile else { continue };
                    let staged =
                        pile.visit(&mut async |columns| staging.add(series, bucket, columns, pile.expiry).await).await;
                    self.note_converted(&pile, staged, &mut converted)?;
                }
            }
        }
        staging.flush().await?;
        old_keys::delete(node, &mut converted).await
    }

    async fn convert_rollups(&mut self, group: &[Series], step: i64) -> Result<(), StoreError> {
        let change = Change::new(self.connection, self.partition);
        let mut converted = Vec::new();
        let prepared = self.write_rollups(&change, group, step, &mut converted).await;
        if converted.is_empty() {
            return prepared;
        }
        if !change.commit_unless_failed(prepared).await? {
            return Err(StoreError::transient(TransientKind::Refused, "Redis has lost a segment as it was written"));
        }
        old_keys::delete(self.connection.on_partition(self.partition), &mut converted).await
    }

    async fn write_rollups(
        &mut self,
        change: &Change<'_>,
        group: &[Series],
        step: i64,
        converted: &mut Vec<String>,
    ) -> Result<(), StoreError> {
        let Self { connection, day, .. } = *self;
        let content = Content::Windows(step);
        let mut until = lifetime::until(&connection.store.policy(), content, day).unwrap_or(0);
        let mut writer = SegmentWriter::new(change, Purpose::Reclaim);
        for some in group.chunks(PILES_PER_READ) {
            let keys = some.iter().map(|series| old_keys::rollup(&connection.keys, series.id(), step, day)).collect();
            for (series, pile) in some.iter().zip(Pile::read_all(connection.on_partition(self.partition), keys).await?)
            {
                let Some(pile) = pile else { continue };
                until = until.max(pile.expiry);
                let added = add_rollup(&mut writer, series, &pile, step).await;
                self.note_converted(&pile, added, converted)?;
            }
        }
        if converted.is_empty() {
            return Ok(());
        }
        // With the lowest sequence number, these windows are made anew wherever their raw points remain.
        let header = Header::new(content, day, 0, until);
        writer.finish(header, until).await
    }

    fn note_converted(
        &mut self,
        pile: &Pile,
        outcome: Result<(), StoreError>,
        converted: &mut Vec<String>,
    ) -> Result<(), StoreError> {
        match outcome {
            Ok(()) => converted.extend(pile.keys()),
            Err(error @ (StoreError::Damaged { .. } | StoreError::WrongType(_))) => self.errors.push(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Lists each series for all hours of the day.
    ///
    /// Format 1 knew the fields of each metric, but not of each series. So each series is listed with them all.
    async fn list_buckets(&mut self, group: &[Series]) -> Result<(), StoreError> {
        let connection = self.connection;
        let policy = connection.store.policy();
        let mut buckets = Vec::from_iter(connection.store.config().storage.bucket.buckets(&self.day.range()));
        buckets.retain(|&bucket| lifetime::until(&policy, Content::Listing, bucket) > Some(time::now() / SECOND));
        if buckets.is_empty() {
            return Ok(());
        }
        let mut staging = Staging::new(connection, self.partition, Content::Listing, self.rank);
        let mut known_fields = BTreeMap::<(&str, Shard), Vec<String>>::new();
        for series in group {
            let key = (Series::split(series.text()).0, series.id().shard());
            let fields = match known_fields.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.fields_of(key.0, key.1).await?),
            };
            for &bucket in &buckets {
                let mut hours = vec![(bucket.start, Value::Bool(true)), (bucket.end() - HOUR, Value::Bool(true))];
                hours.dedup();
                let columns = Columns(fields.iter().map(|field| (field.clone(), hours.clone())).collect());
                staging.add(series, bucket, columns, 0).await?;
            }
        }
        staging.flush().await
    }

    /// The fields of an escaped metric, of which there is at least one.
    async fn fields_of(&self, metric: &str, shard: Shard) -> Result<Vec<String>, StoreError> {
        let key = self.connection.keys.of_month(shard, self.day, "f");
        let mut lookup = cmd("ZRANGEBYLEX");
        lookup.arg(&key).arg(format!("[{metric} ")).arg(format!("({metric}!"));
        let members: Vec<String> = self.connection.on(shard).call(&key, &lookup).await?;
        let names = members.iter().filter_map(|member| member.split_once(' '));
        let fields = Vec::from_iter(names.map(|(_, field)| Series::unescape(field).into_owned()));
        Ok(if fields.is_empty() { vec!["value".into()] } else { fields })
    }
}

async fn add_rollup(
    writer: &mut SegmentWriter<'_>,
    series: &Series,
    pile: &Pile<'_>,
    step: i64,
) -> Result<(), StoreError> {
    let mut columns = Columns::default();
    let mut gather = async |later| {
        columns.append(later);
        Ok(())
    };
    pile.visit(&mut gather).await?;
    columns.sort_and_dedup();
    let windows = rollup::windows(&columns, step).map_err(|damage| StoreError::damaged(series.text(), damage))?;
    for (field, windows) in &windows.0 {
        writer.builder.add_windows(series.text(), field, windows);
        writer.flush().await?;
    }
    Ok(())
}
