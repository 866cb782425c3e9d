//! Reads one series' raw points from the Parquet files.

use std::ops::RangeInclusive;

use object_store::ObjectMeta;
use object_store::path::Path;

use super::ArchiveError;
use super::catalog::Catalog;
use super::footer::Footer;
use crate::model::time::{Bucket, overlap};
use crate::model::{Columns, Series};
use crate::storage::PartialRead;

/// A read stops once it holds this many cells, even if it has fewer points than were asked for.
const MAX_READ_WEIGHT: usize = 128 * 1024;

/// What to read from one file.
#[derive(Clone, Copy)]
struct Request<'a> {
    series: &'a Series,
    range: &'a RangeInclusive<i64>,
    fields: &'a [String],
    points: usize,
}

impl Catalog {
    /// Reads `fields`, or all if none is given, from the start of `range`, until it has about `wanted` points. It
    /// looks only at `days`, which are in order.
    pub async fn read_raw(
        &self,
        series: &Series,
        days: &[Bucket],
        range: &RangeInclusive<i64>,
        fields: &[String],
        wanted: usize,
    ) -> Result<PartialRead, ArchiveError> {
        let mut read = PartialRead::default();
        for &day in days {
            let range = &overlap(range, &day.range());
            if range.is_empty() {
                continue;
            }
            if is_enough(&read, wanted) {
                read.rest = Some(*range.start());
                break;
            }
            let parts = self.parts(day).await?;
            let Some(file) = parts.get(self.archive.part_index(parts, series.text()).await?) else { continue };
            let request = Request { series, range, fields, points: wanted.saturating_sub(read.points) };
            let part = self.read_file(file, request).await?;
            read.columns.append(part.columns);
            read.points += part.points;
            read.rest = part.rest;
            if read.rest.is_some() {
                break;
            }
        }
        Ok(read)
    }

    async fn read_file(&self, file: &ObjectMeta, request: Request<'_>) -> Result<PartialRead, ArchiveError> {
        let path = &file.location;
        let footer = self.archive.footer(file).await?;
        if let Ok(read) = self.read_groups(path, &footer, request).await {
            return Ok(read);
        }
        // The file may have been replaced, to add late points, since that footer was read.
        let footer = self.archive.fetch_footer(path).await?;
        self.read_groups(path, &footer, request).await
    }

    async fn read_groups(
        &self,
        file: &Path,
        footer: &Footer,
        request: Request<'_>,
    ) -> Result<PartialRead, ArchiveError> {
        let mut read = PartialRead::default();
        let mut last_time: Option<i64> = None;
        for entry in &footer.groups[footer.groups_of(request.series)] {
            if overlap(&entry.times, request.range).is_empty() {
                continue;
            }
            if is_enough(&read, request.points) {
                read.rest = last_time.map(|last| last + 1).filter(|rest| request.range.contains(rest));
                break;
            }
            let group = self.archive.group(file, entry).await?;
            let Ok(index) = group.binary_search_by(|(series, _)| series.cmp(request.series)) else { continue };
            let (_, stored) = &group[index];
            let selected = request.select(stored);
            read.points += selected.longest();
            read.columns.append(selected);
            last_time = stored.span().map(|span| *span.end());
        }
        Ok(read)
    }
}

fn is_enough(read: &PartialRead, wanted: usize) -> bool {
    read.points >= wanted.max(1) || read.columns.weight() >= MAX_READ_WEIGHT
}

impl Request<'_> {
    /// Copies the requested fields and times out of a cached row group.
    fn select(&self, stored: &Columns) -> Columns {
        let mut selected = Columns::default();
        for (field, cells) in &stored.0 {
            if !self.fields.is_empty() && !self.fields.contains(field) {
                continue;
            }
            let start = cells.partition_point(|(time, _)| time < self.range.start());
            let end = cells.partition_point(|(time, _)| time <= self.range.end());
            if start < end {
                selected.0.insert(field.clone(), cells[start..end].to_vec());
            }
        }
        selected
    }
}
