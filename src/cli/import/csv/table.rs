//! Turns the rows under one header into points.

use jiff::tz::TimeZone;

use super::cells::{CellError, NumberReader, TimeReader};
use super::columns::{self, Role};
use super::data_type::{self, DataType, Marks};
use super::form::{self, Form};
use super::header::Header;
use super::number::{self, Readings};
use super::overwrites::Overwrites;
use super::rows::Row;
use super::time_columns::TimeColumns;
use super::units::{ColumnUnit, Quantity, UnitError};
use super::{Options, date, names};
use crate::cli::output::counted;
use crate::model::time::Unit;
use crate::model::{Batch, Invalid, Label, Refusal, SAMPLE_FIELD, SeriesId, Value, excerpt};

pub enum RowError {
    /// The row is refused, and the import goes on.
    Refused(Refusal),
    /// The row has two readings, and only a flag can decide between them. The import stops.
    Ambiguous(String),
    /// The row has a time and no value, as a gap in a recording does.
    Gap,
}

impl From<Invalid> for RowError {
    fn from(invalid: Invalid) -> Self {
        if invalid == Invalid::NoField { Self::Gap } else { Self::Refused(invalid.at(0)) }
    }
}

fn refused(cause: impl Into<String>) -> RowError {
    RowError::Refused(Refusal::malformed(0, cause))
}

fn row_error(error: CellError, row: &Row) -> RowError {
    match error {
        CellError::Wrong(cause) => refused(cause),
        CellError::Ambiguous(cause) => RowError::Ambiguous(format!("line {}: {cause}", row.line)),
    }
}

/// What holds for all the tables of a file.
#[derive(Clone, Copy)]
pub struct FileSettings<'a> {
    /// The metric, if nothing else names one.
    pub name: Option<&'a str>,
    pub delimiter: u8,
    pub precision: Option<Unit>,
    pub options: &'a Options,
}

pub struct Table<'a> {
    header: &'a Header,
    options: &'a Options,
    roles: Vec<Role>,
    units: Vec<ColumnUnit>,
    /// The metric of every row, or `None` if a column has it.
    metric: Option<&'a str>,
    time_columns: Option<TimeColumns>,
    /// Flux's `_value`, and Home Assistant's `entity_id`.
    value_column: Option<usize>,
    entity_column: Option<usize>,
    numbers: NumberReader,
    times: TimeReader,
}

/// What a row's cells say, apart from its time.
#[derive(Default)]
struct Parts<'r> {
    metric: Option<&'r str>,
    labels: Vec<Label<'r>>,
    fields: Vec<(&'r str, Value<'r>)>,
}

impl<'a> Table<'a> {
    /// Infers how to read the table from its first `rows`. Fails if that would take a guess.
    pub fn infer(header: &'a Header, rows: &[Row], file: FileSettings<'a>) -> Result<Self, String> {
        let options = file.options;
        let names = &header.names;
        let time_columns = header.time.map(|time| TimeColumns::find(names, time, rows, options)).transpose()?;
        let in_time = time_columns.as_ref().map(TimeColumns::columns).unwrap_or_default();
        let roles = columns::roles(header, &in_time, rows, options)?;
        if !roles.iter().any(|role| role.is_field() || matches!(role, Role::Undecided(_))) {
            return Err("no column holds numbers: name those to store as text with --field".into());
        }
        let metric = if roles.contains(&Role::Metric) {
            None
        } else {
            Some(options.metric.as_deref().or(file.name).ok_or("no column is named metric: give --metric")?)
        };
        let mut table = Self {
            header,
            options,
            roles,
            units: vec![ColumnUnit::default(); names.len()],
            metric,
            times: time_reader(header, time_columns.as_ref(), file),
            time_columns,
            value_column: names::position(names, "_value").filter(|_| header.form != Form::Plain),
            entity_column: names::position(names, "entity_id"),
            numbers: NumberReader::new(file.delimiter, options),
        };
        for row in rows.iter().filter(|row| row.cells.len() <= names.len()) {
            table.learn_from(row);
        }
        Ok(table)
    }

    fn learn_from(&mut self, row: &Row) {
        if let Some(Ok(time)) = self.time_columns.as_ref().map(|columns| columns.text(row)) {
            self.times.learn(&time);
        }
        for (column, cell) in row.cells.iter().enumerate() {
            match self.roles[column] {
                Role::Number => {
                    let (quantity, readings) = self.split_quantity(cell);
                    self.numbers.learn(&readings);
                    if readings != [None, None] {
                        self.units[column].learn(quantity);
                    }
                }
                Role::Mixed | Role::State => self.numbers.learn(&mixed_readings(cell)),
                _ => {}
            }
        }
    }

    /// Adds the row's point to `batch`.
    pub fn add(&mut self, row: &Row, batch: &mut Batch, overwrites: &mut Overwrites) -> Result<(), RowError> {
        let mut outcome = self.read(row, batch, overwrites);
        if let Err(RowError::Refused(refusal)) = &mut outcome
            && row.lines > 1
        {
            refusal.cause += &format!("; a quote makes one row of {} lines", row.lines);
        }
        outcome
    }

    fn read(&mut self, row: &Row, batch: &mut Batch, overwrites: &mut Overwrites) -> Result<(), RowError> {
        let width = self.header.names.len();
        if let Some(cause) = row.error {
            return Err(refused(cause));
        }
        if row.cells.len() > width {
            let cells = counted(row.cells.len() as u64, "cell", "cells");
            return Err(refused(format!("it has {cells}, and the header {width}")));
        }
        let time = self.time(row).map_err(|error| row_error(error, row))?;
        let mut parts = Parts { metric: self.metric, ..Parts::default() };
        for (column, cell) in row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            self.read_cell(row, column, &mut parts).map_err(|error| {
                let subject = format!("{} in column {}", excerpt(cell), excerpt(&self.header.names[column]));
                row_error(error.about(&subject), row)
            })?;
        }

        let mut draft = batch.draft();
        draft.series(parts.metric.unwrap_or_default(), &mut parts.labels)?;
        for (name, value) in &parts.fields {
            draft.field(name, value)?;
        }
        if let Some(time) = time.filter(|_| self.roles_are_guessed()) {
            let series = SeriesId::of(draft.series_text());
            overwrites.check(series, time, &parts.fields, row.line).map_err(RowError::Ambiguous)?;
        }
        Ok(draft.finish(time, row.line)?)
    }

    fn roles_are_guessed(&self) -> bool {
        let form_states_them = matches!(self.header.form, Form::InfluxWrite | Form::HomeAssistant);
        !form_states_them && self.options.labels.is_empty() && self.options.fields.is_empty()
    }

    fn time(&mut self, row: &Row) -> Result<Option<i64>, CellError> {
        let Some(columns) = &self.time_columns else { return Ok(None) };
        let text = columns.text(row).map_err(|cause| CellError::Ambiguous(cause.into()))?;
        self.times.read(&text, &columns.zone(row)).map(Some)
    }

    fn read_cell<'r>(&mut self, row: &'r Row, column: usize, parts: &mut Parts<'r>) -> Result<(), CellError>
    where
        'a: 'r,
    {
        let header = self.header;
        let cell = row.cell(column);
        if let Role::Undecided(text_is) = self.roles[column] {
            self.roles[column] = columns::decide(header, text_is, std::iter::once(cell));
        }
        let name = if Some(column) == self.value_column { self.value_name(row) } else { &header.names[column] };
        let is_gap =
            || header.form == Form::HomeAssistant && (form::is_unknown_state(cell) || number::is_missing(cell));
        match self.roles[column] {
            Role::Metric => parts.metric = Some(cell),
            Role::Label => parts.labels.push((name.into(), cell.into())),
            Role::Tags => {
                let tags = form::parse_tags(cell).ok_or_else(|| CellError::wrong("is not name=value"))?;
                parts.labels.extend(tags);
            }
            Role::Text => parts.fields.push((name, Value::Str(cell.into()))),
            Role::Number if !number::is_missing(cell) => parts.fields.push((name, self.quantity(column, cell)?)),
            Role::Typed => parts.fields.extend(self.typed(row, column)?.map(|value| (name, value))),
            Role::Mixed if !is_gap() => parts.fields.push((name, self.mixed(cell)?)),
            Role::State if !is_gap() => {
                let entity = self.entity_column.map_or("", |column| row.cell(column));
                parts.fields.push(form::state_field(entity, self.mixed(cell)?));
            }
            _ => {}
        }
        Ok(())
    }

    /// The name of the field that is in the column `_value`.
    fn value_name<'r>(&self, row: &'r Row) -> &'r str {
        self.roles.iter().position(|role| *role == Role::FieldName).map_or(SAMPLE_FIELD, |column| row.cell(column))
    }

    fn split_quantity<'r>(&self, cell: &'r str) -> (Quantity<'r>, Readings) {
        let readings = number::readings(cell);
        if readings == [None, None]
            && let Some(quantity) = Quantity::parse(cell, columns::is_from_grafana(self.header))
        {
            return (quantity, number::readings(quantity.number));
        }
        (Quantity::bare(cell), readings)
    }

    fn quantity(&mut self, column: usize, cell: &str) -> Result<Value<'static>, CellError> {
        let (quantity, readings) = self.split_quantity(cell);
        let value = self.numbers.read(quantity.number, readings)?;
        self.units[column].convert(value, quantity, &self.options.units).map_err(|error| match error {
            UnitError::Stray(cause) => CellError::Wrong(cause),
            UnitError::Mixed(cause) => CellError::Ambiguous(cause),
        })
    }

    fn mixed<'r>(&mut self, cell: &'r str) -> Result<Value<'r>, CellError> {
        match mixed_readings(cell) {
            [None, None] => Ok(Value::Str(cell.into())),
            readings => self.numbers.read(cell, readings),
        }
    }

    /// `None` if the cell says that its value is missing.
    fn typed<'r>(&mut self, row: &'r Row, column: usize) -> Result<Option<Value<'r>>, CellError> {
        let cell = row.cell(column);
        let header = self.header;
        let (value, expected) = match header.annotations.data_type(column) {
            Some(DataType::Float(_) | DataType::Integer(_)) if number::is_missing(cell) => return Ok(None),
            Some(DataType::Float(marks)) => (self.marked(cell, marks)?.as_float().map(Value::Float), "a number"),
            Some(DataType::Integer(marks)) => (data_type::to_integer(self.marked(cell, marks)?), "a 64-bit integer"),
            Some(DataType::Boolean(words)) => (data_type::parse_boolean(cell, words).map(Value::Bool), "a boolean"),
            Some(DataType::Duration) => (data_type::parse_duration(cell).map(Value::Int), "a duration"),
            Some(DataType::Field) => (data_type::parse_field(cell), "a value of line protocol"),
            // Space around a string is part of it, unless the header shows that the file is padded.
            _ if header.row.is_padded() => return Ok(Some(Value::Str(cell.into()))),
            _ => return Ok(Some(Value::Str(row.cell_as_written(column).into()))),
        };
        value.map(Some).ok_or_else(|| CellError::Wrong(format!("is not {expected}")))
    }

    /// Reads a number by the marks that its type states, or else by the file's own.
    fn marked(&mut self, cell: &str, marks: &Marks) -> Result<Value<'static>, CellError> {
        let Some(normalized) = marks.normalize(cell) else { return self.numbers.read(cell, number::readings(cell)) };
        let [with_point, _] = number::readings(&normalized);
        with_point.ok_or_else(|| CellError::wrong("is not a number"))
    }

    pub fn form_name(&self) -> &'static str {
        let has_units = self.units.iter().any(|unit| unit.name().is_some());
        match self.header.form {
            Form::Plain if has_units && columns::is_from_grafana(self.header) => "Grafana CSV",
            Form::Flux if self.header.annotations.data_type(1).is_some() => "annotated Flux CSV",
            form => form.name(),
        }
    }

    /// Describes the choices that were made, for the summary.
    pub fn notes(&self) -> Vec<String> {
        let metric = match self.metric {
            Some(metric) => excerpt(metric),
            None => format!("from {}", self.list_columns(|role| role == Role::Metric)),
        };
        let labels = self.list_columns(|role| matches!(role, Role::Label | Role::Tags));
        let fields = self.list_columns(Role::is_field);
        let mut notes = vec![format!("metric {metric}; labels {labels}; fields {fields}")];
        if self.roles.iter().filter(|role| **role == Role::Time).count() > 1 {
            notes.push(format!("time from {}", self.list_columns(|role| role == Role::Time)));
        }
        if self.roles.contains(&Role::Unnamed) {
            notes.push("columns without a name were left out".into());
        }
        if self.times.assumed_utc {
            notes.push("times without a zone were read as UTC: see --timezone".into());
        }
        notes
    }

    /// The names of the columns whose roles are wanted, each with its unit if it has one.
    fn list_columns(&self, is_wanted: impl Fn(Role) -> bool) -> String {
        let describe = |column: usize| match self.units[column].name() {
            Some(unit) => format!("{} in {}", excerpt(&self.header.names[column]), excerpt(unit)),
            None => excerpt(&self.header.names[column]),
        };
        let names = Vec::from_iter((0..self.roles.len()).filter(|&column| is_wanted(self.roles[column])).map(describe));
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }
}

fn time_reader(header: &Header, columns: Option<&TimeColumns>, file: FileSettings) -> TimeReader {
    let annotated_order = match header.time.and_then(|time| header.annotations.data_type(time)) {
        Some(DataType::Time(order)) => *order,
        _ => None,
    };
    let named =
        columns.iter().flat_map(|columns| columns.columns()).find_map(|column| names::zone_in(&header.names[column]));
    // An abbreviation such as `CST` stands for several zones, and may or may not follow summer time.
    let is_abbreviation = |zone: &str| zone != "UTC" && zone.bytes().all(|byte| byte.is_ascii_uppercase());
    let of_name = named.filter(|zone| !is_abbreviation(zone)).and_then(|zone| date::parse_zone(zone).ok());
    let of_form = matches!(header.form, Form::Flux | Form::InfluxWrite).then_some(TimeZone::UTC);
    let zone = file.options.timezone.clone().or(header.annotations.zone.clone()).or(of_name).or(of_form);
    let mut reader = TimeReader::new(file.precision, file.options.date_order.or(annotated_order), zone);
    reader.has_unknown_zone = named.is_some() || columns.is_some_and(|columns| columns.has_unknown_zone);
    reader
}

/// Among text, something like `192.168.100.200` or `01067` is a name, and no number. Nor is `(18)` or `5%`.
fn mixed_readings(cell: &str) -> Readings {
    let is_formatted = cell.contains(['(', '%', '$', '€', '£', '¥']);
    if is_formatted || cell.matches('.').count() > 1 || columns::is_code(cell) {
        [None, None]
    } else {
        number::readings(cell)
    }
}
