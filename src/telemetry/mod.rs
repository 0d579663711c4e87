//! Logs and metrics. Neither ever holds a payload or a secret.

use std::io::IsTerminal;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tracing_subscriber::EnvFilter;

use crate::config::{self, LogFormat};
use crate::tasks::{Change, Entry, Record};

struct Metrics {
    registry: Registry,
    commit: Histogram,
    overhead: Histogram,
    queued: Family<[(&'static str, String); 1], Gauge>,
    webhooks: Gauge,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let latency = || Histogram::new(exponential_buckets(0.0001, 2.5, 12));
    let (commit, overhead, queued, webhooks) = (latency(), latency(), Family::default(), Gauge::default());
    let mut registry = Registry::with_prefix("a2a_gateway");
    registry.register("commit_seconds", "Time that a commit took", commit.clone());
    registry.register("overhead_seconds", "Time that a task waited for its commits", overhead.clone());
    registry.register("queued_tasks", "Tasks waiting for a place at their agent", queued.clone());
    registry.register("webhook_backlog", "Webhooks that are owed an event", webhooks.clone());
    Metrics { registry, commit, overhead, queued, webhooks }
});

/// Keeps telemetry running.
pub struct Guard(());

/// Sends logs to stderr.
pub fn init(settings: &config::Telemetry) -> anyhow::Result<Guard> {
    let logs =
        tracing_subscriber::fmt().with_env_filter(EnvFilter::try_new(&settings.level)?).with_writer(std::io::stderr);
    match settings.log {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    Ok(Guard(()))
}

/// Reports a commit that `took` this long, of a task whose commits have taken `waited` in all.
pub fn committed(record: &Record, entries: &[Arc<Entry>], took: Duration, waited: Duration) {
    METRICS.commit.observe(took.as_secs_f64());
    let task = record.summary();
    if task.state.is_terminal() && entries.iter().any(|entry| matches!(entry.change, Change::Status { .. })) {
        METRICS.overhead.observe(waited.as_secs_f64());
        let (agent, caller) = (&task.agent, &task.owner.caller);
        match task.reason {
            Some(reason) => {
                tracing::info!(task = %task.id, %agent, %caller, state = %task.state, %reason, "task ended")
            }
            None => tracing::debug!(task = %task.id, %agent, %caller, state = %task.state, "task ended"),
        }
    }
}

/// Counts one of something for as long as it lives.
pub struct Counted(Gauge);

impl Counted {
    fn new(gauge: Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// A task waits for a place at `agent`.
pub fn queued(agent: &str) -> Counted {
    Counted::new(METRICS.queued.get_or_create(&[("agent", agent.to_owned())]).clone())
}

/// A webhook is owed an event.
pub fn webhook_pending() -> Counted {
    Counted::new(METRICS.webhooks.clone())
}

/// The metrics, as Prometheus reads them.
pub fn render() -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &METRICS.registry).ok();
    text
}
