//! Counts how far a backup or a restore has got.

use std::cell::Cell;

pub struct Progress<'a> {
    /// It is given the stage, the work done in it, and all its work.
    show: &'a dyn Fn(&'static str, u64, u64),
    stage: Cell<&'static str>,
    done: Cell<u64>,
    total: Cell<u64>,
}

impl<'a> Progress<'a> {
    pub fn new(show: &'a dyn Fn(&'static str, u64, u64)) -> Self {
        Self { show, stage: Cell::default(), done: Cell::default(), total: Cell::default() }
    }

    /// `total` is 0 if the stage's length is unknown.
    pub(super) fn begin(&self, stage: &'static str, total: u64) {
        self.stage.set(stage);
        self.done.set(0);
        self.total.set(total);
        self.advance(0);
    }

    pub(super) fn advance(&self, work: u64) {
        self.done.set(self.done.get().saturating_add(work).min(self.total.get()));
        (self.show)(self.stage.get(), self.done.get(), self.total.get());
    }
}
