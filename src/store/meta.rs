//! The meta key: what shapes a store's keys, so that daemons with other settings stay out of it.

use std::sync::LazyLock;

use redis::{Cmd, Script, cmd};
use serde_json::{Value, json};

use super::StoreError;
use super::error::Trouble;
use super::session::Session;
use crate::config::Layout;
use crate::model::SHARDS;

static SET: LazyLock<Script> = script!(even_when_full "set");

const FORMAT: u32 = 1;
const MIGRATING: &str = "migrating";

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
    let (key, expected) = (session.keys.meta(), expected(session));
    let mut stored = read(session, cmd("GET").arg(&key)).await?;
    if stored.is_none() {
        stored = match read(session, cmd("SET").arg(&key).arg(expected.to_string()).arg("NX").arg("GET")).await {
            // A full Redis takes no points either, and can still be read.
            Err(StoreError::Passing { kind: Trouble::Full, .. }) => None,
            other => other?,
        };
    }
    stored.map_or(Ok(()), |stored| agree(&stored, &expected))
}

/// Fails if the key disagrees with the settings, and leaves a missing one missing.
pub async fn compare(session: &Session) -> Result<(), StoreError> {
    let stored = read(session, cmd("GET").arg(session.keys.meta())).await?;
    stored.map_or(Ok(()), |stored| agree(&stored, &expected(session)))
}

/// Fails if anything else disagrees with the settings.
pub async fn stored_layout(session: &Session) -> Result<Option<Layout>, StoreError> {
    let Some(stored) = read(session, cmd("GET").arg(session.keys.meta())).await? else { return Ok(None) };
    let mut expected = expected(session);
    expected["layout"] = stored["layout"].clone();
    agree(&stored, &expected)?;
    Ok(serde_json::from_value(stored["layout"].clone()).ok())
}

/// From now on, no daemon agrees with the store.
pub async fn begin_migration(session: &Session) -> Result<(), StoreError> {
    let mut meta = expected(session);
    meta["layout"] = MIGRATING.into();
    write(session, &meta).await
}

pub async fn end_migration(session: &Session) -> Result<(), StoreError> {
    write(session, &expected(session)).await
}

async fn write(session: &Session, meta: &Value) -> Result<(), StoreError> {
    let key = session.keys.meta();
    session.on_meta().script(&key, SET.key(&key).arg(meta.to_string())).await
}

async fn read(session: &Session, command: &Cmd) -> Result<Option<Value>, StoreError> {
    let key = session.keys.meta();
    let foreign = || StoreError::Mismatch(format!("Redis key {key} is not tidegate's: choose another storage.prefix"));
    let stored: Option<Vec<u8>> = match session.on_meta().call(&key, command).await {
        Err(StoreError::WrongType(_)) => return Err(foreign()),
        other => other?,
    };
    let parse = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).ok().filter(|meta| meta["format"].is_u64());
    stored.map(|bytes| parse(bytes).ok_or_else(foreign)).transpose()
}

fn agree(stored: &Value, expected: &Value) -> Result<(), StoreError> {
    disagreement(stored, expected).map_or(Ok(()), |advice| Err(StoreError::Mismatch(advice)))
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
        "layout" if stored == MIGRATING => "the store is between two layouts: finish with `tidegate migrate`".into(),
        "layout" => format!(
            "the store has storage.layout = {stored}, and this daemon has {expected}: \
             set it to {stored}, or stop every daemon and convert the store with `tidegate migrate`"
        ),
        _ => format!(
            "the store has storage.{name} = {stored}, and this daemon has {expected}: \
             set it to {stored}, or choose another storage.prefix"
        ),
    })
}
