//! A command, once it has been parsed.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use super::Sample;
use super::aggregator::Aggregator;
use super::error::Error;
use super::filter::Filter;
use super::glob::Glob;
use super::record::{DuplicatePolicy, Options, Rule};
use super::windows::Aggregation;
use crate::protocol::resp::Version;

pub enum Command<'a> {
    Connection(Connection<'a>),
    Change(Change<'a>),
    /// `TS.MADD`
    AddMany(Box<dyn ExactSizeIterator<Item = Change<'a>> + Send + 'a>),
    /// `TS.DEL`
    DeleteSamples(&'a str, RangeInclusive<i64>),
    /// `DEL`
    DeleteKeys(Vec<&'a str>),
    Read(Box<Read>),
}

/// A command that is about the connection or the server.
pub enum Connection<'a> {
    Hello {
        version: Option<Version>,
        password: Option<&'a [u8]>,
        name: Option<&'a [u8]>,
    },
    Auth(&'a [u8]),
    Select(u8),
    Ping,
    Echo(&'a [u8]),
    SetName(&'a [u8]),
    GetName,
    GetId,
    /// `CLIENT SETINFO`, which only describes the client's library.
    SetInfo,
    Info,
    ListModules,
    Multi,
    Exec,
    Discard,
    Quit,
}

/// One change to one key.
pub struct Change<'a> {
    pub key: Cow<'a, str>,
    pub action: Action,
}

/// A time of `None` is `*`, which means now.
pub enum Action {
    Create(Box<Options>),
    Alter(Box<Options>),
    /// Only with `if_new` does it create a missing key.
    Add {
        time: Option<i64>,
        value: f64,
        on_duplicate: Option<DuplicatePolicy>,
        if_new: Option<Box<Options>>,
    },
    Increment {
        time: Option<i64>,
        by: f64,
        if_new: Box<Options>,
    },
    CreateRule(Box<Rule>),
    DeleteRule {
        destination: String,
    },
    Expire {
        at: i64,
        condition: ExpiryCondition,
    },
    Persist,
    /// A sample of `TS.MADD` that cannot be read. The error fills its place in the reply.
    Fail(Error),
}

/// The options of `EXPIRE`.
#[derive(Clone, Copy)]
pub enum ExpiryCondition {
    Always,
    IfNone,
    IfAny,
    IfLater,
    IfEarlier,
}

pub enum Read {
    Get {
        key: String,
        latest: bool,
    },
    Range {
        key: String,
        range: Range,
    },
    Info(String),
    MultiGet {
        selection: Selection,
        latest: bool,
    },
    MultiRange {
        selection: Selection,
        range: Range,
        group_by: Option<GroupBy>,
    },
    QueryIndex(Filter),
    Exists(Vec<String>),
    Type(String),
    /// `unit` is the milliseconds in a unit of the reply.
    TimeToLive {
        key: String,
        unit: i64,
    },
    /// `pattern` is `None` if no key can match, as another type was asked for.
    Scan {
        cursor: usize,
        pattern: Option<Glob>,
        count: usize,
    },
}

/// What to read of each key.
#[derive(Clone, Debug)]
pub struct Range {
    pub times: RangeInclusive<i64>,
    pub is_reverse: bool,
    /// Whether the destination of a rule shows its open window too.
    pub latest: bool,
    /// Sorted.
    pub only_times: Option<Vec<i64>>,
    pub only_values: Option<RangeInclusive<f64>>,
    pub count: Option<usize>,
    pub aggregation: Option<Aggregation>,
}

pub struct Selection {
    pub filter: Filter,
    pub labels: LabelChoice,
}

/// Which of a key's labels a reply has.
pub enum LabelChoice {
    None,
    All,
    Selected(Vec<String>),
}

pub struct GroupBy {
    pub label: String,
    pub reducer: Aggregator,
}

impl From<Read> for Command<'_> {
    fn from(read: Read) -> Self {
        Self::Read(Box::new(read))
    }
}

impl Change<'_> {
    pub fn into_owned(self) -> Change<'static> {
        Change { key: self.key.into_owned().into(), action: self.action }
    }

    /// Its key, and any other that it names.
    pub fn keys(&self) -> impl Iterator<Item = &str> + Clone {
        let destination = match &self.action {
            Action::CreateRule(rule) => Some(rule.destination.as_str()),
            Action::DeleteRule { destination } => Some(destination.as_str()),
            _ => None,
        };
        std::iter::once(&*self.key).chain(destination)
    }
}

impl ExpiryCondition {
    /// A key without an expiry counts as one that expires last.
    pub fn allows(self, current: Option<i64>, new: i64) -> bool {
        match self {
            Self::Always => true,
            Self::IfNone => current.is_none(),
            Self::IfAny => current.is_some(),
            Self::IfLater => current.is_some_and(|current| new > current),
            Self::IfEarlier => current.is_none_or(|current| new < current),
        }
    }
}

impl Range {
    pub fn of(times: RangeInclusive<i64>) -> Self {
        Self {
            times,
            is_reverse: false,
            latest: false,
            only_times: None,
            only_values: None,
            count: None,
            aggregation: None,
        }
    }

    pub fn is_filtered(&self) -> bool {
        self.only_times.is_some() || self.only_values.is_some()
    }

    /// Whether a sample passes `FILTER_BY_TS` and `FILTER_BY_VALUE`.
    pub fn keeps(&self, sample: Sample) -> bool {
        self.only_times.as_ref().is_none_or(|times| times.binary_search(&sample.time).is_ok())
            && self.only_values.as_ref().is_none_or(|values| values.contains(&sample.value))
    }
}
