//! What operators see and do.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio_util::sync::CancellationToken;

use crate::runtime::Runtime;

/// The routes of the admin listener.
pub fn service(runtime: Runtime, _closing: CancellationToken) -> Router {
    let ready =
        move || std::future::ready(if runtime.ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE });
    Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready))
}
