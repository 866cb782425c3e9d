//! Pages of events.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Serialize, Serializer};

use super::warnings::{Warning, Warnings};
use super::{Queries, QueryError};
use crate::model::wire::{self, Damaged};
use crate::model::{Event, Matcher};
use crate::storage::events::{DayReader, Position, stored_days};

/// A page ends here even if it has fewer events than its limit.
const MAX_PAGE_BYTES: usize = 8 << 20;
const LOSS: &str = "Redis has lost or evicted keys of this range, so events may be missing.";

pub struct EventQuery {
    pub range: RangeInclusive<i64>,
    pub matchers: Vec<Matcher>,
    /// An empty list selects every kind.
    pub kinds: Vec<String>,
    pub limit: Option<usize>,
    pub cursor: Option<EventCursor>,
}

#[derive(Default, Serialize)]
pub struct EventPage {
    events: Vec<Event>,
    next: Option<EventCursor>,
}

/// What is left to read. It carries the end of the first page's range, so that `now` does not move between pages.
#[derive(Clone)]
pub struct EventCursor {
    from: Position,
    to: i64,
}

impl Queries {
    /// A page of the team's events, in the order of time.
    pub async fn events(&self, query: &EventQuery, warnings: &Warnings) -> Result<EventPage, QueryError> {
        let EventCursor { from, to } = query.cursor.clone().unwrap_or_else(|| EventCursor::whole(&query.range));
        let matchers = Vec::from_iter(query.matchers.iter().cloned().chain(self.team.matchers()));
        let is_selected = |event: &Event| {
            let has_kind = query.kinds.is_empty() || query.kinds.contains(&event.kind);
            has_kind && matchers.iter().all(|matcher| matcher.accepts(event.label(&matcher.label)))
        };
        let limit = query.limit.unwrap_or(usize::MAX).min(self.config.query.max_points.get());
        let connection = self.reader.connector.connect().await?;
        if !self.reader.gaps(&(from.time..=to)).await?.lost.is_empty() {
            warnings.add(Warning::Lost(LOSS.into()));
        }

        let mut page = EventPage::default();
        let mut bytes = 0;
        // One event beyond the page shows that there is another page. If some are not selected, ask for more at once.
        let mut wanted = limit.saturating_add(1);
        for day in stored_days(&connection, &(from.time..=to)).await? {
            let mut reader = DayReader::new(&connection, day, &from, to);
            while let Some(found) = reader.next(wanted).await? {
                for (position, event) in found.into_iter().filter(|(_, event)| is_selected(event)) {
                    if page.events.len() == limit || bytes >= MAX_PAGE_BYTES {
                        page.next = Some(EventCursor { from: position, to });
                        return Ok(page);
                    }
                    bytes += event.bytes();
                    page.events.push(event);
                }
                wanted = wanted.saturating_mul(2);
            }
        }
        Ok(page)
    }
}

impl EventCursor {
    fn whole(range: &RangeInclusive<i64>) -> Self {
        Self { from: Position { time: *range.start(), hash: String::new() }, to: *range.end() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let cursor = Self::decode(&bytes).ok()?;
        let hash = &cursor.from.hash;
        (!hash.is_empty() && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(cursor)
    }

    fn decode(bytes: &[u8]) -> Result<Self, Damaged> {
        let mut input = wire::Cursor(bytes);
        let to = input.int()?;
        let time = input.int()?;
        let hash = input.text()?.into();
        Ok(Self { from: Position { time, hash }, to })
    }
}

impl Serialize for EventCursor {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        wire::put_int(&mut bytes, self.to);
        wire::put_int(&mut bytes, self.from.time);
        wire::put_bytes(&mut bytes, self.from.hash.as_bytes());
        out.serialize_str(&URL_SAFE_NO_PAD.encode(bytes))
    }
}
