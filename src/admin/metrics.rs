//! The scrape: this process's counters, with gauges read from the running gateway.

use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::future::try_join;

use crate::config::BUILT_IN;
use crate::runtime::Runtime;
use crate::telemetry::{self, AgentStatus, Snapshot};

/// A store that hangs must not fail the scrape, which is how an operator learns of it.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", operation_id = "getMetrics", responses((status = 200, description = "The metrics, as text")))]
pub(super) async fn scrape(State(runtime): State<Runtime>) -> impl IntoResponse {
    let (config, store, verifier) = (runtime.config(), runtime.store(), runtime.verifier());
    let counts = tokio::time::timeout(STORE_TIMEOUT, try_join(store.count_by_state(), store.count_unreadable())).await;
    let (tasks, unreadable_tasks) = counts.ok().and_then(Result::ok).unzip();
    let agents = config.agents.keys().map(|name| AgentStatus {
        name: name.clone(),
        standing: verifier.standing(name).to_string().into(),
        claims: verifier.claims(name),
    });
    let snapshot = Snapshot {
        tasks: tasks.filter(|_| store.is_healthy()),
        unreadable_tasks,
        agents: agents.collect(),
        flows: config.flows.keys().cloned().chain([BUILT_IN.into()]).collect(),
        streams: runtime.access().callers().iter().map(|caller| caller.streams).sum(),
    };
    ([(CONTENT_TYPE, telemetry::CONTENT_TYPE)], telemetry::render(&snapshot))
}
