//! StatsD and DogStatsD: `name:1|c|@0.5|#tag:value`. These are events to be added up, and not yet points.

mod tags;

use tags::Tags;

use super::text::{Line, Lines};
use crate::model::{Invalid, Reason, Refusal, Series, excerpt, time};

const INCOMPLETE: &str = "a line is name:value|type";
/// Each value of a line has its own copy of the series, so a long name with many values needs a limit.
const MAX_EXPANDED_BYTES: usize = 1 << 20;

/// What the sign of a gauge's value means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// As `Etsy`, but a minus is part of the level on a line with one of Datadog's extensions.
    Auto,
    /// The value is a change.
    Etsy,
    /// The sign is part of the level.
    Datadog,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event<'a> {
    pub series: Series,
    pub measure: Measure<'a>,
    /// How many events it stands for, if its sender samples them.
    pub weight: f64,
    /// Only counters and gauges may have one.
    pub time: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Measure<'a> {
    /// An amount to add to a counter.
    Count(f64),
    /// A gauge's new value.
    Level(f64),
    /// An amount to add to a gauge.
    Change(f64),
    /// A member of a set.
    Member(&'a str),
    /// Values of a timer, a histogram or a distribution.
    Timings(Vec<f64>),
}

/// A line gives an event for each of its `value|type`, or else one refusal.
pub fn events(datagram: &[u8], dialect: Dialect) -> impl Iterator<Item = Result<Event<'_>, Refusal>> {
    Lines::new(datagram).flat_map(move |line| {
        let read = line.and_then(|line| read(line, dialect).map_err(|refusal| line.quoted_in(refusal)));
        let refusal = read.as_ref().err().cloned();
        read.into_iter().flatten().map(Ok).chain(refusal.map(Err))
    })
}

fn read(Line { number, text }: Line<'_>, dialect: Dialect) -> Result<Vec<Event<'_>>, Refusal> {
    let malformed = |cause: String| Refusal::malformed(number, cause);
    if text.starts_with("_e{") || text.starts_with("_sc|") {
        return Err(Refusal::new(number, Reason::Unsupported, "events and service checks are not stored"));
    }
    let name_and_rest = text.split_once(':').filter(|(name, _)| !name.contains('|'));
    let (name, rest) = name_and_rest.ok_or_else(|| malformed(INCOMPLETE.into()))?;
    let mut options = Options::default();
    let metric = options.tags.take_from_name(name.trim_ascii());
    let readings = read_sections(rest, &mut options).map_err(malformed)?;

    let mut events = Vec::with_capacity(readings.len());
    let mut series_by_type = Vec::new();
    let mut expanded_bytes = 0;
    for Reading { values, kind, weight } in readings {
        let is_change = match dialect {
            Dialect::Datadog => false,
            Dialect::Auto if options.is_datadog => values.starts_with('+'),
            Dialect::Auto | Dialect::Etsy => values.starts_with(['+', '-']),
        };
        let (metric_type, measure) = read_measure(kind, values, is_change).map_err(malformed)?;
        let series = series_of(&metric, &options.tags, metric_type, &mut series_by_type);
        let series = series.map_err(|invalid| invalid.at(number))?;
        expanded_bytes += series.text().len();
        if expanded_bytes > MAX_EXPANDED_BYTES {
            let cause = format!("its values, each with the name and tags, are over {MAX_EXPANDED_BYTES} bytes");
            return Err(Refusal::new(number, Reason::Limit, cause));
        }
        let may_have_time = matches!(measure, Measure::Count(_) | Measure::Level(_));
        events.push(Event { series, measure, weight, time: options.time.filter(|_| may_have_time) });
    }
    Ok(events)
}

/// `made` has the line's series so far, so that its tags are sorted once for each type and not for each value.
fn series_of(
    metric: &str,
    tags: &Tags,
    metric_type: &'static str,
    made: &mut Vec<(&'static str, Series)>,
) -> Result<Series, Invalid> {
    if let Some((_, series)) = made.iter().find(|(made_for, _)| *made_for == metric_type) {
        return Ok(series.clone());
    }
    let series = Series::new(metric, &mut tags.clone().into_labels(metric_type))?;
    made.push((metric_type, series.clone()));
    Ok(series)
}

/// One `value|type|@rate` of a line.
struct Reading<'a> {
    values: &'a str,
    kind: &'a str,
    weight: f64,
}

/// What holds for all the readings of a line.
#[derive(Default)]
struct Options<'a> {
    tags: Tags<'a>,
    time: Option<i64>,
    /// Whether the line uses one of Datadog's extensions.
    is_datadog: bool,
}

/// Reads what follows a line's name. A colon after a type or a sample rate starts another reading, as in
/// `12|ms|@0.5:30|ms`. The error is the cause of a refusal.
fn read_sections<'a>(text: &'a str, options: &mut Options<'a>) -> Result<Vec<Reading<'a>>, String> {
    let mut readings = Vec::new();
    let mut sections = text.split('|').map(str::trim_ascii);
    let mut next_values = sections.next();
    while let Some(values) = next_values {
        let (kind, after_kind) = split_at_colon(sections.next().ok_or(INCOMPLETE)?);
        let mut reading = Reading { values, kind, weight: 1.0 };
        next_values = after_kind;
        while next_values.is_none()
            && let Some(section) = sections.next()
        {
            if let Some((rate, after_rate)) = section.strip_prefix('@').map(split_at_colon) {
                let rate = finite(rate).filter(|rate| (f64::EPSILON..=1.0).contains(rate));
                reading.weight = 1.0 / rate.ok_or("a sample rate is above 0 and at most 1")?;
                next_values = after_rate;
            } else if !section.is_empty() {
                read_extension(section, options)?;
            }
        }
        readings.push(reading);
    }
    Ok(readings)
}

/// A colon that nothing follows starts nothing.
fn split_at_colon(section: &str) -> (&str, Option<&str>) {
    let (before, after) = section.split_once(':').unwrap_or((section, ""));
    (before.trim_ascii(), (!after.is_empty()).then_some(after.trim_ascii()))
}

/// Reads a section that only DogStatsD has. The error is the cause of a refusal.
fn read_extension<'a>(section: &'a str, options: &mut Options<'a>) -> Result<(), String> {
    if let Some(list) = section.strip_prefix('#') {
        options.tags.add(list, ',', ':');
    } else if let Some(stamp) = section.strip_prefix('T') {
        options.time = Some(time::parse(stamp, None).map_err(|error| error.to_string())?);
    } else if !is_for_datadog_agent(section) {
        return Err(format!("{} is not a sample rate, tags or a timestamp", excerpt(section)));
    }
    options.is_datadog = true;
    Ok(())
}

/// A section that starts with a key, such as `c:` for a container, is meant for Datadog's own agent and is ignored.
fn is_for_datadog_agent(section: &str) -> bool {
    section.split_once(':').is_some_and(|(key, _)| key.bytes().all(|byte| byte.is_ascii_lowercase()))
}

/// The value of the line's `metric_type` label, and its measure. The error is the cause of a refusal.
fn read_measure<'a>(kind: &str, values: &'a str, is_change: bool) -> Result<(&'static str, Measure<'a>), String> {
    let number = |text| finite(text).ok_or_else(|| format!("value {} is not a number", excerpt(text)));
    let numbers = || values.split(':').map(number).collect::<Result<Vec<_>, _>>();
    Ok(match kind {
        "c" => ("counter", Measure::Count(numbers()?.iter().sum())),
        "g" if is_change => ("gauge", Measure::Change(numbers()?.iter().sum())),
        "g" => ("gauge", Measure::Level(numbers()?.pop().unwrap_or_default())),
        "s" => ("set", Measure::Member(values)),
        "ms" => ("timer", Measure::Timings(numbers()?)),
        "h" => ("histogram", Measure::Timings(numbers()?)),
        "d" => ("distribution", Measure::Timings(numbers()?)),
        other => return Err(format!("type {} is not one of c, g, s, ms, h, d", excerpt(other))),
    })
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::testing::{assert_linear, jumble};
    use crate::testing::seeded;

    fn event(line: &str) -> Event<'_> {
        events(line.as_bytes(), Dialect::Auto).next().unwrap().unwrap()
    }

    #[test]
    fn each_type_has_its_measure() {
        let check = |line, measure| assert_eq!(event(line).measure, measure, "{line}");
        check("m:-2|c", Measure::Count(-2.0));
        check("m:1:2|c\r\n", Measure::Count(3.0));
        check("m:1:5|g", Measure::Level(5.0));
        check("m:+5|g|#a:b", Measure::Change(5.0));
        check("m:-5|g|@1", Measure::Change(-5.0));
        check("m:-5|g|#a:b", Measure::Level(-5.0));
        check("m:-5|g|c:in-12|card:low", Measure::Level(-5.0));
        check("m:user:1|s", Measure::Member("user:1"));
        check("m:1.5:2e1|d", Measure::Timings(vec![1.5, 20.0]));
    }

    #[test]
    fn tags_rates_and_times_come_in_any_order() {
        let read = event("a.b,dc=eu:1|c|T1718150400|#url:x:1,canary,env:b,env:a,env:a,gone:,|@0.25");
        assert_eq!(read.series.text(), "a.b,canary=true,dc=eu,env=a%2Cb,metric_type=counter,url=x%3A1");
        assert_eq!((read.weight, read.time), (4.0, Some(1_718_150_400 * time::SECOND)));
    }

    #[test]
    fn a_line_with_several_values_is_several_lines() {
        let all = |lines: &'static str| Vec::from_iter(events(lines.as_bytes(), Dialect::Auto).map(Result::unwrap));
        assert_eq!(all("m:12|ms|@0.5:30|ms:1|c|@0.1"), all("m:12|ms|@0.5\nm:30|ms\nm:1|c|@0.1"));
        assert_eq!(all("m,a=b:0|g:-5|g:x|s:"), all("m,a=b:0|g\nm,a=b:-5|g\nm,a=b:x|s"));
        assert_eq!(all("m:1|c:2|c|#a:b|c:id"), all("m:1|c|#a:b\nm:2|c|#a:b"));
    }

    #[test]
    fn the_dialect_says_what_a_sign_means() {
        let measure = |line: &'static str, dialect| events(line.as_bytes(), dialect).next().unwrap().unwrap().measure;
        assert_eq!(measure("m:-5|g", Dialect::Datadog), Measure::Level(-5.0));
        assert_eq!(measure("m:+5|g", Dialect::Datadog), Measure::Level(5.0));
        assert_eq!(measure("m:-5|g|#a:b", Dialect::Etsy), Measure::Change(-5.0));
    }

    #[test]
    fn every_style_of_tags_gives_the_same_series() {
        for line in [
            "a.b,x=1,y=2:1|c",
            "a.b;y=2;x=1:1|c",
            "a.b#x=1,y=2:1|c",
            "a.b[x=1,y=2]:1|c",
            "a.[x=1, y=2]b:1|c",
            "[x=1]a.b[y=2]:1|c",
            "a.b[x=1];y=2;:1|c",
            "a.b;x=1:1|c|#y:2,dd.internal.entity_id:9f0c,dd.internal.card:low",
        ] {
            assert_eq!(event(line).series.text(), "a.b,metric_type=counter,x=1,y=2", "{line}");
        }
    }

    #[test]
    fn what_only_looks_like_tags_stays_where_it_is() {
        for name in ["disk[0].free", "c#.builds", "a;b", "open[x=1"] {
            assert_eq!(event(&format!("{name}:1|c")).series.metric(), name);
        }
        assert_eq!(event("a#b,x=1:1|c").series.text(), "a#b,metric_type=counter,x=1");
        assert_eq!(event("m,x=[a=1];b=2:1|c").series.text(), "m,metric_type=counter,x=[a%3D1];b%3D2");
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        for (line, cause) in [
            ("m 1", "name:value|type"),
            ("m:1", "name:value|type"),
            (":1|c", "name is empty"),
            ("m:|c", "not a number"),
            ("m:nan|g", "not a number"),
            ("m:1|x", "not one of"),
            ("m:1|c:2", "name:value|type"),
            ("m:1|c:x|ms", "not a number"),
            (&format!("{}:{}1|c", "m".repeat(1000), "1|c:".repeat(2000)), "each with the name"),
            ("m:1|c|@0", "sample rate"),
            ("m:1|c|0.5", "not a sample rate"),
            ("m:1|g|Tnoon", "noon"),
            ("_e{1,1}:a|b", "not stored"),
            ("_sc|db|0", "not stored"),
        ] {
            let datagram = format!("a:1|c\n{line}\nz:1|c");
            let read = Vec::from_iter(events(datagram.as_bytes(), Dialect::Auto));
            assert!(matches!(&read[..], [Ok(_), Err(refusal), Ok(_)] if refusal.cause.contains(cause)), "{read:?}");
        }
    }

    #[test]
    fn cost_is_linear() {
        for unit in [&b"|#a"[..], b",a", b"|", b"|@1:1|c", b"\nm:1|c"] {
            assert_linear(b"m:1|c|#a", unit, |input| events(input, Dialect::Auto).for_each(drop));
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn what_is_written_is_read(
            name in "[a-z][a-z.=% é]{0,6}[a-z]",
            tags in prop::collection::btree_map("[a-c]{1,2}", "[a:=潮]{1,3}", 0..4),
            value in prop::num::f64::NORMAL,
        ) {
            let spelled: String = tags.iter().map(|(name, value)| format!("{name}:{value},")).collect();
            let line = format!("{name}:{value:e}|ms|#{spelled}");
            let Event { series, measure, .. } = event(&line);
            prop_assert_eq!((series.metric().into_owned(), measure), (name, Measure::Timings(vec![value])));
            let found = series.labels().filter(|(name, _)| name != tags::TYPE_LABEL);
            prop_assert!(found.map(|(name, value)| (name.into_owned(), value.into_owned())).eq(tags));
        }

        #[test]
        fn any_input_is_survived(input in jumble(&[b"m", b":", b"1", b"|", b"c", b"g", b"@", b"#", b",", b";", b"[", b"]", b"=", b"T", b"\n", b"\xff"], 20)) {
            prop_assert!(events(&input, Dialect::Auto).flatten().all(|event| event.weight >= 1.0 && event.weight.is_finite()));
        }
    }
}
