//! Checks all of the archive's files for damage.

use object_store::ObjectMeta;

use super::ArchiveError;
use super::catalog::Catalog;
use crate::storage::segments::PageCache;

#[derive(Default)]
pub struct Audit {
    pub days: u64,
    pub files: u64,
    pub bytes: u64,
    pub damaged: Vec<ArchiveError>,
}

impl Audit {
    fn add(&mut self, file: &ObjectMeta, check: Result<(), ArchiveError>) -> Result<(), ArchiveError> {
        self.files += 1;
        self.bytes += file.size;
        match check {
            Err(damage @ ArchiveError::Damaged { .. }) => self.damaged.push(damage),
            // A job has replaced it meanwhile.
            Err(ArchiveError::Gone(_)) => {}
            other => other?,
        }
        Ok(())
    }
}

impl Catalog {
    /// Reads the end of each file, and with `thorough` all of it.
    pub async fn audit(&self, thorough: bool) -> Result<Audit, ArchiveError> {
        let mut audit = Audit::default();
        let mut days = self.rolled_up_days();
        for day in self.raw_days() {
            for file in self.parts(day).await? {
                days.insert(day);
                audit.add(file, self.check(file, thorough).await)?;
            }
        }
        audit.days = days.len() as u64;
        let cache = PageCache::for_one_pass();
        for file in &self.files {
            let check = match self.archive.open_rollups(file, file.name.days, &cache).await {
                Ok(reader) if thorough => reader.verify().await,
                opened => opened.map(drop),
            };
            audit.add(&file.meta, check)?;
        }
        Ok(audit)
    }

    async fn check(&self, file: &ObjectMeta, thorough: bool) -> Result<(), ArchiveError> {
        let footer = self.archive.footer(file).await?;
        if thorough {
            for entry in &footer.groups {
                self.archive.fetch_group(&file.location, entry).await?;
            }
        }
        Ok(())
    }
}
