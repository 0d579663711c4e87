//! Tells from the head of an agent's reply how to read its body.

use http::{HeaderMap, StatusCode};
use tonic::Code;

use super::decode::{Decoder, into_event, invalid};
use super::events::{Events, Messages};
use super::{Answer, classify};
use crate::a2a::{Binding, Failure, Response, Text, extensions, pb};
use crate::egress::Body;

/// The most that is read of a reply whose status is not 2xx.
const ERROR_LIMIT: usize = 256 * 1024;
const MAX_EXTENSIONS: usize = 64;
const JSON_LINES: [&str; 5] =
    ["application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonl", "application/json-seq"];

/// A reply whose head has come.
pub(super) struct Reply {
    decoder: Decoder,
    extensions: Vec<Text>,
    body: Body,
    form: Form,
}

/// How to read the body. The head is not kept, as it would keep the connection's buffer alive.
enum Form {
    Json {
        html: bool,
    },
    EventStream,
    /// One JSON document on each line.
    JsonLines,
    Grpc,
    /// An error status: what it proves, unless the body holds an A2A error.
    Error(StatusCode, Box<Failure>),
    /// A failure that no body can change.
    Failed(Box<Failure>),
}

impl Reply {
    pub fn new(decoder: Decoder, response: http::Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let (status, headers) = (head.status, &head.headers);
        let by_status = || Box::new(classify::http(status, headers));
        let form = if decoder.binding() == Binding::Grpc {
            match pb::read_status(headers) {
                Some(status) if status.code != Code::Ok => Form::Failed(Box::new(decoder.status(status))),
                _ if status.is_success() && classify::has_media_type(headers, pb::MEDIA_TYPE) => Form::Grpc,
                _ => Form::Failed(by_status()),
            }
        } else if classify::is_decisive(status) {
            Form::Failed(by_status())
        } else if !status.is_success() {
            Form::Error(status, by_status())
        } else if classify::has_media_type(headers, "text/event-stream") {
            Form::EventStream
        } else if JSON_LINES.iter().any(|media_type| classify::has_media_type(headers, media_type)) {
            Form::JsonLines
        } else {
            Form::Json { html: classify::has_media_type(headers, "text/html") }
        };
        let mut extensions = Vec::new();
        add_activated(headers, &mut extensions);
        Self { decoder, extensions, body, form }
    }

    /// The one result of a call.
    pub async fn answer(mut self) -> Result<Answer, Failure> {
        let (response, departures) = match self.form {
            Form::Grpc => Box::pin(Messages::grpc(self.decoder, self.body).only(&mut self.extensions)).await?,
            Form::EventStream => return Err(Failure::Invalid("the agent answered with a stream, unasked".into())),
            Form::Failed(failure) => return Err(*failure),
            Form::Error(status, failure) => {
                let body = self.body.read(ERROR_LIMIT).await.unwrap_or_default();
                return Err(self.decoder.error_in(&body, status).unwrap_or(*failure));
            }
            Form::Json { .. } | Form::JsonLines => {
                let body = self.body.read(self.decoder.limit()).await?;
                match self.decoder.json(&body) {
                    Err(Failure::Invalid(_)) if matches!(self.form, Form::Json { html: true }) => {
                        return Err(Failure::Invalid("the agent answered with an HTML page".into()));
                    }
                    outcome => (outcome?.0, self.decoder.departures),
                }
            }
        };
        match &response {
            Response::Task(task) if task.id.is_empty() => Err(invalid("the task has no id")),
            _ => Ok(Answer { response, extensions: self.extensions, departures }),
        }
    }

    /// The events of a streaming call.
    pub async fn events(self) -> Result<Events, Failure> {
        let messages = match self.form {
            Form::EventStream => Messages::sse(self.decoder, self.body),
            Form::JsonLines => Messages::json_lines(self.decoder, self.body),
            Form::Grpc => Messages::grpc(self.decoder, self.body),
            _ => {
                let Answer { response, extensions, departures } = Box::pin(self.answer()).await?;
                return Ok(Events::plain(into_event(response)?, extensions, departures));
            }
        };
        Ok(Events::streamed(messages, self.extensions))
    }
}

/// Adds the extensions that `headers` list.
pub(super) fn add_activated(headers: &HeaderMap, activated: &mut Vec<Text>) {
    for uri in extensions::listed(headers).take(MAX_EXTENSIONS) {
        if !activated.contains(&uri) {
            activated.push(uri);
        }
    }
}
