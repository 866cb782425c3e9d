//! Makes the bytes of one file, a row group at a time. No I/O.

use parquet::errors::Result;
use parquet::file::writer::SerializedFileWriter;

use super::footer::FooterBuilder;
use super::group::{self, Group, weight_of_names};
use crate::model::{Columns, Series};

/// The size of a row group, in cells. Unit tests use small groups and files, so that they cross many boundaries.
const GROUP_WEIGHT: usize = if cfg!(test) { 40 } else { 32 * 1024 };
/// A file with this many row groups is full: it takes no series after its last, but its own series may still grow.
pub const GROUPS_PER_FILE: usize = if cfg!(test) { 3 } else { 128 };

pub struct Writer {
    file: SerializedFileWriter<Vec<u8>>,
    footer: FooterBuilder,
    group: Group,
    weight: usize,
}

impl Writer {
    pub fn new() -> Result<Self> {
        Ok(Self { file: group::start_file()?, footer: FooterBuilder::new()?, group: Group::new(), weight: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.footer.groups() >= GROUPS_PER_FILE
    }

    /// Adds sorted points. They must come after all that were added before, by series and then by time.
    pub fn add(&mut self, series: &Series, mut columns: Columns) -> Result<()> {
        while !columns.is_empty() {
            let room = GROUP_WEIGHT.saturating_sub(self.weight);
            // A series is split only between times, so that the fields of one point stay in one group.
            let last_fitting_time = if columns.weight() > room { columns.time_of_weight(room) } else { None };
            let fitting = match last_fitting_time {
                Some(last) => columns.take_until(last),
                None => std::mem::take(&mut columns),
            };
            self.weight += fitting.weight() + weight_of_names(series, &fitting);
            match self.group.last_mut() {
                Some((last, earlier)) if last == series => earlier.append(fitting),
                _ => self.group.push((series.clone(), fitting)),
            }
            if self.weight >= GROUP_WEIGHT {
                self.end_group()?;
            }
        }
        Ok(())
    }

    /// Returns the bytes that have been encoded since the last call.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(self.file.inner_mut())
    }

    /// Returns the rest of the file, which ends with the footer.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        if !self.group.is_empty() {
            self.end_group()?;
        }
        for pair in self.footer.finish()? {
            self.file.append_key_value_metadata(pair);
        }
        self.file.into_inner()
    }

    fn end_group(&mut self) -> Result<()> {
        self.file.flush()?;
        let start = self.file.inner().len();
        let group = std::mem::take(&mut self.group);
        group::encode(&group, &mut self.file)?;
        self.file.flush()?;
        self.weight = 0;
        Ok(self.footer.add(&group, &self.file.inner()[start..])?)
    }
}

/// The size of a file that has only these points.
pub fn parquet_bytes(series: &Series, columns: Columns) -> Result<usize> {
    let mut writer = Writer::new()?;
    writer.add(series, columns)?;
    Ok(writer.finish()?.len())
}
