//! What a store's manifests list, and ways to lose it.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::{DAY, HOUR, Redis, SECOND, Settings, Store, now, rfc3339, run};

/// One entry of a manifest.
pub struct Segment<'a> {
    pub server: &'a Redis,
    pub manifest: String,
    id: String,
    pub record: Value,
}

impl Segment<'_> {
    /// `samples`, `listing`, or a tier's step, such as `1h`.
    pub fn content(&self) -> String {
        let content = &self.record["header"]["content"];
        match content["windows"].as_i64().map(|step| step / SECOND) {
            Some(seconds) if seconds % 86_400 == 0 => format!("{}d", seconds / 86_400),
            Some(seconds) if seconds % 3_600 == 0 => format!("{}h", seconds / 3_600),
            Some(seconds) => format!("{}m", seconds / 60),
            None => content.as_str().unwrap().into(),
        }
    }

    /// The start of its bucket.
    pub fn start(&self) -> i64 {
        self.record["header"]["start"].as_i64().unwrap()
    }

    /// When its retention ends.
    pub fn until(&self) -> i64 {
        self.record["header"]["until"].as_i64().unwrap() * SECOND
    }

    pub fn slices(&self) -> Vec<String> {
        self.server.keys(&self.manifest.replace("manifest", &format!("seg:{}:*", self.id)))
    }

    /// Changes its record, and the manifest's version so that daemons notice.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut record = self.record.clone();
        change(&mut record);
        let field = format!("seg:{}", self.id);
        self.server.call::<()>(&["HSET", &self.manifest, &field, &record.to_string(), "version", &now().to_string()]);
    }

    fn remove(&self) {
        self.server.call::<()>(&["HDEL", &self.manifest, &format!("seg:{}", self.id)]);
        if self.content() == "samples" {
            let day = rfc3339(self.start())[..10].replace('-', "");
            self.server.call::<()>(&["HDEL", &self.manifest, &format!("whole:{day}")]);
        }
        self.server.call::<()>(&["HSET", &self.manifest, "version", &now().to_string()]);
        for slice in self.slices() {
            self.server.call::<()>(&["DEL", &slice]);
        }
    }
}

impl Store {
    pub fn all_segments(&self) -> Vec<Segment<'_>> {
        let mut segments = Vec::new();
        for server in self.primaries() {
            for manifest in server.keys("ts:*v2:*:manifest") {
                for (field, record) in server.call::<Vec<(String, String)>>(&["HGETALL", &manifest]) {
                    let Some(id) = field.strip_prefix("seg:") else { continue };
                    let record = serde_json::from_str(&record).unwrap();
                    segments.push(Segment { server, manifest: manifest.clone(), id: id.into(), record });
                }
            }
        }
        segments
    }

    /// See [`Segment::content`].
    pub fn segments(&self, content: &str) -> Vec<Segment<'_>> {
        self.all_segments().into_iter().filter(|segment| segment.content() == content).collect()
    }

    /// The keys of the segments with `content`.
    pub fn slices(&self, content: &str) -> Vec<String> {
        self.segments(content).iter().flat_map(Segment::slices).collect()
    }

    /// Removes segments without a trace, as if they had expired.
    pub fn remove_segments(&self, content: &str) {
        for segment in self.segments(content) {
            segment.remove();
        }
    }

    /// Removes the raw points whose retention ends before `time`.
    pub fn expire_raw_points(&self, time: i64) {
        for server in self.primaries() {
            for (key, _) in server.expiries("ts:*ms:*").iter().filter(|(_, expiry)| *expiry < time) {
                server.call::<()>(&["DEL", key]);
            }
        }
        self.segments("samples").iter().filter(|segment| segment.until() < time).for_each(Segment::remove);
    }

    /// Ends the retention of all raw points. The packed layout makes its last tiers at that moment, so `compact` is
    /// run as if it had come, unless it is so far off that tiers would expire too.
    pub fn lose_raw_points(&self) {
        self.delete("ts:*ms:*");
        let Some(until) = self.segments("samples").iter().map(Segment::until).max() else { return };
        if until < now() + 20 * DAY {
            let meta = self.meta();
            let settings: Settings =
                &[("storage.layout", "packed"), ("storage.bucket", meta["bucket"].as_str().unwrap())];
            run(shift_clock(&mut self.command(settings), until + HOUR - now()).arg("compact")).succeeded();
        }
        self.remove_segments("samples");
    }

    pub fn meta(&self) -> Value {
        let server = self.primaries().find(|server| !server.keys("ts:meta").is_empty()).unwrap();
        serde_json::from_str(&server.call::<String>(&["GET", "ts:meta"])).unwrap()
    }

    /// When the retention ends of each key of the open layout, and of each bucket's samples or windows.
    #[track_caller]
    pub fn lifetimes(&self) -> BTreeMap<String, i64> {
        let mut lifetimes = self.expiries(&["ts:*ms:*"]);
        for segment in self.all_segments().iter().filter(|segment| segment.content() != "listing") {
            for slice in segment.slices() {
                let expiry = segment.server.call::<i64>(&["EXPIRETIME", &slice]) * SECOND;
                // A daemon may have replaced or lengthened it meanwhile, but nothing else is allowed.
                assert!(
                    expiry >= segment.until() || expiry == -2 * SECOND,
                    "{slice} expires before its retention ends"
                );
            }
            let name = format!("{} {} {}", segment.manifest, segment.content(), segment.start());
            lifetimes.insert(name, segment.until());
        }
        lifetimes
    }
}

/// Makes a command's clock run `ahead` of the real one.
pub fn shift_clock(command: &mut Command, ahead: i64) -> &mut Command {
    static LIBRARY: LazyLock<String> = LazyLock::new(|| {
        let ask = || run(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
        // It fails if a killed process that had the same id has left its semaphore behind.
        (0..10).map(|_| ask()).find(|finished| finished.status.success()).unwrap_or_else(ask).succeeded()
    });
    command.env("LD_PRELOAD", LIBRARY.trim()).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    command.env("FAKETIME", format!("{:+}", ahead / SECOND))
}
