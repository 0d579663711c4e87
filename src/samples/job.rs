//! What a sample agent's script can do with its task.

use std::sync::Arc;

use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::sample_task::SampleTask;
use crate::a2a::{Artifact, ArtifactUpdate, Error, Event, Message, Part, Role, SendRequest, Task, TaskState, Text};

/// One task, as its script sees it. Once the task has ended, updates are ignored.
#[derive(Clone)]
pub struct Job(pub(super) Arc<Parts>);

pub(super) struct Parts {
    pub request: SendRequest,
    pub headers: HeaderMap,
    pub sample_task: Arc<Mutex<SampleTask>>,
    pub inbox: tokio::sync::Mutex<mpsc::UnboundedReceiver<Message>>,
    pub released: watch::Receiver<bool>,
}

impl Job {
    /// The send that started the task.
    pub fn request(&self) -> &SendRequest {
        &self.0.request
    }

    /// The headers of that send.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    /// The first message, which names the task's id and context.
    pub fn message(&self) -> &Message {
        &self.0.request.message
    }

    /// The text of the first message.
    pub fn text(&self) -> String {
        self.message().text()
    }

    /// The last data part of the first message, or null.
    pub fn data(&self) -> Value {
        self.message().parts.iter().rev().find_map(|part| part.as_data()?.parse().ok()).unwrap_or_default()
    }

    /// The task as it stands.
    pub fn task(&self) -> Task {
        self.0.sample_task.lock().snapshot()
    }

    /// Moves to `state`, saying `text` unless it is empty.
    pub fn status(&self, state: TaskState, text: &str) {
        self.emit(self.status_event(state, if text.is_empty() { Vec::new() } else { vec![Part::text(text)] }));
    }

    /// Reports progress.
    pub fn working(&self, text: &str) {
        self.status(TaskState::Working, text);
    }

    /// Adds a whole artifact, or replaces the one with this id.
    pub fn artifact(&self, id: &str, parts: Vec<Part>) {
        self.emit(self.artifact_event(id, parts, false, true));
    }

    /// Adds one chunk of an artifact.
    pub fn chunk(&self, id: &str, part: Part, append: bool, last: bool) {
        self.emit(self.artifact_event(id, vec![part], append, last));
    }

    /// Completes the task with an artifact named `result`.
    pub fn complete(&self, part: Part) {
        self.artifact("result", vec![part]);
        self.status(TaskState::Completed, "");
    }

    /// Fails the task.
    pub fn fail(&self, text: &str) {
        self.status(TaskState::Failed, text);
    }

    /// Asks the caller, waits for the answer, and goes back to work.
    pub async fn ask(&self, question: &str) -> Message {
        self.interrupt(TaskState::InputRequired, question).await
    }

    /// Like [`Job::ask`], in the state auth-required. To resume with no message, use [`Job::status`].
    pub async fn require_auth(&self, request: &str) -> Message {
        self.interrupt(TaskState::AuthRequired, request).await
    }

    /// Waits for the caller's next message, leaving the state as it is.
    pub async fn next_message(&self) -> Message {
        let Some(message) = self.0.inbox.lock().await.recv().await else { return std::future::pending().await };
        message
    }

    /// Goes to work, and waits for [`Running::release`](super::Running::release).
    pub async fn hold(&self) {
        self.working("");
        self.released().await;
    }

    /// Waits for [`Running::release`](super::Running::release) and says nothing: as a script's
    /// first step, it leaves the caller without a task id.
    pub async fn released(&self) {
        if self.0.released.clone().wait_for(|released| *released).await.is_err() {
            self.hang().await;
        }
    }

    /// Never returns, and says nothing.
    pub async fn hang(&self) {
        std::future::pending().await
    }

    /// As a script's first step, answers with a bare Message, and there is no task.
    pub fn reply(&self, parts: Vec<Part>) {
        self.0.sample_task.lock().conclude(Ok(Message { task_id: Text::default(), ..self.say(parts) }));
    }

    /// As a script's first step, refuses the send, and there is no task. Later, it ends the open
    /// streams with this error, and the task lives on.
    pub fn error(&self, error: Error) {
        self.0.sample_task.lock().conclude(Err(error));
    }

    /// Ends the task's open streams with no last event. The task lives on.
    pub fn break_streams(&self) {
        self.0.sample_task.lock().break_streams();
    }

    /// Records and sends any event.
    pub fn emit(&self, event: Event) {
        self.0.sample_task.lock().publish(event);
    }

    /// Sends an event that GetTask will not reflect. Streams stay open after it, whatever it says.
    pub fn emit_unrecorded(&self, event: Event) {
        let mut sample_task = self.0.sample_task.lock();
        sample_task.announce();
        sample_task.send(event, false);
    }

    /// Changes what GetTask shows, even after the end, and tells no stream.
    pub fn record_silently(&self, event: &Event) {
        let mut sample_task = self.0.sample_task.lock();
        sample_task.announce();
        sample_task.record(event);
    }

    /// A status update of this task, with a message unless `parts` is empty.
    pub fn status_event(&self, state: TaskState, parts: Vec<Part>) -> Event {
        self.0.sample_task.lock().status_update(state, (!parts.is_empty()).then(|| self.say(parts)))
    }

    /// An artifact update of this task. The id is the artifact's name too.
    pub fn artifact_event(&self, id: &str, parts: Vec<Part>, append: bool, last_chunk: bool) -> Event {
        let Message { task_id, context_id, .. } = self.message();
        Event::ArtifactUpdate(ArtifactUpdate {
            task_id: task_id.clone(),
            context_id: context_id.clone(),
            artifact: Artifact { artifact_id: id.into(), name: id.into(), parts, ..Artifact::default() },
            append,
            last_chunk,
            ..ArtifactUpdate::default()
        })
    }

    async fn interrupt(&self, state: TaskState, text: &str) -> Message {
        self.status(state, text);
        let answer = self.next_message().await;
        self.working("");
        answer
    }

    fn say(&self, parts: Vec<Part>) -> Message {
        let Message { task_id, context_id, .. } = self.message();
        Message { task_id: task_id.clone(), context_id: context_id.clone(), ..Message::new(Role::Agent, parts) }
    }
}
