//! Reads all of a day's raw points, series by series, with one row group in memory at a time.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use object_store::ObjectMeta;
use object_store::path::Path;

use super::files::parts_among;
use super::footer::Footer;
use super::group::Group;
use super::{Archive, ArchiveError};
use crate::model::time::Bucket;
use crate::model::{Columns, Series};

pub struct RawDay {
    archive: Archive,
    unread_files: VecDeque<ObjectMeta>,
    /// The series that are left of the current file.
    unread_series: VecDeque<RawSeries>,
    /// The row group that was read last, with its file and its index there.
    group: (Path, usize, Group),
}

pub struct RawSeries {
    pub series: Series,
    pub fields: BTreeSet<String>,
    pub values: u64,
    /// The indexes of the row groups that have its points, in time order.
    pub groups: Range<usize>,
    file: Arc<(Path, Arc<Footer>)>,
}

impl Archive {
    /// Aborts every upload to the day first, so its files stay as they are.
    pub async fn raw_day(&self, day: Bucket) -> Result<RawDay, ArchiveError> {
        let parts = parts_among(self.abort_uploads(&self.day_folder(day)).await?);
        Ok(self.raw_points_of(parts))
    }

    pub fn raw_points_of(&self, parts: Vec<ObjectMeta>) -> RawDay {
        RawDay {
            archive: self.clone(),
            unread_files: parts.into(),
            unread_series: VecDeque::new(),
            group: Default::default(),
        }
    }
}

impl RawDay {
    pub async fn next(&mut self) -> Result<Option<RawSeries>, ArchiveError> {
        while self.unread_series.is_empty()
            && let Some(ObjectMeta { location, .. }) = self.unread_files.pop_front()
        {
            let footer = self.archive.fetch_footer(&location).await?;
            self.unread_series = list_series(Arc::new((location.clone(), footer)))
                .map_err(|cause| ArchiveError::damaged(location, cause))?;
        }
        Ok(self.unread_series.pop_front())
    }

    /// The series' points in one of its row groups.
    pub async fn points(&mut self, raw: &RawSeries, index: usize) -> Result<Option<&Columns>, ArchiveError> {
        let (path, footer) = &*raw.file;
        if (&self.group.0, self.group.1) != (path, index) {
            self.group = (path.clone(), index, self.archive.fetch_group(path, &footer.groups[index]).await?);
        }
        let (_, _, group) = &self.group;
        Ok(group.binary_search_by(|(series, _)| series.cmp(&raw.series)).ok().map(|place| &group[place].1))
    }
}

fn list_series(file: Arc<(Path, Arc<Footer>)>) -> io::Result<VecDeque<RawSeries>> {
    let (_, footer) = &*file;
    let mut all = VecDeque::new();
    footer.visit_series(|entry| {
        let series = Series::from_text(entry.text);
        let groups = footer.groups_of(&series);
        all.push_back(RawSeries {
            series,
            fields: entry.field_names().collect(),
            values: entry.values,
            groups,
            file: file.clone(),
        });
        true
    })?;
    Ok(all)
}
