//! Finds the columns that have a row's time between them, and joins their cells into one text.

use std::borrow::Cow;

use jiff::civil::Date;

use super::date::Moment;
use super::rows::Row;
use super::{Options, date, names};
use crate::model::excerpt;

/// The names that each kind of column may have, the likeliest first.
const WHOLE: &[&str] = &["timestamp", "datetime", "time", "ts", "unixtime", "epoch", "date", "day"];
const DATE: &[&str] = &["date", "day"];
const YEAR: &[&str] = &["year", "yr", "yyyy", "yy"];
const MONTH: &[&str] = &["month", "mon", "mo", "mm"];
const DAY: &[&str] = &["dayofmonth", "day", "dy", "dd", "date"];
const DAY_OF_YEAR: &[&str] = &["dayofyear", "doy", "yday", "julianday"];
const CLOCK: &[&str] = &[
    "time",
    "timeofday",
    "localtime",
    "starttime",
    "start",
    "from",
    "hhmm",
    "hour",
    "hr",
    "hh",
    "hourending",
    "he",
    "heure",
    "hora",
    "uhrzeit",
];
/// The end of an interval whose start is the time.
const END: &[&str] = &["endtime", "end", "to"];
const MINUTE: &[&str] = &["minute", "min", "mi", "mn", "mm"];
const SECOND: &[&str] = &["second", "sec", "ss"];
const MILLISECOND: &[&str] = &["millisecond", "msec"];
const ZONE: &[&str] = &["timezone", "tz", "tzcd", "offset"];
const HALF_OF_DAY: &[&str] = &["ampm"];
/// What a spreadsheet or a data frame may put after a date.
const MIDNIGHTS: [&str; 4] = [" 00:00:00", "T00:00:00", " 00:00", " 0:00"];

/// The number of the hour that starts at midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FirstHour {
    #[value(name = "0")]
    Zero,
    #[value(name = "1")]
    One,
}

#[derive(Debug)]
pub struct TimeColumns {
    date: DateColumns,
    clock: Option<Clock>,
    zone: Option<usize>,
    /// A column names the rows' zones in a way that cannot be used, such as `PST`.
    pub has_unknown_zone: bool,
}

#[derive(Debug)]
enum DateColumns {
    /// Without a clock, this column has the whole time.
    One(usize),
    Calendar {
        year: usize,
        month: usize,
        day: Option<usize>,
    },
    Ordinal {
        year: usize,
        day: usize,
    },
}

/// The columns with the time of day.
#[derive(Debug)]
struct Clock {
    /// It has `14:30`, or `1430`, or only the hour.
    hour: usize,
    /// How many digits a time such as `1430` has, once it is padded with zeros.
    packed_digits: Option<usize>,
    /// It has spans such as `14:00-15:00`, whose start counts.
    has_spans: bool,
    minute: Option<usize>,
    second: Option<usize>,
    millisecond: Option<usize>,
    half_of_day: Option<usize>,
    /// It is left out, because as a label it would make a series of each interval.
    end: Option<usize>,
    first_hour: Option<FirstHour>,
}

/// A column that has the time or a part of it, if the names show one.
pub fn find_by_name(names: &[String]) -> Option<usize> {
    names::find(names, WHOLE).or_else(|| DateColumns::find_parts(names).map(|date| date.columns()[0]))
}

impl TimeColumns {
    /// `time` is the column that a flag or [`find_by_name`] gave, and `rows` are the table's first.
    pub fn find(names: &[String], time: usize, rows: &[Row], options: &Options) -> Result<Self, String> {
        let mut columns = Self::find_date_and_clock(names, time, rows, options)?;
        let lacks_zone = |row: &Row| {
            let readings = date::readings(&columns.text(row).unwrap_or_default(), None);
            readings.iter().any(|reading| matches!(reading, Some(Moment::Local(_))))
        };
        let is_stated = |column| options.named_columns().any(|(_, name)| names::position(names, name) == Some(column));
        let zone = names::find(names, ZONE).filter(|&zone| !is_stated(zone));
        let Some(zone) = zone else { return Ok(columns) };
        let is_surely_zone = names::simplified(&names[zone]) != "offset" || names::mentions_utc(&names[zone]);
        let is_zone = |cell: &str| (is_surely_zone || !is_reading(cell)) && date::parse_zone(&zone_of(cell)).is_ok();
        columns.zone = rows.iter().any(|row| is_zone(row.cell(zone)) && lacks_zone(row)).then_some(zone);
        columns.has_unknown_zone = is_surely_zone && rows.iter().any(|row| !row.cell(zone).is_empty());
        Ok(columns)
    }

    fn find_date_and_clock(names: &[String], time: usize, rows: &[Row], options: &Options) -> Result<Self, String> {
        let alone = Self { date: DateColumns::One(time), clock: None, zone: None, has_unknown_zone: false };
        let mostly = |column: usize, holds: fn(&str) -> bool| {
            let cells = || rows.iter().map(|row| row.cell(column)).filter(|cell| !cell.is_empty());
            2 * cells().filter(|cell| holds(cell)).count() > cells().count()
        };
        let has_day_numbers = |parts: &DateColumns| match *parts {
            DateColumns::Calendar { day: Some(day), .. } => mostly(day, is_day_of_month),
            _ => true,
        };
        let date_column =
            DATE.iter().filter_map(|name| names::find(names, &[name])).find(|&date| mostly(date, is_date));
        let date = date_column.map(DateColumns::One).or_else(|| DateColumns::find_parts(names).filter(has_day_numbers));
        let Some(date) = date else {
            let is_only_a_day = names::simplified(&names[time]) == "day" && mostly(time, is_day_of_month);
            if is_only_a_day && options.time_column.is_none() {
                let day = excerpt(&names[time]);
                return Err(format!("column {day} needs a year and a month: add them, or give --time-column"));
            }
            return Ok(alone);
        };
        let mut taken = date.columns();
        taken.extend(options.named_columns().filter_map(|(_, name)| names::position(names, name)));
        let is_clock = |column: &usize| mostly(*column, is_time_of_day) && !taken.contains(column);
        let is_named_clock = CLOCK.contains(&names::simplified(&names[time]).as_str());
        let hour = if is_clock(&time) && (is_named_clock || mostly(time, |cell| cell.contains(':'))) {
            Some(time)
        } else if date.columns().contains(&time) {
            CLOCK.iter().filter_map(|name| names::find(names, &[name])).find(is_clock)
        } else if is_named_clock && rows.iter().any(|row| is_dotted_hour(row.cell(time))) {
            None
        } else {
            return Ok(alone);
        };
        let has_dotted_hours = |&column: &usize| rows.iter().any(|row| is_dotted_hour(row.cell(column)));
        if let Some(column) =
            names::find(names, CLOCK).filter(|column| !taken.contains(column)).filter(has_dotted_hours)
        {
            let name = excerpt(&names[column]);
            return Err(format!(
                "in column {name}, 10.30 could be 10:30 or 10:18: write its times with a colon, or give --field"
            ));
        }
        let could_be_clock = |column: &usize| is_clock(column) && mostly(*column, |cell| cell.contains(':'));
        if hour.is_none()
            && options.time_column.is_none()
            && let Some(column) = (0..names.len()).find(could_be_clock)
        {
            let name = excerpt(&names[column]);
            return Err(format!(
                "column {name} may be the time of day: name it with --time-column, or else with --field"
            ));
        }
        let clock = hour.map(|hour| Clock::new(names, hour, &taken, rows, options)).transpose()?;
        Ok(Self { date, clock, ..alone })
    }

    pub fn columns(&self) -> Vec<usize> {
        let mut columns = self.date.columns();
        columns.extend(self.zone);
        if let Some(Clock { hour, minute, second, millisecond, half_of_day, end, .. }) = self.clock {
            columns.extend([Some(hour), minute, second, millisecond, half_of_day, end].into_iter().flatten());
        }
        columns
    }

    /// The row's own time zone. It is empty if the row has none.
    pub fn zone<'r>(&self, row: &'r Row) -> Cow<'r, str> {
        zone_of(self.zone.map_or("", |zone| row.cell(zone)))
    }

    /// A row's time as one text. The error says why it could be two times.
    pub fn text<'r>(&self, row: &'r Row) -> Result<Cow<'r, str>, &'static str> {
        let date = self.date.text(row);
        let Some(clock) = &self.clock else { return Ok(date) };
        match clock.text(row) {
            Ok(time_of_day) => Ok(format!("{} {time_of_day}", without_midnight(&date)).trim().to_owned().into()),
            // A row of totals has no date, so its hour raises no question.
            Err(_) if date::readings(&date, None) == [None; 3] => Ok(date),
            Err(cause) => Err(cause),
        }
    }
}

impl DateColumns {
    fn find_parts(names: &[String]) -> Option<Self> {
        let year = names::find(names, YEAR)?;
        let day = names::find(names, DAY);
        match (names::find(names, MONTH), names::find(names, DAY_OF_YEAR)) {
            (Some(month), day_of_year) if day.is_some() || day_of_year.is_none() => {
                Some(Self::Calendar { year, month, day })
            }
            (_, day_of_year) => Some(Self::Ordinal { year, day: day_of_year? }),
        }
    }

    fn columns(&self) -> Vec<usize> {
        match *self {
            Self::One(date) => vec![date],
            Self::Calendar { year, month, day } => [year, month].into_iter().chain(day).collect(),
            Self::Ordinal { year, day } => vec![year, day],
        }
    }

    fn text<'r>(&self, row: &'r Row) -> Cow<'r, str> {
        let part = |column| whole(row.cell(column));
        match *self {
            Self::One(date) => row.cell(date).into(),
            Self::Calendar { year, month, day } => {
                format!("{}-{}-{}", full_year(part(year)), part(month), day.map_or("1", part)).into()
            }
            Self::Ordinal { year, day } => {
                let text = format!("{} day {}", full_year(part(year)), part(day));
                Date::strptime("%Y day %j", &text).map_or(text, |date| date.to_string()).into()
            }
        }
    }
}

impl Clock {
    fn new(names: &[String], hour: usize, taken: &[usize], rows: &[Row], options: &Options) -> Result<Self, String> {
        let has_spans = has_spans(rows.iter().map(|row| row.cell(hour)));
        let all_cells = || rows.iter().map(|row| clock_cell(row.cell(hour), has_spans));
        let cells = || all_cells().filter(|cell| is_digits(cell));
        let named_digits = if names::simplified(&names[hour]) == "hhmm" { 4 } else { 0 };
        let longest = cells().map(|cell| cell.len().max(named_digits)).max().unwrap_or(0);
        let packed_digits = (longest > 2).then_some(longest.next_multiple_of(2));
        let has_sixty = |cell: &str| cell.bytes().rev().skip(1).step_by(2).any(|tens| tens >= b'6');
        if packed_digits.is_some() && cells().any(has_sixty) {
            return Err(format!(
                "column {} is no time of day: name it with --field, and the date with --time-column",
                excerpt(&names[hour])
            ));
        }

        // Beside a maximum, `min` is the minimum.
        let has_maximum = names::find(names, &["max", "maximum"]).is_some();
        let find = |wanted: &[&str]| {
            let is_named = |column: &usize| {
                let name = names::simplified(&names[*column]);
                wanted.contains(&name.as_str()) && !(has_maximum && name == "min")
            };
            (0..names.len()).filter(|column| !taken.contains(column)).find(is_named)
        };
        let has_only_hours = (1..=2).contains(&longest);
        let minute = find(MINUTE).filter(|_| has_only_hours);
        let has_average = names::find(names, &["avg", "mean", "average"]).is_some();
        if has_average && minute.is_some_and(|minute| names::simplified(&names[minute]) == "min") {
            return Err("column min could be the minute or a minimum: rename it to minute, or give --field".into());
        }
        let ends_after =
            |parts| all_cells().all(|cell| cell.split(':').count() == parts && cell.split(':').all(is_digits));
        let second = find(SECOND).filter(|_| minute.is_some() || ends_after(2));
        let millisecond = find(MILLISECOND).filter(|_| second.is_some() || ends_after(3));
        let half_of_day = find(HALF_OF_DAY);
        let end = find(END).filter(|&end| rows.iter().any(|row| row.cell(end).contains(':')));
        let has_zero = cells().any(|cell| cell.parse() == Ok(0));
        let first_hour = options.first_hour.or(has_zero.then_some(FirstHour::Zero));
        Ok(Self { hour, packed_digits, has_spans, minute, second, millisecond, half_of_day, end, first_hour })
    }

    fn text(&self, row: &Row) -> Result<String, &'static str> {
        let cell = clock_cell(row.cell(self.hour), self.has_spans);
        let (digits, rest) = cell.split_at(cell.find(|c: char| !c.is_ascii_digit()).unwrap_or(cell.len()));
        let part = |column: Option<usize>| column.map_or("0", |column| whole(row.cell(column)));
        let mut text = match (self.packed_digits, digits.parse::<i32>()) {
            _ if rest.starts_with(':') => cell.to_owned(),
            (_, Err(_)) => format!("at hour {cell}"),
            (Some(4), Ok(packed)) => format!("{}:{:02}{rest}", packed / 100, packed % 100),
            (Some(_), Ok(packed)) => format!("{}:{:02}:{:02}{rest}", packed / 10_000, packed / 100 % 100, packed % 100),
            (None, Ok(hour)) if !rest.is_empty() => format!("{hour}:00 {rest}"),
            (None, Ok(hour)) => format!("{}:{:0>2}", self.hour_on_the_clock(hour)?, part(self.minute)),
        };
        if self.second.is_some() {
            let second = part(self.second);
            let has_one_digit = second.find(['.', ',']).unwrap_or(second.len()) == 1;
            text += &format!(":{}{second}", if has_one_digit { "0" } else { "" });
        }
        if self.millisecond.is_some() {
            text += &format!(".{:0>3}", part(self.millisecond));
        }
        if let Some(half_of_day) = self.half_of_day {
            text += &format!(" {}", row.cell(half_of_day));
        }
        Ok(text)
    }

    fn hour_on_the_clock(&self, number: i32) -> Result<i32, &'static str> {
        match self.first_hour {
            Some(FirstHour::One) => Ok(number - 1),
            None if number == 24 => {
                Err("the hours run to 24: give --first-hour 1 if hour 1 is 00:00, or --first-hour 0 if it is 01:00")
            }
            _ => Ok(number),
        }
    }
}

fn clock_cell(cell: &str, has_spans: bool) -> &str {
    split_span(cell).filter(|_| has_spans).map_or(whole(cell), |(start, _)| start)
}

fn split_span(cell: &str) -> Option<(&str, &str)> {
    cell.split_once(['-', '\u{2013}']).map(|(start, end)| (start.trim(), end.trim()))
}

/// `14:00-15:00` could also be a time with its offset. It is a span if each row's ends within the next hour.
fn has_spans<'c>(cells: impl Iterator<Item = &'c str>) -> bool {
    let hour = |time: &str| time.split(':').next()?.parse::<u8>().ok();
    let is_short = |(start, end)| Some((hour(end)? % 24 + 24 - hour(start)? % 24) % 24 <= 1);
    let mut spans = cells.filter_map(split_span).peekable();
    spans.peek().is_some() && spans.all(|span| is_short(span) == Some(true))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A data frame writes whole numbers as `12.0`.
fn whole(cell: &str) -> &str {
    cell.strip_suffix(".0").filter(|digits| is_digits(digits)).unwrap_or(cell)
}

fn full_year(year: &str) -> Cow<'_, str> {
    match year.len() {
        2 if year < "70" => format!("20{year}").into(),
        2 => format!("19{year}").into(),
        _ => year.into(),
    }
}

fn without_midnight(date: &str) -> &str {
    MIDNIGHTS.iter().find_map(|midnight| date.strip_suffix(midnight)).unwrap_or(date)
}

/// A plain number such as `-1200` in a column named `offset` is more likely a reading.
fn is_reading(cell: &str) -> bool {
    cell.parse::<f64>().is_ok() && !cell.starts_with('+') && !cell.starts_with("-0")
}

/// Gives an offset in whole hours its sign.
fn zone_of(cell: &str) -> Cow<'_, str> {
    match whole(cell).parse::<u8>() {
        Ok(hours @ 0..=14) => format!("+{hours}").into(),
        _ => cell.into(),
    }
}

/// Whether a cell is like `10.30` or `0.5`.
fn is_dotted_hour(cell: &str) -> bool {
    let is_short = |part: &str| is_digits(part) && part.len() <= 2;
    whole(cell).split_once('.').is_some_and(|(hour, rest)| is_short(hour) && is_short(rest))
}

/// Whether a cell looks like a date without a time. As a number, that is `20240613` or a spreadsheet's day.
fn is_date(cell: &str) -> bool {
    if cell.parse::<f64>().is_ok() {
        return is_digits(cell) && matches!(cell.len(), 5 | 8);
    }
    cell.contains(|c: char| c.is_ascii_digit()) && !without_midnight(cell).contains(':')
}

fn is_day_of_month(cell: &str) -> bool {
    whole(cell).len() <= 2
}

/// Whether a cell looks like `14:30`, `1430`, `14`, `14-15` or `2 PM`.
fn is_time_of_day(cell: &str) -> bool {
    let is_span = split_span(cell).is_some_and(|(start, end)| start.len() <= 2 && is_digits(end));
    let number = clock_cell(cell, is_span).trim_end_matches(['a', 'p', 'm', 'A', 'P', 'M', '.', ' ']);
    cell.find(':').is_some_and(|colon| colon <= 2) || (is_digits(number) && number.len() <= 6)
}
