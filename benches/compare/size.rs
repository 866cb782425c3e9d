//! Bytes a value, with every key and index counted.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use flate2::read::GzDecoder;

use crate::rig::{DAY, HOUR, MILLISECOND, Store, now};
use crate::servers::{Peer, send};

const PATH: &str = "/write?precision=ms";

/// `file` is gzipped line protocol of at most 28 days, in time order, with one field a line and times in milliseconds.
pub fn compare(file: &str) {
    let text = std::io::read_to_string(GzDecoder::new(File::open(file).unwrap())).unwrap();
    let lines = Vec::from_iter(text.lines().filter_map(|line| line.rsplit_once(' ')));
    let time = |(_, time): &(&str, &str)| time.parse::<i64>().unwrap();
    // By whole days, so that buckets split it as they did.
    let shift = (now() - HOUR - time(&lines[lines.len() - 1]) * MILLISECOND) / DAY * DAY / MILLISECOND;
    let body = |lines: &[(&str, &str)]| {
        String::from_iter(lines.iter().map(|line| format!("{} {}\n", line.0, time(line) + shift)))
    };
    let bodies = Vec::from_iter(lines.chunks(5_000).map(body));
    let report =
        |target: &str, bytes: u64| println!("  {target:<22}{:>8.2} bytes/value", bytes as f64 / lines.len() as f64);

    println!("{file}: {} values", lines.len());
    for (layout, rollups) in [("packed", ""), ("packed", "1m:90d,1h:2y"), ("open", ""), ("open", "1m:90d,1h:2y")] {
        let (store, settings) =
            (Store::standalone(layout, &[]), [("retention.raw", "30d"), ("retention.rollups", rollups)]);
        let daemon = store.daemon(&settings);
        send(daemon.http, PATH, bodies.len(), |number| &bodies[number]);
        store.compact(&settings);
        let size = |key: &String| store.redis().call::<Option<u64>>(&["MEMORY", "USAGE", key, "SAMPLES", "0"]);
        report(
            &format!("{layout}{}", if rollups.is_empty() { "" } else { ", rollups" }),
            store.keys("*").iter().filter_map(size).sum(),
        );
    }
    let peer = Peer::victoria();
    send(peer.address, PATH, bodies.len(), |number| &bodies[number]);
    for path in ["/internal/force_flush", "/internal/force_merge"] {
        peer.get(path);
        std::thread::sleep(Duration::from_secs(3));
    }
    report("VictoriaMetrics", ["data", "indexdb"].iter().map(|part| bytes_under(&peer.folder.path().join(part))).sum());
}

fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| bytes_under(&entry.unwrap().path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}
