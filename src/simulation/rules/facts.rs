//! A history sorted by task: what the store, the agents and the callers each know of it.

use std::collections::HashMap;

use crate::a2a::{Event, Part};
use crate::simulation::callers::Job;
use crate::simulation::history::{History, NEVER, Notification, OutboundRequest, Outcome};
use crate::simulation::settings::AgentSettings;
use crate::simulation::work::Work;
use crate::store::simulated::{StoredEntry, StoredTask};
use crate::tasks::{Change, Summary, TaskId, TaskRecord};
use crate::units::Timestamp;

pub struct Facts<'a> {
    pub history: &'a History,
    /// Oldest first.
    pub tasks: Vec<TaskFacts<'a>>,
    /// All that callers and webhooks were shown.
    pub sightings: Vec<Sighting<'a>>,
    by_span: HashMap<u64, usize>,
}

pub struct TaskFacts<'a> {
    pub stored: &'a StoredTask,
    pub summary: &'a Summary,
    /// What its whole log adds up to.
    pub record: TaskRecord,
    /// The job of its root.
    pub job: &'a Job,
    /// What it started at agents: one work at most, if all is well.
    pub works: Vec<&'a Work>,
    pub requests: Vec<&'a OutboundRequest>,
    pub notifications: Vec<&'a Notification>,
    pub branches: Vec<TaskId>,
}

pub struct Sighting<'a> {
    pub at: Timestamp,
    pub job: &'a Job,
    pub event: &'a Event,
}

impl<'a> Facts<'a> {
    pub fn new(history: &'a History) -> Self {
        let mut facts = Self { history, tasks: Vec::new(), sightings: Vec::new(), by_span: HashMap::new() };
        let jobs: HashMap<_, _> = history.jobs.iter().map(|job| (job.message_id(), job)).collect();
        for stored in &history.tasks {
            let (summary, entries) = (&stored.summary, stored.entries.iter().map(|stored| &stored.entry));
            let record = TaskRecord::fold(entries).expect("a log begins with its header");
            let job = match summary.lineage.as_ref().and_then(|lineage| facts.place(lineage.parent)) {
                Some(parent) => {
                    facts.tasks[parent].branches.push(summary.id);
                    facts.tasks[parent].job
                }
                None => jobs[&summary.message_id],
            };
            facts.by_span.insert(record.header().trace.span_id, facts.tasks.len());
            let (works, requests, notifications, branches) = Default::default();
            facts.tasks.push(TaskFacts { stored, summary, record, job, works, requests, notifications, branches });
        }
        for work in &history.works {
            facts.by_span.get(&work.span_id).inspect(|place| facts.tasks[**place].works.push(work));
        }
        for request in &history.requests {
            facts.by_span.get(&request.span_id).inspect(|place| facts.tasks[**place].requests.push(request));
        }
        for call in &history.caller_calls {
            if let Outcome::Saw(event) = &call.outcome {
                facts.sightings.push(Sighting { at: *call.period.end(), job: &history.jobs[call.job], event });
            }
        }
        for notification in &history.notifications {
            let Notification { at, job, event, .. } = notification;
            facts.sightings.push(Sighting { at: *at, job: &history.jobs[*job], event });
            if let Some(place) = event.ids().0.parse().ok().and_then(|id| facts.place(id)) {
                facts.tasks[place].notifications.push(notification);
            }
        }
        facts
    }

    fn place(&self, id: TaskId) -> Option<usize> {
        self.tasks.binary_search_by_key(&id, |task| task.summary.id).ok()
    }

    pub fn task(&self, id: TaskId) -> Option<&TaskFacts<'a>> {
        self.place(id).map(|place| &self.tasks[place])
    }

    pub fn task_of_span(&self, span_id: u64) -> Option<&TaskFacts<'a>> {
        self.by_span.get(&span_id).map(|place| &self.tasks[*place])
    }

    /// The task that was shown. A bare Message names only its context.
    pub fn task_of(&self, sighting: &Sighting<'_>) -> Option<&TaskFacts<'a>> {
        let (id, context_id) = sighting.event.ids();
        if !id.is_empty() {
            return self.task(id.parse().ok()?);
        }
        let mut in_context = self.tasks.iter().filter(|task| task.summary.context_id == *context_id);
        in_context.find(|task| task.job.number == sighting.job.number && !task.summary.undelivered)
    }

    pub fn parent(&self, task: &TaskFacts<'_>) -> Option<&TaskFacts<'a>> {
        self.task(task.summary.lineage.as_ref()?.parent)
    }

    /// The task, and the flows above it.
    pub fn lineage<'f>(&'f self, task: &'f TaskFacts<'a>) -> impl Iterator<Item = &'f TaskFacts<'a>> {
        std::iter::successors(Some(task), |task| self.parent(task))
    }

    pub fn branches<'f>(&'f self, flow: &'f TaskFacts<'_>) -> impl Iterator<Item = &'f TaskFacts<'a>> {
        flow.branches.iter().filter_map(|id| self.task(*id))
    }

    /// The works of a task, or of all the branches below a flow.
    pub fn works_below(&self, task: &TaskFacts<'a>) -> Vec<&'a Work> {
        let below = self.branches(task).flat_map(|branch| self.works_below(branch));
        task.works.iter().copied().chain(below).collect()
    }

    /// The settings of its agent under which a task may have begun: more than one only during a reload.
    pub fn first_settings(&self, task: &TaskFacts<'_>) -> Vec<&'a AgentSettings> {
        let first = &task.stored.entries[0];
        let admission = task.summary.created_at..=first.stored_at;
        let configs = self.history.processes[first.process].configs.iter();
        let in_force = configs.filter(|(period, _)| crate::simulation::history::overlap(period, &admission));
        let agents = in_force.flat_map(|(_, settings)| &settings.agents);
        agents.filter(|agent| agent.name.as_ref() == Some(&task.summary.agent)).collect()
    }
}

impl<'a> TaskFacts<'a> {
    pub fn work(&self) -> Option<&'a Work> {
        self.works.first().copied()
    }

    /// The stored entries whose change is `wanted`.
    pub fn entries(&self, wanted: impl Fn(&Change) -> bool) -> impl DoubleEndedIterator<Item = &'a StoredEntry> {
        self.stored.entries.iter().filter(move |stored| wanted(&stored.entry.change))
    }

    /// When the gateway decided that the task had ended.
    pub fn ended_at(&self) -> Timestamp {
        if self.summary.state.is_terminal() { self.summary.status_at } else { NEVER }
    }

    /// The process that held the lease at `time`, and since when.
    pub fn holder_at(&self, time: Timestamp) -> Option<(usize, Timestamp)> {
        let (since, holder) = self.stored.holders.iter().rfind(|(since, _)| *since <= time)?;
        Some(((*holder)?, *since))
    }

    /// What the task gives its caller: its artifacts, or else a bare reply.
    pub fn output(&self) -> Vec<Part> {
        match self.record.turns().first().and_then(|turn| turn.reply()) {
            Some(reply) => reply.parts.clone(),
            None => self.record.artifacts().flat_map(|artifact| artifact.parts.clone()).collect(),
        }
    }
}
