//! The settings: their types and their defaults. config/tidegate.toml describes each.

mod access;
mod archive;
mod error;
mod load;
mod memory;
mod redis_address;
mod rules;
mod selector;
mod text_file;
mod tiers;
mod toml;
mod values;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use access::Network;
pub use access::{Password, Secret};
pub use archive::{ArchiveUrl, Endpoint};
pub use error::ConfigError;
pub use memory::MemoryLimit;
pub use redis_address::{HostPort, RedisUrl};
pub use selector::SelectorText;
use serde::{Deserialize, Serialize};
pub use text_file::{read_text_file, was_not_utf8};
pub use tiers::{Tier, Tiers};
pub use toml::parse_toml;
pub use values::{List, Listen, Optional, Size, Span};
use values::{Prefix, choice};

use crate::model::time::Width;
use crate::protocol::statsd::Dialect as StatsdDialect;

/// Declares a table of settings, each with its type and default.
macro_rules! section {
    ($name:ident { $($(#[$with:meta])? $key:ident: $type:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$with])? pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub redis: Redis,
    pub http: Http,
    pub line: Line,
    pub influx: Influx,
    pub graphite: Graphite,
    pub statsd: Statsd,
    pub resp: Resp,
    pub otlp: Otlp,
    pub ingest: Ingest,
    pub storage: Storage,
    pub retention: Retention,
    pub archive: Archive,
    pub flush: Flush,
    pub clock: Clock,
    pub spool: Spool,
    pub auth: Auth,
    pub quota: Quota,
    pub limits: Limits,
    pub query: Query,
    pub log: Log,
    #[serde(skip)]
    pub given: Given,
}

/// Which of the settings that the store records were in the file or the environment. The store supplies the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    pub raw: bool,
    pub rollups: bool,
    pub rules: bool,
    pub events: bool,
    pub archive_url: bool,
    pub archive_retention: bool,
    pub max_hold: bool,
}

section!(Redis {
    url: RedisUrl = RedisUrl::local(),
    #[serde(deserialize_with = "values::untrimmed")]
    password: Optional<Password> = Optional(None),
    password_file: Optional<PathBuf> = Optional(None),
    ca_file: Optional<PathBuf> = Optional(None),
    seeds: List<HostPort> = List::default(),
    sentinels: List<RedisUrl> = List::default(),
    sentinel_name: String = "mymaster".into(),
    wait_replicas: u8 = 0,
});

section!(Http {
    listen: Optional<Listen> = Listen::loopback(8086),
    tls_cert_file: Optional<PathBuf> = Optional(None),
    tls_key_file: Optional<PathBuf> = Optional(None),
});

section!(Line {
    tcp: Optional<Listen> = Listen::loopback(8089),
    udp: Optional<Listen> = Listen::loopback(8089),
});

section!(Influx { database_label: Optional<String> = Optional(None) });

section!(Graphite { tcp: Optional<Listen> = Optional(None), udp: Optional<Listen> = Optional(None) });

section!(Statsd {
    udp: Optional<Listen> = Optional(None),
    #[serde(deserialize_with = "choice")]
    dialect: StatsdDialect = StatsdDialect::Auto,
    interval: Span = Span::seconds(10),
    max_memory: Size = Size::mib(32),
});

section!(Resp { tcp: Optional<Listen> = Optional(None) });

section!(Otlp { resource_labels: List<String> = List(RESOURCE_LABELS.map(String::from).into()) });

/// These resource attributes tell senders apart, and stay the same when a process restarts.
const RESOURCE_LABELS: [&str; 7] = [
    "host.name",
    "container.name",
    "deployment.environment.name",
    "k8s.cluster.name",
    "k8s.namespace.name",
    "k8s.pod.name",
    "k8s.container.name",
];

section!(Ingest { relabel_file: Optional<PathBuf> = Optional(None) });

section!(Storage {
    prefix: Prefix = Prefix("ts".into()),
    #[serde(deserialize_with = "choice")]
    layout: Layout = Layout::Open,
    #[serde(deserialize_with = "choice")]
    bucket: Width = Width::Day,
    max_memory: MemoryLimit = MemoryLimit::Percent(80),
});

section!(Retention {
    raw: Span = Span::days(7),
    rollups: Tiers = Tiers::standard(),
    rules: Vec<RetentionRule> = Vec::new(),
    events: Span = Span::days(90),
});

/// Another retention for some series. What it leaves out is inherited.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RetentionRule {
    #[serde(rename = "match")]
    pub selector: SelectorText,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raw: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollups: Option<Tiers>,
}

section!(Archive {
    url: Optional<ArchiveUrl> = Optional(None),
    retention: Optional<Span> = Optional(None),
    max_hold: Span = Span::days(7),
    endpoint: Optional<Endpoint> = Optional(None),
    region: Optional<String> = Optional(None),
    access_key_id: Optional<Secret> = Optional(None),
    secret_access_key: Optional<Secret> = Optional(None),
    instance_metadata: bool = false,
});

section!(Flush { interval: Span = Span::millis(10), jitter: Span = Span::millis(10), smoothing: bool = true });

section!(Clock {
    max_future: Span = Span::minutes(10),
    max_past: Optional<Span> = Optional(None),
    #[serde(deserialize_with = "choice")]
    on_skew: OnSkew = OnSkew::Correct,
});

section!(Spool {
    dir: Optional<PathBuf> = Optional(None),
    max_size: Size = Size::mib(1024),
});

section!(Auth {
    token: Optional<Secret> = Optional(None),
    tokens_file: Optional<PathBuf> = Optional(None),
    allowed_networks: List<Network> = List::default(),
});

section!(Quota {
    points: u64 = 0,
    window: Span = Span::minutes(1),
    sliding: bool = true,
    series: u64 = 0,
    series_per_metric: u64 = 0,
    series_idle: Span = Span::minutes(60),
});

section!(Limits {
    body: Size = Size::mib(32),
    bodies: Size = Size::mib(64),
    queue: Size = Size::mib(32),
    connections: NonZeroUsize = non_zero::<4096>(),
    client_timeout: Span = Span::seconds(45),
    http_idle: Span = Span::seconds(75),
    tcp_idle: Span = Span::minutes(15),
});

section!(Query {
    max_points: NonZeroUsize = non_zero::<100_000>(),
    max_series: NonZeroUsize = non_zero::<100_000>(),
    max_samples: NonZeroUsize = non_zero::<2_000_000>(),
    max_memory: Size = Size::mib(256),
    timeout: Span = Span::seconds(30),
    cache_ttl: Optional<Span> = Optional(None),
});

section!(Log {
    #[serde(deserialize_with = "choice")]
    level: Level = Level::Info,
    #[serde(deserialize_with = "choice")]
    format: LogFormat = LogFormat::Text,
});

const fn non_zero<const N: usize>() -> NonZeroUsize {
    NonZeroUsize::MIN.saturating_add(N - 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Open,
    Packed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnSkew {
    /// Corrects a wrong clock, and refuses what looks like history.
    Correct,
    Reject,
    /// Corrects history too. Only a write that says `?on_skew=correct` gets this.
    #[serde(skip)]
    AlwaysCorrect,
    /// Takes history as it is, into the rollups and the archive. Only a write can ask for this.
    #[serde(skip)]
    Backfill,
}

impl OnSkew {
    pub fn may_correct(self) -> bool {
        matches!(self, Self::Correct | Self::AlwaysCorrect)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}
