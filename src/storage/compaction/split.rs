//! Splits a segment's series into classes, after the retention rules have changed.

use std::sync::Arc;

use super::lifetime;
use crate::client::Purpose;
use crate::codec::segment::{Content, Header};
use crate::storage::pace::Pace;
use crate::storage::segments::{Change, ClassWriters, Classifier, Column, PageCache, ReadError, Segment, Union};

pub async fn split(change: &Change<'_>, segment: &Arc<Segment>) -> Result<(), ReadError> {
    let cache = PageCache::for_one_pass();
    let mut union = Union::open(change.connection, &cache, std::slice::from_ref(segment), "").await?;
    let mut classifier = Classifier::new(change);
    let mut outputs = ClassWriters::new(change, Purpose::Reclaim);
    let mut pace = Pace::default();
    while let Some(Column { series, field, parts }) = union.next().await? {
        let writer = outputs.of(classifier.class_of(&series));
        writer.copy_column(&series, &field, &union.readers[0], &parts[0].chunks).await?;
        pace.yield_if_due().await;
    }
    change.retire(segment);

    let old = &segment.header;
    // A segment that is kept for longer than any rule says, as after an upgrade, stays so.
    let follows_policy = lifetime::until(&classifier.policy, old.content, old.bucket()) >= Some(old.until);
    for (class, writer) in outputs.writers {
        let policy = classifier.policy.of_class(class.as_ref());
        let by_class = lifetime::until(&policy, old.content, old.bucket()).unwrap_or(1);
        let until = if follows_policy { by_class } else { old.until };
        // Some series may have gained this tier, so it is made anew wherever raw points remain.
        let sequence = if old.content.is_raw() { old.sequence } else { 0 };
        let header = Header { until, class, sequence, ..old.clone() };
        // The next tidying decides how long samples are still needed.
        let expiry = if old.content == Content::Samples { segment.expiry.max(header.until) } else { header.until };
        writer.finish(header, expiry).await?;
    }
    Ok(())
}
