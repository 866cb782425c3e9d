//! What can go wrong with Redis. Each error is classified here, once, and callers act on its kind.

use redis::RedisError;

/// The codes of errors that say nothing about the points in a write. LATE and LEASE come from tidegate's scripts.
const TEMPORARY_REFUSALS: [&str; 11] =
    ["ASK", "BUSY", "LATE", "LEASE", "LOADING", "MISCONF", "NOPERM", "NOREPLICAS", "NOSCRIPT", "TRYAGAIN", "WRONGPASS"];

/// How Redis 7.0, and later versions, begin an error about a command that an ACL denies to a script.
const DENIED_IN_SCRIPT: [&str; 2] = ["ERR The user executing the script can't", "ERR ACL failure in script"];

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The same call may succeed later.
    #[error("{}{cause}", .kind.preamble())]
    Transient { kind: TransientKind, cause: String },
    #[error("Redis key {0} holds another type of value; delete it, or choose another storage.prefix")]
    WrongType(String),
    #[error("Redis key {key} is damaged: {cause}")]
    Damaged { key: String, cause: String },
    #[error("{0}")]
    TooLarge(String),
    #[error(transparent)]
    OverBudget(#[from] crate::model::OverBudget),
    /// The store was made with other settings. Nothing may be written to it.
    #[error("{0}")]
    Mismatch(String),
    #[error("setting {setting}: {cause}")]
    Setting { setting: &'static str, cause: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransientKind {
    Connection,
    Timeout,
    /// The node no longer takes these writes: it was demoted, or the slot has moved.
    Moved,
    Full,
    /// Fewer replicas than `redis.wait_replicas` confirmed.
    Replicas,
    /// The server is loading or busy, an ACL denies the command, or a slot is in transit.
    Refused,
    /// An error that tidegate does not know. It may be about the server, or about one point.
    Unknown,
    /// Redis is well, but the upgrade has yet to convert the days that are asked for.
    Upgrading,
}

impl TransientKind {
    /// The kinds that a call to Redis can fail with.
    pub const OF_REDIS: [Self; 7] =
        [Self::Connection, Self::Timeout, Self::Moved, Self::Full, Self::Replicas, Self::Refused, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connection => "connection",
            Self::Timeout => "timeout",
            Self::Moved => "moved",
            Self::Full => "full",
            Self::Replicas => "replicas",
            Self::Refused => "refused",
            Self::Unknown => "unknown",
            Self::Upgrading => "upgrading",
        }
    }

    /// What a message says before the cause.
    fn preamble(self) -> &'static str {
        if self == Self::Upgrading { "" } else { "Redis is unavailable: " }
    }

    /// Whether the connection must be replaced, and the primaries looked up again, before the next try.
    pub fn ends_connection(self) -> bool {
        matches!(self, Self::Connection | Self::Timeout | Self::Moved)
    }
}

impl StoreError {
    pub fn transient(kind: TransientKind, cause: impl Into<String>) -> Self {
        Self::Transient { kind, cause: cause.into() }
    }

    /// Whether Redis has no room for the write.
    pub fn is_full(&self) -> bool {
        self.transient_kind() == Some(TransientKind::Full)
    }

    pub fn damaged(key: &str, cause: impl ToString) -> Self {
        Self::Damaged { key: key.into(), cause: cause.to_string() }
    }

    /// `None` if trying again will not help.
    pub fn transient_kind(&self) -> Option<TransientKind> {
        match self {
            Self::Transient { kind, .. } => Some(*kind),
            _ => None,
        }
    }

    pub fn is_unknown(&self) -> bool {
        self.transient_kind() == Some(TransientKind::Unknown)
    }

    /// Whether the connection itself may be at fault, so that one retry on a new connection is worth making at once.
    pub fn is_stale_connection(&self) -> bool {
        matches!(self, Self::Transient { kind: TransientKind::Connection | TransientKind::Moved, .. })
    }

    /// Classifies the text of an error reply. `key` is the one to name if the command met a value of the wrong type.
    pub fn from_reply(text: &str, key: &str) -> Self {
        // Redis leaves the code out of these errors, and operators are told to look for it.
        if DENIED_IN_SCRIPT.iter().any(|start| text.starts_with(start)) {
            return Self::transient(TransientKind::Refused, text.replacen("ERR", "NOPERM", 1));
        }
        // Inside a transaction or a script, the real code can be in the text.
        let has_code = |code: &str| text.split_whitespace().any(|word| word.trim_start_matches('-') == code);
        let kind = match text.split(' ').next().unwrap_or_default() {
            "WRONGTYPE" => return Self::WrongType(key.into()),
            "MOVED" | "CLUSTERDOWN" | "MASTERDOWN" | "UNBLOCKED" | "NOAUTH" => TransientKind::Moved,
            _ if has_code("READONLY") => TransientKind::Moved,
            _ if has_code("OOM") => TransientKind::Full,
            _ if TEMPORARY_REFUSALS.into_iter().any(has_code) => TransientKind::Refused,
            _ => TransientKind::Unknown,
        };
        Self::transient(kind, text)
    }

    /// Classifies an error of the `redis` crate. `key` is as in [`StoreError::from_reply`].
    pub fn from_client(error: RedisError, key: &str) -> Self {
        let kind = if error.is_timeout() { TransientKind::Timeout } else { TransientKind::Connection };
        let cause = error.to_string();
        match error.into_server_errors().as_deref() {
            Some([(_, first), ..]) => {
                Self::from_reply(&format!("{} {}", first.code(), first.details().unwrap_or_default()), key)
            }
            _ => Self::Transient { kind, cause },
        }
    }
}
