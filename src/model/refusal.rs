//! Why a point was not stored.

use super::histogram::InvalidHistogram;
use super::limits;

/// The `reason` label under which a refused or lost point is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Malformed,
    Limit,
    Skew,
    /// It is valid, but of a kind that is not stored.
    Unsupported,
    /// Its bucket had passed its retention by the time it could be written.
    Expired,
    /// Its key holds something that is not tidegate's.
    WrongType,
    /// The daemon's memory budget was spent.
    Overload,
    /// Redis could not take it in time.
    Unavailable,
    /// Its token had used up its quota for the window.
    Quota,
    /// Its series was new, and the cap on active series had been reached.
    SeriesCap,
    /// Redis refuses it while it takes other points.
    RedisError,
    /// Its RedisTimeSeries key has a sample at that time or later, and may not have it replaced.
    Duplicate,
}

impl Reason {
    pub const ALL: [Self; 12] = [
        Self::Malformed,
        Self::Limit,
        Self::Skew,
        Self::Unsupported,
        Self::Expired,
        Self::WrongType,
        Self::Overload,
        Self::Unavailable,
        Self::Quota,
        Self::SeriesCap,
        Self::RedisError,
        Self::Duplicate,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Limit => "limit",
            Self::Skew => "skew",
            Self::Unsupported => "unsupported",
            Self::Expired => "expired",
            Self::WrongType => "wrong_type",
            Self::Overload => "overload",
            Self::Unavailable => "unavailable",
            Self::Quota => "quota",
            Self::SeriesCap => "series_cap",
            Self::RedisError => "redis_error",
            Self::Duplicate => "duplicate",
        }
    }
}

/// A final verdict on one line or sample: sending it again will not help.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The line or sample, counted from 1; 0 if the input was refused as a whole.
    pub position: u32,
    pub reason: Reason,
    pub cause: String,
}

impl Refusal {
    pub fn new(position: u32, reason: Reason, cause: impl Into<String>) -> Self {
        Self { position, reason, cause: cause.into() }
    }

    pub fn malformed(position: u32, cause: impl Into<String>) -> Self {
        Self::new(position, Reason::Malformed, cause)
    }
}

/// A rule that a point breaks, whichever protocol it came in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the {0} name is empty")]
    EmptyName(&'static str),
    #[error("label {0} has an empty value")]
    EmptyLabel(String),
    #[error("label {0} appears twice")]
    DuplicateLabel(String),
    #[error("a name or label is not UTF-8")]
    Encoding,
    #[error("there is no field")]
    NoField,
    #[error("a {0} name is longer than the limit of {limit} bytes", limit = limits::NAME_BYTES)]
    LongName(&'static str),
    #[error("the metric name and labels are longer than the limit of {} bytes", limits::SERIES_BYTES)]
    LongSeries,
    #[error("field {0} holds a string longer than the limit of {limit} bytes", limit = limits::STRING_BYTES)]
    LongString(String),
    #[error("there are more labels than the limit of {}", limits::LABELS)]
    ManyLabels,
    #[error("there are more fields than the limit of {}", limits::FIELDS)]
    ManyFields,
    #[error("a histogram is invalid: {0}")]
    Histogram(#[from] InvalidHistogram),
}

impl Invalid {
    /// The refusal of the line or sample at `position`.
    pub fn at(self, position: u32) -> Refusal {
        let reason = match self {
            Self::EmptyName(_) | Self::EmptyLabel(_) | Self::DuplicateLabel(_) | Self::Encoding | Self::NoField => {
                Reason::Malformed
            }
            Self::LongName(_) | Self::LongSeries | Self::LongString(_) | Self::ManyLabels | Self::ManyFields => {
                Reason::Limit
            }
            Self::Histogram(invalid) if invalid.is_limit() => Reason::Limit,
            Self::Histogram(_) => Reason::Malformed,
        };
        Refusal::new(position, reason, self.to_string())
    }
}

/// Makes a user's text safe to put in a message: quoted, cut short, and with control characters escaped.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARACTERS: usize = 80;
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
