//! Tasks, messages, artifacts and events, with the fields of both versions.

use std::fmt;

use serde::de::{self, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::part::Part;
use super::{Read, Reader};
use crate::a2a::object::object;
use crate::a2a::{self, Departure, Event, Json, Role, TaskState, Text, Version};

/// A string, or a number in its place.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(super) struct Scalar {
    text: Text,
    is_number: bool,
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;
        fn number<E>(number: impl fmt::Display) -> Result<Scalar, E> {
            Ok(Scalar { text: smol_str::format_smolstr!("{number}"), is_number: true })
        }
        impl Visitor<'_> for Any {
            type Value = Scalar;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Scalar, E> {
                Ok(Scalar { text: text.into(), is_number: false })
            }
            fn visit_u64<E: de::Error>(self, value: u64) -> Result<Scalar, E> {
                number(value)
            }
            fn visit_i64<E: de::Error>(self, value: i64) -> Result<Scalar, E> {
                number(value)
            }
            fn visit_f64<E: de::Error>(self, value: f64) -> Result<Scalar, E> {
                number(value)
            }
        }
        deserializer.deserialize_any(Any)
    }
}

/// An event in the wrapper of 1.0.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Wrapped {
    task: Option<Box<Bare>>,
    /// `msg` is its name in the protobuf of 0.3.
    #[serde(alias = "msg")]
    message: Option<Box<Bare>>,
    #[serde(alias = "status_update")]
    status_update: Option<Box<Bare>>,
    #[serde(alias = "artifact_update")]
    artifact_update: Option<Box<Bare>>,
    /// A wrapper has no `status`. If there is one, this is a bare event, and `message` is a field that the agent made
    /// up.
    status: Option<IgnoredAny>,
}

object! {
    /// A task, a message or an update.
    pub(super) struct Bare {
        kind: Text = "kind",
        id: Scalar = "id",
        task_id: Scalar = "taskId",
        context_id: Scalar = "contextId",
        status: Option<Status> = "status",
        artifacts: Vec<Artifact> = "artifacts",
        history: Vec<Message> = "history",
        artifact: Option<Artifact> = "artifact",
        append: bool = "append",
        last_chunk: bool = "lastChunk",
        is_final: Option<bool> = "final",
        message_id: Scalar = "messageId",
        role: Scalar = "role",
        parts: Vec<Part> = "parts",
        metadata: Option<Json> = "metadata",
        extensions: Vec<Text> = "extensions",
        reference_task_ids: Vec<Text> = "referenceTaskIds",
    }

    pub(super) struct Message {
        kind: Text = "kind",
        message_id: Scalar = "messageId",
        context_id: Scalar = "contextId",
        task_id: Scalar = "taskId",
        role: Scalar = "role",
        parts: Vec<Part> = "parts",
        metadata: Option<Json> = "metadata",
        extensions: Vec<Text> = "extensions",
        reference_task_ids: Vec<Text> = "referenceTaskIds",
    }

    pub(super) struct Artifact {
        artifact_id: Scalar = "artifactId",
        name: Text = "name",
        description: Text = "description",
        parts: Vec<Part> = "parts",
        metadata: Option<Json> = "metadata",
        extensions: Vec<Text> = "extensions",
    }

    pub(super) struct Status {
        state: Scalar = "state",
        message: Option<Message> = "message",
        timestamp: Scalar = "timestamp",
    }
}

impl Reader {
    pub(super) fn wrapped(&mut self, wrapped: Wrapped) -> Read<Event> {
        match (wrapped.status, wrapped.task, wrapped.message, wrapped.status_update, wrapped.artifact_update) {
            (None, Some(task), None, None, None) => self.task(*task),
            (None, None, Some(message), None, None) => Ok(self.message_event(*message)),
            (None, None, None, Some(update), None) => self.status_update(*update),
            (None, None, None, None, Some(update)) => Ok(self.artifact_update(*update)),
            _ => Err("expected exactly one of task, message, statusUpdate and artifactUpdate"),
        }
    }

    /// Without a known `kind`, its fields say which event it is.
    pub(super) fn bare(&mut self, bare: Bare) -> Read<Event> {
        let names_task = !bare.task_id.text.is_empty() && bare.id.text.is_empty();
        match bare.kind.as_str() {
            "task" => self.task(bare),
            "message" => Ok(self.message_event(bare)),
            "status-update" => self.status_update(bare),
            "artifact-update" => Ok(self.artifact_update(bare)),
            _ if bare.artifact.is_some() => Ok(self.artifact_update(bare)),
            _ if bare.status.is_some() && (names_task || bare.is_final.is_some()) && bare.artifacts.is_empty() => {
                self.status_update(bare)
            }
            _ if bare.status.is_some() => self.task(bare),
            _ if !bare.parts.is_empty() || !bare.message_id.text.is_empty() => Ok(self.message_event(bare)),
            _ => Err("kind: expected task, message, status-update or artifact-update"),
        }
    }

    fn task(&mut self, task: Bare) -> Read<Event> {
        self.kind(&task.kind);
        Ok(Event::Task(a2a::Task {
            id: self.task_id(task.id, task.task_id),
            context_id: self.text(task.context_id),
            status: self.status(task.status)?,
            artifacts: task.artifacts.into_iter().map(|artifact| self.artifact(artifact)).collect(),
            history: task.history.into_iter().map(|message| self.message(message)).collect(),
            metadata: task.metadata,
            extra: task.extra,
        }))
    }

    fn message_event(&mut self, bare: Bare) -> Event {
        let Bare { kind, message_id, context_id, task_id, role, parts, metadata, extensions, extra, .. } = bare;
        let reference_task_ids = bare.reference_task_ids;
        let message = Message {
            kind,
            message_id,
            context_id,
            task_id,
            role,
            parts,
            metadata,
            extensions,
            reference_task_ids,
            extra,
        };
        Event::Message(self.message(message))
    }

    fn status_update(&mut self, update: Bare) -> Read<Event> {
        self.kind(&update.kind);
        if let Some(is_final) = update.is_final {
            self.saw(Version::V03);
            self.is_final = is_final;
        }
        Ok(Event::StatusUpdate(a2a::StatusUpdate {
            task_id: self.task_id(update.task_id, update.id),
            context_id: self.text(update.context_id),
            status: self.status(update.status)?,
            metadata: update.metadata,
            extra: update.extra,
        }))
    }

    fn artifact_update(&mut self, update: Bare) -> Event {
        self.kind(&update.kind);
        Event::ArtifactUpdate(a2a::ArtifactUpdate {
            task_id: self.task_id(update.task_id, update.id),
            context_id: self.text(update.context_id),
            artifact: self.artifact(update.artifact.unwrap_or_default()),
            append: update.append,
            last_chunk: update.last_chunk,
            metadata: update.metadata,
            extra: update.extra,
        })
    }

    fn message(&mut self, message: Message) -> a2a::Message {
        self.kind(&message.kind);
        a2a::Message {
            message_id: self.text(message.message_id),
            context_id: self.text(message.context_id),
            task_id: self.text(message.task_id),
            role: self.role(&message.role),
            parts: self.parts(message.parts),
            metadata: message.metadata,
            extensions: message.extensions,
            reference_task_ids: message.reference_task_ids,
            extra: message.extra,
        }
    }

    fn artifact(&mut self, artifact: Artifact) -> a2a::Artifact {
        let Artifact { artifact_id, name, description, parts, metadata, extensions, extra } = artifact;
        let (artifact_id, parts) = (self.text(artifact_id), self.parts(parts));
        a2a::Artifact { artifact_id, name, description, parts, metadata, extensions, extra }
    }

    fn status(&mut self, status: Option<Status>) -> Read<a2a::TaskStatus> {
        let Status { state, message, timestamp, extra } = status.unwrap_or_default();
        let message = message.map(|message| self.message(message));
        Ok(a2a::TaskStatus { state: self.state(&state)?, message, timestamp: self.text(timestamp), extra })
    }

    /// A task's id is in `id`, and an update's in `taskId`. Some agents mix the two up.
    fn task_id(&mut self, right: Scalar, other: Scalar) -> Text {
        if right.text.is_empty() && !other.text.is_empty() {
            self.note(Departure::MissingField);
            return other.text;
        }
        self.text(right)
    }

    fn text(&mut self, scalar: Scalar) -> Text {
        if scalar.is_number {
            self.note(Departure::InvalidField);
        }
        scalar.text
    }

    /// An unknown state is an error: a guess could complete a task that failed.
    fn state(&mut self, written: &Scalar) -> Read<TaskState> {
        if written.text.is_empty() {
            return Ok(TaskState::Unspecified);
        }
        if let Some(state) = self.variant(written, &TaskState::NAMES) {
            return Ok(state);
        }
        self.note(Departure::InvalidField);
        let name = written.text.to_lowercase().replace(['_', '-', ' ', '.'], "").replace("cancelled", "canceled");
        let name = name.strip_prefix("taskstate").unwrap_or(&name);
        let known = TaskState::ALL.into_iter().find(|state| state.name().replace('-', "") == name);
        known.ok_or("status: state: expected a task state such as TASK_STATE_WORKING")
    }

    /// Any unknown role that does not mean the user, such as `assistant`, is read as the agent.
    fn role(&mut self, written: &Scalar) -> Role {
        if written.text.is_empty() {
            return Role::Unspecified;
        }
        self.variant(written, &Role::NAMES).unwrap_or_else(|| {
            self.note(Departure::InvalidField);
            let is_user = ["user", "role_user", "human"].iter().any(|name| written.text.eq_ignore_ascii_case(name));
            if is_user { Role::User } else { Role::Agent }
        })
    }

    /// The variant with this protobuf number, 1.0 name or 0.3 name.
    fn variant<T: Copy>(&mut self, written: &Scalar, names: &[(T, &str, &str)]) -> Option<T> {
        let name = written.text.as_str();
        let (variant, _, short) = match written.is_number {
            true => names.get(name.parse::<usize>().ok()?),
            false => names.iter().find(|(_, long, short)| name == *long || name == *short),
        }?;
        self.saw(if name == *short { Version::V03 } else { Version::V1 });
        Some(*variant)
    }
}
