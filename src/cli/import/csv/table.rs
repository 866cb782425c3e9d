//! Turns rows into points.

use std::borrow::Cow;
use std::collections::HashMap;

use jiff::tz::TimeZone;

use super::columns::{self, Role};
use super::convention::{Convention, Unclear};
use super::date::{self, Moment};
use super::header::Header;
use super::rows::Row;
use super::{Options, number};
use crate::model::time::Unit;
use crate::model::{Batch, Invalid, Label, Refusal, Value, excerpt};

pub enum Fault {
    /// It costs its row.
    Refused(Refusal),
    /// Only a flag can settle it.
    Ambiguous(String),
    /// It has a time and no value, as a gap in a recording does.
    Gap,
}

impl From<Invalid> for Fault {
    fn from(invalid: Invalid) -> Self {
        if invalid == Invalid::NoField { Self::Gap } else { Self::Refused(invalid.at(0)) }
    }
}

fn refused(cause: impl Into<String>) -> Fault {
    Fault::Refused(Refusal::malformed(0, cause))
}

pub struct Table<'a> {
    header: &'a Header,
    roles: Vec<Role>,
    /// Unless a column has it.
    metric: Option<&'a str>,
    precision: Option<Unit>,
    decimals: Convention<2>,
    orders: Convention<3>,
    zone: Option<TimeZone>,
    machine_zone: TimeZone,
    assumed_utc: bool,
}

impl<'a> Table<'a> {
    /// Fails, before anything is stored, if the first `rows` cannot be read without a guess.
    pub fn study(
        header: &'a Header,
        rows: &[Row],
        file_name: Option<&'a str>,
        options: &'a Options,
        precision: Option<Unit>,
    ) -> Result<Self, String> {
        let roles = columns::roles(header, rows, options)?;
        if !roles.iter().any(|role| matches!(role, Role::Number | Role::Text | Role::Undecided { .. })) {
            return Err("no column holds numbers: name those to store as text with --field".into());
        }
        let metric = match (roles.contains(&Role::Metric), options.metric.as_deref().or(file_name)) {
            (true, _) => None,
            (false, None) => return Err("no column is named metric: give --metric".into()),
            (false, metric) => metric,
        };
        let mut table = Self {
            header,
            roles,
            metric,
            precision,
            decimals: Convention::new(options.decimal.map(|decimal| decimal as usize)),
            orders: Convention::new(options.date_order.map(|order| order as usize)),
            zone: options.timezone.clone().or(header.is_utc().then_some(TimeZone::UTC)),
            machine_zone: TimeZone::try_system().unwrap_or(TimeZone::UTC),
            assumed_utc: false,
        };
        for row in rows.iter().filter(|row| row.cells.len() <= header.row.cells.len()) {
            table.orders.learn(&date::readings(&table.time_text(row), precision));
            for (cell, _) in row.cells.iter().zip(&table.roles).filter(|(_, role)| **role == Role::Number) {
                table.decimals.learn(&number::readings(cell));
            }
        }
        table.rehearse(rows, options.labels.is_empty() && options.fields.is_empty())?;
        Ok(table)
    }

    /// If the columns' roles are a guess, rows that would overwrite each other show that it is a bad one.
    fn rehearse(&mut self, rows: &[Row], guessed: bool) -> Result<(), String> {
        let mut seen = HashMap::new();
        for row in rows {
            let mut batch = Batch::default();
            if let Err(Fault::Ambiguous(cause)) = self.add(row, &mut batch) {
                return Err(format!("line {}: {cause}", row.line));
            }
            let Some(point) = batch.rows().first().filter(|_| guessed) else { continue };
            let Some(earlier) = seen.insert((point.id, point.time), row) else { continue };
            let differs = |&column: &usize| {
                let cells = [earlier.cell(column), row.cell(column)];
                self.roles[column] == Role::Number && cells[0] != cells[1] && !cells.into_iter().any(number::is_missing)
            };
            if let Some(column) = (0..self.roles.len()).find(differs) {
                return Err(format!(
                    "lines {} and {} have the same time and labels, and differ in {}: if a column tells them apart, \
                     name it with --label; to keep the later row, name that one with --field",
                    earlier.line,
                    row.line,
                    excerpt(self.header.row.cell(column)),
                ));
            }
        }
        Ok(())
    }

    pub fn add(&mut self, row: &Row, batch: &mut Batch) -> Result<(), Fault> {
        self.read(row, batch).map_err(|mut fault| {
            if let (Fault::Refused(refusal), 2..) = (&mut fault, row.lines) {
                refusal.cause += &format!("; a quote makes one row of {} lines", row.lines);
            }
            fault
        })
    }

    fn read(&mut self, row: &Row, batch: &mut Batch) -> Result<(), Fault> {
        let names = &self.header.row.cells;
        row.fault.map_or(Ok(()), |fault| Err(refused(fault)))?;
        if row.cells.len() > names.len() {
            return Err(refused(format!("it has {} cells, and the header {}", row.cells.len(), names.len())));
        }
        let time = self.time(row)?;
        let (mut draft, mut metric, mut labels) = (batch.draft(), self.metric, Vec::<Label>::new());
        for (column, (name, cell)) in names.iter().zip(&row.cells).enumerate().filter(|(_, (_, cell))| !cell.is_empty())
        {
            if let Role::Undecided { is_field } = self.roles[column] {
                self.roles[column] = columns::decide(is_field, [cell.as_str()].into_iter());
            }
            match self.roles[column] {
                Role::Metric => metric = Some(cell),
                Role::Label => labels.push((name.into(), cell.into())),
                Role::Text => draft.field(name, &Value::Str(cell.into()))?,
                Role::Number if !number::is_missing(cell) => draft.field(name, &self.number(name, cell)?)?,
                _ => {}
            }
        }
        draft.series(metric.unwrap_or_default(), &mut labels)?;
        Ok(draft.finish(Some(time), row.line)?)
    }

    fn number(&mut self, name: &str, cell: &str) -> Result<Value<'static>, Fault> {
        let (readings, place) = (number::readings(cell), || format!("{} in column {}", excerpt(cell), excerpt(name)));
        // Where the comma is the decimal mark, the delimiter is a semicolon.
        let favours_point = self.header.dialect.delimiter != b';' && !cell.contains(',') && !self.decimals.is_mixed();
        match (self.decimals.read(&readings), readings) {
            (Ok(value), _) => Ok(value),
            (Err(Unclear::Ambiguous), [Some(by_point), _]) if favours_point => Ok(by_point),
            (Err(Unclear::Ambiguous), _) => Err(Fault::Ambiguous(format!(
                "{} could be two numbers: give --decimal point or --decimal comma",
                place()
            ))),
            (Err(Unclear::Foreign), _) => Err(refused(format!("{} does not fit the file's decimal mark", place()))),
            (Err(Unclear::Unreadable), _) => Err(refused(format!("{} is not a number", place()))),
        }
    }

    fn time_text<'r>(&self, row: &'r Row) -> Cow<'r, str> {
        let time = row.cell(self.header.time);
        self.header.date.map_or(time.into(), |date| format!("{} {time}", row.cell(date)).into())
    }

    fn time(&mut self, row: &Row) -> Result<i64, Fault> {
        let text = self.time_text(row);
        if text.is_empty() {
            return Err(refused("its time is empty"));
        }
        let about = |what: &str| format!("time {} {what}", excerpt(&text));
        let local = match self.orders.read(&date::readings(&text, self.precision)) {
            Ok(Moment::Exact(time)) => return Ok(time),
            Ok(Moment::Local(local)) => local,
            Err(Unclear::Ambiguous) => {
                return Err(Fault::Ambiguous(about("could be two dates: give --date-order dmy, mdy or ymd")));
            }
            Err(Unclear::Foreign) => return Err(refused(about("does not fit the file's order of day and month"))),
            Err(Unclear::Unreadable) if text.contains("E+") || text.contains("e+") => {
                return Err(refused(about("has been rounded by a spreadsheet: save the column with all its digits")));
            }
            Err(Unclear::Unreadable) => return Err(refused(about("is neither Unix time nor a date that can be read"))),
        };
        let instant = |zone: &TimeZone| zone.to_ambiguous_timestamp(local).unambiguous().ok();
        let instant = match &self.zone {
            Some(zone) => instant(zone),
            // The two likely meanings agree.
            None if instant(&self.machine_zone) == instant(&TimeZone::UTC) => {
                self.assumed_utc = true;
                instant(&TimeZone::UTC)
            }
            None => return Err(Fault::Ambiguous(about("has no zone: give --timezone UTC, local or a zone's name"))),
        };
        let instant = instant.ok_or_else(|| refused(about("is skipped or repeated when the clocks change")))?;
        instant.as_nanosecond().try_into().map_err(|_| refused(about("is outside the years 1678 to 2261")))
    }

    /// The choices that were made.
    pub fn notes(&self) -> Vec<String> {
        let list = |wanted: &[Role]| {
            let names = self.header.row.cells.iter().zip(&self.roles).filter(|(_, role)| wanted.contains(role));
            Some(Vec::from_iter(names.map(|(name, _)| excerpt(name))).join(", ")).filter(|list| !list.is_empty())
        };
        let metric = self.metric.map_or_else(|| format!("from {}", list(&[Role::Metric]).unwrap_or_default()), excerpt);
        let [labels, fields] =
            [&[Role::Label][..], &[Role::Number, Role::Text]].map(|roles| list(roles).unwrap_or("none".into()));
        let mut notes = vec![format!("metric {metric}; labels {labels}; fields {fields}")];
        notes.extend(self.roles.contains(&Role::Ignored).then(|| "columns without a name were left out".into()));
        notes.extend(self.assumed_utc.then(|| "times without a zone were read as UTC: see --timezone".into()));
        notes
    }
}
