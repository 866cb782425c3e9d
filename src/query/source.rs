//! Where one query's points come from.

use std::ops::RangeInclusive;

use super::QueryError;
use super::archived::Holdings;
use crate::store::{Found, Portion, View};

pub struct Source<'a> {
    pub view: View,
    pub archived: Option<Holdings<'a>>,
    /// All of them if empty.
    pub fields: &'a [String],
}

impl Source<'_> {
    /// A series' points from the start of `range`, about as many as are `wanted`.
    pub async fn points(
        &self,
        found: &Found,
        range: RangeInclusive<i64>,
        wanted: usize,
    ) -> Result<Portion, QueryError> {
        let mut all = match &self.archived {
            Some(archived) => archived.read(&found.series, &range, self.fields, wanted).await?,
            None => Portion::default(),
        };
        let up_to = |rest: Option<i64>| *range.start()..=rest.map_or(*range.end(), |rest| rest - 1);
        let recent = self.view.read((&found.series).into(), &found.days, &up_to(all.rest), wanted).await?;
        // Where both have a value, that in Redis is the later one.
        all.columns.append(recent.columns);
        all.columns.settle();
        all.rest = recent.rest.or(all.rest);
        all.columns.narrow(&up_to(all.rest), self.fields);
        Ok(Portion { points: all.columns.longest(), ..all })
    }
}
