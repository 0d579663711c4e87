//! What an agent's earlier tasks have shown about how to read its later ones.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Timestamp;

/// After this many streams in a row that left nothing out, only a sample is checked.
const STREAMS_TO_TRUST: u8 = 5;
/// How long reads must keep failing before the agent counts as not keeping tasks. A rollout can explain a shorter time.
const MISSES_TO_LAST: Duration = Duration::from_secs(15);

/// One thing that a task showed about its agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observation {
    /// Nothing followed the final status, and GetTask added nothing to the stream.
    StreamWasWhole,
    /// The stream's final status came before all of the output, or GetTask differs from the stream.
    StreamWasPartial,
    /// GetTask returned output that the stream had left out.
    RecordHeldOutput,
    /// The agent closed its stream after a bare reply.
    ClosedAfterReply,
    /// The agent left its stream open after a bare reply, and sent nothing more.
    OpenAfterReply,
    /// The agent showed a task that it was asked for.
    TaskKept,
    /// At this time, the agent said that it does not know or cannot show a task that it had just reported.
    TaskNotKept(Timestamp),
    /// At this time, a read of a task got a reply that was not A2A, perhaps from a proxy.
    ReadUnanswered(Timestamp),
    /// The agent took a message.
    MessageTaken,
    /// It answered ListTasks.
    TasksListed,
    /// It said that it has no ListTasks.
    ListingRefused,
    /// The task went on after the stream that began it was closed.
    OutlivedStream,
    /// The task was canceled or lost with the stream that began it.
    StoppedWithStream,
}

/// An agent's habits. The default knows none, and makes the relay do the safe thing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Habits {
    whole_streams: u8,
    /// Never reset, since an agent may leave output out of only some of its streams.
    partial_stream: bool,
    unstreamed_output: bool,
    closes_after_reply: Option<bool>,
    keeps_tasks: Option<bool>,
    /// When the current run of failed reads began.
    misses_since: Option<Timestamp>,
    outlives_stream: Option<bool>,
    takes_messages: bool,
    lists_tasks: Option<bool>,
}

impl Habits {
    /// Takes in an observation, and says whether it changed anything.
    pub fn learn(&mut self, observation: Observation) -> bool {
        let before = *self;
        match observation {
            Observation::StreamWasWhole => self.whole_streams = (self.whole_streams + 1).min(STREAMS_TO_TRUST),
            Observation::StreamWasPartial => self.partial_stream = true,
            Observation::RecordHeldOutput => self.unstreamed_output = true,
            Observation::ClosedAfterReply => self.closes_after_reply = Some(true),
            Observation::OpenAfterReply => self.closes_after_reply = Some(false),
            Observation::TaskKept => {
                self.keeps_tasks = Some(true);
                self.misses_since = None;
            }
            Observation::TaskNotKept(at) if self.keeps_tasks == Some(true) => self.count_miss(at),
            Observation::TaskNotKept(_) => self.keeps_tasks = Some(false),
            Observation::ReadUnanswered(at) if self.keeps_tasks.is_none() => self.count_miss(at),
            Observation::ReadUnanswered(_) => {}
            Observation::MessageTaken => self.takes_messages = true,
            Observation::TasksListed => self.lists_tasks = Some(true),
            Observation::ListingRefused => self.lists_tasks = Some(false),
            Observation::OutlivedStream => self.outlives_stream = Some(true),
            Observation::StoppedWithStream => self.outlives_stream = Some(false),
        }
        *self != before
    }

    fn count_miss(&mut self, at: Timestamp) {
        if at.since(*self.misses_since.get_or_insert(at)) >= MISSES_TO_LAST {
            self.keeps_tasks = Some(false);
        }
    }

    /// Whether it has ever taken a message.
    pub fn takes_messages(&self) -> bool {
        self.takes_messages
    }

    /// Whether it has ListTasks, if that is known.
    pub fn lists_tasks(&self) -> Option<bool> {
        self.lists_tasks
    }

    /// Whether the final status of a stream that brought an answer can be taken as the end.
    pub fn streams_everything(&self) -> bool {
        !self.partial_stream && self.whole_streams >= STREAMS_TO_TRUST
    }

    /// Whether a stream has ever left something out.
    pub fn has_partial_streams(&self) -> bool {
        self.partial_stream
    }

    /// Whether GetTask has ever returned output that the stream had left out.
    pub fn keeps_unstreamed_output(&self) -> bool {
        self.unstreamed_output
    }

    /// Whether it closes a stream after a bare reply, if that is known.
    pub fn closes_after_reply(&self) -> Option<bool> {
        self.closes_after_reply
    }

    /// Whether its tasks can be read back, if that is known.
    pub fn keeps_tasks(&self) -> Option<bool> {
        self.keeps_tasks
    }

    /// Whether a task goes on when the stream that began it closes, if that is known.
    pub fn outlives_stream(&self) -> Option<bool> {
        self.outlives_stream
    }
}
