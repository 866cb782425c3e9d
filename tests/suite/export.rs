//! `tidegate export`, and the other outputs that import back.

use std::fs;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{
    self, DAY, Daemon, Finished, HOUR, assert_mentions, assert_same_points, encode, fleet, recent, rfc3339, run,
    tidegate,
};

const NAMES: [&str; 10] = ["a", "a b", "k=v,w", "end\\", "two\nlines", "#hash", "{brace", "q\"", "潮", "%2C"];

fn command(daemon: &Daemon, arguments: &[&str]) -> Finished {
    run(tidegate(&[("http.listen", &daemon.http.to_string())]).args(arguments))
}

fn random_sample(random: &mut StdRng) -> Value {
    let values = [
        json!(random.random::<f64>() * 1e-300),
        json!(18.0),
        json!(-0.0),
        json!(random.random::<i64>()),
        json!(u64::MAX),
        json!(true),
        json!(""),
        json!("12"),
        json!(NAMES.choose(random)),
        json!({"histogram": {"schema": 3, "count": 3, "sum": 0.1, "zero_count": 1, "negative": [[-7, 2]]}}),
        json!({"histogram": {"schema": -53, "count": 0.5, "sum": {"float": "NaN"}, "bounds": [1.0], "hint": "gauge"}}),
        json!({"float": (["NaN", "+Inf", "-Inf", "stale"].choose(random))}),
    ];
    let [label, label_value, field] = [(); 3].map(|()| *NAMES.choose(random).unwrap());
    json!({
        "metric": NAMES[..4].choose(random),
        "labels": {label: label_value},
        "timestamp": recent() - random.random_range(0..2 * DAY),
        "fields": {field: values.choose(random), "value": values.choose(random)},
    })
}

#[test]
fn every_exact_output_imports_back_to_the_same_points() {
    let (store, daemon) = rig::start(&[]);
    let paging = store.daemon(&[("query.max_points", "7")]);
    let mut random = StdRng::seed_from_u64(1);
    let samples = Value::from_iter((0..80).map(|_| random_sample(&mut random)));
    daemon.post("/v1/samples", samples.to_string()).is(200);
    let stored = daemon.everything();
    assert_eq!(stored.len(), 80);

    let export =
        |format| vec![command(&paging, &["export", r#"{__name__=~"(?s).+"}"#, "--format", format]).succeeded()];
    let each_metric = |read: &dyn Fn(&str) -> String| Vec::from_iter(NAMES[..4].iter().map(|metric| read(metric)));
    let query =
        |format| each_metric(&|name| command(&paging, &["query", name, "--from=-3d", "--format", format]).succeeded());
    let get = |format| {
        each_metric(&|name| {
            daemon.get(&format!("/v1/query?metric={}&from=-3d&format={format}", encode(name))).is(200).text()
        })
    };
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("output");
    for (index, output) in
        [export("json"), export("lp"), query("json"), query("lp"), get("json"), get("lp")].iter().enumerate()
    {
        let empty = store.daemon(&[("storage.prefix", &format!("copy{index}"))]);
        fs::write(&file, output.concat()).unwrap();
        command(&empty, &["import", file.to_str().unwrap()]).succeeded();
        assert_same_points(&empty.everything(), &stored);
    }
}

#[test]
fn the_selector_and_the_range_choose_the_points() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    daemon.write(format!("{}{}other,host=h1 n=3i {time}", fleet(3, 1, time - 2 * HOUR), fleet(3, 2, time)));
    let sample = json!({"metric": "gap", "timestamp": time, "fields": {"a": 1.0, "b": {"float": "NaN"}}});
    daemon.post("/v1/samples", sample.to_string()).is(200);

    let export = |arguments: &[&str]| command(&daemon, &[&["export"], arguments].concat());
    let expected =
        format!(r#"{{"metric":"m","labels":{{"host":"h1"}},"timestamp":"{}","fields":{{"n":2}}}}"#, rfc3339(time));
    assert_eq!(export(&[r#"m{host=~"h[12]",host!="h2"}"#, "--from", "-1h"]).succeeded().trim_end(), expected);
    let expected = format!("m,host=h1 n=1i {}\nm,host=h1 n=2i {time}\nother,host=h1 n=3i {time}\n", time - 2 * HOUR);
    assert_eq!(export(&[r#"{host="h1"}"#, "--format", "lp"]).succeeded(), expected);

    let with_comment = export(&["gap", "--format", "lp"]);
    assert_mentions(&with_comment.stderr, &["warning", "1 of the values"]);
    assert!(with_comment.stdout.starts_with(&format!("gap a=1.0 {time}\n#")), "{with_comment:?}");
    assert!(daemon.get("/v1/query?metric=gap&format=lp").header("x-tidegate-warning").is_some());
    assert_mentions(&export(&["absent"]).stderr, &["no points"]);
    assert_mentions(&export(&["rate(m[5m])"]).failed(), &["parse error"]);
}
