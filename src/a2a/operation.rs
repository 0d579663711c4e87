//! The eleven operations: what each takes and what it gives.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use super::object::{OptionalInt, counted, object};
use super::{Event, Json, Message, Task, TaskState, Text};

/// A credential inside a protocol object: plain on the wire, masked in `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hidden(pub Text);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

object! {
    /// Parameters of SendMessage and SendStreamingMessage.
    pub struct SendRequest {
        tenant: Text = "tenant",
        message: Message = "message" always,
        configuration: SendConfiguration = "configuration",
        metadata: Option<Json> = "metadata",
    }

    /// How the sender wants to be answered.
    pub struct SendConfiguration {
        accepted_output_modes: Vec<Text> = "acceptedOutputModes",
        task_push_notification_config: Option<Box<PushConfig>> = "taskPushNotificationConfig",
        history_length: OptionalInt = "historyLength",
        return_immediately: bool = "returnImmediately",
    }

    /// Parameters of GetTask.
    pub struct GetTask {
        tenant: Text = "tenant",
        id: Text = "id" always,
        history_length: OptionalInt = "historyLength",
    }

    /// Parameters of ListTasks.
    pub struct ListTasks {
        tenant: Text = "tenant",
        context_id: Text = "contextId",
        status: TaskState = "status",
        page_size: OptionalInt = "pageSize",
        page_token: Text = "pageToken",
        history_length: OptionalInt = "historyLength",
        status_timestamp_after: Text = "statusTimestampAfter",
        include_artifacts: bool = "includeArtifacts",
    }

    /// The result of ListTasks.
    pub struct TaskPage {
        tasks: Vec<Task> = "tasks" always,
        next_page_token: Text = "nextPageToken" always,
        page_size: i32 = "pageSize" always,
        total_size: i32 = "totalSize" always,
    }

    /// Parameters of CancelTask.
    pub struct CancelTask {
        tenant: Text = "tenant",
        id: Text = "id" always,
        metadata: Option<Json> = "metadata",
    }

    /// Parameters of SubscribeToTask.
    pub struct Subscribe {
        tenant: Text = "tenant",
        id: Text = "id" always,
    }

    /// A webhook for one task.
    pub struct PushConfig {
        tenant: Text = "tenant",
        id: Text = "id",
        task_id: Text = "taskId",
        url: Text = "url" always,
        token: Hidden = "token",
        authentication: Option<Authentication> = "authentication",
    }

    /// The `Authorization` header that a webhook expects.
    pub struct Authentication {
        scheme: Text = "scheme" always,
        credentials: Hidden = "credentials",
    }

    /// Names a webhook, to get or delete it. A 0.3 caller may leave `id` out of a get.
    pub struct PushConfigId {
        tenant: Text = "tenant",
        task_id: Text = "taskId" always,
        id: Text = "id" always,
    }

    /// Parameters of ListTaskPushNotificationConfigs.
    pub struct ListPushConfigs {
        tenant: Text = "tenant",
        task_id: Text = "taskId" always,
        page_size: i32 = "pageSize",
        page_token: Text = "pageToken",
    }

    /// The result of ListTaskPushNotificationConfigs.
    pub struct PushConfigPage {
        configs: Vec<PushConfig> = "configs" always,
        next_page_token: Text = "nextPageToken",
    }

    /// Parameters of GetExtendedAgentCard.
    pub struct Tenant {
        tenant: Text = "tenant",
    }
}

impl From<Message> for SendRequest {
    fn from(message: Message) -> Self {
        Self { message, ..Self::default() }
    }
}

macro_rules! operations {
    ($($case:ident($params:ty) = $name:literal,)*) => {
        /// One of the eleven operations.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Operation {
            $($case,)*
        }

        /// An operation with its parameters. Serialises as the 1.0 parameters alone.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Request {
            $($case($params),)*
        }

        impl Operation {
            /// Every operation.
            pub const ALL: [Self; 11] = [$(Self::$case,)*];

            /// The method's name in 1.0 JSON-RPC and gRPC.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$case => $name,)*
                }
            }

            /// Reads this operation's 1.0 parameters.
            pub fn read<'de, D: serde::Deserializer<'de>>(self, params: D) -> Result<Request, D::Error> {
                counted(|| match self {
                    $(Self::$case => Deserialize::deserialize(params).map(Request::$case),)*
                })
            }
        }

        impl Request {
            /// Which operation this is.
            pub fn operation(&self) -> Operation {
                match self {
                    $(Self::$case(_) => Operation::$case,)*
                }
            }

            /// The `tenant` parameter, which every operation has.
            pub fn tenant(&self) -> &Text {
                match self {
                    $(Self::$case(params) => &params.tenant,)*
                }
            }

            /// The `tenant` parameter, mutably.
            pub fn tenant_mut(&mut self) -> &mut Text {
                match self {
                    $(Self::$case(params) => &mut params.tenant,)*
                }
            }
        }
    };
}

operations! {
    Send(SendRequest) = "SendMessage",
    SendStreaming(SendRequest) = "SendStreamingMessage",
    GetTask(GetTask) = "GetTask",
    ListTasks(ListTasks) = "ListTasks",
    CancelTask(CancelTask) = "CancelTask",
    Subscribe(Subscribe) = "SubscribeToTask",
    CreatePushConfig(PushConfig) = "CreateTaskPushNotificationConfig",
    GetPushConfig(PushConfigId) = "GetTaskPushNotificationConfig",
    ListPushConfigs(ListPushConfigs) = "ListTaskPushNotificationConfigs",
    DeletePushConfig(PushConfigId) = "DeleteTaskPushNotificationConfig",
    GetExtendedCard(Tenant) = "GetExtendedAgentCard",
}

impl Operation {
    /// The operation with this 1.0 method name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|operation| operation.name() == name)
    }

    /// Whether the answer is a stream of events.
    pub fn streams(self) -> bool {
        matches!(self, Self::SendStreaming | Self::Subscribe)
    }

    /// Reads this operation's 1.0 result; for a streaming one, one event.
    pub fn read_result<'de, D: serde::Deserializer<'de>>(self, result: D) -> Result<Response, D::Error> {
        counted(|| match self {
            Self::Send | Self::SendStreaming | Self::Subscribe => Deserialize::deserialize(result).map(Response::Event),
            Self::GetTask | Self::CancelTask => Deserialize::deserialize(result).map(Response::Task),
            Self::ListTasks => Deserialize::deserialize(result).map(Response::Tasks),
            Self::CreatePushConfig | Self::GetPushConfig => Deserialize::deserialize(result).map(Response::PushConfig),
            Self::ListPushConfigs => Deserialize::deserialize(result).map(Response::PushConfigs),
            Self::DeletePushConfig => serde::de::IgnoredAny::deserialize(result).map(|_| Response::Empty),
            Self::GetExtendedCard => Deserialize::deserialize(result).map(Response::Card),
        })
    }
}

/// The result of an operation. Serialises as the 1.0 result alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Response {
    /// Of a send: a Task or a Message.
    Event(Event),
    /// Of GetTask and CancelTask.
    Task(Task),
    Tasks(TaskPage),
    PushConfig(PushConfig),
    PushConfigs(PushConfigPage),
    /// Of deleting a webhook.
    #[serde(serialize_with = "empty_object")]
    Empty,
    /// An extended card, as written: cards have a reader of their own.
    Card(Json),
}

fn empty_object<S: Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(std::iter::empty::<((), ())>())
}

/// A result, with the extensions that were activated for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub response: Response,
    pub extensions: Vec<Text>,
}

impl From<Response> for Answer {
    fn from(response: Response) -> Self {
        Self { response, extensions: Vec::new() }
    }
}
