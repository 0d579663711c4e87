//! What passes between stages: a value, and files beside it.

use super::spec::MAX_WIDTH;
use crate::a2a::{Content, Message, Part};
use crate::tasks::TaskRecord;
use crate::views::Value;

/// The name, and the id, of the artifact with a flow's files.
pub(super) const FILES: &str = "files";
/// The field of a result that says who was left out.
pub(super) const LEFT_OUT: &str = "leftOut";

/// A data part that is past the limits of [`Value::parse`].
#[derive(Clone, Copy)]
pub(super) struct Unreadable;

/// A value, if there is one, and files.
pub(super) struct Payload {
    pub value: Option<Result<Value, Unreadable>>,
    pub files: Vec<Part>,
    /// If the payload is a flow's result, the branches that were left out of it.
    pub left_out: Vec<Value>,
}

impl Payload {
    pub fn of_message(message: &Message) -> Self {
        let value = checked(&message.parts, Value::of_message(message));
        Self { value, files: files(&message.parts).collect(), left_out: Vec::new() }
    }

    /// What a completed task gave: the value of its answer, and its files.
    pub fn of_task(task: &TaskRecord) -> Self {
        let mut value = task.answer().and_then(|answer| checked(answer.parts(), Value::of_answer(answer)));
        let mut left_out = Vec::new();
        // If the task is a flow, of this gateway or another, use the `value` inside its result.
        if task.is_flow_result()
            && let Some(Ok(result)) = &value
        {
            let entries = result.get(LEFT_OUT).map(Value::items).unwrap_or_default();
            left_out = entries.iter().take(MAX_WIDTH).filter_map(read_left_out).collect();
            value = result.get("value").cloned().map(Ok);
        }
        let said = task.status_message().map(|message| &message.parts);
        let parts = task.artifacts().map(|artifact| &artifact.parts).chain(said);
        Self { value, files: parts.flat_map(|parts| files(parts)).collect(), left_out }
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        self.value
            .iter()
            .flatten()
            .chain(&self.left_out)
            .map(Value::size)
            .chain(self.files.iter().map(Part::size))
            .sum()
    }
}

/// An entry of `leftOut`.
pub(super) fn left_out(agent: &str, reason: &str) -> Value {
    Value::object([("agent", agent.into()), ("reason", reason.into())])
}

fn read_left_out(entry: &Value) -> Option<Value> {
    match (entry.get("agent")?, entry.get("reason")?) {
        (Value::String(agent), Value::String(reason)) => Some(left_out(agent, reason)),
        _ => None,
    }
}

fn checked(parts: &[Part], value: Option<Value>) -> Option<Result<Value, Unreadable>> {
    value.map(Ok).or_else(|| parts.iter().find_map(Part::as_data).map(|_| Err(Unreadable)))
}

fn files(parts: &[Part]) -> impl Iterator<Item = Part> {
    parts.iter().filter(|part| matches!(part.content, Content::Raw(_) | Content::Url(_))).cloned()
}

/// The part that carries `value` to an agent: text for a string, else data.
pub(super) fn part(value: &Value) -> Part {
    match value {
        Value::String(text) => Part::text(text.clone()),
        json => Part::data(json),
    }
}
