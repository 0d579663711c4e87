//! The HTTP+JSON binding.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use serde_json::Value;

use super::bindings::Inbound;
use super::reply::{self, JSON, Rejection, Response, write_json, written};
use super::stream::{self, EventData};
use super::{Arrival, Backend, Dialect};
use crate::a2a::{Binding, Error, Json, Version, rest};
use crate::runtime::{Frame, Reply};

pub(super) async fn serve<B: Backend>(backend: &B, path: &str, inbound: Inbound) -> Response {
    let media_type = media_type(&inbound.head.headers);
    exchange(backend, path, inbound, &media_type).await.unwrap_or_else(|rejection| refuse(media_type, &rejection))
}

async fn exchange<B: Backend>(
    backend: &B,
    path: &str,
    Inbound { peer, agent, head, body }: Inbound,
    media_type: &HeaderValue,
) -> Result<Response, Rejection> {
    let route = rest::Route::parse(&head.method, path)?;
    let caller = backend.authenticate(&peer, &head.headers).await?;
    let dialect = Dialect::negotiate(Binding::Rest, &head)?;
    let body = if body.is_empty() { Bytes::new() } else { body.json(&head.headers, &backend.limits(&caller)).await? };
    let request = route.request(head.uri.query().unwrap_or_default(), &body).map_err(reply::abridged)?;
    drop((body, head.uri));

    let answer = match backend.call(caller, Arrival { agent, dialect, headers: head.headers }, request).await? {
        Reply::Ready(answer) => answer,
        // No keep-alive white space is sent meanwhile, because the HTTP status depends on the outcome.
        Reply::Waiting(waiting) => waiting.await?,
        Reply::Events(frames) => return Ok(stream::events(frames, Bare).await?),
    };
    let response = reply::ok(media_type.clone(), written(|out| write_json(out, &answer.response)));
    Ok(reply::with_extensions(response, Version::V1, &answer.extensions))
}

/// A2A's own type for a client that names it, and plain JSON for any other.
fn media_type(headers: &HeaderMap) -> HeaderValue {
    let names = |header| {
        headers.get(header).and_then(|value| value.to_str().ok()).is_some_and(|v| v.contains(rest::MEDIA_TYPE))
    };
    if names(ACCEPT) || names(CONTENT_TYPE) { HeaderValue::from_static(rest::MEDIA_TYPE) } else { JSON }
}

/// The response for an error, in the form of a `google.rpc.Status`.
pub(super) fn refuse(media_type: HeaderValue, rejection: &Rejection) -> Response {
    let status = rejection.status.unwrap_or_else(|| reply::status_of(rejection.error.kind));
    let mut body = rest::error_body(&rejection.error);
    // Some HTTP statuses have no A2A error kind, and the body must repeat the status that is sent.
    if status != rejection.error.kind.http_status()
        && let Ok(mut fields) = body.parse::<Value>()
    {
        fields["error"]["code"] = status.as_u16().into();
        body = Json::of(&fields);
    }
    let mut response = reply::ok(media_type, written(|out| write_json(out, &body)));
    *response.status_mut() = status;
    rejection.advise(&mut response);
    response
}

/// Events with no envelope around them.
struct Bare;

impl EventData for Bare {
    fn version(&self) -> Version {
        Version::V1
    }

    fn frame(&self, out: &mut Vec<u8>, frame: &Frame) {
        write_json(out, &frame.event);
    }

    fn error(&self, out: &mut Vec<u8>, error: &Error) {
        write_json(out, &rest::error_body(error));
    }
}
