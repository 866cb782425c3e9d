//! The cookie that carries a session.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, ORIGIN};

use super::{body, browser};
use crate::access::Pass;
use crate::net::Serving;

const NAME: &str = "tidegate_session";

/// The session that a request carries. One that another origin's page has caused carries none: `SameSite` alone would
/// still let a page on another port or subdomain use the cookie.
pub fn session(headers: &HeaderMap) -> Option<Pass> {
    if browser::is_cross_origin(headers) {
        return None;
    }
    // Other programs on this host set cookies too, and theirs need not be text.
    let mut pairs = headers.get_all(COOKIE).iter().flat_map(|header| header.as_bytes().split(|&byte| byte == b';'));
    let value = pairs.find_map(|pair| pair.trim_ascii().strip_prefix(NAME.as_bytes())?.strip_prefix(b"="))?;
    Some(Pass::offered(&String::from_utf8_lossy(value)))
}

/// Whether the browser speaks TLS, to the daemon or to a proxy in front of it.
pub fn is_secure(serving: &Serving, headers: &HeaderMap) -> bool {
    serving.access.tls().is_some() || body::header(headers, ORIGIN).starts_with("https://")
}

/// The `Set-Cookie` that begins a session. It has no expiry, since only Redis knows how long the session is idle.
pub fn set(session: &Pass, is_secure: bool) -> String {
    let secure = if is_secure { "; Secure" } else { "" };
    format!("{NAME}={}; Path=/; HttpOnly; SameSite=Strict{secure}", session.reveal())
}

/// The `Set-Cookie` that makes the browser forget its session.
pub fn clear(is_secure: bool) -> String {
    set(&Pass::offered(""), is_secure) + "; Max-Age=0"
}
