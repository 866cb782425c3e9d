//! Numbers as spreadsheets print them.

use crate::model::Value;

const MISSING: &[&str] = &["", "-", "--", "\u{2013}", "\u{2014}", "na", "n/a", "#n/a", "null", "none", "\\n"];
const SIGNS: [char; 5] = ['%', '$', '€', '£', '¥'];
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
/// Up to here, a float holds every integer.
const EXACT: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// A number or a boolean, by each [`Decimal`].
pub fn readings(cell: &str) -> [Option<Value<'static>>; 2] {
    if let Some(value) = word(cell) {
        return [Some(value.clone()), Some(value)];
    }
    let bare = |text| str::trim_matches(text, |c: char| SIGNS.contains(&c) || c.is_whitespace());
    let cell = bare(cell);
    let owed = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let negative = owed.or(cell.strip_prefix(['-', '\u{2212}', '\u{2013}'])).or(cell.strip_suffix('-'));
    let digits = bare(negative.or(cell.strip_prefix('+')).unwrap_or(cell));
    [('.', ','), (',', '.')].map(|(decimal, group)| number(digits, negative.is_some(), decimal, group))
}

fn word(cell: &str) -> Option<Value<'static>> {
    let unsigned = cell.trim_start_matches(['+', '-']);
    match unsigned.starts_with(|c: char| c.is_ascii_alphabetic()) {
        true if cell.eq_ignore_ascii_case("true") => Some(Value::Bool(true)),
        true if cell.eq_ignore_ascii_case("false") => Some(Value::Bool(false)),
        true => cell.parse().ok().map(Value::Float).or(Value::named_float(cell)),
        false => None,
    }
}

/// A float, as a spreadsheet drops the `.0` that would tell, unless only an integer keeps every digit.
fn number(text: &str, negative: bool, decimal: char, group: char) -> Option<Value<'static>> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).map_or((text, None), |(left, right)| (left, Some(right)));
    let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
    let groups = Vec::from_iter(whole.split(|c| c == group || GROUP_MARKS.contains(&c)));
    let is_grouped = match groups[..] {
        // In India, all but the last have two digits.
        [first, ref middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && exponent.is_none()
                && last.len() == 3
                && [2, 3].iter().any(|&size| middle.iter().all(|group| group.len() == size))
        }
        _ => true,
    };
    let whole = groups.concat();
    if !is_grouped || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let sign = if negative { "-" } else { "" };
    if exponent.is_none() && whole.parse::<u64>().is_ok_and(|size| size > EXACT) && !mantissa.contains(decimal) {
        let integer = format!("{sign}{whole}");
        if let Ok(value) = integer.parse().map(Value::Int).or_else(|_| integer.parse().map(Value::unsigned)) {
            return Some(value);
        }
    }
    let float = format!("{sign}{whole}.{fraction}e{}", exponent.unwrap_or("0")).parse().ok();
    float.filter(|float: &f64| float.is_finite()).map(Value::Float)
}
