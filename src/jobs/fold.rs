//! When journals are folded: each in its turn, and at once when it is crowded.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Job, Report, give_way, jittered, pause};
use crate::model::{SHARDS, Shard};
use crate::store::StoreError;

/// Every journal has its turn within this.
const ROUND: Duration = Duration::from_secs(60);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

pub async fn keep_up(job: &Job, stop: &CancellationToken) {
    // The first turn is every journal's: they may have waited for long.
    let in_turn = Shard::all().cycle().skip(rand::random_range(0..SHARDS)).map(|shard| vec![shard]);
    let mut turns = [Shard::all().collect()].into_iter().chain(in_turn);
    let (mut next_turn, mut folded_at) = (Instant::now() + jittered(ROUND / 8), [Instant::now(); SHARDS]);
    loop {
        let shards = tokio::select! {
            biased;
            () = stop.cancelled() => return,
            () = sleep_until(next_turn) => {
                next_turn = Instant::now() + jittered(ROUND / SHARDS as u32);
                measure(job, &mut folded_at).await;
                turns.next().unwrap_or_default()
            }
            crowded = job.store.crowded_shards() => crowded,
        };
        let (mut busy, mut failed) = (0, 0);
        for &shard in shards.iter().take_while(|_| !stop.is_cancelled()) {
            match job.worker.on_shard(shard, async |lease| lease.fold().await).await {
                Ok(Some(folded)) => {
                    folded.faults.iter().for_each(|fault| job.fail(fault));
                    folded_at[shard.index()] = Instant::now();
                }
                Ok(None) => busy += 1,
                Err(error) => {
                    job.fail(&error);
                    failed += 1;
                }
            }
        }
        if busy == shards.len() {
            give_way().await;
        } else if busy + failed == shards.len() {
            pause(jittered(AFTER_FAILURE), stop).await;
        }
    }
}

async fn measure(job: &Job, folded_at: &mut [Instant; SHARDS]) {
    if let Ok(lengths) = job.worker.journal_lengths().await {
        job.backlog.set(lengths.iter().map(|(_, blocks)| *blocks as i64).sum());
        for (shard, _) in lengths.iter().filter(|(_, blocks)| *blocks == 0) {
            folded_at[shard.index()] = Instant::now();
        }
    }
    let longest = folded_at.iter().map(Instant::elapsed).max().unwrap_or_default();
    job.lag.set(longest.saturating_sub(ROUND).as_secs() as i64);
}

/// Folds every block that is there now.
pub async fn finish(job: &Job, report: &mut Report) -> Result<(), StoreError> {
    for (shard, mut left) in job.worker.journal_lengths().await? {
        while left > 0 {
            let Some(folded) = job.worker.on_shard(shard, async |lease| lease.fold().await).await? else {
                give_way().await;
                continue;
            };
            report.blocks_folded += folded.blocks;
            report.errors.extend(folded.faults.iter().map(ToString::to_string));
            left = if folded.blocks == 0 { 0 } else { left.saturating_sub(folded.blocks) };
        }
    }
    Ok(())
}
