//! The parts of an HTTP response that the bindings share.

use axum::body::Body;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde::Serialize;

use crate::a2a::{Error, ErrorKind, Text, Version};

pub(super) type Response = http::Response<Body>;

pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Holds most tasks and events without growing.
const TYPICAL_SIZE: usize = 1024;

/// An error, with the HTTP status that it has in every binding, if it has one.
pub(super) struct Rejection {
    pub error: Error,
    /// Set when the request was rejected before any operation was carried out.
    pub status: Option<StatusCode>,
    allow: Option<&'static str>,
}

impl Rejection {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self { error, status: Some(status), allow: None }
    }

    /// The endpoint takes only the HTTP methods in `allow`.
    pub fn wrong_method(allow: &'static str) -> Self {
        let error = Error::new(ErrorKind::InvalidRequest, format!("This endpoint takes only {allow}"));
        Self { allow: Some(allow), ..Self::new(StatusCode::METHOD_NOT_ALLOWED, error) }
    }

    /// Adds the headers that tell a client what to do about it.
    pub fn advise(&self, response: &mut Response) {
        let headers = response.headers_mut();
        if self.error.kind == ErrorKind::Unauthenticated {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(wait) = self.error.retry_after {
            headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
        }
        if let Some(allow) = self.allow {
            headers.insert(ALLOW, HeaderValue::from_static(allow));
        }
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self { status: error.kind.is_refusal().then(|| status_of(error.kind)), error, allow: None }
    }
}

pub(super) fn status_of(kind: ErrorKind) -> StatusCode {
    StatusCode::from_u16(kind.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// Cuts the message short: serde quotes a value that it did not expect, however large.
pub(super) fn abridged(error: Error) -> Error {
    Error { message: format!("{:.400}", error.message), ..error }
}

/// A 200 response.
pub(super) fn ok(content_type: HeaderValue, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// Names the extensions that were activated.
pub(super) fn with_extensions(mut response: Response, version: Version, extensions: &[Text]) -> Response {
    if !extensions.is_empty()
        && let Ok(list) = HeaderValue::try_from(extensions.join(", "))
    {
        response.headers_mut().insert(version.extensions_header(), list);
    }
    response
}

/// What `write` puts into a fresh buffer.
pub(super) fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::with_capacity(TYPICAL_SIZE);
    write(&mut out);
    out
}

/// Appends `value` as JSON on one line.
pub(super) fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("model types serialise");
}
