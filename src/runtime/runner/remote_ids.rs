//! Turns the ids that callers know into those that the agent knows.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::a2a::{Failure, Request, Text};
use crate::runtime::Runtime;
use crate::store::Filter;
use crate::tasks::{Digest, Summary, TaskHeader, TaskId, TaskRecord};

/// How many of a context's newest tasks are asked for its name at the agent, page by page.
const PAGES: [usize; 3] = [4, 64, 1024];

/// What the agent calls a context: the name it gave an earlier task there, else one derived from
/// the principal, so that two principals who choose the same id never meet. `None` while the store is down, or the
/// task that opened the context has yet to hear from the agent.
pub(super) async fn context(runtime: &Runtime, header: &TaskHeader) -> Option<Text> {
    let fields = [&header.owner.principal, &header.agent, &header.context_id];
    let derived = Digest::of(&fields.map(|field| field.as_bytes()));
    if let Some(known) = runtime.0.contexts.get(&derived) {
        return Some(known);
    }
    let [principal, agent, context_id] = fields.map(|field| Some(field.clone()));
    let filter = Filter { principal, agent, context_id, ..Filter::default() };
    let opener = header.context_id.parse().ok().map(TaskId::key);
    let unanswered = |task: &Summary| task.remote.task_id.is_empty() && !task.state.is_terminal();
    // Each page starts at the top, where a task moves when it is named.
    for size in PAGES {
        let tasks = runtime.store().list(&filter, None, size).await.ok()?;
        if let Some(task) = tasks.iter().find(|task| !task.remote.context_id.is_empty()) {
            runtime.0.contexts.insert(derived, task.remote.context_id.clone());
            return Some(task.remote.context_id.clone());
        }
        if tasks.iter().any(|task| Some(task.id.key()) == opener && unanswered(task)) {
            return None;
        }
        if tasks.len() < size {
            break;
        }
    }
    Some(derived.text())
}

/// The agent's ids for the tasks that a send refers to, if it refers to any. They were checked on
/// admission. Tasks of other agents are left out: their ids would mean nothing to this one.
pub(super) fn references(
    runtime: &Runtime,
    record: &TaskRecord,
    request: &Request,
) -> Option<BoxFuture<'static, Result<Vec<Text>, Failure>>> {
    let (Request::Send(send) | Request::SendStreaming(send)) = request else { return None };
    let ours = Some(&send.message.reference_task_ids).filter(|ids| !ids.is_empty())?.clone();
    let (store, agent) = (runtime.store().clone(), record.header().agent.clone());
    let lookup = async move {
        let mut theirs = Vec::new();
        for id in ours.iter().filter_map(|id| id.parse().ok()) {
            let task = store.summary(id).await.map_err(|_| Failure::not_sent("the store is unavailable"))?;
            theirs.extend(
                task.filter(|task| task.agent == agent).map(|task| task.remote.task_id).filter(|id| !id.is_empty()),
            );
        }
        Ok(theirs)
    };
    Some(lookup.boxed())
}
