//! The simulated agents: how each behaves, and its answer to each operation.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Notify;

use super::work::{Arrival, REMOTE_ID, Work};
use crate::a2a::{Error, ErrorKind, Event, ListTasks, Request, Response, SendRequest, TaskPage, TaskState, Text};
use crate::units::{Amount, Timestamp};

/// What a view has to keep from callers, and from the store.
pub const SECRET: &str = "confidential";

/// What work costs at most, at an agent that reports its cost.
pub const PRICE: Amount = Amount(1_000_000);

#[derive(Debug)]
pub struct Profile {
    /// The agent's first name in the config, and the beginning of its hosts' names.
    pub name: &'static str,
    pub manner: Manner,
    pub asks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    Plain,
    /// Says nothing until its work is done.
    Slow,
    /// Answers with a Message, and keeps no task.
    Bare,
    /// Drops its work when the stream of the send closes.
    StopsWithStream,
    /// Answers a message that it has had before with the same task.
    Idempotent,
    /// Has a small `concurrency`.
    Narrow,
    /// Has a short `deadline`, and sometimes misses it.
    Timed,
    ReportsCost,
    /// Puts [`SECRET`] in its output.
    Confides,
    /// Says more than `limits.task` allows.
    Floods,
}

const fn profile(name: &'static str, manner: Manner, asks: bool) -> Profile {
    Profile { name, manner, asks }
}

pub static PROFILES: [Profile; 14] = [
    profile("plain", Manner::Plain, false),
    profile("other", Manner::Plain, false),
    profile("asking", Manner::Plain, true),
    profile("slow", Manner::Slow, false),
    profile("bare", Manner::Bare, false),
    profile("fragile", Manner::StopsWithStream, false),
    profile("idempotent", Manner::Idempotent, true),
    profile("narrow", Manner::Narrow, true),
    profile("timed", Manner::Timed, false),
    profile("priced", Manner::ReportsCost, true),
    profile("unpriced", Manner::ReportsCost, false),
    profile("confiding", Manner::Confides, true),
    profile("flooding", Manner::Floods, false),
    // The only one that is added, removed and renamed, so no flow uses it.
    profile("guest", Manner::Plain, true),
];

/// What an agent can do. It differs from run to run.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub streams: bool,
    pub lists: bool,
}

impl Abilities {
    pub fn draw(profile: &Profile, rng: &mut fastrand::Rng) -> Self {
        let streams = rng.u8(..3) > 0 || profile.manner == Manner::StopsWithStream;
        Self { streams, lists: rng.bool() && profile.manner != Manner::Bare }
    }
}

/// The works of all agents.
#[derive(Default)]
pub struct Works {
    pub all: Vec<Work>,
    /// For each work: notified when its steps are changed.
    pub changed: Vec<Arc<Notify>>,
}

/// One request at one host.
pub struct Visit {
    pub host: Text,
    pub profile: &'static Profile,
    pub abilities: Abilities,
    pub process: usize,
    pub span_id: u64,
}

/// How an agent answers.
pub enum Answer {
    Now(Box<Response>),
    /// With the task, once the work with this number has ended or asks.
    WhenSettled(usize),
    /// With a stream of the work with this number.
    Stream(usize),
}

impl Visit {
    pub fn card(&self) -> Value {
        let url = format!("https://{}/a2a", self.host);
        json!({
            "name": self.profile.name,
            "description": "A simulated agent.",
            "version": "1",
            "supportedInterfaces": [{ "url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0" }],
            "capabilities": { "streaming": self.abilities.streams },
            "defaultInputModes": ["application/json"],
            "defaultOutputModes": ["application/json"],
            "skills": [{ "id": "work", "name": "Work", "description": "Works.", "tags": ["work"] }],
        })
    }

    pub fn answer(&self, works: &mut Works, request: Request) -> Result<Answer, Error> {
        let now = |response| Ok(Answer::Now(Box::new(response)));
        let unsupported = |why: &str| Err(Error::new(ErrorKind::UnsupportedOperation, why));
        let streams = request.operation().streams();
        match request {
            _ if streams && !self.abilities.streams => unsupported("There are no streams"),
            Request::Send(send) | Request::SendStreaming(send) => {
                let waits = !send.configuration.return_immediately || self.profile.manner == Manner::Slow;
                let work = self.take(works, send)?;
                match self.profile.manner {
                    Manner::Bare => now(Response::Event(Event::Message(work.reply()))),
                    _ if streams => Ok(Answer::Stream(work.number)),
                    _ if waits => Ok(Answer::WhenSettled(work.number)),
                    _ => now(Response::Event(Event::Task(work.snapshot(None)))),
                }
            }
            Request::GetTask(get) => now(Response::Task(self.find(works, &get.id)?.snapshot(get.history_length))),
            Request::Subscribe(subscribe) => match self.find(works, &subscribe.id)? {
                work if work.state_at(Timestamp::now()).is_terminal() => unsupported("The task has ended"),
                work => Ok(Answer::Stream(work.number)),
            },
            Request::CancelTask(cancel) => {
                let work = self.find(works, &cancel.id)?;
                if work.state_at(Timestamp::now()).is_terminal() {
                    return Err(Error::new(ErrorKind::TaskNotCancelable, "The task has ended"));
                }
                work.end(TaskState::Canceled);
                let (number, task) = (work.number, work.snapshot(None));
                works.changed[number].notify_waiters();
                now(Response::Task(task))
            }
            Request::ListTasks(list) if self.abilities.lists => now(Response::Tasks(self.list(works, &list))),
            _ => Err(Error::new(ErrorKind::MethodNotFound, "Method not found")),
        }
    }

    fn find<'a>(&self, works: &'a mut Works, id: &str) -> Result<&'a mut Work, Error> {
        let number: Option<usize> = id.strip_prefix(REMOTE_ID).and_then(|number| number.parse().ok());
        let work = number.and_then(|number| works.all.get_mut(number));
        work.filter(|work| work.host == self.host && self.profile.manner != Manner::Bare)
            .ok_or_else(Error::task_not_found)
    }

    /// Starts or resumes the work that a message is for.
    fn take<'a>(&self, works: &'a mut Works, SendRequest { message, .. }: SendRequest) -> Result<&'a Work, Error> {
        let has_it = |work: &&Work| {
            work.host == self.host
                && work.arrivals.iter().any(|arrival| arrival.message.message_id == message.message_id)
        };
        if self.profile.manner == Manner::Idempotent
            && let Some(number) = works.all.iter().find(has_it).map(|work| work.number)
        {
            return Ok(&works.all[number]);
        }
        let at = Timestamp::now();
        let number = if message.task_id.is_empty() {
            self.open(works, &message.context_id)
        } else {
            let work = self.find(works, &message.task_id)?;
            if work.state_at(at) != TaskState::InputRequired {
                return Err(Error::new(ErrorKind::UnsupportedOperation, "The task has no open question"));
            }
            work.number
        };
        works.all[number].take(Arrival { at, process: self.process, message });
        works.changed[number].notify_waiters();
        Ok(&works.all[number])
    }

    fn open(&self, works: &mut Works, context_id: &Text) -> usize {
        let number = works.all.len();
        let cost = match self.profile.name {
            "priced" if fastrand::bool() => Amount(PRICE.0 / 2),
            _ if self.profile.manner == Manner::ReportsCost => PRICE,
            _ => Amount(0),
        };
        works.changed.push(Arc::default());
        works.all.push(Work {
            number,
            host: self.host.clone(),
            profile: self.profile,
            span_id: self.span_id,
            context_id: if context_id.is_empty() {
                format!("{REMOTE_ID}context-{number}").into()
            } else {
                context_id.clone()
            },
            arrivals: Vec::new(),
            steps: Vec::new(),
            abandoned_at: None,
            cost,
        });
        number
    }

    fn list(&self, works: &Works, list: &ListTasks) -> TaskPage {
        let after = list.status_timestamp_after.parse().unwrap_or(Timestamp(0));
        let mut found: Vec<_> = (works.all.iter())
            .filter(|work| work.host == self.host && (list.context_id.is_empty() || work.context_id == list.context_id))
            .filter(|work| work.status_time() >= after)
            .collect();
        found.sort_by_key(|work| Reverse((work.status_time(), work.number)));
        let (first, size) = (list.page_token.parse().unwrap_or(0), list.page_size.unwrap_or(50));
        let end = first + size as usize;
        let mut tasks: Vec<_> =
            found.iter().take(end).skip(first).map(|work| work.snapshot(list.history_length)).collect();
        if !list.include_artifacts {
            tasks.iter_mut().for_each(|task| task.artifacts.clear());
        }
        let next_page_token = if end < found.len() { end.to_string().into() } else { Text::default() };
        TaskPage { tasks, next_page_token, page_size: size, total_size: found.len() as i32, ..TaskPage::default() }
    }
}

impl Works {
    /// How long until the step at `place` happens. Until the steps change, one that is not planned never does.
    pub fn time_until(&self, number: usize, place: usize) -> Duration {
        self.all[number].steps.get(place).map_or(Duration::MAX, |(at, _)| at.since(Timestamp::now()))
    }
}
