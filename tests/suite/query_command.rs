//! `tidegate query`.

use crate::rig::{self, Daemon, Finished, MINUTE, SECOND, assert_mentions, fleet, recent, rfc3339, run, tidegate};

fn query(daemon: &Daemon, arguments: &str) -> Finished {
    run(tidegate(&[("http.listen", &daemon.http.to_string())]).arg("query").args(arguments.split(' ')))
}

#[test]
fn a_table_lines_up_and_shows_control_characters() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    daemon.write(format!("m,host=long-é a=18.0,b=7i {time}\nm,host=x note=\"a\nb\x1b[2J\" {time}"));
    let shown = rfc3339(time);
    let expected = format!(
        "time                  metric  host    a     b  note\n\
         {shown}  m       long-é  18.0  7\n\
         {shown}  m       x                a\\nb\\u{{1b}}[2J\n"
    );
    assert_eq!(query(&daemon, "m").succeeded(), expected);
    assert_eq!(
        query(&daemon, "m -m host!=x -f b --format csv").succeeded(),
        format!("time,metric,host,b\r\n{shown},m,long-é,7\r\n")
    );
}

#[test]
fn pages_are_joined_into_the_routes_own_json() {
    let (store, daemon) = rig::start(&[]);
    let paging = store.daemon(&[("query.max_points", "4")]);
    let time = recent();
    for n in 0..5 {
        daemon.write(fleet(3, n, time + n * (SECOND + 1)));
    }
    daemon.write(format!("m,host=h0 whole=18.0,large=18446744073709551615u {time}"));
    daemon.write(format!("m,host=h9,rack=late note=\"only on the last page\" {time}"));
    let printed = query(&paging, "m --from -2h --json").json();
    assert_eq!(printed, daemon.get("/v1/query?metric=m").json());

    for format in ["csv", "table", "lp"] {
        let arguments = format!("m --format {format}");
        assert_eq!(query(&paging, &arguments).succeeded(), query(&daemon, &arguments).succeeded());
    }

    let limited = query(&paging, "m --limit 6 --format csv");
    assert_mentions(&limited.stderr, &["--limit"]);
    assert_eq!(limited.succeeded().lines().count(), 1 + 6);
}

#[test]
fn aggregates_are_printed_with_their_step() {
    let (_store, daemon) = rig::start(&[]);
    let start = recent() / MINUTE * MINUTE;
    daemon.write(fleet(1, 3, start) + &fleet(1, 4, start + SECOND));
    for window in ["--step 1m", "--max-points 61"] {
        let printed = query(&daemon, &format!("m {window} --agg sum --json")).json();
        assert_eq!((&printed["step"], &printed["series"][0]["points"][0]["fields"]["n"]), (&60_000.into(), &7.into()));
    }
}

#[test]
fn an_empty_answer_and_each_failure_are_explained() {
    let (store, mut daemon) = rig::start(&[]);
    assert_mentions(&query(&daemon, "absent").stderr, &["no points", "--from"]);
    assert_mentions(&query(&daemon, "m --from yesterday").failed(), &["400", "from", "yesterday"]);
    let guarded = store.daemon(&[("auth.token", "a-token-for-this-test")]);
    assert_mentions(&query(&guarded, "m").failed(), &["401", "token"]);
    query(&guarded, "m --token a-token-for-this-test").succeeded();
    daemon.stop(rig::Signal::TERM);
    assert_mentions(&query(&daemon, "m").failed(), &["no daemon answers"]);
}
