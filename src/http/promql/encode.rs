//! Writes replies as Prometheus does. Their bytes count against the query's budget as they grow.

use std::io::Write;

use serde::Serialize;

use super::failure::Failure;
use crate::http::ApiError;
use crate::model::histogram::Bucket;
use crate::model::{Budget, Charge, Histogram};
use crate::promql::{Float, LabelSet};
use crate::query::{Answer, is_present};

/// Up to here, every whole float is exact.
const MAX_EXACT_INTEGER: f64 = (1_u64 << 53) as f64;
/// The budget is charged each time that this many more bytes have been written.
const BYTES_PER_CHARGE: usize = 256 << 10;

pub struct Encoder {
    bytes: Vec<u8>,
    charged: usize,
    charge: Charge,
}

impl Encoder {
    /// Writes a success up to its `data`.
    pub fn begin(budget: &Budget) -> Self {
        Self { bytes: br#"{"status":"success","data":"#.to_vec(), charged: 0, charge: budget.empty_charge() }
    }

    pub fn finish(mut self, warnings: &[String], infos: &[String]) -> Result<(Vec<u8>, Charge), Failure> {
        for (member, sentences) in [(r#","warnings":"#, warnings), (r#","infos":"#, infos)] {
            if !sentences.is_empty() {
                self.put(member);
                self.value(&sentences)?;
            }
        }
        self.put("}");
        Ok((self.bytes, self.charge))
    }

    pub fn value(&mut self, value: &impl Serialize) -> Result<(), Failure> {
        serde_json::to_writer(&mut self.bytes, value).map_err(ApiError::internal)?;
        self.charge_if_due()
    }

    /// `time` is that of an instant query. Each series is dropped once it has been written.
    pub fn answer(&mut self, answer: Answer, time: i64) -> Result<(), Failure> {
        match answer {
            Answer::Scalar(value) => {
                self.put(r#"{"resultType":"scalar","result":"#);
                self.sample(time, value);
            }
            Answer::String(text) => {
                self.put(r#"{"resultType":"string","result":["#);
                self.time(time);
                self.put(",");
                self.value(&text)?;
                self.put("]");
            }
            Answer::Vector(rows) => {
                self.put(r#"{"resultType":"vector","result":["#);
                for row in rows {
                    self.begin_series(&row.labels)?;
                    if let Some(histogram) = row.values.histogram(0) {
                        self.put(r#","histogram":"#);
                        self.histogram(time, histogram);
                    } else {
                        self.put(r#","value":"#);
                        self.sample(time, row.values[0]);
                    }
                    self.put("},");
                }
                self.end_list();
            }
            Answer::Rows(steps, rows) => {
                self.put(r#"{"resultType":"matrix","result":["#);
                for row in rows {
                    let samples = row.values.iter().enumerate().map(|(step, &value)| (steps.time(step), value));
                    let histograms = row.values.histograms().map(|(step, histogram)| (steps.time(step), &**histogram));
                    self.series(&row.labels, samples.filter(|&(_, value)| is_present(value)), histograms)?;
                }
                self.end_list();
            }
            Answer::Samples(all) => {
                self.put(r#"{"resultType":"matrix","result":["#);
                for (labels, floats) in all {
                    let histograms = floats.histograms().iter().map(|(time, histogram)| (*time, &**histogram));
                    self.series(&labels, floats.iter(), histograms)?;
                }
                self.end_list();
            }
        }
        self.put("}");
        Ok(())
    }

    fn begin_series(&mut self, labels: &LabelSet) -> Result<(), Failure> {
        self.put(r#"{"metric":"#);
        self.value(labels)
    }

    fn series<'a>(
        &mut self,
        labels: &LabelSet,
        floats: impl Iterator<Item = (i64, f64)>,
        histograms: impl Iterator<Item = (i64, &'a Histogram)>,
    ) -> Result<(), Failure> {
        self.begin_series(labels)?;
        self.list(r#","values":["#, floats, |out, (time, value)| out.sample(time, value))?;
        self.list(r#","histograms":["#, histograms, |out, (time, histogram)| out.histogram(time, histogram))?;
        self.put("},");
        Ok(())
    }

    /// Writes a member that is a list, unless that is empty.
    #[inline]
    fn list<T>(
        &mut self,
        start: &str,
        items: impl Iterator<Item = T>,
        put_item: impl Fn(&mut Self, T),
    ) -> Result<(), Failure> {
        let mut items = items.peekable();
        if items.peek().is_none() {
            return Ok(());
        }
        self.put(start);
        for item in items {
            put_item(self, item);
            self.put(",");
            self.charge_if_due()?;
        }
        self.end_list();
        Ok(())
    }

    fn histogram(&mut self, time: i64, histogram: &Histogram) {
        self.put("[");
        self.time(time);
        self.put(r#",{"count":""#);
        self.float(histogram.count);
        self.put(r#"","sum":""#);
        self.float(histogram.sum);
        self.put("\"");
        let mut buckets = histogram.buckets().peekable();
        if buckets.peek().is_some() {
            self.put(r#","buckets":["#);
            buckets.for_each(|bucket| self.bucket(histogram, bucket));
            self.end_list();
        }
        self.put("}]");
    }

    /// A bucket starts with a number that says which of its bounds it includes.
    fn bucket(&mut self, histogram: &Histogram, bucket: Bucket) {
        self.put(match histogram.included_bounds(bucket) {
            (false, true) => "[0",
            (true, false) => "[1",
            (false, false) => "[2",
            (true, true) => "[3",
        });
        for number in [bucket.lower, bucket.upper, bucket.count] {
            self.put(",\"");
            self.float(number);
            self.put("\"");
        }
        self.put("],");
    }

    /// Each item is followed by a comma, which the last must lose.
    fn end_list(&mut self) {
        self.bytes.pop_if(|last| *last == b',');
        self.put("]");
    }

    #[inline]
    fn sample(&mut self, time: i64, value: f64) {
        self.put("[");
        self.time(time);
        self.put(",\"");
        self.float(value);
        self.put("\"]");
    }

    /// Seconds, with no point if they are whole. vmalert cannot read `5.0`.
    #[inline]
    fn time(&mut self, time: i64) {
        if time < 0 {
            self.put("-");
        }
        self.put(itoa::Buffer::new().format(time.unsigned_abs() / 1000));
        let milliseconds = time.unsigned_abs() % 1000;
        if milliseconds != 0 {
            // Adding a thousand pads the number to three digits. The leading 1 is then dropped.
            self.put(".");
            self.put(&itoa::Buffer::new().format(1000 + milliseconds)[1..]);
        }
    }

    /// The shortest digits that read back exactly, with an exponent only below 1e-6 and from 1e21 on.
    #[inline]
    fn float(&mut self, value: f64) {
        let size = value.abs();
        if size < MAX_EXACT_INTEGER && (value as i64 as f64).to_bits() == value.to_bits() {
            self.put(itoa::Buffer::new().format(value as i64));
        } else if (1e-4..MAX_EXACT_INTEGER).contains(&size) {
            // This is several times quicker than `Display`, and within these bounds it writes the same.
            self.put(zmij::Buffer::new().format_finite(value));
        } else if size.is_finite() && size != 0.0 && !(1e-6..1e21).contains(&size) {
            let scientific = format!("{value:e}");
            let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
            _ = write!(self.bytes, "{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0));
        } else {
            _ = write!(self.bytes, "{}", Float(value));
        }
    }

    #[inline]
    fn put(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn charge_if_due(&mut self) -> Result<(), Failure> {
        if self.bytes.len() - self.charged >= BYTES_PER_CHARGE {
            self.charge.grow(self.bytes.len() - self.charged)?;
            self.charged = self.bytes.len();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MemoryPool;

    #[test]
    fn samples_are_written_as_prometheus_writes_them() {
        let check = |time, value, expected: &str| {
            let mut out = Encoder::begin(&Budget::new(&MemoryPool::new(0)));
            out.bytes.clear();
            out.sample(time, value);
            assert_eq!(String::from_utf8(out.bytes).unwrap(), expected);
        };
        check(5000, 18.0, r#"[5,"18"]"#);
        check(-1, -0.0, r#"[-0.001,"-0"]"#);
        check(1_718_150_400_120, 0.1 + 0.2, r#"[1718150400.120,"0.30000000000000004"]"#);
        check(0, 0.00012, r#"[0,"0.00012"]"#);
        check(0, 0.000002, r#"[0,"0.000002"]"#);
        check(0, -2.5e-7, r#"[0,"-2.5e-07"]"#);
        check(0, 4e15 + 0.5, r#"[0,"4000000000000000.5"]"#);
        check(0, 1e20, r#"[0,"100000000000000000000"]"#);
        check(0, 1e21, r#"[0,"1e+21"]"#);
        check(0, f64::NEG_INFINITY, r#"[0,"-Inf"]"#);
        check(0, f64::NAN, r#"[0,"NaN"]"#);
    }
}
