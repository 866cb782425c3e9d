//! `tidegate backup` and `tidegate restore`.

mod answers;
mod crashes;
mod refusals;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::archive::{Folder, list};
use crate::rig::{Finished, Settings, Store, run};

/// A backup's files of data, sorted.
fn data_files(backup: &Folder) -> Vec<PathBuf> {
    list(&backup.path.join("files"))
}

fn attempt(store: &Store, settings: Settings, command: &str, place: &Path) -> Finished {
    run(store.command(settings).args([command, "--json"]).arg(place))
}

#[track_caller]
fn back_up(store: &Store, folder: &Folder) -> Value {
    attempt(store, &[], "backup", &folder.path).json()
}

#[track_caller]
fn restore(store: &Store, settings: Settings, folder: &Folder) -> Value {
    let report = attempt(store, settings, "restore", &folder.path).json();
    store.assert_only_meta_lasts();
    report
}
