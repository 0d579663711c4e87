//! The state of the whole gateway at a glance, and what needs attention.

use std::cmp::Reverse;

use axum::extract::State;
use axum::{Extension, Json};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::auth::{Operator, Role};
use super::reply::{Query, Reply, Time, parse};
use super::tasks::Row;
use crate::a2a::TaskState;
use crate::directory::Listing;
use crate::runtime::Runtime;
use crate::store::{Filter, UnreadableTask};
use crate::trust::{Report, Verdict};
use crate::units::{Span, Timestamp};
use crate::verifier::Standing;

const DEFAULT_IDLE: Span = Span::secs(300);
const STUCK_NAMED: usize = 10;
const UNREADABLE_NAMED: usize = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct OverviewQuery {
    /// How long without progress makes a task stuck. Default: `5m`.
    idle: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    version: &'static str,
    now: Time,
    ready: bool,
    /// What the token in use allows.
    role: Role,
    /// How many stored tasks are in each state.
    #[schema(value_type = HashMap<String, u64>)]
    states: IndexMap<&'static str, u64>,
    /// How many tasks make no progress although they do not wait for their caller.
    stuck: u64,
    /// Ten of them.
    stuck_tasks: Vec<Row>,
    /// How many tasks are set aside because their logs cannot be read.
    unreadable: u64,
    /// The oldest hundred of them.
    unreadable_tasks: Vec<Unreadable>,
    /// The agents that need a look.
    concerns: Vec<Concern>,
}

#[derive(Serialize, ToSchema)]
struct Unreadable {
    id: String,
    cause: String,
}

#[derive(Serialize, ToSchema)]
struct Concern {
    agent: String,
    #[schema(value_type = String)]
    standing: Standing,
    problem: Option<String>,
    /// The claims that are contradicted.
    contradicted: Vec<String>,
    /// The skills that fail too often in live traffic.
    alarms: Vec<String>,
}

/// Counts by state, stuck and unreadable tasks, and agents that need attention
#[utoipa::path(get, path = "/admin/overview", operation_id = "getOverview", params(OverviewQuery), responses((status = 200, body = Overview)))]
pub(super) async fn show(
    State(runtime): State<Runtime>,
    Extension(operator): Extension<Operator>,
    Query(query): Query<OverviewQuery>,
) -> Reply<Overview> {
    let (store, now) = (runtime.store(), Timestamp::now());
    let idle_since = Some(now - *parse("idle", query.idle.as_deref())?.unwrap_or(DEFAULT_IDLE));
    let (mut stuck, mut tasks) = (0, Vec::new());
    for state in [TaskState::Submitted, TaskState::Working] {
        let filter = Filter { state: Some(state), idle_since, ..Filter::default() };
        stuck += store.count(&filter).await?;
        tasks.extend(store.list(&filter, None, STUCK_NAMED).await?);
    }
    tasks.sort_by_key(|task| Reverse(now.since(task.progress_at)));
    let unreadable = |task: UnreadableTask| Unreadable { id: task.id.to_string(), cause: task.cause.into() };
    Ok(Json(Overview {
        version: env!("CARGO_PKG_VERSION"),
        now: Time(now),
        ready: runtime.ready(),
        role: operator.role,
        states: store.count_by_state().await?.into_iter().map(|(state, count)| (state.name(), count)).collect(),
        stuck,
        stuck_tasks: tasks.iter().take(STUCK_NAMED).map(Row::from).collect(),
        unreadable: store.count_unreadable().await?,
        unreadable_tasks: store.unreadable(UNREADABLE_NAMED).await?.into_iter().map(unreadable).collect(),
        concerns: runtime.directory().agents().iter().filter_map(|listing| concern(&runtime, listing)).collect(),
    }))
}

fn concern(runtime: &Runtime, listing: &Listing) -> Option<Concern> {
    let (standing, claims) = (runtime.verifier().standing(&listing.name), runtime.verifier().claims(&listing.name));
    let names = |test: fn(&&Report) -> bool| {
        claims.iter().filter(test).map(|report| report.claim.to_string()).collect::<Vec<_>>()
    };
    let (contradicted, alarms) =
        (names(|report| report.verdict == Verdict::Contradicted), names(|report| report.alarm));
    let is_well = standing == Standing::Active && contradicted.is_empty() && alarms.is_empty();
    (!is_well).then(|| Concern {
        agent: listing.name.to_string(),
        standing,
        problem: listing.problem.clone(),
        contradicted,
        alarms,
    })
}
