//! What each column holds.

use super::header::{Header, position, simplified};
use super::rows::Row;
use super::{Options, number};
use crate::model::excerpt;

const METRIC_NAMES: [&str; 3] = ["metric", "measurement", "name"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Time,
    Metric,
    Label,
    /// A field of numbers or booleans.
    Number,
    /// A field of strings.
    Text,
    /// It has no name, as the row numbers from a data frame have none.
    Ignored,
    /// It has been empty so far. Its first value decides.
    Undecided {
        is_field: bool,
    },
}

pub fn roles(header: &Header, rows: &[Row], options: &Options) -> Result<Vec<Role>, String> {
    let names = &header.row.cells;
    let mut sorted = Vec::from_iter(names.iter().filter(|name| !name.is_empty()));
    sorted.sort_unstable();
    if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("line {}: two columns are named {}: rename one", header.row.line, excerpt(pair[0])));
    }

    let mut roles = vec![None; names.len()];
    [Some(header.time), header.date].into_iter().flatten().for_each(|column| roles[column] = Some(Role::Time));
    let labels = options.labels.iter().map(|name| ("--label", name, Role::Label));
    let fields = options.fields.iter().map(|name| ("--field", name, Role::Undecided { is_field: true }));
    for (flag, name, role) in labels.chain(fields) {
        let known = || excerpt(&names.join(", "));
        let column =
            position(names, name).ok_or_else(|| format!("{flag} {} is not one of {}", excerpt(name), known()))?;
        if *roles[column].get_or_insert(role) != role {
            return Err(format!("{flag} {} names a column that has another use", excerpt(name)));
        }
    }
    let free =
        |wanted: &str| (0..names.len()).find(|&column| roles[column].is_none() && simplified(&names[column]) == wanted);
    let (metric, host) = (METRIC_NAMES.into_iter().find_map(free).filter(|_| options.metric.is_none()), free("host"));

    let role = |column: usize| match roles[column] {
        None if Some(column) == metric => Role::Metric,
        None if Some(column) == host => Role::Label,
        None if names[column].is_empty() => Role::Ignored,
        None => decide(false, rows.iter().map(|row| row.cell(column))),
        Some(Role::Undecided { is_field }) => decide(is_field, rows.iter().map(|row| row.cell(column))),
        Some(role) => role,
    };
    Ok((0..names.len()).map(role).collect())
}

/// By the majority, so that a mistyped number costs its row and does not turn a field into a label.
pub fn decide<'a>(is_field: bool, cells: impl Iterator<Item = &'a str>) -> Role {
    let (mut numbers, mut texts) = (0, 0);
    for cell in cells.filter(|cell| !number::is_missing(cell)) {
        let is_code =
            !is_field && cell.len() > 1 && cell.starts_with('0') && cell.bytes().all(|byte| byte.is_ascii_digit());
        *(if !is_code && number::readings(cell) != [None, None] { &mut numbers } else { &mut texts }) += 1;
    }
    match (numbers, texts) {
        (0, 0) => Role::Undecided { is_field },
        _ if numbers >= texts => Role::Number,
        _ if is_field => Role::Text,
        _ => Role::Label,
    }
}
