//! Gauges that are read from the running gateway at each scrape.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::metrics::{Label, Labels, PREFIX, add, agent, word};
use crate::a2a::{TaskState, Text};
use crate::trust::{Report, Verdict};

/// How things stand at the moment of a scrape.
#[derive(Default)]
pub struct Snapshot {
    /// Stored tasks by state, on all replicas. `None` while the store is down.
    pub tasks: Option<Vec<(TaskState, u64)>>,
    /// How many tasks are set aside. `None` while the store does not answer.
    pub unreadable_tasks: Option<u64>,
    /// The remote agents.
    pub agents: Vec<AgentStatus>,
    /// The names of the flows and of the built-in agent.
    pub flows: Vec<Text>,
    /// The streams that callers hold open to this process.
    pub streams: usize,
}

/// One remote agent.
pub struct AgentStatus {
    pub name: Text,
    /// Such as `active` or `held`.
    pub standing: Text,
    pub claims: Vec<Report>,
}

impl Snapshot {
    pub(super) fn registry(&self) -> Registry {
        type Gauges<const N: usize> = Family<Labels<N>, Gauge>;
        let mut registry = Registry::with_prefix(PREFIX);
        let it = &mut registry;
        let store_up: Gauge = add(it, "store_up", "Whether the store answers and takes writes", Gauge::default());
        let streams: Gauge = add(it, "open_streams", "Streams that callers hold open", Gauge::default());
        let tasks =
            add(it, "stored_tasks", "Tasks in the store by state, the same on every replica", Gauges::default());
        let standings = add(it, "agent_standing", "1 for the standing that an agent has", Gauges::default());
        let claims = add(it, "claims", "Claims of an agent's card, by verdict", Gauges::default());
        let alarms = add(it, "skill_alarms", "Skills that fail too often in live traffic", Gauges::default());

        if let Some(count) = self.unreadable_tasks {
            let gauge: Gauge =
                add(it, "unreadable_tasks", "Tasks set aside because their logs cannot be read", Gauge::default());
            gauge.set(count.cast_signed());
        }
        store_up.set(self.tasks.is_some().into());
        streams.set(self.streams as i64);
        for (state, count) in self.tasks.iter().flatten() {
            tasks.get_or_create(&[word("state", state.name())]).set(count.cast_signed());
        }
        for AgentStatus { name, standing, claims: reports } in &self.agents {
            standings.get_or_create(&[agent(name), ("standing", Label(standing.clone()))]).set(1);
            // Claims are counted, not used as labels: skill ids come from the card, and are unbounded.
            for verdict in [Verdict::Verified, Verdict::Contradicted, Verdict::Untested] {
                let count = reports.iter().filter(|report| report.verdict == verdict).count();
                claims.get_or_create(&[agent(name), ("verdict", Label(verdict.to_string().into()))]).set(count as i64);
            }
            alarms.get_or_create(&[agent(name)]).set(reports.iter().filter(|report| report.alarm).count() as i64);
        }
        registry
    }
}
