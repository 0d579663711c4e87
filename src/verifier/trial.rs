//! A real task of the gateway's own, driven as a caller's would be, but recorded nowhere.

use std::time::Duration;

use futures_util::StreamExt;

use super::subject::{Subject, cancel_task, within};
use crate::a2a::{Event, Failure, Message, Part, Role, SendRequest, TaskState, Text};
use crate::config;
use crate::tasks::{CallKind, Mode};
use crate::trust::{Finding, Origin, Watch};
use crate::units::Timestamp;
use crate::upstream::{CallEvent, DirectTask, Events};

/// How long a stream is read on after its task has ended.
const TAIL: Duration = Duration::from_millis(500);

/// A send that looks like ordinary traffic.
pub(super) fn request(parts: Vec<Part>) -> SendRequest {
    Message::new(Role::User, parts).into()
}

/// Shows `watch` what a stream still sends after the end of its task.
pub(super) async fn drain(watch: &mut Watch, call_kind: CallKind, mut events: Events) {
    let read = async {
        while let Some(Ok(event)) = events.next().await {
            watch.event(call_kind, &event);
        }
    };
    // A stream that stays open is a habit of some SDKs, and no fault.
    tokio::time::timeout(TAIL, read).await.ok();
}

pub(super) struct Trial<'a> {
    subject: &'a Subject,
    origin: Origin,
    pub watch: Watch,
    task: DirectTask,
}

impl<'a> Trial<'a> {
    /// With `stream`, it streams if the agent's mode allows.
    pub fn new(subject: &'a Subject, name: Text, request: SendRequest, stream: bool) -> Self {
        let origin = Origin::Trial(name);
        let watch = Watch::new(&subject.profile, origin.clone(), &request, subject.mode != config::Mode::Blocking);
        let mode = match subject.mode {
            config::Mode::Blocking => Mode::Blocking,
            config::Mode::Auto if stream => Mode::Stream,
            config::Mode::Auto | config::Mode::Poll => Mode::Poll,
        };
        let task = DirectTask::new(subject.client.clone(), subject.context(), request, None, mode);
        Self { subject, origin, watch, task }
    }

    /// A bare reply counts as a completed task with that message.
    pub fn state(&self) -> TaskState {
        self.task.record().summary().state
    }

    /// Whether the agent made a task, rather than a bare reply.
    pub fn has_task(&self) -> bool {
        !self.task.record().remote().task_id.is_empty()
    }

    /// The task's answer; empty if it gave none.
    pub fn answer(&self) -> &[Part] {
        self.task.record().answer().map_or(&[], |answer| answer.parts())
    }

    /// What a schema judges: each artifact, or without any, the answer.
    pub fn outputs(&self) -> Vec<&[Part]> {
        let artifacts = self.task.record().artifacts().map(|artifact| &artifact.parts[..]);
        let outputs: Vec<_> = artifacts.filter(|parts| !parts.is_empty()).collect();
        if outputs.is_empty() { vec![self.answer()] } else { outputs }
    }

    /// Sends the message, and follows the task until it ends or asks something.
    pub async fn run(&mut self) -> Result<(), Failure> {
        self.run_until(DirectTask::is_settled).await
    }

    /// Sends the message without waiting for its task.
    pub async fn send(&mut self) -> Result<(), Failure> {
        self.run_until(DirectTask::is_answered).await
    }

    async fn run_until(&mut self, done: fn(&DirectTask) -> bool) -> Result<(), Failure> {
        let Self { watch, task, .. } = self;
        within(self.subject.time_limit, async {
            while !done(task) {
                task.step(|call_kind, call_event| show(watch, call_kind, call_event)).await;
            }
            task.outcome()
        })
        .await
    }

    /// Leaves no work running, reads the task back, and gives what it showed about the protocol.
    pub async fn finish(mut self) -> Vec<Finding> {
        let summary = self.task.record().summary();
        // A task that the gateway ended may still be running at the agent.
        let mut state = if summary.reason.is_some() { TaskState::Working } else { summary.state };
        if !state.is_terminal() {
            if self.has_task()
                && let Ok(task) = self.subject.task(cancel_task(self.task.record().remote().task_id.clone())).await
            {
                state = task.status.state;
                self.watch.event(CallKind::Cancel, &Event::Task(task));
            }
        } else if let Some((call_kind, events)) = self.task.take_stream() {
            drain(&mut self.watch, call_kind, events).await;
        }
        let now = Timestamp::now();
        let mut findings: Vec<_> = self.watch.passes(state, now).chain(self.watch.faults(now)).collect();
        if let Some(readback) = self.watch.readback() {
            findings.extend(self.subject.read_back(&readback, self.origin).await);
        }
        findings
    }
}

fn show(watch: &mut Watch, call_kind: CallKind, call_event: Option<&CallEvent>) {
    let is_streaming_send = call_kind == CallKind::SendStream;
    match call_event {
        None => watch.sent(Timestamp::now()),
        Some(CallEvent::Event { event, plain, .. }) => {
            if is_streaming_send && *plain {
                watch.streaming_refused();
            }
            watch.event(call_kind, event);
            watch.heard_at(Timestamp::now());
        }
        Some(CallEvent::Failure(failure)) => {
            watch.failure(call_kind, failure);
            if is_streaming_send && failure.is_unsupported() && !watch.was_heard() {
                watch.streaming_refused();
            }
        }
        Some(CallEvent::Listed(_) | CallEvent::Closed) => {}
    }
}
