//! The series that a plan is worked out from: those of a file, or made-up ones.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::time::{self, DAY};
use crate::model::{Batch, Columns, Value};
use crate::protocol::Parser;
use crate::protocol::json::JsonParser;
use crate::protocol::line::LineParser;

const FILE_BYTES: u64 = 256 << 20;
/// Values kept, at 32 bytes each. Past this, series are only counted.
const KEPT_VALUES: usize = 4_000_000;
const BATCH_POINTS: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("it is larger than the limit of 256 MiB, unpacked: an hour of a few hosts is enough, with --series")]
    TooLarge,
    #[error("it has no usable point{0}")]
    Empty(String),
}

#[derive(Default)]
pub struct Sample {
    /// By their texts. Settled, and empty for those that were only counted.
    pub series: BTreeMap<String, Columns>,
    pub refused: usize,
    pub first_refusal: Option<String>,
    values: usize,
}

fn read_all(input: impl Read) -> Result<Vec<u8>, SampleError> {
    let mut bytes = Vec::new();
    input.take(FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FILE_BYTES { Err(SampleError::TooLarge) } else { Ok(bytes) }
}

impl Sample {
    /// Line protocol or JSON, with gzip or without.
    pub fn read(path: &Path) -> Result<Self, SampleError> {
        let mut bytes = if path == Path::new("-") { read_all(io::stdin()) } else { read_all(File::open(path)?) }?;
        if bytes.starts_with(&[0x1f, 0x8b]) {
            bytes = read_all(MultiGzDecoder::new(&bytes[..]))?;
        }
        let mut sample = Self::default();
        match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start().first() {
            Some(b'{' | b'[') => sample.add_all(JsonParser::new(&bytes, None)),
            _ => sample.add_all(LineParser::new(&bytes, None)),
        }
        sample.series.values_mut().for_each(Columns::settle);
        match sample.series.is_empty() {
            true => Err(SampleError::Empty(sample.first_refusal.map(|cause| format!(": {cause}")).unwrap_or_default())),
            false => Ok(sample),
        }
    }

    fn add_all<P: Parser>(&mut self, mut parser: P) {
        let mut batch = Batch::default();
        while let Some(parsed) = parser.next(&mut batch) {
            if let Err(refusal) = parsed {
                self.refused += 1;
                self.first_refusal
                    .get_or_insert_with(|| format!("{} {}: {}", P::ITEM, refusal.position, refusal.cause));
            }
            if batch.len() >= BATCH_POINTS {
                self.add(&std::mem::take(&mut batch));
            }
        }
        self.add(&batch);
    }

    fn add(&mut self, batch: &Batch) {
        let mut scratch = Vec::new();
        for point in batch.rows().iter().map(|row| batch.point(row)) {
            let columns = self.series.entry(point.series.into()).or_default();
            if self.values < KEPT_VALUES {
                for (name, value) in point.shape.fields(point.values, &mut scratch).into_iter().flatten() {
                    columns.push(name, point.time, value.clone().into_owned());
                    self.values += 1;
                }
            }
        }
    }

    /// One series with two labels, whose `fields` are percentages with two decimals that wander.
    pub fn made_up(interval: i64, fields: usize) -> Self {
        let (start, mut columns) = (time::floor(time::now(), DAY), Columns::default());
        let points = (DAY / interval).clamp(1, (KEPT_VALUES / 8 / fields).min(8640) as i64);
        for field in 0..fields {
            let mut hundredths = 5000;
            let cells = (0..points).map(|point| {
                let step = (xxh3_64(format!("{field} {point}").as_bytes()) % 201) as i64 - 100;
                hundredths = (hundredths + step).clamp(0, 10_000);
                (start + point * interval, Value::Float(hundredths as f64 / 100.0))
            });
            columns.0.insert(if fields == 1 { "value".into() } else { format!("field_{field:04}") }, cells.collect());
        }
        Self { series: [("metric_name,host=host-00001,region=region-1".into(), columns)].into(), ..Self::default() }
    }
}
