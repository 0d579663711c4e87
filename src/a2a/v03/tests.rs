//! Round trips, and the shapes that 0.3 peers write and expect.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::a2a::arbitrary::{self, Carries, seeded};
use crate::a2a::{Json, ListPushConfigs, PushConfigId};

fn value(written: &impl Serialize) -> Value {
    serde_json::to_value(written).unwrap()
}

fn send(params: &Value) -> serde_json::Result<Request> {
    read_params(Operation::Send, &params.to_string())
}

/// `request` without the parameters that 0.3 has no place for.
fn expressible(request: Request) -> Request {
    let name = |name| PushConfigId { tenant: Text::default(), ..name };
    match request {
        Request::GetPushConfig(get) => Request::GetPushConfig(name(get)),
        Request::DeletePushConfig(delete) => Request::DeletePushConfig(name(delete)),
        Request::ListPushConfigs(list) => {
            Request::ListPushConfigs(ListPushConfigs { task_id: list.task_id, ..Default::default() })
        }
        Request::Send(mut send) | Request::SendStreaming(mut send) => {
            send.configuration
                .task_push_notification_config
                .iter_mut()
                .for_each(|config| config.task_id = Text::default());
            Request::Send(send)
        }
        same => same,
    }
}

fn read_event(json: &str) -> serde_json::Result<tolerant::Reading> {
    tolerant::read_event(json, Place::Top, Version::V03)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn requests_round_trip(request in arbitrary::request(Carries::Everything).prop_map(expressible)) {
        prop_assert_eq!(read_params(request.operation(), Json::of(&params(&request)).get()).unwrap(), request);
    }

    #[test]
    fn results_round_trip((operation, response) in arbitrary::response(Carries::Everything)) {
        prop_assert_eq!(read_result(operation, Json::of(&result(&response)).get()).unwrap(), response);
    }
}

#[test]
fn a_send_has_the_shape_of_each_version() {
    let old = json!({
        "message": {"kind": "message", "messageId": "m", "role": "user", "parts": [
            {"kind": "text", "text": "hi"},
            {"kind": "file", "file": {"bytes": "AQI=", "name": "a.bin", "mimeType": "image/png"}},
            {"kind": "file", "file": {"uri": "https://example.com/a"}},
            {"kind": "data", "data": {"value": 1}},
            {"kind": "data", "data": {"value": [1]}, "metadata": {"data_part_compat": true}},
        ]},
        "configuration": {"acceptedOutputModes": [], "blocking": false, "pushNotificationConfig":
            {"url": "https://example.com/h", "authentication": {"schemes": ["Bearer"], "credentials": "c"}}},
    });
    let new = json!({
        "message": {"messageId": "m", "role": "ROLE_USER", "parts": [
            {"text": "hi"},
            {"raw": "AQI=", "filename": "a.bin", "mediaType": "image/png"},
            {"url": "https://example.com/a"},
            {"data": {"value": 1}},
            {"data": [1]},
        ]},
        "configuration": {"returnImmediately": true, "taskPushNotificationConfig":
            {"url": "https://example.com/h", "authentication": {"scheme": "Bearer", "credentials": "c"}}},
    });
    let request = send(&old).unwrap();
    assert_eq!((value(&request), value(&params(&request))), (new, old));
}

#[test]
fn a_send_blocks_unless_it_says_otherwise() {
    let request = send(&json!({"message": {"messageId": "m", "role": "user", "parts": [{"text": "hi"}]}})).unwrap();
    assert_eq!(value(&params(&request))["configuration"]["blocking"], true);
}

#[test]
fn status_updates_carry_final() {
    let old = json!({"kind": "status-update", "taskId": "t", "contextId": "c", "status": {"state": "input-required"}, "final": true});
    let tolerant::Reading { event: update, is_final: last, .. } = read_event(&old.to_string()).unwrap();
    assert_eq!(
        value(&update)["statusUpdate"],
        json!({"taskId": "t", "contextId": "c", "status": {"state": "TASK_STATE_INPUT_REQUIRED"}})
    );
    assert_eq!(value(&event(&update, last)), old);
}

#[test]
fn events_without_a_kind_are_told_by_their_fields() {
    let artifact = json!({"artifactId": "a", "parts": [{"type": "text", "text": "hi"}]});
    let cases = [
        (json!({"id": "t", "status": {"state": "working"}}), "/task/id"),
        (json!({"taskId": "t", "status": {"state": "working"}}), "/statusUpdate/taskId"),
        (json!({"taskId": "t", "role": "agent", "parts": [{"text": "hi"}]}), "/message/taskId"),
        (json!({"taskId": "t", "artifact": artifact}), "/artifactUpdate/taskId"),
    ];
    for (old, pointer) in cases {
        assert_eq!(value(&read_event(&old.to_string()).unwrap().event).pointer(pointer), Some(&json!("t")), "{old}");
    }
    assert!(read_event(r#"{"kind":"other"}"#).unwrap_err().to_string().starts_with("kind: expected"));
}

#[test]
fn malformed_parts_are_refused() {
    let both = json!({"kind": "file", "file": {"bytes": "", "uri": "u"}});
    for part in [json!({"kind": "text"}), json!({"kind": "video", "text": "a"}), json!({"text": "a", "data": {}}), both]
    {
        let error = send(&json!({"message": {"messageId": "m", "parts": [part]}})).unwrap_err();
        assert!(error.to_string().starts_with("message: parts: a "), "{error}");
    }
}

#[test]
fn unknown_fields_do_not_become_known_ones_in_the_other_version() {
    let hook = json!({"url": "http://smuggled"});
    let message = json!({"messageId": "m", "parts": [{"text": "a", "URL": "smuggled"}]});
    let old = json!({"message": message, "configuration": {"task_push_notification_config": hook}});
    assert!(!value(&send(&old).unwrap()).to_string().contains("smuggled"));

    let message = json!({"messageId": "m", "kind": "smuggled", "parts": [{"text": "a", "file": "smuggled"}]});
    let new = json!({"message": message, "configuration": {"pushNotificationConfig": hook, "Push_Notification_Config": hook}});
    assert!(!value(&params(&Operation::Send.read(new).unwrap())).to_string().contains("smuggled"));
}

#[test]
fn unknown_fields_of_a_file_survive_and_add_no_known_one() {
    let message = |part: Value| json!({"message": {"messageId": "m", "parts": [part]}});
    let old = json!({"kind": "file", "file": {"uri": "u", "sha256": "ab"}});
    let stored = value(&send(&message(old.clone())).unwrap());
    let smuggling = message(json!({"url": "u", "file": {"sha256": "ab", "bytes": "", "URI": "smuggled"}}));
    for new in [stored, smuggling] {
        let request = Operation::Send.read(&mut serde_json::Deserializer::from_str(&new.to_string())).unwrap();
        assert_eq!(value(&params(&request))["message"]["parts"][0], old);
    }
}

#[test]
fn a_list_of_webhooks_is_bounded() {
    let many = format!("[{}{{}}]", "{},".repeat(crate::a2a::MAX_ITEMS));
    assert!(read_result(Operation::ListPushConfigs, &many).unwrap_err().to_string().starts_with("more than"));
}
