//! How long one series takes to read, among few others and among many.

use std::time::Instant;

use crate::rig::{DAY, Daemon, MINUTE, Point, SECOND, Store, now};

const ROUNDS: usize = 101;

pub fn latency() {
    println!("one series of 30 days, with a point every ten seconds: median ms of {ROUNDS} queries");
    for layout in ["open", "packed"] {
        let (store, settings, end) =
            (Store::standalone(layout, &[]), [("retention.raw", "31d")], now() / MINUTE * MINUTE);
        let daemon = store.daemon(&settings);
        for day in 0..30 {
            let line = |n: i64| {
                format!("cpu,host=it,region=eu value={}.{} {}\n", n % 97, n % 7, end - day * DAY - n * 10 * SECOND)
            };
            daemon.write_patiently(String::from_iter((0..8_640).map(line)));
        }
        for others in [0..1_000, 1_000..100_000] {
            for hosts in Vec::from_iter(others.clone()).chunks(5_000) {
                daemon.write_patiently(String::from_iter(
                    hosts.iter().map(|host| format!("cpu,host=h{host},region=eu value=1\n")),
                ));
            }
            assert!(store.command(&settings).arg("compact").output().unwrap().status.success());
            // As in use: the latest points are neither folded nor rolled up.
            daemon.write("cpu,host=it,region=eu value=1");
            let [hour, month] = [("from=-1h", 340), ("from=-30d&step=1h&agg=avg", 720)]
                .map(|(range, least)| median(&daemon, range, least));
            println!("  {layout:<7} among {:>6} series: last hour {hour:.1}, 30 days at 1h {month:.1}", others.end);
        }
    }
}

fn median(daemon: &Daemon, range: &str, least_points: usize) -> f64 {
    let time = |_| {
        let start = Instant::now();
        let reply = daemon.get(&format!("/v1/query?metric=cpu&match=host=it&{range}")).is(200);
        let taken = start.elapsed();
        assert!(Point::on_page(&reply.json()).len() >= least_points);
        taken
    };
    let mut times = Vec::from_iter((0..ROUNDS).map(time));
    times.sort();
    times[ROUNDS / 2].as_secs_f64() * 1_000.0
}
