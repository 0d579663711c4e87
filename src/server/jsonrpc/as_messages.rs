//! Sends that come as 0.3 JSON-RPC to the paths of 0.3 HTTP+JSON.
//!
//! Clients that do this take the text of the agent's messages for the answer, a Task for the end of
//! a stream, and the HTTP status for the outcome. A standard reply would read as empty to them, so
//! the answer is restated in that form.

use futures_util::{StreamExt, stream};
use http::Method;
use http::request::Parts;
use indexmap::IndexMap;

use crate::a2a::{
    Artifact, Binding, Error, Event, Message, Part, Response, Role, StatusUpdate, Task, TaskState, TaskStatus, Text,
};
use crate::runtime::{Frame, Reply};
use crate::server::Dialect;
use crate::tasks::TaskAnswer;

/// Whether a request is such a send. In 1.0 the same path has the tenant `v1`.
pub(in crate::server) fn is_asked_for(path: &str, head: &Parts) -> bool {
    matches!(path, "/v1/message:send" | "/v1/message:stream")
        && head.method == Method::POST
        && Dialect::negotiate(Binding::JsonRpc, head) == Ok(Dialect::V03)
}

pub(super) async fn restate(reply: Reply) -> Result<Reply, Error> {
    let mut answer = match reply {
        Reply::Ready(answer) => answer,
        // No keep-alive white space is sent meanwhile, because the HTTP status depends on the outcome.
        Reply::Waiting(waiting) => waiting.await?,
        Reply::Events(frames) => {
            let mut progress = Progress::default();
            let restated = frames.flat_map(move |frame| {
                stream::iter(match frame {
                    Ok(frame) => progress.frames(frame).into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                })
            });
            return Ok(Reply::Events(restated.boxed()));
        }
    };
    answer.response = match answer.response {
        Response::Event(Event::Task(task)) => Response::Event(Event::Task(with_answer_in_history(task))),
        Response::Event(Event::Message(reply)) => Response::Event(Event::Task(with_answer_in_history(task_of(reply)))),
        other => other,
    };
    Ok(Reply::Ready(answer))
}

/// A bare reply, as a task that it completes.
fn task_of(reply: Message) -> Task {
    let id = if reply.task_id.is_empty() { &reply.message_id } else { &reply.task_id };
    let (id, context_id) = (id.clone(), reply.context_id.clone());
    Task { id, context_id, status: TaskStatus::new(TaskState::Completed, Some(reply)), ..Task::default() }
}

/// The task with its answer as the only agent message in its history, since these clients join all such messages.
fn with_answer_in_history(mut task: Task) -> Task {
    let answer = answer_text(&task);
    task.history.retain(|message| message.role == Role::User);
    task.history.extend(said(&task, &answer));
    task
}

/// A completed task's answer, or any other task's question or cause of failure. An answer without text is given as
/// JSON.
fn answer_text(task: &Task) -> String {
    let answer = match task.status.state {
        TaskState::Completed => TaskAnswer::of(task),
        _ => task.status.message.as_ref().map(TaskAnswer::Message).or_else(|| TaskAnswer::of(task)),
    };
    let Some(answer) = answer else { return String::new() };
    match (answer.text(), answer.parts().iter().filter_map(Part::as_data).next_back()) {
        (text, Some(data)) if text.is_empty() => data.get().to_owned(),
        (text, _) => text,
    }
}

/// An agent message with one part, since these clients read only the first. `None` if `text` is empty.
fn said(task: &Task, text: &str) -> Option<Message> {
    let (task_id, context_id) = (task.id.clone(), task.context_id.clone());
    (!text.is_empty()).then(|| Message { task_id, context_id, ..Message::new(Role::Agent, vec![Part::text(text)]) })
}

/// The task as far as a stream has shown it.
#[derive(Default)]
struct Progress {
    /// The task without its artifacts, which are in `artifacts`.
    task: Task,
    artifacts: IndexMap<Text, Artifact>,
    /// All the text that has been sent as messages.
    sent: String,
}

impl Progress {
    /// The frames to send in place of one: a message for any new text, a status update that is not final, and at the
    /// end the Task.
    fn frames(&mut self, Frame { id, event, last, mut extensions }: Frame) -> Vec<Frame> {
        let has_status = !matches!(event, Event::ArtifactUpdate(_));
        let text = self.apply(event);
        let mut events = Vec::from_iter(self.say(&text));
        if last {
            self.task.artifacts = std::mem::take(&mut self.artifacts).into_values().collect();
            let answer = answer_text(&self.task);
            if !self.sent.contains(&answer) {
                let rest = answer.strip_prefix(&self.sent).unwrap_or(&answer);
                events.extend(self.say(rest));
            }
        }
        if has_status {
            let (task_id, context_id) = (self.task.id.clone(), self.task.context_id.clone());
            let status = self.task.status.clone();
            events.push(Event::StatusUpdate(StatusUpdate { task_id, context_id, status, ..StatusUpdate::default() }));
        }
        if last {
            events.push(Event::Task(with_answer_in_history(std::mem::take(&mut self.task))));
        }
        let frame = |event| {
            let last = matches!(event, Event::Task(_));
            Frame { id, event, last, extensions: std::mem::take(&mut extensions) }
        };
        events.into_iter().map(frame).collect()
    }

    /// Takes in an event, and returns the text that it adds to the artifacts.
    fn apply(&mut self, event: Event) -> String {
        let text = |artifact| TaskAnswer::Artifact(artifact).text();
        match event {
            Event::Task(mut task) => {
                self.artifacts = task.artifacts.drain(..).map(|it| (it.artifact_id.clone(), it)).collect();
                self.task = task;
                return self.artifacts.values().map(text).collect();
            }
            Event::ArtifactUpdate(update) => {
                let replaced = self.artifacts.get(&update.artifact.artifact_id).filter(|_| !update.append);
                let old = replaced.map(|old| TaskAnswer::Artifact(old).text()).unwrap_or_default();
                let new = TaskAnswer::Artifact(&update.artifact).text();
                update.apply_to(&mut self.artifacts);
                return new.strip_prefix(&old).unwrap_or(&new).to_owned();
            }
            Event::Message(reply) => self.task = task_of(reply),
            Event::StatusUpdate(update) => {
                let before = std::mem::replace(&mut self.task.status, update.status);
                self.task.history.extend(before.message);
                self.task.metadata = update.metadata.or(self.task.metadata.take());
            }
        }
        String::new()
    }

    fn say(&mut self, text: &str) -> Option<Event> {
        self.sent += text;
        said(&self.task, text).map(Event::Message)
    }
}
