//! Keeps each primary within `storage.max_memory`, so that it neither evicts keys nor outgrows its machine.
//!
//! Asking Redis before every write would be slow. So a write reserves an estimate of its size, and Redis is asked
//! again once the estimates add up to a small share of the room that was left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::Mutex;
use redis::{InfoDict, cmd};
use tokio::time::Instant;

use super::connections::NodeHandle;
use super::error::{StoreError, TransientKind};
use crate::config::MemoryLimit;

const MAX_READING_AGE: Duration = Duration::from_secs(1);
const MAX_READING_AGE_WHILE_FULL: Duration = Duration::from_millis(100);
/// A daemon writes at most one such share of the free room between two readings. So this many daemons together stay
/// within the limit.
const SHARES_OF_ROOM: u64 = 8;
/// Enough for a few large commands and replies at once.
const USUAL_BUFFER_BYTES: u64 = 4 << 20;

/// What a write is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// New data, which can wait elsewhere.
    Intake,
    /// Rollups, which must be made before their raw points expire. They may use some room above the limit.
    Upkeep,
    /// Data that will replace more than it takes. It is refused only where it would make Redis evict keys.
    Reclaim,
}

/// One primary's memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub used: u64,
    /// Once this much is used, no new data is written.
    pub limit: u64,
    /// No new data and no rollup may take the use above this. It is a little over the limit, and under Redis's capacity.
    ceiling: u64,
    /// The use at which Redis would evict keys, less a margin. `None` if it never does.
    evicts_near: Option<u64>,
}

impl Usage {
    /// `None` if INFO lacks the memory in use, or the capacity of which `setting` is a percentage.
    pub fn from_info(info: &InfoDict, setting: MemoryLimit) -> Option<Self> {
        let positive = |name| info.get::<u64>(name).filter(|&bytes| bytes > 0);
        let capacity = positive("maxmemory").or_else(|| positive("total_system_memory"));
        let limit = setting.bytes(capacity)?;
        let margin = (capacity.unwrap_or(u64::MAX).saturating_sub(limit) / 2).min(limit / 8);
        let may_evict = info.get::<String>("maxmemory_policy").is_none_or(|policy| policy != "noeviction");
        let evicts_near = positive("maxmemory").filter(|_| may_evict).map(|bytes| bytes - room_for_buffers(bytes));
        Some(Self { used: info.get("used_memory")?, limit, ceiling: limit + margin, evicts_near })
    }

    pub fn is_full(self) -> bool {
        self.used >= self.limit
    }

    /// The error for a write that does not fit on the server at `address`.
    pub fn error(self, address: &str) -> StoreError {
        let limit = ByteSize(self.limit);
        let advice = "give it more memory, or shorten retention";
        let cause = format!("{address} has no room within storage.max_memory ({limit}): {advice}");
        StoreError::transient(TransientKind::Full, cause)
    }
}

/// Redis counts commands and replies in transit as used memory. A very small server can spare only a sixth for them.
fn room_for_buffers(maxmemory: u64) -> u64 {
    USUAL_BUFFER_BYTES.clamp(maxmemory / 20, maxmemory / 6)
}

pub struct MemoryBudgets {
    setting: MemoryLimit,
    by_address: Mutex<HashMap<String, Arc<Budget>>>,
}

#[derive(Default)]
struct Budget {
    ledger: Mutex<Ledger>,
    /// Held while INFO is read, so that all the writes that wait share one answer.
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Ledger {
    read_at: Option<Instant>,
    usage: Option<Usage>,
    /// The estimated bytes of the writes that have ended since the reading.
    written: u64,
    /// The estimated bytes of the writes that are under way.
    in_flight: u64,
}

/// Room for one write. Drop it when the write has ended.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
}

impl MemoryBudgets {
    pub fn new(setting: MemoryLimit) -> Self {
        Self { setting, by_address: Mutex::default() }
    }

    /// Reserves room for a write of about `bytes`, or fails if the node is too full for a write of that purpose.
    pub async fn reserve(
        &self,
        node: NodeHandle<'_>,
        bytes: usize,
        purpose: Purpose,
    ) -> Result<Reservation, StoreError> {
        let bytes = bytes as u64;
        let budget = self.budget_of(node);
        let now = Instant::now();
        if budget.ledger.lock().needs_reading(bytes, now) {
            let _reading = budget.reading.lock().await;
            // Another write may have got a new reading while this one waited.
            if budget.ledger.lock().read_at < Some(now) {
                self.read_into(&budget, node).await?;
            }
        }
        let admitted = budget.ledger.lock().admit(bytes, purpose);
        admitted.map_err(|usage| node.record_error(usage.error(node.address())))?;
        Ok(Reservation { budget, bytes })
    }

    /// The node's INFO, which also renews its budget. `None` if the node refuses the command.
    pub async fn read_info(&self, node: NodeHandle<'_>) -> Result<Option<InfoDict>, StoreError> {
        let budget = self.budget_of(node);
        let _reading = budget.reading.lock().await;
        self.read_into(&budget, node).await
    }

    /// The lowest limit among the primaries that had used three quarters of theirs, when each was last read.
    pub fn tight_limit(&self) -> Option<u64> {
        self.usages().into_iter().filter(|usage| usage.used > usage.limit / 4 * 3).map(|usage| usage.limit).min()
    }

    /// Whether any primary has a [`Self::tight_limit`].
    pub fn is_tight(&self) -> bool {
        self.tight_limit().is_some()
    }

    /// Whether a primary had used seven eighths of its limit. The rest is left for current points.
    pub fn is_too_full_for_backfill(&self) -> bool {
        self.usages().into_iter().any(|usage| usage.used > usage.limit / 8 * 7)
    }

    fn usages(&self) -> Vec<Usage> {
        self.by_address.lock().values().filter_map(|budget| budget.ledger.lock().usage).collect()
    }

    pub fn forget(&self, address: &str) {
        self.by_address.lock().remove(address);
    }

    fn budget_of(&self, node: NodeHandle<'_>) -> Arc<Budget> {
        self.by_address.lock().entry(node.address().into()).or_default().clone()
    }

    async fn read_into(&self, budget: &Budget, node: NodeHandle<'_>) -> Result<Option<InfoDict>, StoreError> {
        let written_before = budget.ledger.lock().written;
        // INFO is sent without sections, because some hosted services accept only one.
        let info = match node.call::<InfoDict>("", &cmd("INFO")).await {
            Ok(info) => Some(info),
            Err(error) if matches!(error.transient_kind(), Some(TransientKind::Refused | TransientKind::Unknown)) => {
                None
            }
            Err(error) => return Err(error),
        };
        let mut ledger = budget.ledger.lock();
        ledger.read_at = Some(Instant::now());
        ledger.usage = info.as_ref().and_then(|info| Usage::from_info(info, self.setting));
        ledger.written -= written_before;
        Ok(info)
    }
}

impl Ledger {
    fn needs_reading(&self, bytes: u64, now: Instant) -> bool {
        let Some(read_at) = self.read_at else { return true };
        let age = now - read_at;
        if age >= MAX_READING_AGE {
            return true;
        }
        match self.usage {
            None => false,
            Some(usage) if usage.is_full() => age >= MAX_READING_AGE_WHILE_FULL,
            Some(usage) => self.written + self.in_flight + bytes > (usage.limit - usage.used) / SHARES_OF_ROOM,
        }
    }

    fn admit(&mut self, bytes: u64, purpose: Purpose) -> Result<(), Usage> {
        if let Some(usage) = self.usage {
            let expected = usage.used + self.written + self.in_flight + bytes;
            let has_room = match purpose {
                Purpose::Intake => expected <= usage.ceiling && !usage.is_full(),
                Purpose::Upkeep => expected <= usage.ceiling,
                Purpose::Reclaim => usage.evicts_near.is_none_or(|bytes| expected <= bytes),
            };
            if !has_room {
                return Err(usage);
            }
        }
        self.in_flight += bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut ledger = self.budget.ledger.lock();
        ledger.in_flight -= self.bytes;
        ledger.written += self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(info: &str) -> Option<Usage> {
        Usage::from_info(&InfoDict::new(&info.replace(' ', "\r\n")), MemoryLimit::Percent(80))
    }

    #[test]
    fn the_limit_follows_maxmemory_or_else_the_machine() {
        let bounds = |info| usage(info).map(|usage| (usage.limit, usage.ceiling));
        assert_eq!(bounds("used_memory:5 maxmemory:1000 total_system_memory:9000"), Some((800, 900)));
        assert_eq!(bounds("used_memory:5 maxmemory:0 total_system_memory:9000"), Some((7200, 8100)));
        assert_eq!(bounds("used_memory:5"), None);
    }

    #[test]
    fn writes_under_way_count_and_only_upkeep_starts_above_the_limit() {
        let mut ledger = Ledger { usage: usage("used_memory:700 maxmemory:1000"), ..Ledger::default() };
        assert!(ledger.admit(150, Purpose::Intake).is_ok());
        assert!(ledger.admit(51, Purpose::Intake).is_err());

        let mut ledger = Ledger { usage: usage("used_memory:800 maxmemory:1000"), ..Ledger::default() };
        assert!(ledger.admit(1, Purpose::Intake).is_err());
        assert!(ledger.admit(100, Purpose::Upkeep).is_ok());
        assert!(ledger.admit(1, Purpose::Upkeep).is_err());
    }

    #[test]
    fn compressing_goes_on_in_a_full_redis_unless_it_would_cause_evictions() {
        const MIB: u64 = 1 << 20;
        let admits = |policy: &str, maxmemory: u64, bytes| {
            let usage = usage(&format!("used_memory:{MIB} maxmemory:{maxmemory} maxmemory_policy:{policy}"));
            Ledger { usage, ..Ledger::default() }.admit(bytes, Purpose::Reclaim).is_ok()
        };
        for (maxmemory, highest_use) in [(1000 * MIB, 950 * MIB), (30 * MIB, 26 * MIB), (12 * MIB, 10 * MIB)] {
            let room = highest_use - MIB;
            assert!(admits("noeviction", maxmemory, 2 * maxmemory));
            assert!(admits("volatile-lru", maxmemory, room));
            assert!(!admits("volatile-lru", maxmemory, room + 1));
        }
    }
}
