//! A task's calls to its agent, its permit there, and what the verifier learns from it.

use std::sync::Arc;

use super::remote_ids;
use crate::a2a::{Failure, Request, Text};
use crate::directory::Listing;
use crate::driver::{AgentState, PermitNeed, RemoteWork};
use crate::runtime::limiter::AgentPermit;
use crate::runtime::{Runtime, headers};
use crate::tasks::{Action, CallKind, Reason, Relay, TaskRecord};
use crate::upstream::{CallEvent, Calls};
use crate::verifier::Observer;

pub(super) struct AgentLink {
    pub calls: Calls,
    /// The agent with the settings and the address at which the task began.
    listing: Arc<Listing>,
    /// What the agent was called when this driver began.
    name: Text,
    permit: Option<AgentPermit>,
    /// Gone once the task has ended. A task at an address that the agent has left has none.
    observer: Option<Observer>,
    /// The task began by streaming, so a plain send that works shows the agent's claim false.
    tried_streaming: bool,
    /// This driver has sent a message. A doubt that it only inherited is no fault of the agent's.
    has_sent: bool,
}

impl AgentLink {
    pub fn new(listing: Arc<Listing>, name: Text, permit: Option<AgentPermit>, observer: Option<Observer>) -> Self {
        Self { calls: Calls::default(), listing, name, permit, observer, tried_streaming: false, has_sent: false }
    }

    /// Reads the listing again, for a new card or credential, and says whether the agent can be called.
    pub fn state(&mut self, runtime: &Runtime) -> AgentState {
        if let Some(listing) = runtime.directory().listing_for(&self.listing.name, Some(self.listing.revision)) {
            self.listing = listing;
        }
        let (name, verifier) = (&self.name, runtime.verifier());
        if self.listing.client.is_none() {
            runtime.directory().refresh_soon(&self.listing.name);
            return AgentState::NoCard;
        }
        let may_stream = match &self.observer {
            Some(_) => verifier.may_stream(name),
            None => self.listing.card.as_ref().is_some_and(|card| card.capabilities.streaming),
        };
        let repeatable_since = runtime.directory().repeatable_since(&self.listing);
        AgentState::Callable { may_stream, is_quarantined: verifier.quarantined(name), repeatable_since }
    }

    /// Whether the task may run at the agent. An agent that has left the config has no limit.
    pub fn acquire_permit(&mut self, runtime: &Runtime, need: PermitNeed) -> bool {
        // The agent may go back to work without us, as after an authorisation.
        if self.permit.as_ref().is_none_or(|permit| permit.is_queued() && need == PermitNeed::AtWork) {
            self.permit = runtime.limiter(&self.name).map(|limiter| limiter.readmit(need));
        }
        self.permit.as_ref().is_none_or(|permit| !permit.is_queued())
    }

    pub fn has_claim_to_permit(&self) -> bool {
        self.permit.is_some()
    }

    /// `reason` is why the task ended. A failure at an address that the agent has left does not count against it.
    pub fn release_permit(&mut self, runtime: &Runtime, reason: Option<Reason>) {
        if let Some((permit, reason)) = self.permit.take().zip(reason)
            && (self.has_sent || reason != Reason::OutcomeUnknown)
            && runtime.directory().in_force_for(&self.listing).is_some()
        {
            permit.ended(reason);
        }
    }

    /// The next event of a call, or `None` when the task has left the queue. Safe to cancel.
    pub async fn next_event(&mut self) -> Option<(CallKind, CallEvent)> {
        match &mut self.permit {
            Some(permit) if permit.is_queued() => tokio::select! {
                biased;
                call_event = self.calls.next_event() => Some(call_event),
                () = permit.granted() => None,
            },
            _ => Some(self.calls.next_event().await),
        }
    }

    pub fn act(&mut self, runtime: &Runtime, remote: &mut RemoteWork, record: &TaskRecord, action: Action) {
        let call_kind = match action {
            Action::DropPrimaryCall => return self.calls.drop_primary_call(),
            Action::DropControlCall => return self.calls.drop_control_call(),
            Action::Call(call_kind) => call_kind,
        };
        self.has_sent |= call_kind.is_send();
        if matches!(call_kind, CallKind::Send | CallKind::SendStream) {
            self.observer.iter_mut().for_each(Observer::sent);
        }
        self.tried_streaming |= call_kind == CallKind::SendStream && !record.turns()[0].is_done();

        let turns = record.turns();
        let turn = record.pending_turns().first().unwrap_or(&turns[turns.len() - 1]).turn();
        // A header that the operator has stopped forwarding since the turn was stored stays here.
        let in_force =
            if turn.sealed_headers.is_empty() { None } else { runtime.directory().in_force_for(&self.listing) };
        let forwarded = &in_force.as_ref().unwrap_or(&self.listing).settings.forward_headers;
        let context = headers::context(runtime.key(), record.header(), turn, forwarded);
        let mut request = remote.request(record, call_kind);
        let (client, references) = (self.listing.client.clone(), remote_ids::references(runtime, record, &request));
        let may_be_repeated = call_kind.is_send() && self.listing.repeat_window().is_some();
        self.calls.start(call_kind, context, async move {
            let mut client = client.ok_or_else(|| Failure::not_sent("its card has not been read"))?;
            if may_be_repeated {
                client = client.verbatim().unwrap_or(client);
            }
            if let (Some(lookup), Request::Send(send) | Request::SendStreaming(send)) = (references, &mut request) {
                send.message.reference_task_ids = lookup.await?;
            }
            Ok((client, request))
        });
    }

    /// Shows the breaker and the verifier what a call brought, before the relay takes it in.
    pub fn observe(&mut self, relay: &Relay, call_kind: CallKind, call_event: &CallEvent) {
        let is_answer = matches!(call_event, CallEvent::Event { .. } | CallEvent::Failure(Failure::Refused(_)));
        if is_answer
            && relay.is_sending()
            && let Some(permit) = &self.permit
        {
            permit.answered();
        }
        // The verifier compares a stream with a read of its own, which a poll would void.
        let Some(observer) = self.observer.as_mut().filter(|_| !relay.is_closing_read(call_kind)) else { return };
        match call_event {
            CallEvent::Event { event, departures, plain, .. } => {
                observer.departed(*departures);
                if std::mem::take(&mut self.tried_streaming) && *plain && !call_kind.is_control() {
                    observer.streaming_refused();
                }
                observer.event(call_kind, event);
            }
            CallEvent::Failure(failure) => observer.failure(call_kind, failure),
            CallEvent::Listed(_) | CallEvent::Closed => {}
        }
    }

    /// Tells the verifier what the task has shown of the agent's departures and habits, and of its end.
    pub fn report_to_verifier(&mut self, relay: &mut Relay, record: &TaskRecord) {
        let Some(observer) = &mut self.observer else { return };
        observer.departed(relay.departures());
        relay.take_observations().into_iter().for_each(|observation| observer.learn(observation));
        if let Some(observer) = self.observer.take_if(|_| record.summary().state.is_terminal()) {
            let rest = if relay.is_done(record) { self.calls.take_stream() } else { None };
            observer.finish(record.summary(), rest);
        }
    }
}
