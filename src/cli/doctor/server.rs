//! The checks of one Redis server.

use super::finding::{Finding, Status, Verdict, format_span};
use crate::admin::{Persistence, Server, Survey};
use crate::cli::output::{count, counted, size};
use crate::client::StoreError;
use crate::config::{Config, Layout};
use crate::model::time::{self, DAY, MILLISECOND, MINUTE, SECOND};
use crate::storage::Policy;

/// A server that will be full within this many days gets a warning.
const DAYS_OF_WARNING: i64 = 14;

/// The only finding for a server that tidegate refuses to use.
pub fn unusable(refusal: &StoreError) -> Finding {
    let remedy = "use Redis 7.0 or later, or Valkey, and see that redis.url names the right server";
    Finding::new("server", (Status::Fault, refusal.to_string()), remedy)
}

pub fn check(server: &Server, survey: &Survey, config: &Config, policy: &Policy) -> Vec<Finding> {
    let mut findings = vec![
        eviction(server),
        Finding::or_unknown("memory", memory(server, survey, config, policy), memory_remedy(config)),
        Finding::or_unknown("persistence", persistence(server), "set appendonly to yes, on a disk with room"),
        Finding::or_unknown(
            "slow_log",
            slow_log(server),
            "see SLOWLOG GET: look for big keys, KEYS, or a Redis short of CPU",
        ),
        Finding::or_unknown(
            "connections",
            connections(server),
            "raise maxclients, or find the client that leaks them with CLIENT LIST",
        ),
        Finding::or_unknown("clock", clock(server), "run NTP on both: a Redis that is ahead expires points early"),
    ];
    for finding in &mut findings {
        finding.node = Some(server.address.clone());
    }
    findings
}

fn eviction(server: &Server) -> Finding {
    let Some(policy) = &server.policy else {
        let verdict = (Status::Unknown, "Redis does not report its maxmemory-policy, so it may evict keys".into());
        let remedy = "see in the provider's console that it is noeviction: many default to volatile-lru";
        // Eviction loses points silently, so the remedy is shown even though the status is unknown.
        return Finding { remedy: Some(remedy), ..Finding::new("eviction", verdict, remedy) };
    };
    let evicted = server.evicted_keys.unwrap_or(0);
    let mut summary = format!("maxmemory-policy is {policy}");
    if evicted > 0 {
        summary += &format!(", and {} been evicted", counted(evicted, "key has", "keys have"));
    }
    let status = if policy == "noeviction" { Status::Warning.only_if(evicted > 0) } else { Status::Fault };
    let remedy = "set maxmemory-policy to noeviction: any other deletes points without an error";
    Finding::new("eviction", (status, summary), remedy)
}

fn memory_remedy(config: &Config) -> &'static str {
    match config.storage.layout {
        Layout::Open => {
            "switch to the far smaller packed layout: stop the daemons, set storage.layout = \"packed\", and run \
             `tidegate migrate`; or set maxmemory as `tidegate plan` says, shorten retention, or delete a runaway metric"
        }
        Layout::Packed => "set maxmemory as `tidegate plan` says, shorten retention, or delete a runaway metric",
    }
}

fn memory(server: &Server, survey: &Survey, config: &Config, policy: &Policy) -> Option<Verdict> {
    let used = server.used_memory?;
    let setting = config.storage.max_memory;
    let limit = setting.bytes(server.maxmemory.or(server.machine_memory));
    let usage = match server.maxmemory {
        Some(maxmemory) => format!("{} used, {}% of maxmemory", size(used), used * 100 / maxmemory),
        None => format!("{} used, and no maxmemory is set", size(used)),
    };
    let Some(limit) = limit else {
        return Some((Status::Warning, format!("{usage}; storage.max_memory = {setting} has no effect without it")));
    };
    if used >= limit {
        let consequence = "so writes go to the spool or get 503";
        let summary =
            format!("{usage}; it is full, at storage.max_memory = {setting} ({}), {consequence}", size(limit));
        return Some((Status::Fault, summary));
    }
    let days = survey.growth.get(&server.address).and_then(|growth| growth.days_to_fill(limit - used, policy));
    let outlook = match days {
        _ if survey.bytes.is_none() => "the days until full are unknown".into(),
        Some(1) => "full within a day".into(),
        Some(days) => format!("full in about {days} days"),
        None => "it will not fill at this rate".into(),
    };
    let is_full_soon = days.is_some_and(|days| days <= DAYS_OF_WARNING);
    let status = match server.maxmemory {
        Some(maxmemory) if used * 10 > maxmemory * 7 => Status::Fault,
        Some(_) => Status::Warning.only_if(is_full_soon),
        None => Status::Warning,
    };
    Some((status, format!("{usage}; {outlook}")))
}

fn persistence(server: &Server) -> Option<Verdict> {
    Some(match server.persistence.as_ref()? {
        Persistence::AppendOnly => (Status::Ok, "the append-only file is on".into()),
        Persistence::Snapshots => (Status::Warning, "only snapshots: a crash loses all points since the last".into()),
        Persistence::Off => (Status::Warning, "off: a restart loses every point".into()),
        Persistence::Failing => (Status::Fault, "the last write to disk failed".into()),
    })
}

fn slow_log(server: &Server) -> Option<Verdict> {
    let day_ago = time::now() - DAY;
    let recent = Vec::from_iter(server.slow_commands.as_ref()?.iter().filter(|command| command.time > day_ago));
    let Some(slowest) = recent.iter().max_by_key(|command| command.took) else {
        return Some((Status::Ok, "no entry in the last day".into()));
    };
    let entries = recent.len();
    let summary =
        format!("entries in the last day: {entries}; the slowest is {}, at {:.0?}", slowest.name, slowest.took);
    Some((Status::Warning, summary))
}

fn connections(server: &Server) -> Option<Verdict> {
    let (connected, max_clients) = server.clients?;
    let is_nearly_full = connected * 5 >= max_clients * 4;
    let summary = format!("{} of maxclients {}", count(connected), count(max_clients));
    Some((Status::Fault.only_if(is_nearly_full), summary))
}

fn clock(server: &Server) -> Option<Verdict> {
    let offset = server.clock_offset?;
    if offset.abs() < MILLISECOND {
        return Some((Status::Ok, "Redis agrees with this machine".into()));
    }
    let status = if offset.abs() > MINUTE { Status::Fault } else { Status::Warning.only_if(offset.abs() > SECOND) };
    let side = if offset < 0 { "behind" } else { "ahead of" };
    Some((status, format!("Redis is {} {side} this machine", format_span(offset, MILLISECOND))))
}
