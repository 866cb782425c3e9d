//! InfluxDB 2's organisations and buckets. Any name can be written to, so each that a client asks for exists.

use axum::Json;
use axum::extract::{Path, Request};
use axum::http::{StatusCode, Uri};
use serde::Deserialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{check_name, known_databases, read_handshake, retention_seconds};
use crate::http::parameters::Parameters;
use crate::http::{ApiError, Caller};

/// The organisation of a client that names none.
const DEFAULT_ORG: &str = "tidegate";

pub async fn list_orgs(uri: Uri) -> Result<Json<Value>, ApiError> {
    let parameters = Parameters::of(&uri);
    let name = parameters.values("org").next().unwrap_or(DEFAULT_ORG);
    let org = json!({"id": org_id(&parameters), "name": name, "status": "active"});
    page("orgs", vec![org], &parameters)
}

pub async fn list_buckets(caller: Caller, uri: Uri) -> Result<Json<Value>, ApiError> {
    let parameters = Parameters::of(&uri);
    let names = match (parameters.values("name").next(), parameters.values("id").next()) {
        (Some(name), _) => vec![note(&caller, name)?],
        (None, Some(id)) => vec![name_with_id(&caller, id)?],
        (None, None) => Vec::from_iter(known_databases(&caller)),
    };
    let org_id = org_id(&parameters);
    let buckets = names.iter().map(|name| describe(&caller, name, &org_id)).collect::<Result<_, _>>()?;
    page("buckets", buckets, &parameters)
}

pub async fn create_bucket(caller: Caller, request: Request) -> Result<(StatusCode, Json<Value>), ApiError> {
    #[derive(Deserialize)]
    struct NewBucket {
        name: String,
        #[serde(rename = "orgID")]
        org_id: Option<String>,
    }
    let body = read_handshake(&caller.api, request).await?;
    let invalid = |error| ApiError::bad_request(format!("the body is not a bucket: {error}"));
    let bucket: NewBucket = serde_json::from_slice(&body).map_err(invalid)?;
    let name = note(&caller, &bucket.name)?;
    let org_id = bucket.org_id.filter(|id| is_id(id)).unwrap_or_else(|| id_of(DEFAULT_ORG));
    Ok((StatusCode::CREATED, Json(describe(&caller, &name, &org_id)?)))
}

/// It answers an update too. Nothing changes, and the reply shows that.
pub async fn bucket(caller: Caller, Path(id): Path<String>) -> Result<Json<Value>, ApiError> {
    describe(&caller, &name_with_id(&caller, &id)?, &id_of(DEFAULT_ORG)).map(Json)
}

fn note(caller: &Caller, name: &str) -> Result<String, ApiError> {
    check_name(name)?;
    caller.api.influx_names.note_database(caller.team(), name);
    Ok(name.into())
}

fn describe(caller: &Caller, name: &str, org_id: &str) -> Result<Value, ApiError> {
    let rule = json!({"type": "expire", "everySeconds": retention_seconds(&caller.api)?});
    Ok(json!({"id": id_of(name), "orgID": org_id, "name": name, "type": "user", "retentionRules": [rule]}))
}

/// Some clients ask for the next page until one is empty, by `offset` or by the id that it comes `after`.
fn page(kind: &str, mut items: Vec<Value>, parameters: &Parameters) -> Result<Json<Value>, ApiError> {
    let last_seen = parameters.values("after").find_map(|id| items.iter().position(|item| item["id"] == id));
    let offset = parameters.get("offset")?.unwrap_or(0);
    items.drain(..last_seen.map_or(offset, |place| place + 1).min(items.len()));
    Ok(Json(json!({"links": {"self": format!("/api/v2/{kind}")}, kind: items})))
}

/// An id comes from its name alone, so it is the same on every daemon.
fn id_of(name: &str) -> String {
    format!("{:016x}", xxh3_64(name.as_bytes()))
}

fn is_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn org_id(parameters: &Parameters) -> String {
    let given = parameters.values("orgID").find(|id| is_id(id));
    given.map_or_else(|| id_of(parameters.values("org").next().unwrap_or(DEFAULT_ORG)), String::from)
}

fn name_with_id(caller: &Caller, id: &str) -> Result<String, ApiError> {
    let name = known_databases(caller).into_iter().find(|name| id_of(name) == id);
    name.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no bucket has this id: look it up by its name"))
}
