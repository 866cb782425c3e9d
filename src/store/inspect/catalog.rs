//! What the index says, in the least memory that lets a key be traced to its metric.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Inspector;
use super::kinds::Kind;
use crate::model::time::{self, Bucket};
use crate::model::{Series, SeriesId, Shard};
use crate::store::StoreError;
use crate::store::index::Entries;

#[derive(Default)]
pub struct Catalog {
    /// Escaped names, each with its number of series.
    pub metrics: Vec<(String, u64)>,
    places: HashMap<String, u32>,
    series: HashMap<SeriesId, u32>,
    /// Series whose keys in the open layout have a name cut short, by a hash of that name.
    cut: HashMap<u64, SeriesId>,
    /// For each shard and month, the days that have points.
    days: HashMap<(Shard, Bucket), u32>,
}

impl Inspector {
    pub(super) async fn catalog(&self) -> Result<Catalog, StoreError> {
        let (mut catalog, keys) = (Catalog::default(), &self.session.keys);
        let bucket = self.session.store.config().storage.bucket.bucket(time::now()).to_string();
        for (shard, first_day) in self.index_parts().await? {
            let mut entries = Entries::new(&self.session, shard, first_day);
            while let Some(page) = self.gently(entries.next()).await? {
                for (days, text) in page {
                    *catalog.days.entry((shard, first_day)).or_default() |= days;
                    let id = catalog.add(&text);
                    if let Kind::Open { series, .. } = Kind::of(keys, keys.open_bucket(id, &text, &bucket).as_bytes())
                        && series.contains('~')
                    {
                        catalog.cut.insert(xxh3_64(series.as_bytes()), id);
                    }
                }
            }
        }
        Ok(catalog)
    }

    /// The shard and the first day of the month of each part of the index, whatever the retention is now.
    pub(super) async fn index_parts(&self) -> Result<Vec<(Shard, Bucket)>, StoreError> {
        let mut parts = Vec::new();
        self.walk("*ix:*:s", async |_, keys| {
            parts.extend(keys.iter().filter(|key| key.is_sound()).filter_map(|key| match key.kind {
                Kind::Index { shard, first_day, name: "s" } => Some((shard, first_day)),
                _ => None,
            }));
            Ok(())
        })
        .await?;
        Ok(parts)
    }
}

impl Catalog {
    fn add(&mut self, text: &str) -> SeriesId {
        let (id, metric) = (SeriesId::of(text), Series::split(text).0);
        let place = self.places.get(metric).copied().unwrap_or_else(|| {
            self.places.insert(metric.into(), self.metrics.len() as u32);
            self.metrics.push((metric.into(), 0));
            self.metrics.len() as u32 - 1
        });
        if self.series.insert(id, place).is_none() {
            self.metrics[place as usize].1 += 1;
        }
        id
    }

    /// Counted from 1.
    pub fn latest_day(&self, shard: Shard, first_day: Bucket) -> i64 {
        self.days.get(&(shard, first_day)).and_then(|days| days.checked_ilog2()).map_or(1, |bit| i64::from(bit) + 1)
    }

    /// For a cut name that the index lacks, this is not the series' true id, but it is the same for both its keys.
    pub fn series_of(&self, kind: Kind) -> Option<SeriesId> {
        match kind {
            Kind::Packed { id, .. } | Kind::Rollup { id, .. } => Some(id),
            Kind::Open { series, .. } => self.cut.get(&xxh3_64(series.as_bytes())).copied().or_else(|| {
                Some(SeriesId::of(&match series.split_once(':')? {
                    (metric, "") => metric.into(),
                    (metric, labels) if labels.contains('=') => format!("{metric},{labels}"),
                    (metric, host) => format!("{metric},host={host}"),
                }))
            }),
            _ => None,
        }
    }

    /// Escaped.
    pub fn metric(&self, id: SeriesId) -> Option<&str> {
        self.series.get(&id).map(|&place| self.metrics[place as usize].0.as_str())
    }

    /// Escaped.
    pub fn metric_of<'a>(&'a self, kind: Kind<'a>) -> Option<&'a str> {
        match (self.metric(self.series_of(kind)?), kind) {
            (None, Kind::Open { series, .. }) => series.split(':').next(),
            (metric, _) => metric,
        }
    }
}
