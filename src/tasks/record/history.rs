//! A task's history: each message once, in the order in which they were said.

use std::sync::Arc;

use super::TaskRecord;
use crate::a2a::{Message, Text};
use crate::tasks::{Change, Delivery, Entry, IdempotencyKey};

fn is_turn(entry: &Entry) -> bool {
    matches!(entry.change, Change::Turn(_))
}

impl TaskRecord {
    /// The messages so far, oldest first, without ids.
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.history_with(true)
    }

    /// The history, with or without status messages.
    pub(in crate::tasks) fn history_with(&self, statuses: bool) -> impl DoubleEndedIterator<Item = &Message> {
        let entries =
            self.history.iter().filter(move |entry| statuses || !matches!(entry.change, Change::Status { .. }));
        entries.filter_map(|entry| entry.change.message())
    }

    /// The ids of all the messages that have been recorded, those that were withdrawn too.
    pub(in crate::tasks) fn message_ids(&self) -> impl Iterator<Item = &Text> {
        self.history().chain(self.status_message()).map(|message| &message.message_id).chain(&self.withdrawn)
    }

    /// The status message, unless it has joined the history or never will.
    pub(in crate::tasks) fn status_message_outside_history(&self) -> Option<&Message> {
        self.status_message().filter(|_| self.status_outside_history)
    }

    /// What the agent has said since the caller's latest message, newest first.
    pub(in crate::tasks) fn latest_words(&self) -> impl Iterator<Item = &Message> {
        let in_history = self.history.iter().rev().take_while(|entry| !is_turn(entry));
        self.status_message_outside_history().into_iter().chain(in_history.filter_map(|entry| entry.change.message()))
    }

    pub(super) fn remember(&mut self, message: &Arc<Entry>) {
        self.move_status_to_history();
        self.history.push(message.clone());
    }

    /// A status message joins the history once something follows it, as in the official SDKs.
    pub(super) fn move_status_to_history(&mut self) {
        if !std::mem::take(&mut self.status_outside_history) {
            return;
        }
        // A question that was restored after a refused answer is in the history already.
        let is_repeat = self.summary.state.is_interrupted() && {
            let agents_last = self.history.iter().rfind(|entry| !is_turn(entry));
            agents_last.and_then(|entry| entry.change.message()) == self.status_message()
        };
        if !is_repeat {
            self.history.extend(self.status.clone());
        }
    }

    pub(super) fn withdraw(&mut self, id: &Text) {
        self.withdrawn.push(id.clone());
        let has_id = |message: Option<&Message>| message.is_some_and(|message| message.message_id == *id);
        if has_id(self.status_message_outside_history()) {
            self.status_outside_history = false;
            // This usually runs once for each token, so avoid searching a long history.
            if !self.history.last().is_some_and(|entry| has_id(entry.change.message())) {
                return;
            }
        }
        let latest_turn = self.history.iter().rposition(|entry| is_turn(entry)).map_or(0, |at| at + 1);
        self.history.extract_if(latest_turn.., |entry| has_id(entry.change.message())).for_each(drop);
    }

    /// If a refused message is sent again, removes the earlier copy from the history.
    pub(super) fn forget_refused(&mut self, idempotency_key: IdempotencyKey) {
        let refused = self
            .turns
            .iter()
            .rfind(|turn| turn.delivery == Delivery::Refused && turn.turn().idempotency_key == idempotency_key);
        if let Some(refused) = refused {
            self.history.retain(|entry| entry.seq != refused.entry.seq);
        }
    }
}
