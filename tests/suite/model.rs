//! Random writes, backfills, deletes, jobs, crashes and passing days, held against a plain map.
//!
//! Days pass on the daemons' clock alone. The test deletes each key at its expiry, as Redis would.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::rig::{DAY, Daemon, HOUR, MINUTE, Process, Settings, Signal, Store, now, run, shift_clock};

const SETTINGS: Settings = &[("retention.raw", "3d"), ("retention.rollups", "10m:6d,1h:9d")];
const RULES: &str = r#"[
    { match = 'm{host="h0"}', raw = "5d", rollups = "10m:8d,1h:12d" },
    { match = 'm{host=~"h[01]"}', raw = "2d" },
]"#;
const STEPS: usize = 45;

/// What is read, and its step: raw points, and each tier.
const READS: [(&str, i64); 3] = [("", 1), ("&step=10m&agg=sum", 10 * MINUTE), ("&step=1h&agg=sum", HOUR)];

#[derive(Clone, Copy, Debug)]
struct Game {
    layout: &'static str,
    has_rules: bool,
    has_archive: bool,
    seed: u64,
}

/// A host, a field and a time.
type Place = (String, String, i64);

struct World {
    game: Game,
    store: Store,
    archive: TempDir,
    daemon: Daemon,
    ahead: i64,
    random: StdRng,
    values: BTreeMap<Place, i64>,
}

impl Game {
    fn command(self, store: &Store, archive: &TempDir) -> Command {
        let url = format!("file://{}", archive.path().display());
        let mut settings = SETTINGS.to_vec();
        // Deletes leave audit events.
        settings.push(("retention.events", "9d"));
        settings.extend(self.has_rules.then_some(("retention.rules", RULES)));
        settings.extend(self.has_archive.then_some(("archive.url", url.as_str())));
        store.command(&settings)
    }

    /// For how many days each of the [`READS`] is kept.
    fn days_kept(self, host: &str) -> [i64; 3] {
        match host {
            "h0" if self.has_rules => [5, 8, 12],
            "h1" if self.has_rules => [2, 6, 9],
            _ => [3, 6, 9],
        }
    }
}

impl World {
    fn new(game: Game) -> Self {
        let (store, archive) = (Store::standalone(game.layout, &[]), TempDir::new().unwrap());
        let daemon = Daemon::launch(game.command(&store, &archive));
        daemon.wait_until_ready();
        let random = StdRng::seed_from_u64(game.seed);
        Self { game, store, archive, daemon, ahead: 0, random, values: BTreeMap::new() }
    }

    fn now(&self) -> i64 {
        now() + self.ahead
    }

    fn command(&self) -> Command {
        let mut command = self.game.command(&self.store, &self.archive);
        shift_clock(&mut command, self.ahead);
        command
    }

    /// The times are coarse, so that many points replace earlier ones.
    fn new_lines(&mut self, hosts: &[&str], max_age: i64) -> String {
        let mut lines = String::new();
        for _ in 0..self.random.random_range(1..60) {
            let host = hosts[self.random.random_range(0..hosts.len())];
            let field = ["a", "b"][self.random.random_range(0..2)];
            let time = (self.now() - self.random.random_range(0..max_age)) / (25 * MINUTE) * (25 * MINUTE);
            let value = self.random.random_range(-1000..1000);
            lines += &format!("m,host={host} {field}={value}i {time}\n");
            self.values.insert((host.into(), field.into(), time), value);
        }
        lines
    }

    fn write(&mut self) {
        let lines = self.new_lines(&["h0", "h1", "h2", "h3", "h4", "h5"], 2 * DAY - HOUR);
        self.daemon.write_with_retries(lines);
    }

    /// Without an archive, a point can be replaced only on the day that it was backfilled, so each day has its own host.
    fn backfill_host(&self) -> String {
        if self.game.has_archive { "h2".into() } else { format!("day{}", self.ahead / DAY) }
    }

    fn backfill(&mut self) {
        let host = self.backfill_host();
        let lines = self.new_lines(&[&host], 8 * DAY);
        self.daemon.post_with_retries("/write?on_skew=backfill", lines);
    }

    /// The range cuts a window only where every host still has raw points.
    fn delete(&mut self, crash_first: bool) {
        let [a, b] = [(); 2].map(|()| {
            let age = self.random.random_range(0..8 * DAY) / self.random.random_range(1..8);
            let unit = if age < 2 * DAY - HOUR { MINUTE } else { HOUR };
            (self.now() - age) / unit * unit
        });
        let range = a.min(b)..a.max(b) + HOUR;
        let digits = [(); 3].map(|()| self.random.random_range(0..6).to_string()).concat();
        let arguments = [
            "delete".into(),
            format!(r#"m{{host=~".*[{digits}]"}}"#),
            format!("--from={}", range.start),
            format!("--to={}", range.end - 1),
            "--yes".into(),
        ];
        if crash_first {
            self.crash(&arguments);
        }
        run(self.command().args(arguments)).succeeded();
        self.values
            .retain(|(host, _, time), _| !(range.contains(time) && host.ends_with(|last| digits.contains(last))));
    }

    fn compact(&self) {
        run(self.command().arg("compact")).succeeded();
        if self.game.has_archive {
            run(self.command().arg("archive")).succeeded();
        }
    }

    fn crash(&mut self, arguments: &[String]) {
        let mut job = Process::spawn(self.command().args(arguments));
        sleep(Duration::from_millis(self.random.random_range(10..90)));
        job.signal_if_alive(Signal::KILL);
        job.wait();
        self.restart_after(0);
    }

    /// Kills the daemon, and starts another when `outage` has passed.
    fn restart_after(&mut self, outage: i64) {
        self.daemon.stop(Signal::KILL);
        self.store.delete("ts:lease:*");
        // The open layout's keys expire whether or not their rollups have been made.
        // Backfilled points expire after a day too, and a later piece of their window would then pass for a repeat.
        let has_backfill = self.values.keys().any(|(host, ..)| *host == self.backfill_host());
        if outage > 0 && (self.game.layout == "open" || (has_backfill && !self.game.has_archive)) {
            self.compact();
        }
        self.ahead += outage;
        for (key, expiry) in self.store.expiries(&["ts:ms:*", "ts:v2:*", "ts:ix:*"]) {
            if expiry <= self.now() {
                self.store.redis().call::<()>(&["DEL", &key]);
            }
        }
        self.daemon = Daemon::launch(self.command());
        self.daemon.wait_until_ready();
    }

    /// Each place from `from` on with its value, or each window of a step with its sum.
    fn read(&self, from: i64, step: &str) -> BTreeMap<Place, i64> {
        let mut found = BTreeMap::new();
        for point in self.daemon.query(&format!("metric=m&from={from}&to={}{step}", self.now() + HOUR)) {
            for (field, value) in point.fields.as_object().unwrap() {
                let host = point.labels["host"].as_str().unwrap().into();
                found.insert((host, field.clone(), point.time), value.as_i64().unwrap());
            }
        }
        found
    }

    fn sums(&self, from: i64, step: i64) -> BTreeMap<Place, i64> {
        let mut sums = BTreeMap::new();
        for ((host, field, time), value) in self.values.iter().filter(|((.., time), _)| *time >= from) {
            *sums.entry((host.clone(), field.clone(), time / step * step)).or_default() += value;
        }
        sums
    }

    fn check(&self, history: &[&str]) {
        let first_day_within = |days: i64| (self.now() - days * DAY + MINUTE) / DAY * DAY;
        for (index, (parameters, step)) in READS.into_iter().enumerate() {
            let is_kept = |(host, _, time): &Place| *time >= first_day_within(self.game.days_kept(host)[index]);
            let from = first_day_within(self.game.days_kept("h0")[index]);
            let (mut found, mut expected) = (self.read(from, parameters), self.sums(from, step));
            found.retain(|place, _| is_kept(place));
            expected.retain(|place, _| is_kept(place));
            let difference = found.keys().chain(expected.keys()).find(|place| found.get(place) != expected.get(place));
            let difference = difference.map(|place| (place, found.get(place), expected.get(place), self.now()));
            assert_eq!(difference, None, "{:?}, {parameters:?} after {history:?}", self.game);
        }
    }
}

fn play(game: Game) {
    const MOVES: [&str; 11] = [
        "write",
        "write",
        "write",
        "backfill",
        "backfill",
        "delete",
        "crash a delete",
        "compact",
        "crash a job",
        "restart",
        "outage",
    ];
    let mut world = World::new(game);
    let mut history = Vec::new();
    for _ in 0..STEPS {
        let days = world.random.random_range(1..=4);
        let step = MOVES[world.random.random_range(0..MOVES.len())];
        match step {
            "write" => world.write(),
            "backfill" => world.backfill(),
            "delete" => world.delete(false),
            "crash a delete" => world.delete(true),
            "compact" => world.compact(),
            "crash a job" => world.crash(&[if game.has_archive { "archive" } else { "compact" }.into()]),
            "restart" => world.restart_after(0),
            _ => world.restart_after(days * DAY),
        }
        history.push(step);
        world.check(&history);
    }

    // With no daemon running, everything goes by itself.
    world.write();
    world.daemon.stop(Signal::KILL);
    let mut left = world.store.expiries(&["ts:*"]);
    left.retain(|_, expiry| *expiry > world.now() + 45 * DAY || *expiry < 0);
    assert_eq!(Vec::from_iter(left.keys()), ["ts:meta"]);
}

#[test]
fn both_layouts_agree_with_a_plain_map() {
    thread::scope(|scope| {
        for (layout, has_rules, has_archive, seed) in [
            ("open", true, false, 1),
            ("packed", false, false, 2),
            ("packed", true, false, 3),
            ("packed", true, true, 4),
            ("open", false, true, 5),
        ] {
            scope.spawn(move || play(Game { layout, has_rules, has_archive, seed }));
        }
    });
}
