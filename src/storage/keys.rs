//! The name of every key. docs/reference/format/keys.md describes them for other readers.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::client::{SLOTS, slot};
use crate::model::time::{self, Bucket, MINUTE, SECOND};
use crate::model::{SHARDS, Series, SeriesId, Shard};

const MAX_KEY_BYTES: usize = 100;
/// In the open layout, a bucket's hash is named like its sorted set, with this suffix.
pub const DETAIL: &str = ":detail";

/// Each shard's hash tag: the smallest number whose slot is in that shard's own 32nd of the slots. Primaries that split
/// the slots evenly then split the shards evenly too.
static TAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let tag = |shard: Shard| {
        let in_range = |tag: &String| usize::from(slot(tag)) * SHARDS / usize::from(SLOTS) == shard.index();
        (0_u32..).map(|number| number.to_string()).find(in_range).unwrap_or_default()
    };
    Shard::all().map(tag).collect()
});

/// Fewer partitions make fewer and larger writes. A Cluster needs one for each shard, to spread them over its nodes.
const UNTAGGED_PARTITIONS: usize = 4;

/// Some shards that share a journal and a manifest. It is known by the first of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Partition(Shard);

impl Partition {
    /// Those of a Cluster, which include those of any other store.
    pub fn all() -> impl Iterator<Item = Self> {
        Shard::all().map(Self)
    }

    pub fn index(self) -> usize {
        self.0.index()
    }

    pub fn first_shard(self) -> Shard {
        self.0
    }
}

pub struct Keys {
    prefix: String,
    /// What the keys of each shard start with.
    heads: Vec<String>,
    /// Whether a shard's keys carry its hash tag, as a Cluster needs.
    pub tagged: bool,
}

impl Keys {
    pub fn new(prefix: &str, tagged: bool) -> Self {
        let head = |shard| if tagged { format!("{prefix}:{{{}}}:", Self::tag(shard)) } else { format!("{prefix}:") };
        Self { prefix: prefix.into(), heads: Shard::all().map(head).collect(), tagged }
    }

    pub fn tag(shard: Shard) -> &'static str {
        &TAGS[shard.index()]
    }

    /// What the keys of a shard start with.
    pub fn head(&self, shard: Shard) -> &str {
        &self.heads[shard.index()]
    }

    pub fn meta(&self) -> String {
        format!("{}:meta", self.prefix)
    }

    pub fn daemons(&self) -> String {
        format!("{}:daemons", self.prefix)
    }

    pub fn losses(&self) -> String {
        format!("{}:lost", self.prefix)
    }

    pub fn metadata(&self, day: Bucket) -> String {
        format!("{}:metadata:{day}", self.prefix)
    }

    /// The stream of a day's events. It has no hash tag, so that its readers find it under one name everywhere.
    pub fn events(&self, day: Bucket) -> String {
        format!("{}:ev:{day}", self.prefix)
    }

    /// On a Cluster, its hash tag is the whole name of the day's stream, which puts both keys in one slot.
    pub fn event_index(&self, day: Bucket) -> String {
        let tag = if self.tagged { format!(":{{{}}}", self.events(day)) } else { String::new() };
        format!("{}:index-ev:{day}{tag}", self.prefix)
    }

    /// A code, a session or a count of wrong codes. All are in the first shard.
    pub fn of_sign_in(&self, kind: &str, name: impl Display) -> String {
        format!("{}{kind}:{name}", self.head(Shard::FIRST))
    }

    pub fn partitions(&self) -> impl Iterator<Item = Partition> + use<> {
        Partition::all().take(self.partition_count())
    }

    pub fn partition_count(&self) -> usize {
        if self.tagged { SHARDS } else { UNTAGGED_PARTITIONS }
    }

    #[inline]
    pub fn partition_of(&self, shard: Shard) -> Partition {
        Partition(if self.tagged { shard } else { shard.modulo(UNTAGGED_PARTITIONS) })
    }

    pub fn shards_of(&self, partition: Partition) -> impl Iterator<Item = Shard> + use<> {
        Shard::all().skip(partition.index()).step_by(self.partition_count())
    }

    pub fn manifest(&self, partition: Partition) -> String {
        self.of_partition(partition, "manifest")
    }

    pub fn journal(&self, partition: Partition) -> String {
        self.of_partition(partition, "journal")
    }

    pub fn sealed_journal(&self, partition: Partition, sequence: u64) -> String {
        self.of_partition(partition, format_args!("sealed:{sequence}"))
    }

    pub fn slice(&self, partition: Partition, segment: u64, number: u64) -> String {
        self.of_partition(partition, format_args!("seg:{segment:016x}:{number}"))
    }

    pub fn of_partition(&self, partition: Partition, rest: impl Display) -> String {
        self.of_shard(partition.0, "v2", rest)
    }

    /// A key of the index for the month of `day`. Of those, store format 2 has only the hash of names, which is `s`.
    pub fn of_month(&self, shard: Shard, day: Bucket, name: &str) -> String {
        let date = day.date();
        self.of_shard(shard, "ix", format_args!("{:04}{:02}:{name}", date.year(), date.month()))
    }

    pub fn without_prefix<'a>(&self, key: &'a str) -> Option<&'a str> {
        key.strip_prefix(&self.prefix)?.strip_prefix(':')
    }

    /// The part of `key` after the prefix and any hash tag.
    pub fn without_head<'a>(&self, key: &'a str) -> Option<&'a str> {
        self.heads.iter().find_map(|head| key.strip_prefix(head))
    }

    /// A SCAN pattern for the keys of one kind, in all shards.
    pub fn all_of_kind(&self, kind: &str) -> String {
        format!("{}:{}{kind}:*", self.prefix, if self.tagged { "{*}:" } else { "" })
    }

    /// A key of which each shard has its own.
    pub fn of_shard(&self, shard: Shard, kind: &str, rest: impl Display) -> String {
        format!("{}{kind}:{}:{rest}", self.heads[shard.index()], shard.index())
    }

    /// The sorted set of one series and bucket in the open layout.
    pub fn open_bucket(&self, id: SeriesId, series: &str, bucket: &str) -> String {
        let mut key = String::with_capacity(MAX_KEY_BYTES);
        self.put_open_bucket(&mut key, id, series, bucket);
        key
    }

    /// Appends the name that [`Keys::open_bucket`] returns to `out`, to spare the write path an allocation.
    pub fn put_open_bucket(&self, out: &mut String, id: SeriesId, series: &str, bucket: &str) {
        let head = &self.heads[id.shard().index()];
        let (metric, labels) = Series::split(series);
        let labels = labels.strip_prefix("host=").filter(|host| !host.contains(',')).unwrap_or(labels);
        let room = MAX_KEY_BYTES - head.len() - "ms:::".len() - bucket.len() - DETAIL.len();
        // The metric may take half of the room, and whatever the labels leave.
        let metric = cut(metric, (room / 2).max(room.saturating_sub(labels.len())));
        let labels = cut(labels, room - metric.len());
        out.extend([head, "ms:", &metric, ":", &labels, ":", bucket]);
    }
}

/// Shortens `part` to `room` bytes if it is longer. A hash of the whole then keeps the result unique.
fn cut(part: &str, room: usize) -> Cow<'_, str> {
    if part.len() <= room {
        return part.into();
    }
    let hash = URL_SAFE_NO_PAD.encode(&Sha256::digest(part)[..16]);
    format!("{}~{hash}", &part[..part.floor_char_boundary(room - 1 - hash.len())]).into()
}

/// When a series' keys for a bucket expire, in Unix seconds.
///
/// Each key gets half an hour of slack, in case Redis's clock is ahead. The series are then spread over the next half
/// hour, so that Redis does not free a whole day at once.
pub fn expiry(id: SeriesId, bucket: Bucket, retention: i64) -> i64 {
    let half_hour = 30 * MINUTE / SECOND;
    let spread = (id.bits() % half_hour as u64) as i64;
    bucket.end().saturating_add(retention) / SECOND + half_hour + spread
}

/// When a segment's retention ends, in Unix seconds. It is in the middle of the times that [`expiry`] gives.
pub fn segment_expiry(bucket: Bucket, retention: i64) -> i64 {
    last_expiry(bucket, retention) - 15 * MINUTE / SECOND
}

/// A time, in Unix seconds, after the [`expiry`] of every series in the bucket.
pub fn last_expiry(bucket: Bucket, retention: i64) -> i64 {
    bucket.end().saturating_add(retention).saturating_add(time::HOUR) / SECOND
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Label;
    use crate::testing::{any_series, seeded};

    fn any_length_series() -> impl Strategy<Value = Series> {
        (any_series(), 1..30_usize, 1..30_usize).prop_map(|((metric, labels), long_metric, long_values)| {
            let mut labels: Vec<Label> = labels.iter().map(|(k, v)| (k.into(), v.repeat(long_values).into())).collect();
            Series::new(&metric.repeat(long_metric), &mut labels).unwrap()
        })
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn no_series_shares_or_forges_a_key(
            all in prop::collection::btree_set(any_length_series(), 50),
            prefix in "ts|[a-z]{24}",
            tagged in any::<bool>(),
        ) {
            let keys = Keys::new(&prefix, tagged);
            let mut seen = std::collections::HashSet::new();
            for series in all {
                let key = keys.open_bucket(series.id(), series.text(), "2024061209");
                let own = key.strip_prefix(&keys.heads[series.id().shard().index()]).unwrap();
                prop_assert!(key.len() + DETAIL.len() <= MAX_KEY_BYTES);
                prop_assert_eq!(own.matches(':').count(), 3);
                prop_assert!(!own.contains(['{', '}', ' ', '\n']), "{}", own);
                prop_assert!(seen.insert(own.to_owned()));
            }
        }
    }

    #[test]
    fn tags_are_as_documented() {
        assert_eq!(slot("123456789"), 0x31c3);
        let documented = include_str!("../../docs/reference/format/keys.md");
        assert!(documented.contains(&TAGS.join(" ")), "{}", TAGS.join(" "));
    }
}
