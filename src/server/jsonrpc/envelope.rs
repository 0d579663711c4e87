//! Reads a JSON-RPC request in one pass.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::a2a::{Error, ErrorKind, Operation, Request, Text, Version, v03};
use crate::server::reply::abridged;

/// The id is repeated in every event of a stream, so it may not be large.
const MAX_ID: usize = 1024;

/// A request that is well-formed JSON. Its method and parameters are not validated yet.
pub(super) struct Envelope<'a> {
    /// The id as JSON text.
    pub id: &'a str,
    protocol: Text,
    method: Text,
    params: Params<'a>,
}

#[expect(clippy::large_enum_variant, reason = "the large case is the usual one, and it stays on the stack")]
enum Params<'a> {
    Read(Request),
    Unread(&'a str),
}

impl<'a> Envelope<'a> {
    pub fn read(body: &'a [u8], version: Version) -> Result<Self, Error> {
        let text = str::from_utf8(body).map_err(|_| Error::new(ErrorKind::Parse, "Invalid JSON: it is not UTF-8"))?;
        let pass = |eager| {
            let mut json = serde_json::Deserializer::from_str(text);
            let envelope = json.deserialize_map(Members { eager })?;
            json.end().map(|()| envelope)
        };
        // If bad parameters fail the eager pass, the second pass still finds the id for the error response.
        let read = if version == Version::V1 { pass(true).or_else(|_| pass(false)) } else { pass(false) };
        let envelope = read.map_err(|cause| misread(text, ErrorKind::InvalidRequest, &cause))?;
        if envelope.id.len() > MAX_ID || envelope.id.starts_with(['{', '[', 't', 'f']) {
            return Err(invalid(format_args!("id must be a number or a string of at most {MAX_ID} bytes")));
        }
        Ok(envelope)
    }

    /// Whether the body names a protocol or a method, as no other binding's does.
    pub fn is_json_rpc(&self) -> bool {
        !self.protocol.is_empty() || !self.method.is_empty()
    }

    /// The operation that the method names in `version`.
    pub fn operation(&self, version: Version) -> Result<Operation, Error> {
        if self.protocol != "2.0" {
            return Err(invalid("jsonrpc must be \"2.0\""));
        }
        if self.method.is_empty() {
            return Err(invalid("method is missing"));
        }
        let method = &self.method;
        operation(method, version).ok_or_else(|| {
            let other = if version == Version::V1 { Version::V03 } else { Version::V1 };
            let mut message = format!("Method not found in A2A {}: {method:.64}", version.name());
            if operation(method, other).is_some() {
                message += &format!(". To call it, send the header A2A-Version: {}", other.name());
            }
            Error::new(ErrorKind::MethodNotFound, message)
        })
    }

    pub fn request(self, operation: Operation, version: Version) -> Result<Request, Error> {
        let params = match self.params {
            Params::Read(request) => return Ok(request),
            Params::Unread("null") => "{}",
            Params::Unread(params) => params,
        };
        match version {
            Version::V1 => operation.read(&mut serde_json::Deserializer::from_str(params)),
            Version::V03 => v03::read_params(operation, params),
        }
        .map_err(|cause| misread(params, ErrorKind::InvalidParams, &cause))
    }
}

fn operation(method: &str, version: Version) -> Option<Operation> {
    match version {
        Version::V1 => Operation::named(method),
        Version::V03 => v03::operation(method),
    }
}

fn invalid(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidRequest, format!("Invalid request: {cause}"))
}

/// The error for `json` that could not be read: a parse error if it is not JSON at all, else `kind`.
fn misread(json: &str, kind: ErrorKind, cause: &serde_json::Error) -> Error {
    abridged(match serde_json::from_str::<IgnoredAny>(json) {
        Err(syntax) => Error::new(ErrorKind::Parse, format!("Invalid JSON: {syntax}")),
        Ok(_) if kind == ErrorKind::InvalidParams => Error::new(kind, format!("Invalid parameters: {cause}")),
        Ok(_) => invalid(cause),
    })
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Member {
    Jsonrpc,
    Id,
    Method,
    Params,
    #[serde(other)]
    Other,
}

struct Members {
    /// Read 1.0 parameters on the spot if the method came before them, as it nearly always does.
    eager: bool,
}

impl<'de> Visitor<'de> for Members {
    type Value = Envelope<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON-RPC request object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut envelope =
            Envelope { id: "null", protocol: Text::default(), method: Text::default(), params: Params::Unread("{}") };
        while let Some(member) = map.next_key()? {
            match member {
                Member::Jsonrpc => envelope.protocol = map.next_value()?,
                Member::Id => envelope.id = map.next_value::<&RawValue>()?.get(),
                Member::Method if envelope.method.is_empty() => envelope.method = map.next_value()?,
                Member::Method => return Err(de::Error::duplicate_field("method")),
                Member::Params => {
                    envelope.params = match Operation::named(&envelope.method).filter(|_| self.eager) {
                        Some(operation) => Params::Read(map.next_value_seed(ParamsOf(operation))?),
                        None => Params::Unread(map.next_value::<&RawValue>()?.get()),
                    }
                }
                Member::Other => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(envelope)
    }
}

struct ParamsOf(Operation);

impl<'de> DeserializeSeed<'de> for ParamsOf {
    type Value = Request;

    fn deserialize<D: Deserializer<'de>>(self, params: D) -> Result<Request, D::Error> {
        self.0.read(params)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_request(body: &[u8], version: Version) -> Result<Request, Error> {
        let envelope = Envelope::read(body, version)?;
        let operation = envelope.operation(version)?;
        envelope.request(operation, version)
    }

    #[test]
    fn the_order_of_members_does_not_matter() {
        let early = br#"{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"t"},"x":[]}"#;
        let late = br#"{"params":{"id":"t"},"id":1,"method":"GetTask","jsonrpc":"2.0"}"#;
        assert_eq!(read_request(early, Version::V1).unwrap(), read_request(late, Version::V1).unwrap());
    }

    #[test]
    fn the_id_is_found_behind_bad_parameters() {
        let body = br#"{"jsonrpc":"2.0","method":"GetTask","params":{"id":[]},"id":9007199254740993}"#;
        assert_eq!(Envelope::read(body, Version::V1).unwrap().id, "9007199254740993");
        assert_eq!(read_request(body, Version::V1).unwrap_err().kind, ErrorKind::InvalidParams);
    }

    #[test]
    fn a_second_method_cannot_relabel_the_parameters() {
        let body = br#"{"jsonrpc":"2.0","id":1,"method":"CancelTask","params":{"id":"t"},"method":"GetTask"}"#;
        assert_eq!(read_request(body, Version::V1).unwrap_err().kind, ErrorKind::InvalidRequest);
    }
}
