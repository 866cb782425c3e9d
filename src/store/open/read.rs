//! Reads one bucket of one series, in commands of bounded size.

use std::ops::RangeInclusive;

use redis::{cmd, pipe};

use super::{Fields, member_time, score};
use crate::model::Columns;
use crate::model::time::Bucket;
use crate::store::keys::DETAIL;
use crate::store::session::{Session, Target};
use crate::store::{Portion, StoreError, Subject};

const FIRST_PAGE: usize = 128;
const LARGEST_PAGE: usize = 2_000;
const PAGE_BYTES: usize = 1 << 20;
/// A portion ends here, however few points that is.
const PORTION_BYTES: usize = 8 << 20;

/// Reads from the start of `range`, which is within `bucket`, until it has at least `wanted` points.
pub async fn read(
    session: &Session,
    series: Subject<'_>,
    bucket: Bucket,
    range: RangeInclusive<i64>,
    wanted: usize,
) -> Result<Portion, StoreError> {
    let key = session.keys.open_bucket(series.id, series.text, &bucket.to_string());
    let source = Source { node: session.on(series.id.shard()), detail: format!("{key}{DETAIL}"), key, range };
    match source.by_time(wanted).await? {
        Some(portion) => Ok(portion),
        None => source.read_detail_alone().await,
    }
}

struct Source<'a> {
    node: Target<'a>,
    key: String,
    detail: String,
    range: RangeInclusive<i64>,
}

impl Source<'_> {
    /// `None` if the sorted set disagrees with the detail.
    async fn by_time(&self, wanted: usize) -> Result<Option<Portion>, StoreError> {
        let (mut portion, mut bytes, mut page) = (Portion::default(), 0, FIRST_PAGE);
        // Members can share a score, so a page starts at the last one's, past those already seen with it.
        let (mut from, mut seen, to) = (score(*self.range.start()), 0, score(*self.range.end()));
        loop {
            // Not a transaction, which a full Redis would refuse. A write in between only costs the slower way.
            let mut listing = pipe();
            listing.zrangebyscore_limit(&self.key, from, to, seen as isize, page as isize);
            listing.zcard(&self.key).hlen(&self.detail);
            let (members, times, details): (Vec<String>, usize, usize) =
                self.node.pipeline(&self.key, &listing).await?;
            if times != details {
                return Ok(None);
            }
            let timed = members.iter().map(|member| Ok((self.time(member)?, member)));
            let timed = timed.collect::<Result<Vec<_>, StoreError>>()?;
            let (times, wanted_members): (Vec<i64>, Vec<&String>) =
                timed.iter().filter(|(time, _)| self.range.contains(time)).copied().unzip();
            let mut page_bytes = 1;
            if !times.is_empty() {
                let details: Vec<Option<Vec<u8>>> =
                    self.node.call(&self.detail, cmd("HMGET").arg(&self.detail).arg(wanted_members)).await?;
                for (&time, detail) in times.iter().zip(details) {
                    let Some(detail) = detail else { return Ok(None) };
                    self.add(&mut portion.columns, time, &detail)?;
                    page_bytes += detail.len();
                }
            }
            (portion.points, bytes) = (portion.points + times.len(), bytes + page_bytes);
            let Some(&(last, _)) = timed.last().filter(|_| members.len() == page) else { break };
            if portion.points >= wanted || bytes >= PORTION_BYTES {
                portion.rest = last.checked_add(1).filter(|next| next <= self.range.end());
                break;
            }
            let with_last_score = timed.iter().rev().take_while(|(time, _)| score(*time) == score(last)).count();
            seen = with_last_score + if score(last) == from { seen } else { 0 };
            from = score(last);
            // A page with none in range says nothing about their size.
            if !times.is_empty() {
                page = (PAGE_BYTES * times.len() / page_bytes).clamp(1, LARGEST_PAGE);
            }
        }
        portion.columns.settle();
        Ok(Some(portion))
    }

    async fn read_detail_alone(&self) -> Result<Portion, StoreError> {
        let (mut portion, mut cursor) = (Portion::default(), 0);
        loop {
            let (next, entries): (u64, Vec<(String, Vec<u8>)>) =
                self.node.call(&self.detail, cmd("HSCAN").arg((&self.detail, cursor, "COUNT", 500))).await?;
            for (member, detail) in entries {
                let time = self.time(&member)?;
                if self.range.contains(&time) {
                    self.add(&mut portion.columns, time, &detail)?;
                    portion.points += 1;
                }
            }
            cursor = next;
            if cursor == 0 {
                portion.columns.settle();
                return Ok(portion);
            }
        }
    }

    fn time(&self, member: &str) -> Result<i64, StoreError> {
        member_time(member).ok_or_else(|| StoreError::damaged(&self.key, "a member is not a time"))
    }

    fn add(&self, columns: &mut Columns, time: i64, detail: &[u8]) -> Result<(), StoreError> {
        let fields: Fields =
            serde_json::from_slice(detail).map_err(|error| StoreError::damaged(&self.detail, error))?;
        fields.into_iter().for_each(|(field, value)| columns.push(&field, time, value));
        Ok(())
    }
}
