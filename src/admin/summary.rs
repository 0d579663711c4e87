//! Totals of finished tasks: by agent, by caller and over time.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::reply::{Query, Refusal, Reply, Time, millis, moment, parse};
use crate::runtime::Runtime;
use crate::store::{Activity, ActivityQuery, Dimension};
use crate::units::{Span, Timestamp};

const DEFAULT_PERIOD: Duration = Duration::from_hours(24);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Grouping {
    /// `agent` or `caller`. Default: all tasks together.
    by: Option<String>,
    /// An RFC 3339 time, or a duration back from now. Default: `24h`.
    since: Option<String>,
    /// One row for each such step. Minutes reach back a day, hours 31 days, days 400. Default: one total.
    step: Option<String>,
    /// Only this agent or flow.
    agent: Option<String>,
    /// Only this caller.
    caller: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Totals {
    /// By start, then by name. A step in which no task ended has no row.
    rows: Vec<Total>,
}

/// The tasks that ended in one step.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Total {
    start: Time,
    /// The agent or the caller; empty without `by`.
    name: String,
    total: u64,
    completed: u64,
    failed: u64,
    canceled: u64,
    rejected: u64,
    /// The share that failed or was rejected, from 0 to 1.
    failure_rate: f64,
    /// From creation to end, give or take 9%.
    p50_ms: Option<u64>,
    p95_ms: Option<u64>,
    p99_ms: Option<u64>,
    /// An exact decimal.
    cost: String,
    bytes_before: u64,
    bytes_after: u64,
    /// What views kept from callers.
    bytes_saved: u64,
}

impl From<Activity> for Total {
    fn from(activity: Activity) -> Self {
        let [p50_ms, p95_ms, p99_ms] = [0.5, 0.95, 0.99].map(|quantile| activity.latency(quantile).map(millis));
        let Activity { completed, failed, canceled, rejected, bytes_before, bytes_after, .. } = activity;
        Self {
            start: Time(activity.start),
            name: activity.name.to_string(),
            total: activity.total(),
            completed,
            failed,
            canceled,
            rejected,
            failure_rate: (failed + rejected) as f64 / activity.total().max(1) as f64,
            p50_ms,
            p95_ms,
            p99_ms,
            cost: activity.cost.to_string(),
            bytes_before,
            bytes_after,
            bytes_saved: bytes_before.saturating_sub(bytes_after),
        }
    }
}

/// Counts, failure rate, latency, cost and bytes saved, of finished tasks
#[utoipa::path(get, path = "/admin/summary", operation_id = "getSummary", params(Grouping), responses((status = 200, body = Totals)))]
pub(super) async fn show(State(runtime): State<Runtime>, Query(grouping): Query<Grouping>) -> Reply<Totals> {
    let by = match grouping.by.as_deref() {
        None => None,
        Some("agent") => Some(Dimension::Agent),
        Some("caller") => Some(Dimension::Caller),
        Some(_) => return Err(Refusal::invalid("by: expected agent or caller")),
    };
    let step = parse::<Span>("step", grouping.step.as_deref())?.map(|step| *step);
    if step.is_some_and(|step| step.is_zero() || step.as_millis() % 60_000 != 0) {
        return Err(Refusal::invalid("step: expected whole minutes, hours or days"));
    }
    let since = moment("since", grouping.since.as_deref())?.unwrap_or(Timestamp::now() - DEFAULT_PERIOD);
    let query = ActivityQuery {
        since,
        step,
        by,
        agent: grouping.agent.map(Into::into),
        caller: grouping.caller.map(Into::into),
    };
    Ok(Json(Totals { rows: runtime.store().activity(&query).await?.into_iter().map(Total::from).collect() }))
}
