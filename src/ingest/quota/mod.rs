//! Holds a batch to its token's quota and to the caps on active series.
//!
//! The counters are in Redis. When it does not answer, points pass unchecked: a quota protects Redis, and must not
//! keep points from the spool.

mod growth;

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use growth::Growth;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::Unavailable;
use crate::access::Sender;
use crate::client::StoreError;
use crate::config::Config;
use crate::model::{Batch, Reason, Refusal, Series, SeriesId, Team};
use crate::quota::{Counters, Standing};
use crate::storage::Store;
use crate::telemetry::{Metrics, Throttle};

/// Redis has this long for all the calls about one batch, which leaves time to spool it before its sender gives up.
const CHECKED_WITHIN: Duration = Duration::from_secs(1);
/// After a failure, Redis is left alone for this long, and then until it takes writes.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// This many active series fit in 18 MiB. Redis is asked about any others each time.
const MAX_REMEMBERED: usize = 1_500_000;

pub struct Quotas {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    store: Store,
    counters: Counters,
    active: Mutex<Active>,
    growth: Mutex<Growth>,
    /// When the last call failed, unless one has succeeded since.
    failed: Mutex<Option<Instant>>,
    log: Throttle,
}

/// The series that Redis is known to list as active in one period.
#[derive(Default)]
struct Active {
    period: u64,
    until: Option<Instant>,
    series: HashSet<u64>,
}

impl Quotas {
    /// `None` if the settings can set no limit.
    pub fn new(config: &Arc<Config>, metrics: &Arc<Metrics>, store: &Store) -> Option<Self> {
        let quota = &config.quota;
        let limits = [quota.points, quota.series, quota.series_per_metric];
        (limits != [0; 3] || config.auth.tokens_file.get().is_some()).then(|| Self {
            config: config.clone(),
            metrics: metrics.clone(),
            store: store.clone(),
            counters: Counters::new(store),
            active: Mutex::default(),
            growth: Mutex::default(),
            failed: Mutex::default(),
            log: Throttle::default(),
        })
    }

    /// Removes the points of series past a cap, or fails if the sender is past its quota. Once part of an input is
    /// `charged`, the rest is only counted: otherwise a large one would be stopped half way each time it was sent.
    pub async fn apply(
        &self,
        sender: Option<&Sender>,
        team: &Team,
        batch: &mut Batch,
        charged: &mut bool,
    ) -> Result<Vec<Refusal>, Unavailable> {
        let deadline = Instant::now() + CHECKED_WITHIN;
        let sender = sender.filter(|sender| sender.quota > 0 && !batch.is_empty());
        if let Some(Sender { name, quota, .. }) = sender {
            let charge = self.counters.charge(name, *quota, batch.len(), *charged);
            *charged = true;
            if self.ask(deadline, charge).await == Some(false) {
                let window = self.config.quota.window;
                return Err(Unavailable::new(format!("token {name} is at its quota of {quota} points in {window}")));
            }
        }
        match (self.config.quota.series, self.config.quota.series_per_metric) {
            (0, 0) => Ok(Vec::new()),
            _ => Ok(self.cap(batch, team, deadline).await),
        }
    }

    async fn cap(&self, batch: &mut Batch, team: &Team, deadline: Instant) -> Vec<Refusal> {
        let mut fresh = Vec::new();
        for series in self.unfamiliar(batch).chunks(Counters::SERIES_AT_ONCE) {
            let asked = Instant::now();
            let Some(standings) = self.ask(deadline, self.counters.activate(series)).await else { break };
            let mut active = self.active.lock();
            if standings.period > active.period || active.until.is_none() {
                *active =
                    Active { period: standings.period, until: Some(asked + standings.remaining), ..Active::default() };
            }
            for (&(id, text), standing) in series.iter().zip(standings.of_each) {
                let admitted = matches!(standing, Standing::Known | Standing::New);
                if admitted && standings.period == active.period && active.series.len() < MAX_REMEMBERED {
                    active.series.insert(id.bits());
                }
                if standing != Standing::Known {
                    fresh.push((id, text, standing));
                }
            }
        }
        let causes = self.explain(&fresh, team);
        let refused = batch.rows_mut().extract_if(.., |row| causes.contains_key(&row.id));
        refused.map(|row| Refusal::new(row.position, Reason::SeriesCap, &*causes[&row.id])).collect()
    }

    /// The series of `batch` that Redis has to be asked about, once each and in the order of their points.
    fn unfamiliar<'a>(&self, batch: &'a Batch) -> Vec<(SeriesId, &'a str)> {
        let mut active = self.active.lock();
        let mut seen = HashSet::default();
        if active.until.is_some_and(|until| Instant::now() >= until) {
            *active = Active::default();
        }
        let mut unfamiliar = Vec::new();
        for row in batch.rows() {
            if !active.series.contains(&row.id.bits()) && seen.insert(row.id) {
                unfamiliar.push((row.id, batch.point(row).series));
            }
        }
        unfamiliar
    }

    /// The cause for each of the `fresh` series that was refused.
    fn explain(&self, fresh: &[(SeriesId, &str, Standing)], team: &Team) -> HashMap<SeriesId, Arc<str>> {
        let quota = &self.config.quota;
        let mut growth = self.growth.lock();
        let mut causes = HashMap::default();
        let mut of_metric = HashMap::<_, Arc<str>>::default();
        for (_, text, _) in fresh {
            growth.note(text);
        }
        let mut of_team = None;
        for &(id, text, standing) in fresh.iter().filter(|(.., standing)| *standing != Standing::New) {
            let metric = Series::split(text).0;
            let overall = standing == Standing::PastOverallCap;
            let cause = of_metric.entry((metric, overall)).or_insert_with(|| {
                // The sender reads the cause, which must not name another team's metrics or labels.
                let growth = if team.is_restricted() {
                    of_team.get_or_insert_with(|| growth.of_team(team))
                } else {
                    &mut *growth
                };
                if overall {
                    growth.blame_any(metric, format_args!("quota.series = {}", quota.series)).into()
                } else {
                    growth.blame(metric, format_args!("quota.series_per_metric = {}", quota.series_per_metric)).into()
                }
            });
            causes.insert(id, cause.clone());
        }
        causes
    }

    /// `None` if Redis cannot say.
    async fn ask<T>(&self, deadline: Instant, call: impl Future<Output = Result<T, StoreError>>) -> Option<T> {
        let failed = *self.failed.lock();
        if failed.is_some_and(|failed| failed.elapsed() < PAUSE_AFTER_FAILURE || self.store.health().is_err()) {
            self.note_unchecked("Redis is unavailable");
            return None;
        }
        let cause = match timeout_at(deadline, call).await {
            Ok(Ok(answer)) => {
                *self.failed.lock() = None;
                return Some(answer);
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "Redis is too slow".into(),
        };
        *self.failed.lock() = Some(Instant::now());
        self.note_unchecked(&cause);
        None
    }

    fn note_unchecked(&self, cause: &str) {
        self.metrics.quota_unchecked.inc();
        if let Some(suppressed) = self.log.allow() {
            warn!(suppressed, "points pass without a check of their quota: {cause}");
        }
    }
}
