//! InfluxDB 1's `/query`, for the statements that set up a database.

use axum::Json;
use axum::extract::Request;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{VERSION_HEADER, check_name, known_databases, read_handshake, retention_seconds};
use crate::http::parameters::Parameters;
use crate::http::{ApiError, Caller};
use crate::model::time::SECOND;
use crate::protocol::influxql::{self, Statement};

const POLICY_WARNING: &str = "tidegate keeps points for its own retention.raw, whatever duration a policy is given";

pub async fn query(caller: Caller, request: Request) -> Result<impl IntoResponse, ApiError> {
    let in_url = Parameters::of(request.uri());
    let in_form = Parameters::parse(&read_handshake(&caller.api, request).await?);
    let parameters = in_url.followed_by(in_form);
    let text = parameters.values("q").next().ok_or_else(|| ApiError::bad_request("parameter q is missing"))?;
    let statements = influxql::parse(text).map_err(ApiError::bad_request)?;
    let mut results = Vec::new();
    for (number, statement) in statements.into_iter().enumerate() {
        let mut result = run(&caller, statement, parameters.values("db").next())?;
        result["statement_id"] = number.into();
        results.push(result);
    }
    Ok(([VERSION_HEADER], Json(json!({"results": results}))))
}

/// `current` is the request's `db`.
fn run(caller: &Caller, statement: Statement, current: Option<&str>) -> Result<Value, ApiError> {
    match statement {
        Statement::ShowDatabases => {
            let mut names = known_databases(caller);
            // Any name can be written to, so the client's own is always there.
            names.extend(current.filter(|name| check_name(name).is_ok()).map(String::from));
            let rows = Vec::from_iter(names.into_iter().map(|name| [name]));
            Ok(json!({"series": [{"name": "databases", "columns": ["name"], "values": rows}]}))
        }
        Statement::CreateDatabase { database, policy: None } => {
            check_name(&database)?;
            caller.api.influx_names.note_database(caller.team(), &database);
            Ok(json!({}))
        }
        Statement::CreateDatabase { database, policy: Some(policy) } => set_policy(caller, &database, &policy, true),
        Statement::SetPolicy { database, policy, is_default } => set_policy(caller, &database, &policy, is_default),
        Statement::ShowPolicies { database } => {
            list_policies(caller, database.as_deref().or(current).unwrap_or_default())
        }
    }
}

fn set_policy(caller: &Caller, database: &str, policy: &str, is_default: bool) -> Result<Value, ApiError> {
    check_name(&format!("{database}/{policy}"))?;
    caller.api.influx_names.note_policy(caller.team(), database, policy, is_default);
    Ok(json!({"messages": [{"level": "warning", "text": POLICY_WARNING}]}))
}

fn list_policies(caller: &Caller, database: &str) -> Result<Value, ApiError> {
    let duration = go_duration(retention_seconds(&caller.api)?);
    let bucket = go_duration(caller.api.serving.config.storage.bucket.nanos() / SECOND);
    let row = |(name, is_default)| json!([name, duration, bucket, 1, is_default]);
    let rows = Vec::from_iter(caller.api.influx_names.policies(caller.team(), database).into_iter().map(row));
    let columns = ["name", "duration", "shardGroupDuration", "replicaN", "default"];
    Ok(json!({"series": [{"columns": columns, "values": rows}]}))
}

/// As InfluxDB writes a duration: `168h0m0s`.
fn go_duration(seconds: i64) -> String {
    format!("{}h{}m{}s", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
