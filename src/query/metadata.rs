//! The types and help texts that a team may see.

use std::collections::{BTreeMap, BTreeSet};

use super::{Queries, QueryError, Warnings};
use crate::model::prometheus_view::stored_name;
use crate::model::time::{self, DAY};
use crate::model::{Metadata, Team};

/// Metadata describes a family of metrics, whose names are the family's with one of these endings.
const FAMILY_ENDINGS: [&str; 8] = ["", "_total", "_bucket", "_count", "_sum", "_gcount", "_gsum", "_info"];

impl Queries {
    /// A team gets what it has sent itself, and what tokens without labels have sent about the metrics that it has.
    pub async fn metadata(&self, warnings: &Warnings) -> Result<BTreeMap<String, Metadata>, QueryError> {
        let own_names = if self.team.is_restricted() { Some(self.recent_names(warnings).await?) } else { None };
        let is_own = |family: &str| {
            let has_member =
                |names: &BTreeSet<String>| FAMILY_ENDINGS.iter().any(|end| names.contains(&format!("{family}{end}")));
            own_names.as_ref().is_none_or(has_member)
        };
        let mut visible = BTreeMap::new();
        // A team's entry sorts after the one without a team, and so replaces it.
        for (tagged, metadata) in self.reader.metadata().await? {
            let (family, sender) = Team::split_tag(&tagged);
            if sender.map_or_else(|| is_own(family), |sender| self.team.may_see(sender)) {
                visible.insert(family.into(), metadata);
            }
        }
        Ok(visible)
    }

    /// The names in PromQL of the series of the last two days, for which metadata is kept.
    async fn recent_names(&self, warnings: &Warnings) -> Result<BTreeSet<String>, QueryError> {
        let names = self.find_names("", &(time::now() - 2 * DAY..=i64::MAX), warnings).await?;
        Ok(names.iter().flat_map(|(metric, fields)| fields.iter().map(|field| stored_name(metric, field))).collect())
    }
}
