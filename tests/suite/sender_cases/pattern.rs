//! The patterns with which a case says what it expects.
//!
//! | Pattern | Fits |
//! |---|---|
//! | `"~regex"` | Text in which the regex is found. It may also be an object's key |
//! | `{"a": PATTERN}` | An object. It may have more members, but within `labels`, `points` and `numbers` only if the pattern has `"...": true` |
//! | `[PATTERN, ...]` | A list, in that order |
//! | `{"$has": [...]}` | A list with a different item for each of these patterns, and perhaps more |
//! | `{"$any": [...]}` | Whatever fits one of these patterns |
//! | Anything else | That value |

use regex::Regex;
use serde_json::{Value, json};

const CLOSED_MEMBERS: [&str; 3] = ["labels", "points", "numbers"];

#[derive(Clone, Copy, Default)]
pub struct Strictness {
    /// 3 and 3.0 differ.
    pub is_typed: bool,
    /// An object may not have more members than its pattern.
    pub is_closed: bool,
}

pub fn fits(pattern: &Value, value: &Value, strictness: Strictness) -> bool {
    let fit = |pattern: &Value, value: &Value| fits(pattern, value, strictness);
    if let Some(choices) = pattern["$any"].as_array() {
        return choices.iter().any(|choice| fit(choice, value));
    }
    if let Some(wanted) = pattern["$has"].as_array() {
        return value.as_array().is_some_and(|items| can_pair(wanted, items.clone(), &fit));
    }
    match (pattern, value) {
        (Value::Object(patterns), Value::Object(members)) => {
            let wanted = Vec::from_iter(patterns.iter().filter(|(key, _)| *key != "..."));
            let may_have_more = !strictness.is_closed || patterns.contains_key("...");
            let fit_member = |&(key_pattern, pattern): &(&String, &Value), &(key, value): &(&String, &Value)| {
                let is_closed = strictness.is_closed || CLOSED_MEMBERS.contains(&key_pattern.as_str());
                fits_text(key_pattern, key) && fits(pattern, value, Strictness { is_closed, ..strictness })
            };
            (may_have_more || wanted.len() == members.len()) && can_pair(&wanted, members.iter().collect(), &fit_member)
        }
        (Value::Array(patterns), Value::Array(items)) => {
            patterns.len() == items.len() && patterns.iter().zip(items).all(|(pattern, item)| fit(pattern, item))
        }
        (Value::String(pattern), Value::String(text)) => fits_text(pattern, text),
        (Value::Number(a), Value::Number(b)) if !strictness.is_typed => a.as_f64() == b.as_f64(),
        _ => pattern == value,
    }
}

/// As [`fits`], but the items of the outermost list may be in any order.
pub fn fits_in_any_order(pattern: &Value, list: &Value, strictness: Strictness) -> bool {
    if let Some(choices) = pattern["$any"].as_array() {
        return choices.iter().any(|choice| fits_in_any_order(choice, list, strictness));
    }
    match (pattern.as_array(), list.as_array()) {
        (Some(patterns), Some(items)) => {
            patterns.len() == items.len() && fits(&json!({"$has": pattern}), list, strictness)
        }
        _ => fits(pattern, list, strictness),
    }
}

fn fits_text(pattern: &str, text: &str) -> bool {
    pattern.strip_prefix('~').map_or(pattern == text, |regex| Regex::new(regex).unwrap().is_match(text))
}

/// Whether each pattern can have an item of its own.
fn can_pair<T: Clone>(patterns: &[T], items: Vec<T>, fit: &impl Fn(&T, &T) -> bool) -> bool {
    let Some((first, rest)) = patterns.split_first() else { return true };
    (0..items.len()).any(|index| {
        let mut others = items.clone();
        fit(first, &others.remove(index)) && can_pair(rest, others, fit)
    })
}
