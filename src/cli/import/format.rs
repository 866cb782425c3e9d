//! Detects a file's format, from its name and its first bytes.

use std::path::Path;

use regex::bytes::Regex;

use super::{StopReason, input};
use crate::model::Batch;
use crate::protocol::Parser;
use crate::protocol::line::LineParser;
use crate::protocol::prometheus_text::{Dialect, PrometheusTextParser};

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// The start of a workbook from Excel 2003 or earlier.
const XLS_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";
const SEARCHED_LINES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "lp")]
    Line,
    Json,
    Csv,
    #[value(alias = "openmetrics")]
    Prometheus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonForm {
    Samples,
    /// What a query has answered.
    Answer,
    Victoria,
}

impl Format {
    pub fn detect(path: &Path, head: &[u8]) -> Result<Self, StopReason> {
        if head.starts_with(ZIP_MAGIC) || head.starts_with(XLS_MAGIC) {
            return Err(StopReason::Content("it is a workbook or a ZIP archive: save it as CSV, or unpack it".into()));
        }
        if head.iter().take(4).any(|&byte| byte == 0) {
            return Err(StopReason::Content("it is not text: save it as UTF-8".into()));
        }
        Ok(match input::extension(path).as_deref() {
            Some("csv" | "tsv") => Self::Csv,
            Some("json" | "jsonl" | "ndjson") => Self::Json,
            Some("lp" | "line") => Self::Line,
            Some("prom" | "om" | "openmetrics") => Self::Prometheus,
            _ => Self::of_content(head),
        })
    }

    fn of_content(head: &[u8]) -> Self {
        let (prometheus_lines, prometheus_points) = try_parser(PrometheusTextParser::new(head, Dialect::Unstated));
        // One line such as `Report 2024` may be the title of a table.
        let is_prometheus = 2 * prometheus_points > prometheus_lines;
        let (lines, points) = try_parser(LineParser::new(head, None));
        match head.trim_ascii_start().first() {
            // A sample of Prometheus's may start with a brace too: `{"web.cpu"} 1`.
            Some(b'{' | b'[') if !is_prometheus => Self::Json,
            _ if lines == 0 || points > prometheus_points => Self::Line,
            _ if is_prometheus || head.starts_with(b"# HELP ") || head.starts_with(b"# TYPE ") => Self::Prometheus,
            _ if points > 0 => Self::Line,
            _ => Self::Csv,
        }
    }
}

/// How many of the first lines have data, and how many of those are points.
fn try_parser(mut parser: impl Parser) -> (usize, usize) {
    let mut batch = Batch::default();
    let lines = std::iter::from_fn(|| parser.next(&mut batch)).take(SEARCHED_LINES).count();
    (lines, batch.len())
}

impl JsonForm {
    /// The keys of the first object decide.
    pub fn detect(head: &[u8]) -> Self {
        let starts_with =
            |pattern: &str| Regex::new(&format!(r"(?-u)^\s*{pattern}")).is_ok_and(|start| start.is_match(head));
        let earlier_members = r#"(?:"(?:next|step|status)"\s*:[^,{\[]*,\s*)*"#;
        let series = r#""series"\s*:\s*\[\s*(?:\]|\{\s*"(?:metric|labels|points)")"#;
        let data = r#""data"\s*:\s*\{\s*"result(?:Type)?""#;
        if starts_with(&format!(r"\{{\s*{earlier_members}(?:{series}|{data})")) {
            Self::Answer
        } else if starts_with(
            r#"\[?\s*\{\s*(?:"(?:values|timestamps)"\s*:\s*\[[^\]]*(?:\]\s*,\s*|$))*(?:"metric"\s*:\s*\{|$)"#,
        ) {
            Self::Victoria
        } else {
            Self::Samples
        }
    }
}
