//! `tidegate doctor --delete-metric`

use std::process::ExitCode;

use super::report::{Archived, Deletion};
use super::{Arguments, Doctor};
use crate::archive::Owner;
use crate::cli::Outcome;
use crate::cli::output::print;
use crate::cli::progress::with_spinner;
use crate::jobs;
use crate::model::{excerpt, time};

pub async fn run(doctor: &Doctor, metric: &str, arguments: &Arguments) -> Outcome {
    let Doctor { store, inspector, .. } = doctor;
    inspector.check_settings().await?;
    let policy = inspector.policy();
    let archive = doctor.archive.of(&policy)?;

    // The archive is checked first, so that nothing is deleted from Redis if the archive cannot be changed too.
    let mut archived = Archived::default();
    if let Some(archive) = &archive {
        let catalog = archive.catalog(&policy, time::now()).await?;
        if catalog.owner == Owner::AnotherStore {
            return Err(archive.not_ours().into());
        }
        let files = with_spinner("looking for the metric's files", catalog.files_of_metric(metric)).await?;
        archived.files = files.len() as u64;
        archived.values = files.iter().map(|file| file.values).sum();
        for file in &catalog.files {
            archived.files += u64::from(catalog.has_metric(file, metric).await?);
        }
    }
    let purged = with_spinner("looking for the metric's keys", inspector.purge(metric, arguments.yes)).await?;
    if purged.series + purged.keys + archived.files == 0 {
        return Err(format!("the store has no metric {}", excerpt(metric)).into());
    }
    if arguments.yes {
        if let Some(archive) = &archive {
            let deletion = jobs::archive::delete_metric(store, archive, metric);
            with_spinner("rewriting the archive's files", deletion).await?;
        }
        inspector.clear_query_cache().await?;
    }
    print(&Deletion { metric, deleted: arguments.yes, purged, archived }, arguments.json)?;
    Ok(ExitCode::SUCCESS)
}
