//! The caller's messages in a task, and what became of each.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::{Change, Digest, Entry, TaskRecord, Turn};
use crate::a2a::{Error, Message, Text};
use crate::units::Timestamp;

/// A caller's message, and how far it has got.
#[derive(Clone, Debug)]
pub struct TurnRecord {
    pub(super) entry: Arc<Entry>,
    pub delivery: Delivery,
    pub(super) first_sent_at: Option<Timestamp>,
    /// The entry that delivered or refused it.
    pub(super) outcome: Option<Arc<Entry>>,
    /// The entry with the agent's bare reply.
    pub(super) reply: Option<Arc<Entry>>,
}

impl TurnRecord {
    /// The message.
    pub fn turn(&self) -> &Turn {
        match &self.entry.change {
            Change::Turn(turn) => turn,
            _ => unreachable!("only made from turns"),
        }
    }

    /// When it was queued.
    pub fn at(&self) -> Timestamp {
        self.entry.at
    }

    /// When the first attempt at it left, if one has.
    pub fn first_sent_at(&self) -> Option<Timestamp> {
        self.first_sent_at
    }

    /// Whether the message has been delivered or refused.
    pub fn is_done(&self) -> bool {
        self.outcome.is_some()
    }

    /// The error that it was answered with.
    pub fn refusal(&self) -> Option<&Error> {
        match &self.outcome.as_ref()?.change {
            Change::Refused(error) | Change::RefusedByBranch(_, error) => Some(error),
            _ => None,
        }
    }

    /// The bare Message that it was answered with.
    pub fn reply(&self) -> Option<&Message> {
        self.reply.as_ref()?.change.message()
    }

    /// The extensions that the agent activated for it.
    pub fn activated(&self) -> &[Text] {
        match self.outcome.as_ref().map(|entry| &entry.change) {
            Some(Change::Delivered { extensions, .. }) => extensions,
            _ => &[],
        }
    }

    /// Whether the next entry holds its bare reply.
    pub fn awaits_reply(&self) -> bool {
        let bare = |entry: &Arc<Entry>| matches!(entry.change, Change::Delivered { bare: true, .. });
        self.reply.is_none() && self.outcome.as_ref().is_some_and(bare)
    }
}

/// How far a turn has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Queued,
    /// Queued again after an attempt that may have started work.
    Doubtful,
    Sending,
    Delivered,
    Refused,
}

impl TaskRecord {
    /// How long the task had run when it last began to wait for its caller; zero if it never has.
    pub fn worked_before_last_wait(&self) -> Duration {
        self.worked(self.summary().created_at)
    }

    /// The id under which the agent sees a turn's message: the same on every attempt, and different
    /// for every principal and branch. A UUID stays a UUID, and any other id keeps its beginning.
    pub fn upstream_message_id(&self, turn: &Turn) -> Text {
        let (header, original) = (self.header(), &turn.request.message.message_id);
        let alone = header.owner.anonymous || header.lineage.is_some();
        let task: &[u8] = if alone { header.id.0.as_bytes() } else { &[] };
        let derived =
            Digest::of(&[b"message".as_slice(), header.owner.principal.as_bytes(), task, original.as_bytes()]);
        if Uuid::try_parse(original).is_ok() {
            derived.text()
        } else {
            smol_str::format_smolstr!("{original}-{:016x}", derived.0.as_u64_pair().1)
        }
    }
}
