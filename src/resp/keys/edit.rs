//! Changes records outside a round of writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::KeyStore;
use super::cache::{self, Entry};
use super::owner::Owner;
use crate::storage::records::{Changes, Records, Table};
use crate::timeseries::{Error, Record};

/// Records by their keys' names.
pub type ByName = BTreeMap<String, Record>;

impl KeyStore {
    /// Runs `edit` on the records of `names` and of the keys that share a rule with them, and stores what it changes.
    pub(super) async fn edit<T>(
        &self,
        owner: &Owner,
        names: &[&str],
        edit: impl FnOnce(&mut ByName) -> T,
    ) -> Result<T, Error> {
        let connection = self.connector.connect().await?;
        let records = Records(&connection);
        let lease = records.wait_for_lease().await?;
        let work = async {
            let before = self.with_related(records, owner, names).await?;
            let mut after = before.clone();
            let outcome = edit(&mut after);
            if before == after {
                return Ok(outcome);
            }
            let mut changes = Changes::outdating_copies();
            for (name, old) in &before {
                changes.remove(Table::Newest, owner.field(name));
                match after.get(name) {
                    Some(new) if new == old => {}
                    Some(new) => changes.set(Table::Records, owner.field(name), cache::encode(new)),
                    None => changes.remove(Table::Records, owner.field(name)),
                }
            }
            records.change(&lease, changes).await?;
            Ok(outcome)
        };
        lease.hold_during(work).await
    }

    async fn with_related(&self, records: Records<'_>, owner: &Owner, names: &[&str]) -> Result<ByName, Error> {
        let stamp = self.stamp(records).await?;
        let named = Vec::from_iter(self.load(records, &stamp, owner, names).await?.into_iter().flatten());
        let related = Vec::from_iter(named.iter().flat_map(|entry| entry.record.related_keys()));
        let related = self.load(records, &stamp, owner, &related).await?.into_iter().flatten();
        let name_and_record = |entry: Arc<Entry>| (entry.record.name.clone(), entry.record.clone());
        Ok(named.iter().cloned().chain(related).map(name_and_record).collect())
    }
}

/// Removes a key's record, and its place in any rule.
pub fn remove_key(all: &mut ByName, name: &str) {
    let Some(removed) = all.remove(name) else { return };
    for related in removed.related_keys() {
        if let Some(record) = all.get_mut(related) {
            record.rules.retain(|rule| rule.destination != name);
            record.source.take_if(|source| source == name);
        }
    }
}
