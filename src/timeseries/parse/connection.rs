//! Parses the commands that clients send as they connect.

use super::words::{Keyword, next, quoted, signed};
use crate::protocol::resp::{Version, Words};
use crate::timeseries::{Command, Connection, Error};

/// Redis has as many by default.
const DATABASES: u8 = 16;

pub fn hello(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let version = match words.next().map(signed) {
        None => None,
        Some(Some(2)) => Some(Version::Two),
        Some(Some(3)) => Some(Version::Three),
        Some(Some(_)) => return Err(Error::Redis("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Error::Redis("ERR Protocol version is not an integer or out of range")),
    };
    let mut password = None;
    let mut name = None;
    while let Some(option) = words.next() {
        match Keyword::new(option).as_str() {
            // The user's name comes first, and is ignored.
            "AUTH" => password = Some(words.nth(1).ok_or(Error::SYNTAX)?),
            "SETNAME" => name = Some(words.next().ok_or(Error::SYNTAX)?),
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(Command::Connection(Connection::Hello { version, password, name }))
}

pub fn auth(words: Words<'_>) -> Result<Command<'_>, Error> {
    Ok(Command::Connection(Connection::Auth(words.last().unwrap_or_default())))
}

pub fn select(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let number = signed(next(&mut words)).ok_or(Error::NOT_AN_INTEGER)?;
    let database = u8::try_from(number).ok().filter(|&database| database < DATABASES);
    Ok(Command::Connection(Connection::Select(database.ok_or(Error::Redis("ERR DB index is out of range"))?)))
}

pub fn client(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let subcommand = next(&mut words);
    Ok(Command::Connection(match (Keyword::new(subcommand).as_str(), words.len()) {
        ("SETNAME", 1) => Connection::SetName(next(&mut words)),
        ("GETNAME", 0) => Connection::GetName,
        ("ID", 0) => Connection::GetId,
        ("SETINFO", 2) => Connection::SetInfo,
        ("SETNAME" | "GETNAME" | "ID" | "SETINFO", _) => return Err(Error::Arity("client")),
        _ => return Err(Error::UnknownSubcommand(quoted(subcommand).into())),
    }))
}

/// `PING` with an argument is the same as `ECHO`.
pub fn echo(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    Ok(Command::Connection(words.next().map_or(Connection::Ping, Connection::Echo)))
}

pub fn module(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    match next(&mut words) {
        subcommand if subcommand.eq_ignore_ascii_case(b"LIST") => Ok(Command::Connection(Connection::ListModules)),
        subcommand => Err(Error::UnknownSubcommand(quoted(subcommand).into())),
    }
}
