//! The transitions of a run.

use super::{DEFAULT_DEADLINE, Outcome, Run, StageState};
use crate::a2a::{Message, TaskState};
use crate::flows::branch_state::{BranchState, Clock, Fault, Phase};
use crate::flows::doubt;
use crate::flows::input::Input;
use crate::flows::payload::Payload;
use crate::flows::reduce::{Contribution, Failure, Reduced, Tally};
use crate::flows::spec::OnAsk;
use crate::flows::step::Step;
use crate::tasks::{Reason, TaskRecord};
use crate::units::Timestamp;

/// How much of a failed task's status message is quoted as the branch's cause of failure.
const QUOTED_CHARS: usize = 500;
/// The memory that the values and files of one stage may take.
const MAX_HELD: usize = 64 << 20;

impl Run {
    /// Whether a stored step could have followed the steps so far.
    pub(super) fn fits(&self, step: &Step, task: Option<&TaskRecord>) -> bool {
        let branch_state = |branch: &usize| self.branches.get(*branch);
        match step {
            Step::Began { .. } | Step::Dismissed | Step::Halted { .. } => true,
            Step::Opened { stage } => self.outcome.is_none() && *stage == self.stage_state.stage,
            Step::Expired => self.outcome.is_none(),
            Step::Started { branch, .. } | Step::Refused { branch, .. } => {
                self.outcome.is_none() && *branch == self.stage_state.next && branch_state(branch).is_some()
            }
            Step::Asked { branch, .. }
            | Step::Answered { branch, .. }
            | Step::Resumed { branch }
            | Step::TimedOut { branch } => branch_state(branch).is_some_and(BranchState::is_live),
            Step::Lost { branch, .. } => branch_state(branch)
                .is_some_and(|branch_state| branch_state.is_live() || matches!(branch_state.phase, Phase::Dropped(_))),
            Step::Ended { branch, state, .. } => branch_state(branch).is_some_and(|branch_state| {
                let readable = task.is_some() || *state != TaskState::Completed;
                matches!(branch_state.phase, Phase::Dropped(_)) || (branch_state.is_live() && readable)
            }),
        }
    }

    pub(super) fn apply(&mut self, now: Timestamp, step: &Step, task: Option<&TaskRecord>) {
        match *step {
            Step::Began { .. } => {}
            Step::Opened { .. } => self.stage_state.opened = true,
            Step::Started { branch, ref child } => {
                let timeout = self.branch(branch).0.timeout;
                let branch_state = &mut self.branches[branch];
                branch_state.clock = timeout.map_or(Clock::Unlimited, |left| Clock::Stopped { left: *left });
                (branch_state.child, branch_state.started_at) = (Some(child.clone()), now);
                self.stage_state.next += 1;
                self.enter(branch, Phase::Working, now);
            }
            Step::Refused { branch, reason, ref cause } | Step::Lost { branch, reason, ref cause } => {
                let phase = &self.branches[branch].phase;
                self.stage_state.next += usize::from(*phase == Phase::Pending);
                if !matches!(phase, Phase::Dropped(_)) {
                    self.branches[branch].in_doubt = reason == Reason::TaskLost;
                    self.count(branch, Err(Fault { reason: Some(reason), cause: cause.clone() }));
                }
                self.enter(branch, Phase::Void, now);
            }
            Step::Asked { branch, .. } if self.stage().on_ask == OnAsk::Fail => {
                self.branches[branch].asked += 1;
                self.abandon(branch, Reason::NotNeeded, "it asked back, and the stage has on_ask = \"fail\"", now);
            }
            Step::Asked { branch, turns, ref question } => {
                let branch_state = &mut self.branches[branch];
                (branch_state.asked, branch_state.turns, branch_state.question) =
                    (branch_state.asked + 1, turns, question.clone());
                let state = task.map(|task| task.summary().state).filter(|state| state.is_interrupted());
                let question = task.and_then(TaskRecord::status_message).cloned().map(Box::new);
                self.enter(branch, Phase::Asking(state.unwrap_or(TaskState::InputRequired), question), now);
            }
            Step::Answered { branch, turn } => {
                self.branches[branch].turns += 1;
                self.branches[branch].last_answer = Some(turn);
                self.enter(branch, Phase::Working, now);
                self.withdrawn.clear();
            }
            Step::Dismissed => self.withdrawn.clear(),
            Step::Resumed { branch } => self.enter(branch, Phase::Working, now),
            Step::TimedOut { branch } => self.abandon(branch, Reason::Deadline, "it ran past its timeout", now),
            Step::Ended { branch, state, cost } => {
                if self.branches[branch].is_live() {
                    let share = self.contribution(branch, state, task);
                    self.count(branch, share);
                }
                self.branches[branch].cost = cost;
                self.report.usage.cost += cost;
                self.enter(branch, Phase::Ended(state, now.since(self.branches[branch].started_at)), now);
            }
            Step::Expired => self.expire(now),
            Step::Halted { reason, ref cause } => {
                self.abandon_all(Reason::NotNeeded, "the flow was stopped", now);
                let failed = |reason| Outcome::Failed(Failure::new(reason, cause));
                self.outcome.get_or_insert_with(|| reason.map_or(Outcome::Canceled, failed));
            }
        }
        if self.stage_state.opened
            && let Some(verdict) = self.verdict()
        {
            self.abandon_all(Reason::NotNeeded, "the stage was decided without it", now);
            match verdict {
                Ok(reduced) => self.advance(reduced),
                Err(failure) => self.outcome = Some(Outcome::Failed(self.with_branch_reason(failure))),
            }
        }
        self.clock.set(self.live == 0 || self.questions.len() < self.live, now);
    }

    /// Makes the branches of `stage`.
    pub(super) fn plan(&mut self, stage: usize, input: Input) {
        self.input = input;
        let planned = match self.flow.stages.get(stage) {
            Some(_) => self.input.plan(self.stage_ref(stage)),
            None => Err(Failure::new(Reason::FlowError, "the flow has no stages")),
        };
        match planned {
            Ok(planned) => {
                let base = self.branches.len();
                self.stage_state =
                    StageState { stage, base, next: base, tally: Tally::new(planned.len()), ..StageState::default() };
                self.branches.extend(planned.into_iter().map(|plan| BranchState::new(stage, plan)));
            }
            Err(failure) => self.outcome = Some(Outcome::Failed(failure)),
        }
    }

    /// The one place where a branch changes phase, so that the counts, timers and questions stay consistent.
    fn enter(&mut self, branch: usize, phase: Phase, now: Timestamp) {
        let branch_state = &mut self.branches[branch];
        self.live -= usize::from(branch_state.is_live());
        self.dropping -= usize::from(matches!(branch_state.phase, Phase::Dropped(_)));
        match (std::mem::replace(&mut branch_state.phase, phase), &branch_state.phase) {
            // A branch that changes its question keeps its place.
            (Phase::Asking(..), Phase::Asking(..)) => {}
            (Phase::Asking(..), _) => {
                self.withdrawn.extend(self.questions.front().filter(|&&open| open == branch));
                self.questions.retain(|&asking| asking != branch);
            }
            (_, Phase::Asking(..)) => self.questions.push_back(branch),
            _ => {}
        }
        self.live += usize::from(branch_state.is_live());
        self.dropping += usize::from(matches!(branch_state.phase, Phase::Dropped(_)));
        if let Some(due) = branch_state.clock.due() {
            self.timers.remove(&(due, branch));
        }
        branch_state.clock.set(branch_state.phase == Phase::Working, now);
        self.timers.extend(branch_state.clock.due().map(|due| (due, branch)));
        self.touched.insert(branch);
    }

    /// What a branch's finished task contributes to its stage.
    fn contribution(
        &mut self,
        branch: usize,
        state: TaskState,
        task: Option<&TaskRecord>,
    ) -> Result<Contribution, Fault> {
        let Some(task) = task.filter(|_| state == TaskState::Completed) else {
            let words = task.and_then(TaskRecord::status_message).map(Message::text).filter(|words| !words.is_empty());
            let cause = words.map_or_else(
                || format!("its task ended as {state}"),
                |words| words.chars().take(QUOTED_CHARS).collect(),
            );
            self.branches[branch].in_doubt = task.is_none_or(doubt::may_have_worked);
            return Err(Fault { reason: task.and_then(|task| task.summary().reason), cause });
        };
        let payload = Payload::of_task(task);
        let held = self.stage_state.held + payload.size();
        let Payload { value, files, left_out } = payload;
        let Some(value) = value.transpose().ok().filter(|_| held <= MAX_HELD) else {
            // The work is done, so a failover must not have it done again.
            self.branches[branch].in_doubt = true;
            return Err(Fault {
                reason: Some(Reason::TooLarge),
                cause: "its value is too large for the stage".to_owned(),
            });
        };
        self.stage_state.held = held;
        let share = self.stage().reduce.share(value.as_ref(), !files.is_empty());
        let branch_state = &mut self.branches[branch];
        (branch_state.files, branch_state.left_out, branch_state.context_id) =
            (files, left_out, task.summary().context_id.clone());
        share.map_err(|cause| Fault { reason: None, cause })
    }

    fn count(&mut self, branch: usize, share: Result<Contribution, Fault>) {
        let share = share.map_err(|fault| self.branches[branch].fault = Some(fault)).ok();
        self.stage_state.tally.record(branch - self.stage_state.base, share);
    }

    fn abandon(&mut self, branch: usize, reason: Reason, cause: &str, now: Timestamp) {
        self.count(branch, Err(Fault { reason: Some(reason), cause: cause.to_owned() }));
        self.enter(branch, Phase::Dropped(reason), now);
    }

    fn abandon_all(&mut self, reason: Reason, cause: &str, now: Timestamp) {
        for branch in self.stage_state.base..self.stage_state.next {
            if self.branches[branch].is_live() {
                self.abandon(branch, reason, cause, now);
            }
        }
    }

    fn verdict(&self) -> Option<Result<Reduced, Failure>> {
        self.outcome
            .is_none()
            .then(|| self.stage_state.tally.verdict(self.stage_ref(self.stage_state.stage), &self.input.scope))
            .flatten()
    }

    /// At the deadline, the last stage reduces what it has.
    fn expire(&mut self, now: Timestamp) {
        self.stage_state.expired = true;
        self.abandon_all(Reason::Deadline, "the flow reached its deadline", now);
        for branch in self.stage_state.next..self.branches.len() {
            self.stage_state.tally.record(branch - self.stage_state.base, None);
        }
        let summary = format!("the flow ran past its deadline of {}", self.flow.deadline.unwrap_or(DEFAULT_DEADLINE));
        match self.verdict() {
            Some(Ok(reduced)) if self.stage_state.stage + 1 == self.flow.stages.len() => self.advance(reduced),
            verdict => {
                let evidence = verdict.and_then(Result::err).and_then(|failure| failure.evidence);
                self.outcome = Some(Outcome::Failed(Failure { evidence, ..Failure::new(Reason::Deadline, summary) }));
            }
        }
    }

    fn advance(&mut self, reduced: Reduced) {
        let StageState { stage, base, .. } = self.stage_state;
        let winner = reduced.winner.map(|branch| base + branch);
        for (voter, agreed) in self.stage_state.tally.voters() {
            let branch_state = &mut self.branches[base + voter];
            branch_state.agreed = Some(agreed);
            self.votes.extend(branch_state.child.as_ref().map(|child| (child.agent.clone(), agreed)));
        }
        let counted = (base..self.branches.len()).filter(|&branch| winner.is_none_or(|winner| winner == branch));
        let counted = counted.map(|branch| &self.branches[branch]).filter(|branch_state| branch_state.succeeded());
        let files: Vec<_> = counted.flat_map(|branch_state| branch_state.files.iter().cloned()).collect();
        if stage + 1 == self.flow.stages.len() {
            self.outcome = Some(Outcome::Completed(Reduced { winner, ..reduced }, files));
        } else {
            self.plan(stage + 1, self.input.next(self.stage(), &reduced.value, &files));
        }
    }

    /// If a branch failed on a budget, a size limit or a template, the stage fails with that reason, so that it passes
    /// up through nested flows. A failover in doubt fails as `outcome-unknown`.
    fn with_branch_reason(&self, failure: Failure) -> Failure {
        if self.failover_is_in_doubt() {
            return Failure { reason: Reason::OutcomeUnknown, ..failure };
        }
        let mut reasons = self.branches[self.stage_state.base..]
            .iter()
            .filter_map(|branch_state| branch_state.fault.as_ref()?.reason);
        let ours = reasons.find(|reason| matches!(reason, Reason::OverBudget | Reason::TooLarge | Reason::FlowError));
        Failure { reason: ours.unwrap_or(failure.reason), ..failure }
    }
}
