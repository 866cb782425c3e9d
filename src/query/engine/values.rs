//! The steps of a query, and a value for each of them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::model::{Budget, Charge, Histogram, OverBudget, STALE_BITS};
use crate::promql::native::Sample;

/// Stands for a step at which a series has no float. No arithmetic gives this NaN.
pub const ABSENT: f64 = f64::from_bits(STALE_BITS);

#[inline]
pub fn is_present(value: f64) -> bool {
    value.to_bits() != STALE_BITS
}

#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub start: i64,
    pub length: i64,
    pub count: usize,
}

impl Steps {
    /// There are none if `end` is before `start`.
    pub fn between(start: i64, end: i64, length: i64) -> Self {
        Self { start, length, count: usize::try_from((end - start).div_euclid(length) + 1).unwrap_or(0) }
    }

    #[inline]
    pub fn time(self, index: usize) -> i64 {
        self.start + index as i64 * self.length
    }

    pub fn last(self) -> i64 {
        self.time(self.count.saturating_sub(1))
    }
}

/// A float for each step, as which it can be indexed. A step whose float is [`ABSENT`] may have a histogram instead.
pub struct Values {
    floats: Vec<f64>,
    /// Empty until a step gets a histogram.
    histograms: Vec<Option<Arc<Histogram>>>,
    pub charge: Charge,
}

impl Values {
    pub fn filled(steps: Steps, value: f64, budget: &Budget) -> Result<Self, OverBudget> {
        let charge = budget.charge(steps.count.saturating_mul(size_of::<f64>()).saturating_add(size_of::<Self>()))?;
        Ok(Self { floats: vec![value; steps.count], histograms: Vec::new(), charge })
    }

    pub fn from_fn(steps: Steps, budget: &Budget, value_at: impl Fn(usize) -> f64) -> Result<Self, OverBudget> {
        let mut values = Self::filled(steps, 0.0, budget)?;
        for (index, value) in values.iter_mut().enumerate() {
            *value = value_at(index);
        }
        Ok(values)
    }

    pub fn has_any(&self) -> bool {
        self.has_floats() || self.has_histograms()
    }

    pub fn has_floats(&self) -> bool {
        self.iter().any(|&value| is_present(value))
    }

    #[inline]
    pub fn has_histograms(&self) -> bool {
        self.histograms.iter().any(Option::is_some)
    }

    /// Whether the step has a float or a histogram.
    #[inline]
    pub fn has(&self, step: usize) -> bool {
        is_present(self[step]) || self.histogram(step).is_some()
    }

    #[inline]
    pub fn histogram(&self, step: usize) -> Option<&Arc<Histogram>> {
        self.histograms.get(step)?.as_ref()
    }

    /// Each step's index and histogram, where there is one.
    pub fn histograms(&self) -> impl Iterator<Item = (usize, &Arc<Histogram>)> {
        self.histograms.iter().enumerate().filter_map(|(step, histogram)| Some((step, histogram.as_ref()?)))
    }

    pub fn sample(&self, step: usize) -> Option<Sample> {
        match self.histogram(step) {
            Some(histogram) => Some(Sample::Histogram(histogram.clone())),
            None => is_present(self[step]).then(|| Sample::Float(self[step])),
        }
    }

    pub fn set(&mut self, step: usize, sample: Option<Sample>) -> Result<(), OverBudget> {
        let replaced_bytes = self.histogram(step).map_or(0, |replaced| replaced.bytes());
        self.clear(step);
        match sample {
            Some(Sample::Float(float)) => self[step] = float,
            Some(Sample::Histogram(histogram)) => {
                if self.histograms.is_empty() {
                    self.charge.grow(self.len() * size_of::<Option<Arc<Histogram>>>())?;
                    self.histograms.resize(self.floats.len(), None);
                }
                self.charge.grow(histogram.bytes().saturating_sub(replaced_bytes))?;
                self.histograms[step] = Some(histogram);
            }
            None => {}
        }
        Ok(())
    }

    #[inline]
    pub fn clear(&mut self, step: usize) {
        self[step] = ABSENT;
        if let Some(histogram) = self.histograms.get_mut(step) {
            *histogram = None;
        }
    }

    /// Puts a float, or nothing, in the place of each histogram, and gives back the histograms' memory.
    pub fn replace_histograms(&mut self, mut float_for: impl FnMut(usize, &Histogram) -> Option<f64>) {
        for (step, histogram) in std::mem::take(&mut self.histograms).into_iter().enumerate() {
            if let Some(histogram) = histogram {
                self[step] = float_for(step, &histogram).unwrap_or(ABSENT);
                self.charge.shrink(histogram.bytes());
            }
        }
    }

    /// Takes the values of `other`. Returns false if both have one at some step.
    pub fn merge(&mut self, other: &Self) -> Result<bool, OverBudget> {
        let mut take_turns = true;
        for step in (0..other.len()).filter(|&step| other.has(step)) {
            take_turns &= !self.has(step);
            self.set(step, other.sample(step))?;
        }
        Ok(take_turns)
    }

    /// Each step's index and float, where there is one.
    #[inline]
    pub fn present(&self) -> impl Iterator<Item = (usize, f64)> {
        self.iter().copied().enumerate().filter(|&(_, value)| is_present(value))
    }
}

impl Deref for Values {
    type Target = [f64];

    #[inline]
    fn deref(&self) -> &[f64] {
        &self.floats
    }
}

impl DerefMut for Values {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.floats
    }
}
