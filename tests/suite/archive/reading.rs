//! Queries that reach into the archive.

use serde_json::{Value, json};

use super::{Folder, archive, archived, write_samples};
use crate::rig::protobuf::{nested, number, post};
use crate::rig::{self, DAY, Daemon, HOUR, MILLISECOND, Point, SECOND, Store, assert_same_points, days_ago, now};

fn answers(daemon: &Daemon, day: i64) -> Vec<Value> {
    let range = format!("from={}&to={}", day + HOUR, day + 3 * DAY);
    let paths = [
        "query?metric=m&limit=7",
        "query?metric=m&match=host%3D~h[13]&field=x",
        "query?metric=m&step=1h&agg=max&limit=5",
        "query?metric=m&step=1d&agg=sum",
        "query?metric=m&step=7s&agg=count",
        "top?metric=m&field=n&agg=max",
        "series?limit=2",
        "series?metric=m&match=host%3Dh2",
        "names/metrics?",
        "names/fields?metric=m",
        "names/labels?metric=m",
    ];
    let mut answers: Vec<_> = paths.iter().flat_map(|path| daemon.pages(&format!("/v1/{path}&{range}"))).collect();
    assert!(answers.iter().all(|answer| answer["series"] != json!([]) && answer["names"] != json!([])));
    let name = nested(3, [nested(2, "__name__"), nested(3, "m_x")].concat());
    let query = [number(1, day / MILLISECOND), number(2, (day + 3 * DAY) / MILLISECOND), name].concat();
    let samples = post(daemon, "/api/v1/read", nested(1, query)).is(200).body;
    assert!(snap::raw::decompress_len(&samples).unwrap() > 60 * 16);
    answers.push(samples.into());
    answers
}

#[test]
fn answers_are_the_same_from_redis_from_the_archive_and_from_both() {
    let (store, daemon) = rig::start(&[]);
    let folder = Folder::new();
    let day = days_ago(4);
    write_samples(&daemon, day);
    let expected = answers(&daemon, day);
    archive(&store, &[folder.setting()]);
    let reader = store.daemon(&[folder.setting()]);
    assert_eq!(answers(&reader, day), expected);
    store.compact(&[]);
    store.lose_raw_points();
    assert_eq!(answers(&reader, day), expected);
    store.flush_all();
    assert_eq!(answers(&reader, day), expected);

    // The rollups of a point that is sent again know nothing of the rest of its day.
    daemon.write(format!("m,host=h1 n=1i {}", day + 4 * HOUR));
    store.compact(&[]);
    assert_eq!(answers(&reader, day), expected);
}

#[test]
fn redis_lies_over_the_archive_across_pages_and_row_groups() {
    let (store, daemon) = rig::start(&[]);
    let folder = Folder::new();
    let day = days_ago(3);
    let wide: String = (1..40).map(|field| format!(",f{field}={field}i")).collect();
    let lines: String = (0..2000).map(|n| format!("m n={n}i{wide} {}\n", day + 2 * n * SECOND)).collect();
    daemon.write(lines);
    archive(&store, &[folder.setting()]);
    store.flush_all();

    let daemon = store.daemon(&[folder.setting()]);
    let one = daemon.query(&format!("metric=m&from={day}&to={day}"));
    let for_one = daemon.metric("archive_read_bytes_total", &[]);
    assert_eq!(one[0].fields["f39"], 39);
    daemon.write(String::from_iter((0..1300).map(|n| format!("m n=-1i {}\n", day + 3 * n * SECOND))) + "m n=-2i");
    let value = |second: i64| match second {
        ..3900 if second % 3 == 0 => Some(-1),
        _ => (second % 2 == 0).then_some(second / 2),
    };
    let expected: Vec<_> = (0..4000).filter_map(value).chain([-2]).map(|n| json!({"n": n})).collect();
    let read = daemon.query(&format!("metric=m&field=n&limit=700&from={day}&to={}", now() + HOUR));
    assert_eq!(Vec::from_iter(read.into_iter().map(|point| point.fields)), expected);
    assert!(daemon.metric("archive_read_bytes_total", &[]) > for_one);
}

#[test]
fn only_queries_that_need_a_failing_archive_fail_with_it() {
    let folder = Folder::new();
    let day = days_ago(3);
    folder.spoil();
    let (store, daemon) = rig::start(&[folder.setting()]);
    daemon.write(format!("m v=1i {day}\nm v=2i"));
    assert_eq!(daemon.query("metric=m&from=-7d").len(), 2);
    assert_eq!(daemon.metric("archive_skipped_total", &[]), 1.0);
    for route in ["query?", "series?", "names/fields?"] {
        let reply = daemon.get(&format!("/v1/{route}metric=m&from=-7d")).is(200).json();
        rig::assert_mentions(&reply["warnings"].to_string(), &["only the archive has"]);
    }
    assert_eq!(daemon.get("/v1/query?metric=m&from=now").is(200).json().get("warnings"), None);
    assert_eq!(daemon.query("metric=m&from=-60d&step=1h&agg=sum").len(), 2);
    for longer in ["-9d", "-90d"] {
        daemon.get(&format!("/v1/query?metric=m&from={longer}")).fails_with(503, &["archive"]).asks_for_retry();
    }
    store.flush_all();
    daemon.get("/v1/query?metric=m&from=-7d").asks_for_retry();
    assert_eq!(daemon.query(&format!("metric=m&from={}&to={}", days_ago(-1), days_ago(-2))), []);
}

#[test]
fn only_queries_that_need_damaged_rows_fail_with_them() {
    // The packed layout would not read these days' files at all.
    let store = Store::open();
    let folder = Folder::new();
    let points = write_samples(&store.daemon(&[]), days_ago(3));
    store.delete("ts:*lease:*");
    archive(&store, &[folder.setting()]);
    for file in folder.files() {
        let mut bytes = std::fs::read(&file).unwrap();
        bytes[20] ^= 1;
        std::fs::write(file, bytes).unwrap();
    }
    let reader = store.daemon(&[folder.setting()]);
    let page = reader.get("/v1/query?metric=m&from=-7d").is(200).json();
    assert_same_points(&Point::on_page(&page), &points[2..]);
    rig::assert_mentions(&page["warnings"].to_string(), &["only the archive has", "damaged"]);
    assert_eq!(reader.metric("archive_skipped_total", &[]), 1.0);
    reader.get("/v1/query?metric=m&from=-9d").fails_with(500, &["part-00000.parquet is damaged"]);
}

#[test]
fn the_limit_on_series_counts_archived_ones() {
    let (store, daemon) = rig::start(&[]);
    let folder = Folder::new();
    write_samples(&daemon, days_ago(3));
    archive(&store, &[folder.setting()]);
    store.flush_all();
    let reader = store.daemon(&[folder.setting(), ("query.max_series", "4")]);
    reader.get("/v1/query?metric=m&from=0").fails_with(400, &["query.max_series"]);
    assert_eq!(reader.series("metric=m&match=host!%3Dh0&from=0").len(), 4);
}

/// The files were made from the points of `write_samples`.
#[test]
fn files_with_and_without_the_column_for_histograms_read_together() {
    let folder = Folder::with_histograms();
    let mut points = archived(&[folder.setting()]);
    assert_eq!(points.len(), 63);
    points.retain(|point| point.metric == "wait");
    let histogram = json!({"schema": 3, "count": 3, "sum": 0.5, "zero_count": 1, "positive": [[-7, 2]]});
    let fields = json!({"value": {"histogram": histogram}});
    assert_eq!(points, [Point::new("wait", json!({}), 1_718_323_200 * SECOND, fields)]);
}

#[test]
fn files_of_format_1_read_whole() {
    let folder = Folder::of_format_1();
    let store = Store::single(&[]);
    let daemon = store.daemon(&[("retention.raw", "100y")]);
    let points: Vec<Point> = write_samples(&daemon, 1_718_150_400 * SECOND);
    assert_same_points(&archived(&[folder.setting()]), &points);
}
