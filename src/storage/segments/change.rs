//! One atomic change to a manifest, and to the keys that it lists.
//!
//! It takes effect only if all that it was worked out from is still as it was. So processes that race, or that stall
//! and wake, cannot undo each other's work.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use redis::{Script, cmd};
use serde_json::json;

use super::manifest::{Manifest, SealedJournal};
use super::segment::Segment;
use crate::client::StoreError;
use crate::codec::segment::Header;
use crate::model::time::{self, Bucket, DAY, SECOND};
use crate::storage::connection::StoreConnection;
use crate::storage::deletion::Deletion;
use crate::storage::keys::Partition;
use crate::storage::script::script;

static COMMIT: LazyLock<Script> = script!(even_when_full "commit");

pub struct Change<'a> {
    pub connection: &'a StoreConnection,
    pub partition: Partition,
    steps: Mutex<Steps>,
}

#[derive(Default)]
struct Steps {
    /// The keys after the manifest.
    keys: Vec<String>,
    /// Three for each step: see `commit.lua`.
    arguments: Vec<String>,
    /// The slices that have been written for this change.
    drafts: Vec<String>,
    last_expiry: i64,
}

impl<'a> Change<'a> {
    pub fn new(connection: &'a StoreConnection, partition: Partition) -> Self {
        Self { connection, partition, steps: Mutex::default() }
    }

    /// Makes the change depend on `segment` being listed as it was read.
    pub fn require(&self, segment: &Segment) {
        self.step("field", segment.field(), &segment.text);
    }

    pub fn add(&self, segment: &Segment) {
        for (key, bytes) in segment.slices(&self.connection.keys) {
            self.step("length", self.key(key), bytes.end - bytes.start);
        }
        self.list(segment);
    }

    /// Replaces the record of a segment, and gives its slices the new record's expiry.
    pub fn update(&self, old: &Segment, new: &Segment) {
        self.require(old);
        self.list(new);
    }

    /// Removes a segment, whose data Redis then no longer has.
    pub fn remove(&self, segment: &Segment) {
        self.retire(segment);
        if segment.header.content.is_raw() {
            self.set_whole(segment.header.day(), None);
        }
    }

    /// Removes a segment whose data is in one that this change adds.
    pub fn retire(&self, segment: &Segment) {
        self.require(segment);
        self.step("delete", segment.field(), "");
        for (key, _) in segment.slices(&self.connection.keys) {
            self.step("unlink", self.key(key), "");
        }
    }

    /// Has a tier made anew from all its raw points, as it has lost a segment. Does nothing for any other segment.
    ///
    /// Otherwise the next rollup would write only the changed hours of a column, and those would pass for all of it.
    pub fn outdate_tier_of(&self, lost: &Segment, manifest: &Manifest, also_lost: &[Arc<Segment>]) {
        let is_lost = |segment: &Segment| segment.id == lost.id || also_lost.iter().any(|other| other.id == segment.id);
        let stack = manifest.stack(lost.header.bucket(), lost.header.content);
        for segment in stack.iter().filter(|segment| !segment.header.content.is_raw() && !is_lost(segment)) {
            let header = Header { sequence: 0, ..segment.header.clone() };
            self.update(segment, &Segment { header, ..Segment::clone(segment) });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.lock().arguments.is_empty()
    }

    /// Takes the next sequence number. Numbers follow Redis's clock, so they go on rising even if a manifest is lost.
    pub async fn next_sequence(&self, manifest: &Manifest) -> Result<u64, StoreError> {
        let millis = self.connection.on_partition(self.partition).clock().await?;
        let next = millis.unsigned_abs().max(manifest.sequence.max(manifest.newest_sequence()) + 1);
        self.count_up("sequence", manifest.sequence, next);
        Ok(next)
    }

    /// Takes the next of the upgrade's own numbers, which start at 1.
    pub fn next_upgraded(&self, manifest: &Manifest) -> u64 {
        self.count_up("upgraded", manifest.upgraded, manifest.upgraded + 1);
        manifest.upgraded + 1
    }

    /// Closes the journal to writers. The change fails if the journal is empty.
    pub fn seal(&self, sequence: u64) {
        let keys = &self.connection.keys;
        let journal = self.key(keys.journal(self.partition));
        self.step("exists", journal, "");
        self.step("rename", journal, self.key(keys.sealed_journal(self.partition, sequence)));
        self.list_sealed(sequence, &SealedJournal::default());
    }

    pub fn require_sealed(&self, sequence: u64, sealed: &SealedJournal) {
        self.step("field", format!("sealed:{sequence}"), json!(sealed));
    }

    pub fn list_sealed(&self, sequence: u64, sealed: &SealedJournal) {
        self.step("set", format!("sealed:{sequence}"), json!(sealed));
    }

    pub fn remove_sealed(&self, sequence: u64) {
        self.step("delete", format!("sealed:{sequence}"), "");
        self.step("unlink", self.key(self.connection.keys.sealed_journal(self.partition, sequence)), "");
    }

    /// Records how far the archive has a day, or with `None` that it may have nothing of it.
    pub fn set_archived(&self, day: Bucket, sequence: Option<u64>) {
        self.set_or_delete(format!("archived:{day}"), sequence);
    }

    /// Records that Redis has all the archive's `values` of a day, or with `None` that it may not.
    pub fn set_whole(&self, day: Bucket, values: Option<u64>) {
        self.set_or_delete(format!("whole:{day}"), values);
    }

    pub fn begin_deletion(&self, deletion: &Deletion) {
        self.step("set", format!("delete:{:016x}", deletion.id()), json!(deletion));
    }

    pub fn end_deletion(&self, deletion: &Deletion) {
        self.step("delete", format!("delete:{:016x}", deletion.id()), "");
    }

    fn set_or_delete(&self, field: String, value: Option<u64>) {
        match value {
            Some(value) => self.step("set", field, value),
            None => self.step("delete", field, ""),
        }
    }

    /// Records that the manifest lists all that there is. The change fails if another process has done so.
    pub(super) fn complete(&self) {
        self.step("field", "complete", "");
        self.step("set", "complete", 1);
    }

    pub(super) fn note_draft(&self, slice: String) {
        self.steps.lock().drafts.push(slice);
    }

    /// Returns false, and changes nothing, if something that the change requires is no longer so.
    pub async fn commit(self) -> Result<bool, StoreError> {
        let policy = self.connection.store.policy();
        // With this copy, a store that has lost its meta key keeps its retention.
        self.step("set", "policy", json!(*policy));
        let key = self.connection.keys.manifest(self.partition);
        let mut call = COMMIT.key(&key);
        {
            let steps = self.steps.lock();
            let usual_life = policy.longest().saturating_add(policy.longest_hold() + 2 * DAY);
            let expiry = steps.last_expiry.max(time::now().saturating_add(usual_life) / SECOND);
            call.key(&steps.keys).arg(format!("{:016x}", rand::random::<u64>())).arg(expiry).arg(&steps.arguments);
        }
        // After an error the script may have run or not, so the drafts must be left alone.
        let is_done: bool = self.connection.on_partition(self.partition).script(&key, &call).await?;
        if !is_done {
            self.discard().await;
        }
        Ok(is_done)
    }

    /// Commits the change if `prepared` is a success, and else deletes the slices that were written for it.
    pub async fn commit_unless_failed<E: From<StoreError>>(self, prepared: Result<(), E>) -> Result<bool, E> {
        if let Err(error) = prepared {
            self.discard().await;
            return Err(error);
        }
        Ok(self.commit().await?)
    }

    async fn discard(self) {
        let drafts = self.steps.into_inner().drafts;
        if !drafts.is_empty() {
            // If this fails, they expire.
            _ = self.connection.on_partition(self.partition).call::<()>("", cmd("UNLINK").arg(drafts)).await;
        }
    }

    pub(super) fn list(&self, segment: &Segment) {
        self.step("set", segment.field(), json!(segment));
        for (key, _) in segment.slices(&self.connection.keys) {
            self.step("expire", self.key(key), segment.expiry);
        }
        let mut steps = self.steps.lock();
        steps.last_expiry = steps.last_expiry.max(segment.expiry);
    }

    fn count_up(&self, field: &str, old: u64, new: u64) {
        self.step("field", field, if old == 0 { String::new() } else { old.to_string() });
        self.step("set", field, new);
    }

    /// Declares a key to the script, and returns its index there.
    fn key(&self, key: String) -> usize {
        let mut steps = self.steps.lock();
        steps.keys.push(key);
        steps.keys.len() + 1
    }

    fn step(&self, name: &str, first: impl ToString, second: impl ToString) {
        self.steps.lock().arguments.extend([name.into(), first.to_string(), second.to_string()]);
    }
}
