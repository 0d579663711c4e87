//! The calls that one task has in flight to its agent.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};

use super::{Client, Context, Events};
use crate::a2a::{Departures, Event, Failure, Request, Response, TaskPage, Text};
use crate::tasks::{CallKind, Draft, Relay};
use crate::units::Timestamp;

/// How long a control call may take. Sends and streams are bounded by the task's deadline.
const CONTROL_CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What a call brought.
#[expect(clippy::large_enum_variant, reason = "the large case is the usual one")]
pub enum CallEvent {
    /// `plain` if it came as one result rather than in a stream.
    Event {
        event: Event,
        extensions: Vec<Text>,
        departures: Departures,
        plain: bool,
    },
    /// A page of the agent's tasks.
    Listed(Arc<TaskPage>),
    Failure(Failure),
    Closed,
}

impl CallEvent {
    /// Passes it on to the relay that asked for the call.
    pub fn pass_to(self, relay: &mut Relay, draft: &mut Draft, call_kind: CallKind, now: Timestamp) {
        match self {
            Self::Event { event, extensions, .. } => relay.event(draft, call_kind, event, extensions, now),
            Self::Listed(page) => relay.listed(draft, &page, now),
            Self::Failure(failure) => relay.failure(draft, call_kind, failure, now),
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
    Once(CallEvent),
    Stream(Box<Events>),
}

/// The primary call, the control call and the side send of a [`Relay`].
#[derive(Default)]
pub struct Calls {
    primary_call: Option<(CallKind, Call)>,
    control_call: Option<(CallKind, Call)>,
    side_send: Option<(CallKind, Call)>,
}

impl Calls {
    /// Makes the call that `prepare` gives. It replaces whichever of the three its kind says.
    pub fn start(
        &mut self,
        call_kind: CallKind,
        context: Context,
        prepare: impl Future<Output = Result<(Client, Request), Failure>> + Send + 'static,
    ) {
        let call = async move {
            let (client, request) = prepare.await?;
            if request.operation().streams() {
                return Ok(Answered::Stream(Box::new(client.stream(&request, &context).await?)));
            }
            let answer = match call_kind {
                CallKind::List => {
                    return Ok(Answered::Once(CallEvent::Listed(Box::pin(client.list(request, context)).await?)));
                }
                CallKind::Cancel => Box::pin(client.call_optional(&request, &context)).await?,
                _ => client.call(&request, &context).await?,
            };
            let event = match answer.response {
                Response::Event(event) => event,
                Response::Task(task) => Event::Task(task),
                _ => return Err(Failure::Invalid("the agent did not answer with a task or a message".into())),
            };
            Ok(Answered::Once(CallEvent::Event {
                event,
                extensions: answer.extensions,
                departures: answer.departures,
                plain: true,
            }))
        };
        if call_kind.is_control() {
            let late = |_| Err(Failure::Interrupted("the agent did not answer in time".into()));
            let call = tokio::time::timeout(CONTROL_CALL_TIMEOUT, call).map(move |answer| answer.unwrap_or_else(late));
            self.control_call = Some((call_kind, Call::Dialling(call.boxed())));
        } else if call_kind == CallKind::SideSend {
            self.side_send = Some((call_kind, Call::Dialling(call.boxed())));
        } else {
            self.primary_call = Some((call_kind, Call::Dialling(call.boxed())));
        }
    }

    /// Drops the primary call.
    pub fn drop_primary_call(&mut self) {
        self.primary_call = None;
    }

    /// Drops the control call.
    pub fn drop_control_call(&mut self) {
        self.control_call = None;
    }

    /// Hands over the stream, if one is open.
    pub fn take_stream(&mut self) -> Option<(CallKind, Events)> {
        match self.primary_call.take()? {
            (call_kind, Call::Streaming { events, .. }) => Some((call_kind, *events)),
            (_, Call::Dialling(_)) => None,
        }
    }

    /// Keeps an open stream flowing during a commit, so that its next events can share one.
    pub fn read_ahead(&mut self) -> impl Future<Output = Infallible> {
        std::future::poll_fn(|cx| {
            if let Some((_, Call::Streaming { events, .. })) = &mut self.primary_call {
                events.read_ahead(cx);
            }
            Poll::Pending
        })
    }

    /// The next event of any call. Pending while no call is in flight; safe to cancel.
    pub fn next_event(&mut self) -> impl Future<Output = (CallKind, CallEvent)> {
        std::future::poll_fn(|cx| {
            let places = [&mut self.control_call, &mut self.side_send, &mut self.primary_call];
            places.into_iter().map(|place| poll(place, cx)).find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
    }
}

fn poll(place: &mut Option<(CallKind, Call)>, cx: &mut std::task::Context<'_>) -> Poll<(CallKind, CallEvent)> {
    let Some((call_kind, call)) = place else { return Poll::Pending };
    let call_kind = *call_kind;
    let last = loop {
        match call {
            Call::Dialling(answer) => match std::task::ready!(answer.poll_unpin(cx)) {
                Ok(Answered::Stream(events)) => *call = Call::Streaming { events, first: true },
                Ok(Answered::Once(call_event)) => break call_event,
                Err(failure) => break CallEvent::Failure(failure),
            },
            Call::Streaming { events, first } => match std::task::ready!(events.poll_next_unpin(cx)) {
                Some(Ok(event)) => {
                    let extensions = if std::mem::take(first) { events.extensions().to_vec() } else { Vec::new() };
                    return Poll::Ready((
                        call_kind,
                        CallEvent::Event {
                            event,
                            extensions,
                            departures: events.departures(),
                            plain: events.is_plain(),
                        },
                    ));
                }
                Some(Err(failure)) => break CallEvent::Failure(failure),
                None => break CallEvent::Closed,
            },
        }
    };
    *place = None;
    Poll::Ready((call_kind, last))
}
