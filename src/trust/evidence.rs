//! One observation about one claim.

use std::fmt;
use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use super::Claim;
use crate::a2a::Text;
use crate::tasks::TaskId;
use crate::units::Timestamp;

/// What an observation says about a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The agent did what it claims.
    Pass,
    /// It did something else.
    Fail,
    /// Nothing can be told: an outage, a timeout, a rate limit.
    Inconclusive,
}

/// Where an observation was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// In a caller's task.
    Task(TaskId),
    /// In a call of the gateway's own that starts no work.
    Probe(Text),
    /// In a task of the gateway's own.
    Trial(Text),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(id) => write!(f, "task {id}"),
            Self::Probe(name) | Self::Trial(name) => f.write_str(name),
        }
    }
}

/// What was expected and what was seen. It holds no caller's payload, and nothing that a view hides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// When it was seen. Written in RFC 3339.
    #[serde(with = "rfc3339")]
    pub at: Timestamp,
    /// What it says about the claim.
    pub outcome: Outcome,
    /// Written as a field `task`, `probe` or `trial`.
    #[serde(flatten)]
    pub origin: Origin,
    /// What the claim calls for.
    pub expected: Text,
    /// What the agent did.
    pub seen: Text,
    /// How long the task took, for a skill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub millis: Option<u64>,
    /// The failure is output that broke the skill's schema. It is not stored.
    #[serde(skip)]
    pub broke_schema: bool,
}

/// Evidence, and the claim that it bears on.
pub type Finding = (Claim, Evidence);

impl Evidence {
    /// Evidence without a duration.
    pub fn new(at: Timestamp, outcome: Outcome, origin: Origin, expected: Text, seen: Text) -> Self {
        Self { at, outcome, origin, expected, seen, millis: None, broke_schema: false }
    }

    /// Whether the two have the same effect on a verdict.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.outcome == other.outcome && discriminant(&self.origin) == discriminant(&other.origin)
    }
}

mod rfc3339 {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::units::Timestamp;

    pub fn serialize<S: Serializer>(time: &Timestamp, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(time)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Timestamp, D::Error> {
        String::deserialize(input)?.parse().map_err(de::Error::custom)
    }
}
