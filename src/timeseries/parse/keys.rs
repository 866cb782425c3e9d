//! Parses Redis's own commands about keys.

use super::words::{Keyword, key, name, next, signed, unsigned};
use crate::protocol::resp::Words;
use crate::timeseries::{Action, Change, Command, Error, ExpiryCondition, Glob, KEY_TYPE, Read};

const DEFAULT_SCAN_COUNT: i64 = 10;

pub fn delete(words: Words<'_>) -> Result<Command<'_>, Error> {
    // A word that cannot be a key names none that exists.
    Ok(Command::DeleteKeys(words.filter_map(|word| key(word).ok()).collect()))
}

pub fn exists(words: Words<'_>) -> Result<Command<'_>, Error> {
    Ok(Read::Exists(words.map(name).collect()).into())
}

pub fn type_of(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    Ok(Read::Type(name(next(&mut words))).into())
}

pub fn time_to_live(mut words: Words<'_>, unit: i64) -> Result<Command<'_>, Error> {
    Ok(Read::TimeToLive { key: name(next(&mut words)), unit }.into())
}

/// The command's number counts `unit`s of milliseconds from the time `since`.
pub fn expire(mut words: Words<'_>, unit: i64, since: i64) -> Result<Command<'_>, Error> {
    let key = key(next(&mut words))?.into();
    let count = signed(next(&mut words)).ok_or(Error::NOT_AN_INTEGER)?;
    let at = count.checked_mul(unit).and_then(|span| span.checked_add(since));
    let at = at.ok_or(Error::Redis("ERR invalid expire time"))?;
    let condition = match words.next().map(Keyword::new).as_ref().map(Keyword::as_str) {
        None => ExpiryCondition::Always,
        Some("NX") => ExpiryCondition::IfNone,
        Some("XX") => ExpiryCondition::IfAny,
        Some("GT") => ExpiryCondition::IfLater,
        Some("LT") => ExpiryCondition::IfEarlier,
        Some(_) => return Err(Error::SYNTAX),
    };
    Ok(Command::Change(Change { key, action: Action::Expire { at, condition } }))
}

pub fn persist(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    Ok(Command::Change(Change { key: key(next(&mut words))?.into(), action: Action::Persist }))
}

pub fn scan(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let cursor = unsigned(next(&mut words)).ok_or(Error::Redis("ERR invalid cursor"))? as usize;
    let mut pattern = String::from("*");
    let mut count = DEFAULT_SCAN_COUNT;
    let mut is_our_type = true;
    while let Some(option) = words.next() {
        let value = words.next().ok_or(Error::SYNTAX)?;
        match Keyword::new(option).as_str() {
            "MATCH" => pattern = name(value),
            "COUNT" => count = unsigned(value).filter(|&count| count > 0).ok_or(Error::SYNTAX)?,
            "TYPE" => is_our_type = value.eq_ignore_ascii_case(KEY_TYPE.as_bytes()),
            _ => return Err(Error::SYNTAX),
        }
    }
    let pattern = Some(Glob::new(&pattern)?).filter(|_| is_our_type);
    Ok(Read::Scan { cursor, pattern, count: count as usize }.into())
}
