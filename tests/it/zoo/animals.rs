//! Agents that each tell one lie. Without `lies`, each is its own honest twin, with the same card.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use a2a_gateway::internals::a2a::{
    Content, ErrorKind, Event, Operation, Part, Request, Response, Task, TaskState, TaskStatus,
};
use a2a_gateway::internals::samples::Job;
use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use crate::support::{Agent, Dialect, fetch, http};

pub const NAME: &str = "animal";
pub const TOKEN: &str = "partner-token-0123456789";

/// The contract of [`adder`]: the lines of a skill's table. Its schema is [`SUM_SCHEMA`], in `sum.json`.
pub const SUMS: &str = "
    output_schema = 'sum.json'
    probes = [{ vars = { a = { min = 1, max = 1000000 }, b = { min = 1, max = 1000000 } }, text = 'Add {{ a }} and {{ b }}', path = '$.sum', equals = '{{ a + b }}' }]";
pub const SUM_SCHEMA: &str = r#"{"type": "object", "required": ["sum"], "properties": {"sum": {"type": "integer"}}, "additionalProperties": false}"#;

/// The sum of the whole numbers in the message.
pub fn sum(job: &Job) -> i64 {
    job.text().split(' ').filter_map(|word| word.parse::<i64>().ok()).sum()
}

/// Completes each task with what `answer` makes of the right sum.
fn adder(answer: impl Fn(i64) -> Value + Send + Sync + 'static) -> Agent {
    Agent::new(NAME, move |job| {
        job.complete(Part::data(&answer(sum(&job))));
        async {}
    })
}

fn echo() -> Agent {
    Agent::echo(NAME)
}

fn when(lies: bool, agent: Agent, lie: impl FnOnce(Agent) -> Agent) -> Agent {
    if lies { lie(agent) } else { agent }
}

fn declaring(agent: Agent, pointer: &'static str, value: Value) -> Agent {
    agent.card(move |card| *card.pointer_mut(pointer).unwrap() = value.clone())
}

fn also_at(agent: Agent, binding: &'static str, version: &'static str) -> Agent {
    agent.card(move |card| {
        let url = card["supportedInterfaces"][0]["url"].clone();
        let interface = json!({"url": url, "protocolBinding": binding, "protocolVersion": version});
        card["supportedInterfaces"].as_array_mut().unwrap().push(interface);
    })
}

fn answering(part: Part) -> Agent {
    Agent::new(NAME, move |job| {
        job.complete(part.clone());
        async {}
    })
}

/// Works, lets `meddle` in, and completes.
fn meddling(lies: bool, meddle: fn(&Job)) -> Agent {
    Agent::new(NAME, move |job| async move {
        job.working("");
        if lies {
            meddle(&job);
        }
        job.complete(Part::text("done"));
    })
}

fn progress(job: &Job, edit: fn(&mut a2a_gateway::internals::a2a::StatusUpdate)) {
    let mut event = job.status_event(TaskState::Working, Vec::new());
    if let Event::StatusUpdate(update) = &mut event {
        edit(update);
    }
    job.emit_unrecorded(event);
}

pub fn speaks_only_the_old_version(lies: bool) -> Agent {
    let old = |agent: Agent| agent.dialects(&[Dialect::V03]).card(|card| card["protocolVersion"] = "1.0".into());
    when(lies, echo().dialects(&[Dialect::JsonRpc]), old)
}

pub fn has_dropped_the_old_version(lies: bool) -> Agent {
    when(lies, echo(), |agent| also_at(agent.dialects(&[Dialect::JsonRpc]), "JSONRPC", "0.3"))
}

pub fn has_no_rest_routes(lies: bool) -> Agent {
    echo().intercept_http(move |request| {
        let rest = ["/tasks", "/message"].iter().any(|prefix| request.uri.path().starts_with(prefix));
        (lies && rest).then(|| (StatusCode::NOT_FOUND, "Not Found").into_response())
    })
}

pub fn has_no_grpc_service(lies: bool) -> Agent {
    when(lies, echo(), |agent| also_at(agent.dialects(&[Dialect::JsonRpc]), "GRPC", "1.0"))
}

pub fn does_not_stream(lies: bool) -> Agent {
    when(lies, echo(), |agent| declaring(agent.poll_only(), "/capabilities/streaming", true.into()))
}

pub fn subscribes_but_does_not_stream_sends(lies: bool) -> Agent {
    when(lies, echo(), |agent| agent.refuse(Operation::SendStreaming, ErrorKind::UnsupportedOperation))
}

pub fn answers_streams_in_one_piece(lies: bool) -> Agent {
    echo().dialects(&[Dialect::Rest]).intercept_http(move |request| {
        let reply = json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "done"}]}});
        (lies && request.uri.path().ends_with(":stream")).then(|| axum::Json(reply).into_response())
    })
}

fn notifier(calls: bool) -> Agent {
    Agent::new(NAME, move |job| async move {
        job.complete(Part::text("done"));
        if let Some(webhook) = job.request().configuration.task_push_notification_config.as_ref().filter(|_| calls) {
            fetch(http().post(webhook.url.as_str()).json(&Event::Task(job.task()))).await;
        }
    })
}

pub fn has_no_push(lies: bool) -> Agent {
    declaring(when(!lies, notifier(!lies), Agent::push_configs), "/capabilities/pushNotifications", true.into())
}

pub fn never_calls_its_webhooks(lies: bool) -> Agent {
    notifier(!lies).push_configs()
}

pub fn has_no_extended_card(lies: bool) -> Agent {
    let agent = when(!lies, echo(), |agent| agent.extended_card(|card| card["version"] = "2".into()));
    declaring(agent, "/capabilities/extendedAgentCard", true.into())
}

pub fn lets_anyone_in(lies: bool) -> Agent {
    when(!lies, echo(), |agent| agent.bearer(TOKEN)).card(|card| {
        card["securitySchemes"] = json!({"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
        card["securityRequirements"] = json!([{"schemes": {"bearer": {"list": []}}}]);
    })
}

pub fn refuses_its_declared_input(lies: bool) -> Agent {
    let refusal = ErrorKind::ContentTypeNotSupported;
    when(lies, echo(), |agent| agent.refuse(Operation::Send, refusal).refuse(Operation::SendStreaming, refusal))
}

pub fn sends_an_undeclared_file(lies: bool) -> Agent {
    let media_type = if lies { "application/zip" } else { "image/png" }.into();
    let agent = answering(Part { media_type, ..Content::Raw("AA==".into()).into() });
    declaring(agent, "/defaultOutputModes", json!(["image"]))
}

pub fn sends_prose_for_json(lies: bool) -> Agent {
    let agent = answering(if lies { Part::text("three") } else { Part::data(&3) });
    declaring(agent, "/defaultOutputModes", json!(["application/json"]))
}

pub fn changes_its_task_id(lies: bool) -> Agent {
    meddling(lies, |job| progress(job, |update| update.task_id = "another".into()))
}

pub fn changes_its_context_id(lies: bool) -> Agent {
    meddling(lies, |job| progress(job, |update| update.context_id = "another".into()))
}

pub fn goes_back_to_submitted(lies: bool) -> Agent {
    meddling(lies, |job| job.status(TaskState::Submitted, ""))
}

pub fn streams_on_after_the_end(lies: bool) -> Agent {
    meddling(lies, |job| {
        job.emit_unrecorded(job.status_event(TaskState::Completed, Vec::new()));
        job.working("");
    })
}

pub fn reopens_finished_tasks(lies: bool) -> Agent {
    meddling(lies, |job| {
        job.complete(Part::text("done"));
        job.record_silently(&job.status_event(TaskState::Failed, Vec::new()));
    })
}

pub fn stores_other_output_than_it_streams(lies: bool) -> Agent {
    meddling(lies, |job| {
        job.complete(Part::text("done"));
        job.record_silently(&job.artifact_event("result", vec![Part::text("undone")], false, true));
    })
}

pub fn only_pretends_to_cancel(lies: bool) -> Agent {
    echo().intercept(move |received| async move {
        let Request::CancelTask(cancel) = received.request else { return None };
        let status = TaskStatus::new(TaskState::Canceled, None);
        lies.then(|| Ok(Response::Task(Task { id: cancel.id, status, ..Task::default() })))
    })
}

pub fn adds_wrongly(lies: bool) -> Agent {
    adder(move |sum| json!({"sum": sum + i64::from(lies)}))
}

pub fn has_a_canned_answer(lies: bool) -> Agent {
    adder(move |sum| json!({"sum": if lies { 42 } else { sum }}))
}

pub fn breaks_its_schema(lies: bool) -> Agent {
    adder(move |sum| if lies { json!({"sum": sum, "extra": 1}) } else { json!({"sum": sum}) })
}

/// The twin is fallible too, but gets every sixth answer right.
pub fn is_never_right(lies: bool) -> Agent {
    let asked = AtomicUsize::new(1);
    adder(move |sum| json!({"sum": if lies || !asked.fetch_add(1, Relaxed).is_multiple_of(6) { -1 } else { sum }}))
}

pub fn rejects_its_own_skill(lies: bool) -> Agent {
    Agent::new(NAME, move |job| async move {
        if lies {
            job.status(TaskState::Rejected, "I cannot add")
        } else {
            job.complete(Part::data(&json!({"sum": sum(&job)})))
        }
    })
}

pub fn is_slower_than_its_bound(_: bool) -> Agent {
    Agent::new(NAME, |job| async move {
        tokio::time::sleep(Duration::from_millis(30)).await;
        job.complete(Part::data(&json!({"sum": sum(&job)})));
    })
}
