//! Finds the days that have events.

use std::ops::RangeInclusive;

use futures_util::future::try_join_all;
use redis::Cmd;

use crate::client::StoreError;
use crate::model::time::{self, Bucket, Width};
use crate::storage::connection::StoreConnection;

const DAYS_AT_ONCE: usize = 128;

/// The days of `range` that have a stream, in order.
pub async fn stored_days(connection: &StoreConnection, range: &RangeInclusive<i64>) -> Result<Vec<Bucket>, StoreError> {
    let store = &connection.store;
    let possible = time::overlap(range, &store.horizon(store.policy().longest_events()));
    let candidates = Vec::from_iter(Width::Day.buckets(&possible));
    let mut days = Vec::new();
    for some in candidates.chunks(DAYS_AT_ONCE) {
        let found = try_join_all(some.iter().map(|&day| if_stored(connection, day))).await?;
        days.extend(found.into_iter().flatten());
    }
    Ok(days)
}

async fn if_stored(connection: &StoreConnection, day: Bucket) -> Result<Option<Bucket>, StoreError> {
    let stream = connection.keys.events(day);
    let exists: bool = connection.on_key(&stream).call(&stream, &Cmd::exists(&stream)).await?;
    Ok(exists.then_some(day))
}
