//! Reads numbers and times by the conventions of one table.

use jiff::tz::TimeZone;

use super::Options;
use super::convention::{Convention, Unclear};
use super::date::{self, DateOrder, Moment};
use super::number::Readings;
use crate::model::time::Unit;
use crate::model::{Value, excerpt};

/// What is wrong with a cell, as the end of a sentence about it.
pub enum CellError {
    /// The row is refused, and the import goes on.
    Wrong(String),
    /// The cell has two readings, and only a flag can decide between them.
    Ambiguous(String),
}

impl CellError {
    pub fn wrong(cause: &str) -> Self {
        Self::Wrong(cause.into())
    }

    /// Starts the sentence.
    pub fn about(self, subject: &str) -> Self {
        match self {
            Self::Wrong(cause) => Self::Wrong(format!("{subject} {cause}")),
            Self::Ambiguous(cause) => Self::Ambiguous(format!("{subject} {cause}")),
        }
    }
}

pub struct NumberReader {
    decimal_mark: Convention<2>,
    delimiter: u8,
}

impl NumberReader {
    pub fn new(delimiter: u8, options: &Options) -> Self {
        Self { decimal_mark: Convention::new(options.decimal.map(|decimal| decimal as usize)), delimiter }
    }

    pub fn learn(&mut self, readings: &Readings) {
        self.decimal_mark.learn(readings);
    }

    /// Chooses among the `readings` of `text`.
    pub fn read(&mut self, text: &str, readings: Readings) -> Result<Value<'static>, CellError> {
        let unclear = match self.decimal_mark.read(&readings) {
            Ok(value) => return Ok(value),
            Err(unclear) => unclear,
        };
        // Files with a decimal comma are delimited by semicolons. In any other, a lone point is a decimal point.
        let favours_point = self.delimiter != b';' && !text.contains(',') && !self.decimal_mark.is_mixed();
        let [with_point, _] = readings;
        match (unclear, with_point) {
            (Unclear::Ambiguous, Some(value)) if favours_point => Ok(value),
            (Unclear::Ambiguous, _) => {
                Err(CellError::Ambiguous("could be two numbers: give --decimal point or --decimal comma".into()))
            }
            (Unclear::Inconsistent, _) => Err(CellError::wrong("does not fit the file's decimal mark")),
            (Unclear::Unreadable, _) => Err(CellError::wrong("is not a number")),
        }
    }
}

pub struct TimeReader {
    precision: Option<Unit>,
    date_order: Convention<3>,
    zone: Option<TimeZone>,
    machine_zone: TimeZone,
    pub assumed_utc: bool,
    /// The file names a zone that cannot be used, so UTC is no safe guess.
    pub has_unknown_zone: bool,
}

impl TimeReader {
    pub fn new(precision: Option<Unit>, date_order: Option<DateOrder>, zone: Option<TimeZone>) -> Self {
        Self {
            precision,
            date_order: Convention::new(date_order.map(|order| order as usize)),
            zone,
            machine_zone: TimeZone::try_system().unwrap_or(TimeZone::UTC),
            assumed_utc: false,
            has_unknown_zone: false,
        }
    }

    pub fn learn(&mut self, text: &str) {
        self.date_order.learn(&date::readings(text, self.precision));
    }

    /// `own_zone` is the zone that the row gives in another column, or is empty.
    pub fn read(&mut self, text: &str, own_zone: &str) -> Result<i64, CellError> {
        if text.is_empty() {
            return Err(CellError::wrong("its time is empty"));
        }
        self.read_text(text, own_zone).map_err(|error| error.about(&format!("time {}", excerpt(text))))
    }

    fn read_text(&mut self, text: &str, own_zone: &str) -> Result<i64, CellError> {
        let local = match self.date_order.read(&date::readings(text, self.precision)) {
            Ok(Moment::Exact(time)) => return Ok(time),
            Ok(Moment::Local(local)) => local,
            Err(Unclear::Ambiguous) => {
                return Err(CellError::Ambiguous("could be two dates: give --date-order dmy, mdy or ymd".into()));
            }
            Err(Unclear::Inconsistent) => {
                return Err(CellError::wrong("does not fit the file's order of day and month"));
            }
            Err(Unclear::Unreadable) if text.contains("E+") || text.contains("e+") => {
                return Err(CellError::wrong("has been rounded by a spreadsheet: save the column with all its digits"));
            }
            Err(Unclear::Unreadable) => {
                return Err(CellError::wrong("is neither Unix time nor a date that can be read"));
            }
        };
        let instant_in = |zone: &TimeZone| zone.to_ambiguous_timestamp(local).unambiguous().ok();
        let instant = match &self.zone {
            _ if !own_zone.is_empty() => {
                let unknown = |_| CellError::Wrong(format!("has the unknown zone {}", excerpt(own_zone)));
                instant_in(&date::parse_zone(own_zone).map_err(unknown)?)
            }
            Some(zone) => instant_in(zone),
            None if self.has_unknown_zone => {
                let cause =
                    "is in a zone that the file does not name clearly: give --timezone with a name or an offset";
                return Err(CellError::Ambiguous(cause.into()));
            }
            // A time without a zone is most likely in UTC or in this machine's zone. If those agree, it is no guess.
            None if instant_in(&self.machine_zone) == instant_in(&TimeZone::UTC) => {
                self.assumed_utc = true;
                instant_in(&TimeZone::UTC)
            }
            None => {
                return Err(CellError::Ambiguous("has no zone: give --timezone UTC, local or a zone's name".into()));
            }
        };
        let instant = instant.ok_or_else(|| CellError::wrong("is skipped or repeated when the clocks change"))?;
        instant.as_nanosecond().try_into().map_err(|_| CellError::wrong("is outside the years 1678 to 2261"))
    }
}
