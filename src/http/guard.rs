//! Checks each request's token, or its session.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{Extensions, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use super::{Api, ApiError, Routes, cookie};
use crate::access::{Identity, Pass, Scope, Sender};
use crate::client::StoreError;
use crate::config::Secret;
use crate::storage::sessions::Sessions;
use crate::telemetry::Denial;

/// collectd and browsers send credentials only after they have had this challenge.
const CHALLENGE: &str = r#"Basic realm="tidegate", charset="UTF-8""#;
/// A browser does not ask for a password after this one.
pub const QUIET_CHALLENGE: &str = r#"Bearer realm="tidegate""#;
/// By custom, a script sends this header if it handles a 401 itself.
const SCRIPT_HEADER: &str = "x-requested-with";
/// Each candidate costs a hash and a pass over the tokens, and no real client sends more than this many.
const MAX_CANDIDATES: usize = 6;

/// What some routes ask of a request.
#[derive(Clone, Copy)]
pub enum Need {
    /// A token with the write scope.
    Write,
    /// A token with the read scope, or a session.
    Read,
    /// A token with the read scope.
    ReadToken,
    /// A token of any scope, or a session.
    Anything,
}

impl Need {
    fn scope(self) -> Option<Scope> {
        match self {
            Self::Write => Some(Scope::Write),
            Self::Read | Self::ReadToken => Some(Scope::Read),
            Self::Anything => None,
        }
    }

    fn takes_session(self) -> bool {
        matches!(self, Self::Read | Self::Anything)
    }
}

/// How a request has shown whose it is.
#[derive(Clone)]
enum Credential {
    Token(Secret),
    Session,
}

enum Verdict {
    Admit(Arc<Sender>, Credential),
    Deny(Denial, String),
}

/// While tokens are on, `routes` serve only the requests that meet `need`.
pub fn require(api: &Arc<Api>, need: Need, routes: Routes) -> Routes {
    if !api.serving.config.auth.is_on() {
        return routes;
    }
    routes.layer(from_fn_with_state((api.clone(), need), check))
}

/// The owner of the request's token, or `None` while tokens are off.
pub fn sender(request: &Request) -> Option<Arc<Sender>> {
    request.extensions().get().cloned()
}

/// The token that admitted the request, if one did.
pub fn token(request: &Request) -> Option<Secret> {
    match request.extensions().get()? {
        Credential::Token(token) => Some(token.clone()),
        Credential::Session => None,
    }
}

/// If a session admitted the request, the name of that session's token.
pub fn signed_in_as(extensions: &Extensions) -> Option<&str> {
    let sender: &Arc<Sender> = extensions.get()?;
    matches!(extensions.get()?, Credential::Session).then_some(&sender.name)
}

async fn check(State((api, need)): State<(Arc<Api>, Need)>, mut request: Request, next: Next) -> Response {
    let mut verdict = judge_tokens(&api, need, &request);
    // An unknown token does not rule a session out: it may be the password for a proxy in front.
    if matches!(verdict, Verdict::Deny(Denial::NoToken | Denial::WrongToken, _))
        && let Some(session) = cookie::session(request.headers())
    {
        verdict = match judge_session(&api, need, &session).await {
            Ok(verdict) => verdict,
            Err(error) => return ApiError::unavailable(error).into_response(),
        };
    }
    match verdict {
        Verdict::Admit(sender, credential) => {
            request.extensions_mut().insert(sender);
            request.extensions_mut().insert(credential);
            next.run(request).await
        }
        Verdict::Deny(denial, cause) => refuse(&api, &request, denial, cause),
    }
}

fn judge_tokens(api: &Api, need: Need, request: &Request) -> Verdict {
    let candidates = candidate_tokens(request);
    let identify = |candidate: &Vec<u8>| {
        let identity = api.serving.access.identify(candidate, need.scope())?;
        let token: Secret = str::from_utf8(candidate).ok()?.parse().ok()?;
        Some((identity, token))
    };
    let known = candidates.iter().take(MAX_CANDIDATES).filter_map(identify);
    // If the request has several known tokens, one with the scope is enough.
    match known.max_by_key(|(identity, _)| identity.has_scope) {
        Some((Identity { sender, has_scope: true }, token)) => Verdict::Admit(sender, Credential::Token(token)),
        Some((Identity { sender, has_scope: false }, _)) => {
            let scope = need.scope().map(Scope::as_str).unwrap_or_default();
            Verdict::Deny(Denial::Scope, format!("token {} lacks the {scope} scope", sender.name))
        }
        None if candidates.is_empty() => {
            let cause = "a token is needed: send `Authorization: Bearer TOKEN`, or use it as the password";
            Verdict::Deny(Denial::NoToken, cause.into())
        }
        None => Verdict::Deny(Denial::WrongToken, "the token is not known".into()),
    }
}

async fn judge_session(api: &Api, need: Need, session: &Pass) -> Result<Verdict, StoreError> {
    if !need.takes_session() {
        return Ok(Verdict::Deny(Denial::NoToken, "a session only reads, so this route needs a token".into()));
    }
    let connection = api.sessions.connect().await?;
    let sessions = Sessions::on(&connection);
    if let Some(proof) = sessions.resume(session).await? {
        match api.serving.access.token_behind(session, &proof) {
            Some(token) => return Ok(Verdict::Admit(token.sender, Credential::Session)),
            None => sessions.end(session).await?,
        }
    }
    Ok(Verdict::Deny(Denial::NoToken, "the session has ended: run `tidegate login` again, or send a token".into()))
}

fn refuse(api: &Api, request: &Request, denial: Denial, cause: String) -> Response {
    api.serving.metrics.deny("http", denial, request.extensions().get::<SocketAddr>().copied(), &cause);
    if matches!(denial, Denial::Scope) {
        return ApiError::new(StatusCode::FORBIDDEN, cause).into_response();
    }
    let challenge = if request.headers().contains_key(SCRIPT_HEADER) { QUIET_CHALLENGE } else { CHALLENGE };
    ([(WWW_AUTHENTICATE, challenge)], ApiError::new(StatusCode::UNAUTHORIZED, cause)).into_response()
}

/// Everything in the request that may be a token.
fn candidate_tokens(request: &Request) -> Vec<Vec<u8>> {
    let mut candidates = Vec::new();
    let mut add = |candidate: &[u8]| {
        let candidate = candidate.trim_ascii();
        if !candidate.is_empty() {
            candidates.push(candidate.to_vec());
        }
    };
    if let Some(header) = request.headers().get(AUTHORIZATION) {
        let credentials = credentials(header);
        // Basic sends `user:password`, and Influx 1.8 taught its clients `Token user:password`. The user is ignored.
        if let Some(colon) = credentials.iter().position(|&byte| byte == b':') {
            add(&credentials[colon + 1..]);
        }
        // The whole may be a token too, as may a user name that comes without a password.
        add(credentials.strip_suffix(b":").unwrap_or(&credentials));
    }
    let query = request.uri().query().unwrap_or_default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        if name == "p" {
            // Tokens have no spaces, so a space here is a `+` that was not escaped.
            add(value.replace(' ', "+").as_bytes());
        }
    }
    candidates
}

/// What follows the scheme in an Authorization header, decoded. It is empty if the scheme is unknown.
fn credentials(header: &HeaderValue) -> Vec<u8> {
    let header = String::from_utf8_lossy(header.as_bytes());
    let (scheme, credentials) = header.trim().split_once(' ').unwrap_or_default();
    match scheme.to_ascii_lowercase().as_str() {
        "basic" => STANDARD_PAD_INDIFFERENT.decode(credentials.trim()).unwrap_or_default(),
        "bearer" | "token" => credentials.into(),
        _ => Vec::new(),
    }
}
