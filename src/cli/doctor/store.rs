//! The checks of the store as a whole: its settings, its keys, and the work that waits.

use super::finding::{Finding, Status, format_span};
use crate::admin::{Offenders, Survey};
use crate::cli::output::{count, counted, size};
use crate::client::StoreError;
use crate::config::{RetentionRule, Span};
use crate::model::time::{self, HOUR, SECOND};
use crate::query::for_terminal;
use crate::storage::Policy;

/// How long after it is due a rollup may wait, before the job is taken to have stopped.
const MAX_ROLLUP_LAG: i64 = HOUR;

pub fn check_settings(mismatch: Option<&StoreError>) -> Finding {
    let verdict = match mismatch {
        Some(error) => (Status::Fault, error.to_string()),
        None => (Status::Ok, "the store agrees with them".into()),
    };
    Finding::new("settings", verdict, "run doctor with the daemons' settings")
}

pub fn check_keys(survey: &Survey, policy: &Policy, settings_agree: bool) -> Vec<Finding> {
    let mut findings = vec![
        keys("expiry", &survey.without_expiry, Status::Fault, "keys without an expiry", "run `tidegate doctor --fix`"),
        keys(
            "buckets",
            &survey.disagreeing,
            Status::Fault,
            "buckets whose sorted set and detail disagree",
            "run `tidegate doctor --fix` to rebuild the set from the detail; if details are gone, look for eviction",
        ),
        keys(
            "types",
            &survey.wrong_type,
            Status::Fault,
            "keys of the wrong type",
            "points for these are refused: UNLINK them, and move whatever wrote them to another prefix",
        ),
        keys(
            "foreign_keys",
            &survey.unknown,
            Status::Warning,
            "keys under the prefix that this version did not make for this store",
            "they may be a later version's, or a store's with a longer prefix; give any other program its own prefix",
        ),
        keys(
            "segments",
            &survey.lost,
            Status::Fault,
            "segments and journals that are missing or damaged",
            "look for eviction; answers warn of them until `tidegate doctor --fix --yes` removes what is left",
        ),
        keys(
            "index",
            &survey.unlisted,
            Status::Fault,
            "buckets that queries cannot find",
            "run `tidegate doctor --fix` to list them again",
        ),
        old_keys(survey, policy),
        big_keys(survey),
        retention(survey, policy),
        rollup_lag(survey),
    ];
    if !settings_agree {
        // Under the wrong settings, the store's own keys may look foreign or too old.
        findings.retain(|finding| !["foreign_keys", "retention", "index", "format"].contains(&finding.check));
    }
    findings
}

/// A finding that has `status` if there are any such keys. `what` describes them.
fn keys(check: &'static str, found: &Offenders, status: Status, what: &str, remedy: &'static str) -> Finding {
    let summary = format!("{what}: {}", count(found.keys));
    Finding::new(check, (status.only_if(found.keys > 0), summary), remedy).with_examples(found.examples.clone())
}

fn old_keys(survey: &Survey, policy: &Policy) -> Finding {
    let remedy = match policy.upgrade {
        Some(_) => "the upgrade is under way: keep a daemon running, or run `tidegate compact`",
        None => "stop every daemon, and run `tidegate migrate`; keys that it leaves are damaged, and will expire",
    };
    keys("format", &survey.old, Status::Warning, "keys of store format 1, which queries do not read", remedy)
}

fn big_keys(survey: &Survey) -> Finding {
    let remedy = "for points, use storage.bucket = \"hour\" or the packed layout; for names, set quota.series; for events, send fewer";
    let describe = |(members, bytes)| format!("keys past {} members or {}", count(members), size(bytes));
    if survey.huge.keys > 0 {
        keys("big_keys", &survey.huge, Status::Fault, &describe(Survey::HUGE), remedy)
    } else {
        keys("big_keys", &survey.big, Status::Warning, &describe(Survey::BIG), remedy)
    }
}

fn retention(survey: &Survey, policy: &Policy) -> Finding {
    let all = [&survey.outlived, &survey.too_long, &survey.too_short];
    let settings = describe_retention(policy);
    let verdict = if all.iter().all(|found| found.keys == 0) {
        (Status::Ok, format!("every expiry follows {settings}"))
    } else {
        let [outlived, too_long, too_short] = all.map(|found| count(found.keys));
        let counts = format!("keys past it: {outlived}; set to expire later: {too_long}; sooner: {too_short}");
        (Status::Warning, format!("with {settings}, {counts}"))
    };
    let remedy = "`tidegate doctor --fix` applies a longer retention, and says what a shorter one would remove";
    let examples = all.iter().filter_map(|found| found.examples.first().cloned()).collect();
    Finding::new("retention", verdict, remedy).with_examples(examples)
}

pub fn describe_retention(policy: &Policy) -> String {
    let (raw, events) = (time::spell(policy.raw()), time::spell(policy.longest_events()));
    let defaults =
        format!("retention.events = {events}, retention.raw = {raw} and retention.rollups = \"{}\"", policy.tiers());
    let describe = |rule: &RetentionRule| {
        let raw = rule.raw.map_or(policy.raw(), Span::nanos);
        let tiers = rule.rollups.as_ref().unwrap_or(policy.tiers());
        format!("; for {}, {} and \"{tiers}\"", for_terminal(rule.selector.as_str()), time::spell(raw))
    };
    defaults + &String::from_iter(policy.rules().iter().map(describe))
}

fn rollup_lag(survey: &Survey) -> Finding {
    let backlog = &survey.backlog;
    let lag = backlog.since.map_or(0, |since| time::now().saturating_sub(since).max(0));
    let mut summary = match backlog.days.len() {
        0 => "nothing waits".into(),
        days => {
            format!("{}, the oldest for {}", counted(days as u64, "day waits", "days wait"), format_span(lag, SECOND))
        }
    };
    if !backlog.overdue_days.is_empty() {
        summary +=
            &format!("; the samples of {} are overdue, past retention.raw", count(backlog.overdue_days.len() as u64));
    }
    if survey.unfolded > 0 {
        summary += &format!("; {} not yet folded", counted(survey.unfolded, "block is", "blocks are"));
    }
    let remedy = "see that a daemon is running and what its log says, or run `tidegate compact`";
    Finding::new("rollup_lag", (Status::Fault.only_if(lag > MAX_ROLLUP_LAG), summary), remedy)
}
