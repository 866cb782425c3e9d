//! Points a second, and CPU a point.

use std::fmt::Write;
use std::io::Seek;
use std::process::Command;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::rig::{MILLISECOND, Redis, Store, now, run};
use crate::servers::{Peer, children_cpu_seconds, cpu_seconds, send};

const POINTS_PER_REQUEST: usize = 5_000;
const PATH: &str = "/write?db=bench&precision=ms";
const MODES: [&str; 10] =
    ["user", "system", "idle", "nice", "iowait", "irq", "softirq", "steal", "guest", "guest_nice"];
const DEFAULT_ROLLUPS: &str = "1m:90d,1h:2y";

/// Each series reports every ten seconds, up to a minute ago.
pub struct Workload {
    series: usize,
    steps: usize,
    pub bodies: Vec<String>,
}

impl Workload {
    /// Values walk at random: one float, or if `wide` ten integers.
    pub fn new(series: usize, steps: usize, wide: bool) -> Self {
        let mut random = StdRng::seed_from_u64(1);
        let start = now() / MILLISECOND - 60_000 - 10_000 * steps as i64;
        let fields_per_point = if wide { MODES.len() } else { 1 };
        let mut levels: Vec<i32> = (0..series * fields_per_point).map(|_| random.random_range(0..1_000)).collect();
        let mut bodies = Vec::new();
        for step in 0..steps as i64 {
            for level in &mut levels {
                *level = (*level + random.random_range(-20..=20)).clamp(0, 1_000);
            }
            let time = start + 10_000 * step;
            for (host, levels) in levels.chunks(fields_per_point).enumerate() {
                if host % POINTS_PER_REQUEST == 0 {
                    bodies.push(String::new());
                }
                let fields =
                    if wide { integer_fields(levels) } else { format!("value={:?}", f64::from(levels[0]) / 10.0) };
                let body = bodies.last_mut().unwrap();
                writeln!(body, "cpu,host=host{host:05},region=eu-{} {fields} {time}", host % 10).unwrap();
            }
        }
        Self { series, steps, bodies }
    }

    fn points(&self) -> f64 {
        (self.series * self.steps) as f64
    }

    /// Returns the seconds that it took.
    pub fn send(&self, address: std::net::SocketAddr) -> f64 {
        let start = Instant::now();
        send(address, PATH, self.bodies.len(), |number| &self.bodies[number]);
        start.elapsed().as_secs_f64()
    }

    pub fn report(&self, target: &str, seconds: f64, cpu: &[f64], rest: &str) {
        let micros: Vec<_> = cpu.iter().map(|seconds| format!("{:.2}", seconds * 1e6 / self.points())).collect();
        println!(
            "  {target:<22}{:>10.0} points/s   CPU µs/point {:<20} {rest}",
            self.points() / seconds,
            micros.join(" + ")
        );
    }
}

fn integer_fields(levels: &[i32]) -> String {
    let fields: Vec<_> =
        MODES.iter().zip(levels).map(|(mode, level)| format!("usage_{mode}={}i", level / 10)).collect();
    fields.join(",")
}

pub fn compare() {
    for (name, wide) in [("narrow", false), ("wide", true)] {
        println!(
            "{name}: 5,000 series x 200 steps; CPU of daemon + Redis + all the work that was left, done by `compact`"
        );
        let workload = Workload::new(5_000, 200, wide);
        for (layout, rollups) in [("packed", ""), ("packed", DEFAULT_ROLLUPS), ("open", ""), ("open", DEFAULT_ROLLUPS)]
        {
            tidegate(&workload, layout, rollups);
        }
        peer(&workload, "VictoriaMetrics", &Peer::victoria(), "/internal/force_flush");
        peer(&workload, "InfluxDB", &Peer::influx(), "/debug/vars");
        piped(&workload);
    }
}

pub fn scale() {
    for series in [10_000, 100_000, 1_000_000] {
        println!("{series} series x 20 steps");
        tidegate(&Workload::new(series, 20, false), "packed", "");
    }
}

fn tidegate(workload: &Workload, layout: &str, rollups: &str) {
    let store = Store::standalone(layout, &[]);
    let settings = [("retention.rollups", rollups)];
    let daemon = store.daemon(&settings);
    let redis = store.redis();
    let cpu = || [cpu_seconds(&daemon.process), cpu_seconds(&redis.process), children_cpu_seconds()];
    let before = cpu();
    let seconds = workload.send(daemon.http);
    let sent = cpu();
    let journals = store.keys("ts:v2:*:journal");
    let size = |key: &String| redis.call::<Option<usize>>(&["MEMORY", "USAGE", key, "SAMPLES", "0"]);
    let unfolded = journals.iter().filter_map(size).max().unwrap_or(0) >> 10;

    let before_compact = cpu();
    assert!(store.command(&settings).arg("compact").output().unwrap().status.success());
    let left = cpu().iter().sum::<f64>() - before_compact.iter().sum::<f64>();
    let slow: usize = redis.call(&["SLOWLOG", "LEN"]);
    let rest =
        format!("peak {} MiB, largest journal {unfolded} KiB, {slow} commands over 10 ms", daemon.peak_memory() >> 20);
    let target = format!("{layout}{}", if rollups.is_empty() { "" } else { ", rollups" });
    workload.report(&target, seconds, &[sent[0] - before[0], sent[1] - before[1], left], &rest);
    assert_eq!(daemon.query("metric=cpu&match=host=host00042&from=-2h").len(), workload.steps);
}

/// The timing includes a request for `flush_path`, because VictoriaMetrics answers a write before its points can be found.
fn peer(workload: &Workload, name: &str, peer: &Peer, flush_path: &str) {
    let before = cpu_seconds(&peer.process);
    let start = Instant::now();
    workload.send(peer.address);
    peer.get(flush_path);
    let rest = format!("peak {} MiB", peer.process.peak_memory() >> 20);
    workload.report(name, start.elapsed().as_secs_f64(), &[cpu_seconds(&peer.process) - before], &rest);
}

/// ZADD, HSET and two EXPIREATs for each point, encoded beforehand: what Redis allows without any grouping.
fn piped(workload: &Workload) {
    let redis = Redis::start(&[]);
    let mut file = tempfile::tempfile().unwrap();
    let expiry = now() / MILLISECOND / 1_000 + 86_400;
    for body in &workload.bodies {
        let mut commands = redis::pipe();
        for line in body.lines() {
            let (series, rest) = line.split_once(' ').unwrap();
            let (fields, time) = rest.split_once(' ').unwrap();
            let key = format!("ts:ms:{}:20240612", series.replacen(',', ":", 1));
            let detail = format!("{key}:detail");
            let fields = fields.split(',').filter_map(|field| field.trim_end_matches('i').split_once('='));
            let json: Value = fields.map(|(name, n)| (name, n.parse::<Value>().unwrap())).collect();
            commands
                .zadd(&key, time, time)
                .hset(&detail, time, json.to_string())
                .expire_at(&key, expiry)
                .expire_at(&detail, expiry);
        }
        std::io::Write::write_all(&mut file, &commands.get_packed_pipeline()).unwrap();
    }
    file.rewind().unwrap();
    let before = cpu_seconds(&redis.process);
    let start = Instant::now();
    run(Command::new("redis-cli").args(["-u", &redis.url(), "--pipe"]).stdin(file)).succeeded();
    workload.report("piped into Redis", start.elapsed().as_secs_f64(), &[cpu_seconds(&redis.process) - before], "");
}
