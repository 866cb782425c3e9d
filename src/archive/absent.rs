//! Stands for the archive in a build without its feature, where the settings allow none.

mod error;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub use error::ArchiveError;

use crate::config::{self, ConfigError};
use crate::model::Series;
use crate::model::time::Bucket;
use crate::store::{Names, Portion, Selector};
use crate::telemetry::Metrics;

#[derive(Clone)]
pub enum Archive {}

pub enum Shelf {}

impl Archive {
    pub fn open(_: &config::Archive, _: &Metrics) -> Result<Option<Self>, ConfigError> {
        Ok(None)
    }

    pub async fn find(&self, _: &Selector, _: &RangeInclusive<i64>, _: usize) -> Result<Shelf, ArchiveError> {
        match *self {}
    }

    pub async fn names(&self, _: &str, _: &RangeInclusive<i64>, _: usize) -> Result<Names, ArchiveError> {
        match *self {}
    }
}

impl Shelf {
    pub fn series(&self) -> &BTreeMap<Series, BTreeMap<Bucket, u64>> {
        match *self {}
    }

    pub async fn read(
        &self,
        _: &Series,
        _: &RangeInclusive<i64>,
        _: &[String],
        _: usize,
    ) -> Result<Portion, ArchiveError> {
        match *self {}
    }
}
