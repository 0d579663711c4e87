//! Round trips, agreement with ProtoJSON, and the limits.

use std::io::Read;
use std::time::Duration;

use a2a_pb::protojson;
use flate2::Compression;
use flate2::bufread::{GzEncoder, ZlibEncoder};
use http::HeaderMap;
use proptest::prelude::*;
use prost::Message as _;
use serde_json::json;
use tonic_types::StatusExt;

use super::*;
use crate::a2a::arbitrary::{self, Carries, seeded};
use crate::a2a::{Content, Json, Message, Part, Role};

const DEPTH: usize = 8;

/// The messages in `framed`, when it comes `size` bytes at a time.
fn unframe(framed: &[u8], size: usize) -> Vec<Vec<u8>> {
    let mut frames = Frames::new(usize::MAX);
    let mut messages = Vec::new();
    for mut chunk in framed.chunks(size) {
        messages.extend(std::iter::from_fn(|| frames.read(&mut chunk).unwrap()));
    }
    assert!(!frames.is_partial());
    messages
}

fn sending(content: Content) -> Result<Content, Error> {
    let framed = encode_request(&Request::Send(Message::new(Role::User, vec![Part::from(content)]).into()))?;
    let Request::Send(mut send) = decode_request(Operation::Send, &framed[5..], DEPTH)? else { unreachable!() };
    Ok(send.message.parts.remove(0).content)
}

fn data(json: &str) -> Content {
    Content::Data(json.parse().unwrap())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn requests_round_trip(request in arbitrary::request(Carries::Protobuf), size in 1..40usize) {
        let messages = unframe(&encode_request(&request).unwrap().repeat(2), size);
        let read: Vec<_> = messages.iter().map(|message| decode_request(request.operation(), message, DEPTH).unwrap()).collect();
        prop_assert_eq!(read, [request.clone(), request]);
    }

    #[test]
    fn results_round_trip((operation, response) in arbitrary::response(Carries::Protobuf)) {
        let framed = encode_response(&response).unwrap();
        prop_assert_eq!(decode_response(operation, &framed[5..], DEPTH), Ok(response));
    }
}

#[test]
fn messages_are_those_that_protojson_gives() {
    let message =
        json!({"messageId": "m", "role": "ROLE_AGENT", "parts": [{"raw": "AQI="}, {"data": {"n": [1.5, true]}}]});
    let status =
        json!({"state": "TASK_STATE_AUTH_REQUIRED", "message": message, "timestamp": "1969-12-31T23:59:59.5Z"});
    let json = json!({"task": {"id": "t", "status": status}}).to_string();
    let framed = encode_event(&serde_json::from_str(&json).unwrap()).unwrap();
    assert_eq!(protojson::SendMessageResponse::decode(&framed[5..]).unwrap(), serde_json::from_str(&json).unwrap());
}

#[test]
fn numbers_become_doubles_and_whole_ones_stay_whole() {
    assert_eq!(sending(data("[1, 1.0, 0.5, 9007199254740993]")), Ok(data("[1,1,0.5,9007199254740992]")));
    assert_eq!(sending(data("1e400")).unwrap_err().kind, ErrorKind::InvalidParams);
}

#[test]
fn bytes_are_read_in_any_base64() {
    for spelling in ["+/8=", "-_8", "+/\r\n8="] {
        assert_eq!(sending(Content::Raw(spelling.into())), Ok(Content::Raw("+/8=".into())));
    }
    assert!(sending(Content::Raw("*".into())).unwrap_err().message.contains("not base64"));
}

#[test]
fn depth_size_and_count_are_limited() {
    for (depth, cause) in [(9, "nests more than 8"), (60, "100 protobuf messages deep")] {
        let error = sending(data(&format!("{}1{}", "[".repeat(depth), "]".repeat(depth)))).unwrap_err();
        assert!(error.kind == ErrorKind::TooLarge && error.message.contains(cause), "{error:?}");
    }
    assert_eq!(Frames::new(9).read(&mut &[0, 0, 0, 0, 10][..]).unwrap_err().kind, ErrorKind::TooLarge);
    // Field 5 of a task is its history: each pair of bytes is one empty message.
    let empty_messages = [5 << 3 | 2, 0].repeat(MAX_VALUES + 1);
    assert_eq!(decode_response(Operation::GetTask, &empty_messages, DEPTH), Err(too_many_values()));
    let long_text = Content::Text("z".repeat(4 * MAX_VALUES).into());
    assert!(sending(long_text.clone()) == Ok(long_text));
}

#[test]
fn errors_are_read_back_by_reason() {
    for &kind in ErrorKind::ALL {
        let mut trailers = HeaderMap::new();
        status(&Error::new(kind, "100% ü").retry_after(Duration::from_secs(2))).add_header(&mut trailers).unwrap();
        let read = read_status(&trailers).unwrap();
        assert_eq!(
            (read.code, read.reason.as_str(), read.message.as_str()),
            (kind.grpc_code(), kind.reason(), "100% ü")
        );
        assert_eq!(read.retry_after, Some(Duration::from_secs(2)));

        trailers.insert("grpc-status-details-bin", "not base64!".parse().unwrap());
        assert_eq!(read_status(&trailers).unwrap().kind(), None);
    }
}

#[test]
fn compressed_messages_are_read_within_the_limit() {
    fn framed(mut packed: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        packed.read_to_end(&mut bytes).unwrap();
        [&[1][..], &u32::try_from(bytes.len()).unwrap().to_be_bytes(), &bytes].concat()
    }
    let (zeros, level) = (vec![0; 1 << 20], Compression::default());
    let gzip = framed(GzEncoder::new(&zeros[..], level));
    let deflate = framed(ZlibEncoder::new(&b"small"[..], level));
    assert!(unframe(&[&gzip, &deflate, &b"\0\0\0\0\x01z"[..]].concat(), 7) == [&zeros[..], b"small", b"z"]);

    let refusal = |frames: &mut Frames, mut bytes: &[u8]| frames.read(&mut bytes).err().map(|error| error.kind);
    assert_eq!(refusal(&mut Frames::new(zeros.len() - 1), &gzip), Some(ErrorKind::TooLarge));
    assert_eq!(refusal(&mut Frames::new(9), &framed(&b"plain"[..])), Some(ErrorKind::InvalidRequest));
    let mut stream = Frames::new(zeros.len());
    assert_eq!([refusal(&mut stream, &gzip), refusal(&mut stream, &gzip)], [None, Some(ErrorKind::TooLarge)]);
}

#[test]
fn details_pass_as_the_types_that_grpc_clients_know() {
    let kind = |name| format!("type.googleapis.com/google.{name}");
    let passed = |details: &serde_json::Value| {
        let (mut trailers, error) =
            (HeaderMap::new(), Error { details: Some(Json::of(details)), ..Error::invalid("") });
        status(&error).add_header(&mut trailers).unwrap();
        (status(&error), read_status(&trailers).unwrap().details.unwrap().parse::<serde_json::Value>().unwrap())
    };
    let typed = json!([
        {"@type": kind("rpc.ErrorInfo"), "reason": "INVALID_PARAMS", "domain": "d", "metadata": {"order": "42"}},
        {"@type": kind("rpc.BadRequest"), "fieldViolations": [{"field": "sku", "description": "unknown"}]},
        {"@type": kind("rpc.PreconditionFailure"), "violations": [{"type": "TOS", "subject": "acme"}]},
        {"@type": kind("protobuf.Struct"), "value": {"n": 1}},
    ]);
    let (sent, read) = passed(&typed);
    assert_eq!(read, typed);
    assert_eq!(sent.get_details_error_info().unwrap().metadata["order"], "42");
    assert_eq!(sent.get_details_bad_request().unwrap().field_violations[0].description, "unknown");
    assert_eq!(sent.get_details_precondition_failure().unwrap().violations[0].r#type, "TOS");

    assert_eq!(passed(&json!({"n": [1]})).1[1], json!({"@type": kind("protobuf.Value"), "value": {"n": [1]}}));
    let misshapen = json!([{"@type": kind("rpc.ErrorInfo"), "reason": "INVALID_PARAMS", "metadata": {"n": 1}}]);
    for details in [misshapen, json!("x".repeat(4096))] {
        let ours = json!({"@type": kind("rpc.ErrorInfo"), "reason": "INVALID_PARAMS", "domain": "a2a-protocol.org"});
        assert_eq!(passed(&details).1, json!([ours]));
    }
}
