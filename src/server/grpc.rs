//! The gRPC binding. No A2A method takes a stream, so a call is one message in and any number out.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use http_body::Frame;
use http_body_util::StreamBody;

use super::bindings::Inbound;
use super::reply::{self, Rejection, Response};
use super::{Arrival, Backend, BodyLimits, Dialect};
use crate::a2a::{Binding, Error, ErrorKind, Operation, Request, Text, Version, pb};
use crate::runtime::Reply;

const GRPC: HeaderValue = HeaderValue::from_static(pb::MEDIA_TYPE);

/// Whether the request is a gRPC call, to any service.
pub(super) fn is_call(head: &Parts) -> bool {
    let protobuf = |declared: &HeaderValue| declared == GRPC || declared == "application/grpc+proto";
    head.method == Method::POST && head.headers.get(CONTENT_TYPE).is_some_and(protobuf)
}

pub(super) async fn serve<B: Backend>(backend: &B, path: &str, inbound: Inbound) -> Response {
    exchange(backend, path, inbound).await.unwrap_or_else(|rejection| {
        let mut response = reply::ok(GRPC, Body::empty());
        response.headers_mut().extend(status(Some(&rejection.error)));
        rejection.advise(&mut response);
        response
    })
}

async fn exchange<B: Backend>(
    backend: &B,
    path: &str,
    Inbound { peer, agent, head, body }: Inbound,
) -> Result<Response, Rejection> {
    let operation = pb::operation(path)
        .ok_or_else(|| Error::new(ErrorKind::MethodNotFound, format!("Method not found: {path:.128}")))?;
    let caller = backend.authenticate(&peer, &head.headers).await?;
    let dialect = Dialect::negotiate(Binding::Grpc, &head)?;
    let limits = &backend.limits(&caller);
    let request = decode(operation, body.bytes(limits).await?, limits)?;

    let answer = match backend.call(caller, Arrival { agent, dialect, headers: head.headers }, request).await? {
        Reply::Ready(answer) => answer,
        Reply::Waiting(waiting) => waiting.await?,
        Reply::Events(mut frames) => {
            // The first frame names the activated extensions, which belong in the head.
            let first = frames.next().await.transpose()?;
            let extensions = first.as_ref().map(|frame| frame.extensions.clone()).unwrap_or_default();
            let frames = stream::iter(first.map(Ok)).chain(frames);
            return Ok(respond(frames.map(|frame| pb::encode_event(&frame?.event)), &extensions));
        }
    };
    Ok(respond(stream::iter([Ok(pb::encode_response(&answer.response)?)]), &answer.extensions))
}

fn decode(operation: Operation, mut body: Bytes, limits: &BodyLimits) -> Result<Request, Error> {
    match pb::Frames::new(limits.size).read(&mut body)? {
        Some(message) if body.is_empty() => pb::decode_request(operation, &message, limits.json_depth),
        _ => Err(Error::new(ErrorKind::InvalidRequest, "The body must be exactly one gRPC message")),
    }
}

/// Sends `messages` up to the first error, then the trailers.
fn respond(
    messages: impl Stream<Item = Result<Bytes, Error>> + Send + Unpin + 'static,
    extensions: &[Text],
) -> Response {
    let frames = stream::unfold(Some(messages), |messages| async {
        let mut messages = messages?;
        Some(match messages.next().await {
            Some(Ok(message)) => (Frame::data(message), Some(messages)),
            end => (Frame::trailers(status(end.and_then(Result::err).as_ref())), None),
        })
    });
    let body = Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)));
    reply::with_extensions(reply::ok(GRPC, body), Version::V1, extensions)
}

/// The headers that end a call.
fn status(error: Option<&Error>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let status = error.map_or_else(|| tonic::Status::ok(""), pb::status);
    if let Err(unwritable) = status.add_header(&mut headers) {
        headers.insert("grpc-status", (unwritable.code() as i32).into());
    }
    headers
}
