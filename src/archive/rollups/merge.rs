//! Rewrites a tier's files of one month as one, without decoding their chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::write::FileWriter;
use crate::archive::ArchiveError;
use crate::archive::catalog::{Catalog, RollupFile};
use crate::archive::rollup_name::{OutdatedNote, RollupName};
use crate::model::time::Width;
use crate::storage::segments::{Column, PageCache, Union};
use crate::storage::{Deletion, has_selected};

impl Catalog {
    /// The files of each tier and month that have any current day.
    pub fn months(&self) -> Vec<Vec<Arc<RollupFile>>> {
        let mut months = BTreeMap::<_, Vec<_>>::new();
        for file in self.files.iter().filter(|file| !file.current.is_empty()) {
            months.entry((file.name.days.month, file.name.step)).or_default().push(file.clone());
        }
        months.into_values().collect()
    }

    /// Whether one of `files` has a series of the delete on any of its days, even a day that is not current.
    pub async fn has_deleted(&self, files: &[Arc<RollupFile>], deletion: &Deletion) -> Result<bool, ArchiveError> {
        let cache = PageCache::for_one_pass();
        for file in files {
            let days = file.name.days.filter(|day| deletion.touches(&day.range()));
            if !days.is_empty()
                && has_selected(&self.archive.open_rollups(file, days, &cache).await?, &deletion.selector).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Copies the current days of `files`, which are one of [`Catalog::months`]. It leaves out what a retention rule has
    /// ended, and every window that `deletion` touches. A day that it cuts is then outdated, and gets those anew.
    pub async fn merge(
        &self,
        files: &[Arc<RollupFile>],
        generation: u64,
        deletion: Option<&Deletion>,
    ) -> Result<FileWriter, ArchiveError> {
        let step = files[0].name.step;
        let days = files.iter().fold(files[0].current, |days, file| days.union(file.current));
        // An outdated day must not come to look fresh because its file is newer.
        for day in
            days.iter().filter(|&day| self.is_outdated(day) || deletion.is_some_and(|deletion| deletion.cuts(day)))
        {
            self.archive.put_note(OutdatedNote { day, generation }).await?;
        }
        let cache = PageCache::for_archive();
        let mut readers = Vec::new();
        for file in files {
            readers.push(self.archive.open_rollups(file, file.current, &cache).await?);
        }
        let mut union = Union::new(readers, "").await?;
        let mut writer = self.archive.write_rollups(RollupName { step, days, generation }).await?;
        while let Some(Column { series, field, parts }) = union.next().await? {
            let deletion = deletion.filter(|deletion| deletion.selector.selects(&series));
            let mut chunks =
                Vec::from_iter(parts.iter().flat_map(|part| part.chunks.iter().map(|&chunk| (part.reader, chunk))));
            chunks.sort_by_key(|(_, chunk)| chunk.first_time);
            for (reader, place) in chunks {
                let (reader, day) = (&union.readers[reader], Width::Day.bucket(place.first_time));
                match deletion.filter(|deletion| deletion.touches(&day.range())) {
                    _ if !self.keeps(&series, step, day) && !self.names_raw_series(step, day) => {}
                    None => writer.builder.add_chunk(&series, &field, day.start, &reader.chunk(place).await?),
                    Some(deletion) if reader.has_samples(place).await? => {
                        let mut cells = reader.cells(place).await?;
                        deletion.remove_cells(&mut cells);
                        writer.builder.add_cells(&series, &field, &cells);
                    }
                    Some(deletion) => {
                        let mut windows = reader.windows(&[place], step).await?;
                        deletion.remove_windows(&mut windows, step);
                        writer.builder.add_windows(&series, &field, &windows);
                    }
                }
            }
            writer.flush().await?;
            tokio::task::consume_budget().await;
        }
        Ok(writer)
    }
}
