//! Decodes an agent's messages in any dialect, within the limits on size and depth.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tonic::Code;

use super::endpoint::Endpoint;
use super::{classify, redact};
use crate::a2a::rest::Status;
use crate::a2a::tolerant::{self, Place, Reading};
use crate::a2a::{
    Binding, Departure, Departures, Error, ErrorKind, Event, Failure, Json, MAX_ITEMS, Operation, Request, Response,
    TaskPage, Text, Version, json, pb, v03,
};

/// A reply wraps a message in this many more levels than the request did, and may echo it.
const EXTRA_DEPTH: usize = 2;

#[derive(Deserialize)]
struct ErrorResponse {
    error: Option<Json>,
}

#[derive(Deserialize)]
struct RpcError {
    code: Option<i32>,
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
    /// An event has been read.
    in_stream: bool,
    /// Where the messages so far strayed from the specification.
    pub departures: Departures,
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
            in_stream: false,
            departures: Departures::default(),
        }
    }

    /// Notes the ids that a stream has revealed, since a later error may quote them.
    pub fn learn(&mut self, event: &Event) {
        self.in_stream = true;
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
    pub fn json(&mut self, bytes: &[u8]) -> Result<(Response, bool), Failure> {
        if json::too_deep(bytes, self.depth().saturating_add(EXTRA_DEPTH)) {
            return Err(Failure::TooLarge(format!("the reply nests more than {} deep", self.depth())));
        }
        let text = str::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}');
        let (usual, other) = match self.binding() {
            Binding::JsonRpc => (Place::Result, Place::Top),
            Binding::Rest | Binding::Grpc => (Place::Top, Place::Result),
        };
        let complaint = match self.read(text, usual) {
            Ok(read) => return Ok(read),
            Err(complaint) => complaint,
        };
        if let Some(failure) = self.error_in(text.as_bytes(), StatusCode::OK) {
            return Err(failure);
        }
        let read = self.is_about_task().then(|| self.read(text, other).ok()).flatten();
        let read = read.ok_or_else(|| unreadable(complaint))?;
        self.departures.insert(Departure::WrongFraming);
        Ok(read)
    }

    /// Whether the result is a task, a message or an event.
    fn is_about_task(&self) -> bool {
        self.operation.streams()
            || matches!(self.operation, Operation::Send | Operation::GetTask | Operation::CancelTask)
    }

    fn read(&mut self, text: &str, place: Place) -> serde_json::Result<(Response, bool)> {
        let (operation, version) = (self.operation, self.endpoint.interface.version);
        let (response, is_final, departures) = match operation {
            Operation::GetTask | Operation::CancelTask => {
                let (task, departures) = tolerant::read_task(text, place, version)?;
                (Response::Task(task), false, departures)
            }
            Operation::ListTasks => return Ok((Response::Tasks(read_page(text, place, version)?), false)),
            _ if self.is_about_task() => {
                let Reading { event, is_final, departures } = tolerant::read_event(text, place, version)?;
                (Response::Event(event), is_final, departures)
            }
            _ => return Ok((read_other(operation, text, place, version)?, false)),
        };
        self.departures |= departures;
        Ok((self.repaired(response), is_final))
    }

    fn repaired(&mut self, mut response: Response) -> Response {
        match &mut response {
            Response::Event(event) => self.departures |= tolerant::repair(event),
            Response::Task(task) => self.departures |= tolerant::repair_task(task),
            _ => {}
        }
        response
    }

    /// A gRPC message.
    pub fn protobuf(&mut self, bytes: &[u8]) -> Result<Response, Failure> {
        let response = pb::decode_response(self.operation, bytes, self.depth()).map_err(undecodable)?;
        Ok(self.repaired(response))
    }

    /// What an HTTP+JSON or gRPC error proves.
    pub fn status(&self, status: Status) -> Failure {
        self.redacted(classify::status(status, self.operation, !self.task_id.is_empty()))
    }

    fn rpc_error(&self, RpcError { code, message, data }: RpcError) -> Failure {
        let code = code.unwrap_or(ErrorKind::Internal.code());
        let message = message.unwrap_or_else(|| format!("The agent gave error {code}"));
        self.redacted(classify::error(Error { details: data, ..Error::new(ErrorKind::from_code(code), message) }))
    }

    /// The error in a body, if it holds one in this binding's form.
    pub fn error_in(&self, body: &[u8], http_status: StatusCode) -> Option<Failure> {
        if self.binding() == Binding::JsonRpc {
            let ErrorResponse { error } = serde_json::from_slice(body).ok()?;
            let error = match error? {
                json if json.is_object() => json.parse().ok()?,
                json => RpcError { code: None, message: Some(json.parse().ok()?), data: None },
            };
            // Proxies write `{"error": {"code": 502}}` and `{"error": "text"}` too, but not with a 200.
            let is_agents = error.code.map_or(http_status.is_success(), |code| code != i32::from(http_status.as_u16()));
            return is_agents.then(|| self.rpc_error(error));
        }
        let status = Status::read(body)?;
        // An error inside a stream that has begun comes from the agent, not from a proxy.
        if self.in_stream && status.kind().is_none() && matches!(status.code, Code::Internal | Code::Unknown) {
            let error = Error { details: status.details, ..Error::new(ErrorKind::Internal, status.message) };
            return Some(self.redacted(Failure::Refused(error)));
        }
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

fn result_in(text: &str, place: Place) -> serde_json::Result<Option<&str>> {
    Ok(match place {
        Place::Top => Some(text),
        Place::Result => tolerant::read_rpc_result::<&RawValue>(text)?.map(RawValue::get),
    })
}

/// Reads the result of ListTasks. A task that cannot be read is left out, so that it hides no other.
fn read_page(text: &str, place: Place, version: Version) -> serde_json::Result<TaskPage> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Page<'a> {
        #[serde(borrow)]
        tasks: Option<Vec<&'a RawValue>>,
        #[serde(alias = "next_page_token")]
        next_page_token: Option<Text>,
        #[serde(alias = "page_size")]
        page_size: Option<i32>,
        #[serde(alias = "total_size")]
        total_size: Option<i32>,
    }

    let page: Page<'_> = serde_json::from_str(result_in(text, place)?.ok_or_else(tolerant::no_result)?)?;
    let tasks = page.tasks.into_iter().flatten().take(MAX_ITEMS);
    let tasks = tasks.filter_map(|task| tolerant::read_task(task.get(), Place::Top, version).ok());
    Ok(TaskPage {
        tasks: tasks.map(|(task, _)| task).collect(),
        next_page_token: page.next_page_token.unwrap_or_default(),
        page_size: page.page_size.unwrap_or_default(),
        total_size: page.total_size.unwrap_or_default(),
        ..TaskPage::default()
    })
}

/// Reads the result of an operation on webhooks or cards.
fn read_other(operation: Operation, text: &str, place: Place, version: Version) -> serde_json::Result<Response> {
    let result = result_in(text, place)?;
    if operation == Operation::DeletePushConfig {
        return Ok(Response::Empty);
    }
    let result = result.ok_or_else(tolerant::no_result)?;
    if version == Version::V03 {
        return v03::read_result(operation, result);
    }
    let mut reader = serde_json::Deserializer::from_str(result);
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

fn unreadable(error: serde_json::Error) -> Failure {
    match error.is_data() {
        true => invalid(redact::complaint(&error)),
        false => invalid(format_args!("it is not JSON ({})", redact::complaint(&error))),
    }
}

/// The failure for an error of the protobuf codec, whose errors are worded for requests.
pub(super) fn undecodable(error: Error) -> Failure {
    match error.kind {
        ErrorKind::TooLarge => Failure::TooLarge(format!("the reply is past a limit: {error}")),
        _ => invalid(error),
    }
}
