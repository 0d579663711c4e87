//! What passes between stages: a value, and files beside it.

use crate::a2a::{Artifact, Content, Message, Part};
use crate::tasks::Record;
use crate::views::Value;

/// The names of a flow's artifacts.
pub(super) const RESULT: &str = "result";
pub(super) const FILES: &str = "files";
pub(super) const BRANCHES: &str = "branches";

/// A value and files.
#[derive(Default)]
pub(super) struct Payload {
    pub value: Option<Value>,
    pub files: Vec<Part>,
}

impl Payload {
    pub fn of_message(message: &Message) -> Self {
        Self { value: Value::of_message(message), files: files(&message.parts).collect() }
    }

    /// What a completed task gave: its artifacts, or else its last words.
    pub fn of_task(task: &Record) -> Self {
        let said = task.status_message().map(Self::of_message).unwrap_or_default();
        let value_of = |artifact: &Artifact| Value::of_parts(&artifact.parts);
        let value = match (task.artifacts().next(), task.artifacts().next_back()) {
            // A flow, here or behind another gateway, stands for the value of its result.
            (Some(first), Some(last)) if first.name == RESULT && last.name == BRANCHES => {
                value_of(first).and_then(|result| result.get("value").cloned())
            }
            _ => task.artifacts().rev().find_map(value_of).or(said.value),
        };
        Self { value, files: task.artifacts().flat_map(|artifact| files(&artifact.parts)).chain(said.files).collect() }
    }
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
