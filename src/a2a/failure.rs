//! The ways in which a call to an agent goes wrong.

use std::time::Duration;

use super::{Error, ErrorKind};

/// Why a call to an agent gave no result, classed by what that proves.
///
/// The texts reach callers, so they hold no address, secret or payload.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// No work started, and a later try may succeed: nothing was written, or the answer was 429.
    #[error("{cause}")]
    NotSent { cause: String, retry_after: Option<Duration> },
    /// No work started: the agent refused our credentials (401, 403).
    #[error("{0}")]
    Denied(String),
    /// No work started: every interface refused the method or the version.
    #[error("{0}")]
    Unsupported(String),
    /// No work started: a 404 with no A2A error. The agent lacks the method, or a proxy has no route to it for now.
    #[error("{0}")]
    NoRoute(String),
    /// The agent answered with an A2A error.
    #[error(transparent)]
    Refused(Error),
    /// The request may have arrived, but no answer did: a reset, a timeout, a 5xx without an A2A error.
    #[error("{0}")]
    Interrupted(String),
    /// The answer is not A2A.
    #[error("{0}")]
    Invalid(String),
    /// The answer is past a limit of size or nesting.
    #[error("{0}")]
    TooLarge(String),
}

impl Failure {
    /// Nothing was written.
    pub fn not_sent(cause: impl Into<String>) -> Self {
        Self::NotSent { cause: cause.into(), retry_after: None }
    }

    /// Whether the answer says that the operation is not offered, in any of the ways to say so.
    pub fn is_unsupported(&self) -> bool {
        match self {
            Self::Refused(error) => matches!(error.kind, ErrorKind::UnsupportedOperation | ErrorKind::MethodNotFound),
            other => matches!(other, Self::Unsupported(_) | Self::NoRoute(_)),
        }
    }

    /// Whether the agent says that it does not know the task.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(error) if error.kind == ErrorKind::TaskNotFound)
    }

    /// A description that is safe for a timeline or as evidence. It omits the agent's message, which may quote a
    /// payload.
    pub fn describe(&self) -> String {
        match self {
            Self::Refused(error) => format!("error {} ({})", error.kind.reason(), error.kind.code()),
            other => other.to_string(),
        }
    }
}
