//! A real task of the gateway's own, driven much as a caller's would be, but recorded nowhere.

use std::time::Duration;

use futures_util::StreamExt;
use indexmap::IndexMap;

use super::subject::{Subject, cancel_task, get_task, within};
use crate::a2a::{
    Artifact, Event, Failure, Message, Part, Request, Response, Role, SendRequest, TaskState, TaskStatus, Text,
};
use crate::config::Mode;
use crate::tasks::Source;
use crate::trust::{Finding, Origin, Watch};
use crate::units::Timestamp;
use crate::upstream::Events;

/// The most output that a trial takes in.
const MAX_OUTPUT: usize = 64 << 20;
/// How long a stream is read on after its task has ended.
const TAIL: Duration = Duration::from_millis(500);
const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// A send with nothing about it that ordinary traffic lacks.
pub(super) fn request(parts: Vec<Part>) -> SendRequest {
    Message::new(Role::User, parts).into()
}

/// Shows `watch` what a stream still sends after the end of its task.
pub(super) async fn drain(watch: &mut Watch, source: Source, mut events: Events) {
    let read = async {
        while let Some(Ok(event)) = events.next().await {
            watch.event(source, &event);
        }
    };
    // A stream that stays open is a habit of some SDKs, and no fault.
    tokio::time::timeout(TAIL, read).await.ok();
}

pub(super) struct Trial<'a> {
    subject: &'a Subject,
    origin: Origin,
    request: SendRequest,
    pub watch: Watch,
    task_id: Text,
    /// A bare reply counts as a completed task with that message.
    status: TaskStatus,
    artifacts: IndexMap<Text, Artifact>,
    size: usize,
    /// The stream that reported the end.
    rest: Option<Events>,
}

impl<'a> Trial<'a> {
    pub fn new(subject: &'a Subject, name: Text, request: SendRequest) -> Self {
        let origin = Origin::Trial(name);
        let watch = Watch::new(&subject.profile, origin.clone(), &request, subject.mode != Mode::Blocking);
        let (task_id, status, artifacts) = Default::default();
        Self { subject, origin, request, watch, task_id, status, artifacts, size: 0, rest: None }
    }

    pub fn state(&self) -> TaskState {
        self.status.state
    }

    /// Whether the agent made a task, rather than a bare reply.
    pub fn has_task(&self) -> bool {
        !self.task_id.is_empty()
    }

    /// What a contract judges, in order: each artifact, or without any, the last message.
    pub fn outputs(&self) -> Vec<&[Part]> {
        if self.artifacts.is_empty() {
            return vec![self.status.message.as_ref().map_or(&[], |message| &message.parts)];
        }
        self.artifacts.values().map(|artifact| &artifact.parts[..]).collect()
    }

    /// Sends the message, and follows the task until it ends or asks something.
    pub async fn run(&mut self, stream: bool) -> Result<(), Failure> {
        within(self.subject.patience, async {
            if !(stream && self.subject.mode == Mode::Auto && self.stream().await?) {
                self.send().await?;
            }
            self.poll().await
        })
        .await
    }

    /// Sends the message without waiting for its task.
    pub async fn send(&mut self) -> Result<(), Failure> {
        let mut request = self.request.clone();
        request.configuration.return_immediately = self.subject.mode != Mode::Blocking;
        self.watch.sent(Timestamp::now());
        let (request, context) = (Request::Send(request), self.subject.context());
        let answer = within(self.subject.patience, self.subject.client.call(&request, &context)).await;
        match answer.inspect_err(|failure| self.watch.failure(Source::Send, failure))?.response {
            Response::Event(event) => self.take(Source::Send, event),
            _ => Err(Failure::Invalid("the answer is neither a task nor a message".into())),
        }
    }

    /// Asks the agent to cancel. It may refuse, and then that is all.
    async fn cancel(&mut self) {
        if self.has_task()
            && let Ok(task) = self.subject.task(cancel_task(self.task_id.clone())).await
        {
            self.status.state = task.status.state;
            self.watch.event(Source::Cancel, &Event::Task(task));
        }
    }

    /// Leaves no work running, reads the task back, and gives what it showed about the protocol.
    pub async fn finish(mut self) -> Vec<Finding> {
        if !self.state().is_terminal() {
            self.cancel().await;
        }
        if let Some(events) = self.rest.take() {
            drain(&mut self.watch, Source::SendStream, events).await;
        }
        let now = Timestamp::now();
        let mut findings: Vec<_> = self.watch.passes(self.status.state, now).chain(self.watch.faults(now)).collect();
        if let Some(readback) = self.watch.readback() {
            findings.extend(self.subject.read_back(&readback, self.origin).await);
        }
        findings
    }

    /// Returns false if streaming was refused, in which case no work has started.
    async fn stream(&mut self) -> Result<bool, Failure> {
        self.watch.sent(Timestamp::now());
        let Err(failure) = self.follow_stream().await else { return Ok(true) };
        self.watch.failure(Source::SendStream, &failure);
        match &failure {
            Failure::TooLarge(_) => Err(failure),
            _ if self.has_task() => Ok(true),
            _ if failure.is_unsupported() => {
                self.watch.streaming_refused();
                Ok(false)
            }
            _ => Err(failure),
        }
    }

    async fn follow_stream(&mut self) -> Result<(), Failure> {
        let request = Request::SendStreaming(self.request.clone());
        let mut events = self.subject.client.stream(&request, &self.subject.context()).await?;
        while !self.state().is_settled() {
            let event = events.next().await.ok_or_else(|| Failure::Interrupted("the stream ended early".into()))??;
            if events.is_plain() {
                self.watch.streaming_refused();
            }
            self.take(Source::SendStream, event)?;
        }
        self.rest = self.state().is_terminal().then_some(events);
        Ok(())
    }

    async fn poll(&mut self) -> Result<(), Failure> {
        let mut pause = FIRST_POLL;
        while !self.state().is_settled() {
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(SLOWEST_POLL);
            let task = self.subject.task(get_task(self.task_id.clone())).await?;
            self.take(Source::Poll, Event::Task(task))?;
        }
        Ok(())
    }

    fn take(&mut self, source: Source, event: Event) -> Result<(), Failure> {
        self.watch.event(source, &event);
        self.watch.heard_at(Timestamp::now());
        if !self.has_task() && !matches!(event, Event::Message(_)) {
            self.task_id = event.ids().0.clone();
        }
        match event {
            Event::Message(_) if self.has_task() => {}
            Event::Message(reply) => self.status = TaskStatus::new(TaskState::Completed, Some(reply)),
            Event::StatusUpdate(update) => self.status = update.status,
            Event::ArtifactUpdate(update) => {
                self.size += update.artifact.size() + size_of_val(&update.artifact.parts[..]);
                update.apply_to(&mut self.artifacts);
            }
            Event::Task(task) => {
                self.status = task.status;
                if !task.artifacts.is_empty() {
                    self.artifacts = task.artifacts.into_iter().map(|it| (it.artifact_id.clone(), it)).collect();
                }
            }
        }
        if self.size > MAX_OUTPUT {
            return Err(Failure::TooLarge(format!("more than {} MiB of output", MAX_OUTPUT >> 20)));
        }
        Ok(())
    }
}
