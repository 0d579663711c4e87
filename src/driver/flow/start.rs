//! Starts a flow's stages and branches, within its limits and budgets.

use smol_str::format_smolstr;

use super::{FlowWork, Launch, State};
use crate::a2a::Text;
use crate::driver::branches::{BranchAnswer, request_for};
use crate::driver::{BranchStart, Decisions, DesiredTask, Effect, Environment};
use crate::flows::{Child, DesiredState, MAX_DEPTH, MAX_DESCENDANTS, MAX_WIDTH, Step};
use crate::store::Charge;
use crate::tasks::{IdempotencyKey, Lineage, Reason, TaskHeader, TaskRecord};
use crate::units::{Amount, Timestamp};

impl FlowWork {
    /// Opens a stage, or ends the run at a limit.
    pub(super) fn open_stage(
        &mut self,
        decisions: &mut Decisions,
        stage: usize,
        width: usize,
        now: Timestamp,
        environment: &impl Environment,
    ) {
        let too_large = |cause| Step::Halted { reason: Some(Reason::TooLarge), cause };
        let Lineage { parent, root, depth, .. } = self.lineage(decisions.draft.record().header(), Text::default());
        if depth as usize > MAX_DEPTH {
            return self.run.record(now, &too_large(format!("flows may nest at most {MAX_DEPTH} deep")), None);
        }
        // A flow that stands alone, and is short, cannot reach the limit on descendants.
        let flow = self.run.flow();
        let is_short = flow.stages.len() * MAX_WIDTH <= MAX_DESCENDANTS;
        if depth == 1 && is_short && !flow.named_agents().any(|agent| environment.is_flow(agent)) {
            return self.run.record(now, &Step::Opened { stage }, None);
        }
        let count = |tasks: usize| Amount(tasks.try_into().unwrap_or(i64::MAX));
        let descendants = Charge::Item {
            account: format_smolstr!("tasks/{root}"),
            item: format_smolstr!("{parent}/{stage}"),
            amount: count(width),
            limit: Some(count(MAX_DESCENDANTS)),
        };
        let otherwise = too_large(format!("one call may start at most {MAX_DESCENDANTS} tasks"));
        self.propose(decisions, Step::Opened { stage }, vec![descendants], otherwise, now);
    }

    /// Starts a branch, or fails it.
    pub(super) fn start_branch(
        &mut self,
        decisions: &mut Decisions,
        branch: usize,
        now: Timestamp,
        environment: &impl Environment,
    ) {
        let refused = |reason, cause| Step::Refused { branch, reason, cause };
        let header = decisions.draft.record().header();
        let parts = match self.run.parts(branch) {
            Ok(parts) => parts,
            Err(cause) => return self.run.record(now, &refused(Reason::FlowError, cause), None),
        };
        let agent = match environment.choose_agent(header, self.run.branch(branch).0) {
            Ok(agent) => agent,
            Err((reason, cause)) => return self.run.record(now, &refused(reason, cause), None),
        };
        let task = environment.new_task_id(now);
        let reservation =
            agent.cost.and_then(|cost| Some((cost, self.budgets_for(header, task, &agent.name, environment)?)));
        let reserved = reservation.as_ref().map(|(cost, _)| *cost);
        let started = Step::Started { branch, child: Child { task, agent: agent.name, reserved } };
        self.launches.insert(branch, Launch::Prepared(parts));
        match reservation {
            Some((cost, budgets)) => {
                let otherwise = refused(Reason::OverBudget, "too little is left of a budget".to_owned());
                self.propose(decisions, started, budgets.reserve(cost), otherwise, now);
            }
            None => self.run.record(now, &started, None),
        }
    }

    fn propose(&mut self, decisions: &mut Decisions, step: Step, charges: Vec<Charge>, otherwise: Step, at: Timestamp) {
        decisions.propose(step.change(), charges);
        self.state = State::Proposed { step, at, otherwise };
    }

    /// Has branches' tasks made, answered and ended, as the steps say.
    pub(super) fn update_branches(&mut self, decisions: &mut Decisions) {
        let record = decisions.draft.record();
        for (branch, child, desired) in self.run.take_desired_states() {
            let desired = match desired {
                DesiredState::Exists => DesiredTask::Exists,
                DesiredState::HasTurns { turn, turns } => {
                    DesiredTask::HasAnswer(Box::new(self.answer(record, branch, &child, turn, turns)))
                }
                DesiredState::Ended(reason) => DesiredTask::Ended(reason),
            };
            let (parts, may_exist) = match self.launches.insert(branch, Launch::Started) {
                Some(Launch::Started) => {
                    decisions.effects.push(Effect::UpdateBranch(branch, desired));
                    continue;
                }
                Some(Launch::Prepared(parts)) => (parts, false),
                // After a crash the message is made again, in case its task never was.
                None => (self.run.parts(branch).unwrap_or_default(), true),
            };
            let (spec, name) = self.run.branch(branch);
            let request = request_for(spec, parts, &record.turns()[0].turn().request);
            let lineage = self.lineage(record.header(), name.clone());
            let start = BranchStart { branch, child, lineage, request, may_exist, desired };
            decisions.effects.push(Effect::StartBranch(Box::new(start)));
        }
    }

    /// The caller's follow-up, as a turn of a branch's task.
    fn answer(&self, flow: &TaskRecord, branch: usize, child: &Child, flow_turn: usize, turns: usize) -> BranchAnswer {
        let callers = &flow.turns()[flow_turn].turn().request;
        let mut request = request_for(self.run.branch(branch).0, callers.message.parts.clone(), callers);
        request.message.task_id = child.task.text();
        request.message.message_id.clone_from(&callers.message.message_id);
        let idempotency_key = IdempotencyKey::of(&[child.task.0.as_bytes().as_slice(), &flow_turn.to_le_bytes()]);
        BranchAnswer { idempotency_key, request, flow_turn, turns }
    }

    /// Where a branch of this flow stands.
    fn lineage(&self, flow: &TaskHeader, branch: Text) -> Lineage {
        let (root, depth) = flow.lineage.as_ref().map_or((flow.id, 0), |above| (above.root, above.depth));
        Lineage { parent: flow.id, root, depth: depth + 1, branch, budgets: self.budgets.clone() }
    }
}
