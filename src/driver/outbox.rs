//! Delivers a task's events to its webhooks: in order, at least once, one at a time for each.
//!
//! Every attempt follows a commit or the taking of the lease. A replica that has lost its lease can commit nothing,
//! so it sends nothing either.

use std::sync::Arc;
use std::time::Duration;

use super::{Decisions, Effect, Environment, NEVER};
use crate::a2a::{Event, Text, Version};
use crate::tasks::{Change, Draft, Entry, TaskRecord, Webhook, WebhookChange};
use crate::units::{Backoff, Timestamp};

const RETRY: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(600) };
/// How long an event is tried, from when it happened.
const RETRY_FOR: Duration = Duration::from_hours(24);
/// A commit that took longer than this no longer shows that the replica holds the lease.
const SLOW_COMMIT: Duration = Duration::from_secs(5);

/// How an attempt went.
pub(crate) enum WebhookAnswer {
    Delivered,
    Failed(String),
    /// No attempt can ever work.
    Unusable,
}

/// The deliveries to each of a task's webhooks.
#[derive(Default)]
pub(super) struct Outbox(Vec<Deliveries>);

struct Deliveries {
    id: Text,
    /// The entry that set the webhook. One that replaces it has deliveries of its own.
    set_at: u64,
    state: State,
    /// No event up to this entry is owed.
    read_through: u64,
    /// The task as of the last event that was sent as a whole task.
    snapshot: Option<Box<TaskRecord>>,
}

enum State {
    /// The next event is sent as soon as there is one.
    Ready,
    /// An attempt at `entry` was decided at this time, and leaves after the commit.
    Decided(Arc<Entry>, Timestamp),
    Posting(Arc<Entry>),
    /// The next attempt is at this time.
    Paused(Timestamp),
}

impl Outbox {
    pub fn advance(&mut self, decisions: &mut Decisions, now: Timestamp, environment: &impl Environment) {
        let record = decisions.draft.record();
        self.0.retain(|known| record.webhooks().get(&known.id).is_some_and(|webhook| webhook.set_at == known.set_at));
        for (id, webhook) in record.webhooks() {
            if !self.0.iter().any(|known| known.id == *id) {
                self.0.push(Deliveries {
                    id: id.clone(),
                    set_at: webhook.set_at,
                    state: if webhook.failures > 0 { paused(record, webhook) } else { State::Ready },
                    read_through: webhook.cursor,
                    snapshot: None,
                });
            }
        }
        for deliveries in &mut self.0 {
            deliveries.advance(decisions, now, environment);
        }
    }

    /// Holds back the attempts that were decided before a slow commit.
    pub fn on_committed(&mut self, decisions: &mut Decisions, now: Timestamp) {
        for deliveries in &mut self.0 {
            let State::Decided(entry, at) = &deliveries.state else { continue };
            if now.since(*at) < SLOW_COMMIT {
                deliveries.state = State::Posting(entry.clone());
            } else {
                deliveries.state = State::Paused(now);
                let is_attempt =
                    |effect: &Effect| matches!(effect, Effect::PostWebhook(post) if post.0.set_at == deliveries.set_at);
                decisions.effects.retain(|effect| !is_attempt(effect));
            }
        }
    }

    pub fn on_answer(&mut self, draft: &mut Draft, set_at: u64, answer: WebhookAnswer, now: Timestamp) {
        let Some(deliveries) = self.0.iter_mut().find(|deliveries| deliveries.set_at == set_at) else { return };
        let is_current = draft.record().webhooks().get(&deliveries.id).is_some_and(|webhook| webhook.set_at == set_at);
        let (State::Posting(entry), true) = (&deliveries.state, is_current) else { return };
        let change = match answer {
            WebhookAnswer::Delivered => WebhookChange::Delivered { through: entry.seq },
            WebhookAnswer::Failed(cause) if now.since(entry.at) <= RETRY_FOR => {
                WebhookChange::Failed { cause: cause.into() }
            }
            WebhookAnswer::Failed(_) | WebhookAnswer::Unusable => WebhookChange::GaveUp { through: entry.seq },
        };
        draft.write(Change::Webhook(deliveries.id.clone(), change), now);
        let webhook = &draft.record().webhooks()[&deliveries.id];
        deliveries.state = if webhook.failures > 0 { paused(draft.record(), webhook) } else { State::Ready };
        deliveries.read_through = deliveries.read_through.max(webhook.cursor);
    }

    /// How many webhooks are owed an event.
    pub fn pending(&self) -> usize {
        self.0.iter().filter(|deliveries| !matches!(deliveries.state, State::Ready)).count()
    }

    pub fn wake_at(&self) -> Timestamp {
        let due = |deliveries: &Deliveries| if let State::Paused(at) = deliveries.state { at } else { NEVER };
        self.0.iter().map(due).min().unwrap_or(NEVER)
    }
}

fn paused(record: &TaskRecord, webhook: &Webhook) -> State {
    let spread = record.header().id.0.as_bytes()[15];
    State::Paused(webhook.failed_at + RETRY.spread_pause(webhook.failures - 1, spread))
}

impl Deliveries {
    fn advance(&mut self, decisions: &mut Decisions, now: Timestamp, environment: &impl Environment) {
        let is_retry = match self.state {
            State::Ready => false,
            State::Paused(at) if at <= now => true,
            State::Paused(_) | State::Decided(..) | State::Posting(_) => return,
        };
        self.state = State::Ready;
        let webhook = &decisions.draft.record().webhooks()[&self.id];
        let Some((entry, event)) = self.next_event(webhook.version, decisions, environment) else { return };
        decisions.effects.push(Effect::PostWebhook(Box::new((webhook.clone(), event))));
        if is_retry {
            decisions.draft.write(Change::Webhook(self.id.clone(), WebhookChange::Retrying), now);
        }
        self.state =
            if decisions.draft.pending().is_empty() { State::Posting(entry) } else { State::Decided(entry, now) };
    }

    /// The first event that is owed, with its entry.
    fn next_event(
        &mut self,
        version: Version,
        decisions: &Decisions,
        environment: &impl Environment,
    ) -> Option<(Arc<Entry>, Event)> {
        let mut entries = decisions.entries_after(self.read_through, environment).peekable();
        while let Some(entry) = entries.next() {
            let is_whole_task = match (&entry.change, version) {
                (Change::Webhook(id, WebhookChange::SnapshotDue), _) => *id == self.id,
                (_, Version::V1) => match decisions.draft.record().event(&entry) {
                    Some(event) => return Some((entry, event)),
                    None => false,
                },
                // 0.3 gets the whole task each time, so a chunk can go with the event behind it.
                (Change::Artifact(_), Version::V03) if entries.peek().is_some_and(|next| next.change.is_event()) => {
                    false
                }
                (change, Version::V03) => change.is_event(),
            };
            if is_whole_task {
                let task = self.snapshot_at(entry.seq, decisions, environment).task(None);
                return Some((entry, Event::Task(task)));
            }
            self.read_through = entry.seq;
        }
        None
    }

    /// The task as of the entry `seq`.
    fn snapshot_at(&mut self, seq: u64, decisions: &Decisions, environment: &impl Environment) -> &TaskRecord {
        let snapshot = self.snapshot.get_or_insert_with(|| Box::new(decisions.draft.record().blank()));
        let later = decisions.entries_after(snapshot.summary().version, environment);
        later.take_while(|entry| entry.seq <= seq).for_each(|entry| snapshot.apply(&entry));
        snapshot
    }
}
