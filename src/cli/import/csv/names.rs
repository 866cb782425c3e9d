//! Finds columns by their names.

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
