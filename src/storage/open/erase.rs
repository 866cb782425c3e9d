//! Removes points from one bucket of one series.

use redis::{Cmd, pipe};

use super::{member, read};
use crate::client::StoreError;
use crate::model::Series;
use crate::model::time::{Bucket, overlap};
use crate::storage::connection::StoreConnection;
use crate::storage::deletion::Deletion;
use crate::storage::keys::DETAIL;
use crate::storage::partial_read::Amount;

const POINTS_PER_CALL: usize = 500;

/// Returns whether the bucket has any points left.
pub async fn erase(
    connection: &StoreConnection,
    series: &Series,
    bucket: Bucket,
    deletion: &Deletion,
) -> Result<bool, StoreError> {
    let node = connection.on(series.id().shard());
    let key = connection.keys.open_bucket(series.id(), series.text(), &bucket.to_string());
    let detail_key = format!("{key}{DETAIL}");
    if deletion.covers(&bucket.range()) {
        node.call::<()>(&key, &Cmd::unlink(&[&key, &detail_key])).await?;
        return Ok(false);
    }
    let (start, end) = overlap(&deletion.range(), &bucket.range()).into_inner();
    let mut next = Some(start);
    while let Some(from) = next {
        let part = read(connection, series, bucket, from..=end, &[], Amount::points(POINTS_PER_CALL)).await?;
        let members = Vec::from_iter(part.columns.points().iter().map(|&(time, _)| member(time)));
        for some in members.chunks(POINTS_PER_CALL) {
            // The detail goes last, because a second run finds the points by it.
            node.pipeline::<()>(&key, pipe().zrem(&key, some).hdel(&detail_key, some)).await?;
        }
        next = part.rest;
    }
    node.call(&detail_key, &Cmd::exists(&detail_key)).await
}
