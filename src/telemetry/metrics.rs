//! What this process counts as it goes. Labels are names from the config or fixed words, never input.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::encoding::{EncodeLabelValue, LabelValueEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::Snapshot;
use crate::a2a::{TaskState, Text};
use crate::tasks::{Change, Entry, Reason, Summary, TaskRecord, WebhookChange};
use crate::units::Timestamp;

pub(super) const PREFIX: &str = "a2a_gateway";

/// Bucket bounds in seconds, for the gateway's own work and for agents'.
const FAST: [f64; 13] = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
const SLOW: [f64; 14] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 86400.0];

const WEBHOOK_OUTCOMES: [&str; 3] = ["delivered", "failed", "given-up"];

/// A label's value, which is made without allocating.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Label(pub Text);

impl EncodeLabelValue for Label {
    fn encode(&self, out: &mut LabelValueEncoder<'_>) -> fmt::Result {
        self.0.as_str().encode(out)
    }
}

pub(super) type Labels<const N: usize> = [(&'static str, Label); N];

pub(super) fn word(key: &'static str, value: &'static str) -> (&'static str, Label) {
    (key, Label(Text::new_static(value)))
}

pub(super) fn agent(name: &Text) -> (&'static str, Label) {
    ("agent", Label(name.clone()))
}

/// Registers `metric`, and gives a handle to it.
pub(super) fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

pub(super) struct Metrics {
    registry: Registry,
    started: Family<Labels<1>, Counter>,
    ended: Family<Labels<2>, Counter>,
    reasons: Family<Labels<2>, Counter>,
    unsent: Family<Labels<1>, Counter>,
    first_event: Family<Labels<1>, Histogram>,
    duration: Family<Labels<2>, Histogram>,
    overhead: Histogram,
    commit: Histogram,
    queued: Family<Labels<1>, Gauge>,
    webhook_backlog: Gauge,
    webhook_attempts: Family<Labels<1>, Counter>,
}

pub(super) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let it = &mut registry;
        it.register(
            "start_time_seconds",
            "When the process started, in Unix time",
            ConstGauge::new(Timestamp::now().0 / 1000),
        );
        let slow: fn() -> Histogram = || Histogram::new(SLOW);
        Self {
            started: add(it, "tasks_started", "Tasks accepted", Family::default()),
            ended: add(it, "tasks_ended", "Tasks that reached a terminal state", Family::default()),
            reasons: add(it, "task_reasons", "Tasks that the gateway itself ended, by reason", Family::default()),
            unsent: add(it, "send_failures", "Attempts to send a message that left it queued", Family::default()),
            first_event: add(
                it,
                "first_event_seconds",
                "From accepting a task to its agent's first answer",
                Family::new_with_constructor(slow),
            ),
            duration: add(
                it,
                "task_duration_seconds",
                "From accepting a task to its end",
                Family::new_with_constructor(slow),
            ),
            overhead: add(
                it,
                "overhead_seconds",
                "Time that a task spent waiting for its commits",
                Histogram::new(FAST),
            ),
            commit: add(it, "commit_seconds", "From asking for a commit until it is durable", Histogram::new(FAST)),
            queued: add(it, "queued_tasks", "Tasks queued by their agent's concurrency limit", Family::default()),
            webhook_backlog: add(it, "webhook_backlog", "Webhooks with an undelivered event", Gauge::default()),
            webhook_attempts: add(
                it,
                "webhook_attempts",
                "Attempts to deliver an event, by outcome",
                Family::default(),
            ),
            registry,
        }
    }

    pub fn commit(&self, took: Duration) {
        self.commit.observe(took.as_secs_f64());
    }

    pub fn entry(&self, record: &TaskRecord, entry: &Entry) {
        let task = record.summary();
        let [delivered, failed, given_up] = WEBHOOK_OUTCOMES;
        let webhook = |outcome| self.webhook_attempts.get_or_create(&[word("outcome", outcome)]).inc();
        match &entry.change {
            Change::Created(_) => self.started.get_or_create(&[agent(&task.agent)]).inc(),
            Change::Unsent { .. } => self.unsent.get_or_create(&[agent(&task.agent)]).inc(),
            Change::Webhook(_, WebhookChange::Delivered { .. }) => webhook(delivered),
            Change::Webhook(_, WebhookChange::Failed { .. }) => webhook(failed),
            Change::Webhook(_, WebhookChange::GaveUp { .. }) => webhook(given_up),
            Change::Delivered { .. } if record.turns().len() - record.pending_turns().len() == 1 => {
                return self
                    .first_event
                    .get_or_create(&[agent(&task.agent)])
                    .observe(entry.at.since(task.created_at).as_secs_f64());
            }
            _ => return,
        };
    }

    pub fn ended(&self, task: &Summary, waited: Duration) {
        let labels = [agent(&task.agent), word("state", task.state.name())];
        self.ended.get_or_create(&labels).inc();
        self.duration.get_or_create(&labels).observe(task.status_at.since(task.created_at).as_secs_f64());
        self.overhead.observe(waited.as_secs_f64());
        if let Some(reason) = task.reason {
            self.reasons.get_or_create(&[agent(&task.agent), word("reason", reason.code())]).inc();
        }
    }

    /// Creates the counters at zero. Prometheus sees no increase in a series whose first value is one.
    fn declare<'a>(&self, names: impl Iterator<Item = &'a Text>) {
        for name in names {
            self.started.get_or_create_owned(&[agent(name)]);
            self.unsent.get_or_create_owned(&[agent(name)]);
            self.queued.get_or_create_owned(&[agent(name)]);
            for state in TaskState::ALL.into_iter().filter(|state| state.is_terminal()) {
                self.ended.get_or_create_owned(&[agent(name), word("state", state.name())]);
            }
            for reason in Reason::ALL {
                self.reasons.get_or_create_owned(&[agent(name), word("reason", reason.code())]);
            }
        }
        for outcome in WEBHOOK_OUTCOMES {
            self.webhook_attempts.get_or_create_owned(&[word("outcome", outcome)]);
        }
    }
}

/// Adds one to a gauge until it is dropped.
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

/// Counts a task that waits for a permit at the agent called `name`.
pub fn queued(name: &Text) -> Counted {
    Counted::new(METRICS.queued.get_or_create_owned(&[agent(name)]))
}

/// Counts a webhook that has an undelivered event.
pub fn webhook_pending() -> Counted {
    Counted::new(METRICS.webhook_backlog.clone())
}

/// This process's metrics and the `snapshot`, in Prometheus's text format.
pub fn render(snapshot: &Snapshot) -> String {
    METRICS.declare(snapshot.agents.iter().map(|agent| &agent.name).chain(&snapshot.flows));
    let mut text = String::new();
    for registry in [&METRICS.registry, &snapshot.registry()] {
        encode(&mut text, registry).expect("a String takes any text");
    }
    text
}
