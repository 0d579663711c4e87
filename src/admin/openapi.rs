//! The API's description, generated from its handlers and their types.

use axum::Json;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use super::{agents, callers, events, overview, summary, tasks};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "a2a-gateway admin API",
        description = "Every error is `{\"error\": CAUSE}`: 400 for a bad parameter, 401 without a token, \
            403 where the read-only token is not enough, 404 for an unknown name, 503 while the store is down."
    ),
    security(("token" = [])),
    paths(
        overview::show, summary::show, events::follow,
        tasks::list, tasks::show, tasks::cancel, tasks::cancel_many, tasks::erase,
        agents::list, agents::show, agents::verify, agents::approve, agents::quarantine, agents::release,
        callers::list, callers::suspend, callers::resume,
        super::health, super::readiness, super::metrics::scrape, document,
    )
)]
struct Api;

/// This document
#[utoipa::path(get, path = "/admin/openapi.json", responses((status = 200, description = "An OpenAPI document")))]
pub(super) async fn document() -> Json<utoipa::openapi::OpenApi> {
    let mut api = Api::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    Json(api)
}
