//! A history as lines of text, in order of time.

use super::START;
use super::history::Outcome;
use super::rules::{Facts, TaskFacts};
use super::work::Step;
use crate::a2a::{Event, Operation};
use crate::tasks::{Change, TaskId};
use crate::units::Timestamp;

/// A time as seconds since the start of the run.
pub fn seconds(time: Timestamp) -> String {
    format!("{:.3}", time.since(START).as_secs_f64())
}

/// The end of a task's id.
pub fn short(id: TaskId) -> String {
    id.text()[30..].to_owned()
}

fn describe_event(event: &Event) -> String {
    match event {
        Event::Task(task) => format!("task {}", task.status.state),
        Event::Message(_) => "a message".into(),
        Event::StatusUpdate(update) => format!("status {}", update.status.state),
        Event::ArtifactUpdate(_) => "output".into(),
    }
}

fn describe_change(task: &TaskFacts<'_>, change: &Change) -> String {
    match change {
        Change::Created(header) => {
            let parent =
                header.lineage.as_ref().map(|lineage| format!(", {} of {}", lineage.branch, short(lineage.parent)));
            format!("Created at {} for job {}{}", header.agent, task.job.number, parent.unwrap_or_default())
        }
        Change::Status { update, reason } => {
            let text =
                update.status.message.as_ref().map(|message| message.text().replace('\n', " ")).unwrap_or_default();
            format!("Status {} {} {text}", update.status.state, reason.map_or("", |reason| reason.code()))
        }
        // The others hold random text, or are long.
        Change::Turn(_) => "Turn".into(),
        Change::Artifact(update) => format!("Artifact, {} parts", update.artifact.parts.len()),
        Change::Said(_) => "Said".into(),
        Change::Webhook(_, change) => format!("Webhook {change:?}").split(" { sealed").take(1).collect(),
        Change::CommandDone(_, outcome) => format!("CommandDone {outcome:?}"),
        other => format!("{other:?}").chars().take(160).collect(),
    }
}

/// All that happened. With `job`, only what befell the processes, the hosts and that job's tasks.
pub fn render(facts: &Facts<'_>, job: Option<usize>) -> String {
    let (history, mut lines) = (facts.history, Vec::new());
    let is_wanted = |number: usize| job.is_none_or(|job| job == number);
    let mut add = |at: Timestamp, line: String| lines.push((at, line));
    for (number, process) in history.processes.iter().enumerate() {
        add(process.started_at, format!("process {number} starts, as replica {}", process.replica));
        for (period, settings) in &process.configs {
            add(*period.start(), format!("process {number} reads the config in which {}", settings.change));
        }
        for period in &process.store_outages {
            add(*period.start(), format!("process {number} loses the store until {}", seconds(*period.end())));
        }
        if let Some((ending, period)) = &process.ending {
            add(*period.start(), format!("process {number}: {ending:?}, over at {}", seconds(*period.end())));
        }
    }
    for (host, outage, period) in &history.outages {
        add(*period.start(), format!("{host} is down until {}: {outage:?}", seconds(*period.end())));
    }
    for task in facts.tasks.iter().filter(|task| is_wanted(task.job.number)) {
        let id = short(task.summary.id);
        for stored in &task.stored.entries {
            let lost = if stored.answer_lost { " (answer lost)" } else { "" };
            let change = describe_change(task, &stored.entry.change);
            add(
                stored.stored_at,
                format!("  {id} process {} stores {}: {change}{lost}", stored.process, stored.entry.seq),
            );
        }
        for (at, holder) in &task.stored.holders {
            add(
                *at,
                format!("  {id} is held by {}", holder.map_or("nobody".into(), |holder| format!("process {holder}"))),
            );
        }
        for request in &task.requests {
            let operation = request.operation.map_or("something that is not in 1.0", Operation::name);
            let outage = request.outage.map(|outage| format!(": {outage:?}")).unwrap_or_default();
            add(
                request.at,
                format!("  {id} process {} asks {} for {operation}{outage}", request.process, request.host),
            );
        }
        for work in &task.works {
            for (at, step) in &work.steps {
                let step = if let Step::Status(state) = step { state.name() } else { "output" };
                add(*at, format!("  {id} at the agent, {}: {step}", work.id()));
            }
        }
        for notification in &task.notifications {
            let (event, fate) =
                (describe_event(&notification.event), if notification.received { "" } else { ", in vain" });
            add(notification.at, format!("  {id} process {} notifies of {event}{fate}", notification.process));
        }
    }
    for call in history.caller_calls.iter().filter(|call| is_wanted(call.job)) {
        let outcome = match &call.outcome {
            Outcome::Saw(event) => describe_event(event),
            Outcome::Refused(kind, message) => format!("{kind:?}: {message}"),
            Outcome::StreamEnded(_) => "the end of the stream".into(),
            Outcome::Disconnected => "no more, as the connection closed".into(),
        };
        let (operation, began) = (call.operation.name(), seconds(*call.period.start()));
        let line = format!(
            "  job {} {operation} by {} at process {} since {began} gets {outcome}",
            call.job, call.caller, call.process
        );
        add(*call.period.end(), line);
    }
    lines.sort_by_key(|(at, _)| *at);
    let store = if history.shared { "shared" } else { "lone" };
    let head = match job {
        Some(job) => format!("a {store} store; {:?}\n", history.jobs[job]),
        None => format!("a {store} store; {:?}\n", history.abilities),
    };
    lines.into_iter().fold(head, |text, (at, line)| text + &format!("{:>9} {line}\n", seconds(at)))
}
