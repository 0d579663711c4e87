//! The config file, parsed and validated into typed settings.

mod agent;
mod caller;
mod error;
mod expand;
mod field;
mod file;
mod load;
mod local;
mod sections;
mod stored;
mod validate;
mod values;
mod warnings;

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;

pub use self::agent::{Agent, AgentTls, Auth, Breaker, CardChanges, HeaderKey, MintedJwt, Mode, OAuth2};
pub use self::caller::{Caller, Jwt, Mtls};
pub use self::error::{ConfigError, Problem};
pub use self::file::File;
pub use self::load::read_text;
pub use self::local::{is_loopback, local_url};
pub use self::sections::{Admin, CardForm, Egress, Limits, LogFormat, Server, Store, Telemetry, Tls};
pub(crate) use self::stored::{ConnectionSettings, TaskSettings};
pub use self::values::{ApiKey, Rate, Secret, StoreUrl};
use crate::a2a::Text;
use crate::flows::Flow;

/// The name of the built-in agent.
pub const BUILT_IN: &str = "gateway";

/// The settings of a2a-gateway.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The A2A listener.
    pub server: Server,
    /// The admin listener.
    pub admin: Admin,
    /// The record of tasks.
    pub store: Store,
    /// Outbound connections.
    pub egress: Egress,
    /// Limits that hold for every caller and agent.
    pub limits: Limits,
    /// Logs and traces.
    pub telemetry: Telemetry,
    /// Who may call, by name. With none, nobody gets in.
    pub callers: IndexMap<Text, Arc<Caller>>,
    /// The remote agents, by name.
    pub agents: IndexMap<Text, Arc<Agent>>,
    /// The flows, by name.
    pub flows: IndexMap<Text, Arc<Flow>>,
    /// Every file that was read, the config file included. A change to one calls for a reload.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

impl Config {
    /// The names of the agents, then of the flows.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.agents.keys().chain(self.flows.keys()).map(Text::as_str)
    }

    /// Whether `name` is an agent, a flow or the built-in agent.
    pub fn is_callable(&self, name: &str) -> bool {
        name == BUILT_IN || self.agents.contains_key(name) || self.flows.contains_key(name)
    }

    /// Whether only internal callers may call the agent or flow `name`.
    pub fn is_internal(&self, name: &str) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.internal)
            || self.flows.get(name).is_some_and(|flow| flow.internal)
    }
}

/// A JSON Schema of the config file, for editors.
pub fn schema() -> Schema {
    // TOML has no null to offer as a default.
    let drop_null_default = RecursiveTransform(|schema: &mut Schema| {
        if schema.get("default").is_some_and(serde_json::Value::is_null) {
            schema.remove("default");
        }
    });
    let settings = SchemaSettings::draft07().with_transform(drop_null_default);
    settings.into_generator().into_root_schema_for::<Config>()
}
