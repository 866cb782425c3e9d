//! Runs one client's commands in order, and keeps its token, its database and its open transaction.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use super::batch::Batch;
use super::keys::{KeyStore, Owner};
use super::output::{Closed, Output};
use super::room::{Pool, Room};
use super::{LISTENER, server_info};
use crate::access::{Identity, Scope};
use crate::model::Budget;
use crate::net::Serving;
use crate::protocol::resp::{Framer, Words};
use crate::telemetry::Denial;
use crate::timeseries::{self, Action, Change, Command, Connection, Error};

const MAX_NAME_BYTES: usize = 1024;

pub struct Session<'a> {
    pub output: Output,
    pub peer: SocketAddr,
    serving: &'a Serving,
    keys: &'a Arc<KeyStore>,
    pool: &'a Pool,
    id: u64,
    name: Option<Vec<u8>>,
    token: Option<Vec<u8>>,
    /// What the token allows. It is looked up again for each pipeline, so that a token that is removed stops working.
    scopes: Vec<Scope>,
    owner: Owner,
    transaction: Option<Transaction>,
    /// The replies that a client leaves unread count against this, so they are bounded together.
    budget: Budget,
}

/// The commands between `MULTI` and `EXEC`.
struct Transaction {
    queued: Framer,
    count: usize,
    room: Room,
    has_failed: bool,
}

impl<'a> Session<'a> {
    pub fn new(
        serving: &'a Serving,
        keys: &'a Arc<KeyStore>,
        pool: &'a Pool,
        output: Output,
        peer: SocketAddr,
        id: u64,
    ) -> Self {
        let scopes = if serving.config.auth.is_on() { Vec::new() } else { vec![Scope::Read, Scope::Write] };
        let owner = Owner::new(None, 0);
        let budget = keys.budget();
        Self {
            output,
            peer,
            serving,
            keys,
            pool,
            id,
            name: None,
            token: None,
            scopes,
            owner,
            transaction: None,
            budget,
        }
    }

    pub fn is_authenticated(&self) -> bool {
        !self.scopes.is_empty()
    }

    /// Adds a last reply.
    pub fn close_with(&mut self, error: &impl Display) -> Closed {
        self.output.reply.error(error);
        Closed
    }

    pub async fn run(&mut self, commands: impl Iterator<Item = Words<'_>>) -> Result<(), Closed> {
        self.check_token();
        if !self.is_authenticated() {
            self.transaction = None;
        }
        let mut batch = Batch::default();
        for words in commands {
            let sent = words.sent;
            let command = self.parse(words);
            match command {
                Ok(Command::Connection(Connection::Exec)) if self.transaction.is_some() => self.exec().await?,
                Ok(Command::Connection(Connection::Multi | Connection::Discard | Connection::Quit)) => {
                    self.execute(command, &mut batch).await?;
                }
                _ if self.transaction.is_some() => self.queue(sent, command.err()).await,
                _ => self.execute(command, &mut batch).await?,
            }
            self.output.flush_if_large().await?;
        }
        self.store(&mut batch).await
    }

    /// Also checks that the client may use the command.
    fn parse<'w>(&self, words: Words<'w>) -> Result<Command<'w>, Error> {
        let parsed = timeseries::parse(words);
        let scope = match &parsed {
            Ok(Command::Connection(Connection::Auth(_) | Connection::Hello { .. } | Connection::Quit)) => {
                return parsed;
            }
            _ if !self.is_authenticated() => return Err(self.deny(Denial::NoToken, Error::NoToken)),
            Ok(Command::Connection(_)) | Err(_) => return parsed,
            Ok(Command::Read(_)) => Scope::Read,
            Ok(_) => Scope::Write,
        };
        match &self.owner.sender {
            Some(sender) if !self.scopes.contains(&scope) => {
                let cause = format!("token {} lacks the {} scope", sender.name, scope.as_str());
                Err(self.deny(Denial::Scope, Error::Scope(cause.into())))
            }
            _ => parsed,
        }
    }

    async fn execute<'w>(&mut self, command: Result<Command<'w>, Error>, batch: &mut Batch<'w>) -> Result<(), Closed> {
        match command {
            Ok(Command::Change(change)) => self.add(batch, change).await,
            Ok(Command::AddMany(changes)) => {
                batch.start_array(changes.len());
                for change in changes {
                    if batch.push(change) {
                        self.store(batch).await?;
                    }
                }
                Ok(())
            }
            // This way, a bad command does not split the batch around it.
            Err(error) if !batch.is_empty() => {
                self.add(batch, Change { key: "".into(), action: Action::Fail(error) }).await
            }
            other => {
                self.store(batch).await?;
                Box::pin(self.execute_alone(other)).await
            }
        }
    }

    async fn execute_alone(&mut self, command: Result<Command<'_>, Error>) -> Result<(), Closed> {
        let Self { keys, owner, output, budget, .. } = self;
        let mut add_count = |count: usize| output.reply.integer(count as i64);
        let outcome = match command {
            Ok(Command::Connection(Connection::Quit)) => {
                output.reply.ok();
                return Err(Closed);
            }
            Ok(Command::Connection(command)) => self.answer(command),
            Ok(Command::Read(read)) => match keys.read(owner, *read, output.reply.version, budget).await {
                Ok((bytes, charge)) => return output.add_answer(bytes, charge).await,
                Err(error) => Err(error),
            },
            Ok(Command::DeleteKeys(names)) => keys.delete_keys(owner, &names).await.map(&mut add_count),
            Ok(Command::DeleteSamples(name, times)) => {
                keys.delete_samples(owner, name, times).await.map(&mut add_count)
            }
            // Those go in batches.
            Ok(Command::Change(_) | Command::AddMany(_)) => Err(Error::SYNTAX),
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            self.output.reply.error(&error);
        }
        Ok(())
    }

    async fn add<'w>(&mut self, batch: &mut Batch<'w>, change: Change<'w>) -> Result<(), Closed> {
        if batch.push(change) { self.store(batch).await } else { Ok(()) }
    }

    async fn store(&mut self, batch: &mut Batch<'_>) -> Result<(), Closed> {
        if !batch.is_empty() {
            batch.store(self.keys, &self.owner, &mut self.output.reply).await;
        }
        self.output.flush_if_large().await
    }

    fn answer(&mut self, command: Connection) -> Result<(), Error> {
        let reply = &mut self.output.reply;
        match command {
            Connection::Ping => reply.simple("PONG"),
            Connection::Echo(text) => reply.bulk(text),
            Connection::GetName => reply.bulk_or_null(self.name.as_ref()),
            Connection::GetId => reply.integer(self.id as i64),
            Connection::Info => server_info::info(reply),
            Connection::ListModules => server_info::modules(reply),
            Connection::Hello { version, password, name } => {
                password.map_or(Ok(()), |password| self.authenticate(password))?;
                if !self.is_authenticated() {
                    return Err(self.deny(Denial::NoToken, Error::NoToken));
                }
                name.map_or(Ok(()), |name| self.set_name(name))?;
                let reply = &mut self.output.reply;
                reply.version = version.unwrap_or(reply.version);
                server_info::hello(reply, self.id);
            }
            other => {
                self.change_state(other)?;
                self.output.reply.ok();
            }
        }
        Ok(())
    }

    /// Runs a command whose reply is `OK`.
    fn change_state(&mut self, command: Connection) -> Result<(), Error> {
        match command {
            Connection::Auth(password) => self.authenticate(password)?,
            Connection::SetName(name) => self.set_name(name)?,
            Connection::Select(database) => self.owner = Owner::new(self.owner.sender.take(), database),
            Connection::Multi if self.transaction.is_some() => {
                return Err(Error::Redis("ERR MULTI calls can not be nested"));
            }
            Connection::Multi => {
                let queued = Framer::new(self.serving.config.limits.body.bytes());
                self.transaction =
                    Some(Transaction { queued, count: 0, room: Room::new(self.pool), has_failed: false });
            }
            Connection::Discard => drop(self.transaction.take().ok_or(Error::Redis("ERR DISCARD without MULTI"))?),
            Connection::Exec => return Err(Error::Redis("ERR EXEC without MULTI")),
            _ => {}
        }
        Ok(())
    }

    fn set_name(&mut self, name: &[u8]) -> Result<(), Error> {
        if name.len() > MAX_NAME_BYTES || !name.iter().all(u8::is_ascii_graphic) {
            return Err(Error::Redis("ERR Client names cannot contain spaces, newlines or special characters."));
        }
        self.name = Some(name.to_vec()).filter(|name| !name.is_empty());
        Ok(())
    }

    /// While tokens are off, any password will do, as it does over HTTP.
    fn authenticate(&mut self, password: &[u8]) -> Result<(), Error> {
        if !self.serving.config.auth.is_on() {
            return Ok(());
        }
        let token = password.trim_ascii();
        if self.serving.access.identify(token, None).is_none() {
            let wrong = Error::Redis("WRONGPASS invalid username-password pair or user is disabled.");
            return Err(self.deny(Denial::WrongToken, wrong));
        }
        self.token = Some(token.into());
        self.check_token();
        Ok(())
    }

    fn check_token(&mut self) {
        let Some(token) = &self.token else { return };
        self.scopes.clear();
        for scope in [Scope::Read, Scope::Write] {
            if let Some(Identity { sender, has_scope: true, .. }) = self.serving.access.identify(token, Some(scope)) {
                self.scopes.push(scope);
                self.owner = Owner::new(Some(sender), self.owner.database);
            }
        }
    }

    fn deny(&self, denial: Denial, error: Error) -> Error {
        self.serving.metrics.deny(LISTENER, denial, Some(self.peer), &error);
        error
    }

    /// As in Redis, an error in a command's arguments is left for `EXEC` to report.
    async fn queue(&mut self, sent: &[u8], error: Option<Error>) {
        let Some(transaction) = &mut self.transaction else { return };
        let queued = match error.filter(Error::aborts_transaction) {
            Some(error) => Err(error),
            None => transaction.push(sent, self.serving.config.limits.body.bytes()).await,
        };
        transaction.has_failed |= queued.is_err();
        match queued {
            Ok(()) => self.output.reply.simple("QUEUED"),
            Err(error) => self.output.reply.error(&error),
        }
    }

    async fn exec(&mut self) -> Result<(), Closed> {
        let Some(mut transaction) = self.transaction.take().filter(|transaction| !transaction.has_failed) else {
            self.output.reply.error(&"EXECABORT Transaction discarded because of previous errors.");
            return Ok(());
        };
        self.output.reply.array(transaction.count);
        let queued = &mut transaction.queued;
        while queued.frame().is_ok() && queued.has_commands() {
            let mut batch = Batch::default();
            for words in queued.commands() {
                self.execute(self.parse(words), &mut batch).await?;
                self.output.flush_if_large().await?;
            }
            self.store(&mut batch).await?;
            queued.consume();
        }
        Ok(())
    }
}

impl Transaction {
    async fn push(&mut self, command: &[u8], max_bytes: usize) -> Result<(), Error> {
        // Nothing of it will run, so nothing more is kept.
        if self.has_failed {
            return Ok(());
        }
        let bytes = self.queued.input.len() + command.len();
        if bytes > max_bytes {
            return Err(Error::Redis("ERR the transaction is larger than limits.body"));
        }
        self.room.grow_to(bytes).await?;
        self.queued.input.extend_from_slice(command);
        self.count += 1;
        Ok(())
    }
}
