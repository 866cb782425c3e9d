//! A backup or a restore that is killed at any step, and is then run again, does what one clean run does.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use regex::Regex;

use super::{Folder, attempt, back_up, data_files, restore};
use crate::archive::gateway::{Action, Gateway};
use crate::archive::history::{LONG_RETENTION, grow_old};
use crate::archive::seaweed::Seaweed;
use crate::rig::{
    HOUR, Point, Process, Proxy, Settings, Signal, Store, assert_mentions, days_ago, eventually_slow, run,
};

/// A store with a day in its archive and one in Redis, and that archive.
fn store_with_archive(layout: &str) -> (Store, Folder) {
    let (store, archive) = (Store::standalone(layout, &[]), Folder::new());
    let lines = [days_ago(30), days_ago(2)].map(|day| format!("m v=1i {day}\nm v=2i {}\n", day + HOUR));
    store.write(LONG_RETENTION, lines.concat());
    run(store.command(&[archive.setting()]).arg("archive")).succeeded();
    grow_old(&store);
    run(store.command(&[]).arg("archive")).succeeded();
    store.compact(&[]);
    (store, archive)
}

fn answers(store: &Store) -> [Vec<Point>; 3] {
    let daemon = store.daemon(&[]);
    let answers =
        ["", "&step=1m&agg=max", "&step=1d&agg=sum"].map(|step| daemon.query(&format!("metric=m&from=0{step}")));
    drop(daemon);
    store.delete("ts:lease:*");
    answers
}

/// Kills the command when it sends Redis a step after `steps` others. Returns whether it got to its end first.
fn kill_after(
    store: &Store,
    settings: Settings,
    (command, folder): (&str, &Folder),
    steps: usize,
    is_step: fn(&[String]) -> bool,
) -> bool {
    let taken = Arc::new(AtomicUsize::new(0));
    let process = Arc::new(Mutex::new(None::<Process>));
    let victim = process.clone();
    let proxy = Proxy::to(store.redis(), move |words| {
        let is_fatal = is_step(words) && taken.fetch_add(1, Ordering::SeqCst) >= steps;
        is_fatal.then(|| {
            victim.lock().as_mut().map(|process| process.signal_if_alive(Signal::KILL));
            Proxy::error("ERR killed")
        })
    });
    let url = proxy.url();
    let mut command_line = store.command(&[settings, &[("redis.url", &url)]].concat());
    process.lock().get_or_insert_with(|| Process::spawn(command_line.arg(command).arg(&folder.path)));
    let status = crate::rig::wait_for("the command to end", || process.lock().as_mut()?.status());
    assert!(status.code().is_none_or(|code| code == 0), "{}", process.lock().as_ref().unwrap().stderr());
    store.delete("ts:lease:*");
    store.delete("ts:daemons");
    status.success()
}

#[test]
fn a_killed_backup_leaves_the_previous_one_whole() {
    let (store, _archive) = store_with_archive("open");
    let previous = Folder::new();
    back_up(&store, &previous);
    let old_answers = answers(&store);
    store.write(&[], format!("m v=5i {}\nm v=7i {}", days_ago(2), days_ago(1)));
    store.compact(&[]);
    let new_answers = answers(&store);
    let restored = |folder: &Folder| {
        let (store, archive) = (Store::standalone("packed", &[]), Folder::new());
        restore(&store, &[archive.setting()], folder);
        answers(&store)
    };
    let clean = Folder::new();
    back_up(&store, &clean);
    assert_eq!(restored(&clean), new_answers);
    let names =
        |folder: &Folder| Vec::from_iter(data_files(folder).iter().map(|file| file.file_name().unwrap().to_owned()));

    let is_step = |words: &[String]| words[0] == "HLEN" || words.iter().any(|word| word.ends_with(":0:compact"));
    for steps in 0.. {
        let folder = Folder::new();
        run(std::process::Command::new("cp").arg("-a").args([&previous.path, &folder.path])).succeeded();
        if kill_after(&store, &[], ("backup", &folder), steps, is_step) {
            return assert!(steps > 3, "it took only {steps} steps");
        }
        assert_eq!(restored(&folder), old_answers);
        back_up(&store, &folder);
        assert_eq!(names(&folder), names(&clean));
        assert_eq!(fs::read_dir(&folder.path).unwrap().count(), 2);
    }
}

#[test]
fn a_restore_may_be_killed_at_any_step() {
    let (original, _archive) = store_with_archive("packed");
    let folder = Folder::new();
    back_up(&original, &folder);
    let expected = answers(&original);
    // Each file of the archive is put in place after a renewal of the lease.
    let is_step = |words: &[String]| {
        let is_about_data = words.iter().any(|word| word.contains(":seg:") || word.contains(":sealed:"));
        let is_commit = words[0].starts_with("EVAL") && is_about_data && words.len() > 6;
        is_commit || words.iter().any(|word| word == "renew")
    };
    for steps in 0.. {
        let layout = ["open", "packed"][steps % 2];
        let (store, archive) = (Store::standalone(layout, &[]), Folder::new());
        let has_finished = kill_after(&store, &[archive.setting()], ("restore", &folder), steps, is_step);
        store.assert_only_meta_lasts();
        restore(&store, &[], &folder);
        assert_eq!(answers(&store), expected, "after {steps} steps");
        if has_finished {
            return assert!(steps > 8, "it took only {steps} steps");
        }
    }
}

#[test]
#[ignore = "needs SeaweedFS: scripts/test --all"]
fn a_backup_may_be_killed_after_any_change_to_s3_and_resumes() {
    let server = Seaweed::start();
    let (store, _archive) = store_with_archive("packed");
    let place = Path::new("s3://metrics/cold");
    // Each kind of change is fatal the first time, and goes through in later runs.
    let fatal_steps = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = fatal_steps.clone();
    let varying = Regex::new(r"upload-\w+|uploadId=[^&]+|[\d-]{11}[0-9a-f]+\.").unwrap();
    let gateway = Gateway::to(&server.endpoint, move |request| {
        let is_change = !request.starts_with("GET") && !request.starts_with("HEAD");
        let is_new = is_change && seen.lock().insert(varying.replace_all(request, "").into_owned());
        if is_new { Action::SwallowReply } else { Action::Pass }
    });
    let direct = &server.settings()[1..];
    let settings = [direct, &[("archive.endpoint", &gateway.endpoint)]].concat();
    let (restored, new_archive) = (Store::open(), Folder::new());
    let mut was_partial = false;
    let report: serde_json::Value = loop {
        let swallowed = gateway.swallowed_replies();
        store.delete("ts:lease:*");
        let mut run = Process::spawn(store.command(&settings).args(["backup", "--json"]).arg(place));
        // SeaweedFS can take longer over one write than the usual wait.
        eventually_slow("a fatal step or the end", || {
            gateway.swallowed_replies() > swallowed || run.status().is_some()
        });
        if run.status().is_some() {
            break serde_json::from_str(&run.stdout()).unwrap();
        }
        run.signal(Signal::KILL);
        run.wait();
        if !was_partial && fatal_steps.lock().iter().any(|step| step.contains("/files/")) {
            assert_mentions(&attempt(&restored, direct, "restore", place).failed(), &["partial"]);
            was_partial = true;
        }
    };
    assert!(was_partial && fatal_steps.lock().len() > 12, "{fatal_steps:?}");
    assert_eq!(report["files_copied"], 0);
    assert_eq!(server.count_objects_and_uploads()[0] as u64, report["files"].as_u64().unwrap() + 1);
    attempt(&restored, &[direct, &[new_archive.setting()]].concat(), "restore", place).succeeded();
    assert_eq!(answers(&restored), answers(&store));
}
