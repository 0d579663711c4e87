//! When the driver is to advance next, and when what was held back is written.

use super::calls::PrimaryCall;
use super::{NEVER, Relay};
use crate::tasks::{Draft, Observation, TaskRecord};
use crate::units::Timestamp;

impl Relay {
    /// When to advance again if nothing else happens.
    pub fn wake_at(&self, record: &TaskRecord, now: Timestamp) -> Timestamp {
        if let Some(closing) = &self.closing {
            return self.next_closing_read(closing).min(self.closing_ends(record, closing));
        }
        let send = self.next_send(record);
        let times = [
            // A send that is due and has not left waits for its clearance, not for the clock.
            if send > now { send } else { NEVER },
            self.next_cancel(record),
            self.next_watch(record),
            self.next_listing(),
            self.next_expiry(record, now),
            self.recorder.delayed_until().unwrap_or(NEVER),
            self.reply_ends(),
            self.stream_error.as_ref().map_or(NEVER, |error| error.until),
        ];
        times.into_iter().fold(NEVER, Timestamp::min)
    }

    fn reply_ends(&self) -> Timestamp {
        match &self.primary_call {
            PrimaryCall::Replying(reply) => reply.until,
            _ => NEVER,
        }
    }

    /// Writes what has been held back for long enough.
    pub(super) fn write_overdue(&mut self, draft: &mut Draft, now: Timestamp) {
        if let Some(closing) = &self.closing {
            if draft.state().is_terminal() || now >= self.closing_ends(draft.record(), closing) {
                self.finish_closing(draft, now);
            }
        } else if self.recorder.delayed_until().is_some_and(|due| now >= due) {
            self.recorder.write_delayed(draft, now);
        }
        if now >= self.reply_ends() {
            self.observe(Observation::OpenAfterReply);
            self.finish_reply(draft, now);
        }
        if self.stream_error.as_ref().is_some_and(|error| now >= error.until || draft.state().is_settled()) {
            self.fail_by_stream_error(draft, now);
        }
    }
}
