//! A flow's task: a [`Run`], and the child tasks that it asks for.

mod deadlines;
mod start;

use std::sync::Arc;

use foldhash::HashMap;

use self::deadlines::Freshness;
use super::budget::{self, Budgets};
use super::{BranchEvent, Decisions, Effect, Environment, NEVER};
use crate::a2a::{Error, Message, Part, TaskState, Text};
use crate::config::BUILT_IN;
use crate::flows::{Action, Flow, Run, Step};
use crate::tasks::{Cancel, Change, Draft, Reason, TaskHeader, TaskId, TaskRecord};
use crate::units::{Amount, Timestamp};

pub(crate) struct FlowWork {
    run: Run,
    state: State,
    freshness: Freshness,
    /// The budgets of this run and of those above it.
    budgets: Vec<(TaskId, Amount)>,
    /// How far the task of each branch that this driver has dealt with has got.
    launches: HashMap<usize, Launch>,
}

enum State {
    /// The task is not stored yet, and its caller's budget has to be checked.
    New,
    /// That check is in the commit under way.
    CheckingBudget,
    /// There is more to decide at once.
    Ready,
    /// Nothing is to be done before an input or a timer.
    Idle,
    /// `step` is in the commit under way. If its charges do not fit, `otherwise` is recorded in its place.
    Proposed { step: Step, at: Timestamp, otherwise: Step },
}

enum Launch {
    /// The branch's message. Its task is made once its step is stored.
    Prepared(Vec<Part>),
    /// [`Effect::StartBranch`] has been asked for.
    Started,
}

/// A step from the log, with the task of the branch that it [`reads`](Step::reads).
pub(crate) struct StoredStep {
    pub at: Timestamp,
    pub step: Step,
    pub task: Option<Arc<TaskRecord>>,
}

impl FlowWork {
    /// Begins a new task's run on `request`.
    pub fn begin(draft: &mut Draft, flow: Arc<Flow>, request: &Message, now: Timestamp) -> Box<Self> {
        let mut work = Self::new(draft.record(), flow.clone(), request, State::New, Freshness::current());
        // A `fanOut` has its definition in its first message.
        let flow = (draft.record().header().agent != BUILT_IN).then_some(flow);
        draft.write(Change::taken_by_gateway(), now);
        draft.set_status(TaskState::Working, None, now);
        work.run.record(now, &Step::Began { flow }, None);
        work
    }

    /// Prepares to go on with a stored run, whose steps are then to be [replayed](Self::replay).
    pub fn resume(record: &TaskRecord, flow: Arc<Flow>, request: &Message) -> Box<Self> {
        Self::new(record, flow, request, State::Ready, Freshness::Stale)
    }

    fn new(record: &TaskRecord, flow: Arc<Flow>, request: &Message, state: State, freshness: Freshness) -> Box<Self> {
        let header = record.header();
        let above = header.lineage.iter().flat_map(|lineage| lineage.budgets.iter().copied());
        let budgets = flow.budget.map(|budget| (header.id, budget)).into_iter().chain(above).collect();
        let run = Run::new(header.agent.clone(), flow, request, record.summary().created_at);
        Box::new(Self { run, state, freshness, budgets, launches: HashMap::default() })
    }

    /// The task that has to be read along with the next stored step.
    pub fn task_for(&self, step: &Step) -> Option<TaskId> {
        Some(self.run.child(step.reads()?)?.task)
    }

    /// Takes a stored step again. False if it does not fit, which fails the flow.
    pub fn replay(&mut self, stored: &StoredStep, now: Timestamp) -> bool {
        let fits = self.run.replay(stored.at, &stored.step, stored.task.as_deref());
        if !fits {
            let cause = "its record no longer matches those of its branches".to_owned();
            self.run.record(now, &Step::Halted { reason: Some(Reason::TaskLost), cause }, None);
        }
        fits
    }

    pub(super) fn advance(&mut self, decisions: &mut Decisions, now: Timestamp, environment: &impl Environment) {
        if matches!(self.state, State::New) && self.check_budget(decisions, environment) {
            return self.write_changes(decisions, now);
        }
        self.state = State::Idle;
        self.take_callers_requests(&mut decisions.draft, now);
        self.finish_refresh(now);
        while matches!(self.state, State::Idle)
            && let Some(action) = self.run.next(now)
        {
            match action {
                Action::Open { stage, width } => self.open_stage(decisions, stage, width, now, environment),
                Action::Start { branch } => self.start_branch(decisions, branch, now, environment),
                Action::Record(Step::Expired | Step::TimedOut { .. })
                    if !self.may_apply_timer(decisions, now, environment) =>
                {
                    break;
                }
                Action::Record(step) => self.run.record(now, &step, None),
                Action::Finish => {
                    self.report_votes(decisions);
                    return write_all(&mut decisions.draft, self.run.finish(), now);
                }
            }
        }
        self.write_changes(decisions, now);
        // A later branch of the stage may not fit a budget, in which case the earlier ones are not needed.
        if matches!(self.state, State::Idle) {
            self.update_branches(decisions);
            self.request_refreshes(decisions, now);
        }
    }

    /// A caller's flow is accepted only while something is left of its budget. Says whether that is being checked.
    fn check_budget(&mut self, decisions: &mut Decisions, environment: &impl Environment) -> bool {
        let header = decisions.draft.record().header();
        if header.lineage.is_some() || header.agent == BUILT_IN {
            return false;
        }
        let Some(budgets) = Budgets::of(header, environment.daily_budget(&header.owner.caller)) else { return false };
        decisions.propose(Change::Reserved(Amount::default()), budgets.check_not_used_up());
        self.state = State::CheckingBudget;
        true
    }

    /// Acts on the caller's cancel and follow-ups, which are already in the draft.
    fn take_callers_requests(&mut self, draft: &mut Draft, now: Timestamp) {
        if *draft.record().cancel() != Cancel::No && !self.run.is_decided() {
            self.run.record(now, &Step::Halted { reason: None, cause: String::new() }, None);
        }
        let (turns, pending) = (draft.record().turns().len(), draft.record().pending_turns().len());
        for turn in turns - pending..turns {
            draft.write(self.run.answer(now, turn).map_or_else(Change::Refused, |_| Change::taken_by_gateway()), now);
        }
    }

    fn write_changes(&mut self, decisions: &mut Decisions, now: Timestamp) {
        write_all(&mut decisions.draft, self.run.take_changes(), now);
        self.report_votes(decisions);
    }

    fn report_votes(&mut self, decisions: &mut Decisions) {
        let votes = self.run.take_votes().into_iter().map(|(agent, agreed)| Effect::Vote { agent, agreed });
        decisions.effects.extend(votes);
    }

    pub(super) fn on_proposal_stored(&mut self) {
        if let State::Proposed { step, at, .. } = std::mem::replace(&mut self.state, State::Ready) {
            self.run.record_stored(at, &step);
        }
    }

    pub(super) fn on_proposal_refused(&mut self, record: &TaskRecord, now: Timestamp) -> Result<(), Error> {
        let State::Proposed { step, otherwise, .. } = std::mem::replace(&mut self.state, State::Ready) else {
            return Err(budget::daily_budget_used_up(record.header().id, now));
        };
        if let Step::Started { branch, .. } = step {
            self.launches.remove(&branch);
        }
        self.run.record(now, &otherwise, None);
        Ok(())
    }

    pub(super) fn on_branch_event(
        &mut self,
        decisions: &mut Decisions,
        branch: usize,
        event: BranchEvent,
        now: Timestamp,
        environment: &impl Environment,
    ) {
        let cost = match event {
            BranchEvent::Refreshed => return self.freshness.heard_from(branch),
            BranchEvent::Changed(task) => {
                // The caller may then send that message again, which would otherwise count as a repeat.
                if let Some((turn, error)) = self.run.refused_answer(branch, &task)
                    && task.summary().state.is_interrupted()
                    && decisions.draft.record().turns()[turn].refusal().is_none()
                {
                    decisions.draft.write(Change::RefusedByBranch(turn, error), now);
                }
                while let Some(step) = self.run.observe(branch, &task) {
                    self.run.record(now, &step, Some(&task));
                }
                if !task.summary().state.is_terminal() {
                    return;
                }
                task.summary().usage.cost
            }
            BranchEvent::Lost(reason, cause) => {
                self.run.record(now, &Step::Lost { branch, reason, cause }, None);
                Amount::default()
            }
        };
        self.freshness.heard_from(branch);
        // A task replaces its reservation by its cost, but one that was never made cannot.
        if let Some(child) = self.run.child(branch)
            && child.reserved.is_some_and(|reserved| reserved != cost)
            && let Some(budgets) =
                self.budgets_for(decisions.draft.record().header(), child.task, &child.agent, environment)
        {
            decisions.charge(budgets.set_cost(cost));
        }
    }

    fn budgets_for(
        &self,
        flow: &TaskHeader,
        task: TaskId,
        agent: &Text,
        environment: &impl Environment,
    ) -> Option<Budgets> {
        let caller = &flow.owner.caller;
        Budgets::new(caller, environment.daily_budget(caller), &self.budgets, task, agent)
    }

    pub(super) fn wake_at(&self) -> Timestamp {
        match self.state {
            State::Idle => self.freshness.refreshing_until().or(self.run.wake_at()).unwrap_or(NEVER),
            State::New | State::CheckingBudget | State::Ready | State::Proposed { .. } => Timestamp(0),
        }
    }
}

fn write_all(draft: &mut Draft, changes: Vec<Change>, now: Timestamp) {
    for change in changes {
        draft.write(change, now);
    }
}
