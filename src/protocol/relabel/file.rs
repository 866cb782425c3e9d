//! Reads rules from YAML, with Prometheus's defaults and its checks.

use std::num::NonZeroU64;

use serde::{Deserialize, Deserializer};

use super::rule::{Action, Rule, Template};
use crate::model::{Pattern, PatternError, excerpt};

const DEFAULT_SEPARATOR: &str = ";";
const DEFAULT_REGEX: &str = "(.*)";
const DEFAULT_REPLACEMENT: &str = "$1";

#[derive(Debug, thiserror::Error)]
pub enum RulesError {
    #[error("it is not a YAML list of rules, such as goes under metric_relabel_configs: {0}")]
    Yaml(#[from] yaml_serde::Error),
    #[error("rule {0}: {1}")]
    Rule(usize, RuleError),
}

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("it is empty")]
    Empty,
    #[error(
        "the action {0} is none of replace, keep, drop, keepequal, dropequal, lowercase, uppercase, hashmod, \
         labelmap, labelkeep and labeldrop"
    )]
    UnknownAction(String),
    #[error("its action needs {0}")]
    Missing(&'static str),
    #[error("its action takes no {0}")]
    Surplus(&'static str),
    #[error("its regex is not usable: {0}")]
    Regex(#[from] PatternError),
}

/// One rule, as it is written.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a rule")]
struct Entry {
    #[serde(deserialize_with = "null_as_empty")]
    source_labels: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    separator: String,
    #[serde(deserialize_with = "null_as_empty")]
    regex: String,
    #[serde(deserialize_with = "null_as_empty")]
    modulus: u64,
    #[serde(deserialize_with = "null_as_empty")]
    target_label: String,
    #[serde(deserialize_with = "null_as_empty")]
    replacement: String,
    #[serde(deserialize_with = "null_as_empty")]
    action: String,
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            source_labels: Vec::new(),
            separator: DEFAULT_SEPARATOR.into(),
            regex: DEFAULT_REGEX.into(),
            modulus: 0,
            target_label: String::new(),
            replacement: DEFAULT_REPLACEMENT.into(),
            action: "replace".into(),
        }
    }
}

/// In Prometheus, a key without a value is empty, and does not get its default.
fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

pub fn parse(yaml: &str) -> Result<Vec<Rule>, RulesError> {
    let entries: Option<Vec<Option<Entry>>> = yaml_serde::from_str(yaml)?;
    let mut rules = Vec::new();
    for (number, entry) in (1..).zip(entries.unwrap_or_default()) {
        let rule = entry.ok_or(RuleError::Empty).and_then(Entry::into_rule);
        rules.push(rule.map_err(|cause| RulesError::Rule(number, cause))?);
    }
    Ok(rules)
}

impl Entry {
    fn into_rule(self) -> Result<Rule, RuleError> {
        let name = self.action.to_ascii_lowercase();
        let action = self.action_named(&name)?;
        if let Some(key) = forbidden_keys(&name).iter().find(|key| self.sets(key)) {
            return Err(RuleError::Surplus(key));
        }
        Ok(Rule { source_labels: self.source_labels, separator: self.separator, action })
    }

    fn action_named(&self, name: &str) -> Result<Action, RuleError> {
        let regex = Pattern::new(&self.regex)?;
        let template = |text: &str| Template::new(&self.regex, text);
        let target = || required("target_label", &self.target_label);
        Ok(match name {
            "replace" => {
                Action::Replace { regex, target: template(&target()?)?, replacement: template(&self.replacement)? }
            }
            "keep" => Action::Keep(regex),
            "drop" => Action::Drop(regex),
            "keepequal" => Action::KeepEqual { target: target()? },
            "dropequal" => Action::DropEqual { target: target()? },
            "lowercase" => Action::Lowercase { target: target()? },
            "uppercase" => Action::Uppercase { target: target()? },
            "hashmod" => {
                let modulus = NonZeroU64::new(self.modulus).ok_or(RuleError::Missing("a modulus above 0"))?;
                Action::HashMod { target: target()?, modulus }
            }
            "labelmap" => {
                Action::LabelMap { regex, replacement: template(&required("replacement", &self.replacement)?)? }
            }
            "labelkeep" => Action::LabelKeep(regex),
            "labeldrop" => Action::LabelDrop(regex),
            _ => return Err(RuleError::UnknownAction(excerpt(&self.action))),
        })
    }

    /// Whether `key` has a value other than its default.
    fn sets(&self, key: &str) -> bool {
        match key {
            "source_labels" => !self.source_labels.is_empty(),
            "separator" => self.separator != DEFAULT_SEPARATOR,
            "regex" => self.regex != DEFAULT_REGEX,
            "modulus" => self.modulus != 0,
            "target_label" => !self.target_label.is_empty(),
            _ => self.replacement != DEFAULT_REPLACEMENT,
        }
    }
}

/// Prometheus refuses these keys with an action, and ignores any others that the action has no use for.
fn forbidden_keys(action: &str) -> &'static [&'static str] {
    match action {
        "lowercase" | "uppercase" => &["replacement"],
        "keepequal" | "dropequal" => &["regex", "modulus", "separator", "replacement"],
        "labelkeep" | "labeldrop" => &["source_labels", "target_label", "modulus", "separator", "replacement"],
        _ => &[],
    }
}

fn required(key: &'static str, value: &str) -> Result<String, RuleError> {
    if value.is_empty() { Err(RuleError::Missing(key)) } else { Ok(value.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_place() {
        let check = |yaml: &str, expected: &str| {
            let message = parse(yaml).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
        };
        check("metric_relabel_configs:\n- action: drop", "not a YAML list");
        check("- action: drop\n- actoin: drop", "line 2");
        check("- action: drop\n  action: keep", "duplicate field `action`");
        check("- action: drop\n-\n", "rule 2: it is empty");
        check("- action: remove", "rule 1: the action \"remove\"");
        check("- regex: a", "needs target_label");
        check("- {action: hashmod, target_label: a}", "needs a modulus");
        check("- {action: labeldrop, source_labels: [a]}", "takes no source_labels");
        check("- {action: keepequal, target_label: a, regex: b}", "takes no regex");
        check("- {action: drop, regex: (}", "unclosed group");
    }
}
