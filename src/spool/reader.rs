//! Reading a file's records, and finding the next one after damage.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::SystemTime;

use super::file::SpoolFile;
use super::format::{self, FILE_HEADER, RECORD_HEADER, RecordHeader, VERSION};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Peeked {
    pub records: Vec<Vec<u8>>,
    /// What was passed over to reach them. Like them, it comes again until it is consumed.
    pub damage: Vec<Damage>,
}

/// A stretch of a file that holds no sound record.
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

/// Gathers records from one file after another.
pub struct Reader {
    pub peeked: Peeked,
    /// For each record, when its file was last written.
    pub written_by: Vec<SystemTime>,
    /// The size of its records so far.
    bytes: usize,
    max_bytes: usize,
}

impl Reader {
    pub fn new(max_bytes: usize) -> Self {
        Self { peeked: Peeked::default(), written_by: Vec::new(), bytes: 0, max_bytes }
    }

    /// Takes the unconsumed records that fit, and returns the offset reached: the file's length if all did.
    pub fn read(&mut self, spool_file: &SpoolFile) -> io::Result<u64> {
        let mut at = spool_file.consumed;
        match self.read_records(spool_file, &mut at) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::NotFound) => {
                self.skip(spool_file, &mut at, spool_file.length);
            }
            other => other?,
        }
        Ok(at)
    }

    /// Fails with `UnexpectedEof` if no whole record follows `at`.
    fn read_records(&mut self, spool_file: &SpoolFile, at: &mut u64) -> io::Result<()> {
        if spool_file.is_spent() {
            return Ok(());
        }
        let mut file = File::open(&spool_file.path)?;
        let modified = file.metadata()?.modified()?;
        file.seek(SeekFrom::Start(*at))?;
        let mut input = BufReader::with_capacity(64 * 1024, file.take(spool_file.length - *at));
        if *at == 0 {
            let mut header = [0; FILE_HEADER];
            input.read_exact(&mut header)?;
            match format::version(&header) {
                Some(VERSION) => *at = FILE_HEADER as u64,
                _ => self.skip(spool_file, at, FILE_HEADER as u64),
            }
        }
        while *at < spool_file.length {
            let (start, header) = next_header(&mut input, spool_file.salt, *at)?;
            self.skip(spool_file, at, start);
            let length = header.length as usize;
            let end = start + RECORD_HEADER as u64 + u64::from(header.length);
            if end > spool_file.length {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if self.bytes + length > self.max_bytes && !self.peeked.records.is_empty() {
                break;
            }
            let mut payload = vec![0; length];
            input.read_exact(&mut payload)?;
            if crc32fast::hash(&payload) == header.checksum {
                self.peeked.records.push(payload);
                self.written_by.push(modified);
                self.bytes += length;
                *at = end;
            } else {
                self.skip(spool_file, at, end);
            }
        }
        Ok(())
    }

    fn skip(&mut self, spool_file: &SpoolFile, at: &mut u64, to: u64) {
        if to > *at {
            self.peeked.damage.push(Damage { file: spool_file.path.clone(), offset: *at, bytes: to - *at });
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
