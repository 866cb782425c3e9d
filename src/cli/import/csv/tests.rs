use clap::Parser;
use proptest::prelude::*;

use super::*;
use crate::cli::import::tests::{Imported, import_text};
use crate::cli::import::{Format, ReadOptions};
use crate::model::Value;
use crate::model::time::SECOND;
use crate::protocol::testing::{assert_linear, jumble, labels, mutated};
use crate::testing::seeded;

const CLEAN: &str =
    "time,site,temp,lit\n2024-06-13T14:30:00Z,north,1234.5,true\n2024-06-01T00:00:00Z,south,-18,false\n";

fn with(flags: &str, text: impl AsRef<[u8]>) -> Imported {
    with_only(&format!("--metric m {flags}"), text)
}

fn with_only(flags: &str, text: impl AsRef<[u8]>) -> Imported {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        csv: Options,
    }
    let csv = Flags::parse_from(["test"].into_iter().chain(flags.split_whitespace())).csv;
    import_text(
        text.as_ref(),
        &ReadOptions { extra_label: Vec::new(), format: Some(Format::Csv), precision: None, csv },
    )
}

fn read(text: impl AsRef<[u8]>) -> Imported {
    with("--timezone UTC", text)
}

#[track_caller]
fn assert_stops(flags: &str, text: &str, causes: &[&str]) {
    let Imported { points, summary } = with(flags, text);
    let stopped = summary.stopped.unwrap_or_default();
    assert!(points.is_empty() && causes.iter().all(|cause| stopped.contains(cause)), "{stopped:?} {points:?}");
}

#[test]
fn text_is_a_label_and_a_number_a_float_field() {
    let points = read(CLEAN).clean();
    assert_eq!(points[0].labels, labels(&[("site", "north")]));
    assert_eq!(points[0].time, Some(1_718_289_000 * SECOND));
    assert_eq!(Vec::from_iter(points[1].fields.values()), [&Value::Bool(false), &Value::Float(-18.0)]);
}

#[test]
fn files_as_people_save_them_read_as_the_clean_one() {
    for text in [
        "time;site;temp;lit\r\n13.06.2024 14:30;north;1.234,5;TRUE\r\n01.06.2024 00:00;south;-18;FALSE\r\n;;;\r\n",
        "Boiler log,,,\nDate:,12 June,,\n\nTime,site,temp,lit,\n6/13/2024 2:30 PM,north,\"1,234.50\",True,\n,,\n6/1/24,south,(18),False",
        "time,site,temp,lit\r1718289000,\"north\n\",1234.5,true\r20240601,south,-18,false\r",
        "sep=|\n time | site | temp | lit\n# note\n1718289000000 | \"north\" | 1 234,5 | true\n20240601|south|\u{2212}18,0|false\n",
        "Date\tTime\tsite\ttemp\tlit\r13/06/2024\t14:30:00\tnorth\t1.2345E+03\ttrue\r01/06/2024\t0:00\tsouth\t'-18\tfalse\r",
        ",Date/Time (UTC),site,temp,lit\n0,\"Thu, June 13th, 2024 16:30 +02:00\",north,$1'234.5,true\n\
         ,Date/Time (UTC),site,temp,lit\n1,1-Jun-24 12:00 a.m.,=\"south\",-18%,false",
        "ts,site,temp,lit,spare\n45456.60416667,north,1234.5,true,N/A\n2024/06/01 00:00:00.000 UTC,south,-18,false",
    ] {
        assert_eq!(read(text).clean(), read(CLEAN).clean(), "{text}");
    }
}

#[test]
fn what_is_ambiguous_names_its_flag_and_the_flag_decides_it() {
    let check = |text: &str, causes: &[&str], flags: &str, same_as: &str| {
        assert_stops("--timezone UTC", text, causes);
        assert_eq!(with(&format!("--timezone UTC {flags}"), text).clean(), read(same_as).clean());
    };
    check("time;v\n5;7\n6;1.234", &["line 3", "1.234", "--decimal"], "--decimal comma", "time,v\n5,7\n6,1234");
    check("time,v\n5,\"1,234\"", &["--decimal"], "--decimal point", "time,v\n5,1234");
    check("time,v\n01/02/2024,1", &["01/02/2024", "--date-order"], "--date-order mdy", "time,v\n2024-01-02,1");
    check("time,v\n24-06-13,1", &["--date-order"], "--date-order ymd", "time,v\n2024-06-13,1");
    check("when,v\n5,1", &["--time-column"], "--time-column When", "time,v\n5,1");
    check("time:v\n5:1", &["--delimiter"], "--delimiter :", "time,v\n5,1");
}

#[test]
fn a_file_that_mixes_spellings_decides_nothing() {
    assert_stops("--timezone UTC", "time,v\n13/01/2024,1\n01/13/2024,1\n01/02/2024,1", &["line 4", "--date-order"]);
    assert_stops("", "time\tv\n1\t1,5\n2\t1.5\n3\t1.500", &["line 4", "--decimal"]);
}

#[test]
fn flags_choose_the_roles() {
    let text = "time,sensor,state,code,big\n5,1,on,007,18446744073709551615\n5,2,on,007,-9007199254740993";
    assert_stops("", text, &["lines 2 and 3", "\"sensor\"", "--label"]);
    let points = with("--label sensor --field state", text).clean();
    assert_eq!(points[1].labels, labels(&[("sensor", "2"), ("code", "007")]));
    assert_eq!(Vec::from_iter(points[0].fields.values()), [&Value::UInt(u64::MAX), &Value::Str("on".into())]);
    assert_eq!(points[1].fields["big"], Value::Int(-9_007_199_254_740_993));
    assert_stops("--label nope", text, &["--label \"nope\"", "sensor, state"]);
    assert_stops("--field time", text, &["another use"]);
    assert_stops("", "time,a,a\n5,1,2", &["two columns"]);
    assert_stops("", "time,state\n5,on", &["--field"]);
}

#[test]
fn a_zone_applies_only_to_times_without_one() {
    let read = with("--timezone -02:30", "time,v\n1970-01-01 00:00,1\n1970-01-01 00:00Z,1");
    assert_eq!(Vec::from_iter(read.clean().iter().map(|point| point.time)), [Some(9000 * SECOND), Some(0)]);
}

#[test]
fn a_bad_row_is_named_by_its_line_and_costs_only_itself() {
    for (row, cause) in [
        (&b"5,a,1O"[..], "\"1O\" in column \"v\" is not a number"),
        (b"5,a,1,5", "4 cells"),
        (b"Total,,3", "\"Total\" is neither"),
        (b"1.71829E+12,a,1", "rounded"),
        (b"31/02/2024,a,1", "neither"),
        (b",a,1", "time is empty"),
        (b"5,caf\xe9,1", "UTF-8"),
    ] {
        for end in [&b"\n"[..], b"\r\n"] {
            let lines: [&[u8]; 7] = [b"time,site,v", b"", b"1,\"two", b"lines\",1", b"", row, b"9,z,1"];
            let Imported { points, summary } = read(lines.join(end));
            assert_eq!(Vec::from_iter(points.iter().map(|point| point.position)), [3, 7]);
            assert!(
                matches!(&summary.errors[..], [error] if error.line == 6 && error.cause.contains(cause)),
                "{summary:?}"
            );
        }
    }
}

#[test]
fn a_gap_is_counted_and_is_no_fault() {
    let imported = read("time,site,v\n1,a,1\n2,a,\n3,a,N/A\n4,a,4");
    assert_eq!(imported.summary.notes.last().unwrap(), "rows without a value were passed over: 2");
    assert_eq!(Vec::from_iter(imported.points.iter().map(|point| point.position)), [2, 5]);
    assert_eq!(imported.clean().len(), 2);
}

#[test]
fn an_open_quote_is_named_and_does_not_take_the_file_into_memory() {
    for rest in ["b\n3,1,c\n", "b"] {
        let errors = read(format!("time,v,site\n1,1,a\n2,1,\"{rest}")).summary.errors;
        assert!(errors[0].line == 3 && errors[0].cause.contains("never closed"), "{errors:?}");
    }
    assert_eq!(read("time,v,site\n1,1,\"a\n\"").clean().len(), 1);
    assert_stops("", &format!("time,v\n1,\"{}", "2,1\n".repeat(100_000)), &["line 2", "quote"]);
}

#[test]
fn rows_after_the_first_are_held_to_the_same_spelling() {
    let rows = String::from_iter((0..MAX_INFERENCE_ROWS).map(|second| format!("{second};1,5\n")));
    let Imported { points, summary } = read(format!("time;v;late\n{rows}5000;1.234;7\n5001;1.5"));
    assert_eq!(Vec::from_iter(points[MAX_INFERENCE_ROWS].fields.values()), [&Value::Float(7.0), &Value::Float(1234.0)]);
    assert!(summary.refused == 1 && summary.errors[0].cause.contains("decimal mark"), "{summary:?}");
}

/// Checks that a file gives the points of some line protocol, and is recognised as `form`. `{T}` in the lines is the
/// time of 2024-06-13T14:30:00Z.
#[track_caller]
fn assert_reads(flags: &str, text: &str, form: &str, lines: &str) {
    let imported = with_only(flags, text);
    assert_eq!(imported.summary.form, Some(form), "{:?}", imported.summary);
    let expected = import_text(lines.replace("{T}", "1718289000").as_bytes(), &ReadOptions::default());
    assert_eq!(imported.clean(), expected.clean(), "{text}");
}

const INFLUX_1: &str = r#"name,tags,time,heat,name
kiln,"site=no\ rth\,x\=y,unit=7",1718289000000000000,61.5,a
name,tags,time,heat,name
kiln,"city=Portland, OR,unit=",1718289000000000000,1e+21,b

name,time,site,rpm
fan,2024-06-13T14:30:00Z,west,1200
"#;

const FLUX: &str = "#group,false,false,false,false,true,true,false\r
#datatype,string,long,dateTime:RFC3339,string,string,string,string\r
#default,_result,,,,,,\r
,result,table,_time,_value,_field,_measurement,bay\r
,,0,2024-06-13T14:30:00Z, 007,note,depot,3\r
\r
#group,false,false,false,true,true,false,false,false\r
#datatype,string,long,dateTime:RFC3339,string,string,unsignedLong,boolean,string\r
#default,_result,,,,4,,,\r
,result,table,_time,_measurement,bay,crates,open,state\r
,,1,2024-06-13T14:30:00Z,depot,,18446744073709551615,true,full\r
";

const INFLUX_WRITE: &str = r#"#constant measurement,depot
#concat,dateTime:02/01/2006 15:04,${day} ${clock}
#timezone +0200
day|ignored,clock|ignored,bay|tag|1,"kg|double:,.","ok|boolean:ja:nein",wait|duration,n|long,raw|field
13/06/2024,16:30,,"1.234,5",ja,1m30s,12,7i
"#;

#[test]
fn influxdb_exports_keep_their_series_and_types() {
    let lines = r#"kiln,site=no\ rth\,x\=y,unit=7 heat=61.5,name="a" {T}
        kiln,city=Portland\,\ OR heat=1e21,name="b" {T}
        fan,site=west rpm=1200 {T}"#;
    assert_reads("", INFLUX_1, "InfluxDB 1.x CSV", lines);
    let lines = "depot,bay=3 note=\" 007\" {T}\ndepot,bay=4 crates=18446744073709551615u,open=true,state=\"full\" {T}";
    assert_reads("", FLUX, "annotated Flux CSV", lines);
    let lines = "depot,bay=1 kg=1234.5,ok=true,wait=90000000000i,n=12i,raw=7i {T}";
    assert_reads("", INFLUX_WRITE, "annotated CSV", lines);

    let two_results =
        ",result,table,_time,_value,_field,_measurement\n,min,0,1718289000,1,v,m\n,max,0,1718289000,2,v,m\n";
    assert_stops("", two_results, &["lines 2 and 3", "--label"]);
    assert_reads("--label result", two_results, "Flux CSV", "m,result=min v=1 {T}\nm,result=max v=2 {T}");
    assert_stops("", ",result,table,_stop,_value\n,_result,0,5,1", &["--time-column"]);
    let failed = with_only("", format!("{FLUX}\n#datatype,string,string\n,error,reference\n,out of memory,\n"));
    assert!(failed.summary.stopped.unwrap().contains("out of memory"));
}

#[test]
fn each_entity_of_home_assistant_is_a_metric() {
    let rows = ["sensor.a,18.5", "sensor.a,unknown", "switch.b,on", "climate.c,off", "sensor.ip,192.168.100.200"];
    let text = format!(
        "entity_id,state,last_changed\n{}",
        rows.map(|row| format!("{row},2024-06-13T14:30:00.000Z\n")).concat()
    );
    let lines = "sensor.a value=18.5 {T}\nswitch.b value=true {T}\nclimate.c state=\"off\" {T}\n\
                 sensor.ip state=\"192.168.100.200\" {T}";
    assert_reads("", &text, "Home Assistant history", lines);
}

#[test]
fn a_column_is_stored_in_one_unit() {
    let column = |cells: &[&str]| {
        let rows = cells.iter().zip(1..).map(|(cell, second)| format!("{second},{cell}\n"));
        format!("Time,v\n{}", String::from_iter(rows))
    };
    let check = |flags: &str, cells: &[&str], numbers: &[&str]| {
        assert_eq!(with(flags, column(cells)).clean(), read(column(numbers)).clean(), "{cells:?}");
    };
    check("", &["0 s", "750 ms", "1.2e3ms"], &["0", "750", "1200"]);
    check("", &["3 widgets", "-4 widgets"], &["3", "-4"]);
    check("", &["1.10 K", "950", "2 Mil"], &["1100", "950", "2000000"]);
    check("", &["950 req/s", "1.2K req/s"], &["950", "1200"]);
    check("--unit ms", &["750 ms", "1.1 s", "2 mins"], &["750", "1100", "120000"]);
    check("--unit ms --unit MiB", &["1.5 GiB", "512 KiB"], &["1536", "0.5"]);
    check("--unit kelvin", &["293 K"], &["293"]);
    assert_stops("", &column(&["750 ms", "1.50 s"]), &["line 3", "\"1.50 s\"", "--unit ms"]);
    assert_stops("", &column(&["1 day 02:00:00"]), &["durations", "--field"]);
    assert_stops("", &column(&["293 K"]), &["--unit count", "--unit kelvin"]);
    assert_stops("", &column(&["20 °C", "70 °F"]), &["cannot be converted"]);
    assert_eq!(read(column(&["750", "1.5 s"])).summary.refused, 1);
    assert_eq!(read("time,room,v\n1,3A,1\n2,2 north,1").clean()[0].labels, labels(&[("room", "3A")]));
}

#[test]
fn a_time_may_be_spread_over_columns() {
    let check = |flags: &str, names: &str, cells: &str| {
        let flags = format!("--metric m --timezone UTC {flags}");
        assert_reads(&flags, &format!("{names},v\n{cells},1"), "CSV", "m v=1 {T}");
    };
    check("", "Date,Hour,Minute", "2024-06-13 00:00:00,14.0,30");
    check("", "Date,Time", "20240613,1430");
    check("", "Date,Time,AM/PM", "6/13/2024,2:30,PM");
    check("", "YY,MM,DD,hh,mm,ss", "24,6,13,14,30,0");
    check("", "Year,Month,Date,Time", "2024,June,13,14:30");
    check("", "Date,Hour", "2024-06-13,14:30-14:45");
    check("", "Date,Time", "2024-06-13,09:30-05:00");
    check("", "Date,Time,Second,Millisecond,Timezone", "2024-06-13,16:30,0,0,+02:00");
    check("", "year,doy,hhmm", "2024,165,1430");
    check("--time-column Date", "Date,Hour", "2024-06-13,14:30");
    check("--first-hour 1", "Date,Hour,Min", "2024-06-13,15,30");

    let time_of = |flags: &str, text: &str| with(&format!("--timezone UTC {flags}"), text).clean()[0].time;
    assert_stops("--timezone UTC", "Date,Hour,v\n1970-01-01,1,1\n1970-01-01,24,1", &["line 3", "--first-hour"]);
    assert_eq!(time_of("--first-hour 0", "Date,Hour,v\n1970-01-01,24,1"), Some(86_400 * SECOND));
    assert_eq!(time_of("", "Date,Hour,min,max\n1970-01-01,1,5,9"), Some(3600 * SECOND));
    assert_eq!(time_of("--field Hour", "Date,Hour,v\n1970-01-01,1,1"), Some(0));
    assert_eq!(time_of("", "Date,offset\n1970-01-01,-1200"), Some(0));
    assert_stops("", "Month,Day,v\n6,13,1", &["needs a year"]);
}

#[test]
fn cost_is_linear() {
    for unit in [&b"1"[..], b" 1:00", b",", b"\"", b"\n"] {
        assert_linear(b"time,v\n", unit, |text| drop(read(text)));
    }
    assert_linear(b"", b"name,time,a\nm,1,1\nname,time,b\nm,1,1\n", |text| drop(read(text)));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn floats_are_exact_with_either_mark(value in prop::num::f64::NORMAL, comma: bool) {
        let (flag, mark) = if comma { ("--decimal comma", ",") } else { ("--decimal point", ".") };
        let text = format!("time;v\n5;{}", format!("{value:?}").replace('.', mark));
        prop_assert_eq!(&with(flag, text).clean()[0].fields["v"], &Value::Float(value));
    }

    #[test]
    fn a_date_is_read_rightly_or_not_at_all(
        seconds in 1_000_000_000..3_000_000_000_i64,
        pattern in prop::sample::select(&[
            "%F %T", "%d/%m/%Y %T", "%-m/%-d/%y %-I:%M:%S %p", "%d.%m.%y %T", "%d-%m-%y %T", "%y-%m-%d %T", "%B %-d %Y %T",
            "%a %d %b %Y %T GMT", "%Y%m%d%H%M%S", "%s",
        ][..]),
    ) {
        let spelled = jiff::Timestamp::from_second(seconds).unwrap().strftime(pattern);
        let Imported { points, summary } = read(format!("time,v\n{spelled},1"));
        match summary.stopped {
            Some(cause) => prop_assert!(cause.contains("--date-order") && pattern.contains('m')),
            None => prop_assert_eq!(points[0].time, Some(seconds * SECOND)),
        }
    }

    #[test]
    fn any_input_is_survived(
        text in prop_oneof![
            mutated([CLEAN, INFLUX_1, FLUX, INFLUX_WRITE, "Year,Month,Day,Hour,Min,v\n2024,6,13,14,30,1.5 kW"].map(Vec::from).into()),
            jumble(&[b"time", b",", b";", b"\n", b"\r", b"\"", b"1", b"/", b":", b".", b" ", b"e", b"\xc3\xa9", b"\xff"], 40),
        ],
    ) {
        let Imported { points, summary } = read(text);
        prop_assert!(points.len() == summary.accepted && summary.errors.iter().all(|error| !error.cause.contains(char::is_control)));
    }
}

#[test]
fn the_zone_and_the_time_of_day_are_found_however_they_are_given() {
    let clean = read("time,v\n2024-06-13T09:00:00Z,1").clean();
    for text in [
        "Time (UTC+01:00),v\n2024-06-13 10:00,1",
        "Time (GMT-1),v\n2024-06-13 08:00,1",
        "Time [Europe/Oslo],v\n2024-06-13 11:00,1",
        "Date,Time,UTC offset,v\n2024-06-13,04:00,-5,1",
        "Date,Time,Timezone,v\n2024-06-13,10:00,1,1",
        "Date (UTC),Start,End,v\n2024-06-13,09:00,09:30,1",
        "time_utc,v\n202406130900,1",
    ] {
        assert_eq!(with("", text).clean(), clean, "{text}");
    }
    assert_eq!(read("Year,DOY,HHMM,v\n2024,165,15,1").clean(), read("time,v\n2024-06-13 00:15,1").clean());
    assert_eq!(read("Date,Hour,Min,Maximum\n2024-06-13,9,5,7").clean()[0].time, clean[0].time);
}

#[test]
fn a_time_that_could_be_misread_stops_the_import() {
    assert_stops("", "Time (EST),v\n2024-06-13 10:00,1", &["--timezone"]);
    assert_stops("", "datetime,Timezone,v\n2024-06-13 10:00,PST,1", &["--timezone"]);
    assert_stops("--timezone UTC", "Date,Slot,v\n2024-06-13,10:00,1", &["Slot", "--time-column"]);
    assert_stops("--timezone UTC", "Date,Time,v\n2024-06-13,10.30,1", &["10:30"]);
    assert_stops("--timezone UTC", "Year,DOY,Hour,v\n2024,165,0,1\n2024,165,0.5,1", &["Hour", "colon"]);
    assert_stops("--timezone UTC", "Date,Hour,Min,Avg\n2024-06-13,10,5,6", &["minimum"]);
}

#[test]
fn formatted_values_become_neither_labels_nor_other_numbers() {
    let panel = |cells: &[&str]| {
        let row = |(second, cell): (usize, &&str)| format!("\n2024-06-13 10:00:0{second},1,{cell}");
        String::from(r#""Time","cpu","v""#) + &String::from_iter(cells.iter().enumerate().map(row))
    };
    for cell in ["00:01:05", "12kr", "R$12", "0x1F"] {
        assert_stops("--timezone UTC", &panel(&[cell]), &["unformatted"]);
    }
    assert_stops("--timezone UTC", &panel(&["0", "293 K"]), &["--unit"]);
    assert_eq!(read(panel(&["1", "-∞"])).clean()[1].fields["v"], Value::Float(f64::NEG_INFINITY));
    let flux = with_only("", "_time,_measurement,_field,_value\n2024-06-13T10:00:00Z,m,v,(18)").clean();
    assert_eq!(flux[0].fields["v"], Value::Str("(18)".into()));
}
