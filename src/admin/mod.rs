//! What operators see and do: the admin API, the console, metrics and health checks.

mod agents;
mod auth;
mod callers;
mod console;
mod events;
mod filter;
mod metrics;
mod openapi;
mod overview;
mod reply;
mod summary;
mod tasks;
mod timeline;

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use tokio_util::sync::CancellationToken;

use self::reply::Refusal;
use crate::runtime::Runtime;

/// The console loads nothing from elsewhere, runs no inline code, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The routes of the admin listener. Event feeds end when `closing` is cancelled.
pub fn service(runtime: Runtime, closing: CancellationToken) -> Router {
    let guarded = Router::new()
        .route("/admin/overview", get(overview::show))
        .route("/admin/summary", get(summary::show))
        .route("/admin/events", get(events::follow))
        .route("/admin/tasks", get(tasks::list))
        .route("/admin/tasks/cancel", post(tasks::cancel_many))
        .route("/admin/tasks/{id}", get(tasks::show).delete(tasks::erase))
        .route("/admin/tasks/{id}/cancel", post(tasks::cancel))
        .route("/admin/agents", get(agents::list))
        .route("/admin/agents/{name}", get(agents::show))
        .route("/admin/agents/{name}/verify", post(agents::verify))
        .route("/admin/agents/{name}/approve", post(agents::approve))
        .route("/admin/agents/{name}/quarantine", post(agents::quarantine))
        .route("/admin/agents/{name}/release", post(agents::release))
        .route("/admin/callers", get(callers::list))
        .route("/admin/callers/{name}/suspend", post(callers::suspend))
        .route("/admin/callers/{name}/resume", post(callers::resume))
        .route("/admin/openapi.json", get(openapi::document))
        .route("/metrics", get(metrics::scrape))
        .route_layer(middleware::from_fn_with_state(runtime.clone(), auth::check));
    guarded
        .merge(console::routes())
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .fallback(async || Refusal::not_found("there is nothing at this path"))
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method")
        })
        .layer(Extension(closing))
        .layer(middleware::map_response(harden))
        .with_state(runtime)
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Whether the process is up
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is")))]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether the store takes writes and every card has been tried once
#[utoipa::path(get, path = "/readyz", security(()),
    responses((status = 200, description = "Ready"), (status = 503, description = "Not ready; the body says why")))]
async fn readiness(State(runtime): State<Runtime>) -> (StatusCode, &'static str) {
    let cause = match () {
        () if runtime.ready() => return (StatusCode::OK, "ready\n"),
        () if !runtime.store().is_healthy() => "the store does not take writes\n",
        () if !runtime.directory().ready() => "not every card has been tried yet\n",
        () => "stopping\n",
    };
    (StatusCode::SERVICE_UNAVAILABLE, cause)
}
