//! The things a card can claim, and their names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::a2a::Text;

/// One statement of a card that behaviour can bear out or contradict.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Claim {
    /// A binding and version, such as `JSONRPC@1.0`, answers at its address.
    Interface(Text),
    /// Sends can be streamed, and tasks subscribed to.
    Streaming,
    /// Webhooks can be registered, and are called.
    Push,
    /// An extended card is served.
    ExtendedCard,
    /// Calls without credentials are refused.
    Security,
    /// The declared input modes are accepted.
    InputModes,
    /// Output stays within the declared modes.
    OutputModes,
    /// Tasks keep their ids, move legally, and read back as they were reported.
    Lifecycle,
    /// The skill with this id does what its contract says.
    Skill(Text),
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interface(dialect) => write!(f, "interface:{dialect}"),
            Self::Streaming => f.write_str("streaming"),
            Self::Push => f.write_str("push"),
            Self::ExtendedCard => f.write_str("extended-card"),
            Self::Security => f.write_str("security"),
            Self::InputModes => f.write_str("input-modes"),
            Self::OutputModes => f.write_str("output-modes"),
            Self::Lifecycle => f.write_str("lifecycle"),
            Self::Skill(id) => write!(f, "skill:{id}"),
        }
    }
}

impl FromStr for Claim {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.split_once(':') {
            Some(("interface", dialect)) => Ok(Self::Interface(dialect.into())),
            Some(("skill", id)) => Ok(Self::Skill(id.into())),
            _ => [
                Self::Streaming,
                Self::Push,
                Self::ExtendedCard,
                Self::Security,
                Self::InputModes,
                Self::OutputModes,
                Self::Lifecycle,
            ]
            .into_iter()
            .find(|claim| claim.to_string() == name)
            .ok_or_else(|| format!("{name:?} is not a claim")),
        }
    }
}

impl From<Claim> for String {
    fn from(claim: Claim) -> Self {
        claim.to_string()
    }
}

impl TryFrom<String> for Claim {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}
