//! Answers a driver's questions about its replica.

use std::sync::Arc;

use super::Io;
use crate::config::BUILT_IN;
use crate::directory::Target;
use crate::driver::{AgentState, ChosenAgent, Environment, PermitNeed};
use crate::flows::{Branch, Require};
use crate::tasks::{Entry, Reason, TaskHeader, TaskId};
use crate::units::{Amount, Timestamp};

impl Environment for Io {
    fn is_stopping(&self) -> bool {
        self.runtime().is_stopping()
    }

    fn last_store_failure(&self) -> Timestamp {
        self.runtime().store().last_failure()
    }

    fn max_task_size(&self) -> usize {
        self.runtime().config().limits.task
    }

    fn daily_budget(&self, caller: &str) -> Option<Amount> {
        self.runtime().daily_budget(caller)
    }

    fn entry_after(&self, seq: u64) -> Option<Arc<Entry>> {
        self.journal.task.live_log.after(seq)
    }

    fn agent_state(&mut self) -> AgentState {
        self.agent.as_mut().map_or(AgentState::NoCard, |agent| agent.state(&self.journal.runtime))
    }

    fn acquire_permit(&mut self, need: PermitNeed) -> bool {
        self.agent.as_mut().is_some_and(|agent| agent.acquire_permit(&self.journal.runtime, need))
    }

    fn has_claim_to_permit(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.has_claim_to_permit())
    }

    fn is_flow(&self, name: &str) -> bool {
        matches!(self.runtime().directory().target(name), Some(Target::Flow(_)))
    }

    /// A flow that a caller wrote reaches only that caller's agents, and each branch counts against its rate.
    fn choose_agent(&self, flow: &TaskHeader, branch: &Branch) -> Result<ChosenAgent, (Reason, String)> {
        let (runtime, unavailable) = (self.runtime(), |cause| (Reason::AgentUnavailable, cause));
        let (access, config) = (runtime.access(), runtime.config());
        let is_callers_own = flow.agent == BUILT_IN;
        let caller = if is_callers_own { access.principal_of(&flow.owner) } else { None };
        let is_granted =
            |agent: &str| !is_callers_own || caller.as_ref().is_some_and(|caller| access.may_call(caller, agent));
        let name = match (&branch.skill, &branch.agent) {
            (Some(skill), _) => {
                let candidates =
                    config.agents.keys().filter(|agent| branch.admits(agent) && is_granted(agent)).cloned();
                let ranked = runtime.verifier().rank(skill, candidates, branch.require == Some(Require::Verified));
                ranked.into_iter().next().ok_or_else(|| unavailable(format!("no agent offers the skill `{skill}`")))?
            }
            (None, agent) => {
                // A run keeps its definition, and so the names that its agents had when it began.
                let agent = agent.as_ref().map(|agent| runtime.current_name(agent));
                agent
                    .filter(|agent| is_granted(agent))
                    .ok_or_else(|| unavailable("the caller may no longer call it".into()))?
            }
        };
        if let Some(caller) = &caller {
            access.admit(caller).map_err(|error| (Reason::OverBudget, error.message))?;
        }
        let cost = config.agents.get(&name).map(|agent| agent.cost).filter(|cost| *cost != Amount::default());
        Ok(ChosenAgent { name, cost })
    }

    fn new_task_id(&self, now: Timestamp) -> TaskId {
        TaskId::generate(now)
    }
}
