//! Errors as gRPC statuses.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::HeaderMap;
use pbjson_types::Any;
use percent_encoding::percent_decode;
use prost::Message;
use tonic::Code;
use tonic_types::{RpcStatusExt, pb::RetryInfo};

use super::details;
use crate::a2a::rest::{Status, error_details};
use crate::a2a::{Error, Json};

/// A status is sent in trailers, which hold its message twice, and clients refuse more than 8 KiB of trailers.
const MAX_MESSAGE: usize = 1024;
const MAX_DETAILS: usize = 2048;

/// `google.rpc.Status`.
#[derive(Message)]
struct RichStatus {
    #[prost(int32)]
    code: i32,
    #[prost(string)]
    message: String,
    #[prost(message, repeated)]
    details: Vec<Any>,
}

/// The status for an error, with its `ErrorInfo`, any `RetryInfo`, and an agent's details if they fit.
pub fn status(error: &Error) -> tonic::Status {
    let encoded = |error: &Error| {
        let items: Vec<Json> = error_details(error).parse().unwrap_or_default();
        items.iter().filter_map(details::write).collect::<Vec<_>>()
    };
    let mut details = encoded(error);
    // Clients read the kind of error from the first `ErrorInfo`, and an agent's may be malformed.
    let has_reason = details.first().is_some_and(|first| first.type_url.ends_with("ErrorInfo"));
    if !has_reason || details.iter().map(Any::encoded_len).sum::<usize>() > MAX_DETAILS {
        details = encoded(&Error::new(error.kind, ""));
    }
    details.extend(error.retry_after.map(|wait| Any {
        type_url: tonic_types::RetryInfo::TYPE_URL.into(),
        value: RetryInfo { retry_delay: wait.try_into().ok() }.encode_to_vec().into(),
    }));
    let (code, message) = (error.kind.grpc_code(), &error.message[..error.message.floor_char_boundary(MAX_MESSAGE)]);
    let rich = RichStatus { code: code as i32, message: message.into(), details };
    tonic::Status::with_details(code, message, rich.encode_to_vec().into())
}

/// Reads the status from a reply's trailers, or from its headers if it has no body.
/// tonic's own reader panics on details that are not base64.
pub fn read_status(headers: &HeaderMap) -> Option<Status> {
    let header = |name| headers.get(name).map_or(&[][..], http::HeaderValue::as_bytes);
    let code = Code::from_bytes(headers.get("grpc-status")?.as_bytes());
    let bytes = STANDARD_PAD_INDIFFERENT.decode(header("grpc-status-details-bin")).unwrap_or_default();
    let rich = tonic_types::Status::decode(bytes.as_slice()).unwrap_or_default();
    let items = rich.details.iter().filter_map(|detail| details::read(&detail.type_url, &detail.value));
    let items: Vec<_> = items.collect();
    Some(Status {
        code,
        reason: rich.get_details_error_info().map(|info| info.reason.into()).unwrap_or_default(),
        message: percent_decode(header("grpc-message")).decode_utf8_lossy().into_owned(),
        details: (!items.is_empty()).then(|| Json::of(&items)),
        retry_after: rich.get_details_retry_info().and_then(|info| info.retry_delay),
    })
}
