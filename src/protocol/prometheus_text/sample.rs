//! Splits a sample's line into its parts.

use std::borrow::Cow;

use crate::model::prometheus_view::NAME_LABEL;
use crate::model::{Label, excerpt, limits};

pub struct Sample<'a> {
    pub metric: Cow<'a, str>,
    pub value: &'a str,
    pub timestamp: Option<&'a str>,
    pub has_exemplar: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SyntaxError {
    #[error("there is no metric name")]
    NoName,
    #[error("the metric is named twice")]
    TwoNames,
    #[error("a space or `{{` must follow the metric name {0}")]
    AfterName(String),
    #[error("a label is name=\"value\", with the value in double quotes")]
    Label,
    #[error("a quote is not closed")]
    UnclosedQuote,
    #[error("a comma or `}}` must follow each label")]
    AfterLabel,
    #[error("there is no value")]
    NoValue,
    #[error("only a timestamp may follow the value")]
    AfterValue,
}

/// `labels` is set to the line's labels.
pub fn split<'a>(line: &'a str, labels: &mut Vec<Label<'a>>) -> Result<Sample<'a>, SyntaxError> {
    labels.clear();
    let mut scanner = Scanner { rest: line };
    let name = scanner.bare_name();
    let mut metric = (!name.is_empty()).then_some(Cow::Borrowed(name));
    if scanner.take('{') {
        read_labels(&mut scanner, &mut metric, labels)?;
    } else if scanner.rest.starts_with(is_punctuation) && metric.is_some() {
        return Err(SyntaxError::AfterName(excerpt(name)));
    }
    let metric = metric.ok_or(SyntaxError::NoName)?;

    let (numbers, comment) = scanner.rest.split_once('#').unwrap_or((scanner.rest, ""));
    let mut words = numbers.split_ascii_whitespace();
    let value = words.next().ok_or(SyntaxError::NoValue)?;
    let timestamp = words.next();
    if words.next().is_some() {
        return Err(SyntaxError::AfterValue);
    }
    Ok(Sample { metric, value, timestamp, has_exemplar: comment.trim_ascii_start().starts_with('{') })
}

/// Reads up to and including the closing brace. The metric's name may be among the labels: in quotes by itself, or as
/// `__name__`.
fn read_labels<'a>(
    scanner: &mut Scanner<'a>,
    metric: &mut Option<Cow<'a, str>>,
    labels: &mut Vec<Label<'a>>,
) -> Result<(), SyntaxError> {
    while !scanner.take('}') {
        let (name, value) = scanner.label()?;
        if name == NAME_LABEL {
            if metric.replace(value).is_some() {
                return Err(SyntaxError::TwoNames);
            }
        } else if !value.is_empty() && labels.len() <= limits::LABELS {
            // To Prometheus, an empty label is no label. One label past the limit is enough to have the line refused.
            labels.push((name, value));
        }
        if !scanner.take(',') && !scanner.rest.starts_with('}') {
            return Err(SyntaxError::AfterLabel);
        }
    }
    Ok(())
}

fn is_punctuation(character: char) -> bool {
    matches!(character, '{' | '}' | ',' | '=' | '"' | '#')
}

pub struct Scanner<'a> {
    pub rest: &'a str,
}

impl<'a> Scanner<'a> {
    /// Passes over any space, and then over `wanted` if it is there.
    fn take(&mut self, wanted: char) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let Some(rest) = self.rest.strip_prefix(wanted) else { return false };
        self.rest = rest;
        true
    }

    /// It may have more characters than Prometheus allows without quotes, such as the dots that some exporters send.
    fn bare_name(&mut self) -> &'a str {
        let ends_name = |character: char| character.is_ascii_whitespace() || is_punctuation(character);
        let (name, rest) = self.rest.split_at(self.rest.find(ends_name).unwrap_or(self.rest.len()));
        self.rest = rest;
        name
    }

    pub fn name(&mut self) -> Result<Cow<'a, str>, SyntaxError> {
        if self.take('"') { self.rest_of_string() } else { Ok(self.bare_name().into()) }
    }

    fn label(&mut self) -> Result<Label<'a>, SyntaxError> {
        let is_quoted = self.rest.starts_with('"');
        let name = self.name()?;
        match self.take('=') {
            true if self.take('"') => Ok((name, self.rest_of_string()?)),
            false if is_quoted => Ok((NAME_LABEL.into(), name)),
            _ => Err(SyntaxError::Label),
        }
    }

    /// Reads up to and including the closing quote.
    fn rest_of_string(&mut self) -> Result<Cow<'a, str>, SyntaxError> {
        let mut bytes = self.rest.bytes().enumerate();
        while let Some((at, byte)) = bytes.next() {
            match byte {
                b'\\' => _ = bytes.next(),
                b'"' => {
                    let escaped = &self.rest[..at];
                    self.rest = &self.rest[at + 1..];
                    return Ok(unescape(escaped));
                }
                _ => {}
            }
        }
        Err(SyntaxError::UnclosedQuote)
    }
}

/// The format has three escapes. Before any other character a backslash is itself, as it is when Prometheus scrapes.
pub fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let escaped = characters.next_if(|next| character == '\\' && matches!(next, '\\' | '"' | 'n'));
        plain.push(match escaped {
            Some('n') => '\n',
            Some(other) => other,
            None => character,
        });
    }
    plain.into()
}
