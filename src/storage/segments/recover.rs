//! Searches a partition's keys for what its manifest should list, when Redis has no manifest for it.

use std::collections::BTreeMap;

use redis::pipe;

use super::in_redis::read_slices;
use super::segment::{DRAFT_SECONDS, SLICE_BYTES, Segment};
use crate::client::{Cursor, StoreError};
use crate::codec::segment::{Directory, FOOTER_BYTES};
use crate::storage::connection::StoreConnection;
use crate::storage::keys::Partition;

const KEYS_PER_CALL: usize = 1_000;

#[derive(Default)]
pub struct Recovered {
    pub segments: Vec<Segment>,
    /// The sequence numbers of sealed journals.
    pub sealed: Vec<u64>,
}

pub async fn search(connection: &StoreConnection, partition: Partition) -> Result<Recovered, StoreError> {
    let prefix = connection.keys.of_partition(partition, "");
    let pattern = format!("{prefix}*");
    let node = connection.on_partition(partition);
    let mut recovered = Recovered::default();
    let mut last_slices = BTreeMap::<u64, u64>::new();
    let mut cursor = Cursor::default();
    while let Some(keys) = cursor.next_keys::<Vec<Vec<u8>>>(node, &pattern, KEYS_PER_CALL).await? {
        for name in keys.iter().filter_map(|key| str::from_utf8(key).ok()?.strip_prefix(&prefix)) {
            if let Some(sequence) = name.strip_prefix("sealed:") {
                recovered.sealed.extend(sequence.parse::<u64>());
            } else if let Some((id, number)) = parse_slice(name) {
                let last = last_slices.entry(id).or_default();
                *last = number.max(*last);
            }
        }
    }
    for (id, last_slice) in last_slices {
        match describe(connection, partition, id, last_slice).await {
            // `doctor` reports the keys that no manifest lists.
            Err(StoreError::WrongType(_) | StoreError::Damaged { .. }) => {}
            outcome => recovered.segments.extend(outcome?),
        }
    }
    Ok(recovered)
}

fn parse_slice(name: &str) -> Option<(u64, u64)> {
    let (id, number) = name.strip_prefix("seg:")?.split_once(':')?;
    Some((u64::from_str_radix(id, 16).ok()?, number.parse::<u32>().ok()?.into()))
}

/// Makes a segment's record from its own directory. `None` if it was never committed.
async fn describe(
    connection: &StoreConnection,
    partition: Partition,
    id: u64,
    last_slice: u64,
) -> Result<Option<Segment>, StoreError> {
    let node = connection.on_partition(partition);
    let key_of = |number| connection.keys.slice(partition, id, number);
    let key = key_of(last_slice);
    let mut questions = pipe();
    questions.strlen(&key).ttl(&key).cmd("EXPIRETIME").arg(&key);
    let (length, seconds_left, expires): (u64, i64, i64) = node.pipeline(&key, &questions).await?;
    let bytes = last_slice * SLICE_BYTES + length;
    if length == 0 || (0..=DRAFT_SECONDS).contains(&seconds_left) {
        return Ok(None);
    }

    let damaged = |damage| StoreError::damaged(&key, damage);
    let footer = read_slices(node, key_of, bytes.saturating_sub(FOOTER_BYTES as u64)..bytes).await?;
    let directory_bytes = Directory::length(&footer).map_err(damaged)? as u64;
    let tail = read_slices(node, key_of, bytes.saturating_sub(directory_bytes)..bytes).await?;
    let header = Directory::decode(&tail).map_err(damaged)?.header;
    let expiry = if expires < 0 { header.until } else { expires };
    Ok(Some(Segment { partition, id, header, bytes, directory_bytes, expiry, is_damaged: false, text: String::new() }))
}
