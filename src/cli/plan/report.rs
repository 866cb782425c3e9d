//! What `plan` prints.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::cli::output::{count, size};
use crate::config::Layout;
use crate::model::time::{self, DAY, Width, YEAR};
use crate::storage::SWITCH_TO_PACKED;

/// The share of `maxmemory` that the data should take. It is under the 70% at which the daemon warns.
const TARGET_USAGE: f64 = 0.65;
/// The machine's memory as a multiple of `maxmemory`. It allows for fragmentation, and for the pages that are copied
/// while Redis forks.
const MACHINE_FACTOR: f64 = 1.5;

/// The unit to which `maxmemory` is rounded up, and what Redis calls it.
fn unit(bytes: u64) -> (u64, &'static str) {
    if bytes >= 16 << 30 { (1 << 30, "gb") } else { (1 << 20, "mb") }
}

#[derive(Serialize)]
pub struct Plan {
    pub series: u64,
    pub points_per_second: f64,
    pub choices: Vec<Choice>,
    /// What the archive takes, in any layout. It is empty if there is none.
    pub archive: Vec<Part>,
    pub notes: Vec<String>,
}

/// The memory needed with one layout and one bucket width.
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
    /// The memory that it takes if Redis has room for all of `retention.raw`. It is given if that is more than it needs.
    pub bytes_with_room: Option<u64>,
}

/// One use of memory or of the archive, such as raw points or one tier of rollups.
#[derive(Clone, Serialize)]
pub struct Part {
    name: String,
    retention: Option<String>,
    pub bytes_per_day: u64,
    bytes: u64,
}

impl Part {
    pub fn new(name: String, retention: i64, bytes_per_day: f64, days: f64) -> Self {
        Self {
            name,
            retention: Some(time::spell(retention)),
            bytes_per_day: bytes_per_day as u64,
            bytes: (bytes_per_day * days) as u64,
        }
    }

    /// A part that never expires. It is given for one year.
    pub fn for_ever(name: String, bytes_per_day: f64) -> Self {
        Self {
            name: format!("{name}, each year"),
            retention: None,
            ..Self::new(name, YEAR, bytes_per_day, (YEAR / DAY) as f64)
        }
    }

    fn title(&self) -> String {
        match &self.retention {
            Some(retention) => format!("{} for {retention}", self.name),
            None => self.name.clone(),
        }
    }

    pub fn fixed(name: &str, bytes: f64) -> Self {
        Self { name: name.into(), retention: None, bytes_per_day: 0, bytes: bytes as u64 }
    }
}

impl Choice {
    pub fn new(layout: Layout, bucket: Width, parts: Vec<Part>) -> Self {
        let bytes = parts.iter().fold(0, |all: u64, part| all.saturating_add(part.bytes));
        let least = (bytes as f64 / TARGET_USAGE) as u64;
        let (unit_bytes, _) = unit(least);
        let maxmemory = least.checked_next_multiple_of(unit_bytes).unwrap_or(least);
        let machine_memory = (maxmemory as f64 * MACHINE_FACTOR) as u64;
        Self { layout, bucket, advised: None, parts, bytes, maxmemory, machine_memory, bytes_with_room: None }
    }

    /// The layout and the bucket width, as the settings spell them.
    fn names(&self) -> [String; 2] {
        [format!("{:?}", self.layout), format!("{:?}", self.bucket)].map(|name| name.to_lowercase())
    }
}

impl Plan {
    /// Adds a note if a layout will not fit within `limit`, which is `storage.max_memory` on the Redis at hand.
    pub fn compare_with(&mut self, limit: u64) {
        let fits = |layout| self.choices.iter().any(|choice| choice.layout == layout && choice.bytes <= limit);
        let advice = match [Layout::Open, Layout::Packed].map(fits) {
            [true, _] => return,
            [false, true] => format!("The packed layout will: {SWITCH_TO_PACKED}."),
            [false, false] if self.archive.is_empty() => {
                "Nor will the packed layout: set archive.url, give Redis more memory, or shorten the retention.".into()
            }
            [false, false] => "Nor will the packed layout: give Redis more memory.".into(),
        };
        self.notes.push(format!("The open layout will not fit this Redis, which allows {}. {advice}", size(limit)));
    }
}

impl Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{} series, {:.1} points a second\n", count(self.series), self.points_per_second)?;
        let mut row = |title: &str, cell: &dyn Fn(&Choice) -> String| {
            write!(out, "{title:28}")?;
            for choice in &self.choices {
                write!(out, "{:>14}", cell(choice))?;
            }
            writeln!(out)
        };
        row("layout, bucket", &|choice| choice.names().join(", "))?;
        // Every choice has the same parts, in the same order.
        let parts = self.choices.first().map_or(&[][..], |choice| &choice.parts);
        for (index, part) in parts.iter().enumerate() {
            row(&part.title(), &|choice| size(choice.parts[index].bytes))?;
        }
        row("total", &|choice| size(choice.bytes))?;
        row("maxmemory", &|choice| size(choice.maxmemory))?;
        row("machine's memory", &|choice| size(choice.machine_memory))?;
        if !self.archive.is_empty() {
            writeln!(out, "\nIn the archive")?;
        }
        for part in &self.archive {
            writeln!(out, "{:28}{:>14}", part.title(), size(part.bytes))?;
        }
        writeln!(out)?;
        for choice in &self.choices {
            let Some(reason) = choice.advised else { continue };
            let [layout, bucket] = choice.names();
            let (unit_bytes, unit) = unit(choice.maxmemory);
            let amount = choice.maxmemory / unit_bytes;
            writeln!(out, "For {layout}, set maxmemory {amount}{unit} and storage.bucket = \"{bucket}\": {reason}.")?;
            if let Some(bytes) = choice.bytes_with_room {
                let most = size(bytes);
                writeln!(
                    out,
                    "  Days then move to the archive early. With room for all of retention.raw, it takes {most}."
                )?;
            }
        }
        for note in &self.notes {
            writeln!(out, "{note}")?;
        }
        Ok(())
    }
}
