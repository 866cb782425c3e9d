//! A selector as a setting, or as part of a record in the store.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use super::values::serde_as_text;
use crate::model::{Selector, Series};
use crate::promql::SeriesSelector;

/// Such as `cpu{host=~"web.*"}`. Two are equal if they are spelled alike.
#[derive(Clone, Debug)]
pub struct SelectorText(Arc<(String, SeriesSelector)>);

serde_as_text!(SelectorText);

impl SelectorText {
    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    /// It selects these series, and more if the metric is given by a pattern.
    pub fn at_least(&self) -> &Selector {
        &self.0.1.series
    }

    /// Whether it selects the series with this text.
    pub fn selects(&self, text: &str) -> bool {
        let (_, selector) = &*self.0;
        selector.selects_metric(&Series::unescape(Series::split(text).0))
            && selector.series.matchers.iter().all(|matcher| matcher.accepts(&matcher.value_in(text)))
    }
}

impl FromStr for SelectorText {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let selector = text.parse().map_err(|error| format!("it is not a selector: {error}"))?;
        Ok(Self(Arc::new((text.trim().into(), selector))))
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
