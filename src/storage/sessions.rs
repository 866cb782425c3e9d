//! One-time codes and the sessions that they begin, which all daemons share. `access/pass.rs` says what is stored.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Script, cmd};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::StoreConnection;
use super::script::script;
use crate::access::Pass;
use crate::client::{NodeHandle, Purpose, StoreError};
use crate::config::Secret;
use crate::model::Shard;

// Whoever has a code must be able to sign in and see that Redis is full.
static LOOK_UP: LazyLock<Script> = script!(even_when_full "code_look_up");
static REDEEM: LazyLock<Script> = script!(even_when_full "code_redeem");

pub const CODE_LIFETIME: Duration = Duration::from_secs(5 * 60);
pub const MAX_IDLE: Duration = Duration::from_secs(30 * 60);
pub const WRONG_CODE_PERIOD: Duration = Duration::from_secs(10);
const MAX_WRONG_CODES: u32 = 20;
/// Addresses share this many counters, so that strangers cannot fill Redis with them.
const WRONG_CODE_COUNTERS: u64 = 1 << 16;
/// About what a code, its session and its audit event take in Redis.
const SIGN_IN_BYTES: usize = 1024;

/// What Redis knows of a code.
pub enum Code {
    /// It has not been used. This is its proof.
    Fresh(String),
    /// It is wrong, used or expired.
    Useless,
    /// It is one wrong code too many, and its sender should wait this long.
    TooMany(Duration),
}

/// All these keys are on one shard, so that one script can use them together.
pub struct Sessions<'a> {
    connection: &'a StoreConnection,
    node: NodeHandle<'a>,
}

impl<'a> Sessions<'a> {
    pub fn on(connection: &'a StoreConnection) -> Self {
        Self { connection, node: connection.on(Shard::FIRST) }
    }

    /// A new code, with which to sign in as `token`.
    pub async fn issue_code(&self, token: &Secret) -> Result<Pass, StoreError> {
        let code = Pass::random();
        let key = self.code_key(&code);
        let _room = self.connection.store.client().memory.reserve(self.node, SIGN_IN_BYTES, Purpose::Upkeep).await?;
        self.node.call::<()>(&key, &Cmd::set_ex(&key, code.proof_for(token), CODE_LIFETIME.as_secs())).await?;
        Ok(code)
    }

    /// An unknown code counts against `sender`.
    pub async fn look_up(&self, code: &Pass, sender: IpAddr) -> Result<Code, StoreError> {
        let key = self.code_key(code);
        let mut call = LOOK_UP.key(&key);
        call.key(self.connection.keys.of_sign_in("guesses", counter_of(sender)));
        call.arg((MAX_WRONG_CODES, WRONG_CODE_PERIOD.as_millis() as u64));
        let (wait_millis, proof): (u64, Option<String>) = self.node.script(&key, &call).await?;
        if wait_millis > 0 {
            return Ok(Code::TooMany(Duration::from_millis(wait_millis)));
        }
        Ok(proof.filter(|proof| !proof.is_empty()).map_or(Code::Useless, Code::Fresh))
    }

    /// Uses up `code`, which is for `token`, and returns the new session. Of several calls, all but one return `None`.
    pub async fn redeem(&self, code: &Pass, token: &Secret) -> Result<Option<Pass>, StoreError> {
        let session = Pass::random();
        let key = self.code_key(code);
        let mut call = REDEEM.key(&key);
        call.key(self.session_key(&session));
        call.arg((code.proof_for(token), session.proof_for(token), MAX_IDLE.as_secs()));
        if !self.node.script::<bool>(&key, &call).await? {
            return Ok(None);
        }
        // Otherwise a failover could bring the code back. If the wait fails, the code is used up all the same.
        _ = self.node.wait_for_replicas().await;
        Ok(Some(session))
    }

    /// The session's proof, unless it has ended. Its idle time starts anew.
    pub async fn resume(&self, session: &Pass) -> Result<Option<String>, StoreError> {
        let key = self.session_key(session);
        self.node.call(&key, cmd("GETEX").arg((&key, "EX", MAX_IDLE.as_secs()))).await
    }

    pub async fn end(&self, session: &Pass) -> Result<(), StoreError> {
        let key = self.session_key(session);
        if self.node.call(&key, &Cmd::del(&key)).await? {
            self.node.wait_for_replicas().await?;
        }
        Ok(())
    }

    fn code_key(&self, code: &Pass) -> String {
        self.connection.keys.of_sign_in("code", code.hash())
    }

    fn session_key(&self, session: &Pass) -> String {
        self.connection.keys.of_sign_in("session", session.hash())
    }
}

/// One IPv6 host commonly has a whole /64, so only that part of its address counts.
fn counter_of(sender: IpAddr) -> u64 {
    let hash = match sender.to_canonical() {
        IpAddr::V4(address) => xxh3_64(&address.octets()),
        IpAddr::V6(address) => xxh3_64(&address.octets()[..8]),
    };
    hash % WRONG_CODE_COUNTERS
}
