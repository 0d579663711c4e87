//! Why the gateway itself ended a task.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! reasons {
    ($($(#[$doc:meta])* $reason:ident = $code:literal,)*) => {
        /// The stable code in `metadata.gateway.reason`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Reason {
            $($(#[$doc])* #[serde(rename = $code)] $reason,)*
        }

        impl Reason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$reason,)*];

            /// The code, such as `outcome-unknown`.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$reason => $code,)*
                }
            }
        }
    };
}

reasons! {
    /// The agent could not be reached within `start_timeout`, or turned the gateway away.
    Unreachable = "unreachable",
    /// The message may or may not have reached the agent.
    OutcomeUnknown = "outcome-unknown",
    /// The agent answered with an A2A error instead of starting a task.
    AgentError = "agent-error",
    /// The task ran past its deadline.
    Deadline = "deadline",
    /// The caller did not answer within `input_timeout`.
    InputTimeout = "input-timeout",
    /// The agent's answer was not A2A.
    InvalidResponse = "invalid-response",
    /// An event, the task or a flow grew past its limit.
    TooLarge = "too-large",
    /// The agent no longer knows the task.
    TaskLost = "task-lost",
    /// The output broke the skill's schema.
    ContractViolated = "contract-violated",
    /// A vote or a merge did not agree.
    NoAgreement = "no-agreement",
    /// Too few branches succeeded.
    BranchesFailed = "branches-failed",
    /// A template, a condition or an expression of a flow failed on this input.
    FlowError = "flow-error",
    /// A budget would have been exceeded.
    OverBudget = "over-budget",
    /// The flow that started this branch no longer needs it.
    NotNeeded = "not-needed",
    /// The agent was removed from the config or quarantined before the task could go on.
    AgentUnavailable = "agent-unavailable",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.code())
    }
}

impl FromStr for Reason {
    type Err = String;
    fn from_str(code: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|reason| reason.code() == code).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|reason| reason.code()).collect();
            format!("{code:?} is not one of {}", known.join(", "))
        })
    }
}
