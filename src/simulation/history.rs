//! What happened in a run, as plain data.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::agents::Abilities;
use super::callers::Job;
use super::network::Outage;
use super::settings::Settings;
use super::work::Work;
use crate::a2a::{ErrorKind, Event, Operation, TaskState, Text};
use crate::store::simulated::{Faults, StoredTask};
use crate::units::Timestamp;

/// A stretch of time. One that has not ended lasts until [`NEVER`].
pub type Period = RangeInclusive<Timestamp>;

pub const NEVER: Timestamp = Timestamp(i64::MAX);

pub fn overlap(one: &Period, other: &Period) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}

#[derive(Clone, Default)]
pub struct History {
    /// The replicas share a database.
    pub shared: bool,
    /// The faults of the database, until the calm at the end.
    pub store_faults: Faults,
    /// What each agent can do, by its first name.
    pub abilities: BTreeMap<&'static str, Abilities>,
    /// Each start of a replica, by its number.
    pub processes: Vec<ProcessRecord>,
    pub outages: Vec<(Text, Outage, Period)>,
    /// The callers' jobs, by their numbers.
    pub jobs: Vec<Job>,
    pub caller_calls: Vec<CallerCall>,
    pub requests: Vec<OutboundRequest>,
    pub notifications: Vec<Notification>,
    pub works: Vec<Work>,
    pub tasks: Vec<StoredTask>,
    /// The tasks that the replicas still had in memory once all had ended.
    pub resident_tasks: usize,
    /// The tokio tasks that outlived the last stop.
    pub leftover_tokio_tasks: usize,
    pub panics: Vec<String>,
}

/// One replica, from a start to a stop or a crash.
#[derive(Clone)]
pub struct ProcessRecord {
    pub replica: usize,
    pub started_at: Timestamp,
    /// Each config, with when it may have been in force. They overlap while a reload is under way.
    pub configs: Vec<(Period, Settings)>,
    pub store_outages: Vec<Period>,
    pub ending: Option<(Ending, Period)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Stop,
    /// A stop that ran into `server.shutdown_timeout`.
    OverdueStop,
    Crash,
}

/// One thing that a caller got from the gateway: a reply, an event of a stream, or an error.
#[derive(Clone)]
pub struct CallerCall {
    pub job: usize,
    /// Not the job's caller, if a stranger asks.
    pub caller: &'static str,
    pub process: usize,
    pub operation: Operation,
    pub period: Period,
    pub outcome: Outcome,
}

#[derive(Clone)]
pub enum Outcome {
    Saw(Box<Event>),
    Refused(ErrorKind, String),
    /// A stream ended without an error, and this was the last state in it.
    StreamEnded(TaskState),
    /// The caller hung up, or the process went away.
    Disconnected,
}

/// A request from the gateway to an agent's host.
#[derive(Clone)]
pub struct OutboundRequest {
    pub at: Timestamp,
    pub process: usize,
    pub host: Text,
    pub credential: Text,
    /// The span in its `traceparent`, which tells whose task it is for.
    pub span_id: u64,
    /// `None` for a card, or a method of another version.
    pub operation: Option<Operation>,
    pub message_id: Text,
    pub outage: Option<Outage>,
}

/// A request from the gateway to a webhook.
#[derive(Clone)]
pub struct Notification {
    pub at: Timestamp,
    pub process: usize,
    pub job: usize,
    /// Its `Authorization` header, and its token.
    pub credentials: [Text; 2],
    pub event: Event,
    /// The receiver got it, whatever became of its answer.
    pub received: bool,
}
