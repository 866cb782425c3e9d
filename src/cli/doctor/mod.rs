//! `tidegate doctor`: finds what is wrong with the store and its servers, and mends what it can.

mod findings;
mod report;

use std::io::{Write, stderr};
use std::process::ExitCode;
use std::sync::Arc;

use findings::Status;
use report::{Deletion, Report};

use super::Outcome;
use super::figures::{count, print, size};
use super::progress::during;
use crate::config::Config;
use crate::model::excerpt;
use crate::store::{Inspector, Store, StoreError, Survey};
use crate::telemetry::Metrics;

pub const EXAMPLES: &str = "Examples:
  tidegate doctor --config tidegate.toml
  tidegate doctor --config tidegate.toml --fix
  tidegate doctor --config tidegate.toml --delete-metric http_requests --yes";

#[derive(clap::Args)]
pub struct Arguments {
    /// Restore expiries, apply a changed retention, and rebuild sorted sets from their details
    #[arg(long, group = "change")]
    fix: bool,
    /// Say what deleting this metric, with its rollups, would free
    #[arg(long, group = "change", value_name = "METRIC")]
    delete_metric: Option<String>,
    /// Go ahead where --fix or --delete-metric deletes points
    #[arg(long, requires = "change")]
    yes: bool,
    /// In the open layout, compare every member of each bucket, not only its size and its newest
    #[arg(long)]
    thorough: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let inspector = Inspector::open(&Store::new(config.clone(), Arc::new(Metrics::new()?))?).await?;
    if let Some(metric) = &arguments.delete_metric {
        let purged = during("looking for the metric's keys", inspector.purge(metric, arguments.yes)).await?;
        if purged.series + purged.keys == 0 {
            return Err(format!("the store has no metric {}", excerpt(metric)).into());
        }
        print(&Deletion { metric, deleted: arguments.yes, purged }, arguments.json)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mismatch = match inspector.check_settings().await {
        Err(mismatch @ StoreError::Mismatch(_)) if !arguments.fix => Some(mismatch),
        other => other.map(|()| None)?,
    };
    // Before the walk, which could add to the slow log.
    let mut servers = inspector.servers().await;
    let walk = || during("looking through the store", inspector.survey(arguments.thorough));
    let (mut survey, mut fixed, mut withheld) = (walk().await?, None, false);
    if arguments.fix {
        withheld = announce(&survey, config, arguments.yes)? && !arguments.yes;
        fixed = Some(during("mending", inspector.repair(arguments.yes, arguments.thorough)).await?);
        (servers, survey) = (inspector.servers().await, walk().await?);
    }
    let mut all = vec![findings::of_settings(mismatch.as_ref())];
    all.extend(findings::of_keys(&survey));
    all.extend(servers.iter().flat_map(|server| findings::of_server(server, &survey, config)));
    let mut report = Report::new(&survey, all);
    report.fixed = fixed;
    print(&report, arguments.json)?;
    let faulty = withheld || report.findings.iter().any(|finding| finding.status == Status::Fault);
    Ok(if faulty { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Says what the retention in the settings takes away, and whether that is anything.
fn announce(survey: &Survey, config: &Config, agreed: bool) -> std::io::Result<bool> {
    let (mut out, losses) = (stderr(), [("deleted now", &survey.outlived), ("to expire sooner", &survey.too_long)]);
    if losses.iter().all(|(_, lost)| lost.keys == 0) {
        return Ok(false);
    }
    writeln!(
        out,
        "With retention.raw = {} and retention.rollups = \"{}\":",
        config.retention.raw, config.retention.rollups
    )?;
    for (fate, lost) in losses.iter().filter(|(_, lost)| lost.keys > 0) {
        let bytes = survey.bytes.map_or(String::new(), |_| format!(" ({})", size(lost.bytes)));
        writeln!(out, "  {} keys{bytes} are {fate}, such as {}", count(lost.keys), lost.examples.join(" "))?;
    }
    writeln!(
        out,
        "{}",
        if agreed { "Going ahead.\n" } else { "These are left as they are: add --yes to apply it.\n" }
    )?;
    Ok(true)
}
