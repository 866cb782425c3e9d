//! A few days of history around the start of a month, and questions about it.

use serde_json::{Value, json};

use crate::rig::protobuf::{nested, number, post};
use crate::rig::{DAY, Daemon, HOUR, MILLISECOND, MINUTE, SECOND, Settings, Store, days_ago, encode, rfc3339};

/// With this, the history is young.
pub const LONG_RETENTION: Settings = &[("retention.raw", "80d")];

pub struct History {
    pub start: i64,
    pub days: i64,
}

impl History {
    /// It starts two days before a month that has long ended.
    pub fn of_days(days: i64) -> Self {
        let first_of_month = (42..).map(days_ago).find(|&day| &rfc3339(day)[8..10] == "01").unwrap();
        Self { start: first_of_month - 2 * DAY, days }
    }

    pub fn end(&self) -> i64 {
        self.start + self.days * DAY
    }

    /// Writes it to a store without an archive, and returns the answers that the young points give.
    pub fn write(&self, store: &Store) -> Vec<Value> {
        let mut daemon = store.daemon(LONG_RETENTION);
        daemon.write(self.lines());
        let answers = self.answers(&daemon);
        daemon.stop(crate::rig::Signal::TERM);
        store.compact(&[]);
        answers
    }

    fn lines(&self) -> String {
        let mut lines = String::new();
        for index in 0..self.days * 24 * 20 {
            let time = self.start + index * 3 * MINUTE;
            // This counter is reset now and then. The other has a sample exactly at the start of each hour.
            lines += &format!("calls,host=a value={} {}\n", index % 500 * 3, time + 7 * SECOND);
            lines += &format!("calls,host=b value={}i {time}\n", index * index % 1000);
        }
        // These have too many in a minute for a tier to keep them, and some are in one millisecond.
        for index in 0..400 {
            let time =
                self.start + DAY + HOUR + index / 2 * SECOND + index % 2 * (index % 5) * 100 * MILLISECOND + index;
            lines += &format!("calls,host=busy value={} {time}\n", index % 77);
        }
        lines + &format!("door,room=hall open=true,note=\"once\" {}", self.start + 2 * DAY + HOUR)
    }

    /// The replies of every read route. None of them may have a warning.
    #[track_caller]
    pub fn answers(&self, daemon: &Daemon) -> Vec<Value> {
        let mut answers = Vec::new();
        let range = format!("from={}&to={}", self.start + HOUR / 2, self.end());
        let first_day = format!("from={}&to={}", self.start, self.start + DAY - 1);
        for path in [
            format!("query?metric=door&{range}"),
            format!("query?metric=calls&match=host%3Dbusy&{range}"),
            format!("query?metric=calls&step=1d&agg=avg&{range}"),
            format!("query?metric=calls&step=5m&agg=max&limit=700&{range}"),
            format!("top?metric=calls&agg=sum&{range}"),
            format!("series?{range}"),
            format!("series?{first_day}"),
            format!("names/metrics?{range}"),
            format!("names/metrics?{first_day}"),
        ] {
            answers.extend(daemon.pages(&format!("/v1/{path}")));
        }
        let seconds = format!("start={}&end={}", self.start / SECOND, self.end() / SECOND);
        for (expression, step) in [
            ("rate(calls[2h])", "1h"),
            ("count_over_time(calls[1h])", "1h"),
            ("increase(calls[17m])", "35m"),
            ("resets(calls[1d])", "6h"),
            ("calls", "1h"),
        ] {
            let path = format!("/api/v1/query_range?query={}&step={step}&{seconds}", encode(expression));
            answers.push(daemon.get(&path).is(200).json());
        }
        answers.push(daemon.get(&format!("/api/v1/label/__name__/values?{seconds}")).is(200).json());
        assert_eq!(answers.last().unwrap()["data"], json!(["calls", "door_open"]));
        for answer in &answers {
            assert_eq!(answer.get("warnings"), None);
        }

        let name = nested(3, [nested(2, "__name__"), nested(3, "door_open")].concat());
        let query = [number(1, self.start / MILLISECOND), number(2, self.end() / MILLISECOND), name].concat();
        answers.push(post(daemon, "/api/v1/read", nested(1, query)).is(200).body.into());
        answers
    }
}

/// Makes the store's policy as if `retention.raw` had always been 7 days, so all older days are due to move.
pub fn grow_old(store: &Store) {
    let mut meta = store.meta();
    meta["policy"]["retention"]["raw"] = "7d".into();
    meta["policy"]["revision"] = (meta["policy"]["revision"].as_u64().unwrap() + 1).into();
    let server = store.primaries().find(|server| !server.keys("ts:meta").is_empty()).unwrap();
    server.call::<()>(&["SET", "ts:meta", &meta.to_string()]);
}

/// Compares one answer at a time, so that a failure shows only that one.
#[track_caller]
pub fn assert_same_answers(found: &[Value], expected: &[Value]) {
    for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found, expected, "answer {number}");
    }
    assert_eq!(found.len(), expected.len());
}
