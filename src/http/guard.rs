//! Checks each request's token. A route needs the read scope unless it is listed here.

use std::net::SocketAddr;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use super::ApiError;
use crate::access::{SENDER, Scope};
use crate::net::Serving;
use crate::telemetry::Denial;

const OPEN: &[&str] = &["/health", "/ready", "/ping", "/metrics"];
/// `/query` only answers the handshake that Influx clients make before they write.
pub const WRITES: &[&str] = &["/v1/samples", "/write", "/api/v2/write", "/api/v1/write", "/v1/metrics", "/query"];
/// collectd and browsers send credentials only after this.
const CHALLENGE: &str = r#"Basic realm="tidegate", charset="UTF-8""#;
/// Each costs a hash and a pass over the tokens, and no client sends more.
const MOST_OFFERS: usize = 6;

pub async fn guard(State(serving): State<Serving>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if OPEN.contains(&path) && matches!(*request.method(), Method::GET | Method::HEAD) {
        return next.run(request).await;
    }
    let scope = if WRITES.contains(&path) { Scope::Write } else { Scope::Read };
    let offers = offers(&request);
    let known = offers.iter().take(MOST_OFFERS).filter_map(|offer| serving.access.identify(offer, scope));
    // A misspelt route is better told so than that it needs another scope.
    let unrouted = request.extensions().get::<MatchedPath>().is_none();
    let (denial, cause) = match known.max_by_key(|(_, allowed)| *allowed) {
        Some((sender, allowed)) if allowed || unrouted => return SENDER.scope(sender, next.run(request)).await,
        Some((sender, _)) => (Denial::Scope, format!("token {} lacks the {} scope", sender.name, scope.as_str())),
        None if offers.is_empty() => {
            (Denial::NoToken, "a token is needed: send `Authorization: Bearer TOKEN`, or use it as the password".into())
        }
        None => (Denial::WrongToken, "the token is not known".into()),
    };
    serving.metrics.deny("http", denial, request.extensions().get::<SocketAddr>().copied(), &cause);
    match denial {
        Denial::Scope => ApiError::new(StatusCode::FORBIDDEN, cause).into_response(),
        _ => ([(WWW_AUTHENTICATE, CHALLENGE)], ApiError::new(StatusCode::UNAUTHORIZED, cause)).into_response(),
    }
}

/// Everything in the request that may be a token. User names mean nothing, but one that comes alone may be a token.
fn offers(request: &Request) -> Vec<Vec<u8>> {
    let mut offers = Vec::new();
    if let Some(header) = request.headers().get(AUTHORIZATION) {
        let header = String::from_utf8_lossy(header.as_bytes());
        let (scheme, credentials) = header.trim().split_once(' ').unwrap_or_default();
        let credentials = match scheme.to_ascii_lowercase().as_str() {
            "basic" => STANDARD_PAD_INDIFFERENT.decode(credentials.trim()).unwrap_or_default(),
            "bearer" | "token" => credentials.into(),
            _ => Vec::new(),
        };
        // Influx 1.8 taught its clients `Token user:password`.
        offers.extend(credentials.splitn(2, |&byte| byte == b':').skip(1).map(Vec::from));
        offers.push(credentials.strip_suffix(b":").unwrap_or(&credentials).into());
    }
    let parameters = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    // Tokens have no spaces, so one here is a `+` that was not escaped.
    offers.extend(parameters.filter(|(name, _)| name == "p").map(|(_, token)| token.replace(' ', "+").into_bytes()));
    offers.iter().map(|offer| offer.trim_ascii().to_vec()).filter(|offer| !offer.is_empty()).collect()
}
