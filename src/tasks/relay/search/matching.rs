//! Tells whether a listed task is the one that a message started.
//!
//! The message's id is not enough. A caller may have used it before, and some agents put all of a context's messages
//! in the history of each of its tasks.

use std::time::Duration;

use serde_json::Value;

use crate::a2a::{Content, Message, Part, Role, Task, Text};
use crate::tasks::{TaskRecord, is_usable_id};
use crate::units::Timestamp;

/// How far the agent's clock may be behind ours. A task that has stood still for longer is an earlier message's.
const CLOCK_SKEW: Duration = Duration::from_mins(30);

/// A task's first message, as the agent would have received it.
pub(super) struct SentMessage<'a> {
    id: Text,
    message: &'a Message,
    at: Timestamp,
}

impl<'a> SentMessage<'a> {
    pub fn first_of(record: &'a TaskRecord) -> Self {
        let first = &record.turns()[0];
        Self {
            id: record.upstream_message_id(first.turn()),
            message: &first.turn().request.message,
            at: first.first_sent_at().unwrap_or(first.at()),
        }
    }

    pub fn started(&self, task: &Task) -> bool {
        // Some SDKs put the caller's message in the first status.
        let messages = task.history.iter().chain(&task.status.message);
        let mut from_ours = messages.skip_while(|message| message.message_id != self.id);
        let Some(ours) = from_ours.next() else { return false };
        let belongs_to_task = if ours.task_id.is_empty() {
            !from_ours.any(|later| later.role == Role::User && later.message_id != self.id)
        } else {
            ours.task_id == task.id
        };
        belongs_to_task
            && !task.id.is_empty()
            && is_usable_id(&task.id)
            && is_usable_id(&task.context_id)
            && status_time(task).is_none_or(|time| time + CLOCK_SKEW >= self.at)
            && ours.parts.iter().all(|part| self.may_have_had(part))
    }

    /// An agent may join texts, or store a placeholder such as "..." for a part.
    fn may_have_had(&self, kept: &Part) -> bool {
        let mut sent = self.message.parts.iter().map(|part| &part.content);
        match &kept.content {
            Content::Text(text) => {
                !text.contains(char::is_alphanumeric)
                    || text.trim() == self.message.text().trim()
                    || sent.any(|sent| matches!(sent, Content::Text(sent) if sent.trim() == text.trim()))
            }
            Content::Data(data) => sent.any(|sent| {
                matches!((sent, data.parse()), (Content::Data(sent), Ok(kept))
                    if sent.parse().is_ok_and(|sent| is_same_value(&sent, &kept)))
            }),
            file => sent.any(|sent| sent == file),
        }
    }
}

/// Protobuf makes every number a double.
fn is_same_value(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_value(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same_value(a, b)))
        }
        _ => a == b,
    }
}

/// When the task's status was set, by the agent's clock.
pub(super) fn status_time(task: &Task) -> Option<Timestamp> {
    task.status.timestamp.parse().ok()
}
