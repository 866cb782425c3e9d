//! Finds out which OTLP streams need no more than their main labels.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::{Ingest, Unavailable};
use crate::model::Team;
use crate::model::owners::{Owners, ShortName};

/// With the wait for the spool, a write is still answered in time.
const REGISTERED_WITHIN: Duration = Duration::from_secs(1);

impl Ingest {
    /// The owners of the names in `candidates`. If Redis is down or full and there is a spool, unknown names are left
    /// out. Their streams then get all their labels, which keeps them apart whoever the owner is.
    pub async fn owners(&self, candidates: &Owners, team: &Team) -> Result<Owners, Unavailable> {
        if !team.is_restricted() {
            return self.find_owners(candidates).await;
        }
        // A team's labels keep its streams apart from those of others, so each team has names of its own.
        let mask = xxh3_64(team.text().as_bytes());
        let toggle_mask = |owners: &Owners| {
            Owners::from_iter(
                owners.iter().map(|(name, &owner)| (ShortName { labels: name.labels ^ mask, ..*name }, owner)),
            )
        };
        Ok(toggle_mask(&self.find_owners(&toggle_mask(candidates)).await?))
    }

    async fn find_owners(&self, candidates: &Owners) -> Result<Owners, Unavailable> {
        let mut owners = Owners::new();
        let due = self.owners.look_up(candidates, &mut owners);
        if due.is_empty() {
            return Ok(owners);
        }
        let register = async {
            self.readiness()?;
            match tokio::time::timeout(REGISTERED_WITHIN, self.owners.register(&due, &mut owners)).await {
                Ok(outcome) => outcome.map_err(Unavailable::new),
                Err(_) => Err(Unavailable::new("Redis did not answer in time")),
            }
        };
        match register.await {
            Err(cause) if self.spool.is_none() && owners.len() < candidates.len() => Err(cause),
            _ => Ok(owners),
        }
    }
}
