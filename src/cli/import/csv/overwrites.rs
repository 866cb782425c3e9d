//! Notices a row that would replace an earlier row's value. That shows a label that was taken for something else.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{SeriesId, Value, excerpt};

/// Only a file's first values are remembered, so that memory stays flat. Every later one is compared with those.
const MAX_VALUES: usize = 50_000;

#[derive(Default)]
pub struct Overwrites {
    /// For a series, a time and the hash of a field's name: the hash of the value, and its line.
    seen: HashMap<(SeriesId, i64, u64), (u64, u32)>,
    encoded: Vec<u8>,
}

impl Overwrites {
    pub fn check(&mut self, series: SeriesId, time: i64, fields: &[(&str, Value)], line: u32) -> Result<(), String> {
        for (name, value) in fields {
            self.encoded.clear();
            value.encode(&mut self.encoded);
            let key = (series, time, xxh3_64(name.as_bytes()));
            let hash = xxh3_64(&self.encoded);
            match self.seen.get(&key) {
                Some(&(earlier_hash, earlier_line)) if earlier_hash != hash => {
                    return Err(format!(
                        "lines {earlier_line} and {line} have the same time and labels, and differ in {}: if a column \
                         tells them apart, name it with --label; to keep the later row, name a column of values with \
                         --field",
                        excerpt(name),
                    ));
                }
                None if self.seen.len() < MAX_VALUES => _ = self.seen.insert(key, (hash, line)),
                _ => {}
            }
        }
        Ok(())
    }
}
