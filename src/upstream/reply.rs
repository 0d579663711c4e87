//! Reads an agent's reply in any dialect, within the limits on size and depth.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Code;

use super::endpoint::Endpoint;
use super::events::{Events, Messages};
use super::{classify, redact};
use crate::a2a::rest::Status;
use crate::a2a::{
    Answer, Binding, Error, ErrorKind, Event, Failure, Json, Operation, Request, Response, Text, Version, json, pb, v03,
};
use crate::egress::Body;

/// The most that is read of a reply whose status is not 2xx.
const ERROR_LIMIT: usize = 256 * 1024;
/// A reply wraps a message in this many more levels than the request did, and may echo it.
const EXTRA_DEPTH: usize = 2;
const MAX_EXTENSIONS: usize = 64;

/// A reply whose head has come.
pub(super) struct Reply {
    reader: Reader,
    extensions: Vec<Text>,
    body: Body,
    form: Form,
}

/// What the head says of the body. The head itself is let go, as it pins the connection's buffer.
enum Form {
    Json {
        html: bool,
    },
    EventStream,
    Grpc,
    /// An error status: what it proves, unless the body holds an A2A error.
    Error(StatusCode, Box<Failure>),
    /// A failure that no body can change.
    Failed(Box<Failure>),
}

impl Reply {
    pub fn new(reader: Reader, response: http::Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let (status, headers) = (head.status, &head.headers);
        let by_status = || Box::new(classify::http(status, headers));
        let form = if reader.binding() == Binding::Grpc {
            match pb::read_status(headers) {
                Some(status) if status.code != Code::Ok => Form::Failed(Box::new(reader.status(status))),
                _ if status.is_success() && classify::has_media_type(headers, pb::MEDIA_TYPE) => Form::Grpc,
                _ => Form::Failed(by_status()),
            }
        } else if classify::is_decisive(status) {
            Form::Failed(by_status())
        } else if !status.is_success() {
            Form::Error(status, by_status())
        } else if classify::has_media_type(headers, "text/event-stream") {
            Form::EventStream
        } else {
            Form::Json { html: classify::has_media_type(headers, "text/html") }
        };
        let mut extensions = Vec::new();
        add_activated(headers, &mut extensions);
        Self { reader, extensions, body, form }
    }

    /// The one result of a call.
    pub async fn answer(mut self) -> Result<Answer, Failure> {
        let response = match self.form {
            Form::Grpc => Box::pin(Messages::grpc(self.reader, self.body).only(&mut self.extensions)).await?,
            Form::EventStream => return Err(Failure::Invalid("the agent answered with a stream, unasked".into())),
            Form::Failed(failure) => return Err(*failure),
            Form::Error(status, failure) => {
                let body = self.body.read(ERROR_LIMIT).await.unwrap_or_default();
                return Err(self.reader.error_in(&body, status).unwrap_or(*failure));
            }
            Form::Json { html } => match self.reader.json(&self.body.read(self.reader.limit()).await?) {
                Err(Failure::Invalid(_)) if html => {
                    return Err(Failure::Invalid("the agent answered with an HTML page".into()));
                }
                outcome => outcome?.0,
            },
        };
        match &response {
            Response::Task(task) if task.id.is_empty() => Err(invalid("the task has no id")),
            _ => Ok(Answer { response, extensions: self.extensions }),
        }
    }

    /// The events of a streaming call.
    pub async fn events(self) -> Result<Events, Failure> {
        match self.form {
            Form::EventStream => Ok(Events::streamed(Messages::sse(self.reader, self.body), self.extensions)),
            Form::Grpc => Ok(Events::streamed(Messages::grpc(self.reader, self.body), self.extensions)),
            _ => {
                let Answer { response, extensions } = Box::pin(self.answer()).await?;
                Ok(Events::plain(into_event(response)?, extensions))
            }
        }
    }
}

pub(super) fn into_event(response: Response) -> Result<Event, Failure> {
    match response {
        Response::Event(event) => Ok(event),
        _ => Err(invalid("it is not an event")),
    }
}

/// Adds the extensions that `headers` list, under either version's name.
pub(super) fn add_activated(headers: &HeaderMap, extensions: &mut Vec<Text>) {
    let lists =
        [Version::V1, Version::V03].into_iter().flat_map(|version| headers.get_all(version.extensions_header()));
    for uri in lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(',')).take(MAX_EXTENSIONS) {
        let uri = Text::from(uri.trim());
        if !uri.is_empty() && !extensions.contains(&uri) {
            extensions.push(uri);
        }
    }
}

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
pub(super) struct Reader {
    endpoint: Arc<Endpoint>,
    operation: Operation,
    /// What the request told the agent and a caller must not learn from its errors.
    task_id: Text,
    context_id: Text,
    credential: Option<HeaderValue>,
}

impl Reader {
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

    fn binding(&self) -> Binding {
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
    fn error_in(&self, body: &[u8], http_status: StatusCode) -> Option<Failure> {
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

fn invalid(cause: impl std::fmt::Display) -> Failure {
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
