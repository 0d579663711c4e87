//! Shows that each rule can fail, by tampering with the history of a real run.

use std::sync::Arc;
use std::time::Duration;

use super::{Facts, RULES};
use crate::a2a::{ErrorKind, Operation, Part, TaskState};
use crate::simulation::agents::PROFILES;
use crate::simulation::history::{History, OutboundRequest, Outcome};
use crate::simulation::run;
use crate::simulation::settings::TASK_LIMIT;
use crate::simulation::work::Step;
use crate::store::simulated::StoredTask;
use crate::tasks::{Change, Entry, Reason};
use crate::units::Amount;

fn each_step(history: &mut History, change: impl Fn(&mut Step)) {
    history.works.iter_mut().flat_map(|work| &mut work.steps).for_each(|(_, step)| change(step));
}

fn each_change(history: &mut History, change: impl Fn(&mut Change)) {
    for stored in history.tasks.iter_mut().flat_map(|task| &mut task.entries) {
        change(&mut Arc::<Entry>::make_mut(&mut stored.entry).change);
    }
}

fn completed(history: &mut History) -> impl Iterator<Item = &mut StoredTask> {
    history.tasks.iter_mut().filter(|task| task.summary.state == TaskState::Completed)
}

fn repeat_sends(history: &mut History, change: impl Fn(OutboundRequest) -> OutboundRequest) {
    let sends: Vec<_> = history.requests.iter().filter(|request| !request.message_id.is_empty()).cloned().collect();
    history.requests.extend(sends.into_iter().map(change));
}

type Tampering = fn(&mut History);

/// Each way to tamper, with the rule that has to notice.
const TAMPERINGS: &[(&str, Tampering)] = &[
    ("durable-before-visible", |history| {
        let entries = history.tasks.iter_mut().flat_map(|task| &mut task.entries[1..]);
        entries.for_each(|stored| stored.stored_at = stored.stored_at + Duration::from_millis(10));
    }),
    ("never-twice", |history| {
        repeat_sends(history, |send| OutboundRequest { at: send.at + Duration::from_secs(1), ..send });
    }),
    ("never-twice", |history| history.works.push(history.works[0].clone())),
    ("belongs-to-principal", |history| {
        let call = &mut history.caller_calls[0];
        call.caller = "mallory";
        call.outcome = Outcome::Refused(ErrorKind::Forbidden, String::new());
    }),
    ("terminal-is-final-and-true", |history| {
        each_step(history, |step| {
            if let Step::Status(state @ TaskState::Completed) = step {
                *state = TaskState::Failed;
            }
        });
    }),
    ("outlives-connection", |history| {
        let operation = Some(Operation::CancelTask);
        repeat_sends(history, |send| OutboundRequest { operation, message_id: "".into(), ..send });
    }),
    ("payloads-untouched", |history| {
        each_step(history, |step| {
            if let Step::Output(part) = step {
                *part = Part::data(&part.as_data().unwrap().parse::<serde_json::Value>().unwrap());
            }
        });
    }),
    ("credentials-stay", |history| history.requests[0].host = "elsewhere.test".into()),
    ("bounded", |history| history.leftover_tokio_tasks += 1),
    ("bounded", |history| {
        each_change(history, |change| {
            if let Change::Artifact(update) = change {
                update.artifact.name = "x".repeat(TASK_LIMIT).into();
            }
        });
    }),
    ("never-worse", |history| {
        history.works.iter_mut().for_each(|work| work.steps.insert(1, work.steps[1].clone()));
    }),
    ("no-healthy-task-fails", |history| {
        for task in completed(history) {
            task.summary.state = TaskState::Failed;
            task.summary.reason = Some(Reason::Deadline);
        }
    }),
    ("memory-follows-work", |history| history.resident_tasks = history.tasks.len()),
    ("budgets-hold", |history| history.works.iter_mut().for_each(|work| work.cost = Amount(10_000_000))),
    ("concurrency-holds", |history| {
        let narrow = PROFILES.iter().find(|profile| profile.name == "narrow").unwrap();
        history.works.iter_mut().for_each(|work| work.profile = narrow);
    }),
    ("webhooks-in-order", |history| history.notifications.reverse()),
    ("webhooks-in-order", |history| history.notifications.clear()),
    ("webhooks-from-holder", |history| history.notifications[0].process += 1),
    ("every-task-ends", |history| completed(history).for_each(|task| task.summary.open = true)),
    ("no-panic", |history| history.panics.push("a panic".into())),
];

#[test]
fn each_rule_can_fail() {
    let history = run(0);
    let facts = Facts::new(&history);
    for rule in &RULES {
        let before = rule.violations(&facts).len();
        let tamperings: Vec<_> = TAMPERINGS.iter().filter(|(name, _)| *name == rule.name).collect();
        assert!(!tamperings.is_empty(), "nothing tests {}", rule.name);
        for (_, tamper) in tamperings {
            let mut history = history.clone();
            tamper(&mut history);
            assert!(rule.violations(&Facts::new(&history)).len() > before, "{} noticed nothing", rule.name);
        }
    }
}
