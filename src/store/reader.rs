//! Finds series and reads their points.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::index::{self, Found, Names, Selector};
use super::link::Link;
use super::session::Session;
use super::{Store, StoreError, open};
use crate::config::Layout;
use crate::model::Columns;
use crate::model::time::{self, DAY, overlap};

/// Has connections of its own, so that a large read never delays a write's reply.
pub struct Reader {
    link: Link,
}

/// A series' points from the start of a range, with none left out.
#[derive(Debug, Default)]
pub struct Portion {
    /// Settled.
    pub columns: Columns,
    pub points: usize,
    /// Where to read on, if the range may hold more.
    pub rest: Option<i64>,
}

/// The raw points of some series, for one query.
pub struct View {
    session: Arc<Session>,
}

impl Reader {
    pub fn new(store: &Store) -> Self {
        Self { link: Link::new(store) }
    }

    /// The selected series with points on the days of `range`, in the order of their texts. It stops looking once it
    /// has more than `most`.
    pub async fn find(
        &self,
        selector: &Selector,
        range: &RangeInclusive<i64>,
        most: usize,
    ) -> Result<Vec<Found>, StoreError> {
        let range = overlap(range, &self.link.store.horizon(self.link.store.longest_retention()));
        index::find(&*self.link.session().await?, selector, &range, most).await
    }

    /// The metrics that start with `prefix` in the months of `range`, unless they have more than `most` fields.
    pub async fn names(
        &self,
        prefix: &str,
        range: &RangeInclusive<i64>,
        most: usize,
    ) -> Result<Option<Names>, StoreError> {
        let range = overlap(range, &self.link.store.horizon(self.link.store.longest_retention()));
        index::names(&*self.link.session().await?, prefix, &range, most).await
    }

    pub async fn view(&self) -> Result<View, StoreError> {
        Ok(View { session: self.link.session().await? })
    }
}

impl Store {
    /// The times that keys kept for `retention` can hold, with room for daemons whose clocks and settings differ.
    fn horizon(&self, retention: i64) -> RangeInclusive<i64> {
        let now = time::now();
        now - retention - 2 * DAY..=now.saturating_add(self.config().clock.max_future.nanos() + 31 * DAY)
    }
}

impl View {
    /// Reads from the start of `range` until it has about `wanted` points.
    pub async fn read(&self, found: &Found, range: &RangeInclusive<i64>, wanted: usize) -> Result<Portion, StoreError> {
        let (store, mut all) = (&self.session.store, Portion::default());
        let range = overlap(range, &store.horizon(store.config().retention.raw.nanos()));
        for day in &found.days {
            for bucket in store.config().storage.bucket.buckets(&overlap(&range, &day.range())) {
                let (range, missing) = (overlap(&range, &bucket.range()), wanted.saturating_sub(all.points));
                if missing == 0 {
                    return Ok(Portion { rest: Some(*range.start()), ..all });
                }
                let portion = match store.config().storage.layout {
                    Layout::Open => open::read(&self.session, &found.series, bucket, range, missing).await?,
                };
                all.columns.append(portion.columns);
                all.points += portion.points;
                if portion.rest.is_some() {
                    return Ok(Portion { rest: portion.rest, ..all });
                }
            }
        }
        Ok(all)
    }
}
