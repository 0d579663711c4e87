//! Decodes an agent's messages in any dialect, within the limits on size and depth.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Code;

use super::endpoint::Endpoint;
use super::{classify, redact};
use crate::a2a::rest::Status;
use crate::a2a::{
    Binding, Error, ErrorKind, Event, Failure, Json, Operation, Request, Response, Text, Version, json, pb, v03,
};

/// A reply wraps a message in this many more levels than the request did, and may echo it.
const EXTRA_DEPTH: usize = 2;

#[derive(Deserialize)]
#[serde(expecting = "a JSON-RPC response")]
struct Envelope<T> {
    result: Option<T>,
    error: Option<Box<RpcError>>,
}

#[derive(Deserialize)]
struct RpcError {
    code: i32,
    message: Option<String>,
    data: Option<Json>,
}

/// Decodes the messages that answer one request.
pub(super) struct Decoder {
    endpoint: Arc<Endpoint>,
    operation: Operation,
    /// What the request told the agent and a caller must not learn from its errors.
    task_id: Text,
    context_id: Text,
    credential: Option<HeaderValue>,
}

impl Decoder {
    pub fn new(endpoint: Arc<Endpoint>, request: &Request, credential: Option<HeaderValue>) -> Self {
        let none = &Text::default();
        let (task_id, context_id) = match request {
            Request::Send(send) | Request::SendStreaming(send) => (&send.message.task_id, &send.message.context_id),
            Request::GetTask(get) => (&get.id, none),
            Request::ListTasks(list) => (none, &list.context_id),
            Request::CancelTask(task) => (&task.id, none),
            Request::Subscribe(task) => (&task.id, none),
            Request::CreatePushConfig(config) => (&config.task_id, none),
            Request::GetPushConfig(name) | Request::DeletePushConfig(name) => (&name.task_id, none),
            Request::ListPushConfigs(list) => (&list.task_id, none),
            Request::GetExtendedCard(_) => (none, none),
        };
        Self {
            endpoint,
            operation: request.operation(),
            task_id: task_id.clone(),
            context_id: context_id.clone(),
            credential,
        }
    }

    /// Notes the ids that a stream has revealed, since a later error may quote them.
    pub fn learn(&mut self, event: &Event) {
        if self.task_id.is_empty() {
            let (task_id, context_id) = event.ids();
            (self.task_id, self.context_id) = (task_id.clone(), context_id.clone());
        }
    }

    /// The most bytes in one reply or event.
    pub fn limit(&self) -> usize {
        self.endpoint.connector.limits.event
    }

    fn depth(&self) -> usize {
        self.endpoint.connector.limits.json_depth
    }

    pub fn binding(&self) -> Binding {
        self.endpoint.interface.binding
    }

    /// A JSON reply or event, and whether 0.3 marks it `final`.
    pub fn json(&self, bytes: &[u8]) -> Result<(Response, bool), Failure> {
        if json::too_deep(bytes, self.depth().saturating_add(EXTRA_DEPTH)) {
            return Err(Failure::TooLarge(format!("the reply nests more than {} deep", self.depth())));
        }
        let text = str::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8"))?;
        let operation = self.operation;
        let gives_event = operation == Operation::Send || operation.streams();
        let read = match (self.binding(), self.endpoint.interface.version) {
            // The hot path: envelope and event in one pass.
            (Binding::JsonRpc, Version::V1) if gives_event => {
                let event = crate::a2a::counted(|| self.result(text))?.ok_or_else(no_result)?;
                return Ok((Response::Event(event), false));
            }
            (Binding::JsonRpc, version) => match (self.result::<&RawValue>(text)?.map(RawValue::get), version) {
                _ if operation == Operation::DeletePushConfig => Ok(Response::Empty),
                (None, _) => return Err(no_result()),
                (Some(result), Version::V03) if gives_event => {
                    return v03::read_event(result)
                        .map(|(event, last)| (Response::Event(event), last))
                        .map_err(unreadable);
                }
                (Some(result), Version::V03) => v03::read_result(operation, result),
                (Some(result), Version::V1) => read_whole(operation, result),
            },
            _ if operation == Operation::DeletePushConfig => Ok(Response::Empty),
            _ => read_whole(operation, text),
        };
        let explain = |error| self.error_in(bytes, StatusCode::OK).unwrap_or_else(|| unreadable(error));
        Ok((read.map_err(explain)?, false))
    }

    /// A gRPC message.
    pub fn protobuf(&self, bytes: &[u8]) -> Result<Response, Failure> {
        pb::decode_response(self.operation, bytes, self.depth()).map_err(undecodable)
    }

    /// What an HTTP+JSON or gRPC error proves.
    pub fn status(&self, status: Status) -> Failure {
        self.redacted(classify::status(status, self.operation, !self.task_id.is_empty()))
    }

    fn result<'a, T: Deserialize<'a>>(&self, text: &'a str) -> Result<Option<T>, Failure> {
        let Envelope { result, error } = serde_json::from_str(text).map_err(unreadable)?;
        error.map_or(Ok(result), |error| Err(self.rpc_error(*error)))
    }

    fn rpc_error(&self, RpcError { code, message, data }: RpcError) -> Failure {
        let message = message.unwrap_or_else(|| format!("The agent gave error {code}"));
        self.redacted(classify::error(Error { details: data, ..Error::new(ErrorKind::from_code(code), message) }))
    }

    /// The error in a body, if it holds one in this binding's form.
    pub fn error_in(&self, body: &[u8], http_status: StatusCode) -> Option<Failure> {
        if self.binding() == Binding::JsonRpc {
            let Envelope::<serde::de::IgnoredAny> { error, .. } = serde_json::from_slice(body).ok()?;
            // Proxies write `{"error": {"code": 502}}` too, but no JSON-RPC code is an HTTP status.
            return error
                .filter(|error| error.code != i32::from(http_status.as_u16()))
                .map(|error| self.rpc_error(*error));
        }
        let status = Status::read(body)?;
        let says_more = status.kind().is_some() || (status.code != Code::Unknown && !http_status.is_server_error());
        (says_more || http_status.is_success()).then(|| self.status(status))
    }

    fn redacted(&self, failure: Failure) -> Failure {
        let Failure::Refused(error) = failure else { return failure };
        let credential = self.credential.as_ref().and_then(|value| value.to_str().ok()).unwrap_or_default();
        let urls = self.endpoint.connector.named.iter().chain([&self.endpoint.interface.url]);
        // A host name without a dot is as likely an ordinary word.
        let hosts = urls.filter_map(url::Url::host_str).filter(|host| host.contains('.'));
        let private: Vec<_> = [credential.trim_start_matches("Bearer "), &self.task_id, &self.context_id]
            .into_iter()
            .chain(hosts)
            .collect();
        Failure::Refused(redact::error(error, &private))
    }
}

fn read_whole(operation: Operation, text: &str) -> serde_json::Result<Response> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let response = operation.read_result(&mut reader)?;
    reader.end().map(|()| response)
}

pub(super) fn into_event(response: Response) -> Result<Event, Failure> {
    match response {
        Response::Event(event) => Ok(event),
        _ => Err(invalid("it is not an event")),
    }
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> Failure {
    Failure::Invalid(format!("the agent's reply is not A2A: {cause}"))
}

fn no_result() -> Failure {
    invalid("it has neither a result nor an error")
}

fn unreadable(error: serde_json::Error) -> Failure {
    match error.is_data() {
        true => invalid(redact::complaint(&error)),
        false => invalid(format_args!("it is not JSON ({})", redact::complaint(&error))),
    }
}

/// A complaint of the protobuf codec, which words them for a request.
pub(super) fn undecodable(error: Error) -> Failure {
    match error.kind {
        ErrorKind::TooLarge => Failure::TooLarge(format!("the reply is past a limit: {error}")),
        _ => invalid(error),
    }
}
