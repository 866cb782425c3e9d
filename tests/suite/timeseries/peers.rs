//! Several daemons serve the same keys, and any of them may die.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde_json::{Value, json};

use super::client::{encode, error_of, socket};
use super::{BLOCKED, Client, MINUTE, NO_KEY, SECOND, over_http, past_hour, serve, start, values_over_http};
use crate::rig::{Daemon, Proxy, Signal, Store, eventually, eventually_eq, wait_for};

const WRITERS: usize = 4;

/// Runs `work` at once on two connections to each daemon. It is given the number of its connection.
fn race<T: Send>(daemons: &[Daemon; 2], work: impl Fn(&mut Client, usize) -> T + Sync) -> Vec<T> {
    let clients = [0, 1, 0, 1].map(|daemon| Client::to(&daemons[daemon]));
    let work = &work;
    thread::scope(|scope| {
        let spawn = |(writer, mut client)| scope.spawn(move || work(&mut client, writer));
        let writers = Vec::from_iter(clients.into_iter().enumerate().map(spawn));
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    })
}

/// Repeats a command for as long as its reply is `TRYAGAIN`.
#[track_caller]
fn insist(client: &mut Client, command: &str) -> Value {
    wait_for(command, || Some(client.ask(command)).filter(|reply| !error_of(reply).starts_with("TRYAGAIN")))
}

#[test]
fn increments_and_duplicate_policies_are_exact_when_two_daemons_race() {
    let (store, first, mut client) = start(&[]);
    let daemons = [first, serve(&store, &[])];
    let base = past_hour();

    race(&daemons, |client, _| {
        for _ in 0..25 {
            client.call("TS.INCRBY hits 3");
            client.call("TS.DECRBY hits 1");
        }
    });
    assert_eq!(client.newest("hits").1, 200.0);

    // The times run backwards, so all but the first need the stored value, and not just the newest sample.
    let times = [base + 2, base + 1, base];
    race(&daemons, |client, writer| {
        for (time, policy) in times.iter().flat_map(|time| ["SUM", "MIN", "MAX"].map(|policy| (time, policy))) {
            client.call(format!("TS.ADD {policy} {time} {} DUPLICATE_POLICY {policy}", writer + 1));
        }
    });
    for (key, value) in [("SUM", 10.0), ("MIN", 1.0), ("MAX", 4.0)] {
        assert_eq!(client.range(key), [base, base + 1, base + 2].map(|time| (time, value)), "{key}");
    }

    let times = Vec::from_iter((0..10).chain((10..20).rev()).map(|offset| base + offset));
    let replies = race(&daemons, |client, writer| {
        Vec::from_iter(times.iter().map(|time| client.ask(format!("TS.ADD once {time} {writer}"))))
    });
    let stored = client.range("once");
    for (place, &time) in times.iter().enumerate() {
        let (admitted, others): (Vec<_>, Vec<_>) = (0..WRITERS).partition(|&writer| replies[writer][place] == time);
        assert_eq!(admitted.len(), 1, "{replies:?}");
        assert!(others.iter().all(|&writer| error_of(&replies[writer][place]).starts_with(BLOCKED)), "{replies:?}");
        assert!(stored.contains(&(time, admitted[0] as f64)), "{stored:?}");
    }

    let created = race(&daemons, |client, _| client.ask("TS.CREATE contested"));
    assert_eq!(created.iter().filter(|&reply| reply == "OK").count(), 1, "{created:?}");
    store.assert_only_meta_lasts();
}

#[test]
fn a_change_to_a_key_on_one_daemon_holds_at_once_on_the_other() {
    let (store, daemon, mut writer) = start(&[]);
    let peer = serve(&store, &[]);
    let mut editor = Client::to(&peer);
    let base = past_hour();
    editor.call("TS.CREATE temp DUPLICATE_POLICY LAST LABELS room hall");
    writer.call(format!("TS.MADD temp {base} 1"));

    editor.call("TS.ALTER temp LABELS room attic");
    writer.call(format!("TS.MADD temp {} 2", base + 1));
    let expected = [(json!({"room": "attic"}), base + 1, 2.0), (json!({"room": "hall"}), base, 1.0)];
    assert_eq!(over_http(&peer, "metric=temp"), expected);

    editor.call("TS.ALTER temp DUPLICATE_POLICY BLOCK");
    writer.refused(format!("TS.ADD temp {} 9", base + 1), BLOCKED);
    editor.call("TS.ALTER temp DUPLICATE_POLICY LAST");
    writer.call(format!("TS.ADD temp {} 3", base + 2));
    editor.call(format!("TS.INCRBY temp 1 TIMESTAMP {}", base + 3));
    assert_eq!(writer.range("temp"), [(base, 1.0), (base + 1, 2.0), (base + 2, 3.0), (base + 3, 4.0)]);

    assert_eq!(editor.call("DEL temp"), 1);
    let reply = writer.ask(format!("TS.MADD temp {} 5", base + 4));
    assert_eq!(error_of(&reply[0]), "ERR TSDB: the key is not a TSDB key");
    writer.call(format!("TS.ADD temp {base} 6"));
    assert_eq!(editor.range("temp"), [(base, 6.0)]);
    assert_eq!(over_http(&daemon, "metric=temp"), [(json!({}), base, 6.0)]);
}

#[test]
fn a_rule_counts_the_samples_of_both_daemons() {
    let (store, first, mut client) = start(&[]);
    let daemons = [first, serve(&store, &[])];
    let base = past_hour();
    client.call("TS.CREATE sales DUPLICATE_POLICY LAST");
    client.call("TS.CREATE sales_by_minute");
    client.call(format!("TS.CREATERULE sales sales_by_minute AGGREGATION sum {MINUTE}"));

    // The writers do not keep in step, so some samples come late for their window.
    race(&daemons, |client, writer| {
        for step in 0..15 {
            client.call(format!("TS.ADD sales {} {}", base + step * 20 * SECOND + writer as i64, writer + 1));
        }
    });
    let windows = Vec::from_iter((0..5).map(|minute| (base + minute * MINUTE, 30.0)));
    assert_eq!(client.range("sales_by_minute"), windows[..4]);
    assert_eq!(Client::to(&daemons[1]).samples("TS.RANGE sales_by_minute - + LATEST"), windows);
    assert_eq!(values_over_http(&daemons[1], "metric=sales_by_minute"), [30.0; 4]);
}

#[test]
fn a_counter_loses_no_acknowledged_increment_when_a_daemon_is_killed() {
    let (store, survivor, mut client) = start(&[]);
    let mut victim = serve(&store, &[]);
    let acknowledged = &AtomicUsize::new(0);
    thread::scope(|scope| {
        for mut client in [(); WRITERS].map(|()| Client::to(&victim)) {
            scope.spawn(move || {
                while client.try_ask("TS.INCRBY hits 1").is_ok_and(|reply| reply.is_i64()) {
                    acknowledged.fetch_add(1, Ordering::SeqCst);
                }
            });
        }
        eventually("some increments", || acknowledged.load(Ordering::SeqCst) >= 40);
        victim.stop(Signal::KILL);
    });
    for _ in 0..10 {
        assert!(insist(&mut client, "TS.INCRBY hits 1000000").is_i64());
    }

    // Each writer had one increment under way, which may or may not count.
    let least = 10_000_000 + acknowledged.load(Ordering::SeqCst);
    let totals = values_over_http(&survivor, "metric=hits");
    let total = client.newest("hits").1;
    assert!((least..=least + WRITERS).contains(&(total as usize)), "{total} is not about {least}");
    assert!(totals.is_sorted() && totals.last() == Some(&total), "{totals:?}");
    store.assert_only_meta_lasts();
}

#[test]
fn a_delete_is_finished_by_another_daemon_when_its_own_is_killed() {
    let store = Store::single(&[]);
    let survivor = serve(&store, &[]);
    let mut client = Client::to(&survivor);
    let base = past_hour();
    client.call(format!("TS.ADD doomed {base} 1 LABELS room hall"));
    client.call(format!("TS.ADD doomed {} 2", base + 1));

    // Redis hears the command that marks the key's record for deletion, and nothing after it.
    let since_mark = Arc::new(AtomicUsize::new(0));
    let counter = since_mark.clone();
    let proxy = Proxy::to(store.redis(), move |words| {
        let is_mark = words.iter().any(|word| word.contains("doomed") && word.contains("\"pending\":"));
        let is_cut_off = counter.load(Ordering::SeqCst) > 0;
        counter.fetch_add((is_mark || is_cut_off).into(), Ordering::SeqCst);
        is_cut_off.then(|| Proxy::error("TRYAGAIN killed"))
    });
    let mut victim = serve(&store, &[("redis.url", &proxy.url())]);
    let mut connection = socket(&victim);
    connection.send(encode("DEL doomed"));
    eventually("the delete to begin", || since_mark.load(Ordering::SeqCst) > 1);
    victim.stop(Signal::KILL);

    client.refused("TS.RANGE doomed - +", NO_KEY);
    assert_eq!(client.call("TS.QUERYINDEX room=hall"), json!([]));
    assert_eq!(insist(&mut client, &format!("TS.ADD other {base} 1")), base);
    eventually_eq(|| values_over_http(&survivor, "metric=doomed"), Vec::new());
    assert_eq!(insist(&mut client, &format!("TS.ADD doomed {base} 3 LABELS room hall")), base);
    assert_eq!(client.range("doomed"), [(base, 3.0)]);
    store.assert_only_meta_lasts();
}
