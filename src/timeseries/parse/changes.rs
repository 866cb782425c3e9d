//! Parses the `TS.` commands that write.

use super::words::{
    Keyword, aggregation, float, key, milliseconds, next, signed, time_range, unknown_option, unsigned,
};
use crate::model::{Invalid, limits};
use crate::protocol::resp::Words;
use crate::timeseries::{Action, Change, Command, DuplicatePolicy, Error, Labels, Options, Rule};

const INVALID_LABELS: Error = Error::Invalid("Couldn't parse LABELS");

/// The options of all the commands that can create a key.
#[derive(Default)]
struct Given {
    of_key: Box<Options>,
    on_duplicate: Option<DuplicatePolicy>,
    time: Option<i64>,
}

pub fn create(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let key = key(next(&mut words))?.into();
    Ok(Command::Change(Change { key, action: Action::Create(options(words, None)?.of_key) }))
}

pub fn alter(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let key = key(next(&mut words))?.into();
    Ok(Command::Change(Change { key, action: Action::Alter(options(words, None)?.of_key) }))
}

pub fn add(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let (key, time, value) = sample(&mut words)?;
    let Given { of_key, on_duplicate, .. } = options(words, Some("ON_DUPLICATE"))?;
    let action = Action::Add { time, value, on_duplicate, if_new: Some(of_key) };
    Ok(Command::Change(Change { key: key.into(), action }))
}

pub fn add_many(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    if !words.len().is_multiple_of(3) {
        return Err(Error::Arity("ts.madd"));
    }
    let changes = (0..words.len() / 3).map(move |_| match sample(&mut words) {
        Ok((key, time, value)) => {
            Change { key: key.into(), action: Action::Add { time, value, on_duplicate: None, if_new: None } }
        }
        Err(error) => Change { key: "".into(), action: Action::Fail(error) },
    });
    Ok(Command::AddMany(Box::new(changes)))
}

pub fn increment(mut words: Words<'_>, sign: f64) -> Result<Command<'_>, Error> {
    let key = key(next(&mut words))?.into();
    let amount = float(next(&mut words)).filter(|amount| amount.is_finite());
    let amount = amount.ok_or(Error::Invalid("invalid increase/decrease value"))?;
    let Given { of_key, time, .. } = options(words, Some("TIMESTAMP"))?;
    Ok(Command::Change(Change { key, action: Action::Increment { time, by: sign * amount, if_new: of_key } }))
}

pub fn delete_samples(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    Ok(Command::DeleteSamples(key(next(&mut words))?, time_range(&mut words)?))
}

pub fn create_rule(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let source = key(next(&mut words))?.into();
    let destination = key(next(&mut words))?.into();
    if !next(&mut words).eq_ignore_ascii_case(b"AGGREGATION") {
        return Err(Error::Arity("ts.createrule"));
    }
    let (aggregators, step) = aggregation(&mut words)?;
    let [aggregator] = aggregators[..] else {
        return Err(Error::Invalid("CREATERULE requires exactly one aggregation type"));
    };
    let alignment =
        words.next().map_or(Some(0), milliseconds).ok_or(Error::Invalid("Couldn't parse alignTimestamp"))?;
    let rule = Rule { destination, aggregator, step, alignment, covers_from: 0 };
    Ok(Command::Change(Change { key: source, action: Action::CreateRule(Box::new(rule)) }))
}

pub fn delete_rule(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let source = key(next(&mut words))?.into();
    let destination = key(next(&mut words))?.into();
    Ok(Command::Change(Change { key: source, action: Action::DeleteRule { destination } }))
}

/// Takes the three words of a key, a time and a value, even if one of them is wrong.
#[inline]
fn sample<'a>(words: &mut Words<'a>) -> Result<(&'a str, Option<i64>, f64), Error> {
    let [name, time, value] = [next(words), next(words), next(words)];
    let Some(value) = float(value).filter(|value| !value.is_infinite()) else {
        return Err(Error::Invalid("invalid value"));
    };
    Ok((key(name)?, time_or_now(time)?, value))
}

#[inline]
fn time_or_now(word: &[u8]) -> Result<Option<i64>, Error> {
    match milliseconds(word) {
        None if word != b"*" => Err(Error::Invalid("invalid timestamp")),
        time => Ok(time),
    }
}

/// `own` is the one option that the command has beside those of `TS.CREATE`.
fn options(mut words: Words<'_>, own: Option<&str>) -> Result<Given, Error> {
    let mut given = Given::default();
    let of_key = &mut *given.of_key;
    while let Some(word) = words.next() {
        match (Keyword::new(word).as_str(), own) {
            ("RETENTION", _) => {
                of_key.retention = Some(unsigned(next(&mut words)).ok_or(Error::Invalid("Couldn't parse RETENTION"))?);
            }
            ("DUPLICATE_POLICY", _) => of_key.duplicate_policy = Some(duplicate_policy(&mut words)?),
            ("ENCODING", _) => of_key.is_compressed = Some(is_compressed(next(&mut words))?),
            ("COMPRESSED" | "UNCOMPRESSED", _) => of_key.is_compressed = Some(is_compressed(word)?),
            ("CHUNK_SIZE", _) => of_key.chunk_size = Some(chunk_size(next(&mut words))?),
            ("IGNORE", _) => of_key.ignore = Some(ignore(&mut words)?),
            ("LABELS", _) => of_key.labels = Some(labels(&mut words)?),
            ("ON_DUPLICATE", Some("ON_DUPLICATE")) => given.on_duplicate = Some(duplicate_policy(&mut words)?),
            ("TIMESTAMP", Some("TIMESTAMP")) => given.time = time_or_now(next(&mut words))?,
            _ => return Err(unknown_option(word)),
        }
    }
    Ok(given)
}

fn duplicate_policy(words: &mut Words) -> Result<DuplicatePolicy, Error> {
    let word = words.next().ok_or(Error::Invalid("Couldn't parse DUPLICATE_POLICY"))?;
    DuplicatePolicy::parse(word).ok_or(Error::Invalid("Unknown DUPLICATE_POLICY"))
}

fn is_compressed(word: &[u8]) -> Result<bool, Error> {
    match Keyword::new(word).as_str() {
        "COMPRESSED" => Ok(true),
        "UNCOMPRESSED" => Ok(false),
        _ => Err(Error::Invalid("unknown ENCODING parameter")),
    }
}

fn chunk_size(word: &[u8]) -> Result<i64, Error> {
    match unsigned(word) {
        Some(size @ 48..=1_048_576) if size % 8 == 0 => Ok(size),
        Some(_) => Err(Error::Invalid("CHUNK_SIZE value must be a multiple of 8 in the range [48 .. 1048576]")),
        None => Err(Error::Invalid("Couldn't parse CHUNK_SIZE")),
    }
}

fn ignore(words: &mut Words) -> Result<(i64, f64), Error> {
    let time = signed(next(words));
    let value = float(next(words)).filter(|value| value.is_finite());
    match time.zip(value) {
        Some((time, value)) if time >= 0 && value >= 0.0 => Ok((time, value)),
        Some(_) => Err(Error::Invalid("IGNORE arguments cannot be negative")),
        None => Err(Error::Invalid("Couldn't parse IGNORE")),
    }
}

/// Takes all the words that are left.
fn labels(words: &mut Words) -> Result<Labels, Error> {
    if words.len() > 2 * limits::LABELS {
        return Err(Error::refused(Invalid::ManyLabels));
    }
    let text = |word| str::from_utf8(word).ok().filter(|text| !text.is_empty()).ok_or(INVALID_LABELS);
    let mut labels = Labels::new();
    while let Some(name) = words.next() {
        let name = text(name)?;
        let value = text(next(words))?;
        // A filter could not name such a value.
        if value.contains(['(', ')', ',']) {
            return Err(INVALID_LABELS);
        }
        labels.push((name.into(), value.into()));
    }
    Ok(labels)
}
