//! Decides what each column holds.

use super::data_type::DataType;
use super::form::{self, Form};
use super::header::Header;
use super::names::{position, simplified};
use super::rows::Row;
use super::units::{self, Quantity};
use super::{Options, number};
use crate::model::excerpt;

/// The last is InfluxDB 3's.
const METRIC_NAMES: [&str; 4] = ["metric", "measurement", "name", "ioxmeasurement"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Time,
    Metric,
    Label,
    /// Several labels, as InfluxDB 1.x's `site=north,unit=7`.
    Tags,
    /// Flux's `_field`, which names the field in the column `_value`.
    FieldName,
    /// A field of numbers or booleans.
    Number,
    /// A field of strings.
    Text,
    /// A field whose type an annotation gives.
    Typed,
    /// A field that has a type for each row: a number or a boolean where the cell is one, and otherwise a string.
    Mixed,
    /// Home Assistant's `state`, which is mixed too.
    State,
    /// A column without a name, such as a data frame's row numbers.
    Unnamed,
    /// A column that the form has for its own use, such as Flux's `table`.
    Skipped,
    /// A column that has been empty so far. Its first value decides its role.
    Undecided(TextIs),
}

/// What a column of text becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextIs {
    Label,
    Field,
}

impl Role {
    pub fn is_field(self) -> bool {
        matches!(self, Self::Number | Self::Text | Self::Typed | Self::Mixed | Self::State)
    }
}

/// Gives each column a role: by the flags, or else by the form, or else by its name, or else by its cells in `rows`.
pub fn roles(header: &Header, time_columns: &[usize], rows: &[Row], options: &Options) -> Result<Vec<Role>, String> {
    check_names_differ(header)?;
    let names = &header.names;
    let mut roles = stated_roles(header, time_columns, options)?;
    for (column, role) in roles.iter_mut().enumerate() {
        *role = role.or_else(|| role_in_form(header, column, rows));
        if *role == Some(Role::Metric) && options.metric.is_some() {
            *role = Some(Role::Label);
        }
    }
    let find_free =
        |wanted: &str| (0..names.len()).find(|&column| roles[column].is_none() && simplified(&names[column]) == wanted);
    let needs_metric = options.metric.is_none() && header.form == Form::Plain;
    let metric = METRIC_NAMES.into_iter().find_map(find_free).filter(|_| needs_metric);
    let host = find_free("host");

    let decide_by_cells = |column: usize, text_is| decide(header, text_is, rows.iter().map(|row| row.cell(column)));
    let role_of = |column: usize| match roles[column] {
        None if Some(column) == metric => Role::Metric,
        None if Some(column) == host => Role::Label,
        None if names[column].is_empty() => Role::Unnamed,
        None => decide_by_cells(column, TextIs::Label),
        Some(Role::Undecided(text_is)) => decide_by_cells(column, text_is),
        Some(role) => role,
    };
    // As a label, each such value would make a series of its own.
    let has_numbers = |column: usize| rows.iter().any(|row| units::is_formatted_number(row.cell(column)));
    let is_unreadable =
        |&column: &usize| roles[column].is_none() && has_numbers(column) && role_of(column) == Role::Label;
    if is_from_grafana(header)
        && let Some(column) = (0..names.len()).find(is_unreadable)
    {
        return Err(format!(
            "column {} has durations or numbers in a format that cannot be read: export the data unformatted, or give --field or --label",
            excerpt(&names[column])
        ));
    }
    Ok((0..names.len()).map(role_of).collect())
}

fn check_names_differ(header: &Header) -> Result<(), String> {
    // InfluxDB 1.x puts its own columns before the time, whatever the fields and tags after it are called.
    let own_columns =
        if header.form == Form::Influx1 { 1 + usize::from(form::has_tags_column(&header.names)) } else { 0 };
    let mut names = Vec::from_iter(header.names.iter().skip(own_columns).filter(|name| !name.is_empty()));
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("line {}: two columns are named {}: rename one", header.row.line, excerpt(pair[0]))),
        None => Ok(()),
    }
}

/// The roles of the time columns, and of those that `--label` and `--field` name.
fn stated_roles(header: &Header, time_columns: &[usize], options: &Options) -> Result<Vec<Option<Role>>, String> {
    let names = &header.names;
    let mut roles = vec![None; names.len()];
    for &column in time_columns {
        roles[column] = Some(Role::Time);
    }
    for (flag, name) in options.named_columns() {
        let Some(column) = position(names, name) else {
            // The tables of InfluxDB's files differ in their columns, so another may have it.
            if matches!(header.form, Form::Plain | Form::HomeAssistant) {
                return Err(format!("{flag} {} is not one of {}", excerpt(name), excerpt(&names.join(", "))));
            }
            continue;
        };
        let role = if flag == "--label" { Role::Label } else { stated_field_role(header, column) };
        if roles[column].is_some_and(|other| other != role) {
            return Err(format!("{flag} {} names a column that has another use", excerpt(name)));
        }
        roles[column] = Some(role);
    }
    Ok(roles)
}

fn stated_field_role(header: &Header, column: usize) -> Role {
    match role_in_form(header, column, &[]) {
        Some(role) if role.is_field() => role,
        _ => Role::Undecided(TextIs::Field),
    }
}

/// The role that the program which wrote the table has for a column.
fn role_in_form(header: &Header, column: usize, rows: &[Row]) -> Option<Role> {
    let name = header.names[column].to_lowercase();
    match header.form {
        Form::Plain => (name == "tags" && has_tags(column, rows)).then_some(Role::Tags),
        Form::Influx1 => role_in_influx1(header, column, rows),
        Form::Flux | Form::InfluxWrite => role_in_influx2(header, column, &name),
        Form::HomeAssistant => match name.as_str() {
            "" => None,
            "entity_id" => Some(Role::Metric),
            "state" => Some(Role::State),
            "last_changed" | "last_updated" | "last_reported" => Some(Role::Skipped),
            _ => Some(Role::Mixed),
        },
    }
}

/// Whether a column has InfluxDB 1.x's tags, although its table has been rearranged.
fn has_tags(column: usize, rows: &[Row]) -> bool {
    let mut cells = rows.iter().map(|row| row.cell(column)).filter(|cell| !cell.is_empty()).peekable();
    cells.peek().is_some() && cells.all(|cell| form::parse_tags(cell).is_some())
}

fn role_in_influx1(header: &Header, column: usize, rows: &[Row]) -> Option<Role> {
    let has_tags_column = form::has_tags_column(&header.names);
    match column {
        0 => Some(Role::Metric),
        1 if has_tags_column => Some(Role::Tags),
        _ if header.names[column] == "host" => None,
        // GROUP BY has moved the tags to their own column, so what is left is fields.
        _ if has_tags_column && rows.iter().any(|row| !row.cell(1).is_empty()) => Some(Role::Undecided(TextIs::Field)),
        _ => None,
    }
}

fn role_in_influx2(header: &Header, column: usize, name: &str) -> Option<Role> {
    let is_flux = header.form == Form::Flux;
    let data_type = header.annotations.data_type(column);
    let is_in_group_key = header.annotations.is_in_group_key(column);
    // Beside `_value`, which has the fields, every other column is a tag.
    let has_value_column = position(&header.names, "_value").is_some();
    Some(match (name, data_type) {
        (_, Some(DataType::Measurement)) | ("_measurement", _) => Role::Metric,
        (_, Some(DataType::Tag)) => Role::Label,
        ("", _) | (_, Some(DataType::Ignored)) => Role::Skipped,
        ("result" | "table" | "_start" | "_stop" | "_time", _) if is_flux => Role::Skipped,
        ("_field", _) if has_value_column => Role::FieldName,
        ("_value", None) => Role::Mixed,
        ("_value", Some(_)) => Role::Typed,
        (_, Some(DataType::Time(_))) => Role::Skipped,
        _ if is_in_group_key == Some(true) => Role::Label,
        (_, None | Some(DataType::String)) if is_flux && has_value_column => Role::Label,
        (_, Some(DataType::String)) if is_flux && is_in_group_key.is_none() => Role::Label,
        (_, Some(_)) => Role::Typed,
        (_, None) if is_flux && is_in_group_key.is_none() => return None,
        (_, None) => Role::Undecided(TextIs::Field),
    })
}

/// Decides a column's role by the majority of its cells, so that a mistyped number costs only its row and does not turn
/// a field into a label.
pub fn decide<'a>(header: &Header, text_is: TextIs, cells: impl Iterator<Item = &'a str>) -> Role {
    let is_number = |cell: &str| number::readings(cell) != [None, None];
    let is_quantity =
        |cell| Quantity::parse(cell, is_from_grafana(header)).is_some_and(|found| is_number(found.number));
    let mut numbers = 0;
    let mut texts = 0;
    for cell in cells.filter(|cell| !number::is_missing(cell)) {
        let counts_as_number = match text_is {
            TextIs::Label => !is_code(cell) && (is_number(cell) || is_quantity(cell)),
            TextIs::Field => is_number(cell),
        };
        if counts_as_number {
            numbers += 1;
        } else {
            texts += 1;
        }
    }
    match text_is {
        _ if numbers + texts == 0 => Role::Undecided(text_is),
        _ if numbers >= texts => Role::Number,
        TextIs::Field => Role::Text,
        TextIs::Label => Role::Label,
    }
}

pub fn is_from_grafana(header: &Header) -> bool {
    header.form == Form::Plain && header.row.cell(0) == "Time"
}

/// Digits with a leading zero, such as `007`, identify something rather than measure it.
pub fn is_code(cell: &str) -> bool {
    cell.len() > 1 && cell.starts_with('0') && cell.bytes().all(|byte| byte.is_ascii_digit())
}
