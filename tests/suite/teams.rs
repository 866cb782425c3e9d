//! A token's labels are forced on its writes, and limit its reads. Each route of the router has to be named here.

use std::collections::BTreeSet;

use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use crate::archive::grow_old;
use crate::auth::{entry, routes, tokens_file};
use crate::grpc;
use crate::relabel::rules_file;
use crate::rig::protobuf::{nested, number, series, snappy};
use crate::rig::{
    DAY, Daemon, HOUR, MILLISECOND, Point, Reply, SECOND, Signal, Store, assert_mentions, days_ago, now, recent, run,
};

// Tokens. The first two have the label `team`, with the values `a` and `b`.
const OURS: &str = "token-of-a";
const THEIRS: &str = "token-of-b";
const ADMIN: &str = "token-of-all";

/// These answer with nothing that a sender has sent.
const WITHOUT_DATA: [&str; 13] = [
    "/health",
    "/ready",
    "/metrics",
    "/ping",
    "/",
    "/explorer/{file}",
    "/v1/login",
    "/v1/session",
    "/api/v2/orgs",
    "/api/v1/format_query",
    "/api/v1/status/buildinfo",
    "/api/v1/rules",
    "/api/v1/query_exemplars",
];

/// Routes that read stored series, and requests for them. Names with `ours` are team a's, and with `secret` team b's.
const READS: [(&str, &str); 22] = [
    ("/v1/query", "metric=shared&from=0"),
    ("/v1/query", "metric=shared&from=0&format=lp&match=team%3D~.*"),
    ("/v1/query", "metric=shared&from=0&step=1d"),
    ("/v1/top", "metric=shared&from=0&field=value"),
    ("/v1/series", ""),
    ("/v1/names/metrics", ""),
    ("/v1/names/fields", "metric=shared"),
    ("/v1/names/labels", ""),
    ("/v1/names/values", "label=host"),
    ("/api/v1/query", "query=shared&time=TIME"),
    ("/api/v1/query", "query=shared{team=%22b%22}+or+shared{team=%22a%22}&time=TIME"),
    ("/api/v1/query_range", "query=max_over_time(shared[1h])&start=TIME&end=TIME&step=1h"),
    ("/api/v1/series", "match[]={host=~%22.%2B%22}&start=0"),
    ("/api/v1/labels", "start=0"),
    ("/api/v1/label/{name}/values", "host/values?start=0"),
    ("/api/v1/label/{name}/values", "__name__/values?start=0"),
    ("/api/v1/status/tsdb", "start=0&limit=100"),
    ("/api/v1/read", "shared.*"),
    ("/api/v1/read", ".*_metric"),
    ("/api/v1/prom/read", "shared"),
    ("/v1/names/metrics", "from=0&search=_metric"),
    ("/v1/latest", "metric=shared"),
];

/// The same for routes that tell of events, or of what a daemon has heard lately.
const RECENT_READS: [(&str, &str); 5] = [
    ("/v1/events", ""),
    ("/api/v1/metadata", ""),
    ("/v1/status", ""),
    ("/query", "q=SHOW+DATABASES"),
    ("/api/v2/buckets", ""),
];
const BUCKET_ROUTE: &str = "/api/v2/buckets/{id}";

fn team_tokens() -> (NamedTempFile, String) {
    let of_team = |token, team| entry(team, token, "read,write") + &format!("labels = {{ team = \"{team}\" }}\n");
    tokens_file(&[of_team(OURS, "a"), of_team(THEIRS, "b"), entry("admin", ADMIN, "read,write")].concat())
}

fn get(daemon: &Daemon, token: &str, path: &str) -> Reply {
    daemon.request("GET", path, &[("authorization", &format!("Bearer {token}"))], ())
}

fn post(daemon: &Daemon, token: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
    daemon.request("POST", path, &[("authorization", &format!("Bearer {token}"))], body.as_ref())
}

#[track_caller]
fn read(daemon: &Daemon, token: &str, (route, request): (&str, &str), time: i64) -> String {
    if route.ends_with("/read") {
        let on_name = nested(3, [number(1, 2), nested(2, "__name__"), nested(3, request)].concat());
        let query = [number(1, time / MILLISECOND), number(2, time / MILLISECOND), on_name].concat();
        let reply = post(daemon, token, route, snappy(nested(1, query))).is(200);
        return snap::raw::Decoder::new().decompress_vec(&reply.body).unwrap().escape_ascii().to_string();
    }
    let request = request.replace("TIME", &(time / SECOND).to_string()).replace('{', "%7B").replace('}', "%7D");
    let path = match route.split_once('{') {
        Some((start, _)) => format!("{start}{request}"),
        None => format!("{route}?{request}"),
    };
    get(daemon, token, &path).is(200).text()
}

/// The administrator asks first. That shows that the request can reveal the secret, and puts it in the cache.
#[track_caller]
fn assert_kept_apart(daemon: &Daemon, reads: &[(&str, &str)], time: i64) {
    for &request in reads {
        let sees = |token| {
            let answer = read(daemon, token, request, time);
            (answer.contains("ours"), answer.contains("secret"))
        };
        assert_eq!([sees(ADMIN), sees(OURS)], [(true, true), (true, false)], "{request:?}");
    }
}

#[test]
fn every_route_is_tried_here() {
    let mut tried = BTreeSet::from(WITHOUT_DATA);
    tried.extend(READS.iter().chain(&RECENT_READS).map(|(route, _)| *route));
    tried.extend(writes(0).into_iter().map(|(route, _)| route));
    tried.extend([BUCKET_ROUTE, grpc::EXPORT]);
    assert_eq!(tried, BTreeSet::from_iter(routes()));
}

#[test]
fn a_team_reads_only_its_own_series_wherever_they_are_stored() {
    let (_file, tokens) = team_tokens();
    let tokens = ("auth.tokens_file", tokens.as_str());
    let store = Store::under_test();
    let mut daemon = store.daemon(&[tokens, ("retention.raw", "80d"), ("query.cache_ttl", "10m")]);
    let time = days_ago(40) + HOUR;
    for (token, word) in [(OURS, "ours"), (THEIRS, "secret")] {
        let fields = format!("value=1,{word}_field=2,{word}_text=\"x\"");
        let lines = format!("shared,host={word},{word}_label=x {fields} {time}\n{word}_metric,host=h value=3 {time}");
        post(&daemon, token, "/write", lines).is(204);
    }
    // The value of this label starts as ours does.
    post(&daemon, ADMIN, "/write", format!("shared,host=secret,team=ab value=1 {time}")).is(204);
    assert_kept_apart(&daemon, &READS, time);
    let cached = get(&daemon, OURS, "/v1/query?metric=shared&from=0&step=1d");
    assert_eq!(cached.header("x-tidegate-cache"), Some("hit"));
    daemon.stop(Signal::TERM);

    store.compact(&[]);
    assert_kept_apart(&store.daemon(&[tokens]), &READS, time);

    // First the archive has only raw points, and then rollups too.
    let folder = TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let old_reads = Vec::from_iter(READS.into_iter().filter(|(route, _)| *route != "/v1/latest"));
    let empty = Store::single(&[]);
    for days_moved in [0, 1] {
        let report = run(store.command(&[("archive.url", &url)]).args(["archive", "--json"])).json();
        assert_eq!(report["days_moved"], days_moved);
        assert_kept_apart(&empty.daemon(&[tokens, ("archive.url", &url)]), &old_reads, time);
        grow_old(&store);
    }
}

#[test]
fn a_team_hears_nothing_of_anothers_metadata_clocks_databases_or_growth() {
    let (_file, tokens) = team_tokens();
    let store = Store::under_test();
    let daemon = store.daemon(&[("auth.tokens_file", &tokens), ("quota.series", "7")]);
    for (token, word) in [(THEIRS, "secret"), (OURS, "ours")] {
        post(&daemon, token, &format!("/write?db={word}_db"), format!("{word}_clock value=1 {}", now() + DAY)).is(204);
        post(&daemon, token, "/v1/events", json!({"text": word, "labels": {"team": "a"}}).to_string()).is(200);
        let text = format!("# HELP shared From {word}.\nshared 1\n# HELP {word}_help Text.\n");
        post(&daemon, token, "/api/v1/import/prometheus", text).is(204);
    }
    let central = "# HELP central Of all.\ncentral_sum{team=\"a\"} 1\n# HELP secret_too Text.\nsecret_too 1\n";
    post(&daemon, ADMIN, "/api/v1/import/prometheus", central).is(204);
    assert_kept_apart(&daemon, &RECENT_READS, 0);
    assert_mentions(&get(&daemon, OURS, "/api/v1/metadata").text(), &["From ours.", "Of all."]);

    let buckets = get(&daemon, THEIRS, "/api/v2/buckets").json();
    let path = BUCKET_ROUTE.replace("{id}", buckets["buckets"][0]["id"].as_str().unwrap());
    assert_eq!([THEIRS, OURS].map(|token| get(&daemon, token, &path).status), [200, 404]);

    let runaway = String::from_iter((0..20).map(|n| format!("secret_runaway,id={n} value=1\n")));
    post(&daemon, THEIRS, "/write", runaway).fails_with(400, &["fastest-growing metric is \"secret_runaway\""]);
    let refusal = post(&daemon, OURS, "/write", "new value=1").fails_with(400, &["quota.series"]).text();
    assert!(!refusal.contains("secret"), "{refusal}");
}

/// For each write route, a body with one point of the metric `heat` that claims to be team b's.
fn writes(time: i64) -> Vec<(&'static str, Vec<u8>)> {
    let millisecond = time / MILLISECOND;
    let line = format!("heat,team=b value=1 {time}").into_bytes();
    let text = format!("heat{{team=\"b\"}} 1 {millisecond}\n").into_bytes();
    let remote = snappy(nested(1, series(&[("__name__", "heat"), ("team", "b")], &[(time, 1.0)])));
    let sample = json!({"metric": "heat", "labels": {"team": "b"}, "value": 1, "timestamp": time});
    let import = json!({"metric": {"__name__": "heat", "team": "b"}, "values": [1], "timestamps": [millisecond]});
    vec![
        ("/v1/samples", sample.to_string().into()),
        ("/write", line.clone()),
        ("/api/v2/write", line.clone()),
        ("/api/v3/write_lp", line),
        ("/api/v1/write", remote.clone()),
        ("/api/v1/prom/write", remote),
        ("/api/v1/import", import.to_string().into()),
        ("/api/v1/import/prometheus", text.clone()),
        ("/api/v1/import/prometheus/metrics/{*key}", text.clone()),
        ("/metrics/{*key}", text),
        ("/v1/metrics", grpc::request(time, &[])),
    ]
}

#[test]
fn every_write_gets_the_teams_labels_whatever_it_or_a_rule_asks_for() {
    let (_file, tokens) = team_tokens();
    let (_rules_file, rules) =
        rules_file("[{source_labels: [team], target_label: seen}, {target_label: team, replacement: b}]");
    let store = Store::under_test();
    let settings = [("auth.tokens_file", &*tokens), ("ingest.relabel_file", &rules), ("influx.database_label", "team")];
    let daemon = store.daemon(&settings);
    let time = recent();
    let writes = writes(time);
    for (number, (route, body)) in writes.iter().enumerate() {
        let path =
            route.replace("{*key}", "job/j/team/b") + &format!("?extra_label=team=b&extra_label=n={number}&db=b");
        let reply = post(&daemon, OURS, &path, body);
        assert!(reply.status < 300, "{route}: {}", reply.text());
    }
    let token = format!("authorization: Bearer {OURS}");
    grpc::call(&daemon, grpc::EXPORT, &[&token], &grpc::framed(false, &grpc::request(time, &[])));

    let points = Point::on_page(&get(&daemon, ADMIN, "/v1/query?metric=heat").is(200).json());
    assert_eq!(points.len(), writes.len() + 1);
    assert!(points.iter().all(|point| point.labels["team"] == "a" && point.labels["seen"] == "a"), "{points:?}");
}
