//! The audit log of denials, rate-limited so that a flood of them neither fills the disk nor hides the rest.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::limits::RequestLimiter;
use crate::config::Rate;
use crate::tasks::Owner;

/// Bursts of 1,000 lines, then 10 a second.
const LINES: Rate = Rate { count: NonZeroU32::new(1000).unwrap(), period: Duration::from_secs(100) };

static STRANGERS: LazyLock<DenialLog> = LazyLock::new(DenialLog::default);

/// The denials of one caller, or of everyone unknown.
pub(super) struct DenialLog {
    limiter: RequestLimiter,
    omitted: AtomicU64,
}

impl Default for DenialLog {
    fn default() -> Self {
        Self { limiter: RequestLimiter::new(LINES), omitted: AtomicU64::new(0) }
    }
}

impl DenialLog {
    /// Records that a known caller was refused.
    pub fn denied(&self, owner: &Owner, agent: Option<&str>, cause: &str) {
        self.line(|omitted| {
            let (caller, principal) = (owner.caller.as_str(), owner.principal.as_str());
            // The name comes from the request, so it can be of any length.
            let agent = agent.map(|name| &name[..name.floor_char_boundary(64)]);
            tracing::info!(target: "audit", caller, principal, agent, cause, omitted, "denied");
        });
    }

    /// Calls `write`, if the rate allows, with the number of lines left out since the last.
    fn line(&self, write: impl FnOnce(Option<u64>)) {
        if self.limiter.take().is_ok() {
            write(Some(self.omitted.swap(0, Relaxed)).filter(|count| *count > 0));
        } else {
            self.omitted.fetch_add(1, Relaxed);
        }
    }
}

/// Records that someone who could not be identified was refused.
pub fn stranger(peer: SocketAddr, cause: &str) {
    STRANGERS.line(|omitted| tracing::info!(target: "audit", %peer, cause, omitted, "denied"));
}
