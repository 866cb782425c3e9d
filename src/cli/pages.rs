//! Fetches the pages of points that a route gives, one at a time.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::thread::sleep;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::client::{self, Client, ClientError};
use crate::config::Config;
use crate::model::time::MILLISECOND;
use crate::model::{Columns, Invalid, Series, Value};
use crate::query::for_terminal;

/// How long a page may take to arrive, on top of `query.timeout`.
const TRANSFER_TIME: Duration = Duration::from_secs(30);
/// This sets a command's memory, since it holds one page at a time.
const PAGE_POINTS: usize = 50_000;
/// How often a later page is asked for again, a second apart, so that passing trouble does not waste the earlier ones.
const RETRIES: usize = 10;

#[derive(Default, Deserialize)]
pub struct Page {
    pub series: Vec<SeriesPoints>,
    pub step: Option<i64>,
    pub next: Option<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
pub struct SeriesPoints {
    pub metric: String,
    pub labels: BTreeMap<String, String>,
    pub points: Vec<Point>,
}

#[derive(Deserialize, Serialize)]
pub struct Point {
    timestamp: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    nanos: Option<i64>,
    pub fields: BTreeMap<String, Value<'static>>,
}

/// An iterator over a route's pages. A clone reads the remaining ones again, for the same range of time.
#[derive(Clone)]
pub struct Pages<'a> {
    client: &'a Client,
    path: &'a str,
    /// It is empty before the first page, and `None` after the last.
    cursor: Option<String>,
    points_left: usize,
}

/// What the pages so far have said, apart from their points.
#[derive(Default, Serialize)]
pub struct Ending {
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<i64>,
    pub next: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub points: usize,
}

/// A client that waits as long as a query may take.
pub fn client(config: &Config, daemon: &client::Arguments) -> Result<Client, ClientError> {
    Client::new(config, daemon, config.query.timeout.get() + TRANSFER_TIME)
}

pub fn fetch<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, String> {
    fetch_with_retries(client, path, 0)
}

fn fetch_with_retries<T: DeserializeOwned>(client: &Client, path: &str, retries: usize) -> Result<T, String> {
    let mut reply = client.get(path);
    for _ in 0..retries {
        if reply.as_ref().is_ok_and(|reply| !reply.is_transient()) {
            break;
        }
        sleep(Duration::from_secs(1));
        reply = client.get(path);
    }
    let reply = reply.map_err(|error| error.to_string())?;
    if reply.status != 200 {
        return Err(format!("the daemon answered {}", for_terminal(&reply.cause())));
    }
    serde_json::from_slice(&reply.body).map_err(|error| format!("{} does not answer as tidegate: {error}", client.url))
}

impl<'a> Pages<'a> {
    /// `path` has parameters already. The pages end after `limit` points.
    pub fn new(client: &'a Client, path: &'a str, limit: Option<NonZeroUsize>) -> Self {
        Self { client, path, cursor: Some(String::new()), points_left: limit.map_or(usize::MAX, NonZeroUsize::get) }
    }

    fn fetch_page(&mut self, cursor: &str) -> Result<Page, String> {
        let path = format!("{}&limit={}&cursor={cursor}", self.path, self.points_left.min(PAGE_POINTS));
        let page: Page = fetch_with_retries(self.client, &path, if cursor.is_empty() { 0 } else { RETRIES })?;
        self.points_left = self.points_left.saturating_sub(page.point_count());
        self.cursor = page.next.clone().filter(|_| self.points_left > 0);
        Ok(page)
    }
}

impl Iterator for Pages<'_> {
    type Item = Result<Page, String>;

    fn next(&mut self) -> Option<Self::Item> {
        let cursor = self.cursor.take()?;
        Some(self.fetch_page(&cursor))
    }
}

impl Page {
    fn point_count(&self) -> usize {
        self.series.iter().map(|series| series.points.len()).sum()
    }

    pub fn into_columns(self) -> Result<Vec<(Series, Columns)>, Invalid> {
        self.series.into_iter().map(SeriesPoints::into_columns).collect()
    }
}

impl SeriesPoints {
    fn into_columns(self) -> Result<(Series, Columns), Invalid> {
        let mut labels = Vec::from_iter(self.labels.iter().map(|(name, value)| (name.into(), value.into())));
        let mut columns = Columns::default();
        for point in self.points {
            let time = point.time().unwrap_or_default();
            for (field, value) in point.fields {
                columns.push(&field, time, value);
            }
        }
        Ok((Series::new(&self.metric, &mut labels)?, columns))
    }
}

impl Point {
    /// In nanoseconds, unless an `i64` cannot hold it.
    pub fn time(&self) -> Option<i64> {
        (i128::from(self.timestamp) * i128::from(MILLISECOND) + i128::from(self.nanos.unwrap_or(0))).try_into().ok()
    }
}

impl Ending {
    pub fn add(&mut self, page: &Page) {
        self.step = page.step;
        self.next.clone_from(&page.next);
        self.points += page.point_count();
        for warning in &page.warnings {
            self.warn(warning);
        }
    }

    pub fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|known| known == warning) {
            self.warnings.push(warning.into());
        }
    }

    /// The warnings, as lines for standard error.
    pub fn warning_lines(&self) -> String {
        self.warnings.iter().map(|warning| format!("warning: {}\n", for_terminal(warning))).collect()
    }
}
