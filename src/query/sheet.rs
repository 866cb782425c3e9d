//! Points as rows and columns: CSV for spreadsheets, and a table for terminals.

use std::collections::{BTreeMap, HashSet};

use crate::model::{Columns, Series, Value, time};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SheetStyle {
    Csv,
    Table,
}

/// One row for each point: its time and metric, then a column for each label and each field.
///
/// It holds only the columns, so that points can be shown to it and then printed a page at a time.
pub struct Sheet {
    style: SheetStyle,
    /// Each column has the width of its widest cell, which only a table needs.
    time_width: usize,
    metric_width: usize,
    labels: BTreeMap<String, usize>,
    fields: BTreeMap<String, usize>,
}

/// How a format writes text that users sent.
type Escape = fn(&str) -> String;

impl Sheet {
    pub fn of(style: SheetStyle, series: &[(Series, Columns)]) -> Self {
        let mut sheet =
            Self { style, time_width: 0, metric_width: 0, labels: BTreeMap::new(), fields: BTreeMap::new() };
        sheet.make_room_for(series);
        sheet
    }

    /// Adds and widens columns.
    pub fn make_room_for(&mut self, series: &[(Series, Columns)]) {
        let widen = |width: &mut usize, cell: String| *width = cell.chars().count().max(*width);
        for (series, columns) in series {
            widen(&mut self.metric_width, for_terminal(&series.metric()));
            for (name, value) in series.labels() {
                widen(self.labels.entry(name.into()).or_default(), for_terminal(&value));
            }
            for (name, cells) in &columns.0 {
                let width = self.fields.entry(name.clone()).or_default();
                for (time, value) in cells.iter().filter(|_| self.style == SheetStyle::Table) {
                    widen(&mut self.time_width, time::timestamp(*time).to_string());
                    widen(width, format_value(value, for_terminal));
                }
            }
        }
    }

    pub fn has_columns_for(&self, series: &[(Series, Columns)]) -> bool {
        series.iter().all(|(series, columns)| {
            series.labels().all(|(name, _)| self.labels.contains_key(&*name))
                && columns.0.keys().all(|name| self.fields.contains_key(name))
        })
    }

    /// The header's line and those of the rows, each with its line ending.
    pub fn with_header<'a>(&'a self, series: &'a [(Series, Columns)]) -> impl Iterator<Item = String> {
        [self.line(&self.header(), &self.widths())].into_iter().chain(self.rows(series))
    }

    /// The lines of the rows, each with its line ending.
    pub fn rows<'a>(&'a self, series: &'a [(Series, Columns)]) -> impl Iterator<Item = String> {
        let widths = self.widths();
        let rows = series.iter().flat_map(move |(series, columns)| {
            let series_cells = self.series_cells(series);
            columns.points().into_iter().map(move |(time, values)| self.row(time, &series_cells, &values))
        });
        rows.map(move |row| self.line(&row, &widths))
    }

    fn escape(&self) -> Escape {
        match self.style {
            SheetStyle::Csv => for_spreadsheet,
            SheetStyle::Table => for_terminal,
        }
    }

    fn line(&self, row: &[String], widths: &[usize]) -> String {
        match self.style {
            SheetStyle::Csv => row.join(",") + "\r\n",
            SheetStyle::Table => align(row, widths),
        }
    }

    fn widths(&self) -> Vec<usize> {
        let of_cells =
            [&self.time_width, &self.metric_width].into_iter().chain(self.labels.values()).chain(self.fields.values());
        of_cells.zip(self.header()).map(|(&width, name)| name.chars().count().max(width)).collect()
    }

    /// A label or field whose name is already taken gets `label:` or `field:` before it.
    fn header(&self) -> Vec<String> {
        let labels = self.labels.keys().map(|name| ("label:", name));
        let fields = self.fields.keys().map(|name| ("field:", name));
        let mut header = vec!["time".to_owned(), "metric".to_owned()];
        let mut taken: HashSet<String> = header.iter().cloned().collect();
        for (prefix, name) in labels.chain(fields) {
            let mut name = name.clone();
            while taken.contains(&name) {
                name.insert_str(0, prefix);
            }
            header.push(self.escape()(&name));
            taken.insert(name);
        }
        header
    }

    /// The cells that all rows of a series share: its metric and its labels.
    fn series_cells(&self, series: &Series) -> Vec<String> {
        let escape = self.escape();
        let labels: BTreeMap<_, _> = series.labels().collect();
        let mut cells = vec![escape(&series.metric())];
        for name in self.labels.keys() {
            cells.push(labels.get(name.as_str()).map(|value| escape(value)).unwrap_or_default());
        }
        cells
    }

    /// `values` are sorted by field.
    fn row(&self, time: i64, series_cells: &[String], values: &[(&str, &Value)]) -> Vec<String> {
        let mut row = Vec::with_capacity(1 + series_cells.len() + self.fields.len());
        row.push(time::timestamp(time).to_string());
        row.extend_from_slice(series_cells);
        for field in self.fields.keys() {
            row.push(match values.binary_search_by(|(name, _)| (*name).cmp(field)) {
                Ok(index) => format_value(values[index].1, self.escape()),
                Err(_) => String::new(),
            });
        }
        row
    }
}

/// One line of a table, with two spaces between its columns.
fn align(row: &[String], widths: &[usize]) -> String {
    let mut line = String::new();
    for (cell, width) in row.iter().zip(widths) {
        line += cell;
        line += &" ".repeat(width.saturating_sub(cell.chars().count()) + 2);
    }
    format!("{}\n", line.trim_end())
}

fn format_value(value: &Value, escape: Escape) -> String {
    if let Some(name) = value.float_name() {
        return escape(name);
    }
    match value {
        Value::Str(text) => escape(text),
        Value::Float(number) => format!("{number:?}"),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Histogram(_) => escape(&serde_json::to_string(value).unwrap_or_default()),
    }
}

/// Text that a spreadsheet would run as a formula gets a `'` before it. So does text that already starts with one, so
/// that a reader can always take the first `'` off.
fn for_spreadsheet(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let prefix = if is_formula || text.starts_with('\'') { "'" } else { "" };
    let needs_quotes = text.is_empty() || text.contains([',', ';', '"', '\t', '\r', '\n']);
    if needs_quotes { format!("\"{prefix}{}\"", text.replace('"', "\"\"")) } else { format!("{prefix}{text}") }
}

/// Escapes control characters, which would break the rows or send commands to the terminal.
pub fn for_terminal(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
