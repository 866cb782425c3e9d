//! Keeps other sites' pages away from the daemon. Any page can make its reader's browser send requests to loopback.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::extract::{Request, State};
use axum::http::header::{ACCEPT_LANGUAGE, HOST, ORIGIN, USER_AGENT};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::ApiError;
use crate::net::Serving;
use crate::telemetry::Denial;

const FETCH_SITE: &str = "sec-fetch-site";
const FETCH_MODE: &str = "sec-fetch-mode";

const CROSS_SITE: &str = "a page of another origin may not send this: send it from a server or an agent";
const FOREIGN_HOST: &str = "without tokens, a browser must use localhost or an IP address: \
                            to use a host name, set auth.token or auth.tokens_file";
/// Nobody can register a name under these.
const PRIVATE_DOMAINS: [&str; 4] = [".svc", ".cluster.local", ".internal", ".home.arpa"];

pub async fn refuse_other_sites(State(serving): State<Serving>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    // A site can point its own name at this address (DNS rebinding), and the browser then lets its pages read the
    // replies. Such a page has no token, and a certificate does not fit its name.
    let can_be_rebound = !serving.config.auth.is_on() && serving.access.tls().is_none();

    // A token makes no difference to a cross-site request: the browser adds a password that it remembers.
    let (denial, cause) = if !request.method().is_safe() && is_cross_origin(headers) {
        (Denial::CrossSite, CROSS_SITE)
    } else if can_be_rebound && is_from_browser(&request) && has_foreign_host(headers) && !is_from_grafana(headers) {
        (Denial::ForeignHost, FOREIGN_HOST)
    } else {
        return next.run(request).await;
    };
    serving.metrics.deny("http", denial, request.extensions().get::<SocketAddr>().copied(), cause);
    ApiError::new(StatusCode::FORBIDDEN, cause).into_response()
}

pub fn is_cross_origin(headers: &HeaderMap) -> bool {
    if let Some(site) = header_text(headers, FETCH_SITE) {
        // `none` means that the user made the request, not a page.
        return !matches!(site, "same-origin" | "none");
    }
    // Browsers send Sec-Fetch-Site only over TLS and to loopback, but Origin with every POST.
    let Some(origin) = header_text(headers, ORIGIN) else { return false };
    match (origin.split_once("://"), header_text(headers, HOST)) {
        (Some((_, authority)), Some(host)) => !authority.eq_ignore_ascii_case(host),
        _ => true,
    }
}

/// Agents reach the daemon under any name, such as a Kubernetes Service's, so only browsers are held to the rule.
fn is_from_browser(request: &Request) -> bool {
    let headers = request.headers();
    if headers.contains_key(ORIGIN) || headers.contains_key(FETCH_SITE) {
        return true;
    }
    let agent = header_text(headers, USER_AGENT).unwrap_or_default();
    if agent.starts_with("Mozilla/") && !agent.contains("PowerShell/") {
        return true;
    }
    // A page's GET has no Origin, and the page may replace User-Agent, but it cannot remove Accept-Language.
    // Node.js sends that header too, and differs from a browser by sending Sec-Fetch-Mode without Sec-Fetch-Site.
    request.method().is_safe() && headers.contains_key(ACCEPT_LANGUAGE) && !headers.contains_key(FETCH_MODE)
}

/// Grafana passes its user's browser headers on. A page can pose as Grafana, but cannot own a name that is not public.
fn is_from_grafana(headers: &HeaderMap) -> bool {
    let has_its_header = headers.keys().any(|name| name.as_str().starts_with("x-grafana-"));
    let is_its_agent = header_text(headers, USER_AGENT).is_some_and(|agent| agent.starts_with("Grafana/"));
    let host = header_text(headers, HOST).unwrap_or_default();
    let name = name_of(host);
    let is_private = !host.contains('.') || PRIVATE_DOMAINS.iter().any(|domain| name.ends_with(domain));
    (has_its_header || is_its_agent) && is_private
}

fn has_foreign_host(headers: &HeaderMap) -> bool {
    header_text(headers, HOST).is_some_and(is_foreign_name)
}

/// Whether someone else's DNS server could decide where this Host header leads.
fn is_foreign_name(host: &str) -> bool {
    if let Some(bracketed) = host.strip_prefix('[') {
        let address = bracketed.split(']').next().unwrap_or_default();
        return address.parse::<Ipv6Addr>().is_err();
    }
    let name = name_of(host);
    let is_local = name == "localhost" || name.ends_with(".localhost");
    !is_local && name.parse::<Ipv4Addr>().is_err()
}

/// A Host header's name in lower case, without its port or a final dot.
fn name_of(host: &str) -> String {
    let name = host.split(':').next().unwrap_or_default();
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// A header that is not ASCII reads as empty, which no check accepts.
fn header_text(headers: &HeaderMap, name: impl AsRef<str>) -> Option<&str> {
    headers.get(name.as_ref()).map(|value| value.to_str().unwrap_or_default())
}
