//! Line protocol, a window at a time.

use std::io::BufRead;

use memchr::{memchr_iter, memmem};

use super::Stop;
use super::input::fill;
use super::sink::Sink;
use crate::model::limits;
use crate::model::time::Unit;
use crate::protocol::Parser;
use crate::protocol::line::{LineParser, complete_prefix};

pub const WINDOW: usize = 4 * limits::LINE_BYTES;

pub fn read(mut input: impl BufRead, precision: Option<Unit>, sink: &mut Sink) -> Result<(), Stop> {
    let (mut window, mut lines_before) = (Vec::new(), 0_u32);
    loop {
        let mut ended = fill(&mut window, WINDOW, &mut input)?;
        if lines_before == 0 {
            blank_statements(&mut window);
        }
        let mut whole = if ended { window.len() } else { complete_prefix(&window) };
        if whole == 0 && !ended {
            // One line fills the window: the parser refuses it by that much.
            ended = input.skip_until(b'\n')? == 0;
            window.push(b'\n');
            whole = window.len();
        }
        let mut parser = LineParser::new(&window[..whole], precision);
        while let Some(outcome) = parser.next(&mut sink.batch) {
            let line = outcome.as_ref().map_or_else(|refusal| refusal.position, |()| sink.last_position());
            sink.take(lines_before.saturating_add(line), outcome)?;
        }
        if ended {
            return Ok(());
        }
        lines_before = lines_before.saturating_add(memchr_iter(b'\n', &window[..whole]).count() as u32);
        window.drain(..whole);
    }
}

/// `influx_inspect export` starts with the statements that make its databases.
fn blank_statements(start: &mut [u8]) {
    let find = |mark: &[u8]| memmem::find(start, mark).filter(|&at| at == 0 || start[at - 1] == b'\n');
    if let (Some(statements), Some(points)) = (find(b"# DDL"), find(b"# DML")) {
        let lines = start.get_mut(statements..points).unwrap_or_default().split_mut(|&byte| byte == b'\n');
        lines.filter(|line| line.starts_with(b"CREATE ")).for_each(|line| line.fill(b' '));
    }
}
