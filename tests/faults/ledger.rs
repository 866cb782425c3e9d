//! Senders that keep writing whatever happens, and remember what they were told.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

use crate::client::Client;
use crate::rig::{Daemon, MILLISECOND, Store, eventually, recent};

/// Held by a test with hundreds of senders. Each keeps a core busy, so together they would time one another.
pub static ONE_CROWD: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy)]
pub struct Load {
    pub senders: usize,
    /// Each request has one new point for this many series, and overwrites the sender's `latest` point.
    pub series: usize,
    /// From one request to the next, unless the reply takes longer.
    pub interval: Duration,
}

impl Load {
    pub const STEADY: Self = Self { senders: 8, series: 10, interval: Duration::from_millis(40) };

    /// Starts the senders, which share the daemons out. A daemon that restarts must keep its port.
    pub fn start(self, daemons: &[&Daemon]) -> Traffic {
        let (progress, epoch) = (Arc::new(Progress::default()), recent());
        let spawn = |id| {
            let sender = Sender { id, load: self, epoch, address: daemons[id % daemons.len()].http };
            let progress = progress.clone();
            thread::spawn(move || sender.run(&progress))
        };
        let (senders, watched) = ((0..self.senders).map(spawn).collect(), progress.clone());
        Traffic { load: self, epoch, senders, stalls: Some(thread::spawn(move || note_stalls(&watched))), progress }
    }
}

/// The stretches in which the tests themselves were not run, as when a virtual machine is paused.
fn note_stalls(progress: &Progress) -> Vec<Range<Instant>> {
    let (mut stalls, mut last) = (Vec::new(), Instant::now());
    while !progress.over.load(Relaxed) {
        thread::sleep(Duration::from_millis(10));
        let now = Instant::now();
        stalls.extend((now - last > Duration::from_millis(250)).then_some(last..now));
        last = now;
    }
    stalls
}

#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    /// The last reply is in.
    over: AtomicBool,
    acknowledged: AtomicUsize,
    ballast: AtomicUsize,
}

struct Sender {
    id: usize,
    load: Load,
    epoch: i64,
    address: SocketAddr,
}

/// One sender's requests, by number.
#[derive(Default)]
struct Account {
    last_sent: i64,
    acknowledged: Vec<i64>,
    refused: usize,
    unanswered: usize,
    waits: Vec<Range<Instant>>,
}

impl Sender {
    fn run(&self, progress: &Progress) -> Account {
        let (mut client, mut account, mut n) = (Client::new(self.address), Account::default(), 0);
        thread::sleep(self.load.interval.mul_f64(self.id as f64 / self.load.senders as f64));
        while !progress.stop.load(Relaxed) {
            let (body, began) = (self.body(n, progress.ballast.load(Relaxed)), Instant::now());
            account.last_sent = n;
            let reply = client.write(&body);
            account.waits.push(began..Instant::now());
            match reply {
                Ok((204, _)) => {
                    account.acknowledged.push(n);
                    progress.acknowledged.fetch_add(1, Relaxed);
                }
                Ok((503, _)) => account.refused += 1,
                Ok(other) => panic!("an agent would drop its batch after {other:?}"),
                Err(_) => account.unanswered += 1,
            }
            // Half of the senders resend after a failure, and half move on.
            n += i64::from(account.acknowledged.last() == Some(&n) || self.id % 2 == 1);
            thread::sleep(self.load.interval.saturating_sub(began.elapsed()));
        }
        account
    }

    fn body(&self, n: i64, ballast: usize) -> String {
        let (Self { id, epoch, .. }, time) = (self, self.epoch + n * MILLISECOND);
        let mut body = format!("latest,sender={id} n={n}i {epoch}\n");
        body.extend((0..self.load.series).map(|series| format!("load,sender={id},series={series} n={n}i {time}\n")));
        if ballast > 0 {
            body += &format!("ballast,sender={id} text=\"{}\" {time}\n", "x".repeat(ballast));
        }
        body
    }
}

pub struct Traffic {
    load: Load,
    epoch: i64,
    senders: Vec<JoinHandle<Account>>,
    stalls: Option<JoinHandle<Vec<Range<Instant>>>>,
    progress: Arc<Progress>,
}

impl Traffic {
    pub fn acknowledged(&self) -> usize {
        self.progress.acknowledged.load(Relaxed)
    }

    /// Adds this many bytes of text to each request from now on, in a point that is not read back.
    pub fn set_ballast(&self, bytes: usize) {
        self.progress.ballast.store(bytes, Relaxed);
    }

    /// Waits for more acknowledgements than can have been on their way.
    #[track_caller]
    pub fn flows(&self) {
        let goal = self.acknowledged() + self.load.senders + 20;
        eventually("writes to be acknowledged", || self.acknowledged() >= goal);
    }

    pub fn stop(mut self) -> Ledger {
        self.progress.stop.store(true, Relaxed);
        let accounts = self.senders.drain(..).map(|sender| sender.join().unwrap()).collect();
        self.progress.over.store(true, Relaxed);
        Ledger { load: self.load, epoch: self.epoch, accounts, stalls: self.stalls.take().unwrap().join().unwrap() }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.progress.stop.store(true, Relaxed);
        self.progress.over.store(true, Relaxed);
    }
}

pub struct Ledger {
    load: Load,
    epoch: i64,
    accounts: Vec<Account>,
    stalls: Vec<Range<Instant>>,
}

impl Ledger {
    /// Requests that got a 503.
    pub fn refused(&self) -> usize {
        self.accounts.iter().map(|account| account.refused).sum()
    }

    /// Requests that got no reply at all.
    pub fn unanswered(&self) -> usize {
        self.accounts.iter().map(|account| account.unanswered).sum()
    }

    /// The longest wait for a reply, less any of it in which the tests stood still too.
    pub fn slowest(&self) -> Duration {
        let net = |wait: &Range<Instant>| {
            let overlap = |stall: &Range<Instant>| stall.end.min(wait.end) - stall.start.max(wait.start);
            wait.end - wait.start - self.stalls.iter().map(overlap).sum::<Duration>()
        };
        self.accounts.iter().flat_map(|account| &account.waits).map(net).max().unwrap()
    }

    /// Checks the store against the ledger, once the daemons have handed over all that they hold.
    pub fn audit(&self, store: &Store, daemons: &[&Daemon]) {
        daemons.iter().for_each(|daemon| daemon.drain());
        let reader = daemons[0];
        eventually("reads to work", || reader.get("/v1/series?metric=latest").status == 200);
        let label = |labels: &serde_json::Value, name| labels[name].as_str().unwrap().parse::<usize>().unwrap();

        let mut found = BTreeSet::new();
        for point in reader.points("load") {
            let (sender, n) = (label(&point.labels, "sender"), (point.time - self.epoch) / MILLISECOND);
            assert!((0..=self.accounts[sender].last_sent).contains(&n), "never sent: {point:?}");
            assert_eq!((point.time, &point.fields), (self.epoch + n * MILLISECOND, &json!({"n": n})));
            assert!(found.insert((sender, label(&point.labels, "series"), n)), "doubled: {point:?}");
        }
        let promised: BTreeSet<_> = (self.accounts.iter().enumerate())
            .flat_map(|(sender, account)| account.acknowledged.iter().map(move |n| (sender, *n)))
            .flat_map(|(sender, n)| (0..self.load.series).map(move |series| (sender, series, n)))
            .collect();
        let lost: Vec<_> = promised.difference(&found).collect();
        assert!(lost.is_empty(), "{} lost (sender, series, request): {:?}", lost.len(), &lost[..lost.len().min(20)]);

        let latest: BTreeMap<_, _> = (reader.points("latest").iter())
            .map(|point| (label(&point.labels, "sender"), point.fields["n"].as_i64().unwrap()))
            .collect();
        for (sender, account) in self.accounts.iter().enumerate() {
            let (stored, acknowledged) = (latest.get(&sender), account.acknowledged.last());
            assert!(stored >= acknowledged, "sender {sender}: write {stored:?} beat the later {acknowledged:?}");
        }
        store.assert_only_meta_lasts();
        println!(
            "{} points acknowledged and found; {} requests refused, {} unanswered; slowest reply {:.2?}; {} stalls",
            promised.len(),
            self.refused(),
            self.unanswered(),
            self.slowest(),
            self.stalls.len()
        );
    }
}
