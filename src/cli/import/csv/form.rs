//! Tells by its column names which program wrote a table, and knows the habits of each.

use crate::model::{Label, SAMPLE_FIELD, Value};

/// The kinds of entity in Home Assistant whose only states are `on` and `off`.
const SWITCHED_DOMAINS: [&str; 10] = [
    "automation",
    "binary_sensor",
    "fan",
    "humidifier",
    "input_boolean",
    "light",
    "remote",
    "schedule",
    "siren",
    "switch",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// `name,time,...` or `name,tags,time,...`.
    Influx1,
    /// The result of a Flux query, with or without annotations.
    Flux,
    /// A table for `influx write`, whose annotations say what each column is for.
    InfluxWrite,
    /// `entity_id,state,last_changed`, and perhaps attributes.
    HomeAssistant,
}

impl Form {
    pub fn of(names: &[String], is_annotated: bool) -> Self {
        let has = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
        if is_flux_header(names) {
            Self::Flux
        } else if is_annotated {
            Self::InfluxWrite
        } else if has("entity_id") && has("state") && Self::HomeAssistant.time_names().iter().any(|name| has(name)) {
            Self::HomeAssistant
        } else if has_tags_column(names) || (is_influx1_header(names) && !has("metric") && !has("measurement")) {
            Self::Influx1
        } else {
            Self::Plain
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "CSV",
            Self::Influx1 => "InfluxDB 1.x CSV",
            Self::Flux => "Flux CSV",
            Self::InfluxWrite => "annotated CSV",
            Self::HomeAssistant => "Home Assistant history",
        }
    }

    /// The names that this form gives to its time column, the likeliest first.
    pub fn time_names(self) -> &'static [&'static str] {
        match self {
            Self::Influx1 => &["time"],
            Self::Flux => &["_time"],
            Self::HomeAssistant => &["last_changed", "last_updated", "last_updated_ts", "last_changed_ts"],
            Self::Plain | Self::InfluxWrite => &[],
        }
    }
}

pub fn is_flux_header(names: &[String]) -> bool {
    let has = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
    let starts_as_flux =
        matches!(names, [empty, result, table, ..] if empty.is_empty() && result == "result" && table == "table");
    starts_as_flux || (has("_time") && (has("_value") || has("_measurement"))) || is_flux_error_header(names)
}

/// A query that fails halfway ends its output with a table of the error.
pub fn is_flux_error_header(names: &[String]) -> bool {
    names.iter().filter(|name| !name.is_empty()).eq(["error", "reference"])
}

pub fn is_influx1_header(names: &[String]) -> bool {
    matches!(names, [name, time, ..] if name == "name" && time == "time") || has_tags_column(names)
}

pub fn has_tags_column(names: &[String]) -> bool {
    names.len() >= 3
        && names.iter().zip(["name", "tags", "time"]).all(|(name, wanted)| name.eq_ignore_ascii_case(wanted))
}

/// Reads InfluxDB 1.x's `site=north,unit=7`. Its HTTP API escapes commas, spaces and equals signs, and its command does
/// not, so a comma that no `name=` follows is part of a value.
pub fn parse_tags(cell: &str) -> Option<Vec<Label<'static>>> {
    let unescape = |text: &str| text.replace(r"\,", ",").replace(r"\ ", " ").replace(r"\=", "=");
    let mut tags = Vec::<Label>::new();
    let mut rest = Some(cell);
    while let Some(text) = rest {
        let (piece, later) = split_unescaped(text, ',');
        match split_unescaped(piece, '=') {
            (name, Some(value)) => tags.push((unescape(name).into(), unescape(value).into())),
            (_, None) => tags.last_mut()?.1.to_mut().extend([",", &unescape(piece)]),
        }
        rest = later;
    }
    tags.retain(|(_, value)| !value.is_empty());
    Some(tags)
}

fn split_unescaped(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.match_indices(separator).find(|&(at, _)| !text[..at].ends_with('\\')) {
        Some((at, _)) => (&text[..at], Some(&text[at + 1..])),
        None => (text, None),
    }
}

/// Whether Home Assistant had no reading.
pub fn is_unknown_state(cell: &str) -> bool {
    ["unavailable", "unknown"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// The field for one of Home Assistant's states. Text has a field of its own, so that `value` can always be aggregated.
pub fn state_field<'a>(entity: &str, state: Value<'a>) -> (&'static str, Value<'a>) {
    let is_switched = entity.split_once('.').is_some_and(|(domain, _)| SWITCHED_DOMAINS.contains(&domain));
    match state.text() {
        Some(word @ ("on" | "off")) if is_switched => (SAMPLE_FIELD, Value::Bool(word == "on")),
        Some(_) => ("state", state),
        None => (SAMPLE_FIELD, state),
    }
}
