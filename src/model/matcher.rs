//! Conditions on labels, with Prometheus's meaning: a missing label is empty, and a pattern matches the whole value.

use std::str::FromStr;

use regex::{Regex, RegexBuilder};

use super::{Series, excerpt};

const COMPILED_PATTERN_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchKind {
    Equal,
    NotEqual,
    Like,
    Unlike,
}

#[derive(Clone, Debug)]
pub struct Matcher {
    pub label: String,
    pub kind: MatchKind,
    pub value: String,
    pattern: Option<Regex>,
}

#[derive(Debug, thiserror::Error)]
pub enum MatcherError {
    #[error("{0} is not label=value, label!=value, label=~pattern or label!~pattern")]
    Form(String),
    #[error("{0} is not a usable pattern: {1}")]
    Pattern(String, String),
}

impl Matcher {
    pub fn new(label: &str, kind: MatchKind, value: &str) -> Result<Self, MatcherError> {
        let compile = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            builder.dot_matches_new_line(true).size_limit(COMPILED_PATTERN_BYTES);
            builder.build().map_err(|error| {
                // The lines before the last repeat the pattern as it came, control characters included.
                let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                MatcherError::Pattern(excerpt(value), cause)
            })
        };
        let pattern = match kind {
            MatchKind::Equal | MatchKind::NotEqual => None,
            // Compiled bare first, so that `a)|(b` cannot slip out of the anchors.
            MatchKind::Like | MatchKind::Unlike => {
                Some(compile(value).and_then(|_| compile(&format!("^(?:{value})$")))?)
            }
        };
        Ok(Self { label: label.to_owned(), kind, value: value.to_owned(), pattern })
    }

    pub fn accepts(&self, value: &str) -> bool {
        let hit = self.pattern.as_ref().map_or_else(|| self.value == value, |pattern| pattern.is_match(value));
        hit == matches!(self.kind, MatchKind::Equal | MatchKind::Like)
    }

    pub fn selects(&self, series: &Series) -> bool {
        let found = series.labels().find(|(name, _)| *name == self.label);
        self.accepts(found.as_ref().map_or("", |(_, value)| value))
    }
}

impl FromStr for Matcher {
    type Err = MatcherError;

    fn from_str(text: &str) -> Result<Self, MatcherError> {
        let operators =
            [("=~", MatchKind::Like), ("!~", MatchKind::Unlike), ("!=", MatchKind::NotEqual), ("=", MatchKind::Equal)];
        let first = operators
            .into_iter()
            .filter_map(|(operator, kind)| text.split_once(operator).map(|(label, value)| (label, kind, value)))
            .min_by_key(|(label, ..)| label.len());
        match first {
            Some((label, kind, value)) if !label.is_empty() => Self::new(label, kind, value),
            _ => Err(MatcherError::Form(excerpt(text))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matchers_select_as_in_prometheus() {
        let series = Series::new("cpu", &mut [("host".into(), "web=1".into())]).unwrap();
        let check =
            |text: &str, expected| assert_eq!(text.parse::<Matcher>().unwrap().selects(&series), expected, "{text}");
        check("host=web=1", true);
        check("host!=web=1", false);
        check("host=~web", false);
        check("host=~db|web.*", true);
        check("host!~db.*", true);
        check("rack=", true);
        check("rack!=", false);
        check("rack!=a", true);
        for bad in ["host", "=a", "host=~(", "host=~a)|(b"] {
            assert!(bad.parse::<Matcher>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_bad_pattern_is_explained_in_one_line() {
        let error = "host=~\u{1b}\n(".parse::<Matcher>().unwrap_err();
        assert_eq!(error.to_string(), r#""\u{1b}\n(" is not a usable pattern: unclosed group"#);
    }
}
