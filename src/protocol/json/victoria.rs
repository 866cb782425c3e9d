//! VictoriaMetrics' JSON lines. Each is a series, with its values and their times in milliseconds:
//!
//! ```text
//! {"metric":{"__name__":"up","job":"node"},"values":[1,0],"timestamps":[1718150400000,1718150415000]}
//! ```
//!
//! A line may hold millions of points, so its arrays are read in place, one point at a time. `serde_json` could not
//! read them anyway: older versions write `NaN` and `+Inf` without quotes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::Split;
use std::sync::Arc;

use memchr::{memchr_iter, memchr2};
use serde::de::DeserializeOwned;

use super::explain::{describe, show};
use super::layout;
use crate::model::time::{self, TimeError, Unit};
use crate::model::{Batch, Invalid, Label, Reason, Refusal, SAMPLE_FIELD, STALE_BITS, Series, Value, excerpt, limits};
use crate::protocol::Parser;
use crate::protocol::budget::ExpansionBudget;

/// As milliseconds, these would fall before 1973.
const LIKELY_SECONDS: Range<i64> = 1_000_000_000..100_000_000_000;

#[derive(Clone, Debug)]
pub struct VictoriaParser<'a> {
    rest: &'a [u8],
    /// The line on which `rest` starts.
    line: u32,
    /// The series whose points are being given out.
    current: Option<Points<'a>>,
    budget: ExpansionBudget,
}

/// What is left of one series. All of it has been checked.
#[derive(Clone, Debug)]
struct Points<'a> {
    series: Arc<Series>,
    line: u32,
    values: Split<'a, char>,
    times: Split<'a, char>,
}

#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("expected {expected}, not {found}")]
    Syntax { expected: &'static str, found: String },
    #[error("key {0} is unknown or repeated; a series has metric, values and timestamps")]
    Key(String),
    #[error("\"metric\" must be an object of strings, within {} bytes: {}", limits::LINE_BYTES, .0)]
    Metric(String),
    #[error("there is no {0}")]
    Missing(&'static str),
    #[error("there are {0} values and {1} timestamps")]
    Lengths(usize, usize),
    #[error("value {0} is not a number")]
    Value(String),
    #[error("timestamp {0} looks like seconds, and this format has milliseconds")]
    Seconds(String),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl<'a> VictoriaParser<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { rest: input, line: 1, current: None, budget: ExpansionBudget::default() }
    }

    fn advance(&mut self, bytes: usize) {
        let (passed, rest) = self.rest.split_at(bytes);
        self.line = self.line.saturating_add(memchr_iter(b'\n', passed).count() as u32);
        self.rest = rest;
    }

    /// Passes what may stand between series. That includes brackets, as `jq --slurp` makes one array of the lines.
    fn skip_separators(&mut self) {
        loop {
            self.advance(layout::skip_separators(self.rest, 0));
            if !matches!(self.rest, [b'[' | b']', ..]) {
                return;
            }
            self.advance(1);
        }
    }

    /// Makes the next series the current one, or refuses it.
    fn start_series(&mut self) -> Result<(), Refusal> {
        let line = self.line;
        let mut scanner = Scanner(self.rest);
        match scanner.series(line) {
            Ok(points) => {
                self.current = Some(points);
                self.advance(self.rest.len() - scanner.0.len());
                Ok(())
            }
            Err(error) => {
                self.advance(layout::after_broken(self.rest, 0));
                Err(match error {
                    LineError::Invalid(invalid) => invalid.at(line),
                    _ => Refusal::new(line, Reason::Malformed, error.to_string()),
                })
            }
        }
    }

    /// Adds the current series' next point, if it has one.
    fn add_point(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let points = self.current.as_mut()?;
        let value = parse_value(points.values.next()?).ok()?;
        let time = parse_time(points.times.next()?).ok()?;
        let line = points.line;
        self.budget.spend(points.series.text().len());
        if let Err(refusal) = self.budget.check(line) {
            self.current = None;
            self.rest = &[];
            return Some(Err(refusal));
        }
        let mut draft = batch.draft();
        draft.canonical_series(points.series.text());
        let added = draft.field(SAMPLE_FIELD, &Value::Float(value)).and_then(|()| draft.finish(Some(time), line));
        Some(added.map_err(|invalid| invalid.at(line)))
    }
}

impl Parser for VictoriaParser<'_> {
    const ITEM: &'static str = "line";

    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        loop {
            if let Some(outcome) = self.add_point(batch) {
                return Some(outcome);
            }
            self.skip_separators();
            if self.rest.is_empty() {
                return None;
            }
            if let Err(refusal) = self.start_series() {
                return Some(Err(refusal));
            }
        }
    }
}

/// The unread part of one series' object.
struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn series(&mut self, line: u32) -> Result<Points<'a>, LineError> {
        let mut names = None;
        let mut values = None;
        let mut times = None;
        self.expect(b'{', "an object")?;
        loop {
            let key: String = self.json().map_err(|_| self.unexpected("a key"))?;
            self.expect(b':', "`:`")?;
            match key.as_str() {
                "metric" if names.is_none() => names = Some(self.json().map_err(LineError::Metric)?),
                "values" if values.is_none() => values = Some(self.array()?),
                "timestamps" if times.is_none() => times = Some(self.array()?),
                _ => return Err(LineError::Key(excerpt(&key))),
            }
            if !self.accept(b',') {
                break;
            }
        }
        self.expect(b'}', "`,` or `}`")?;

        let series = named_series(names.ok_or(LineError::Missing("\"metric\""))?)?;
        let values = values.ok_or(LineError::Missing("\"values\""))?;
        let times = times.ok_or(LineError::Missing("\"timestamps\""))?;
        // A line is taken whole or not at all, so each number is parsed here and again when it is used. Keeping them
        // would take up to four times the line's size, outside `limits.bodies`.
        let value_count = values.clone().try_fold(0, |count, text| parse_value(text).map(|_| count + 1))?;
        let time_count = times.clone().try_fold(0, |count, text| parse_time(text).map(|_| count + 1))?;
        if value_count != time_count {
            return Err(LineError::Lengths(value_count, time_count));
        }
        Ok(Points { series: Arc::new(series), line, values, times })
    }

    fn accept(&mut self, byte: u8) -> bool {
        let after = self.0.trim_ascii_start().strip_prefix(&[byte]);
        self.0 = after.unwrap_or(self.0);
        after.is_some()
    }

    fn expect(&mut self, byte: u8, expected: &'static str) -> Result<(), LineError> {
        if self.accept(byte) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    fn unexpected(&self, expected: &'static str) -> LineError {
        let rest_of_line = &self.0[..layout::next_line(self.0, 0)];
        let found = if rest_of_line.trim_ascii().is_empty() { "the end of the line".into() } else { show(self.0) };
        LineError::Syntax { expected, found }
    }

    fn json<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        let within_limit = &self.0[..self.0.len().min(limits::LINE_BYTES)];
        let mut values = serde_json::Deserializer::from_slice(within_limit).into_iter();
        let value = values.next().ok_or("it is cut short")?.map_err(|error| excerpt(&describe(&error)))?;
        self.0 = &self.0[values.byte_offset()..];
        Ok(value)
    }

    /// The items of an array that has nothing nested in it.
    fn array(&mut self) -> Result<Split<'a, char>, LineError> {
        self.expect(b'[', "an array")?;
        // A line that is cut short ends at the next one's brace.
        let (items, rest) = self.0.split_at(memchr2(b']', b'{', self.0).unwrap_or(self.0.len()));
        let items = str::from_utf8(items).map_err(|_| self.unexpected("numbers"))?.trim_ascii_end();
        if !rest.starts_with(b"]") {
            self.0 = &self.0[items.len()..];
            return Err(self.unexpected("`]`"));
        }
        self.0 = &rest[1..];
        let mut split = items.split(',');
        if items.is_empty() {
            // Empty text splits into one empty item.
            split.next();
        }
        Ok(split)
    }
}

fn named_series(mut names: BTreeMap<String, String>) -> Result<Series, LineError> {
    let metric = names.remove("__name__").ok_or(LineError::Missing("\"__name__\" in \"metric\""))?;
    let given = names.into_iter().filter(|(_, value)| !value.is_empty());
    let mut labels: Vec<Label> = given.map(|(name, value)| (name.into(), value.into())).collect();
    Ok(Series::new(&metric, &mut labels)?)
}

/// The only NaN that VictoriaMetrics stores is Prometheus's staleness marker, which it exports as `null`.
fn parse_value(item: &str) -> Result<f64, LineError> {
    let text = unquoted(item);
    if text == "null" {
        return Ok(f64::from_bits(STALE_BITS));
    }
    let has_digits = text.contains(|c: char| c.is_ascii_digit());
    let value = text.parse().ok().filter(|value: &f64| value.is_finite() || !has_digits);
    value.ok_or_else(|| LineError::Value(excerpt(text)))
}

fn parse_time(item: &str) -> Result<i64, LineError> {
    let text = unquoted(item);
    let time = match text.parse() {
        Ok(count) => time::from_count(count, Some(Unit::Milliseconds))?,
        Err(_) => time::parse(text, Some(Unit::Milliseconds))?,
    };
    if LIKELY_SECONDS.contains(&(time / time::MILLISECOND)) {
        return Err(LineError::Seconds(excerpt(text)));
    }
    Ok(time)
}

fn unquoted(item: &str) -> &str {
    let item = item.trim_ascii();
    item.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(item)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::testing::{Outcome, assert_linear, drain, labels, mutated};
    use crate::testing::seeded;

    const SERIES: &str = r#"{"metric":{"__name__":"m","room":"a\"]","none":""},"values":[18,-1.5e3,null,"Infinity",-Inf],"timestamps":[1,2,3,4,5]}"#;

    fn parse(input: impl AsRef<[u8]>) -> Outcome {
        Outcome::of(VictoriaParser::new(input.as_ref()))
    }

    fn line(metric: &str, arrays: &str) -> String {
        format!(r#"{{"metric":{{"__name__":"{metric}"}},{arrays}}}"#)
    }

    #[test]
    fn each_value_is_a_float_at_its_millisecond() {
        let values = [18.0, -1500.0, f64::from_bits(STALE_BITS), f64::INFINITY, f64::NEG_INFINITY];
        let pretty = format!("[\n{}\n]", SERIES.replace(',', ",\n  "));
        for Outcome { points, refusals } in [parse(SERIES), parse(pretty)] {
            assert_eq!((points.len(), refusals), (values.len(), vec![]));
            for ((point, value), millisecond) in points.iter().zip(values).zip(1..) {
                assert_eq!((&*point.metric, &point.labels), ("m", &labels(&[("room", "a\"]")])));
                assert_eq!(point.time, Some(millisecond * time::MILLISECOND));
                assert_eq!(point.fields["value"], Value::Float(value));
            }
        }
        assert_eq!(parse(line("m", r#""timestamps":[],"values":[ ]"#)), Outcome::default());
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let one = r#""values":[1],"timestamps":[1]"#;
        for (bad, cause) in [
            (line("m", r#""values":[1,2],"timestamps":[1]"#), "2 values and 1 timestamps"),
            (line("m", r#""values":[1,"x"],"timestamps":[1,2]"#), "\"x\" is not a number"),
            (line("m", r#""values":[1],"timestamps":[1718150400000000000]"#), "milliseconds"),
            (line("m", r#""values":[1],"timestamps":[1718150400]"#), "looks like seconds"),
            (line("m", r#""values":[1]"#), "no \"timestamps\""),
            (format!(r#"{{"metric":{{"job":"j"}},{one}}}"#), "__name__"),
            (r#"{"metric":"m","value":1}"#.into(), "object of strings"),
            (r#"{"metric":{"__name__":"m"},"values":[1,2"#.into(), "the end of the line"),
            ("up 1".into(), "expected an object"),
        ] {
            parse([line("a", one), bad, line("z", one)].join("\r\n")).assert_middle_refused(Reason::Malformed, cause);
        }
    }

    #[test]
    fn cost_is_linear() {
        for unit in [&b"{\"values\":[\n"[..], b"{\"metric\":{\"a\":\n", b"{\n", b"["] {
            assert_linear(b"", unit, |input| drain(VictoriaParser::new(input)));
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_damaged_line_is_taken_whole_or_not_at_all(input in mutated(vec![SERIES.into()])) {
            let Outcome { points, refusals } = parse(input);
            prop_assert!(matches!(points.len(), 0 | 5));
            prop_assert!(refusals.iter().all(|refusal| !refusal.cause.contains(char::is_control)));
        }
    }
}
