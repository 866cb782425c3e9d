//! Whose keys a command is about. Each team has its own keys, in each database.

use std::sync::Arc;

use crate::access::Sender;
use crate::config::OnSkew;
use crate::ingest::{Delivery, Origin};
use crate::model::{Series, Team};
use crate::storage::records;
use crate::telemetry::Protocol;

#[derive(Clone)]
pub struct Owner {
    /// `None` while tokens are off, and for the daemon's own work.
    pub sender: Option<Arc<Sender>>,
    pub team: Team,
    pub database: u8,
    /// The database's number, and then the team's text.
    text: String,
}

impl Owner {
    pub fn new(sender: Option<Arc<Sender>>, database: u8) -> Self {
        let team = sender.as_ref().map_or(Team::UNRESTRICTED, |sender| sender.team.clone());
        Self { text: format!("{database}{}", team.text()), sender, team, database }
    }

    /// The owner of the record in this field of a page. It has no sender.
    pub fn of_field(field: &str) -> Option<Self> {
        let (_, text) = records::split_field(field);
        let labels = Vec::from_iter(Series::labels_of(text));
        let team = match labels[..] {
            [] => Team::UNRESTRICTED,
            _ => Team::new(labels.iter().map(|(name, value)| (&**name, &**value))).ok()?,
        };
        Some(Self { sender: None, team, database: Series::split(text).0.parse().ok()?, text: text.into() })
    }

    pub fn without_sender(&self) -> Self {
        Self { sender: None, ..self.clone() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The field that has the record of this key, and its newest sample.
    pub fn field(&self, name: &str) -> String {
        records::field(name, &self.text)
    }

    /// Whether the two have the same keys and the same quota.
    pub fn is_same(&self, other: &Self) -> bool {
        let name = |owner: &Self| owner.sender.as_ref().map(|sender| sender.name.clone());
        self.text == other.text && name(self) == name(other)
    }

    /// The times of its samples have been checked, so they are never moved.
    pub fn origin(&self, has_old_samples: bool) -> Origin {
        let on_skew = if has_old_samples { OnSkew::Backfill } else { OnSkew::Reject };
        Origin { sender: self.sender.clone(), ..Origin::anonymous(Protocol::RESP, Delivery::Request, on_skew) }
    }
}
