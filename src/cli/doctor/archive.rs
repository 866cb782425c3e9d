//! The check of the archive.

use super::finding::{Finding, Status, format_span};
use crate::admin::Inspector;
use crate::archive::{ArchiveError, CurrentArchive, Owner};
use crate::cli::output::{count, counted, size};
use crate::codec::segment::Content;
use crate::model::time::{self, HOUR, MINUTE};
use crate::storage::Policy;
use crate::storage::compaction::lifetime::{archived_until, until};

/// How long a day may wait to be archived. It is due a quarter of an hour after its end, and a large one takes a while.
const MAX_LAG: i64 = 2 * HOUR;
const MAX_EXAMPLES: usize = 5;

/// Returns `None` if the store has no archive.
pub async fn check(inspector: &Inspector, current: &CurrentArchive, thorough: bool) -> Option<Finding> {
    try_check(inspector, current, thorough).await.unwrap_or_else(|error| {
        let remedy = "see to it soon: until then, Redis keeps what the archive lacks";
        Some(Finding::new("archive", (Status::Fault, error.to_string()), remedy))
    })
}

async fn try_check(
    inspector: &Inspector,
    current: &CurrentArchive,
    thorough: bool,
) -> Result<Option<Finding>, ArchiveError> {
    let policy = inspector.policy();
    let Some(archive) = current.of(&policy)? else { return Ok(None) };
    let catalog = archive.catalog(&policy, time::now()).await?;
    if catalog.owner == Owner::AnotherStore {
        return Err(archive.not_ours());
    }
    let audit = catalog.audit(thorough).await?;
    if !audit.damaged.is_empty() {
        let verdict = (Status::Fault, format!("damaged files: {}", count(audit.damaged.len() as u64)));
        let remedy = "restore them from a backup, or move them away and run `tidegate archive`, which writes raw points \
                      anew from Redis, and rollups from raw points";
        let examples = audit.damaged.iter().take(MAX_EXAMPLES).map(ToString::to_string).collect();
        return Ok(Some(Finding::new("archive", verdict, remedy).with_examples(examples)));
    }

    let mut status = Status::Ok;
    let days = counted(audit.days, "day", "days");
    let files = counted(audit.files, "file", "files");
    let mut summary = format!("{days} in {files}, {}", size(audit.bytes));
    match inspector.unarchived_since().await {
        Ok(Some(since)) if time::now() - since > MAX_LAG => {
            status = Status::Warning;
            summary += &format!("; a day has waited for {}", format_span(time::now() - since, MINUTE));
        }
        Ok(_) => {}
        Err(error) => {
            status = Status::Unknown;
            summary += &format!("; what it lacks is unknown: {error}");
        }
    }
    let remedy = "see that a daemon is running and what its log says, or run `tidegate archive`";
    Ok(Some(Finding::new("archive", (status, summary), remedy)))
}

/// Describes what the archive would lose, now or later, if the store had the `wanted` policy.
/// Each entry goes on from "this will".
pub async fn losses(current: &CurrentArchive, present: &Policy, wanted: &Policy) -> Result<Vec<String>, ArchiveError> {
    let shortens = |day| {
        let tiers = present.tiers_of(day);
        let ends_sooner =
            |step| until(wanted, Content::Windows(step), day) < until(present, Content::Windows(step), day);
        let raw_end = |policy| archived_until(policy, day).unwrap_or(i64::MAX);
        (raw_end(wanted) < raw_end(present), tiers.all().iter().any(|tier| ends_sooner(tier.step)))
    };
    let is_affected = wanted.archive.is_some() && wanted != present;
    let Some(archive) = current.of(present)?.filter(|_| is_affected) else { return Ok(Vec::new()) };
    let catalog = archive.catalog(present, time::now()).await?;
    let raw_days = Vec::from_iter(catalog.raw_days().filter(|&day| shortens(day).0));
    let rolled_up_days = Vec::from_iter(catalog.rolled_up_days().into_iter().filter(|&day| shortens(day).1));
    let mut losses = Vec::new();
    for (what, days) in [("raw points", raw_days), ("rollups", rolled_up_days)] {
        if let Some(first) = days.first() {
            let days = counted(days.len() as u64, "day", "days");
            let first = first.date();
            losses.push(format!("delete the archive's {what} of {days}, from {first} on, now or sooner than before"));
        }
    }
    Ok(losses)
}
