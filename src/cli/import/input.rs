//! A file as UTF-8 text, and which format it is in.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

use super::Stop;
use crate::model::Batch;
use crate::protocol::Parser;
use crate::protocol::line::LineParser;

const HEAD_BYTES: u64 = 256 << 10;
const GZIP: &[u8] = b"\x1f\x8b";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Line,
    Json,
    Csv,
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// `None` for a stream.
pub fn size(path: &Path) -> io::Result<Option<u64>> {
    let metadata = (!is_stdin(path)).then(|| path.metadata()).transpose()?;
    Ok(metadata.filter(|metadata| metadata.is_file()).map(|metadata| metadata.len()))
}

pub fn open(path: &Path, progress: &ProgressBar) -> io::Result<impl BufRead + use<>> {
    let file: Box<dyn Read> = if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let (mut file, mut magic) = (progress.wrap_read(file), Vec::new());
    file.by_ref().take(2).read_to_end(&mut magic)?;
    let (is_gzip, file) = (magic == GZIP, BufReader::new(Cursor::new(magic).chain(file)));
    let bytes: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// A file's name without `.gz`.
fn unpacked(path: &Path) -> &Path {
    let packed = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    path.file_stem().filter(|_| packed).map_or(path, Path::new)
}

/// The name of a regular file, without its extensions.
pub fn stem(path: &Path) -> Option<&str> {
    size(path).ok()?.and(unpacked(path).file_stem()?.to_str())
}

/// Text whose start can be looked at before it is read.
pub struct Text<R> {
    pub head: Vec<u8>,
    rest: R,
}

impl<R: BufRead> Text<R> {
    pub fn new(mut rest: R) -> io::Result<Self> {
        let mut head = Vec::new();
        rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(Self { head, rest })
    }

    pub fn whole(self) -> impl BufRead {
        Cursor::new(self.head).chain(self.rest)
    }

    pub fn format(&self, path: &Path) -> Result<Format, Stop> {
        if self.head.starts_with(b"PK\x03\x04") || self.head.starts_with(b"\xd0\xcf\x11\xe0") {
            return Err(Stop::Content("it is a workbook or a ZIP archive: save it as CSV, or unpack it".into()));
        }
        if self.head.iter().take(4).any(|&byte| byte == 0) {
            return Err(Stop::Content("it is not text: save it as UTF-8".into()));
        }
        let extension = unpacked(path).extension().map(|extension| extension.to_string_lossy().to_lowercase());
        Ok(match (extension.as_deref(), self.head.trim_ascii_start().first()) {
            (Some("csv" | "tsv"), _) => Format::Csv,
            (Some("json" | "jsonl" | "ndjson"), _) => Format::Json,
            (Some("lp" | "line"), _) => Format::Line,
            (_, Some(b'{' | b'[')) => Format::Json,
            _ if self.may_be_line_protocol() => Format::Line,
            _ => Format::Csv,
        })
    }

    fn may_be_line_protocol(&self) -> bool {
        let (mut parser, mut batch) = (LineParser::new(&self.head, None), Batch::default());
        let lines = std::iter::from_fn(|| parser.next(&mut batch)).take(100).count();
        lines == 0 || !batch.is_empty()
    }
}

/// Tops `window` up to `size`, and says whether the input has ended.
pub fn fill(window: &mut Vec<u8>, size: usize, input: impl Read) -> io::Result<bool> {
    input.take((size - window.len()) as u64).read_to_end(window)?;
    Ok(window.len() < size)
}
