//! Graphite plaintext: `path;tag=value 1.5 timestamp`.

use super::Parser;
use super::text::{Line, Lines, parse_float};
use crate::model::{Batch, Invalid, Label, Refusal, Value, excerpt, limits, time};

#[derive(Clone, Debug)]
pub struct GraphiteParser<'a> {
    lines: Lines<'a>,
    labels: Vec<Label<'a>>,
}

impl<'a> GraphiteParser<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { lines: Lines::new(input), labels: Vec::new() }
    }

    fn read(&mut self, Line { number, text }: Line<'a>, batch: &mut Batch) -> Result<(), Refusal> {
        let malformed = |cause: String| Refusal::malformed(number, cause);
        let invalid = |invalid: Invalid| invalid.at(number);
        let mut words = text.split_ascii_whitespace();
        let words: [_; 4] = std::array::from_fn(|_| words.next());
        let [Some(series), Some(value), stamp, None] = words else {
            return Err(malformed("a line is a path, a value and a timestamp, with spaces only between them".into()));
        };
        let float =
            parse_float(value).ok_or_else(|| malformed(format!("value {} is not a 64-bit float", excerpt(value))))?;
        // collectd sends `nan` for the first reading of a rate. Carbon takes that as no value, too.
        if float.is_nan() {
            return Ok(());
        }
        let time = match stamp {
            None | Some("-1" | "N") => None,
            Some(stamp) => Some(time::parse(stamp, None).map_err(|error| malformed(error.to_string()))?),
        };

        let mut parts = series.split(';');
        let path = parts.next().unwrap_or_default();
        self.labels.clear();
        for tag in parts.filter(|tag| !tag.is_empty()).take(limits::LABELS + 1) {
            let pair = tag.split_once('=');
            let (name, value) = pair.ok_or_else(|| malformed(format!("tag {} is not name=value", excerpt(tag))))?;
            self.labels.push((name.into(), value.into()));
        }
        let mut draft = batch.draft();
        draft.series(path, &mut self.labels).map_err(invalid)?;
        draft.field("value", &Value::Float(float)).map_err(invalid)?;
        draft.finish(time, number).map_err(invalid)
    }
}

impl Parser for GraphiteParser<'_> {
    const ITEM: &'static str = "line";

    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let line = self.lines.next_uncommented()?;
        Some(line.and_then(|line| self.read(line, batch).map_err(|refusal| line.quoted_in(refusal))))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Reason;
    use crate::model::time::SECOND;
    use crate::protocol::testing::{Outcome, assert_linear, drain, jumble, labels};
    use crate::testing::seeded;

    fn parse(input: impl AsRef<[u8]>) -> Outcome {
        Outcome::of(GraphiteParser::new(input.as_ref()))
    }

    #[test]
    fn every_spelling_of_a_line_is_the_same_point() {
        let clean = parse("a.b;x=1;y=k=v 18 1718150400").only();
        assert_eq!((&*clean.metric, &clean.labels), ("a.b", &labels(&[("x", "1"), ("y", "k=v")])));
        assert_eq!((&clean.fields["value"], clean.time), (&Value::Float(18.0), Some(1_718_150_400 * SECOND)));
        for line in [
            "a.b;y=k=v;x=1; 18.0 1718150400\r\n",
            "\u{feff} a.b;x=1;y=k=v\t+1.8e1  1718150400.000 \n\n",
            "a.b;x=1;y=k=v 18 1718150400000\n# done",
        ] {
            assert_eq!(parse(line).only(), clean, "{line}");
        }
    }

    #[test]
    fn floats_without_digits_and_missing_times_are_kept() {
        for (line, value) in [("m inf", f64::INFINITY), ("m Inf -1", f64::INFINITY), ("m -inf N", f64::NEG_INFINITY)] {
            let point = parse(line).only();
            assert_eq!((&point.fields["value"], point.time), (&Value::Float(value), None));
        }
    }

    #[test]
    fn nan_is_no_value() {
        assert_eq!(parse("m nan 1718150400\nm 1 1718150410\nm -NaN").only().fields["value"], Value::Float(1.0));
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let check = |line: &[u8], reason, cause| {
            parse([b"a 1\n", line, b"\nz 1"].concat()).assert_middle_refused(reason, cause);
        };
        check(b"m", Reason::Malformed, "a path, a value");
        check(b"my disk 1 2", Reason::Malformed, "a path, a value");
        check(b"m 1,5 2", Reason::Malformed, "\"1,5\"");
        check(b"m 1e999", Reason::Malformed, "64-bit");
        check(b"m 1 noon", Reason::Malformed, "\"noon\"");
        check(b"m;a 1", Reason::Malformed, "name=value");
        check(b"m;a= 1", Reason::Malformed, "empty value");
        check(b"m;a=1;a=2 1", Reason::Malformed, "twice");
        check(b";a=1 1", Reason::Malformed, "name is empty");
        check(b"m\xff 1", Reason::Malformed, "UTF-8");
        check(b"# note\rm 1", Reason::Malformed, "CR alone");
        check(format!("m{} 1", ";a=1".repeat(200)).as_bytes(), Reason::Limit, "labels");
        check(&vec![b'm'; limits::LINE_BYTES + 1], Reason::Limit, "longer");
    }

    #[test]
    fn cost_is_linear() {
        for unit in [&b";"[..], b";a=1", b" ", b"\n", b"m 1\n"] {
            assert_linear(b"m", unit, |input| drain(GraphiteParser::new(input)));
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn what_is_written_is_read(
            path in "[a-z][a-z.,=:%é]{0,8}",
            tags in prop::collection::btree_map("[a-c,]{1,2}", "[a=,%潮]{1,3}", 0..4),
            value in any::<f64>(),
            seconds in 0..9_000_000_000_i64,
        ) {
            let spelled: String = tags.iter().map(|(name, value)| format!(";{name}={value}")).collect();
            let point = parse(format!("{path}{spelled} {value:?} {seconds}")).only();
            prop_assert_eq!((point.metric, point.labels, point.time), (path, tags, Some(seconds * SECOND)));
            prop_assert_eq!(&point.fields["value"], &Value::Float(value));
        }

        #[test]
        fn any_input_is_survived(input in jumble(&[b"m", b" ", b";", b"=", b"1", b"-", b"e", b"\n", b"\r", b"\xff"], 30)) {
            parse(input).assert_sound();
        }
    }
}
