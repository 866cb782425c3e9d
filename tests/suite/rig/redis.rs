//! One Redis server.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use redis::{Client, Connection, FromRedisValue, InfoDict, RedisResult};
use tempfile::TempDir;

use super::process::Process;
use super::{SECOND, Signal, TIMEOUT, free_port, midnight, wait_for};

/// The commands that the default user, and so the daemon, may not use.
static DENIED: LazyLock<Option<String>> = LazyLock::new(|| env::var("SUITE_DENY").ok());
const ADMIN: &str = "admin";

/// The name, and also the password, of a user who may do anything. It exists only if the default user may not.
pub fn admin() -> Option<&'static str> {
    DENIED.as_ref().map(|_| ADMIN)
}

pub struct Redis {
    pub process: Process,
    pub port: u16,
    killed: bool,
    admin: Option<&'static str>,
    arguments: Vec<String>,
    dir: TempDir,
}

impl Redis {
    /// `options` are the server's own, such as `["--appendonly", "yes"]`. By default, nothing is persisted.
    pub fn start(options: &[&str]) -> Self {
        let mut arguments = vec!["--save", "", "--repl-diskless-sync-delay", "0"];
        arguments.extend(options);
        let users = user_options();
        arguments.extend(users.split_whitespace());
        let mut server = Self::start_in(TempDir::new().unwrap(), &arguments);
        server.admin = admin();
        server
    }

    /// A Sentinel with these lines in its configuration file.
    pub fn sentinel(configuration: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let file = dir.path().join("sentinel.conf");
        fs::write(&file, configuration).unwrap();
        Self::start_in(dir, &[file.to_str().unwrap(), "--sentinel"])
    }

    fn start_in(dir: TempDir, arguments: &[&str]) -> Self {
        midnight::avoid();
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        // Another run of the suite can take a port between its choice and its use.
        for _ in 0..3 {
            let port = free_port();
            if let Some(process) = launch(port, &dir, &arguments) {
                return Self { process, port, killed: false, admin: None, arguments, dir };
            }
        }
        panic!("Redis did not start");
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait();
        self.killed = true;
    }

    /// Restarts an ended server on the same port and folder.
    pub fn revive(&mut self) {
        self.process = launch(self.port, &self.dir, &self.arguments).expect("Redis did not start again");
        self.killed = false;
    }

    pub fn is_primary(&self) -> bool {
        !self.killed && self.info("role") == "master"
    }

    /// One value of INFO, or an empty string if the server does not report it.
    pub fn info(&self, name: &str) -> String {
        // Sentinel closes every client's connection when it changes a server's role, hence the second attempt.
        let ask = || redis::cmd("INFO").query::<InfoDict>(&mut self.try_connect()?);
        ask().or_else(|_| ask()).unwrap().get(name).unwrap_or_default()
    }

    #[track_caller]
    pub fn configure(&self, name: &str, value: &str) {
        self.call::<()>(&["CONFIG", "SET", name, value]);
    }

    pub fn connect(&self) -> Connection {
        self.try_connect().unwrap()
    }

    fn try_connect(&self) -> RedisResult<Connection> {
        let login = self.admin.map_or(String::new(), |admin| format!("{admin}:{admin}@"));
        let client = Client::open(format!("redis://{login}{}", self.address()))?;
        let connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?}: {error}"),
        }
    }

    /// The matching keys, sorted. SCAN is used, because KEYS may be denied.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        let mut cursor = "0".to_owned();
        let mut keys = Vec::new();
        loop {
            let (next, page): (String, Vec<String>) = self.call(&["SCAN", &cursor, "MATCH", pattern, "COUNT", "10000"]);
            keys.extend(page);
            if next == "0" {
                keys.sort();
                keys.dedup();
                return keys;
            }
            cursor = next;
        }
    }

    /// When each matching key expires, in nanoseconds. The time is negative for a key without an expiry.
    pub fn expiries(&self, pattern: &str) -> Vec<(String, i64)> {
        let mut connection = self.connect();
        let mut expiries = Vec::new();
        for key in self.keys(pattern) {
            let seconds: i64 = redis::cmd("EXPIRETIME").arg(&key).query(&mut connection).unwrap();
            expiries.push((key, seconds * SECOND));
        }
        expiries
    }

    pub fn keys_without_expiry(&self) -> Vec<String> {
        let mut connection = self.connect();
        let mut keys = self.keys("*");
        keys.retain(|key| redis::cmd("TTL").arg(key).query::<i64>(&mut connection).unwrap() == -1);
        keys
    }

    /// Makes writes wait, while everything else is still answered.
    pub fn pause_writes(&self, pause: Duration) {
        self.call::<()>(&["CLIENT", "PAUSE", &pause.as_millis().to_string(), "WRITE"]);
    }
}

/// The server's options that deny `DENIED` to the default user, and add the admin user.
fn user_options() -> String {
    let Some(denied) = DENIED.as_ref() else { return String::new() };
    let rules: String = denied.split(',').map(|command| format!(" -{command}")).collect();
    format!("--user default on nopass ~* &* +@all{rules} --user {ADMIN} on >{ADMIN} ~* &* +@all")
}

/// Returns `None` if the server exits at start-up.
fn launch(port: u16, dir: &TempDir, arguments: &[String]) -> Option<Process> {
    let mut command = Command::new(env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
    command.args(arguments).args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--dir"]).arg(dir.path());
    let mut process = Process::spawn(&mut command);
    // The log is asked, not the port: whatever answers a PING there may be another server.
    let ready = wait_for("Redis to start", || {
        if process.status().is_some() {
            return Some(false);
        }
        let log = process.stdout();
        let started = log.contains("Ready to accept connections") || log.contains("+monitor");
        started.then_some(true)
    });
    if !ready {
        eprintln!("{}{}", process.stdout(), process.stderr());
    }
    ready.then_some(process)
}
