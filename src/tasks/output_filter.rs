//! The checks and filters that an agent's output passes before it is logged.

use crate::a2a::{Artifact, Error, Json, Message, Part};

/// A schema and a view, as the lifecycle sees them. The filters must be deterministic.
pub trait OutputFilter: Send {
    /// Whether whole output is acceptable; if not, why.
    fn check(&self, parts: &[Part]) -> Result<(), String>;
    /// Applies the view to a whole artifact.
    fn artifact(&self, artifact: Artifact) -> Artifact;
    /// Applies the view to a message; `asking` if it is a question for the caller.
    fn message(&self, message: Message, asking: bool) -> Message;
    /// Applies the view to metadata.
    fn metadata(&self, metadata: Option<Json>) -> Option<Json>;
    /// Applies the view to an error.
    fn error(&self, error: Error) -> Error;
    /// Whether there is a view, and not only a schema.
    fn cuts(&self) -> bool;
}
