//! Gives one time to the points that have none.

use super::Parser;
use crate::model::{Batch, Refusal};

#[derive(Clone)]
pub struct Stamped<P> {
    pub parser: P,
    /// With `None`, such points get the server's time later.
    pub time: Option<i64>,
}

impl<P: Parser> Parser for Stamped<P> {
    const ITEM: &'static str = P::ITEM;

    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let first = batch.len();
        let outcome = self.parser.next(batch);
        if let Some(time) = self.time {
            for row in batch.rows_mut().iter_mut().skip(first).filter(|row| !row.timed) {
                (row.time, row.timed) = (time, true);
            }
        }
        outcome
    }
}
