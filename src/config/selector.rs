//! A selector as a setting, or as part of a record in the store.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use super::values::serde_as_text;
use crate::model::{Selector, Series};
use crate::promql::SeriesSelector;

/// What starts a list of series. No selector of PromQL starts so.
const LIST_START: char = '=';

/// Such as `cpu{host=~"web.*"}`. Two are equal if they are spelled alike.
///
/// It may also be a list of series' texts, such as `=cpu,host=a disk`, which selects no series with further labels.
#[derive(Clone, Debug)]
pub struct SelectorText(Arc<(String, Parsed)>);

#[derive(Debug)]
enum Parsed {
    Matchers(SeriesSelector),
    /// The texts, and a selector with their metric if they have only one.
    List(BTreeSet<String>, Selector),
}

serde_as_text!(SelectorText);

impl SelectorText {
    pub fn exactly<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let texts = BTreeSet::from_iter(texts.into_iter().map(String::from));
        let mut metrics = BTreeSet::from_iter(texts.iter().map(|text| Series::split(text).0));
        let metric = metrics.pop_first().filter(|_| metrics.is_empty()).map(|metric| Series::unescape(metric).into());
        let spelled = format!("{LIST_START}{}", Vec::from_iter(texts.iter().map(String::as_str)).join(" "));
        Self(Arc::new((spelled, Parsed::List(texts, Selector { metric, matchers: Vec::new() }))))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.0.1, Parsed::List(..))
    }

    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    /// It selects these series, and more if the metric is given by a pattern or the series by a list.
    pub fn at_least(&self) -> &Selector {
        match &self.0.1 {
            Parsed::Matchers(selector) => &selector.series,
            Parsed::List(_, selector) => selector,
        }
    }

    /// Whether it selects the series with this text.
    pub fn selects(&self, text: &str) -> bool {
        match &self.0.1 {
            Parsed::Matchers(selector) => {
                selector.selects_metric(&Series::unescape(Series::split(text).0))
                    && selector.series.matchers.iter().all(|matcher| matcher.accepts(&matcher.value_in(text)))
            }
            Parsed::List(texts, _) => texts.contains(text),
        }
    }
}

impl FromStr for SelectorText {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(list) = text.strip_prefix(LIST_START) {
            return Ok(Self::exactly(list.split(' ')));
        }
        let selector = text.parse().map_err(|error| format!("it is not a selector: {error}"))?;
        Ok(Self(Arc::new((text.trim().into(), Parsed::Matchers(selector)))))
    }
}

impl Display for SelectorText {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl PartialEq for SelectorText {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}
