//! The calls that Influx clients make before they write, and the database that a write names.
//!
//! A database needs no setting up, so creating one always succeeds. Whatever a client asks for, the retention in a
//! reply is the store's own.

mod catalog;
pub mod v1;
pub mod v2;

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
pub use catalog::Catalog;
use serde_json::json;

use super::body::{self, Body};
use super::parameters::Parameters;
use super::{Api, ApiError, Caller};
use crate::model::time::SECOND;
use crate::model::{Team, limits};
use crate::protocol::influxql::AUTOGEN;

/// Clients choose their API by the version. 1.8 is the one that has the write routes of both 1 and 2.
const VERSION: &str = "1.8.10";
const VERSION_HEADER: (&str, &str) = ("x-influxdb-version", VERSION);
/// A handshake is parsed whole, into many times its size.
const MAX_HANDSHAKE_BYTES: usize = 256 << 10;

pub async fn ping(uri: Uri) -> Response {
    let is_verbose = Parameters::of(&uri).values("verbose").any(|value| !matches!(value, "0" | "false"));
    if is_verbose {
        ([VERSION_HEADER], Json(json!({"version": VERSION}))).into_response()
    } else {
        (StatusCode::NO_CONTENT, [VERSION_HEADER]).into_response()
    }
}

/// The `bucket` or `db` of a write. A retention policy holds series of its own, so any but the default one is part of
/// the name, as in InfluxDB 2's `database/policy`.
pub fn database(api: &Api, team: &Team, parameters: &Parameters) -> Result<Option<String>, ApiError> {
    let bucket: Option<String> = parameters.get("bucket")?;
    let Some(mut name) = bucket.or(parameters.get("db")?) else { return Ok(None) };
    if let Some(policy) = parameters.get::<String>("rp")? {
        name = format!("{name}/{policy}");
    }
    check_name(&name)?;
    let name = name.strip_suffix("/autogen").or(name.strip_suffix('/')).unwrap_or(&name);
    if name.is_empty() {
        return Ok(None);
    }
    let (database, policy) = split_policy(name);
    api.influx_names.note_policy(team, database, policy, false);
    Ok(Some(name.into()))
}

async fn read_handshake(api: &Api, request: Request) -> Result<Body, ApiError> {
    let body = body::read(api, request).await?;
    if body.len() > MAX_HANDSHAKE_BYTES {
        let cause = format!("the body is larger than the limit of {MAX_HANDSHAKE_BYTES} bytes on this route");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    Ok(body)
}

fn split_policy(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or((name, AUTOGEN))
}

fn check_name(name: &str) -> Result<(), ApiError> {
    if name.len() > limits::NAME_BYTES {
        let cause = format!("the database's name is longer than the limit of {} bytes", limits::NAME_BYTES);
        return Err(ApiError::bad_request(cause));
    }
    Ok(())
}

/// The databases that this daemon has heard of from the caller's team. The store's first may be any team's.
fn known_databases(caller: &Caller) -> BTreeSet<String> {
    let mut names = BTreeSet::from_iter(caller.api.influx_names.databases(caller.team()));
    if !caller.team().is_restricted() {
        names.extend(caller.api.store.policy().database.as_deref().map(|first| split_policy(first).0.to_owned()));
    }
    names
}

/// How long raw points are kept. The store's retention may differ from this daemon's setting, so it is not guessed.
fn retention_seconds(api: &Api) -> Result<i64, ApiError> {
    if !api.store.knows_policy() {
        return Err(ApiError::unavailable("Redis has not yet told this daemon the store's retention"));
    }
    Ok(api.store.policy().raw() / SECOND)
}
