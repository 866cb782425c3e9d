//! Makes the next version of one file: its old points merged with new ones. A new value replaces an old one of the
//! same field and time.

use std::collections::VecDeque;
use std::sync::Arc;

use object_store::path::Path;

use super::files::{next_number, parts_among};
use super::footer::Footer;
use super::upload::Upload;
use super::writer::{GROUPS_PER_FILE, Writer};
use super::{Archive, ArchiveError};
use crate::model::time::Bucket;
use crate::model::{Columns, Series};

pub struct Rewrite {
    old: OldFile,
    writer: Writer,
    upload: Upload,
    /// The first series of the day's next file.
    first_of_next_file: Option<Series>,
    /// The last series of this file, old or new.
    last: Series,
    has_changed: bool,
}

impl Archive {
    /// Starts to rewrite the file that `series` belongs in. Every earlier upload to the day is aborted first, so none
    /// of them can replace a file from now on.
    pub async fn rewrite(&self, day: Bucket, series: &Series) -> Result<Rewrite, ArchiveError> {
        let parts = parts_among(self.abort_uploads(&self.day_folder(day)).await?);
        let index = self.part_index(&parts, series.text()).await?;
        let first_of_next_file = match parts.get(index + 1) {
            Some(next) => Some(self.footer(next).await?.first.clone()),
            None => None,
        };

        // A new file is started if the day has none, or if the series comes after a last file that is full.
        let mut old = OldFile::new(self, self.part_path(day, next_number(&parts)), None);
        let mut last = series.clone();
        if let Some(file) = parts.get(index) {
            let footer = self.footer(file).await?;
            let is_full = footer.groups.len() >= GROUPS_PER_FILE;
            let needs_new_file = is_full && first_of_next_file.is_none() && footer.last < *series;
            if !needs_new_file {
                last = series.max(&footer.last).clone();
                old = OldFile::new(self, file.location.clone(), Some(footer));
            }
        }

        let writer = Writer::new().map_err(ArchiveError::unavailable)?;
        let upload = self.start_upload(&self.day_folder(day), old.path.clone()).await?;
        Ok(Rewrite { old, writer, upload, first_of_next_file, last, has_changed: false })
    }
}

impl Rewrite {
    /// Whether `series`, which is not before the last that was added, belongs in this file too.
    pub fn takes(&self, series: &Series) -> bool {
        match &self.first_of_next_file {
            Some(first) => series < first,
            None => *series <= self.last || !self.writer.is_full(),
        }
    }

    /// Adds sorted points. They must come after all that were added before, by series and then by time.
    pub async fn add(&mut self, series: &Series, mut new: Columns) -> Result<(), ArchiveError> {
        if *series > self.last {
            self.last = series.clone();
        }
        while let Some(new_span) = new.span() {
            match self.old.next().await? {
                Some((earlier, columns)) if earlier < *series => self.write(&earlier, columns).await?,
                Some((same, mut columns)) if same == *series => {
                    // Merge only as far as both sides reach, since the next row group may have more of the series.
                    let new_end = *new_span.end();
                    let until = columns.span().map_or(new_end, |span| new_end.min(*span.end()));
                    let old_part = columns.take_until(until);
                    if !columns.is_empty() {
                        self.old.put_back(same, columns);
                    }
                    self.write_merged(series, &old_part, new.take_until(until)).await?;
                }
                later => {
                    if let Some((later, columns)) = later {
                        self.old.put_back(later, columns);
                    }
                    self.has_changed = true;
                    return self.write(series, new).await;
                }
            }
        }
        Ok(())
    }

    /// Returns an upload that is ready to be committed, or `None` if the file had all of the new points already.
    pub async fn finish(mut self) -> Result<Option<Upload>, ArchiveError> {
        if !self.has_changed {
            self.upload.abort().await?;
            return Ok(None);
        }
        while let Some((series, columns)) = self.old.next().await? {
            self.write(&series, columns).await?;
        }
        let last_bytes = self.writer.finish().map_err(ArchiveError::unavailable)?;
        self.upload.end(&last_bytes).await?;
        Ok(Some(self.upload))
    }

    async fn write_merged(&mut self, series: &Series, old: &Columns, new: Columns) -> Result<(), ArchiveError> {
        let mut merged = old.clone();
        merged.append(new);
        merged.sort_and_dedup();
        self.has_changed |= merged != *old;
        self.write(series, merged).await
    }

    async fn write(&mut self, series: &Series, columns: Columns) -> Result<(), ArchiveError> {
        self.writer.add(series, columns).map_err(ArchiveError::unavailable)?;
        self.upload.write(&self.writer.take_bytes()).await
    }
}

/// Reads the file that is being replaced, in order. Only one row group is in memory at a time.
pub struct OldFile {
    archive: Archive,
    path: Path,
    /// `None` if the file does not exist yet.
    footer: Option<Arc<Footer>>,
    groups_read: usize,
    /// What is left of the current row group.
    unread: VecDeque<(Series, Columns)>,
}

impl OldFile {
    pub fn new(archive: &Archive, path: Path, footer: Option<Arc<Footer>>) -> Self {
        Self { archive: archive.clone(), path, footer, groups_read: 0, unread: VecDeque::new() }
    }

    /// Returns the next points of one series. A series that spans several row groups comes in several parts.
    pub async fn next(&mut self) -> Result<Option<(Series, Columns)>, ArchiveError> {
        if self.unread.is_empty()
            && let Some(footer) = &self.footer
            && let Some(entry) = footer.groups.get(self.groups_read)
        {
            self.unread = self.archive.fetch_group(&self.path, entry).await?.into();
            self.groups_read += 1;
        }
        Ok(self.unread.pop_front())
    }

    fn put_back(&mut self, series: Series, columns: Columns) {
        self.unread.push_front((series, columns));
    }
}
