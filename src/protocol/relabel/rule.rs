//! What each action does to a series' labels.

use std::num::NonZeroU64;

use md5::{Digest, Md5};
use parking_lot::Mutex;

use crate::model::prometheus_view::Labels;
use crate::model::{Pattern, PatternError, Replacement};

pub struct Rule {
    pub source_labels: Vec<String>,
    pub separator: String,
    pub action: Action,
}

pub enum Action {
    Replace { regex: Pattern, target: Template, replacement: Template },
    Keep(Pattern),
    Drop(Pattern),
    KeepEqual { target: String },
    DropEqual { target: String },
    Lowercase { target: String },
    Uppercase { target: String },
    HashMod { target: String, modulus: NonZeroU64 },
    LabelMap { regex: Pattern, replacement: Template },
    LabelKeep(Pattern),
    LabelDrop(Pattern),
}

#[derive(PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Drop,
}

/// A text in which `$1` or `${name}` stands for a group of a rule's pattern.
pub enum Template {
    Plain(String),
    WithGroups(Box<Mutex<Replacement>>),
}

impl Template {
    pub fn new(regex: &str, text: &str) -> Result<Self, PatternError> {
        if !text.contains('$') {
            return Ok(Self::Plain(text.into()));
        }
        Ok(Self::WithGroups(Box::new(Mutex::new(Replacement::new(regex, text)?))))
    }

    /// The rule's pattern matches `value`.
    fn expand(&self, value: &str) -> String {
        match self {
            Self::Plain(text) => text.clone(),
            Self::WithGroups(replacement) => replacement.lock().apply(value).map(String::from_iter).unwrap_or_default(),
        }
    }
}

impl Rule {
    pub fn apply(&self, labels: &mut Labels) -> Verdict {
        let source = Vec::from_iter(self.source_labels.iter().map(|name| get(labels, name))).join(&self.separator);
        match &self.action {
            Action::Keep(regex) => return keep_if(regex.matches(&source)),
            Action::Drop(regex) => return keep_if(!regex.matches(&source)),
            Action::KeepEqual { target } => return keep_if(get(labels, target) == source),
            Action::DropEqual { target } => return keep_if(get(labels, target) != source),
            Action::Replace { regex, target, replacement } => {
                if regex.matches(&source) {
                    set(labels, &target.expand(&source), replacement.expand(&source));
                }
            }
            Action::Lowercase { target } => set(labels, target, source.chars().map(lowercase).collect()),
            Action::Uppercase { target } => set(labels, target, source.chars().map(uppercase).collect()),
            Action::HashMod { target, modulus } => set(labels, target, (hash(&source) % *modulus).to_string()),
            Action::LabelMap { regex, replacement } => {
                let matching = labels.iter().filter(|(name, _)| regex.matches(name));
                let copies = Vec::from_iter(matching.map(|(name, value)| (replacement.expand(name), value.clone())));
                for (name, value) in copies {
                    set(labels, &name, value);
                }
            }
            Action::LabelKeep(regex) => labels.retain(|name, _| regex.matches(name)),
            Action::LabelDrop(regex) => labels.retain(|name, _| !regex.matches(name)),
        }
        Verdict::Keep
    }
}

fn keep_if(condition: bool) -> Verdict {
    if condition { Verdict::Keep } else { Verdict::Drop }
}

fn get<'a>(labels: &'a Labels, name: &str) -> &'a str {
    labels.get(name).map_or("", String::as_str)
}

/// An empty value removes the label, and an empty name changes nothing.
fn set(labels: &mut Labels, name: &str, value: String) {
    if value.is_empty() {
        labels.remove(name);
    } else if !name.is_empty() {
        labels.insert(name.into(), value);
    }
}

/// The low half of the MD5, as in Prometheus, so that both put a series in the same shard.
fn hash(text: &str) -> u64 {
    u128::from_be_bytes(Md5::digest(text).into()) as u64
}

/// Go maps each character to exactly one, whatever stands beside it.
fn lowercase(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// Go leaves `ß` as it is, where Rust would make `SS` of it.
fn uppercase(character: char) -> char {
    let mut upper = character.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(character) } else { character }
}
