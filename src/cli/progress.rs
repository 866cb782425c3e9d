//! Shows how far a long command has got, on standard error.

use std::cell::Cell;
use std::io::{IsTerminal, Write, stderr};

pub struct Bar {
    unit: &'static str,
    shown: Cell<Option<usize>>,
}

pub fn bar(unit: &'static str) -> Bar {
    Bar { unit, shown: Cell::new(None) }
}

impl Bar {
    /// One line that changes on a terminal; elsewhere, a line for each tenth.
    pub fn show(&self, done: usize, all: usize) {
        let (percent, live) = (100 * done / all.max(1), stderr().is_terminal());
        let stage = Some(if live { percent } else { percent / 10 });
        if self.shown.replace(stage) != stage {
            let end = if live && done < all { '\r' } else { '\n' };
            _ = write!(stderr(), "{percent:3}%  {done} of {all} {}{end}", self.unit);
        }
    }
}
