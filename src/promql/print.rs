//! Prints expressions as Prometheus does: on one line, or on several if one would be too long.

use std::fmt::{self, Display, Write};

use super::ast::{Aggregation, At, Binary, Expr, LabelFilter, Node, Selector, Shift, Subquery};
use super::duration;
use super::float::Float;
use crate::model::Matcher;

const MAX_LINE_BYTES: usize = 100;

/// A string in quotes, with Go's escapes.
pub(super) struct Quoted<'a>(pub &'a str);

/// A label's name, in quotes if it needs them.
pub(super) struct Name<'a>(pub &'a str);

/// Fails once more than this many bytes have been written to it.
struct Room(usize);

pub fn pretty(expression: &Expr) -> String {
    indented(expression, 0)
}

fn indented(expression: &Expr, level: usize) -> String {
    let indent = "  ".repeat(level);
    if write!(Room(MAX_LINE_BYTES), "{expression}").is_ok() {
        return format!("{indent}{expression}");
    }
    let children = || Vec::from_iter(expression.node.children().into_iter().map(|child| indented(child, level + 1)));
    let enclosed = |head: &str| format!("{indent}{head}(\n{}\n{indent})", children().join(",\n"));
    match &expression.node {
        Node::Parentheses(_) => enclosed(""),
        Node::Call(function, _) => enclosed(function.name),
        Node::Aggregation(aggregation) => enclosed(&aggregation_head(aggregation)),
        Node::Binary(binary) => children().join(&format!("\n{indent}{}\n", binary_operator(binary))),
        Node::Subquery(subquery) => indented(&subquery.inner, level) + &subquery_suffix(subquery),
        Node::Unary { is_negative, operand } => {
            format!("{indent}{}{}", sign(*is_negative), indented(operand, level).trim_start())
        }
        _ => format!("{indent}{expression}"),
    }
}

impl Write for Room {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 = self.0.checked_sub(text.len()).ok_or(fmt::Error)?;
        Ok(())
    }
}

impl Display for Expr {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.node {
            Node::Number { value, is_duration: true } => out.write_str(&duration::spell(*value)),
            Node::Number { value, is_duration: false } => Float(*value).fmt(out),
            Node::String(text) => Quoted(text).fmt(out),
            Node::Parentheses(inner) => write!(out, "({inner})"),
            Node::Unary { is_negative, operand } => write!(out, "{}{operand}", sign(*is_negative)),
            Node::Selector(selector) => write!(out, "{}{}", matchers(selector), selector.shift),
            Node::Range(selector, range) => write!(out, "{}[{range}]{}", matchers(selector), selector.shift),
            Node::Subquery(subquery) => write!(out, "{}{}", subquery.inner, subquery_suffix(subquery)),
            Node::Call(function, arguments) => write_call(out, function.name, arguments),
            Node::Binary(binary) => write!(out, "{} {} {}", binary.left, binary_operator(binary), binary.right),
            Node::Aggregation(aggregation) => write_call(out, &aggregation_head(aggregation), self.node.children()),
        }
    }
}

fn sign(is_negative: bool) -> char {
    if is_negative { '-' } else { '+' }
}

fn write_call<'a>(out: &mut fmt::Formatter, head: &str, arguments: impl IntoIterator<Item = &'a Expr>) -> fmt::Result {
    write!(out, "{head}(")?;
    for (index, argument) in arguments.into_iter().enumerate() {
        let separator = if index == 0 { "" } else { ", " };
        write!(out, "{separator}{argument}")?;
    }
    out.write_char(')')
}

fn label_list(names: &[String]) -> String {
    format!("({})", Vec::from_iter(names.iter().map(|name| Name(name).to_string())).join(", "))
}

fn matchers(selector: &Selector) -> String {
    let in_braces = &selector.matchers[usize::from(selector.name.is_some())..];
    let spell =
        |matcher: &Matcher| format!("{}{}{}", Name(&matcher.label), matcher.kind.spelling(), Quoted(&matcher.value));
    let mut spelled = Vec::from_iter(in_braces.iter().map(spell));
    spelled.sort();
    let name = selector.name.as_deref().unwrap_or_default();
    if spelled.is_empty() { name.into() } else { format!("{name}{{{}}}", spelled.join(",")) }
}

fn aggregation_head(aggregation: &Aggregation) -> String {
    let name = aggregation.aggregator.name();
    match &aggregation.grouping {
        Some(LabelFilter::Except(names)) => format!("{name} without {} ", label_list(names)),
        Some(LabelFilter::Only(names)) if !names.is_empty() => format!("{name} by {} ", label_list(names)),
        _ => name.into(),
    }
}

fn binary_operator(Binary { operator, modifiers, .. }: &Binary) -> String {
    let mut text = String::from(operator.spelling());
    if modifiers.returns_bool {
        text += " bool";
    }
    match &modifiers.matching {
        Some(LabelFilter::Only(names)) => text += &format!(" on {}", label_list(names)),
        Some(LabelFilter::Except(names)) => text += &format!(" ignoring {}", label_list(names)),
        None => {}
    }
    if let Some(group) = &modifiers.group {
        let side = if group.is_left { "left" } else { "right" };
        text += &format!(" group_{side} {}", label_list(&group.included));
    }
    text
}

fn subquery_suffix(subquery: &Subquery) -> String {
    let step = subquery.step.as_ref().map(ToString::to_string).unwrap_or_default();
    format!("[{}:{step}]{}", subquery.range, subquery.shift)
}

impl Display for Shift {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.at {
            Some(At::Time(time)) => write!(out, " @ {:.3}", time as f64 / 1000.0)?,
            Some(At::Start) => out.write_str(" @ start()")?,
            Some(At::End) => out.write_str(" @ end()")?,
            None => {}
        }
        self.offset.iter().try_for_each(|offset| write!(out, " offset {offset}"))
    }
}

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(out, "{}", character.escape_default())?,
                _ if character.is_control() => write!(out, "\\u{:04x}", u32::from(character))?,
                _ => out.write_char(character)?,
            }
        }
        out.write_char('"')
    }
}

impl Display for Name<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let is_plain = self.0.starts_with(|first: char| !first.is_ascii_digit())
            && self.0.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_plain { out.write_str(self.0) } else { Quoted(self.0).fmt(out) }
    }
}
