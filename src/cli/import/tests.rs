use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::model::{Batch, STALE_BITS, Series, Value, limits};
use crate::protocol::json::SampleWriter;
use crate::protocol::line::LineWriter;
use crate::protocol::testing::{any_sample, assert_linear, mutated};
use crate::testing::{Sample, samples, seeded};

const VICTORIA: &str = r#"{"metric":{"__name__":"m","host":"a"},"values":[1.5],"timestamps":[5000]}"#;
const ANSWER: &str = r#"{"series":[{"metric":"m","labels":{"host":"a"},"points":[{"timestamp":5000,"fields":{"value":1.5}}]}],"next":null}"#;
const PROMQL_ANSWER: &str = r#"{"status":"success","data":{"resultType":"matrix","result":[
    {"values":[[5,"1.5"]],"metric":{"__name__":"m","host":"a"}}]}}"#;

pub struct Imported {
    pub points: Vec<Sample>,
    pub summary: FileSummary,
}

impl Imported {
    /// The points, without their lines, of a file that had no fault.
    #[track_caller]
    pub fn clean(self) -> Vec<Sample> {
        assert!(self.summary.refused == 0 && self.summary.stopped.is_none(), "{:?}", self.summary);
        self.points.into_iter().map(|point| Sample { position: 0, ..point }).collect()
    }

    fn refused_lines(&self) -> Vec<u32> {
        self.summary.errors.iter().map(|error| error.line).collect()
    }
}

impl Destination for Vec<Sample> {
    fn deliver(&mut self, batch: &Batch, summary: &mut FileSummary) -> Result<(), StopReason> {
        self.extend(samples(batch));
        summary.accepted += batch.len();
        Ok(())
    }
}

pub fn import_text(text: &[u8], read_options: &ReadOptions) -> Imported {
    let mut points = Vec::new();
    let mut summary = FileSummary::default();
    let stop =
        import(Path::new("-"), Text::new(text).unwrap(), read_options, Sink::new(&mut points, &mut summary)).err();
    Imported { points, summary: FileSummary { stopped: stop.map(|stop| stop.to_string()), ..summary } }
}

fn read(text: impl AsRef<[u8]>) -> Imported {
    import_text(text.as_ref(), &ReadOptions::default())
}

#[test]
fn the_format_shows_in_the_content() {
    let expected = read("m,host=a value=1.5 5").clean();
    for text in [
        "# DDL\nCREATE DATABASE d WITH NAME autogen\n# DML\n# CONTEXT-DATABASE:d\nm,host=a value=1.5 5\n",
        r#" [{"metric":"m","host":"a","value":1.5,"timestamp":5}]"#,
        "metric,host,value,time\nm,a,1.5,5",
        "# saved on a Mac\rm,host=a value=1.5 5\r",
        "# TYPE m gauge\rm{host=\"a\"} 1.5 5\r# EOF\r",
        r#"{"m",host="a"} 1.5 5"#,
        VICTORIA,
        "[\n {\n  \"values\": [\n   1.5\n  ],\n  \"timestamps\": [5000],\n  \"metric\": {\"__name__\":\"m\",\"host\":\"a\"}\n }\n]",
        ANSWER,
        PROMQL_ANSWER,
    ] {
        assert_eq!(read(text).clean(), expected, "{text}");
    }
    assert_eq!(read("\n# nothing\n").clean(), []);
    assert!(read("PK\x03\x04").summary.stopped.unwrap().contains("workbook"));
    assert!(read("time,v\n5,1").summary.stopped.unwrap().contains("--metric"));
}

#[test]
fn points_without_a_time_get_one_each() {
    let Imported { points, summary } = read("m n=1i\nm n=2i");
    assert!(summary.untimed == 2 && points[0].time.unwrap() < points[1].time.unwrap());
}

#[test]
fn lines_keep_their_numbers_across_windows() {
    let point = format!("m s=\"{}\n\" 5\n", "x".repeat(1000));
    let count = 2 * lines::WINDOW as u32 / 1000;
    let points = point.repeat(count as usize);
    let overlong = "y".repeat(2 * lines::WINDOW);
    let imported = read(format!("{points}{overlong}\nbad\n{point}{overlong}"));
    assert_eq!(imported.refused_lines(), [2 * count + 1, 2 * count + 2, 2 * count + 5]);
    let lines = imported.points.iter().map(|point| point.position);
    assert!(lines.eq((0..count).map(|point| 2 * point + 1).chain([2 * count + 3])));
}

#[test]
fn json_is_read_across_windows_however_it_is_laid_out() {
    let sample = format!(r#"{{"metric":"m","value":"{}"}}"#, "x".repeat(10_000));
    let count = json::WINDOW / 8_000;
    for (open, between, close, line) in
        [("", "\n", "", count + 1), ("[", ",", "]", 1), ("{\"metrics\":[\n", ",\n", "]}", count + 2)]
    {
        let imported =
            read(format!("{open}{}{{}}{between}{sample}{close}", format!("{sample}{between}").repeat(count)));
        assert_eq!(imported.points.len(), count + 1);
        assert_eq!(imported.refused_lines(), [line as u32]);
        assert!(imported.summary.errors[0].cause.starts_with(&format!("sample {}: ", count + 1)));
    }
    let before = format!("[{}", format!("{sample},").repeat(count));
    let cause = read(format!("{before}?]")).summary.errors.remove(0).cause;
    assert!(cause.contains(&format!("line 1, column {}", before.len() + 1)), "{cause}");
}

#[test]
fn json_that_cannot_be_followed_says_that_it_stopped() {
    let imported = read(format!("[\n{{\"metric\":\"m\",\"value\":1}}\n?{}", "{},\n".repeat(4 * limits::LINE_BYTES)));
    assert_eq!(imported.points.len(), 1);
    assert_eq!(imported.refused_lines(), [3]);
    assert!(imported.summary.stopped.unwrap().contains("after line 3"));
}

#[test]
fn a_long_series_is_read_in_parts_that_stay_aligned() {
    let count = 2 * victoria::POINTS_IN_A_PART + 1;
    let numbers = Vec::from_iter((0..count).map(|number| number.to_string())).join(",");
    let line =
        |values: &str| format!(r#"{{"metric":{{"__name__":"m"}},"values":[{values}],"timestamps":[{numbers}]}}"#);
    let imported = read([&line(&numbers), &line(&numbers[2..]), &VICTORIA[..55], "junk", VICTORIA].join("\n"));
    assert_eq!(imported.refused_lines(), [2, 3, 4]);
    assert_eq!((imported.points.len(), imported.points[count].position), (count + 1, 5));
    for (number, point) in imported.points[..count].iter().enumerate() {
        assert_eq!(
            (point.time, &point.fields["value"]),
            (Some(number as i64 * 1_000_000), &Value::Float(number as f64))
        );
    }
    assert_linear(VICTORIA.as_bytes(), b"\n{\"values\":[1,", |text| drop(read(text)));
}

#[test]
fn an_answer_that_is_not_whole_says_so() {
    let cut = read(&ANSWER[..ANSWER.len() - 5]);
    assert!(cut.points.len() == 1 && cut.summary.stopped.is_some());
    assert!(read(ANSWER.replace("null", "\"cursor\"")).summary.notes[0].contains("more points"));
    assert_eq!(read(format!("{}\n{ANSWER}", ANSWER.replace("1.5", "[]"))).refused_lines(), [1]);
    assert!(read(PROMQL_ANSWER.replace("__name__", "job")).summary.stopped.unwrap().contains("--metric"));
}

/// Writes the points as `export` does in each of its formats, and checks that they import as they were.
fn assert_round_trip(points: &[Sample]) {
    let mut json = Vec::new();
    let mut lines = Vec::new();
    for Sample { metric, labels, fields, time, .. } in points {
        let mut labels = Vec::from_iter(labels.iter().map(|(name, value)| (name.into(), value.into())));
        let series = Series::new(metric, &mut labels).unwrap();
        let fields = Vec::from_iter(fields.iter().map(|(name, value)| (name.as_str(), value)));
        SampleWriter::new(&series).write(&mut json, "", time.unwrap(), &fields).unwrap();
        LineWriter::new(&series).write(&mut lines, time.unwrap(), &fields).unwrap();
    }
    let values = |points: &[Sample]| {
        let mut values = BTreeMap::new();
        for Sample { metric, labels, fields, time, .. } in points.iter().cloned() {
            values.entry((metric, labels, time)).or_insert_with(BTreeMap::new).extend(fields);
        }
        values
    };
    for text in [json, lines] {
        assert_eq!(values(&read(&text).clean()), values(points), "{}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn a_point_that_outgrew_a_line_is_exported_in_parts() {
    let numbers = (0..=limits::FIELDS).map(|number| (number.to_string(), Value::Int(1)));
    let strings = (0..4).map(|number| (format!("s{number}"), Value::Str("\"".repeat(limits::STRING_BYTES).into())));
    let fields = numbers.chain(strings).collect();
    assert_round_trip(&[Sample {
        metric: "m".into(),
        labels: BTreeMap::new(),
        fields,
        time: Some(i64::MAX),
        position: 0,
    }]);
}

fn exportable_sample() -> impl Strategy<Value = Sample> {
    let float = prop::sample::select(vec![f64::NAN, f64::from_bits(STALE_BITS), f64::NEG_INFINITY, -0.0, 18.0]);
    let time = prop_oneof![any::<i64>(), -5..5_i64];
    let text = r#"(\n# tidegate-sample: |\n# CONTEXT-DATABASE:|[\r\n\t "\\,=a]){0,5}"#;
    (any_sample(), float, time, text).prop_map(|(mut sample, float, time, text)| {
        sample.fields.extend([("float".into(), Value::Float(float)), ("text".into(), Value::Str(text.into()))]);
        Sample { time: Some(time), ..sample }
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn what_is_exported_imports_back_exactly(points in prop::collection::vec(exportable_sample(), 1..5)) {
        assert_round_trip(&points);
    }

    #[test]
    fn damaged_json_is_survived(text in mutated([VICTORIA, ANSWER, PROMQL_ANSWER].map(Vec::from).into())) {
        let Imported { points, summary } = read(text);
        let causes = summary.errors.iter().map(|error| &error.cause).chain(&summary.stopped);
        prop_assert!(points.len() <= 1 && !causes.into_iter().any(|cause| cause.contains(char::is_control)));
    }
}
