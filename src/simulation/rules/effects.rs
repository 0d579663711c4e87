//! Rules about what the gateway does at agents, and how tasks end.

use std::collections::HashSet;

use super::{Facts, Findings, TaskFacts};
use crate::a2a::{Operation, TaskState};
use crate::simulation::agents::Manner;
use crate::simulation::callers::Intent;
use crate::simulation::history::{NEVER, Outcome};
use crate::simulation::settings::credential_for;
use crate::tasks::{Change, Kind, Reason};

pub(super) fn never_twice(facts: &Facts<'_>, found: &mut Findings) {
    for request in facts.history.requests.iter().filter(|request| !request.message_id.is_empty()) {
        if facts.task_of_span(request.span_id).is_none() {
            found.of_run(format!("{} got a message of no stored task", request.host));
        }
    }
    let mut started = HashSet::new();
    for task in &facts.tasks {
        let sends: Vec<_> = task.requests.iter().filter(|request| !request.message_id.is_empty()).collect();
        for send in &sends {
            let recorded = task.entries(|change| *change == Change::Sending).any(|stored| stored.stored_at <= send.at);
            if !recorded {
                found.of_task(task, "a message left before it was recorded");
            }
        }
        for work in task.works.iter().filter(|work| work.profile.manner != Manner::Idempotent) {
            for arrival in &work.arrivals {
                if sends.iter().any(|send| send.message_id == arrival.message.message_id && send.at > arrival.at) {
                    found.of_task(
                        task,
                        format!("{} was sent again after it had started work", arrival.message.message_id),
                    );
                }
            }
        }
        // A caller's repeat, or a flow that resumes, must not start the work again under another task.
        let purpose = (task.job.number, task.summary.lineage.as_ref().map(|lineage| (lineage.parent, &lineage.branch)));
        let starts = task.works.len() + usize::from(!task.branches.is_empty());
        if starts > 1 || starts == 1 && !started.insert(purpose) {
            found.of_task(task, "its work was started twice");
        }
    }
}

pub(super) fn terminal_is_final_and_true(facts: &Facts<'_>, found: &mut Findings) {
    for task in &facts.tasks {
        let is_end =
            |change: &Change| matches!(change, Change::Status { update, .. } if update.status.state.is_terminal());
        let Some(end) = task.entries(is_end).next() else { continue };
        if task.entries(Change::is_event).any(|stored| stored.entry.seq > end.entry.seq) {
            found.of_task(task, "it changed after its end");
        }
        if task.summary.kind == Kind::Flow || task.summary.reason.is_some() {
            continue;
        }
        let (state, at_agent) = (task.summary.state, task.work().map(|work| work.state_at(task.ended_at())));
        if at_agent.map_or(state != TaskState::Canceled, |at_agent| at_agent != state) {
            found.of_task(task, format!("it is {state} with no reason, and the agent had it {at_agent:?}"));
        }
    }
}

/// Whether the task's caller, or a flow above it, wanted it to end.
pub(super) fn was_called_off(facts: &Facts<'_>, task: &TaskFacts<'_>) -> bool {
    matches!(task.job.intent, Intent::Cancel | Intent::CancelHeld) || facts.parent(task).is_some()
}

pub(super) fn outlives_connection(facts: &Facts<'_>, found: &mut Findings) {
    for task in facts.tasks.iter().filter(|task| !was_called_off(facts, task)) {
        let cancels =
            |before| task.requests.iter().any(|it| it.operation == Some(Operation::CancelTask) && it.at < before);
        let ended_by_gateway = task.summary.reason.is_some_and(|reason| reason != Reason::NotNeeded);
        if cancels(if ended_by_gateway { task.ended_at() } else { NEVER }) {
            found.of_task(task, "it was cancelled at its agent, though its caller never asked");
        }
    }
    for call in &facts.history.caller_calls {
        if let Outcome::StreamEnded(state) = call.outcome
            && !state.is_settled()
        {
            found.of_run(format!("a stream of job {} ended without an error while its task was {state}", call.job));
        }
    }
}

pub(super) fn credentials_stay(facts: &Facts<'_>, found: &mut Findings) {
    for request in &facts.history.requests {
        if !request.credential.starts_with(&credential_for(&request.host)) {
            found.of_run(format!("{} was shown {:?}", request.host, request.credential));
        }
    }
    for task in &facts.tasks {
        // The agent's id for a task means nothing at another address.
        let Some(work) = task.work() else { continue };
        if let Some(stray) =
            task.requests.iter().find(|request| request.at > work.arrivals[0].at && request.host != work.host)
        {
            found.of_task(task, format!("it began at {}, and {} was asked about it", work.host, stray.host));
        }
    }
    for notification in &facts.history.notifications {
        if notification.credentials != ["".into(), facts.history.jobs[notification.job].webhook_config().token.0] {
            found.of_run(format!("the webhook of job {} was shown {:?}", notification.job, notification.credentials));
        }
    }
}

pub(super) fn every_task_ends(facts: &Facts<'_>, found: &mut Findings) {
    let Some(last_stop) = facts
        .history
        .processes
        .iter()
        .filter_map(|process| process.ending.as_ref())
        .map(|(_, period)| *period.end())
        .max()
    else {
        return;
    };
    for task in &facts.tasks {
        if task.summary.open {
            found.of_task(task, format!("it is still open, and {}", task.summary.state));
        } else if let Some(work) = task.work().filter(|_| !task.summary.remote.task_id.is_empty())
            && !work.state_at(last_stop).is_terminal()
            // A task that its agent does not show is sent no cancel. Another rule judges whether it was lost fairly.
            && task.summary.reason != Some(crate::tasks::Reason::TaskLost)
        {
            found.of_task(task, format!("it has ended, and its agent still has it {}", work.state_at(last_stop)));
        }
    }
}
