//! Logs, metrics and traces. None of them ever holds a payload or a secret.
//!
//! What they say of a task is derived from its committed entries, so it is never ahead of the store.

mod logs;
mod metrics;
mod snapshot;
mod traces;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// The media type of what [`render`] gives.
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

pub use self::logs::task_span;
pub use self::metrics::{Counted, queued, render, webhook_pending};
pub use self::snapshot::{AgentStatus, Snapshot};
use crate::config;
use crate::tasks::{Change, Entry, TaskRecord};

/// Sends the last spans when dropped.
pub struct Guard(());

impl Drop for Guard {
    fn drop(&mut self) {
        traces::stop();
    }
}

/// Sends logs to stderr, and spans to the collector if there is one. Once per process.
pub fn init(settings: &config::Telemetry) -> anyhow::Result<Guard> {
    logs::init(settings)?;
    LazyLock::force(&metrics::METRICS);
    if let Some(collector) = &settings.otlp_endpoint {
        traces::start(collector)?;
    }
    Ok(Guard(()))
}

/// Reports a commit that `took` this long. `waited` is the total time of the task's commits.
pub fn committed(record: &TaskRecord, entries: &[Arc<Entry>], took: Duration, waited: Duration) {
    let metrics = &*metrics::METRICS;
    metrics.commit(took);
    for entry in entries {
        metrics.entry(record, entry);
        logs::entry(record.summary(), entry);
        if matches!(&entry.change, Change::Status { update, .. } if update.status.state.is_terminal()) {
            metrics.ended(record.summary(), waited);
            traces::ended(record);
        }
    }
}
