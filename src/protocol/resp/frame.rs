//! Finds the commands in a client's bytes. It goes on where it stopped, so a command costs the same however it is split.

use std::ops::Range;
use std::slice;

use bytesize::ByteSize;
use memchr::memchr;

/// The limit on one word of a command, and on a whole inline command.
const MAX_WORD_BYTES: usize = 64 << 10;
/// A short command takes more memory when it is framed than as bytes, so no more than this many are framed at once.
const MAX_COMMANDS: usize = 10_000;
/// The limit on the digits of a length.
const MAX_DIGITS: usize = 10;
/// An empty word takes this much: `$0\r\n\r\n`.
const MIN_WORD_BYTES: usize = 6;

/// After any of these, the rest of the input has no meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("invalid multibulk length")]
    Count,
    #[error("invalid bulk length")]
    Length,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("expected CRLF after a bulk string")]
    Unterminated,
    #[error("an argument is longer than the limit of {MAX_WORD_BYTES} bytes")]
    LongWord,
    #[error("a command is larger than limits.body = {0}")]
    LongCommand(ByteSize),
    #[error("an inline command must be words of text without quotes")]
    Inline,
    #[error("an HTTP request came to the port for RESP: send it to the http.listen address")]
    Http,
}

pub struct Framer {
    /// The input. Append to it, and then call [`Self::frame`].
    pub input: Vec<u8>,
    max_command_bytes: usize,
    /// Where in the input each word is.
    words: Vec<Range<u32>>,
    /// Where each whole command ends.
    ends: Vec<End>,
    /// The bytes that have been framed, or for an inline command searched for its end.
    framed: usize,
    /// The words that the unfinished command still lacks.
    missing: usize,
}

#[derive(Clone, Copy, Default)]
struct End {
    words: usize,
    bytes: usize,
}

/// The words of one command: its name, and then its arguments.
#[derive(Clone)]
pub struct Words<'a> {
    input: &'a [u8],
    words: slice::Iter<'a, Range<u32>>,
    /// The whole command, as it was sent.
    pub sent: &'a [u8],
}

impl Framer {
    pub fn new(max_command_bytes: usize) -> Self {
        Self { input: Vec::new(), max_command_bytes, words: Vec::new(), ends: Vec::new(), framed: 0, missing: 0 }
    }

    /// Frames what has arrived, up to a limit. After an error, the commands before it can still be read.
    pub fn frame(&mut self) -> Result<(), FrameError> {
        while self.ends.len() < MAX_COMMANDS {
            let is_whole = match self.input.get(self.last_end().bytes) {
                Some(b'*') => self.frame_array()?,
                Some(_) => self.frame_inline()?,
                None => false,
            };
            if !is_whole {
                break;
            }
            self.ends.push(End { words: self.words.len(), bytes: self.framed });
        }
        Ok(())
    }

    pub fn has_commands(&self) -> bool {
        !self.ends.is_empty()
    }

    /// The whole commands so far. Empty ones are left out, as Redis does not answer them.
    pub fn commands(&self) -> impl Iterator<Item = Words<'_>> + Send {
        let starts = std::iter::once(End::default()).chain(self.ends.iter().copied());
        let commands = starts.zip(&self.ends).map(|(start, end)| Words {
            input: &self.input,
            words: self.words[start.words..end.words].iter(),
            sent: &self.input[start.bytes..end.bytes],
        });
        commands.filter(|command| command.len() > 0)
    }

    /// Forgets the whole commands, and keeps any unfinished one.
    pub fn consume(&mut self) {
        let Some(&End { words, bytes }) = self.ends.last() else { return };
        self.ends.clear();
        self.input.drain(..bytes);
        self.words.drain(..words);
        self.framed -= bytes;
        for word in &mut self.words {
            *word = word.start - bytes as u32..word.end - bytes as u32;
        }
    }

    /// Gives back the memory beyond what `input_bytes` of input need.
    pub fn shrink_to(&mut self, input_bytes: usize) {
        self.input.shrink_to(input_bytes);
        self.words.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    fn last_end(&self) -> End {
        self.ends.last().copied().unwrap_or_default()
    }

    /// Returns whether the command is whole.
    fn frame_array(&mut self) -> Result<bool, FrameError> {
        let start = self.last_end().bytes;
        let too_long = FrameError::LongCommand(ByteSize(self.max_command_bytes as u64));
        if self.framed == start {
            let Some((count, after)) = read_length(&self.input, start, FrameError::Count)? else { return Ok(false) };
            if count > self.max_command_bytes / MIN_WORD_BYTES {
                return Err(too_long);
            }
            self.missing = count;
            self.framed = after;
        }
        while self.missing > 0 {
            match self.input.get(self.framed) {
                Some(b'$') => {}
                Some(&other) => return Err(FrameError::NotBulk(other)),
                None => return Ok(false),
            }
            let Some((length, word_start)) = read_length(&self.input, self.framed, FrameError::Length)? else {
                return Ok(false);
            };
            if length > MAX_WORD_BYTES {
                return Err(FrameError::LongWord);
            }
            let word_end = word_start + length;
            if word_end + 2 - start > self.max_command_bytes {
                return Err(too_long);
            }
            match self.input.get(word_end..word_end + 2) {
                Some(b"\r\n") => {}
                Some(_) => return Err(FrameError::Unterminated),
                None => return Ok(false),
            }
            self.words.push(word_start as u32..word_end as u32);
            self.framed = word_end + 2;
            self.missing -= 1;
        }
        Ok(true)
    }

    /// An inline command is a line of words, as health checks and `nc` send it. Returns whether it is whole.
    fn frame_inline(&mut self) -> Result<bool, FrameError> {
        let start = self.last_end().bytes;
        let unsearched = &self.input[self.framed..];
        let line_length = memchr(b'\n', unsearched);
        let new = &unsearched[..line_length.unwrap_or(unsearched.len())];
        // A TLS handshake fails here too, at its first byte.
        if new.iter().any(|byte| b"\"'".contains(byte) || (byte.is_ascii_control() && !byte.is_ascii_whitespace())) {
            return Err(FrameError::Inline);
        }
        self.framed += new.len();
        if self.framed - start > MAX_WORD_BYTES {
            return Err(FrameError::LongWord);
        }
        if line_length.is_none() {
            return Ok(false);
        }
        let line = &self.input[start..self.framed];
        // A web page can make a browser send a request with commands of its choice in the body.
        let last_word = line.trim_ascii_end().rsplit(u8::is_ascii_whitespace).next();
        if last_word.is_some_and(|word| word.starts_with(b"HTTP/")) {
            return Err(FrameError::Http);
        }
        let mut at = start as u32;
        for word in line.split(u8::is_ascii_whitespace) {
            if !word.is_empty() {
                self.words.push(at..at + word.len() as u32);
            }
            at += word.len() as u32 + 1;
        }
        self.framed += 1;
        Ok(true)
    }
}

/// Reads the number after the `*` or `$` at `marker`. Returns it and where its line ends, or `None` if more must arrive.
#[inline]
fn read_length(input: &[u8], marker: usize, invalid: FrameError) -> Result<Option<(usize, usize)>, FrameError> {
    let mut length = 0_u64;
    for (digits, byte) in input[marker + 1..].iter().enumerate() {
        match byte {
            b'0'..=b'9' if digits < MAX_DIGITS => length = length * 10 + u64::from(byte - b'0'),
            b'\r' if digits > 0 => {
                let line_feed = marker + digits + 2;
                return match input.get(line_feed) {
                    Some(b'\n') => Ok(Some((usize::try_from(length).map_err(|_| invalid)?, line_feed + 1))),
                    Some(_) => Err(invalid),
                    None => Ok(None),
                };
            }
            _ => return Err(invalid),
        }
    }
    Ok(None)
}

impl<'a> Words<'a> {
    pub fn peek(&self) -> Option<&'a [u8]> {
        self.clone().next()
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.words.next().map(|word| &self.input[word.start as usize..word.end as usize])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.words.size_hint()
    }
}

impl ExactSizeIterator for Words<'_> {}
