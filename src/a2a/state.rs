//! The states of a task, and their two spellings.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Where a task stands. Serde writes the 1.0 name; `Display` and `FromStr` use the short one.
/// The discriminants are the protobuf numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaskState {
    /// Not said. No task of the gateway is ever in this state.
    #[default]
    Unspecified,
    Submitted,
    Working,
    Completed,
    Failed,
    Canceled,
    InputRequired,
    Rejected,
    AuthRequired,
}

use TaskState::*;

impl TaskState {
    /// Each state by its protobuf number, with its 1.0 and 0.3 names.
    pub(super) const NAMES: [(TaskState, &str, &str); 9] = [
        (Unspecified, "TASK_STATE_UNSPECIFIED", "unknown"),
        (Submitted, "TASK_STATE_SUBMITTED", "submitted"),
        (Working, "TASK_STATE_WORKING", "working"),
        (Completed, "TASK_STATE_COMPLETED", "completed"),
        (Failed, "TASK_STATE_FAILED", "failed"),
        (Canceled, "TASK_STATE_CANCELED", "canceled"),
        (InputRequired, "TASK_STATE_INPUT_REQUIRED", "input-required"),
        (Rejected, "TASK_STATE_REJECTED", "rejected"),
        (AuthRequired, "TASK_STATE_AUTH_REQUIRED", "auth-required"),
    ];

    /// The eight real states, in lifecycle order.
    pub const ALL: [Self; 8] = [Submitted, Working, InputRequired, AuthRequired, Completed, Failed, Canceled, Rejected];

    /// The task has ended for good.
    pub fn is_terminal(self) -> bool {
        matches!(self, Completed | Failed | Canceled | Rejected)
    }

    /// The task waits for its caller.
    pub fn is_interrupted(self) -> bool {
        matches!(self, InputRequired | AuthRequired)
    }

    /// Terminal or interrupted: where a blocking send returns.
    pub fn is_settled(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }

    /// The 1.0 name, such as `TASK_STATE_INPUT_REQUIRED`.
    fn proto_name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// The name in 0.3 and for operators, such as `input-required`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].2
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for TaskState {
    type Err = String;
    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|state| state.name() == name || state.proto_name() == name)
            .ok_or_else(|| format!("{name:?} is not one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl Serialize for TaskState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.proto_name())
    }
}

impl<'de> Deserialize<'de> for TaskState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::object::variant(deserializer, "a task state", &Self::NAMES)
    }
}
