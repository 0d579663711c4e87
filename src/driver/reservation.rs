//! Reserves the cost of a task at a remote agent before its first message leaves.
//!
//! An agent's `cost` is reserved as it is. For one that has only `usage_path`, a task reserves the highest cost
//! reported so far; until there is one, a budget pays for one trial task at a time, and the others wait.

use std::time::Duration;

use super::budget::{self, Budgets, Estimate, LEAST};
use super::{Decisions, Effect, NEVER};
use crate::a2a::Error;
use crate::config::Agent;
use crate::store::Charge;
use crate::tasks::{Change, Delivery, Reason, TaskRecord};
use crate::units::{Amount, Backoff, Timestamp};

/// The pauses of a waiting task between estimates.
const WAIT: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_millis(500) };

/// A reservation that is not stored yet.
pub(super) struct Reservation {
    budgets: Budgets,
    state: State,
    /// How often the task has waited.
    waits: u32,
}

#[derive(Clone, Copy)]
enum State {
    /// The agent's `cost` is to be reserved.
    Fixed(Amount),
    /// An estimate is to be read at this time.
    EstimateDue(Timestamp),
    Estimating,
    Estimated(Estimate),
    /// The reservation is in the commit under way.
    Proposed,
    /// The same, and the task is not made if it does not fit. So its message may be in that commit too.
    ProposedForCaller,
    /// It is only being checked that a budget is not used up, after which the task waits.
    Checking,
}

impl Reservation {
    /// The reservation that a task has yet to make, if any. `estimate` is given if one has just been read.
    pub fn needed_by(
        record: &TaskRecord,
        agent: &Agent,
        budgets: Option<Budgets>,
        estimate: Option<Estimate>,
    ) -> Option<Box<Self>> {
        let budgets = budgets?;
        if record.reserved().is_some() || record.turns()[0].delivery != Delivery::Queued {
            return None;
        }
        let state = if budget::learns_cost(agent) {
            estimate.map_or(State::EstimateDue(Timestamp(0)), State::Estimated)
        } else if agent.cost != Amount::default() && record.header().lineage.is_none() {
            State::Fixed(agent.cost)
        } else {
            // The task is free, or its flow has reserved its cost.
            return None;
        };
        Some(Box::new(Self { budgets, state, waits: 0 }))
    }

    /// `could_send` is false while the task waits for another, which may have to be the trial.
    pub fn advance(&mut self, decisions: &mut Decisions, could_send: bool, now: Timestamp) {
        if !could_send && matches!(self.state, State::Estimated(Estimate::TrialIsFree)) {
            self.state = State::Estimated(Estimate::Wait);
        }
        let caller_waits = is_callers_new_task(decisions);
        let proposed = if caller_waits { State::ProposedForCaller } else { State::Proposed };
        let (amount, charges, next) = match self.state {
            State::Fixed(cost) => (cost, self.budgets.reserve(cost), proposed),
            State::Estimated(Estimate::Highest(cost)) => (cost, self.budgets.reserve_estimate(cost), proposed),
            State::Estimated(Estimate::TrialIsFree) => {
                let mut charges = self.budgets.reserve(LEAST);
                charges.push(self.budgets.begin_trial());
                (LEAST, charges, State::Proposed)
            }
            State::Estimated(Estimate::Wait) if caller_waits => {
                let note = Change::Note("Waiting for another task to show what the agent costs".into());
                decisions.propose(note, self.budgets.check_not_used_up());
                self.state = State::Checking;
                return;
            }
            State::Estimated(Estimate::Wait) => return self.wait(now),
            State::EstimateDue(at) if at <= now => {
                decisions.effects.push(Effect::Estimate(Box::new(self.budgets.clone())));
                self.state = State::Estimating;
                return;
            }
            State::EstimateDue(_) | State::Estimating => return,
            State::Proposed | State::ProposedForCaller | State::Checking => return,
        };
        decisions.propose(Change::Reserved(amount), charges);
        self.state = next;
    }

    /// Whether the first message may be recorded as sent.
    pub fn allows_sending(&self) -> bool {
        matches!(self.state, State::ProposedForCaller)
    }

    /// Whether the task waits for another, which may need its permit at the agent.
    pub fn is_waiting(&self) -> bool {
        self.waits > 0 || matches!(self.state, State::Checking)
    }

    pub fn wake_at(&self) -> Timestamp {
        match self.state {
            State::EstimateDue(at) => at,
            _ => NEVER,
        }
    }

    pub fn on_estimate(&mut self, estimate: Estimate) {
        self.state = State::Estimated(estimate);
    }

    /// The proposal is stored. Says whether that was the reservation.
    pub fn on_stored(&mut self) -> bool {
        let was_check = matches!(self.state, State::Checking);
        if was_check {
            self.state = State::EstimateDue(Timestamp(0));
        }
        !was_check
    }

    /// `charge` did not fit. An error is for the caller of a new task.
    pub fn on_refused(&mut self, decisions: &mut Decisions, charge: &Charge, now: Timestamp) -> Result<(), Error> {
        if *charge == self.budgets.begin_trial() {
            self.wait(now);
        } else if is_callers_new_task(decisions) {
            return Err(budget::daily_budget_used_up(decisions.draft.record().header().id, now));
        } else {
            decisions.draft.end(Reason::OverBudget, "Too little is left of a budget.", now);
        }
        Ok(())
    }

    fn wait(&mut self, now: Timestamp) {
        self.state = State::EstimateDue(now + WAIT.pause(self.waits));
        self.waits += 1;
    }
}

/// Whether a caller is waiting to hear if the task is accepted.
fn is_callers_new_task(decisions: &Decisions) -> bool {
    decisions.is_new_task() && decisions.draft.record().header().lineage.is_none()
}
