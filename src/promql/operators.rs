//! The binary operators and the aggregation operators.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Arithmetic(Arithmetic),
    Comparison(Comparison),
    /// It cuts off a histogram's observations on one side of a value.
    Trim(Keep),
    And,
    Or,
    Unless,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    Power,
    Atan2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Below,
    Above,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregator {
    Avg,
    Bottomk,
    Count,
    CountValues,
    Group,
    Max,
    Min,
    Quantile,
    Stddev,
    Stdvar,
    Sum,
    Topk,
}

/// Where one spelling starts with another, the longer comes first.
pub(super) const OPERATORS: [(&str, Operator); 18] = [
    ("+", Operator::Arithmetic(Arithmetic::Add)),
    ("-", Operator::Arithmetic(Arithmetic::Subtract)),
    ("*", Operator::Arithmetic(Arithmetic::Multiply)),
    ("/", Operator::Arithmetic(Arithmetic::Divide)),
    ("%", Operator::Arithmetic(Arithmetic::Modulo)),
    ("^", Operator::Arithmetic(Arithmetic::Power)),
    ("atan2", Operator::Arithmetic(Arithmetic::Atan2)),
    ("==", Operator::Comparison(Comparison::Equal)),
    ("!=", Operator::Comparison(Comparison::NotEqual)),
    ("</", Operator::Trim(Keep::Below)),
    (">/", Operator::Trim(Keep::Above)),
    ("<=", Operator::Comparison(Comparison::LessOrEqual)),
    ("<", Operator::Comparison(Comparison::Less)),
    (">=", Operator::Comparison(Comparison::GreaterOrEqual)),
    (">", Operator::Comparison(Comparison::Greater)),
    ("and", Operator::And),
    ("or", Operator::Or),
    ("unless", Operator::Unless),
];

const AGGREGATORS: [(&str, Aggregator); 12] = [
    ("avg", Aggregator::Avg),
    ("bottomk", Aggregator::Bottomk),
    ("count", Aggregator::Count),
    ("count_values", Aggregator::CountValues),
    ("group", Aggregator::Group),
    ("max", Aggregator::Max),
    ("min", Aggregator::Min),
    ("quantile", Aggregator::Quantile),
    ("stddev", Aggregator::Stddev),
    ("stdvar", Aggregator::Stdvar),
    ("sum", Aggregator::Sum),
    ("topk", Aggregator::Topk),
];

impl Operator {
    /// The precedence of `^`, which alone binds more tightly than a sign does.
    pub(super) const HIGHEST_PRECEDENCE: u8 = 6;

    pub(super) fn precedence(self) -> u8 {
        match self {
            Self::Or => 1,
            Self::And | Self::Unless => 2,
            Self::Comparison(_) | Self::Trim(_) => 3,
            Self::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => 4,
            Self::Arithmetic(Arithmetic::Power) => Self::HIGHEST_PRECEDENCE,
            Self::Arithmetic(_) => 5,
        }
    }

    /// The lowest precedence of an operator within its right operand. Only `^` groups from the right.
    pub(super) fn precedence_on_right(self) -> u8 {
        (self.precedence() + 1).min(Self::HIGHEST_PRECEDENCE)
    }

    pub fn is_set_operator(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Unless)
    }

    pub fn spelling(self) -> &'static str {
        OPERATORS.iter().find(|(_, operator)| *operator == self).map_or("", |(spelling, _)| spelling)
    }
}

impl Arithmetic {
    #[inline]
    pub fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Modulo => left % right,
            Self::Power => left.powf(right),
            Self::Atan2 => left.atan2(right),
        }
    }
}

impl Comparison {
    #[inline]
    pub fn holds(self, left: f64, right: f64) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }
}

impl Aggregator {
    pub(super) fn named(word: &str) -> Option<Self> {
        AGGREGATORS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|&(_, aggregator)| aggregator)
    }

    pub fn name(self) -> &'static str {
        AGGREGATORS.iter().find(|(_, aggregator)| *aggregator == self).map_or("", |(name, _)| name)
    }
}
