//! One queue: a folder of segments, written at the back and consumed from the front.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use super::error::{SpoolError, cannot};
use super::folder::{self, Lock};
use super::format::{SEGMENT_HEADER, SegmentId};
use super::reader::Reader;
use super::segment::{Segment, framed_size};
use super::{Peeked, Usage};

#[derive(Debug)]
pub struct Queue {
    folder: PathBuf,
    segments: VecDeque<Segment>,
    /// Whether the last segment may take another append.
    appendable: bool,
    last_sequence: u64,
    segment_bytes: u64,
    /// How far the last peek got in each of the first segments.
    reached: Vec<u64>,
    usage: Usage,
    _lock: Arc<Lock>,
}

impl Queue {
    pub(super) fn open(folder: PathBuf, segment_bytes: u64, usage: Usage, lock: Arc<Lock>) -> Result<Self, SpoolError> {
        // A daemon may have been killed between deleting a segment and making that durable.
        folder::sync(&folder)?;
        let found = folder::segments(&folder)?;
        usage.add(found.iter().map(|(_, length)| length).sum());
        Ok(Self {
            segments: found.iter().map(|&(id, length)| Segment::new(&folder, id, length)).collect(),
            folder,
            appendable: false,
            last_sequence: found.last().map_or(0, |(id, _)| id.sequence),
            segment_bytes,
            reached: Vec::new(),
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
        self.usage.set_refused(if appended.is_ok() { 0 } else { size + SEGMENT_HEADER as u64 });
        appended
    }

    /// An append stays in one segment, however large it is, so that one fsync covers it.
    fn extend_or_start(&mut self, records: &[Vec<u8>], size: u64) -> Result<(), SpoolError> {
        let last = self.segments.back_mut().filter(|last| self.appendable && last.length + size <= self.segment_bytes);
        let growth = if last.is_some() { size } else { size + SEGMENT_HEADER as u64 };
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
        let segment = Segment::new(&self.folder, SegmentId { sequence: self.last_sequence, salt: rand::random() }, 0);
        let file = segment.open().map_err(cannot("create", &segment.path))?;
        let written = segment.write(&file, records).map_err(cannot("write", &segment.path));
        let written = written.and_then(|()| folder::sync(&self.folder));
        if written.is_ok() {
            self.segments.push_back(Segment { length, ..segment });
        } else if folder::remove(&self.folder, &segment.path).is_err() {
            // A restart would replay it, so the queue is not empty until a consume has deleted it.
            self.segments.push_back(segment);
        }
        written
    }

    /// The oldest unconsumed records, in order: as many as fit in `max_bytes`, and at least one if there is any.
    ///
    /// They stay until [`Self::consume`]. A queue that is not empty may have none, if the rest of it is damaged, and
    /// needs a consume then too.
    pub fn peek(&mut self, max_bytes: usize) -> Result<Peeked, SpoolError> {
        self.reached.clear();
        let (mut reader, mut reached) = (Reader::new(max_bytes), Vec::new());
        for segment in &self.segments {
            let offset = reader.read(segment).map_err(cannot("read", &segment.path))?;
            reached.push(offset);
            if offset < segment.length {
                break;
            }
        }
        self.reached = reached;
        Ok(reader.peeked)
    }

    /// Drops what the last peek covered. If a segment cannot be deleted, the next consume tries again.
    ///
    /// Only deletion is durable: after a restart, the oldest segment is read from its start.
    pub fn consume(&mut self) -> Result<(), SpoolError> {
        for (segment, offset) in self.segments.iter_mut().zip(self.reached.drain(..)) {
            segment.consumed = offset;
        }
        while let Some(spent) = self.segments.front().filter(|first| first.is_spent()) {
            self.appendable &= self.segments.len() > 1;
            folder::remove(&self.folder, &spent.path)?;
            self.usage.release(spent.length);
            self.usage.set_refused(0);
            self.segments.pop_front();
        }
        Ok(())
    }

    /// True only if a restart, even after a power cut, would find nothing to replay.
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub fn usage(&self) -> Usage {
        self.usage.clone()
    }
}

fn extend(segment: &mut Segment, records: &[Vec<u8>], growth: u64) -> Result<(), SpoolError> {
    let file = segment.open().map_err(cannot("open", &segment.path))?;
    if let Err(error) = segment.write(&file, records) {
        // If this fails too, the leftovers are beyond `length`, where only a restart would find them.
        _ = file.set_len(segment.length).and_then(|()| file.sync_data());
        return Err(cannot("write", &segment.path)(error));
    }
    segment.length += growth;
    Ok(())
}
