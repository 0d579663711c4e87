//! Watches one task at an agent, and says what it showed.

use std::mem;
use std::sync::Arc;

use super::modes::{self, Fit};
use super::profile::SkillRules;
use super::readback::Streamed;
use super::{Claim, Contract, Evidence, Finding, Origin, Outcome, Profile, Readback};
use crate::a2a::{Artifact, ErrorKind, Event, Failure, Part, SendRequest, TaskState, Text};
use crate::tasks::{CallKind, Reason};
use crate::units::{Span, Timestamp};

/// What one task has shown about a claim so far. A failure is final, and is reported once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mark {
    #[default]
    Nothing,
    Kept,
    /// Kept, and reported before the task's end.
    Reported,
    Broken,
}

/// The claims that every task bears on, with what a pass expects and has seen.
const RULES: [(Claim, &str, &str); 4] = [
    (Claim::Streaming, "a streaming send is answered with events", "events arrived"),
    (Claim::InputModes, "input in a declared mode is accepted", "the task completed"),
    (Claim::OutputModes, "output in a declared mode", "declared modes"),
    (Claim::Lifecycle, "stable ids and legal transitions", "the task ran to its end"),
];
const STREAMING: usize = 0;
const INPUT: usize = 1;
const OUTPUT: usize = 2;
const LIFECYCLE: usize = 3;

fn pass(rule: usize, origin: Origin, now: Timestamp) -> Finding {
    let (claim, expected, seen) = RULES[rule].clone();
    (claim, Evidence::new(now, Outcome::Pass, origin, Text::new_static(expected), Text::new_static(seen)))
}

/// The observer of one task. It allocates nothing while the agent behaves.
#[derive(Debug)]
pub struct Watch {
    rules: Arc<SkillRules>,
    origin: Origin,
    marks: [Mark; RULES.len()],
    /// Broken rules that [`faults`](Self::faults) has not yet returned: the rule's index, what was expected, and what
    /// was seen.
    faults: Vec<(usize, Text, Text)>,
    /// How well the least fitting part of the first message fits the input modes.
    input: Fit,
    /// The type of the first part, if the card promises to accept them all.
    promised: Option<Text>,
    task_id: Text,
    context_id: Text,
    /// The last state reported, and by which call. Different calls race, so only states from the same call are
    /// compared.
    last: Option<(CallKind, TaskState)>,
    /// When the first message left. Unknown for a task taken up after a restart, and void once it has
    /// waited for its caller or had a follow-up.
    started: Option<Timestamp>,
    /// When the agent last showed the task unfinished.
    busy_at: Timestamp,
    /// The agent has said something about this task.
    heard: bool,
    /// It has taken the latest message.
    answered: bool,
    stream_refused: bool,
    input_blamed: bool,
    has_artifacts: bool,
    /// Kept only for a task that will be read back.
    streamed: Option<Streamed>,
}

impl Watch {
    /// Starts watching the task that `request` opens. With `read_back`, it remembers enough for a [`Readback`].
    pub fn new(profile: &Profile, origin: Origin, request: &SendRequest, read_back: bool) -> Self {
        let rules = profile.rules(&request.message).clone();
        let parts = &request.message.parts;
        // `ContentTypeNotSupported` is also the right error if the caller accepts none of the agent's output modes.
        let promised = parts.iter().all(|part| rules.input.promises(part))
            && rules.output.serves(&request.configuration.accepted_output_modes);
        Self {
            input: parts.iter().map(|part| rules.input.fit(part)).max().unwrap_or(Fit::Unknown),
            promised: parts.first().filter(|_| promised).map(modes::label),
            rules,
            origin,
            marks: Default::default(),
            faults: Vec::new(),
            task_id: Text::default(),
            context_id: Text::default(),
            last: None,
            started: None,
            busy_at: Timestamp::default(),
            heard: false,
            answered: false,
            stream_refused: false,
            input_blamed: false,
            has_artifacts: false,
            streamed: read_back.then(Streamed::default),
        }
    }

    /// The contract of the skill that the task counts against.
    pub fn contract(&self) -> Option<&Arc<Contract>> {
        self.rules.contract.as_ref()
    }

    /// A message is leaving: the first, another try of it, or a follow-up.
    pub fn sent(&mut self, now: Timestamp) {
        self.started = (!self.heard).then_some(now);
        (self.answered, self.last) = (false, None);
        if self.heard {
            self.forget_stream();
        }
    }

    /// A streaming send was refused, or answered without a stream. It counts as a fault only once the agent has
    /// accepted the message, since the agent may have been refusing the message and not the stream.
    pub fn streaming_refused(&mut self) {
        self.stream_refused = true;
        self.judge_refusal();
    }

    /// A call failed.
    pub fn failure(&mut self, call_kind: CallKind, failure: &Failure) {
        let Failure::Refused(error) = failure else { return };
        if self.heard || !matches!(call_kind, CallKind::Send | CallKind::SendStream) {
            return;
        }
        self.input_blamed = error.kind != ErrorKind::Internal;
        if let Some(label) = self.promised.clone().filter(|_| error.kind == ErrorKind::ContentTypeNotSupported) {
            self.fault(INPUT, || (format!("{label} is accepted").into(), failure.describe().into()));
        }
    }

    /// The agent reported something, as it wrote it.
    pub fn event(&mut self, call_kind: CallKind, event: &Event) {
        if matches!(call_kind, CallKind::Send | CallKind::SendStream) {
            self.answered = true;
            self.judge_refusal();
        }
        match call_kind {
            CallKind::SendStream => self.keep(STREAMING),
            _ => self.forget_stream(),
        }
        match event {
            Event::Message(reply) if !self.heard => self.judge_output(&reply.parts),
            Event::Message(_) | Event::StatusUpdate(_) => {}
            Event::Task(task) => task.artifacts.iter().for_each(|artifact| self.artifact(call_kind, artifact, false)),
            Event::ArtifactUpdate(update) => self.artifact(call_kind, &update.artifact, update.append),
        }
        self.heard = true;
        if !matches!(event, Event::Message(_)) {
            self.judge_ids(event.ids());
        }
        if let Some(status) = event.status() {
            self.judge_state(call_kind, status.state);
            // Progress notes and questions are not output, but the final status message of a task without artifacts is.
            if let (TaskState::Completed, false, Some(message)) = (status.state, self.has_artifacts, &status.message) {
                self.judge_output(&message.parts);
            }
        }
    }

    /// The latest event arrived at this time.
    pub fn heard_at(&mut self, now: Timestamp) {
        match self.last {
            Some((_, state)) if state.is_interrupted() => self.started = None,
            Some((_, state)) if !state.is_terminal() => self.busy_at = now,
            _ => {}
        }
    }

    /// The rules broken since the last call.
    pub fn faults(&mut self, now: Timestamp) -> impl Iterator<Item = Finding> {
        let origin = &self.origin;
        mem::take(&mut self.faults).into_iter().map(move |(rule, expected, seen)| {
            (RULES[rule].0.clone(), Evidence::new(now, Outcome::Fail, origin.clone(), expected, seen))
        })
    }

    /// Whether [`faults`](Self::faults) has anything to return.
    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// The rules that the task kept, now that it has ended in `state`.
    pub fn passes(&mut self, state: TaskState, now: Timestamp) -> impl Iterator<Item = Finding> + use<> {
        if state == TaskState::Completed && self.input == Fit::Declared {
            self.keep(INPUT);
        }
        if self.last.is_some_and(|(_, state)| state.is_terminal()) {
            self.keep(LIFECYCLE);
        }
        let (origin, marks) = (self.origin.clone(), self.marks);
        let kept = (0..RULES.len()).filter(move |rule| marks[*rule] == Mark::Kept);
        kept.map(move |rule| pass(rule, origin.clone(), now))
    }

    /// The pass for `streaming` ahead of the task's end, once a send has streamed.
    pub fn streaming_pass(&mut self, now: Timestamp) -> Option<Finding> {
        if self.marks[STREAMING] != Mark::Kept {
            return None;
        }
        self.marks[STREAMING] = Mark::Reported;
        Some(pass(STREAMING, self.origin.clone(), now))
    }

    /// Whether the agent has said anything about the task.
    pub fn was_heard(&self) -> bool {
        self.heard
    }

    /// What a caller's task, which ended this way, shows about its skill.
    pub fn skill(&self, state: TaskState, reason: Option<Reason>, now: Timestamp) -> Option<Finding> {
        let claim = self.rules.skill.clone()?;
        let (outcome, seen) = match (state, reason) {
            (TaskState::Completed, _) => match self.too_slow(now) {
                Some(seen) => (Outcome::Fail, seen),
                None => (Outcome::Pass, Text::new_static("the task completed")),
            },
            (TaskState::Failed, None) => (Outcome::Fail, Text::new_static("the agent failed the task")),
            (_, Some(Reason::ContractViolated)) => (Outcome::Fail, Text::new_static("the output broke the schema")),
            (_, Some(Reason::AgentError)) if self.input_blamed => return None,
            (
                _,
                Some(
                    reason @ (Reason::Unreachable
                    | Reason::OutcomeUnknown
                    | Reason::AgentError
                    | Reason::Deadline
                    | Reason::InvalidResponse
                    | Reason::TaskLost),
                ),
            ) => (Outcome::Inconclusive, Text::new_static(reason.code())),
            _ => return None,
        };
        let expected = Text::new_static("a completed task that keeps the skill's contract, if it has one");
        let broke_schema = reason == Some(Reason::ContractViolated);
        Some((claim, Evidence { broke_schema, ..self.timed(outcome, expected, seen, now) }))
    }

    /// Evidence from this task, with how long it took.
    pub fn timed(&self, outcome: Outcome, expected: Text, seen: Text, now: Timestamp) -> Evidence {
        let millis = self.started.and_then(|started| now.since(started).as_millis().try_into().ok());
        Evidence { millis, ..Evidence::new(now, outcome, self.origin.clone(), expected, seen) }
    }

    /// How far past its contract's latency bound the task is, if it is.
    pub fn too_slow(&self, now: Timestamp) -> Option<Text> {
        // The pause before the poll that found the task finished is ours, not the agent's.
        let end = if matches!(self.last, Some((CallKind::Poll, _))) { self.busy_at } else { now };
        let (bound, took) = (self.contract()?.max_latency?, Span(end.since(self.started?)));
        (took > bound).then(|| format!("it took {took}, and the bound is {bound}").into())
    }

    /// What GetTask must say from now on, if that was asked for and the agent has ended the task.
    pub fn readback(&mut self) -> Option<Readback> {
        let (_, state) = self.last.filter(|(_, state)| state.is_terminal() && !self.task_id.is_empty())?;
        let streamed = self.streamed.take()?;
        Some(Readback { task_id: self.task_id.clone(), context_id: self.context_id.clone(), state, streamed })
    }

    fn keep(&mut self, rule: usize) {
        if self.marks[rule] == Mark::Nothing {
            self.marks[rule] = Mark::Kept;
        }
    }

    fn fault(&mut self, rule: usize, words: impl FnOnce() -> (Text, Text)) {
        if mem::replace(&mut self.marks[rule], Mark::Broken) != Mark::Broken {
            let (expected, seen) = words();
            self.faults.push((rule, expected, seen));
        }
    }

    /// Artifacts can be compared only while one unbroken stream has brought them all.
    fn forget_stream(&mut self) {
        if let Some(streamed) = &mut self.streamed {
            streamed.abandon();
        }
    }

    fn artifact(&mut self, call_kind: CallKind, artifact: &Artifact, append: bool) {
        self.has_artifacts = true;
        self.judge_output(&artifact.parts);
        if let (Some(streamed), CallKind::SendStream) = (&mut self.streamed, call_kind) {
            streamed.add(artifact, append);
        }
    }

    fn judge_refusal(&mut self) {
        if self.stream_refused && self.answered {
            self.fault(STREAMING, || (RULES[STREAMING].1.into(), "it took the message only without a stream".into()));
        }
    }

    fn judge_output(&mut self, parts: &[Part]) {
        // Some agents close a run of chunks with an empty one.
        for part in parts.iter().filter(|part| part.as_text() != Some("")) {
            match self.rules.output.fit(part) {
                Fit::Declared => self.keep(OUTPUT),
                Fit::Unknown => {}
                // An agent may echo its input, and the caller chose that input's type.
                Fit::Undeclared if self.input == Fit::Undeclared => {}
                Fit::Undeclared => {
                    let rules = self.rules.clone();
                    self.fault(OUTPUT, || (rules.output.summary(), modes::label(part)));
                }
            }
        }
    }

    fn judge_ids(&mut self, (task_id, context_id): (&Text, &Text)) {
        let changed = |known: &mut Text, named: &Text| {
            if known.is_empty() {
                known.clone_from(named);
            }
            !named.is_empty() && known != named
        };
        if changed(&mut self.task_id, task_id) {
            self.fault(LIFECYCLE, || ("one task id throughout".into(), "the task id changed".into()));
        }
        if changed(&mut self.context_id, context_id) {
            self.fault(LIFECYCLE, || ("one context id throughout".into(), "the context id changed".into()));
        }
    }

    fn judge_state(&mut self, call_kind: CallKind, state: TaskState) {
        use TaskState::{Submitted, Unspecified, Working};

        let Some((last_call_kind, last)) = self.last else { return self.last = Some((call_kind, state)) };
        // A follow-up may start the agent's executor again, and a subscription may replay.
        let restarted =
            (last, state) == (Working, Submitted) && self.started.is_some() && call_kind != CallKind::Subscription;
        let reopened = last.is_terminal() && state != last && state != Unspecified;
        if call_kind == last_call_kind && (restarted || reopened) {
            let expected = if reopened { format!("a {last} task stays so") } else { "a working task moves on".into() };
            self.fault(LIFECYCLE, || (expected.into(), format!("it went from {last} to {state}").into()));
        }
        if !last.is_terminal() {
            self.last = Some((call_kind, state));
        }
    }
}
