//! One queue: a folder of files, written at the back and consumed from the front.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::error::{SpoolError, cannot};
use super::file::{SpoolFile, framed_size};
use super::folder::{self, Lock};
use super::format::{FILE_HEADER, FileId};
use super::reader::Reader;
use super::{Peeked, Usage};

#[derive(Debug)]
pub struct Queue {
    folder: PathBuf,
    files: VecDeque<SpoolFile>,
    /// Whether the last file may take another append.
    appendable: bool,
    last_sequence: u64,
    file_bytes: u64,
    /// How far the last peek got in each of the first files.
    reached: Vec<u64>,
    /// For each record of the last peek, a time by which it had been appended.
    pub peeked_by: Vec<SystemTime>,
    usage: Usage,
    _lock: Arc<Lock>,
}

impl Queue {
    pub(super) fn open(folder: PathBuf, file_bytes: u64, usage: Usage, lock: Arc<Lock>) -> Result<Self, SpoolError> {
        // A daemon may have been killed between deleting a file and making that durable.
        folder::sync(&folder)?;
        let found = folder::files(&folder)?;
        usage.add(found.iter().map(|(_, length)| length).sum());
        Ok(Self {
            files: found.iter().map(|&(id, length)| SpoolFile::new(&folder, id, length)).collect(),
            folder,
            appendable: false,
            last_sequence: found.last().map_or(0, |(id, _)| id.sequence),
            file_bytes,
            reached: Vec::new(),
            peeked_by: Vec::new(),
            usage,
            _lock: lock,
        })
    }

    /// Adds all of `records` durably, or none. After an error the queue keeps what it had, and can still be used.
    pub fn append(&mut self, records: &[Vec<u8>]) -> Result<(), SpoolError> {
        if records.is_empty() {
            return Ok(());
        }
        let size = records.iter().map(|record| framed_size(record)).sum();
        let appended = self.extend_or_start(records, size).map_err(SpoolError::or_full);
        self.usage.set_refused(if appended.is_ok() { 0 } else { size + FILE_HEADER as u64 });
        appended
    }

    /// An append stays in one file, however large it is, so that one fsync covers it.
    fn extend_or_start(&mut self, records: &[Vec<u8>], size: u64) -> Result<(), SpoolError> {
        let last = self.files.back_mut().filter(|last| self.appendable && last.length + size <= self.file_bytes);
        let growth = if last.is_some() { size } else { size + FILE_HEADER as u64 };
        self.usage.reserve(growth)?;
        let written = match last {
            Some(last) => extend(last, records, growth),
            None => self.start(records, growth),
        };
        self.appendable = written.is_ok();
        written.inspect_err(|_| self.usage.release(growth))
    }

    fn start(&mut self, records: &[Vec<u8>], length: u64) -> Result<(), SpoolError> {
        self.last_sequence = self.last_sequence.saturating_add(1);
        let spool_file = SpoolFile::new(&self.folder, FileId { sequence: self.last_sequence, salt: rand::random() }, 0);
        let file = spool_file.open().map_err(cannot("create", &spool_file.path))?;
        let written = spool_file.write(&file, records).map_err(cannot("write", &spool_file.path));
        let written = written.and_then(|()| folder::sync(&self.folder));
        if written.is_ok() {
            self.files.push_back(SpoolFile { length, ..spool_file });
        } else if folder::remove(&self.folder, &spool_file.path).is_err() {
            // A restart would replay it, so the queue is not empty until a consume has deleted it.
            self.files.push_back(spool_file);
        }
        written
    }

    /// The oldest unconsumed records, in order: as many as fit in `max_bytes`, and at least one if there is any.
    ///
    /// They stay until [`Self::consume`]. A queue that is not empty may have none, if the rest of it is damaged, and
    /// needs a consume then too.
    pub fn peek(&mut self, max_bytes: usize) -> Result<Peeked, SpoolError> {
        self.reached.clear();
        let mut reader = Reader::new(max_bytes);
        let mut reached = Vec::new();
        for spool_file in &self.files {
            let offset = reader.read(spool_file).map_err(cannot("read", &spool_file.path))?;
            reached.push(offset);
            if offset < spool_file.length {
                break;
            }
        }
        self.reached = reached;
        self.peeked_by = reader.written_by;
        Ok(reader.peeked)
    }

    /// Shows `visit` each sound record that is not consumed, oldest first. It holds one file's records at a time.
    pub fn scan(&self, mut visit: impl FnMut(&[u8])) -> Result<(), SpoolError> {
        for spool_file in &self.files {
            let mut reader = Reader::new(usize::MAX);
            reader.read(spool_file).map_err(cannot("read", &spool_file.path))?;
            for record in &reader.peeked.records {
                visit(record);
            }
        }
        Ok(())
    }

    /// Drops what the last peek covered. If a file cannot be deleted, the next consume tries again.
    ///
    /// Only deletion is durable: after a restart, the oldest file is read from its start.
    pub fn consume(&mut self) -> Result<(), SpoolError> {
        for (spool_file, offset) in self.files.iter_mut().zip(self.reached.drain(..)) {
            spool_file.consumed = offset;
        }
        while let Some(spent) = self.files.front().filter(|first| first.is_spent()) {
            self.appendable &= self.files.len() > 1;
            folder::remove(&self.folder, &spent.path)?;
            self.usage.release(spent.length);
            self.usage.set_refused(0);
            self.files.pop_front();
        }
        Ok(())
    }

    /// True only if a restart, even after a power cut, would find nothing to replay.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn usage(&self) -> Usage {
        self.usage.clone()
    }
}

fn extend(spool_file: &mut SpoolFile, records: &[Vec<u8>], growth: u64) -> Result<(), SpoolError> {
    let file = spool_file.open().map_err(cannot("open", &spool_file.path))?;
    if let Err(error) = spool_file.write(&file, records) {
        // If this fails too, the leftovers are beyond `length`, where only a restart would find them.
        _ = file.set_len(spool_file.length).and_then(|()| file.sync_data());
        return Err(cannot("write", &spool_file.path)(error));
    }
    spool_file.length += growth;
    Ok(())
}
