//! Rules about what callers and webhooks are shown.

use super::facts::Sighting;
use super::{Facts, Findings, TaskFacts};
use crate::a2a::{ErrorKind, Event, Json, Message, Part, Role, TaskState};
use crate::simulation::agents::{Manner, SECRET};
use crate::simulation::history::{NEVER, Outcome};
use crate::simulation::trace::seconds;
use crate::simulation::work::REMOTE_ID;
use crate::tasks::{Kind, TaskRecord};

pub(super) fn durable_before_visible(facts: &Facts<'_>, found: &mut Findings) {
    for sighting in &facts.sightings {
        match facts.task_of(sighting) {
            Some(task) if was_stored(task, sighting) => {}
            Some(task) => {
                found.of_task(task, format!("what was shown at {} was not stored by then", seconds(sighting.at)))
            }
            None => found.of_run(format!("job {} was shown a task that is not stored", sighting.job.number)),
        }
    }
}

/// Whether some beginning of the log that was stored by then gives what was seen.
fn was_stored(task: &TaskFacts<'_>, Sighting { at, event, .. }: &Sighting<'_>) -> bool {
    let mut entries =
        task.stored.entries.iter().take_while(|stored| stored.stored_at <= *at).map(|stored| &stored.entry);
    match event {
        Event::StatusUpdate(_) | Event::ArtifactUpdate(_) => {
            entries.any(|entry| task.record.event(entry).as_ref() == Some(event))
        }
        Event::Message(seen) => {
            entries.any(|entry| entry.change.message().is_some_and(|said| said.parts == seen.parts))
        }
        Event::Task(seen) => {
            let Some(mut record) = TaskRecord::fold(entries.next()) else { return false };
            entries.any(|entry| {
                record.apply(entry);
                record.summary().state == seen.status.state && {
                    let stored = record.task(Some(0));
                    // Lists leave artifacts out.
                    stored.status == seen.status && (seen.artifacts.is_empty() || stored.artifacts == seen.artifacts)
                }
            })
        }
    }
}

pub(super) fn belongs_to_principal(facts: &Facts<'_>, found: &mut Findings) {
    for call in facts.history.caller_calls.iter().filter(|call| call.caller != facts.history.jobs[call.job].caller) {
        use ErrorKind::{AgentNotFound, TaskNotFound, Unavailable};
        if !matches!(
            call.outcome,
            Outcome::Disconnected | Outcome::Refused(TaskNotFound | AgentNotFound | Unavailable, _)
        ) {
            found.of_run(format!("{} told a stranger that the task of job {} exists", call.operation.name(), call.job));
        }
    }
    for sighting in &facts.sightings {
        let Some(task) = facts.task_of(sighting) else { continue };
        if task.job.number != sighting.job.number || task.summary.owner.caller != sighting.job.caller {
            found.of_task(task, format!("it was shown to job {}", sighting.job.number));
        }
        if Json::of(sighting.event).get().contains(REMOTE_ID) {
            found.of_task(task, "its caller was shown an id of the agent");
        }
    }
}

/// A part as the view of the confiding agent leaves it.
fn without_secret(part: &Part) -> Part {
    let text = part.as_data().map_or("null", Json::get).replace(&format!(r#","private":"{SECRET}""#), "");
    Part::data(&text.parse::<Json>().expect("the rest is JSON"))
}

pub(super) fn payloads_untouched(facts: &Facts<'_>, found: &mut Findings) {
    for task in &facts.tasks {
        let Some(work) = task.work() else { continue };
        if task.summary.lineage.is_none() && work.arrivals[0].message.parts != task.job.parts() {
            found.of_task(task, "the agent got other parts than the caller sent");
        }
        // A task keeps the view that it began with.
        let (said, output) = (work.output_by(NEVER), task.output());
        let fits = |has_view: bool| match has_view {
            true => said.iter().map(without_secret).collect::<Vec<_>>().starts_with(&output),
            false => said.starts_with(&output),
        };
        let views: Vec<_> = facts.first_settings(task).iter().map(|agent| agent.has_view).collect();
        if !views.iter().any(|has_view| fits(*has_view)) {
            found.of_task(task, format!("its output is not the agent's, under the view it began with ({views:?})"));
        }
        let stores_secret = || task.stored.entries.iter().any(|stored| format!("{:?}", stored.entry).contains(SECRET));
        if work.profile.manner == Manner::Confides && !views.contains(&false) && stores_secret() {
            found.of_task(task, "what its view hides is in the store");
        }
    }
}

pub(super) fn never_worse(facts: &Facts<'_>, found: &mut Findings) {
    for task in facts.tasks.iter().filter(|task| task.summary.state == TaskState::Completed) {
        let output = task.output();
        if task.summary.kind == Kind::Flow {
            let result = Json::of(&output);
            if !facts.works_below(task).iter().any(|work| result.get().contains(&work.mark())) {
                found.of_task(task, "the flow completed without any agent's answer");
            }
        } else if task.work().is_some_and(|work| output.len() < work.output_by(NEVER).len()) {
            found.of_task(task, "it completed with less than the agent said");
        }
    }
    for sighting in facts.sightings.iter().filter(|sighting| !is_valid(sighting.event)) {
        found.of_run(format!("job {} was shown what is not valid A2A: {:?}", sighting.job.number, sighting.event));
    }
}

/// Whether an event has the fields that A2A requires.
fn is_valid(event: &Event) -> bool {
    let is_whole = |message: &Message| {
        !message.message_id.is_empty() && message.role != Role::Unspecified && !message.parts.is_empty()
    };
    let status_is_valid = event
        .status()
        .is_none_or(|status| status.state != TaskState::Unspecified && status.message.as_ref().is_none_or(is_whole));
    status_is_valid
        && match event {
            Event::Message(message) => is_whole(message),
            Event::Task(task) => {
                task.history.iter().all(is_whole) && task.artifacts.iter().all(|it| !it.parts.is_empty())
            }
            Event::ArtifactUpdate(update) => {
                !update.artifact.artifact_id.is_empty() && !update.artifact.parts.is_empty()
            }
            Event::StatusUpdate(update) => !update.context_id.is_empty(),
        }
}
