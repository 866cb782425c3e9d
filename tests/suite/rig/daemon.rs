//! A running `tidegate serve`. Its HTTP, socket, query and metrics helpers are in the files beside this one.

use std::env;
use std::net::SocketAddr;
use std::process::{Command, ExitStatus};

use serde_json::Value;

use super::process::Process;
use super::{Signal, eventually, wait_for};

/// Names as in the settings file, such as `("storage.bucket", "hour")`. The last of a name wins.
pub type Settings<'a> = &'a [(&'a str, &'a str)];

/// The binary, with these settings in its environment and none from the caller's.
pub fn tidegate(settings: Settings) -> Command {
    let mut command = Command::new(env::var_os("SUITE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tidegate").into()));
    let is_setting = |name: &str| name.starts_with("TIDEGATE_") || name.starts_with("AWS_");
    for (name, _) in env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.env("NO_PROXY", "*");
    for (name, value) in settings {
        command.env(format!("TIDEGATE_{}", name.to_uppercase().replace('.', "__")), value);
    }
    command
}

pub struct Daemon {
    command: Command,
    pub process: Process,
    pub http: SocketAddr,
}

impl Daemon {
    pub fn launch(mut command: Command) -> Self {
        let (process, http) = serve(command.arg("serve"));
        Self { command, process, http }
    }

    /// Starts it again after it has ended, with the same settings. To keep a port, set it from `free_port`.
    pub fn revive(&mut self) {
        (self.process, self.http) = serve(&mut self.command);
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("the daemon to be ready", || self.get("/ready").status == 200);
    }

    #[track_caller]
    pub fn address(&self, listener: &str) -> SocketAddr {
        wait_for(listener, || announced(&self.log(), listener))
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.process.wait()
    }

    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    pub fn peak_memory(&self) -> usize {
        self.process.peak_memory()
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// Waits for a log line that holds all of `parts`.
    #[track_caller]
    pub fn logged(&self, parts: &[&str]) -> String {
        wait_for(&format!("a log line with {parts:?}"), || {
            self.log().lines().find(|line| parts.iter().all(|part| line.contains(part))).map(str::to_owned)
        })
    }
}

fn serve(command: &mut Command) -> (Process, SocketAddr) {
    let mut process = Process::spawn(command);
    let http = wait_for("the daemon to listen", || {
        assert_eq!(process.status(), None, "the daemon ended at start-up");
        announced(&process.stderr(), "http")
    });
    (process, http)
}

fn announced(log: &str, listener: &str) -> Option<SocketAddr> {
    let mut entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let entry = entries.find(|entry| entry["message"] == "listening" && entry["listener"] == listener)?;
    Some(entry["address"].as_str().unwrap().parse().unwrap())
}
