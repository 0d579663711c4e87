//! Compares what callers were told with what the agents saw.

use a2a_gateway::internals::a2a::TaskState;

use super::agents::{AGENTS, BRANCHES, IDEMPOTENT, Seen, UNLISTED};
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
    /// A task completes, unless it was cancelled or its first message to an agent that is not idempotent was in doubt.
    /// A flow fails only for such a branch.
    NoNeedlessFailure,
    /// No task that its agent lists ends `outcome-unknown`.
    ListedTasksFound,
    /// A webhook hears how its task ended.
    WebhooksTold,
}

/// Every rule that was broken, with the evidence.
pub fn check(History { jobs, seen, live }: &History) -> Vec<(Rule, String)> {
    let mut violations = Vec::new();
    for job in jobs {
        let ended = job.state().is_terminal();
        let told_end = |states: &Vec<TaskState>| states.iter().all(|state| *state == job.state());
        let is_listed = |agent| agent != UNLISTED && seen.outputs.contains_key(&(agent, job.name.clone()));
        let rules = [
            (Rule::NothingLost, !job.denied),
            (Rule::NothingTakenBack, job.told.windows(2).all(|pair| may_follow(&pair[0], &pair[1]))),
            (Rule::TrueOutput, output_is_true(job, seen)),
            (Rule::AllEnd, ended || job.denied),
            (Rule::NoNeedlessFailure, !ended || outcome_is_fair(job)),
            (Rule::ListedTasksFound, !agents_in_doubt(job).any(is_listed)),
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
    let branches = &job.told[job.told.len() - 1].branches;
    match job.outcome().as_str() {
        "completed" => true,
        "canceled" => job.style == Style::Cancel,
        // A follow-up in doubt leaves its question standing.
        "outcome-unknown" => {
            job.agent != IDEMPOTENT
                && job.style != Style::Flow
                && job.told.iter().all(|told| told.state != TaskState::InputRequired)
        }
        "branches-failed" => {
            let is_blameless = |outcome: &str| ["completed", "canceled", "not-needed", "skipped"].contains(&outcome);
            agents_in_doubt(job).next().is_some()
                && branches.iter().all(|(_, outcome)| outcome == "outcome-unknown" || is_blameless(outcome))
        }
        _ => false,
    }
}

/// The agents at which the task, or a branch of it, ended `outcome-unknown`.
fn agents_in_doubt(job: &Job) -> impl Iterator<Item = &'static str> {
    let branches = job.told.last().map_or(&[][..], |told| &told.branches);
    AGENTS.into_iter().filter(move |agent| {
        *agent == job.agent && job.outcome() == "outcome-unknown"
            || branches.iter().any(|(name, outcome)| name == agent && outcome == "outcome-unknown")
    })
}
