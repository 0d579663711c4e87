//! The one error that callers see, with its code in every binding.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Json;

/// An error as a caller or an agent reports it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// What an agent put in `data` or `details`, as written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Json>,
    /// When trying again makes sense.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

impl Error {
    /// An error with no details.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), details: None, retry_after: None }
    }

    /// The parameters are wrong.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidParams, message)
    }

    /// The one answer for a task that does not exist and for someone else's.
    pub fn task_not_found() -> Self {
        Self::new(ErrorKind::TaskNotFound, "Task not found")
    }

    /// Adds when to try again.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $reason:literal, $code:literal, $http:literal, $grpc:ident;)*) => {
        /// What went wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
            /// A JSON-RPC code of an agent's own.
            Other(i32),
        }

        impl ErrorKind {
            /// Every kind but `Other`.
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            fn row(self) -> (&'static str, i32, u16, tonic::Code) {
                match self {
                    $(Self::$kind => ($reason, $code, $http, tonic::Code::$grpc),)*
                    Self::Other(code) => ("AGENT_ERROR", code, 500, tonic::Code::Unknown),
                }
            }
        }
    };
}

kinds! {
    TaskNotFound = "TASK_NOT_FOUND", -32001, 404, NotFound;
    TaskNotCancelable = "TASK_NOT_CANCELABLE", -32002, 400, FailedPrecondition;
    PushNotSupported = "PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, 400, FailedPrecondition;
    UnsupportedOperation = "UNSUPPORTED_OPERATION", -32004, 400, FailedPrecondition;
    ContentTypeNotSupported = "CONTENT_TYPE_NOT_SUPPORTED", -32005, 400, InvalidArgument;
    InvalidAgentResponse = "INVALID_AGENT_RESPONSE", -32006, 500, Internal;
    ExtendedCardNotConfigured = "EXTENDED_AGENT_CARD_NOT_CONFIGURED", -32007, 400, FailedPrecondition;
    ExtensionRequired = "EXTENSION_SUPPORT_REQUIRED", -32008, 400, FailedPrecondition;
    VersionNotSupported = "VERSION_NOT_SUPPORTED", -32009, 400, FailedPrecondition;
    Parse = "PARSE_ERROR", -32700, 400, InvalidArgument;
    InvalidRequest = "INVALID_REQUEST", -32600, 400, InvalidArgument;
    MethodNotFound = "METHOD_NOT_FOUND", -32601, 404, Unimplemented;
    InvalidParams = "INVALID_PARAMS", -32602, 400, InvalidArgument;
    Internal = "INTERNAL_ERROR", -32603, 500, Internal;
    // The gateway's own refusals. A2A reserves -32001 to -32099, so their codes lie outside.
    Unauthenticated = "UNAUTHENTICATED", -31401, 401, Unauthenticated;
    Forbidden = "PERMISSION_DENIED", -31403, 403, PermissionDenied;
    /// No such agent, or none that this caller may know of.
    AgentNotFound = "AGENT_NOT_FOUND", -31404, 404, NotFound;
    TooLarge = "TOO_LARGE", -31413, 413, ResourceExhausted;
    /// A rate, a budget or another allowance of the caller is used up.
    RateLimited = "RATE_LIMITED", -31429, 429, ResourceExhausted;
    Unavailable = "UNAVAILABLE", -31503, 503, Unavailable;
}

impl ErrorKind {
    /// The `reason` in the error's `ErrorInfo`.
    pub fn reason(self) -> &'static str {
        self.row().0
    }

    /// The JSON-RPC code.
    pub fn code(self) -> i32 {
        self.row().1
    }

    /// The status in HTTP+JSON.
    pub fn http_status(self) -> u16 {
        self.row().2
    }

    /// The status in gRPC.
    pub fn grpc_code(self) -> tonic::Code {
        self.row().3
    }

    /// Whether the gateway refused the call itself, which JSON-RPC too reports by HTTP status.
    pub fn is_refusal(self) -> bool {
        use ErrorKind::*;
        matches!(self, Unauthenticated | Forbidden | AgentNotFound | TooLarge | RateLimited | Unavailable)
    }

    /// The kind of an agent's JSON-RPC code. The gateway's own refusal codes become `Other`, so an agent cannot fake
    /// one.
    pub fn from_code(code: i32) -> Self {
        Self::find(|kind| kind.code() == code).unwrap_or(Self::Other(code))
    }

    /// The kind of an agent's `ErrorInfo` reason.
    pub fn from_reason(reason: &str) -> Option<Self> {
        Self::find(|kind| kind.reason() == reason)
    }

    fn find(matches: impl Fn(Self) -> bool) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| !kind.is_refusal() && matches(*kind))
    }
}
