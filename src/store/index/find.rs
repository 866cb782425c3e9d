//! Looks series up in the index, a bounded page at a time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use redis::{cmd, pipe};

use super::{LABEL_TERM_BYTES, Month, Part, label_term, metric_term, split_entry};
use crate::model::time::Bucket;
use crate::model::{MatchKind, Matcher, SHARDS, Series, Shard};
use crate::store::StoreError;
use crate::store::session::{Session, Target};

const PAGE: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// Without one, every series is looked at.
    pub metric: Option<String>,
    pub matchers: Vec<Matcher>,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub series: Series,
    /// The days within the range on which it has had points, in order.
    pub days: Vec<Bucket>,
}

/// The selected series with points on the days of `range`, in the order of their texts. It stops looking once it has
/// more than `most`.
pub async fn find(
    session: &Session,
    selector: &Selector,
    range: &RangeInclusive<i64>,
    most: usize,
) -> Result<Vec<Found>, StoreError> {
    let found = Mutex::new(BTreeMap::new());
    let metric = selector.metric.as_deref().map(Series::escape);
    let mut searches = Vec::new();
    for (month, days) in Month::over(range) {
        searches.extend(Shard::all().map(|shard| {
            let (node, part) = (session.on(shard), Part::new(&session.keys, shard, month));
            Search { node, part, month, days, metric: metric.as_deref(), selector, found: &found, most }.run()
        }));
    }
    stream::iter(searches).buffer_unordered(SHARDS).try_collect::<()>().await?;
    let in_order = |(series, mut days): (Series, Vec<Bucket>)| {
        days.sort_unstable();
        days.dedup();
        Found { series, days }
    };
    Ok(found.into_inner().into_iter().map(in_order).collect())
}

/// The search of one shard and month.
struct Search<'a> {
    node: Target<'a>,
    part: Part,
    month: Month,
    days: u32,
    /// Escaped.
    metric: Option<&'a str>,
    selector: &'a Selector,
    found: &'a Mutex<BTreeMap<Series, Vec<Bucket>>>,
    most: usize,
}

impl Search<'_> {
    async fn run(self) -> Result<(), StoreError> {
        let Some(metric) = self.metric else { return self.scan().await };
        let key = &self.part.series;
        let depth: Option<usize> = self.node.call(key, cmd("HGET").arg(key).arg("depth")).await?;
        let Some(depth) = depth else { return Ok(()) };
        for (place, term) in self.narrowest(metric, depth).await? {
            self.follow(&self.part.terms(place), &term).await?;
        }
        Ok(())
    }

    /// The places and term that lead to the fewest candidates.
    async fn narrowest(&self, metric: &str, depth: usize) -> Result<Vec<(usize, String)>, StoreError> {
        let exact = self.selector.matchers.iter().filter(|m| m.kind == MatchKind::Equal && !m.value.is_empty());
        let label = |m: &Matcher| format!("{}={}", Series::escape(&m.label), Series::escape(&m.value));
        let terms: Vec<String> = exact.take(8).map(|matcher| label_term(metric, &label(matcher))).collect();
        if terms.is_empty() || depth == 0 {
            return Ok(vec![(0, metric_term(metric))]);
        }
        let mut counting = pipe();
        for (term, place) in terms.iter().flat_map(|term| (0..depth).map(move |place| (term, place))) {
            counting.zlexcount(self.part.terms(place), format!("[{term}"), format!("({term}~"));
        }
        let counts: Vec<usize> = self.node.pipeline(&self.part.terms, &counting).await?;
        let best = terms.iter().zip(counts.chunks(depth)).min_by_key(|(_, counts)| counts.iter().sum::<usize>());
        let places = best.into_iter().flat_map(|(term, counts)| {
            counts.iter().enumerate().filter(|(_, count)| **count > 0).map(|(place, _)| (place, term.clone()))
        });
        Ok(places.collect())
    }

    async fn follow(&self, key: &str, term: &str) -> Result<(), StoreError> {
        let (mut from, to) = (format!("[{term}"), format!("({term}~"));
        while !self.has_enough() {
            let mut page = cmd("ZRANGEBYLEX");
            let members: Vec<String> = self.node.call(key, page.arg((key, &from, &to, "LIMIT", 0, PAGE))).await?;
            let Some(last) = members.last() else { break };
            let ids = Vec::from_iter(members.iter().map(|member| member.get(LABEL_TERM_BYTES..).unwrap_or_default()));
            let series = &self.part.series;
            let entries: Vec<Option<String>> = self.node.call(series, cmd("HMGET").arg(series).arg(ids)).await?;
            entries.iter().flatten().try_for_each(|entry| self.consider(entry))?;
            if members.len() < PAGE {
                break;
            }
            from = format!("({last}");
        }
        Ok(())
    }

    async fn scan(&self) -> Result<(), StoreError> {
        let (key, mut cursor) = (&self.part.series, 0);
        while !self.has_enough() {
            let (next, entries): (u64, Vec<(String, String)>) =
                self.node.call(key, cmd("HSCAN").arg((key, cursor, "COUNT", PAGE))).await?;
            let mut series = entries.iter().filter(|(id, _)| !["token", "depth", "keys"].contains(&id.as_str()));
            series.try_for_each(|(_, entry)| self.consider(entry))?;
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        Ok(())
    }

    fn consider(&self, entry: &str) -> Result<(), StoreError> {
        let (days, text) =
            split_entry(entry).ok_or_else(|| StoreError::damaged(&self.part.series, "an entry has no days"))?;
        if days & self.days != 0 && self.metric.is_none_or(|metric| metric == Series::split(text).0) {
            let series = Series::from_text(text);
            if self.selector.matchers.iter().all(|matcher| matcher.selects(&series)) {
                self.found.lock().entry(series).or_default().extend(self.month.days(days & self.days));
            }
        }
        Ok(())
    }

    fn has_enough(&self) -> bool {
        self.found.lock().len() > self.most
    }
}
