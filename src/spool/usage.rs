//! The size cap that a spool's queues share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::SpoolError;

/// A live view of the whole spool. It does not keep the spool locked.
#[derive(Clone, Debug)]
pub struct Usage(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    max_bytes: u64,
    bytes: AtomicU64,
    refusing: AtomicBool,
}

impl Usage {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self(Arc::new(Shared { max_bytes, bytes: 0.into(), refusing: false.into() }))
    }

    /// The size of all segments, with the appends that are under way.
    pub fn bytes(&self) -> u64 {
        self.0.bytes.load(Relaxed)
    }

    /// False at the cap, and from a failed append until an append or a consume succeeds on any queue.
    pub fn has_room(&self) -> bool {
        self.bytes() < self.0.max_bytes && !self.0.refusing.load(Relaxed)
    }

    pub(super) fn set_refusing(&self, refusing: bool) {
        self.0.refusing.store(refusing, Relaxed);
    }

    /// Counts what is on disk already, which may be more than a lowered cap.
    pub(super) fn add(&self, bytes: u64) {
        self.0.bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn reserve(&self, bytes: u64) -> Result<(), SpoolError> {
        let grown = |used: u64| used.checked_add(bytes).filter(|&total| total <= self.0.max_bytes);
        self.0.bytes.try_update(Relaxed, Relaxed, grown).map(drop).map_err(|_| SpoolError::Full)
    }

    pub(super) fn release(&self, bytes: u64) {
        self.0.bytes.fetch_sub(bytes, Relaxed);
    }
}
