//! When journals are folded: every two minutes, and at once when one is crowded.
//!
//! This job also reads the manifests now and then, which shows all jobs the work that other processes have left.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Job, Report, jittered, pause};
use crate::client::StoreError;
use crate::storage::{Lease, Partition, StoreConnection, Unfolded, Work, compaction, journal, segments};

/// A longer wait would make smaller segments and cost less CPU, but each query reads what the journals hold.
const FOLD_AFTER: Duration = Duration::from_secs(120);
/// The wait for a journal that has points of an ended bucket.
const FOLD_LATE_POINTS_AFTER: Duration = Duration::from_secs(8);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
const PAUSE_WHILE_LEASED: Duration = Duration::from_millis(50);
/// The time between polls, for each partition that a poll must ask about.
const POLL_INTERVAL_PER_PARTITION: Duration = Duration::from_secs(15);

pub async fn run(job: &Job, stop: &CancellationToken) {
    let mut next_poll = Instant::now();
    let mut has_polled = false;
    let crowded = || timeout(CHECK_INTERVAL, job.store.activity().crowded());
    while stop.run_until_cancelled(crowded()).await.is_some() {
        let Ok(connection) = job.connector.connect().await else { continue };
        if Instant::now() >= next_poll {
            let interval = match poll(&connection, !has_polled).await {
                Ok(()) if connection.check_all().is_ok() => {
                    has_polled = true;
                    POLL_INTERVAL_PER_PARTITION * connection.keys.partition_count() as u32
                }
                // A primary that is down may have work waiting, which should not wait long once it is back.
                outcome => {
                    _ = outcome.inspect_err(|error| job.report_failure(error));
                    POLL_INTERVAL_PER_PARTITION
                }
            };
            next_poll = Instant::now() + jittered(interval);
        }
        if let Some(wait) = fold_due(job, &connection, stop).await {
            pause(jittered(wait), stop).await;
        }
    }
}

/// Notes the journals that others have written. At the first poll those may have waited for long.
async fn poll(connection: &StoreConnection, is_first: bool) -> Result<(), StoreError> {
    let mut outcome = Ok(());
    for partition in connection.reachable_partitions() {
        let look = async {
            let has_sealed = segments::load(connection, partition).await?.unfolded().next().is_some();
            if has_sealed || journal::length(connection, partition).await? > 0 {
                let found =
                    Unfolded { since: Instant::now(), has_late_points: is_first || has_sealed, is_crowded: false };
                connection.store.activity().note(partition, found);
            } else {
                connection.store.journals().forget(partition);
            }
            Ok(())
        };
        outcome = outcome.and(look.await);
    }
    outcome
}

fn due(unfolded: Unfolded) -> Instant {
    match unfolded {
        Unfolded { is_crowded: true, since, .. } => since,
        Unfolded { has_late_points: true, since, .. } => since + FOLD_LATE_POINTS_AFTER,
        Unfolded { since, .. } => since + FOLD_AFTER,
    }
}

/// Returns how long to pause, if anything kept a journal from being folded.
async fn fold_due(job: &Job, connection: &StoreConnection, stop: &CancellationToken) -> Option<Duration> {
    let activity = job.store.activity();
    let mut wait = None;
    for partition in connection.reachable_partitions() {
        // Backfill can leave Redis only once it is folded.
        let is_urgent = |unfolded: &Unfolded| unfolded.has_late_points && job.is_short_of_room();
        let is_due = |unfolded: &Unfolded| due(*unfolded) <= Instant::now() || is_urgent(unfolded);
        let Some(unfolded) = activity.unfolded(partition).filter(is_due) else { continue };
        let outcome = fold_unless_leased(job, connection, partition, stop).await;
        if !matches!(outcome, Ok(true)) {
            activity.note(partition, unfolded);
            let own_wait = outcome
                .inspect_err(|error| job.report_failure(error))
                .map_or(PAUSE_AFTER_FAILURE, |_| PAUSE_WHILE_LEASED);
            wait = wait.max(Some(own_wait));
        }
    }
    let waiting = Vec::from_iter(connection.keys.partitions().filter_map(|partition| activity.unfolded(partition)));
    job.backlog.set(waiting.len() as i64);
    job.lag.set(waiting.into_iter().map(|unfolded| due(unfolded).elapsed().as_secs()).max().unwrap_or(0) as i64);
    wait
}

/// Returns false if another process is folding it.
async fn fold_unless_leased(
    job: &Job,
    connection: &StoreConnection,
    partition: Partition,
    stop: &CancellationToken,
) -> Result<bool, StoreError> {
    let Some(lease) = Lease::take(connection, Work::Fold(partition)).await? else { return Ok(false) };
    let folded = lease.hold_during(stop.run_until_cancelled(compaction::fold(connection, partition))).await;
    for error in &folded.transpose()?.unwrap_or_default().errors {
        job.report_failure(error);
    }
    Ok(true)
}

/// Folds every block that the partition has now.
pub async fn finish(connection: &StoreConnection, partition: Partition, report: &mut Report) -> Result<(), StoreError> {
    let lease = Lease::wait_for(connection, Work::Fold(partition)).await?;
    let folded = lease.hold_during(compaction::fold(connection, partition)).await?;
    report.blocks_folded += folded.blocks;
    report.add_errors(&folded.errors);
    Ok(())
}
