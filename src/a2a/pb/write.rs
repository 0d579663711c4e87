//! The model as protobuf messages.

use a2a_pb::protojson as pb;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use bytes::Bytes;
use pbjson_types::value::Kind;
use pbjson_types::{Empty, Struct, Timestamp, Value};
use serde::de::DeserializeSeed;

use super::MAX_VALUES;
use super::frames::frame;
use super::value::FromJson;
use crate::a2a::{
    Artifact, Content, Error, Event, Json, ListTasks, Message, Part, PushConfig, Request, Response, SendRequest, Task,
    TaskStatus, Text,
};

type Result<T> = std::result::Result<T, Error>;

/// Writes one message.
pub(super) struct Writer {
    values_left: usize,
}

impl Writer {
    pub fn new() -> Self {
        Self { values_left: MAX_VALUES }
    }

    pub fn request(&mut self, request: &Request) -> Result<Bytes> {
        match request {
            Request::Send(send) | Request::SendStreaming(send) => frame(&self.send(send)?),
            Request::GetTask(get) => frame(&pb::GetTaskRequest {
                tenant: get.tenant.to_string(),
                id: get.id.to_string(),
                history_length: get.history_length,
            }),
            Request::ListTasks(list) => frame(&list_tasks(list)?),
            Request::CancelTask(task) => frame(&pb::CancelTaskRequest {
                tenant: task.tenant.to_string(),
                id: task.id.to_string(),
                metadata: self.metadata(&task.metadata)?,
            }),
            Request::Subscribe(task) => {
                frame(&pb::SubscribeToTaskRequest { tenant: task.tenant.to_string(), id: task.id.to_string() })
            }
            Request::CreatePushConfig(config) => frame(&push_config(config)),
            // The two requests have the same fields under the same numbers.
            Request::GetPushConfig(name) | Request::DeletePushConfig(name) => {
                frame(&pb::GetTaskPushNotificationConfigRequest {
                    tenant: name.tenant.to_string(),
                    task_id: name.task_id.to_string(),
                    id: name.id.to_string(),
                })
            }
            Request::ListPushConfigs(list) => frame(&pb::ListTaskPushNotificationConfigsRequest {
                tenant: list.tenant.to_string(),
                task_id: list.task_id.to_string(),
                page_size: list.page_size,
                page_token: list.page_token.to_string(),
            }),
            Request::GetExtendedCard(card) => {
                frame(&pb::GetExtendedAgentCardRequest { tenant: card.tenant.to_string() })
            }
        }
    }

    pub fn response(&mut self, response: &Response) -> Result<Bytes> {
        match response {
            // On the wire a SendMessageResponse is a StreamResponse that holds a task or a message.
            Response::Event(event) => self.event(event),
            Response::Task(task) => frame(&self.task(task)?),
            Response::Tasks(page) => frame(&pb::ListTasksResponse {
                tasks: self.each(&page.tasks, Self::task)?,
                next_page_token: page.next_page_token.to_string(),
                page_size: page.page_size,
                total_size: page.total_size,
            }),
            Response::PushConfig(config) => frame(&push_config(config)),
            Response::PushConfigs(page) => frame(&pb::ListTaskPushNotificationConfigsResponse {
                configs: page.configs.iter().map(push_config).collect(),
                next_page_token: page.next_page_token.to_string(),
            }),
            Response::Empty => frame(&Empty {}),
            Response::Card(card) => frame(&card.parse::<pb::AgentCard>().map_err(inexpressible)?),
        }
    }

    pub fn event(&mut self, event: &Event) -> Result<Bytes> {
        use pb::stream_response::Payload;
        let payload = match event {
            Event::Task(task) => Payload::Task(self.task(task)?),
            Event::Message(message) => Payload::Message(self.message(message)?),
            Event::StatusUpdate(update) => Payload::StatusUpdate(pb::TaskStatusUpdateEvent {
                task_id: update.task_id.to_string(),
                context_id: update.context_id.to_string(),
                status: Some(self.status(&update.status)?),
                metadata: self.metadata(&update.metadata)?,
            }),
            Event::ArtifactUpdate(update) => Payload::ArtifactUpdate(pb::TaskArtifactUpdateEvent {
                task_id: update.task_id.to_string(),
                context_id: update.context_id.to_string(),
                artifact: Some(self.artifact(&update.artifact)?),
                append: update.append,
                last_chunk: update.last_chunk,
                metadata: self.metadata(&update.metadata)?,
            }),
        };
        frame(&pb::StreamResponse { payload: Some(payload) })
    }

    fn send(&mut self, send: &SendRequest) -> Result<pb::SendMessageRequest> {
        let settings = &send.configuration;
        Ok(pb::SendMessageRequest {
            tenant: send.tenant.to_string(),
            message: Some(self.message(&send.message)?),
            configuration: Some(pb::SendMessageConfiguration {
                accepted_output_modes: strings(&settings.accepted_output_modes),
                task_push_notification_config: settings.task_push_notification_config.as_deref().map(push_config),
                history_length: settings.history_length,
                return_immediately: settings.return_immediately,
            }),
            metadata: self.metadata(&send.metadata)?,
        })
    }

    fn task(&mut self, task: &Task) -> Result<pb::Task> {
        Ok(pb::Task {
            id: task.id.to_string(),
            context_id: task.context_id.to_string(),
            status: Some(self.status(&task.status)?),
            artifacts: self.each(&task.artifacts, Self::artifact)?,
            history: self.each(&task.history, Self::message)?,
            metadata: self.metadata(&task.metadata)?,
        })
    }

    fn status(&mut self, status: &TaskStatus) -> Result<pb::TaskStatus> {
        let message = status.message.as_ref().map(|message| self.message(message)).transpose()?;
        Ok(pb::TaskStatus { state: status.state as i32, message, timestamp: timestamp(&status.timestamp) })
    }

    fn message(&mut self, message: &Message) -> Result<pb::Message> {
        Ok(pb::Message {
            message_id: message.message_id.to_string(),
            context_id: message.context_id.to_string(),
            task_id: message.task_id.to_string(),
            role: message.role as i32,
            parts: self.each(&message.parts, Self::part)?,
            metadata: self.metadata(&message.metadata)?,
            extensions: strings(&message.extensions),
            reference_task_ids: strings(&message.reference_task_ids),
        })
    }

    fn artifact(&mut self, artifact: &Artifact) -> Result<pb::Artifact> {
        Ok(pb::Artifact {
            artifact_id: artifact.artifact_id.to_string(),
            name: artifact.name.to_string(),
            description: artifact.description.to_string(),
            parts: self.each(&artifact.parts, Self::part)?,
            metadata: self.metadata(&artifact.metadata)?,
            extensions: strings(&artifact.extensions),
        })
    }

    fn part(&mut self, part: &Part) -> Result<pb::Part> {
        let content = match &part.content {
            Content::Text(text) => pb::part::Content::Text(text.to_string()),
            Content::Raw(base64) => pb::part::Content::Raw(decode_base64(base64)?),
            Content::Url(url) => pb::part::Content::Url(url.to_string()),
            Content::Data(data) => pb::part::Content::Data(self.value(data)?),
        };
        Ok(pb::Part {
            content: Some(content),
            metadata: self.metadata(&part.metadata)?,
            filename: part.filename.to_string(),
            media_type: part.media_type.to_string(),
        })
    }

    /// Metadata must be an object here, so anything else goes under `value`.
    fn metadata(&mut self, metadata: &Option<Json>) -> Result<Option<Struct>> {
        let Some(json) = metadata else { return Ok(None) };
        Ok(Some(match self.value(json)? {
            Value { kind: Some(Kind::StructValue(object)) } => object,
            other => Struct { fields: [("value".to_owned(), other)].into() },
        }))
    }

    fn value(&mut self, json: &Json) -> Result<Value> {
        let mut reader = serde_json::Deserializer::from_str(json.get());
        FromJson(&mut self.values_left).deserialize(&mut reader).map_err(inexpressible)
    }

    fn each<T, P>(&mut self, items: &[T], write: fn(&mut Self, &T) -> Result<P>) -> Result<Vec<P>> {
        items.iter().map(|item| write(self, item)).collect()
    }
}

fn list_tasks(list: &ListTasks) -> Result<pb::ListTasksRequest> {
    let after = timestamp(&list.status_timestamp_after);
    if after.is_none() && !list.status_timestamp_after.is_empty() {
        return Err(Error::invalid("statusTimestampAfter is not an RFC 3339 time"));
    }
    Ok(pb::ListTasksRequest {
        tenant: list.tenant.to_string(),
        context_id: list.context_id.to_string(),
        status: list.status as i32,
        page_size: list.page_size,
        page_token: list.page_token.to_string(),
        history_length: list.history_length,
        status_timestamp_after: after,
        include_artifacts: list.include_artifacts.then_some(true),
    })
}

fn push_config(config: &PushConfig) -> pb::TaskPushNotificationConfig {
    pb::TaskPushNotificationConfig {
        tenant: config.tenant.to_string(),
        id: config.id.to_string(),
        task_id: config.task_id.to_string(),
        url: config.url.to_string(),
        token: config.token.0.to_string(),
        authentication: config.authentication.as_ref().map(|authentication| pb::AuthenticationInfo {
            scheme: authentication.scheme.to_string(),
            credentials: authentication.credentials.0.to_string(),
        }),
    }
}

fn timestamp(text: &str) -> Option<Timestamp> {
    let time: jiff::Timestamp = text.parse().ok()?;
    // Protobuf counts nanoseconds forwards even before 1970, and jiff does not.
    let borrow = i32::from(time.subsec_nanosecond() < 0);
    Some(Timestamp {
        seconds: time.as_second() - i64::from(borrow),
        nanos: time.subsec_nanosecond() + borrow * 1_000_000_000,
    })
}

/// ProtoJSON allows either alphabet, with or without padding, and MIME encoders add line breaks.
fn decode_base64(text: &str) -> Result<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT
        .decode(text)
        .or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text))
        .or_else(|_| STANDARD_PAD_INDIFFERENT.decode(text.replace(['\r', '\n'], "")))
        .map_err(|_| inexpressible("a raw part is not base64"))
}

fn strings(texts: &[Text]) -> Vec<String> {
    texts.iter().map(Text::to_string).collect()
}

fn inexpressible(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("The message cannot be expressed in gRPC: {cause}"))
}
