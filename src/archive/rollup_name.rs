//! The names of the files of rollups. They say what each file holds, so a listing serves as the manifest. No I/O.

use std::fmt::{self, Display};

use crate::model::time::{self, Bucket, DAY, SECOND, Width};

/// Some days of one month.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Days {
    /// The month's first day.
    pub month: Bucket,
    /// Bit 0 stands for the 1st, and so on.
    bits: u32,
}

/// Such as `3600s_2024-06_3fffffff_17.seg`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RollupName {
    pub step: i64,
    pub days: Days,
    /// Where two files of a tier have the same day, the higher generation is right.
    pub generation: u64,
}

/// An empty file, such as `2024-06-12_17.outdated`. It says that the day's raw points may have changed since its rollups
/// of that generation, or of any earlier one, were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutdatedNote {
    pub day: Bucket,
    pub generation: u64,
}

impl Days {
    pub fn one(day: Bucket) -> Self {
        let days_before = day.date().day() - 1;
        Self { month: Width::Day.bucket(day.start - i64::from(days_before) * DAY), bits: 1 << days_before }
    }

    pub fn is_empty(self) -> bool {
        self.bits == 0
    }

    #[inline]
    pub fn contains(self, day: Bucket) -> bool {
        let index = day.start.saturating_sub(self.month.start) / DAY;
        (0..31).contains(&index) && self.bits >> index & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = Bucket> {
        let indexes = (0..31).filter(move |index| self.bits >> index & 1 == 1);
        indexes.map(move |index| Width::Day.bucket(self.month.start.saturating_add(index * DAY)))
    }

    pub fn filter(self, mut is_wanted: impl FnMut(Bucket) -> bool) -> Self {
        let wanted = self.iter().filter(|&day| is_wanted(day));
        Self { bits: wanted.map(|day| self.only(day).bits).sum(), ..self }
    }

    /// `day` must be one of them.
    pub fn only(self, day: Bucket) -> Self {
        Self { bits: 1 << ((day.start - self.month.start) / DAY), ..self }
    }

    /// `other` must be of the same month.
    pub fn union(self, other: Self) -> Self {
        Self { bits: self.bits | other.bits, ..self }
    }

    pub fn last_of_month(self) -> Bucket {
        Width::Day.bucket(self.month.start + i64::from(self.month.date().days_in_month() - 1) * DAY)
    }
}

impl RollupName {
    pub fn parse(text: &str) -> Option<Self> {
        let [step, month, bits, generation] = *Vec::from_iter(text.strip_suffix(".seg")?.split('_')) else {
            return None;
        };
        let seconds = step.strip_suffix('s')?.parse::<u32>().ok().filter(|&seconds| seconds > 0)?;
        let days =
            Days { month: Bucket::parse_day(&format!("{month}-01"))?, bits: u32::from_str_radix(bits, 16).ok()? };
        let is_within_month = days.bits >> days.month.date().days_in_month() == 0;
        let name = Self { step: i64::from(seconds) * SECOND, days, generation: parse_generation(generation)? };
        is_within_month.then_some(name)
    }
}

impl OutdatedNote {
    pub fn parse(text: &str) -> Option<Self> {
        let (day, generation) = text.strip_suffix(".outdated")?.split_once('_')?;
        Some(Self { day: Bucket::parse_day(day)?, generation: parse_generation(generation)? })
    }
}

/// The limit leaves room to count on.
fn parse_generation(text: &str) -> Option<u64> {
    text.parse().ok().filter(|&generation| generation < 1 << 63)
}

impl Display for RollupName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let month = time::timestamp(self.days.month.start).strftime("%Y-%m");
        write!(out, "{}s_{month}_{:08x}_{}.seg", self.step / SECOND, self.days.bits, self.generation)
    }
}

impl Display for OutdatedNote {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}_{}.outdated", self.day.date(), self.generation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::HOUR;

    #[test]
    fn a_name_spells_its_tier_days_and_generation() {
        let day = |text| Bucket::parse_day(text).unwrap();
        let days = Days::one(day("2024-02-01")).union(Days::one(day("2024-02-29")));
        let name = RollupName { step: HOUR, days, generation: 17 };
        assert_eq!(name.to_string(), "3600s_2024-02_10000001_17.seg");
        assert_eq!(RollupName::parse(&name.to_string()), Some(name));
        assert_eq!(Vec::from_iter(days.filter(|day| day == days.last_of_month()).iter()), [day("2024-02-29")]);
        assert!(!days.contains(day("2024-01-31")) && !days.contains(day("2024-03-04")));
        for other in ["0s_2024-02_1_1.seg", "60s_2023-02_10000000_1.seg", "60s_2024-13_1_1.seg", "60s_2024-02_1.seg"] {
            assert_eq!(RollupName::parse(other), None, "{other}");
        }
        let note = OutdatedNote { day: day("2024-02-29"), generation: 17 };
        assert_eq!(OutdatedNote::parse("2024-02-29_17.outdated"), Some(note));
        assert_eq!(note.to_string(), "2024-02-29_17.outdated");
    }
}
