//! The explorer page, embedded in the binary.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};

use super::ApiError;

/// The policy allows nothing from other sites and nothing inline, so a stored name could not run even as markup.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'";
const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub async fn page() -> Response {
    serve("text/html; charset=utf-8", include_str!("explorer/index.html"))
}

pub async fn file(Path(name): Path<String>) -> Result<Response, ApiError> {
    Ok(match name.as_str() {
        "icon.svg" => serve("image/svg+xml", include_str!("explorer/icon.svg")),
        "answer.css" => serve(STYLE, include_str!("explorer/answer.css")),
        "editor.css" => serve(STYLE, include_str!("explorer/editor.css")),
        "narrow.css" => serve(STYLE, include_str!("explorer/narrow.css")),
        "style.css" => serve(STYLE, include_str!("explorer/style.css")),
        "answer.js" => serve(SCRIPT, include_str!("explorer/answer.js")),
        "api.js" => serve(SCRIPT, include_str!("explorer/api.js")),
        "browse.js" => serve(SCRIPT, include_str!("explorer/browse.js")),
        "cardinality.js" => serve(SCRIPT, include_str!("explorer/cardinality.js")),
        "caret.js" => serve(SCRIPT, include_str!("explorer/caret.js")),
        "chart.js" => serve(SCRIPT, include_str!("explorer/chart.js")),
        "completion.js" => serve(SCRIPT, include_str!("explorer/completion.js")),
        "dom.js" => serve(SCRIPT, include_str!("explorer/dom.js")),
        "editor.js" => serve(SCRIPT, include_str!("explorer/editor.js")),
        "events.js" => serve(SCRIPT, include_str!("explorer/events.js")),
        "filters.js" => serve(SCRIPT, include_str!("explorer/filters.js")),
        "format.js" => serve(SCRIPT, include_str!("explorer/format.js")),
        "functions.js" => serve(SCRIPT, include_str!("explorer/functions.js")),
        "heatmap.js" => serve(SCRIPT, include_str!("explorer/heatmap.js")),
        "main.js" => serve(SCRIPT, include_str!("explorer/main.js")),
        "marks.js" => serve(SCRIPT, include_str!("explorer/marks.js")),
        "metrics.js" => serve(SCRIPT, include_str!("explorer/metrics.js")),
        "names.js" => serve(SCRIPT, include_str!("explorer/names.js")),
        "promql.js" => serve(SCRIPT, include_str!("explorer/promql.js")),
        "query.js" => serve(SCRIPT, include_str!("explorer/query.js")),
        "ranges.js" => serve(SCRIPT, include_str!("explorer/ranges.js")),
        "result.js" => serve(SCRIPT, include_str!("explorer/result.js")),
        "session.js" => serve(SCRIPT, include_str!("explorer/session.js")),
        "silent.js" => serve(SCRIPT, include_str!("explorer/silent.js")),
        "state.js" => serve(SCRIPT, include_str!("explorer/state.js")),
        "stored.js" => serve(SCRIPT, include_str!("explorer/stored.js")),
        "strip.js" => serve(SCRIPT, include_str!("explorer/strip.js")),
        "suggestions.js" => serve(SCRIPT, include_str!("explorer/suggestions.js")),
        "syntax.js" => serve(SCRIPT, include_str!("explorer/syntax.js")),
        "table.js" => serve(SCRIPT, include_str!("explorer/table.js")),
        "tasks.js" => serve(SCRIPT, include_str!("explorer/tasks.js")),
        "ticks.js" => serve(SCRIPT, include_str!("explorer/ticks.js")),
        _ => return Err(ApiError::new(StatusCode::NOT_FOUND, "the explorer has no such file")),
    })
}

fn serve(content_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With caching, an upgrade could leave a browser with files of two versions.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
