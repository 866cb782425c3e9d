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

pub fn records_of(draft: &Draft, owner: &Owner) -> Changes {
    let mut changes = Changes::default();
    for (key, stored) in draft.keys.iter().zip(&draft.stored.keys) {
        let Some(Cow::Owned(new)) = &key.record else { continue };
        change_record(&mut changes, owner, stored.entry.as_ref().map(|entry| &entry.record), new);
        // Its samples are written without notes from now on.
        if new.is_plain() && stored.has_note {
            changes.remove(Table::Newest, owner.field(&new.name));
        }
    }
    changes
}

/// `refused_keys` are the indexes of the keys of which some samples were not stored.
pub fn notes_of(draft: &Draft, refused_keys: &BTreeSet<usize>, owner: &Owner, epoch: u64) -> Changes {
    let mut changes = Changes::with_epoch(epoch);
    for (index, (key, stored)) in draft.keys.iter().zip(&draft.stored.keys).enumerate() {
        let field = || owner.field(&stored.name);
        let can_have_note =
            key.record.as_ref().is_some_and(|record| !record.is_plain()) && !refused_keys.contains(&index);
        match draft.newest(index) {
            Newest::Known(Some(sample)) if can_have_note => {
                changes.set(Table::Newest, field(), Note { sample, written_at: draft.now, epoch }.encode());
            }
            // Without a note, the next round reads the newest sample from the store.
            _ if stored.has_note && !key.written.is_empty() => changes.remove(Table::Newest, field()),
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
