//! Input that is wrong, too large, or not meant for this port.

use super::client::{encode, socket};
use super::{Client, DAY, past_hour, serve, start};
use crate::rig::{Store, assert_mentions};

#[test]
fn a_bad_frame_gets_an_error_and_a_close_without_waiting_for_its_end() {
    let (_store, daemon, mut client) = start(&[("limits.body", "1MiB")]);
    let large_word = format!("$60000\r\n{}\r\n", "x".repeat(60_000));
    for (frame, cause) in [
        ("*x\r\n".into(), "invalid multibulk length"),
        (format!("*{}", "9".repeat(40)), "invalid multibulk length"),
        ("*2000000000\r\n".into(), "limits.body"),
        ("*1\r\n$-5\r\n".into(), "invalid bulk length"),
        ("*1\r\n$536870912\r\n".into(), "longer than the limit"),
        ("*1\r\n*1\r\n".into(), "expected '$'"),
        ("*1\r\n$4\r\nPINGPONG\r\n".into(), "expected CRLF"),
        (format!("*100\r\n{}", large_word.repeat(20)), "limits.body"),
        ("x".repeat(100_000), "longer than the limit"),
        ("\u{16}\u{3}\u{1}".into(), "inline command"),
    ] {
        // The command before the bad frame is still answered.
        let replies = socket(&daemon).send(encode("PING") + &frame).read_until_closed();
        assert!(replies.starts_with("+PONG\r\n-ERR Protocol error: "), "{cause}: {replies}");
        assert_mentions(&replies, &[cause]);
    }
    let replies = socket(&daemon).send(format!("*x\r\n{}", encode("TS.CREATE after"))).read_until_closed();
    assert_eq!(replies.lines().count(), 1);

    let body = encode("TS.CREATE posted");
    let request = format!("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    assert_mentions(&socket(&daemon).send(request).read_until_closed(), &["an HTTP request", "http.listen"]);

    let unfinished = encode("TS.CREATE unfinished");
    assert_eq!(socket(&daemon).send(unfinished.trim_end()).finish(), "");
    assert_eq!(socket(&daemon).send("MULTI\r\nTS.CREATE uncommitted\r\n").finish(), "+OK\r\n+QUEUED\r\n");
    assert_eq!(client.keys("*"), [""; 0]);
}

#[test]
fn no_command_reaches_the_redis_behind_the_daemon() {
    let store = Store::single(&[]);
    let daemon = serve(&store, &[]);
    let mut client = Client::to(&daemon);
    store.redis().call::<()>(&["SET", "neighbour", "kept"]);
    for command in [
        "FLUSHALL",
        "FLUSHDB",
        "KEYS *",
        "GET neighbour",
        "SET neighbour changed",
        "RENAME neighbour moved",
        "EVAL return(1) 0",
        "CONFIG SET maxmemory 1",
        "CLIENT KILL TYPE normal",
        "SHUTDOWN NOSAVE",
    ] {
        client.refused(command, "ERR unknown");
    }
    for command in ["EXISTS neighbour ts:meta", "EXPIRE neighbour 0", "DEL neighbour ts:meta"] {
        assert_eq!(client.call(command), 0, "{command}");
    }
    assert_eq!(client.keys("*"), [""; 0]);
    assert_eq!(store.redis().call::<String>(&["GET", "neighbour"]), "kept");
    assert_eq!(store.keys("ts:meta").len(), 1);
}

#[test]
fn a_long_pipeline_may_be_sent_whole_before_any_reply_is_read() {
    const SAMPLES: i64 = 200_000;
    // The packed layout takes them for less work.
    let store = Store::standalone("packed", &[]);
    let daemon = serve(&store, &[]);
    let mut client = Client::to(&daemon);
    let base = past_hour();
    client.call("TS.CREATE flood DUPLICATE_POLICY LAST");
    let commands = Vec::from_iter((base..base + SAMPLES).map(|time| format!("TS.ADD flood {time} 2")));
    for (reply, time) in client.pipeline(&commands).into_iter().zip(base..) {
        assert_eq!(reply, time);
    }
    let sums = client.samples(format!("TS.RANGE flood - + AGGREGATION sum {DAY}"));
    assert_eq!(sums, [(base / DAY * DAY, 2.0 * SAMPLES as f64)]);
}
