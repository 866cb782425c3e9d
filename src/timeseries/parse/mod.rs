//! Turns a command's words into a [`Command`].

mod changes;
mod connection;
mod keys;
mod reads;
mod words;

use super::command::{Command, Connection};
use super::error::Error;
use crate::protocol::resp::Words;

type Parse = for<'a> fn(Words<'a>) -> Result<Command<'a>, Error>;

/// Stands for any number of arguments.
const MANY: usize = usize::MAX;
const SECOND: i64 = 1000;

/// Every command, with its least and its most arguments.
const COMMANDS: &[(&str, usize, usize, Parse)] = &[
    ("ts.add", 3, MANY, changes::add),
    ("ts.madd", 3, MANY, changes::add_many),
    ("ts.incrby", 2, MANY, |words| changes::increment(words, 1.0)),
    ("ts.decrby", 2, MANY, |words| changes::increment(words, -1.0)),
    ("ts.create", 1, MANY, changes::create),
    ("ts.alter", 1, MANY, changes::alter),
    ("ts.del", 3, 3, changes::delete_samples),
    ("ts.createrule", 5, 6, changes::create_rule),
    ("ts.deleterule", 2, 2, changes::delete_rule),
    ("ts.get", 1, 2, reads::get),
    ("ts.range", 3, MANY, |words| reads::range(words, false)),
    ("ts.revrange", 3, MANY, |words| reads::range(words, true)),
    ("ts.mget", 2, MANY, reads::multi_get),
    ("ts.mrange", 3, MANY, |words| reads::multi_range(words, false)),
    ("ts.mrevrange", 3, MANY, |words| reads::multi_range(words, true)),
    ("ts.queryindex", 1, MANY, reads::query_index),
    ("ts.info", 1, 2, reads::info),
    ("del", 1, MANY, keys::delete),
    ("unlink", 1, MANY, keys::delete),
    ("exists", 1, MANY, keys::exists),
    ("type", 1, 1, keys::type_of),
    ("scan", 1, MANY, keys::scan),
    ("expire", 2, 3, |words| keys::expire(words, SECOND, super::now())),
    ("pexpire", 2, 3, |words| keys::expire(words, 1, super::now())),
    ("expireat", 2, 3, |words| keys::expire(words, SECOND, 0)),
    ("pexpireat", 2, 3, |words| keys::expire(words, 1, 0)),
    ("persist", 1, 1, keys::persist),
    ("ttl", 1, 1, |words| keys::time_to_live(words, SECOND)),
    ("pttl", 1, 1, |words| keys::time_to_live(words, 1)),
    ("hello", 0, MANY, connection::hello),
    ("auth", 1, 2, connection::auth),
    ("select", 1, 1, connection::select),
    ("client", 1, MANY, connection::client),
    ("ping", 0, 1, connection::echo),
    ("echo", 1, 1, connection::echo),
    ("module", 1, MANY, connection::module),
    ("info", 0, MANY, |_| Ok(Command::Connection(Connection::Info))),
    ("multi", 0, 0, |_| Ok(Command::Connection(Connection::Multi))),
    ("exec", 0, 0, |_| Ok(Command::Connection(Connection::Exec))),
    ("discard", 0, 0, |_| Ok(Command::Connection(Connection::Discard))),
    ("quit", 0, MANY, |_| Ok(Command::Connection(Connection::Quit))),
];

pub fn parse(mut words: Words<'_>) -> Result<Command<'_>, Error> {
    let sent = words::next(&mut words);
    let known = COMMANDS.iter().find(|(name, ..)| name.as_bytes().eq_ignore_ascii_case(sent));
    let &(name, least, most, parse) = known.ok_or_else(|| Error::UnknownCommand(words::quoted(sent).into()))?;
    if !(least..=most).contains(&words.len()) {
        return Err(Error::Arity(name));
    }
    parse(words)
}
