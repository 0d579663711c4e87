//! The tasks of a flow's branches. Each has a supervisor, which creates it, sends it commands and reports on it.

use std::sync::Arc;

use foldhash::HashMap;
use http::HeaderMap;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::RETRY_PAUSE;
use crate::a2a::{Error, ErrorKind, Part, SendRequest};
use crate::flows::Child;
use crate::runtime::reader::Reader;
use crate::runtime::{Runtime, is_unreadable};
use crate::tasks::{Command, IdempotencyKey, Kind, Lineage, Reason, TaskHeader, TaskRecord};

/// A [`DesiredState`](crate::flows::DesiredState) with the message that it calls for. The branch's supervisor works
/// towards it, so setting one twice is harmless.
#[derive(Clone)]
pub(super) enum DesiredTask {
    Exists,
    /// It should have this many turns, the last of them this one.
    HasTurns(Box<FollowUp>, usize),
    Ended(Reason),
}

/// A caller's message for a branch, not yet cut by the view of the branch's agent.
#[derive(Clone)]
pub(super) struct FollowUp {
    pub idempotency_key: IdempotencyKey,
    pub request: SendRequest,
    pub headers: HeaderMap,
}

/// What it takes to make a branch's task.
pub(super) struct Launch {
    pub child: Child,
    pub lineage: Lineage,
    pub request: SendRequest,
    pub headers: Arc<HeaderMap>,
    /// The branch was started before a crash, so the store has to be asked first.
    pub may_exist: bool,
}

/// What a supervisor reports. The last event is `Lost`, or a task that has ended.
pub(super) enum BranchEvent {
    Changed(Box<TaskRecord>),
    /// There is no task, and will be none.
    Lost(Reason, String),
}

/// The supervisors of one flow. They stop when this is dropped; their tasks go on.
pub(super) struct Branches {
    runtime: Runtime,
    flow: Arc<TaskHeader>,
    /// The messages of branches that start with the next commit.
    prepared: HashMap<usize, Vec<Part>>,
    supervisors: HashMap<usize, (watch::Sender<DesiredTask>, AbortOnDropHandle<()>)>,
    /// Bounded by the branches' logs: a supervisor reports only when its task asks, goes on or ends.
    events: mpsc::UnboundedReceiver<(usize, BranchEvent)>,
    reporter: mpsc::UnboundedSender<(usize, BranchEvent)>,
}

impl Branches {
    pub fn new(runtime: Runtime, flow: TaskHeader) -> Self {
        let (prepared, supervisors) = Default::default();
        let (reporter, events) = mpsc::unbounded_channel();
        Self { runtime, flow: Arc::new(flow), prepared, supervisors, events, reporter }
    }

    pub fn prepare(&mut self, branch: usize, parts: Vec<Part>) {
        self.prepared.insert(branch, parts);
    }

    pub fn take_prepared(&mut self, branch: usize) -> Option<Vec<Part>> {
        self.prepared.remove(&branch)
    }

    /// Gives the branch's supervisor a new desired task, or returns it if there is no supervisor.
    pub fn set_desired_task(&self, branch: usize, desired_task: DesiredTask) -> Result<(), DesiredTask> {
        let Some((sender, _)) = self.supervisors.get(&branch) else { return Err(desired_task) };
        sender.send_replace(desired_task);
        Ok(())
    }

    pub fn supervise(&mut self, branch: usize, launch: Launch, desired_task: DesiredTask) {
        let (sender, desired_task) = watch::channel(desired_task);
        let supervisor = BranchSupervisor {
            runtime: self.runtime.clone(),
            flow: self.flow.clone(),
            branch,
            desired_task,
            events: self.reporter.clone(),
        };
        self.supervisors.insert(branch, (sender, AbortOnDropHandle::new(tokio::spawn(supervisor.run(launch)))));
    }

    pub fn forget(&mut self, branch: usize) {
        self.supervisors.remove(&branch);
    }

    /// An event that has already arrived.
    pub fn ready(&mut self) -> Option<(usize, BranchEvent)> {
        self.events.try_recv().ok()
    }

    /// Waits for an event. Safe to cancel.
    pub async fn next(&mut self) -> (usize, BranchEvent) {
        self.events.recv().await.expect("this holds a sender")
    }
}

struct BranchSupervisor {
    runtime: Runtime,
    flow: Arc<TaskHeader>,
    branch: usize,
    desired_task: watch::Receiver<DesiredTask>,
    events: mpsc::UnboundedSender<(usize, BranchEvent)>,
}

impl BranchSupervisor {
    async fn run(mut self, launch: Launch) {
        let recovered = launch.may_exist;
        let last = match Box::pin(self.find_or_make(launch)).await {
            Ok(reader) => self.follow(reader, recovered).await,
            Err(lost) => lost,
        };
        self.report(last);
    }

    fn report(&self, event: BranchEvent) {
        self.events.send((self.branch, event)).ok();
    }

    async fn find_or_make(&self, launch: Launch) -> Result<Box<Reader>, BranchEvent> {
        let Launch { child, lineage, request, headers, mut may_exist } = launch;
        let mut refusal = None::<Error>;
        loop {
            if may_exist {
                // A task that is driven here and not found is waiting for its first commit.
                let certain = self.runtime.driven(child.task).is_none() && self.runtime.check_store().is_ok();
                match self.runtime.follow(child.task).await {
                    Ok(Some(reader)) => return Ok(reader),
                    Err(error) if is_unreadable(&error) => {
                        return Err(BranchEvent::Lost(Reason::TaskLost, "its task cannot be read".to_owned()));
                    }
                    Ok(None) if certain && !self.runtime.is_stopping() => {}
                    _ => {
                        refusal = None;
                        tokio::time::sleep(RETRY_PAUSE).await;
                        continue;
                    }
                }
            }
            if let DesiredTask::Ended(reason) = *self.desired_task.borrow() {
                return Err(BranchEvent::Lost(reason, String::new()));
            }
            if let Some(Error { kind, message, .. }) = refusal {
                let reason = if kind == ErrorKind::RateLimited { Reason::OverBudget } else { Reason::AgentUnavailable };
                return Err(BranchEvent::Lost(reason, message));
            }
            match self
                .runtime
                .start_branch(&self.flow, child.task, &child.agent, lineage.clone(), request.clone(), &headers)
                .await
            {
                Ok(reader) => return Ok(reader),
                // A commit that failed may have been stored all the same.
                Err(error) => (refusal, may_exist) = (Some(error), true),
            }
        }
    }

    /// Follows the task to its end.
    async fn follow(&mut self, mut reader: Box<Reader>, recovered: bool) -> BranchEvent {
        // What the flow last heard: of a new task, that it is not asking.
        let mut reported = (!recovered).then_some(None);
        loop {
            reader.catch_up();
            let record = reader.record();
            let state = record.summary().state;
            if state.is_terminal() {
                return BranchEvent::Changed(Box::new(record.clone()));
            }
            let asking = state.is_interrupted().then(|| {
                let question = record.status_message().map(|message| message.message_id.clone());
                (state, question, record.turns().len(), record.pending_turns().len())
            });
            if reported.replace(asking.clone()) != Some(asking) {
                self.report(BranchEvent::Changed(Box::new(record.clone())));
            }

            let desired_task = self.desired_task.borrow_and_update().clone();
            let progress = match Box::pin(self.reconcile(&mut reader, desired_task)).await {
                Ok(true) => Ok(()),
                Ok(false) => tokio::select! {
                    biased;
                    grown = reader.cursor.wait() => grown,
                    Ok(()) = self.desired_task.changed() => Ok(()),
                },
                Err(error) => Err(error),
            };
            match progress {
                Ok(()) => {}
                Err(error) if error.kind == ErrorKind::TaskNotFound => {
                    return BranchEvent::Lost(Reason::TaskLost, "its task is gone".to_owned());
                }
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Takes the task a step towards `desired_task`; false if there is none to take.
    async fn reconcile(&self, reader: &mut Reader, desired_task: DesiredTask) -> Result<bool, Error> {
        let record = reader.record();
        let ended = |record: &TaskRecord| record.summary().state.is_terminal().then_some(());
        let end = |reason, text: &str| Command::End { reason, text: text.into() };
        match desired_task {
            DesiredTask::HasTurns(follow_up, turns) if record.turns().len() < turns => {
                let (FollowUp { idempotency_key, request, headers }, header) = (*follow_up, record.header());
                let turn = match self.runtime.turn(&header.agent, header.kind, idempotency_key, request, &headers) {
                    Ok(turn) => Box::new(turn),
                    Err(error) => {
                        self.runtime.command(reader, end(Reason::AgentUnavailable, &error.message), ended).await?;
                        return Ok(true);
                    }
                };
                if let Err(error) = self.runtime.check_room(record, turn.request.message.size()) {
                    self.runtime.command(reader, end(Reason::TooLarge, &error.message), ended).await?;
                } else {
                    let heard =
                        |record: &TaskRecord| (record.turns().len() >= turns).then_some(()).or_else(|| ended(record));
                    self.runtime.command(reader, Command::FollowUp(turn), heard).await?;
                }
            }
            DesiredTask::Exists | DesiredTask::HasTurns(..) => return Ok(false),
            // A flow has to end its own branches first, which its cancel does.
            DesiredTask::Ended(_) if record.header().kind == Kind::Flow => {
                self.runtime.command(reader, Command::Cancel(None), ended).await?
            }
            DesiredTask::Ended(reason) => {
                let text = match reason {
                    Reason::Deadline => "The task ran past the time that its flow allowed.",
                    _ => "The flow no longer needs this task.",
                };
                self.runtime.command(reader, end(reason, text), ended).await?;
            }
        }
        Ok(true)
    }
}
