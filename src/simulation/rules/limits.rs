//! Rules about memory, money and how much an agent is given at once.

use std::time::Duration;

use super::{Facts, Findings, TaskFacts};
use crate::a2a::TaskState;
use crate::simulation::agents::{Manner, PRICE};
use crate::simulation::settings::{BUDGETED_CALLER, CONCURRENCY, Flow, TASK_LIMIT};
use crate::simulation::trace::seconds;
use crate::simulation::work::{Arrival, Work};
use crate::tasks::Change;
use crate::units::Amount;

/// A replica that takes over a task may have let another start before it knew of this one.
const TAKEOVER: Duration = Duration::from_secs(5);

pub(super) fn bounded(facts: &Facts<'_>, found: &mut Findings) {
    for task in &facts.tasks {
        let size: usize =
            task.entries(|change| matches!(change, Change::Artifact(_))).map(|it| it.entry.change.size()).sum();
        if size > TASK_LIMIT {
            found.of_task(task, format!("its output takes {size} bytes"));
        }
    }
    if facts.history.leftover_tokio_tasks > 0 {
        found.of_run(format!("{} tokio tasks outlived their processes", facts.history.leftover_tokio_tasks));
    }
}

pub(super) fn memory_follows_work(facts: &Facts<'_>, found: &mut Findings) {
    let open = facts.tasks.iter().filter(|task| task.summary.open).count();
    if facts.history.resident_tasks > open {
        found.of_run(format!("{} tasks were in memory at the end, with {open} open", facts.history.resident_tasks));
    }
}

/// What these tasks cost at their agents, as far as a budget could have prevented it.
fn spending<'a>(tasks: impl Iterator<Item = &'a TaskFacts<'a>>) -> Amount {
    let paid: Vec<_> =
        tasks.filter_map(|task| Some((task, task.work()?.cost))).filter(|(_, cost)| cost.0 > 0).collect();
    // A branch's cost is reserved when its id is made, which a crash can put long before its task.
    let last_start = paid.iter().map(|(task, _)| task.summary.id.made_at()).max();
    // A task that began before its agent had ever reported a cost counts only once it has its own report.
    let was_known = |task: &TaskFacts<'_>| {
        let mut reports = task.entries(|change| matches!(change, Change::CostReported(_)));
        task.record.reserved().is_none_or(|reserved| reserved >= PRICE)
            || reports.any(|report| Some(report.stored_at) < last_start)
    };
    paid.iter().filter(|(task, _)| was_known(task)).fold(Amount(0), |total, (_, cost)| total + *cost)
}

/// No agent costs more than its `cost`, or than it has reported before.
pub(super) fn budgets_hold(facts: &Facts<'_>, found: &mut Findings) {
    let (caller, budget) = BUDGETED_CALLER;
    let spent = spending(facts.tasks.iter().filter(|task| task.job.caller == caller));
    if spent > budget {
        found.of_run(format!("{caller} spent {spent} of {budget}"));
    }
    for task in &facts.tasks {
        if let Some(budget) = Flow::named(&task.summary.agent).and_then(|flow| flow.budget)
            && let spent = spending(facts.branches(task))
            && spent > budget
        {
            found.of_task(task, format!("it spent {spent} of {budget}"));
        }
        // The agent's question carries its report, so a task that has shown the question has had the report.
        let asked = task.record.turns().len() > 1;
        if let Some(work) = task.work().filter(|work| asked && work.profile.manner == Manner::ReportsCost)
            && task.summary.state == TaskState::Completed
            && task.summary.usage.cost != work.cost
        {
            found.of_task(
                task,
                format!("it is charged {}, and its agent reported {}", task.summary.usage.cost, work.cost),
            );
        }
    }
}

pub(super) fn concurrency_holds(facts: &Facts<'_>, found: &mut Findings) {
    let is_narrow = |work: &&Work| work.profile.manner == Manner::Narrow;
    let narrow: Vec<_> = facts.tasks.iter().filter_map(|task| Some((task, task.work().filter(is_narrow)?))).collect();
    for (task, work) in &narrow {
        for arrival in &work.arrivals {
            let is_beside = |(other_task, other): &&(&TaskFacts<'_>, &Work)| {
                other.number != work.number
                    && other.state_at(arrival.at) == TaskState::Working
                    && other_task.ended_at() > arrival.at
                    && counts_against(facts, other_task, other, arrival)
            };
            let beside = narrow.iter().filter(is_beside).count();
            if beside >= CONCURRENCY {
                found.of_task(
                    task,
                    format!("its message arrived at {} while {beside} others were at work", seconds(arrival.at)),
                );
            }
        }
    }
}

/// Whether the replica that sent `arrival` had to count this work. The limit is per replica.
fn counts_against(facts: &Facts<'_>, task: &TaskFacts<'_>, work: &Work, arrival: &Arrival) -> bool {
    let Some(own) = work.arrivals.iter().rfind(|own| own.at <= arrival.at) else { return false };
    !facts.history.shared
        || task.holder_at(arrival.at).is_some_and(|(holder, since)| {
            holder == arrival.process && (since <= own.at || since + TAKEOVER <= arrival.at)
        })
}
