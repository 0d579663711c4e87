//! Tasks, messages, artifacts, and the events that carry them.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::object::{object, variant};
use super::{Json, Part, TaskState, Text};

/// Who wrote a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Unspecified,
    User,
    Agent,
}

impl Role {
    /// Each role by its protobuf number, with its 1.0 and 0.3 names.
    pub(super) const NAMES: [(Self, &str, &str); 3] = [
        (Self::Unspecified, "ROLE_UNSPECIFIED", "unspecified"),
        (Self::User, "ROLE_USER", "user"),
        (Self::Agent, "ROLE_AGENT", "agent"),
    ];
}

impl Serialize for Role {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(Self::NAMES[*self as usize].1)
    }
}

impl<'de> Deserialize<'de> for Role {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        variant(deserializer, "a role", &Self::NAMES)
    }
}

object! {
    /// One turn of a conversation.
    pub struct Message {
        message_id: Text = "messageId" always,
        context_id: Text = "contextId",
        task_id: Text = "taskId",
        role: Role = "role" always,
        parts: Vec<Part> = "parts" always,
        metadata: Option<Json> = "metadata",
        extensions: Vec<Text> = "extensions",
        reference_task_ids: Vec<Text> = "referenceTaskIds",
    }

    /// An output of a task, or one chunk of it.
    pub struct Artifact {
        artifact_id: Text = "artifactId" always,
        name: Text = "name",
        description: Text = "description",
        parts: Vec<Part> = "parts" always,
        metadata: Option<Json> = "metadata",
        extensions: Vec<Text> = "extensions",
    }

    /// A state, with what the agent said on entering it.
    pub struct TaskStatus {
        state: TaskState = "state" always,
        message: Option<Message> = "message",
        /// Kept as text: agents write times in many ways, and the gateway only compares theirs.
        timestamp: Text = "timestamp",
    }

    /// A snapshot of a task.
    pub struct Task {
        id: Text = "id" always,
        context_id: Text = "contextId",
        status: TaskStatus = "status" always,
        artifacts: Vec<Artifact> = "artifacts",
        history: Vec<Message> = "history",
        metadata: Option<Json> = "metadata",
    }

    /// A task has a new status.
    pub struct StatusUpdate {
        task_id: Text = "taskId" always,
        context_id: Text = "contextId" always,
        status: TaskStatus = "status" always,
        metadata: Option<Json> = "metadata",
    }

    /// A task has a new artifact, or more of one.
    pub struct ArtifactUpdate {
        task_id: Text = "taskId" always,
        context_id: Text = "contextId" always,
        artifact: Artifact = "artifact" always,
        append: bool = "append",
        last_chunk: bool = "lastChunk",
        metadata: Option<Json> = "metadata",
    }
}

impl Message {
    /// A message with a fresh id.
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        let message_id = uuid::Uuid::new_v4().hyphenated().encode_lower(&mut [0; 36]).into();
        Self { message_id, role, parts, ..Self::default() }
    }

    /// The text parts, joined by line breaks.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }

    /// The bytes of the message's content, without JSON syntax.
    pub fn size(&self) -> usize {
        self.message_id.len() + content_size(&self.parts, &self.metadata, &self.extensions) + self.extra.size()
    }
}

impl Artifact {
    /// The bytes of the artifact's content, without JSON syntax.
    pub fn size(&self) -> usize {
        let names = self.artifact_id.len() + self.name.len() + self.description.len();
        names + content_size(&self.parts, &self.metadata, &self.extensions) + self.extra.size()
    }

    /// Appends a chunk marked `append`. A name, description or other field that the chunk sets replaces the old one.
    pub fn append(&mut self, chunk: &Self) {
        self.parts.extend_from_slice(&chunk.parts);
        for (ours, theirs) in [(&mut self.name, &chunk.name), (&mut self.description, &chunk.description)] {
            if !theirs.is_empty() {
                ours.clone_from(theirs);
            }
        }
        if chunk.metadata.is_some() {
            self.metadata.clone_from(&chunk.metadata);
        }
        if !chunk.extensions.is_empty() {
            self.extensions.clone_from(&chunk.extensions);
        }
        if !chunk.extra.0.is_empty() {
            self.extra.clone_from(&chunk.extra);
        }
    }
}

impl ArtifactUpdate {
    /// Adds the update to artifacts kept by id. A first chunk counts even if marked `append`.
    pub fn apply_to<S: std::hash::BuildHasher>(&self, artifacts: &mut indexmap::IndexMap<Text, Artifact, S>) {
        match artifacts.get_mut(&self.artifact.artifact_id) {
            Some(artifact) if self.append => artifact.append(&self.artifact),
            _ => drop(artifacts.insert(self.artifact.artifact_id.clone(), self.artifact.clone())),
        }
    }
}

fn content_size(parts: &[Part], metadata: &Option<Json>, extensions: &[Text]) -> usize {
    parts.iter().map(Part::size).sum::<usize>()
        + metadata.as_ref().map_or(0, |json| json.get().len())
        + extensions.iter().map(Text::len).sum::<usize>()
}

impl TaskStatus {
    /// A status with no time.
    pub fn new(state: TaskState, message: Option<Message>) -> Self {
        Self { state, message, ..Self::default() }
    }
}

/// One item of a stream. The result of a send is the `Task` or the `Message` case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "OneOf")]
pub enum Event {
    Task(Task),
    Message(Message),
    StatusUpdate(StatusUpdate),
    ArtifactUpdate(ArtifactUpdate),
}

impl Event {
    /// The task and the context that the event names. Either may be empty.
    pub fn ids(&self) -> (&Text, &Text) {
        match self {
            Self::Task(task) => (&task.id, &task.context_id),
            Self::Message(message) => (&message.task_id, &message.context_id),
            Self::StatusUpdate(update) => (&update.task_id, &update.context_id),
            Self::ArtifactUpdate(update) => (&update.task_id, &update.context_id),
        }
    }

    /// The status that the event reports, if any.
    pub fn status(&self) -> Option<&TaskStatus> {
        match self {
            Self::Task(Task { status, .. }) | Self::StatusUpdate(StatusUpdate { status, .. }) => Some(status),
            Self::Message(_) | Self::ArtifactUpdate(_) => None,
        }
    }
}

/// An event as written, which may have unknown or `null` fields beside the one that counts.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct OneOf {
    task: Option<Task>,
    message: Option<Message>,
    #[serde(alias = "status_update")]
    status_update: Option<StatusUpdate>,
    #[serde(alias = "artifact_update")]
    artifact_update: Option<ArtifactUpdate>,
}

impl TryFrom<OneOf> for Event {
    type Error = &'static str;
    fn try_from(fields: OneOf) -> Result<Self, Self::Error> {
        match (fields.task, fields.message, fields.status_update, fields.artifact_update) {
            (Some(task), None, None, None) => Ok(Self::Task(task)),
            (None, Some(message), None, None) => Ok(Self::Message(message)),
            (None, None, Some(update), None) => Ok(Self::StatusUpdate(update)),
            (None, None, None, Some(update)) => Ok(Self::ArtifactUpdate(update)),
            _ => Err("expected exactly one of task, message, statusUpdate and artifactUpdate"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_fields_and_exact_numbers_survive() {
        let json = r#"{"messageId":"m","role":"ROLE_USER","parts":[{"data":{"n":9007199254740993,"p":0.10},"x":1.0},{"data":null}],"future":[1e400]}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Message>(json).unwrap()).unwrap(), json);
    }

    #[test]
    fn ids_cannot_be_smuggled_in_another_case() {
        let json = r#"{"message_id":"m","contextId":null,"taskID":"a","Context_Id":"b","taſKId":"c"}"#;
        assert_eq!(
            serde_json::from_str::<Message>(json).unwrap(),
            Message { message_id: "m".into(), ..Message::default() }
        );
    }

    #[test]
    fn errors_name_the_field() {
        let error = serde_json::from_str::<Task>(r#"{"status":{"message":{"parts":[{}]}}}"#).unwrap_err();
        assert!(error.to_string().starts_with("status: message: parts: a part needs"), "{error}");
    }
}
