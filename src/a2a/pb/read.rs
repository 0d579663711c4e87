//! Protobuf messages as the model.

use a2a_pb::protojson as pb;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pbjson_types::value::Kind;
use pbjson_types::{Struct, Timestamp, Value};
use prost::encoding::{WireType, decode_key, decode_varint};
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::value::AsJson;
use super::{MAX_VALUES, too_many_values};
use crate::a2a::{
    Artifact, ArtifactUpdate, Authentication, CancelTask, Content, Error, ErrorKind, Event, Extra, GetTask, Hidden,
    Json, ListPushConfigs, ListTasks, Message, Operation, Part, PushConfig, PushConfigId, PushConfigPage, Request,
    Response, SendConfiguration, SendRequest, StatusUpdate, Subscribe, Task, TaskPage, TaskStatus, Tenant, Text, json,
};

type Result<T> = std::result::Result<T, Error>;

/// Protobuf has no place for JSON fields that it does not know.
const NO_EXTRA: Extra = Extra(Vec::new());
/// How deep prost itself lets messages nest.
const MAX_NESTING: usize = 100;

/// Reads one message.
pub(super) struct Reader {
    /// How deep a JSON value may nest.
    pub depth: usize,
}

impl Reader {
    pub fn request(&self, operation: Operation, bytes: &[u8]) -> Result<Request> {
        Ok(match operation {
            Operation::Send => Request::Send(self.send(decode(bytes)?)?),
            Operation::SendStreaming => Request::SendStreaming(self.send(decode(bytes)?)?),
            Operation::GetTask => {
                let pb::GetTaskRequest { tenant, id, history_length } = decode(bytes)?;
                Request::GetTask(GetTask { tenant: tenant.into(), id: id.into(), history_length, extra: NO_EXTRA })
            }
            Operation::ListTasks => Request::ListTasks(list_tasks(decode(bytes)?)?),
            Operation::CancelTask => {
                let pb::CancelTaskRequest { tenant, id, metadata } = decode(bytes)?;
                let metadata = self.metadata(metadata)?;
                Request::CancelTask(CancelTask { tenant: tenant.into(), id: id.into(), metadata, extra: NO_EXTRA })
            }
            Operation::Subscribe => {
                let pb::SubscribeToTaskRequest { tenant, id } = decode(bytes)?;
                Request::Subscribe(Subscribe { tenant: tenant.into(), id: id.into(), extra: NO_EXTRA })
            }
            Operation::CreatePushConfig => Request::CreatePushConfig(push_config(decode(bytes)?)),
            Operation::GetPushConfig => Request::GetPushConfig(push_config_id(decode(bytes)?)),
            Operation::DeletePushConfig => Request::DeletePushConfig(push_config_id(decode(bytes)?)),
            Operation::ListPushConfigs => {
                let list: pb::ListTaskPushNotificationConfigsRequest = decode(bytes)?;
                Request::ListPushConfigs(ListPushConfigs {
                    tenant: list.tenant.into(),
                    task_id: list.task_id.into(),
                    page_size: list.page_size,
                    page_token: list.page_token.into(),
                    extra: NO_EXTRA,
                })
            }
            Operation::GetExtendedCard => {
                let pb::GetExtendedAgentCardRequest { tenant } = decode(bytes)?;
                Request::GetExtendedCard(Tenant { tenant: tenant.into(), extra: NO_EXTRA })
            }
        })
    }

    pub fn response(&self, operation: Operation, bytes: &[u8]) -> Result<Response> {
        Ok(match operation {
            Operation::Send | Operation::SendStreaming | Operation::Subscribe => {
                Response::Event(self.event(decode(bytes)?)?)
            }
            Operation::GetTask | Operation::CancelTask => Response::Task(self.task(decode(bytes)?)?),
            Operation::ListTasks => {
                let pb::ListTasksResponse { tasks, next_page_token, page_size, total_size } = decode(bytes)?;
                let (tasks, next_page_token) = (self.each(tasks, Self::task)?, next_page_token.into());
                Response::Tasks(TaskPage { tasks, next_page_token, page_size, total_size, extra: NO_EXTRA })
            }
            Operation::CreatePushConfig | Operation::GetPushConfig => Response::PushConfig(push_config(decode(bytes)?)),
            Operation::ListPushConfigs => {
                let pb::ListTaskPushNotificationConfigsResponse { configs, next_page_token } = decode(bytes)?;
                let configs = configs.into_iter().map(push_config).collect();
                Response::PushConfigs(PushConfigPage {
                    configs,
                    next_page_token: next_page_token.into(),
                    extra: NO_EXTRA,
                })
            }
            Operation::DeletePushConfig => Response::Empty,
            Operation::GetExtendedCard => {
                let card = serde_json::value::to_raw_value(&decode::<pb::AgentCard>(bytes)?);
                Response::Card(self.shallow(card.map_err(|error| Error::invalid(error.to_string()))?.into())?)
            }
        })
    }

    fn event(&self, event: pb::StreamResponse) -> Result<Event> {
        use pb::stream_response::Payload;
        Ok(match event.payload.ok_or_else(|| Error::invalid("expected a task, a message or an update"))? {
            Payload::Task(task) => Event::Task(self.task(task)?),
            Payload::Message(message) => Event::Message(self.message(message)?),
            Payload::StatusUpdate(update) => Event::StatusUpdate(StatusUpdate {
                task_id: update.task_id.into(),
                context_id: update.context_id.into(),
                status: self.status(update.status.unwrap_or_default())?,
                metadata: self.metadata(update.metadata)?,
                extra: NO_EXTRA,
            }),
            Payload::ArtifactUpdate(update) => Event::ArtifactUpdate(ArtifactUpdate {
                task_id: update.task_id.into(),
                context_id: update.context_id.into(),
                artifact: self.artifact(update.artifact.unwrap_or_default())?,
                append: update.append,
                last_chunk: update.last_chunk,
                metadata: self.metadata(update.metadata)?,
                extra: NO_EXTRA,
            }),
        })
    }

    fn send(&self, send: pb::SendMessageRequest) -> Result<SendRequest> {
        let settings = send.configuration.unwrap_or_default();
        Ok(SendRequest {
            tenant: send.tenant.into(),
            message: self.message(send.message.unwrap_or_default())?,
            configuration: SendConfiguration {
                accepted_output_modes: texts(settings.accepted_output_modes),
                task_push_notification_config: settings.task_push_notification_config.map(push_config).map(Box::new),
                history_length: settings.history_length,
                return_immediately: settings.return_immediately,
                extra: NO_EXTRA,
            },
            metadata: self.metadata(send.metadata)?,
            extra: NO_EXTRA,
        })
    }

    fn task(&self, task: pb::Task) -> Result<Task> {
        Ok(Task {
            id: task.id.into(),
            context_id: task.context_id.into(),
            status: self.status(task.status.unwrap_or_default())?,
            artifacts: self.each(task.artifacts, Self::artifact)?,
            history: self.each(task.history, Self::message)?,
            metadata: self.metadata(task.metadata)?,
            extra: NO_EXTRA,
        })
    }

    fn status(&self, status: pb::TaskStatus) -> Result<TaskStatus> {
        Ok(TaskStatus {
            state: variant("state", status.state)?,
            message: status.message.map(|message| self.message(message)).transpose()?,
            timestamp: timestamp(status.timestamp)?,
            extra: NO_EXTRA,
        })
    }

    fn message(&self, message: pb::Message) -> Result<Message> {
        Ok(Message {
            message_id: message.message_id.into(),
            context_id: message.context_id.into(),
            task_id: message.task_id.into(),
            role: variant("role", message.role)?,
            parts: self.each(message.parts, Self::part)?,
            metadata: self.metadata(message.metadata)?,
            extensions: texts(message.extensions),
            reference_task_ids: texts(message.reference_task_ids),
            extra: NO_EXTRA,
        })
    }

    fn artifact(&self, artifact: pb::Artifact) -> Result<Artifact> {
        Ok(Artifact {
            artifact_id: artifact.artifact_id.into(),
            name: artifact.name.into(),
            description: artifact.description.into(),
            parts: self.each(artifact.parts, Self::part)?,
            metadata: self.metadata(artifact.metadata)?,
            extensions: texts(artifact.extensions),
            extra: NO_EXTRA,
        })
    }

    fn part(&self, part: pb::Part) -> Result<Part> {
        let content = match part.content.ok_or_else(|| Error::invalid("a part needs one of text, raw, url and data"))? {
            pb::part::Content::Text(text) => Content::Text(text.into()),
            pb::part::Content::Raw(bytes) => Content::Raw(STANDARD.encode(bytes).into()),
            pb::part::Content::Url(url) => Content::Url(url.into()),
            pb::part::Content::Data(value) => Content::Data(self.value(&value)?),
        };
        let (filename, media_type) = (part.filename.into(), part.media_type.into());
        Ok(Part { content, filename, media_type, metadata: self.metadata(part.metadata)?, extra: NO_EXTRA })
    }

    fn metadata(&self, metadata: Option<Struct>) -> Result<Option<Json>> {
        metadata.map(|object| self.value(&Value { kind: Some(Kind::StructValue(object)) })).transpose()
    }

    fn value(&self, value: &Value) -> Result<Json> {
        self.shallow(Json::of(&AsJson(value)))
    }

    fn shallow(&self, value: Json) -> Result<Json> {
        if json::too_deep(value.get().as_bytes(), self.depth) {
            return Err(Error::new(ErrorKind::TooLarge, format!("a value nests more than {} deep", self.depth)));
        }
        Ok(value)
    }

    fn each<P, T>(&self, items: Vec<P>, read: fn(&Self, P) -> Result<T>) -> Result<Vec<T>> {
        items.into_iter().map(|item| read(self, item)).collect()
    }
}

fn decode<P: prost::Message + Default>(bytes: &[u8]) -> Result<P> {
    // A value takes at least two bytes.
    if bytes.len() > 2 * MAX_VALUES && count_values(bytes, MAX_NESTING) > MAX_VALUES {
        return Err(too_many_values());
    }
    // prost's errors differ only in their text, where the cause follows the path of field names.
    P::decode(bytes).map_err(|error| match error.to_string() {
        cause if cause.ends_with("recursion limit reached") => {
            Error::new(ErrorKind::TooLarge, format!("a value nests more than {MAX_NESTING} protobuf messages deep"))
        }
        cause => Error::new(ErrorKind::Parse, cause),
    })
}

/// An upper bound on the strings and messages that decoding would make, found without allocating. It has no schema, so
/// it descends into every field that parses as protobuf.
fn count_values(mut bytes: &[u8], nesting: usize) -> usize {
    let mut count = 0;
    while let Ok((_, wire_type)) = decode_key(&mut bytes) {
        let length = match wire_type {
            WireType::Varint => decode_varint(&mut bytes).map(|_| 0),
            WireType::LengthDelimited => decode_varint(&mut bytes),
            WireType::SixtyFourBit => Ok(8),
            WireType::ThirtyTwoBit => Ok(4),
            WireType::StartGroup | WireType::EndGroup => Ok(0),
        };
        let Some(field) = length.ok().and_then(|length| bytes.split_off(..usize::try_from(length).ok()?)) else {
            break;
        };
        if wire_type == WireType::LengthDelimited {
            count += 1 + nesting.checked_sub(1).map_or(0, |nesting| count_values(field, nesting));
        }
    }
    count
}

fn list_tasks(list: pb::ListTasksRequest) -> Result<ListTasks> {
    Ok(ListTasks {
        tenant: list.tenant.into(),
        context_id: list.context_id.into(),
        status: variant("status", list.status)?,
        page_size: list.page_size,
        page_token: list.page_token.into(),
        history_length: list.history_length,
        status_timestamp_after: timestamp(list.status_timestamp_after)?,
        include_artifacts: list.include_artifacts.unwrap_or_default(),
        extra: NO_EXTRA,
    })
}

fn push_config(config: pb::TaskPushNotificationConfig) -> PushConfig {
    PushConfig {
        tenant: config.tenant.into(),
        id: config.id.into(),
        task_id: config.task_id.into(),
        url: config.url.into(),
        token: Hidden(config.token.into()),
        authentication: config.authentication.map(|authentication| Authentication {
            scheme: authentication.scheme.into(),
            credentials: Hidden(authentication.credentials.into()),
            extra: NO_EXTRA,
        }),
        extra: NO_EXTRA,
    }
}

fn push_config_id(name: pb::GetTaskPushNotificationConfigRequest) -> PushConfigId {
    PushConfigId { tenant: name.tenant.into(), task_id: name.task_id.into(), id: name.id.into(), extra: NO_EXTRA }
}

/// The model's enums read themselves from their protobuf numbers.
fn variant<T: DeserializeOwned>(field: &str, number: i32) -> Result<T> {
    let read: std::result::Result<T, serde::de::value::Error> =
        T::deserialize(number.cast_unsigned().into_deserializer());
    read.map_err(|error| Error::invalid(format!("{field}: {error}")))
}

fn timestamp(time: Option<Timestamp>) -> Result<Text> {
    let Some(Timestamp { seconds, nanos }) = time else { return Ok(Text::default()) };
    let time = jiff::Timestamp::new(seconds, nanos).map_err(|_| Error::invalid("a timestamp is out of range"))?;
    Ok(time.to_string().into())
}

fn texts(strings: Vec<String>) -> Vec<Text> {
    strings.into_iter().map(Text::from).collect()
}
