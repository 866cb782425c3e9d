//! Old data, in a directory or on S3. docs/reference/format/archive.md describes the files.
//!
//! Raw points are Parquet files. A day's files divide its series between them, in order, and a series never moves to
//! another file. So every change is the atomic replacement of one file, and no reader ever meets a value twice.
//!
//! `rollups` are segments, one file for each tier and up to a month. A `catalog` says which files there are.

mod audit;
mod backend;
mod catalog;
mod cleanup;
mod current;
mod delete;
mod error;
mod fetch;
mod files;
mod find;
mod footer;
mod group;
mod marker;
mod plain;
mod private;
mod raw_day;
mod reader;
mod rewrite;
mod rollup_name;
pub mod rollups;
#[cfg(test)]
mod tests;
mod upload;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use backend::Backend;
pub use catalog::{Catalog, RollupFile};
pub use current::CurrentArchive;
pub use delete::Replacement;
pub use error::ArchiveError;
use fetch::Caches;
pub use fetch::version_of;
pub use files::is_upload;
pub use find::ValueCounts;
pub use marker::Owner;
use prometheus::IntCounter;
pub use raw_day::{RawDay, RawSeries};
pub use rewrite::Rewrite;
pub use rollup_name::{Days, OutdatedNote, RollupName};
pub use upload::Upload;
pub use writer::parquet_bytes;

use crate::config::{self, ConfigError};
use crate::telemetry::Metrics;

/// A handle to one archive. Clones share its clients and caches.
#[derive(Clone)]
pub struct Archive(Arc<Shared>);

struct Shared {
    backend: Backend,
    /// The archive is known to have had a marker, so it counts as missing if the marker is gone.
    requires_marker: AtomicBool,
    /// Days were archived before there was a marker, so it counts as missing if it has neither a marker nor a day.
    requires_days: AtomicBool,
    caches: Caches,
    bytes_read: IntCounter,
    bytes_written: IntCounter,
}

impl Archive {
    /// Returns `None` if `archive.url` is not set. No request is made until the archive is used.
    pub fn open(settings: &config::Archive, metrics: &Metrics) -> Result<Option<Self>, ConfigError> {
        let Some(url) = settings.url.get() else { return Ok(None) };
        Ok(Some(Self(Arc::new(Shared {
            backend: Backend::new(url, settings)?,
            requires_marker: AtomicBool::new(false),
            requires_days: AtomicBool::new(false),
            caches: Caches::default(),
            bytes_read: metrics.archive_read.clone(),
            bytes_written: metrics.archive_written.clone(),
        }))))
    }
}
