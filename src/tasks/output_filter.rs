//! What stands between an agent's output and the log.

use crate::a2a::{Artifact, Error, Json, Message, Part};

/// A schema and a view, as the lifecycle sees them. The filters must be deterministic.
pub trait OutputFilter: Send {
    /// Whether whole output is acceptable; if not, why.
    fn check(&self, parts: &[Part]) -> Result<(), String>;
    /// Cuts a whole artifact.
    fn artifact(&self, artifact: Artifact) -> Artifact;
    /// Cuts a message; `asking` if it is a question for the caller.
    fn message(&self, message: Message, asking: bool) -> Message;
    /// Cuts metadata.
    fn metadata(&self, metadata: Option<Json>) -> Option<Json>;
    /// Cuts an error.
    fn error(&self, error: Error) -> Error;
    /// Whether anything is cut at all, as opposed to only checked.
    fn cuts(&self) -> bool;
}
