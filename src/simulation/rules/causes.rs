//! Why a task did not complete. A failure is fair only if the history shows a cause that the gateway could not help.

use std::time::Duration;

use super::{Facts, Findings, TaskFacts};
use crate::a2a::{Operation, TaskState};
use crate::flows::Step;
use crate::simulation::agents::Manner;
use crate::simulation::callers::Intent;
use crate::simulation::history::{Ending, Period, overlap};
use crate::simulation::network::Outage;
use crate::simulation::settings::{BUDGETED_CALLER, DEADLINE, Flow, INPUT_TIMEOUT};
use crate::simulation::work::Arrival;
use crate::tasks::{Change, Kind, Reason};
use crate::units::Timestamp;

/// The default of an agent's `start_timeout`.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// The default of `breaker.failures`.
const BREAKER_FAILURES: usize = 20;
/// For this long, a bare 404 counts as an outage.
const SHORT_OUTAGE: Duration = Duration::from_secs(15);
/// How long news of an agent may take when nothing is down: a pause between polls, and a slow reply.
const NEWS_TIME: Duration = Duration::from_millis(1500);
/// The longest that a slow call to the store takes, there and back.
const SLOW_COMMIT: Duration = Duration::from_secs(3);
/// The longest pause between attempts at an agent, in which it may have come back unnoticed.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(5);
/// After an outage of the store, a replica can lose even a new task until it has renewed its lease.
const RENEWAL: Duration = Duration::from_secs(1);

type Cause = Option<&'static str>;

pub(super) fn no_healthy_task_fails(facts: &Facts<'_>, found: &mut Findings) {
    for task in &facts.tasks {
        let (state, reason) = (task.summary.state, task.summary.reason);
        if state.is_terminal() && state != TaskState::Completed && cause_of_failure(facts, task).is_none() {
            let at_agent = task.work().map_or("not at all", |work| work.state_at(task.ended_at()).name());
            let reason = reason.map_or("no reason", Reason::code);
            found.of_task(task, format!("{state} with {reason} for no fair cause; the agent had it {at_agent}"));
        }
    }
}

/// The fair cause, if there is one, for which a task has ended without completing.
pub fn cause_of_failure<'a>(facts: &Facts<'a>, task: &TaskFacts<'a>) -> Cause {
    let Some(reason) = task.summary.reason else { return without_reason(facts, task) };
    match (reason, task.summary.kind) {
        (Reason::NotNeeded, _) => facts.parent(task).map(|_| "its flow no longer needed it"),
        (Reason::Deadline, _) => missed_deadline(facts, task),
        (Reason::OverBudget, _) => over_budget(facts, task),
        (Reason::BranchesFailed | Reason::OutcomeUnknown, Kind::Flow) => {
            let failed = facts.branches(task).any(|branch| branch.summary.state != TaskState::Completed);
            failed
                .then_some("a branch failed")
                .or_else(|| over_budget(facts, task))
                .or_else(|| open_breaker(facts, task))
                .or_else(|| store_kept_branches_back(facts, task))
        }
        (Reason::OutcomeUnknown, Kind::Remote) => send_in_doubt(facts, task),
        (Reason::Unreachable, Kind::Remote) => unreachable(facts, task),
        (Reason::TaskLost, Kind::Remote) => never_read_back(facts, task),
        (Reason::InputTimeout, _) => unanswered(task),
        (Reason::TooLarge, _) => {
            task.work().filter(|work| work.profile.manner == Manner::Floods).map(|_| "the agent said too much")
        }
        (Reason::AgentUnavailable, Kind::Remote) => removed(facts, task),
        _ => None,
    }
}

fn without_reason<'a>(facts: &Facts<'a>, task: &TaskFacts<'a>) -> Cause {
    if task.summary.state == TaskState::Failed {
        return task.work().map(|_| "the agent failed");
    }
    if matches!(task.job.intent, Intent::Cancel | Intent::CancelHeld) {
        return Some("its caller cancelled");
    }
    if task.summary.kind == Kind::Flow {
        return facts.parent(task).map(|_| "its flow no longer needed it");
    }
    let work = task.work()?;
    let Arrival { at, process, .. } = work.arrivals[0];
    let broken = interruption(facts, task, process, &(at..=work.abandoned_at?));
    broken.map(|_| "the stream broke, at an agent that stops with it")
}

/// What broke off a call that `process` was making for the task in this period. A stop in good time does not count.
fn interruption(facts: &Facts<'_>, task: &TaskFacts<'_>, process: usize, period: &Period) -> Cause {
    let record = &facts.history.processes[process];
    let is_task_host = |host| task.requests.iter().any(|request| request.host == host);
    if record.ending.as_ref().is_some_and(|(ending, when)| *ending != Ending::Stop && overlap(when, period)) {
        Some("a crash")
    } else if facts.history.outages.iter().any(|(host, _, when)| overlap(when, period) && is_task_host(host.as_str())) {
        Some("an outage")
    } else if record.store_outages.iter().any(|when| overlap(&(*when.start()..=*when.end() + RENEWAL), period)) {
        Some("a lost store")
    } else {
        None
    }
}

fn send_in_doubt(facts: &Facts<'_>, task: &TaskFacts<'_>) -> Cause {
    let sending = task.entries(|change| *change == Change::Sending).next_back()?;
    let period = sending.entry.at..=task.ended_at();
    // The process cannot know whether such a first commit was stored, and whoever recovers the task cannot know that it sent nothing.
    let first_commit_in_doubt = sending.answer_lost && sending.stored_at == task.stored.entries[0].stored_at;
    if !first_commit_in_doubt {
        interruption(facts, task, sending.process, &period)?;
    }
    let profile = facts.first_settings(task).first()?.profile;
    let is_first_message = task.summary.remote.task_id.is_empty();
    match task.work() {
        _ if profile.manner == Manner::Idempotent => {
            let is_send = |operation| matches!(operation, Some(Operation::Send | Operation::SendStreaming));
            let mut sends = task.requests.iter().filter(|request| is_send(request.operation));
            let (first, last) = (sends.next(), sends.next_back());
            // The search that follows the last attempt may come just after the outage.
            let sends_failed = first.zip(last).is_some_and(|(first, last)| {
                last.outage.is_some() && first.at + START_TIMEOUT <= last.at + SLOW_COMMIT
            });
            (sends_failed || was_down_for_start_timeout(facts, task)).then_some("a send in doubt, and a long outage")
        }
        None => Some("a send in doubt that never arrived"),
        Some(_) if is_first_message && !facts.history.abilities[profile.name].lists => {
            Some("a send in doubt that the agent cannot list")
        }
        Some(_) => was_down_for_start_timeout(facts, task).then_some("a send in doubt, and a long outage"),
    }
}

/// Whether the gateway's calls for the task failed for `span`, up to its end.
fn calls_failed_for(task: &TaskFacts<'_>, span: Duration) -> bool {
    let mut calls = task.requests.iter().filter(|request| request.at <= task.ended_at());
    let first_failure = calls.clone().find(|request| request.outage.is_some());
    first_failure.is_some_and(|first| first.at + span <= task.ended_at() + Duration::from_millis(50))
        && calls.next_back().is_some_and(|last| last.outage.is_some())
}

/// Tasks share listings and fetches of a card, so a task's own calls may not show an outage.
fn was_down_for_start_timeout(facts: &Facts<'_>, task: &TaskFacts<'_>) -> bool {
    let hosts: Vec<_> = facts.first_settings(task).iter().map(|agent| agent.host()).collect();
    let has_lasted = |outage: &Period| {
        let until = *outage.end() + LONGEST_RETRY_PAUSE;
        *outage.start().max(&task.summary.created_at) + START_TIMEOUT <= task.ended_at() && task.ended_at() <= until
    };
    let mut outages = facts.history.outages.iter();
    calls_failed_for(task, START_TIMEOUT) || outages.any(|(host, _, when)| hosts.contains(host) && has_lasted(when))
}

fn unreachable(facts: &Facts<'_>, task: &TaskFacts<'_>) -> Cause {
    if task.work().is_some() {
        return None;
    }
    if task.requests.last().is_some_and(|request| request.outage == Some(Outage::Status(404))) {
        return calls_failed_for(task, SHORT_OUTAGE).then_some("a bare 404 that lasted");
    }
    was_down_for_start_timeout(facts, task).then_some("the agent was down for its start_timeout")
}

/// Until one of its tasks has been read back, an agent that refuses reads for long is taken to keep none.
fn never_read_back(facts: &Facts<'_>, task: &TaskFacts<'_>) -> Cause {
    let last = task.requests.iter().rfind(|request| request.at <= task.ended_at())?;
    let was_read = |other: &TaskFacts<'_>| {
        let Some(work) = other.work().filter(|_| other.summary.agent == task.summary.agent) else { return false };
        let reads = other.requests.iter().filter(|it| it.operation == Some(Operation::GetTask) && it.outage.is_none());
        let mut reads = reads.filter(|it| it.process == last.process && it.host == last.host);
        reads.any(|read| work.arrivals[0].at < read.at && read.at + NEWS_TIME < task.summary.created_at)
    };
    let has_lasted = last.outage == Some(Outage::Status(404)) && calls_failed_for(task, SHORT_OUTAGE);
    (has_lasted && !facts.tasks.iter().any(was_read)).then_some("a bare 404 that lasted, before any task was read back")
}

fn unanswered(task: &TaskFacts<'_>) -> Cause {
    let is_question =
        |change: &Change| matches!(change, Change::Status { update, .. } if update.status.state.is_interrupted());
    let asked = task.entries(is_question).next_back()?.entry.at;
    let still_asks = task.work().is_none_or(|work| work.state_at(task.ended_at()).is_interrupted());
    (still_asks && asked + INPUT_TIMEOUT <= task.ended_at()).then_some("the caller did not answer")
}

/// The earliest time at which a limit of the task, or of a flow above it, can have run out.
fn due<'a>(facts: &Facts<'a>, task: &TaskFacts<'a>) -> Option<Timestamp> {
    let limits = facts.lineage(task).flat_map(|task| {
        let own = Flow::named(&task.summary.agent)
            .map_or((task.summary.agent == "timed").then_some(DEADLINE), |flow| flow.deadline);
        // Only first stages have timeouts, so a branch's begins with its flow.
        let timeout = facts.parent(task).zip(task.summary.lineage.as_ref()).and_then(|(parent, lineage)| {
            Some(parent.summary.created_at + Flow::named(&parent.summary.agent)?.stage_of(&lineage.branch)?.timeout?)
        });
        [own.map(|deadline| task.summary.created_at + deadline), timeout]
    });
    limits.flatten().min()
}

fn missed_deadline<'a>(facts: &Facts<'a>, task: &TaskFacts<'a>) -> Cause {
    let due = due(facts, task).filter(|due| *due <= task.ended_at())?;
    let unfinished = facts.works_below(task).iter().any(|work| !work.state_at(due).is_settled());
    let planned =
        Flow::named(&task.summary.agent).map_or(1, |flow| flow.stages.iter().map(|stage| stage.agents.len()).sum());
    let last_call = task.requests.iter().rfind(|request| request.at <= task.ended_at());
    // A flow that has been running all along does not wait for a last read.
    let news_time = if facts.history.store_faults.slow_call > 0.0 { NEWS_TIME + SLOW_COMMIT } else { NEWS_TIME };
    let is_close_call = (task.summary.kind == Kind::Flow || task.summary.lineage.is_some())
        && task.ended_at() <= due + news_time
        && facts.works_below(task).iter().any(|work| !work.state_at(due - news_time).is_settled());
    if unfinished || facts.works_below(task).len() < planned {
        Some("the work was not done by its deadline")
    } else if is_close_call {
        Some("the work was done a moment before its flow's time ran out")
    } else if last_call.is_some_and(|request| request.outage.is_some()) {
        Some("the agent could not be asked at its deadline")
    } else {
        facts.branches(task).any(|branch| branch.summary.state != TaskState::Completed).then_some("a branch failed")
    }
}

fn over_budget<'a>(facts: &Facts<'a>, task: &TaskFacts<'a>) -> Cause {
    let has_budget = |task: &TaskFacts<'_>| Flow::named(&task.summary.agent).is_some_and(|flow| flow.budget.is_some());
    let is_priced = |task: &TaskFacts<'_>| task.summary.agent.ends_with("priced") || has_budget(task);
    let is_limited = task.job.caller == BUDGETED_CALLER.0 || facts.lineage(task).any(has_budget);
    (is_priced(task) && is_limited && task.work().is_none()).then_some("a budget did not allow it")
}

/// A branch whose timeout ran out while the store refused its task leaves none.
fn store_kept_branches_back<'a>(facts: &Facts<'a>, flow: &TaskFacts<'a>) -> Cause {
    let is_never_made = |change: &Change| matches!(change, Change::Step(step) if matches!(step.parse(), Ok(Step::Lost { reason: Reason::Deadline, .. })));
    let store_failed = facts.history.store_faults.slow_call > 0.0
        || facts
            .history
            .processes
            .iter()
            .flat_map(|process| &process.store_outages)
            .any(|when| overlap(when, &(flow.summary.created_at..=flow.ended_at())));
    (store_failed && flow.entries(is_never_made).next().is_some())
        .then_some("the store kept a branch from starting in time")
}

/// A branch that an open breaker turns away leaves no task, so only the flow's message tells of it.
fn open_breaker(facts: &Facts<'_>, flow: &TaskFacts<'_>) -> Cause {
    let message = flow.record.status_message()?.text();
    let failures = facts.tasks.iter().filter(|task| {
        matches!(task.summary.reason, Some(Reason::Unreachable | Reason::OutcomeUnknown))
            && task.ended_at() <= flow.ended_at()
            && message.contains(&format!("Agent {} keeps failing", task.summary.agent))
    });
    (failures.count() >= BREAKER_FAILURES).then_some("an agent's breaker was open")
}

/// Work at an agent that has left the config is finished all the same, unless it needs another message.
fn removed(facts: &Facts<'_>, task: &TaskFacts<'_>) -> Cause {
    let configs = facts.history.processes.iter().flat_map(|process| &process.configs);
    let life = task.summary.created_at..=task.ended_at();
    let mut later = configs.filter(|(period, _)| life.contains(period.start())).map(|(_, settings)| settings);
    let was_removed =
        later.any(|settings| settings.agents.iter().all(|agent| agent.name.as_ref() != Some(&task.summary.agent)));
    let needs_message = task.work().is_none_or(|work| work.state_at(task.ended_at()).is_interrupted());
    (was_removed && needs_message).then_some("its agent was removed before it could be given the work")
}
