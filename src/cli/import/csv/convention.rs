//! Works out which of several ways of writing a file uses, from the cells that only some of them can read.

#[derive(Debug)]
pub struct Convention<const N: usize> {
    possible: [bool; N],
    /// A flag has settled it, or the file mixes ways, so that no cell says anything about another.
    fixed: bool,
}

#[derive(Debug, PartialEq)]
pub enum Unclear {
    Unreadable,
    /// Only a way that the file does not use can read it.
    Foreign,
    Ambiguous,
}

impl<const N: usize> Convention<N> {
    pub fn new(stated: Option<usize>) -> Self {
        Self { possible: std::array::from_fn(|way| stated.is_none_or(|stated| stated == way)), fixed: stated.is_some() }
    }

    /// `readings` has what each way makes of one cell.
    pub fn learn<T>(&mut self, readings: &[Option<T>; N]) {
        if self.fixed || readings.iter().all(Option::is_none) {
            return;
        }
        self.possible = std::array::from_fn(|way| self.possible[way] && readings[way].is_some());
        if !self.possible.contains(&true) {
            *self = Self { possible: [true; N], fixed: true };
        }
    }

    pub fn is_mixed(&self) -> bool {
        self.fixed && !self.possible.contains(&false)
    }

    pub fn read<T: PartialEq + Clone>(&mut self, readings: &[Option<T>; N]) -> Result<T, Unclear> {
        let mut possible =
            readings.iter().zip(self.possible).filter_map(|(reading, possible)| reading.as_ref().filter(|_| possible));
        match possible.next() {
            None if readings.iter().all(Option::is_none) => Err(Unclear::Unreadable),
            None => Err(Unclear::Foreign),
            Some(first) if possible.any(|other| other != first) => Err(Unclear::Ambiguous),
            Some(only) => {
                self.learn(readings);
                Ok(only.clone())
            }
        }
    }
}
