//! Reads line protocol through a buffer of fixed size.

use std::io::BufRead;

use memchr::{memchr_iter, memmem};

use super::StopReason;
use super::input::fill;
use super::sink::Sink;
use crate::model::limits;
use crate::model::time::Unit;
use crate::protocol::Parser;
use crate::protocol::json::JsonParser;
use crate::protocol::line::{LineParser, SAMPLE_COMMENT, complete_prefix};

pub const WINDOW: usize = 4 * limits::LINE_BYTES;

pub fn read(mut input: impl BufRead, precision: Option<Unit>, sink: &mut Sink) -> Result<(), StopReason> {
    let mut window = Vec::new();
    let mut lines_before = 0_u32;
    let mut database = String::new();
    loop {
        let mut ended = fill(&mut window, WINDOW, &mut input)?;
        if lines_before == 0 {
            blank_statements(&mut window);
        }
        let mut complete_bytes = if ended { window.len() } else { complete_prefix(&window) };
        if complete_bytes == 0 && !ended {
            // One line fills the window. That much is enough for the parser to refuse it, so the rest is skipped.
            ended = input.skip_until(b'\n')? == 0;
            window.push(b'\n');
            complete_bytes = window.len();
        }
        let mut rest = &window[..complete_bytes];
        while !rest.is_empty() {
            let (section, later) = rest.split_at(section_length(rest));
            follow_context(section, &mut database, sink)?;
            read_commented_sample(section, lines_before, sink)?;
            read_section(section, lines_before, precision, sink)?;
            lines_before = lines_before.saturating_add(memchr_iter(b'\n', section).count() as u32);
            rest = later;
        }
        if ended {
            return Ok(());
        }
        window.drain(..complete_bytes);
    }
}

fn read_section(section: &[u8], lines_before: u32, precision: Option<Unit>, sink: &mut Sink) -> Result<(), StopReason> {
    let mut parser = LineParser::new(section, precision);
    while let Some(outcome) = parser.next(&mut sink.batch) {
        let line = match &outcome {
            Ok(()) => sink.last_position(),
            Err(refusal) => refusal.position,
        };
        sink.record(lines_before.saturating_add(line), outcome)?;
    }
    Ok(())
}

/// The length of `lines` up to the next comment that names a database or a retention policy, or holds a sample.
fn section_length(lines: &[u8]) -> usize {
    let mut checked = 0;
    let has_meaning =
        |comment: &[u8]| comment.starts_with(b"# CONTEXT-") || comment.starts_with(SAMPLE_COMMENT.as_bytes());
    for newline in memmem::find_iter(lines, b"\n# ").filter(|newline| has_meaning(&lines[newline + 1..])) {
        // The same words inside a string are data, so they count only if a complete line ends just before them.
        let end = newline + 1;
        checked += complete_prefix(&lines[checked..end]);
        if checked == end {
            return end;
        }
    }
    lines.len()
}

/// tidegate's own exports have a comment for each point that line protocol cannot hold.
fn read_commented_sample(section: &[u8], lines_before: u32, sink: &mut Sink) -> Result<(), StopReason> {
    let Some(sample) = first_line(section).strip_prefix(SAMPLE_COMMENT.as_bytes()) else { return Ok(()) };
    match JsonParser::new(sample, None).next(&mut sink.batch) {
        Some(outcome) => sink.record(lines_before.saturating_add(1), outcome),
        None => Ok(()),
    }
}

fn first_line(section: &[u8]) -> &[u8] {
    section.split(|&byte| byte == b'\n').next().unwrap_or_default()
}

/// An export may hold several databases, each after a comment that names it. Their series must stay apart.
fn follow_context(section: &[u8], database: &mut String, sink: &mut Sink) -> Result<(), StopReason> {
    let first_line = String::from_utf8_lossy(first_line(section));
    if let Some(name) = first_line.strip_prefix("# CONTEXT-DATABASE:") {
        *database = name.trim().into();
        sink.use_database(database)?;
    } else if let Some(policy) = first_line.strip_prefix("# CONTEXT-RETENTION-POLICY:") {
        sink.use_database(&format!("{database}/{}", policy.trim()))?;
    }
    Ok(())
}

/// Overwrites the CREATE statements that `influx_inspect export` starts with. Spaces keep the line numbers right.
fn blank_statements(start: &mut [u8]) {
    let find_line = |prefix: &[u8]| memmem::find(start, prefix).filter(|&at| at == 0 || start[at - 1] == b'\n');
    let Some(statements_at) = find_line(b"# DDL") else { return };
    let Some(points_at) = find_line(b"# DML") else { return };
    let Some(statements) = start.get_mut(statements_at..points_at) else { return };
    for line in statements.split_mut(|&byte| byte == b'\n') {
        if line.starts_with(b"CREATE ") {
            line.fill(b' ');
        }
    }
}
