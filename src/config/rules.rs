//! The rules that settings must keep, beyond each being a value of its type.

use super::error::ConfigError;
use super::values::{Size, Span};
use super::{Config, Tiers};
use crate::model::time::Width;

/// Each rule has segments of its own.
const MAX_RETENTION_RULES: usize = 32;

/// Fails with the first rule that is broken.
pub fn check(config: &Config) -> Result<(), ConfigError> {
    check_durations(config)?;
    check_access(config)?;
    check_retention(config)?;
    check_credentials(config)?;
    check_sizes(config)?;
    require(
        config.redis.ca_file.get().is_none() || config.redis.url.is_tls(),
        "redis.ca_file",
        "is set, but redis.url does not start with rediss://",
    )
}

/// The message is `setting` followed by `rule`, so the two must read as one sentence.
fn require(holds: bool, setting: &'static str, rule: &'static str) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(ConfigError::Rule { setting, rule }) }
}

fn check_durations(config: &Config) -> Result<(), ConfigError> {
    for (setting, span) in [
        ("retention.raw", config.retention.raw),
        ("retention.events", config.retention.events),
        ("limits.client_timeout", config.limits.client_timeout),
        ("limits.http_idle", config.limits.http_idle),
        ("limits.tcp_idle", config.limits.tcp_idle),
        ("statsd.interval", config.statsd.interval),
        ("query.timeout", config.query.timeout),
    ] {
        require(span.nanos() > 0, setting, "must be more than zero")?;
    }
    require(
        config.flush.interval.get() + config.flush.jitter.get() <= Span::seconds(2).get(),
        "flush.interval",
        "and flush.jitter must not add up to more than 2s, or agents would time out waiting for their reply",
    )?;
    for (setting, span) in [("quota.window", config.quota.window), ("quota.series_idle", config.quota.series_idle)] {
        require(span >= Span::seconds(1), setting, "must be at least 1s")?;
    }
    Ok(())
}

fn check_access(config: &Config) -> Result<(), ConfigError> {
    require(
        config.quota.points == 0 || config.auth.is_on(),
        "quota.points",
        "is counted for each token, so it needs auth.token or auth.tokens_file",
    )?;
    require(
        config.http.tls_cert_file.get().is_some() == config.http.tls_key_file.get().is_some(),
        "http.tls_cert_file",
        "and http.tls_key_file must be set together",
    )?;
    Ok(())
}

fn check_retention(config: &Config) -> Result<(), ConfigError> {
    let fits_buckets = |tiers: &Tiers| tiers.all().iter().all(|tier| config.storage.bucket.nanos() % tier.step == 0);
    let unfitting = "has a step that does not divide storage.bucket";
    require(fits_buckets(&config.retention.rollups), "retention.rollups", unfitting)?;
    require(config.retention.rules.len() <= MAX_RETENTION_RULES, "retention.rules", "may have at most 32 rules")?;
    for rule in &config.retention.rules {
        require(rule.rollups.as_ref().is_none_or(fits_buckets), "retention.rules", unfitting)?;
        require(rule.raw.is_none_or(|raw| raw.nanos() > 0), "retention.rules", "has a raw retention of zero")?;
    }
    require(
        !config.archive.is_on() || config.storage.bucket == Width::Day || config.retention.raw >= Span::days(1),
        "retention.raw",
        "must be at least 1d with archive.url and hourly buckets, or hours would expire before their day ends",
    )?;
    Ok(())
}

fn check_credentials(config: &Config) -> Result<(), ConfigError> {
    require(
        config.archive.access_key_id.get().is_some() == config.archive.secret_access_key.get().is_some(),
        "archive.access_key_id",
        "and archive.secret_access_key must be set together",
    )?;
    require(
        config.redis.password.get().is_none() || config.redis.password_file.get().is_none(),
        "redis.password",
        "and redis.password_file must not both be set",
    )?;
    Ok(())
}

fn check_sizes(config: &Config) -> Result<(), ConfigError> {
    let body_bytes = config.limits.body.bytes();
    require((1..=Size::mib(1024).bytes()).contains(&body_bytes), "limits.body", "must be from 1B to 1GiB")?;
    require(
        config.limits.bodies.bytes() >= 2 * body_bytes,
        "limits.bodies",
        "must be at least twice limits.body, to hold one body both compressed and unpacked",
    )?;
    for (setting, size) in [
        ("statsd.max_memory", config.statsd.max_memory),
        ("limits.queue", config.limits.queue),
        ("spool.max_size", config.spool.max_size),
    ] {
        require(size.bytes() >= Size::mib(1).bytes(), setting, "must be at least 1MiB")?;
    }
    Ok(())
}
