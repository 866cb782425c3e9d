//! Numbers with a unit after them, such as `11.5 °C`.
//!
//! Grafana scales each cell by itself, so one column may have both `750 ms` and `1.50 s`. Nothing in the file says
//! which of them the panel's data was in, so only `--unit` can decide.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Value, excerpt};

const PREFIXES: [(&str, f64); 18] = [
    ("", 1.0),
    ("n", 1e-9),
    ("µ", 1e-6),
    ("μ", 1e-6),
    ("u", 1e-6),
    ("m", 1e-3),
    ("c", 1e-2),
    ("h", 1e2),
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("Ki", 1024.0),
    ("Mi", (1_u64 << 20) as f64),
    ("Gi", (1_u64 << 30) as f64),
    ("Ti", (1_u64 << 40) as f64),
];
const TAKE_PREFIXES: &str = "s B b B/s b/s Bps bps p/s req/s ops/s io/s W Wh VA var V A Ah Hz J g m L l Pa bar Ω";
const TAKE_NO_PREFIX: &str = "° °C °F ℃ %H %RH rpm ppm ppb dB dBm lux lx psi mph km/h m/s µg/m³ m³";
/// In seconds. Each may also be in the plural.
const DURATIONS: [(&str, f64); 9] = [
    ("sec", 1.0),
    ("second", 1.0),
    ("min", 60.0),
    ("minute", 60.0),
    ("h", 3600.0),
    ("hour", 3600.0),
    ("day", 86_400.0),
    ("week", 604_800.0),
    ("year", 31_556_900.0),
];
/// How Grafana shortens a plain count, and how it shortens a rate or a sum of money.
const COUNT_WORDS: [(&str, f64); 4] = [("Mil", 1e6), ("Bil", 1e9), ("Tri", 1e12), ("Quadr", 1e15)];
const COUNT_LETTERS: [(&str, f64); 4] = [("K", 1e3), ("M", 1e6), ("B", 1e9), ("T", 1e12)];

/// Its groups are the number, the space after it, and the unit.
static QUANTITY: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^([^\pL]*?[0-9](?:[eE][+-]?[0-9]+)?)(\s*)([\pL°%℃].{0,23})$").ok());

static FORMATTED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let [clock, prefixed, suffixed] =
        [r"[0-9]+:[0-9]{2}:[0-9]{2}", r"([A-Z]{1,2}\$|CHF|0x)[0-9A-F.,]+", r"[0-9]+([.,][0-9]+)? ?[^0-9.:-]{2,}"];
    Regex::new(&format!("^-?({clock}|{prefixed}|{suffixed})$")).ok()
});

#[derive(Clone, Copy, Debug)]
pub struct Quantity<'a> {
    pub number: &'a str,
    /// What a count's short form stands for, such as a million for `Mil`.
    multiplier: f64,
    unit: &'a str,
}

impl<'a> Quantity<'a> {
    pub fn bare(number: &'a str) -> Self {
        Self { number, multiplier: 1.0, unit: "" }
    }

    /// Splits a cell that is no plain number. Names such as `3A` and `2 north` are not quantities, unless the file is
    /// Grafana's, where a panel may have any word for its unit.
    pub fn parse(cell: &'a str, is_from_grafana: bool) -> Option<Self> {
        let (_, [number, space, suffix]) = QUANTITY.as_ref()?.captures(cell)?.extract();
        let (first_word, rest) = suffix.split_once(' ').unwrap_or((suffix, ""));
        let is_money = number.contains(['$', '€', '£', '¥']);
        let letter = lookup(&COUNT_LETTERS, first_word).filter(|_| is_money || !rest.is_empty());
        if let Some(multiplier) = lookup(&COUNT_WORDS, first_word).or(letter) {
            return Some(Self { number, multiplier, unit: rest });
        }
        let has_fraction = number.contains(['.', ',']);
        let is_unit = if suffix == "K" || scale(suffix).is_some() {
            !space.is_empty() || has_fraction || suffix.len() > 1
        } else {
            !space.is_empty() && rest.is_empty() && (has_fraction || is_from_grafana)
        };
        is_unit.then_some(Self { number, multiplier: 1.0, unit: suffix })
    }
}

/// Whether a cell is one of Grafana's durations in several parts, such as `1 day 02:00:00` or `5 minutes, 3 seconds`.
fn is_spelled_duration(cell: &str) -> bool {
    let mut words = cell.split([' ', ',']).filter(|word| !word.is_empty());
    let starts_with_count = words.next().is_some_and(|word| word.parse::<f64>().is_ok());
    let is_time = |unit: &str| ratio(unit, "s").is_some() || ["d", "month"].contains(&unit.trim_end_matches('s'));
    starts_with_count && words.next().is_some_and(is_time) && words.next().is_some()
}

/// Whether a cell is a number that Grafana has formatted, such as `00:01:05`, `R$12` or `12kr`.
pub fn is_formatted_number(cell: &str) -> bool {
    is_spelled_duration(cell) || FORMATTED.as_ref().is_some_and(|formatted| formatted.is_match(cell))
}

fn lookup(table: &[(&str, f64)], name: &str) -> Option<f64> {
    table.iter().find(|(known, _)| *known == name).map(|&(_, factor)| factor)
}

/// A known unit's base unit, and how many of those it is.
fn scale(unit: &str) -> Option<(&str, f64)> {
    if TAKE_NO_PREFIX.split(' ').any(|known| known == unit) {
        return Some((unit, 1.0));
    }
    let prefixed = |base| Some((base, lookup(&PREFIXES, unit.strip_suffix(base)?)?));
    let duration = || lookup(&DURATIONS, unit.strip_suffix('s').unwrap_or(unit)).map(|seconds| ("s", seconds));
    TAKE_PREFIXES.split(' ').find_map(prefixed).or_else(duration)
}

/// How many of `to` one of `from` is, if they measure the same thing.
fn ratio(from: &str, to: &str) -> Option<f64> {
    let (from_base, from_size) = scale(from)?;
    let (to_base, to_size) = scale(to)?;
    (from_base == to_base).then_some(from_size / to_size)
}

/// Checks a value of `--unit`.
pub fn parse_flag(text: &str) -> Result<String, &'static str> {
    let is_known = scale(text).is_some() || matches!(text, "kelvin" | "count");
    if is_known { Ok(text.into()) } else { Err("give a unit such as ms, s, B, MiB, kW, kelvin or count") }
}

pub enum UnitError {
    /// Only this cell is wrong.
    Stray(String),
    /// The column cannot be read without a flag.
    Mixed(String),
}

/// The unit in which one column is stored.
#[derive(Clone, Debug, Default)]
pub struct ColumnUnit {
    /// That of its first value other than zero. It is empty for plain numbers.
    unit: Option<String>,
    /// Whether it has plain counts, beside which `K` is a thousand and not kelvin.
    has_counts: bool,
}

impl ColumnUnit {
    pub fn learn(&mut self, quantity: Quantity) {
        // Grafana writes zero without a unit in any column.
        self.has_counts |= quantity.unit.is_empty() && quantity.number.parse() != Ok(0.0);
    }

    pub fn name(&self) -> Option<&str> {
        self.unit.as_deref().filter(|unit| !unit.is_empty())
    }

    /// Brings a cell's number, which is `value`, to the column's unit. `wanted` has the units that flags give.
    pub fn convert(
        &mut self,
        value: Value<'static>,
        quantity: Quantity,
        wanted: &[String],
    ) -> Result<Value<'static>, UnitError> {
        // Zero and NaN are the same in every scale, and Grafana writes them in any.
        let Some(number) = value.as_float().filter(|number| number.is_normal()) else { return Ok(value) };
        let (factor, unit) = self.resolve(quantity, wanted)?;
        let own = self.unit.get_or_insert_with(|| unit.into());
        if own != unit && ratio(unit, own) != Some(1.0) {
            return Err(mismatch(unit, own));
        }
        if factor == 1.0 {
            return Ok(value);
        }
        // Rounding to 15 digits makes 1.1 s exactly 1100 ms.
        let scaled = number * factor;
        Ok(Value::Float(format!("{scaled:.14e}").parse().unwrap_or(scaled)))
    }

    /// What to multiply a quantity's number by, and the unit that it then has.
    fn resolve<'a>(&self, quantity: Quantity<'a>, wanted: &'a [String]) -> Result<(f64, &'a str), UnitError> {
        let Quantity { multiplier, unit, .. } = quantity;
        let is_wanted = |name: &str| wanted.iter().any(|unit| unit == name);
        match unit {
            "" => Ok((multiplier, "")),
            "K" if self.has_counts || is_wanted("count") => Ok((1e3, "")),
            "K" if is_wanted("kelvin") => Ok((multiplier, unit)),
            "K" => Err(UnitError::Mixed("has a unit with two meanings: give --unit count or --unit kelvin".into())),
            _ => {
                let convert = |to: &'a String| Some((multiplier * ratio(unit, to)?, to.as_str()));
                Ok(wanted.iter().find_map(convert).unwrap_or((multiplier, unit)))
            }
        }
    }
}

fn mismatch(unit: &str, own: &str) -> UnitError {
    let column = excerpt(own);
    if own.is_empty() {
        UnitError::Stray("has a unit, and the column's first number has none".into())
    } else if unit.is_empty() {
        UnitError::Stray(format!("has no unit, and the column is in {column}"))
    } else if ratio(unit, own).is_some() {
        UnitError::Mixed(format!("is not in {column}, as earlier rows are: give the unit to store, as in --unit {own}"))
    } else {
        UnitError::Mixed(format!(
            "is in a unit that cannot be converted to {column}: export the data unformatted, or give --label or --field"
        ))
    }
}
