//! Finds columns by their names.

use std::sync::LazyLock;

use regex::Regex;

static ZONE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let by_offset = r"(?:^|[^A-Za-z])(?<utc>(?i-u:UTC|GMT))(?: ?(?<offset>[+-][0-9:]+)|[^A-Za-z]|$)";
    let by_name = r"[(\[](?<named>[A-FH-Z][A-Z]{0,2}T|[A-Z][a-z]+/[A-Z][A-Za-z_/]+)[)\]]";
    Regex::new(&format!("{by_offset}|{by_name}")).ok()
});

/// Finds the column that a flag names. An exact match comes before one that ignores case.
pub fn position(names: &[String], name: &str) -> Option<usize> {
    let ignoring_case = || names.iter().position(|column| column.to_lowercase() == name.trim().to_lowercase());
    names.iter().position(|column| column == name).or_else(ignoring_case)
}

/// Finds the first of `wanted` that is a column's [`simplified`] name.
pub fn find(names: &[String], wanted: &[&str]) -> Option<usize> {
    let names = Vec::from_iter(names.iter().map(|name| simplified(name)));
    wanted.iter().find_map(|wanted| names.iter().position(|name| name == wanted))
}

/// Reduces a column's name to lower-case letters and digits, without a unit: `Date/Time (UTC)` becomes `datetime`.
pub fn simplified(name: &str) -> String {
    let name = name.split(['(', '[']).next().unwrap_or_default().to_lowercase();
    name.split(|c: char| !c.is_alphanumeric()).filter(|&word| word != "utc").collect()
}

/// Whether a column's name says that it is in UTC, as `Time (UTC)` does.
pub fn mentions_utc(name: &str) -> bool {
    name.to_lowercase().split(|c: char| !c.is_alphabetic()).any(|word| word == "utc")
}

/// The zone that a time column's name gives: `+01:00` for `Time (UTC+01:00)`, or `EST` for `Time (EST)`.
pub fn zone_in(name: &str) -> Option<&str> {
    let found = ZONE.as_ref()?.captures(name)?;
    let utc = || found.name("utc").map(|_| "UTC");
    found.name("offset").or(found.name("named")).map(|zone| zone.as_str()).or_else(utc)
}
