//! Keeps an abandoned write from overwriting a later one.
//!
//! A Redis that was frozen can read from an abandoned connection after it has read from the one that replaced it. So
//! each write that can replace a value carries a deadline on Redis's own clock, past which it has no effect. A writer
//! that got no answer to such a write waits until its deadline has passed before it sends another.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::connections::NodeHandle;
use super::error::{StoreError, TransientKind};

pub const WRITE_LIFETIME: Duration = Duration::from_millis(1500);
/// Redis's time is read in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(5);

/// Guards the writes of one shard.
#[derive(Default)]
pub struct Fence(Mutex<Unanswered>);

#[derive(Default)]
struct Unanswered {
    writes: usize,
    last_deadline: Option<Instant>,
}

impl Fence {
    /// Runs `write` with its deadline, in milliseconds on the clock of `node`.
    pub async fn guard<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        node: NodeHandle<'_>,
        write: impl FnOnce(i64) -> F,
    ) -> Result<T, StoreError> {
        let deadline = node.clock().await? + WRITE_LIFETIME.as_millis() as i64;
        {
            let mut unanswered = self.0.lock();
            unanswered.writes += 1;
            unanswered.last_deadline = Some(Instant::now() + WRITE_LIFETIME + ROUNDING);
        }
        let outcome = write(deadline).await;
        let kind = outcome.as_ref().err().and_then(StoreError::transient_kind);
        let may_still_arrive = matches!(kind, Some(TransientKind::Connection | TransientKind::Timeout));
        if !may_still_arrive {
            self.0.lock().writes -= 1;
        }
        outcome
    }

    /// Returns once no earlier write can take effect any more.
    pub async fn wait_out(&mut self) {
        let unanswered = self.0.get_mut();
        if unanswered.writes > 0
            && let Some(deadline) = unanswered.last_deadline
        {
            tokio::time::sleep_until(deadline).await;
        }
        unanswered.writes = 0;
    }
}
