//! Long-running responses: event streams, and the keep-alive filler that holds a slow response open.

use std::convert::Infallible;
use std::io::Write;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use tokio::time::{MissedTickBehavior, interval_at};

use super::reply::{self, Response, written};
use crate::a2a::{Error, Version};
use crate::runtime::Frame;

/// The longest silence in a response. The official Python client gives up after twice as long.
pub(super) const KEEP_ALIVE: Duration = Duration::from_millis(2500);

pub(super) type Frames = BoxStream<'static, Result<Frame, Error>>;

/// How a binding writes the `data` of a server-sent event, on one line.
pub(super) trait EventData: Send + Unpin + 'static {
    fn version(&self) -> Version;
    /// Whether events have ids, by which a stream can be resumed.
    fn has_ids(&self) -> bool {
        true
    }
    fn frame(&self, out: &mut Vec<u8>, frame: &Frame);
    fn error(&self, out: &mut Vec<u8>, error: &Error);
}

/// Answers with server-sent events.
///
/// The head waits for the first event until a keep-alive is due, so that it can name the
/// activated extensions, and so that an early error can still be answered as a plain one.
pub(super) async fn events(mut frames: Frames, data: impl EventData) -> Result<Response, Error> {
    // No blank line follows: after an event with an id, some clients read a blank line as an empty event, and fail.
    const COMMENT: &[u8] = b": keep-alive\n";
    let version = data.version();
    let (opening, extensions) = match tokio::time::timeout(KEEP_ALIVE, frames.next()).await {
        Ok(Some(Ok(first))) => (event(&data, Ok(&first)), first.extensions),
        Ok(Some(Err(error))) => return Err(error),
        Ok(None) => return Ok(event_stream(Body::empty())),
        Err(_) => (Bytes::from_static(COMMENT), Vec::new()),
    };
    let rest = frames.map(move |item| event(&data, item.as_ref()));
    Ok(reply::with_extensions(event_stream(padded(opening, rest, COMMENT)), version, &extensions))
}

/// An event stream that holds nothing but an error.
pub(super) fn error_event(data: &impl EventData, error: &Error) -> Response {
    event_stream(event(data, Err(error)).into())
}

/// Answers at once with white space, and with more of it until the JSON is ready.
pub(super) fn late_json(json: impl Future<Output = Vec<u8>> + Send + Unpin + 'static) -> Response {
    const SPACE: &[u8] = b" ";
    unbuffered(reply::JSON, padded(Bytes::from_static(SPACE), stream::once(json).map(Bytes::from), SPACE))
}

fn event(data: &impl EventData, item: Result<&Frame, &Error>) -> Bytes {
    let event = written(|out| {
        match item {
            Ok(frame) => {
                if data.has_ids() {
                    writeln!(out, "id: {}", frame.id).expect("memory takes every write");
                }
                out.extend_from_slice(b"data: ");
                data.frame(out, frame);
            }
            // With no id, so that a client resumes after the last real event.
            Err(error) => {
                out.extend_from_slice(b"event: error\ndata: ");
                data.error(out, error);
            }
        }
        out.extend_from_slice(b"\n\n");
    });
    event.into()
}

fn event_stream(body: Body) -> Response {
    unbuffered(HeaderValue::from_static("text/event-stream"), body)
}

fn unbuffered(content_type: HeaderValue, body: Body) -> Response {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // Otherwise nginx holds the bytes back.
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// `opening` and then `rest`, with `filler` between its items at the keep-alive interval.
///
/// The body pulls from `rest` only as fast as the client reads, so nothing piles up here.
fn padded(opening: Bytes, mut rest: impl Stream<Item = Bytes> + Send + Unpin + 'static, filler: &'static [u8]) -> Body {
    let mut opening = Some(opening);
    let mut ticks = interval_at(tokio::time::Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let chunks = stream::poll_fn(move |cx| {
        if opening.is_some() {
            return Poll::Ready(opening.take());
        }
        match rest.poll_next_unpin(cx) {
            Poll::Pending => ticks.poll_tick(cx).map(|_| Some(Bytes::from_static(filler))),
            ready => ready,
        }
    });
    Body::from_stream(chunks.map(Ok::<_, Infallible>))
}
