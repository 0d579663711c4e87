//! The calls that a relay may have in flight.

use super::reply::BareReply;
use super::watch::{SendStream, Subscription};
use super::{Action, Relay};
use crate::a2a::TaskState;
use crate::tasks::{CallKind, TaskRecord};
use crate::units::Timestamp;

/// A send or a stream.
pub(super) enum PrimaryCall {
    None,
    /// The relay is done with it, and has yet to tell the driver.
    Abandoned,
    /// It carries a message, and has brought nothing yet.
    Sending(CallKind),
    /// It is a streaming send that has brought only Messages.
    Replying(Box<BareReply>),
    /// It is a subscription that has brought nothing yet.
    Subscribing,
    /// It has brought an event of the task.
    Answered(CallKind),
}

impl PrimaryCall {
    pub fn kind(&self) -> Option<CallKind> {
        match self {
            Self::None | Self::Abandoned => None,
            Self::Sending(kind) | Self::Answered(kind) => Some(*kind),
            Self::Replying(_) => Some(CallKind::SendStream),
            Self::Subscribing => Some(CallKind::Subscription),
        }
    }

    pub fn is_open(&self) -> bool {
        self.kind().is_some()
    }

    /// Whether it carries a message that the agent has yet to answer.
    pub fn is_sending(&self) -> bool {
        matches!(self, Self::Sending(_) | Self::Replying(_))
    }
}

/// A follow-up that is sent beside the primary call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SideSend {
    None,
    Open,
}

impl SideSend {
    pub fn is_open(self) -> bool {
        self == Self::Open
    }

    /// Ends the call if it is open and of this kind, and says whether it was.
    pub fn finish(&mut self, kind: CallKind) -> bool {
        kind == CallKind::SideSend && std::mem::replace(self, Self::None).is_open()
    }
}

/// A poll, a listing or a cancel.
#[derive(Clone, Copy)]
pub(super) enum ControlCall {
    None,
    /// The relay is done with it, and has yet to tell the driver.
    Abandoned,
    Open {
        kind: CallKind,
        /// The stream has brought an event since the call left, so its reply may be out of date.
        overtaken: bool,
    },
}

impl ControlCall {
    pub fn kind(self) -> Option<CallKind> {
        match self {
            Self::Open { kind, .. } => Some(kind),
            Self::None | Self::Abandoned => None,
        }
    }

    pub fn is_open(self) -> bool {
        self.kind().is_some()
    }

    /// Ends the call if it is of this kind, and says whether it was.
    pub fn finish(&mut self, kind: CallKind) -> bool {
        let is_ours = self.kind() == Some(kind);
        if is_ours {
            *self = Self::None;
        }
        is_ours
    }

    /// Gives up a poll, whose reply would show the task as it was.
    pub fn abandon_poll(&mut self) {
        if self.kind() == Some(CallKind::Poll) {
            *self = Self::Abandoned;
        }
    }
}

impl Relay {
    pub(super) fn start_control_call(&mut self, kind: CallKind) -> Action {
        self.control_call = ControlCall::Open { kind, overtaken: false };
        Action::Call(kind)
    }

    /// Tells the driver of a call that it still holds.
    pub(super) fn take_abandoned_call(&mut self) -> Option<Action> {
        if let PrimaryCall::Abandoned = self.primary_call {
            self.primary_call = PrimaryCall::None;
            return Some(Action::DropPrimaryCall);
        }
        if let ControlCall::Abandoned = self.control_call {
            self.control_call = ControlCall::None;
            return Some(Action::DropControlCall);
        }
        None
    }

    /// Gives up a stream whose turn is over. What the task does next does not show that it outlives streams.
    pub(super) fn abandon_finished_stream(&mut self, record: &TaskRecord, now: Timestamp) {
        self.abandon_primary_call(record, now);
        self.watch.send_stream = SendStream::NotCut;
    }

    /// Gives up the primary call, and goes on by polling.
    pub(super) fn abandon_primary_call(&mut self, record: &TaskRecord, now: Timestamp) {
        // A stream that has told how the turn ends has missed nothing.
        if self.closing.is_none() {
            let state = record.summary().state;
            self.watch.needs_snapshot |= state != TaskState::InputRequired;
            if !state.is_settled() && matches!(self.primary_call, PrimaryCall::Answered(CallKind::SendStream)) {
                self.watch.send_stream = SendStream::Cut(now);
            }
        }
        if self.primary_call.is_open() {
            self.primary_call = PrimaryCall::Abandoned;
        }
        if self.watch.subscription == Subscription::Due {
            self.watch.subscription = Subscription::NotDue;
        }
        self.watch.at = now;
    }
}
