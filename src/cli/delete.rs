//! `tidegate delete`

use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::output::{count, counted, print};
use super::{Outcome, progress};
use crate::admin::Inspector;
use crate::archive::CurrentArchive;
use crate::config::{Config, SelectorText};
use crate::jobs;
use crate::model::time::{self, SECOND, YEAR};
use crate::model::{Series, Team, excerpt};
use crate::query::{QueryService, Warnings, for_terminal, parse_time};
use crate::storage::{Deletion, Store};
use crate::telemetry::Metrics;

pub const EXAMPLES: &str = r#"Examples:
  tidegate delete 'cpu{host=~"web.*"}' --from 2024-06-12T10:00:00Z --to 2024-06-12T10:05:00Z
  tidegate delete http_requests --yes"#;

const UNFINISHED: &str = "The points are hidden, but the delete has not ended: remove the cause and run it again. \
                          Until then, points that are written to its range are deleted too";

/// The report names this many series, those with the most points first.
const LISTED_SERIES: usize = 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Stored metrics, with all their fields, selected as in PromQL
    selector: SelectorText,
    /// Unix time, RFC 3339, a date, now, or a time before now such as -2h [default: the oldest point]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// The last instant to delete [default: the newest point]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Delete the points. Without this, the command only says what would go
    #[arg(long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    selector: String,
    /// Set for `doctor --delete-metric`.
    #[serde(skip_serializing_if = "Option::is_none")]
    metric: Option<String>,
    deleted: bool,
    series: usize,
    points: u64,
    largest: Vec<Listed>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Listed {
    series: String,
    points: u64,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let now = time::now();
    let read = |flag: &str, text: &Option<String>| {
        let time = text.as_ref().map(|text| parse_time(text, now, &TimeZone::UTC));
        time.transpose().map_err(|error| format!("{flag}: {error}"))
    };
    let (from, to) = (read("--from", &arguments.from)?, read("--to", &arguments.to)?);
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err("--from is after --to".into());
    }
    let report = delete(config, deletion(config, arguments.selector.clone(), from, to), arguments.yes).await?;
    print(&report, arguments.json)?;
    Ok(ExitCode::SUCCESS)
}

/// `tidegate doctor --delete-metric`
pub async fn whole_metric(config: &Arc<Config>, metric: &str, yes: bool, json: bool) -> Outcome {
    let selector = format!("{{__name__={}}}", serde_json::json!(metric)).parse::<SelectorText>()?;
    let report = delete(config, deletion(config, selector, None, None), yes).await?;
    if report.series == 0 {
        return Err(format!("the store has no metric {}", excerpt(metric)).into());
    }
    print(&Report { metric: Some(metric.into()), ..report }, json)?;
    Ok(ExitCode::SUCCESS)
}

/// The range is kept to the times that a stored point can have, so an unfinished delete does not hide tomorrow's.
fn deletion(config: &Config, selector: SelectorText, from: Option<i64>, to: Option<i64>) -> Deletion {
    let now = time::now();
    let (earliest, latest) = (now - 101 * YEAR, now + config.clock.max_future.nanos() + SECOND);
    Deletion { selector, from: from.unwrap_or(earliest).max(earliest), to: to.unwrap_or(latest).min(latest) }
}

async fn delete(
    config: &Arc<Config>,
    deletion: Deletion,
    has_consent: bool,
) -> Result<Report, Box<dyn std::error::Error>> {
    // A runaway metric has more series than any query may.
    let mut config = Config::clone(config);
    config.query.max_series = NonZeroUsize::new(u32::MAX as usize).unwrap_or(NonZeroUsize::MAX);
    let config = &Arc::new(config);
    let metrics = Arc::new(Metrics::new()?);
    let store = Store::new(config.clone(), metrics.clone())?;
    let inspector = Inspector::open(&store).await?;
    inspector.check_settings().await?;
    let archive = CurrentArchive::new(config, &metrics)?;
    let steps = progress::bar("steps");
    let show_steps = |done, total| steps.show(done, total);

    let warnings = Warnings::default();
    let mut counts = Vec::new();
    if inspector.has_meta().await? {
        let spinner = progress::elapsed();
        let show = |done, total| spinner.set_message(format!("counted {done} of {total} series"));
        let queries = QueryService::new(config, &metrics, &store, archive.clone())?.for_team(Team::UNRESTRICTED);
        counts = queries.count_points(&deletion, &warnings, &show).await?;
    }
    if has_consent && inspector.has_meta().await? {
        // Spools cannot drain into a full Redis, and a delete is the way to make room.
        let is_nearly_full = inspector.is_nearly_full().await?;
        if let Some(cause) = warnings.temporary_cause().filter(|_| !is_nearly_full) {
            return Err(format!("nothing is deleted, as some points cannot be reached now. {cause}").into());
        }
        jobs::delete::begin(&store, &archive, &deletion).await?;
        inspector.audit_delete(describe(&deletion, &counts)).await;
        inspector.clear_query_cache().await?;
        let finished = jobs::delete::finish(&store, &archive, &show_steps).await;
        finished.map_err(|error| format!("{error}. {UNFINISHED}"))?;
        let selector = deletion.selector.at_least();
        let now = time::now();
        if let Some(metric) =
            selector.metric.as_ref().filter(|_| selector.matchers.is_empty() && deletion.covers(&(0..=now)))
        {
            inspector.free_caps(metric, &Vec::from_iter(counts.iter().map(|(series, _)| series.clone()))).await?;
        }
    }
    Ok(Report::new(&deletion, has_consent, counts, &warnings))
}

/// The text of a delete's audit event.
fn describe(deletion: &Deletion, counts: &[(Series, u64)]) -> String {
    let points: u64 = counts.iter().map(|(_, points)| points).sum();
    let (from, to) = (time::timestamp(deletion.from), time::timestamp(deletion.to));
    let points = counted(points, "point", "points");
    format!("deleted {points} of {} series from {from:.0} to {to:.0}: {}", counts.len(), deletion.selector)
}

impl Report {
    fn new(deletion: &Deletion, deleted: bool, mut counts: Vec<(Series, u64)>, warnings: &Warnings) -> Self {
        counts.sort_by_key(|(_, points)| std::cmp::Reverse(*points));
        let listed = |(series, points): &(Series, u64)| Listed { series: series.text().into(), points: *points };
        let cut = warnings.cut_rollup().map(time::spell).map(|step| {
            format!(
                "The range begins or ends inside a {step} rollup whose points are gone, so that whole rollup may go."
            )
        });
        let unreached = warnings.temporary_cause().map(|cause| format!("{cause} Delete again when that has passed."));
        Self {
            selector: deletion.selector.to_string(),
            metric: None,
            deleted,
            series: counts.len(),
            points: counts.iter().map(|(_, points)| points).sum(),
            largest: counts.iter().take(LISTED_SERIES).map(listed).collect(),
            warnings: cut.into_iter().chain(unreached).collect(),
        }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Listed { series, points } in &self.largest {
            writeln!(out, "{:>13}  {}", count(*points), for_terminal(series))?;
        }
        if self.series > self.largest.len() {
            writeln!(out, "{:13}  and {} more series", "", count((self.series - self.largest.len()) as u64))?;
        }
        for warning in &self.warnings {
            writeln!(out, "{warning}")?;
        }
        let what = format!("{} of {} series", counted(self.points, "point", "points"), count(self.series as u64));
        match (self.series, self.deleted) {
            (0, _) => writeln!(out, "No stored point matches."),
            (_, true) => writeln!(out, "Deleted {what}."),
            (_, false) => writeln!(out, "Would delete {what}. Nothing has been changed: add --yes."),
        }
    }
}
