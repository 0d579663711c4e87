//! A task's log as operators read it: what happened and when, and never what was said. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::reply::{Time, millis};
use crate::a2a::{Message, TaskState};
use crate::flows::Step;
use crate::tasks::{Change, Entry, Kind, Reason, WebhookChange};
use crate::units::Timestamp;

/// Something that happened to a task.
#[derive(Serialize, ToSchema)]
pub(super) struct Event {
    /// Its place in the task's log, which is also its id in a caller's stream.
    seq: u64,
    at: Time,
    /// The task's state afterwards.
    #[schema(value_type = String)]
    #[serde(serialize_with = "state_name")]
    state: TaskState,
    /// Such as `status`, `attempt`, `attempt-failed`, `artifact` or `webhook-failed`.
    kind: &'static str,
    /// For people.
    detail: String,
    /// How many like events in a row this stands for. `seq` and `at` are those of the first.
    count: u64,
}

fn state_name<S: serde::Serializer>(state: &TaskState, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(state.name())
}

/// The timeline of a task of this kind.
pub(super) fn events(entries: &[Arc<Entry>], kind: Kind) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    let mut state = TaskState::Submitted;
    for entry in entries {
        let (what, detail) = match &entry.change {
            Change::Status { update, reason } if update.status.state != state => {
                state = update.status.state;
                ("status", reason.map_or_else(String::new, |reason| ending(reason, update.status.message.as_ref())))
            }
            // A flow's progress repeats its steps.
            Change::Status { .. } if kind == Kind::Flow => continue,
            change => match describe(change) {
                Some(described) => described,
                None => continue,
            },
        };
        match events.last_mut() {
            Some(last) if (last.kind, last.state, &last.detail) == (what, state, &detail) => last.count += 1,
            _ => events.push(Event { seq: entry.seq, at: Time(entry.at), state, kind: what, detail, count: 1 }),
        }
    }
    events
}

/// Milliseconds in each state that is not terminal.
pub(super) fn time_in_state(events: &[Event], now: Timestamp) -> BTreeMap<&'static str, u64> {
    let ends = events.iter().skip(1).map(|event| event.at.0).chain([now]);
    let mut spent = BTreeMap::new();
    for (event, end) in events.iter().zip(ends).filter(|(event, _)| !event.state.is_terminal()) {
        *spent.entry(event.state.name()).or_default() += millis(end.since(event.at.0));
    }
    spent
}

fn ending(reason: Reason, message: Option<&Message>) -> String {
    // These messages quote an agent's error, or the values of branches.
    let has_payload =
        matches!(reason, Reason::AgentError | Reason::NoAgreement | Reason::BranchesFailed | Reason::FlowError);
    message
        .filter(|_| !has_payload)
        .map_or_else(|| reason.to_string(), |message| format!("{reason}: {}", message.text()))
}

fn describe(change: &Change) -> Option<(&'static str, String)> {
    Some(match change {
        Change::Created(header) => ("created", format!("Created for {}", header.owner.principal)),
        Change::Turn(_) => ("message", "The caller's message is queued".into()),
        Change::Sending => ("attempt", "Sending to the agent".into()),
        Change::Unsent { cause, doubtful: false } => ("attempt-failed", format!("Not delivered: {cause}")),
        Change::Unsent { cause, doubtful: true } => ("attempt-failed", format!("Perhaps delivered: {cause}")),
        Change::Delivered { bare: true, .. } => ("delivered", "The agent answered with a message, and no task".into()),
        Change::Delivered { .. } => ("delivered", "The message is delivered".into()),
        Change::Refused(error) | Change::RefusedByBranch(_, error) => {
            ("refused", format!("The agent refused the message: {}", error.kind.reason()))
        }
        Change::Status { .. } => ("progress", "The agent reported progress".into()),
        Change::Artifact(_) => ("artifact", "An artifact, or a chunk of one".into()),
        Change::Said(_) => ("said", "A message from the agent".into()),
        Change::CancelRequested(_) => ("cancel", "A cancel is asked for".into()),
        Change::CancelRefused(error) => {
            ("cancel-refused", format!("The agent refused to cancel: {}", error.kind.reason()))
        }
        Change::LateOutcome(Some(state)) => ("late-outcome", format!("At the agent, the task ended as {state}")),
        Change::LateOutcome(None) => ("late-outcome", "How the task ended at the agent is not known".into()),
        Change::Webhook(id, change) => webhook(id, change)?,
        Change::Step(step) => ("step", self::step(&step.parse().ok()?)?),
        Change::Note(note) => ("note", note.to_string()),
        Change::Withdrawn(_) | Change::Joined(_) | Change::Described { .. } | Change::Usage(_) => return None,
        Change::Reserved(_) | Change::CostReported(_) | Change::CommandDone(..) | Change::ContextNamed(_) => {
            return None;
        }
    })
}

fn webhook(id: &str, change: &WebhookChange) -> Option<(&'static str, String)> {
    let (kind, what) = match change {
        WebhookChange::Set { .. } => ("webhook-set", "is set".into()),
        WebhookChange::SnapshotDue => ("webhook-set", "came with a repeated send, and is owed the task".into()),
        WebhookChange::Deleted => ("webhook-deleted", "is deleted".into()),
        WebhookChange::Delivered { .. } => ("webhook-delivered", "took a delivery".into()),
        WebhookChange::Failed { cause } => ("webhook-failed", format!("failed, and will be tried again: {cause}")),
        WebhookChange::Retrying => return None,
        WebhookChange::GaveUp { through } => {
            ("webhook-gave-up", format!("failed for too long; events up to {through} are dropped"))
        }
    };
    Some((kind, format!("Webhook {id} {what}")))
}

fn step(step: &Step) -> Option<String> {
    let (branch, what) = match step {
        Step::Opened { stage } => return Some(format!("Stage {stage} begins")),
        Step::Expired => return Some("The flow is past its deadline".into()),
        Step::Started { branch, child } => (branch, format!("starts at {}", child.agent)),
        // A template's error quotes no payload, and a view hides it from the caller.
        Step::Refused { branch, reason: Reason::FlowError, cause } => (branch, format!("has no task: {cause}")),
        Step::Refused { branch, reason, .. } | Step::Lost { branch, reason, .. } => {
            (branch, format!("has no task: {reason}"))
        }
        Step::Asked { branch, .. } => (branch, "asks the caller".into()),
        Step::Answered { branch, .. } => (branch, "has its answer".into()),
        Step::Resumed { branch } => (branch, "goes on without an answer".into()),
        Step::TimedOut { branch } => (branch, "is past its timeout".into()),
        Step::Ended { branch, state, .. } => (branch, format!("ends as {state}")),
        _ => return None,
    };
    Some(format!("Branch {} {what}", branch + 1))
}
