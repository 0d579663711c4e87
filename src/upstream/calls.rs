//! The calls that one task has in flight to its agent.

use std::convert::Infallible;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};

use super::{Client, Context, Events};
use crate::a2a::{Departures, Event, Failure, Request, Response, Text};
use crate::tasks::{Draft, Relay, Source};
use crate::units::Timestamp;

/// How long a poll or a cancel may take. Sends and streams are bounded by the task's deadline.
const ASIDE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a call brought.
#[expect(clippy::large_enum_variant, reason = "the large case is the usual one")]
pub enum Heard {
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

impl Heard {
    /// Passes it on to the relay that asked for the call.
    pub fn tell(self, relay: &mut Relay, draft: &mut Draft, source: Source, now: Timestamp) {
        match self {
            Self::Event { event, extensions, .. } => relay.event(draft, source, event, extensions, now),
            Self::Failure(failure) => relay.failure(draft, source, failure, now),
            Self::Closed => relay.closed(draft, now),
        }
    }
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

/// The line and the aside of a [`Relay`].
#[derive(Default)]
pub struct Calls {
    line: Option<(Source, Call)>,
    aside: Option<(Source, Call)>,
}

impl Calls {
    /// Makes the call that `prepare` gives, in place of the line or the aside that it belongs to.
    pub fn start(
        &mut self,
        source: Source,
        context: Context,
        prepare: impl Future<Output = Result<(Client, Request), Failure>> + Send + 'static,
    ) {
        let call = async move {
            let (client, request) = prepare.await?;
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

    /// Drops the line.
    pub fn hang_up(&mut self) {
        self.line = None;
    }

    /// Drops the aside.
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
    #[expect(clippy::should_implement_trait, reason = "it gives a future")]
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
