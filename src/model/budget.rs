//! Counts the memory of the running queries against one limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytesize::ByteSize;

/// A query that holds less than this share of the limit is never refused, so a large one cannot fail the alerts.
const ALWAYS_ALLOWED_SHARE: usize = 32;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum OverBudget {
    #[error("the query needs more than query.max_memory = {0}: add a matcher, shorten the range or lengthen the step")]
    TooLarge(ByteSize),
    #[error("other queries are using most of query.max_memory = {0}")]
    Busy(ByteSize),
}

/// The memory that all queries share.
pub struct MemoryPool {
    limit: usize,
    used: AtomicUsize,
}

/// One query's account with the pool. Clones share it.
#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    pool: Arc<MemoryPool>,
    used: AtomicUsize,
}

/// Bytes that count against a budget until this is dropped.
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl MemoryPool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into() })
    }
}

impl Budget {
    pub fn new(pool: &Arc<MemoryPool>) -> Self {
        Self(Arc::new(Account { pool: pool.clone(), used: 0.into() }))
    }

    pub fn empty_charge(&self) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }

    pub fn charge(&self, bytes: usize) -> Result<Charge, OverBudget> {
        let mut charge = self.empty_charge();
        charge.grow(bytes)?;
        Ok(charge)
    }
}

impl Charge {
    /// Call this before allocating. After a failure the bytes still count, until the charge is dropped.
    pub fn grow(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let Account { pool, used } = &*self.budget.0;
        let limit = ByteSize(pool.limit as u64);
        if bytes > pool.limit {
            return Err(OverBudget::TooLarge(limit));
        }
        self.bytes += bytes;
        let own = used.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let all = pool.used.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if all <= pool.limit || own <= pool.limit / ALWAYS_ALLOWED_SHARE {
            return Ok(());
        }
        let others = all.saturating_sub(own);
        Err(if others > pool.limit / 4 { OverBudget::Busy(limit) } else { OverBudget::TooLarge(limit) })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gives back up to `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        let Account { pool, used } = &*self.budget.0;
        self.bytes -= bytes;
        used.fetch_sub(bytes, Ordering::Relaxed);
        pool.used.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pool_refuses_large_queries_but_not_small_ones() {
        let pool = MemoryPool::new(3200);
        let large = Budget::new(&pool);
        let held = large.charge(3200).unwrap();
        assert!(matches!(large.charge(1), Err(OverBudget::TooLarge(_))));
        assert!(matches!(Budget::new(&pool).charge(101), Err(OverBudget::Busy(_))));
        assert!(Budget::new(&pool).charge(100).is_ok());
        drop(held);
        assert!(Budget::new(&pool).charge(3200).is_ok());
    }
}
