//! The JSON-RPC binding, in versions 1.0 and 0.3.

pub(super) mod as_messages;
mod envelope;

use futures_util::FutureExt;
use http::{Method, StatusCode};
use serde::Serialize;

use self::envelope::Envelope;
use super::bindings::Inbound;
use super::reply::{self, JSON, Rejection, Response, write_json, written};
use super::stream::{self, EventData, KEEP_ALIVE};
use super::{Arrival, Backend, Dialect};
use crate::a2a::{self, Answer, Binding, Error, ErrorKind, Json, Request, Text, Version, rest, v03};
use crate::runtime::{Frame, Reply};

/// How replies are given.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Standard,
    /// As [`as_messages`] describes.
    AsMessages,
}

pub(super) async fn serve<B: Backend>(backend: &B, inbound: Inbound, form: Form) -> Response {
    let mut responder = Responder { id: Text::new_static("null"), version: Version::V1, streams: false, form };
    match exchange(backend, inbound, &mut responder).await {
        Ok(response) => response,
        Err(rejection) => responder.refuse(&rejection),
    }
}

async fn exchange<B: Backend>(backend: &B, inbound: Inbound, responder: &mut Responder) -> Result<Response, Rejection> {
    let Inbound { peer, agent, head, body } = inbound;
    if head.method != Method::POST {
        return Err(Rejection::wrong_method("POST"));
    }
    let caller = backend.authenticate(&peer, &head.headers).await?;
    let body = body.json(&head.headers, &backend.limits(&caller)).await?;
    let (dialect, request) = responder.decode(&body, Dialect::negotiate(Binding::JsonRpc, &head))?;
    // These point into the connection's read buffer, which hyper can reuse only once they are gone.
    drop((body, head.uri));

    let mut reply = backend.call(caller, Arrival { agent, dialect, headers: head.headers }, request).await?;
    if responder.form == Form::AsMessages {
        reply = Box::pin(as_messages::restate(reply)).await?;
    }
    let answer = match reply {
        Reply::Ready(answer) => answer,
        Reply::Events(frames) => return Ok(stream::events(frames, responder.clone()).await?),
        Reply::Waiting(mut waiting) => match tokio::time::timeout(KEEP_ALIVE, &mut waiting).await {
            Ok(answer) => answer?,
            Err(_) => {
                let responder = responder.clone();
                return Ok(stream::late_json(waiting.map(move |outcome| responder.outcome(outcome))));
            }
        },
    };
    let json = written(|out| responder.result(out, &answer.response));
    Ok(reply::with_extensions(reply::ok(JSON, json), responder.version, &answer.extensions))
}

/// Writes the responses to one request. Its fields are filled in as the request is decoded.
#[derive(Clone)]
struct Responder {
    /// The request's id, as JSON text.
    id: Text,
    version: Version,
    streams: bool,
    form: Form,
}

impl Responder {
    /// A version is refused only once the id is known, so that the client can match the refusal.
    fn decode(&mut self, body: &[u8], dialect: Result<Dialect, Error>) -> Result<(Dialect, Request), Error> {
        self.version = dialect.as_ref().map_or(Version::V1, |dialect| dialect.version());
        let envelope = Envelope::read(body, self.version)?;
        self.id = envelope.id.into();
        let dialect = dialect?;
        if self.form == Form::AsMessages && !envelope.is_json_rpc() {
            let cause = "A2A 0.3 is served only as JSON-RPC: send a JSON-RPC request here, \
                         or use HTTP+JSON without /v1 and with A2A-Version: 1.0";
            return Err(Error::new(ErrorKind::VersionNotSupported, cause));
        }
        let operation = envelope.operation(self.version)?;
        self.streams = operation.streams();
        Ok((dialect, envelope.request(operation, self.version)?))
    }

    fn refuse(&self, rejection: &Rejection) -> Response {
        let status = match self.form {
            // JSON-RPC has its own error code for a wrong content type, and clients read it only from a 200 response.
            Form::Standard if rejection.error.kind == ErrorKind::ContentTypeNotSupported => None,
            Form::Standard => rejection.status,
            Form::AsMessages => Some(rejection.status.unwrap_or_else(|| reply::status_of(rejection.error.kind))),
        };
        // On a streaming call, a 0.3 client reads an error's code only from an event, and a 1.0 client only from plain
        // JSON.
        if self.streams && self.version == Version::V03 && status.is_none() {
            return stream::error_event(self, &rejection.error);
        }
        let mut response = reply::ok(JSON, written(|out| self.error(out, &rejection.error)));
        *response.status_mut() = status.unwrap_or(StatusCode::OK);
        rejection.advise(&mut response);
        response
    }

    fn outcome(&self, outcome: Result<Answer, Error>) -> Vec<u8> {
        written(|out| match outcome {
            Ok(answer) => self.result(out, &answer.response),
            Err(error) => self.error(out, &error),
        })
    }

    fn result(&self, out: &mut Vec<u8>, response: &a2a::Response) {
        match self.version {
            Version::V1 => self.write(out, "result", response),
            Version::V03 => self.write(out, "result", &v03::result(response)),
        }
    }

    fn write(&self, out: &mut Vec<u8>, member: &str, value: &impl Serialize) {
        for piece in [r#"{"jsonrpc":"2.0","id":"#, &self.id, ",\"", member, "\":"] {
            out.extend_from_slice(piece.as_bytes());
        }
        write_json(out, value);
        out.push(b'}');
    }
}

impl EventData for Responder {
    fn version(&self) -> Version {
        self.version
    }

    fn has_ids(&self) -> bool {
        self.form == Form::Standard
    }

    fn frame(&self, out: &mut Vec<u8>, frame: &Frame) {
        match self.version {
            Version::V1 => self.write(out, "result", &frame.event),
            Version::V03 => self.write(out, "result", &v03::event(&frame.event, frame.last)),
        }
    }

    fn error(&self, out: &mut Vec<u8>, error: &Error) {
        #[derive(Serialize)]
        struct Object<'a> {
            code: i32,
            message: &'a str,
            data: Json,
        }
        let object = Object { code: error.kind.code(), message: &error.message, data: rest::error_details(error) };
        self.write(out, "error", &object);
    }
}
