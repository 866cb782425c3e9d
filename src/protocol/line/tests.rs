use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;
use crate::model::time::{HOUR, SECOND};
use crate::model::{Reason, Value};
use crate::protocol::testing::{Outcome, any_sample, assert_linear, drain, jumble, labels};
use crate::testing::{Sample, seeded};

fn parse(input: impl AsRef<[u8]>) -> Outcome {
    /// All tests share it, so a series that is mistaken for another would show.
    static KNOWN: LazyLock<Arc<KnownSeries>> = LazyLock::new(Arc::default);
    let parser = LineParser::new(input.as_ref(), None);
    let outcome = Outcome::of(parser.clone());
    for _ in 0..2 {
        assert_eq!(Outcome::of(parser.clone().with_known(&KNOWN)).points, outcome.points);
    }
    outcome
}

#[track_caller]
fn refused(line: impl AsRef<[u8]>, reason: Reason, cause: &str) {
    parse([b"a n=1\n", line.as_ref(), b"\nz s=\"text\"\n"].concat()).assert_middle_refused(reason, cause);
}

#[track_caller]
fn malformed(line: impl AsRef<[u8]>, cause: &str) {
    refused(line, Reason::Malformed, cause);
}

#[track_caller]
fn outline(input: impl AsRef<[u8]>, expected: &str) {
    assert_eq!(parse(input).outline(), expected);
}

#[test]
fn series_are_unescaped() {
    let check = |series: &str, metric: &str, pairs: &[(&str, &str)]| {
        let point = parse(format!("{series} n=1")).only();
        assert_eq!((&*point.metric, point.labels), (metric, labels(pairs)), "{series}");
    };
    check("m", "m", &[]);
    check("m,b=2,a=1", "m", &[("a", "1"), ("b", "2")]);
    check(r"a\ b\,c", "a b,c", &[]);
    check(r"a=b\=c,k=v", r"a=b\=c", &[("k", "v")]);
    check(r"m,a\ b\,c\=d=e\ f\,g\=h", "m", &[("a b,c=d", "e f,g=h")]);
    check(r"m,dir=E:\new\tapes", "m", &[("dir", r"E:\new\tapes")]);
    check(r"m,path=\\vault\\ a", "m", &[("path", r"\\vault\ a")]);
    check(r#""m","k"="v",q='v',size=27""#, r#""m""#, &[(r#""k""#, r#""v""#), ("q", "'v'"), ("size", "27\"")]);
    check("m#,row=#4,a=1:b:{2}%20", "m#", &[("row", "#4"), ("a", "1:b:{2}%20")]);
    check("潮\u{a0}位,港=入\u{3000}口🌊", "潮\u{a0}位", &[("港", "入\u{3000}口🌊")]);
    check("m,metric=kg,time=now", "m", &[("metric", "kg"), ("time", "now")]);
}

#[test]
fn field_names_are_unescaped_and_the_last_of_a_name_wins() {
    let check = |fields: &str, name: &str| {
        assert_eq!(parse(format!("m {fields}")).only().fields, [(name.into(), Value::Int(1))].into(), "{fields}");
    };
    check(r#"a\ b\,c\=d\"e=1i"#, r#"a b,c=d"e"#);
    check(r#"a\b"=1i"#, r#"a\b""#);
    check("высота=1i", "высота");
    check("timestamp=1i", "timestamp");
    check(r#"n="first",n=2,n=1i"#, "n");
}

#[test]
fn values_keep_their_type_and_every_digit() {
    let check = |text: &str, value: Value| {
        for line in [format!("m v={text}"), format!("m v={text} 1"), format!("m u=1,v={text},w=1")] {
            assert_eq!(parse(&line).only().fields["v"], value, "{line}");
        }
    };
    check("18", Value::Float(18.0));
    check("-0", Value::Float(-0.0));
    check(".5", Value::Float(0.5));
    check("6.", Value::Float(6.0));
    check("+1.5", Value::Float(1.5));
    check("4E-2", Value::Float(0.04));
    check("-7.25e+10", Value::Float(-7.25e10));
    check("0.30000000000000004", Value::Float(0.1 + 0.2));
    check("18446744073709551617", Value::Float(2f64.powi(64)));
    check("1.7976931348623157e308", Value::Float(f64::MAX));
    check("5e-324", Value::Float(5e-324));
    check("-007i", Value::Int(-7));
    check("9007199254740993i", Value::Int((1 << 53) + 1));
    check("9223372036854775807i", Value::Int(i64::MAX));
    check("-9223372036854775808i", Value::Int(i64::MIN));
    check("0u", Value::Int(0));
    check("18446744073709551615u", Value::UInt(u64::MAX));
    for text in ["t", "T", "true", "True", "TRUE"] {
        check(text, Value::Bool(true));
    }
    for text in ["f", "F", "false", "False", "FALSE"] {
        check(text, Value::Bool(false));
    }
    let string = |written: &str, text: &str| check(&format!("\"{written}\""), Value::Str(text.into()));
    string("", "");
    string("5i", "5i");
    string("true", "true");
    string(" a, b=c # it's ⚓ ", " a, b=c # it's ⚓ ");
    string(r#"say \"go\""#, r#"say "go""#);
    string(r"Q:\\spool\\", r"Q:\spool\");
    string(r"a\nb\tc\,d\é", r"a\nb\tc\,d\é");
    string("a \n\n# b\r\nm n=1\n", "a \n\n# b\r\nm n=1\n");
    string("a\\\nb", "a\\\nb");
}

#[test]
fn timestamps_follow_their_precision_or_their_magnitude() {
    const MIDNIGHT: i64 = 1_718_150_400 * SECOND;
    let read = |text: &str, unit| Outcome::of(LineParser::new(format!("m n=1 {text}").as_bytes(), unit));
    let check = |text, unit, time| assert_eq!(read(text, unit).only().time, time, "{text}");
    check("", None, None);
    check("1718150400", None, Some(MIDNIGHT));
    check("1718150400001", None, Some(MIDNIGHT + 1_000_000));
    check("1718150400000001", None, Some(MIDNIGHT + 1_000));
    check("1718150400000000001", None, Some(MIDNIGHT + 1));
    check("1718150400", Some(Unit::Nanoseconds), Some(1_718_150_400));
    check("-2", Some(Unit::Hours), Some(-2 * HOUR));
    check("0", None, Some(0));
    assert!(read("1718150400000000000", Some(Unit::Seconds)).refusals[0].cause.contains("read as seconds"));
}

#[test]
fn padding_and_line_endings_change_nothing() {
    let clean = parse("a,k=v n=1i 5\nb s=\"x\"\nc on=t\n");
    assert_eq!(clean.outline(), "1a 2b 3c");
    let check = |input: &str| assert_eq!(parse(input), clean, "{input:?}");
    check("a,k=v n=1i 5\nb s=\"x\"\nc on=t");
    check("a,k=v n=1i 5\r\nb s=\"x\"\r\nc on=t\r\n\r\n");
    check("\u{feff}a,k=v n=1i 5\n\u{feff}b s=\"x\"\nc on=t\n\u{feff}");
    check("  a,k=v   n=1i    5 \n\tb s=\"x\"\t\nc on=t  \r\n \n");
    check("a,k=v n=1i\t5\nb s=\"x\"\nc on=t\n# end");
}

#[test]
fn comments_blanks_and_strings_count_as_lines() {
    outline("", "");
    outline("\n\r\n# nothing\n", "");
    outline("\u{feff}# export\r\n\n  #a n=1\nb n=1\nbad", "4b 5!");
    outline("# s=\"open\na n=1\n# shut\"\n", "2a");
    outline("a s=\"1\n2\",t=\"\n\" 5\nbad\nb n=1", "1a 4! 5b");
}

#[test]
fn a_stray_quote_costs_only_its_line() {
    outline("a s=\"open", "1!");
    outline("a s=\"open\nb n=1\nc n=1\n", "1! 2b 3c");
    outline("a s=\"open\nb s=\"\"\nc s=\"x\" 5", "1! 2b 3c");
    outline("a s=\"open\nb s=\"open\nc n=1", "1! 2! 3c");
    outline("a s=\"open\nb s=\"two\nlines\"\nc n=1", "1! 2b 4c");
    outline("a s=\"open\nb,size=27\" n=1\n", "1! 2b");
    outline("a,size=27\" n=1\nb,size=27\" n=1\n", "1a 2b");
}

#[test]
fn the_lines_in_a_refused_string_are_not_points() {
    outline("a n=NaN,s=\"\nb n=1\n\"\nc n=1", "1! 4c");
    outline("a,k= s=\"\nb n=1\n\"\nc n=1", "1! 4c");
    outline("a s=\"\nb n=1\n\" 99999999999999999999\nc n=1", "1! 4c");
    outline(b"a s=\"\nb n=1\n\xff\"\nc n=1", "1! 4c");
    outline(format!("a s=\"\nb n=1\n{}\"\nc n=1", "x".repeat(limits::STRING_BYTES)), "1! 4c");
}

#[test]
fn bad_series_are_explained() {
    malformed(",k=v n=1", "metric name is empty");
    malformed("m, n=1", "not followed by a label");
    malformed("m,,k=v n=1", "not followed by a label");
    malformed("m,k n=1", "\"k\" has no =value");
    malformed("m,=v n=1", "label name is empty");
    malformed("m,a=,b=1 n=1", "\"a\" has an empty value");
    malformed("m,a=1,b= n=1", "\"b\" has an empty value");
    malformed("m,a=1,a=2 n=1", "appears twice");
    malformed("m,a=1,b=1,a=1 n=1", "appears twice");
    malformed("m,k=a=b n=1", "equals sign");
    malformed(r"m,root=F:\ n=1", "cannot end in a backslash");
    malformed("m,town=Port Ellen n=1", "space in a name or label");
}

#[test]
fn bad_fields_are_explained() {
    malformed("m", "no field");
    malformed("m,k=v 1718150400", "no field");
    malformed("upstream said: try later", "not field=value");
    malformed("m =1", "field name is empty");
    malformed("m n= 5", "has no value");
    malformed("m n=1, 5", "not followed by a field");
    malformed("m n=1,", "not followed by a field");
    malformed("m n=1,5", "decimal point");
    malformed("m s=\"a\"b\"", "after its closing quote");
    malformed(r#"m s="C:\""#, "no closing quote");
    let value = |text: &str, cause| malformed(format!("m u=1,v={text},w=1"), cause);
    value("9223372036854775808i", "outside");
    value("-9223372036854775809i", "outside");
    value("18446744073709551616u", "0 to 2^64-1");
    value("-3u", "0 to 2^64-1");
    value("1.5u", "0 to 2^64-1");
    value("2.5i", "not a whole number");
    value("1e3i", "not a whole number");
    value("-i", "not a whole number");
    value("1e999", "too large");
    for text in ["NaN", "nan", "+Inf", "-inf", "Infinity"] {
        value(text, "not finite");
    }
    for text in ["i", "open", "tRUE", "truthy", "'shut'", "null"] {
        value(text, "double quotes");
    }
    for text in ["7I", "-", ".", "1e", "1.2.3", "0x10", "1_000", "5%"] {
        value(text, "not a number");
    }
}

#[test]
fn bad_timestamps_are_explained() {
    let check = |text: &str, cause| malformed(format!("m n=1 {text}"), cause);
    check("1718150400.5", "not a whole number");
    check("\"1718150400\"", "not a whole number");
    check("1718150400i", "not a whole number");
    check("1718150400 extra", "not a whole number");
    check("noon", "not a whole number");
    check("k=2", "commas separate fields");
    check("9223372036854775808", "outside the years");
    check("99999999999", "read as seconds");
}

#[test]
fn other_formats_are_recognised() {
    malformed(b"m,k=caf\xe9 n=1", "not UTF-8");
    malformed(b"\x1f\x8b\x08\x00", "gzip");
    malformed(b"\xff\xfem\0 \0n\0=\x001\0", "UTF-16");
    malformed(b"m\0 \0n\0=\x001\0", "UTF-16");
    malformed(r#"{"metric": "m", "value": 1}"#, "/v1/samples");
    malformed("POST /write HTTP/1.1\r", "http.listen");
    malformed("m n=1\rm n=2", "CR alone");
    malformed("# export\rm n=1\r", "CR alone");
    malformed("m\tn=1\t5", "not a tab");
}

#[test]
fn each_limit_is_exact() {
    let check = |limit: usize, line: &dyn Fn(usize) -> String| {
        parse(line(limit) + "\r\n").only();
        refused(line(limit + 1), Reason::Limit, &limit.to_string());
    };
    let pairs = |count| (0..count).map(|n| format!("{n:04}=1")).collect::<Vec<_>>().join(",");
    check(limits::LABELS, &|count| format!("m,{} n=1", pairs(count)));
    check(limits::FIELDS, &|count| format!("m {}", pairs(count)));
    check(limits::NAME_BYTES, &|bytes| format!("{} n=1", "m".repeat(bytes)));
    check(limits::NAME_BYTES, &|bytes| format!("m,{}=v n=1", "k".repeat(bytes)));
    check(limits::NAME_BYTES, &|bytes| format!("m {}=1", "n".repeat(bytes)));
    check(limits::SERIES_BYTES, &|bytes| format!("m,k={} n=1", "v".repeat(bytes - 4)));
    check(limits::STRING_BYTES, &|bytes| format!("m s=\"{}\"", r"\\".repeat(bytes)));
    check(limits::LINE_BYTES, &|bytes| format!("m{}n=1", " ".repeat(bytes - 4)));
}

#[test]
fn a_stream_holds_back_only_what_is_unfinished() {
    let check = |whole: &str, rest: &str| {
        assert_eq!(complete_prefix([whole, rest].concat().as_bytes()), whole.len(), "{whole:.40} {rest:.40}");
    };
    check("", "");
    check("", "m n=1");
    check("m n=1\r\n", "m n=2\r");
    check("m n=1\n", "m s=\"a\nb\n");
    check("", "m s=\"a\nb\"");
    check("m s=\"a\nb\"\n", "m");
    check("m,size=27\" n=1\n# s=\"\n", "");
    check("m s=\"stray\nm s=\"shut\"\n", "");
    check("m s=\"stray\n", "m s=\"open\n");
    check(&("m s=\"stray\n".to_owned() + &"m n=1\n".repeat(limits::LINE_BYTES / 6)), "m");
}

#[test]
fn a_clone_goes_on_from_the_same_place() {
    let mut parser = LineParser::new(b"a n=1\nb n=1\nbad", None);
    parser.next(&mut Batch::default());
    assert_eq!(Outcome::of(parser.clone()).outline(), "2b 3!");
    assert_eq!(Outcome::of(parser).outline(), "2b 3!");
}

#[test]
fn points_allocate_nothing() {
    let check = |line: &str| {
        let input = format!("{line}\n").repeat(1000);
        let mut parser = LineParser::new(input.as_bytes(), None);
        let mut batch = Batch::default();
        let counted = allocation_counter::measure(|| while parser.next(&mut batch).is_some() {});
        // The batch's buffers double a few times.
        assert!(batch.len() == 1000 && counted.count_total < 100, "{line}: {counted:?}");
    };
    check("cpu,host=a user=37.2,idle=60i,big=1e30,n=7u,on=true,s=\"text\" 1718150400000");
    check("disk,path=/,host=a:1 n=1");
    check(r#"a\ b,k\ 1=C:\temp,j=Mill\ Lane n\ 1=1,s="say \"go\"""#);
}

#[test]
fn cost_is_linear() {
    let check = |start: &str, unit: &[u8]| {
        assert_linear(start.as_bytes(), unit, |input| drain(LineParser::new(&input[..complete_prefix(input)], None)));
        assert_linear(start.as_bytes(), unit, |input| drain(LineParser::new(input, None)));
    };
    check("", b"m s=\"open\n");
    check("", b"m s=\",t=\"\\\"\n");
    check("m s=\"", b"m n=1,s=\\\"\n");
    check("m s=\"", b"\n");
    check("m s=\"", b"\\");
    check("", b"m,k=\xff n=1\nm n=1\n");
    check("m", b"=\\ \"");
}

fn write(point: &Sample) -> String {
    let escape = |text: &str, special: &str| -> String {
        text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
    };
    let labels = point.labels.iter().map(|(name, value)| format!(",{}={}", escape(name, ", ="), escape(value, ", =")));
    let fields = point.fields.iter().map(|(name, value)| {
        let value = match value {
            Value::Float(x) => format!("{x:?}"),
            Value::Int(x) => format!("{x}i"),
            Value::UInt(x) => format!("{x}u"),
            Value::Bool(x) => x.to_string(),
            Value::Str(x) => format!("\"{}\"", escape(x, "\"\\")),
            Value::Histogram(_) => unreachable!("line protocol has no histograms"),
        };
        format!("{}={value}", escape(name, ", =\""))
    });
    let labels = String::from_iter(labels);
    let fields = Vec::from_iter(fields).join(",");
    let time = point.time.map(|time| format!(" {time}")).unwrap_or_default();
    format!("{}{labels} {fields}{time}\n", escape(&point.metric, ", "))
}

/// The format cannot spell a name with a newline or a final backslash, or a metric that starts as a comment does.
fn writable(point: Sample) -> Sample {
    let name = |text: String| text.replace('\n', "n") + if text.ends_with('\\') { "x" } else { "" };
    Sample {
        metric: if point.metric.starts_with('#') { "m" } else { "" }.to_owned() + &name(point.metric),
        labels: point.labels.into_iter().map(|(key, value)| (name(key), name(value))).collect(),
        fields: point.fields.into_iter().map(|(key, value)| (name(key), value)).collect(),
        ..point
    }
}

#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b"\n", b"\n", b"\r\n", b"\nm n=1\n", b"\nm s=\"", b"m s=\"", b"\"\n", b"\",t=\"", b"\" 5\n", b"\"", b"\\", b"m", b",k=v",
    b" n=1", b"i", b",", b"=", b" ", b"\t", b"#", b"-", b"\xc3\xa9", b"\xc3", b"\xef\xbb\xbf",
];

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn points_come_back_as_written(points in prop::collection::vec(any_sample().prop_map(writable), 1..3)) {
        let mut points = points;
        let mut input = String::new();
        for point in &mut points {
            point.position += input.matches('\n').count() as u32;
            input += &write(point);
        }
        let outcome = Outcome::of(LineParser::new(input.as_bytes(), Some(Unit::Nanoseconds)));
        prop_assert_eq!(outcome, Outcome { points, refusals: Vec::new() });
    }

    #[test]
    fn quick_numbers_agree_with_std(float in r"-?[0-9]{1,12}\.?[0-9]{0,12}", count in "[0-9]{0,10}[0-9/:é][0-9]{0,10}") {
        prop_assert_eq!(&parse(format!("m v={float}")).only().fields["v"], &Value::Float(float.parse().unwrap()));
        let expected = count.parse::<i64>().ok();
        prop_assert_eq!(number::quick_count(count.as_bytes()), expected.filter(|_| count.len() < 20));
        let integer = parse(format!("m v={count}i")).points.pop().map(|point| point.fields["v"].clone());
        prop_assert_eq!(integer, expected.map(Value::Int));
    }

    #[test]
    fn any_input_gets_sound_verdicts(input in prop_oneof![jumble(PIECES, 40), any::<Vec<u8>>()]) {
        parse(input).assert_sound();
    }

    #[test]
    fn a_stream_reads_the_same_however_it_is_cut(input in jumble(PIECES, 40), step in prop_oneof![Just(1), 2..40_usize]) {
        let mut outcome = Outcome::default();
        let mut done = 0;
        let mut read = |from: usize, to: usize| {
            let part = parse(&input[from..to]);
            let lines = memchr_iter(b'\n', &input[..from]).count() as u32;
            outcome.points.extend(part.points.into_iter().map(|p| Sample { position: p.position + lines, ..p }));
            outcome.refusals.extend(part.refusals.into_iter().map(|r| Refusal { position: r.position + lines, ..r }));
        };
        for arrived in (0..=input.len()).step_by(step) {
            let whole = done + complete_prefix(&input[done..arrived]);
            read(done, whole);
            done = whole;
        }
        read(done, input.len());
        prop_assert_eq!(outcome, parse(&input));
    }
}
