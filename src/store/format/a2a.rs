//! The stored types of the A2A objects that entries hold. The order of fields and variants is the layout.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::FormatError;
use super::convert::{Id, JsonText, Stored, UnknownFields, stored};
use super::large::{Packer, Unpacker};
use crate::a2a::{self, Text};

stored! {
    struct Message for a2a::Message {
        message_id: Id,
        context_id: Id,
        task_id: Id,
        role: Role,
        parts: Vec<Part>,
        metadata: Option<JsonText>,
        extensions: Vec<Text>,
        reference_task_ids: Vec<Id>,
        extra: UnknownFields,
    }

    struct Part for a2a::Part {
        content: Content,
        filename: Text,
        media_type: Text,
        metadata: Option<JsonText>,
        extra: UnknownFields,
    }

    struct Artifact for a2a::Artifact {
        artifact_id: Id,
        name: Text,
        description: Text,
        parts: Vec<Part>,
        metadata: Option<JsonText>,
        extensions: Vec<Text>,
        extra: UnknownFields,
    }

    struct ArtifactUpdate for a2a::ArtifactUpdate {
        task_id: Id,
        context_id: Id,
        artifact: Artifact,
        append: bool,
        last_chunk: bool,
        metadata: Option<JsonText>,
        extra: UnknownFields,
    }

    struct TaskStatus for a2a::TaskStatus {
        state: TaskState,
        message: Option<Message>,
        timestamp: Text,
        extra: UnknownFields,
    }

    struct StatusUpdate for a2a::StatusUpdate {
        task_id: Id,
        context_id: Id,
        status: TaskStatus,
        metadata: Option<JsonText>,
        extra: UnknownFields,
    }

    struct SendRequest for a2a::SendRequest {
        tenant: Text,
        message: Message,
        configuration: SendConfiguration,
        metadata: Option<JsonText>,
        extra: UnknownFields,
    }

    struct SendConfiguration for a2a::SendConfiguration {
        accepted_output_modes: Vec<Text>,
        task_push_notification_config: Option<Box<PushConfig>>,
        history_length: Option<i32>,
        return_immediately: bool,
        extra: UnknownFields,
    }

    struct PushConfig for a2a::PushConfig {
        tenant: Text,
        id: Id,
        task_id: Id,
        url: Text,
        token: Text,
        authentication: Option<Authentication>,
        extra: UnknownFields,
    }

    struct Authentication for a2a::Authentication {
        scheme: Text,
        credentials: Text,
        extra: UnknownFields,
    }

    struct Error for a2a::Error {
        kind: ErrorKind,
        message: String,
        details: Option<JsonText>,
        retry_after: Option<Duration>,
    }

    enum ErrorKind for a2a::ErrorKind {
        Other(code: i32),
        TaskNotFound,
        TaskNotCancelable,
        PushNotSupported,
        UnsupportedOperation,
        ContentTypeNotSupported,
        InvalidAgentResponse,
        ExtendedCardNotConfigured,
        ExtensionRequired,
        VersionNotSupported,
        Parse,
        InvalidRequest,
        MethodNotFound,
        InvalidParams,
        Internal,
        Unauthenticated,
        Forbidden,
        AgentNotFound,
        TooLarge,
        RateLimited,
        Unavailable,
    }

    enum Role for a2a::Role {
        Unspecified,
        User,
        Agent,
    }

    enum TaskState for a2a::TaskState {
        Unspecified,
        Submitted,
        Working,
        Completed,
        Failed,
        Canceled,
        InputRequired,
        Rejected,
        AuthRequired,
    }

    enum Version for a2a::Version {
        V03,
        V1,
    }
}

/// A part's content, or its index among the large parts of the commit.
#[derive(Serialize, Deserialize)]
enum Content {
    Text(Text),
    Raw(Text),
    Url(Text),
    Data(JsonText),
    LargeText(usize),
    LargeRaw(usize),
    LargeUrl(usize),
    LargeData(usize),
}

impl Stored<a2a::Content> for Content {
    fn pack(content: &a2a::Content, packer: &mut Packer) -> Self {
        match (content, packer.take_if_large(content)) {
            (a2a::Content::Text(text), None) => Self::Text(text.clone()),
            (a2a::Content::Raw(base64), None) => Self::Raw(base64.clone()),
            (a2a::Content::Url(url), None) => Self::Url(url.clone()),
            (a2a::Content::Data(json), None) => Self::Data(Stored::pack(json, packer)),
            (a2a::Content::Text(_), Some(index)) => Self::LargeText(index),
            (a2a::Content::Raw(_), Some(index)) => Self::LargeRaw(index),
            (a2a::Content::Url(_), Some(index)) => Self::LargeUrl(index),
            (a2a::Content::Data(_), Some(index)) => Self::LargeData(index),
        }
    }

    fn unpack(self, unpacker: &Unpacker<'_>) -> Result<a2a::Content, FormatError> {
        Ok(match self {
            Self::Text(text) => a2a::Content::Text(text),
            Self::Raw(base64) => a2a::Content::Raw(base64),
            Self::Url(url) => a2a::Content::Url(url),
            Self::Data(json) => a2a::Content::Data(json.unpack(unpacker)?),
            Self::LargeText(index) => a2a::Content::Text(unpacker.part(index)?),
            Self::LargeRaw(index) => a2a::Content::Raw(unpacker.part(index)?),
            Self::LargeUrl(index) => a2a::Content::Url(unpacker.part(index)?),
            Self::LargeData(index) => {
                a2a::Content::Data(unpacker.part(index)?.parse().map_err(|_| FormatError::Damaged("a large part"))?)
            }
        })
    }
}
