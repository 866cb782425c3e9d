//! What queries read from the files of rollups.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::source::FileReader;
use crate::archive::ArchiveError;
use crate::archive::catalog::{Catalog, RollupFile};
use crate::archive::rollup_name::Days;
use crate::model::time::{Bucket, Width};
use crate::model::{Floats, Series};
use crate::storage::ColumnRange;
use crate::storage::segments::WindowRead;

/// This many files are asked for together, so that they do not each wait in turn.
const FILES_AT_ONCE: usize = 32;

impl Catalog {
    /// Readers of the files that have any wanted day. Each sees only the wanted days for which its file is current.
    pub async fn open_days(
        &self,
        is_wanted: &(dyn Fn(Bucket) -> bool + Sync),
    ) -> Result<Vec<FileReader<'_>>, ArchiveError> {
        let mut readers = Vec::new();
        for some in self.files_with(is_wanted).chunks(FILES_AT_ONCE) {
            let mut openings = Vec::new();
            for (file, days) in some {
                openings.push(self.open(file, *days));
            }
            readers.extend(try_join_all(openings).await?);
        }
        Ok(readers)
    }

    /// Fetches the first pages of a series from all the tier's files for `days` at once. Reading day by day would wait
    /// for each file in turn.
    pub async fn read_ahead(
        &self,
        series: &Series,
        field: Option<&str>,
        step: i64,
        days: &[Bucket],
    ) -> Result<(), ArchiveError> {
        let mut files = Vec::from_iter(days.iter().filter_map(|&day| self.file_of(day, step)));
        files.dedup_by_key(|file| file.id);
        files.truncate(FILES_AT_ONCE);
        if files.len() > 1 {
            let mut reads = Vec::new();
            for file in files {
                reads.push(self.read_first_chunk(
                    file,
                    file.current.filter(|day| days.binary_search(&day).is_ok()),
                    series,
                    field,
                ));
            }
            try_join_all(reads).await?;
        }
        Ok(())
    }

    pub async fn has_windows(&self, series: &Series, step: i64, day: Bucket) -> Result<bool, ArchiveError> {
        let Some(reader) = self.open_day(series, day, step).await? else { return Ok(false) };
        Ok(!reader.columns_of(series.text()).await?.is_empty())
    }

    pub async fn read_windows(&self, read: &mut WindowRead<'_>) -> Result<(), ArchiveError> {
        match self.open_day(read.series, Width::Day.bucket(*read.range.start()), read.step).await? {
            Some(reader) => read.add(&reader).await,
            None => Ok(()),
        }
    }

    /// Appends the column's values on `day`, if the tier has kept those in place of windows. Returns whether it has.
    pub async fn read_kept_samples(
        &self,
        column: &ColumnRange<'_>,
        step: i64,
        day: Bucket,
        out: &mut Floats,
    ) -> Result<bool, ArchiveError> {
        let Some(reader) = self.open_day(column.series, day, step).await? else { return Ok(false) };
        let chunks = reader.chunks_of(column.series.text(), column.field).await?;
        let Some(&first) = chunks.first() else { return Ok(false) };
        if !reader.has_samples(first).await? {
            return Ok(false);
        }
        for chunk in chunks {
            reader.add_floats(chunk, &column.range, out).await?;
        }
        Ok(true)
    }

    fn files_with(&self, is_wanted: &dyn Fn(Bucket) -> bool) -> Vec<(&Arc<RollupFile>, Days)> {
        let with_days = self.files.iter().rev().map(|file| (file, file.current.filter(is_wanted)));
        with_days.filter(|(_, days)| !days.is_empty()).collect()
    }

    async fn read_first_chunk(
        &self,
        file: &Arc<RollupFile>,
        days: Days,
        series: &Series,
        field: Option<&str>,
    ) -> Result<(), ArchiveError> {
        let reader = self.open(file, days).await?;
        let columns = reader.columns_of(series.text()).await?;
        let wanted = columns.iter().find(|(own, _)| field.is_none_or(|field| own == field));
        if let Some(&chunk) = wanted.and_then(|(_, chunks)| chunks.first()) {
            reader.chunk(chunk).await?;
        }
        Ok(())
    }

    async fn open_day(&self, series: &Series, day: Bucket, step: i64) -> Result<Option<FileReader<'_>>, ArchiveError> {
        let Some(file) = self.file_of(day, step).filter(|_| self.keeps(series.text(), step, day)) else {
            return Ok(None);
        };
        self.open(file, file.current.only(day)).await.map(Some)
    }

    async fn open(&self, file: &Arc<RollupFile>, days: Days) -> Result<FileReader<'_>, ArchiveError> {
        self.archive.open_rollups(file, days, &self.archive.0.caches.pages).await
    }
}
