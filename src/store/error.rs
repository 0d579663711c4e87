//! The store's errors, and how they are logged.

use std::error::Error;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::UnreadableTask;

/// Why the store did not do what was asked. No cause quotes stored data, which may be a payload.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    /// The version is not the one expected, the lease is lost, or the task was erased.
    #[error("the record was changed by someone else")]
    Conflict,
    /// The store is down or full, for this chain of causes. A write may or may not have happened.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The store answered, but something in it is damaged. Trying again does not help.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The same for the log of one task, which has been set aside.
    #[error("the log of task {} cannot be read: {}", .0.id, .0.cause)]
    Unreadable(UnreadableTask),
}

/// The result of a call to the store.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

impl StoreError {
    /// An error with its chain of causes. It is an outage, unless one of them is damage.
    pub(super) fn unavailable(error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        let describe = |cause: &(dyn Error + 'static)| match cause.downcast_ref() {
            Some(Self::Unavailable(text) | Self::Damaged(text)) => text.clone(),
            _ => cause.to_string(),
        };
        let causes = error.chain().map(describe).collect::<Vec<_>>().join(": ");
        let is_damage = error.chain().any(|cause| matches!(cause.downcast_ref(), Some(Self::Damaged(_))));
        if is_damage { Self::Damaged(causes) } else { Self::Unavailable(causes) }
    }

    /// Stored data that cannot be read.
    pub(super) fn damaged(what: &str) -> Self {
        Self::Damaged(format!("{what} cannot be read"))
    }
}

impl From<super::format::FormatError> for StoreError {
    fn from(error: super::format::FormatError) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// In an outage every call fails, so only one failure in this time is logged.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// Logs the calls that fail.
#[derive(Default)]
pub(super) struct FailureLog(Mutex<Failures>);

#[derive(Default)]
struct Failures {
    last_logged: Option<Instant>,
    unlogged: u64,
}

impl FailureLog {
    pub fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(error @ (StoreError::Unavailable(_) | StoreError::Damaged(_))) = &outcome {
            let mut failures = self.0.lock();
            if failures.last_logged.is_some_and(|at| at.elapsed() < LOG_EVERY) {
                failures.unlogged += 1;
            } else {
                tracing::error!(%error, not_logged = failures.unlogged, "a call to the store failed");
                *failures = Failures { last_logged: Some(Instant::now()), unlogged: 0 };
            }
        }
        outcome
    }
}
