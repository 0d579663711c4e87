//! What a task's entries add up to.

mod history;
mod render;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::{Change, Delivery, Entry, Kind, Reason, Remote, Summary, TaskHeader, TurnRecord, WebhookChange, chunks};
use crate::a2a::{Artifact, Extra, Json, Message, StatusUpdate, TaskStatus, Text, Version};
use crate::units::{Amount, Timestamp};

pub(super) type Map<V> = IndexMap<Text, V, foldhash::fast::RandomState>;

/// The state of a task after some prefix of its log.
#[derive(Clone, Debug)]
pub struct TaskRecord {
    summary: Summary,
    /// The id as text, which every event needs.
    id: Text,
    header: TaskHeader,
    /// The ids under which the agent answered a follow-up, if they were new. The summary keeps the first.
    renamed: Option<Box<Remote>>,
    /// The entry that set the current status; `None` while the task has its initial one.
    status: Option<Arc<Entry>>,
    /// Whether the status message has yet to join the history.
    status_outside_history: bool,
    history: Vec<Arc<Entry>>,
    /// The ids of messages that later ones took the place of.
    withdrawn: Vec<Text>,
    artifacts: Map<Artifact>,
    /// The last entry that changed an artifact, and whether any has appended to one.
    last_artifact: u64,
    has_chunks: bool,
    metadata: Map<Json>,
    extra: Extra,
    turns: Vec<TurnRecord>,
    /// How many turns have been delivered or refused. They are dealt with in order.
    turns_done: usize,
    /// The status that the latest turn answers, until the agent sets another.
    question: Option<Arc<Entry>>,
    /// The last entry that queued or sent a turn.
    last_turn: u64,
    cancel: Cancel,
    named_context: Option<Text>,
    reserved: Option<Amount>,
    reported_cost: Option<Amount>,
    webhooks: Map<Webhook>,
    /// The last entry that callers see as an event.
    last_event: u64,
    /// Time spent not waiting for the caller, up to the current status.
    worked: Duration,
    /// When the task last began or stopped waiting for the caller.
    since: Timestamp,
    size: usize,
}

/// Whether the agent has to be told to stop.
#[derive(Clone, Debug, PartialEq)]
pub enum Cancel {
    No,
    /// Someone asked, with this metadata. The agent's answer decides.
    Requested(Option<Json>),
    /// The gateway has ended the task, and must cancel it at the agent, which may still be working.
    Owed,
}

/// A webhook, and how far delivery to it has got.
#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub sealed: Text,
    pub version: Version,
    /// The entry that set it.
    pub set_at: u64,
    /// Events after this entry have yet to be delivered.
    pub cursor: u64,
    /// The last entry that asked for the whole task to be sent to the webhook; 0 if none.
    pub snapshot_at: u64,
    /// How many attempts in a row have failed, and when the last of them did.
    pub failures: u32,
    pub failed_at: Timestamp,
}

impl TaskRecord {
    /// Adds up a log. `None` unless it starts with its task's creation.
    pub fn fold<'a>(entries: impl IntoIterator<Item = &'a Arc<Entry>>) -> Option<Self> {
        let mut entries = entries.into_iter();
        let first = entries.next()?;
        let Change::Created(header) = &first.change else { return None };
        let mut record = Self::new(header.clone(), first.at);
        entries.for_each(|entry| record.apply(entry));
        Some(record)
    }

    pub(super) fn new(header: TaskHeader, at: Timestamp) -> Self {
        Self {
            summary: Summary::new(&header, at),
            id: header.id.text(),
            header,
            renamed: None,
            status: None,
            status_outside_history: false,
            history: Vec::new(),
            withdrawn: Vec::new(),
            artifacts: Map::default(),
            last_artifact: 0,
            has_chunks: false,
            metadata: Map::default(),
            extra: Extra::default(),
            turns: Vec::new(),
            turns_done: 0,
            question: None,
            last_turn: 0,
            cancel: Cancel::No,
            named_context: None,
            reserved: None,
            reported_cost: None,
            webhooks: Map::default(),
            last_event: 0,
            worked: Duration::ZERO,
            since: at,
            size: 0,
        }
    }

    /// The task as it was made: enough for [`event`](Self::event), at no cost in memory.
    pub fn blank(&self) -> Self {
        Self::new(self.header.clone(), self.summary.created_at)
    }

    /// Takes in the next entry. What may be written is decided before, by the writer.
    pub fn apply(&mut self, entry: &Arc<Entry>) {
        self.summary.version = entry.seq;
        self.size += entry.change.size();
        if let Some(turn) = self.turns[..self.turns_done].last_mut().filter(|turn| turn.awaits_reply()) {
            turn.reply = Some(entry.clone());
        }
        match &entry.change {
            Change::Turn(turn) => {
                if self.turns.is_empty() {
                    self.summary.message_id.clone_from(&turn.request.message.message_id);
                }
                self.forget_refused(turn.idempotency_key);
                self.turns.push(TurnRecord {
                    entry: entry.clone(),
                    delivery: Delivery::Queued,
                    first_sent_at: None,
                    outcome: None,
                    reply: None,
                });
                self.last_turn = entry.seq;
                self.remember(entry);
            }
            Change::Sending => {
                self.last_turn = entry.seq;
                self.deliver(entry, Delivery::Sending);
            }
            Change::Unsent { doubtful: true, .. } => self.deliver(entry, Delivery::Doubtful),
            Change::Unsent { .. } => self.deliver(entry, Delivery::Queued),
            Change::Refused(_) => self.deliver(entry, Delivery::Refused),
            Change::Delivered { remote, .. } => {
                if self.turns_done == 0 {
                    self.summary.remote.clone_from(remote);
                } else if !remote.task_id.is_empty() {
                    self.renamed = Some(Box::new(remote.clone()));
                }
                self.deliver(entry, Delivery::Delivered);
            }
            Change::Status { update, reason } => self.set_status(entry, update, *reason),
            // A flow's unfinished chunks only report progress: they are streamed, but not kept in the record.
            Change::Artifact(update) if self.header.kind == Kind::Flow && !update.last_chunk => {}
            Change::Artifact(update) => {
                update.apply_to(&mut self.artifacts);
                self.last_artifact = entry.seq;
                self.has_chunks |= update.append;
            }
            Change::Joined(id) => {
                if let Some(artifact) = self.artifacts.get_mut(id) {
                    artifact.parts = chunks::join(&artifact.parts);
                }
            }
            Change::Withdrawn(id) => self.withdraw(id),
            Change::Said(_) => self.remember(entry),
            Change::Described { metadata, extra } => {
                self.metadata.extend(fields(metadata.as_ref()));
                self.extra.clone_from(extra);
            }
            Change::CancelRequested(metadata) => self.cancel = Cancel::Requested(metadata.clone()),
            Change::CancelRefused(_) | Change::LateOutcome(_) => self.cancel = Cancel::No,
            Change::Webhook(id, change) => self.change_webhook(entry, id, change),
            Change::Usage(usage) => self.summary.usage = *usage,
            Change::Created(_) | Change::Step(_) | Change::Note(_) | Change::CommandDone(..) => {}
            Change::RefusedByBranch(number, _) => {
                if let Some(turn) = self.turns.get_mut(*number) {
                    turn.delivery = Delivery::Refused;
                    turn.outcome = Some(entry.clone());
                }
            }
            Change::ContextNamed(id) => self.named_context = Some(id.clone()),
            Change::Reserved(amount) => self.reserved = Some(*amount),
            Change::CostReported(amount) => self.reported_cost = Some(*amount),
        }
        if entry.change.is_event() {
            self.last_event = entry.seq;
        }
        if entry.change.is_event() || matches!(entry.change, Change::Turn(_) | Change::Said(_) | Change::Step(_)) {
            self.summary.progress_at = entry.at;
        }
        self.summary.open = !self.summary.state.is_terminal()
            || self.cancel == Cancel::Owed
            || self.webhooks.values().any(|webhook| webhook.cursor < self.last_event.max(webhook.snapshot_at));
    }

    fn deliver(&mut self, entry: &Arc<Entry>, delivery: Delivery) {
        let Some(turn) = self.turns.get_mut(self.turns_done) else { return };
        turn.delivery = delivery;
        if delivery == Delivery::Sending {
            turn.first_sent_at.get_or_insert(entry.at);
        }
        if matches!(delivery, Delivery::Delivered | Delivery::Refused) {
            turn.outcome = Some(entry.clone());
            self.turns_done += 1;
        }
    }

    fn set_status(&mut self, entry: &Arc<Entry>, update: &StatusUpdate, reason: Option<Reason>) {
        let state = update.status.state;
        if state.is_interrupted() != self.summary.state.is_interrupted() {
            self.worked = self.worked(entry.at);
            self.since = entry.at;
        }
        self.move_status_to_history();
        let answered = self.summary.state.is_interrupted() && entry.seq == self.last_turn + 1;
        self.question = self.status.replace(entry.clone()).filter(|_| answered && !state.is_settled());
        // A flow's progress lines are for streams: hundreds of them would bloat every snapshot.
        self.status_outside_history =
            update.status.message.is_some() && (self.header.kind == Kind::Remote || state.is_settled());
        self.metadata.extend(fields(update.metadata.as_ref()));
        (self.summary.state, self.summary.reason, self.summary.status_at) = (state, reason, entry.at);
        if state.is_terminal() {
            let first = self.turns.first().map_or(Delivery::Queued, |turn| turn.delivery);
            self.summary.undelivered = first == Delivery::Queued;
            let may_work_on =
                self.header.kind == Kind::Remote && !matches!(first, Delivery::Queued | Delivery::Refused);
            self.cancel = if reason.is_some() && may_work_on { Cancel::Owed } else { Cancel::No };
        }
    }

    fn change_webhook(&mut self, entry: &Entry, id: &Text, change: &WebhookChange) {
        let seq = entry.seq;
        match change {
            WebhookChange::Set { sealed, version } => {
                // A replacement inherits the old webhook's undelivered events.
                let (cursor, snapshot_at) = self.webhooks.get(id).map_or((seq, 0), |old| (old.cursor, old.snapshot_at));
                let webhook = Webhook {
                    sealed: sealed.clone(),
                    version: *version,
                    set_at: seq,
                    cursor,
                    snapshot_at,
                    failures: 0,
                    failed_at: entry.at,
                };
                self.webhooks.insert(id.clone(), webhook);
            }
            WebhookChange::SnapshotDue => {
                if let Some(webhook) = self.webhooks.get_mut(id) {
                    webhook.snapshot_at = seq;
                }
            }
            WebhookChange::Deleted => drop(self.webhooks.shift_remove(id)),
            WebhookChange::Delivered { through } | WebhookChange::GaveUp { through } => {
                if let Some(webhook) = self.webhooks.get_mut(id) {
                    webhook.cursor = webhook.cursor.max(*through);
                    webhook.failures = 0;
                }
            }
            WebhookChange::Failed { .. } => {
                if let Some(webhook) = self.webhooks.get_mut(id) {
                    webhook.failures += 1;
                    webhook.failed_at = entry.at;
                }
            }
            WebhookChange::Retrying => {}
        }
    }

    /// The task's row in lists.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The agent's current ids for the task.
    pub fn remote(&self) -> &Remote {
        self.renamed.as_deref().unwrap_or(&self.summary.remote)
    }

    /// What was fixed when the task was made.
    pub fn header(&self) -> &TaskHeader {
        &self.header
    }

    /// The message of the current status, without ids.
    pub fn status_message(&self) -> Option<&Message> {
        self.status.as_ref()?.change.message()
    }

    /// The status that the latest turn answers, until the agent sets another.
    pub fn question(&self) -> Option<&TaskStatus> {
        match &self.question.as_ref()?.change {
            Change::Status { update, .. } => Some(&update.status),
            _ => None,
        }
    }

    /// Whether the task already has this metadata and these unknown fields.
    pub(super) fn is_described_by(&self, metadata: Option<&Json>, extra: &Extra) -> bool {
        self.extra == *extra && fields(metadata).all(|(key, value)| self.metadata.get(&key) == Some(&value))
    }

    /// The artifacts, in the order in which they first appeared.
    pub fn artifacts(&self) -> impl DoubleEndedIterator<Item = &Artifact> + ExactSizeIterator {
        self.artifacts.values()
    }

    /// Whether an artifact has changed since the caller's latest message.
    pub(super) fn has_new_artifact(&self) -> bool {
        self.last_artifact > self.last_turn
    }

    /// The artifact with this id.
    pub fn artifact(&self, id: &str) -> Option<&Artifact> {
        self.artifacts.get(id)
    }

    /// The caller's messages, oldest first.
    pub fn turns(&self) -> &[TurnRecord] {
        &self.turns
    }

    /// The turns that are neither delivered nor refused, oldest first.
    pub fn pending_turns(&self) -> &[TurnRecord] {
        &self.turns[self.turns_done..]
    }

    /// Whether the agent has to be told to stop.
    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// What the first message calls its context at the agent, if it joins one.
    pub fn named_context(&self) -> Option<&Text> {
        self.named_context.as_ref()
    }

    /// What the task has reserved from its budgets, if it has.
    pub fn reserved(&self) -> Option<Amount> {
        self.reserved
    }

    /// What the agent last said that the task has cost.
    pub fn reported_cost(&self) -> Option<Amount> {
        self.reported_cost
    }

    /// The webhooks, by id.
    pub fn webhooks(&self) -> &Map<Webhook> {
        &self.webhooks
    }

    /// How long the task has run, not counting time spent waiting for its caller.
    pub fn worked(&self, now: Timestamp) -> Duration {
        if self.summary.state.is_interrupted() { self.worked } else { self.worked + now.since(self.since) }
    }

    /// What the log counts towards the limit on a task.
    pub fn size(&self) -> usize {
        self.size
    }
}

fn fields(metadata: Option<&Json>) -> impl Iterator<Item = (Text, Json)> {
    metadata.and_then(|json| json.parse::<Map<Json>>().ok()).into_iter().flatten()
}
