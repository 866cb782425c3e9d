//! `tidegate doctor`: finds what is wrong with the store and its servers, and repairs what it can.

mod archive;
mod finding;
mod report;
mod server;
mod store;

use std::io::{self, Write, stderr};
use std::process::ExitCode;
use std::sync::Arc;

use finding::{Finding, Status};
use report::Report;

use super::output::{counted, print, size};
use super::progress::with_spinner;
use super::{Outcome, delete};
use crate::admin::{Inspector, Repaired, Server, Survey};
use crate::archive::CurrentArchive;
use crate::client::StoreError;
use crate::config::Config;
use crate::jobs;
use crate::model::time;
use crate::storage::Store;
use crate::telemetry::Metrics;

pub const EXAMPLES: &str = "Examples:
  tidegate doctor --config tidegate.toml
  tidegate doctor --config tidegate.toml --fix
  tidegate doctor --config tidegate.toml --delete-metric http_requests --yes";

#[derive(clap::Args)]
pub struct Arguments {
    /// Restore expiries, apply a changed retention, rebuild sorted sets from their details, and list lost buckets
    #[arg(long, group = "change")]
    fix: bool,
    /// The same as `tidegate delete` with this metric as its selector
    #[arg(long, group = "change", value_name = "METRIC")]
    delete_metric: Option<String>,
    /// Go ahead where --fix or --delete-metric deletes points
    #[arg(long, requires = "change")]
    yes: bool,
    /// In the open layout, compare every member of each bucket, not only its size and its newest; in segments
    /// and in the archive, read everything
    #[arg(long)]
    thorough: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// What every part of the command works with.
struct Doctor {
    config: Arc<Config>,
    store: Store,
    inspector: Inspector,
    archive: CurrentArchive,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    if let Some(metric) = &arguments.delete_metric {
        return delete::whole_metric(config, metric, arguments.yes, arguments.json).await;
    }
    let metrics = Arc::new(Metrics::new()?);
    let store = Store::new(config.clone(), metrics.clone())?;
    let inspector = match Inspector::open(&store).await {
        Err(refusal @ StoreError::Mismatch(_)) => {
            let report = Report::new(&Survey::default(), vec![server::unusable(&refusal)]);
            print(&report, arguments.json)?;
            return Ok(ExitCode::FAILURE);
        }
        other => other?,
    };
    let archive = CurrentArchive::new(config, &metrics)?;
    let doctor = Doctor { config: config.clone(), store, inspector, archive };
    examine(&doctor, arguments).await
}

async fn examine(doctor: &Doctor, arguments: &Arguments) -> Outcome {
    let inspector = &doctor.inspector;
    let mismatch = match inspector.check_settings().await {
        Ok(()) => None,
        Err(mismatch @ StoreError::Mismatch(_)) if !arguments.fix => Some(mismatch),
        Err(error) => return Err(error.into()),
    };
    // Points must be in segments and rolled up before their retention is shortened.
    let may_shorten = arguments.yes && inspector.has_meta().await?;
    if may_shorten {
        compact(doctor).await;
    }
    let mut observed = observe(inspector, arguments.thorough).await?;

    let mut fixed = None;
    let mut needs_consent = false;
    if arguments.fix && observed.survey.keys == 0 && !inspector.has_meta().await? {
        // A repair would write the meta key, and so choose the layout of a store that is yet to be made.
        fixed = Some(Repaired::default());
    } else if arguments.fix {
        let mut losses = losses(&observed.survey, inspector).await?;
        losses.extend(archive::losses(&doctor.archive, &inspector.policy(), &inspector.wanted_policy()).await?);
        if !losses.is_empty() {
            announce(&losses, inspector, arguments.yes)?;
            needs_consent = !arguments.yes;
        }
        fixed = Some(with_spinner("mending", inspector.repair(arguments.yes, arguments.thorough)).await?);
        if may_shorten && !losses.is_empty() {
            inspector.audit_delete(format!("doctor --fix --yes: {}", losses.join("; "))).await;
        }
        if may_shorten {
            compact(doctor).await;
        }
        if let Some(archive) = doctor.archive.of(&inspector.policy())?.filter(|_| may_shorten && !losses.is_empty()) {
            // As with compacting, the checks report what is left.
            _ = with_spinner("archiving", jobs::archive::finish(&doctor.store, &archive, |_, _| {})).await;
        }
        observed = observe(inspector, arguments.thorough).await?;
    }

    let findings = run_checks(doctor, &observed, mismatch.as_ref(), arguments.thorough).await;
    let has_fault = findings.iter().any(|finding| finding.status == Status::Fault);
    let mut report = Report::new(&observed.survey, findings);
    report.fixed = fixed;
    print(&report, arguments.json)?;
    Ok(if has_fault || needs_consent { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A failure does not stop the repair, which may be the very thing that makes room. The checks report what is left.
async fn compact(doctor: &Doctor) {
    _ = with_spinner("compacting", jobs::compact(&doctor.store)).await;
}

/// What the checks judge.
struct Observed {
    servers: Vec<Server>,
    survey: Survey,
}

async fn observe(inspector: &Inspector, thorough: bool) -> Result<Observed, StoreError> {
    // The servers are asked first, because the survey could add to their slow logs.
    let servers = inspector.servers().await;
    let survey = with_spinner("looking through the store", inspector.survey(thorough)).await?;
    Ok(Observed { servers, survey })
}

async fn run_checks(
    doctor: &Doctor,
    observed: &Observed,
    mismatch: Option<&StoreError>,
    thorough: bool,
) -> Vec<Finding> {
    let policy = doctor.inspector.wanted_policy();
    let mut findings = vec![store::check_settings(mismatch)];
    findings.extend(store::check_keys(&observed.survey, &policy, mismatch.is_none()));
    let archive_check = archive::check(&doctor.inspector, &doctor.archive, thorough);
    findings.extend(with_spinner("looking through the archive", archive_check).await);
    for server in &observed.servers {
        findings.extend(server::check(server, &observed.survey, &doctor.config, &policy));
    }
    findings
}

/// Describes what would be lost by applying the retention in the settings to the stored points.
/// Each entry goes on from "this will", so that it suits a preview too.
async fn losses(survey: &Survey, inspector: &Inspector) -> Result<Vec<String>, StoreError> {
    let present = inspector.policy();
    let wanted = inspector.wanted_policy();
    let mut losses = Vec::new();
    for (action, lost) in
        [("delete", &survey.outlived), ("shorten the life of", &survey.too_long), ("give up as damaged", &survey.lost)]
    {
        if lost.keys > 0 {
            let keys = counted(lost.keys, "key", "keys");
            let bytes = survey.bytes.map_or(String::new(), |_| format!(" ({})", size(lost.bytes)));
            losses.push(format!("{action} {keys}{bytes}, such as {}", lost.examples.join(" ")));
        }
    }
    if wanted.has_rules() && wanted.shortened_at != present.shortened_at {
        losses.push("apply retention.rules to stored series too, whose points and rollups may go now or sooner".into());
    }
    if !losses.is_empty() && present.archive.is_some() && inspector.unarchived_since().await?.is_some() {
        losses
            .push("lose any of their points that the archive lacks: run `tidegate archive` first to keep those".into());
    }
    if present.archive.is_some() && wanted.archive.is_none() {
        losses.push("switch the archive off: its files stay, but are no longer read or added to".into());
    } else if wanted.longest_hold() < present.longest_hold() {
        losses.push(format!("hold unarchived days for at most {}", time::spell(wanted.longest_hold())));
    }
    Ok(losses)
}

fn announce(losses: &[String], inspector: &Inspector, has_consent: bool) -> io::Result<()> {
    let mut out = stderr();
    let outlook = if has_consent { "this will" } else { "--yes would" };
    writeln!(out, "With {}, {outlook}:", store::describe_retention(&inspector.wanted_policy()))?;
    for loss in losses {
        writeln!(out, "  {loss}")?;
    }
    let decision = if has_consent { "Going ahead." } else { "None of this has been done: add --yes to apply it." };
    writeln!(out, "{decision}\n")
}
