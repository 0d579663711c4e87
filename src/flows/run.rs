//! One run of a flow: steps in, and out what to do next.
//!
//! A [`Run`] is the fold of its [`Step`]s, so recovery is the same code as running.

mod apply;
mod report;
mod result;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::branch_state::{BranchState, Clock, Phase};
use super::input::Input;
use super::reduce::{Failure, Reduced, Tally};
use super::spec::{Branch, Flow, Stage};
use super::stage_ref::StageRef;
use super::step::{Child, Step};
use crate::a2a::{Error, ErrorKind, Message, Part, Text};
use crate::tasks::{Reason, TaskRecord};
use crate::units::{Span, Timestamp};

const DEFAULT_DEADLINE: Span = Span::secs(3600);

/// The state of a flow's task.
pub struct Run {
    name: Text,
    flow: Arc<Flow>,
    clock: Clock,
    input: Input,
    /// The branches of every stage so far.
    branches: Vec<BranchState>,
    stage_state: StageState,
    /// The working branches that have a timeout, soonest first.
    timers: BTreeSet<(Timestamp, usize)>,
    /// The asking branches, in the order in which they asked.
    questions: VecDeque<usize>,
    /// The branches whose question was withdrawn since the caller's last message. The caller's next may be meant for
    /// one.
    withdrawn: BTreeSet<usize>,
    /// How many branches are working or asking, and how many are dropped but not yet ended.
    live: usize,
    dropping: usize,
    /// The branches whose task may not yet be in its [`DesiredState`].
    touched: BTreeSet<usize>,
    votes: Vec<(Text, bool)>,
    outcome: Option<Outcome>,
    report: report::Report,
}

/// The stage under way.
#[derive(Default)]
struct StageState {
    stage: usize,
    /// The stage's first branch, and the first that is still pending.
    base: usize,
    next: usize,
    opened: bool,
    expired: bool,
    tally: Tally,
    /// The size of what its branches have given.
    held: usize,
}

enum Outcome {
    Completed(Reduced, Vec<Part>),
    Failed(Failure),
    Canceled,
}

/// What the driver has to do next.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Count this many more descendants, then record `Opened`, or `Halted`.
    Open { stage: usize, width: usize },
    /// Choose the agent and reserve its cost, then record `Started`, or `Refused`.
    Start { branch: usize },
    /// Record this step.
    Record(Step),
    /// Every branch has ended: commit [`Run::finish`].
    Finish,
}

/// What the run wants of a branch's task. Applying one twice is harmless.
#[derive(Debug, PartialEq)]
pub enum DesiredState {
    /// It should exist.
    Exists,
    /// The task should have `turns` turns, the last being the flow's turn with the index `turn`.
    HasTurns { turn: usize, turns: usize },
    /// It should end, if it exists.
    Ended(Reason),
}

impl Run {
    /// A run on `request` of the flow called `name`, whose clock starts at `began`.
    pub fn new(name: Text, flow: Arc<Flow>, request: &Message, began: Timestamp) -> Self {
        let mut run = Self {
            clock: Clock::Running { due: began + *flow.deadline.unwrap_or(DEFAULT_DEADLINE) },
            name,
            flow,
            input: Input::default(),
            branches: Vec::new(),
            stage_state: StageState::default(),
            timers: BTreeSet::new(),
            questions: VecDeque::new(),
            withdrawn: BTreeSet::new(),
            live: 0,
            dropping: 0,
            touched: BTreeSet::new(),
            votes: Vec::new(),
            outcome: None,
            report: report::Report::default(),
        };
        match Input::first(request) {
            Ok(input) => run.plan(0, input),
            Err(failure) => run.outcome = Some(Outcome::Failed(failure)),
        }
        run
    }

    /// What to do now; `None` to wait for a branch, the caller or [`wake_at`](Self::wake_at).
    pub fn next(&self, now: Timestamp) -> Option<Action> {
        let StageState { stage, base, next, opened, .. } = self.stage_state;
        if self.outcome.is_some() {
            return (self.dropping == 0).then_some(Action::Finish);
        }
        if self.clock.due().is_some_and(|due| due <= now) {
            return Some(Action::Record(Step::Expired));
        }
        if let Some(&(_, branch)) = self.timers.first().filter(|(due, _)| *due <= now) {
            return Some(Action::Record(Step::TimedOut { branch }));
        }
        if !opened {
            return Some(Action::Open { stage, width: self.branches.len() - base });
        }
        if self.failover_is_in_doubt() {
            let cause = "a branch may have done its work, so the next one was not asked".to_owned();
            return Some(Action::Record(Step::Halted { reason: Some(Reason::OutcomeUnknown), cause }));
        }
        let room = self.stage().max_parallel.is_none_or(|most| self.live < most.get());
        (room && next < self.branches.len()).then_some(Action::Start { branch: next })
    }

    /// When time alone will give [`next`](Self::next) something to do.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let deadline = self.clock.due().filter(|_| self.outcome.is_none());
        deadline.into_iter().chain(self.timers.first().map(|&(due, _)| due)).min()
    }

    /// Takes a new step, and queues its entries for [`take_changes`](Self::take_changes).
    /// `task` is the branch's task, for `Asked` and `Ended`.
    pub fn record(&mut self, now: Timestamp, step: &Step, task: Option<&TaskRecord>) {
        self.queue_step(step);
        self.apply(now, step, task);
        self.report_progress(step);
    }

    /// Takes a new step whose own entry is already stored.
    pub fn record_stored(&mut self, at: Timestamp, step: &Step) {
        self.apply(at, step, None);
        self.report_progress(step);
    }

    /// Takes a stored step again. False, with nothing changed, if it does not fit the run,
    /// as when the task of a branch that completed is missing from the store.
    pub fn replay(&mut self, at: Timestamp, step: &Step, task: Option<&TaskRecord>) -> bool {
        let fits = self.fits(step, task);
        if fits {
            self.apply(at, step, task);
            self.votes.clear();
            self.report.shown = self.question();
        }
        fits
    }

    /// The step, if any, that the present state of a branch's task amounts to.
    pub fn observe(&self, branch: usize, task: &TaskRecord) -> Option<Step> {
        let (branch_state, summary, turns) = (self.branches.get(branch)?, task.summary(), task.turns().len());
        // Until the task has processed the last answer, it may still show the old question.
        let has_processed_answer = turns >= branch_state.turns && task.pending_turns().is_empty();
        let question = task.status_message().map(|message| message.message_id.clone()).unwrap_or_default();
        match branch_state.phase {
            Phase::Pending | Phase::Ended(..) | Phase::Void => None,
            _ if summary.state.is_terminal() => {
                Some(Step::Ended { branch, state: summary.state, cost: summary.usage.cost })
            }
            Phase::Working if summary.state.is_interrupted() && has_processed_answer => {
                Some(Step::Asked { branch, turns, question })
            }
            Phase::Asking(state, _) if state != summary.state || turns > branch_state.turns => {
                Some(Step::Resumed { branch })
            }
            Phase::Asking(..) if question != branch_state.question => Some(Step::Asked { branch, turns, question }),
            _ => None,
        }
    }

    /// Records the caller's follow-up, and returns the branch that it is for.
    ///
    /// A message does not say which question it answers, so it is refused if it could be meant for another branch.
    pub fn answer(&mut self, now: Timestamp, turn: usize) -> Result<usize, Error> {
        let refusal = match self.question().filter(|question| self.report.shown == Some(*question)) {
            Some((branch, _)) if self.withdrawn.iter().all(|&other| other == branch) => {
                self.record(now, &Step::Answered { branch, turn }, None);
                return Ok(branch);
            }
            Some(_) => {
                "A question was withdrawn, and another is open now. If the message answers that one, send it again"
            }
            None => "No branch of this flow is waiting for an answer",
        };
        self.record(now, &Step::Dismissed, None);
        Err(Error::new(ErrorKind::UnsupportedOperation, refusal))
    }

    /// What has to happen to branches' tasks, once the changes so far are committed.
    pub fn take_desired_states(&mut self) -> Vec<(usize, Child, DesiredState)> {
        let desired = |branch: usize| {
            let branch_state = &self.branches[branch];
            let desired = match branch_state.phase {
                Phase::Pending | Phase::Ended(..) | Phase::Void => return None,
                Phase::Dropped(reason) => DesiredState::Ended(reason),
                Phase::Working | Phase::Asking(..) => branch_state
                    .last_answer
                    .map_or(DesiredState::Exists, |turn| DesiredState::HasTurns { turn, turns: branch_state.turns }),
            };
            Some((branch, branch_state.child.clone()?, desired))
        };
        std::mem::take(&mut self.touched).into_iter().filter_map(desired).collect()
    }

    /// For each vote just decided, the agents that voted and whether they agreed with the result.
    pub fn take_votes(&mut self) -> Vec<(Text, bool)> {
        std::mem::take(&mut self.votes)
    }

    /// The caller's turn that a branch's task has just refused, with the error to show the caller.
    pub fn refused_answer(&self, branch: usize, task: &TaskRecord) -> Option<(usize, Error)> {
        let branch_state = self.branches.get(branch).filter(|branch_state| branch_state.phase == Phase::Working)?;
        let turn = branch_state.last_answer?;
        let refusal = task.turns().get(branch_state.turns - 1)?.refusal()?;
        let error = match self.flow.view {
            Some(_) => Error::new(refusal.kind, "The message did not reach the branch that asked; send it again"),
            None => refusal.clone(),
        };
        Some((turn, error))
    }

    /// The branches that are working or asking.
    pub fn live_branches(&self) -> impl Iterator<Item = usize> {
        (self.stage_state.base..self.stage_state.next).filter(|&branch| self.branches[branch].is_live())
    }

    /// Whether the outcome is fixed, though branches may have yet to end.
    pub fn is_decided(&self) -> bool {
        self.outcome.is_some()
    }

    /// The definition that this run follows.
    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    /// A branch's definition and its name.
    pub fn branch(&self, branch: usize) -> (&Branch, &Text) {
        let branch_state = &self.branches[branch];
        (&self.flow.stages[branch_state.stage].branches[branch_state.plan.spec], &branch_state.plan.name)
    }

    /// A branch's task, if it was started.
    pub fn child(&self, branch: usize) -> Option<&Child> {
        self.branches.get(branch)?.child.as_ref()
    }

    /// What a branch of the present stage is sent, or why its template failed.
    pub fn parts(&self, branch: usize) -> Result<Vec<Part>, String> {
        let (spec, name) = self.branch(branch);
        let parts = self.input.parts_for(spec, self.branches[branch].plan.item.as_ref());
        parts.map_err(|error| self.stage_ref(self.stage_state.stage).describe(Some(name), "text", &error))
    }

    /// Whether the last branch of a failover may have done the work, so that starting the next could repeat it.
    fn failover_is_in_doubt(&self) -> bool {
        let StageState { base, next, .. } = self.stage_state;
        self.stage().is_failover() && self.branches.len() - base > 1 && next > base && self.branches[next - 1].in_doubt
    }

    fn stage_ref(&self, index: usize) -> StageRef<'_> {
        StageRef { flow: &self.name, index, stage: &self.flow.stages[index] }
    }

    fn stage(&self) -> &Stage {
        &self.flow.stages[self.stage_state.stage]
    }

    /// The question that the caller should see: its branch, and which of that branch's questions it is.
    fn question(&self) -> Option<(usize, usize)> {
        self.questions.front().map(|&branch| (branch, self.branches[branch].asked))
    }
}
