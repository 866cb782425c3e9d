//! Child processes that cannot outlive their test.

use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{retry, wait_for};

const LOG_LINES_SHOWN: usize = 60;

pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().display().to_string();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        Self { name, child, stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// The most memory that it has held, in bytes.
    pub fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        kibibytes.trim().parse::<usize>().unwrap() * 1024
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.signal_if_alive(signal), "{} has already ended", self.name);
    }

    pub fn signal_if_alive(&mut self, signal: Signal) -> bool {
        // The id of a child that has been waited for may be someone else's by now.
        let alive = self.status().is_none();
        if alive {
            kill_process(self.id(), signal).unwrap();
        }
        alive
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits until `reached` holds or the process ends, and says whether it held. The process may have seconds of
    /// computing to do first, which a busy machine stretches, so this is more patient than other waits.
    pub fn work_until(&mut self, reached: impl Fn() -> bool) -> bool {
        let mut outcome = || if reached() { Ok(true) } else { self.status().map(|_| false).ok_or(()) };
        (0..3).find_map(|_| retry(&mut outcome).ok()).unwrap_or(false)
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), || self.status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.stdout() + &self.stderr();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {} ---\n{}", self.name, lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
        }
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// Its standard error. A panic or a signal is not a proper failure.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(matches!(self.status.code(), Some(1..=100)), "{self:#?}");
        self.stderr
    }
}

/// Runs a program that should end by itself.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    let mut process = Process::spawn(command);
    process.work_until(|| false);
    Finished { status: process.wait(), stdout: process.stdout(), stderr: process.stderr() }
}

/// A script in tests/, with the Python that has its requirements.
pub fn python(script: &str) -> Command {
    let python = env::var_os("SUITE_PYTHON").expect("SUITE_PYTHON names a Python with tests/agents/requirements.txt");
    let mut command = Command::new(python);
    command.env("no_proxy", "*").arg(format!("{}/tests/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}

/// A port below the kernel's ephemeral range, so that it stays free while its server is down.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    wait_for("a free port", || {
        let offset = std::process::id().wrapping_mul(997).wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed));
        let port = 20_000 + u16::try_from(offset % 12_000).unwrap();
        TcpListener::bind(("127.0.0.1", port)).is_ok().then_some(port)
    })
}
