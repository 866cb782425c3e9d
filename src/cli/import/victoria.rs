//! Reads VictoriaMetrics' JSON lines in flat memory, however long a line is.
//!
//! A line has all its values before the first of their times. So its two arrays are set aside, in temporary files if
//! they are large, and the parser gets the same line many times, each with the next part of both.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use memchr::{memchr_iter, memchr3};
use tempfile::SpooledTempFile;

use super::StopReason;
use super::sink::Sink;
use crate::model::{Refusal, limits};
use crate::protocol::Parser;
use crate::protocol::json::VictoriaParser;

const ARRAY_BYTES_IN_MEMORY: usize = 1 << 20;
pub const POINTS_IN_A_PART: usize = 4096;
/// One number, with any indentation.
const MAX_ITEM_BYTES: u64 = 1024;

/// One series as it was written, which may be broken.
#[derive(Default)]
struct SeriesText {
    arrays: Vec<Array>,
    /// What follows the items of the last array.
    tail: Vec<u8>,
    /// It starts with a brace on a line of its own, so a line end does not end it.
    is_pretty_printed: bool,
}

struct Array {
    /// What stands between the items of the array before it and its own.
    before: Vec<u8>,
    items: BufReader<SpooledTempFile>,
    commas: usize,
}

struct Splitter<R> {
    input: R,
    line: u32,
}

pub fn read(input: impl BufRead, sink: &mut Sink) -> Result<(), StopReason> {
    let mut splitter = Splitter { input, line: 1 };
    while splitter.skip_separators()? {
        let line = splitter.line;
        add_series(splitter.series()?, line, sink)?;
    }
    Ok(())
}

fn add_series(mut series: SeriesText, line: u32, sink: &mut Sink) -> Result<(), StopReason> {
    let commas = series.arrays.iter().map(|array| array.commas).max().unwrap_or(0);
    let parts = commas / POINTS_IN_A_PART + 1;
    if parts > 1 && series.arrays.iter().filter(|array| array.commas == commas).count() != 2 {
        return sink.record(line, Err(Refusal::malformed(line, "it does not have a timestamp for each value")));
    }
    for _ in 0..parts {
        let Some(text) = series.next_part()? else {
            return sink.record(line, Err(Refusal::malformed(line, "an item of its arrays is too long for a number")));
        };
        let mut parser = VictoriaParser::new(&text);
        while let Some(outcome) = parser.next(&mut sink.batch) {
            if let Err(mut refusal) = outcome {
                if parts > 1 {
                    refusal.cause += &format!("; that costs up to {POINTS_IN_A_PART} of the line's points");
                }
                sink.record(line, Err(refusal))?;
                break;
            }
            sink.record(line, Ok(()))?;
        }
    }
    Ok(())
}

impl SeriesText {
    /// The series with only the next items of its arrays. `None` if one of those is too long.
    fn next_part(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut text = Vec::new();
        for Array { before, items, .. } in &mut self.arrays {
            text.extend_from_slice(before);
            for _ in 0..POINTS_IN_A_PART {
                match items.take(MAX_ITEM_BYTES).read_until(b',', &mut text)? as u64 {
                    0 => break,
                    MAX_ITEM_BYTES => return Ok(None),
                    _ => {}
                }
            }
            text.pop_if(|last| *last == b',');
        }
        text.extend_from_slice(&self.tail);
        Ok(Some(text))
    }
}

impl<R: BufRead> Splitter<R> {
    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.input.fill_buf()?.first().copied())
    }

    fn take_byte(&mut self) -> io::Result<Option<u8>> {
        let byte = self.peek()?;
        self.input.consume(usize::from(byte.is_some()));
        self.line = self.line.saturating_add(u32::from(byte == Some(b'\n')));
        Ok(byte)
    }

    /// Passes space, and the commas and brackets of an array of series. Returns whether anything is left.
    fn skip_separators(&mut self) -> io::Result<bool> {
        while self.peek()?.is_some_and(|byte| byte.is_ascii_whitespace() || b",[]\x1a".contains(&byte)) {
            self.take_byte()?;
        }
        Ok(self.peek()?.is_some())
    }

    /// Reads up to the brace that closes a series, or to the end of a broken one's line.
    fn series(&mut self) -> io::Result<SeriesText> {
        let mut series = SeriesText::default();
        let mut depth = 0;
        let mut in_string = false;
        let mut is_escaped = false;
        while let Some(byte) = self.take_byte()? {
            series.tail.push(byte);
            match byte {
                b'\n' if !series.is_pretty_printed && series.tail.trim_ascii() == b"{" => {
                    series.is_pretty_printed = true
                }
                b'\n' if in_string || !series.is_pretty_printed => break,
                _ if series.tail.len() > limits::LINE_BYTES => {
                    if byte != b'\n' {
                        self.input.skip_until(b'\n')?;
                        self.line = self.line.saturating_add(1);
                    }
                    break;
                }
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = true,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'{' => depth += 1,
                b'}' if depth == 1 => break,
                b'}' => depth -= 1,
                b'[' if depth == 1 && series.arrays.len() < 2 => {
                    let array = self.array(std::mem::take(&mut series.tail), series.is_pretty_printed)?;
                    series.arrays.push(array);
                }
                _ => {}
            }
        }
        Ok(series)
    }

    /// Sets aside the items of an array whose bracket has been read.
    fn array(&mut self, before: Vec<u8>, is_pretty_printed: bool) -> io::Result<Array> {
        let mut items = SpooledTempFile::new(ARRAY_BYTES_IN_MEMORY);
        let mut commas = 0;
        let line_end = if is_pretty_printed { b']' } else { b'\n' };
        loop {
            let buffer = self.input.fill_buf()?;
            let length = memchr3(b']', b'{', line_end, buffer).unwrap_or(buffer.len());
            if length == 0 {
                break;
            }
            let piece = &buffer[..length];
            items.write_all(piece)?;
            commas += memchr_iter(b',', piece).count();
            self.line = self.line.saturating_add(memchr_iter(b'\n', piece).count() as u32);
            self.input.consume(length);
        }
        items.rewind()?;
        Ok(Array { before, items: BufReader::new(items), commas })
    }
}
