//! The result of a run: its value, its winner, and who was left out.

use super::Run;
use crate::a2a::{Part, TaskState, Text};
use crate::flows::branch_state::{BranchState, Phase};
use crate::flows::payload::{self, LEFT_OUT};
use crate::flows::reduce::Reduced;
use crate::flows::spec::OnAsk;
use crate::tasks::Reason;
use crate::views::Value;

impl Run {
    /// The data of the `result` artifact, before the view.
    pub(super) fn result(&self, reduced: Reduced) -> Value {
        let mut result = Value::object([("value", reduced.value)]);
        if let Some(BranchState { child: Some(child), context_id, .. }) =
            reduced.winner.map(|branch| &self.branches[branch])
        {
            let ids =
                [("agent", child.agent.clone()), ("taskId", child.task.text()), ("contextId", context_id.clone())];
            result = result.with("winner", Value::object(ids.map(|(key, id)| (key, Value::String(id)))));
        }
        let left_out: Vec<_> = (0..self.branches.len()).flat_map(|branch| self.left_out(branch)).collect();
        if left_out.is_empty() { result } else { result.with(LEFT_OUT, left_out.into_iter().collect()) }
    }

    /// The `leftOut` entries for a branch: the branch itself if the stage lacks its answer, else those of its own
    /// result.
    fn left_out(&self, branch: usize) -> Vec<Value> {
        let branch_state = &self.branches[branch];
        let Some(reason) = self.why_left_out(branch_state) else { return branch_state.left_out.clone() };
        let (spec, name) = self.branch(branch);
        let agent = branch_state.child.as_ref().map(|child| &child.agent).or(spec.agent.as_ref()).unwrap_or(name);
        vec![payload::left_out(agent, reason)]
    }

    /// The reason as a fixed code, which never quotes the agent.
    fn why_left_out(&self, branch_state: &BranchState) -> Option<&'static str> {
        let Some(fault) = &branch_state.fault else {
            let too_late = branch_state.phase == Phase::Pending
                && self.stage_state.expired
                && branch_state.stage == self.stage_state.stage;
            return too_late.then_some(Reason::Deadline.code());
        };
        match (fault.reason, &branch_state.phase) {
            (Some(Reason::NotNeeded), _) => (branch_state.asked > 0
                && self.flow.stages[branch_state.stage].on_ask == OnAsk::Fail)
                .then_some("asked-back"),
            (Some(reason), _) => Some(reason.code()),
            (None, Phase::Ended(TaskState::Completed, _)) => Some("unusable-answer"),
            (None, Phase::Ended(state, _)) => Some(state.name()),
            (None, _) => Some(TaskState::Failed.name()),
        }
    }
}

/// The value in `shown`, a result that has passed the view, for clients that read only text.
pub(super) fn text_of(shown: &Value) -> Option<Part> {
    Some(Part::text(match shown.get("value")? {
        Value::String(text) => text.clone(),
        json => Text::from(json.to_string()),
    }))
}
