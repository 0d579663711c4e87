//! The calls that one task has in flight to its agent.

use std::convert::Infallible;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};

use super::names;
use crate::a2a::{Departures, Event, Failure, Request, Response, Text};
use crate::directory::Listing;
use crate::runtime::headers;
use crate::runtime::journal::Journal;
use crate::tasks::Source;
use crate::upstream::Events;

/// How long a poll or a cancel may take. Sends and streams are bounded by the task's deadline.
const ASIDE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a call brought.
#[expect(clippy::large_enum_variant, reason = "the large case is the usual one")]
pub(super) enum Heard {
    /// `plain` if it came as one result rather than in a stream.
    Event {
        event: Event,
        extensions: Vec<Text>,
        departures: Departures,
        plain: bool,
    },
    Failure(Failure),
    Closed,
}

enum Call {
    Dialling(BoxFuture<'static, Result<Answered, Failure>>),
    Streaming { events: Box<Events>, first: bool },
}

#[expect(clippy::large_enum_variant, reason = "returned once and never stored")]
enum Answered {
    Once(Heard),
    Stream(Box<Events>),
}

/// The line and the aside of a [`Relay`](crate::tasks::Relay).
#[derive(Default)]
pub(super) struct Calls {
    line: Option<(Source, Call)>,
    aside: Option<(Source, Call)>,
}

impl Calls {
    pub fn start(&mut self, journal: &Journal, listing: &Listing, source: Source, mut request: Request) {
        let (runtime, record) = (journal.runtime(), journal.record());
        let turns = record.turns();
        let turn = record.pending_turns().first().unwrap_or(&turns[turns.len() - 1]).turn();
        let context = headers::context(runtime.key(), record.brief(), turn, &listing.settings.forward_headers);
        let client = listing.client.clone();
        let references = names::references(runtime, record, &request);
        let call = async move {
            let client = client.ok_or_else(|| Failure::not_sent("its card has not been read"))?;
            if let (Some(lookup), Request::Send(send) | Request::SendStreaming(send)) = (references, &mut request) {
                send.message.reference_task_ids = lookup.await?;
            }
            if request.operation().streams() {
                return Ok(Answered::Stream(Box::new(client.stream(&request, &context).await?)));
            }
            let answer = client.call(&request, &context).await?;
            let event = match answer.response {
                Response::Event(event) => event,
                Response::Task(task) => Event::Task(task),
                _ => return Err(Failure::Invalid("the agent did not answer with a task or a message".into())),
            };
            Ok(Answered::Once(Heard::Event {
                event,
                extensions: answer.extensions,
                departures: answer.departures,
                plain: true,
            }))
        };
        if matches!(source, Source::Poll | Source::Cancel) {
            let late = |_| Err(Failure::Interrupted("the agent did not answer in time".into()));
            let call = tokio::time::timeout(ASIDE_TIMEOUT, call).map(move |answer| answer.unwrap_or_else(late));
            self.aside = Some((source, Call::Dialling(call.boxed())));
        } else {
            self.line = Some((source, Call::Dialling(call.boxed())));
        }
    }

    pub fn hang_up(&mut self) {
        self.line = None;
    }

    pub fn forget(&mut self) {
        self.aside = None;
    }

    /// Hands over the stream, if one is open.
    pub fn take_stream(&mut self) -> Option<(Source, Events)> {
        match self.line.take()? {
            (source, Call::Streaming { events, .. }) => Some((source, *events)),
            (_, Call::Dialling(_)) => None,
        }
    }

    /// Keeps an open stream flowing during a commit, so that its next events can share one.
    pub fn read_ahead(&mut self) -> impl Future<Output = Infallible> {
        std::future::poll_fn(|cx| {
            if let Some((_, Call::Streaming { events, .. })) = &mut self.line {
                events.read_ahead(cx);
            }
            Poll::Pending
        })
    }

    /// The next thing heard. Pending while no call is in flight; safe to cancel.
    pub fn next(&mut self) -> impl Future<Output = (Source, Heard)> {
        std::future::poll_fn(|cx| match poll(&mut self.aside, cx) {
            Poll::Pending => poll(&mut self.line, cx),
            ready => ready,
        })
    }
}

fn poll(place: &mut Option<(Source, Call)>, cx: &mut std::task::Context<'_>) -> Poll<(Source, Heard)> {
    let Some((source, call)) = place else { return Poll::Pending };
    let source = *source;
    let last = loop {
        match call {
            Call::Dialling(answer) => match std::task::ready!(answer.poll_unpin(cx)) {
                Ok(Answered::Stream(events)) => *call = Call::Streaming { events, first: true },
                Ok(Answered::Once(heard)) => break heard,
                Err(failure) => break Heard::Failure(failure),
            },
            Call::Streaming { events, first } => match std::task::ready!(events.poll_next_unpin(cx)) {
                Some(Ok(event)) => {
                    let extensions = if std::mem::take(first) { events.extensions().to_vec() } else { Vec::new() };
                    return Poll::Ready((
                        source,
                        Heard::Event { event, extensions, departures: events.departures(), plain: events.is_plain() },
                    ));
                }
                Some(Err(failure)) => break Heard::Failure(failure),
                None => break Heard::Closed,
            },
        }
    };
    *place = None;
    Poll::Ready((source, last))
}
