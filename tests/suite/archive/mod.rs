//! The archive.

mod deleting;
mod directory;
mod expiring;
pub mod gateway;
pub mod history;
mod holding;
mod moving;
mod owning;
mod peers;
mod reading;
mod s3;
pub mod seaweed;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::history::grow_old;
use crate::rig::{DAY, Daemon, HOUR, Point, Settings, Store, run};

/// A directory for an archive or a backup, which does not exist at first.
pub struct Folder {
    _parent: TempDir,
    pub path: PathBuf,
    pub url: String,
}

impl Folder {
    pub fn new() -> Self {
        let parent = TempDir::new().unwrap();
        let path = parent.path().join("cold storage");
        Self { url: format!("file://{}", path.display()), path, _parent: parent }
    }

    /// A copy of what version 0.1 wrote for the points of `write_samples`.
    fn of_format_1() -> Self {
        let folder = Self::new();
        let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/archive-v1");
        run(Command::new("cp").arg("-r").args([&golden, &folder.path])).succeeded();
        folder
    }

    /// The same, and a later day with one histogram.
    fn with_histograms() -> Self {
        let folder = Self::of_format_1();
        let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/archive-histograms/date=2024-06-14");
        run(Command::new("cp").arg("-r").args([&golden, &folder.path])).succeeded();
        folder
    }

    pub fn setting(&self) -> (&str, &str) {
        ("archive.url", &self.url)
    }

    /// Puts a file in the folder's place, so that nothing can be read or written.
    fn spoil(&self) {
        _ = fs::rename(&self.path, self.path.with_extension("aside"));
        fs::write(&self.path, "").unwrap();
    }

    fn restore(&self) {
        fs::remove_file(&self.path).unwrap();
        _ = fs::rename(self.path.with_extension("aside"), &self.path);
    }

    /// The files of every day, sorted.
    fn files(&self) -> Vec<PathBuf> {
        list(&self.path).iter().filter(|day| !day.ends_with("_rollups")).flat_map(|day| list(day)).collect()
    }

    /// The files in the folder of rollups, sorted.
    fn rollups(&self) -> Vec<PathBuf> {
        list(&self.path.join("_rollups"))
    }
}

pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().map(|each| each.unwrap().path()));
    paths.sort();
    paths
}

/// Runs `tidegate archive`, and returns its report.
#[track_caller]
fn archive(store: &Store, settings: Settings) -> Value {
    run(store.command(settings).args(["archive", "--json"])).json()
}

/// What a daemon on an empty Redis reads.
#[track_caller]
fn archived(settings: Settings) -> Vec<Point> {
    all_points(&Store::single(&[]).daemon(settings))
}

#[track_caller]
pub fn all_points(daemon: &Daemon) -> Vec<Point> {
    let metrics = daemon.get("/v1/names/metrics?from=0").is(200).json();
    let metrics = metrics["names"].as_array().unwrap().iter().map(|name| crate::rig::encode(name.as_str().unwrap()));
    metrics.flat_map(|metric| daemon.query(&format!("metric={metric}&from=0"))).collect()
}

/// Every type and some awkward names, on two days. Returns the 2 points of `awkward`, then the 60 of `m`.
pub fn write_samples(daemon: &Daemon, day: i64) -> Vec<Point> {
    let fields = json!({
        "zero": -0.0, "tiny": 5e-324, "whole": 18.0, "stale": {"float": "stale"}, "nan": {"float": "NaN"},
        "least": i64::MIN, "most": u64::MAX, "flag": false, "a text": "潮 \"x\"\n", "empty": "",
    });
    let labels = json!({"{x}": "a,b=c 潮", "host": "'"});
    let mut points = vec![
        Point::new("awkward: name", labels.clone(), day + 1, fields),
        Point::new("awkward: name", labels, day + DAY - 1, json!({"zero": "now a text"})),
    ];
    for (host, n) in (0..5).flat_map(|host| (0..12).map(move |n| (host, n))) {
        let fields = json!({"n": n * host, "x": n as f64 / 10.0});
        points.push(Point::new("m", json!({"host": format!("h{host}")}), day + n * 4 * HOUR, fields));
    }
    let sample = |point: &Point| json!({"metric": point.metric, "labels": point.labels, "timestamp": point.time, "fields": point.fields});
    let reply = daemon.post("/v1/samples", Value::from_iter(points.iter().map(sample)).to_string()).is(200);
    assert_eq!(reply.json()["accepted"], points.len());
    points
}

/// Texts that hardly compress, 60 kB each, so that an upload takes a while.
pub fn write_bulk(daemon: &Daemon, day: i64, count: i64) -> Vec<Point> {
    use base64::Engine;
    use rand::{Rng, SeedableRng};

    let mut random = rand::rngs::SmallRng::seed_from_u64(1);
    let mut noise = vec![0; 45_000];
    let point = |n| {
        random.fill_bytes(&mut noise);
        let text = base64::engine::general_purpose::STANDARD.encode(&noise);
        daemon.write_with_retries(format!("bulk text=\"{text}\" {}", day + n));
        Point::new("bulk", json!({}), day + n, json!({"text": text}))
    };
    (0..count).map(point).collect()
}
