//! What `plan` prints.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::cli::figures::{count, size};
use crate::config::Layout;
use crate::model::time::{self, Width};

/// Of `maxmemory`: under the 70% at which the daemon warns.
const USE: f64 = 0.65;
/// Over `maxmemory`, for fragmentation and for the pages that are copied while Redis forks.
const MACHINE: f64 = 1.5;

/// The unit to which `maxmemory` is rounded up, and what Redis calls it.
fn unit(bytes: u64) -> (u64, &'static str) {
    if bytes >= 16 << 30 { (1 << 30, "gb") } else { (1 << 20, "mb") }
}

#[derive(Serialize)]
pub struct Plan {
    pub series: u64,
    pub points_per_second: f64,
    pub choices: Vec<Choice>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Choice {
    layout: Layout,
    bucket: Width,
    /// Why this is the layout's better width, if it is.
    pub advised: Option<&'static str>,
    parts: Vec<Part>,
    pub bytes: u64,
    maxmemory: u64,
    machine_memory: u64,
}

#[derive(Clone, Serialize)]
pub struct Part {
    name: String,
    retention: Option<String>,
    bytes_per_day: u64,
    bytes: u64,
}

impl Part {
    pub fn new(name: String, retention: i64, daily: f64, days: f64) -> Self {
        Self {
            name,
            retention: Some(time::spell(retention)),
            bytes_per_day: daily as u64,
            bytes: (daily * days) as u64,
        }
    }

    pub fn fixed(name: &str, bytes: f64) -> Self {
        Self { name: name.into(), retention: None, bytes_per_day: 0, bytes: bytes as u64 }
    }
}

impl Choice {
    pub fn new(layout: Layout, bucket: Width, parts: Vec<Part>) -> Self {
        let bytes = parts.iter().fold(0, |all: u64, part| all.saturating_add(part.bytes));
        let least = (bytes as f64 / USE) as u64;
        let maxmemory = least.checked_next_multiple_of(unit(least).0).unwrap_or(least);
        let machine_memory = (maxmemory as f64 * MACHINE) as u64;
        Self { layout, bucket, advised: None, parts, bytes, maxmemory, machine_memory }
    }

    fn names(&self) -> [String; 2] {
        [format!("{:?}", self.layout), format!("{:?}", self.bucket)].map(|name| name.to_lowercase())
    }
}

impl Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{} series, {:.1} points a second\n", count(self.series), self.points_per_second)?;
        let mut row = |title: &str, cell: &dyn Fn(&Choice) -> String| {
            write!(out, "{title:22}")?;
            self.choices.iter().try_for_each(|choice| write!(out, "{:>14}", cell(choice)))?;
            writeln!(out)
        };
        row("layout, bucket", &|choice| choice.names().join(", "))?;
        for (place, part) in self.choices.iter().take(1).flat_map(|choice| &choice.parts).enumerate() {
            let kept = part.retention.as_ref().map(|retention| format!(" for {retention}")).unwrap_or_default();
            row(&format!("{}{kept}", part.name), &|choice| size(choice.parts[place].bytes))?;
        }
        row("total", &|choice| size(choice.bytes))?;
        row("maxmemory", &|choice| size(choice.maxmemory))?;
        row("machine's memory", &|choice| size(choice.machine_memory))?;
        writeln!(out)?;
        for (choice, reason) in self.choices.iter().filter_map(|choice| Some((choice, choice.advised?))) {
            let ([layout, bucket], (size, name)) = (choice.names(), unit(choice.maxmemory));
            let amount = choice.maxmemory / size;
            writeln!(out, "For {layout}, set maxmemory {amount}{name} and storage.bucket = \"{bucket}\": {reason}.")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "{note}"))
    }
}
