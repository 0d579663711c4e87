//! The four dialects, and how a request chooses its version.

use std::fmt;

use http::HeaderName;
use http::request::Parts;

use crate::a2a::{Binding, Error, ErrorKind, Version};

const VERSION: HeaderName = HeaderName::from_static("a2a-version");

/// A binding at a version, among those that are served. Displays as `JSONRPC@1.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    JsonRpc,
    Rest,
    Grpc,
    /// A2A 0.3, over JSON-RPC.
    V03,
}

impl Dialect {
    /// Every dialect.
    pub const ALL: [Self; 4] = [Self::JsonRpc, Self::Rest, Self::Grpc, Self::V03];

    /// How operations are put on the wire.
    pub fn binding(self) -> Binding {
        match self {
            Self::JsonRpc | Self::V03 => Binding::JsonRpc,
            Self::Rest => Binding::Rest,
            Self::Grpc => Binding::Grpc,
        }
    }

    /// The version of the protocol.
    pub fn version(self) -> Version {
        if self == Self::V03 { Version::V03 } else { Version::V1 }
    }

    /// The dialect of a request on `binding`, by its `A2A-Version` header or query parameter.
    pub(super) fn negotiate(binding: Binding, head: &Parts) -> Result<Self, Error> {
        let asked = match head.headers.get(VERSION) {
            Some(header) if !header.is_empty() => header.to_str().unwrap_or("?"),
            _ => head.uri.query().and_then(version_parameter).unwrap_or_default(),
        };
        // The patch number is ignored.
        let mut numbers = asked.split('.');
        match (binding, numbers.next(), numbers.next()) {
            (Binding::JsonRpc, Some("1"), Some("0")) => Ok(Self::JsonRpc),
            (Binding::JsonRpc, Some("0"), Some("3")) | (Binding::JsonRpc, Some(""), None) => Ok(Self::V03),
            (Binding::Rest, Some("1"), Some("0")) => Ok(Self::Rest),
            // The name of the gRPC service already says which version it is.
            (Binding::Grpc, Some("1"), Some("0")) | (Binding::Grpc, Some(""), None) => Ok(Self::Grpc),
            _ => Err(unsupported(binding, asked)),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.binding().name(), self.version().name())
    }
}

fn version_parameter(query: &str) -> Option<&str> {
    let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.find(|(name, _)| name.eq_ignore_ascii_case(VERSION.as_str())).map(|(_, value)| value)
}

fn unsupported(binding: Binding, asked: &str) -> Error {
    let served = if binding == Binding::JsonRpc { "1.0 or 0.3" } else { "1.0" };
    let asked = if asked.is_empty() { "0.3, which a request without A2A-Version asks for," } else { asked };
    let message = format!("Version {asked:.64} is not supported over {}: set A2A-Version to {served}", binding.name());
    Error::new(ErrorKind::VersionNotSupported, message)
}
