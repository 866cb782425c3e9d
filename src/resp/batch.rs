//! Gathers the changes of a pipeline, so that they are stored together and still answered one by one.

use std::sync::Arc;

use super::keys::{Done, KeyStore, MAX_CHANGES, Owner};
use crate::protocol::resp::Reply;
use crate::timeseries::{self, Action, Change};

/// A key that expires this soon may be gone before the changes after it are made.
const SOON_MILLISECONDS: i64 = 60_000;

#[derive(Default)]
pub struct Batch<'a> {
    changes: Vec<Change<'a>>,
    /// For each `TS.MADD`, the index of its first change and its number of samples.
    arrays: Vec<(usize, usize)>,
}

impl<'a> Batch<'a> {
    /// The outcomes of the next `length` changes are one reply.
    pub fn start_array(&mut self, length: usize) {
        self.arrays.push((self.changes.len(), length));
    }

    /// Returns whether the batch must be stored before it takes another change.
    #[inline]
    pub fn push(&mut self, change: Change<'a>) -> bool {
        let may_end_key =
            matches!(change.action, Action::Expire { at, .. } if at < timeseries::now() + SOON_MILLISECONDS);
        self.changes.push(change);
        may_end_key || self.changes.len() >= MAX_CHANGES
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Makes the changes, and adds their replies. The batch is then empty.
    pub async fn store(&mut self, keys: &Arc<KeyStore>, owner: &Owner, reply: &mut Reply) {
        let outcomes = Box::pin(keys.write(owner, &mut self.changes)).await;
        self.changes.clear();
        let mut arrays = self.arrays.drain(..).peekable();
        for (index, outcome) in outcomes.iter().enumerate() {
            if let Some((_, length)) = arrays.next_if(|(first, _)| *first == index) {
                reply.array(length);
            }
            match outcome {
                Ok(Done::Ok) => reply.ok(),
                Ok(Done::Integer(number)) => reply.integer(*number),
                Err(error) => reply.error(error),
            }
        }
    }
}
