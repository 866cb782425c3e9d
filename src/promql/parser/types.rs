//! Checks that a node's children have the types that it needs, and gives its own type.

use crate::model::excerpt;
use crate::promql::ast::{Binary, Expr, LabelFilter, Node, Type};
use crate::promql::functions::Function;
use crate::promql::operators::{Aggregator, Operator};

pub struct Fault {
    /// Where the child that is at fault starts. `None` if it is the node itself.
    pub offset: Option<usize>,
    pub cause: String,
}

pub fn parameter_of(aggregator: Aggregator) -> Option<Type> {
    match aggregator {
        Aggregator::Topk | Aggregator::Bottomk | Aggregator::Quantile => Some(Type::Scalar),
        Aggregator::CountValues => Some(Type::String),
        _ => None,
    }
}

pub fn check(node: &Node) -> Result<Type, Fault> {
    Ok(match node {
        Node::Number { .. } => Type::Scalar,
        Node::String(_) => Type::String,
        Node::Selector(_) => Type::Vector,
        Node::Range(..) => Type::Matrix,
        Node::Parentheses(inner) => inner.value_type,
        Node::Unary { operand, .. } => expect_numeric(operand)?,
        Node::Call(function, arguments) => check_call(function, arguments)?,
        Node::Binary(binary) => check_binary(binary)?,
        Node::Subquery(subquery) => {
            expect(&subquery.inner, Type::Vector, "a subquery")?;
            Type::Matrix
        }
        Node::Aggregation(aggregation) => {
            let place = format!("the aggregation {}", aggregation.aggregator.name());
            if let Some((parameter, expected)) =
                aggregation.parameter.as_ref().zip(parameter_of(aggregation.aggregator))
            {
                expect(parameter, expected, &place)?;
            }
            expect(&aggregation.operand, Type::Vector, &place)?;
            Type::Vector
        }
    })
}

fn check_call(function: &Function, arguments: &[Expr]) -> Result<Type, Fault> {
    let signature = function.signature();
    let place = format!("call to function {:?}", function.name);
    let least = signature.required.len();
    let most = least.saturating_add(signature.optional.map_or(0, |(_, count)| count));
    if !(least..=most).contains(&arguments.len()) {
        let expected = match arguments.len() {
            _ if least == most => least.to_string(),
            found if found < least => format!("at least {least}"),
            _ => format!("at most {most}"),
        };
        return Err(fault(format!("expected {expected} argument(s) in {place}, got {}", arguments.len())));
    }
    let further = signature.optional.into_iter().map(|(optional, _)| optional).cycle();
    for (argument, expected) in arguments.iter().zip(signature.required.iter().copied().chain(further)) {
        expect(argument, expected, &place)?;
    }
    Ok(signature.returns)
}

fn check_binary(Binary { operator, left, right, modifiers }: &Binary) -> Result<Type, Fault> {
    let types = [expect_numeric(left)?, expect_numeric(right)?];
    let has_scalar = types.contains(&Type::Scalar);
    let has_vector = types.contains(&Type::Vector);
    let is_comparison = matches!(operator, Operator::Comparison(_));
    if modifiers.returns_bool && !is_comparison {
        return Err(fault("bool modifier can only be used on comparison operators"));
    }
    if is_comparison && !has_vector && !modifiers.returns_bool {
        return Err(fault("comparisons between scalars must use the bool modifier"));
    }
    if matches!(operator, Operator::Trim(_)) && !has_vector {
        return Err(fault(format!("operator {:?} is not allowed between scalars", operator.spelling())));
    }
    if has_scalar && modifiers.matching.as_ref().is_some_and(|matching| !matching.names().is_empty()) {
        return Err(fault("vector matching is only allowed between instant vectors"));
    }
    if operator.is_set_operator() && has_scalar {
        return Err(fault(format!("set operator {:?} is only allowed between instant vectors", operator.spelling())));
    }
    if operator.is_set_operator() && modifiers.group.is_some() {
        return Err(fault(format!("no grouping is allowed for the {:?} operator", operator.spelling())));
    }
    if let Some(LabelFilter::Only(matched)) = &modifiers.matching
        && let Some(group) = &modifiers.group
        && let Some(label) = group.included.iter().find(|label| matched.contains(label))
    {
        return Err(fault(format!("label {} must not occur in both on and group", excerpt(label))));
    }
    Ok(if has_vector { Type::Vector } else { Type::Scalar })
}

fn expect(child: &Expr, expected: Type, place: &str) -> Result<(), Fault> {
    if child.value_type == expected {
        return Ok(());
    }
    let cause = format!("expected type {expected} in {place}, got {}", child.value_type);
    Err(Fault { offset: Some(child.offset), cause })
}

fn expect_numeric(operand: &Expr) -> Result<Type, Fault> {
    if matches!(operand.value_type, Type::Scalar | Type::Vector) {
        return Ok(operand.value_type);
    }
    let cause = format!("an operator takes only scalars and instant vectors, got {}", operand.value_type);
    Err(Fault { offset: Some(operand.offset), cause })
}

fn fault(cause: impl Into<String>) -> Fault {
    Fault { offset: None, cause: cause.into() }
}
