//! The job that merges segments, makes rollups, and keeps expiries right. `storage::compaction::schedule` says when.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use super::{Job, Report, jittered, pause};
use crate::client::StoreError;
use crate::model::time::{self, SECOND};
use crate::storage::compaction::schedule::{self, Effort, Task};
use crate::storage::segments::{self, Manifest};
use crate::storage::{Lease, Partition, StoreConnection, Work, compaction};

/// A check plans from the manifests as they were last read, and sends Redis nothing unless work is due.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// A step that changes nothing this often is left for later. It then shows as lag.
const MAX_IDLE_TRIES: usize = 3;

pub async fn run(job: &Job, stop: &CancellationToken) {
    let mut wait = CHECK_INTERVAL;
    while pause(jittered(wait), stop).await {
        wait = CHECK_INTERVAL;
        let Ok(connection) = job.connector.connect().await else { continue };
        export_backlog(job, &connection);
        for partition in connection.reachable_partitions() {
            if due_tasks(&connection, &job.store.manifests().get(partition), usual_effort(job)).is_empty() {
                continue;
            }
            if let Err(error) = work_unless_leased(job, &connection, partition, stop).await {
                job.report_failure(&error);
                wait = PAUSE_AFTER_FAILURE;
            }
            export_backlog(job, &connection);
        }
    }
}

/// Does all that can be done to the partition's segments now.
pub async fn finish(connection: &StoreConnection, partition: Partition, report: &mut Report) -> Result<(), StoreError> {
    let lease = Lease::wait_for(connection, Work::Compact(partition)).await?;
    let all = async {
        if connection.store.client().memory.is_tight() {
            work(connection, partition, Effort::Reclaiming, report).await?;
        }
        work(connection, partition, Effort::Full, report).await
    };
    lease.hold_during(all).await
}

fn usual_effort(job: &Job) -> Effort {
    if job.is_short_of_room() { Effort::Reclaiming } else { Effort::Usual }
}

fn due_tasks(connection: &StoreConnection, manifest: &Manifest, effort: Effort) -> Vec<Task> {
    let now = time::now();
    let mut tasks = schedule::plan(manifest, &connection.store.policy(), now, effort);
    tasks.retain(|task| task.due <= now);
    tasks
}

fn export_backlog(job: &Job, connection: &StoreConnection) {
    let manifests = connection.keys.partitions().map(|partition| job.store.manifests().get(partition));
    let tasks = Vec::from_iter(manifests.flat_map(|manifest| due_tasks(connection, &manifest, usual_effort(job))));
    job.backlog.set(tasks.len() as i64);
    job.lag.set(tasks.iter().map(|task| (time::now() - task.due) / SECOND).max().unwrap_or(0));
}

async fn work_unless_leased(
    job: &Job,
    connection: &StoreConnection,
    partition: Partition,
    stop: &CancellationToken,
) -> Result<(), StoreError> {
    let Some(lease) = Lease::take(connection, Work::Compact(partition)).await? else {
        // What the other process has done by now is no longer this one's backlog.
        return segments::load(connection, partition).await.map(drop);
    };
    let mut report = Report::default();
    let outcome =
        lease.hold_during(stop.run_until_cancelled(work(connection, partition, usual_effort(job), &mut report))).await;
    for error in &report.errors {
        job.report_failure(error);
    }
    outcome.unwrap_or(Ok(()))
}

/// Does the tasks that are due, one after the other. One that fails is left for later, and the others go on.
fn work<'a>(
    connection: &'a StoreConnection,
    partition: Partition,
    effort: Effort,
    report: &'a mut Report,
) -> LocalBoxFuture<'a, Result<(), StoreError>> {
    Box::pin(async move {
        let mut failed = Vec::new();
        // A step's name for each of its tries that changed nothing, since the last step that changed something.
        let mut idle_tries = Vec::new();
        let mut outcome = Ok(());
        // Under steady writes there is always something new, and a command must come to an end.
        let last_sequence = segments::load(connection, partition).await?.newest_sequence();
        loop {
            let manifest = segments::load(connection, partition).await?;
            let mut tasks = due_tasks(connection, &manifest, effort).into_iter();
            let is_given_up = |name| {
                failed.contains(&name) || idle_tries.iter().filter(|tried| **tried == name).count() >= MAX_IDLE_TRIES
            };
            let next = tasks.find(|task| !is_given_up(task.step.name()) && task.step.has_any_up_to(last_sequence));
            let Some(Task { step, .. }) = next else { return outcome };
            match compaction::perform(connection, partition, &manifest, &step, effort != Effort::Full).await {
                Ok(None) => idle_tries.push(step.name()),
                Ok(Some(done)) => {
                    idle_tries.clear();
                    report.series_days_settled += done.series;
                    report.add_errors(&done.errors);
                }
                Err(error) => {
                    failed.push(step.name());
                    outcome = outcome.and(Err(error));
                }
            }
        }
    })
}
