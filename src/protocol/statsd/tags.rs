//! A StatsD line's tags, in any of their styles.

use crate::model::{Label, limits};

/// The label that keeps a counter and a gauge of the same name apart.
pub const TYPE_LABEL: &str = "metric_type";
/// Tags with this prefix are instructions to Datadog's agent, which does not keep them either.
const DATADOG_INTERNAL: &str = "dd.internal.";

#[derive(Clone, Default)]
pub struct Tags<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Tags<'a> {
    /// Adds the tags in `list`. `between` separates them, and `within` separates a name from its value.
    pub fn add(&mut self, list: &'a str, between: char, within: char) {
        for tag in list.split(between) {
            let (name, value) = tag.split_once(within).unwrap_or((tag, "true"));
            let name = name.trim_ascii();
            let value = value.trim_ascii();
            if !name.is_empty() && !value.is_empty() && !name.starts_with(DATADOG_INTERNAL) {
                self.0.push((name, value));
            }
        }
    }

    /// Adds the tags that are written into a metric's name, and returns what is left of the name.
    pub fn take_from_name(&mut self, name: &'a str) -> String {
        const MARKS: [char; 4] = [',', ';', '#', '['];
        let mut metric = String::new();
        let mut rest = name;
        while let Some(at) = rest.find(MARKS) {
            metric += &rest[..at];
            let mark = char::from(rest.as_bytes()[at]);
            rest = &rest[at + 1..];
            // Without a `name=value` after it, a mark belongs to the name, as in `disk[0]`.
            let word_end = rest.find(|c| MARKS.contains(&c) || c == ']').unwrap_or(rest.len());
            let starts_tag = rest[..word_end].contains('=');
            match mark {
                // Telegraf: `name,a=1,b=2`. Librato: `name#a=1,b=2`.
                ',' => self.add(std::mem::take(&mut rest), ',', '='),
                '#' if starts_tag => self.add(std::mem::take(&mut rest), ',', '='),
                // Graphite: `name;a=1;b=2`.
                ';' if starts_tag => self.add(std::mem::take(&mut rest), ';', '='),
                // SignalFx: `[a=1,b=2]`, anywhere in the name.
                '[' if starts_tag => {
                    let Some((list, after)) = rest.split_once(']') else {
                        metric.push(mark);
                        break;
                    };
                    self.add(list, ',', '=');
                    rest = after;
                }
                _ => metric.push(mark),
            }
        }
        metric + rest
    }

    /// The tags as labels, with [`TYPE_LABEL`] added. The values of a tag that comes several times are joined.
    pub fn into_labels(self, metric_type: &'static str) -> Vec<Label<'a>> {
        let mut tags = self.0;
        for (name, _) in &mut tags {
            if *name == TYPE_LABEL {
                *name = "exported_metric_type";
            }
        }
        tags.push((TYPE_LABEL, metric_type));
        tags.sort_unstable();
        tags.dedup();
        let label = |same: &[(&'a str, &'a str)]| match *same {
            [(name, value)] => (name.into(), value.into()),
            _ => (same[0].0.into(), Vec::from_iter(same.iter().map(|tag| tag.1)).join(",").into()),
        };
        tags.chunk_by(|a, b| a.0 == b.0).take(limits::LABELS + 1).map(label).collect()
    }
}
