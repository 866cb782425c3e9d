//! Rewrites a tier's files of one month as one, without decoding their chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::write::FileWriter;
use crate::archive::ArchiveError;
use crate::archive::catalog::{Catalog, RollupFile};
use crate::archive::rollup_name::{OutdatedNote, RollupName};
use crate::storage::segments::{Column, PageCache, Union};

impl Catalog {
    /// The files of each tier and month that have any current day.
    pub fn months(&self) -> Vec<Vec<Arc<RollupFile>>> {
        let mut months = BTreeMap::<_, Vec<_>>::new();
        for file in self.files.iter().filter(|file| !file.current.is_empty()) {
            months.entry((file.name.days.month, file.name.step)).or_default().push(file.clone());
        }
        months.into_values().collect()
    }

    /// Copies the current days of `files`, which are one of [`Catalog::months`]. It leaves out the series for whose
    /// text `is_unwanted` holds.
    pub async fn merge(
        &self,
        files: &[Arc<RollupFile>],
        generation: u64,
        is_unwanted: &dyn Fn(&str) -> bool,
    ) -> Result<FileWriter, ArchiveError> {
        let days = files.iter().fold(files[0].current, |days, file| days.union(file.current));
        // An outdated day must not come to look fresh because its file is newer.
        for day in days.iter().filter(|&day| self.is_outdated(day)) {
            self.archive.put_note(OutdatedNote { day, generation }).await?;
        }
        let cache = PageCache::for_archive();
        let mut readers = Vec::new();
        for file in files {
            readers.push(self.archive.open_rollups(file, file.current, &cache).await?);
        }
        let mut union = Union::new(readers, "").await?;
        let mut writer = self.archive.write_rollups(RollupName { step: files[0].name.step, days, generation }).await?;
        while let Some(Column { series, field, parts }) = union.next().await? {
            if is_unwanted(&series) {
                continue;
            }
            let mut chunks =
                Vec::from_iter(parts.iter().flat_map(|part| part.chunks.iter().map(|&chunk| (part.reader, chunk))));
            chunks.sort_by_key(|(_, chunk)| chunk.first_time);
            for (reader, place) in chunks {
                writer.builder.add_chunk(&series, &field, place.first_time, &union.readers[reader].chunk(place).await?);
            }
            writer.flush().await?;
            tokio::task::consume_budget().await;
        }
        Ok(writer)
    }
}
