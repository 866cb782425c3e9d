//! Opens a file as UTF-8 text.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

/// How much of a file is looked at to detect its format, and to find a CSV header.
const HEAD_BYTES: u64 = 256 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Returns the size of a regular file, or `None` for a stream.
pub fn size(path: &Path) -> io::Result<Option<u64>> {
    if is_stdin(path) {
        return Ok(None);
    }
    let metadata = path.metadata()?;
    Ok(metadata.is_file().then_some(metadata.len()))
}

/// Opens a file or standard input. Gzip is unpacked, UTF-16 becomes UTF-8, and a byte order mark is dropped.
pub fn open(path: &Path, progress: &ProgressBar) -> io::Result<impl BufRead + use<>> {
    let file: Box<dyn Read> = if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut file = progress.wrap_read(file);
    let mut magic = Vec::new();
    file.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
    let is_gzip = magic == GZIP_MAGIC;
    let file = BufReader::new(Cursor::new(magic).chain(file));
    let bytes: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(BufReader::new(text))
}

fn without_gz(path: &Path) -> &Path {
    let has_gz = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    match path.file_stem() {
        Some(stem) if has_gz => Path::new(stem),
        _ => path,
    }
}

/// In lower case, and without any `.gz` after it.
pub fn extension(path: &Path) -> Option<String> {
    Some(without_gz(path).extension()?.to_string_lossy().to_lowercase())
}

/// Returns the name of a regular file without its extensions, or `None` for a stream.
pub fn stem(path: &Path) -> Option<&str> {
    let is_regular_file = matches!(size(path), Ok(Some(_)));
    if !is_regular_file {
        return None;
    }
    without_gz(path).file_stem()?.to_str()
}

/// Text whose start can be looked at before it is read. If its lines end in CR alone, they are read as ending in LF.
pub struct Text<R> {
    pub head: Vec<u8>,
    rest: LineEnds<R>,
}

impl<R: BufRead> Text<R> {
    pub fn new(mut input: R) -> io::Result<Self> {
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let mut text = Self { head, rest: LineEnds { input, are_returns: false } };
        // Beside a line feed, a CR may be half of a line end, or part of a string.
        if text.head.contains(&b'\r') && !text.head.contains(&b'\n') {
            text.end_lines_at_returns();
        }
        Ok(text)
    }

    pub fn end_lines_at_returns(&mut self) {
        replace_returns(&mut self.head);
        self.rest.are_returns = true;
    }

    pub fn whole(self) -> impl BufRead {
        BufReader::new(Cursor::new(self.head).chain(self.rest))
    }
}

struct LineEnds<R> {
    input: R,
    are_returns: bool,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if self.are_returns {
            replace_returns(&mut buffer[..length]);
        }
        Ok(length)
    }
}

fn replace_returns(text: &mut [u8]) {
    for byte in text.iter_mut().filter(|byte| **byte == b'\r') {
        *byte = b'\n';
    }
}

/// Reads until `window` has `size` bytes, and returns whether the input has ended.
pub fn fill(window: &mut Vec<u8>, size: usize, input: impl Read) -> io::Result<bool> {
    input.take((size - window.len()) as u64).read_to_end(window)?;
    Ok(window.len() < size)
}
