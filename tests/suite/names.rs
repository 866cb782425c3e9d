//! Listing the names of metrics, fields and labels, and labels' values.

use crate::rig::{self, DAY, Daemon, encode, now};

fn names(daemon: &Daemon, path: &str) -> Vec<String> {
    let pages = daemon.pages(&format!("/v1/names/{path}"));
    let names = pages.iter().flat_map(|page| page["names"].as_array().unwrap());
    names.map(|name| name.as_str().unwrap().to_owned()).collect()
}

#[test]
fn each_kind_of_name_is_listed_once_and_in_order() {
    let (_store, daemon) = rig::start(&[]);
    assert!(names(&daemon, "metrics?").is_empty());
    daemon.write("cpu,host=b,rack=1 user=1,idle=2\ncpu,host=a user=1\ncpu2,zone=x load=1\nMem\\ é,a\\=b=c\\,d u\\ %=1");
    assert_eq!(names(&daemon, "metrics?"), ["Mem é", "cpu", "cpu2"]);
    assert_eq!(names(&daemon, &format!("metrics?search={}", encode("m É"))), ["Mem é"]);
    assert_eq!(names(&daemon, "fields?metric=cpu"), ["idle", "user"]);
    assert_eq!(names(&daemon, &format!("fields?metric={}", encode("Mem é"))), ["u %"]);
    assert!(names(&daemon, "fields?metric=cp").is_empty());
    assert_eq!(names(&daemon, "labels?"), ["a=b", "host", "rack", "zone"]);
    assert_eq!(names(&daemon, "labels?metric=cpu&match=host=a"), ["host"]);
    assert_eq!(names(&daemon, "values?label=host"), ["a", "b"]);
    assert_eq!(names(&daemon, "values?label=host&metric=cpu&match=rack=1"), ["b"]);
    assert_eq!(names(&daemon, "values?label=a%3Db"), ["c,d"]);
}

#[test]
fn names_are_paged() {
    let (_store, daemon) = rig::start(&[]);
    // The series' order is not that of these values.
    daemon.write((0..25).map(|n| format!("m{n:02},k=v{:02} f=1\n", 24 - n)).collect::<String>());
    for (path, letter) in [("metrics?limit=10", 'm'), ("values?label=k&limit=10", 'v')] {
        assert_eq!(daemon.pages(&format!("/v1/names/{path}")).len(), 3);
        assert_eq!(names(&daemon, path), (0..25).map(|n| format!("{letter}{n:02}")).collect::<Vec<_>>());
    }
}

#[test]
fn a_range_leaves_out_names_from_other_times() {
    let (_store, daemon) = rig::start(&[("retention.raw", "90d")]);
    daemon.write(format!("old,was=1 v=1 {}\nnew,is=1 v=1", now() - 70 * DAY));
    assert_eq!(names(&daemon, "metrics?from=-1h"), ["new"]);
    assert_eq!(names(&daemon, "labels?to=-60d"), ["was"]);
}

#[test]
fn a_bad_request_for_names_is_told_why() {
    let (_store, daemon) = rig::start(&[("query.max_series", "2")]);
    daemon.get("/v1/names/fields").fails_with(400, &["metric is missing"]);
    daemon.get("/v1/names/values?metric=m").fails_with(400, &["label is missing"]);
    daemon.get("/v1/names/metrics?match=a=b").fails_with(400, &["match", "search"]);
    daemon.write("a v=1\nb v=1\nc v=1");
    daemon.get("/v1/names/metrics").fails_with(400, &["query.max_series"]);
}
