//! The rows such as `#datatype` with which InfluxDB 2 says what each column holds.

use jiff::tz::TimeZone;

use super::data_type::DataType;
use super::date;
use super::rows::Row;
use crate::model::{excerpt, limits};

const KEYWORDS: [&str; 6] = ["#datatype", "#group", "#default", "#constant", "#concat", "#timezone"];

/// What a table's annotations say. Without any, it says nothing about any column.
#[derive(Debug, Default)]
pub struct Annotations {
    types: Vec<Option<DataType>>,
    /// Whether each column is part of Flux's group key. `None` without `#group`.
    groups: Option<Vec<bool>>,
    defaults: Vec<String>,
    /// The columns that `#constant` and `#concat` add after the file's own.
    added: Vec<Vec<Piece>>,
    pub zone: Option<TimeZone>,
}

/// A part of an added column's cell.
#[derive(Debug)]
enum Piece {
    Text(String),
    Column(usize),
}

/// The annotation that `row` is, if it is one.
pub fn keyword(row: &Row) -> Option<&'static str> {
    let first_word = row.cell(0).split(' ').next()?;
    KEYWORDS.into_iter().find(|keyword| first_word.eq_ignore_ascii_case(keyword))
}

/// Whether a header states types in the short way, as `host|tag` does.
pub fn has_inline_types(names: &[String]) -> bool {
    names.iter().filter_map(|name| name.split('|').nth(1)).any(|text| text.parse::<DataType>().is_ok())
}

impl Annotations {
    /// Reads the annotation `rows` above a header. `names` loses its inline types, and gains the added columns.
    pub fn read(rows: &[Row], names: &mut Vec<String>) -> Result<Self, String> {
        let mut annotations = Self::default();
        annotations.read_columns(rows, names)?;
        if has_inline_types(names) {
            annotations.read_inline_types(names)?;
        }
        let own_columns = names.len();
        for row in rows {
            let on_line = |cause| format!("line {}: {cause}", row.line);
            match keyword(row) {
                Some("#timezone") => annotations.zone = Some(parse_zone(&arguments(row)).map_err(on_line)?),
                Some(keyword @ ("#constant" | "#concat")) => {
                    let (data_type, name, value) = parse_added(&arguments(row)).map_err(on_line)?;
                    let pieces = match keyword {
                        "#concat" => parse_template(&value, &names[..own_columns]).map_err(on_line)?,
                        _ => vec![Piece::Text(value)],
                    };
                    annotations.types.push(Some(data_type));
                    annotations.added.push(pieces);
                    names.push(name);
                }
                _ => {}
            }
        }
        Ok(annotations)
    }

    /// Reads the annotations that have a cell for each column.
    fn read_columns(&mut self, rows: &[Row], names: &[String]) -> Result<(), String> {
        let find = |wanted| rows.iter().rfind(|row| keyword(row) == Some(wanted));
        // The keywords may have a column of their own that the header lacks.
        let is_shifted = find("#datatype").is_some_and(|row| row.cells.len() > names.len() && cells(row)[0].is_empty());
        let by_column = |row: &Row| {
            let mut cells = cells(row).split_off(usize::from(is_shifted));
            cells.resize(names.len(), String::new());
            cells
        };
        self.types = vec![None; names.len()];
        if let Some(row) = find("#datatype") {
            for (slot, text) in self.types.iter_mut().zip(by_column(row)) {
                *slot = parse_type(&text).map_err(|cause| format!("line {}: {cause}", row.line))?;
            }
        }
        let is_true = |cell: &String| cell.eq_ignore_ascii_case("true");
        self.groups = find("#group").map(|row| by_column(row).iter().map(is_true).collect());
        self.defaults = find("#default").map_or_else(|| vec![String::new(); names.len()], by_column);
        Ok(())
    }

    /// Reads names of the form `name|type|default`.
    fn read_inline_types(&mut self, names: &mut [String]) -> Result<(), String> {
        for (column, name) in names.iter_mut().enumerate() {
            let Some((bare_name, rest)) = name.split_once('|') else { continue };
            let (data_type, default) = rest.split_once('|').unwrap_or((rest, ""));
            self.types[column] = parse_type(data_type)?;
            if !default.is_empty() {
                self.defaults[column] = default.into();
            }
            *name = bare_name.into();
        }
        Ok(())
    }

    pub fn data_type(&self, column: usize) -> Option<&DataType> {
        self.types.get(column)?.as_ref()
    }

    pub fn is_in_group_key(&self, column: usize) -> Option<bool> {
        self.groups.as_ref()?.get(column).copied()
    }

    /// Fills a row's empty cells with their defaults, and appends the added columns.
    pub fn complete(&self, row: &mut Row) {
        if self.types.is_empty() {
            return;
        }
        if row.cells.len() > self.defaults.len() {
            row.error = Some("it has more cells than the header");
            return;
        }
        row.cells.resize(self.defaults.len(), String::new());
        for (cell, default) in row.cells.iter_mut().zip(&self.defaults) {
            if cell.is_empty() {
                cell.push_str(default);
            }
        }
        let mut added_bytes = 0;
        for pieces in &self.added {
            let mut cell = String::new();
            for piece in pieces {
                let text = match piece {
                    Piece::Text(text) => text,
                    Piece::Column(column) => row.cell(*column),
                };
                added_bytes += text.len();
                if added_bytes > limits::LINE_BYTES {
                    row.error = Some("#constant and #concat make it longer than a line may be");
                    return;
                }
                cell += text;
            }
            row.cells.push(cell);
        }
    }
}

/// An annotation's cells. The first is what follows the keyword after a space, and is often empty.
fn cells(row: &Row) -> Vec<String> {
    let first = row.cell(0).split_once(' ').map_or("", |(_, rest)| rest.trim());
    [first.to_owned()].into_iter().chain(row.cells.iter().skip(1).cloned()).collect()
}

/// The cells of an annotation that is not about the file's columns.
fn arguments(row: &Row) -> Vec<String> {
    cells(row).into_iter().skip_while(String::is_empty).collect()
}

fn parse_type(text: &str) -> Result<Option<DataType>, String> {
    if text.is_empty() { Ok(None) } else { text.parse().map(Some) }
}

fn parse_zone(arguments: &[String]) -> Result<TimeZone, String> {
    let text = arguments.first().map_or("", String::as_str);
    let text = if text == "Local" { "local" } else { text };
    date::parse_zone(text).map_err(|advice| format!("#timezone {}: {advice}", excerpt(text)))
}

/// The type, the name and the value of an added column.
fn parse_added(arguments: &[String]) -> Result<(DataType, String, String), String> {
    let incomplete = || "#constant and #concat take a type, a name and a value".to_owned();
    let (data_type, rest) = arguments.split_first().ok_or_else(incomplete)?;
    match (data_type.parse()?, rest) {
        (data_type, [name, value]) => Ok((data_type, name.clone(), value.clone())),
        (DataType::Measurement, [value]) => Ok((DataType::Measurement, "#measurement".into(), value.clone())),
        (time @ DataType::Time(_), [value]) => Ok((time, "#time".into(), value.clone())),
        _ => Err(incomplete()),
    }
}

/// Reads a text such as `${date} ${hour}:00`.
fn parse_template(template: &str, names: &[String]) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    let mut rest = template;
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((name, after)) = opened.split_once('}')
    {
        let column = names.iter().position(|column| column == name);
        pieces.push(Piece::Text(before.into()));
        pieces.push(Piece::Column(column.ok_or_else(|| format!("#concat: no column is named {}", excerpt(name)))?));
        rest = after;
    }
    pieces.push(Piece::Text(rest.into()));
    Ok(pieces)
}
