//! One task of a sample agent: what it has said so far, and who is listening.

use std::time::SystemTime;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use indexmap::IndexMap;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use crate::a2a::{Artifact, Error, Event, Message, PushConfig, Role, StatusUpdate, Task, TaskState, TaskStatus, Text};
use crate::runtime::Frame;

type Item = Result<Frame, Error>;

pub(super) struct SampleTask {
    /// Without its artifacts.
    task: Task,
    artifacts: IndexMap<Text, Artifact>,
    /// Whether a caller has been told that the task exists.
    announced: bool,
    sent: u64,
    listeners: Vec<Listener>,
    pub push_configs: IndexMap<Text, PushConfig>,
    pub script: Option<AbortHandle>,
    /// Carries follow-up messages to the script.
    inbox: mpsc::UnboundedSender<Message>,
}

struct Listener {
    sender: mpsc::UnboundedSender<Item>,
    /// A stream, as opposed to a send that waits for its result.
    streaming: bool,
}

impl SampleTask {
    /// A submitted task for `message`, which names its ids.
    pub fn new(message: &Message, inbox: mpsc::UnboundedSender<Message>) -> Self {
        let task = Task {
            id: message.task_id.clone(),
            context_id: message.context_id.clone(),
            status: stamped(TaskState::Submitted, None),
            history: vec![message.clone()],
            ..Task::default()
        };
        Self {
            task,
            artifacts: IndexMap::new(),
            announced: false,
            sent: 0,
            listeners: Vec::new(),
            push_configs: IndexMap::new(),
            script: None,
            inbox,
        }
    }

    pub fn state(&self) -> TaskState {
        self.task.status.state
    }

    pub fn context_id(&self) -> &Text {
        &self.task.context_id
    }

    /// When the status was set, in a form that sorts.
    pub fn status_time(&self) -> &Text {
        &self.task.status.timestamp
    }

    pub fn is_announced(&self) -> bool {
        self.announced
    }

    pub fn snapshot(&self) -> Task {
        Task { artifacts: self.artifacts.values().cloned().collect(), ..self.task.clone() }
    }

    pub fn open_streams(&self) -> usize {
        self.listeners.iter().filter(|listener| listener.streaming && !listener.sender.is_closed()).count()
    }

    /// The events from now on. A stream of a task that is known begins with a snapshot.
    pub fn listen(&mut self, streaming: bool) -> BoxStream<'static, Item> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.listeners.push(Listener { sender, streaming });
        let snapshot = (streaming && self.announced).then(|| Ok(frame(self.sent, Event::Task(self.snapshot()), false)));
        stream::iter(snapshot).chain(stream::poll_fn(move |cx| receiver.poll_recv(cx))).boxed()
    }

    pub fn follow_up(&mut self, message: Message) {
        self.remember_status_message();
        self.task.history.push(message.clone());
        // A script that has returned takes no more messages.
        let _ = self.inbox.send(message);
    }

    pub fn status_update(&self, state: TaskState, message: Option<Message>) -> Event {
        let (task_id, context_id) = (self.task.id.clone(), self.task.context_id.clone());
        Event::StatusUpdate(StatusUpdate { task_id, context_id, status: stamped(state, message), ..Default::default() })
    }

    /// Records and sends `event`, unless the task has ended.
    pub fn publish(&mut self, event: Event) {
        if self.state().is_terminal() {
            return;
        }
        self.announce();
        self.record(&event);
        let closes = event.status().is_some_and(|status| closes_streams(status.state));
        self.send(event, closes);
    }

    pub fn announce(&mut self) {
        if !std::mem::replace(&mut self.announced, true) {
            self.send(Event::Task(self.snapshot()), false);
        }
    }

    /// Changes what GetTask shows, and tells no one.
    pub fn record(&mut self, event: &Event) {
        match event {
            Event::Task(task) => {
                self.task = Task { artifacts: Vec::new(), ..task.clone() };
                self.artifacts = task.artifacts.iter().map(|it| (it.artifact_id.clone(), it.clone())).collect();
            }
            Event::Message(message) => self.task.history.push(message.clone()),
            Event::StatusUpdate(update) => {
                self.remember_status_message();
                self.task.status = update.status.clone();
            }
            Event::ArtifactUpdate(update) => update.apply_to(&mut self.artifacts),
        }
    }

    /// Tells the listeners, and changes nothing that GetTask shows.
    pub fn send(&mut self, event: Event, closes: bool) {
        self.sent += 1;
        self.deliver(&Ok(event), closes);
    }

    /// Sends the listeners a final message or error. A task that was never announced stays invisible to callers.
    pub fn conclude(&mut self, outcome: Result<Message, Error>) {
        self.deliver(&outcome.map(Event::Message), true);
        if !self.announced {
            self.task.status.state = TaskState::Completed;
        }
    }

    /// Ends the open streams with no last event.
    pub fn break_streams(&mut self) {
        self.listeners.retain(|listener| !listener.streaming);
    }

    /// Stops the script, and closes every listener.
    pub fn abandon(&mut self) {
        self.script.take().inspect(AbortHandle::abort);
        self.listeners.clear();
    }

    fn deliver(&mut self, outcome: &Result<Event, Error>, closes: bool) {
        let item = || outcome.clone().map(|event| frame(self.sent, event, closes));
        self.listeners.retain(|listener| listener.sender.send(item()).is_ok() && !closes);
    }

    /// Copies the status message to the history, once: a question goes in ahead of its answer.
    fn remember_status_message(&mut self) {
        let Task { status, history, .. } = &mut self.task;
        let mut latest = history.iter().rev().skip_while(|message| message.role == Role::User);
        if status.message.is_some() && latest.next() != status.message.as_ref() {
            history.extend(status.message.clone());
        }
    }
}

pub(super) fn frame(id: u64, event: Event, last: bool) -> Frame {
    Frame { id, event, last, extensions: Vec::new() }
}

/// A task that waits for authorisation may resume by itself, so its streams stay open.
fn closes_streams(state: TaskState) -> bool {
    state.is_terminal() || state == TaskState::InputRequired
}

fn stamped(state: TaskState, message: Option<Message>) -> TaskStatus {
    let timestamp = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
    TaskStatus { timestamp, ..TaskStatus::new(state, message) }
}
