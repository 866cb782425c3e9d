//! Starts the peers, sends load to any server, and reads its CPU time.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use ureq::Agent;

use crate::rig::{Process, eventually, free_port};

pub const CONNECTIONS: usize = 4;
const MAX_ATTEMPTS: usize = 200;
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Peer {
    pub process: Process,
    pub address: SocketAddr,
    pub folder: TempDir,
}

impl Peer {
    pub fn victoria() -> Self {
        Self::start("victoria-metrics", |command, address, folder| {
            command.arg(format!("-httpListenAddr={address}")).arg(format!("-storageDataPath={folder}"));
        })
    }

    pub fn influx() -> Self {
        let peer = Self::start("influxd", |command, address, folder| {
            command.args(["-config", "/dev/null"]).env("INFLUXDB_HTTP_BIND_ADDRESS", address.to_string());
            command.env("INFLUXDB_BIND_ADDRESS", format!("127.0.0.1:{}", free_port()));
            command.env("INFLUXDB_REPORTING_DISABLED", "true");
            command.envs(["HTTP_LOG", "MONITOR_STORE"].map(|part| (format!("INFLUXDB_{part}_ENABLED"), "false")));
            command.envs(
                ["META", "DATA", "DATA_WAL"].map(|part| (format!("INFLUXDB_{part}_DIR"), format!("{folder}/{part}"))),
            );
        });
        // InfluxDB sends the headers before it has made the database, so read the whole body.
        let reply = agent().post(format!("http://{}/query?q=CREATE+DATABASE+bench", peer.address)).send_empty();
        reply.unwrap().body_mut().read_to_vec().unwrap();
        peer
    }

    fn start(program: &str, prepare: impl Fn(&mut Command, SocketAddr, &str)) -> Self {
        let folder = TempDir::new().unwrap();
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut command = Command::new(program);
        prepare(&mut command, address, folder.path().to_str().unwrap());
        let peer = Self { process: Process::spawn(&mut command), address, folder };
        eventually(program, || agent().get(format!("http://{address}/ping")).call().is_ok());
        peer
    }

    pub fn get(&self, path: &str) {
        assert_eq!(agent().get(format!("http://{}{path}", self.address)).call().unwrap().status(), 200);
    }
}

fn agent() -> Agent {
    Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent()
}

/// Posts `count` bodies, roughly in order, over a few connections. A body that gets a 503 is sent again.
pub fn send<B: AsRef<[u8]>>(address: SocketAddr, path: &str, count: usize, body: impl Fn(usize) -> B + Sync) {
    send_over(CONNECTIONS, address, path, count, body);
}

pub fn send_over<B: AsRef<[u8]>>(
    connections: usize,
    address: SocketAddr,
    path: &str,
    count: usize,
    body: impl Fn(usize) -> B + Sync,
) {
    let url = format!("http://{address}{path}");
    let next = AtomicUsize::new(0);
    let work = || {
        let agent = agent();
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            if number >= count {
                break;
            }
            post_until_accepted(&agent, &url, body(number).as_ref());
        }
    };
    thread::scope(|scope| {
        for _ in 0..connections {
            scope.spawn(work);
        }
    });
}

fn post_until_accepted(agent: &Agent, url: &str, body: &[u8]) {
    for _ in 0..MAX_ATTEMPTS {
        let status = agent.post(url).send(body).unwrap().status();
        if status != 503 {
            assert_eq!(status, 204);
            return;
        }
        thread::sleep(Duration::from_millis(50));
    }
    panic!("{url} answered 503 to {MAX_ATTEMPTS} attempts");
}

/// The user and system time of a running process.
pub fn cpu_seconds(process: &Process) -> f64 {
    seconds_in_stat(&process.id().as_raw_nonzero().to_string(), 11)
}

/// The user and system time of all child processes that have ended.
pub fn children_cpu_seconds() -> f64 {
    seconds_in_stat("self", 13)
}

/// Adds two neighbouring fields of /proc/PID/stat. `first_field` counts from the field after the program's name.
fn seconds_in_stat(process: &str, first_field: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    let fields = after_name.split_whitespace().skip(first_field).take(2);
    let ticks: f64 = fields.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    ticks / TICKS_PER_SECOND
}
