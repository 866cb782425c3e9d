//! Counts the points that a delete would remove.

use super::context::Context;
use super::scan::{FULL_PART, SMALL_PART};
use super::series::read_windows;
use super::{Queries, Query, QueryError, Warnings};
use crate::model::time::{Bucket, DAY, overlap};
use crate::model::{Grid, Series};
use crate::storage::{Age, Deletion, Found};

impl Queries {
    /// Each series that has points in the range, with their number. Points that are left only as rollups count too.
    pub async fn count_points(
        &self,
        deletion: &Deletion,
        warnings: &Warnings,
        progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<Vec<(Series, u64)>, QueryError> {
        let selector = deletion.selector.at_least().clone();
        let query = Query { selector, fields: Vec::new(), range: deletion.range(), limit: None, cursor: None };
        let policy = self.reader.policy().await?;
        let tiers = policy.all_tiers();
        let mut scan = self.scan(&query, policy, tiers.all(), warnings).await?;
        scan.series.retain(|found| deletion.selector.selects(found.series.text()));
        let context = Context::new(&scan, deletion.range(), warnings);
        let mut counts = Vec::new();
        for (index, found) in scan.series.iter().enumerate() {
            let mut points = 0;
            for &day in &found.days {
                points += count_day(&context, found, day).await?;
            }
            counts.extend((points > 0).then(|| (found.series.clone(), points)));
            progress(index + 1, scan.series.len());
        }
        Ok(counts)
    }
}

async fn count_day(context: &Context<'_>, found: &Found, day: Bucket) -> Result<u64, QueryError> {
    let range = overlap(&context.range, &day.range());
    let mut raw_points = 0;
    let mut next = Some(*range.start());
    while let Some(from) = next {
        let part = context.scan.read(found, from..=*range.end(), FULL_PART, Age::Any).await?;
        raw_points += part.columns.points().len() as u64;
        next = part.rest;
    }
    // Rollups count each field apart, so the fullest one stands for the points.
    let totals = read_windows(context, found, &range, &Grid::Fixed(DAY), SMALL_PART).await?.windows;
    let is_whole_day = range == day.range();
    let in_rollups = totals.all().map(|(_, total)| if is_whole_day { total.seen } else { total.count });
    Ok(in_rollups.fold(raw_points, u64::max))
}
