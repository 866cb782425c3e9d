//! Shows how far a long command has got, on standard error. What moves shows only on a terminal, and is cleared at the end.

use std::cell::Cell;
use std::io::{Write, stderr};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn live(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// For reading `all` bytes, or a stream of unknown length.
pub fn bytes(all: Option<u64>) -> ProgressBar {
    match all {
        Some(_) => live(all, "{bar:30} {bytes} of {total_bytes}, {eta} left  {wide_msg}"),
        None => live(None, "{spinner} {bytes}  {wide_msg}"),
    }
}

/// For a message that changes.
pub fn line() -> ProgressBar {
    live(None, "{wide_msg}")
}

/// For work whose end cannot be foreseen.
pub async fn during<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
    let spinner = live(None, "{spinner} {msg}, {elapsed}").with_message(doing);
    spinner.enable_steady_tick(Duration::from_millis(200));
    let outcome = work.await;
    spinner.finish_and_clear();
    outcome
}

pub struct Bar {
    live: ProgressBar,
    logged: Cell<Option<usize>>,
}

/// For work that is counted in `unit`s.
pub fn bar(unit: &'static str) -> Bar {
    Bar { live: live(None, "{bar:30} {pos} of {len} {msg}, {eta} left").with_message(unit), logged: Cell::new(None) }
}

impl Bar {
    /// Where there is no terminal, it writes a line for each tenth.
    pub fn show(&self, done: usize, all: usize) {
        let percent = 100 * done / all.max(1);
        self.live.set_length(all as u64);
        self.live.set_position(done as u64);
        if done >= all {
            self.live.finish_and_clear();
        }
        if self.live.is_hidden() && self.logged.replace(Some(percent / 10)) != Some(percent / 10) {
            _ = writeln!(stderr(), "{percent:3}%  {done} of {all} {}", self.live.message());
        }
    }
}
