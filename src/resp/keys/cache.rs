//! Reads records, and keeps copies. One version in Redis says whether any has changed, so a batch costs one call.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::KeyStore;
use super::naming::Naming;
use super::owner::Owner;
use crate::client::StoreError;
use crate::storage::records::{self, Records, Table};
use crate::timeseries::{self, Record};

const MAX_BYTES: usize = 64 << 20;
/// What a copy takes beside its texts.
const ENTRY_BYTES: usize = 400;
/// A cache that fills sooner than this has too many keys in use, and an empty one would do no better.
const MIN_LIFE: Duration = Duration::from_secs(600);
/// This many pages are searched together, so that they do not each wait for Redis in turn.
pub const PAGES_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Cache(RwLock<Option<Copies>>);

struct Copies {
    stamp: Stamp,
    by_owner: HashMap<String, HashMap<String, Arc<Entry>>>,
    bytes: usize,
    since: Instant,
}

/// All that a copy depends on.
#[derive(Clone)]
pub struct Stamp {
    pub naming: Naming,
    pub version: Option<String>,
}

/// A record, with what follows from it under the present settings.
pub struct Entry {
    pub record: Record,
    /// See [`Naming::max_age`].
    pub max_age: i64,
    /// See [`Naming::is_current`].
    pub is_current: bool,
}

impl Stamp {
    fn is_same(&self, other: &Self) -> bool {
        self.version.is_some() && self.version == other.version && self.naming.is_same(&other.naming)
    }
}

impl KeyStore {
    pub(super) async fn stamp(&self, records: Records<'_>) -> Result<Stamp, StoreError> {
        Ok(Stamp { version: records.version().await?, naming: self.naming() })
    }

    /// The entry of each of `names`, which may repeat, as it was at `stamp` or later.
    pub(super) async fn load(
        &self,
        records: Records<'_>,
        stamp: &Stamp,
        owner: &Owner,
        names: &[&str],
    ) -> Result<Vec<Option<Arc<Entry>>>, StoreError> {
        let now = timeseries::now();
        // Another daemon may have renewed the record, which does not change the version.
        let is_usable = |copies: &Copies| copies.stamp.is_same(stamp);
        let mut entries = self.cache.get(owner, names, is_usable, |entry| !entry.record.needs_renewal(now));
        let mut missing = HashMap::<&str, Vec<usize>>::default();
        for place in (0..names.len()).filter(|&place| entries[place].is_none()) {
            missing.entry(names[place]).or_default().push(place);
        }
        let fields = Vec::from_iter(missing.keys().map(|name| owner.field(name)));
        for (places, stored) in missing.values().zip(records.read(Table::Records, &fields).await?) {
            let Some(json) = stored else { continue };
            let record = decode(records, &json)?;
            let max_age = stamp.naming.max_age(&record);
            let entry = Arc::new(Entry { max_age, is_current: stamp.naming.is_current(owner, &record), record });
            self.cache.put(stamp, owner, &entry, json.len());
            places.iter().for_each(|&place| entries[place] = Some(entry.clone()));
        }
        Ok(entries)
    }

    /// Like [`Self::load`], for when Redis cannot be asked. A key that has no copy may still exist.
    pub(super) fn last_copies(&self, owner: &Owner, names: &[&str]) -> Vec<Option<Arc<Entry>>> {
        self.cache.get(owner, names, |_| true, |_| true)
    }
}

impl Cache {
    fn get(
        &self,
        owner: &Owner,
        names: &[&str],
        are_usable: impl Fn(&Copies) -> bool,
        is_usable: impl Fn(&Entry) -> bool,
    ) -> Vec<Option<Arc<Entry>>> {
        let copies = self.0.read();
        let own =
            copies.as_ref().filter(|copies| are_usable(copies)).and_then(|copies| copies.by_owner.get(owner.text()));
        names.iter().map(|&name| own?.get(name).filter(|entry| is_usable(entry)).cloned()).collect()
    }

    fn put(&self, stamp: &Stamp, owner: &Owner, entry: &Arc<Entry>, json_bytes: usize) {
        let mut copies = self.0.write();
        copies.take_if(|old| !old.stamp.is_same(stamp) || (old.bytes >= MAX_BYTES && old.since.elapsed() >= MIN_LIFE));
        let empty = || Copies { stamp: stamp.clone(), by_owner: HashMap::default(), bytes: 0, since: Instant::now() };
        let copies = copies.get_or_insert_with(empty);
        if copies.bytes < MAX_BYTES {
            let own = copies.by_owner.entry(owner.text().into()).or_default();
            if own.insert(entry.record.name.clone(), entry.clone()).is_none() {
                copies.bytes += ENTRY_BYTES + 2 * json_bytes;
            }
        }
    }
}

/// The records of `pages` whose JSON contains any of `needles`, or all if there are none. Each comes with its field.
pub async fn search(
    records: Records<'_>,
    pages: std::ops::Range<usize>,
    needles: &[String],
) -> Result<Vec<(String, Record)>, StoreError> {
    let found = try_join_all(pages.map(|page| records.search(page, needles))).await?;
    found.into_iter().flatten().map(|(field, json)| Ok((field, decode(records, &json)?))).collect()
}

/// All the pages, in groups to give to [`search`].
pub fn page_groups() -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..records::PAGES).step_by(PAGES_AT_ONCE).map(|first| first..first + PAGES_AT_ONCE)
}

pub fn decode(records: Records<'_>, json: &[u8]) -> Result<Record, StoreError> {
    serde_json::from_slice(json).map_err(|cause| StoreError::damaged(&records.all_pages(), cause))
}

pub fn encode(record: &Record) -> Vec<u8> {
    // A record has nothing that JSON cannot hold.
    serde_json::to_vec(record).unwrap_or_default()
}
