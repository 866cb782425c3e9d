//! The routes for signing in: a token gets a one-time code, and the code gets a session that only reads.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, RETRY_AFTER, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{Api, ApiError, Shared, cookie, guard};
use crate::access::Pass;
use crate::client::StoreError;
use crate::storage::StoreConnection;
use crate::storage::events::{Action, audit};
use crate::storage::sessions::{CODE_LIFETIME, Code, Sessions};
use crate::telemetry::Denial;

/// Anyone may send this body, so it must not draw on the writers' `limits.bodies`.
const MAX_BODY_BYTES: usize = 4096;
/// For each token and `quota.window`. Each sign-in leaves an event, and a token that only reads must not fill Redis.
const MAX_CODES: u64 = 100;
const AUTH_IS_OFF: &str = "this daemon has no tokens, so its explorer needs no signing in";
const USELESS_CODE: &str = "the code is wrong, used or older than five minutes: run `tidegate login` again";

enum Redemption {
    Session(Pass),
    Refused,
    /// The sender has sent too many wrong codes, and must wait this long.
    TooMany(Duration),
}

pub async fn issue_code(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let token = guard::token(&request).ok_or_else(|| ApiError::bad_request(AUTH_IS_OFF))?;
    let name = guard::sender(&request).map(|sender| sender.name.clone()).unwrap_or_default();
    // No token's name has a tilde, so this is not the counter of any token's points.
    let is_allowed = api.sign_ins.charge(&format!("{name}~codes"), MAX_CODES, 1, false).await;
    if !is_allowed.map_err(ApiError::unavailable)? {
        let window = api.serving.config.quota.window;
        return Err(ApiError::unavailable(format!("token {name} has had {MAX_CODES} codes in {window}")));
    }
    let connection = api.sessions.connect().await.map_err(ApiError::unavailable)?;
    let code = Sessions::on(&connection).issue_code(&token).await.map_err(ApiError::unavailable)?;
    let reply = json!({"code": code.reveal(), "expires_in_seconds": CODE_LIFETIME.as_secs()});
    Ok(([(CACHE_CONTROL, "no-store")], Json(reply)).into_response())
}

pub async fn sign_in(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    if !api.serving.config.auth.is_on() {
        return Ok(unauthorized(AUTH_IS_OFF));
    }
    let peer = request.extensions().get().copied().unwrap_or(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)));
    let is_secure = cookie::is_secure(&api.serving, request.headers());
    let code = read_code(&api, request.into_body()).await?;
    let connection = api.sessions.connect().await.map_err(ApiError::unavailable)?;
    let deny = |cause: &str| api.serving.metrics.deny("http", Denial::WrongCode, Some(peer), cause);
    Ok(match redeem(&api, &connection, &code, peer).await.map_err(ApiError::unavailable)? {
        Redemption::Session(session) => {
            (StatusCode::NO_CONTENT, [(SET_COOKIE, cookie::set(&session, is_secure))]).into_response()
        }
        Redemption::Refused => {
            deny(USELESS_CODE);
            unauthorized(USELESS_CODE)
        }
        Redemption::TooMany(wait) => {
            let seconds = wait.as_millis().div_ceil(1000) as u64;
            let cause = format!("too many wrong codes came from this address: try again in {seconds} s");
            deny(&cause);
            ([(RETRY_AFTER, seconds)], ApiError::new(StatusCode::TOO_MANY_REQUESTS, cause)).into_response()
        }
    })
}

async fn redeem(
    api: &Api,
    connection: &StoreConnection,
    code: &Pass,
    peer: SocketAddr,
) -> Result<Redemption, StoreError> {
    let sessions = Sessions::on(connection);
    let proof = match sessions.look_up(code, peer.ip()).await? {
        Code::Fresh(proof) => proof,
        Code::Useless => return Ok(Redemption::Refused),
        Code::TooMany(wait) => return Ok(Redemption::TooMany(wait)),
    };
    let Some(token) = api.serving.access.token_behind(code, &proof) else { return Ok(Redemption::Refused) };
    let Some(session) = sessions.redeem(code, &token.secret).await? else { return Ok(Redemption::Refused) };
    let text = format!("signed in as {} from {}", token.sender.name, peer.ip().to_canonical());
    audit(connection, Action::SignIn, text).await;
    Ok(Redemption::Session(session))
}

/// No error quotes the body, which may hold a code.
async fn read_code(api: &Api, body: Body) -> Result<Pass, ApiError> {
    #[derive(Deserialize)]
    struct SignIn {
        code: String,
    }
    let malformed = || ApiError::bad_request(r#"the body must be {"code":"CODE"}, with a code from `tidegate login`"#);
    let arrival = timeout(api.serving.config.limits.client_timeout.get(), to_bytes(body, MAX_BODY_BYTES)).await;
    let bytes = arrival.ok().and_then(Result::ok).ok_or_else(malformed)?;
    let text = String::from_utf8_lossy(&bytes);
    let sent: SignIn = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|_| malformed())?;
    Ok(Pass::offered(&sent.code))
}

fn unauthorized(cause: &str) -> Response {
    ([(WWW_AUTHENTICATE, guard::QUIET_CHALLENGE)], ApiError::new(StatusCode::UNAUTHORIZED, cause)).into_response()
}

/// It succeeds without a session too, since there is then none left.
pub async fn sign_out(State(api): Shared, headers: HeaderMap) -> Result<Response, ApiError> {
    if let Some(session) = cookie::session(&headers) {
        let connection = api.sessions.connect().await.map_err(ApiError::unavailable)?;
        Sessions::on(&connection).end(&session).await.map_err(ApiError::unavailable)?;
    }
    let cleared = cookie::clear(cookie::is_secure(&api.serving, &headers));
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, cleared)]).into_response())
}
