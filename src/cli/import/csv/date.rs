//! Parses times as people and spreadsheets write them.

use std::sync::LazyLock;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use crate::model::time::{self, Unit};

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
/// The years 1970 to 2118 as a spreadsheet's day numbers. As Unix times, they would all fall on the first day of 1970.
const SERIAL_DAYS: std::ops::Range<f64> = 25_569.0..80_000.0;

/// The time of day at the end of a cell. Its groups are the hour, the minute, the second, the fraction, the A or P of
/// AM or PM, a name for UTC, and an offset.
static CLOCK: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let clock = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]+))?)?";
    Regex::new(&format!(r"(?i)[T\s]{clock}\s*(?:([ap])\.?m\.?)?\s*(Z|UTC|GMT)?\s*([+-][0-9:]+)?(?: UTC)?$")).ok()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// Nanoseconds since the epoch.
    Exact(i64),
    /// A date and time that still need a zone.
    Local(DateTime),
}

pub fn parse_zone(text: &str) -> Result<TimeZone, String> {
    if let Some(offset) = parse_offset(text) {
        return Ok(TimeZone::fixed(offset));
    }
    let zone = match text {
        "local" => TimeZone::try_system(),
        "UTC" | "utc" | "Z" => Ok(TimeZone::UTC),
        _ => TimeZone::get(text),
    };
    zone.map_err(|_| "give UTC, an offset such as +02:00, local, or a name in this machine's tzdata".into())
}

/// Parses `+02:00`, `+0200` or `+2`.
fn parse_offset(text: &str) -> Option<Offset> {
    let digits = text.strip_prefix(['+', '-'])?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let hours: u8 = hours.parse().ok()?;
    let minutes: u8 = minutes.parse().ok()?;
    if minutes >= 60 {
        return None;
    }
    let seconds = (i32::from(hours) * 60 + i32::from(minutes)) * 60;
    Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok()
}

/// What each [`DateOrder`] makes of a cell.
pub fn readings(cell: &str, precision: Option<Unit>) -> [Option<Moment>; 3] {
    let is_number = cell.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte));
    if is_number && let Some(moment) = parse_number(cell, precision) {
        return [Some(moment); 3];
    }
    if let Ok(instant) = cell.parse::<Timestamp>() {
        return [exact(instant); 3];
    }
    let Some((date, time_of_day, offset)) = split_off_clock(cell) else { return [None; 3] };
    // A date that is a number may have a time of day from another column.
    let numbered = parse_compact(date).or_else(|| parse_serial_day(date)).map(|midnight| [Some(midnight.date()); 3]);
    numbered.unwrap_or_else(|| date_readings(date)).map(|date| {
        let local = DateTime::from(date?).checked_add(time_of_day).ok()?;
        match offset {
            Some(offset) => exact(offset.to_timestamp(local).ok()?),
            None => Some(Moment::Local(local)),
        }
    })
}

fn exact(instant: Timestamp) -> Option<Moment> {
    instant.as_nanosecond().try_into().ok().map(Moment::Exact)
}

/// Parses a time that is one number: a date without separators, a spreadsheet's day number, or Unix time.
fn parse_number(cell: &str, precision: Option<Unit>) -> Option<Moment> {
    let groups = Vec::from_iter(cell.split([',', '.']));
    let has_thousands_marks = groups.len() > 3
        && groups[1..].iter().all(|group| group.len() == 3)
        && !(cell.contains(',') && cell.contains('.'));
    let number = if has_thousands_marks { groups.concat() } else { cell.replace(',', ".") };
    // `--precision` says that numbers are Unix times.
    if precision.is_none()
        && let Some(local) = parse_compact(&number).or_else(|| parse_serial_day(&number))
    {
        return Some(Moment::Local(local));
    }
    time::parse(&number, precision).ok().map(Moment::Exact)
}

/// Parses `20240613`, `202406131430` or `20240613143000`.
fn parse_compact(number: &str) -> Option<DateTime> {
    if !number.starts_with("19") && !number.starts_with("20") {
        return None;
    }
    match number.len() {
        8 => Date::strptime("%Y%m%d", number).ok().map(DateTime::from),
        12 => DateTime::strptime("%Y%m%d%H%M", number).ok(),
        14 => DateTime::strptime("%Y%m%d%H%M%S", number).ok(),
        _ => None,
    }
}

/// Parses a spreadsheet's day number, whose fraction is the time of day.
fn parse_serial_day(number: &str) -> Option<DateTime> {
    let days: f64 = number.parse().ok()?;
    if !SERIAL_DAYS.contains(&days) {
        return None;
    }
    let seconds = ((days - SERIAL_DAYS.start) * 86_400.0).round() as i64;
    let epoch = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
    epoch.checked_add(SignedDuration::from_secs(seconds)).ok()
}

/// Splits a cell into the text of its date, its time of day and its offset. A date alone is at midnight.
fn split_off_clock(cell: &str) -> Option<(&str, SignedDuration, Option<Offset>)> {
    let Some(found) = CLOCK.as_ref()?.captures(cell) else { return Some((cell, SignedDuration::ZERO, None)) };
    let groups = [1, 2, 3, 4, 5, 6, 7].map(|index| found.get(index).map(|group| group.as_str()));
    let [hour, minute, second, fraction, half_of_day, utc_name, offset] = groups;

    let number = |digits: Option<&str>| digits.and_then(|digits| digits.parse::<i8>().ok()).unwrap_or(0);
    let hour = match half_of_day {
        Some(half) => to_24_hours(number(hour), half)?,
        None => number(hour),
    };
    // The fraction is padded or cut to nine digits.
    let nanos = format!("{:0<9.9}", fraction.unwrap_or_default()).parse().ok()?;
    let time_of_day = match (hour, number(minute), number(second), nanos) {
        (24, 0, 0, 0) => SignedDuration::from_hours(24),
        (hour, minute, second, nanos) => Time::new(hour, minute, second, nanos).ok()?.duration_since(Time::midnight()),
    };
    let offset = match offset {
        Some(text) => Some(parse_offset(text)?),
        None => utc_name.map(|_| Offset::UTC),
    };
    let date = &cell[..found.get(0)?.start()];
    Some((date, time_of_day, offset))
}

/// `half_of_day` is the first letter of AM or PM.
fn to_24_hours(hour: i8, half_of_day: &str) -> Option<i8> {
    if !(1..=12).contains(&hour) {
        return None;
    }
    let start = if half_of_day.eq_ignore_ascii_case("p") { 12 } else { 0 };
    Some(start + hour % 12)
}

/// What each [`DateOrder`] makes of a date.
fn date_readings(text: &str) -> [Option<Date>; 3] {
    let text = text.to_lowercase();
    let is_filler = |word: &str| ["", "at", "of"].contains(&word) || find_name(WEEKDAYS, word).is_some();
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !is_filler(word));
    // A fourth word is enough to show that there are too many.
    let words = Vec::from_iter(words.take(4));
    let [first, second, third] = words[..] else { return [None; 3] };
    let dmy = parse_date(third, second, first);
    let mdy = parse_date(third, first, second);
    let ymd = parse_date(first, second, third);

    // A month's name or a leading year of four digits leaves one reading. Every order is given it, so that such a date
    // says nothing about the order of the file's other dates.
    if find_name(MONTHS, first).is_some() {
        [mdy; 3]
    } else if first.len() == 4 && ymd.is_some() {
        [ymd; 3]
    } else if find_name(MONTHS, second).is_some() {
        [dmy; 3]
    } else if text.contains('.') && dmy.is_some() {
        // Dates with dots have the day first.
        [dmy, None, None]
    } else if text.contains('/') && (dmy.is_some() || mdy.is_some()) {
        // Dates with slashes seldom start with a year of two digits.
        [dmy, mdy, None]
    } else {
        [dmy, mdy, ymd]
    }
}

fn parse_date(year: &str, month: &str, day: &str) -> Option<Date> {
    let year = match (year.len(), year.parse::<i16>().ok()?) {
        (4, year) => year,
        (2, year) if year < 70 => 2000 + year,
        (2, year) => 1900 + year,
        _ => return None,
    };
    let month = match find_name(MONTHS, month) {
        Some(index) => index as i8 + 1,
        None => month.parse().ok()?,
    };
    let day = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending)).unwrap_or(day);
    Date::new(year, month, day.parse().ok()?).ok()
}

/// Finds `word` among `names`. It may be shortened to as few as three letters.
fn find_name(names: &str, word: &str) -> Option<usize> {
    names.split(' ').position(|name| word.len() >= 3 && name.starts_with(word))
}
