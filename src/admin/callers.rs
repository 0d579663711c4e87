//! Callers: who they are, what they have open, and suspending them.

use axum::Json;
use axum::extract::{Path, State};
use serde::Serialize;
use utoipa::ToSchema;

use super::reply::{Refusal, Reply};
use crate::access::CallerStatus;
use crate::runtime::Runtime;

/// A caller from the config, without its credentials.
#[derive(Serialize, ToSchema)]
pub(super) struct Caller {
    name: String,
    suspended: bool,
    internal: bool,
    /// How it is known: `api-key`, `jwt`, `mtls`, `address` or `anonymous`.
    credentials: Vec<&'static str>,
    /// The patterns of the agents that it may call.
    agents: Vec<String>,
    /// What its tasks may cost in a day.
    budget: Option<String>,
    /// Its open streams on this replica.
    streams: usize,
    /// Its unfinished tasks on this replica.
    tasks: usize,
}

impl From<CallerStatus> for Caller {
    fn from(CallerStatus { name, settings, suspended, streams, tasks }: CallerStatus) -> Self {
        let credentials = [
            ("api-key", !settings.api_keys.is_empty()),
            ("jwt", settings.jwt.is_some()),
            ("mtls", settings.mtls.is_some()),
            ("address", !settings.from.is_empty()),
            ("anonymous", settings.anonymous),
        ];
        Self {
            name: name.into(),
            suspended,
            internal: settings.internal,
            credentials: credentials.into_iter().filter_map(|(kind, has)| has.then_some(kind)).collect(),
            agents: settings.agents.iter().map(ToString::to_string).collect(),
            budget: settings.budget.map(|budget| budget.to_string()),
            streams,
            tasks,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Callers {
    callers: Vec<Caller>,
}

/// List the callers
#[utoipa::path(get, path = "/admin/callers", operation_id = "listCallers", responses((status = 200, body = Callers)))]
pub(super) async fn list(State(runtime): State<Runtime>) -> Json<Callers> {
    Json(Callers { callers: runtime.access().callers().into_iter().map(Caller::from).collect() })
}

/// Refuse a caller and end its streams; its tasks run on
#[utoipa::path(post, path = "/admin/callers/{name}/suspend", operation_id = "suspendCaller", params(("name" = String, Path)), responses((status = 200, body = Caller)))]
pub(super) async fn suspend(State(runtime): State<Runtime>, Path(name): Path<String>) -> Reply<Caller> {
    runtime.access().suspend(&name).await?;
    find(&runtime, &name)
}

/// Lift a suspension
#[utoipa::path(post, path = "/admin/callers/{name}/resume", operation_id = "resumeCaller", params(("name" = String, Path)), responses((status = 200, body = Caller)))]
pub(super) async fn resume(State(runtime): State<Runtime>, Path(name): Path<String>) -> Reply<Caller> {
    runtime.access().resume(&name).await?;
    find(&runtime, &name)
}

fn find(runtime: &Runtime, name: &str) -> Reply<Caller> {
    let caller = runtime.access().callers().into_iter().find(|caller| caller.name == name);
    caller.map(|caller| Json(caller.into())).ok_or_else(|| Refusal::not_found("there is no such caller"))
}
