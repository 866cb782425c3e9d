//! When a daemon archives days, and when it holds them in Redis.
//!
//! Two loops run side by side, so that an archive that hangs cannot keep days from being held. One looks in the
//! manifests for the days that are due, and holds them if need be. The other copies them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::seq::SliceRandom;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::owner::{claim, record_marker};
use super::upkeep::{Upkeep, days_to_roll_up, is_in_the_way};
use super::{ArchiveJobError, Report, copy_days, ended_days, has_ended_days, hold};
use crate::archive::{Archive, CurrentArchive, Owner};
use crate::jobs::{Job, jittered};
use crate::model::time::{self, Bucket, MINUTE, SECOND};
use crate::storage::segments::Manifest;
use crate::storage::{Lease, StoreConnection, Work, moving, unarchived};

/// A poll looks at the manifests as they were last read, and sends Redis nothing.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const HURRIED_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often the archive is looked after while no day is due.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(600);
const MAX_PAUSE: Duration = Duration::from_secs(120);
/// After this long, a round leaves the other old days for the next one, so that new days do not wait for years of them.
const MAX_ROUND: Duration = Duration::from_secs(600);
/// Work waits until no history has come for this long, but no longer than [`MAX_WAIT_FOR_BACKFILL`].
const BACKFILL_ENDS_AFTER: i64 = 15 * SECOND;
const MAX_WAIT_FOR_BACKFILL: Duration = Duration::from_secs(300);
/// A day is due this long after its end, so that its last points can arrive and be rolled up first.
const GRACE: i64 = 15 * MINUTE;
/// A bucket outlasts its last write by half an hour, so this is in time for any that a late point has just made.
const HOLD_AGAIN_AFTER: Duration = Duration::from_secs(600);

/// What the two loops tell each other.
#[derive(Default)]
struct Shared {
    polled: Notify,
    has_days: Cell<bool>,
    needs_upkeep: Cell<bool>,
    is_failing: Cell<bool>,
}

struct DueDay {
    day: Bucket,
    since: i64,
}

pub async fn run(job: &Job, current: &CurrentArchive, stop: &CancellationToken) {
    let shared = Shared::default();
    let both = async { tokio::join!(copy_loop(job, current, &shared), poll_loop(job, &shared)) };
    stop.run_until_cancelled(Box::pin(both)).await;
}

/// `ended` is what [`unarchived::ended_days`] returns.
fn due_days(ended: BTreeMap<Bucket, Option<i64>>) -> Vec<DueDay> {
    let now = time::now();
    let mut due = Vec::new();
    for (day, unarchived_since) in ended {
        let due_from = day.end() + GRACE;
        if let Some(since) = unarchived_since
            && due_from <= now
        {
            due.push(DueDay { day, since: since.max(due_from) });
        }
    }
    due
}

/// Archives what each poll finds due.
async fn copy_loop(job: &Job, current: &CurrentArchive, shared: &Shared) {
    loop {
        shared.polled.notified().await;
        let start = Instant::now();
        let was_short_of_room = job.is_short_of_room();
        let mut report = Report::default();
        match catch_up(job, current, shared, &mut report).await {
            Ok(has_more) => shared.needs_upkeep.set(has_more),
            // This says nothing about the archive, so no day is held for it.
            Err(ArchiveJobError::Store(error)) => job.report_failure(&error),
            Err(error) => report.note_failure(&error),
        }
        let Report { days, values, files_written, days_moved, files_removed, errors, .. } = report;
        for error in &errors {
            job.report_failure(error);
        }
        shared.is_failing.set(!errors.is_empty());
        if files_written + days_moved + files_removed > 0 {
            info!(days, values, files_written, days_moved, files_removed, "archived");
        }
        // Without a pause, late points that trickle in would have the same files rewritten all the time.
        // There is no pause while moving days frees a full Redis, because a backfill is waiting for that room.
        if !(was_short_of_room && days_moved > 0) {
            sleep(jittered(MAX_PAUSE.min(10 * start.elapsed()))).await;
        }
    }
}

/// Returns whether work is left for the next round, as when another process is at it.
async fn catch_up(
    job: &Job,
    current: &CurrentArchive,
    shared: &Shared,
    report: &mut Report,
) -> Result<bool, ArchiveJobError> {
    let Some(archive) = current.of(&job.store.policy())? else { return Ok(false) };
    let connection = job.connector.connect().await?;
    if !shared.has_days.get() && !has_work_for_empty_store(&connection, &archive).await? {
        return Ok(false);
    }
    let Some(lease) = Lease::take(&connection, Work::Archive).await? else { return Ok(true) };
    let work = async {
        let deadline = Instant::now() + MAX_ROUND;
        if shared.has_days.get() || archive.marker().await?.is_some() {
            claim(&connection, &archive).await?;
        }
        let mut days = Vec::from_iter(due_days(ended_days(&connection).await?).iter().map(|due| due.day));
        // A day that always fails must not always come first, or it would block the others.
        days.shuffle(&mut rand::rng());
        copy_days(&connection, &lease, &archive, &days, false, report, &|_, _| {}).await?;
        Upkeep::begin(&connection, &lease, &archive, report).await?.run(Some(deadline.into_std())).await
    };
    lease.hold_during(work).await
}

/// Such a store still looks after its own archive, and makes the rollups of one that has no owner.
async fn has_work_for_empty_store(connection: &StoreConnection, archive: &Archive) -> Result<bool, ArchiveJobError> {
    let policy = connection.store.policy();
    let now = time::now();
    let catalog = archive.catalog(&policy, now).await?;
    match catalog.owner {
        Owner::ThisStore => Ok(true),
        Owner::Nobody => Ok(!days_to_roll_up(&catalog, &policy, now).is_empty()),
        Owner::AnotherStore => {
            record_marker(connection).await?;
            warn!("this store can read the archive, but not add to it: {}", archive.not_ours());
            Ok(false)
        }
    }
}

/// Finds the days that are due, wakes the other loop, exports the backlog, and holds the days that need it.
async fn poll_loop(job: &Job, shared: &Shared) {
    let mut held_at = BTreeMap::new();
    let mut checked_revision = None;
    let mut next_idle_check = Instant::now();
    let mut last_round = Instant::now();
    loop {
        sleep(jittered(if job.is_short_of_room() { HURRIED_POLL_INTERVAL } else { POLL_INTERVAL })).await;
        let policy = job.store.policy();
        if policy.archive.is_none() || policy.upgrade.is_some() {
            export_backlog(job, &BTreeMap::new());
            continue;
        }
        let Ok(connection) = job.connector.connect().await else { continue };
        let manifests =
            Vec::from_iter(connection.keys.partitions().map(|partition| job.store.manifests().get(partition)));
        let now = time::now();
        shared.has_days.set(has_ended_days(&manifests));
        let due = due_days(unarchived::ended_days(&manifests, now));
        let mut backlog = BTreeMap::new();
        let mut has_work = shared.needs_upkeep.take();
        for (day, segments) in moving::segments_by_day(&manifests, &policy, now) {
            let newest = segments.iter().map(|segment| segment.header.since).max().unwrap_or(now);
            let due_at = moving::due_at(&policy, moving::has_open_keys(&segments), day);
            if due_at <= now {
                backlog.insert(day, due_at.max(newest));
            }
            has_work |= day.end() + GRACE <= now && is_in_the_way(&job.store, &segments);
        }
        backlog.extend(due.iter().map(|due| (due.day, due.since)));
        has_work |= !backlog.is_empty();
        // A backfill that is under way would have the same files rewritten again and again.
        let has_waited = last_round.elapsed() >= MAX_WAIT_FOR_BACKFILL;
        has_work &= !is_backfilling(&manifests, now) || has_waited || job.is_short_of_room();
        if has_work || checked_revision != Some(policy.revision) || Instant::now() >= next_idle_check {
            checked_revision = Some(policy.revision);
            last_round = Instant::now();
            next_idle_check = Instant::now() + jittered(IDLE_CHECK_INTERVAL);
            shared.polled.notify_one();
        }
        export_backlog(job, &backlog);
        hold_due_days(job, &connection, shared, &due, &mut held_at).await;
    }
}

fn is_backfilling(manifests: &[Arc<Manifest>], now: i64) -> bool {
    let mut headers = manifests.iter().flat_map(|manifest| manifest.segments()).map(|segment| &segment.header);
    headers.any(|header| header.backfilled_until.is_some() && now < header.since + BACKFILL_ENDS_AFTER)
}

/// `backlog` has the days that are to be copied or moved, each with the time since when.
fn export_backlog(job: &Job, backlog: &BTreeMap<Bucket, i64>) {
    let now = time::now();
    let lag = backlog.values().map(|since| now - since).max().unwrap_or(0);
    job.backlog.set(backlog.len() as i64);
    job.lag.set(lag.max(0) / SECOND);
}

/// Holds each due day while the archive fails, or once the day's first bucket is about to expire.
async fn hold_due_days(
    job: &Job,
    connection: &Arc<StoreConnection>,
    shared: &Shared,
    due: &[DueDay],
    held_at: &mut BTreeMap<Bucket, Instant>,
) {
    held_at.retain(|day, at| at.elapsed() < HOLD_AGAIN_AFTER && due.iter().any(|due| due.day == *day));
    for &DueDay { day, .. } in due {
        let first_bucket_end = day.start + job.store.config().storage.bucket.nanos();
        let is_expiring = first_bucket_end + job.store.policy().shortest_raw() <= time::now();
        if (shared.is_failing.get() || is_expiring) && !held_at.contains_key(&day) {
            match hold(connection, day).await {
                Ok(()) => {
                    held_at.insert(day, Instant::now());
                }
                Err(error) => job.report_failure(&error),
            }
        }
    }
}
