//! The events of a streaming call, from SSE, lines of JSON or gRPC.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::HeaderMap;
use memchr::memmem;
use tonic::Code;

use super::classify;
use super::decode::{Decoder, into_event, undecodable};
use super::lines::Lines;
use super::reply::add_activated;
use crate::a2a::{Departure, Departures, Event, Failure, Response, Text, pb, sse};
use crate::egress::Body;

/// How long, and for how many bytes, a finished stream is read on so that its connection can be reused.
const LINGER: Duration = Duration::from_millis(250);
const LINGER_BYTES: usize = 4096;

/// An agent's events. The stream ends after its first failure, and its end does not mean that the
/// task has ended. Dropping it hangs up.
pub struct Events {
    ready: Option<Box<Event>>,
    rest: Option<Box<Messages>>,
    extensions: Vec<Text>,
    departures: Departures,
    plain: bool,
    /// The last event was one after which agents close the stream.
    settled: bool,
}

impl Events {
    pub(super) fn plain(event: Event, extensions: Vec<Text>, departures: Departures) -> Self {
        Self { ready: Some(Box::new(event)), rest: None, extensions, departures, plain: true, settled: true }
    }

    pub(super) fn streamed(messages: Messages, extensions: Vec<Text>) -> Self {
        Self {
            ready: None,
            rest: Some(Box::new(messages)),
            extensions,
            departures: Departures::default(),
            plain: false,
            settled: false,
        }
    }

    /// The extensions that the agent activated.
    pub fn extensions(&self) -> &[Text] {
        &self.extensions
    }

    /// Where the events so far strayed from the specification.
    pub fn departures(&self) -> Departures {
        self.departures
    }

    /// Whether the agent answered with one plain JSON result in place of a stream.
    pub fn is_plain(&self) -> bool {
        self.plain
    }

    /// Takes in what arrives while the reader is busy, up to a bound, so that it can be read at once.
    pub fn read_ahead(&mut self, cx: &mut Context<'_>) {
        if let Some(messages) = self.rest.as_mut().filter(|messages| !messages.body_ended) {
            messages.body.read_ahead(cx);
        }
    }

    /// Waits for the first event and keeps it, so that a refusal sent as an event fails the call.
    pub(super) async fn started(mut self) -> Result<Self, Failure> {
        self.ready = self.next().await.transpose()?.map(Box::new);
        Ok(self)
    }
}

impl Stream for Events {
    type Item = Result<Event, Failure>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(event) = self.ready.take() {
            return Poll::Ready(Some(Ok(*event)));
        }
        let Some(messages) = &mut self.rest else { return Poll::Ready(None) };
        let item = ready!(messages.poll_next(cx)).and_then(|next| next.map(into_event).transpose()).transpose();
        match &item {
            Some(Ok(event)) => {
                messages.decoder.learn(event);
                self.departures = messages.decoder.departures;
                self.settled = matches!(event, Event::Message(_))
                    || event.status().is_some_and(|status| status.state.is_settled());
            }
            Some(Err(_)) => self.rest = None,
            None => {}
        }
        Poll::Ready(item)
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        let unfinished = self.rest.take().filter(|messages| self.settled && !messages.body_ended);
        if let Some((messages, runtime)) = unfinished.zip(tokio::runtime::Handle::try_current().ok()) {
            let mut body = messages.body;
            runtime.spawn(async move { tokio::time::timeout(LINGER, body.read(LINGER_BYTES)).await });
        }
    }
}

enum Framing {
    Sse(sse::Parser),
    JsonLines(Lines),
    Grpc(pb::Frames),
}

/// The messages in a framed body.
pub(super) struct Messages {
    decoder: Decoder,
    body: Body,
    framing: Framing,
    unread: Bytes,
    /// A message has come, so the agent has started work.
    started: bool,
    /// No message follows.
    done: bool,
    body_ended: bool,
    trailers: Option<Box<HeaderMap>>,
}

impl Messages {
    pub fn sse(decoder: Decoder, body: Body) -> Self {
        Self::new(Framing::Sse(sse::Parser::new(decoder.limit())), decoder, body)
    }

    pub fn json_lines(mut decoder: Decoder, body: Body) -> Self {
        decoder.departures.insert(Departure::WrongFraming);
        Self::new(Framing::JsonLines(Lines::new(decoder.limit())), decoder, body)
    }

    pub fn grpc(decoder: Decoder, body: Body) -> Self {
        Self::new(Framing::Grpc(pb::Frames::new(decoder.limit())), decoder, body)
    }

    fn new(framing: Framing, decoder: Decoder, body: Body) -> Self {
        Self {
            decoder,
            body,
            framing,
            unread: Bytes::new(),
            started: false,
            done: false,
            body_ended: false,
            trailers: None,
        }
    }

    /// The single message of a unary gRPC call. Its trailers may add to the activated `extensions`.
    pub async fn only(mut self, extensions: &mut Vec<Text>) -> Result<(Response, Departures), Failure> {
        match (poll_fn(|cx| self.poll_next(cx)).await?, poll_fn(|cx| self.poll_next(cx)).await?) {
            (Some(response), None) => {
                self.trailers.iter().for_each(|trailers| add_activated(trailers, extensions));
                Ok((response, self.decoder.departures))
            }
            _ => Err(Failure::Invalid("the agent did not answer with exactly one message".into())),
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Response>, Failure>> {
        let next = ready!(self.poll_message(cx));
        let started = std::mem::replace(&mut self.started, true);
        Poll::Ready(if started { next.map_err(classify::after_start) } else { next })
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Response>, Failure>> {
        while !self.done {
            if !self.unread.is_empty() {
                match self.read_unread()? {
                    Some(response) => return Poll::Ready(Ok(Some(response))),
                    None => continue,
                }
            }
            // Even an empty slice would keep the connection from reusing its buffer.
            self.unread = Bytes::new();
            self.trailers = match ready!(self.body.poll_frame(cx)).transpose()?.map(http_body::Frame::into_data) {
                Some(Ok(data)) => {
                    self.unread = data;
                    continue;
                }
                Some(Err(frame)) => frame.into_trailers().ok().map(Box::new),
                None => None,
            };
            (self.done, self.body_ended) = (true, true);
            return Poll::Ready(self.finish());
        }
        Poll::Ready(Ok(None))
    }

    fn read_unread(&mut self) -> Result<Option<Response>, Failure> {
        match &mut self.framing {
            Framing::Grpc(frames) => {
                let message = frames.read(&mut self.unread).map_err(undecodable)?;
                message.map(|message| self.decoder.protobuf(&message)).transpose()
            }
            Framing::JsonLines(lines) => match lines.read(&mut self.unread)? {
                Some(line) => self.read_json(None, &line),
                None => Ok(None),
            },
            Framing::Sse(parser) => {
                match parser.read(&mut self.unread).map_err(|error| Failure::TooLarge(error.to_string()))? {
                    Some(frame) => self.read_json(frame.name.as_deref(), &frame.data),
                    None => Ok(None),
                }
            }
        }
    }

    /// Reads the data of an event that has this `name`.
    fn read_json(&mut self, name: Option<&str>, data: &[u8]) -> Result<Option<Response>, Failure> {
        match self.decoder.json(data) {
            Ok((response, is_final)) => {
                // The answer, or the cause of a failure, may still follow the status that ends a task.
                let ends_task = matches!(&response, Response::Event(event) if event.status().is_some_and(|status| status.state.is_terminal()));
                self.done |= is_final && !ends_task;
                Ok(Some(response))
            }
            // The end mark of LLM frameworks.
            Err(Failure::Invalid(_)) if data == b"[DONE]" => {
                self.done = true;
                Ok(None)
            }
            // Skip what is probably a heartbeat with a custom event name. An event with parts is content, so it is an
            // error.
            Err(Failure::Invalid(_))
                if !matches!(name, None | Some("message" | "error")) && memmem::find(data, b"\"parts\"").is_none() =>
            {
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
    }

    fn finish(&mut self) -> Result<Option<Response>, Failure> {
        let cut_short = || Failure::Interrupted("the stream ended in the middle of a message".into());
        let last = match &mut self.framing {
            Framing::Sse(parser) => parser.finish().map(|frame| frame.data),
            Framing::JsonLines(lines) => lines.finish(),
            Framing::Grpc(frames) if frames.is_partial() => return Err(cut_short()),
            Framing::Grpc(_) => {
                return match self.trailers.as_deref().and_then(pb::read_status) {
                    Some(status) if status.code == Code::Ok => Ok(None),
                    Some(status) => Err(self.decoder.status(status)),
                    None => Err(Failure::Interrupted("the stream ended without a gRPC status".into())),
                };
            }
        };
        match last.map_or(Ok(None), |data| self.read_json(None, &data)) {
            Err(Failure::Invalid(_)) => Err(cut_short()),
            last => last,
        }
    }
}
