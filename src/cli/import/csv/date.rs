//! Times as people and spreadsheets write them.

use std::sync::LazyLock;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use crate::model::time::{self, Unit};

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
/// As spreadsheets count them, the days from 1970 to 2118. As Unix time, these would all be the first day of 1970.
const SERIAL_DAYS: std::ops::Range<f64> = 25_569.0..80_000.0;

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
    /// It still needs a zone.
    Local(DateTime),
}

pub fn zone(text: &str) -> Result<TimeZone, String> {
    match (text, offset(text)) {
        (_, Some(offset)) => Ok(TimeZone::fixed(offset)),
        ("local", _) => TimeZone::try_system(),
        ("UTC" | "utc" | "Z", _) => Ok(TimeZone::UTC),
        _ => TimeZone::get(text),
    }
    .map_err(|_| "give UTC, an offset such as +02:00, local, or a name in this machine's tzdata".into())
}

fn offset(text: &str) -> Option<Offset> {
    let digits = text.strip_prefix(['+', '-'])?;
    let (hours, minutes) =
        digits.split_once(':').or(digits.split_at_checked(2).filter(|_| digits.len() == 4)).unwrap_or((digits, "0"));
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok().filter(|&minutes| minutes < 60)?);
    let seconds = (i32::from(hours) * 60 + i32::from(minutes)) * 60;
    Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok()
}

/// What each [`DateOrder`] makes of a cell.
pub fn readings(cell: &str, precision: Option<Unit>) -> [Option<Moment>; 3] {
    if cell.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte))
        && let Some(moment) = counted(cell, precision)
    {
        return [Some(moment); 3];
    }
    if let Ok(instant) = cell.parse::<Timestamp>() {
        return [exact(instant); 3];
    }
    let Some((date, clock, offset)) = split(cell) else { return [None; 3] };
    dates(date).map(|date| {
        let local = date?.to_datetime(clock);
        offset.map_or(Some(Moment::Local(local)), |offset| exact(offset.to_timestamp(local).ok()?))
    })
}

fn exact(instant: Timestamp) -> Option<Moment> {
    instant.as_nanosecond().try_into().ok().map(Moment::Exact)
}

/// A time that is one number.
fn counted(cell: &str, precision: Option<Unit>) -> Option<Moment> {
    let groups = Vec::from_iter(cell.split([',', '.']));
    let is_grouped = groups.len() > 3
        && groups[1..].iter().all(|group| group.len() == 3)
        && !(cell.contains(',') && cell.contains('.'));
    let number = if is_grouped { groups.concat() } else { cell.replace(',', ".") };
    if precision.is_none() {
        let is_compact = number.starts_with("20") || number.starts_with("19");
        let compact = match number.len() {
            8 if is_compact => Date::strptime("%Y%m%d", &number).ok().map(DateTime::from),
            14 if is_compact => DateTime::strptime("%Y%m%d%H%M%S", &number).ok(),
            _ => None,
        };
        let serial = number.parse().ok().filter(|days| SERIAL_DAYS.contains(days)).and_then(|days: f64| {
            let seconds = ((days - SERIAL_DAYS.start) * 86_400.0).round() as i64;
            jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0).checked_add(SignedDuration::from_secs(seconds)).ok()
        });
        if let Some(local) = compact.or(serial) {
            return Some(Moment::Local(local));
        }
    }
    time::parse(&number, precision).ok().map(Moment::Exact)
}

/// The date, the time of day and the zone.
fn split(cell: &str) -> Option<(&str, Time, Option<Offset>)> {
    let Some(found) = CLOCK.as_ref()?.captures(cell) else { return Some((cell, Time::midnight(), None)) };
    let part = |number| found.get(number).map(|part| part.as_str());
    let [hour, minute, second] = [1, 2, 3].map(|number| part(number).and_then(|part| part.parse().ok()).unwrap_or(0));
    let nanos = format!("{:0<9.9}", part(4).unwrap_or_default()).parse().ok()?;
    let hour = match part(5) {
        None => hour,
        Some(_) if !(1..=12).contains(&hour) => return None,
        Some(half) => hour % 12 + if half.eq_ignore_ascii_case("p") { 12 } else { 0 },
    };
    let zone = match part(7) {
        Some(text) => Some(offset(text)?),
        None => part(6).map(|_| Offset::UTC),
    };
    Some((&cell[..found.get(0)?.start()], Time::new(hour, minute, second, nanos).ok()?, zone))
}

fn dates(text: &str) -> [Option<Date>; 3] {
    let text = text.to_lowercase();
    let place = |names: &str, word: &str| names.split(' ').position(|name| word.len() >= 3 && name.starts_with(word));
    let words = text.split(|c: char| !c.is_alphanumeric());
    let words = Vec::from_iter(
        words.filter(|word| !["", "at", "of"].contains(word) && place(WEEKDAYS, word).is_none()).take(4),
    );
    let [first, second, third] = words[..] else { return [None; 3] };
    let date = |year: &str, month: &str, day: &str| {
        let year = match (year.len(), year.parse::<i16>().ok()?) {
            (4, year) => year,
            (2, year) => year + if year < 70 { 2000 } else { 1900 },
            _ => return None,
        };
        let month = place(MONTHS, month).map(|place| place as i8 + 1).or(month.parse().ok())?;
        let day = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending)).unwrap_or(day);
        Date::new(year, month, day.parse().ok()?).ok()
    };
    let (dmy, mdy, ymd) = (date(third, second, first), date(third, first, second), date(first, second, third));
    // These spellings have one reading, and say nothing about the order of the others.
    match () {
        () if first.len() == 4 && place(MONTHS, first).is_none() && ymd.is_some() => [ymd; 3],
        () if place(MONTHS, first).is_some() => [mdy; 3],
        () if place(MONTHS, second).is_some() => [dmy; 3],
        () if text.contains('.') && dmy.is_some() => [dmy, None, None],
        () if text.contains('/') => [dmy, mdy, ymd.filter(|_| dmy.is_none() && mdy.is_none())],
        () => [dmy, mdy, ymd],
    }
}
