//! Each series' newest point.

use futures_util::future::try_join_all;

use super::scan::{FULL_PART, Scan};
use super::{Cursor, Page, Queries, Query, QueryError, Warnings};
use crate::model::{Columns, time};
use crate::storage::{Age, Found};

/// This many series are read together, so that they do not each wait for Redis in turn.
const SERIES_AT_ONCE: usize = 32;
/// A page ends early once its values weigh this much: 16 MiB of cells.
const MAX_PAGE_WEIGHT: usize = 512 * 1024;

impl Queries {
    /// A page with the newest point of each series, if that is within `retention.raw` and before the time `until`.
    pub async fn latest(&self, query: &Query, until: i64, warnings: &Warnings) -> Result<Page, QueryError> {
        let policy = self.reader.policy().await?;
        let range = time::now() - policy.longest_raw()..=i64::MAX;
        let cursor = query.cursor.clone().map(|cursor| Cursor { range: range.clone(), ..cursor });
        let query = &Query { range: range.clone(), cursor, fields: Vec::new(), ..query.clone() };
        let scan = self.scan(query, policy, &[], warnings).await?;

        let mut page = Page::default();
        let mut weight = 0;
        for some in scan.series.chunks(SERIES_AT_ONCE) {
            let mut reads = Vec::new();
            for found in some {
                reads.push(newest_point(&scan, found, *range.start()..until));
            }
            for (found, point) in some.iter().zip(try_join_all(reads).await?) {
                if point.is_empty() {
                    continue;
                }
                if page.series.len() == self.limit(query) || weight > MAX_PAGE_WEIGHT {
                    page.next = Some(Cursor { range, series: found.series.text().into(), time: 0 });
                    return Ok(page);
                }
                weight += point.weight();
                page.series.push((found.series.clone(), point));
            }
            tokio::task::yield_now().await;
        }
        Ok(page)
    }
}

/// It is empty unless the series' newest point is within `wanted`.
async fn newest_point(scan: &Scan<'_>, found: &Found, wanted: std::ops::Range<i64>) -> Result<Columns, QueryError> {
    let Some(time) = scan.newest_time(found).await?.filter(|time| wanted.contains(time)) else {
        return Ok(Columns::default());
    };
    Ok(scan.read(found, time..=time, FULL_PART, Age::Any).await?.columns)
}
