//! The peers, and sending to and measuring any server.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use ureq::Agent;

use crate::rig::{Process, eventually, free_port};

const CONNECTIONS: usize = 4;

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
        // It sends the headers before it has done the work.
        let reply = agent().post(format!("http://{}/query?q=CREATE+DATABASE+bench", peer.address)).send_empty();
        reply.unwrap().body_mut().read_to_vec().unwrap();
        peer
    }

    fn start(program: &str, prepare: impl Fn(&mut Command, SocketAddr, &str)) -> Self {
        let (folder, address, mut command) =
            (TempDir::new().unwrap(), ([127, 0, 0, 1], free_port()).into(), Command::new(program));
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

/// Posts `count` bodies, about in order, over a few connections, and each again after a 503.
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
    let (next, url) = (AtomicUsize::new(0), format!("http://{address}{path}"));
    let work = || {
        let (agent, numbers) = (agent(), std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)));
        for body in numbers.take_while(|number| *number < count).map(&body) {
            let statuses = (0..200).map(|_| agent.post(&url).send(body.as_ref()).unwrap().status());
            let answered = |status: &_| {
                *status != 503 || {
                    thread::sleep(Duration::from_millis(50));
                    false
                }
            };
            assert_eq!(statuses.into_iter().find(answered).unwrap(), 204);
        }
    };
    thread::scope(|scope| (0..connections).for_each(|_| _ = scope.spawn(work)));
}

/// User and system time of a running process.
pub fn cpu_seconds(process: &Process) -> f64 {
    ticks(&process.id().as_raw_nonzero().to_string(), 11)
}

/// That of all children that have ended.
pub fn children_cpu_seconds() -> f64 {
    ticks("self", 13)
}

fn ticks(process: &str, place: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let figures = stat.rsplit(')').next().unwrap().split_whitespace().skip(place).take(2);
    figures.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
