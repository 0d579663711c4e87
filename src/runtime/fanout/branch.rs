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
use crate::tasks::{Command, IdempotencyKey, Kind, Lineage, Reason, Record, TaskHeader};

/// What a branch's task should come to. Its supervisor works towards that, so repeating one is harmless.
#[derive(Clone)]
pub(super) enum Aim {
    Exist,
    /// It should have this many turns, the last of them this one.
    Hear(Box<FollowUp>, usize),
    End(Reason),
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

/// What a supervisor reports. The last news is `Lost`, or a task that has ended.
pub(super) enum News {
    Stands(Box<Record>),
    /// There is no task, and will be none.
    Lost(Reason, String),
}

/// The supervisors of one flow. They stop when this is dropped; their tasks go on.
pub(super) struct Branches {
    runtime: Runtime,
    flow: Arc<TaskHeader>,
    /// The messages of branches that start with the next commit.
    prepared: HashMap<usize, Vec<Part>>,
    supervisors: HashMap<usize, (watch::Sender<Aim>, AbortOnDropHandle<()>)>,
    /// Bounded by the branches' logs: a supervisor reports only when its task asks, goes on or ends.
    news: mpsc::UnboundedReceiver<(usize, News)>,
    reporter: mpsc::UnboundedSender<(usize, News)>,
}

impl Branches {
    pub fn new(runtime: Runtime, flow: TaskHeader) -> Self {
        let (prepared, supervisors) = Default::default();
        let (reporter, news) = mpsc::unbounded_channel();
        Self { runtime, flow: Arc::new(flow), prepared, supervisors, news, reporter }
    }

    pub fn prepare(&mut self, branch: usize, parts: Vec<Part>) {
        self.prepared.insert(branch, parts);
    }

    pub fn take_prepared(&mut self, branch: usize) -> Option<Vec<Part>> {
        self.prepared.remove(&branch)
    }

    /// Gives the branch's supervisor a new aim, or gives the aim back if there is no supervisor.
    pub fn steer(&self, branch: usize, aim: Aim) -> Result<(), Aim> {
        let Some((aims, _)) = self.supervisors.get(&branch) else { return Err(aim) };
        aims.send_replace(aim);
        Ok(())
    }

    pub fn supervise(&mut self, branch: usize, launch: Launch, aim: Aim) {
        let (aims, aim) = watch::channel(aim);
        let supervisor = BranchSupervisor {
            runtime: self.runtime.clone(),
            flow: self.flow.clone(),
            branch,
            aim,
            news: self.reporter.clone(),
        };
        self.supervisors.insert(branch, (aims, AbortOnDropHandle::new(tokio::spawn(supervisor.run(launch)))));
    }

    pub fn forget(&mut self, branch: usize) {
        self.supervisors.remove(&branch);
    }

    /// News that is already there.
    pub fn ready(&mut self) -> Option<(usize, News)> {
        self.news.try_recv().ok()
    }

    /// Waits for news. Safe to cancel.
    pub async fn next(&mut self) -> (usize, News) {
        self.news.recv().await.expect("this holds a sender")
    }
}

struct BranchSupervisor {
    runtime: Runtime,
    flow: Arc<TaskHeader>,
    branch: usize,
    aim: watch::Receiver<Aim>,
    news: mpsc::UnboundedSender<(usize, News)>,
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

    fn report(&self, news: News) {
        self.news.send((self.branch, news)).ok();
    }

    async fn find_or_make(&self, launch: Launch) -> Result<Box<Reader>, News> {
        let Launch { child, lineage, request, headers, mut may_exist } = launch;
        let mut refusal = None::<Error>;
        loop {
            if may_exist {
                // A task that is driven here and not found is waiting for its first commit.
                let certain = self.runtime.driven(child.task).is_none() && self.runtime.check_store().is_ok();
                match self.runtime.follow(child.task).await {
                    Ok(Some(reader)) => return Ok(reader),
                    Err(error) if is_unreadable(&error) => {
                        return Err(News::Lost(Reason::TaskLost, "its task cannot be read".to_owned()));
                    }
                    Ok(None) if certain && !self.runtime.is_stopping() => {}
                    _ => {
                        refusal = None;
                        tokio::time::sleep(RETRY_PAUSE).await;
                        continue;
                    }
                }
            }
            if let Aim::End(reason) = *self.aim.borrow() {
                return Err(News::Lost(reason, String::new()));
            }
            if let Some(Error { kind, message, .. }) = refusal {
                let reason = if kind == ErrorKind::RateLimited { Reason::OverBudget } else { Reason::AgentUnavailable };
                return Err(News::Lost(reason, message));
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
    async fn follow(&mut self, mut reader: Box<Reader>, recovered: bool) -> News {
        // What the flow last heard: of a new task, that it is not asking.
        let mut reported = (!recovered).then_some(None);
        loop {
            reader.catch_up();
            let record = reader.record();
            let state = record.summary().state;
            if state.is_terminal() {
                return News::Stands(Box::new(record.clone()));
            }
            let asking = state.is_interrupted().then(|| {
                let question = record.status_message().map(|message| message.message_id.clone());
                (state, question, record.turns().len(), record.pending_turns().len())
            });
            if reported.replace(asking.clone()) != Some(asking) {
                self.report(News::Stands(Box::new(record.clone())));
            }

            let aim = self.aim.borrow_and_update().clone();
            let progress = match Box::pin(self.pursue(&mut reader, aim)).await {
                Ok(true) => Ok(()),
                Ok(false) => tokio::select! {
                    grown = reader.cursor.wait() => grown,
                    Ok(()) = self.aim.changed() => Ok(()),
                },
                Err(error) => Err(error),
            };
            match progress {
                Ok(()) => {}
                Err(error) if error.kind == ErrorKind::TaskNotFound => {
                    return News::Lost(Reason::TaskLost, "its task is gone".to_owned());
                }
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Takes the task a step towards `aim`; false if there is none to take.
    async fn pursue(&self, reader: &mut Reader, aim: Aim) -> Result<bool, Error> {
        let record = reader.record();
        let ended = |record: &Record| record.summary().state.is_terminal().then_some(());
        let end = |reason, text: &str| Command::End { reason, text: text.into() };
        match aim {
            Aim::Hear(follow_up, turns) if record.turns().len() < turns => {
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
                        |record: &Record| (record.turns().len() >= turns).then_some(()).or_else(|| ended(record));
                    self.runtime.command(reader, Command::FollowUp(turn), heard).await?;
                }
            }
            Aim::Exist | Aim::Hear(..) => return Ok(false),
            // A flow has to end its own branches first, which its cancel does.
            Aim::End(_) if record.header().kind == Kind::Flow => {
                self.runtime.command(reader, Command::Cancel(None), ended).await?
            }
            Aim::End(reason) => {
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
