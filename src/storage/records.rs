//! The records of RedisTimeSeries keys, and the newest sample of each key whose writes depend on it.
//!
//! Both are in hashes, called pages, and a key's name picks its page. Only the holder of the lease [`Work::Records`]
//! changes them. They share that lease's hash tag, so that one script can check it and make all of a round's changes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Script, cmd, pipe};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::StoreConnection;
use super::lease::{Lease, Work};
use super::policy::Policy;
use super::script::script;
use crate::client::{NodeHandle, Purpose, StoreError, TransientKind};
use crate::model::Shard;
use crate::model::time::{self, DAY, SECOND, Width};

static CHANGE: LazyLock<Script> = script!(even_when_full "records_change");
static SEARCH: LazyLock<Script> = script!(even_when_full "records_search");

pub const PAGES: usize = 128;
/// This keeps a page below the size that `doctor` calls big.
pub const RECORDS_PER_PAGE: usize = 8000;
/// A little longer than the lease of a daemon that has died lasts.
const LEASE_WAIT: Duration = Duration::from_millis(3500);
/// A field is a key's name, this character, and then what tells whose key it is.
const OWNER_START: char = '\0';

/// A field of a page, and its value.
pub type Entry = (String, Vec<u8>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Records,
    Newest,
}

/// Changes that are made all together.
#[derive(Default)]
pub struct Changes {
    /// An empty value removes its field.
    entries: BTreeMap<(Table, usize), Vec<Entry>>,
    /// Whether the copies of records that daemons keep may no longer be used.
    pub outdates_copies: bool,
    /// About how much more memory Redis will need.
    added_bytes: usize,
    /// See [`Records::take_epoch`].
    epoch: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Records<'a>(pub &'a StoreConnection);

/// `owner` must not have the character NUL.
pub fn field(name: &str, owner: &str) -> String {
    format!("{name}{OWNER_START}{owner}")
}

/// The name and the owner of which `field` was made.
pub fn split_field(field: &str) -> (&str, &str) {
    field.rsplit_once(OWNER_START).unwrap_or((field, ""))
}

pub fn page_of(name: &str) -> usize {
    (xxh3_64(name.as_bytes()) % PAGES as u64) as usize
}

/// How long a record is kept after its key's last sample: for as long as anything of that sample is.
pub fn lifetime(policy: &Policy) -> i64 {
    policy.longest_of(Width::Day.bucket(time::now()))
}

/// The expiry of a page that is changed now, in Unix seconds. A key in use has its record written once a day.
pub fn expiry(policy: &Policy) -> i64 {
    (time::now() + lifetime(policy) + 3 * DAY) / SECOND
}

fn new_version() -> String {
    format!("{:016x}", rand::random::<u64>())
}

impl Changes {
    pub fn outdating_copies() -> Self {
        Self { outdates_copies: true, ..Self::default() }
    }

    pub fn with_epoch(epoch: u64) -> Self {
        Self { epoch: Some(epoch), ..Self::default() }
    }

    /// Like [`Self::set`], for the record of a new key, which needs room in Redis.
    pub fn add_record(&mut self, field: String, json: Vec<u8>) {
        self.added_bytes += 2 * json.len();
        self.set(Table::Records, field, json);
    }

    pub fn set(&mut self, table: Table, field: String, value: Vec<u8>) {
        let page = page_of(split_field(&field).0);
        self.entries.entry((table, page)).or_default().push((field, value));
    }

    pub fn remove(&mut self, table: Table, field: String) {
        self.set(table, field, Vec::new());
    }
}

impl<'a> Records<'a> {
    /// It changes whenever copies of records become outdated. While it is `None`, no copy can be trusted.
    pub async fn version(self) -> Result<Option<String>, StoreError> {
        let key = self.key("version");
        let stored: Option<String> = self.node().call(&key, &Cmd::get(&key)).await?;
        // A server that has replaced another may lack its latest records.
        Ok(stored.map(|version| format!("{version} {}", self.0.id)))
    }

    /// Changes the version, if there is one. That also makes daemons read the store's policy before their next round.
    pub async fn outdate_copies(self) -> Result<(), StoreError> {
        let key = self.key("version");
        self.node().call(&key, cmd("SET").arg((&key, new_version(), "XX", "KEEPTTL"))).await
    }

    /// Removes the number that says which newest samples can be trusted. The lease's holder puts it back with its changes.
    pub async fn take_epoch(self) -> Result<Option<u64>, StoreError> {
        let key = self.key("epoch");
        self.node().call(&key, &Cmd::get_del(&key)).await
    }

    /// The value of each of `fields`.
    pub async fn read(self, table: Table, fields: &[String]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        let mut places_by_page = BTreeMap::<usize, Vec<usize>>::new();
        for (place, field) in fields.iter().enumerate() {
            places_by_page.entry(page_of(split_field(field).0)).or_default().push(place);
        }
        let mut values = vec![None; fields.len()];
        let Some(&first_page) = places_by_page.keys().next() else { return Ok(values) };
        let mut reads = pipe();
        for (&page, places) in &places_by_page {
            reads.cmd("HMGET").arg(self.page_key(table, page));
            for &place in places {
                reads.arg(&fields[place]);
            }
        }
        let by_page: Vec<Vec<Option<Vec<u8>>>> =
            self.node().pipeline(&self.page_key(table, first_page), &reads).await?;
        for (&place, value) in places_by_page.values().flatten().zip(by_page.into_iter().flatten()) {
            values[place] = value;
        }
        Ok(values)
    }

    /// The page's records that contain any of `needles`, or all if there are none.
    pub async fn search(self, page: usize, needles: &[String]) -> Result<Vec<Entry>, StoreError> {
        let key = self.page_key(Table::Records, page);
        self.node().script(&key, SEARCH.key(&key).arg(needles)).await
    }

    /// How many records each of `pages` has.
    pub async fn count(self, pages: &[usize]) -> Result<Vec<usize>, StoreError> {
        let Some(&first_page) = pages.first() else { return Ok(Vec::new()) };
        let mut counts = pipe();
        for &page in pages {
            counts.hlen(self.page_key(Table::Records, page));
        }
        self.node().pipeline(&self.page_key(Table::Records, first_page), &counts).await
    }

    pub async fn wait_for_lease(self) -> Result<Lease<'a>, StoreError> {
        let busy =
            |_| StoreError::transient(TransientKind::Refused, "another daemon is slow to finish its writes to keys");
        tokio::time::timeout(LEASE_WAIT, Lease::wait_in_turn(self.0, Work::Records)).await.map_err(busy)?
    }

    /// Fails, and changes nothing, if `lease` has run out.
    pub async fn change(self, lease: &Lease<'_>, changes: Changes) -> Result<(), StoreError> {
        let Changes { entries, outdates_copies, added_bytes, epoch } = changes;
        if entries.is_empty() && epoch.is_none() {
            return Ok(());
        }
        let store = &self.0.store;
        let purpose = if added_bytes > 0 { Purpose::Intake } else { Purpose::Reclaim };
        let _room = store.client().memory.reserve(self.node(), added_bytes, purpose).await?;
        let mut script = CHANGE.key(&lease.key);
        script.key(self.key("version")).key(self.key("epoch")).arg(&lease.token).arg(expiry(&store.policy()));
        script.arg(new_version()).arg(outdates_copies).arg(epoch.map(|epoch| epoch.to_string()).unwrap_or_default());
        for (&(table, page), of_page) in &entries {
            script.key(self.page_key(table, page)).arg(of_page.len());
            for (field, value) in of_page {
                script.arg(field).arg(value.as_slice());
            }
        }
        self.node().script::<()>(&self.key("version"), &script).await?;
        self.node().wait_for_replicas().await
    }

    /// A pattern for the keys of all pages of records, to name in an error.
    pub fn all_pages(self) -> String {
        self.key("records:*")
    }

    fn page_key(self, table: Table, page: usize) -> String {
        let name = if table == Table::Records { "records" } else { "newest" };
        self.key(format_args!("{name}:{page}"))
    }

    fn key(self, name: impl Display) -> String {
        self.0.keys.of_shard(Shard::FIRST, "rts", name)
    }

    fn node(self) -> NodeHandle<'a> {
        self.0.on(Shard::FIRST)
    }
}
