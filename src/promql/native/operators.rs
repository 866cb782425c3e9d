//! The binary operators, where a histogram takes part.

use super::Sample;
use super::remarks::{Remark, Remarks};
use super::trim::trim;
use crate::model::Histogram;
use crate::promql::operators::{Arithmetic, Comparison, Operator};

/// A comparison that does not return a `bool` gives the left side if it holds, and nothing otherwise.
pub fn apply(
    operator: Operator,
    returns_bool: bool,
    left: &Sample,
    right: &Sample,
    remarks: &mut Remarks,
) -> Option<Sample> {
    use Arithmetic::{Add, Divide, Multiply, Subtract};
    use Sample::{Float, Histogram as Native};
    let result = match (left, operator, right) {
        (Native(histogram), Operator::Arithmetic(Multiply), &Float(factor))
        | (&Float(factor), Operator::Arithmetic(Multiply), Native(histogram)) => {
            Histogram::clone(histogram).times(factor)
        }
        (Native(histogram), Operator::Arithmetic(Divide), &Float(divisor)) => {
            Histogram::clone(histogram).divided_by(divisor)
        }
        (Native(histogram), Operator::Trim(keep), &Float(limit)) => trim(histogram, keep, limit),
        (Native(left), Operator::Arithmetic(Add), Native(right)) => remarks.combine(left, right, Histogram::plus)?,
        (Native(left), Operator::Arithmetic(Subtract), Native(right)) => {
            remarks.combine(left, right, Histogram::minus)?
        }
        (Native(one), Operator::Comparison(wanted @ (Comparison::Equal | Comparison::NotEqual)), Native(other)) => {
            let holds = one.has_same_values(other) == (wanted == Comparison::Equal);
            return if returns_bool { Some(Float(u8::from(holds).into())) } else { holds.then(|| left.clone()) };
        }
        _ => return remarks.instead(Remark::IncompatibleTypes),
    };
    Some(result.into())
}
