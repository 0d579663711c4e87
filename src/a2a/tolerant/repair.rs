//! Makes the content of an agent's event valid A2A, whichever binding brought it.
//!
//! Missing ids are only noted here: generating them needs the rest of the task.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::a2a::{Artifact, Content, Departure, Departures, Event, Json, Message, Part, Role, Task, TaskStatus, Text};

/// Repairs `event`, and says what was wrong with it.
pub fn repair(event: &mut Event) -> Departures {
    let mut repair = Repair(Departures::default());
    match event {
        Event::Task(task) => return repair_task(task),
        Event::Message(message) => repair.message(message),
        Event::StatusUpdate(update) => {
            [&update.task_id, &update.context_id].into_iter().for_each(|id| repair.require(id));
            repair.status(&mut update.status);
            repair.metadata(&mut update.metadata);
        }
        Event::ArtifactUpdate(update) => {
            [&update.task_id, &update.context_id].into_iter().for_each(|id| repair.require(id));
            repair.artifact(&mut update.artifact);
            repair.metadata(&mut update.metadata);
        }
    }
    repair.0
}

/// Repairs `task`, and says what was wrong with it.
pub fn repair_task(task: &mut Task) -> Departures {
    let mut repair = Repair(Departures::default());
    repair.require(&task.id);
    repair.status(&mut task.status);
    task.artifacts.iter_mut().for_each(|artifact| repair.artifact(artifact));
    task.history.iter_mut().for_each(|message| repair.message(message));
    task.history.retain(|message| !message.parts.is_empty());
    repair.metadata(&mut task.metadata);
    repair.0
}

struct Repair(Departures);

impl Repair {
    fn require(&mut self, field: &str) {
        if field.is_empty() {
            self.0.insert(Departure::MissingField);
        }
    }

    fn status(&mut self, status: &mut TaskStatus) {
        if let Some(message) = &mut status.message {
            self.message(message);
        }
        status.message.take_if(|message| message.parts.is_empty());
    }

    fn message(&mut self, message: &mut Message) {
        self.require(&message.message_id);
        if message.role == Role::Unspecified {
            self.0.insert(Departure::MissingField);
            message.role = Role::Agent;
        }
        self.parts(&mut message.parts);
        self.metadata(&mut message.metadata);
    }

    fn artifact(&mut self, artifact: &mut Artifact) {
        self.require(&artifact.artifact_id);
        self.parts(&mut artifact.parts);
        self.metadata(&mut artifact.metadata);
    }

    fn parts(&mut self, parts: &mut [Part]) {
        if parts.is_empty() {
            self.0.insert(Departure::EmptyContent);
        }
        for part in parts {
            self.metadata(&mut part.metadata);
            if let Content::Raw(raw) = &mut part.content
                && !is_base64(raw)
            {
                self.0.insert(Departure::InvalidField);
                *raw = to_base64(raw);
            }
        }
    }

    /// Metadata has to be an object.
    fn metadata(&mut self, metadata: &mut Option<Json>) {
        if let Some(value) = metadata.as_mut().filter(|json| !json.is_object()) {
            self.0.insert(Departure::InvalidField);
            *value = Json::of(&std::collections::BTreeMap::from([("value", &*value)]));
        }
    }
}

/// Whether `text` is base64 as ProtoJSON reads it: in either alphabet, with or without padding.
pub fn is_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/' | b'-' | b'_');
    digits.len() % 4 != 1
        && text.len() - digits.len() <= 2
        && digits.bytes().fold(true, |all, byte| all & is_digit(byte))
}

/// Strips line breaks or a `data:` URL prefix from base64. Anything else is taken as the file's text, and encoded.
fn to_base64(raw: &str) -> Text {
    let inner = raw.strip_prefix("data:").and_then(|url| url.split_once(";base64,")).map_or(raw, |(_, inner)| inner);
    let joined = inner.replace(['\r', '\n'], "");
    if is_base64(&joined) { joined.into() } else { STANDARD.encode(raw).into() }
}
