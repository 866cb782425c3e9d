//! The histograms' part of `sum` and `avg`.

use super::values::{ABSENT, Values, is_present};
use crate::model::{Budget, Charge, OverBudget};
use crate::promql::native::{HistogramSum, Remarks, Sample};

pub struct HistogramSums {
    is_mean: bool,
    /// For each group that has met a histogram, its sum at each step.
    groups: Vec<Vec<Option<HistogramSum>>>,
    charge: Charge,
    pub remarks: Remarks,
}

impl HistogramSums {
    pub fn new(is_mean: bool, budget: &Budget) -> Self {
        Self { is_mean, groups: Vec::new(), charge: budget.empty_charge(), remarks: Remarks::default() }
    }

    pub fn add(&mut self, group: usize, values: &Values) -> Result<(), OverBudget> {
        if !values.has_histograms() {
            return Ok(());
        }
        self.groups.resize_with(self.groups.len().max(group + 1), Vec::new);
        let sums = &mut self.groups[group];
        if sums.is_empty() {
            self.charge.grow(values.len() * size_of::<Option<HistogramSum>>())?;
            sums.resize(values.len(), None);
        }
        let mut grown = 0;
        for (step, histogram) in values.histograms() {
            let bytes_before = sums[step].as_ref().map_or(0, HistogramSum::bytes);
            match &mut sums[step] {
                Some(sum) => sum.add(histogram, 1.0, &mut self.remarks),
                unset => *unset = Some(HistogramSum::new(histogram, 1.0, self.is_mean)),
            }
            grown += sums[step].as_ref().map_or(0, HistogramSum::bytes).saturating_sub(bytes_before);
        }
        self.charge.grow(grown)
    }

    /// Moves a group's sums into `values`, which has those of its floats. A step that has both is left with neither.
    pub fn finish(&mut self, group: usize, values: &mut Values) -> Result<(), OverBudget> {
        let sums = self.groups.get_mut(group).map(std::mem::take).unwrap_or_default();
        for (step, sum) in sums.into_iter().enumerate() {
            let Some(sum) = sum else { continue };
            let has_floats = is_present(std::mem::replace(&mut values[step], ABSENT));
            values.set(step, sum.finish_unless_mixed(has_floats, &mut self.remarks).map(Sample::from))?;
        }
        Ok(())
    }
}
