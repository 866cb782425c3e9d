//! A numeric value, and arithmetic that keeps integers exact.

use std::cmp::Ordering;

use super::{STALE_BITS, Value};

#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// From -2^63 to 2^64-1, as in a [`Value`].
    Int(i128),
    Float(f64),
}

impl Number {
    pub const ZERO: Self = Self::Int(0);

    /// A boolean is 0 or 1. `None` for a string, a histogram or a staleness marker.
    #[inline]
    pub fn of(value: &Value) -> Option<Self> {
        match *value {
            Value::Float(x) if x.to_bits() != STALE_BITS => Some(Self::Float(x)),
            Value::Int(x) => Some(Self::Int(x.into())),
            Value::UInt(x) => Some(Self::Int(x.into())),
            Value::Bool(x) => Some(Self::Int(x.into())),
            _ => None,
        }
    }

    pub fn value(self) -> Value<'static> {
        match self {
            Self::Int(x) => i64::try_from(x).map_or(Value::UInt(x as u64), Value::Int),
            Self::Float(x) => Value::Float(x),
        }
    }

    #[inline]
    pub fn float(self) -> f64 {
        match self {
            Self::Int(x) => x as f64,
            Self::Float(x) => x,
        }
    }

    fn truncated(self) -> i128 {
        match self {
            Self::Int(x) => x,
            Self::Float(x) => x as i128,
        }
    }

    pub fn is_nan(self) -> bool {
        matches!(self, Self::Float(x) if x.is_nan())
    }

    /// The sum is an integer if both numbers are integers and it fits a [`Value`]. Otherwise it is a float.
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) if (i64::MIN.into()..=u64::MAX.into()).contains(&(a + b)) => Self::Int(a + b),
            _ => Self::Float(self.float() + other.float()),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (*self, *other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(&b),
            (a, b) => match a.float().partial_cmp(&b.float())? {
                // The integer may have been rounded. The float is whole in this case, so it converts exactly.
                Ordering::Equal => Some(a.truncated().cmp(&b.truncated())),
                unequal => Some(unequal),
            },
        }
    }
}
