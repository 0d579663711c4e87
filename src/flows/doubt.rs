//! Whether a task that failed may have done its work without anyone knowing.

use serde::Deserialize;

use crate::tasks::{Reason, TaskRecord};

/// What a gateway says in a task's metadata about how it ended.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ending {
    reason: Option<Reason>,
    outcome_unknown: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    gateway: Ending,
    /// Set if the agent is itself behind a gateway.
    agent_gateway: Ending,
}

/// Whether this reason means that the agent's own outcome is unknown.
fn hides_outcome(reason: Reason) -> bool {
    use Reason::{AgentUnavailable, Deadline, InvalidResponse, OutcomeUnknown, TaskLost, TooLarge};
    matches!(reason, OutcomeUnknown | TaskLost | InvalidResponse | TooLarge | Deadline | AgentUnavailable)
}

/// Whether the work of a task that did not complete may have been done, by its agent or by a branch at any depth.
pub(super) fn may_have_worked(task: &TaskRecord) -> bool {
    if task.summary().undelivered {
        return false;
    }
    let metadata: Metadata = task.task(Some(0)).metadata.and_then(|json| json.parse().ok()).unwrap_or_default();
    let in_doubt = |ending: &Ending| ending.outcome_unknown || ending.reason.is_some_and(hides_outcome);
    task.summary().reason.is_some_and(hides_outcome) || in_doubt(&metadata.gateway) || in_doubt(&metadata.agent_gateway)
}
