//! Errors in the shape of `google.rpc.Status`, whose details all three bindings share.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::Code;

use crate::a2a::{Error, ErrorKind, Json, Text};

/// The `domain` of A2A's own `ErrorInfo`.
const DOMAIN: &str = "a2a-protocol.org";

/// The most bytes of an agent's error details that are looked at and passed on.
pub const MAX_DETAILS: usize = 16 * 1024;

const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
const VALUE: &str = "type.googleapis.com/google.protobuf.Value";

/// gRPC's codes by number, as `google.rpc.Status` spells them.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// An error as an agent wrote it in HTTP+JSON or gRPC. It may come from a proxy instead.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub code: Code,
    /// The `reason` of its `ErrorInfo`, or empty.
    pub reason: Text,
    pub message: String,
    pub details: Option<Json>,
    pub retry_after: Option<Duration>,
}

impl Status {
    /// Reads the body of an HTTP+JSON error, or of an error event.
    pub fn read(json: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Body {
            error: Fields,
        }
        #[derive(Deserialize)]
        struct Fields {
            status: Option<Text>,
            message: String,
            details: Option<Json>,
        }

        let Body { error: Fields { status, message, details } } = serde_json::from_slice(json).ok()?;
        let number = (0..).zip(CODES).find(|(_, name)| Some(*name) == status.as_deref());
        let code = number.map_or(Code::Unknown, |(number, _)| Code::from_i32(number));
        let reason = items(details.as_ref()).iter().find_map(|item| Detail::of(item)?.reason()).unwrap_or_default();
        Some(Self { code, reason, message, details, retry_after: None })
    }

    /// The code by name, such as `NOT_FOUND`.
    pub fn code_name(&self) -> &'static str {
        CODES[self.code as usize]
    }

    /// The A2A error that the reason names. Codes alone are ambiguous, and differ between releases.
    pub fn kind(&self) -> Option<ErrorKind> {
        ErrorKind::from_reason(&self.reason)
    }
}

/// The body of an HTTP+JSON error.
pub fn error_body(error: &Error) -> Json {
    #[derive(Serialize)]
    struct Body<'a> {
        error: Fields<'a>,
    }
    #[derive(Serialize)]
    struct Fields<'a> {
        code: u16,
        status: &'static str,
        message: &'a str,
        details: Json,
    }

    let (code, status) = (error.kind.http_status(), CODES[error.kind.grpc_code() as usize]);
    Json::of(&Body { error: Fields { code, status, message: &error.message, details: error_details(error) } })
}

/// An error's details as 1.0 wants them: typed objects, with the `ErrorInfo` of its kind first.
/// What an agent gave in another form follows as a `google.protobuf.Value`.
pub fn error_details(error: &Error) -> Json {
    #[derive(Serialize)]
    struct Untyped {
        #[serde(rename = "@type")]
        kind: &'static str,
        value: Json,
    }

    let reason = error.kind.reason();
    let mut details = vec![Json::of(&json!({"@type": ERROR_INFO, "reason": reason, "domain": DOMAIN}))];
    for item in items(error.details.as_ref()) {
        match Detail::of(&item).map(Detail::reason) {
            Some(Some(theirs)) if theirs == reason => details[0] = item,
            Some(_) => details.push(item),
            None => details.push(Json::of(&Untyped { kind: VALUE, value: item })),
        }
    }
    Json::of(&details)
}

#[derive(Deserialize)]
struct Detail {
    #[serde(rename = "@type")]
    kind: Text,
    reason: Option<Text>,
}

impl Detail {
    fn of(item: &Json) -> Option<Self> {
        item.parse().ok().filter(|_| item.is_object())
    }

    fn reason(self) -> Option<Text> {
        self.reason.filter(|_| self.kind == ERROR_INFO)
    }
}

fn items(details: Option<&Json>) -> Vec<Json> {
    let details = details.filter(|details| details.get().len() <= MAX_DETAILS);
    details.map(|details| details.parse().unwrap_or_else(|_| vec![details.clone()])).unwrap_or_default()
}
