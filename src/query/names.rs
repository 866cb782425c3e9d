//! Finds the names of metrics and fields, in Redis and in the archive.

use std::ops::RangeInclusive;

use super::find::longest_retention;
use super::{Queries, QueryError, Warnings};
use crate::model::prometheus_view::NAME_LABEL;
use crate::model::{MatchKind, Matcher, Selector, Series};
use crate::storage::{FieldSearch, Names};

impl Queries {
    /// The metrics that start with `prefix`, with their fields. Names are kept by the day, so some may have no
    /// point within `range`.
    pub(super) async fn find_names(
        &self,
        prefix: &str,
        range: &RangeInclusive<i64>,
        warnings: &Warnings,
    ) -> Result<Names, QueryError> {
        self.warn_of_gaps(range, warnings).await?;
        let max_fields = self.config.query.max_series.get();
        let mut search = FieldSearch::new(prefix, max_fields);
        if self.team.is_restricted() {
            Box::pin(self.search_columns(prefix, range, &mut search, warnings)).await?;
        } else {
            self.search_lists(prefix, range, &mut search, warnings).await?;
        }
        search.finish().ok_or(QueryError::TooManySeries(max_fields))
    }

    /// Reads each segment's list of fields. That is quick, but a list does not say whose fields they are.
    async fn search_lists(
        &self,
        prefix: &str,
        range: &RangeInclusive<i64>,
        search: &mut FieldSearch,
        warnings: &Warnings,
    ) -> Result<(), QueryError> {
        let policy = self.reader.policy().await?;
        self.reachable_shards(warnings).await?;
        let redis = self.reader.view(&Selector::default(), range).await?;
        redis.find_fields(search).await?;
        warnings.add_problems(&redis);
        let retention = longest_retention(&policy, policy.tiers().all());
        let mut archive = self.archived.lookup(&policy, range, retention, warnings);
        Box::pin(archive.find_fields(&redis, prefix, search, self.config.query.max_series.get())).await
    }

    async fn search_columns(
        &self,
        prefix: &str,
        range: &RangeInclusive<i64>,
        search: &mut FieldSearch,
        warnings: &Warnings,
    ) -> Result<(), QueryError> {
        // The matcher only narrows the search, so a prefix that is too long for a pattern can do without it.
        let on_name = Matcher::new(NAME_LABEL, MatchKind::Like, &format!("{}.*", regex_syntax::escape(prefix))).ok();
        let escaped_prefix = Series::escape(prefix);
        let mut add = |text: &str, field: &str, _| {
            let (metric, _) = Series::split(text);
            if metric.starts_with(&escaped_prefix) {
                search.add(metric, field);
            }
            Ok(())
        };
        self.visit_columns(on_name.as_slice(), range, warnings, &mut add).await?;
        Ok(())
    }
}
