//! Errors as gRPC statuses.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::HeaderMap;
use percent_encoding::percent_decode;
use prost::Message;
use tonic::Code;
use tonic_types::{ErrorDetails, RpcStatusExt, StatusExt};

use crate::a2a::Error;
use crate::a2a::rest::{DOMAIN, Status};

/// A status travels in trailers, twice, and clients refuse more than 8 KiB of those.
const MAX_MESSAGE: usize = 1024;

/// The status for an error, with its `ErrorInfo` and any `RetryInfo`.
pub fn status(error: &Error) -> tonic::Status {
    let mut details = ErrorDetails::with_error_info(error.kind.reason(), DOMAIN, HashMap::new());
    if error.retry_after.is_some() {
        details.set_retry_info(error.retry_after);
    }
    let message = &error.message[..error.message.floor_char_boundary(MAX_MESSAGE)];
    tonic::Status::with_error_details(error.kind.grpc_code(), message, details)
}

/// Reads the status from a reply's trailers, or from its headers if it has no body.
/// tonic's own reader panics on details that are not base64.
pub fn read_status(headers: &HeaderMap) -> Option<Status> {
    let header = |name| headers.get(name).map_or(&[][..], http::HeaderValue::as_bytes);
    let code = Code::from_bytes(headers.get("grpc-status")?.as_bytes());
    let details = STANDARD_PAD_INDIFFERENT.decode(header("grpc-status-details-bin")).unwrap_or_default();
    let details = tonic_types::Status::decode(details.as_slice()).unwrap_or_default();
    Some(Status {
        code,
        reason: details.get_details_error_info().map(|info| info.reason.into()).unwrap_or_default(),
        message: percent_decode(header("grpc-message")).decode_utf8_lossy().into_owned(),
        details: None,
        retry_after: details.get_details_retry_info().and_then(|info| info.retry_delay),
    })
}
