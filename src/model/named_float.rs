//! The floats that JSON has no number for, and the names that stand for them.

/// The NaN with which Prometheus marks the end of a series.
pub const STALE_BITS: u64 = 0x7ff0_0000_0000_0002;

pub fn from_name(name: &str) -> Option<f64> {
    match name {
        "NaN" => Some(f64::NAN),
        "+Inf" => Some(f64::INFINITY),
        "-Inf" => Some(f64::NEG_INFINITY),
        "stale" => Some(f64::from_bits(STALE_BITS)),
        _ => None,
    }
}

/// `None` for a finite float.
#[inline]
pub fn name_of(float: f64) -> Option<&'static str> {
    match float {
        _ if float.is_finite() => None,
        _ if float.to_bits() == STALE_BITS => Some("stale"),
        f64::INFINITY => Some("+Inf"),
        f64::NEG_INFINITY => Some("-Inf"),
        _ => Some("NaN"),
    }
}
