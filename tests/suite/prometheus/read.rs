use crate::rig::protobuf::{nested, number, post, series};
use crate::rig::{self, Daemon, HOUR, MILLISECOND, Reply, SECOND, fleet, recent};

/// Labels, and samples.
type Expected<'a> = (&'a [(&'a str, &'a str)], &'a [(i64, f64)]);

fn query(from: i64, to: i64, matchers: &[(&str, &str, &str)]) -> Vec<u8> {
    let matchers = matchers.iter().flat_map(|(name, operator, value)| {
        let kind = ["=", "!=", "=~", "!~"].iter().position(|known| known == operator).unwrap();
        nested(3, [number(1, kind as i64), nested(2, name), nested(3, value)].concat())
    });
    [number(1, from / MILLISECOND), number(2, to / MILLISECOND), matchers.collect()].concat()
}

fn result(all: &[Expected]) -> Vec<u8> {
    nested(1, Vec::from_iter(all.iter().flat_map(|(labels, samples)| nested(1, series(labels, samples)))))
}

fn read(daemon: &Daemon, query: &[u8]) -> Reply {
    post(daemon, "/api/v1/read", nested(1, query))
}

#[track_caller]
fn assert_reply(reply: Reply, expected: &[u8]) {
    let reply = reply.is(200);
    assert_eq!(reply.header("content-encoding"), Some("snappy"));
    let found = snap::raw::Decoder::new().decompress_vec(&reply.body).unwrap();
    assert_eq!(found.escape_ascii().to_string(), expected.escape_ascii().to_string());
}

#[test]
fn histograms_come_back_as_they_were_sent() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let double = |key: u8, value: f64| [&[key][..], &value.to_le_bytes()].concat();
    let totals = [number(1, 6), double(0x19, 2.5), number(4, 6), double(0x29, 0.001), number(6, 1)].concat();
    let spans = [(3, 2), (4, 1)].map(|(offset, length)| nested(11, [number(1, offset), number(2, length)].concat()));
    let histogram = [totals, spans.concat(), nested(12, [4, 1, 2]), number(14, 3), number(15, time / MILLISECOND)];
    let both = [series(&[("__name__", "wait")], &[(time - SECOND, 1.0)]), nested(4, histogram.concat())].concat();
    post(&daemon, "/api/v1/write", nested(1, &both)).is(204);
    assert_reply(read(&daemon, &query(time - HOUR, time, &[("__name__", "=", "wait")])), &nested(1, nested(1, both)));
}

#[test]
fn every_kind_of_matcher_works_on_names_as_prometheus_sees_them() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    daemon.write(format!(
        "cpu,host=a,k8s.pod=p idle=60i,up=true,state=\"busy\" {time}\ncpu,host=b idle=1.5 {time}\n9.lives value=9 {time}"
    ));
    let idle_a: Expected = (&[("__name__", "cpu_idle"), ("host", "a"), ("k8s_pod", "p")], &[(time, 60.0)]);
    let idle_b: Expected = (&[("__name__", "cpu_idle"), ("host", "b")], &[(time, 1.5)]);
    let up: Expected = (&[("__name__", "cpu_up"), ("host", "a"), ("k8s_pod", "p")], &[(time, 1.0)]);
    let lives: Expected = (&[("__name__", "_9_lives")], &[(time, 9.0)]);
    let check = |matchers: &[_], expected: &[Expected]| {
        assert_reply(read(&daemon, &query(time, time, matchers)), &result(expected));
    };
    let idle = ("__name__", "=", "cpu_idle");
    check(&[idle], &[idle_a, idle_b]);
    check(&[idle, ("host", "=", "b")], &[idle_b]);
    check(&[idle, ("host", "!~", "b|c")], &[idle_a]);
    check(&[idle, ("k8s_pod", "=", "p")], &[idle_a]);
    check(&[idle, ("k8s_pod", "=", "")], &[idle_b]);
    check(&[idle, ("no_such", "=", "p")], &[]);
    check(&[("__name__", "=", "_9_lives")], &[lives]);
    check(&[("__name__", "=", "cpu")], &[]);
    check(&[("__name__", "=", "cpu_state")], &[]);
    check(&[("__name__", "=~", "cpu_.*"), ("host", "!=", "b")], &[idle_a, up]);
    check(&[("__name__", "!=", "cpu_idle")], &[lives, up]);
    check(&[("__name__", "!~", "cpu.*")], &[lives]);
    check(&[("k8s_pod", "=~", ".+")], &[idle_a, up]);

    // Stored names work too.
    check(&[("__name__", "=", "9.lives")], &[lives]);
    check(&[("__name__", "=~", r"9\..*")], &[lives]);
    check(&[("__name__", "!=", "9.lives"), ("host", "!=", "a")], &[idle_b]);
    check(&[idle, ("k8s.pod", "=", "p")], &[idle_a]);
    check(&[idle, ("k8s.pod", "!=", "p")], &[idle_b]);
}

#[test]
fn series_that_get_one_name_stay_apart_with_one_sample_for_each_millisecond() {
    let (_store, daemon) = rig::start(&[("query.max_points", "2")]);
    let hour = recent() / HOUR * HOUR;
    let first = hour;
    let second = hour + SECOND;
    let third = hour + 2 * SECOND;
    daemon.write(format!(
        "a.b,x.y=1 value=0 {}\na.b,x.y=1 value=1 {first}\na,x_y=1 b=2 {second}\n\
         a.b,x.y=1 value=3 {}\na.b,x.y=1 value=4 {}\na.b,x.y=1 value=5 {}",
        first - 1,
        third + 1,
        third + MILLISECOND - 1,
        third + MILLISECOND,
    ));
    let labels = |stored| [("__name__", "a_b"), ("tidegate_stored", stored), ("x_y", "1")];
    let field = labels("a,x_y=1 b");
    let dotted = labels("a.b,x.y=1 value");
    let wanted = query(first, third, &[("x_y", "=", "1")]);
    let only_labels = [wanted.clone(), nested(4, nested(2, "series"))].concat();
    let reply = post(&daemon, "/api/v1/read", [nested(1, wanted), nested(1, only_labels)].concat());
    let with_samples: [Expected; 2] = [(&field, &[(second, 2.0)]), (&dotted, &[(first, 1.0), (third, 4.0)])];
    assert_reply(reply, &[result(&with_samples), result(&[(&field, &[]), (&dotted, &[])])].concat());

    let by_label = query(first, third, &[("__name__", "=", "a_b"), ("tidegate_stored", "=", "a,x_y=1 b")]);
    assert_reply(read(&daemon, &by_label), &result(&with_samples[..1]));
}

#[test]
fn a_pattern_may_match_many_metrics() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let names: Vec<_> = (100..200).map(|number| format!("m{number}")).collect();
    let lines: String = names.iter().map(|name| format!("{name} value=1,other=2 {time}\n")).collect();
    daemon.write(lines);
    let all = names.iter().flat_map(|name| nested(1, series(&[("__name__", name)], &[(time, 1.0)])));
    assert_reply(read(&daemon, &query(time, time, &[("__name__", "=~", "m...")])), &nested(1, Vec::from_iter(all)));
}

#[test]
fn what_cannot_be_answered_is_refused() {
    let (_store, daemon) = rig::start(&[("query.max_samples", "100")]);
    let time = recent();
    daemon.write(fleet(101, 1, time));
    read(&daemon, &query(time, time, &[("__name__", "=", "m_n")])).fails_with(400, &["query.max_samples = 100"]);
    read(&daemon, &query(time, time, &[("host", "=~", "(")])).fails_with(400, &["pattern"]);
    assert_reply(read(&daemon, &query(i64::MIN, i64::MAX, &[("host", "=", "none")])), &result(&[]));
    assert_reply(read(&daemon, &query(time, 0, &[("__name__", "=", "m_n")])), &result(&[]));
}
