//! Where one query's points come from.

use std::ops::RangeInclusive;

use crate::store::{Found, Portion, StoreError, View};

pub struct Source<'a> {
    pub view: View,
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
    ) -> Result<Portion, StoreError> {
        let mut portion = self.view.read((&found.series).into(), &found.days, &range, wanted).await?;
        portion.columns.narrow(&range, self.fields);
        Ok(portion)
    }
}
