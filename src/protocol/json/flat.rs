//! A device's own object, such as `{"device":"a1","temp":21.5,"battery":{"volts":2.9}}`. The URL names its metric and
//! says which members are labels.

use serde_json::value::RawValue;

use super::sample::{Member, Members, SampleError};
use crate::model::time::{self, Unit};
use crate::model::{Batch, Invalid, Label, Refusal, SAMPLE_FIELD, excerpt, limits};

/// The names that the time may have. If a sample has both, the second is a field.
const TIME_NAMES: [&str; 2] = ["timestamp", "time"];
const MAX_LEAVES: usize = limits::FIELDS + limits::LABELS + 1;

/// What a flat object does not say about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct FlatSchema {
    metric: String,
    labels: Vec<String>,
}

/// A value that is neither an object nor an array, and the names that lead to it, joined by `_`.
struct Leaf<'a> {
    name: String,
    raw: &'a str,
}

impl FlatSchema {
    /// Each of `labels` is one member's name, or several with commas between them.
    pub fn new(metric: &str, labels: &[String]) -> Result<Self, Invalid> {
        match metric.len() {
            0 => return Err(Invalid::EmptyName("metric")),
            1..=limits::NAME_BYTES => {}
            _ => return Err(Invalid::LongName("metric")),
        }
        let names = labels.iter().flat_map(|list| list.split(',')).map(str::trim);
        let labels = Vec::from_iter(names.filter(|name| !name.is_empty()).map(String::from));
        if labels.len() > limits::LABELS {
            return Err(Invalid::ManyLabels);
        }
        Ok(Self { metric: metric.into(), labels })
    }

    /// Adds the object that has these members to `batch`.
    pub(super) fn add(
        &self,
        members: &Members,
        precision: Option<Unit>,
        batch: &mut Batch,
        position: u32,
    ) -> Result<(), Refusal> {
        self.read(members, precision, batch, position).map_err(|error| error.at(position))
    }

    fn read(
        &self,
        members: &Members,
        precision: Option<Unit>,
        batch: &mut Batch,
        position: u32,
    ) -> Result<(), SampleError> {
        let leaves = flatten(members)?;
        let is_label = |leaf: &Leaf| self.labels.contains(&leaf.name);
        let is_present = |name: &&str| leaves.iter().any(|leaf| leaf.name == *name && !is_label(leaf));
        let time_name = TIME_NAMES.into_iter().find(is_present);

        let mut draft = batch.draft();
        let mut labels = Vec::<Label>::new();
        let mut time = None;
        for leaf in &leaves {
            let member = |kind| Member { kind, name: &leaf.name, raw: leaf.raw };
            if is_label(leaf) {
                labels.push((leaf.name.as_str().into(), member("label").text()?));
            } else if Some(leaf.name.as_str()) == time_name {
                time = Some(time::parse(&member("key").text()?, precision)?);
            } else if leaf.name == SAMPLE_FIELD {
                draft.field(&leaf.name, &member("field").value_or_quoted_number()?)?;
            } else {
                draft.field(&leaf.name, &member("field").value()?)?;
            }
        }
        labels.retain(|(_, value)| !value.is_empty());
        draft.series(&self.metric, &mut labels)?;
        Ok(draft.finish(time, position)?)
    }
}

/// The leaves of an object that are not null, sorted by name.
fn flatten<'a>(members: &Members<'a>) -> Result<Vec<Leaf<'a>>, SampleError> {
    let mut leaves = Vec::new();
    for (name, raw) in &members.0 {
        gather(name.to_string(), raw, &mut leaves)?;
    }
    leaves.sort_by(|a, b| a.name.cmp(&b.name));
    leaves.dedup_by(|a, b| a.name == b.name && a.raw == b.raw);
    match leaves.windows(2).find(|pair| pair[0].name == pair[1].name) {
        Some(pair) => Err(SampleError::SameName(excerpt(&pair[0].name))),
        None => Ok(leaves),
    }
}

/// The recursion ends, because a sample's depth has been checked against [`limits::JSON_DEPTH`].
fn gather<'a>(name: String, raw: &'a str, leaves: &mut Vec<Leaf<'a>>) -> Result<(), SampleError> {
    if name.len() > limits::NAME_BYTES {
        return Err(Invalid::LongName("field").into());
    }
    let member = Member { kind: "key", name: &name, raw };
    if raw.starts_with('{') && member.named_float().is_none() {
        for (inner, raw) in member.object()?.0 {
            gather(format!("{name}_{inner}"), raw, leaves)?;
        }
    } else if raw.starts_with('[') {
        let items: Vec<&RawValue> = member.decode('[', "is not an array")?;
        for (index, item) in items.into_iter().enumerate() {
            gather(format!("{name}_{index}"), item.get(), leaves)?;
        }
    } else if leaves.len() == MAX_LEAVES {
        return Err(Invalid::ManyFields.into());
    } else if !member.is_null() {
        leaves.push(Leaf { name, raw });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Reason, Value};
    use crate::protocol::json::JsonParser;
    use crate::protocol::testing::{Outcome, labels, mutated};
    use crate::testing::seeded;

    const READING: &str = r#"{"id":7,"at":{"room":"attic"},"time":"1970-01-01T00:00:05Z","zip":"01067","value":"2.5",
        "battery":{"volts":3.0,"low":false,"age":null},"amps":[1,{"float":"NaN"}],"name":"n"}"#;

    fn parse(body: impl AsRef<[u8]>) -> Outcome {
        let schema = FlatSchema::new("m", &["id, at_room".into(), "absent".into()]).unwrap();
        Outcome::of(JsonParser::new(body.as_ref(), None).with_flat_schema(Some(&schema)))
    }

    #[test]
    fn members_become_labels_a_time_and_fields() {
        let point = parse(READING).only();
        assert_eq!((&*point.metric, point.time), ("m", Some(5 * time::SECOND)));
        assert_eq!(point.labels, labels(&[("at_room", "attic"), ("id", "7")]));
        let expected = [
            ("amps_0", Value::Int(1)),
            ("amps_1", Value::Float(f64::NAN)),
            ("battery_low", Value::Bool(false)),
            ("battery_volts", Value::Float(3.0)),
            ("name", Value::Str("n".into())),
            ("value", Value::Float(2.5)),
            ("zip", Value::Str("01067".into())),
        ];
        assert_eq!(point.fields, expected.map(|(name, value)| (name.to_owned(), value)).into());

        let point = parse(r#"{"time":12,"timestamp":5}"#).only();
        assert_eq!((point.time, &point.fields["time"]), (Some(5 * time::SECOND), &Value::Int(12)));
    }

    #[test]
    fn a_bad_object_costs_only_itself() {
        let long_array = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(MAX_LEAVES));
        for (bad, reason, cause) in [
            (r#"{"a_b":1,"a":{"b":2}}"#, Reason::Malformed, "\"a_b\""),
            (r#"{"id":1,"a":null}"#, Reason::Malformed, "no field"),
            (r#"{"time":"noon","a":1}"#, Reason::Malformed, "noon"),
            (&long_array, Reason::Limit, "more fields"),
        ] {
            let outcome = parse(format!("{{\"a\":1}}\n{bad}\n{{\"a\":1}}"));
            assert_eq!(outcome.outline(), "1m 2! 3m");
            let refusal = &outcome.refusals[0];
            assert!(refusal.reason == reason && refusal.cause.contains(cause), "{refusal:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_damage_is_survived(body in mutated(vec![READING.into()])) {
            parse(body).assert_sound();
        }
    }
}
