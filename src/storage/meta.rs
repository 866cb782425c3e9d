//! The meta key, which records how a store's keys are laid out, and the store's [`Policy`].
//!
//! A process whose settings would lay keys out differently finds that here, and stays out of the store.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::{Script, cmd};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{info, warn};

use super::connection::StoreConnection;
use super::policy::{Authority, Policy, Upgrade};
use super::script::script;
use super::upgrade::{self, infer};
use super::{Store, segments};
use crate::client::StoreError;
use crate::config::{Config, Layout};
use crate::model::SHARDS;
use crate::model::time::{self, DAY, Width};

static SWAP: LazyLock<Script> = script!(even_when_full "swap");

const FORMAT: u32 = 2;
const OLD_FORMAT: u32 = 1;
const MIGRATING: &str = "migrating";
/// A running daemon writes a missing key again within this time.
const MAX_REWRITE_DELAY: Duration = Duration::from_secs(6);

/// The key's content, as it was read.
struct Meta {
    text: String,
    /// With `format` raised to the present one if it was the old one.
    json: Value,
    is_old: bool,
}

/// What the key must say for this process to use the store, apart from the policy.
fn expected_json(connection: &StoreConnection) -> Value {
    let storage = &connection.store.config().storage;
    json!({
        "format": FORMAT,
        "layout": storage.layout,
        "bucket": storage.bucket,
        "shards": SHARDS,
        "partitions": connection.keys.partition_count(),
        "cluster": connection.keys.tagged,
    })
}

fn json_or_expected(connection: &StoreConnection, stored: Option<&Meta>) -> Value {
    match stored {
        Some(stored) => stored.json.clone(),
        None => expected_json(connection),
    }
}

/// Adopts the store's policy, and writes the key if it is missing. Fails if the store's keys are laid out differently.
///
/// A store of format 1 is marked as being upgraded, which keeps its old daemons out from then on.
pub fn check(connection: &StoreConnection) -> BoxFuture<'_, Result<(), StoreError>> {
    Box::pin(amend(connection, &|_| {}))
}

/// Like [`check`], and makes `change` to the policy. `change` runs again if another process changed the key meanwhile.
pub async fn amend(connection: &StoreConnection, change: &(dyn Fn(&mut Policy) + Sync)) -> Result<(), StoreError> {
    let shared = &connection.store.0;
    loop {
        let stored = read_or_wait(connection).await?;
        let mut json = json_or_expected(connection, stored.as_ref());
        check_agreement(&json, &expected_json(connection))?;

        let recorded = recorded_policy(connection, &json)?;
        let mut policy = current_policy(connection, stored.is_some(), recorded.as_ref()).await?;
        // The settings are applied only once, or two daemons with different ones would undo each other's for ever.
        if !shared.settings_applied.load(Ordering::Relaxed) {
            policy.apply(&shared.config, shared.authority, time::now());
        }
        let is_old = stored.as_ref().is_some_and(|stored| stored.is_old);
        if is_old {
            json["partitions"] = connection.keys.partition_count().into();
            policy.upgrade = Some(Upgrade { since: time::now(), converted_from: None });
        }
        change(&mut policy);
        forget_expired(connection, &mut policy).await?;

        if recorded.as_ref() != Some(&policy) {
            check_archivable(&policy, &shared.config)?;
            policy.revision += 1;
            json["policy"] = json!(policy);
            let swapped = swap(connection, stored.as_ref(), &json).await?;
            if !swapped {
                continue;
            }
        }
        let policy = remember(&connection.store, policy);
        let was_applied = shared.settings_applied.swap(true, Ordering::Relaxed);
        if !was_applied && shared.authority == Authority::Replace {
            log_policy(&policy, &shared.config);
        }
        return Ok(());
    }
}

/// Redis has the last word on the time, because the archive's files expire by the policy alone.
async fn forget_expired(connection: &StoreConnection, policy: &mut Policy) -> Result<(), StoreError> {
    let mut by_own_clock = policy.clone();
    by_own_clock.forget_expired(time::now());
    if by_own_clock != *policy {
        policy.forget_expired(connection.earliest_now().await?);
    }
    Ok(())
}

/// Adopts the store's policy, with whatever the settings add to it, and writes nothing. The layout may differ.
pub async fn adopt(connection: &StoreConnection) -> Result<(), StoreError> {
    let stored = read_or_wait(connection).await?;
    let recorded = match &stored {
        Some(stored) => recorded_policy(connection, &stored.json)?,
        None => None,
    };
    let mut policy = current_policy(connection, stored.is_some(), recorded.as_ref()).await?;
    policy.apply(connection.store.config(), Authority::Extend, time::now());
    remember(&connection.store, policy);
    Ok(())
}

/// The policy that the key records, if any. Unlike [`adopt`], this neither waits for a missing key nor infers a policy.
pub async fn read_policy(connection: &StoreConnection) -> Result<Option<Policy>, StoreError> {
    let Some(stored) = read(connection).await? else { return Ok(None) };
    recorded_policy(connection, &stored.json)
}

/// The store's policy, before this process changes it.
async fn current_policy(
    connection: &StoreConnection,
    has_meta: bool,
    recorded: Option<&Policy>,
) -> Result<Policy, StoreError> {
    let knows_store = connection.store.0.settings_applied.load(Ordering::Relaxed);
    let own = connection.store.policy();
    match recorded {
        Some(recorded) if knows_store => Ok(own.reconciled(recorded, time::now())),
        Some(recorded) => Ok(recorded.clone()),
        None if knows_store => Ok(Policy::clone(&own)),
        None => Box::pin(unrecorded_policy(connection, has_meta)).await,
    }
}

/// The policy of a store whose meta key has none, or is missing.
async fn unrecorded_policy(connection: &StoreConnection, has_meta: bool) -> Result<Policy, StoreError> {
    if has_meta {
        return infer::policy(connection).await;
    }
    if let Some(copy) = segments::recorded_policy(connection).await? {
        return Ok(copy);
    }
    if !infer::has_recent_series(connection).await? {
        return Ok(Policy::clone(&connection.store.policy()));
    }
    let mut policy = infer::policy(connection).await?;
    if upgrade::has_old_keys(connection).await? {
        policy.upgrade = Some(Upgrade { since: time::now(), converted_from: None });
    }
    Ok(policy)
}

/// Makes `policy` the one that this process works by, unless another connection has read a later revision meanwhile.
fn remember(store: &Store, policy: Policy) -> Arc<Policy> {
    let mut known = store.0.policy.write();
    if known.id != policy.id || known.revision <= policy.revision {
        *known = Arc::new(policy);
    }
    known.clone()
}

/// The settings get this check too, but the archive and the retention may each come from the store instead.
fn check_archivable(policy: &Policy, config: &Config) -> Result<(), StoreError> {
    if policy.archive.is_some() && config.storage.bucket == Width::Hour && policy.shortest_raw() < DAY {
        return Err(StoreError::Mismatch(
            "retention.raw must be at least 1d in a store with an archive and hourly buckets, \
             or hours would expire before their day ends"
                .into(),
        ));
    }
    Ok(())
}

fn log_policy(policy: &Policy, config: &Config) {
    let archive = policy.archive.as_ref().and_then(|archive| json!(archive.url).as_str().map(String::from));
    info!(raw = %time::spell(policy.raw()), rollups = %policy.tiers(), rules = policy.rules().len(), archive, "the store's retention");
    if policy.has_former() {
        info!(
            "earlier buckets keep their longer retention: `tidegate doctor --fix` says what applying this one removes"
        );
    }
    if let Some(archive) = &policy.archive {
        if config.given.archive_url && !config.archive.is_on() {
            warn!("archive.url is empty, but the store keeps its archive until `tidegate doctor --fix --yes` is run");
        } else if config.given.max_hold && config.archive.max_hold < archive.max_hold {
            warn!("the store keeps archive.max_hold = {} until `tidegate doctor --fix --yes` is run", archive.max_hold);
        }
    }
}

fn recorded_policy(connection: &StoreConnection, meta: &Value) -> Result<Option<Policy>, StoreError> {
    serde_json::from_value(meta["policy"].clone()).map_err(|error| StoreError::damaged(&connection.keys.meta(), error))
}

/// Fails if the key disagrees with the settings. Unlike [`check`], this never writes it.
pub async fn compare(connection: &StoreConnection) -> Result<(), StoreError> {
    let Some(stored) = read(connection).await? else { return Ok(()) };
    check_agreement(&stored.json, &expected_json(connection))?;
    if stored.is_old {
        let advice = "the store is in format 1: stop its daemons, and upgrade it by starting one of this version";
        return Err(StoreError::Mismatch(advice.into()));
    }
    Ok(())
}

/// The layout that the store is in, or `None` if it is new or being migrated. Fails if anything but the layout
/// disagrees with the settings.
pub async fn stored_layout(connection: &StoreConnection) -> Result<Option<Layout>, StoreError> {
    let Some(Meta { json: stored, .. }) = read(connection).await? else { return Ok(None) };
    let mut expected = expected_json(connection);
    expected["layout"] = stored["layout"].clone();
    check_agreement(&stored, &expected)?;
    Ok(serde_json::from_value(stored["layout"].clone()).ok())
}

/// Records a layout that no daemon agrees with, which keeps them all out until [`end_migration`].
pub async fn begin_migration(connection: &StoreConnection) -> Result<(), StoreError> {
    set_layout(connection, MIGRATING.into()).await
}

pub async fn end_migration(connection: &StoreConnection, layout: Layout) -> Result<(), StoreError> {
    set_layout(connection, json!(layout)).await
}

async fn set_layout(connection: &StoreConnection, layout: Value) -> Result<(), StoreError> {
    loop {
        let stored = read(connection).await?;
        let mut json = json_or_expected(connection, stored.as_ref());
        json["layout"] = layout.clone();
        if swap(connection, stored.as_ref(), &json).await? {
            return Ok(());
        }
    }
}

/// Replaces `old` with `new`. Returns false, and changes nothing, if the key no longer holds `old`.
async fn swap(connection: &StoreConnection, old: Option<&Meta>, new: &Value) -> Result<bool, StoreError> {
    let key = connection.keys.meta();
    let old = old.map_or("", |old| &old.text);
    connection.on_meta().script(&key, SWAP.key(&key).arg(old).arg(new.to_string())).await
}

/// Reads the key. If it is missing from a store that has points, a command waits for a running daemon to write it
/// again, because that daemon knows the policy and the command could only infer it.
async fn read_or_wait(connection: &StoreConnection) -> Result<Option<Meta>, StoreError> {
    let shared = &connection.store.0;
    let mut stored = read(connection).await?;
    let is_new_command = shared.authority == Authority::Extend && !shared.settings_applied.load(Ordering::Relaxed);
    if stored.is_none() && is_new_command && infer::has_recent_series(connection).await? {
        let deadline = Instant::now() + MAX_REWRITE_DELAY;
        while stored.is_none() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(100)).await;
            stored = read(connection).await?;
        }
    }
    Ok(stored)
}

async fn read(connection: &StoreConnection) -> Result<Option<Meta>, StoreError> {
    let key = connection.keys.meta();
    let foreign = || StoreError::Mismatch(format!("Redis key {key} is not tidegate's: choose another storage.prefix"));
    let stored: Option<Vec<u8>> = match connection.on_meta().call(&key, cmd("GET").arg(&key)).await {
        Err(StoreError::WrongType(_)) => return Err(foreign()),
        other => other?,
    };
    let Some(bytes) = stored else { return Ok(None) };
    let text = String::from_utf8(bytes).map_err(|_| foreign())?;
    let mut json: Value = serde_json::from_str(&text).map_err(|_| foreign())?;
    let is_old = json["format"].as_u64().ok_or_else(foreign)? == u64::from(OLD_FORMAT);
    if is_old && json["layout"] == MIGRATING {
        let advice = "the store is between two layouts: finish `tidegate migrate` with the version that began it";
        return Err(StoreError::Mismatch(advice.into()));
    }
    if is_old {
        json["format"] = FORMAT.into();
    }
    Ok(Some(Meta { text, json, is_old }))
}

/// Fails at the first difference, with advice on what to do about it.
fn check_agreement(stored: &Value, expected: &Value) -> Result<(), StoreError> {
    for name in ["format", "shards", "cluster", "bucket", "layout"] {
        if stored[name] != expected[name] {
            return Err(StoreError::Mismatch(advice(name, &stored[name], &expected[name])));
        }
    }
    Ok(())
}

fn advice(name: &str, stored: &Value, expected: &Value) -> String {
    match name {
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
    }
}
