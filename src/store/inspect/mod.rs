//! Looks through the whole store, and mends or deletes on request. Looking writes nothing, not even the meta key.

mod buckets;
mod catalog;
mod kinds;
mod purge;
mod repair;
mod servers;
mod survey;

use std::time::Instant;

use kinds::Kind;
pub use purge::Purged;
use redis::{cmd, pipe};
pub use repair::Repaired;
pub use servers::{Persistence, Server};
pub use survey::{Offenders, Survey};

use super::session::{Session, Target};
use super::{Store, StoreError, meta};

/// Keys or members that one call deals with, so that none holds Redis for long.
const PAGE: usize = 250;

pub struct Inspector {
    session: Session,
}

struct Key<'a> {
    name: &'a [u8],
    kind: Kind<'a>,
    redis_type: &'a str,
    /// In Unix seconds.
    expires: Option<i64>,
    /// `None` if Redis will not say.
    bytes: Option<u64>,
}

impl Key<'_> {
    /// Whether it is one of tidegate's keys, of the type that its name calls for.
    fn is_sound(&self) -> bool {
        self.kind.redis_type() == Some(self.redis_type)
    }

    /// Fit for a terminal.
    fn shown(&self) -> String {
        String::from_utf8_lossy(self.name).escape_debug().take(200).collect()
    }
}

impl Inspector {
    pub async fn open(store: &Store) -> Result<Self, StoreError> {
        Ok(Self { session: Session::open(store).await? })
    }

    /// Fails with [`StoreError::Mismatch`] if the store was made with other settings.
    pub async fn check_settings(&self) -> Result<(), StoreError> {
        meta::compare(&self.session).await
    }

    /// Visits each primary's keys that match `pattern` after the prefix, a page at a time.
    async fn walk(
        &self,
        pattern: &str,
        mut visit: impl AsyncFnMut(Target<'_>, &[Key<'_>]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        // A prefix has no character that means something in a pattern.
        let pattern = format!("{}:{pattern}", self.session.store.config().storage.prefix);
        for node in self.session.primaries() {
            let mut cursor = Some(0_u64);
            while let Some(at) = cursor {
                let step = async {
                    let (next, names): (u64, Vec<Vec<u8>>) =
                        node.call("", cmd("SCAN").arg((at, "MATCH", &pattern, "COUNT", PAGE))).await?;
                    if !names.is_empty() {
                        self.describe(node, &names, &mut visit).await?;
                    }
                    Ok::<_, StoreError>(next)
                };
                cursor = Some(self.gently(step).await?).filter(|&next| next != 0);
            }
        }
        Ok(())
    }

    async fn describe(
        &self,
        node: Target<'_>,
        names: &[Vec<u8>],
        visit: &mut impl AsyncFnMut(Target<'_>, &[Key<'_>]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let (mut asking, mut weighing) = (pipe(), pipe());
        for name in names {
            asking.cmd("TYPE").arg(&name[..]).cmd("EXPIRETIME").arg(&name[..]);
            weighing.cmd("MEMORY").arg("USAGE").arg(&name[..]);
        }
        let answers: Vec<(String, i64)> = node.pipeline("", &asking).await?;
        let weights: Vec<Option<u64>> = node.pipeline("", &weighing).await.unwrap_or_default();
        let keys =
            names.iter().zip(&answers).enumerate().filter(|(_, (_, (kind, expires)))| kind != "none" && *expires != -2);
        let keys = keys.map(|(place, (name, (redis_type, expires)))| Key {
            name,
            kind: Kind::of(&self.session.keys, name),
            redis_type,
            expires: (*expires >= 0).then_some(*expires),
            bytes: weights.get(place).map(|bytes| bytes.unwrap_or(0)),
        });
        visit(node, &Vec::from_iter(keys)).await
    }

    /// Rests for as long as `work` took, so that the busier Redis is, the less is asked of it.
    async fn gently<T>(&self, work: impl Future<Output = T>) -> T {
        let start = Instant::now();
        let outcome = work.await;
        tokio::time::sleep(start.elapsed()).await;
        outcome
    }
}
