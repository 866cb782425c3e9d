//! Reading a segment's records, and finding the next one after damage.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::PathBuf;

use super::format::{self, RECORD_HEADER, RecordHeader, SEGMENT_HEADER, VERSION};
use super::segment::Segment;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Peeked {
    pub records: Vec<Vec<u8>>,
    /// What was passed over to reach them. Like them, it comes again until it is consumed.
    pub damage: Vec<Damage>,
}

/// A stretch of a segment that holds no sound record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: PathBuf,
    pub offset: u64,
    pub bytes: u64,
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} is damaged at offset {}: {} bytes skipped", self.file.display(), self.offset, self.bytes)
    }
}

/// Gathers records from one segment after another.
pub struct Reader {
    pub peeked: Peeked,
    /// The size of its records so far.
    bytes: usize,
    max_bytes: usize,
}

impl Reader {
    pub fn new(max_bytes: usize) -> Self {
        Self { peeked: Peeked::default(), bytes: 0, max_bytes }
    }

    /// Takes the unconsumed records that fit, and returns the offset reached: the segment's length if all did.
    pub fn read(&mut self, segment: &Segment) -> io::Result<u64> {
        let mut at = segment.consumed;
        match self.read_records(segment, &mut at) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::NotFound) => {
                self.skip(segment, &mut at, segment.length);
            }
            other => other?,
        }
        Ok(at)
    }

    /// Fails with `UnexpectedEof` if no whole record follows `at`.
    fn read_records(&mut self, segment: &Segment, at: &mut u64) -> io::Result<()> {
        if segment.is_spent() {
            return Ok(());
        }
        let mut file = File::open(&segment.path)?;
        file.seek(SeekFrom::Start(*at))?;
        let mut input = BufReader::with_capacity(64 * 1024, file.take(segment.length - *at));
        if *at == 0 {
            let mut header = [0; SEGMENT_HEADER];
            input.read_exact(&mut header)?;
            match format::version(&header) {
                Some(VERSION) => *at = SEGMENT_HEADER as u64,
                _ => self.skip(segment, at, SEGMENT_HEADER as u64),
            }
        }
        while *at < segment.length {
            let (start, header) = next_header(&mut input, segment.salt, *at)?;
            self.skip(segment, at, start);
            let (length, end) = (header.length as usize, start + RECORD_HEADER as u64 + u64::from(header.length));
            if end > segment.length {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if self.bytes + length > self.max_bytes && !self.peeked.records.is_empty() {
                break;
            }
            let mut payload = vec![0; length];
            input.read_exact(&mut payload)?;
            if crc32fast::hash(&payload) == header.checksum {
                self.peeked.records.push(payload);
                (self.bytes, *at) = (self.bytes + length, end);
            } else {
                self.skip(segment, at, end);
            }
        }
        Ok(())
    }

    fn skip(&mut self, segment: &Segment, at: &mut u64, to: u64) {
        if to > *at {
            self.peeked.damage.push(Damage { file: segment.path.clone(), offset: *at, bytes: to - *at });
            *at = to;
        }
    }
}

/// The first sound record header from `offset`, where `input` stands, and where it starts.
fn next_header(input: &mut impl Read, salt: u64, mut offset: u64) -> io::Result<(u64, RecordHeader)> {
    let mut window = [0; RECORD_HEADER];
    input.read_exact(&mut window)?;
    loop {
        if let Some(header) = RecordHeader::decode(&window, salt, offset) {
            return Ok((offset, header));
        }
        window.copy_within(1.., 0);
        input.read_exact(&mut window[RECORD_HEADER - 1..])?;
        offset += 1;
    }
}
