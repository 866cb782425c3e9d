//! Answers identical queries once: within a daemon while they run, and between daemons through Redis.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rand::RngExt;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::cache::{CacheKey, SharedResults};
use crate::client::StoreError;
use crate::config::Config;
use crate::model::Team;
use crate::storage::Store;
use crate::telemetry::Metrics;

/// How long other daemons go on waiting for one that has died, or whose client has left.
const CLAIM_TTL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub type Answer = Arc<[u8]>;

pub struct Computed {
    pub answer: Vec<u8>,
    /// False if the answer lacks something that the next try may have.
    pub is_cacheable: bool,
}

pub struct Cache<E> {
    shared: SharedResults,
    in_flight: Mutex<HashMap<CacheKey, Weak<InFlight<E>>>>,
    ttl: Duration,
    /// How long to wait for Redis, or for another daemon's answer.
    max_wait: Duration,
    metrics: Arc<Metrics>,
}

/// An answer that this daemon is working on. If the client that computes it leaves, one that waits takes over.
type InFlight<E> = OnceCell<Result<Answer, E>>;

impl<E: Clone> Cache<E> {
    /// Returns `None` if the cache is turned off.
    pub fn new(config: &Config, metrics: &Arc<Metrics>, store: &Store) -> Option<Self> {
        let ttl = config.query.cache_ttl.get()?.get();
        if ttl.is_zero() {
            return None;
        }
        // Both counters start at zero, as one that first appears with a value is invisible to rate().
        for outcome in ["hit", "miss"] {
            metrics.query_cache.with_label_values(&[outcome]);
        }
        Some(Self {
            shared: SharedResults::new(store),
            in_flight: Mutex::default(),
            ttl,
            max_wait: config.query.timeout.get(),
            metrics: metrics.clone(),
        })
    }

    /// The answer to `request`, and whether it was a hit: one for which `compute` did not run. Errors are not cached.
    /// No team gets another's answer.
    pub async fn get_or_compute(
        &self,
        team: &Team,
        request: &str,
        compute: impl Future<Output = Result<Computed, E>>,
    ) -> Result<(Answer, bool), E> {
        let key = CacheKey::of(format!("{} {request}", team.text()).as_bytes());
        let in_flight = self.join_in_flight(&key);
        let mut is_hit = true;
        let fetch = async {
            // An error or a timeout counts as a miss, since the query itself may still work.
            if let Ok(Ok(Some(cached))) = timeout(self.max_wait, self.get_or_claim(&key)).await {
                return Ok(cached.into());
            }
            is_hit = false;
            self.compute_and_share(&key, compute).await
        };
        let answer = in_flight.get_or_init(|| fetch).await.clone()?;
        let outcome = if is_hit { "hit" } else { "miss" };
        self.metrics.query_cache.with_label_values(&[outcome]).inc();
        Ok((answer, is_hit))
    }

    /// Joins the unfinished work on `key`, or registers new work if there is none.
    fn join_in_flight(&self, key: &CacheKey) -> Arc<InFlight<E>> {
        let mut all = self.in_flight.lock();
        if let Some(existing) = all.get(key).and_then(Weak::upgrade)
            && !existing.initialized()
        {
            return existing;
        }
        all.retain(|_, other| other.strong_count() > 0);
        let new = Arc::default();
        all.insert(key.clone(), Arc::downgrade(&new));
        new
    }

    /// Waits while another daemon has the claim. Returns the cached answer, or `None` once this daemon has the claim.
    async fn get_or_claim(&self, key: &CacheKey) -> Result<Option<Vec<u8>>, StoreError> {
        loop {
            if let Some(cached) = self.shared.get(key).await? {
                return Ok(Some(cached));
            }
            if self.shared.claim(key, CLAIM_TTL).await? {
                // The other daemon may have finished between the two calls.
                let cached = self.shared.get(key).await?;
                if cached.is_some() {
                    self.shared.release(key).await?;
                }
                return Ok(cached);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn compute_and_share(
        &self,
        key: &CacheKey,
        compute: impl Future<Output = Result<Computed, E>>,
    ) -> Result<Answer, E> {
        let keep_claim = async {
            loop {
                sleep(CLAIM_TTL / 4).await;
                _ = self.shared.renew(key, CLAIM_TTL).await;
            }
        };
        let computed = tokio::select! {
            computed = compute => computed,
            never = keep_claim => never,
        };
        if let Ok(Computed { answer, is_cacheable: true }) = &computed {
            // The lifetime varies, so that the panels of one dashboard do not all expire together.
            let ttl = rand::rng().random_range(self.ttl.mul_f64(0.8)..=self.ttl);
            _ = self.shared.put(key, answer, ttl).await;
        }
        _ = self.shared.release(key).await;
        computed.map(|computed| computed.answer.into())
    }
}
