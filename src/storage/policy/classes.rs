//! Divides series into classes by the retention rules, and gives each class its own policy.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64;

use super::{Former, Policy};
use crate::codec::segment::Class;
use crate::config::{RetentionRule, Tiers};
use crate::storage::retention::Retention;

impl Policy {
    pub fn rules(&self) -> &[RetentionRule] {
        &self.retention.rules
    }

    /// Whether any rule applies to new or stored buckets.
    pub fn has_rules(&self) -> bool {
        self.in_force_for(i64::MIN).any(|retention| !retention.rules.is_empty())
    }

    /// `None` if there are no rules.
    pub fn class_of(&self, series: &str) -> Option<Class> {
        let matches = self.with_rules().map(|retention| retention.rule_of(series)).collect();
        Some(Class { rules: self.hash_of_rules()?, matches })
    }

    /// A class that is current, and kept as long as any series is. `None` if there are no rules.
    pub fn class_of_all(&self) -> Option<Class> {
        Some(Class { rules: self.hash_of_rules()?, matches: Vec::new() })
    }

    /// Whether a segment of this class was split by the rules as they are now.
    pub fn is_current(&self, class: Option<&Class>) -> bool {
        class.map(|class| class.rules) == self.hash_of_rules()
    }

    /// The policy with this class's rule as its default. A class of other rules gets the whole policy, and so the longest retention.
    pub fn of_class(&self, class: Option<&Class>) -> Cow<'_, Self> {
        let Some(class) = class.filter(|&class| !class.matches.is_empty() && self.is_current(Some(class))) else {
            return Cow::Borrowed(self);
        };
        let narrow = |retention: &Retention| {
            let list = self.with_rules().position(|other| other.selectors().eq(retention.selectors()));
            retention.under_rule(list.and_then(|list| *class.matches.get(list)?))
        };
        let former =
            self.former.iter().map(|former| Former { until: former.until, retention: narrow(&former.retention) });
        Cow::Owned(Self { retention: narrow(&self.retention), former: former.collect(), ..self.clone() })
    }

    /// The policy for the series with this text.
    pub fn of_series(&self, series: &str) -> Cow<'_, Self> {
        if self.has_rules() { self.of_class(self.class_of(series).as_ref()) } else { Cow::Borrowed(self) }
    }

    /// One retention for each distinct list of selectors.
    fn with_rules(&self) -> impl Iterator<Item = &Retention> {
        let all = || self.in_force_for(i64::MIN).enumerate();
        let is_first = move |&(index, retention): &(usize, &Retention)| {
            !retention.rules.is_empty()
                && !all().take(index).any(|(_, other)| other.selectors().eq(retention.selectors()))
        };
        all().filter(is_first).map(|(_, retention)| retention)
    }

    fn hash_of_rules(&self) -> Option<u32> {
        let lists = Vec::from_iter(self.with_rules().map(|retention| Vec::from_iter(retention.selectors())));
        let steps_of = |tiers: &Tiers| Vec::from_iter(tiers.all().iter().map(|tier| tier.step));
        // A class that gains a tier must be rolled up anew, as after a change of selectors.
        let steps = Vec::from_iter(self.rules().iter().map(|rule| rule.rollups.as_ref().map(steps_of)));
        let text = || serde_json::json!([lists, steps, steps_of(self.tiers())]).to_string();
        (!lists.is_empty()).then(|| xxh3_64(text().as_bytes()) as u32)
    }
}
