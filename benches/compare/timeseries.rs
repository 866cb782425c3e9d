//! Pipelined `TS.MADD` beside line protocol, on the same samples.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Instant;

use crate::ingest::Workload;
use crate::rig::{Daemon, Store};
use crate::servers::{CONNECTIONS, cpu_seconds};

const SERIES: usize = 5_000;
const STEPS: usize = 400;
const SAMPLES_PER_COMMAND: usize = 1_000;
const ROUNDS: usize = 3;

/// Each connection's pipeline, with the number of lines in its replies. A key's samples all take one connection.
type Pipelines = Vec<(Vec<u8>, usize)>;

pub fn compare() {
    println!("packed: 5,000 series x {STEPS} steps; CPU of daemon + Redis");
    let workload = Workload::new(SERIES, STEPS, false);
    let samples = samples_of(&workload);
    for _ in 0..ROUNDS {
        measure(&workload, "line protocol", |daemon| {
            let address = daemon.http;
            let workload = &workload;
            move || workload.send(address)
        });
        for policy in ["LAST", "BLOCK"] {
            measure(&workload, &format!("TS.MADD, {policy}"), |daemon| {
                let address = daemon.address("resp.tcp");
                send(address, &keys_of(&workload, policy));
                let samples = &samples;
                move || send(address, samples)
            });
        }
    }
}

/// `prepare` returns the part that is timed, which returns its seconds.
fn measure<F: FnOnce() -> f64>(workload: &Workload, name: &str, prepare: impl FnOnce(&Daemon) -> F) {
    let store = Store::standalone("packed", &[]);
    let daemon = store.daemon(&[("resp.tcp", "127.0.0.1:0")]);
    let run = prepare(&daemon);
    let cpu = || [cpu_seconds(&daemon.process), cpu_seconds(&store.redis().process)];
    let before = cpu();
    let seconds = run();
    let after = cpu();
    workload.report(name, seconds, &[after[0] - before[0], after[1] - before[1]], "");
    assert_eq!(daemon.query("metric=cpu&match=host=host00042&from=-2h").len(), STEPS);
}

/// The series, the value and the time of a line.
fn parts_of(line: &str) -> [&str; 3] {
    let (series, rest) = line.split_once(" value=").unwrap();
    let (value, time) = rest.split_once(' ').unwrap();
    [series, value, time]
}

/// `cpu,host=a,region=b` has the key `a`.
fn key_of(series: &str) -> &str {
    series.split([',', '=']).nth(2).unwrap()
}

fn keys_of(workload: &Workload, policy: &str) -> Pipelines {
    let mut commands = redis::pipe();
    for line in workload.bodies[0].lines() {
        let [series, ..] = parts_of(line);
        commands.cmd("TS.CREATE").arg(key_of(series)).arg(("DUPLICATE_POLICY", policy, "LABELS", "__name__"));
        commands.arg(Vec::from_iter(series.split([',', '='])));
    }
    vec![(commands.get_packed_pipeline(), SERIES)]
}

fn samples_of(workload: &Workload) -> Pipelines {
    let mut pipelines = vec![(Vec::new(), 0); CONNECTIONS];
    for body in &workload.bodies {
        let lines = Vec::from_iter(body.lines());
        for (share, (bytes, reply_lines)) in lines.chunks(SERIES / CONNECTIONS).zip(&mut pipelines) {
            for some in share.chunks(SAMPLES_PER_COMMAND) {
                let mut command = redis::cmd("TS.MADD");
                for [series, value, time] in some.iter().copied().map(parts_of) {
                    command.arg((key_of(series), time, value));
                }
                bytes.extend(command.get_packed_command());
                *reply_lines += 1 + some.len();
            }
        }
    }
    pipelines
}

/// Returns the seconds until the last reply.
fn send(address: SocketAddr, pipelines: &Pipelines) -> f64 {
    let start = Instant::now();
    thread::scope(|scope| {
        for (bytes, reply_lines) in pipelines {
            let mut stream = TcpStream::connect(address).unwrap();
            let mut replies = BufReader::with_capacity(1 << 16, stream.try_clone().unwrap());
            scope.spawn(move || stream.write_all(bytes).unwrap());
            scope.spawn(move || {
                let mut line = Vec::new();
                for _ in 0..*reply_lines {
                    line.clear();
                    replies.read_until(b'\n', &mut line).unwrap();
                    assert!(matches!(line.first(), Some(b':' | b'*' | b'+')), "{}", line.escape_ascii());
                }
            });
        }
    });
    start.elapsed().as_secs_f64()
}
