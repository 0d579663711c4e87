//! All that is decided about an open task, as a state machine that does no I/O and is handed the time.
//!
//! ```text
//! command | agent event | webhook answer | branch event | timer  ─▶  Driver  ─▶  entries, charges, effects, next wake-up
//! ```
//!
//! Whoever runs a [`Driver`] repeats four steps: [`advance`](Driver::advance), store the [`commit`](Driver::commit),
//! carry out the [`effects`](Driver::take_effects), and wait for an input or for the time that
//! [`next`](Driver::next) gives. A driver is rebuilt from its task's log, so recovery is no special case.

mod branches;
mod budget;
mod cost;
mod decisions;
mod flow;
mod interface;
mod outbox;
mod remote;
mod reservation;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use self::branches::{BranchAnswer, BranchEvent, BranchStart, DesiredTask};
pub(crate) use self::budget::{Budgets, Estimate, learns_cost};
use self::decisions::Decisions;
pub(crate) use self::flow::{FlowWork, StoredStep};
pub(crate) use self::interface::{AgentState, ChosenAgent, Effect, Environment, Input, Next, PermitNeed};
use self::outbox::Outbox;
pub(crate) use self::outbox::WebhookAnswer;
pub(crate) use self::remote::{RemoteWork, needs_context};
use crate::a2a::Error;
use crate::store::Commit;
use crate::tasks::{
    CallKind, Cancel, Change, Command, CommandId, CommandOutcome, Draft, Entry, PostedCommand, TaskRecord,
};
use crate::units::Timestamp;
use crate::upstream::CallEvent;

/// Stands for "at no time" where a time is needed.
const NEVER: Timestamp = Timestamp(i64::MAX);
/// The stored wake-up time of a task that has something in flight.
const AT_ONCE: Timestamp = Timestamp(0);
/// The same for one whose message has yet to leave. It is recovered after those that are at work.
const AFTER_THOSE_AT_WORK: Timestamp = Timestamp(1);

/// The only writer of one task's log.
pub(crate) struct Driver {
    decisions: Decisions,
    work: Work,
    outbox: Outbox,
    /// The commands to refresh that wait for the agent's answer.
    refreshes: Vec<CommandId>,
}

/// What does the task's work.
pub(crate) enum Work {
    Remote(Box<RemoteWork>),
    Flow(Box<FlowWork>),
    /// The task has ended, and at most its webhooks are owed anything.
    Ended,
}

impl Driver {
    pub fn new(draft: Box<Draft>, work: Work) -> Self {
        Self { decisions: Decisions::new(draft), work, outbox: Outbox::default(), refreshes: Vec::new() }
    }

    /// The task, with what has been decided but not yet committed.
    pub fn record(&self) -> &TaskRecord {
        self.decisions.draft.record()
    }

    /// The conversation with the agent, if the task is at one.
    pub fn remote(&mut self) -> Option<(&mut RemoteWork, &TaskRecord)> {
        match &mut self.work {
            Work::Remote(remote) => Some((remote, self.decisions.draft.record())),
            Work::Flow(_) | Work::Ended => None,
        }
    }

    /// Takes in what a call to the agent brought.
    pub fn on_call_event(&mut self, call_kind: CallKind, call_event: CallEvent, now: Timestamp) {
        if let Work::Remote(remote) = &mut self.work {
            remote.on_call_event(&mut self.decisions.draft, call_kind, call_event, now);
        }
    }

    /// Takes in anything else.
    pub fn on_input(&mut self, input: Input, now: Timestamp, environment: &impl Environment) {
        match (input, &mut self.work) {
            (Input::Command(posted), _) => self.on_command(posted, now, environment),
            (Input::WebhookAnswered { set_at, answer }, _) => {
                self.outbox.on_answer(&mut self.decisions.draft, set_at, answer, now);
            }
            (Input::ContextNamed(id), Work::Remote(remote)) => remote.on_context_named(id),
            (Input::Estimated(estimate), Work::Remote(remote)) => remote.on_estimate(estimate),
            (Input::Branch(branch, event), Work::Flow(flow)) => {
                flow.on_branch_event(&mut self.decisions, branch, event, now, environment);
            }
            // It was asked for by work that has ended since.
            (Input::ContextNamed(_) | Input::Estimated(_) | Input::Branch(..), _) => {}
        }
    }

    /// Carries out a command and records its outcome, unless this is a copy or its sender has stopped waiting.
    fn on_command(&mut self, posted: PostedCommand, now: Timestamp, environment: &impl Environment) {
        let PostedCommand { id, command, seen, expires } = posted;
        let is_outcome = |entry: Arc<Entry>| matches!(entry.change, Change::CommandDone(done, _) if done == id);
        let is_copy = self.refreshes.contains(&id) || self.decisions.entries_after(seen, environment).any(is_outcome);
        if is_copy || now >= expires {
            return;
        }
        let outcome = match command.outcome_without_change(self.record(), environment.max_task_size(), now) {
            Some(outcome) => outcome,
            None if matches!(command, Command::Refresh) => {
                self.refreshes.push(id);
                return self.work.refresh(now);
            }
            None => self.decisions.draft.apply_command(command, now),
        };
        self.decisions.draft.write(Change::CommandDone(id, outcome), now);
    }

    /// Decides all that follows from the inputs so far, and from the time.
    pub fn advance(&mut self, now: Timestamp, environment: &mut impl Environment) {
        match &mut self.work {
            Work::Remote(remote) => remote.advance(&mut self.decisions, now, environment),
            Work::Flow(flow) => flow.advance(&mut self.decisions, now, environment),
            Work::Ended => {}
        }
        if matches!(self.work, Work::Flow(_)) && self.decisions.draft.state().is_terminal() {
            self.work = Work::Ended;
        }
        if !self.refreshes.is_empty() && self.work.is_current(self.decisions.draft.record()) {
            for id in self.refreshes.drain(..) {
                self.decisions.draft.write(Change::CommandDone(id, CommandOutcome::Done), now);
            }
        }
        self.outbox.advance(&mut self.decisions, now, environment);
        self.decisions.write_proposal(now);
    }

    /// What has to be stored before any effect is carried out, if anything.
    pub fn commit(&self, now: Timestamp) -> Option<Commit<'_>> {
        let (entries, record) = (self.decisions.draft.pending(), self.record());
        if entries.is_empty() {
            return None;
        }
        let is_waiting = record.summary().state.is_settled() && *record.cancel() == Cancel::No;
        let wake_at = match self.work {
            _ if !record.summary().open => NEVER,
            Work::Remote(_) if remote::permit_need(record) == Some(PermitNeed::ToSend) => AFTER_THOSE_AT_WORK,
            _ if is_waiting => self.wake_at(now).max(now),
            _ => AT_ONCE,
        };
        Some(Commit { summary: record.summary(), entries, charges: self.decisions.charges(), wake_at, repeat: None })
    }

    /// The commit is on disk. Gives its entries.
    pub fn on_committed(&mut self, now: Timestamp) -> impl Iterator<Item = Arc<Entry>> {
        self.outbox.on_committed(&mut self.decisions, now);
        if self.decisions.accept_proposal() {
            match &mut self.work {
                Work::Remote(remote) => remote.on_proposal_stored(now),
                Work::Flow(flow) => flow.on_proposal_stored(),
                Work::Ended => {}
            }
        }
        self.decisions.committed()
    }

    /// Nothing was stored, because the charge with this index does not fit its limit. The driver is to advance
    /// again. An error is for the caller of a new task, which is not to be made.
    pub fn on_over_budget(&mut self, charge: usize, now: Timestamp) -> Result<(), Error> {
        let charge = self.decisions.withdraw_proposal(charge);
        match &mut self.work {
            Work::Remote(remote) => remote.on_over_budget(&mut self.decisions, &charge, now),
            Work::Flow(flow) => flow.on_proposal_refused(self.decisions.draft.record(), now),
            Work::Ended => Ok(()),
        }
    }

    /// What to do, now that the commit is stored.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.decisions.effects)
    }

    /// How many webhooks are owed an event.
    pub fn pending_webhooks(&self) -> usize {
        self.outbox.pending()
    }

    /// How to go on, once the effects are carried out. `advanced_at` is the time that `advance` was given.
    pub fn next(&self, advanced_at: Timestamp, is_stopping: bool) -> Next {
        let record = self.record();
        if !record.summary().open {
            return Next::LetGo;
        }
        let wake_at = self.wake_at(advanced_at);
        if !is_stopping {
            return Next::Wait(wake_at);
        }
        let needed_until = match &self.work {
            Work::Remote(remote) => remote.needed_until(record),
            Work::Flow(_) | Work::Ended => None,
        };
        match needed_until {
            Some(until) if until > advanced_at => Next::Wait(wake_at.min(until)),
            _ => Next::LetGo,
        }
    }

    fn wake_at(&self, now: Timestamp) -> Timestamp {
        let record = self.record();
        let work = match &self.work {
            Work::Remote(remote) => remote.wake_at(record, now),
            Work::Flow(flow) => flow.wake_at(),
            Work::Ended => NEVER,
        };
        work.min(self.outbox.wake_at())
    }
}

impl Work {
    fn refresh(&mut self, now: Timestamp) {
        match self {
            Self::Remote(remote) => remote.relay.refresh(now),
            Self::Flow(flow) => flow.refresh(),
            Self::Ended => {}
        }
    }

    /// Whether the record shows what the agent, or each branch's, said when it was last asked.
    fn is_current(&self, record: &TaskRecord) -> bool {
        match self {
            _ if record.summary().state.is_terminal() => true,
            Self::Remote(remote) => remote.relay.is_current(record),
            Self::Flow(flow) => flow.is_current(),
            Self::Ended => true,
        }
    }
}
