//! An error that ends the stream of a task at work.
//!
//! Some agents report a failure only so, and leave the task `working` for good. Others lose the stream and
//! work on. So the error fails the task unless reading the task shows that it goes on.

use std::time::Duration;

use super::Relay;
use crate::a2a::{Departure, Error, ErrorKind};
use crate::tasks::{Draft, Reason};
use crate::units::Timestamp;

/// How long the task's record may show no progress.
const WITHOUT_PROGRESS: Duration = Duration::from_secs(3);
/// How long it may be impossible to read.
const WITHOUT_RECORD: Duration = Duration::from_secs(15);

pub(super) struct StreamError {
    pub error: Error,
    since: Timestamp,
    /// When it fails the task.
    pub until: Timestamp,
    /// One read has shown a change, which may have been older than the error.
    saw_change: bool,
}

impl StreamError {
    pub fn new(error: Error, now: Timestamp) -> Self {
        Self { error, since: now, until: now + WITHOUT_RECORD, saw_change: false }
    }

    pub fn postpone(&mut self, time: Duration) {
        self.since = self.since + time;
        self.until = self.until + time;
    }

    /// The agent answered a read, and showed nothing new.
    pub fn saw_no_progress(&mut self) {
        self.until = self.since + WITHOUT_PROGRESS;
    }
}

/// Whether an error in a stream is about the task's work. Another gateway that stops, or sheds load, ends its
/// streams with an error and keeps their tasks.
pub(super) fn is_about_the_work(error: &Error) -> bool {
    let passing = [ErrorKind::Unavailable, ErrorKind::RateLimited, ErrorKind::Unauthenticated];
    passing.iter().all(|kind| kind.code() != error.kind.code())
}

impl Relay {
    /// A snapshot has been taken in. `saw_change` if it changed the task.
    pub(super) fn review_stream_error(&mut self, saw_change: bool, now: Timestamp) {
        let Some(failed) = &mut self.stream_error else { return };
        if saw_change && failed.saw_change {
            self.stream_error = None;
            return;
        }
        if saw_change {
            failed.saw_change = true;
            failed.since = now;
        }
        failed.saw_no_progress();
    }

    /// Ends the task with the error that ended its stream, if there was one.
    pub(super) fn fail_by_stream_error(&mut self, draft: &mut Draft, now: Timestamp) {
        if let Some(failed) = self.stream_error.take()
            && !draft.state().is_settled()
        {
            self.recorder.departures.insert(Departure::ErrorInTask);
            self.recorder.write_delayed(draft, now);
            draft.end(Reason::AgentError, format!("The agent answered with an error: {}", failed.error), now);
        }
    }
}
