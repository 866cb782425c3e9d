//! The types that InfluxDB 2's annotations give to columns, and how a cell of each is read.

use std::str::FromStr;

use super::date::DateOrder;
use super::number;
use crate::model::{Value, excerpt};

#[derive(Clone, Debug, PartialEq)]
pub enum DataType {
    Measurement,
    Tag,
    Ignored,
    /// With the order of day and month, if its layout shows that.
    Time(Option<DateOrder>),
    Float(Marks),
    Integer(Marks),
    /// With the words for true and for false, as `yes,y:no,n`, or empty for the usual ones.
    Boolean(String),
    /// Stored as nanoseconds.
    Duration,
    String,
    /// A value as line protocol writes it.
    Field,
}

/// The decimal mark, and then any marks that group digits. It is empty if the type states none.
#[derive(Clone, Debug, PartialEq)]
pub struct Marks(String);

impl FromStr for DataType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, format) = text.split_once(':').unwrap_or((text, ""));
        Ok(match name.trim().to_lowercase().as_str() {
            "measurement" => Self::Measurement,
            "tag" => Self::Tag,
            "ignore" | "ignored" => Self::Ignored,
            "datetime" | "time" => Self::Time(date_order(format)?),
            "double" => Self::Float(Marks(format.into())),
            "long" | "unsignedlong" => Self::Integer(Marks(format.trim_start_matches("strict").into())),
            "boolean" => Self::Boolean(format.into()),
            "duration" => Self::Duration,
            "string" | "base64binary" => Self::String,
            "field" => Self::Field,
            _ => return Err(format!("{} is not one of InfluxDB's data types", excerpt(text))),
        })
    }
}

/// A layout is Go's: it shows how 2 January 2006 is written.
fn date_order(layout: &str) -> Result<Option<DateOrder>, String> {
    let mut numbers = layout.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty());
    Ok(match (numbers.next(), numbers.next()) {
        (Some("2006" | "06"), Some("02" | "2")) if !layout.contains("Jan") => {
            return Err(format!("the layout {} has the day between the year and the month", excerpt(layout)));
        }
        (Some("01" | "1"), _) => Some(DateOrder::Mdy),
        (Some("02" | "2"), _) => Some(DateOrder::Dmy),
        (Some("06"), _) => Some(DateOrder::Ymd),
        _ => None,
    })
}

impl Marks {
    /// The cell with a decimal point and no other marks, or `None` if the type states no marks.
    pub fn normalize(&self, cell: &str) -> Option<String> {
        let mut marks = self.0.chars();
        let decimal_mark = marks.next()?;
        let kept = cell.chars().filter(|&c| !marks.as_str().contains(c));
        Some(kept.map(|c| if c == decimal_mark { '.' } else { c }).collect())
    }
}

/// A number as an integer, if it is whole and no digit of it has been lost.
pub fn to_integer(number: Value<'static>) -> Option<Value<'static>> {
    match number {
        Value::Int(_) | Value::UInt(_) => Some(number),
        Value::Float(float) if float.fract() == 0.0 && float.abs() <= number::MAX_EXACT_INTEGER as f64 => {
            Some(Value::Int(float as i64))
        }
        _ => None,
    }
}

/// If one of the two lists in `words` is empty, it stands for every word that is not in the other.
pub fn parse_boolean(cell: &str, words: &str) -> Option<bool> {
    let Some((truthy, falsy)) = words.split_once(':') else {
        return match cell.chars().next()?.to_ascii_lowercase() {
            't' | 'y' | '1' => Some(true),
            'f' | 'n' | '0' => Some(false),
            _ => None,
        };
    };
    let is_in = |list: &str| list.split(',').any(|word| word == cell);
    if is_in(falsy) {
        Some(false)
    } else if is_in(truthy) || truthy.is_empty() {
        Some(true)
    } else {
        falsy.is_empty().then_some(false)
    }
}

/// Reads `1h30m`, or a count of nanoseconds.
pub fn parse_duration(cell: &str) -> Option<i64> {
    cell.parse().ok().or_else(|| cell.parse::<jiff::SignedDuration>().ok()?.as_nanos().try_into().ok())
}

/// Reads `1.5`, `7i`, `7u`, `true` or `"text"`.
pub fn parse_field(cell: &str) -> Option<Value<'static>> {
    if let Some(text) = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        let pieces = Vec::from_iter(text.split(r"\\").map(|piece| piece.replace("\\\"", "\"")));
        return Some(Value::Str(pieces.join(r"\").into()));
    }
    if let Some(digits) = cell.strip_suffix(['i', 'u']) {
        return digits.parse().map(Value::Int).or_else(|_| digits.parse().map(Value::unsigned)).ok();
    }
    match cell.to_lowercase().as_str() {
        "t" | "true" => Some(Value::Bool(true)),
        "f" | "false" => Some(Value::Bool(false)),
        number => number.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float),
    }
}
