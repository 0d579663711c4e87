//! A2A 0.3 JSON-RPC parameters and results, to and from the 1.0 model.
//!
//! Raw JSON and unknown fields survive in both directions. Tasks and events are read by
//! [`tolerant`].

mod objects;
mod params;
mod part;

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

pub(super) use self::part::{unknown_file_fields, unwrap_data};
use super::object::{Bounded, counted};
use super::tolerant::{self, Place};
use super::{Event, Extra, Operation, PushConfigPage, Request, Response, Text, Version};

/// The 0.3 name of an operation. ListTasks has none.
pub fn method(operation: Operation) -> Option<&'static str> {
    Some(match operation {
        Operation::Send => "message/send",
        Operation::SendStreaming => "message/stream",
        Operation::GetTask => "tasks/get",
        Operation::ListTasks => return None,
        Operation::CancelTask => "tasks/cancel",
        Operation::Subscribe => "tasks/resubscribe",
        Operation::CreatePushConfig => "tasks/pushNotificationConfig/set",
        Operation::GetPushConfig => "tasks/pushNotificationConfig/get",
        Operation::ListPushConfigs => "tasks/pushNotificationConfig/list",
        Operation::DeletePushConfig => "tasks/pushNotificationConfig/delete",
        Operation::GetExtendedCard => "agent/getAuthenticatedExtendedCard",
    })
}

/// The operation with this 0.3 method name.
pub fn operation(name: &str) -> Option<Operation> {
    Operation::ALL.into_iter().find(|operation| method(*operation) == Some(name))
}

/// Reads the `params` of a call.
pub fn read_params(operation: Operation, json: &str) -> serde_json::Result<Request> {
    Ok(match operation {
        Operation::Send => Request::Send(read::<params::Send, _>(json)?),
        Operation::SendStreaming => Request::SendStreaming(read::<params::Send, _>(json)?),
        Operation::CreatePushConfig => Request::CreatePushConfig(read::<params::TaskWebhook, _>(json)?),
        Operation::GetPushConfig => Request::GetPushConfig(read::<params::WebhookId, _>(json)?),
        Operation::DeletePushConfig => Request::DeletePushConfig(read::<params::WebhookId, _>(json)?),
        Operation::ListPushConfigs => Request::ListPushConfigs(read::<params::WebhookId, _>(json)?),
        _ => operation.read(&mut serde_json::Deserializer::from_str(json))?,
    })
}

/// The `params` of a call.
pub fn params(request: &Request) -> impl Serialize {
    Written::Params(request)
}

/// Reads the `result` of a call; for a streaming operation, one event.
pub fn read_result(operation: Operation, json: &str) -> serde_json::Result<Response> {
    Ok(match operation {
        Operation::Send | Operation::SendStreaming | Operation::Subscribe => {
            Response::Event(tolerant::read_event(json, Place::Top, Version::V03)?.event)
        }
        Operation::GetTask | Operation::CancelTask => {
            Response::Task(tolerant::read_task(json, Place::Top, Version::V03)?.0)
        }
        Operation::CreatePushConfig | Operation::GetPushConfig => {
            Response::PushConfig(read::<params::TaskWebhook, _>(json)?)
        }
        Operation::ListPushConfigs => {
            let configs = convert(counted(|| serde_json::from_str::<Bounded<params::TaskWebhook>>(json))?.0);
            Response::PushConfigs(PushConfigPage { configs, ..PushConfigPage::default() })
        }
        _ => operation.read_result(&mut serde_json::Deserializer::from_str(json))?,
    })
}

/// The `result` of a call. A card is written as it is: cards have a writer of their own.
pub fn result(response: &Response) -> impl Serialize {
    Written::Result(response)
}

/// One event. A status update is marked `final` if it is the `last` of its stream.
pub fn event(event: &Event, last: bool) -> impl Serialize {
    Written::Event(event, last)
}

enum Written<'a> {
    Params(&'a Request),
    Result(&'a Response),
    Event(&'a Event, bool),
}

impl Serialize for Written<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Params(request) => match request {
                Request::Send(send) | Request::SendStreaming(send) => params::Send::from(send).serialize(out),
                Request::CreatePushConfig(config) => params::TaskWebhook::from(config).serialize(out),
                Request::GetPushConfig(id) | Request::DeletePushConfig(id) => {
                    params::WebhookId::from(id).serialize(out)
                }
                Request::ListPushConfigs(list) => params::WebhookId::from(list).serialize(out),
                same => same.serialize(out),
            },
            Self::Result(response) => match response {
                Response::Event(event) => Self::Event(event, true).serialize(out),
                Response::Task(task) => objects::Task::from(task).serialize(out),
                Response::PushConfig(config) => params::TaskWebhook::from(config).serialize(out),
                Response::PushConfigs(page) => out.collect_seq(page.configs.iter().map(params::TaskWebhook::from)),
                Response::Empty => out.serialize_unit(),
                Response::Tasks(_) | Response::Card(_) => response.serialize(out),
            },
            Self::Event(event, last) => match event {
                Event::Task(task) => objects::Task::from(task).serialize(out),
                Event::Message(message) => objects::Message::from(message).serialize(out),
                Event::StatusUpdate(update) => objects::StatusUpdate { is_final: last, ..update.into() }.serialize(out),
                Event::ArtifactUpdate(update) => objects::ArtifactUpdate::from(update).serialize(out),
            },
        }
    }
}

fn read<Wire: DeserializeOwned + Into<Model>, Model>(json: &str) -> serde_json::Result<Model> {
    counted(|| serde_json::from_str::<Wire>(json)).map(Into::into)
}

fn convert<A: Into<B>, B>(items: impl IntoIterator<Item = A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

/// The unknown fields, without any spelling of `names`, which the other version would act on. Otherwise a caller could
/// get an unchecked webhook to the agent under the other version's field name.
fn without(extra: &Extra, names: &[&str]) -> Extra {
    let harmless = |key: &Text| {
        let folded = key.to_lowercase().to_uppercase().replace('_', "");
        !names.iter().any(|name| name.eq_ignore_ascii_case(&folded))
    };
    Extra(extra.0.iter().filter(|(key, _)| harmless(key)).cloned().collect())
}

#[cfg(test)]
mod tests;
