//! Sorts the rows of a journal's blocks by series, for folding and for queries.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::HashMap;

use super::block::{Block, RowKind};
use crate::model::wire::Damaged;
use crate::model::{Cell, Columns, SAMPLE_FIELD, Shape, Value};

/// Stands for the place of a series that is not wanted.
const UNWANTED: u32 = u32::MAX;
/// Stands for the place of a series whose name is in a block that could not be read.
const UNNAMED: u32 = u32::MAX - 1;
/// Series numbers are taken in groups of this many, so that a query for a few series passes over most runs unread.
const NUMBERS_PER_GROUP: usize = 16;
/// The most cells that room is made for in advance.
const RESERVED_CELLS: usize = 256;

/// What some blocks hold of the wanted series. It refers to the blocks, and copies nothing out of them.
#[derive(Default)]
pub struct SortedRows {
    blocks: Vec<Arc<Block>>,
    /// In the order of their texts.
    series: Vec<SeriesRows>,
    /// By series, then by time, then in the order of writing.
    rows: Vec<RowPlace>,
    /// Why some rows are left out, if any are.
    pub damage: Option<Damaged>,
}

struct SeriesRows {
    name: NamePlace,
    rows: Range<u32>,
}

#[derive(Clone)]
struct NamePlace {
    block: u32,
    text: Range<u32>,
}

#[derive(Clone, Copy, Default)]
pub struct RowPlace {
    pub time: i64,
    block: u32,
    offset: u32,
}

/// The wanted names of some blocks, as they are met. A series has one in each numbering that it is in.
#[derive(Default)]
pub struct Sorter {
    blocks: Vec<Arc<Block>>,
    names: Vec<NamePlace>,
    /// For each numbering and series number, an index into `names`.
    numberings: HashMap<u64, Vec<u32>>,
}

impl NamePlace {
    fn text<'a>(&self, blocks: &'a [Arc<Block>]) -> &'a str {
        &blocks[self.block as usize].names[self.text.start as usize..self.text.end as usize]
    }
}

impl Sorter {
    /// Adds the next block. `is_wanted` is asked about each series that it names.
    pub fn add(&mut self, block: Arc<Block>, mut is_wanted: impl FnMut(&str) -> bool) {
        let places = self.numberings.entry(block.numbering).or_default();
        // A reader may meet a block twice, if its journal was sealed while it was read.
        if places.len() <= block.first_number {
            places.resize(block.first_number, UNNAMED);
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', block.names.as_bytes()) {
                if is_wanted(&block.names[start..end]) {
                    places.push(self.names.len() as u32);
                    self.names.push(NamePlace { block: self.blocks.len() as u32, text: start as u32..end as u32 });
                } else {
                    places.push(UNWANTED);
                }
                start = end + 1;
            }
        }
        self.blocks.push(block);
    }

    /// Sorts the rows that are of `kind` and within `range`.
    pub fn finish(mut self, kind: RowKind, range: &RangeInclusive<i64>) -> SortedRows {
        let names = self.rank_names();
        let groups = self.wanted_groups();
        let mut counts = vec![0_u32; names.len()];
        let damage = self.visit_wanted(&groups, kind, range, |series, _| counts[series] += 1).err();

        let mut series = Vec::with_capacity(names.len());
        let mut next_rows = Vec::with_capacity(names.len());
        let mut total = 0;
        for (name, count) in names.into_iter().zip(counts) {
            next_rows.push(total as usize);
            if count > 0 {
                series.push(SeriesRows { name, rows: total..total + count });
            }
            total += count;
        }
        if series.is_empty() {
            return SortedRows { damage, ..SortedRows::default() };
        }

        let mut rows = vec![RowPlace::default(); total as usize];
        _ = self.visit_wanted(&groups, kind, range, |series, row| {
            rows[next_rows[series]] = row;
            next_rows[series] += 1;
        });
        for SeriesRows { rows: own, .. } in &series {
            rows[own.start as usize..own.end as usize].sort_by_key(|row| row.time);
        }
        SortedRows { blocks: self.blocks, series, rows, damage }
    }

    /// Returns the distinct names in order, and makes `numberings` refer to that list.
    fn rank_names(&mut self) -> Vec<NamePlace> {
        let mut sorted = Vec::from_iter(self.names.iter().map(|name| name.text(&self.blocks)).zip(0..));
        sorted.sort_unstable_by_key(|&(text, _)| text);
        let mut distinct = Vec::new();
        let mut ranks = vec![0; self.names.len()];
        for same in sorted.chunk_by(|a, b| a.0 == b.0) {
            for &(_, index) in same {
                ranks[index] = distinct.len() as u32;
            }
            distinct.push(self.names[same[0].1].clone());
        }
        for place in self.numberings.values_mut().flatten().filter(|place| **place < UNNAMED) {
            *place = ranks[*place as usize];
        }
        distinct
    }

    /// For each numbering, whether each group of its numbers has a series that may be wanted.
    fn wanted_groups(&self) -> HashMap<u64, Vec<bool>> {
        let has_wanted = |group: &[u32]| group.iter().any(|&place| place != UNWANTED);
        let groups_of = |places: &[u32]| places.chunks(NUMBERS_PER_GROUP).map(has_wanted).collect();
        self.numberings.iter().map(|(&numbering, places)| (numbering, groups_of(places))).collect()
    }

    /// Visits all the wanted rows that can be read, and then fails if any could not be.
    #[inline]
    fn visit_wanted(
        &self,
        wanted_groups: &HashMap<u64, Vec<bool>>,
        kind: RowKind,
        range: &RangeInclusive<i64>,
        mut visit: impl FnMut(usize, RowPlace),
    ) -> Result<(), Damaged> {
        let mut outcome = Ok(());
        for (index, block) in (0..).zip(&self.blocks).filter(|(_, block)| block.kind == kind) {
            let places = self.numberings.get(&block.numbering).map_or(&[][..], Vec::as_slice);
            let groups = wanted_groups.get(&block.numbering).map_or(&[][..], Vec::as_slice);
            let mut has_unnamed = false;
            let visited = block.visit_runs(|run| {
                let first = run.first_number as usize;
                let named = places.get(first..).unwrap_or_default();
                has_unnamed |= named.len() < run.count as usize;
                let own_groups = first / NUMBERS_PER_GROUP..(first + run.count as usize).div_ceil(NUMBERS_PER_GROUP);
                if groups.get(own_groups).is_some_and(|own| !own.contains(&true)) {
                    return;
                }
                let is_in_range = range.contains(&run.time);
                for (row, &series) in (0..run.count).zip(named) {
                    has_unnamed |= series == UNNAMED;
                    if series < UNNAMED && is_in_range {
                        visit(series as usize, RowPlace { time: run.time, block: index, offset: run.offset_of(row) });
                    }
                }
            });
            outcome = outcome.and(visited);
            if has_unnamed {
                outcome = outcome.and(Err(Damaged("the names of some of its series are lost")));
            }
        }
        outcome
    }
}

impl SortedRows {
    /// Each series' text and rows, in the order of the texts.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[RowPlace])> {
        self.series.iter().map(|series| (series.name.text(&self.blocks), self.rows_of(series)))
    }

    pub fn of(&self, text: &str) -> &[RowPlace] {
        let found = self.series.binary_search_by(|series| series.name.text(&self.blocks).cmp(text));
        found.map_or(&[], |index| self.rows_of(&self.series[index]))
    }

    /// The memory that it takes, apart from the blocks.
    pub fn index_bytes(&self) -> usize {
        size_of_val(&self.rows[..]) + size_of_val(&self.series[..])
    }

    fn rows_of(&self, series: &SeriesRows) -> &[RowPlace] {
        &self.rows[series.rows.start as usize..series.rows.end as usize]
    }

    /// About the bytes that `rows` take in their blocks.
    pub fn bytes(&self, rows: &[RowPlace]) -> u64 {
        let value_bytes = |row: &RowPlace| {
            self.blocks[row.block as usize].fields_at(row.offset).map_or(0, |(_, values)| values.len())
        };
        rows.iter().map(|row| 4 + value_bytes(row) as u64).sum()
    }

    pub fn shape(&self, row: &RowPlace) -> Result<&Shape, Damaged> {
        Ok(self.blocks[row.block as usize].fields_at(row.offset)?.0)
    }

    /// The values of `rows`, if each has only the field `value` and that is a float.
    pub fn samples(&self, rows: &[RowPlace]) -> Option<Vec<f64>> {
        let mut floats = Vec::with_capacity(rows.len());
        for row in rows {
            floats.push(self.blocks[row.block as usize].sample_at(row.offset)?);
        }
        Some(floats)
    }

    /// The values that `rows` have for `fields`, or for all fields if none is given. Each value of a listing is `true`.
    ///
    /// It stops once they weigh more than `max_weight`, and also returns the number of rows that it has taken.
    pub fn columns(
        &self,
        rows: &[RowPlace],
        fields: &[String],
        max_weight: usize,
    ) -> Result<(Columns, usize), Damaged> {
        if rows.len() <= max_weight
            && (fields.is_empty() || fields.iter().any(|field| field == SAMPLE_FIELD))
            && let Some(floats) = self.samples(rows).filter(|floats| !floats.is_empty())
        {
            let cells = rows.iter().zip(floats).map(|(row, float)| (row.time, Value::Float(float))).collect();
            return Ok((Columns([(SAMPLE_FIELD.into(), cells)].into()), rows.len()));
        }
        let mut columns = Columns::default();
        let mut current = None::<SameShape>;
        let mut scratch = Vec::new();
        let mut weight = 0;
        let mut taken = 0;
        while weight <= max_weight
            && let Some(row) = rows.get(taken)
        {
            let block = &self.blocks[row.block as usize];
            let (shape, values) = block.fields_at(row.offset)?;
            if let Some(ended) = current.take_if(|current| current.shape != shape) {
                ended.add_to(&mut columns);
            }
            let current = current.get_or_insert_with(|| SameShape::new(shape, fields, rows.len() - taken));
            if block.kind == RowKind::Listing {
                for cells in current.cells.iter_mut().flatten() {
                    cells.push((row.time, Value::Bool(true)));
                }
            } else {
                for (cells, (_, value)) in current.cells.iter_mut().zip(shape.fields(values, &mut scratch)?) {
                    if let Some(cells) = cells {
                        weight += Columns::weight_of(value);
                        cells.push((row.time, value.clone().into_owned()));
                    }
                }
            }
            taken += 1;
        }
        if let Some(current) = current {
            current.add_to(&mut columns);
        }
        Ok((columns, taken))
    }
}

/// The cells of consecutive rows that have one shape. Gathering them here spares looking each field up by its name.
struct SameShape<'a> {
    shape: &'a Shape,
    /// For each of the shape's fields, its cells if it is wanted.
    cells: Vec<Option<Vec<Cell>>>,
}

impl<'a> SameShape<'a> {
    fn new(shape: &'a Shape, fields: &[String], max_rows: usize) -> Self {
        let capacity = max_rows.min(RESERVED_CELLS / shape.len().max(1));
        let is_wanted = |name: &str| fields.is_empty() || fields.iter().any(|field| field == name);
        Self { shape, cells: shape.names().map(|name| is_wanted(name).then(|| Vec::with_capacity(capacity))).collect() }
    }

    fn add_to(self, columns: &mut Columns) {
        for (name, cells) in self.shape.names().zip(self.cells) {
            if let Some(cells) = cells {
                columns.extend(name, cells);
            }
        }
    }
}

/// Those of one series' sorted `rows` that are within `range`.
pub fn rows_within<'a>(rows: &'a [RowPlace], range: &RangeInclusive<i64>) -> &'a [RowPlace] {
    let from_start = &rows[rows.partition_point(|row| row.time < *range.start())..];
    &from_start[..from_start.partition_point(|row| row.time <= *range.end())]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::block::Numbering;
    use crate::model::time::HOUR;
    use crate::testing::batch_of;

    const GOLDEN: [&[u8]; 2] =
        [include_bytes!("../../tests/golden/block-v2-first"), include_bytes!("../../tests/golden/block-v2-second")];
    const GOLDEN_LINES: [&str; 2] = [
        "cpu,host=b user=37.2,idle=60i 1718150400000000250\ncpu,host=a open=true,by=\"潮\" 1718150460000000000",
        "cpu,host=b user=-0.0,idle=18446744073709551615u 1718150400000000250\ndisk used=1i 5",
    ];

    fn encode(numbering: &mut Numbering, kind: RowKind, lines: &str) -> Vec<Vec<u8>> {
        numbering.encode(kind, &Vec::from_iter(batch_of(lines).points()))
    }

    fn sort(blocks: &[&[u8]], kind: RowKind) -> SortedRows {
        let mut sorter = Sorter::default();
        for block in blocks {
            sorter.add(Block::decode(block.to_vec()).unwrap().into(), |text| text != "unwanted");
        }
        sorter.finish(kind, &(i64::MIN..=i64::MAX))
    }

    fn columns_of(sorted: &SortedRows, text: &str) -> Columns {
        let (mut columns, _) = sorted.columns(sorted.of(text), &[], usize::MAX).unwrap();
        columns.sort_and_dedup();
        columns
    }

    #[test]
    fn the_golden_blocks_read_whole_and_the_later_value_wins() {
        let sorted = sort(&GOLDEN, RowKind::Samples);
        assert_eq!(Vec::from_iter(sorted.iter().map(|(text, _)| text)), ["cpu,host=a", "cpu,host=b", "disk"]);
        let columns = columns_of(&sorted, "cpu,host=b").0;
        assert_eq!(columns["user"], [(1_718_150_400_000_000_250, Value::Float(-0.0))]);
        assert_eq!(columns["idle"], [(1_718_150_400_000_000_250, Value::UInt(u64::MAX))]);
        assert_eq!(columns_of(&sorted, "cpu,host=a").0["by"][0].1, Value::Str("潮".into()));

        let mut numbering = Numbering::new(7);
        assert_eq!(GOLDEN_LINES.map(|lines| encode(&mut numbering, RowKind::Samples, lines).concat()), GOLDEN);
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        for bit in 0..8 * GOLDEN[0].len() {
            let mut flipped = GOLDEN[0].to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Block::decode(flipped).is_err());
        }
    }

    #[test]
    fn a_lost_block_costs_only_the_series_that_it_named() {
        let sorted = sort(&GOLDEN[1..], RowKind::Samples);
        assert_eq!(Vec::from_iter(sorted.iter().map(|(text, _)| text)), ["disk"]);
        assert!(sorted.damage.is_some());
    }

    #[test]
    fn two_writers_may_give_one_series_different_numbers() {
        let first = encode(&mut Numbering::new(1), RowKind::Samples, "unwanted v=0i 1\nm v=1i 1\nm v=2i 3").concat();
        let second = encode(&mut Numbering::new(2), RowKind::Samples, "m v=3i 3\nm v=4i 2").concat();
        let sorted = sort(&[&first, &second], RowKind::Samples);
        assert_eq!(columns_of(&sorted, "m").0["v"], [(1, Value::Int(1)), (2, Value::Int(4)), (3, Value::Int(3))]);
        assert_eq!(sorted.iter().count(), 1);
    }

    #[test]
    fn a_listing_has_each_hour_and_list_of_fields_once() {
        let mut numbering = Numbering::new(1);
        let block = encode(&mut numbering, RowKind::Listing, &format!("m a=1 1\nm a=2 2\nm b=1 3\nm a=3 {}", HOUR + 1));
        assert!(encode(&mut numbering, RowKind::Listing, "m a=4 4").is_empty());
        let sorted = sort(&[&block[0]], RowKind::Listing);
        assert_eq!(sorted.of("m").len(), 3);
        assert_eq!(columns_of(&sorted, "m").0["a"], [(0, Value::Bool(true)), (HOUR, Value::Bool(true))]);
    }
}
