//! What has to hold before a stage or a branch starts: limits, grants and budgets.

use std::sync::Arc;

use http::HeaderMap;
use indexmap::IndexMap;

use super::Driver;
use super::branch::{DesiredTask, FollowUp, Launch};
use crate::a2a::{Json, Message, Part, Role, SendRequest, Text, Version};
use crate::flows::{Branch, Child, DesiredState, MAX_DEPTH, MAX_DESCENDANTS, MAX_WIDTH, Require, Step};
use crate::runtime::journal::Halt;
use crate::runtime::{budget, headers};
use crate::tasks::{IdempotencyKey, Lineage, Reason, TaskId, Turn};
use crate::units::Timestamp;

const SKILL: &str = "skillId";

impl Driver<'_> {
    /// The step that opens a stage, or ends the run at a limit; `None` while the store is down.
    pub(super) async fn open(&mut self, stage: usize, width: usize) -> Result<Option<Step>, Halt> {
        let too_large = |cause| Step::Halted { reason: Some(Reason::TooLarge), cause };
        let Lineage { parent, root, depth, .. } = self.lineage(Text::default());
        if depth as usize > MAX_DEPTH {
            return Ok(Some(too_large(format!("flows may nest at most {MAX_DEPTH} deep"))));
        }
        // A flow that stands alone, and is short, cannot reach the limit, and saves the write.
        let (config, stages) = (self.runtime.config(), &self.run.flow().stages);
        let mut agents = stages.iter().flat_map(|stage| &stage.branches).filter_map(|branch| branch.agent.as_ref());
        if depth == 1
            && stages.len() * MAX_WIDTH <= MAX_DESCENDANTS
            && !agents.any(|agent| config.flows.contains_key(agent))
        {
            return Ok(Some(Step::Opened { stage }));
        }
        self.ensure_stored().await?;
        let fits =
            budget::count_descendants(self.runtime.store(), root, &format!("{parent}/{stage}"), width).await.ok();
        let refusal = || too_large(format!("one call may start at most {MAX_DESCENDANTS} tasks"));
        Ok(fits.map(|fits| if fits { Step::Opened { stage } } else { refusal() }))
    }

    /// The step that starts a branch or fails it; `None` while the store is down.
    pub(super) async fn start(&mut self, branch: usize) -> Result<Option<Step>, Halt> {
        let refused = |reason, cause| Ok(Some(Step::Refused { branch, reason, cause }));
        let parts = match self.run.parts(branch) {
            Ok(parts) => parts,
            Err(cause) => return refused(Reason::FlowError, cause),
        };
        let agent = match self.choose(self.run.branch(branch).0) {
            Ok(agent) => agent,
            Err((reason, cause)) => return refused(reason, cause),
        };
        let task = TaskId::generate(Timestamp::now());
        let charge = budget::fixed_cost(&self.runtime.config(), &agent)
            .and_then(|amount| Some((self.reservation(branch, task)?, amount)));
        let reserved = charge.as_ref().map(|(_, amount)| *amount);
        if let Some((reservation, amount)) = charge {
            self.ensure_stored().await?;
            match reservation.reserve(amount).await {
                Ok(true) => {}
                Ok(false) => return refused(Reason::OverBudget, "too little is left of a budget".to_owned()),
                Err(_) => return Ok(None),
            }
        }
        self.branches.prepare(branch, parts);
        Ok(Some(Step::Started { branch, child: Child { task, agent, reserved } }))
    }

    /// Makes, answers and ends branches' tasks, as the committed steps say.
    pub(super) fn apply_desired_states(&mut self) {
        // Decrypted once for all the branches that start now.
        let mut first_headers = None;
        for (branch, child, desired) in self.run.take_desired_states() {
            let desired_task = match desired {
                DesiredState::Exists => DesiredTask::Exists,
                DesiredState::HasTurns { turn, turns } => {
                    DesiredTask::HasTurns(Box::new(self.answer(branch, &child, turn)), turns)
                }
                DesiredState::Ended(reason) => DesiredTask::Ended(reason),
            };
            let Err(desired_task) = self.branches.set_desired_task(branch, desired_task) else { continue };
            let prepared = self.branches.take_prepared(branch);
            let may_exist = prepared.is_none();
            // After a crash the message is made again, in case its task never was.
            let parts = prepared.or_else(|| self.run.parts(branch).ok()).unwrap_or_default();
            let (spec, name) = self.run.branch(branch);
            let request = passed_on(&self.turn(0).request, parts, spec);
            let headers = first_headers.get_or_insert_with(|| Arc::new(self.headers(0))).clone();
            let launch = Launch { child, lineage: self.lineage(name.clone()), request, headers, may_exist };
            self.branches.supervise(branch, launch, desired_task);
        }
    }

    /// The caller's follow-up, as a turn of a branch's task.
    fn answer(&self, branch: usize, child: &Child, turn: usize) -> FollowUp {
        let said = &self.turn(turn).request;
        let mut request = passed_on(said, said.message.parts.clone(), self.run.branch(branch).0);
        (request.message.task_id, request.message.message_id) = (child.task.text(), said.message.message_id.clone());
        FollowUp { idempotency_key: IdempotencyKey::unique(), request, headers: self.headers(turn) }
    }

    fn turn(&self, turn: usize) -> &Turn {
        self.journal.record().turns()[turn].turn()
    }

    /// The headers that came with a turn. One that asks for no extension keeps the first's, which a branch may require.
    fn headers(&self, turn: usize) -> HeaderMap {
        let Turn { extensions, sealed_headers, .. } = self.turn(turn);
        let extensions = if extensions.is_empty() { &self.turn(0).extensions } else { extensions };
        let asked = (Text::new_static(Version::V1.extensions_header()), extensions.join(",").into());
        let pairs = headers::unseal(self.runtime.key(), sealed_headers).into_iter().chain([asked]);
        pairs.filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect()
    }

    /// The agent to ask. What a caller writes reaches only its own agents, and counts against its rate.
    fn choose(&self, branch: &Branch) -> Result<Text, (Reason, String)> {
        let access = self.runtime.access();
        let caller = self.is_ad_hoc().then(|| access.principal_of(&self.journal.record().header().owner));
        let granted = |agent: &str| {
            caller.as_ref().is_none_or(|caller| caller.as_ref().is_some_and(|caller| access.may_call(caller, agent)))
        };
        let agent = match &branch.skill {
            Some(skill) => {
                let config = self.runtime.config();
                let candidates = config.agents.keys().filter(|agent| branch.admits(agent) && granted(agent)).cloned();
                let ranked = self.runtime.verifier().rank(skill, candidates, branch.require == Some(Require::Verified));
                ranked.into_iter().next().ok_or_else(|| format!("no agent offers the skill `{skill}`"))
            }
            None => branch
                .agent
                .clone()
                .filter(|agent| granted(agent))
                .ok_or_else(|| "the caller may no longer call it".to_owned()),
        };
        let agent = agent.map_err(|cause| (Reason::AgentUnavailable, cause))?;
        if let Some(Some(caller)) = &caller {
            access.admit(caller).map_err(|error| (Reason::OverBudget, error.message))?;
        }
        Ok(agent)
    }

    /// Where a branch of this flow stands.
    fn lineage(&self, branch: Text) -> Lineage {
        let header = self.journal.record().header();
        let (root, depth) = header.lineage.as_ref().map_or((header.id, 0), |above| (above.root, above.depth));
        Lineage { parent: header.id, root, depth: depth + 1, branch, budgets: self.budgets.clone() }
    }

    /// The first commit may find that the send is a repeat, so nothing is spent before it.
    async fn ensure_stored(&mut self) -> Result<(), Halt> {
        if self.journal.is_stored() { Ok(()) } else { self.commit().await }
    }
}

/// A message of `parts` for `branch`, with the caller's metadata and extensions. `skillId` becomes the branch's own.
fn passed_on(said: &SendRequest, parts: Vec<Part>, branch: &Branch) -> SendRequest {
    let mut fields: IndexMap<Text, Json> =
        said.message.metadata.as_ref().and_then(|json| json.parse().ok()).unwrap_or_default();
    fields.shift_remove(SKILL);
    fields.extend(branch.skill.as_ref().map(|skill| (SKILL.into(), Json::of(skill))));
    let (metadata, extensions) = ((!fields.is_empty()).then(|| Json::of(&fields)), said.message.extensions.clone());
    let message = Message { metadata, extensions, ..Message::new(Role::User, parts) };
    SendRequest { metadata: said.metadata.clone(), ..message.into() }
}
