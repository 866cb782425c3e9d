//! `tidegate plan`: the memory and the archive that a load will take once retention is reached. It works without
//! Redis. If the configured one answers, the plan adopts its store's settings, and is compared with its memory.

mod cost;
mod replay;
mod report;
mod sample;
mod workload;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use cost::{MIN_RELIABLE_POINTS, Profile};
use report::Plan;
use sample::Sample;
use workload::Workload;

use super::Outcome;
use super::import::ReadOptions;
use super::output::{count, print};
use crate::admin::capacity;
use crate::client::StoreError;
use crate::config::{Config, Span};
use crate::model::limits;
use crate::model::time::{DAY, MILLISECOND};
use crate::storage::{Store, is_own_rule};
use crate::telemetry::Metrics;

/// At most this many of a sample's series are compressed. The others are taken to be like them.
const MAX_MEASURED_SERIES: usize = 2_000;
/// Series with the same times share them within each of a single server's partitions.
const PARTITIONS: usize = 4;
const REDIS_ANSWERS_WITHIN: Duration = Duration::from_secs(1);

pub const EXAMPLES: &str = "Examples:
  tidegate plan --series 100000 --interval 10s --fields 4
  tidegate plan one-host.lp.gz --series 250000 --config tidegate.toml";

#[derive(clap::Args)]
pub struct Arguments {
    /// A file that shows what senders send, in any format that `import` reads; - for standard input
    sample: Option<PathBuf>,
    /// Series that report at any one time [default: those of the sample]
    #[arg(long, required_unless_present = "sample", value_parser = parse_series)]
    series: Option<u64>,
    /// Between a series' points [default: as in the sample]
    #[arg(long, required_unless_present = "sample")]
    interval: Option<Span>,
    /// In each point, without a sample
    #[arg(long, default_value_t = 1, conflicts_with = "sample")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=limits::FIELDS as i64))]
    fields: u16,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read_options: ReadOptions,
}

fn parse_series(text: &str) -> Result<u64, &'static str> {
    let number = text.trim().replace('_', "").parse().ok().filter(|number| (1..=1_000_000_000).contains(number));
    number.ok_or("it must be a whole number from 1 to 1000000000, without separators")
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let interval = arguments.interval.map(Span::nanos);
    if interval.is_some_and(|interval| interval < MILLISECOND) {
        return Err("--interval must be at least 1ms".into());
    }
    let sample = sample(arguments, interval)?;
    if interval.is_none() && !sample.is_timed() {
        return Err("the sample has points without a time: give --interval".into());
    }
    let profiles = profiles(&sample, interval)?;
    let mut notes = notes(arguments, &sample, &profiles);

    let FromRedis { adopted_settings, memory_limit } = ask_redis(config).await.unwrap_or_default();
    if adopted_settings.is_some() {
        notes.push("The retention and the archive are the store's, except where the settings give them.".into());
    }
    let config = adopted_settings.as_ref().unwrap_or(config);
    let has_users_rules = config.retention.rules.iter().any(|rule| !is_own_rule(rule));
    if arguments.sample.is_none() && has_users_rules {
        notes.push("Only a sample file shows which series the retention rules apply to.".into());
    }
    let series = arguments.series.unwrap_or(sample.series.len() as u64);
    let workload = Workload::new(config, profiles, series);
    let points_per_second = workload.points_per_second();
    let mut plan = Plan { series, points_per_second, choices: workload.choices(), archive: workload.archive(), notes };
    if let Some(limit) = memory_limit {
        plan.compare_with(limit);
    }
    print(&plan, arguments.json)?;
    Ok(ExitCode::SUCCESS)
}

/// What Redis has told in time.
#[derive(Default)]
struct FromRedis {
    adopted_settings: Option<Config>,
    memory_limit: Option<u64>,
}

async fn ask_redis(config: &Arc<Config>) -> Option<FromRedis> {
    let metrics = Arc::new(Metrics::new().ok()?);
    let store = Store::new(config.clone(), metrics).ok()?;
    let (adopted_settings, memory_limit) =
        tokio::join!(if_answered(capacity::adopted_settings(&store)), if_answered(capacity::memory_limit(&store)));
    Some(FromRedis { adopted_settings, memory_limit })
}

/// A plan needs no Redis, so one that fails or is slow is no error.
async fn if_answered<T>(question: impl Future<Output = Result<Option<T>, StoreError>>) -> Option<T> {
    tokio::time::timeout(REDIS_ANSWERS_WITHIN, question).await.ok()?.ok()?
}

/// Reads the sample file, or makes a sample up if there is none.
fn sample(arguments: &Arguments, interval: Option<i64>) -> Result<Sample, String> {
    if let Some(path) = &arguments.sample {
        return Sample::read(path, &arguments.read_options)
            .map_err(|error| format!("sample {}: {error}", path.display()));
    }
    if arguments.read_options != ReadOptions::default() {
        return Err("flags for reading a sample were given, but no sample; for a number of fields, use --fields".into());
    }
    Ok(Sample::made_up(interval.unwrap_or(DAY), arguments.fields.into()))
}

/// Picks the series to measure. Without a `given_interval` each has its own, or the median if it has only one point.
fn profiles(sample: &Sample, given_interval: Option<i64>) -> Result<Vec<Profile<'_>>, &'static str> {
    let with_points = Vec::from_iter(sample.series.iter().filter(|(_, columns)| !columns.is_empty()));
    let stride = with_points.len().div_ceil(MAX_MEASURED_SERIES).max(1);
    let measured = Vec::from_iter(with_points.into_iter().step_by(stride));

    let interval_of = |columns| given_interval.or_else(|| cost::interval(columns));
    let intervals = Vec::from_iter(measured.iter().map(|&(_, columns)| interval_of(columns)));
    let mut known = Vec::from_iter(intervals.iter().flatten().copied());
    known.sort_unstable();
    let median = *known.get(known.len() / 2).ok_or("no series in the sample has two times: give --interval")?;

    let mut profiles = Vec::new();
    for ((text, columns), interval) in measured.into_iter().zip(intervals) {
        profiles.push(Profile::new(text, columns, interval.unwrap_or(median)));
    }
    let mut sharers = HashMap::<u64, usize>::new();
    for profile in &profiles {
        *sharers.entry(profile.hash_of_times()).or_default() += stride;
    }
    for profile in &mut profiles {
        let count = sharers[&profile.hash_of_times()];
        profile.share_of_times = count.min(PARTITIONS) as f64 / count as f64;
    }
    Ok(profiles)
}

/// Says how far the plan can be trusted, and how the sample was read.
fn notes(arguments: &Arguments, sample: &Sample, profiles: &[Profile]) -> Vec<String> {
    let mut notes = Vec::new();
    let reliable = profiles.iter().filter(|profile| profile.is_reliable()).count();
    if arguments.sample.is_none() {
        notes.push(
            "Packed sizes and rollups are for noisy gauges with two decimals. A sample file gives your own.".into(),
        );
    } else if !sample.is_timed() {
        notes.push("The sample has points without a time, so packed sizes and rollups are guesses.".into());
    } else if 2 * reliable < profiles.len() {
        notes.push(format!(
            "Most series have under {MIN_RELIABLE_POINTS} points, so packed sizes and rollups are guesses."
        ));
    }
    if let Some(first) = sample.summary.errors.first() {
        let refused = count(sample.summary.refused as u64);
        notes.push(format!("Left out of the sample as unusable: {refused}, such as {first}"));
    }
    for note in &sample.summary.notes {
        notes.push(format!("The sample: {note}."));
    }
    notes
}
