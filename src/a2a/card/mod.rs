//! The Agent Card: its 1.0 model, a forgiving reader, a writer for both versions, and what signatures cover.

mod fields;
mod interfaces;
mod payload;
mod read;
mod security;
#[cfg(test)]
mod tests;
mod write;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Interface, Text};

pub use fields::Finding;
pub use payload::Recipe;
pub use read::Reading;
pub use security::{Requirement, SchemeKind, SecurityScheme};
pub use write::Shape;

/// What an agent says about itself. It serialises as the strict 1.0 form, without signatures.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentCard {
    pub name: String,
    pub description: String,
    /// The agent's own version, not the protocol's.
    pub version: String,
    /// In the agent's order of preference.
    pub supported_interfaces: Vec<Interface>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub documentation_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icon_url: Option<String>,
    pub capabilities: Capabilities,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub security_schemes: IndexMap<Text, SecurityScheme>,
    /// Alternatives: meeting one is enough. An empty list does not prove that access is open.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_requirements: Vec<Requirement>,
    /// Media types or ranges such as `*/*`. Empty means that the card does not restrict them.
    pub default_input_modes: Vec<Text>,
    pub default_output_modes: Vec<Text>,
    pub skills: Vec<Skill>,
}

impl AgentCard {
    /// The skill with this id.
    pub fn skill(&self, id: &str) -> Option<&Skill> {
        self.skills.iter().find(|skill| skill.id == id)
    }
}

/// Who runs the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Provider {
    pub organization: String,
    pub url: String,
}

/// The optional parts of the protocol that an agent claims.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    pub streaming: bool,
    pub push_notifications: bool,
    pub extended_agent_card: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<Extension>,
}

/// A protocol extension that the agent supports, or demands of its callers.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Extension {
    pub uri: Text,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub params: Map<String, Value>,
}

/// One thing that the agent offers to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Skill {
    pub id: Text,
    pub name: String,
    pub description: String,
    pub tags: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
    /// When empty, the card's defaults apply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub input_modes: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output_modes: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_requirements: Vec<Requirement>,
}
