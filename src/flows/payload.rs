//! What passes between stages: a value, and files beside it.

use crate::a2a::{Artifact, Content, Message, Part};
use crate::tasks::Record;
use crate::views::Value;

/// The names, and the ids, of a flow's artifacts.
pub(super) const RESULT: &str = "result";
pub(super) const FILES: &str = "files";
pub(super) const BRANCHES: &str = "branches";

/// A data part that is past the limits of [`Value::parse`].
#[derive(Clone, Copy)]
pub(super) struct Unreadable;

/// A value, if there is one, and files.
pub(super) struct Payload {
    pub value: Option<Result<Value, Unreadable>>,
    pub files: Vec<Part>,
}

impl Payload {
    pub fn of_message(message: &Message) -> Self {
        Self { value: checked(&message.parts, Value::of_message(message)), files: files(&message.parts).collect() }
    }

    /// What a completed task gave: its artifacts, or else its last words.
    pub fn of_task(task: &Record) -> Self {
        let said = task.status_message();
        let value_of = |artifact: &Artifact| checked(&artifact.parts, Value::of_parts(&artifact.parts));
        let value = match (task.artifact(RESULT), task.artifact(BRANCHES)) {
            // A flow, here or behind another gateway, stands for the value of its result.
            (Some(result), Some(_)) => {
                value_of(result).and_then(|result| result.map(|result| result.get("value").cloned()).transpose())
            }
            _ => task.artifacts().rev().find_map(value_of).or_else(|| Self::of_message(said?).value),
        };
        let parts = task.artifacts().map(|artifact| &artifact.parts).chain(said.map(|message| &message.parts));
        Self { value, files: parts.flat_map(|parts| files(parts)).collect() }
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        self.value.iter().flatten().map(Value::size).chain(self.files.iter().map(Part::size)).sum()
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
