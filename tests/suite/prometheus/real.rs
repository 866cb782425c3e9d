//! Prometheus and vmagent themselves, scraping a real node_exporter.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::relabel::rules_file;
use crate::rig::{self, MILLISECOND, Process, SECOND, Signal, TIMEOUT, encode, eventually, free_port, now, wait_for};

struct Server {
    process: Process,
    address: String,
    _folder: TempDir,
}

impl Server {
    /// The program runs in a folder of its own, with `config` in the file of that name. The last argument takes its address.
    fn start(program: &str, config: impl ToString, arguments: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        fs::write(folder.path().join("config"), config.to_string()).unwrap();
        let mut command = Command::new(program);
        command.current_dir(&folder).env("NO_PROXY", "127.0.0.1").args(arguments).arg(&address);
        let server = Self { process: Process::spawn(&mut command), address, _folder: folder };
        wait_for(program, || server.get(if program == "prometheus" { "/-/ready" } else { "/metrics" }));
        server
    }

    fn prometheus(config: impl ToString) -> Self {
        Self::start("prometheus", config, &["--config.file=config", "--storage.tsdb.path=data", "--web.listen-address"])
    }

    fn node_exporter() -> Self {
        let arguments = [
            "--collector.disable-defaults",
            "--collector.cpu",
            "--collector.loadavg",
            "--collector.meminfo",
            "--collector.uname",
            "--web.listen-address",
        ];
        Self::start("prometheus-node-exporter", json!({}), &arguments)
    }

    fn scraping(&self) -> Value {
        let job =
            json!({"job_name": "node", "scrape_interval": "500ms", "static_configs": [{"targets": [self.address]}]});
        json!({"scrape_configs": [job]})
    }

    fn get(&self, path: &str) -> Option<String> {
        let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT)).build().new_agent();
        agent.get(format!("http://{}{path}", self.address)).call().ok()?.body_mut().read_to_string().ok()
    }

    /// The series of a PromQL result, in order.
    #[track_caller]
    fn ask(&self, route: &str, query: &str, parameters: &str) -> Vec<Value> {
        let reply = self.get(&format!("/api/v1/{route}?query={}&{parameters}", encode(query))).expect(query);
        let reply: Value = serde_json::from_str(&reply).unwrap();
        assert_eq!(reply.get("warnings"), None, "{query}");
        let mut series = reply["data"]["result"].as_array().unwrap().clone();
        series.sort_by_key(|series| series["metric"].to_string());
        series
    }
}

#[test]
#[ignore = "needs Prometheus and node_exporter: scripts/test --all"]
fn an_empty_prometheus_reading_through_tidegate_answers_as_the_one_that_scraped() {
    let (_store, daemon) = rig::start(&[]);
    let mut node = Server::node_exporter();
    let start = now() / SECOND;
    let mut config = node.scraping();
    config["remote_write"] = json!([{
        "url": daemon.url("/api/v1/write"),
        "queue_config": {"batch_send_deadline": "200ms"},
        "metadata_config": {"send_interval": "1s"},
    }]);
    let scraper = Server::prometheus(config);
    let reader = Server::prometheus(json!({"remote_read": [{"url": daemon.url("/api/v1/read"), "read_recent": true}]}));

    eventually("some scrapes", || daemon.points("node_load1").len() >= 5);
    node.process.signal(Signal::KILL);
    // One queue sends in order, so all that came before this scrape has arrived too.
    let end = wait_for("failed scrapes", || {
        let ups = daemon.points("up");
        let failed: Vec<_> = ups.iter().rev().take_while(|up| up.fields["value"] == 0.0).collect();
        (failed.len() >= 4).then(|| failed[1].time / MILLISECOND)
    });
    assert_eq!(daemon.fields("node_load1").last(), Some(&json!({"value": {"float": "stale"}})));

    let end = format!("{}.{:03}", end / 1000, end % 1000);
    let compare = |route, query: &str, parameters: &str| {
        let expected = scraper.ask(route, query, parameters);
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(reader.ask(route, query, parameters), expected, "{query}");
    };
    compare("query", r#"{job="node"}[5m]"#, &format!("time={end}"));
    for query in [
        "up",
        "node_uname_info",
        "absent(node_load1)",
        r#"rate(node_cpu_seconds_total{mode!="idle"}[3s])"#,
        r#"max by (mode) (node_cpu_seconds_total{mode=~"user|sys.*", cpu!~"1."})"#,
        r#"{__name__=~"node_memory_Mem.*", __name__!="node_memory_MemFree_bytes"}"#,
        r#"count({job="node", __name__!~"go_.*"})"#,
        "node_memory_MemFree_bytes / node_memory_MemTotal_bytes offset 1s",
        r#"max_over_time(go_gc_duration_seconds{quantile="0.5"}[2s])"#,
    ] {
        compare("query_range", query, &format!("start={start}&end={end}&step=0.25"));
    }
    assert_eq!(daemon.counted("refused", "remote_write"), 0);

    daemon.write("boiler,site.name=north temp=61.5");
    let found = reader.ask("query", r#"boiler_temp{site_name="north"}"#, &format!("time={}", now() / SECOND + 1));
    assert_eq!(found[0]["value"][1], "61.5");
}

#[test]
#[ignore = "needs vmagent and node_exporter: scripts/test --all"]
fn vmagent_writes_what_it_scrapes() {
    let (_store, daemon) = rig::start(&[]);
    let mut node = Server::node_exporter();
    let url = format!("-remoteWrite.url={}", daemon.url("/api/v1/write"));
    let _agent = Server::start("vmagent", node.scraping(), &["-promscrape.config=config", &url, "-httpListenAddr"]);

    let page = node.get("/metrics").unwrap();
    let total: f64 =
        page.lines().find_map(|line| line.strip_prefix("node_memory_MemTotal_bytes ")).unwrap().parse().unwrap();
    let point = wait_for("a scrape", || daemon.points("node_memory_MemTotal_bytes").pop());
    assert_eq!(
        (point.labels, point.fields),
        (json!({"job": "node", "instance": node.address}), json!({"value": total}))
    );
    let cpus = page.lines().filter(|line| line.starts_with("node_cpu_seconds_total")).count();
    eventually("each series", || daemon.series("metric=node_cpu_seconds_total").len() == cpus);

    node.process.signal(Signal::KILL);
    eventually("a staleness marker", || {
        daemon.fields("node_load1").pop() == Some(json!({"value": {"float": "stale"}}))
    });
    assert_eq!(daemon.counted("refused", "remote_write"), 0);
}

/// Every action, with the defaults and the spellings that are easily misread.
const RELABEL_RULES: &str = r#"
- {action: keep, source_labels: [__name__], regex: "t_.*"}
- {action: DROP, source_labels: [__name__, env], regex: "t_debug;(dev|)"}
- {action: dropequal, source_labels: [from], target_label: to}
- {action: keepequal, source_labels: [port], target_label: wanted_port}
- {source_labels: [__name__], regex: t_old_(.+), target_label: __name__, replacement: "t_new_${1}_$1x"}
- {source_labels: [host, missing, env], separator: /, target_label: path}
- source_labels: [host]
  regex: (?P<kind>[a-z]+)(\d+)
  target_label: ${kind}_number
  replacement: $2$$
- {source_labels: [host], regex: eb, target_label: unanchored, replacement: x}
- {source_labels: [missing], target_label: secret}
- source_labels: [env]
  regex: prod
  target_label: env
  replacement:
- {target_label: version, replacement: 1.10}
- {source_labels: [code], regex: 010, target_label: octal, replacement: true}
- {action: lowercase, source_labels: [town], target_label: lower}
- {action: uppercase, source_labels: [town], target_label: upper}
- {action: hashmod, source_labels: [host, town], modulus: 1000003, target_label: __tmp_shard}
- {action: labelmap, regex: k8s_(.+)}
- {action: labelmap, regex: (a|b), replacement: "${1}${1}"}
- {action: labeldrop, regex: k8s_.+|instance}
- {action: labelkeep, regex: "[^j].*"}
"#;

const RELABELLED_SAMPLES: &str = r#"other{from="a"} 1
t_debug{from="a"} 1
t_debug{from="a",env="dev"} 1
t_debug{from="a",env="prod"} 1
t_equal{from="a",to="a"} 1
t_neither 1
t_port{from="a",port="1",wanted_port="2"} 1
t_port{from="a",port="2",wanted_port="2"} 1
t_old_calls{from="a",host="web12",env="test",secret="x",code="010"} 1
t_town{from="a",town="Straße İZMİR ΟΔΟΣ, 潮=%"} 1
t_map{from="a",k8s_pod="p",pod="replaced",a="1",b="2",code="8"} 1
"#;

#[test]
#[ignore = "needs Prometheus and node_exporter: scripts/test --all"]
fn relabelling_agrees_with_prometheus() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("samples.prom"), RELABELLED_SAMPLES).unwrap();
    let directory = format!("--collector.textfile.directory={}", folder.path().display());
    let arguments = ["--collector.disable-defaults", "--collector.textfile", &directory, "--web.listen-address"];
    let node = Server::start("prometheus-node-exporter", "", &arguments);
    let config = format!(
        "scrape_configs:\n- job_name: node\n  scrape_interval: 500ms\n  static_configs: [targets: ['{}']]\n  \
         metric_relabel_configs:{}",
        node.address,
        RELABEL_RULES.replace('\n', "\n  ")
    );
    let prometheus = Server::prometheus(config);

    let (_file, path) = rules_file(RELABEL_RULES);
    let (_store, daemon) = rig::start(&[("ingest.relabel_file", &path)]);
    daemon.post("/api/v1/import/prometheus?extra_label=job=node", node.get("/metrics").unwrap()).is(204);
    let stored = daemon.get(&format!("/api/v1/series?match[]={}", encode(r#"{__name__=~".+"}"#))).is(200).json();
    let stored = BTreeSet::from_iter(stored["data"].as_array().unwrap().iter().map(Value::to_string));

    // The series about the scrape itself are not relabelled.
    let scraped = || prometheus.ask("query", r#"{__name__=~".+", __name__!~"up|scrape_.*"}"#, "");
    eventually("a scrape", || !scraped().is_empty());
    assert_eq!(stored, BTreeSet::from_iter(scraped().iter().map(|series| series["metric"].to_string())));
    assert_eq!(stored.len(), 5);
}
