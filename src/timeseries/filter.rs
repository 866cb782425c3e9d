//! Selects keys by their labels: `room=a`, `room!=a`, `room=`, `room!=`, `room=(a,b)` and `room!=(a,b)`.

use super::error::Error;

/// A key must meet every condition.
#[derive(Clone, Debug)]
pub struct Filter(Vec<Condition>);

#[derive(Clone, Debug)]
struct Condition {
    label: String,
    /// Sorted. An empty value stands for a missing label.
    values: Vec<String>,
    is_negated: bool,
}

impl Filter {
    pub fn parse<'a>(texts: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, Error> {
        let parse = |text| Condition::parse(str::from_utf8(text).ok()?);
        let conditions: Option<_> = texts.into_iter().map(parse).collect();
        let filter = Self(conditions.ok_or(Error::Invalid("failed parsing labels"))?);
        if filter.required().next().is_none() {
            return Err(Error::Invalid("please provide at least one matcher"));
        }
        Ok(filter)
    }

    /// The labels that a selected key must have, each with the values that it may have.
    pub fn required(&self) -> impl Iterator<Item = (&str, &[String])> {
        let required = self.0.iter().filter(|condition| !condition.is_negated && condition.values != [""]);
        required.map(|condition| (&*condition.label, &*condition.values))
    }

    /// `value_of` gives the value of a key's label, if the key has that label.
    pub fn selects<V: AsRef<str>>(&self, value_of: impl Fn(&str) -> Option<V>) -> bool {
        self.0.iter().all(|Condition { label, values, is_negated }| {
            let value = value_of(label);
            let value = value.as_ref().map_or("", V::as_ref);
            values.binary_search_by(|listed| listed.as_str().cmp(value)).is_ok() != *is_negated
        })
    }
}

impl Condition {
    fn parse(text: &str) -> Option<Self> {
        let (label, value) = text.split_once('=')?;
        let (label, is_negated) = label.strip_suffix('!').map_or((label, false), |label| (label, true));
        let mut values = match value.strip_prefix('(') {
            Some(list) => Vec::from_iter(list.strip_suffix(')')?.split(',').map(unquote)),
            None => vec![unquote(value)],
        };
        values.sort();
        let has_empty_item = value.starts_with('(') && values[0].is_empty();
        (!label.is_empty() && !has_empty_item).then(|| Self { label: label.into(), values, is_negated })
    }
}

fn unquote(value: &str) -> String {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value).into()
}
