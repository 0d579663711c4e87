//! Turns the ids that callers know into those that the agent knows.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::a2a::{Failure, Request, Text};
use crate::runtime::Runtime;
use crate::store::Filter;
use crate::tasks::{Digest, Summary, TaskHeader, TaskId, TaskRecord};

/// How many of a context's newest tasks are asked for its name at the agent, page by page.
const PAGES: [usize; 3] = [4, 64, 1024];

/// The context that a first message names to the agent.
#[derive(Debug, PartialEq)]
pub(super) enum Context {
    /// It has to be looked up, or the task that opened it has yet to hear from the agent.
    Unknown,
    /// Empty lets the agent open one.
    Known(Text),
}

impl Context {
    pub fn of(record: &TaskRecord) -> Self {
        let settled = record.turns()[0].is_done() || record.summary().state.is_terminal();
        if record.header().opens_context || settled { Self::Known(Text::default()) } else { Self::Unknown }
    }

    /// Its id at the agent; empty while that is not known.
    pub fn id(&self) -> Text {
        match self {
            Self::Known(id) => id.clone(),
            Self::Unknown => Text::default(),
        }
    }
}

/// What the agent calls a context: the name it gave an earlier task there, else one derived from
/// the principal, so that two principals who choose the same id never meet.
pub(super) async fn context(runtime: &Runtime, header: &TaskHeader) -> Context {
    let fields = [&header.owner.principal, &header.agent, &header.context_id];
    let derived = Digest::of(&fields.map(|field| field.as_bytes()));
    if let Some(known) = runtime.0.contexts.get(&derived) {
        return Context::Known(known);
    }
    let [principal, agent, context_id] = fields.map(|field| Some(field.clone()));
    let filter = Filter { principal, agent, context_id, ..Filter::default() };
    let opener = header.context_id.parse().ok().map(TaskId::key);
    let unanswered = |task: &Summary| task.remote.task_id.is_empty() && !task.state.is_terminal();
    // Each page starts at the top, where a task moves when it is named.
    for size in PAGES {
        let Ok(tasks) = runtime.store().list(&filter, None, size).await else { return Context::Unknown };
        if let Some(task) = tasks.iter().find(|task| !task.remote.context_id.is_empty()) {
            runtime.0.contexts.insert(derived, task.remote.context_id.clone());
            return Context::Known(task.remote.context_id.clone());
        }
        if tasks.iter().any(|task| Some(task.id.key()) == opener && unanswered(task)) {
            return Context::Unknown;
        }
        if tasks.len() < size {
            break;
        }
    }
    Context::Known(derived.text())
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
