//! What the parsers' tests share.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;

use super::Parser;
use crate::model::{Batch, Reason, Refusal, Value};
use crate::testing::{Sample, any_series, awkward_text, samples};

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub points: Vec<Sample>,
    pub refusals: Vec<Refusal>,
}

impl Outcome {
    pub fn of(mut parser: impl Parser) -> Self {
        let mut batch = Batch::default();
        let refusals = std::iter::from_fn(|| parser.next(&mut batch)).filter_map(Result::err).collect();
        Self { points: samples(&batch), refusals }
    }

    /// The point of an input that has nothing else.
    #[track_caller]
    pub fn only(mut self) -> Sample {
        assert!(self.refusals.is_empty() && self.points.len() == 1, "{self:?}");
        self.points.remove(0)
    }

    /// Each item in order: a point as its position and metric, and a refusal as its position and `!`.
    pub fn outline(&self) -> String {
        let points = self.points.iter().map(|point| (point.position, &*point.metric));
        let mut items: Vec<_> = points.chain(self.refusals.iter().map(|refusal| (refusal.position, "!"))).collect();
        items.sort();
        items.iter().map(|(position, what)| format!("{position}{what}")).collect::<Vec<_>>().join(" ")
    }

    /// Checks that the second of three items was refused, and that `a` and `z` around it were read.
    #[track_caller]
    pub fn assert_middle_refused(&self, reason: Reason, cause: &str) {
        assert_eq!(self.outline(), "1a 2! 3z", "{:?}", self.refusals);
        let refusal = &self.refusals[0];
        assert!(refusal.reason == reason && refusal.cause.contains(cause), "{refusal:?}");
    }

    /// Checks what must hold for any input: items are in order, none is both read and refused, and messages are safe.
    #[track_caller]
    pub fn assert_sound(&self) {
        assert!(self.points.is_sorted_by(|a, b| a.position < b.position));
        assert!(self.refusals.is_sorted_by(|a, b| a.position < b.position));
        for Refusal { position, cause, .. } in &self.refusals {
            assert!(self.points.iter().all(|point| point.position != *position));
            assert!(cause.len() < 4096 && !cause.contains(char::is_control), "{cause:?}");
        }
    }
}

pub fn labels(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

pub fn any_sample() -> impl Strategy<Value = Sample> {
    let value = prop_oneof![
        any::<f64>().prop_filter("finite", |float| float.is_finite()).prop_map(Value::Float),
        any::<i64>().prop_map(Value::Int),
        any::<u64>().prop_map(Value::unsigned),
        any::<bool>().prop_map(Value::Bool),
        awkward_text().prop_map(|text| Value::Str(text.into())),
    ];
    (any_series(), prop::collection::btree_map(awkward_text(), value, 1..4), any::<Option<i64>>())
        .prop_map(|((metric, labels), fields, time)| Sample { metric, labels, fields, time, position: 1 })
}

/// Fewer than `max_pieces` of `pieces`, joined in any order.
pub fn jumble(pieces: &'static [&'static [u8]], max_pieces: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(pieces), 0..max_pieces).prop_map(|pieces| pieces.concat())
}

/// One of `inputs`, with a few bytes changed, added or removed.
pub fn mutated(inputs: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edits = prop::collection::vec(any::<(prop::sample::Index, bool, Option<u8>)>(), 1..4);
    (prop::sample::select(inputs), edits).prop_map(|(mut input, edits)| {
        for (place, removes, byte) in edits {
            let at = place.index(input.len());
            input.splice(at..at + usize::from(removes), byte);
        }
        input
    })
}

/// Checks that `unit` repeated costs about as much in one input as in 32 short ones. Quadratic work would cost 32
/// times as much; the margin and the further tries are for a busy machine.
#[track_caller]
pub fn assert_linear(start: &[u8], unit: &[u8], work: impl Fn(&[u8])) {
    let time = |bytes: usize, runs: usize| -> Duration {
        let input = [start, &unit.repeat(bytes / unit.len())].concat();
        let began = cpu_time();
        for _ in 0..runs {
            work(&input);
        }
        cpu_time() - began
    };
    assert!((0..5).any(|_| time(64 * 1024, 1) < 4 * time(2 * 1024, 32)), "{}", unit.escape_ascii());
}

/// Unlike the clock's time, it leaves out the turns of other threads.
fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap()
}

pub fn drain(mut parser: impl Parser) {
    let mut batch = Batch::default();
    while parser.next(&mut batch).is_some() {}
}
