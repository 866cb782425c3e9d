//! Statistics that are gathered one value at a time, over a range or across series.

use std::cmp::Ordering;

pub trait Statistic: Copy + Default {
    fn add(&mut self, value: f64);

    /// It has been given at least one value.
    fn get(&self) -> f64;

    fn of(values: &[f64]) -> f64 {
        let mut statistic = Self::default();
        for &value in values {
            statistic.add(value);
        }
        statistic.get()
    }
}

/// A sum that keeps its rounding error, by Neumaier's form of Kahan's method.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    rounded: f64,
    error: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Count(f64);

#[derive(Clone, Copy, Default)]
pub struct Mean {
    count: f64,
    /// The sum, until that would overflow. From then on, the mean itself.
    total: Sum,
    has_overflowed: bool,
}

/// The variance of a population, by Welford's method.
#[derive(Clone, Copy, Default)]
pub struct Variance {
    count: f64,
    mean: Sum,
    squares: Sum,
}

#[derive(Clone, Copy, Default)]
pub struct Deviation(Variance);

/// It is NaN only if every value is.
#[derive(Clone, Copy, Default)]
pub struct Min(Option<f64>);

#[derive(Clone, Copy, Default)]
pub struct Max(Option<f64>);

/// 1, whatever the values are.
#[derive(Clone, Copy, Default)]
pub struct One;

impl Statistic for Sum {
    #[inline]
    fn add(&mut self, value: f64) {
        let rounded = self.rounded + value;
        let is_value_smaller = self.rounded.abs() >= value.abs();
        let lost = if is_value_smaller { (self.rounded - rounded) + value } else { (value - rounded) + self.rounded };
        self.error = if rounded.is_infinite() { 0.0 } else { self.error + lost };
        self.rounded = rounded;
    }

    fn get(&self) -> f64 {
        self.rounded + self.error
    }
}

impl Statistic for Count {
    #[inline]
    fn add(&mut self, _: f64) {
        self.0 += 1.0;
    }

    fn get(&self) -> f64 {
        self.0
    }
}

impl Statistic for Mean {
    #[inline]
    fn add(&mut self, value: f64) {
        let earlier = self.count;
        self.count += 1.0;
        let Sum { rounded, error } = self.total;
        if !self.has_overflowed {
            if earlier == 0.0 || !(rounded + value).is_infinite() {
                return self.total.add(value);
            }
            self.has_overflowed = true;
            self.total = Sum { rounded: rounded / earlier, error: error / earlier };
        }
        let weight = earlier / self.count;
        self.total = Sum { rounded: self.total.rounded * weight, error: self.total.error * weight };
        self.total.add(value / self.count);
    }

    fn get(&self) -> f64 {
        if self.has_overflowed {
            self.total.get()
        } else {
            self.total.rounded / self.count + self.total.error / self.count
        }
    }
}

impl Statistic for Variance {
    fn add(&mut self, value: f64) {
        self.count += 1.0;
        let distance = value - self.mean.get();
        self.mean.add(distance / self.count);
        self.squares.add(distance * (value - self.mean.get()));
    }

    fn get(&self) -> f64 {
        self.squares.get() / self.count
    }
}

impl Statistic for Deviation {
    fn add(&mut self, value: f64) {
        self.0.add(value);
    }

    fn get(&self) -> f64 {
        self.0.get().sqrt()
    }
}

impl Statistic for Min {
    #[inline]
    fn add(&mut self, value: f64) {
        if self.0.is_none_or(|min| value < min || min.is_nan()) {
            self.0 = Some(value);
        }
    }

    fn get(&self) -> f64 {
        self.0.unwrap_or(f64::NAN)
    }
}

impl Statistic for Max {
    #[inline]
    fn add(&mut self, value: f64) {
        if self.0.is_none_or(|max| value > max || max.is_nan()) {
            self.0 = Some(value);
        }
    }

    fn get(&self) -> f64 {
        self.0.unwrap_or(f64::NAN)
    }
}

impl Statistic for One {
    fn add(&mut self, _: f64) {}

    fn get(&self) -> f64 {
        1.0
    }
}

/// What rounding takes from the sum of two numbers. It is 0 if that sum is not finite.
pub fn rounding_error(one: f64, other: f64) -> f64 {
    let mut sum = Sum { rounded: one, error: 0.0 };
    sum.add(other);
    if sum.rounded.is_finite() { sum.error } else { 0.0 }
}

/// Orders numbers, with NaN below all others.
pub fn nan_first(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

/// What any quantile is if `fraction` is not between 0 and 1.
pub fn invalid_quantile(fraction: f64) -> Option<f64> {
    if (0.0..=1.0).contains(&fraction) { None } else { Some(fraction * f64::INFINITY) }
}

/// Interpolates between the two nearest ranks. It reorders `values`, of which there is at least one.
pub fn quantile(fraction: f64, values: &mut [f64]) -> f64 {
    if let Some(value) = invalid_quantile(fraction) {
        return value;
    }
    let rank = fraction * (values.len() - 1) as f64;
    let (_, &mut lower, above) = values.select_nth_unstable_by(rank as usize, |a, b| nan_first(*a, *b));
    let upper = above.iter().copied().min_by(|a, b| nan_first(*a, *b)).unwrap_or(lower);
    lower * (1.0 - rank.fract()) + upper * rank.fract()
}

/// A line that is fitted by least squares.
pub struct Line {
    /// The change in a second.
    pub slope: f64,
    /// The value at the origin.
    pub intercept: f64,
}

impl Line {
    /// There are at least two samples.
    pub fn fit(times: &[i64], values: &[f64], origin: i64) -> Self {
        if values[0].is_finite() && values.iter().all(|&value| value == values[0]) {
            return Self { slope: 0.0, intercept: values[0] };
        }
        let mut sums = [Sum::default(); 4];
        for (&time, &y) in times.iter().zip(values) {
            let x = (time - origin) as f64 / 1000.0;
            for (sum, term) in sums.iter_mut().zip([x, y, x * y, x * x]) {
                sum.add(term);
            }
        }
        let [x, y, xy, xx] = sums.map(|sum| sum.get());
        let count = values.len() as f64;
        let slope = (xy - x * y / count) / (xx - x * x / count);
        Self { slope, intercept: y / count - slope * x / count }
    }
}
