//! What differs between the protocols that arrive as lines over TCP or UDP.

use std::sync::Arc;

use memchr::memrchr;

use crate::model::known::KnownSeries;
use crate::protocol::Parser;
use crate::protocol::graphite::GraphiteParser;
use crate::protocol::line::{self, LineParser};
use crate::telemetry::Protocol;

pub struct Listener {
    /// The setting that opens it.
    pub setting: &'static str,
    pub protocol: Protocol,
}

pub trait Framed: Copy + Send + Sync + 'static {
    const TCP: Listener;
    const UDP: Listener;

    /// The length of the leading part of `buffer` that can be parsed without what follows.
    fn complete_prefix(self, buffer: &[u8]) -> usize;

    fn parser<'a>(self, lines: &'a [u8], known: &'a Arc<KnownSeries>) -> impl Parser;
}

#[derive(Clone, Copy)]
pub struct Influx;

impl Framed for Influx {
    const TCP: Listener = Listener { setting: "line.tcp", protocol: Protocol::LINE_TCP };
    const UDP: Listener = Listener { setting: "line.udp", protocol: Protocol::LINE_UDP };

    fn complete_prefix(self, buffer: &[u8]) -> usize {
        line::complete_prefix(buffer)
    }

    fn parser<'a>(self, lines: &'a [u8], known: &'a Arc<KnownSeries>) -> impl Parser {
        LineParser::new(lines, None).with_known(known)
    }
}

#[derive(Clone, Copy)]
pub struct Graphite;

impl Framed for Graphite {
    const TCP: Listener = Listener { setting: "graphite.tcp", protocol: Protocol::GRAPHITE };
    const UDP: Listener = Listener { setting: "graphite.udp", protocol: Protocol::GRAPHITE };

    fn complete_prefix(self, buffer: &[u8]) -> usize {
        whole_lines(buffer)
    }

    fn parser<'a>(self, lines: &'a [u8], _: &'a Arc<KnownSeries>) -> impl Parser {
        GraphiteParser::new(lines)
    }
}

/// The length of `bytes` up to and including the last newline.
pub fn whole_lines(bytes: &[u8]) -> usize {
    memrchr(b'\n', bytes).map_or(0, |newline| newline + 1)
}
