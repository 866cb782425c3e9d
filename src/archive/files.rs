//! The names of the archive's files, and which of them there are.

use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};

use super::{Archive, ArchiveError};
use crate::model::time::Bucket;

// Readers of Parquet folders pass over names that start with an underscore.
const UPLOAD_PREFIX: &str = "_upload-";
const ROLLUPS_FOLDER: &str = "_rollups";

pub fn is_upload(path: &Path) -> bool {
    path.filename().is_some_and(|name| name.starts_with(UPLOAD_PREFIX))
}

pub fn new_staging_path(folder: &Path) -> Path {
    folder.clone().join(format!("{UPLOAD_PREFIX}{:032x}", rand::random::<u128>()))
}

/// The number of the part that would follow `parts`.
pub fn next_number(parts: &[ObjectMeta]) -> u32 {
    parts.last().and_then(part_number).map_or(0, |last| last + 1)
}

fn part_number(file: &ObjectMeta) -> Option<u32> {
    file.location.filename()?.strip_prefix("part-")?.strip_suffix(".parquet")?.parse().ok()
}

/// The Parquet files among those of a day's folder, in the order of their series.
pub fn parts_among(mut files: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
    files.retain(|file| part_number(file).is_some());
    files.sort_by_key(part_number);
    files
}

/// The days of the `folders` at the archive's root, in order.
pub fn days_among(folders: &[Path]) -> Vec<Bucket> {
    let days = folders.iter().filter_map(|folder| Bucket::parse_day(folder.filename()?.strip_prefix("date=")?));
    let mut days = Vec::from_iter(days);
    days.sort_unstable();
    days
}

impl Archive {
    pub(super) fn day_folder(&self, day: Bucket) -> Path {
        self.0.backend.root.clone().join(format!("date={}", day.date()))
    }

    pub(super) fn rollups_folder(&self) -> Path {
        self.0.backend.root.clone().join(ROLLUPS_FOLDER)
    }

    pub(super) fn part_path(&self, day: Bucket, number: u32) -> Path {
        self.day_folder(day).join(format!("part-{number:05}.parquet"))
    }

    /// A missing folder lists as empty.
    pub(super) async fn list(&self, folder: &Path) -> Result<ListResult, ArchiveError> {
        Ok(self.0.backend.reads.list_with_delimiter(Some(folder)).await?)
    }

    pub(super) async fn parts(&self, day: Bucket) -> Result<Vec<ObjectMeta>, ArchiveError> {
        Ok(parts_among(self.list(&self.day_folder(day)).await?.objects))
    }

    /// Whether it has a folder for any day.
    pub async fn has_days(&self) -> Result<bool, ArchiveError> {
        Ok(!days_among(&self.list(&self.0.backend.root).await?.common_prefixes).is_empty())
    }

    /// How many values the day's files have.
    pub async fn count_values(&self, day: Bucket) -> Result<u64, ArchiveError> {
        let mut values = 0;
        for file in self.parts(day).await? {
            values += self.footer(&file).await?.groups.iter().map(|group| group.layout.num_rows() as u64).sum::<u64>();
        }
        Ok(values)
    }

    /// Finds the part that `text` belongs in: the last that starts at or before it, or else the first. `text` is a
    /// series' text or a prefix of one. The search is binary, because each step may fetch a footer.
    pub(super) async fn part_index(&self, parts: &[ObjectMeta], text: &str) -> Result<usize, ArchiveError> {
        let mut low = 0;
        let mut high = parts.len();
        while high - low > 1 {
            let middle = low.midpoint(high);
            let footer = self.footer(&parts[middle]).await?;
            if footer.first.text() <= text {
                low = middle;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }
}
