//! Moves to a real S3 server that is slow, fails or goes away, by processes that get killed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use regex::Regex;

use super::archive;
use super::gateway::{Action, Gateway};
use super::history::{History, LONG_RETENTION, assert_same_answers, grow_old};
use super::seaweed::Seaweed;
use crate::rig::{DAY, Daemon, Process, SECOND, Signal, Store, eventually, eventually_slow};

fn through<'a>(server: &'a Seaweed, gateway: &'a Gateway) -> Vec<(&'a str, &'a str)> {
    [&server.settings()[..], &[("archive.endpoint", &gateway.endpoint)]].concat()
}

#[test]
#[ignore = "needs SeaweedFS: scripts/test --all"]
fn a_move_may_be_killed_after_any_change_to_s3() {
    let server = Seaweed::start();
    let store = Store::standalone("packed", &[]);
    let day = History::of_days(2).start;
    let lines = |value| format!("m v={value}i {day}\nm v=10i {0}\nm,host=a v=100i {0}", day + DAY);
    // This daemon can only read, so all the work is left to the command.
    let read_only =
        Gateway::to(&server.endpoint, |request| if request.starts_with("GET") { Action::Pass } else { Action::Fail });

    // Each kind of change is fatal the first time, and goes through in later runs.
    let fatal_steps = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = fatal_steps.clone();
    let varying = Regex::new(r"upload-\w+|uploadId=[^&]+|_\d+\.|date%3D[\d-]+|\d+s_").unwrap();
    let gateway = Gateway::to(&server.endpoint, move |request| {
        let is_new = !request.starts_with("GET") && seen.lock().insert(varying.replace_all(request, "").into_owned());
        if is_new { Action::SwallowReply } else { Action::Pass }
    });

    // The second round changes a day that has moved.
    for value in [1, 2] {
        store.write(&[LONG_RETENTION, &through(&server, &read_only)].concat(), lines(value));
        grow_old(&store);
        let reader = store.daemon(&through(&server, &read_only));
        let check = |daemon: &Daemon| {
            for step in ["", "&step=1d&agg=sum"] {
                let page = daemon.get(&format!("/v1/query?metric=m&from=0{step}")).is(200).json();
                let values = Vec::from_iter(
                    crate::rig::Point::on_page(&page).into_iter().map(|point| point.fields["v"].clone()),
                );
                assert_eq!((values, page.get("warnings")), (vec![value.into(), 10.into(), 100.into()], None));
            }
        };
        loop {
            let swallowed = gateway.swallowed_replies();
            store.delete("ts:lease:*");
            let mut run = Process::spawn(store.command(&through(&server, &gateway)).arg("archive"));
            // SeaweedFS can take longer over one write than the usual wait.
            eventually_slow("a fatal step or the end", || {
                gateway.swallowed_replies() > swallowed || run.status().is_some()
            });
            if run.status().is_some_and(|status| status.success()) {
                break;
            }
            run.signal(Signal::KILL);
            run.wait();
            check(&reader);
        }
        assert!(store.all_segments().is_empty());
        check(&Store::single(&[]).daemon(&server.settings()));
        // The marker, two days, and two tiers.
        assert_eq!(server.count_objects_and_uploads()[0], 5);
    }
    assert!(fatal_steps.lock().len() > 20, "{fatal_steps:?}");
}

#[test]
#[ignore = "needs SeaweedFS: scripts/test --all"]
fn two_daemons_move_days_to_an_unreliable_s3_and_a_query_takes_few_requests() {
    let server = Seaweed::start();
    let store = Store::standalone("packed", &[]);
    let history = History::of_days(4);
    let expected = history.write(&store);

    let is_down = Arc::new(AtomicBool::new(true));
    let outage = is_down.clone();
    let count = AtomicUsize::new(0);
    let unreliable = Gateway::to(&server.endpoint, move |_| {
        sleep(Duration::from_millis(10));
        let is_unlucky = count.fetch_add(1, Ordering::Relaxed).is_multiple_of(23);
        if is_unlucky || outage.load(Ordering::Relaxed) { Action::Fail } else { Action::Pass }
    });
    let settings = through(&server, &unreliable);
    store.compact(&settings);
    grow_old(&store);
    let daemons = [store.daemon(&settings), store.daemon(&settings)];
    eventually("a failure", || {
        daemons.iter().any(|daemon| daemon.metric("job_failures_total", &[("task", "archive")]) > 0.0)
    });
    assert_eq!(BTreeSet::from_iter(store.segments("1h").iter().map(|segment| segment.start())).len(), 4);
    is_down.store(false, Ordering::Relaxed);
    // The marker, four days, and two months of two tiers.
    eventually_slow("the move", || store.all_segments().is_empty() && server.count_objects_and_uploads() == [9, 0]);
    drop(daemons);
    store.delete("ts:*lease:*");
    assert_eq!(archive(&store, &server.settings())["files_written"], 0);

    let counting = Gateway::to(&server.endpoint, |_| Action::Pass);
    let empty = Store::single(&[]);
    let reader = empty.daemon(&through(&server, &counting));
    reader.logged(&["can read the archive, but not add to it"]);
    counting.take_requests();
    let range = format!("start={}&end={}&step=1d", (history.end() - 365 * DAY) / SECOND, history.end() / SECOND);
    reader.get(&format!("/api/v1/query_range?query=rate(calls%7Bhost=%22a%22%7D%5B1d%5D)&{range}")).is(200);
    // The marker, three listings, and each file once.
    let requests = counting.take_requests();
    assert_eq!(requests.len(), 8, "{requests:#?}");
    assert_same_answers(&history.answers(&reader), &expected);
}
