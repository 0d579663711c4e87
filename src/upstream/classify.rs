//! What each way of failing proves about whether the agent started work. No I/O.
//!
//! A send is repeated only after `NotSent`, `Denied`, `Unsupported` or `NoRoute`, so each of those needs proof.

use std::time::{Duration, SystemTime};

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use tonic::Code;

use crate::a2a::rest::Status;
use crate::a2a::{Error, ErrorKind, Failure, Operation};
use crate::egress;

/// The wait after a refusal that names none.
pub(super) const PAUSE: Duration = Duration::from_secs(1);
/// However long an agent asks us to wait.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

impl From<egress::Error> for Failure {
    fn from(error: egress::Error) -> Self {
        let cause = error.to_string();
        match error {
            egress::Error::Denied(_) | egress::Error::Unsent(_) => Self::not_sent(cause),
            egress::Error::Broken(_) => Self::Interrupted(cause),
            egress::Error::Invalid(_) => Self::Invalid(cause),
            egress::Error::TooLarge(_) => Self::TooLarge(cause),
        }
    }
}

/// Whether the HTTP status alone classifies the failure, whatever the body says.
pub(super) fn is_decisive(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403 | 429 | 503 | 504)
}

/// A reply that holds no A2A result or error.
pub(super) fn http(status: StatusCode, headers: &HeaderMap) -> Failure {
    let cause = format!("the agent answered HTTP {}", status.as_u16());
    match status.as_u16() {
        401 | 403 => Failure::Denied(cause),
        429 => Failure::NotSent { cause, retry_after: retry_after(headers).or(Some(PAUSE)) },
        404 => Failure::NoRoute(cause),
        405 | 415 | 501 => Failure::Unsupported(cause),
        408 | 500.. => Failure::Interrupted(cause),
        _ if has_media_type(headers, "text/html") => Failure::Invalid(format!("{cause} with an HTML page")),
        _ => Failure::Invalid(format!("{cause} with no A2A message")),
    }
}

/// An A2A error.
pub(super) fn error(error: Error) -> Failure {
    match error.kind {
        ErrorKind::MethodNotFound => Failure::Unsupported("the agent does not know the method".into()),
        ErrorKind::VersionNotSupported => Failure::Unsupported("the agent does not speak this version".into()),
        _ => Failure::Refused(error),
    }
}

/// An HTTP+JSON or gRPC error. Without an A2A reason it may be a proxy's, and only its code counts.
pub(super) fn status(status: Status, operation: Operation, names_task: bool) -> Failure {
    let cause = || format!("the agent answered {}", status.code_name());
    let kind = match (status.kind(), status.code) {
        (Some(kind), _) => kind,
        (None, Code::Unauthenticated | Code::PermissionDenied) => return Failure::Denied(cause()),
        // gRPC also uses this code for a reply that was too large, after the work was done. So require signs of a rate
        // limit.
        (None, Code::ResourceExhausted)
            if status.retry_after.is_some() || status.reason == ErrorKind::RateLimited.reason() =>
        {
            return Failure::NotSent {
                cause: cause(),
                retry_after: Some(status.retry_after.unwrap_or(PAUSE).min(MAX_RETRY_AFTER)),
            };
        }
        (None, Code::NotFound) if names_task && status.reason.is_empty() => ErrorKind::TaskNotFound,
        (None, Code::NotFound | Code::Unimplemented) => return Failure::NoRoute(cause()),
        (None, Code::InvalidArgument | Code::OutOfRange) => ErrorKind::InvalidParams,
        (None, Code::FailedPrecondition) if operation == Operation::CancelTask => ErrorKind::TaskNotCancelable,
        (None, Code::FailedPrecondition) => ErrorKind::UnsupportedOperation,
        (None, _) => return Failure::Interrupted(cause()),
    };
    error(Error { details: status.details, ..Error::new(kind, status.message) })
}

/// A failure that came after the agent had begun to answer, when nothing proves that no work started.
pub(super) fn after_start(failure: Failure) -> Failure {
    match failure {
        Failure::NotSent { cause, .. }
        | Failure::Denied(cause)
        | Failure::Unsupported(cause)
        | Failure::NoRoute(cause) => Failure::Interrupted(cause),
        other => other,
    }
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date).map(|wait| wait.min(MAX_RETRY_AFTER))
}

pub(super) fn has_media_type(headers: &HeaderMap, media_type: &str) -> bool {
    let start = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..media_type.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bare(code: Code) -> Status {
        Status { code, reason: "".into(), message: String::new(), details: None, retry_after: None }
    }

    #[test]
    fn a_code_without_a_reason_proves_little() {
        for code in [Code::Unavailable, Code::Internal, Code::Unknown, Code::DeadlineExceeded, Code::ResourceExhausted]
        {
            assert!(matches!(status(bare(code), Operation::Send, false), Failure::Interrupted(_)), "{code:?}");
        }
        let busy = Status { retry_after: Some(Duration::MAX), ..bare(Code::ResourceExhausted) };
        assert!(matches!(
            status(busy, Operation::Send, false),
            Failure::NotSent { retry_after: Some(MAX_RETRY_AFTER), .. }
        ));
        assert!(matches!(status(bare(Code::NotFound), Operation::Send, false), Failure::NoRoute(_)));
        let lost = status(bare(Code::NotFound), Operation::GetTask, true);
        assert!(matches!(lost, Failure::Refused(Error { kind: ErrorKind::TaskNotFound, .. })));
    }

    #[test]
    fn the_reason_outranks_the_code() {
        let older = Status { reason: "UNSUPPORTED_OPERATION".into(), ..bare(Code::Unimplemented) };
        let failure = status(older, Operation::Subscribe, true);
        assert!(matches!(failure, Failure::Refused(Error { kind: ErrorKind::UnsupportedOperation, .. })));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |value: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]));
        assert_eq!(read("7"), Some(Duration::from_secs(7)));
        assert_eq!(read("Fri, 31 Dec 9999 23:59:59 GMT"), Some(MAX_RETRY_AFTER));
        assert_eq!(read("soon"), None);
    }
}
