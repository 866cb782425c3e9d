//! Reads JSON through a buffer of fixed size, even if the file is one array on one line.

use std::io::Read;

use super::StopReason;
use super::input::fill;
use super::sink::Sink;
use crate::model::time::Unit;
use crate::model::{Refusal, limits};
use crate::protocol::Parser;
use crate::protocol::json::{Bookmark, FlatSchema, JsonParser};

/// A sample is read only with this much of the window left, so that the window's end cannot cut it.
const MARGIN: usize = 2 * limits::LINE_BYTES;
pub const WINDOW: usize = 4 * MARGIN;

pub fn read(
    mut input: impl Read,
    precision: Option<Unit>,
    flat_schema: Option<&FlatSchema>,
    sink: &mut Sink,
) -> Result<(), StopReason> {
    let mut window = Vec::new();
    let mut bookmark = Bookmark::default();
    loop {
        let ended = fill(&mut window, WINDOW, &mut input)?;
        let mut parser = JsonParser::resume(&window, precision, bookmark).with_flat_schema(flat_schema);
        while ended || parser.unread() >= MARGIN {
            let Some(outcome) = parser.next(&mut sink.batch) else { break };
            let line = parser.last_line();
            let outcome = outcome.map_err(|refusal| name_the_sample(refusal, line));
            sink.record(u32::try_from(line).unwrap_or(u32::MAX), outcome)?;
        }
        if ended {
            return Ok(());
        }
        let unread = parser.unread();
        if unread == 0 {
            // After a syntax error, the parser has skipped to the end of the window without finding another sample.
            return Err(StopReason::Content(format!("samples cannot be told apart after line {}", parser.last_line())));
        }
        bookmark = parser.bookmark();
        window.drain(..window.len() - unread);
    }
}

/// Puts the sample's number in the cause, and takes the line out of it, since the summary shows that already.
fn name_the_sample(mut refusal: Refusal, line: usize) -> Refusal {
    let cause = refusal.cause.strip_suffix(&format!(" (line {line})")).unwrap_or(&refusal.cause);
    refusal.cause = format!("sample {}: {cause}", refusal.position);
    refusal
}
