//! One turn of a task at an agent, read by the same relay as a caller's, but stored nowhere.

use std::time::Duration;

use super::{CallEvent, Calls, Client, Context, Events};
use crate::a2a::{Event, Failure, Message, SendRequest, Task, Text};
use crate::tasks::{
    Action, CallKind, Change, Command, Draft, IdempotencyKey, Kind, KnownHabits, Mode, Owner, Policy, Reason, Relay,
    Remote, SendPermission, TaskHeader, TaskId, TaskRecord, Trace, Turn,
};
use crate::units::Timestamp;

/// The most that such a task may hold.
const MAX_SIZE: usize = 64 << 20;
/// Effectively no deadline: the code that runs the task sets its own timeout.
const NO_LIMIT: Duration = Duration::from_hours(24 * 365);

/// A task of a probe or of a command. It keeps the agent's own ids.
pub struct DirectTask {
    client: Client,
    context: Context,
    context_id: Text,
    draft: Draft,
    relay: Relay,
    calls: Calls,
    /// The latest failure of a send or a stream.
    failure: Option<Failure>,
}

impl DirectTask {
    /// Prepares to send `request`, which opens a task or answers `asked`.
    pub fn new(client: Client, context: Context, request: SendRequest, asked: Option<Task>, mode: Mode) -> Self {
        let now = Timestamp::now();
        let id = TaskId::generate(now);
        let header = TaskHeader {
            id,
            owner: Owner { caller: Text::default(), principal: Text::default(), anonymous: true },
            agent: Text::default(),
            kind: Kind::Remote,
            revision: None,
            context_id: id.new_context(),
            opens_context: true,
            lineage: None,
            trace: Trace::default(),
            hops: 0,
        };
        let turn = |request| Turn {
            idempotency_key: IdempotencyKey::unique(),
            request,
            extensions: Vec::new(),
            sealed_headers: Text::default(),
        };
        let policy = Policy {
            mode,
            start_timeout: Duration::ZERO,
            deadline: NO_LIMIT,
            input_timeout: NO_LIMIT,
            idempotent: false,
            repeat_window: None,
            max_size: MAX_SIZE,
            hides_ids: false,
        };
        let relay = |draft: &mut Draft| Relay::new(draft, policy, KnownHabits::default(), None, now);
        let context_id = request.message.context_id.clone();
        let (mut draft, relay) = match asked {
            None => {
                let mut draft = Draft::create(header, turn(request), now);
                let relay = relay(&mut draft);
                (draft, relay)
            }
            Some(asked) => {
                // The turn that opened the task was someone else's, so an empty one stands in for it.
                let mut draft = Draft::create(header, turn(SendRequest::default()), now);
                let remote = Remote { task_id: asked.id.clone(), context_id: asked.context_id.clone() };
                draft.write(Change::Delivered { remote, extensions: Vec::new(), bare: false }, now);
                let mut relay = relay(&mut draft);
                relay.start_from(&mut draft, asked, now);
                draft.apply_command(Command::FollowUp(Box::new(turn(request))), now);
                (draft, relay)
            }
        };
        draft.committed().for_each(drop);
        Self { client, context, context_id, draft, relay, calls: Calls::default(), failure: None }
    }

    /// What has been read so far.
    pub fn record(&self) -> &TaskRecord {
        self.draft.record()
    }

    /// Whether the agent has answered the message in some way, or the task has ended without that.
    pub fn is_answered(&self) -> bool {
        self.record().pending_turns().is_empty() || self.draft.state().is_terminal()
    }

    /// Whether the turn is over: the agent has replied, ended the task, or asked back.
    pub fn is_settled(&self) -> bool {
        self.is_answered() && (self.draft.state().is_settled() || self.reply().is_some() || self.outcome().is_err())
    }

    /// The Message that the agent answered with in place of a task.
    pub fn reply(&self) -> Option<&Message> {
        self.record().turns().last()?.reply()
    }

    /// An error if the agent refused the message, or the gateway had to end the task.
    pub fn outcome(&self) -> Result<(), Failure> {
        let record = self.record();
        if let Some(error) = record.turns().last().and_then(|turn| turn.refusal()) {
            return Err(Failure::Refused(error.clone()));
        }
        match (record.summary().reason, &self.failure) {
            (None, _) => Ok(()),
            (Some(reason), Some(failure)) if reason == Reason::AgentError || record.remote().task_id.is_empty() => {
                Err(failure.clone())
            }
            (Some(_), _) => Err(Failure::Interrupted(record.status_message().map(Message::text).unwrap_or_default())),
        }
    }

    /// The task, with the agent's ids.
    pub fn task(&self) -> Task {
        let Remote { task_id, context_id } = self.record().remote();
        let mut task = Task { id: task_id.clone(), context_id: context_id.clone(), ..self.record().whole_task(None) };
        task.history.retain(|message| !message.parts.is_empty());
        for message in task.history.iter_mut().chain(&mut task.status.message) {
            (message.task_id, message.context_id) = (task_id.clone(), context_id.clone());
        }
        task
    }

    /// Hands over the events since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        let entries: Vec<_> = self.draft.committed().collect();
        entries.iter().filter_map(|entry| self.draft.record().event(entry)).collect()
    }

    /// Hands over the stream, if one is open.
    pub fn take_stream(&mut self) -> Option<(CallKind, Events)> {
        self.calls.take_stream()
    }

    /// Makes the calls that are due, and takes in the next thing that the agent says. `watch` sees each send
    /// as it leaves, with `None`, and each event of a call before the relay does. Safe to cancel.
    pub async fn step(&mut self, mut watch: impl FnMut(CallKind, Option<&CallEvent>)) {
        let now = Timestamp::now();
        let version = self.record().summary().version;
        while let Some(action) = self.relay.advance(&mut self.draft, now, &SendPermission::Go) {
            match action {
                Action::DropPrimaryCall => self.calls.drop_primary_call(),
                Action::DropControlCall => self.calls.drop_control_call(),
                Action::Call(call_kind) => {
                    if call_kind.is_send() {
                        watch(call_kind, None);
                    }
                    let request = self.relay.request(self.draft.record(), call_kind, &self.context_id);
                    self.calls.start(
                        call_kind,
                        self.context.clone(),
                        std::future::ready(Ok((self.client.clone(), request))),
                    );
                }
            }
        }
        if self.record().summary().version != version {
            return;
        }
        let pause = self.relay.wake_at(self.record(), now).since(now);
        let Ok((call_kind, call_event)) = tokio::time::timeout(pause, self.calls.next_event()).await else { return };
        if !self.relay.is_closing_read(call_kind) {
            watch(call_kind, Some(&call_event));
        }
        if let (CallEvent::Failure(failure), CallKind::Send | CallKind::SendStream | CallKind::Subscription) =
            (&call_event, call_kind)
        {
            self.failure = Some(failure.clone());
        }
        call_event.pass_to(&mut self.relay, &mut self.draft, call_kind, Timestamp::now());
    }
}
