//! The HTTP+JSON binding: a request as method, path, query and body, and errors as `google.rpc.Status`.

mod status;

use std::borrow::Cow;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Map, Value};

pub use self::status::{MAX_DETAILS, Status, error_body, error_details};
use super::{Error, ErrorKind, Json, Operation, Request, Text};

/// The media type of requests and replies.
pub const MEDIA_TYPE: &str = "application/a2a+json";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A request as it goes on the wire.
#[derive(Debug)]
pub struct Call {
    pub method: Method,
    /// The path below the interface's URL, starting with `/`, and the query.
    pub target: String,
    /// JSON for a POST, else empty.
    pub body: Vec<u8>,
}

impl Call {
    /// Encodes `request`.
    pub fn of(request: &Request) -> Self {
        let escape = |text| utf8_percent_encode(text, RESERVED);
        let webhooks = |task| format!("/tasks/{}/pushNotificationConfigs", escape(task));
        let (method, tenant, path) = match request {
            Request::Send(send) => (Method::POST, &send.tenant, "/message:send".into()),
            Request::SendStreaming(send) => (Method::POST, &send.tenant, "/message:stream".into()),
            Request::GetTask(get) => (Method::GET, &get.tenant, format!("/tasks/{}", escape(&get.id))),
            Request::ListTasks(list) => (Method::GET, &list.tenant, "/tasks".into()),
            Request::CancelTask(task) => (Method::POST, &task.tenant, format!("/tasks/{}:cancel", escape(&task.id))),
            Request::Subscribe(task) => (Method::POST, &task.tenant, format!("/tasks/{}:subscribe", escape(&task.id))),
            Request::CreatePushConfig(config) => (Method::POST, &config.tenant, webhooks(&config.task_id)),
            Request::ListPushConfigs(list) => (Method::GET, &list.tenant, webhooks(&list.task_id)),
            Request::GetPushConfig(name) | Request::DeletePushConfig(name) => {
                let method = if matches!(request, Request::GetPushConfig(_)) { Method::GET } else { Method::DELETE };
                (method, &name.tenant, format!("{}/{}", webhooks(&name.task_id), escape(&name.id)))
            }
            Request::GetExtendedCard(card) => (Method::GET, &card.tenant, "/extendedAgentCard".into()),
        };
        let mut target = if tenant.is_empty() { path } else { format!("/{}{path}", escape(tenant)) };
        if method == Method::POST {
            return Self { method, target, body: serde_json::to_vec(request).expect("model types serialise") };
        }
        let fields: Map<String, Value> = Json::of(request).parse().unwrap_or_default();
        let known = fields.iter().filter(|(name, _)| parameter(name).is_some());
        for (index, (name, value)) in known.enumerate() {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let separator = if index == 0 { '?' } else { '&' };
            target += &format!("{separator}{name}={}", utf8_percent_encode(&text, RESERVED));
        }
        Self { method, target, body: Vec::new() }
    }
}

/// What a method and a path ask for, known before the body is read.
#[derive(Debug)]
pub struct Route {
    pub operation: Operation,
    /// Empty unless the path starts with one.
    pub tenant: Text,
    task_id: Text,
    config_id: Text,
}

impl Route {
    /// Matches `path`, the still escaped part below the interface's URL.
    pub fn parse(method: &Method, path: &str) -> Result<Self, Error> {
        let segments: Vec<_> = path.trim_matches('/').splitn(6, '/').collect();
        let with_tenant = || Some((*segments.first()?, find(method, segments.get(1..)?)?));
        let (tenant, (operation, task_id, config_id)) = find(method, &segments)
            .map(|found| ("", found))
            .or_else(with_tenant)
            .ok_or_else(|| Error::new(ErrorKind::MethodNotFound, "No operation has this method and path"))?;
        let unescape = |segment| {
            let text = percent_decode_str(segment).decode_utf8();
            text.map(Text::from).map_err(|_| Error::invalid("The path is not UTF-8"))
        };
        Ok(Self { operation, tenant: unescape(tenant)?, task_id: unescape(task_id)?, config_id: unescape(config_id)? })
    }

    /// Reads the parameters. Values in the path override those in the query and the body.
    pub fn request(self, query: &str, body: &[u8]) -> Result<Request, Error> {
        use Operation::{CancelTask, CreatePushConfig, Send, SendStreaming, Subscribe};
        let has_body = matches!(self.operation, Send | SendStreaming | CancelTask | Subscribe | CreatePushConfig);
        let read = if has_body && !body.trim_ascii().is_empty() {
            let mut reader = serde_json::Deserializer::from_slice(body);
            self.operation.read(&mut reader).and_then(|request| reader.end().map(|()| request))
        } else {
            self.operation.read(Value::Object(if has_body { Map::new() } else { read_query(query) }))
        };
        let mut request = read.map_err(|error| {
            // The model's reader rewraps syntax errors as data errors, so parse again to tell them apart.
            let is_json = !has_body || serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok();
            let kind = if is_json { ErrorKind::InvalidParams } else { ErrorKind::Parse };
            Error::new(kind, error.to_string())
        })?;
        match &mut request {
            Request::GetTask(get) => get.id = self.task_id,
            Request::CancelTask(task) => task.id = self.task_id,
            Request::Subscribe(task) => task.id = self.task_id,
            Request::CreatePushConfig(config) => config.task_id = self.task_id,
            Request::ListPushConfigs(list) => list.task_id = self.task_id,
            Request::GetPushConfig(name) | Request::DeletePushConfig(name) => {
                (name.task_id, name.id) = (self.task_id, self.config_id);
            }
            Request::Send(_) | Request::SendStreaming(_) | Request::ListTasks(_) | Request::GetExtendedCard(_) => {}
        }
        if !self.tenant.is_empty() {
            *request.tenant_mut() = self.tenant;
        }
        Ok(request)
    }
}

/// The operation, task id and webhook id of a path that has no tenant.
fn find<'a>(method: &Method, segments: &[&'a str]) -> Option<(Operation, &'a str, &'a str)> {
    Some(match (method.as_str(), segments) {
        ("POST", ["message:send"]) => (Operation::Send, "", ""),
        ("POST", ["message:stream"]) => (Operation::SendStreaming, "", ""),
        ("GET", ["extendedAgentCard"]) => (Operation::GetExtendedCard, "", ""),
        ("GET", ["tasks"]) => (Operation::ListTasks, "", ""),
        (method, ["tasks", last]) => match (method, last.rsplit_once(':')) {
            ("POST", Some((task, "cancel"))) => (Operation::CancelTask, task, ""),
            // The specification's text says POST, and its proto file GET.
            ("POST" | "GET", Some((task, "subscribe"))) => (Operation::Subscribe, task, ""),
            ("GET", _) => (Operation::GetTask, last, ""),
            _ => return None,
        },
        ("POST", ["tasks", task, "pushNotificationConfigs"]) => (Operation::CreatePushConfig, task, ""),
        ("GET", ["tasks", task, "pushNotificationConfigs"]) => (Operation::ListPushConfigs, task, ""),
        ("GET", ["tasks", task, "pushNotificationConfigs", id]) => (Operation::GetPushConfig, task, id),
        ("DELETE", ["tasks", task, "pushNotificationConfigs", id]) => (Operation::DeletePushConfig, task, id),
        _ => return None,
    })
}

/// For a query parameter that some operation has, how its text becomes JSON.
fn parameter(name: &str) -> Option<fn(Cow<'_, str>) -> Value> {
    match name {
        "contextId" | "context_id" | "pageToken" | "page_token" | "statusTimestampAfter" | "status_timestamp_after" => {
            Some(|text| text.into())
        }
        "status" | "pageSize" | "page_size" | "historyLength" | "history_length" => {
            Some(|text| text.parse::<i64>().map_or_else(|_| text.into(), Value::from))
        }
        "includeArtifacts" | "include_artifacts" => {
            Some(|text| text.to_ascii_lowercase().parse::<bool>().map_or_else(|_| text.into(), Value::from))
        }
        _ => None,
    }
}

fn read_query(query: &str) -> Map<String, Value> {
    url::form_urlencoded::parse(query.as_bytes())
        .filter(|(_, text)| !text.is_empty())
        .filter_map(|(name, text)| Some((name.to_string(), parameter(&name)?(text))))
        .collect()
}

#[cfg(test)]
mod tests;
