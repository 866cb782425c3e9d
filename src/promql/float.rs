//! How PromQL spells a float.

use std::fmt::{self, Display};

/// A number as Prometheus writes it, with no exponent.
pub struct Float(pub f64);

impl Display for Float {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            f64::INFINITY => out.write_str("+Inf"),
            f64::NEG_INFINITY => out.write_str("-Inf"),
            number => write!(out, "{number}"),
        }
    }
}
