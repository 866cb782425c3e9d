//! Opens views of the store for queries.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::connection::StoreConnection;
use super::connector::StoreConnector;
use super::policy::Policy;
use super::view::View;
use super::{Store, meta};
use crate::client::{StoreError, TransientKind};
use crate::model::{ColumnSelector, Selector, Series, Shard, time};

/// Each reader has connections of its own, so that a large read never delays a write's reply.
pub struct Reader {
    pub connector: StoreConnector,
}

impl Reader {
    pub fn new(store: &Store) -> Self {
        Self { connector: StoreConnector::new(store) }
    }

    /// The store's policy. This connects first, because until then the policy reflects only the settings.
    pub async fn policy(&self) -> Result<Arc<Policy>, StoreError> {
        self.connector.connect().await?;
        Ok(self.connector.store.policy())
    }

    /// All shards, except those of a Cluster primary that is down.
    pub async fn reachable_shards(&self) -> Result<Vec<Shard>, StoreError> {
        let connection = self.connector.connect().await?;
        Ok(Shard::all().filter(|&shard| !connection.is_down(shard)).collect())
    }

    pub async fn view(&self, selector: &Selector, range: &RangeInclusive<i64>) -> Result<View, StoreError> {
        View::of_selector(self.connect_for(range).await?, selector, range).await
    }

    pub async fn view_of_columns(
        &self,
        selector: &ColumnSelector,
        range: &RangeInclusive<i64>,
    ) -> Result<View, StoreError> {
        View::of_columns(self.connect_for(range).await?, selector, range).await
    }

    /// Fails if the upgrade has yet to convert a day of `range`.
    async fn connect_for(&self, range: &RangeInclusive<i64>) -> Result<Arc<StoreConnection>, StoreError> {
        let connection = self.connector.connect().await?;
        if check_converted(&connection, range).is_err() {
            // Another process may be doing the upgrade, and have got further.
            meta::check(&connection).await?;
            check_converted(&connection, range)?;
        }
        Ok(connection)
    }

    pub async fn view_of(&self, series: &[&Series], range: &RangeInclusive<i64>) -> Result<View, StoreError> {
        View::of_series(self.connector.connect().await?, series, range).await
    }
}

fn check_converted(connection: &StoreConnection, range: &RangeInclusive<i64>) -> Result<(), StoreError> {
    let progress = match connection.store.policy().upgrade.map(|upgrade| upgrade.converted_from) {
        Some(None) => "no day is converted yet".into(),
        Some(Some(from)) if *range.start() < from => {
            format!("only the days from {} on are converted so far", time::Width::Day.bucket(from).date())
        }
        _ => return Ok(()),
    };
    Err(StoreError::transient(
        TransientKind::Upgrading,
        format!("the store is being upgraded to format 2, and {progress}"),
    ))
}
