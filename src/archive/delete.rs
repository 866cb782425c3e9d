//! Removes the raw points of a delete from the archive, by rewriting or removing each file that has any.

use std::io;

use object_store::ObjectMeta;

use super::catalog::Catalog;
use super::fetch::decode_off_thread;
use super::footer::Footer;
use super::rewrite::OldFile;
use super::upload::Upload;
use super::writer::Writer;
use super::{Archive, ArchiveError};
use crate::config::SelectorText;
use crate::model::time::Bucket;
use crate::storage::Deletion;

/// What takes the place of a file.
pub enum Replacement {
    /// The file has none of the points.
    Unchanged,
    /// The file without the points, ready to be committed.
    Upload(Box<Upload>),
    /// The file has no other points, so it should be removed.
    Nothing,
}

impl Catalog {
    /// The day's Parquet files that have any selected series.
    pub async fn files_with_selected(
        &self,
        day: Bucket,
        selector: &SelectorText,
    ) -> Result<Vec<ObjectMeta>, ArchiveError> {
        let mut found = Vec::new();
        for file in self.parts(day).await? {
            let footer = self.archive.footer(file).await?;
            let selector = selector.clone();
            if decode_off_thread(&file.location, move || has_selected(&footer, &selector)).await? {
                found.push(file.clone());
            }
        }
        Ok(found)
    }
}

impl Archive {
    /// Makes the next version of one of the day's files. Earlier uploads to the day are aborted first.
    pub async fn without_deleted(
        &self,
        day: Bucket,
        file: &ObjectMeta,
        deletion: &Deletion,
    ) -> Result<Replacement, ArchiveError> {
        let folder = self.day_folder(day);
        self.abort_uploads(&folder).await?;
        let footer = self.fetch_footer(&file.location).await?;
        let mut upload = self.start_upload(&folder, file.location.clone()).await?;
        let mut old = OldFile::new(self, file.location.clone(), Some(footer));
        let mut writer = Writer::new().map_err(ArchiveError::unavailable)?;
        let mut values_before = 0;
        let mut values_left = 0;
        while let Some((series, mut columns)) = old.next().await? {
            values_before += columns.count();
            if deletion.selector.selects(series.text()) {
                columns.0.values_mut().for_each(|cells| deletion.remove_cells(cells));
                columns.0.retain(|_, cells| !cells.is_empty());
            }
            values_left += columns.count();
            writer.add(&series, columns).map_err(ArchiveError::unavailable)?;
            upload.write(&writer.take_bytes()).await?;
        }
        if values_left == 0 || values_left == values_before {
            upload.abort().await?;
            return Ok(if values_left == 0 { Replacement::Nothing } else { Replacement::Unchanged });
        }
        let last_bytes = writer.finish().map_err(ArchiveError::unavailable)?;
        upload.end(&last_bytes).await?;
        Ok(Replacement::Upload(Box::new(upload)))
    }

    pub async fn remove_file(&self, file: &ObjectMeta) -> Result<(), ArchiveError> {
        self.0.backend.delete(&file.location).await
    }
}

fn has_selected(footer: &Footer, selector: &SelectorText) -> io::Result<bool> {
    let mut is_found = false;
    footer.visit_series(|entry| {
        is_found = selector.selects(entry.text);
        !is_found
    })?;
    Ok(is_found)
}
