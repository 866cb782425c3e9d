//! Keys that hold a pile: the packed layout's points, and rollups in either layout.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use redis::{Script, cmd};

use super::session::Target;
use super::{Lease, Portion, StoreError};
use crate::codec::pile::{self, Compacted, Effort, Kind, Piece};
use crate::model::Columns;
use crate::model::time::overlap;

static REWRITE: LazyLock<Script> = script!(even_when_full "rewrite");

/// What one call of a script writes, unless a single pile is larger.
pub(super) const CALL_BYTES: usize = 256 * 1024;

pub(super) struct Pile {
    pub key: String,
    /// Empty if there is no such key.
    pub bytes: Vec<u8>,
}

/// What a key is to hold from now on.
pub(super) struct Rewrite {
    key: String,
    content: Compacted,
    expiry: i64,
}

impl Pile {
    pub async fn get(node: Target<'_>, key: String) -> Result<Self, StoreError> {
        let bytes: Option<Vec<u8>> = node.call(&key, cmd("GET").arg(&key)).await?;
        Ok(Self { key, bytes: bytes.unwrap_or_default() })
    }

    pub fn pieces(&self) -> Result<Vec<Piece<'_>>, StoreError> {
        pile::pieces(&self.bytes).map_err(|damage| StoreError::damaged(&self.key, damage))
    }

    /// The keys of its parts.
    pub fn parts(&self) -> Result<impl Iterator<Item = String>, StoreError> {
        let count = self.pieces()?.iter().filter(|piece| piece.kind == Kind::Part).count();
        Ok((0..count).map(|number| part_key(&self.key, number)))
    }

    /// Its values from the start of `range`, to a weight of about `most`.
    pub async fn read(
        &self,
        node: Target<'_>,
        range: &RangeInclusive<i64>,
        most: usize,
    ) -> Result<Portion, StoreError> {
        let mut gathered = Gathered { columns: Columns::default(), range: range.clone(), weight: 0, most };
        for (number, piece) in self.pieces()?.iter().enumerate() {
            if piece.kind != Kind::Part {
                gathered.add(piece, &self.key)?;
            } else if gathered.wants(piece) {
                let part = Self::get(node, part_key(&self.key, number)).await?;
                part.pieces()?.iter().try_for_each(|piece| gathered.add(piece, &part.key))?;
            }
        }
        let (mut columns, end) = (gathered.columns, *gathered.range.end());
        columns.settle();
        Ok(Portion { points: columns.longest(), columns, rest: (end < *range.end()).then(|| end + 1) })
    }

    /// `None` if it is as compact as is worth the effort.
    pub fn compacted(&self, effort: Effort, expiry: i64) -> Result<Option<Rewrite>, StoreError> {
        let content = pile::compact(&self.bytes, effort).map_err(|damage| StoreError::damaged(&self.key, damage))?;
        Ok(content.map(|content| Rewrite { key: self.key.clone(), content, expiry }))
    }

    pub fn with_chunk(mut self, columns: &Columns, effort: Effort, expiry: i64) -> Result<Rewrite, StoreError> {
        pile::put_chunk(&mut self.bytes, columns).map_err(|damage| StoreError::damaged(&self.key, damage))?;
        let compacted = self.compacted(effort, expiry)?;
        Ok(compacted.unwrap_or(Rewrite { key: self.key, content: Compacted { head: self.bytes, part: None }, expiry }))
    }
}

fn part_key(key: &str, number: usize) -> String {
    format!("{key}:{number}")
}

struct Gathered {
    columns: Columns,
    /// Its end moves back to keep the weight down.
    range: RangeInclusive<i64>,
    weight: usize,
    most: usize,
}

impl Gathered {
    fn wants(&self, piece: &Piece) -> bool {
        !overlap(&self.range, &piece.times()).is_empty()
    }

    fn add(&mut self, piece: &Piece, key: &str) -> Result<(), StoreError> {
        if !self.wants(piece) {
            return Ok(());
        }
        let mut own = Columns::default();
        piece.add_to(&mut own).map_err(|damage| StoreError::damaged(key, damage))?;
        own.narrow(&self.range, &[]);
        self.weight += own.weight();
        self.columns.append(own);
        if self.weight / 2 > self.most {
            self.columns.settle();
            let end = self.columns.time_of_weight(self.most).unwrap_or(*self.range.end());
            self.range = *self.range.start()..=end;
            self.columns.narrow(&self.range, &[]);
            self.weight = self.columns.weight();
        }
        Ok(())
    }
}

impl Rewrite {
    pub fn bytes(&self) -> usize {
        self.content.head.len() + self.content.part.as_ref().map_or(0, |(_, part)| part.len())
    }
}

impl Lease {
    /// All of them or none.
    pub(super) async fn rewrite(&self, rewrites: &[Rewrite]) -> Result<(), StoreError> {
        let Some(first) = rewrites.first() else { return Ok(()) };
        let mut call = self.guard(&REWRITE);
        for Rewrite { key, content, expiry } in rewrites {
            call.key(key).arg(&content.head[..]).arg(expiry);
            if let Some((number, part)) = &content.part {
                call.key(part_key(key, *number)).arg(&part[..]).arg("");
            }
        }
        self.node().script(&first.key, &call).await
    }
}
