//! `tidegate backup` and `tidegate restore`.

mod answers;
mod crashes;
mod refusals;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::rig::{Finished, Settings, Store, run};

/// A folder that does not exist at first, for a backup or an archive.
struct Folder {
    _parent: TempDir,
    path: PathBuf,
    url: String,
}

impl Folder {
    fn new() -> Self {
        let parent = TempDir::new().unwrap();
        let path = parent.path().join("some where");
        Self { url: format!("file://{}", path.display()), path, _parent: parent }
    }

    fn as_archive(&self) -> [(&str, &str); 1] {
        [("archive.url", &self.url)]
    }

    /// A backup's files of data, sorted.
    fn files(&self) -> Vec<PathBuf> {
        let listed = fs::read_dir(self.path.join("files")).into_iter().flatten();
        let mut files = Vec::from_iter(listed.map(|file| file.unwrap().path()));
        files.sort();
        files
    }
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
