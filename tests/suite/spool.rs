//! The disk spool: what Redis cannot take now is acknowledged from disk, and arrives later in order.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::json;
use tempfile::TempDir;

use crate::rig::{
    DAY, Daemon, Settings, Signal, Store, assert_mentions, eventually, eventually_eq, fleet, recent, run,
};

struct Spool(TempDir);

impl Spool {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn setting(&self) -> (&str, &str) {
        ("spool.dir", self.0.path().to_str().unwrap())
    }

    fn daemon(&self, store: &Store, settings: Settings) -> Daemon {
        store.daemon(&[&[self.setting()], settings].concat())
    }

    /// The size, path and time of each segment, smallest first.
    fn files(&self) -> Vec<(u64, PathBuf, SystemTime)> {
        let describe = |entry: fs::DirEntry| {
            let file = entry.metadata().ok()?;
            Some((file.len(), entry.path(), file.modified().unwrap()))
        };
        let queues = fs::read_dir(&self.0).unwrap().flatten().filter_map(|entry| fs::read_dir(entry.path()).ok());
        let mut files: Vec<_> = queues.flatten().flatten().filter_map(describe).collect();
        files.sort();
        files
    }

    fn size(&self) -> u64 {
        self.files().iter().map(|(size, ..)| size).sum()
    }
}

/// A store that is down, and a daemon that has to spool.
fn outage(settings: Settings) -> (Store, Spool, Daemon) {
    let mut store = Store::under_test();
    let spool = Spool::new();
    store.kill();
    let daemon = spool.daemon(&store, settings);
    (store, spool, daemon)
}

fn numbers(daemon: &Daemon) -> Vec<i64> {
    daemon.fields("m").iter().map(|fields| fields["n"].as_i64().unwrap()).collect()
}

#[track_caller]
fn check_outage(mut store: Store, begin: impl FnOnce(&mut Store), end: impl FnOnce(&mut Store)) {
    let spool = Spool::new();
    let time = recent();
    let daemon = spool.daemon(&store, &[]);
    begin(&mut store);
    daemon.write(fleet(100, 1, time));
    daemon.post("/v1/samples", r#"{"metric":"j","value":1}"#).is(200);
    daemon.get("/ready").is(200);
    assert_eq!([daemon.counted("spooled", "line_http"), daemon.counted("spooled", "json")], [100, 1]);
    assert!(daemon.metric("spool_bytes", &[]) > 0.0);
    end(&mut store);
    daemon.drain();
    assert_eq!((numbers(&daemon), daemon.points("j").len()), (vec![1; 100], 1));
    assert_eq!((daemon.counted("stored", "spool"), daemon.metric("points_refused_total", &[])), (101, 0.0));
    store.assert_only_meta_lasts();
}

#[test]
fn writes_are_taken_while_redis_is_down() {
    check_outage(Store::under_test(), Store::kill, Store::revive);
}

#[test]
fn writes_are_taken_while_redis_is_frozen() {
    check_outage(Store::under_test(), Store::freeze, Store::thaw);
}

#[test]
fn writes_are_taken_while_redis_is_full() {
    check_outage(
        Store::under_test(),
        |store| store.configure("maxmemory", "1"),
        |store| store.configure("maxmemory", "0"),
    );
}

#[test]
fn writes_are_taken_while_redis_lacks_replicas() {
    let require = |count| move |store: &mut Store| store.configure("min-replicas-to-write", count);
    check_outage(Store::under_test(), require("1"), require("0"));
}

#[test]
fn writes_are_taken_while_redis_is_read_only() {
    let mute_primary = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = mute_primary.local_addr().unwrap().port().to_string();
    check_outage(
        Store::single(&[]),
        |store| store.redis().call(&["REPLICAOF", "127.0.0.1", &port]),
        |store| store.redis().call(&["REPLICAOF", "NO", "ONE"]),
    );
}

#[test]
fn senders_that_get_no_reply_are_protected_too() {
    let (mut store, _spool, mut daemon) = outage(&[]);
    daemon.line_tcp().send("m,via=tcp n=1i\n");
    daemon.line_udp().send(b"m,via=udp n=1i").unwrap();
    eventually_eq(|| ["line_tcp", "line_udp"].map(|protocol| daemon.counted("spooled", protocol)), [1, 1]);
    daemon.stop(Signal::KILL);
    store.revive();
    daemon.revive();
    daemon.drain();
    assert_eq!(numbers(&daemon), [1, 1]);
}

#[test]
fn sigterm_spools_what_redis_has_not_confirmed() {
    let mut store = Store::under_test();
    let spool = Spool::new();
    let mut daemon = spool.daemon(&store, &[]);
    store.freeze();
    daemon.line_tcp().send("m n=1i\n");
    eventually_eq(|| daemon.counted("accepted", "line_tcp"), 1);
    assert_eq!(daemon.stop(Signal::TERM).code(), Some(0));
    store.kill();
    store.revive();
    daemon.revive();
    daemon.drain();
    assert_eq!(numbers(&daemon), [1]);
}

#[test]
fn a_new_write_never_loses_to_a_spooled_one() {
    let (mut store, _spool, daemon) = outage(&[]);
    let time = recent();
    for n in 0..20 {
        daemon.write(fleet(500, n, time + n) + &fleet(50, n, time - 1));
    }
    daemon.write(format!("m,host=h0 early=true {}", time - 1));
    store.revive();
    // From before the replay begins until after it has ended.
    let mut n = 20;
    eventually("the spool to empty under new writes", || {
        n += 1;
        daemon.write(fleet(50, n, time - 1));
        daemon.metric("spool_bytes", &[]) == 0.0
    });
    daemon.drain();
    let mut last: Vec<_> = daemon.points("m").into_iter().filter(|point| point.time < time).collect();
    assert_eq!(last.remove(0).fields, json!({"n": n, "early": true}));
    assert_eq!(last.into_iter().map(|point| point.fields).collect::<Vec<_>>(), vec![json!({"n": n}); 49]);
}

#[test]
fn the_spool_survives_restarts_with_every_type_and_time_intact() {
    let (mut store, _spool, mut daemon) = outage(&[]);
    let time = recent() + 7;
    daemon.write(format!("m big=18446744073709551615u,whole=18,text=\"é\\\"\",on=true,n=1i {time}"));
    daemon.stop(Signal::KILL);
    daemon.revive();
    daemon.write(format!("m n=2i {time}"));
    assert_eq!(daemon.stop(Signal::TERM).code(), Some(0));
    store.revive();
    daemon.revive();
    daemon.drain();
    let fields = json!({"big": u64::MAX, "whole": 18.0, "text": "é\"", "on": true, "n": 2});
    assert_eq!((daemon.times("m"), daemon.fields("m")), (vec![time], vec![fields]));
}

#[test]
fn what_was_replayed_does_not_come_back_after_a_crash() {
    let (mut store, spool, mut daemon) = outage(&[]);
    let time = recent();
    daemon.write(fleet(2000, 1, time));
    let full = spool.size();
    store.revive();
    daemon.drain();
    daemon.write_with_retries(fleet(2000, 2, time));
    daemon.stop(Signal::KILL);
    daemon.revive();
    daemon.drain();
    assert_eq!(numbers(&daemon), [2; 2000]);
    eventually("the disk space to be freed", || spool.size() < full / 2);
}

#[test]
fn a_point_that_outlives_the_raw_retention_in_the_spool_is_backfilled() {
    let (mut store, spool, mut daemon) = outage(&[]);
    let time = recent();
    daemon.write(format!("m n=1i {}\nm n=2i {time}", time - 5 * DAY));
    daemon.write(format!("m n=3i {}", time + 1));
    daemon.stop(Signal::TERM);
    store.revive();
    let daemon = spool.daemon(&store, &[("retention.raw", "1d")]);
    daemon.drain();
    assert_eq!(numbers(&daemon), [2, 3]);
    assert_eq!((daemon.refused("spool", "expired"), daemon.counted("stored", "spool")), (0, 3));
    assert_eq!(daemon.query("metric=m&from=-6d&to=-4d&step=1h&agg=sum")[0].fields["n"], 1);
}

#[test]
fn a_key_of_the_wrong_type_does_not_block_the_replay() {
    let store = Store::open();
    let spool = Spool::new();
    let time = recent();
    let daemon = spool.daemon(&store, &[]);
    daemon.write(format!("blocked n=0i {time}"));
    let key = store.keys("ts:ms:blocked:*:detail").remove(0);
    store.redis().call::<()>(&["SET", &key, "in the way", "EX", "1000"]);
    store.configure("maxmemory", "1");
    daemon.write(format!("m n=1i {time}\nblocked n=2i {time}"));
    daemon.write(format!("m n=3i {}", time + 1));
    store.configure("maxmemory", "0");
    daemon.drain();
    assert_eq!((numbers(&daemon), daemon.refused("spool", "wrong_type")), (vec![1, 3], 1));
    daemon.logged(&[key.trim_end_matches(":detail")]);
}

/// Spools the numbers below 21 one by one, damages the segment, spools 21, and returns those that never arrive.
fn lost_to(damage: impl FnOnce(&mut Vec<u8>)) -> Vec<i64> {
    let (mut store, spool, mut daemon) = outage(&[]);
    let time = recent();
    for n in 0..21 {
        daemon.write(fleet(1, n, time + n));
    }
    daemon.stop(Signal::KILL);
    let (_, segment, _) = spool.files().pop().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    damage(&mut bytes);
    fs::write(&segment, bytes).unwrap();
    daemon.revive();
    daemon.write(fleet(1, 21, time + 21));
    store.revive();
    daemon.drain();
    assert_eq!(daemon.metric("spool_damaged_records_total", &[]), 1.0);
    daemon.logged(&[segment.file_name().unwrap().to_str().unwrap()]);
    let found = numbers(&daemon);
    (0..22).filter(|n| !found.contains(n)).collect()
}

#[test]
fn a_torn_tail_costs_only_itself() {
    assert_eq!(lost_to(|bytes| bytes.truncate(bytes.len() - 3)), [20]);
}

#[test]
fn a_damaged_record_costs_only_itself() {
    let lost = lost_to(|bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0x10;
    });
    assert!(matches!(lost[..], [5..=15]), "{lost:?}");
}

/// A point of about 50 kB that does not compress to nothing.
fn bulky(n: i64, time: i64) -> String {
    let noise: String = (0..3000).map(|_| format!("{:016x}", rand::random::<u64>())).collect();
    format!("m n={n}i,noise=\"{noise}\" {}", time + n)
}

#[test]
fn at_its_cap_the_spool_refuses_and_keeps_what_it_has() {
    let (mut store, spool, daemon) = outage(&[("spool.max_size", "1MiB")]);
    let time = recent();
    assert_eq!(daemon.metric("spool_max_bytes", &[]), f64::from(1 << 20));
    let refusal = |n| Some((n, daemon.post("/write", bulky(n, time)))).filter(|(_, reply)| reply.status != 204);
    let (taken, reply) = (0..100).find_map(refusal).expect("a refusal");
    reply.asks_for_retry();
    assert!((1 << 19..=1 << 20).contains(&spool.size()), "{} bytes", spool.size());
    eventually("not ready", || daemon.get("/ready").status == 503);
    store.revive();
    daemon.drain();
    daemon.wait_until_ready();
    daemon.write(bulky(taken, time));
    daemon.drain();
    assert_eq!(numbers(&daemon), Vec::from_iter(0..=taken));
}

#[test]
fn on_a_full_disk_the_spool_refuses_and_keeps_what_it_has() {
    let mut store = Store::under_test();
    let spool = Spool::new();
    let time = recent();
    store.kill();
    // A limit on file size stands in for the disk. With its signal ignored, a write past it is cut short and fails.
    let plain = store.command(&[spool.setting()]);
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$0\" \"$@\""]).arg(plain.get_program());
    for (name, value) in plain.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let daemon = Daemon::launch(command);
    let limit_files = |current| prlimit(Some(daemon.process.id()), Resource::Fsize, Rlimit { current, maximum: None });
    daemon.write(format!("m n=0i {time}"));
    limit_files(Some(20_000)).unwrap();
    daemon.post("/write", bulky(1, time)).asks_for_retry();
    limit_files(None).unwrap();
    daemon.wait_until_ready();
    daemon.write(bulky(1, time));
    daemon.write(bulky(2, time));
    store.revive();
    daemon.drain();
    assert_eq!(numbers(&daemon), [0, 1, 2]);
}

#[test]
fn a_spool_that_cannot_be_written_does_not_keep_points_from_a_redis_that_is_back() {
    let (mut store, spool, daemon) = outage(&[]);
    fs::remove_dir_all(&spool.0).unwrap();
    daemon.line_tcp().send("m n=1i\n");
    daemon.post("/write", "other n=1i").asks_for_retry();
    daemon.get("/ready").asks_for_retry();
    // Longer than a flush may take before it is spooled.
    thread::sleep(Duration::from_secs(3));
    daemon.get("/ready").asks_for_retry();
    store.revive();
    daemon.drain();
    daemon.wait_until_ready();
    daemon.write_with_retries("m n=2i");
    assert_eq!(numbers(&daemon), [1, 2]);
}

#[test]
fn two_daemons_cannot_open_one_spool() {
    let store = Store::under_test();
    let spool = Spool::new();
    let first = spool.daemon(&store, &[]);
    assert_mentions(&run(store.command(&[spool.setting()]).arg("serve")).failed(), &[spool.setting().1]);
    first.write("m n=1i");
}

#[test]
fn a_spool_folder_is_made_or_the_failure_is_explained() {
    let store = Store::under_test();
    let dir = TempDir::new().unwrap();
    let new = format!("{}/new/spool", dir.path().display());
    let file = format!("{}/file", dir.path().display());
    store.daemon(&[("spool.dir", &new)]);
    assert!(fs::metadata(new).unwrap().is_dir());
    fs::write(&file, "").unwrap();
    assert_mentions(&run(store.command(&[("spool.dir", &file)]).arg("serve")).failed(), &[&file]);
}

#[test]
fn a_healthy_redis_costs_no_disk_writes() {
    let store = Store::under_test();
    let spool = Spool::new();
    let time = recent();
    let daemon = spool.daemon(&store, &[]);
    let before = spool.files();
    for n in 0..20 {
        daemon.write(fleet(50, n, time + n));
    }
    assert_eq!(daemon.points("m").len(), 1000);
    assert_eq!((spool.files(), daemon.metric("points_spooled_total", &[])), (before, 0.0));
}

#[test]
fn a_daemon_that_disagrees_with_the_store_keeps_its_spool() {
    let mut store = Store::standalone("open", &["--appendonly", "yes", "--appendfsync", "always"]);
    let spool = Spool::new();
    store.daemon(&[]).write("other n=1i");
    store.kill();
    let mut daemon = spool.daemon(&store, &[("storage.bucket", "hour")]);
    daemon.write("m n=1i");
    store.revive();
    assert_eq!(daemon.wait().code(), Some(1));
    assert_eq!(store.keys("ts:ms:m:*"), [""; 0]);
    let daemon = spool.daemon(&store, &[]);
    daemon.drain();
    assert_eq!(daemon.fields("m"), [json!({"n": 1})]);
}
