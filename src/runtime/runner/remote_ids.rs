//! Turns the ids that callers know into those that the agent knows.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::a2a::{Failure, Request, Text};
use crate::runtime::Runtime;
use crate::store::Filter;
use crate::tasks::{Digest, Summary, TaskHeader, TaskId, TaskRecord};
use crate::units::Timestamp;

/// How many of a context's newest tasks are asked for its name at the agent, page by page.
const PAGES: [usize; 3] = [4, 64, 1024];

/// What the agent calls a context: the name it gave an earlier task there, even before a rename, else one derived from
/// the principal, so that two principals who choose the same id never meet. `None` while the store is down, or the
/// task that opened the context has yet to hear from the agent.
pub(super) async fn context(runtime: &Runtime, header: &TaskHeader) -> Option<Text> {
    let TaskHeader { owner, context_id, .. } = header;
    let derive = |agent: &Text| Digest::of(&[&owner.principal, agent, context_id].map(|field| field.as_bytes()));
    let cache_key = derive(&header.agent);
    if let Some(known) = runtime.0.contexts.get(&cache_key) {
        return Some(known);
    }
    let opener = context_id.parse().ok().map(TaskId::key);
    let is_unanswered_opener =
        |task: &Summary| Some(task.id.key()) == opener && task.remote.task_id.is_empty() && !task.state.is_terminal();
    // If the agent returns no context ids, the id stays derived from the name under which the context began.
    let mut began = (Timestamp::now(), header.agent.clone());
    for name in runtime.names_of(header) {
        let [principal, agent, context_id] = [&owner.principal, &name, context_id].map(|field| Some(field.clone()));
        let filter = Filter { principal, agent, context_id, ..Filter::default() };
        // Each page starts at the top, where a task moves when it is named.
        for size in PAGES {
            let tasks = runtime.store().list(&filter, None, size).await.ok()?;
            for task in tasks.iter().filter(|task| !task.remote.context_id.is_empty()) {
                if runtime.has_same_agent(header, task).await.ok()? {
                    runtime.0.contexts.insert(cache_key, task.remote.context_id.clone());
                    return Some(task.remote.context_id.clone());
                }
            }
            if let Some(task) = tasks.iter().find(|task| is_unanswered_opener(task))
                && runtime.has_same_agent(header, task).await.ok()?
            {
                return None;
            }
            if let Some(oldest) = tasks.iter().min_by_key(|task| task.created_at)
                && oldest.created_at < began.0
                && runtime.has_same_agent(header, oldest).await.ok()?
            {
                began = (oldest.created_at, name.clone());
            }
            if tasks.len() < size {
                break;
            }
        }
    }
    Some(derive(&began.1).text())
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
    let (runtime, header) = (runtime.clone(), record.header().clone());
    let lookup = async move {
        let unavailable = || Failure::not_sent("the store is unavailable");
        let mut theirs = Vec::new();
        for id in ours.iter().filter_map(|id| id.parse().ok()) {
            if let Some(task) = runtime.store().summary(id).await.map_err(|_| unavailable())?
                && !task.remote.task_id.is_empty()
                && runtime.has_same_agent(&header, &task).await.map_err(|_| unavailable())?
            {
                theirs.push(task.remote.task_id);
            }
        }
        Ok(theirs)
    };
    Some(lookup.boxed())
}
