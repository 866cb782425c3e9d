//! A note of a key's newest sample. It spares a round the read of the key's series.

use crate::model::time::MILLISECOND;
use crate::storage::Policy;
use crate::timeseries::{Record, Sample};

#[derive(Clone, Copy)]
pub struct Note {
    pub sample: Sample,
    pub written_at: i64,
    /// Only a note of the present epoch is sure to have the newest sample.
    pub epoch: u64,
}

impl Note {
    pub fn encode(self) -> Vec<u8> {
        let Self { sample, written_at, epoch } = self;
        [sample.time.to_le_bytes(), sample.value.to_le_bytes(), written_at.to_le_bytes(), epoch.to_le_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[time, value, written_at, epoch], []) = bytes.as_chunks() else { return None };
        let sample = Sample { time: i64::from_le_bytes(time), value: f64::from_le_bytes(value) };
        Some(Self { sample, written_at: i64::from_le_bytes(written_at), epoch: u64::from_le_bytes(epoch) })
    }

    /// False if the key's samples are written without notes, or `tidegate delete` has removed this one.
    pub fn holds_for(&self, record: &Record, policy: &Policy) -> bool {
        let [time, written_at] = [self.sample.time, self.written_at].map(|time| time.saturating_mul(MILLISECOND));
        let series = record.series_at(self.sample.time);
        !record.is_plain() && !series.is_some_and(|series| policy.has_deleted(series.text(), time, written_at))
    }
}
