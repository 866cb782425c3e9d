//! Parses numbers as spreadsheets print them.

use crate::model::Value;

const MISSING: &[&str] =
    &["", "-", "--", "\u{2013}", "\u{2014}", "na", "n/a", "#n/a", "null", "none", "undefined", "\\n"];
const UNIT_SIGNS: [char; 5] = ['%', '$', '€', '£', '¥'];
/// What may stand between the thousands, whatever the decimal mark is.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
/// Up to here, a float holds every integer.
pub const MAX_EXACT_INTEGER: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

/// What each [`Decimal`] mark makes of a cell: a number, a boolean or nothing.
pub type Readings = [Option<Value<'static>>; 2];

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub fn readings(cell: &str) -> Readings {
    if let Some(value) = parse_word(cell) {
        return [Some(value.clone()), Some(value)];
    }
    let (is_negative, digits) = split_sign(trim_units(cell));
    // A currency may also come after the sign, as in `-$5`.
    let digits = trim_units(digits);
    let with_point = parse_number(digits, is_negative, '.', ',');
    let with_comma = parse_number(digits, is_negative, ',', '.');
    [with_point, with_comma]
}

fn trim_units(text: &str) -> &str {
    text.trim_matches(|c: char| UNIT_SIGNS.contains(&c) || c.is_whitespace())
}

/// Returns whether a number is negative, and the rest of it. Accounts write -5 as `(5)` or `5-`.
fn split_sign(text: &str) -> (bool, &str) {
    let in_brackets = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let after_minus = text.strip_prefix(['-', '\u{2212}', '\u{2013}']);
    match in_brackets.or(after_minus).or(text.strip_suffix('-')) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Parses a boolean, or a float that has a name, such as `NaN` or `-Inf`.
fn parse_word(cell: &str) -> Option<Value<'static>> {
    let unsigned = cell.trim_start_matches(['+', '-']);
    if unsigned == "∞" {
        Some(Value::Float(if cell.starts_with('-') { f64::NEG_INFINITY } else { f64::INFINITY }))
    } else if !unsigned.starts_with(|c: char| c.is_ascii_alphabetic()) {
        None
    } else if cell.eq_ignore_ascii_case("true") {
        Some(Value::Bool(true))
    } else if cell.eq_ignore_ascii_case("false") {
        Some(Value::Bool(false))
    } else {
        cell.parse().ok().map(Value::Float).or(Value::named_float(cell))
    }
}

/// Whole numbers become floats too, because a spreadsheet drops the `.0` that would tell them apart. The exception is
/// an integer that a float cannot hold exactly.
fn parse_number(text: &str, is_negative: bool, decimal_mark: char, group_mark: char) -> Option<Value<'static>> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent)),
        None => (text, None),
    };
    let (whole, fraction) = mantissa.split_once(decimal_mark).unwrap_or((mantissa, ""));
    let groups = Vec::from_iter(whole.split(|c| c == group_mark || GROUP_MARKS.contains(&c)));
    if groups.len() > 1 && (exponent.is_some() || !are_thousands(&groups)) {
        return None;
    }
    let whole = groups.concat();
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }

    let sign = if is_negative { "-" } else { "" };
    let is_integer = exponent.is_none() && !mantissa.contains(decimal_mark);
    if is_integer && whole.parse::<u64>().is_ok_and(|size| size > MAX_EXACT_INTEGER) {
        let integer = format!("{sign}{whole}");
        if let Ok(value) = integer.parse().map(Value::Int).or_else(|_| integer.parse().map(Value::unsigned)) {
            return Some(value);
        }
    }
    let float: f64 = format!("{sign}{whole}.{fraction}e{}", exponent.unwrap_or("0")).parse().ok()?;
    float.is_finite().then_some(Value::Float(float))
}

/// Whether digits are grouped as in `1,234,567`, or in the Indian way, as in `12,34,567`.
fn are_thousands(groups: &[&str]) -> bool {
    let [first, middle @ .., last] = groups else { return false };
    let middle_has_length = |length| middle.iter().all(|group| group.len() == length);
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && (middle_has_length(3) || middle_has_length(2))
        && last.len() == 3
}
