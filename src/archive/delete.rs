//! Removes one metric from the archive: finds the files that have it, and rewrites or deletes each.

use std::io;
use std::sync::Arc;

use object_store::ObjectMeta;

use super::catalog::{Catalog, RollupFile};
use super::fetch::decode_off_thread;
use super::footer::Footer;
use super::rewrite::OldFile;
use super::upload::Upload;
use super::writer::Writer;
use super::{Archive, ArchiveError};
use crate::model::time::Bucket;
use crate::model::{Selector, Series};
use crate::storage::SeriesSearch;
use crate::storage::segments::PageCache;

/// A file that has series of the metric.
pub struct FileOfMetric {
    pub day: Bucket,
    /// How many of the file's values are the metric's.
    pub values: u64,
    file: ObjectMeta,
}

/// What takes the place of a file.
pub enum Replacement {
    /// The file without the metric, ready to be committed.
    Upload(Box<Upload>),
    /// The file has no other metric, so it should be deleted.
    Nothing,
}

impl Catalog {
    pub async fn files_of_metric(&self, metric: &str) -> Result<Vec<FileOfMetric>, ArchiveError> {
        let mut found = Vec::new();
        for day in self.raw_days() {
            for file in self.parts(day).await? {
                let footer = self.archive.footer(file).await?;
                let metric = Series::escape(metric);
                let values = decode_off_thread(&file.location, move || count_values(&footer, &metric)).await?;
                if values > 0 {
                    found.push(FileOfMetric { day, values, file: file.clone() });
                }
            }
        }
        Ok(found)
    }

    /// Whether a file of rollups has the metric on any of its days, current or not.
    pub async fn has_metric(&self, file: &Arc<RollupFile>, metric: &str) -> Result<bool, ArchiveError> {
        let selector = Selector { metric: Some(metric.into()), matchers: Vec::new() };
        let mut search = SeriesSearch::new(&selector, 0);
        let cache = PageCache::for_one_pass();
        search.add_segments(&[self.archive.open_rollups(file, file.name.days, &cache).await?]).await?;
        Ok(!search.is_empty())
    }
}

impl Archive {
    /// Makes the next version of a file, which lacks `metric`. Earlier uploads to the day are aborted first.
    pub async fn without_metric(&self, found: &FileOfMetric, metric: &str) -> Result<Replacement, ArchiveError> {
        let folder = self.day_folder(found.day);
        self.abort_uploads(&folder).await?;
        let path = found.file.location.clone();
        let footer = self.fetch_footer(&path).await?;
        let mut upload = self.start_upload(&folder, path.clone()).await?;
        let mut old = OldFile::new(self, path, Some(footer));
        let mut writer = Writer::new().map_err(ArchiveError::unavailable)?;
        let metric = Series::escape(metric);
        let mut has_other_metrics = false;
        while let Some((series, columns)) = old.next().await? {
            if Series::split(series.text()).0 != metric {
                has_other_metrics = true;
                writer.add(&series, columns).map_err(ArchiveError::unavailable)?;
                upload.write(&writer.take_bytes()).await?;
            }
        }
        if !has_other_metrics {
            upload.abort().await?;
            return Ok(Replacement::Nothing);
        }
        let last_bytes = writer.finish().map_err(ArchiveError::unavailable)?;
        upload.end(&last_bytes).await?;
        Ok(Replacement::Upload(Box::new(upload)))
    }

    /// Deletes a whole file.
    pub async fn delete(&self, found: &FileOfMetric) -> Result<(), ArchiveError> {
        self.0.backend.delete(&found.file.location).await
    }
}

/// Counts a file's values of `metric`, which is escaped.
fn count_values(footer: &Footer, metric: &str) -> io::Result<u64> {
    let mut values = 0;
    footer.visit_series(|entry| {
        if Series::split(entry.text).0 == metric {
            values += entry.values;
        }
        true
    })?;
    Ok(values)
}
