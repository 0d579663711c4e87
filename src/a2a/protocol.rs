//! The versions and bindings that the gateway speaks.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Text;

/// A protocol version. 0.2 agents are spoken to as 0.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Version {
    #[serde(rename = "0.3")]
    V03,
    #[serde(rename = "1.0")]
    V1,
}

impl Version {
    /// The value of the `A2A-Version` header.
    pub fn name(self) -> &'static str {
        match self {
            Self::V03 => "0.3",
            Self::V1 => "1.0",
        }
    }

    /// The header that lists extensions.
    pub fn extensions_header(self) -> &'static str {
        match self {
            Self::V03 => "x-a2a-extensions",
            Self::V1 => "a2a-extensions",
        }
    }
}

/// How operations are put on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Binding {
    #[serde(rename = "JSONRPC")]
    JsonRpc,
    #[serde(rename = "HTTP+JSON")]
    Rest,
    #[serde(rename = "GRPC")]
    Grpc,
}

impl Binding {
    /// The name that cards use.
    pub fn name(self) -> &'static str {
        match self {
            Self::JsonRpc => "JSONRPC",
            Self::Rest => "HTTP+JSON",
            Self::Grpc => "GRPC",
        }
    }
}

/// One way to reach an agent. Displays as `JSONRPC@1.0`, without its address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interface {
    /// Always with a scheme, also where a card gives gRPC as `host:port`.
    pub url: url::Url,
    pub binding: Binding,
    pub version: Version,
    pub tenant: Text,
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.binding.name(), self.version.name())
    }
}
