//! Tasks, messages, artifacts and events in their 0.3 shapes.

use serde::{Deserialize, Serialize, Serializer};

use super::part::Part;
use super::{convert, without};
use crate::a2a::object::object;
use crate::a2a::{self, Json, Role, TaskState, Text};

/// A role or a state, written by its short name. The model reads either name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Short<T>(T);

impl Serialize for Short<Role> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(if self.0 == Role::User { "user" } else { "agent" })
    }
}

impl Serialize for Short<TaskState> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.0.name())
    }
}

object! {
    pub(super) struct Message {
        kind: Text = "kind",
        message_id: Text = "messageId" always,
        context_id: Text = "contextId",
        task_id: Text = "taskId",
        role: Short<Role> = "role" always,
        parts: Vec<Part> = "parts" always,
        metadata: Option<Json> = "metadata",
        extensions: Vec<Text> = "extensions",
        reference_task_ids: Vec<Text> = "referenceTaskIds",
    }

    pub(super) struct Artifact {
        artifact_id: Text = "artifactId" always,
        name: Text = "name",
        description: Text = "description",
        parts: Vec<Part> = "parts" always,
        metadata: Option<Json> = "metadata",
        extensions: Vec<Text> = "extensions",
    }

    pub(super) struct Status {
        state: Short<TaskState> = "state" always,
        message: Option<Message> = "message",
        timestamp: Text = "timestamp",
    }

    pub(super) struct Task {
        kind: Text = "kind",
        id: Text = "id" always,
        context_id: Text = "contextId" always,
        status: Status = "status" always,
        artifacts: Vec<Artifact> = "artifacts",
        history: Vec<Message> = "history",
        metadata: Option<Json> = "metadata",
    }

    pub(super) struct StatusUpdate {
        kind: Text = "kind",
        task_id: Text = "taskId" always,
        context_id: Text = "contextId" always,
        status: Status = "status" always,
        is_final: bool = "final" always,
        metadata: Option<Json> = "metadata",
    }

    pub(super) struct ArtifactUpdate {
        kind: Text = "kind",
        task_id: Text = "taskId" always,
        context_id: Text = "contextId" always,
        artifact: Artifact = "artifact" always,
        append: bool = "append",
        last_chunk: bool = "lastChunk",
        metadata: Option<Json> = "metadata",
    }
}

impl From<&a2a::Message> for Message {
    fn from(message: &a2a::Message) -> Self {
        Self {
            kind: "message".into(),
            message_id: message.message_id.clone(),
            context_id: message.context_id.clone(),
            task_id: message.task_id.clone(),
            role: Short(message.role),
            parts: convert(message.parts.iter().cloned()),
            metadata: message.metadata.clone(),
            extensions: message.extensions.clone(),
            reference_task_ids: message.reference_task_ids.clone(),
            extra: without(&message.extra, &["kind"]),
        }
    }
}

impl From<Message> for a2a::Message {
    fn from(message: Message) -> Self {
        let Message { message_id, context_id, task_id, metadata, extensions, reference_task_ids, extra, .. } = message;
        let (role, parts) = (message.role.0, convert(message.parts));
        Self { message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids, extra }
    }
}

impl From<&a2a::Artifact> for Artifact {
    fn from(artifact: &a2a::Artifact) -> Self {
        let a2a::Artifact { artifact_id, name, description, parts, metadata, extensions, extra } = artifact.clone();
        Self { artifact_id, name, description, parts: convert(parts), metadata, extensions, extra }
    }
}

impl From<&a2a::TaskStatus> for Status {
    fn from(status: &a2a::TaskStatus) -> Self {
        Self {
            state: Short(status.state),
            message: status.message.as_ref().map(Into::into),
            timestamp: status.timestamp.clone(),
            extra: status.extra.clone(),
        }
    }
}

impl From<&a2a::Task> for Task {
    fn from(task: &a2a::Task) -> Self {
        Self {
            kind: "task".into(),
            id: task.id.clone(),
            context_id: task.context_id.clone(),
            status: (&task.status).into(),
            artifacts: convert(&task.artifacts),
            history: convert(&task.history),
            metadata: task.metadata.clone(),
            extra: without(&task.extra, &["kind"]),
        }
    }
}

impl From<&a2a::StatusUpdate> for StatusUpdate {
    fn from(update: &a2a::StatusUpdate) -> Self {
        Self {
            kind: "status-update".into(),
            task_id: update.task_id.clone(),
            context_id: update.context_id.clone(),
            status: (&update.status).into(),
            is_final: false,
            metadata: update.metadata.clone(),
            extra: without(&update.extra, &["kind", "final"]),
        }
    }
}

impl From<&a2a::ArtifactUpdate> for ArtifactUpdate {
    fn from(update: &a2a::ArtifactUpdate) -> Self {
        Self {
            kind: "artifact-update".into(),
            task_id: update.task_id.clone(),
            context_id: update.context_id.clone(),
            artifact: (&update.artifact).into(),
            append: update.append,
            last_chunk: update.last_chunk,
            metadata: update.metadata.clone(),
            extra: without(&update.extra, &["kind"]),
        }
    }
}
