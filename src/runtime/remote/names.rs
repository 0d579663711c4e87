//! Turns the ids that callers know into those that the agent knows.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::a2a::{CancelTask, Failure, GetTask, Request, SendRequest, Subscribe, Text};
use crate::runtime::Runtime;
use crate::store::Filter;
use crate::tasks::{Brief, Cancel, Mode, Record, Relay, Source, Summary, TaskId, Ticket};

/// How many of a context's newest tasks are asked for its name at the agent, page by page.
const PAGES: [usize; 3] = [4, 64, 1024];

/// How much history is asked for by name. Some agents refuse a larger number.
const LAST_MESSAGES: i32 = 10;

/// The context that a first message names to the agent.
#[derive(Debug, PartialEq)]
pub(super) enum Context {
    /// It has to be looked up, or the task that opened it has yet to hear from the agent.
    Unknown,
    /// Empty lets the agent open one.
    Known(Text),
}

impl Context {
    pub fn of(record: &Record) -> Self {
        let settled = record.turns()[0].is_done() || record.summary().state.is_terminal();
        if record.brief().opens_context || settled { Self::Known(Text::default()) } else { Self::Unknown }
    }
}

/// What the agent calls a context: the name it gave an earlier task there, else one derived from
/// the principal, so that two principals who choose the same id never meet.
pub(super) async fn context(runtime: &Runtime, brief: &Brief) -> Context {
    let fields = [&brief.owner.principal, &brief.agent, &brief.context_id];
    let derived = Ticket::of(&fields.map(|field| field.as_bytes()));
    if let Some(known) = runtime.0.contexts.get(&derived) {
        return Context::Known(known);
    }
    let [principal, agent, context_id] = fields.map(|field| Some(field.clone()));
    let filter = Filter { principal, agent, context_id, ..Filter::default() };
    let opener = brief.context_id.parse().ok().map(TaskId::key);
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

/// The request for a call, in the agent's ids but for its references.
pub(super) fn request(record: &Record, context: &Context, source: Source, relay: &Relay) -> Request {
    let id = record.summary().remote.task_id.clone();
    match source {
        Source::Send => Request::Send(send(record, context, relay.mode() != Mode::Blocking)),
        Source::SendStream => Request::SendStreaming(send(record, context, false)),
        Source::Subscription => Request::Subscribe(Subscribe { id, ..Subscribe::default() }),
        Source::Poll => Request::GetTask(GetTask {
            id,
            history_length: relay.wants_history().then_some(LAST_MESSAGES),
            ..GetTask::default()
        }),
        Source::Cancel => {
            let metadata = match record.cancel() {
                Cancel::Wished(metadata) => metadata.clone(),
                Cancel::No | Cancel::Owed => None,
            };
            Request::CancelTask(CancelTask { id, metadata, ..CancelTask::default() })
        }
    }
}

fn send(record: &Record, context: &Context, return_immediately: bool) -> SendRequest {
    let (turn, remote) = (record.pending_turns()[0].turn(), &record.summary().remote);
    let mut request = turn.request.clone();
    request.configuration.return_immediately = return_immediately;
    request.message.message_id = record.upstream_message_id(turn);
    request.message.task_id.clone_from(&remote.task_id);
    request.message.context_id = match context {
        Context::Known(id) if remote.context_id.is_empty() => id.clone(),
        _ => remote.context_id.clone(),
    };
    request
}

/// The agent's ids for the tasks that a send refers to, if it refers to any. They were checked on
/// admission. Tasks of other agents are left out: their ids would mean nothing to this one.
pub(super) fn references(
    runtime: &Runtime,
    record: &Record,
    request: &Request,
) -> Option<BoxFuture<'static, Result<Vec<Text>, Failure>>> {
    let (Request::Send(send) | Request::SendStreaming(send)) = request else { return None };
    let ours = Some(&send.message.reference_task_ids).filter(|ids| !ids.is_empty())?.clone();
    let (store, agent) = (runtime.store().clone(), record.brief().agent.clone());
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
