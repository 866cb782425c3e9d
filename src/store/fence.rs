//! Keeps a write that was given up from landing on top of its successor.
//!
//! A frozen Redis can read an abandoned connection after the one that replaced it. So each write that can replace a
//! value carries a deadline on Redis's own clock, past which it has no effect, and a writer that is unsure
//! of such a write waits that deadline out before it sends another.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::StoreError;
use super::session::Target;

const GRACE: Duration = Duration::from_millis(1500);
/// Redis's time is read in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Fence {
    unsure_until: Mutex<Option<Instant>>,
}

impl Fence {
    /// The deadline, in Redis's milliseconds, for a write that is about to go to `node`.
    pub async fn deadline(&self, node: Target<'_>) -> Result<i64, StoreError> {
        let deadline = node.clock().await? + GRACE.as_millis() as i64;
        *self.unsure_until.lock() = Some(Instant::now() + GRACE + ROUNDING);
        Ok(deadline)
    }

    /// Every write so far has been answered.
    pub fn clear(&self) {
        *self.unsure_until.lock() = None;
    }

    pub async fn wait_out(&self) {
        let until = *self.unsure_until.lock();
        if let Some(until) = until {
            tokio::time::sleep_until(until).await;
        }
    }
}
