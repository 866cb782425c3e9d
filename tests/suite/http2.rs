//! The limits and guards of HTTP/1.1 hold for HTTP/2. Frames are written by hand, to do what no client library would.

use std::fs;
use std::io::Read;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::rig::{self, Daemon, MIB, Signal, Socket, assert_mentions, eventually, eventually_eq, run};

// The types of frames,
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
// and their flags.
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const CANCEL: [u8; 4] = [0, 0, 0, 8];
/// The setting that leaves the daemon no room for the body of any reply.
const NO_WINDOW: [u8; 6] = [0, 4, 0, 0, 0, 0];

struct Client(Socket);

impl Client {
    fn connect(daemon: &Daemon, settings: &[u8]) -> Self {
        let mut socket = daemon.raw_http();
        // In two parts, since the first bytes need not arrive together.
        socket.send("PR").send("I * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        let mut client = Self(socket);
        client.send(SETTINGS, 0, 0, settings);
        client
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        self.0.send([&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }

    fn begin(&mut self, stream: u32, method: &str, path: &str, more: &[(&str, &str)]) {
        let usual = [(":method", method), (":scheme", "http"), (":path", path), (":authority", "site.example")];
        let mut block = Vec::new();
        for (name, value) in usual.iter().chain(more) {
            block.extend([&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
        }
        self.send(HEADERS, if method == "GET" { END_HEADERS | END_STREAM } else { END_HEADERS }, stream, &block);
    }

    /// The payload of the next frame of this type, or `None` if the connection ends first. Pings are answered.
    fn wait_for(&mut self, wanted: u8) -> Option<Vec<u8>> {
        loop {
            let mut head = [0; 9];
            if self.0.0.read(&mut head[..1]).expect("a frame or the end of the connection") == 0 {
                return None;
            }
            self.0.0.read_exact(&mut head[1..]).unwrap();
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.0.0.read_exact(&mut payload).unwrap();
            match head[3] {
                PING => self.send(PING, ACK, 0, &payload),
                kind if kind == wanted => return Some(payload),
                _ => {}
            }
        }
    }

    fn body(&mut self) -> String {
        String::from_utf8(self.wait_for(DATA).expect("a reply")).unwrap()
    }
}

#[test]
fn slow_clients_are_dropped() {
    let (_store, daemon) = rig::start(&[("limits.client_timeout", "1s")]);
    let mut slow_preface = daemon.raw_http();
    slow_preface.send("PRI * HT");
    let mut silent = Client::connect(&daemon, &[]);
    assert_eq!(silent.wait_for(DATA), None);
    slow_preface.read_until_closed();

    let mut slow_reader = Client::connect(&daemon, &NO_WINDOW);
    slow_reader.begin(1, "GET", "/health", &[]);
    assert_eq!(slow_reader.wait_for(DATA), None);

    let mut client = Client::connect(&daemon, &[]);
    client.begin(1, "POST", "/write", &[]);
    client.send(DATA, 0, 1, b"slow n=1i\n");
    assert_mentions(&client.body(), &["limits.client_timeout"]);
    // Headers that never end. The rig gives up before limits.http_idle could close the connection.
    client.send(HEADERS, 0, 3, &[]);
    client.0.read_until_closed();
    assert_eq!(daemon.everything(), []);
}

#[test]
fn an_idle_connection_is_told_to_go_away() {
    let (_store, daemon) = rig::start(&[("limits.http_idle", "300ms")]);
    let mut client = Client::connect(&daemon, &[]);
    client.begin(1, "POST", "/v1/samples", &[]);
    // A request that is open is not idling.
    sleep(Duration::from_millis(600));
    client.send(DATA, END_STREAM, 1, br#"{"metric":"m","value":1}"#);
    assert_mentions(&client.body(), &["\"accepted\":1"]);
    assert!(client.wait_for(GOAWAY).is_some());
    assert_eq!(client.wait_for(DATA), None);
}

#[test]
fn a_reset_write_is_finished_if_its_body_was_whole() {
    let (store, daemon) = rig::start(&[]);
    let mut client = Client::connect(&daemon, &[]);
    client.begin(1, "POST", "/write", &[]);
    client.send(DATA, 0, 1, b"cut n=12");
    store.pause_writes(Duration::from_millis(500));
    client.begin(3, "POST", "/write", &[]);
    client.send(DATA, END_STREAM, 3, b"whole n=1i");
    eventually_eq(|| daemon.counted("accepted", "line_http"), 1);
    client.send(RESET, 0, 1, &CANCEL);
    client.send(RESET, 0, 3, &CANCEL);

    let answered = |status| format!("duration_seconds_count{{route=\"/write\",status=\"{status}\"}} 1");
    eventually_eq(|| [204, 400].map(|status| daemon.get("/metrics").text().contains(&answered(status))), [true; 2]);
    assert_eq!((daemon.fields("whole"), daemon.fields("cut")), (vec![json!({"n": 1})], vec![]));
}

#[test]
fn a_reset_read_gives_up_its_turn() {
    let (_store, daemon) = rig::start(&[("query.timeout", "10m")]);
    // It takes many minutes, and a daemon runs eight queries at once.
    let slow = "/api/v1/query_range?query=stddev_over_time(vector(time())[2d:1s])&start=0&end=11000&step=1";
    let streams = [1, 3, 5, 7, 9, 11, 13, 15];
    let quick_status = || daemon.get("/api/v1/query?query=1&timeout=200ms").status;
    let mut client = Client::connect(&daemon, &[]);
    for stream in streams {
        client.begin(stream, "GET", slow, &[]);
    }
    eventually("every turn to be taken", || quick_status() == 503);
    for stream in streams {
        client.send(RESET, 0, stream, &CANCEL);
    }
    eventually("a free turn", || quick_status() == 200);
    // The connection has lasted, so it was the resets that ended the queries.
    client.begin(17, "GET", "/health", &[]);
    assert_mentions(&client.body(), &["pass"]);
}

#[test]
fn open_requests_are_limited_and_outlast_a_stop() {
    let (_store, mut daemon) = rig::start(&[("limits.connections", "4")]);
    let mut client = Client::connect(&daemon, &[]);
    let streams = [1, 3, 5, 7];
    for stream in streams {
        client.begin(stream, "POST", "/v1/samples", &[]);
    }
    client.begin(9, "GET", "/health", &[]);
    assert_mentions(&client.body(), &["limits.connections"]);

    daemon.signal(Signal::TERM);
    assert!(client.wait_for(GOAWAY).is_some());
    for stream in streams {
        client.send(DATA, END_STREAM, stream, br#"{"metric":"m","value":1}"#);
        assert_mentions(&client.body(), &["\"accepted\":1"]);
    }
    assert!(daemon.wait().success());
}

#[test]
fn the_checks_on_browsers_see_the_host() {
    let (_store, daemon) = rig::start(&[]);
    let mut client = Client::connect(&daemon, &[]);
    client.begin(1, "GET", "/health", &[("user-agent", "Mozilla/5.0")]);
    assert_mentions(&client.body(), &["a browser must use localhost"]);
}

#[test]
fn a_refused_upload_is_told_why() {
    let (_store, daemon) = rig::start(&[("limits.body", "1MiB")]);
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, vec![b'#'; 4 * MIB]).unwrap();
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", "--http2-prior-knowledge", &daemon.url("/write")]);
    curl.args(["--data-binary", &format!("@{}", file.path().display())]);
    assert_mentions(&run(&mut curl).succeeded(), &["limits.body"]);
}
