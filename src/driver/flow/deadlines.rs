//! A flow asks its branches' agents before it applies a deadline or a timeout: they may have finished in time.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{FlowWork, State};
use crate::driver::{Decisions, Effect, Environment};
use crate::tasks::Change;
use crate::units::Timestamp;

/// A timer that is noticed this late shows that the driver was held up, as by an outage of the store.
const LATE: Duration = Duration::from_secs(1);
/// How long after a failed write all commits have been tried again.
const RETRIES_TAKE: Duration = Duration::from_secs(10);
/// How long the branches have to ask their agents when a timer comes on time. An agent that hangs delays it this much.
const BRIEF_REFRESH_TIMEOUT: Duration = Duration::from_millis(500);
/// The same after downtime. It allows for a lease that has yet to pass to another replica.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether the flow can trust what it last heard of its branches.
pub(super) enum Freshness {
    /// It has been following them, and has asked after every timer that was due by `refreshed_at`.
    Current {
        refreshed_at: Timestamp,
    },
    /// The timer that was `due` came on time, and a commit is to show that the store held up no news of a branch.
    CheckingStore {
        due: Timestamp,
    },
    /// It was taken up from the store.
    Stale,
    /// Its live branches are to be asked, and have this long to answer.
    RefreshDue(Duration),
    Refreshing {
        waiting_for: BTreeSet<usize>,
        until: Timestamp,
    },
}

impl Freshness {
    pub fn current() -> Self {
        Self::Current { refreshed_at: Timestamp(0) }
    }

    pub fn heard_from(&mut self, branch: usize) {
        if let Self::Refreshing { waiting_for, .. } = self {
            waiting_for.remove(&branch);
        }
    }

    /// When the refresh under way ends, if nothing else happens.
    pub fn refreshing_until(&self) -> Option<Timestamp> {
        match self {
            Self::Refreshing { waiting_for, .. } if waiting_for.is_empty() => Some(Timestamp(0)),
            Self::Refreshing { until, .. } => Some(*until),
            _ => None,
        }
    }
}

impl FlowWork {
    /// Whether the timer that is due may end a branch or the flow. If not, the branches are asked first.
    pub(super) fn may_apply_timer(
        &mut self,
        decisions: &mut Decisions,
        now: Timestamp,
        environment: &impl Environment,
    ) -> bool {
        let due = self.run.wake_at().unwrap_or(now);
        // News of a branch may still be on its way after a failed commit.
        let is_on_time = now.since(due) < LATE && now.since(environment.last_store_failure()) >= RETRIES_TAKE;
        match self.freshness {
            Freshness::Current { refreshed_at } if due <= refreshed_at => return true,
            Freshness::CheckingStore { due: checked } if due <= checked && is_on_time => {
                self.freshness = Freshness::RefreshDue(BRIEF_REFRESH_TIMEOUT);
            }
            Freshness::Current { .. } | Freshness::CheckingStore { .. } if is_on_time => {
                decisions.draft.write(Change::Note("A time limit is reached".into()), now);
                self.freshness = Freshness::CheckingStore { due };
                self.state = State::Ready;
            }
            Freshness::Current { .. } | Freshness::CheckingStore { .. } | Freshness::Stale => {
                self.freshness = Freshness::RefreshDue(REFRESH_TIMEOUT);
            }
            Freshness::RefreshDue(_) | Freshness::Refreshing { .. } => {}
        }
        false
    }

    /// Ends a refresh that has all its answers, or is out of time.
    pub(super) fn finish_refresh(&mut self, now: Timestamp) {
        if self.freshness.refreshing_until().is_some_and(|until| until <= now) {
            self.freshness = Freshness::Current { refreshed_at: now };
        }
    }

    pub(super) fn request_refreshes(&mut self, decisions: &mut Decisions, now: Timestamp) {
        if let Freshness::RefreshDue(timeout) = self.freshness {
            let waiting_for: BTreeSet<_> = self.run.live_branches().collect();
            decisions.effects.extend(waiting_for.iter().copied().map(Effect::RefreshBranch));
            self.freshness = Freshness::Refreshing { waiting_for, until: now + timeout };
        }
    }

    /// Asks the branches on behalf of the flow above.
    pub(in crate::driver) fn refresh(&mut self) {
        if self.is_current() {
            self.freshness = Freshness::RefreshDue(REFRESH_TIMEOUT);
        }
    }

    /// Whether no refresh is under way.
    pub(in crate::driver) fn is_current(&self) -> bool {
        matches!(self.freshness, Freshness::Current { .. } | Freshness::CheckingStore { .. } | Freshness::Stale)
    }
}
