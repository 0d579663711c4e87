//! Compares what callers were told with what the agents saw.

use a2a_gateway::a2a::TaskState;

use super::agents::{BRANCHES, IDEMPOTENT, Seen};
use super::callers::{Job, Style, Told};

#[derive(Clone)]
pub struct History {
    pub jobs: Vec<Job>,
    pub seen: Seen,
    /// The stored tasks that have not ended, acknowledged or not.
    pub live: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// A task that was acknowledged is known to every gateway from then on.
    NothingLost,
    /// States only move on, output only grows, and an end is final.
    NothingTakenBack,
    /// A completed task has all of its agent's output, and any other a beginning of it.
    TrueOutput,
    /// An agent that is not idempotent gets no message twice.
    NeverTwice,
    /// Every task ends.
    AllEnd,
    /// A task completes, unless it was cancelled or a send to an agent that is not idempotent was in doubt.
    NoNeedlessFailure,
    /// A webhook hears how its task ended.
    WebhooksTold,
}

/// Every rule that was broken, with the evidence.
pub fn check(History { jobs, seen, live }: &History) -> Vec<(Rule, String)> {
    let mut violations = Vec::new();
    for job in jobs {
        let ended = job.state().is_terminal();
        let told_end = |states: &Vec<TaskState>| states.iter().all(|state| *state == job.state());
        let rules = [
            (Rule::NothingLost, !job.denied),
            (Rule::NothingTakenBack, job.told.windows(2).all(|pair| may_follow(&pair[0], &pair[1]))),
            (Rule::TrueOutput, output_is_true(job, seen)),
            (Rule::AllEnd, ended || job.denied),
            (Rule::NoNeedlessFailure, !ended || outcome_is_fair(job)),
            (Rule::WebhooksTold, job.style != Style::Webhook || seen.pushed.get(&job.name).is_some_and(told_end)),
        ];
        let evidence = || format!("{} {job:?}, and the agent wrote {:?}", job.name, seen.outputs.get(&job.key()));
        violations.extend(rules.into_iter().filter(|(_, kept)| !kept).map(|(rule, _)| (rule, evidence())));
    }
    for ((agent, text), times) in seen.sends.iter().filter(|((agent, _), times)| *agent != IDEMPOTENT && **times > 1) {
        violations.push((Rule::NeverTwice, format!("{text} reached {agent} {times} times")));
    }
    violations.extend(live.iter().map(|id| (Rule::AllEnd, format!("{id} is still live"))));
    violations
}

fn may_follow(earlier: &Told, later: &Told) -> bool {
    if earlier.state.is_terminal() {
        return earlier == later;
    }
    later.output.starts_with(&earlier.output) && (later.state != TaskState::Submitted || earlier.state == later.state)
}

fn output_is_true(job: &Job, seen: &Seen) -> bool {
    let Some(last) = job.told.last() else { return true };
    let runs = |agent| seen.outputs.get(&(agent, job.name.clone())).into_iter().flatten();
    let is_whole = |agent, text: &String| runs(agent).any(|run| run.whole && run.text == *text);
    match (last.state, job.style) {
        (TaskState::Completed, Style::Flow) => {
            last.values.len() == BRANCHES.len()
                && BRANCHES.into_iter().zip(&last.values).all(|(agent, value)| is_whole(agent, value))
        }
        (TaskState::Completed, _) => is_whole(job.agent, &last.output),
        _ => last.output.is_empty() || runs(job.agent).any(|run| run.text.starts_with(&last.output)),
    }
}

fn outcome_is_fair(job: &Job) -> bool {
    match job.outcome().as_str() {
        "completed" => true,
        "canceled" => job.style == Style::Cancel,
        "outcome-unknown" => job.agent != IDEMPOTENT && job.style != Style::Flow,
        "branches-failed" => job.style == Style::Flow,
        _ => false,
    }
}
