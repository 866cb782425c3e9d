//! Holds the buffers of all connections together to a limit.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::timeseries::Error;

/// Every connection may have a buffer of this size, so that small commands never wait for large ones.
pub const FREE_BYTES: usize = 16 << 10;
const MAX_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Pool(Arc<Semaphore>);

/// One buffer's share of a pool.
pub struct Room {
    pool: Pool,
    held: Option<OwnedSemaphorePermit>,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS))))
    }

    pub fn try_take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    /// Waits for a moment if the pool is short.
    pub async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        let wait = self.0.clone().acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
        let taken = timeout(MAX_WAIT, wait).await.ok().and_then(Result::ok);
        taken.ok_or_else(|| Error::unavailable("the commands or replies in memory are at limits.bodies"))
    }
}

impl Room {
    pub fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), held: None }
    }

    pub fn bytes(&self) -> usize {
        FREE_BYTES + self.held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    pub async fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        if bytes > self.bytes() {
            let more = self.pool.take(bytes - self.bytes()).await?;
            self.add(more);
        }
        Ok(())
    }

    /// Does nothing if the pool is short.
    pub fn try_grow_to(&mut self, bytes: usize) {
        if let Some(more) = self.pool.try_take(bytes.saturating_sub(self.bytes())) {
            self.add(more);
        }
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.bytes().saturating_sub(bytes.max(FREE_BYTES));
        drop(self.held.as_mut().and_then(|held| held.split(spare)));
    }

    fn add(&mut self, more: OwnedSemaphorePermit) {
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
    }
}
