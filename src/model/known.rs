//! Remembers the canonical text of each series by the bytes that it was sent as, so that a series is sorted, escaped
//! and checked only once.
//!
//! Every sample passes through here, so the table has no lock. That is possible because entries are only ever added.

use std::fmt;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::SeriesId;

const MAX_BYTES: usize = 48 << 20;
const MAX_ENTRIES: usize = 1 << 19;
/// Entries and slots are allocated this many at a time, as they are needed.
const GROUP_ENTRIES: usize = 1024;
/// Half of the slots stay empty, so that a search soon meets one.
const SLOTS: usize = 2 * MAX_ENTRIES;

/// The ways of sending a series. The same bytes could mean different series in two of them.
#[derive(Clone, Copy)]
pub enum Spelling {
    Line,
    RemoteWriteLabels,
    RemoteWriteSymbols,
    /// The id of a series that is canonical already.
    Id,
    /// Not a series, but the labels that a write gives to each of its own.
    WriteLabels,
}

/// A hash of the bytes that a series was sent as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key([u64; 2]);

#[derive(Debug)]
pub struct Entry {
    key: Key,
    pub id: SeriesId,
    pub text: Box<str>,
}

pub struct KnownSeries {
    seed: u64,
    /// A hash table of entry numbers. Those start at 1, and 0 marks an empty slot.
    slots: Box<[OnceLock<Slots>]>,
    groups: Box<[OnceLock<Group>]>,
    last_number: AtomicUsize,
    bytes: AtomicUsize,
}

type Slots = Box<[AtomicU32]>;
type Group = Box<[OnceLock<Entry>]>;

impl Default for KnownSeries {
    fn default() -> Self {
        Self {
            seed: rand::random(),
            slots: (0..SLOTS / GROUP_ENTRIES).map(|_| OnceLock::new()).collect(),
            groups: (0..MAX_ENTRIES / GROUP_ENTRIES).map(|_| OnceLock::new()).collect(),
            last_number: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
        }
    }
}

impl fmt::Debug for KnownSeries {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("KnownSeries").finish_non_exhaustive()
    }
}

impl KnownSeries {
    /// A full table still finds the series that it has.
    pub fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= MAX_BYTES || self.last_number.load(Ordering::Relaxed) >= MAX_ENTRIES
    }

    #[inline(always)]
    pub fn entry(&self, number: usize) -> Option<&Entry> {
        self.groups.get(number / GROUP_ENTRIES)?.get()?[number % GROUP_ENTRIES].get()
    }

    /// The slots in which `key` may be, in the order of searching.
    #[inline]
    fn slots_for(&self, key: Key) -> impl Iterator<Item = &AtomicU32> {
        let first = key.0[0] as usize % SLOTS;
        let empty = || (0..GROUP_ENTRIES).map(|_| AtomicU32::new(0)).collect();
        let places = (first..SLOTS).chain(0..first);
        places.map(move |place| &self.slots[place / GROUP_ENTRIES].get_or_init(empty)[place % GROUP_ENTRIES])
    }

    fn search(&self, key: Key) -> Option<(usize, &Entry)> {
        let numbers = self.slots_for(key).map(|slot| slot.load(Ordering::Acquire) as usize);
        let mut entries = numbers.map_while(|number| Some((number, self.entry(number)?)));
        entries.find(|(_, entry)| entry.key == key)
    }

    fn add(&self, key: Key, text: &str) -> Option<(usize, &Entry)> {
        if self.is_full() {
            return None;
        }
        let number = self.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        let group = self.groups.get(number / GROUP_ENTRIES)?;
        let group = group.get_or_init(|| (0..GROUP_ENTRIES).map(|_| OnceLock::new()).collect());
        let entry =
            group[number % GROUP_ENTRIES].get_or_init(|| Entry { key, id: SeriesId::of(text), text: text.into() });
        self.bytes.fetch_add(size_of::<OnceLock<Entry>>() + text.len(), Ordering::Relaxed);
        let claim =
            |slot: &AtomicU32| slot.compare_exchange(0, number as u32, Ordering::Release, Ordering::Relaxed).is_ok();
        self.slots_for(key).any(claim);
        Some((number, entry))
    }
}

/// A series in a table. Batches and recent writes keep its number in place of its text.
#[derive(Clone, Copy, Debug)]
pub struct Known<'a> {
    pub table: &'a Arc<KnownSeries>,
    pub number: u32,
    pub entry: &'a Entry,
}

/// One parser's use of the table.
#[derive(Clone, Debug)]
pub struct Lookup<'a> {
    table: &'a Arc<KnownSeries>,
    /// The number of the entry that was last found.
    last_found: usize,
}

impl<'a> Lookup<'a> {
    pub fn new(table: &'a Arc<KnownSeries>) -> Self {
        Self { table, last_found: 0 }
    }

    #[inline(always)]
    pub fn key(&self, spelling: Spelling, bytes: &[u8]) -> Key {
        let hash = xxh3_128_with_seed(bytes, self.table.seed ^ spelling as u64);
        Key([hash as u64, (hash >> 64) as u64])
    }

    /// The key of a series whose entry depends on `context` too.
    #[inline]
    pub fn key_within(&self, context: Key, id: SeriesId) -> Key {
        let mut bytes = [0; 28];
        bytes[..8].copy_from_slice(&context.0[0].to_le_bytes());
        bytes[8..16].copy_from_slice(&context.0[1].to_le_bytes());
        bytes[16..].copy_from_slice(&id.0);
        self.key(Spelling::WriteLabels, &bytes)
    }

    #[inline(always)]
    pub fn find(&mut self, key: Key) -> Option<Known<'a>> {
        // Agents send their series in the same order each time, and the next entry is quicker to reach than a slot.
        let next = self.last_found + 1;
        let (number, entry) = match self.table.entry(next) {
            Some(entry) if entry.key == key => (next, entry),
            _ => self.table.search(key)?,
        };
        self.last_found = number;
        Some(Known { table: self.table, number: number as u32, entry })
    }

    /// `text` is the canonical text of the valid series that was sent as `key`.
    /// `None` if the table is full.
    pub fn remember(&self, key: Key, text: &str) -> Option<Known<'a>> {
        let (number, entry) = self.table.add(key, text)?;
        Some(Known { table: self.table, number: number as u32, entry })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_is_found_in_any_order_and_only_in_its_own_spelling() {
        let table = Arc::default();
        let mut lookup = Lookup::new(&table);
        let texts = Vec::from_iter((0..3000).map(|number| format!("m,n={number}")));
        for text in &texts {
            lookup.remember(lookup.key(Spelling::Line, text.as_bytes()), text);
        }
        for text in texts.iter().chain(texts.iter().rev()) {
            let entry = lookup.find(lookup.key(Spelling::Line, text.as_bytes())).unwrap().entry;
            assert_eq!((&*entry.text, entry.id), (text.as_str(), SeriesId::of(text)));
            assert!(lookup.find(lookup.key(Spelling::RemoteWriteLabels, text.as_bytes())).is_none());
        }
    }

    #[test]
    fn a_full_table_takes_no_more_and_keeps_what_it_has() {
        let table = Arc::default();
        let mut lookup = Lookup::new(&table);
        let text = "m".repeat(MAX_BYTES / 10);
        let keys = Vec::from_iter((0..12).map(|number| lookup.key(Spelling::Line, &[number])));
        for &key in &keys {
            lookup.remember(key, &text);
        }
        assert!(table.is_full());
        assert_eq!(keys.iter().position(|&key| lookup.find(key).is_none()), Some(10));
    }
}
