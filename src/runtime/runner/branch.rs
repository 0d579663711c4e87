//! The tasks of a flow's branches. Each has a supervisor, which makes it, sends it commands and reports on it.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Io;
use crate::a2a::{Error, ErrorKind, SendRequest, TaskState, Text};
use crate::driver::{BranchAnswer, BranchEvent, BranchStart, DesiredTask, Input};
use crate::flows::Child;
use crate::runtime::mailbox::Mailbox;
use crate::runtime::reader::Reader;
use crate::runtime::{Runtime, headers, is_unreadable, store_down};
use crate::tasks::{Command, Kind, Lineage, Reason, TaskHeader, TaskRecord};

/// The pause before asking again while the store is down.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// A branch's supervisor, which stops when this is dropped. Its task goes on.
pub(super) struct BranchHandle {
    runtime: Runtime,
    orders: watch::Sender<Orders>,
    _supervisor: AbortOnDropHandle<()>,
}

/// What the flow has asked of a supervisor so far.
#[derive(Clone)]
struct Orders {
    desired: DesiredTask,
    /// The headers of the answer in `desired`, if it has one.
    answer_headers: HeaderMap,
    /// How often the task was to ask its agent.
    refreshes: u32,
}

impl Io {
    pub(super) fn start_branch(&mut self, flow: &TaskRecord, start: BranchStart) {
        let BranchStart { branch, child, lineage, request, may_exist, desired } = start;
        let runtime = self.runtime().clone();
        let answer_headers = answer_headers(&runtime, flow, &desired);
        let (sender, orders) = watch::channel(Orders { desired, answer_headers, refreshes: 0 });
        let launch = Launch {
            flow: flow.header().clone(),
            child,
            lineage,
            request,
            headers: headers::for_branch(runtime.key(), flow, 0),
        };
        let mailbox = self.journal.task.mailbox.clone();
        let supervisor = BranchSupervisor { runtime: runtime.clone(), branch, orders, mailbox };
        let supervisor = AbortOnDropHandle::new(tokio::spawn(supervisor.run(launch, may_exist).in_current_span()));
        self.branches.insert(branch, BranchHandle { runtime, orders: sender, _supervisor: supervisor });
    }
}

impl BranchHandle {
    pub fn update(&self, flow: &TaskRecord, desired: DesiredTask) {
        self.orders.send_modify(|orders| {
            orders.answer_headers = answer_headers(&self.runtime, flow, &desired);
            orders.desired = desired;
        });
    }

    pub fn refresh(&self) {
        self.orders.send_modify(|orders| orders.refreshes += 1);
    }
}

fn answer_headers(runtime: &Runtime, flow: &TaskRecord, desired: &DesiredTask) -> HeaderMap {
    match desired {
        DesiredTask::HasAnswer(answer) => headers::for_branch(runtime.key(), flow, answer.flow_turn),
        DesiredTask::Exists | DesiredTask::Ended(_) => HeaderMap::new(),
    }
}

/// What it takes to make a branch's task.
struct Launch {
    flow: TaskHeader,
    child: Child,
    lineage: Lineage,
    request: SendRequest,
    headers: HeaderMap,
}

/// What a flow has to hear of a live task: its question, and how far it has got with the answers.
#[derive(Clone, PartialEq)]
enum Progress {
    AtWork,
    Asking { state: TaskState, question: Option<Text>, turns: usize, pending_turns: usize },
}

impl Progress {
    fn of(record: &TaskRecord) -> Self {
        let state = record.summary().state;
        if !state.is_interrupted() {
            return Self::AtWork;
        }
        let question = record.status_message().map(|message| message.message_id.clone());
        Self::Asking { state, question, turns: record.turns().len(), pending_turns: record.pending_turns().len() }
    }
}

struct BranchSupervisor {
    runtime: Runtime,
    branch: usize,
    orders: watch::Receiver<Orders>,
    mailbox: Arc<Mailbox>,
}

impl BranchSupervisor {
    async fn run(mut self, launch: Launch, may_exist: bool) {
        let last = match Box::pin(self.find_or_make(launch, may_exist)).await {
            // A flow knows of a task that it has just made that it is at work.
            Ok(reader) => self.follow(reader, (!may_exist).then_some(Progress::AtWork)).await,
            Err(lost) => lost,
        };
        self.report(last);
    }

    fn report(&self, event: BranchEvent) {
        self.mailbox.put(Input::Branch(self.branch, event));
    }

    async fn find_or_make(&self, launch: Launch, mut may_exist: bool) -> Result<Box<Reader>, BranchEvent> {
        let Launch { flow, child, lineage, request, headers } = launch;
        let mut refusal = None::<Error>;
        loop {
            if may_exist {
                // A task that is driven here and not found is waiting for its first commit.
                let is_certain = self.runtime.driven(child.task).is_none() && self.runtime.check_store().is_ok();
                match self.runtime.follow(child.task).await {
                    Ok(Some(reader)) => return Ok(reader),
                    Err(error) if is_unreadable(&error) => {
                        return Err(BranchEvent::Lost(Reason::TaskLost, "its task cannot be read".to_owned()));
                    }
                    Ok(None) if is_certain && !self.runtime.is_stopping() => {}
                    _ => {
                        refusal = None;
                        tokio::time::sleep(RETRY_PAUSE).await;
                        continue;
                    }
                }
            }
            if let DesiredTask::Ended(reason) = self.orders.borrow().desired {
                return Err(BranchEvent::Lost(reason, String::new()));
            }
            if let Some(Error { kind, message, .. }) = refusal {
                let reason = if kind == ErrorKind::RateLimited { Reason::OverBudget } else { Reason::AgentUnavailable };
                return Err(BranchEvent::Lost(reason, message));
            }
            match self.runtime.start_branch(&flow, &child, lineage.clone(), request.clone(), &headers).await {
                Ok(reader) => return Ok(reader),
                // An outage of the store is no refusal, however soon it is over.
                Err(error) if error == store_down() => tokio::time::sleep(RETRY_PAUSE).await,
                Err(error) => refusal = Some(error),
            }
            // A commit that failed may have been stored all the same.
            may_exist = true;
        }
    }

    /// Follows the task to its end. `reported` is what the flow last heard of it.
    async fn follow(&mut self, mut reader: Box<Reader>, mut reported: Option<Progress>) -> BranchEvent {
        let (mut refreshes, mut refreshes_reported) = (0, 0);
        loop {
            reader.catch_up();
            let record = reader.record();
            if record.summary().state.is_terminal() {
                return BranchEvent::Changed(Box::new(record.clone()));
            }
            let progress = Some(Progress::of(record));
            if reported != progress {
                reported = progress;
                self.report(BranchEvent::Changed(Box::new(record.clone())));
            }
            if refreshes_reported != refreshes {
                refreshes_reported = refreshes;
                self.report(BranchEvent::Refreshed);
            }

            let orders = self.orders.borrow_and_update().clone();
            let step = match orders.desired {
                DesiredTask::Ended(reason) => Box::pin(end(&self.runtime, &mut reader, reason)).await,
                DesiredTask::HasAnswer(answer) if record.turns().len() < answer.turns => {
                    Box::pin(pass_on(&self.runtime, &mut reader, *answer, &orders.answer_headers)).await
                }
                _ if refreshes != orders.refreshes => tokio::select! {
                    biased;
                    refreshed = Box::pin(self.runtime.command(&mut reader, Command::Refresh)) => {
                        refreshed.map(|_| refreshes = orders.refreshes)
                    }
                    Ok(()) = self.orders.changed() => Ok(()),
                },
                _ => tokio::select! {
                    biased;
                    grown = reader.cursor.wait() => grown,
                    Ok(()) = self.orders.changed() => Ok(()),
                },
            };
            match step {
                Ok(()) => {}
                Err(error) if error.kind == ErrorKind::TaskNotFound || is_unreadable(&error) => {
                    return BranchEvent::Lost(Reason::TaskLost, "its task is gone".to_owned());
                }
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}

/// Gives a branch's task the caller's answer. A task that can never take it is ended.
async fn pass_on(
    runtime: &Runtime,
    reader: &mut Reader,
    answer: BranchAnswer,
    headers: &HeaderMap,
) -> Result<(), Error> {
    let BranchAnswer { idempotency_key, request, .. } = answer;
    let sent = match runtime.follow_up_turn(reader.record().header(), idempotency_key, request, headers).await {
        Ok(turn) => runtime.command(reader, Command::FollowUp(Box::new(turn))).await,
        Err(error) => Err(error),
    };
    let Err(error) = sent else { return Ok(()) };
    let reason = match error.kind {
        ErrorKind::TooLarge => Reason::TooLarge,
        ErrorKind::UnsupportedOperation | ErrorKind::ExtensionRequired => Reason::AgentUnavailable,
        _ => return Err(error),
    };
    runtime.command(reader, Command::End { reason, text: error.message.into() }).await.map(drop)
}

/// Takes a branch's task a step towards its end.
async fn end(runtime: &Runtime, reader: &mut Reader, reason: Reason) -> Result<(), Error> {
    if reader.record().header().kind == Kind::Flow {
        // A flow has to end its own branches first, which its cancel does.
        runtime.command(reader, Command::Cancel(None)).await?;
        return reader.until(|record| record.summary().state.is_terminal().then_some(())).await;
    }
    let text = match reason {
        Reason::Deadline => "The task ran past the time that its flow allowed.",
        _ => "The flow no longer needs this task.",
    };
    runtime.command(reader, Command::End { reason, text: text.into() }).await.map(drop)
}
