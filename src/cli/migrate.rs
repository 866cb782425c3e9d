//! `tidegate migrate`

use std::error::Error;
use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::json;

use super::output::counted;
use super::{Outcome, progress};
use crate::admin::migrate;
use crate::client::StoreError;
use crate::config::{Config, Layout};
use crate::jobs;
use crate::storage::Store;
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let metrics = Arc::new(Metrics::new()?);
    let store = Store::new(config.clone(), metrics.clone())?;
    let layout = config.storage.layout;
    let stored_layout = migrate::stored_layout(&store).await?;
    let mut buckets = 0;
    if stored_layout != Some(layout) {
        progress::with_spinner("looking for daemons", migrate::refuse_daemons(&store)).await?;
        if let Some(stored_layout) = stored_layout {
            finish_pending_work(&in_layout(config, &metrics, stored_layout)?, layout).await?;
        }
        let bar = progress::bar("days");
        let packed = in_layout(config, &metrics, Layout::Packed)?;
        buckets = migrate::migrate(&store, &packed, &|done, total| bar.show(done, total)).await?;
    } else {
        progress::with_spinner("looking for keys of format 1", migrate::convert_old_keys(&store)).await?;
    }
    if arguments.json {
        writeln!(stdout(), "{}", json!({"layout": layout, "buckets_moved": buckets}))?;
    } else {
        let buckets = counted(buckets as u64, "bucket", "buckets");
        writeln!(stdout(), "moved {buckets}: the store has storage.layout = {}", json!(layout))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The same store, as a process with another `storage.layout` sees it.
fn in_layout(config: &Config, metrics: &Arc<Metrics>, layout: Layout) -> Result<Store, StoreError> {
    let mut config = config.clone();
    config.storage.layout = layout;
    Store::new(Arc::new(config), metrics.clone())
}

/// Compacts the store in the layout that it still has, so that no overdue samples are left to move.
async fn finish_pending_work(old_store: &Store, new_layout: Layout) -> Result<(), Box<dyn Error>> {
    let report = match jobs::compact(old_store).await {
        Ok(report) => report,
        // Packing is the way out of a full Redis, so the rollups are left for when it has made room.
        Err(error) if error.is_full() && new_layout == Layout::Packed => return Ok(()),
        Err(error) => return Err(error.into()),
    };
    match report.errors.into_iter().next() {
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}
