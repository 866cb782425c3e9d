//! Finds series, in Redis and in the archive.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::archive_search::Footers;
use super::archived::Lookup;
use super::warnings::{Warning, Warnings};
use super::{Queries, Query, QueryError};
use crate::config::Tier;
use crate::model::{SHARDS, Selector, Shard};
use crate::storage::{Found, Policy, SeriesSearch, View};

/// The series that a query selects.
pub struct Selection {
    /// Sorted by their text.
    pub series: Vec<Found>,
    pub redis: View,
    pub archive: Lookup,
    pub footers: Footers,
}

impl Queries {
    /// Every search for series goes by a selector from here.
    pub(super) fn within_team(&self, mut selector: Selector) -> Selector {
        selector.matchers.extend(self.team.matchers());
        selector
    }

    /// The query's series, from its cursor on. `tiers` are those that can stand in for raw points.
    pub(super) async fn find(
        &self,
        query: &Query,
        policy: &Arc<Policy>,
        tiers: &[Tier],
        warnings: &Warnings,
    ) -> Result<Selection, QueryError> {
        let range = query.range();
        self.warn_of_gaps(&range, warnings).await?;
        let shards = self.reachable_shards(warnings).await?;
        let max_series = self.config.query.max_series.get();
        let selector = self.within_team(query.selector.clone());
        let redis = self.reader.view(&selector, &range).await?;
        let mut search = SeriesSearch::new(&selector, max_series);
        redis.find_series(&mut search).await?;
        warnings.add_problems(&redis);
        let mut archive = self.archived.lookup(policy, &range, longest_retention(policy, tiers), warnings);
        let footers = Box::pin(archive.find_series(&redis, &selector, &mut search, max_series)).await?;
        let mut series = search.finish();
        if series.len() > max_series {
            return Err(QueryError::TooManySeries(max_series));
        }
        // The archive also has the series of a primary that is down, but not their latest values.
        series.retain(|found| shards.contains(&found.series.id().shard()));
        if let Some(cursor) = &query.cursor {
            series.retain(|found| found.series.text() >= cursor.series.as_str());
        }
        Ok(Selection { series, redis, archive, footers })
    }

    /// The query's series, including those of which only rollups are left.
    pub(super) async fn find_in_any_tier(&self, query: &Query, warnings: &Warnings) -> Result<Vec<Found>, QueryError> {
        let policy = self.reader.policy().await?;
        let selection = self.find(query, &policy, policy.tiers().all(), warnings).await?;
        Ok(selection.series)
    }

    /// Call this before reading, so that a point that leaves a spool meanwhile is either read or warned of.
    pub(super) async fn warn_of_gaps(
        &self,
        range: &RangeInclusive<i64>,
        warnings: &Warnings,
    ) -> Result<(), QueryError> {
        let gaps = self.reader.gaps(range).await?;
        for sentence in gaps.pending {
            warnings.add(Warning::Pending(sentence));
        }
        for sentence in gaps.lost {
            warnings.add(Warning::Lost(sentence));
        }
        Ok(())
    }

    pub(super) async fn reachable_shards(&self, warnings: &Warnings) -> Result<Vec<Shard>, QueryError> {
        let shards = self.reader.reachable_shards().await?;
        if shards.len() < SHARDS {
            warnings.add(Warning::PrimaryDown);
        }
        Ok(shards)
    }
}

/// The longest retention among raw points and `tiers`.
pub fn longest_retention(policy: &Policy, tiers: &[Tier]) -> i64 {
    tiers.iter().map(|tier| tier.retention).fold(policy.raw(), i64::max)
}
