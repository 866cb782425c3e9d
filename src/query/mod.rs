//! Answers queries from Redis and the archive, one bounded page at a time.
//!
//! A query finds its series (`find`), and opens a `scan` over them, through which all their data is read. `series`
//! reads one series as points or as windows, and `page` or `top` puts the answer together.
//!
//! Series are found only in `find` and `columns`, which add the matchers of the caller's team.
//!
//! PromQL's `engine` finds `columns` instead, and has `column_reader` read each of them through a scan.

mod archive_search;
mod archived;
mod cache;
mod cardinality;
mod column_listing;
mod column_reader;
mod columns;
mod context;
mod count;
mod cursor;
mod day;
mod engine;
mod error;
mod events;
mod find;
mod latest;
mod listing;
mod metadata;
mod names;
mod ordered_reader;
mod page;
mod prometheus_view;
mod samples;
mod scan;
mod series;
mod sheet;
mod step;
mod threads;
mod top;
mod typed_time;
mod warnings;

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use archived::Archived;
pub use cache::{Cache, Computed};
pub use column_listing::Scope;
pub use columns::Column;
use context::{Context, PartialWindows};
pub use cursor::Cursor;
pub use engine::{Answer, Outcome, Request, is_present};
pub use error::QueryError;
pub use events::{EventCursor, EventQuery};
use jiff::tz::TimeZone;
pub use listing::NameKind;
pub use page::Page;
pub use samples::SampleScan;
use scan::Scan;
use series::{read_points, read_windows, step_within_day};
pub use sheet::{Sheet, SheetStyle, for_terminal};
use threads::Threads;
pub use top::{Ranked, Ranking};
pub use typed_time::parse_time;
pub use warnings::Warnings;

use crate::archive::CurrentArchive;
use crate::config::{Config, Tier};
use crate::model::{Aggregate, Budget, Grid, MemoryPool, Selector, Series, Team, time};
use crate::storage::{PartialRead, Policy, Reader, Store};
use crate::telemetry::Metrics;

#[derive(Clone, Debug)]
pub struct Query {
    pub selector: Selector,
    /// An empty list selects every field.
    pub fields: Vec<String>,
    pub range: RangeInclusive<i64>,
    pub limit: Option<usize>,
    pub cursor: Option<Cursor>,
}

impl Query {
    /// The range to read. A cursor carries the range of the first page, so that `-2h` does not move between pages.
    fn range(&self) -> RangeInclusive<i64> {
        match &self.cursor {
            Some(cursor) => cursor.range.clone(),
            None => self.range.clone(),
        }
    }

    /// The range to read of `series`, without the part that earlier pages have returned.
    fn range_of(&self, series: &Series) -> RangeInclusive<i64> {
        match &self.cursor {
            Some(cursor) if cursor.series == series.text() => time::overlap(&cursor.range, &(cursor.time..=i64::MAX)),
            _ => self.range(),
        }
    }
}

/// How wide the windows of an aggregate are.
#[derive(Clone, Debug)]
pub enum Resolution {
    Grid(Grid),
    /// Wide enough for a series to have at most this many windows. With a time zone, whole days are local days.
    MaxPoints(usize, Option<TimeZone>),
}

/// What all queries share. It answers none itself, so that every read has to say whose it is.
#[derive(Clone)]
pub struct QueryService(Queries);

/// One team's access to the stored data.
///
/// Call each query within [`Queries::run`]. If its answer may be incomplete, it adds the reasons to `warnings`.
#[derive(Clone)]
pub struct Queries {
    team: Team,
    config: Arc<Config>,
    reader: Arc<Reader>,
    archived: Arc<Archived>,
    memory: Arc<MemoryPool>,
    threads: Arc<Threads>,
}

impl QueryService {
    pub fn new(config: &Arc<Config>, metrics: &Metrics, store: &Store, archive: CurrentArchive) -> io::Result<Self> {
        Ok(Self(Queries {
            team: Team::UNRESTRICTED,
            config: config.clone(),
            reader: Arc::new(Reader::new(store)),
            archived: Arc::new(Archived::new(metrics, archive)),
            memory: MemoryPool::new(config.query.max_memory.bytes()),
            threads: Arc::new(Threads::start(config.query.timeout)?),
        }))
    }

    pub fn for_team(&self, team: Team) -> Queries {
        Queries { team, ..self.0.clone() }
    }
}

impl Queries {
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// Does the work of one request, from compiling its patterns to encoding its reply, within the limits on queries.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = Result<T, QueryError>> {
        // Unboxed, the large state of `work` would be copied into each future that wraps it, and overflow the stack.
        self.threads.run(Box::pin(work))
    }

    /// A new account with `query.max_memory`, for one request.
    pub fn budget(&self) -> Budget {
        Budget::new(&self.memory)
    }

    /// A page of raw points.
    pub async fn points(&self, query: &Query, warnings: &Warnings) -> Result<Page, QueryError> {
        let policy = self.reader.policy().await?;
        let scan = self.scan(query, policy, &[], warnings).await?;
        let context = &Context::new(&scan, query.range(), warnings);
        let read = |found, range, amount| read_points(context, found, range, amount);
        page::fill(query, &scan.series, self.limit(query), read).await
    }

    /// A page with one point for each window that holds a number. The point's time is the window's start.
    pub async fn windows(
        &self,
        query: &Query,
        resolution: Resolution,
        aggregate: Aggregate,
        warnings: &Warnings,
    ) -> Result<Page, QueryError> {
        let policy = self.reader.policy().await?;
        let grid = &match resolution {
            Resolution::Grid(grid) => grid,
            Resolution::MaxPoints(max_points, zone) => step::pick_grid(&query.range(), max_points, zone, &policy),
        };
        let tiers = policy.tiers().chain(step_within_day(grid));
        let scan = self.scan(query, policy, &tiers, warnings).await?;
        let context = &Context::new(&scan, query.range(), warnings);
        let read = |found, range: RangeInclusive<i64>, amount| async move {
            let PartialWindows { windows, rest } = read_windows(context, found, &range, grid, amount).await?;
            for (field, of_field) in &windows.0 {
                if let Some(left_out) = of_field.iter().map(|(_, summary)| summary.left_out).max() {
                    warnings.add_left_out(field, left_out);
                }
                if of_field.iter().any(|(_, summary)| summary.leaves_out_histograms(aggregate)) {
                    warnings.add_histograms_left_out(field);
                }
            }
            let columns = windows.aggregate(aggregate);
            Ok(PartialRead { points: columns.longest(), columns, rest })
        };
        let page = page::fill(query, &scan.series, self.limit(query), read).await?;
        Ok(Page { step: Some(grid.usual_length()), ..page })
    }

    /// The series that rank first by one aggregate over the whole range.
    pub async fn top(&self, query: &Query, ranking: Ranking, warnings: &Warnings) -> Result<Vec<Ranked>, QueryError> {
        let policy = self.reader.policy().await?;
        let tiers = policy.tiers().chain(time::DAY);
        let scan = self.scan(query, policy, &tiers, warnings).await?;
        let context = Context::new(&scan, query.range.clone(), warnings);
        top::rank(&context, ranking, self.limit(query)).await
    }

    /// Finds the query's series, and opens a scan over them. `tiers` are those that can stand in for raw points.
    async fn scan<'a>(
        &'a self,
        query: &'a Query,
        policy: Arc<Policy>,
        tiers: &[Tier],
        warnings: &Warnings,
    ) -> Result<Scan<'a>, QueryError> {
        let selection = self.find(query, &policy, tiers, warnings).await?;
        Ok(Scan::new(selection, &query.fields, policy, self.config.storage.bucket, warnings))
    }

    fn limit(&self, query: &Query) -> usize {
        query.limit.unwrap_or(usize::MAX).min(self.config.query.max_points.get())
    }
}
