//! Applies a raised retention to the keys that no manifest lists, such as the open layout's buckets.

use std::time::Instant;

use redis::pipe;

use super::catalog::Catalog;
use super::kinds::Kind;
use super::scan::Scan;
use crate::client::StoreError;
use crate::storage::connection::StoreConnection;

/// Gives keys the later expiries of the store's policy. No expiry becomes earlier.
pub async fn lengthen(connection: &StoreConnection) -> Result<(), StoreError> {
    let policy = connection.store.policy().without_former();
    // The index is not loaded, to save memory. A key with a shortened name may then expire at another moment of the
    // same half hour, or get the longest retention of any rule.
    let catalog = Catalog::default();
    for node in connection.primaries() {
        let mut scan = Scan::new(connection, node, "*");
        let mut step_start = Instant::now();
        while let Some(names) = scan.next().await? {
            let mut changes = pipe();
            for name in &names {
                let kind = Kind::of(&connection.keys, name);
                if kind.follows_retention()
                    && let Some(expiry) = kind.expiry(connection, &policy, &catalog)
                {
                    changes.cmd("EXPIREAT").arg(&name[..]).arg(expiry.wanted).arg("GT");
                }
            }
            if !changes.is_empty() {
                node.pipeline::<()>("", &changes).await?;
            }
            // This leaves Redis at least half of its time for other work.
            tokio::time::sleep(step_start.elapsed()).await;
            step_start = Instant::now();
        }
    }
    Ok(())
}
