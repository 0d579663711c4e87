//! Where logs go, and the lines that a task's entries give.

use std::io::IsTerminal;

use tracing::{Level, Metadata, Span};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::a2a::TaskState;
use crate::config::{self, LogFormat};
use crate::tasks::{Change, Entry, Reason, Summary, TaskHeader, WebhookChange};

pub(super) fn init(settings: &config::Telemetry) -> anyhow::Result<()> {
    let lines = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match settings.log {
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        LogFormat::Text => {
            lines.with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed()
        }
    };
    let level = EnvFilter::try_new(&settings.level)?;
    Ok(tracing_subscriber::registry().with(lines).with(level).with(filter_fn(is_safe)).try_init()?)
}

/// Whether a line may be logged. Below `warn`, libraries log what they send and receive, such as query parameters.
fn is_safe(line: &Metadata<'_>) -> bool {
    *line.level() <= Level::WARN
        || matches!(line.target().split("::").next(), Some(env!("CARGO_CRATE_NAME") | "audit" | "task"))
}

/// The span for everything logged about a task. Its level is `error`, so that no level filter removes it.
pub fn task_span(task: &TaskHeader) -> Span {
    tracing::error_span!(target: "task", parent: None, "task", task = %task.id, context = task.context_id.as_str())
}

/// Logs the entries that tell an operator something. Those of a task that goes well are `debug`.
pub(super) fn entry(task: &Summary, entry: &Entry) {
    macro_rules! log {
        ($level:ident, $($rest:tt)*) => {
            tracing::$level!(target: "task", task = %task.id, agent = %task.agent, caller = %task.owner.caller, $($rest)*)
        };
    }
    match &entry.change {
        Change::Created(header) => log!(debug, trace_id = %header.trace.trace_id.simple(), "task created"),
        Change::Unsent { cause, doubtful } => log!(debug, cause = cause.as_str(), doubtful, "send failed"),
        Change::Webhook(_, WebhookChange::Failed { cause }) => log!(debug, cause = cause.as_str(), "webhook failed"),
        Change::Webhook(_, WebhookChange::GaveUp { .. }) => log!(warn, "webhook given up"),
        Change::Status { update, reason } => {
            let (state, reason) = (update.status.state, reason.map(Reason::code));
            let millis = task.status_at.0 - task.created_at.0;
            match state {
                TaskState::Failed | TaskState::Rejected => log!(info, %state, reason, millis, "task ended"),
                _ if state.is_terminal() => log!(debug, %state, reason, millis, "task ended"),
                _ if state.is_interrupted() => log!(debug, %state, "task waits for its caller"),
                _ => {}
            }
        }
        _ => {}
    }
}
