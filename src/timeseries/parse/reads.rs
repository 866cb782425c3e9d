//! Parses the `TS.` commands that read.

use super::words::{Keyword, aggregation, float, milliseconds, name, next, signed, time_range, unknown_option};
use crate::model::limits;
use crate::protocol::resp::Words;
use crate::timeseries::{
    Aggregation, Aggregator, Command, Error, Filter, GroupBy, LAST_TIME, LabelChoice, Range, Read, Selection,
};

const MAX_FILTERED_TIMES: usize = 128;
const MAX_FILTERS: usize = 1024;

/// A list of labels or filters ends at any of these.
const OPTIONS: [&str; 12] = [
    "LATEST",
    "FILTER_BY_TS",
    "FILTER_BY_VALUE",
    "COUNT",
    "ALIGN",
    "AGGREGATION",
    "BUCKETTIMESTAMP",
    "EMPTY",
    "WITHLABELS",
    "SELECTED_LABELS",
    "FILTER",
    "GROUPBY",
];

/// Which groups of options a command has.
#[derive(Clone, Copy)]
struct Takes {
    range: bool,
    selection: bool,
}

/// The options of all the commands that read samples, as they were given.
struct Given<'a> {
    range: Range,
    /// The words for the ends of the range.
    ends: [&'a [u8]; 2],
    alignment: Option<&'a [u8]>,
    row_time: Option<&'a [u8]>,
    has_empty: bool,
    labels: LabelChoice,
    filter: Option<Filter>,
    group_by: Option<GroupBy>,
}

pub fn get(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let key = name(next(&mut words));
    let latest = match words.next() {
        Some(word) if !word.eq_ignore_ascii_case(b"LATEST") => return Err(Error::Invalid("wrong 3rd argument")),
        word => word.is_some(),
    };
    Ok(Read::Get { key, latest }.into())
}

pub fn info(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let key = name(next(&mut words));
    words.next().map_or(Ok(Read::Info(key).into()), |word| Err(unknown_option(word)))
}

pub fn query_index(words: Words<'_>) -> Result<Command<'_>, Error> {
    Ok(Read::QueryIndex(filter(words.collect())?).into())
}

pub fn range(mut words: Words<'_>, is_reverse: bool) -> Result<Command<'_>, Error> {
    let key = name(next(&mut words));
    let given = Given::read(words, is_reverse, Takes { range: true, selection: false })?;
    Ok(Read::Range { key, range: given.range }.into())
}

pub fn multi_range(words: Words<'_>, is_reverse: bool) -> Result<Command<'_>, Error> {
    let Given { range, labels, filter, group_by, .. } =
        Given::read(words, is_reverse, Takes { range: true, selection: true })?;
    let filter = filter.ok_or(Error::Invalid("missing FILTER argument"))?;
    if group_by.is_some() && range.aggregation.as_ref().is_some_and(|aggregation| aggregation.aggregators.len() > 1) {
        return Err(Error::Invalid("GROUPBY is not allowed when multiple aggregators are specified"));
    }
    Ok(Read::MultiRange { selection: Selection { filter, labels }, range, group_by }.into())
}

pub fn multi_get(words: Words<'_>) -> Result<Command<'_>, Error> {
    let Given { range, labels, filter, .. } = Given::read(words, false, Takes { range: false, selection: true })?;
    let filter = filter.ok_or(Error::Arity("ts.mget"))?;
    Ok(Read::MultiGet { selection: Selection { filter, labels }, latest: range.latest }.into())
}

impl<'a> Given<'a> {
    fn read(mut words: Words<'a>, is_reverse: bool, takes: Takes) -> Result<Self, Error> {
        let mut ahead = words.clone();
        let times = if takes.range { time_range(&mut words)? } else { 0..=LAST_TIME };
        let mut given = Self {
            range: Range { is_reverse, ..Range::of(times) },
            ends: [next(&mut ahead), next(&mut ahead)],
            alignment: None,
            row_time: None,
            has_empty: false,
            labels: LabelChoice::None,
            filter: None,
            group_by: None,
        };
        while let Some(word) = words.next() {
            given.read_option(word, &mut words, takes)?;
        }
        given.complete_aggregation()?;
        Ok(given)
    }

    fn read_option(&mut self, word: &[u8], words: &mut Words<'a>, takes: Takes) -> Result<(), Error> {
        let range = &mut self.range;
        match Keyword::new(word).as_str() {
            "LATEST" => range.latest = true,
            "FILTER_BY_TS" if takes.range => range.only_times = Some(only_times(words)?),
            "FILTER_BY_VALUE" if takes.range => {
                if words.len() < 2 {
                    return Err(Error::Invalid("FILTER_BY_VALUE one or more arguments are missing"));
                }
                let mut bound = |cause| float(next(words)).filter(|x| !x.is_nan()).ok_or(Error::Invalid(cause));
                range.only_values = Some(bound("Couldn't parse MIN")?..=bound("Couldn't parse MAX")?);
            }
            "COUNT" if takes.range => range.count = Some(count(words)?),
            "AGGREGATION" if takes.range => {
                let (aggregators, step) = aggregation(words)?;
                range.aggregation =
                    Some(Aggregation { aggregators, step, alignment: 0, time_offset: 0, has_empty: false });
            }
            "ALIGN" if takes.range => self.alignment = Some(next(words)),
            "BUCKETTIMESTAMP" if takes.range => self.row_time = Some(next(words)),
            "EMPTY" if takes.range => self.has_empty = true,
            "WITHLABELS" if takes.selection => self.choose_labels(LabelChoice::All)?,
            "SELECTED_LABELS" if takes.selection => self.choose_labels(selected_labels(words)?)?,
            "FILTER" if takes.selection => self.filter = Some(filter(list(words))?),
            "GROUPBY" if takes.selection && takes.range => self.group_by = Some(group_by(words)?),
            // Grafana's Redis data source sends its step even when it has no aggregation.
            _ if takes.selection && takes.range && signed(word).is_some() => {}
            _ => return Err(unknown_option(word)),
        }
        Ok(())
    }

    fn choose_labels(&mut self, choice: LabelChoice) -> Result<(), Error> {
        match std::mem::replace(&mut self.labels, choice) {
            LabelChoice::None => Ok(()),
            _ => Err(Error::Invalid("cannot accept WITHLABELS and SELECT_LABELS together")),
        }
    }

    /// Applies the options that belong to `AGGREGATION`, which may have come before it.
    fn complete_aggregation(&mut self) -> Result<(), Error> {
        let (from, to) = self.range.times.clone().into_inner();
        let Some(aggregation) = &mut self.range.aggregation else {
            return match (self.alignment, self.row_time, self.has_empty) {
                (Some(_), ..) => Err(Error::Invalid("ALIGN parameter can only be used with AGGREGATION")),
                (_, Some(_), _) => {
                    Err(Error::Invalid("BUCKETTIMESTAMP flag should be the 3rd or 4th flag after AGGREGATION flag"))
                }
                (.., true) => Err(Error::Invalid("EMPTY flag should be the 3rd or 5th flag after AGGREGATION flag")),
                _ => Ok(()),
            };
        };
        aggregation.has_empty = self.has_empty;
        if let Some(word) = self.alignment {
            aggregation.alignment = match Keyword::new(word).as_str() {
                "START" | "-" if self.ends[0] == b"-" => {
                    return Err(Error::Invalid("start alignment can only be used with explicit start timestamp"));
                }
                "END" | "+" if self.ends[1] == b"+" => {
                    return Err(Error::Invalid("end alignment can only be used with explicit end timestamp"));
                }
                "START" | "-" => from,
                "END" | "+" => to,
                _ => milliseconds(word).ok_or(Error::Invalid("unknown ALIGN parameter"))?,
            };
        }
        if let Some(word) = self.row_time {
            aggregation.time_offset = match Keyword::new(word).as_str() {
                "-" | "START" | "LOW" => 0,
                "~" | "MID" => aggregation.step / 2,
                "+" | "END" | "HIGH" => aggregation.step,
                _ => return Err(Error::Invalid("unknown BUCKETTIMESTAMP parameter")),
            };
        }
        Ok(())
    }
}

/// Takes the words up to the next option.
fn list<'a>(words: &mut Words<'a>) -> Vec<&'a [u8]> {
    let is_option = |word: &[u8]| OPTIONS.contains(&Keyword::new(word).as_str());
    let length = words.clone().take_while(|word| !is_option(word)).count();
    words.take(length).collect()
}

fn only_times(words: &mut Words) -> Result<Vec<i64>, Error> {
    let mut times = Vec::new();
    while let Some(time) = words.peek().and_then(milliseconds) {
        times.push(time);
        words.next();
    }
    if times.is_empty() {
        return Err(Error::Invalid("FILTER_BY_TS one or more arguments are missing"));
    }
    if times.len() > MAX_FILTERED_TIMES {
        return Err(Error::refused(format!("FILTER_BY_TS has more times than the limit of {MAX_FILTERED_TIMES}")));
    }
    times.sort_unstable();
    Ok(times)
}

fn count(words: &mut Words) -> Result<usize, Error> {
    let word = words.next().ok_or(Error::Invalid("COUNT argument is missing"))?;
    match signed(word).ok_or(Error::Invalid("Couldn't parse COUNT"))? {
        count @ 1.. => Ok(count as usize),
        _ => Err(Error::Invalid("Invalid COUNT value")),
    }
}

fn selected_labels(words: &mut Words) -> Result<LabelChoice, Error> {
    let names = list(words);
    match names.len() {
        0 => Err(Error::Invalid("SELECT_LABELS should have at least 1 parameter")),
        1..=limits::LABELS => Ok(LabelChoice::Selected(names.into_iter().map(name).collect())),
        _ => Err(Error::Invalid("reached max size for SELECT_LABELS")),
    }
}

fn filter(texts: Vec<&[u8]>) -> Result<Filter, Error> {
    match texts.len() {
        0 => Err(Error::Invalid("missing labels for filter argument")),
        1..=MAX_FILTERS => Filter::parse(texts),
        _ => Err(Error::refused(format!("there are more filters than the limit of {MAX_FILTERS}"))),
    }
}

fn group_by(words: &mut Words) -> Result<GroupBy, Error> {
    let label = name(next(words));
    if !next(words).eq_ignore_ascii_case(b"REDUCE") || words.len() == 0 {
        return Err(Error::Invalid("GROUPBY needs a label, REDUCE and a reducer"));
    }
    let reducer = Aggregator::parse(next(words)).filter(|aggregator| aggregator.is_reducer());
    Ok(GroupBy { label, reducer: reducer.ok_or(Error::Invalid("Invalid reducer type"))? })
}
