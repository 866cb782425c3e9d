//! The meta key: what shapes a store's keys, so that daemons with other settings stay out of it.

use redis::cmd;
use serde_json::{Value, json};

use super::StoreError;
use super::error::Trouble;
use super::session::Session;
use crate::model::SHARDS;

const FORMAT: u32 = 1;

fn expected(session: &Session) -> Value {
    let storage = &session.store.config().storage;
    json!({
        "format": FORMAT,
        "layout": storage.layout,
        "bucket": storage.bucket,
        "shards": SHARDS,
        "cluster": session.keys.tagged,
    })
}

/// Writes the key if it is missing, and fails if it disagrees with the settings.
pub async fn check(session: &Session) -> Result<(), StoreError> {
    let (key, node, expected) = (session.keys.meta(), session.on_meta(), expected(session));
    let foreign = || StoreError::Mismatch(format!("Redis key {key} is not tidegate's: choose another storage.prefix"));
    let mut stored: Option<Vec<u8>> = match node.call(&key, cmd("GET").arg(&key)).await {
        Err(StoreError::WrongType(_)) => return Err(foreign()),
        other => other?,
    };
    if stored.is_none() {
        stored = match node.call(&key, cmd("SET").arg(&key).arg(expected.to_string()).arg("NX").arg("GET")).await {
            // A full Redis takes no points either, and can still be read.
            Err(StoreError::Passing { kind: Trouble::Full, .. }) => None,
            other => other?,
        };
    }
    let Some(stored) = stored else { return Ok(()) };
    let stored = serde_json::from_slice::<Value>(&stored).ok().filter(|stored| stored["format"].is_u64());
    disagreement(&stored.ok_or_else(foreign)?, &expected).map_or(Ok(()), |advice| Err(StoreError::Mismatch(advice)))
}

fn disagreement(stored: &Value, expected: &Value) -> Option<String> {
    let name =
        ["format", "shards", "cluster", "bucket", "layout"].into_iter().find(|name| stored[name] != expected[name])?;
    let (stored, expected) = (&stored[name], &expected[name]);
    Some(match name {
        "format" | "shards" => "the store was written by another version of tidegate: upgrade this one".into(),
        "cluster" => "the store was moved to or from a Cluster, where keys are named differently: \
                      move it back, or choose another storage.prefix"
            .into(),
        _ => format!(
            "the store has storage.{name} = {stored}, and this daemon has {expected}: \
             set it to {stored}, or choose another storage.prefix"
        ),
    })
}
