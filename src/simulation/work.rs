//! A task at a simulated agent: a list of steps, each with the time at which it happens.

use serde_json::json;

use super::agents::{Manner, Profile, SECRET};
use crate::a2a::{
    Artifact, ArtifactUpdate, Event, Json, Message, Part, Role, StatusUpdate, Task, TaskState, TaskStatus, Text,
};
use crate::units::{Amount, Timestamp};

/// Every id that an agent makes for a task or a context begins so.
pub const REMOTE_ID: &str = "remote-";

/// How long work goes on that a caller has asked to be held until it is cancelled. No run lasts as long.
const HELD_MILLIS: i64 = 3_600_000;

#[derive(Clone)]
pub struct Work {
    /// Its place among all the works of the run.
    pub number: usize,
    pub host: Text,
    pub profile: &'static Profile,
    /// The span of the gateway's task that started it.
    pub span_id: u64,
    pub context_id: Text,
    /// The messages that the agent took.
    pub arrivals: Vec<Arrival>,
    /// In order of time, those still to come included.
    pub steps: Vec<(Timestamp, Step)>,
    /// When the agent dropped the work because its stream had closed.
    pub abandoned_at: Option<Timestamp>,
    pub cost: Amount,
}

#[derive(Clone)]
pub struct Arrival {
    pub at: Timestamp,
    pub process: usize,
    pub message: Message,
}

#[derive(Clone)]
pub enum Step {
    Status(TaskState),
    Output(Part),
}

impl Work {
    pub fn id(&self) -> Text {
        format!("{REMOTE_ID}{}", self.number).into()
    }

    /// What each piece of its output holds, and no other work's.
    pub fn mark(&self) -> String {
        format!("<work{}>", self.number)
    }

    /// Takes a message, and plans all that follows up to a question or the end.
    pub fn take(&mut self, arrival: Arrival) {
        let (manner, began) = (self.profile.manner, arrival.at.0);
        let says_hold = |part: &Part| part.as_data().is_some_and(|data| data.get().contains(r#""hold":true"#));
        let millis = match (manner, fastrand::u8(..20)) {
            (Manner::Bare, _) => 0,
            (Manner::Slow | Manner::StopsWithStream, _) => fastrand::i64(0..4000),
            _ if arrival.message.parts.iter().any(says_hold) => HELD_MILLIS,
            (Manner::Timed, 0..4) | (_, 0) => fastrand::i64(2000..8000),
            (_, 1..6) => fastrand::i64(200..2000),
            _ => fastrand::i64(0..200),
        };
        self.arrivals.push(arrival);
        self.steps.push((Timestamp(began), Step::Status(TaskState::Working)));
        let pieces = match manner {
            Manner::Bare => 1,
            Manner::Floods => 40,
            _ => fastrand::i64(1..4),
        };
        for piece in 1..=pieces {
            self.steps.push((Timestamp(began + millis * piece / pieces), Step::Output(self.piece())));
        }
        let asks = self.profile.asks && self.arrivals.len() < 3 && fastrand::u8(..3) > 0;
        let state = match fastrand::u8(..25) {
            _ if asks => TaskState::InputRequired,
            0 if manner != Manner::Bare => TaskState::Failed,
            _ => TaskState::Completed,
        };
        self.steps.push((Timestamp(began + millis), Step::Status(state)));
    }

    /// The next piece of output. Its numbers would change in a float.
    fn piece(&self) -> Part {
        let (mark, place) = (self.mark(), self.steps.len());
        let more = match self.profile.manner {
            Manner::Confides => format!(r#","private":"{SECRET}""#),
            Manner::Floods => format!(r#","filler":"{}""#, "x".repeat(2048)),
            _ => String::new(),
        };
        let text = format!(r#"{{"public":["{mark}",{place},9007199254740993,0.10]{more}}}"#);
        Part::data(&text.parse::<Json>().expect("a piece is JSON"))
    }

    /// Ends the work now, in place of all that was planned.
    pub fn end(&mut self, state: TaskState) {
        let now = Timestamp::now();
        self.steps.truncate(self.done_by(now));
        self.steps.push((now, Step::Status(state)));
    }

    /// How many steps have happened by `time`.
    pub fn done_by(&self, time: Timestamp) -> usize {
        self.steps.partition_point(|(at, _)| *at <= time)
    }

    /// The last status by `time`: its place among the steps, and its state.
    fn status_by(&self, time: Timestamp) -> Option<(usize, TaskState)> {
        self.steps[..self.done_by(time)].iter().enumerate().rev().find_map(|(place, (_, step))| match step {
            Step::Status(state) => Some((place, *state)),
            Step::Output(_) => None,
        })
    }

    pub fn state_at(&self, time: Timestamp) -> TaskState {
        self.status_by(time).map_or(TaskState::Unspecified, |(_, state)| state)
    }

    /// When the status was last set.
    pub fn status_time(&self) -> Timestamp {
        self.steps[self.status_by(Timestamp::now()).map_or(0, |(place, _)| place)].0
    }

    pub fn output_by(&self, time: Timestamp) -> Vec<Part> {
        let part =
            |(_, step): &(Timestamp, Step)| if let Step::Output(part) = step { Some(part.clone()) } else { None };
        self.steps[..self.done_by(time)].iter().filter_map(part).collect()
    }

    fn status(&self, place: usize, state: TaskState) -> TaskStatus {
        let question = (state == TaskState::InputRequired).then(|| Message {
            message_id: format!("question-{}-{place}", self.number).into(),
            role: Role::Agent,
            parts: vec![Part::text("Shall I go on?")],
            ..Message::default()
        });
        TaskStatus { timestamp: self.steps[place].0.to_string().into(), ..TaskStatus::new(state, question) }
    }

    /// An agent reports its cost once, with the status that ends its first turn.
    fn usage(&self, place: usize) -> Option<Json> {
        let ends_turn = |(_, step): &(Timestamp, Step)| matches!(step, Step::Status(state) if state.is_settled());
        let reports =
            self.profile.manner == Manner::ReportsCost && self.steps.iter().position(ends_turn) == Some(place);
        reports.then(|| Json::of(&json!({ "usage": { "cost": self.cost } })))
    }

    /// The task as it stands, with the newest `history` messages.
    pub fn snapshot(&self, history: Option<i32>) -> Task {
        let now = Timestamp::now();
        let (place, state) = self.status_by(now).expect("work begins with a status");
        let parts = self.output_by(now);
        let skipped = history.map_or(0, |length| self.arrivals.len().saturating_sub(length as usize));
        Task {
            id: self.id(),
            context_id: self.context_id.clone(),
            status: self.status(place, state),
            artifacts: if parts.is_empty() { Vec::new() } else { vec![artifact(parts)] },
            history: self.arrivals[skipped..].iter().map(|arrival| arrival.message.clone()).collect(),
            metadata: self.usage(place),
            ..Task::default()
        }
    }

    /// The step at `place`, as a stream tells it.
    pub fn event(&self, place: usize) -> Event {
        let (task_id, context_id) = (self.id(), self.context_id.clone());
        match &self.steps[place].1 {
            Step::Status(state) => {
                let (status, metadata) = (self.status(place, *state), self.usage(place));
                Event::StatusUpdate(StatusUpdate { task_id, context_id, status, metadata, ..StatusUpdate::default() })
            }
            Step::Output(part) => Event::ArtifactUpdate(ArtifactUpdate {
                task_id,
                context_id,
                artifact: artifact(vec![part.clone()]),
                append: self.steps[..place].iter().any(|(_, step)| matches!(step, Step::Output(_))),
                ..ArtifactUpdate::default()
            }),
        }
    }

    /// All of its output as a bare Message.
    pub fn reply(&self) -> Message {
        let (message_id, parts) = (format!("reply-{}", self.number).into(), self.output_by(Timestamp::now()));
        Message { message_id, context_id: self.context_id.clone(), role: Role::Agent, parts, ..Message::default() }
    }
}

fn artifact(parts: Vec<Part>) -> Artifact {
    Artifact { artifact_id: "answer".into(), parts, ..Artifact::default() }
}
