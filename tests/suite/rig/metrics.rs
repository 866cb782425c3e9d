//! Figures from /metrics.

use super::{Daemon, eventually};

impl Daemon {
    /// The sum of the samples of `tidegate_<name>` that have all of `labels`. There must be one.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let (page, name) = (self.get("/metrics").is(200).text(), format!("tidegate_{name}"));
        let wanted: Vec<_> = labels.iter().map(|(label, value)| format!("{label}=\"{value}\"")).collect();
        let values = page.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let mut parts = series.split(['{', ',', '}']);
            let selected = parts.next()? == name && wanted.iter().all(|pair| parts.clone().any(|part| part == pair));
            selected.then(|| value.parse::<f64>().unwrap())
        });
        match values.reduce(|sum, value| sum + value) {
            Some(sum) => sum,
            None => panic!("/metrics has no {name} with {wanted:?}"),
        }
    }

    /// How many points of a protocol were `accepted`, `stored`, `corrected` or `refused`.
    #[track_caller]
    pub fn counted(&self, outcome: &str, protocol: &str) -> usize {
        self.metric(&format!("points_{outcome}_total"), &[("protocol", protocol)]) as usize
    }

    /// Waits until all that it has taken, in memory or in its spool, is in Redis. Patience lasts while that advances.
    #[track_caller]
    pub fn drain(&self) {
        let backlog = || self.metric("queue_bytes", &[]) + self.metric("spool_bytes", &[]);
        // The spool shrinks by whole segments, so points show its progress sooner.
        let stored = || self.metric("points_stored_total", &[]);
        while let (left @ 1.0.., before) = (backlog(), stored()) {
            eventually("the backlog to shrink", || backlog() < left || stored() > before);
        }
    }

    #[track_caller]
    pub fn refused(&self, protocol: &str, reason: &str) -> usize {
        self.metric("points_refused_total", &[("protocol", protocol), ("reason", reason)]) as usize
    }
}
