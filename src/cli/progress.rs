//! Shows the progress of a long command on standard error. Bars and spinners are drawn only on a terminal, and are
//! cleared at the end.

use std::cell::Cell;
use std::io::{Write, stderr};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

fn styled(length: Option<u64>, template: &str) -> ProgressBar {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style(template)).with_finish(ProgressFinish::AndClear)
}

/// A bar for reading `total` bytes, or a spinner if the total is unknown.
pub fn bytes(total: Option<u64>) -> ProgressBar {
    match total {
        Some(_) => styled(total, "{bar:30} {bytes} of {total_bytes}, {eta} left  {wide_msg}"),
        None => styled(None, "{spinner} {bytes}  {wide_msg}"),
    }
}

/// A status line that is updated in place.
pub fn line() -> ProgressBar {
    styled(None, "{wide_msg}")
}

/// A spinner with a message, and the time so far.
pub fn elapsed() -> ProgressBar {
    let spinner = styled(None, "{spinner} {msg}, {elapsed}").with_message("starting");
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}

/// Shows a spinner and `message` until `work` is done.
pub async fn with_spinner<T>(message: &'static str, work: impl Future<Output = T>) -> T {
    let spinner = elapsed().with_message(message);
    let outcome = work.await;
    spinner.finish_and_clear();
    outcome
}

/// Shows work that has several stages, each with a time estimate of its own.
pub struct Stages(ProgressBar);

pub fn stages() -> Stages {
    Stages(elapsed())
}

impl Stages {
    /// A stage whose `total` is 0 gets a spinner.
    pub fn show(&self, stage: &'static str, done: u64, total: u64) {
        let Self(bar) = self;
        if bar.message() != stage {
            let template =
                if total == 0 { "{spinner} {msg}, {elapsed}" } else { "{bar:30} {percent}% {msg}, {eta} left" };
            bar.set_style(style(template));
            bar.set_message(stage);
            bar.set_length(total);
            bar.reset();
        }
        bar.set_position(done);
    }
}

pub struct Bar {
    bar: ProgressBar,
    last_printed_tenth: Cell<Option<usize>>,
}

/// A bar for work that is counted in `unit`s.
pub fn bar(unit: &'static str) -> Bar {
    let bar = styled(None, "{bar:30} {msg}: {pos} of {len}, {eta} left").with_message(unit);
    Bar { bar, last_printed_tenth: Cell::new(None) }
}

impl Bar {
    /// Moves the bar. Without a terminal, it prints a line for each tenth of the work instead.
    pub fn show(&self, done: usize, total: usize) {
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
        if done >= total {
            self.bar.finish_and_clear();
        }
        let percent = 100 * done / total.max(1);
        let tenth = Some(percent / 10);
        if self.bar.is_hidden() && self.last_printed_tenth.get() != tenth {
            self.last_printed_tenth.set(tenth);
            _ = writeln!(stderr(), "{percent:3}%  {}: {done} of {total}", self.bar.message());
        }
    }
}
