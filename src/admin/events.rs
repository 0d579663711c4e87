//! The live feed of every task's changes of state, on every replica.

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use utoipa::{IntoParams, ToSchema};

use super::auth::Role;
use super::reply::{Query, Refusal, Time, parse};
use super::tasks::Row;
use crate::runtime::Runtime;
use crate::store::Transition;

const POLL: Duration = Duration::from_millis(200);
const BATCH: usize = 500;
const KEEP_ALIVE: Duration = Duration::from_millis(2500);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Resume {
    /// Start after the event with this id, as the header `Last-Event-ID` does. Default: now.
    after: Option<u64>,
}

/// A task entered `state`. Its other fields are as of the reading.
#[derive(Serialize, ToSchema)]
pub(super) struct Change {
    at: Time,
    #[serde(flatten)]
    task: Row,
}

/// Follow changes of state, as server-sent events
#[utoipa::path(get, path = "/admin/events", operation_id = "followEvents", params(Resume),
    responses((status = 200, content_type = "text/event-stream", body = Change)))]
pub(super) async fn follow(
    State(runtime): State<Runtime>,
    Extension(closing): Extension<CancellationToken>,
    headers: HeaderMap,
    Query(resume): Query<Resume>,
) -> Result<impl IntoResponse, Refusal> {
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()).filter(|id| !id.is_empty());
    let newest = runtime.store().last_transition().await?;
    // An id beyond the newest is from before a restore.
    let start = parse("Last-Event-ID", resumed)?.or(resume.after).map_or(newest, |after| newest.min(after));

    let batches = stream::unfold((runtime, headers, start, false), |(runtime, headers, after, caught_up)| async move {
        if caught_up {
            tokio::time::sleep(POLL).await;
        }
        // The feed ends with its token, and on a fault: the reader resumes from its last id.
        Role::of(&headers, &runtime.config().admin)?;
        let batch = runtime.store().transitions(after, BATCH).await.ok()?;
        let next = (runtime, headers, batch.last().map_or(after, |last| last.cursor), batch.len() < BATCH);
        Some((stream::iter(batch), next))
    });
    // An id alone is no event, but lets a reader resume even if nothing has happened.
    let opening = stream::iter([sse::Event::default().id(start.to_string())]);
    let events = opening.chain(batches.flatten().map(|transition| event(&transition)));
    let events = events.map(Ok::<_, Infallible>).take_until(closing.cancelled_owned());
    Ok(Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)))
}

fn event(transition: &Transition) -> sse::Event {
    let mut task = Row::from(&transition.task);
    task.state = transition.state.name();
    let change = crate::a2a::Json::of(&Change { at: Time(transition.at), task });
    sse::Event::default().id(transition.cursor.to_string()).data(change.get())
}
