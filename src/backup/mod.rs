//! Backups, in a folder or on S3. docs/reference/format/backup.md describes the files.
//!
//! A backup is files that never change, and a `manifest` that lists them. `create` names each file after what it was
//! copied from, so the next backup copies only what is new. `restore` merges the files into a store.

mod create;
mod error;
mod location;
mod manifest;
mod progress;
mod restore;
mod segment_file;

pub use create::{BackupReport, back_up};
pub use location::Location;
pub use progress::Progress;
pub use restore::{RestoreReport, restore};
