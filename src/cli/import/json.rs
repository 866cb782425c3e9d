//! JSON, a window at a time, even where it is one array on one line.

use std::io::Read;

use super::Stop;
use super::input::fill;
use super::sink::Sink;
use crate::model::limits;
use crate::model::time::Unit;
use crate::protocol::Parser;
use crate::protocol::json::{Bookmark, JsonParser};

/// A sample is read only with this much of the window left, so that the window's end cannot cut it.
const MARGIN: usize = 2 * limits::LINE_BYTES;
pub const WINDOW: usize = 4 * MARGIN;

pub fn read(mut input: impl Read, precision: Option<Unit>, sink: &mut Sink) -> Result<(), Stop> {
    let (mut window, mut bookmark) = (Vec::new(), Bookmark::default());
    loop {
        let ended = fill(&mut window, WINDOW, &mut input)?;
        let mut parser = JsonParser::resume(&window, precision, bookmark);
        while ended || parser.unread() >= MARGIN {
            let Some(outcome) = parser.next(&mut sink.batch) else { break };
            let line = parser.last_line();
            let outcome = outcome.map_err(|mut refusal| {
                let cause = refusal.cause.strip_suffix(&format!(" (line {line})")).unwrap_or(&refusal.cause);
                refusal.cause = format!("sample {}: {cause}", refusal.position);
                refusal
            });
            sink.take(u32::try_from(line).unwrap_or(u32::MAX), outcome)?;
        }
        let (unread, line) = (parser.unread(), parser.last_line());
        match (ended, unread) {
            (true, _) => return Ok(()),
            (false, 0) => return Err(Stop::Content(format!("samples cannot be told apart after line {line}"))),
            (false, _) => bookmark = parser.bookmark(),
        }
        window.drain(..window.len() - unread);
    }
}
