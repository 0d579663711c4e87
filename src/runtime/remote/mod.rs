//! Drives a task at a remote agent: runs a [`Relay`], and makes the calls that it asks for.

mod names;
mod output_filter;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use self::names::Context;
use super::budget::CostMeter;
use super::headers;
use super::journal::{Halt, Journal};
use super::limiter::AgentPermit;
use crate::a2a::{Failure, Request};
use crate::config;
use crate::directory::Listing;
use crate::tasks::{
    Action, CallKind, Change, Clearance, Delivery, Draft, Experience, Mode, Policy, Reason, Relay, Usage,
};
use crate::units::Timestamp;
use crate::upstream::{CallEvent, Calls};
use crate::verifier::Observer;

/// How many events that are already there may share one commit.
const BATCH: usize = 512;
/// How often a task looks whether the one that opened its context has been named.
const CONTEXT_PAUSE: Duration = Duration::from_millis(100);

/// Returns once the task has ended and nothing is owed to its agent.
pub(super) async fn drive(journal: &mut Journal, agent_permit: Option<AgentPermit>) -> Result<(), Halt> {
    let Some(listing) = journal.runtime().directory().agent(&journal.record().header().agent) else {
        let now = Timestamp::now();
        journal.draft.end(Reason::AgentUnavailable, "The agent is no longer in the gateway's config.", now);
        journal.draft.write(Change::LateOutcome(None), now);
        return journal.commit().await;
    };
    Driver::new(journal, listing, agent_permit).run(journal).await
}

struct Driver {
    listing: Arc<Listing>,
    relay: Relay,
    calls: Calls,
    agent_permit: Option<AgentPermit>,
    context: Context,
    /// Gone once the task has ended.
    observer: Option<Observer>,
    meter: CostMeter,
    /// The task began by streaming, so a plain send that works shows the agent's claim false.
    tried_streaming: bool,
}

impl Driver {
    fn new(journal: &mut Journal, listing: Arc<Listing>, agent_permit: Option<AgentPermit>) -> Self {
        let (runtime, record, settings) = (journal.runtime(), journal.record(), &listing.settings);
        let first = &record.turns()[0];
        let observer = runtime.verifier().observe(&listing, record.summary().id, &first.turn().request);
        let unsent = first.delivery == Delivery::Queued && !record.summary().state.is_terminal();
        let agent_permit =
            agent_permit.or_else(|| Some(runtime.limiter(&listing.name).filter(|_| unsent)?.enqueue(None)));
        let context = Context::of(record);
        let policy = Policy {
            mode: match settings.mode {
                config::Mode::Blocking => Mode::Blocking,
                config::Mode::Poll => Mode::Poll,
                config::Mode::Auto => Mode::Stream,
            },
            start_timeout: settings.start_timeout,
            deadline: settings.deadline,
            input_timeout: settings.input_timeout,
            idempotent: settings.idempotent,
            repeat_window: None,
            max_size: runtime.config().limits.task,
            hides_ids: true,
        };
        let output_filter = output_filter::of(settings, observer.contract());
        let experience = Experience { habits: observer.habits(), sampled: observer.is_sampled() };
        let observer = Some(observer).filter(|_| !record.summary().state.is_terminal());
        let relay = Relay::new(&mut journal.draft, policy, experience, output_filter, Timestamp::now());
        Self {
            listing,
            relay,
            calls: Calls::default(),
            agent_permit,
            context,
            observer,
            meter: CostMeter::default(),
            tried_streaming: false,
        }
    }

    async fn run(&mut self, journal: &mut Journal) -> Result<(), Halt> {
        let mut actions = Vec::new();
        loop {
            if self.context == Context::Unknown {
                self.context = Box::pin(names::context(journal.runtime(), journal.record().header())).await;
            }
            let now = Timestamp::now();
            let clearance = self.clearance(journal, now);
            while let Some(action) = self.relay.advance(&mut journal.draft, now, &clearance) {
                actions.push(action);
            }
            self.report_behaviour();
            self.release_and_record_usage(&mut journal.draft, now);
            self.meter.update_budgets(journal.runtime(), journal.record().summary()).await;
            tokio::select! {
                biased;
                committed = journal.commit() => committed?,
                never = self.calls.read_ahead() => match never {},
            }
            if self.relay.is_done(journal.record()) {
                return Ok(());
            }
            actions.drain(..).for_each(|action| self.act(journal, action));

            let mut wake_at = self.relay.wake_at(journal.record(), now);
            match self.relay.needed_until(journal.record()).filter(|until| *until > now) {
                Some(until) if journal.runtime().is_stopping() => wake_at = wake_at.min(until),
                Some(_) => {}
                None => journal.ensure_running()?,
            }
            let mut pause = wake_at.since(now);
            if self.context == Context::Unknown {
                pause = pause.min(CONTEXT_PAUSE);
            }
            let queued = self.agent_permit.as_mut().filter(|agent_permit| agent_permit.is_queued());
            tokio::select! {
                biased;
                commands = journal.commands() => commands?,
                call_event = self.calls.next() => self.on_call_events(&mut journal.draft, call_event),
                Some(()) = futures_util::future::OptionFuture::from(queued.map(AgentPermit::acquire)) => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Whether a message may leave, by what is known of the agent now.
    fn clearance(&mut self, journal: &mut Journal, now: Timestamp) -> Clearance {
        let runtime = journal.runtime();
        if journal.record().pending_turns().is_empty() && !self.relay.wants_agent(journal.record(), now) {
            return Clearance::Wait;
        }
        if let Some(listing) = runtime.directory().agent(&self.listing.name) {
            self.listing = listing;
        }
        if self.listing.client.is_none() {
            runtime.directory().refresh_soon(&self.listing.name);
            return Clearance::Blocked("its card has not been read".into());
        }
        self.relay.allow_streams(runtime.verifier().may_stream(&self.listing.name));
        if runtime.is_stopping()
            || self.context == Context::Unknown
            || self.agent_permit.as_ref().is_some_and(AgentPermit::is_queued)
        {
            return Clearance::Wait;
        }
        if journal.record().turns()[0].delivery == Delivery::Queued
            && runtime.verifier().quarantined(&self.listing.name)
        {
            journal.draft.end(Reason::AgentUnavailable, "The agent was quarantined before the task could start.", now);
        }
        Clearance::Go
    }

    fn act(&mut self, journal: &Journal, action: Action) {
        match action {
            Action::DropPrimaryCall => self.calls.drop_primary_call(),
            Action::DropControlCall => self.calls.drop_control_call(),
            Action::Call(call_kind) => {
                if let (CallKind::Send | CallKind::SendStream, Some(observer)) = (call_kind, &mut self.observer) {
                    observer.sent();
                }
                self.tried_streaming |= call_kind == CallKind::SendStream && !journal.record().turns()[0].is_done();
                self.call(journal, call_kind);
            }
        }
    }

    fn call(&mut self, journal: &Journal, call_kind: CallKind) {
        let (runtime, record) = (journal.runtime(), journal.record());
        let turns = record.turns();
        let turn = record.pending_turns().first().unwrap_or(&turns[turns.len() - 1]).turn();
        let context = headers::context(runtime.key(), record.header(), turn, &self.listing.settings.forward_headers);
        let mut request = self.relay.request(record, call_kind, &self.context.id());
        let (client, references) = (self.listing.client.clone(), names::references(runtime, record, &request));
        self.calls.start(call_kind, context, async move {
            let client = client.ok_or_else(|| Failure::not_sent("its card has not been read"))?;
            if let (Some(lookup), Request::Send(send) | Request::SendStreaming(send)) = (references, &mut request) {
                send.message.reference_task_ids = lookup.await?;
            }
            Ok((client, request))
        });
    }

    /// Takes in one event of a call, and whatever else has already arrived.
    fn on_call_events(&mut self, draft: &mut Draft, first: (CallKind, CallEvent)) {
        let now = Timestamp::now();
        self.on_call_event(draft, first, now);
        for _ in 1..BATCH {
            if draft.state().is_terminal() {
                break;
            }
            let Some(next) = self.calls.next().now_or_never() else { break };
            self.on_call_event(draft, next, now);
        }
    }

    fn on_call_event(&mut self, draft: &mut Draft, (call_kind, call_event): (CallKind, CallEvent), now: Timestamp) {
        let answered = matches!(call_event, CallEvent::Event { .. } | CallEvent::Failure(Failure::Refused(_)));
        if let Some(agent_permit) = self.agent_permit.as_ref().filter(|_| answered && self.relay.is_sending()) {
            agent_permit.answered();
        }
        // The verifier compares a stream with a read of its own, which a poll would void.
        let observer = self.observer.as_mut().filter(|_| !self.relay.is_closing_read(call_kind));
        match (&call_event, observer) {
            (CallEvent::Event { event, departures, plain, .. }, observer) => {
                let refused_to_stream = std::mem::take(&mut self.tried_streaming) && *plain && !call_kind.is_control();
                if let Some(observer) = observer {
                    observer.departed(*departures);
                    if refused_to_stream {
                        observer.streaming_refused();
                    }
                    observer.event(call_kind, event);
                }
                if let Some(path) = &self.listing.settings.usage_path {
                    self.meter.see(path, event);
                }
            }
            (CallEvent::Failure(failure), Some(observer)) => observer.failure(call_kind, failure),
            (CallEvent::Failure(_) | CallEvent::Listed(_) | CallEvent::Closed, _) => {}
        }
        call_event.pass_to(&mut self.relay, draft, call_kind, now);
    }

    /// Tells the verifier what the task has shown of the agent's departures and habits.
    fn report_behaviour(&mut self) {
        if let Some(observer) = &mut self.observer {
            observer.departed(self.relay.departures());
            self.relay.take_observations().into_iter().for_each(|observation| observer.learn(observation));
        }
    }

    /// Releases the permit of a task that has ended or asks a question, and records an ended task's usage.
    fn release_and_record_usage(&mut self, draft: &mut Draft, now: Timestamp) {
        let summary = draft.record().summary();
        if let Some(agent_permit) = self.agent_permit.take_if(|_| summary.state.is_settled()) {
            agent_permit.release(summary.reason);
        }
        let mut usage = Usage { cost: summary.usage.cost, ..self.relay.viewed() };
        if let Some(observer) = self.observer.take_if(|_| summary.state.is_terminal()) {
            let rest = if self.relay.is_done(draft.record()) { self.calls.take_stream() } else { None };
            observer.finish(summary, rest);
            usage.cost = self.meter.cost(&self.listing.settings, draft.record());
        }
        if usage != summary.usage && summary.state.is_settled() {
            draft.write(Change::Usage(usage), now);
        }
    }
}
