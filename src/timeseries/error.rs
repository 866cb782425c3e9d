//! Error replies. Where RedisTimeSeries or Redis has the same error, the text is theirs, because programs look for it.

use std::sync::Arc;

use crate::model::Reason;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("ERR TSDB: the key does not exist")]
    NoKey,
    #[error("ERR TSDB: the key is not a TSDB key")]
    NoKeyToAddTo,
    #[error("ERR TSDB: key already exists")]
    KeyExists,
    #[error("ERR TSDB: the key is read-only, as its samples come from an agent or from another team")]
    ReadOnly,
    #[error("ERR TSDB: several teams have this key: find their series with a filter")]
    Ambiguous,
    #[error("ERR TSDB: the samples stay, as others have written to their series too: use `tidegate delete`")]
    SharedSeries,
    #[error("ERR TSDB: Timestamp is older than retention")]
    OlderThanRetention,
    #[error("ERR TSDB: Error at upsert, update is not supported when DUPLICATE_POLICY is set to BLOCK mode")]
    Duplicate,
    #[error("{}, or either current or new value is NaN and DUPLICATE_POLICY is MAX/MIN/SUM", Self::Duplicate)]
    DuplicateNan,
    #[error("TSDB: timestamp must be equal to or higher than the maximum existing timestamp")]
    IncrementInPast,
    #[error("ERR TSDB: compaction rule does not exist")]
    NoRule,
    /// The arguments are wrong, for this reason.
    #[error("ERR TSDB: {0}")]
    Invalid(&'static str),
    /// It is past one of tidegate's own limits, or breaks one of its rules.
    #[error("ERR TSDB: {0}")]
    Refused(Arc<str>),
    /// A sample's time is outside the accepted range.
    #[error("ERR TSDB: {0}")]
    Skew(Arc<str>),
    #[error("TRYAGAIN {0}")]
    Unavailable(Arc<str>),
    #[error("ERR unknown command {0}: this port has only RedisTimeSeries's commands")]
    UnknownCommand(Arc<str>),
    #[error("ERR unknown subcommand {0}")]
    UnknownSubcommand(Arc<str>),
    #[error("ERR wrong number of arguments for '{0}' command")]
    Arity(&'static str),
    /// An error of Redis itself, with its code.
    #[error("{0}")]
    Redis(&'static str),
    #[error("NOAUTH Authentication required.")]
    NoToken,
    #[error("NOPERM {0}")]
    Scope(Arc<str>),
}

impl Error {
    pub const SYNTAX: Self = Self::Redis("ERR syntax error");
    pub const NOT_AN_INTEGER: Self = Self::Redis("ERR value is not an integer or out of range");

    pub fn refused(cause: impl ToString) -> Self {
        Self::Refused(cause.to_string().into())
    }

    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string().into())
    }

    /// The reason under which a sample with this error is counted.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Unavailable(_) => Reason::Unavailable,
            Self::Skew(_) => Reason::Skew,
            Self::Refused(_) => Reason::Limit,
            Self::OlderThanRetention => Reason::Expired,
            Self::Duplicate | Self::DuplicateNan | Self::IncrementInPast => Reason::Duplicate,
            _ => Reason::Malformed,
        }
    }

    /// Whether Redis finds this error as it queues a command, and so refuses the whole transaction.
    pub fn aborts_transaction(&self) -> bool {
        matches!(self, Self::UnknownCommand(_) | Self::Arity(_) | Self::NoToken | Self::Scope(_))
    }
}
