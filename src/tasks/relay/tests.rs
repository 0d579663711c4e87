//! A relay against a simulated agent, over a network and a process that fail at any moment.

mod cases;
mod doubts;
mod outages;
mod side_sends;

use std::collections::VecDeque;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::a2a::{
    Artifact, ArtifactUpdate, Error, ErrorKind, Event, Failure, Json, Message, Part, Role, StatusUpdate, Task,
    TaskPage, TaskState, TaskStatus,
};
use crate::tasks::fixtures::{header, turn};
use crate::tasks::record::Map;
use crate::tasks::{Change, Command, Entry, REPEAT_WINDOW, Reason, TaskId};

const REMOTE: &str = "remote-task";

/// One thing that may happen next.
#[derive(Clone, Debug)]
enum Move {
    Chunk {
        artifact: u8,
        append: bool,
        last: bool,
    },
    Status(TaskState),
    /// A call reaches the agent.
    Arrive(Lane),
    /// The next thing that the agent sent on it reaches the gateway.
    Deliver(Lane),
    /// Its connection is refused if it has not arrived, and reset if it has.
    Break(Lane),
    Cancel,
    FollowUp,
    Wait(u64),
    Crash,
}

#[derive(Clone, Copy, Debug)]
enum Lane {
    Primary,
    Control,
    Side,
}

const LANES: [Lane; 3] = [Lane::Primary, Lane::Control, Lane::Side];

#[derive(Clone, Copy, Debug)]
struct Habits {
    mode: Mode,
    streams: bool,
    cancels: bool,
    /// A subscription, and a streamed follow-up, start with a snapshot.
    snapshots: bool,
    filtered: bool,
    lists: bool,
    /// It takes a message that comes again for a repeat, and its card says so.
    detects_repeats: bool,
    /// Earlier tasks have shown that the agent keeps its tasks, and streams all of each.
    trusted: bool,
}

struct Call {
    kind: CallKind,
    arrived: bool,
    /// The agent still writes events to it.
    listening: bool,
    sent: VecDeque<Result<Event, Failure>>,
}

/// Lets everything but "forbidden" by, and makes the relay hold chunks.
struct Whole;

impl OutputFilter for Whole {
    fn check(&self, parts: &[Part]) -> Result<(), String> {
        if parts == [Part::text("forbidden")] { Err("it is forbidden".into()) } else { Ok(()) }
    }
    fn artifact(&self, artifact: Artifact) -> Artifact {
        artifact
    }
    fn message(&self, message: Message, _: bool) -> Message {
        message
    }
    fn metadata(&self, metadata: Option<Json>) -> Option<Json> {
        metadata
    }
    fn error(&self, error: Error) -> Error {
        error
    }
    fn cuts(&self) -> bool {
        false
    }
}

struct World {
    habits: Habits,
    now: Timestamp,
    draft: Draft,
    relay: Relay,
    log: Vec<Arc<Entry>>,
    primary_call: Option<Call>,
    control_call: Option<Call>,
    side_send: Option<Call>,
    /// The agent's side: its status once it has a task, its artifacts, and the messages it took.
    status: Option<TaskStatus>,
    artifacts: Map<Artifact>,
    received: Vec<Message>,
    counter: u32,
}

fn relay(draft: &mut Draft, habits: Habits, now: Timestamp) -> Relay {
    let [start_timeout, deadline, input_timeout] = [30, 3600, 7200].map(Duration::from_secs);
    let policy = Policy {
        mode: habits.mode,
        start_timeout,
        deadline,
        input_timeout,
        idempotent: false,
        repeat_window: habits.detects_repeats.then_some(REPEAT_WINDOW),
        max_size: 1 << 20,
        hides_ids: true,
    };
    let mut known = KnownHabits::default();
    for _ in (0..10).filter(|_| habits.trusted) {
        known.habits.learn(Observation::TaskKept);
        known.habits.learn(Observation::StreamWasWhole);
    }
    Relay::new(draft, policy, known, habits.filtered.then(|| Box::new(Whole) as _), now)
}

impl World {
    fn new(habits: Habits) -> Self {
        let now = Timestamp(1_000_000);
        let mut draft = Draft::create(header(TaskId(uuid::Uuid::nil()), "billing"), turn(), now);
        let relay = relay(&mut draft, habits, now);
        let (log, primary_call, control_call, side_send, status, artifacts, received, counter) = Default::default();
        let mut world = Self {
            habits,
            now,
            draft,
            relay,
            log,
            primary_call,
            control_call,
            side_send,
            status,
            artifacts,
            received,
            counter,
        };
        world.settle();
        world
    }

    /// What a driver does: advance, commit, act.
    fn settle(&mut self) {
        while let Some(action) = self.relay.advance(&mut self.draft, self.now, &SendPermission::Go) {
            let call = |kind| Some(Call { kind, arrived: false, listening: false, sent: VecDeque::new() });
            match action {
                Action::DropPrimaryCall => self.primary_call = None,
                Action::DropControlCall => self.control_call = None,
                Action::Call(CallKind::SideSend) => self.side_send = call(CallKind::SideSend),
                Action::Call(call_kind) if call_kind.is_control() => self.control_call = call(call_kind),
                Action::Call(call_kind) => self.primary_call = call(call_kind),
            }
        }
        self.log.extend(self.draft.committed());
        let record = self.draft.record();
        assert!(self.relay.is_done(record) || self.relay.wake_at(record, self.now) > self.now, "the driver would spin");
    }

    fn agent_state(&self) -> Option<TaskState> {
        self.status.as_ref().map(|status| status.state)
    }

    fn snapshot(&self) -> Result<Event, Failure> {
        let (status, artifacts) = (self.status.clone().unwrap(), self.artifacts.values().cloned().collect());
        Ok(Event::Task(Task {
            id: REMOTE.into(),
            status,
            artifacts,
            history: self.received.clone(),
            ..Task::default()
        }))
    }

    fn emit(&mut self, event: Event) {
        let settled = event.status().is_some_and(|status| status.state.is_settled());
        let snapshot = self.snapshot();
        let Some(call) = self.primary_call.as_mut().filter(|call| call.listening) else { return };
        if call.kind != CallKind::Send {
            call.sent.push_back(Ok(event));
        } else if settled {
            call.sent.push_back(snapshot);
        }
        call.listening = !settled;
    }

    fn set_status(&mut self, state: TaskState) {
        let message = state.is_interrupted().then(|| Message::new(Role::Agent, vec![Part::text("which one?")]));
        let status = self.status.insert(TaskStatus::new(state, message)).clone();
        self.emit(Event::StatusUpdate(StatusUpdate { task_id: REMOTE.into(), status, ..StatusUpdate::default() }));
    }

    fn lane(&mut self, lane: Lane) -> &mut Option<Call> {
        match lane {
            Lane::Primary => &mut self.primary_call,
            Lane::Control => &mut self.control_call,
            Lane::Side => &mut self.side_send,
        }
    }

    fn is_repeat(&self) -> bool {
        let record = self.draft.record();
        let message_id = record.upstream_message_id(record.pending_turns()[0].turn());
        self.received.iter().any(|seen| seen.message_id == message_id)
    }

    fn arrive(&mut self, lane: Lane) {
        let Some(call_kind) = self.lane(lane).as_ref().filter(|call| !call.arrived).map(|call| call.kind) else {
            return;
        };
        let refuse = |kind| (Some(Err(Failure::Refused(Error::new(kind, "no")))), false);
        let over = self.agent_state().is_some_and(TaskState::is_terminal);
        let (answer, listening) = match call_kind {
            CallKind::SendStream | CallKind::Subscription if !self.habits.streams => {
                refuse(ErrorKind::UnsupportedOperation)
            }
            CallKind::Send | CallKind::SendStream | CallKind::SideSend
                if self.habits.detects_repeats && self.is_repeat() =>
            {
                let is_settled = self.agent_state().is_some_and(TaskState::is_settled);
                let waits = !is_settled && call_kind == CallKind::Send && self.relay.mode() == Mode::Blocking;
                ((!waits).then(|| self.snapshot()), waits || !is_settled && call_kind == CallKind::SendStream)
            }
            CallKind::List if !self.habits.lists => refuse(ErrorKind::MethodNotFound),
            CallKind::List => (self.status.is_some().then(|| self.snapshot()), false),
            CallKind::Send | CallKind::SendStream | CallKind::SideSend | CallKind::Subscription if over => {
                refuse(ErrorKind::UnsupportedOperation)
            }
            CallKind::Send | CallKind::SendStream | CallKind::SideSend => {
                let record = self.draft.record();
                let message_id = record.upstream_message_id(record.pending_turns()[0].turn());
                assert!(!self.is_repeat(), "a message was sent twice");
                self.received.push(Message { message_id, role: Role::User, ..Message::default() });
                let bare = call_kind == CallKind::SendStream && self.status.is_some() && !self.habits.snapshots;
                // As with the official SDKs, the answer to a follow-up still shows the question.
                self.status.get_or_insert(TaskStatus::new(TaskState::Submitted, None));
                let (snapshot, blocks) = (self.snapshot(), self.relay.mode() == Mode::Blocking);
                self.status = Some(TaskStatus::new(TaskState::Working, None));
                ((!blocks && !bare).then_some(snapshot), blocks || call_kind == CallKind::SendStream)
            }
            CallKind::Subscription => (self.habits.snapshots.then(|| self.snapshot()), true),
            CallKind::Cancel if over || !self.habits.cancels => refuse(ErrorKind::TaskNotCancelable),
            CallKind::Cancel => {
                self.set_status(TaskState::Canceled);
                (Some(self.snapshot()), false)
            }
            CallKind::Poll => (Some(self.snapshot()), false),
        };
        *self.lane(lane) = Some(Call { kind: call_kind, arrived: true, listening, sent: answer.into_iter().collect() });
    }

    fn deliver(&mut self, lane: Lane) {
        let Some(call) = self.lane(lane).as_mut().filter(|call| call.arrived) else { return };
        let (call_kind, listening, next) = (call.kind, call.listening, call.sent.pop_front());
        let streams = matches!(call_kind, CallKind::SendStream | CallKind::Subscription);
        if next.is_none() && listening {
            return;
        }
        if !(streams && matches!(next, Some(Ok(_)))) {
            *self.lane(lane) = None;
        }
        match next {
            Some(Ok(Event::Task(task))) if call_kind == CallKind::List => self.list(vec![task], ""),
            None if call_kind == CallKind::List => self.list(Vec::new(), ""),
            Some(Ok(event)) => self.relay.event(&mut self.draft, call_kind, event, Vec::new(), self.now),
            Some(Err(failure)) => self.relay.failure(&mut self.draft, call_kind, failure, self.now),
            None => self.relay.closed(&mut self.draft, self.now),
        }
    }

    fn list(&mut self, tasks: Vec<Task>, next_page_token: &str) {
        let page = TaskPage { tasks, next_page_token: next_page_token.into(), ..TaskPage::default() };
        self.relay.listed(&mut self.draft, &page, self.now);
    }

    fn play(&mut self, step: &Move) {
        let at_work = self.agent_state().is_some_and(|state| !state.is_terminal() && state != TaskState::InputRequired);
        match *step {
            Move::Chunk { artifact, append, last } if at_work => {
                self.counter += 1;
                let parts = vec![Part::text(format!("<{}>", self.counter))];
                let artifact = Artifact { artifact_id: artifact.to_string().into(), parts, ..Artifact::default() };
                let update = ArtifactUpdate {
                    task_id: REMOTE.into(),
                    artifact,
                    append,
                    last_chunk: last,
                    ..ArtifactUpdate::default()
                };
                update.apply_to(&mut self.artifacts);
                self.emit(Event::ArtifactUpdate(update));
            }
            Move::Status(state) if at_work => self.set_status(state),
            Move::Chunk { .. } | Move::Status(_) => {}
            Move::Arrive(lane) => self.arrive(lane),
            Move::Deliver(lane) => self.deliver(lane),
            Move::Break(lane) => {
                if let Some(call) = self.lane(lane).take() {
                    let failure =
                        if call.arrived { Failure::Interrupted("reset".into()) } else { Failure::not_sent("refused") };
                    self.relay.failure(&mut self.draft, call.kind, failure, self.now);
                }
            }
            Move::Cancel => drop(self.draft.apply_command(Command::Cancel(None), self.now)),
            Move::FollowUp => drop(self.draft.apply_command(Command::FollowUp(Box::new(turn())), self.now)),
            Move::Wait(millis) => self.now = self.now + Duration::from_millis(millis),
            Move::Crash => {
                (self.primary_call, self.control_call, self.side_send) = (None, None, None);
                self.draft = Draft::resume(TaskRecord::fold(&self.log).unwrap());
                self.relay = relay(&mut self.draft, self.habits, self.now);
            }
        }
        self.settle();
    }

    /// With no more faults, runs until the relay has nothing left to do.
    fn finish(&mut self, agent_completes: bool) {
        for _ in 0..20_000 {
            if self.relay.is_done(self.draft.record()) {
                return;
            }
            for lane in LANES {
                self.play(&Move::Arrive(lane));
                self.play(&Move::Deliver(lane));
            }
            if agent_completes {
                self.play(&Move::Status(TaskState::Completed));
            }
            let busy = [&self.primary_call, &self.control_call, &self.side_send]
                .into_iter()
                .flatten()
                .any(|call| !call.listening || !call.sent.is_empty());
            if !busy && !self.relay.is_done(self.draft.record()) {
                self.now = self.relay.wake_at(self.draft.record(), self.now);
                self.settle();
            }
        }
        panic!("the task never ended");
    }

    fn outcome(&self) -> (TaskState, Option<Reason>) {
        (self.draft.state(), self.draft.record().summary().reason)
    }
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    use TaskState::*;
    let lane = || prop_oneof![2 => Just(Lane::Primary), 2 => Just(Lane::Control), 1 => Just(Lane::Side)];
    let state = prop::sample::select(vec![
        Working,
        Working,
        InputRequired,
        InputRequired,
        AuthRequired,
        Completed,
        Failed,
        Rejected,
    ]);
    let step = prop_oneof![
        12 => (0..2_u8, prop::bool::weighted(0.8), prop::bool::weighted(0.2)).prop_map(|(artifact, append, last)| Move::Chunk { artifact, append, last }),
        3 => state.prop_map(Move::Status),
        20 => lane().prop_map(Move::Arrive),
        30 => lane().prop_map(Move::Deliver),
        3 => lane().prop_map(Move::Break),
        1 => Just(Move::Cancel),
        3 => Just(Move::FollowUp),
        8 => (0..400_u64).prop_map(Move::Wait),
        1 => prop::sample::select(vec![11_000, 31_000, 3_700_000]).prop_map(Move::Wait),
        1 => Just(Move::Crash),
    ];
    prop::collection::vec(step, 0..150)
}

fn habits() -> impl Strategy<Value = Habits> {
    let mode = prop::sample::select(vec![Mode::Stream, Mode::Stream, Mode::Poll, Mode::Blocking]);
    let seldom = || prop::bool::weighted(0.3);
    let mostly = || prop::bool::weighted(0.8);
    (mode, mostly(), mostly(), prop::bool::ANY, seldom(), prop::bool::ANY, mostly(), seldom()).prop_map(
        |(mode, streams, cancels, snapshots, filtered, trusted, lists, detects_repeats)| Habits {
            mode,
            streams,
            cancels,
            snapshots,
            filtered,
            lists,
            detects_repeats,
            trusted,
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 800, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_order_of_events_ends_in_one_true_state(habits in habits(), moves in moves()) {
        let mut world = World::new(habits);
        moves.iter().for_each(|step| world.play(step));
        world.finish(true);

        let record = TaskRecord::fold(&world.log).unwrap();
        prop_assert_eq!(record.task(None), world.draft.record().task(None));
        prop_assert!(!record.summary().open);

        let events: Vec<_> = world.log.iter().filter_map(|entry| record.event(entry)).collect();
        let end = events.iter().position(|event| event.status().is_some_and(|status| status.state.is_terminal()));
        prop_assert_eq!(end, Some(events.len() - 1), "terminal is final");
        prop_assert!(!serde_json::to_string(&(&events, record.task(None))).unwrap().contains(REMOTE));

        if habits.lists && record.summary().reason == Some(Reason::OutcomeUnknown) {
            prop_assert_eq!(world.agent_state(), None, "the agent lists the task");
        }
        if record.summary().undelivered {
            prop_assert_eq!(world.agent_state(), None);
        } else if record.summary().reason.is_none() {
            prop_assert_eq!(world.agent_state(), Some(record.summary().state));
            prop_assert!(record.artifacts().all(|ours| world.artifacts.get(&ours.artifact_id) == Some(ours)));
            // A subscriber who joins at any point assembles the same.
            for joined in [1, world.log.len() / 2 + 1] {
                let snapshot = TaskRecord::fold(&world.log[..joined]).unwrap().task(None);
                let mut assembled: Map<_> = snapshot.artifacts.into_iter().map(|a| (a.artifact_id.clone(), a)).collect();
                for entry in &world.log[joined..] {
                    if let Some(Event::ArtifactUpdate(update)) = record.event(entry) {
                        prop_assert!(!update.append || assembled.contains_key(&update.artifact.artifact_id));
                        update.apply_to(&mut assembled);
                    }
                }
                prop_assert_eq!(&assembled, &world.artifacts);
            }
        } else if habits.cancels && is_named(&record) {
            prop_assert!(world.agent_state().is_some_and(TaskState::is_terminal), "the agent was left working");
        }
    }
}
