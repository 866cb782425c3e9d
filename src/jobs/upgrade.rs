//! The job that converts a store of format 1, the newest day first. Writes go on meanwhile, in the new format.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{Job, Report, pause};
use crate::client::StoreError;
use crate::model::time::{self, SECOND};
use crate::storage::compaction::Rank;
use crate::storage::events::{Action, audit};
use crate::storage::{Lease, Policy, StoreConnection, Work, gaps, meta, segments, upgrade};

/// A daemon of format 1 takes writes for up to about 9 s after the meta key has changed, and then stops.
const OLD_DAEMONS_STOP_WITHIN: i64 = 15 * SECOND;
/// A check looks only at the daemon's copy of the policy, unless there is an upgrade to do.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(job: &Job, stop: &CancellationToken) {
    while pause(CHECK_INTERVAL, stop).await {
        let upgrade = job.store.policy().upgrade;
        job.backlog.set(upgrade.is_some().into());
        if upgrade.is_some()
            && let Err(error) = convert_unless_leased(job, stop).await
        {
            job.report_failure(&error);
        }
    }
}

/// Returns once the store is in format 2.
pub async fn finish(connection: &StoreConnection, report: &mut Report) -> Result<(), StoreError> {
    if connection.store.policy().upgrade.is_none() {
        return Ok(());
    }
    Lease::wait_for(connection, Work::Upgrade).await?.hold_during(convert(connection, report)).await
}

async fn convert_unless_leased(job: &Job, stop: &CancellationToken) -> Result<(), StoreError> {
    let connection = job.connect_to_all().await?;
    let Some(lease) = Lease::take(&connection, Work::Upgrade).await? else { return Ok(()) };
    let mut report = Report::default();
    let outcome = lease.hold_during(stop.run_until_cancelled(convert(&connection, &mut report))).await;
    for error in &report.errors {
        job.report_failure(error);
    }
    outcome.unwrap_or(Ok(()))
}

fn convert<'a>(connection: &'a StoreConnection, report: &'a mut Report) -> LocalBoxFuture<'a, Result<(), StoreError>> {
    Box::pin(async move {
        // Another process may have got further while this one waited for the lease.
        meta::check(connection).await?;
        let Some(progress) = connection.store.policy().upgrade else { return Ok(()) };
        info!("upgrading the store to format 2; queries get 503 until their days are converted");
        let wait = (progress.since + OLD_DAEMONS_STOP_WITHIN - time::now()).clamp(0, OLD_DAEMONS_STOP_WITHIN);
        sleep(Duration::from_nanos(wait.unsigned_abs())).await;

        let errors = upgrade::convert_journals(connection, Rank::OldJournal).await?;
        let journal_times = progress.since - connection.store.policy().raw()..=progress.since;
        report_unreadable(connection, journal_times, &errors, report).await?;
        let listed = upgrade::listed_days(connection).await?;
        let is_left = |start: i64| progress.converted_from.is_none_or(|from| start < from);
        for &day in listed.days.keys().rev().filter(|day| is_left(day.start)) {
            let errors = upgrade::convert_day(connection, &listed, day, Rank::OldPile).await?;
            report_unreadable(connection, day.range(), &errors, report).await?;
            let note_day = |policy: &mut Policy| {
                if let Some(upgrade) = &mut policy.upgrade {
                    upgrade.converted_from = Some(day.start);
                }
            };
            meta::amend(connection, &note_day).await?;
        }
        // An old daemon that was paused may have written once more.
        if report.errors.is_empty() {
            report.add_errors(&upgrade::convert_journals(connection, Rank::OldJournal).await?);
        }
        upgrade::delete_old_records(connection).await?;
        meta::amend(connection, &|policy| policy.upgrade = None).await?;
        audit(connection, Action::Migrate, "migrated the store from format 1 to format 2".into()).await;
        for partition in connection.keys.partitions() {
            segments::load(connection, partition).await?;
        }
        info!("the store is in format 2");
        Ok(())
    })
}

/// Nothing reads format 1 after the upgrade, so answers about `times` must warn of what it could not read.
async fn report_unreadable(
    connection: &StoreConnection,
    times: RangeInclusive<i64>,
    errors: &[StoreError],
    report: &mut Report,
) -> Result<(), StoreError> {
    if errors.is_empty() {
        return Ok(());
    }
    report.add_errors(errors);
    connection.store.note_unconverted(times);
    gaps::record_losses(connection).await
}
