//! Turns a finished draft into changes to the pages of records and of notes. No I/O.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::draft::Draft;
use super::note::Note;
use super::stored::Newest;
use crate::resp::keys::cache;
use crate::resp::keys::owner::Owner;
use crate::storage::records::{Changes, Table};
use crate::timeseries::Record;

/// `refused_keys` are the indexes of the keys of which some samples were not stored.
pub fn changes_of(draft: &Draft, refused_keys: &BTreeSet<usize>, owner: &Owner) -> Changes {
    let mut changes = Changes::default();
    for (index, (key, stored)) in draft.keys.iter().zip(&draft.stored.keys).enumerate() {
        let Some(record) = &key.record else { continue };
        if let Cow::Owned(new) = record {
            change_record(&mut changes, owner, stored.entry.as_ref().map(|entry| &entry.record), new);
        }
        // Without a note, the next round reads the newest sample from the store.
        let can_have_note = !record.is_plain() && !refused_keys.contains(&index);
        match draft.newest(index) {
            Newest::Known(Some(sample)) if can_have_note => {
                changes.set(Table::Newest, owner.field(&stored.name), Note { sample, written_at: draft.now }.encode());
            }
            Newest::Unknown if can_have_note && key.written.is_empty() && stored.unchecked.is_some() => {}
            _ if stored.has_note => changes.remove(Table::Newest, owner.field(&stored.name)),
            _ => {}
        }
    }
    changes
}

fn change_record(changes: &mut Changes, owner: &Owner, old: Option<&Record>, new: &Record) {
    let field = owner.field(&new.name);
    match old {
        Some(old) if old == new => {}
        Some(old) => {
            let is_only_renewed =
                *new == Record { renewed_at: new.renewed_at, accepted_from: new.accepted_from, ..old.clone() };
            changes.outdates_copies |= !is_only_renewed;
            changes.set(Table::Records, field, cache::encode(new));
        }
        None => {
            // No daemon has a copy of it, but a new version is also what starts a sweep.
            changes.outdates_copies |= new.expires_at.is_some() || new.pending.is_some();
            changes.add_record(field, cache::encode(new));
        }
    }
}
