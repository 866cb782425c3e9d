//! One walk over all keys, and what it finds.

use std::collections::BTreeSet;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use redis::pipe;

use super::catalog::Contents;
use super::expiry_rules::{Verdict, judge};
use super::growth::Growth;
use super::unlisted::Buckets;
use super::{Inspector, Key};
use crate::client::{NodeHandle, StoreError};
use crate::model::Series;
use crate::model::time::Bucket;
use crate::storage::compaction::schedule::RollUp;
use crate::storage::keyspace::expiry::Expiry;
use crate::storage::keyspace::kinds::Kind;

const MAX_EXAMPLES: usize = 5;
const BUCKETS_AT_ONCE: usize = 16;

/// Keys with one kind of problem.
#[derive(Default)]
pub struct Offenders {
    pub keys: u64,
    pub bytes: u64,
    pub examples: Vec<String>,
}

#[derive(Default)]
pub struct Survey {
    pub keys: u64,
    /// `None` if Redis refuses MEMORY USAGE. All other counts of bytes are then 0.
    pub bytes: Option<u64>,
    pub without_expiry: Offenders,
    pub disagreeing: Offenders,
    pub wrong_type: Offenders,
    pub unknown: Offenders,
    /// The keys that are larger than [`Survey::BIG`].
    pub big: Offenders,
    /// Those of the big keys that are also larger than [`Survey::HUGE`].
    pub huge: Offenders,
    /// Keys that would expire too soon, judged by [`Inspector::wanted_policy`].
    pub too_short: Offenders,
    /// Keys that would expire too late, judged likewise.
    pub too_long: Offenders,
    /// Keys that should be gone already, judged likewise.
    pub outlived: Offenders,
    /// Blocks in journals.
    pub unfolded: u64,
    /// Segments and journals that are missing or damaged.
    pub lost: Offenders,
    /// Buckets of the open layout that no listing names.
    pub unlisted: Offenders,
    /// Keys of store format 1.
    pub old: Offenders,
    pub backlog: Backlog,
    /// The number of series and the bytes of each metric, by its name.
    pub metrics: HashMap<String, (u64, u64)>,
    /// By the node's address.
    pub growth: HashMap<String, Growth>,
}

/// The rollups that are due.
#[derive(Default)]
pub struct Backlog {
    pub days: BTreeSet<Bucket>,
    /// Those of the days whose samples are past their retention.
    pub overdue_days: BTreeSet<Bucket>,
    /// Since when the oldest has been due.
    pub since: Option<i64>,
}

impl Backlog {
    pub(super) fn add(&mut self, plan: &RollUp, due: i64) {
        self.days.insert(plan.day);
        self.overdue_days.extend(plan.is_overdue.then_some(plan.day));
        self.since = Some(self.since.map_or(due, |since| since.min(due)));
    }
}

impl Offenders {
    fn add(&mut self, key: &Key, remark: impl FnOnce() -> String) {
        self.add_keys(1, key.bytes.unwrap_or(0), || key.printable_name() + &remark());
    }

    pub(super) fn add_keys(&mut self, keys: u64, bytes: u64, example: impl FnOnce() -> String) {
        self.keys += keys;
        self.bytes += bytes;
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(example());
        }
    }
}

impl Inspector {
    /// If `thorough`, every member of each bucket in the open layout is compared, and not only the newest. So is
    /// every page of each segment, with its checksum.
    pub async fn survey(&self, thorough: bool) -> Result<Survey, StoreError> {
        let Contents { catalog, bytes } = self.contents().await?;
        let rules = self.expiry_rules(self.wanted_policy()).await?;
        let mut survey = Survey { bytes: Some(0), ..Survey::default() };
        for (name, series) in &catalog.metrics {
            survey.metrics.insert(Series::unescape(name).into(), (*series, bytes.get(name).copied().unwrap_or(0)));
        }
        let mut buckets = Buckets::default();
        self.walk("*", async |node, keys| {
            for (key, members) in keys.iter().zip(count_members(node, keys).await?) {
                survey.add_key(key, members, rules.expiry(&self.connection, &catalog, key.kind));
                buckets.extend(self.bucket_to_list(key, &catalog));
                survey.growth.entry(node.address().into()).or_default().add_key(key);
                if let Some(metric) = catalog.metric_of(key.kind) {
                    let (_, bytes) = survey.metrics.entry(Series::unescape(metric).into()).or_default();
                    *bytes += key.bytes.unwrap_or(0);
                }
            }
            for keys in keys.chunks(BUCKETS_AT_ONCE) {
                let checks = try_join_all(keys.iter().map(|key| self.disagrees(node, key, thorough))).await?;
                for (key, disagrees) in keys.iter().zip(checks) {
                    if disagrees {
                        survey.disagreeing.add(key, String::new);
                    }
                }
            }
            Ok(())
        })
        .await?;
        Box::pin(self.survey_segments(&mut survey, &rules, thorough)).await?;
        self.keep_unlisted(&mut buckets).await?;
        for &(id, bucket) in &buckets {
            let metric = catalog.metric(id).map(|metric| format!(" of {metric}")).unwrap_or_default();
            survey.unlisted.add_keys(1, 0, || format!("a bucket{metric} for {bucket}"));
        }
        Ok(survey)
    }
}

async fn count_members(node: NodeHandle<'_>, keys: &[Key<'_>]) -> Result<Vec<u64>, StoreError> {
    let mut counting = pipe();
    for key in keys {
        let command = match key.redis_type {
            "hash" => "HLEN",
            "zset" => "ZCARD",
            "set" => "SCARD",
            "list" => "LLEN",
            "stream" => "XLEN",
            // Any other key counts as one member.
            _ => "EXISTS",
        };
        counting.cmd(command).arg(key.name);
    }
    if keys.is_empty() { Ok(Vec::new()) } else { node.pipeline("", &counting).await }
}

impl Survey {
    /// Thresholds for the members and the bytes of a key. Large keys matter because Redis frees, moves and replicates a
    /// key in one piece, and does nothing else meanwhile.
    pub const BIG: (u64, u64) = (10_000, 4 << 20);
    pub const HUGE: (u64, u64) = (50_000, 16 << 20);

    fn add_key(&mut self, key: &Key, members: u64, expiry: Option<Expiry>) {
        self.keys += 1;
        self.bytes = self.bytes.zip(key.bytes).map(|(all, own)| all + own);
        match key.kind.redis_type() {
            None if key.kind.is_of_format_1() => self.old.add(key, String::new),
            None => self.unknown.add(key, String::new),
            Some(expected) if expected != key.redis_type => {
                self.wrong_type.add(key, || format!(" is a {}, not a {expected}", key.redis_type));
            }
            Some(_) => match expiry.map(|expiry| judge(&expiry, key.expires)) {
                Some(Verdict::TooShort) => self.too_short.add(key, String::new),
                Some(Verdict::TooLong) => self.too_long.add(key, String::new),
                Some(Verdict::Outlived) => self.outlived.add(key, String::new),
                _ => {}
            },
        }
        if key.expires.is_none() && key.kind != Kind::Meta {
            self.without_expiry.add(key, String::new);
        }
        // A journal's size is no problem, because it is soon folded, and freed in the background.
        if key.kind == Kind::Journal {
            self.unfolded += members;
            return;
        }
        // A day's events are one stream, however many there are. They are read and written in small parts.
        if matches!(key.kind, Kind::Events { .. }) {
            return;
        }
        let bytes = key.bytes.unwrap_or(0);
        for (offenders, (max_members, max_bytes)) in [(&mut self.big, Self::BIG), (&mut self.huge, Self::HUGE)] {
            if members > max_members || bytes > max_bytes {
                offenders.add(key, || format!(" has {members} members in {} KiB", bytes >> 10));
            }
        }
    }
}
