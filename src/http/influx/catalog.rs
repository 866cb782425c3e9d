//! The names of the databases and retention policies that clients have used, for those that look for theirs in a list.
//!
//! No write depends on these names, so they are kept only in memory.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::model::Team;
use crate::protocol::influxql::AUTOGEN;

/// Beyond this many names, the oldest is forgotten.
const MAX_ENTRIES: usize = 256;

#[derive(Default)]
pub struct Catalog(Mutex<VecDeque<Entry>>);

/// One policy of one database.
struct Entry {
    team: Team,
    database: String,
    policy: String,
    is_default: bool,
}

impl Entry {
    fn is_of(&self, team: &Team, database: &str) -> bool {
        self.team == *team && self.database == database
    }
}

impl Catalog {
    pub fn note_database(&self, team: &Team, database: &str) {
        self.note_policy(team, database, AUTOGEN, false);
    }

    pub fn note_policy(&self, team: &Team, database: &str, policy: &str, make_default: bool) {
        let mut entries = self.0.lock();
        if !entries.iter().any(|entry| entry.is_of(team, database) && entry.policy == policy) {
            if entries.len() == MAX_ENTRIES {
                entries.pop_front();
            }
            entries.push_back(Entry {
                team: team.clone(),
                database: database.into(),
                policy: policy.into(),
                is_default: false,
            });
        }
        if make_default {
            for entry in entries.iter_mut().filter(|entry| entry.is_of(team, database)) {
                entry.is_default = entry.policy == policy;
            }
        }
    }

    /// A name may come more than once.
    pub fn databases(&self, team: &Team) -> Vec<String> {
        let entries = self.0.lock();
        entries.iter().filter(|entry| team.may_see(&entry.team.text())).map(|entry| entry.database.clone()).collect()
    }

    /// Each policy of any database, and whether it is the default. Exactly one is.
    pub fn policies(&self, team: &Team, database: &str) -> Vec<(String, bool)> {
        let entries = self.0.lock();
        let named = entries.iter().filter(|entry| entry.is_of(team, database) && entry.policy != AUTOGEN);
        let mut policies = Vec::from_iter(named.map(|entry| (entry.policy.clone(), entry.is_default)));
        let has_default = policies.iter().any(|&(_, is_default)| is_default);
        policies.insert(0, (AUTOGEN.into(), !has_default));
        policies
    }
}
