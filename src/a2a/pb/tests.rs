//! Round trips, agreement with ProtoJSON, and the limits.

use std::time::Duration;

use a2a_pb::protojson;
use http::HeaderMap;
use proptest::prelude::*;
use prost::Message as _;
use serde_json::json;

use super::*;
use crate::a2a::arbitrary::{self, Carries, seeded};
use crate::a2a::{Content, Message, Part, Role};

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
    assert!(sending(data("[[[[[[[[[1]]]]]]]]]")).unwrap_err().message.contains("nests more than 8"));
    assert_eq!(Frames::new(9).read(&mut &[0, 0, 0, 0, 10][..]).unwrap_err().kind, ErrorKind::TooLarge);
    assert_eq!(Frames::new(9).read(&mut &[1, 0, 0, 0, 1][..]).unwrap_err().kind, ErrorKind::InvalidRequest);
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
