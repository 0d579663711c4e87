//! Finding tasks, reading one, cancelling and erasing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::auth::Operator;
use super::filter::Selection;
use super::reply::{Query, Refusal, Reply, Time, millis, refuse_empty};
use super::timeline::{self, Event};
use crate::a2a::{self, Part, TaskState};
use crate::flows::MAX_DESCENDANTS;
use crate::runtime::{Runtime, page_token, read_page_token};
use crate::store::{Cursor, Filter, Store, StoreError};
use crate::tasks::{Kind, Summary, TaskId, TaskRecord};
use crate::units::Timestamp;

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 1000;
/// How many tasks one bulk cancel takes, how many of them at once, and how many it names.
const MAX_BULK: usize = 10_000;
const BULK_AT_ONCE: usize = 1000;
const BULK_NAMED: usize = 100;
/// How many branches show their answer, and how much of it.
const MAX_ANSWERS: usize = 256;
const ANSWER_CHARS: usize = 300;

/// A task, without any payload.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    id: String,
    agent: String,
    caller: String,
    /// The caller, with the subject of its credential if that has one.
    principal: String,
    /// `remote` or `flow`.
    kind: &'static str,
    pub state: &'static str,
    /// Why the gateway itself ended the task.
    reason: Option<&'static str>,
    /// Whose move it is: `agent`, `caller` or `branches`. Null once the task has ended.
    waiting_on: Option<&'static str>,
    context_id: String,
    message_id: String,
    /// The agent's own id for the task.
    remote_task_id: Option<String>,
    /// The flow's task that this is a branch of.
    parent: Option<String>,
    /// The name of the branch.
    branch: Option<String>,
    created_at: Time,
    /// When the status was last set.
    updated_at: Time,
    /// When the caller or the agent last added anything.
    progress_at: Time,
    /// From creation to the end, or to now.
    duration_ms: u64,
    /// An exact decimal.
    cost: String,
    /// The bytes that went into the view; 0 without one.
    bytes_before: u64,
    bytes_after: u64,
}

impl From<&Summary> for Row {
    fn from(task: &Summary) -> Self {
        let ended = task.state.is_terminal();
        Self {
            id: task.id.to_string(),
            agent: task.agent.to_string(),
            caller: task.owner.caller.to_string(),
            principal: task.owner.principal.to_string(),
            kind: if task.kind == Kind::Flow { "flow" } else { "remote" },
            state: task.state.name(),
            reason: task.reason.map(|reason| reason.code()),
            waiting_on: (!ended).then_some(match task.kind {
                _ if task.state.is_interrupted() => "caller",
                Kind::Flow => "branches",
                Kind::Remote => "agent",
            }),
            context_id: task.context_id.to_string(),
            message_id: task.message_id.to_string(),
            remote_task_id: Some(task.remote.task_id.to_string()).filter(|id| !id.is_empty()),
            parent: task.lineage.as_ref().map(|lineage| lineage.parent.to_string()),
            branch: task.lineage.as_ref().map(|lineage| lineage.branch.to_string()),
            created_at: Time(task.created_at),
            updated_at: Time(task.status_at),
            progress_at: Time(task.progress_at),
            duration_ms: millis(if ended { task.status_at } else { Timestamp::now() }.since(task.created_at)),
            cost: task.usage.cost.to_string(),
            bytes_before: task.usage.bytes_before,
            bytes_after: task.usage.bytes_after,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct TaskPage {
    tasks: Vec<Row>,
    /// The `cursor` of the next page; null on the last.
    next: Option<String>,
}

/// List tasks, newest status first
#[utoipa::path(get, path = "/admin/tasks", operation_id = "listTasks", params(Selection), responses((status = 200, body = TaskPage)))]
pub(super) async fn list(State(runtime): State<Runtime>, Query(selection): Query<Selection>) -> Reply<TaskPage> {
    let filter = selection.filter()?;
    let limit = selection.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE);
    let cursor = selection.cursor.as_deref().map(read_page_token);
    let cursor =
        cursor.map(|cursor| cursor.ok_or_else(|| Refusal::invalid("cursor: not one that a list gave"))).transpose()?;
    // One more than asked for tells whether there is another page.
    let mut tasks = match &selection.q {
        Some(id) => look_up(runtime.store(), id.trim(), filter, cursor, limit + 1).await?,
        None => runtime.store().list(&filter, cursor, limit + 1).await?,
    };
    let next = (tasks.len() > limit).then(|| page_token(&tasks[limit - 1]).into());
    tasks.truncate(limit);
    Ok(Json(TaskPage { tasks: tasks.iter().map(Row::from).collect(), next }))
}

/// The tasks that anyone knows by `id`. The gateway's own id finds its task whatever the filter.
async fn look_up(
    store: &Store,
    id: &str,
    filter: Filter,
    cursor: Option<Cursor>,
    limit: usize,
) -> Result<Vec<Summary>, Refusal> {
    if let Ok(id) = id.parse()
        && let Some(task) = store.summary(id).await?
    {
        return Ok(vec![task]);
    }
    let mut tasks = store.list(&Filter { remote_task_id: Some(id.into()), ..filter.clone() }, cursor, limit).await?;
    tasks.extend(store.list(&Filter { message_id: Some(id.into()), ..filter }, cursor, limit).await?);
    tasks.sort_by_key(|task| Reverse((task.status_at, task.id)));
    tasks.dedup_by_key(|task| task.id);
    Ok(tasks)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Depth {
    /// Include messages and artifacts. It takes the full token, and is audited.
    payloads: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TaskDetail {
    #[serde(flatten)]
    row: Row,
    /// Why the log cannot be read, if it cannot. Then there is no trace id, timeline or payload.
    unreadable: Option<String>,
    trace_id: String,
    /// Oldest first.
    events: Vec<Event>,
    /// Milliseconds spent in each state that is not terminal.
    time_in_state: BTreeMap<&'static str, u64>,
    /// A flow's branches, in the order in which they started.
    children: Vec<Child>,
    /// With `payloads`: the A2A task as its caller sees it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    task: Option<a2a::Task>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Child {
    #[serde(flatten)]
    row: Row,
    /// In a vote that was decided: whether the branch went with the result.
    agreed: Option<bool>,
    /// With `payloads`: the start of what the branch answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<String>,
}

/// One task, with its timeline and branches
#[utoipa::path(get, path = "/admin/tasks/{id}", operation_id = "getTask", params(("id" = String, Path), Depth),
    responses((status = 200, body = TaskDetail)))]
pub(super) async fn show(
    State(runtime): State<Runtime>,
    Extension(operator): Extension<Operator>,
    Path(id): Path<String>,
    Query(depth): Query<Depth>,
) -> Reply<TaskDetail> {
    let payloads = depth.payloads == Some(true);
    if payloads {
        operator.require_full()?;
    }
    let id = task_id(&id)?;
    let entries = match runtime.store().entries(id, 0).await {
        Err(StoreError::Unreadable(task)) => return show_unreadable(&runtime, id, &task.cause).await,
        entries => entries?.unwrap_or_default(),
    };
    let record = TaskRecord::fold(&entries).ok_or_else(no_such_task)?;
    if payloads {
        operator.audit(StatusCode::OK);
    }
    let events = timeline::events(&entries, record.summary().kind);
    Ok(Json(TaskDetail {
        row: record.summary().into(),
        unreadable: None,
        trace_id: record.header().trace.trace_id.simple().to_string(),
        time_in_state: timeline::time_in_state(&events, Timestamp::now()),
        events,
        children: children(&runtime, record.summary(), votes(&record).unwrap_or_default(), payloads).await?,
        task: payloads.then(|| record.task(None)),
    }))
}

/// What the catalog knows of a task whose log cannot be read.
async fn show_unreadable(runtime: &Runtime, id: TaskId, cause: &str) -> Reply<TaskDetail> {
    let task = runtime.store().summary(id).await?.ok_or_else(no_such_task)?;
    Ok(Json(TaskDetail {
        row: Row::from(&task),
        unreadable: Some(cause.into()),
        trace_id: String::new(),
        events: Vec::new(),
        time_in_state: BTreeMap::new(),
        children: children(runtime, &task, HashMap::new(), false).await?,
        task: None,
    }))
}

async fn children(
    runtime: &Runtime,
    parent: &Summary,
    votes: HashMap<TaskId, bool>,
    payloads: bool,
) -> Result<Vec<Child>, Refusal> {
    if parent.kind != Kind::Flow {
        return Ok(Vec::new());
    }
    let filter = Filter { parent: Some(parent.id), ..Filter::default() };
    let mut tasks = runtime.store().list(&filter, None, MAX_DESCENDANTS).await?;
    tasks.sort_by_key(|task| task.id);
    let mut children = Vec::with_capacity(tasks.len());
    for (index, task) in tasks.iter().enumerate() {
        let record = if payloads && index < MAX_ANSWERS { readable_record(runtime, task.id).await? } else { None };
        children.push(Child {
            row: task.into(),
            agreed: votes.get(&task.id).copied(),
            answer: record.and_then(|it| answer(&it)),
        });
    }
    Ok(children)
}

/// One branch that cannot be read must not hide its flow.
async fn readable_record(runtime: &Runtime, id: TaskId) -> Result<Option<TaskRecord>, Refusal> {
    match runtime.store().entries(id, 0).await {
        Err(StoreError::Unreadable(_)) => Ok(None),
        entries => Ok(entries?.and_then(|entries| TaskRecord::fold(&entries))),
    }
}

/// Who went with the result, from the flow's own account of its branches.
fn votes(flow: &TaskRecord) -> Option<HashMap<TaskId, bool>> {
    let account = flow.artifacts().rfind(|artifact| artifact.name == "branches")?;
    let account: serde_json::Value = account.parts.first()?.as_data()?.parse().ok()?;
    let vote = |line: &serde_json::Value| Some((line["taskId"].as_str()?.parse().ok()?, line["agreed"].as_bool()?));
    Some(account["branches"].as_array()?.iter().filter_map(vote).collect())
}

fn answer(task: &TaskRecord) -> Option<String> {
    let answer = task.answer()?;
    Some(match answer.parts().iter().rev().find_map(Part::as_data) {
        Some(data) => data.get().chars().take(ANSWER_CHARS).collect(),
        None => answer.text().chars().take(ANSWER_CHARS).collect(),
    })
}

/// Cancel a task, and give it as it then stands
#[utoipa::path(post, path = "/admin/tasks/{id}/cancel", operation_id = "cancelTask", params(("id" = String, Path)),
    responses((status = 200, body = Row), (status = 409, description = "It has ended, or its agent refuses", body = Refusal)))]
pub(super) async fn cancel(State(runtime): State<Runtime>, Path(id): Path<String>) -> Reply<Row> {
    let id = task_id(&id)?;
    runtime.cancel(id).await?;
    Ok(Json(Row::from(&runtime.store().summary(id).await?.ok_or_else(no_such_task)?)))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct BulkCancel {
    dry_run: bool,
    /// How many live tasks match. One call takes the newest 10,000.
    matched: u64,
    /// For how many the cancel is on record.
    canceled: usize,
    /// How many had ended meanwhile, or have an agent that refused.
    refused: usize,
    /// The first hundred that match, as they were before.
    tasks: Vec<Row>,
}

/// Cancel every live task that matches
#[utoipa::path(post, path = "/admin/tasks/cancel", operation_id = "cancelTasks", params(Selection), responses((status = 200, body = BulkCancel)))]
pub(super) async fn cancel_many(
    State(runtime): State<Runtime>,
    RawQuery(query): RawQuery,
    Query(mut selection): Query<Selection>,
) -> Reply<BulkCancel> {
    refuse_empty(query.as_deref())?;
    let dry_run = selection.dry_run.take() == Some(true);
    if selection.q.is_some() || selection.limit.is_some() || selection.cursor.is_some() {
        return Err(Refusal::invalid("q, limit and cursor are for lists only"));
    }
    if selection == Selection::default() {
        return Err(Refusal::invalid("give a filter; state=live cancels everything"));
    }
    let filter = Filter { live: true, ..selection.filter()? };
    let matched = runtime.store().count(&filter).await?;
    let tasks = runtime.store().list(&filter, None, if dry_run { BULK_NAMED } else { MAX_BULK }).await?;

    let ids: Vec<_> = tasks.iter().filter(|_| !dry_run).map(|task| task.id).collect();
    let cancels = stream::iter(ids).map(|id| try_cancel(&runtime, id));
    let outcomes: Vec<bool> = cancels.buffer_unordered(BULK_AT_ONCE).collect().await;
    let canceled = outcomes.iter().filter(|&&canceled| canceled).count();
    let tasks = tasks.iter().take(BULK_NAMED).map(Row::from).collect();
    Ok(Json(BulkCancel { dry_run, matched, canceled, refused: outcomes.len() - canceled, tasks }))
}

async fn try_cancel(runtime: &Runtime, id: TaskId) -> bool {
    // A branch may already have been cancelled by its flow, which matched too.
    runtime.cancel(id).await.is_ok()
        || matches!(runtime.store().summary(id).await, Ok(Some(task)) if task.state == TaskState::Canceled)
}

#[derive(Serialize, ToSchema)]
pub(super) struct Erasure {
    /// How many tasks are gone, branches included.
    erased: usize,
}

/// Erase a task that is finished or cannot be read, with its branches and payloads
#[utoipa::path(delete, path = "/admin/tasks/{id}", operation_id = "eraseTask", params(("id" = String, Path)),
    responses((status = 200, body = Erasure), (status = 409, description = "It is still live", body = Refusal)))]
pub(super) async fn erase(State(runtime): State<Runtime>, Path(id): Path<String>) -> Reply<Erasure> {
    Ok(Json(Erasure { erased: runtime.erase(task_id(&id)?).await? }))
}

fn task_id(text: &str) -> Result<TaskId, Refusal> {
    text.parse().map_err(|_| no_such_task())
}

fn no_such_task() -> Refusal {
    Refusal::not_found("there is no such task; it may have expired or been erased")
}
