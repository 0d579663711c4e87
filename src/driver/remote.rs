//! A task at a remote agent: a [`Relay`], what its messages have to wait for, and what it costs.

use std::sync::Arc;

use super::budget::{self, Budgets, Estimate};
use super::reservation::Reservation;
use super::{AgentState, Decisions, Effect, Environment, NEVER, PermitNeed, cost};
use crate::a2a::{Error, Request, Text};
use crate::config::Agent;
use crate::store::Charge;
use crate::tasks::{CallKind, Change, Delivery, Draft, Reason, Relay, SendPermission, TaskRecord, Usage};
use crate::units::{Amount, Timestamp};
use crate::upstream::CallEvent;

pub(crate) struct RemoteWork {
    pub relay: Relay,
    /// The settings with which the task began.
    agent: Arc<Agent>,
    context: Context,
    /// Gone once it is stored, or if none is needed.
    reservation: Option<Box<Reservation>>,
    bill: Bill,
    /// Set when a reservation has just been stored, for which the first message was waiting.
    wake_at: Timestamp,
}

/// What the agent calls the context of the first message.
enum Context {
    Unknown,
    LookingUp,
    /// Empty lets the agent open one.
    Known(Text),
}

/// How far the task's cost is accounted for.
enum Bill {
    Open {
        /// The agent's latest report, which may not be in the log yet.
        reported: Option<Amount>,
        /// The last report that raised the estimate for later tasks.
        learned: Option<Amount>,
    },
    /// The task has ended, and its cost is in the log and in its budgets.
    Closed,
}

/// Whether a task's first message needs the name that the agent gave its context for an earlier task.
pub(crate) fn needs_context(record: &TaskRecord) -> bool {
    !record.header().opens_context && !record.turns()[0].is_done() && record.named_context().is_none()
}

impl RemoteWork {
    /// `context` and `estimate` are given where they have just been read, which saves a commit.
    pub fn new(
        record: &TaskRecord,
        relay: Relay,
        agent: Arc<Agent>,
        budgets: Option<Budgets>,
        context: Option<Text>,
        estimate: Option<Estimate>,
    ) -> Self {
        let context = match context {
            None if needs_context(record) => Context::Unknown,
            known => Context::Known(known.or_else(|| record.named_context().cloned()).unwrap_or_default()),
        };
        let reservation = Reservation::needed_by(record, &agent, budgets, estimate);
        // The relay may have ended the task just now, which is billed like any other end.
        let bill = Bill::Open { reported: record.reported_cost(), learned: None };
        Self { relay, agent, context, reservation, bill, wake_at: NEVER }
    }

    /// For a task whose end was stored before this driver began.
    pub fn already_billed(self) -> Self {
        Self { bill: Bill::Closed, ..self }
    }

    /// The request for a call that an effect asked for.
    pub fn request(&mut self, record: &TaskRecord, call_kind: CallKind) -> Request {
        match &self.context {
            Context::Known(id) => self.relay.request(record, call_kind, id),
            Context::Unknown | Context::LookingUp => self.relay.request(record, call_kind, &Text::default()),
        }
    }

    pub(super) fn on_call_event(
        &mut self,
        draft: &mut Draft,
        call_kind: CallKind,
        call_event: CallEvent,
        now: Timestamp,
    ) {
        if let (Some(path), CallEvent::Event { event, .. }) = (&self.agent.usage_path, &call_event)
            && let Bill::Open { reported, .. } = &mut self.bill
        {
            *reported = cost::reported_in(event, path).or(*reported);
        }
        call_event.pass_to(&mut self.relay, draft, call_kind, now);
    }

    pub(super) fn on_context_named(&mut self, id: Text) {
        self.context = Context::Known(id);
    }

    pub(super) fn on_estimate(&mut self, estimate: Estimate) {
        if let Some(reservation) = &mut self.reservation {
            reservation.on_estimate(estimate);
        }
    }

    pub(super) fn on_proposal_stored(&mut self, now: Timestamp) {
        if let Some(reservation) = self.reservation.take_if(|reservation| reservation.on_stored())
            && !reservation.allows_sending()
        {
            self.wake_at = now;
        }
    }

    pub(super) fn on_over_budget(
        &mut self,
        decisions: &mut Decisions,
        charge: &Charge,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.reservation.as_mut().map_or(Ok(()), |reservation| reservation.on_refused(decisions, charge, now))
    }

    pub(super) fn advance(&mut self, decisions: &mut Decisions, now: Timestamp, environment: &mut impl Environment) {
        self.wake_at = NEVER;
        self.name_context(decisions, now);
        if self.reservation.is_some() {
            // A task that is cancelled or runs out of time while it waits must reserve nothing.
            self.run_relay(decisions, now, &SendPermission::Wait);
            self.reservation.take_if(|_| decisions.draft.state().is_terminal());
        }
        let has_context = self.has_context();
        if let Some(reservation) = &mut self.reservation {
            reservation.advance(decisions, has_context, now);
        }
        let permission = self.send_permission(&mut decisions.draft, now, environment);
        self.run_relay(decisions, now, &permission);
        if decisions.draft.state().is_terminal() {
            decisions.drop_proposal();
            self.reservation = None;
        }
        self.update_permit(decisions, environment);
        self.update_bill(decisions, now, environment);
    }

    /// Has the context's name looked up, and records it before the first message leaves.
    fn name_context(&mut self, decisions: &mut Decisions, now: Timestamp) {
        let record = decisions.draft.record();
        match &self.context {
            Context::Unknown => {
                decisions.effects.push(Effect::LookUpContext);
                self.context = Context::LookingUp;
            }
            Context::Known(id) if needs_context(record) && record.turns()[0].delivery == Delivery::Queued => {
                decisions.draft.write(Change::ContextNamed(id.clone()), now);
            }
            Context::Known(_) | Context::LookingUp => {}
        }
    }

    /// If not, the task waits for the one that opened its context, and must hold nothing that that one needs.
    fn has_context(&self) -> bool {
        matches!(self.context, Context::Known(_))
    }

    fn run_relay(&mut self, decisions: &mut Decisions, now: Timestamp, permission: &SendPermission) {
        while let Some(action) = self.relay.advance(&mut decisions.draft, now, permission) {
            decisions.effects.push(Effect::Agent(action));
        }
    }

    /// Whether a message may leave, by what is known of the agent now.
    fn send_permission(
        &mut self,
        draft: &mut Draft,
        now: Timestamp,
        environment: &mut impl Environment,
    ) -> SendPermission {
        let record = draft.record();
        if record.pending_turns().is_empty() && !self.relay.wants_agent(record, now) {
            return SendPermission::Wait;
        }
        let AgentState::Callable { may_stream, is_quarantined, repeatable_since } = environment.agent_state() else {
            return SendPermission::Blocked("its card has not been read".into());
        };
        self.relay.allow_streams(may_stream);
        self.relay.allow_repeats(repeatable_since.unwrap_or(NEVER));
        let may_send = !environment.is_stopping()
            && self.has_context()
            && self.reservation.as_ref().is_none_or(|reservation| reservation.allows_sending())
            && permit_need(record).is_none_or(|need| environment.acquire_permit(need));
        if !may_send {
            return SendPermission::Wait;
        }
        if is_quarantined && record.turns()[0].delivery == Delivery::Queued {
            draft.end(Reason::AgentUnavailable, "The agent was quarantined before the task could start.", now);
        }
        SendPermission::Go
    }

    /// A task counts against `concurrency` while its agent works on it, and not while it waits for anyone else.
    fn update_permit(&self, decisions: &mut Decisions, environment: &mut impl Environment) {
        let record = decisions.draft.record();
        let waits_for_budget = self.reservation.as_ref().is_some_and(|reservation| reservation.is_waiting());
        match permit_need(record) {
            Some(need) if need == PermitNeed::AtWork || self.has_context() && !waits_for_budget => {
                environment.acquire_permit(need);
            }
            _ if environment.has_claim_to_permit() => {
                decisions.effects.push(Effect::ReleasePermit(record.summary().reason));
            }
            _ => {}
        }
    }

    /// Records what the agent has reported, and charges it to the task's budgets.
    fn update_bill(&mut self, decisions: &mut Decisions, now: Timestamp, environment: &impl Environment) {
        let Bill::Open { reported, learned } = &mut self.bill else { return };
        let record = decisions.draft.record();
        let (summary, reported) = (record.summary(), *reported);
        let (state, is_new_report) = (summary.state, reported != record.reported_cost());
        if !state.is_settled() && !is_new_report {
            return;
        }
        let unreported = match record.reserved() {
            _ if summary.undelivered => Amount::default(),
            // The gateway ended the task before the agent could report, so the estimate is all that is known.
            Some(estimate) if summary.reason.is_some() && estimate > budget::LEAST => estimate,
            _ => self.agent.cost,
        };
        let cost = if state.is_terminal() { reported.unwrap_or(unreported) } else { summary.usage.cost };
        let usage = Usage { cost, ..self.relay.viewed() };
        let is_new_usage = state.is_settled() && usage != summary.usage;

        let may_cost = self.agent.cost != Amount::default() || self.agent.usage_path.is_some();
        let header = record.header();
        if may_cost && let Some(budgets) = Budgets::of(header, environment.daily_budget(&header.owner.caller)) {
            let held = record.reserved().unwrap_or(self.agent.cost);
            let mut charges = Vec::new();
            if state.is_terminal() {
                charges.extend(budgets.set_cost(cost));
            } else if let Some(reported) = reported.filter(|reported| is_new_report && *reported > held) {
                charges.extend(budgets.set_cost(reported));
            }
            // Before the task ends or asks back, its cost may only have begun to add up.
            if budget::learns_cost(&self.agent) && state.is_settled() {
                match reported {
                    // The trial stays taken, so that a task which read its estimate before this commit reads it again.
                    Some(cost) if learned.replace(cost) != Some(cost) => charges.push(budgets.raise_highest_cost(cost)),
                    None if state.is_terminal() => charges.push(budgets.end_trial()),
                    _ => {}
                }
            }
            decisions.charge(charges);
        }

        if let (true, Some(cost)) = (is_new_report, reported) {
            decisions.draft.write(Change::CostReported(cost), now);
        }
        if is_new_usage {
            decisions.draft.write(Change::Usage(usage), now);
        }
        if state.is_terminal() {
            self.bill = Bill::Closed;
        }
    }

    pub(super) fn wake_at(&self, record: &TaskRecord, now: Timestamp) -> Timestamp {
        if self.relay.is_done(record) {
            return NEVER;
        }
        let reservation = self.reservation.as_ref().map_or(NEVER, |reservation| reservation.wake_at());
        self.relay.wake_at(record, now).min(reservation).min(self.wake_at)
    }

    /// Until when a stop could lose work.
    pub(super) fn needed_until(&self, record: &TaskRecord) -> Option<Timestamp> {
        if self.relay.is_done(record) { None } else { self.relay.needed_until(record) }
    }
}

/// Why the task needs a permit, unless it has ended or waits for its caller.
pub(super) fn permit_need(record: &TaskRecord) -> Option<PermitNeed> {
    let (state, next_turn) = (record.summary().state, record.pending_turns().first());
    if state.is_terminal() || state.is_interrupted() && next_turn.is_none() {
        return None;
    }
    let is_queued = next_turn.is_some_and(|turn| turn.delivery == Delivery::Queued);
    let agent_is_idle = !record.turns()[0].is_done() || state.is_interrupted() || record.question().is_some();
    Some(if is_queued && agent_is_idle { PermitNeed::ToSend } else { PermitNeed::AtWork })
}
