//! Checks what leaves the gateway against the specification, without the gateway's own readers.

use a2a_pb::protojson::StreamResponse;
use serde_json::Value;

/// A 1.0 event must read as the specification's protobuf type, which must keep every field of it.
pub fn check_v1(event: &Value) {
    let read: StreamResponse =
        serde_json::from_str(&event.to_string()).unwrap_or_else(|error| panic!("{error} in {event}"));
    assert_kept(event, &serde_json::to_value(read).unwrap(), event);
    let (name, inner) = event.as_object().unwrap().iter().next().unwrap();
    check_object(name, inner, false);
}

/// 0.3 has no types in Rust, so its events are checked by the required fields of its JSON schema.
pub fn check_v03(event: &Value) {
    let name = event["kind"].as_str().unwrap_or_else(|| panic!("no kind in {event}")).replace("-update", "Update");
    assert_eq!(event["final"].is_boolean(), name == "statusUpdate", "{event}");
    check_object(&name, event, true);
}

fn assert_kept(ours: &Value, theirs: &Value, whole: &Value) {
    match ours {
        Value::Object(fields) => {
            for (key, field) in
                fields.iter().filter(|(key, _)| !["timestamp", "metadata", "data"].contains(&key.as_str()))
            {
                assert_kept(field, &theirs[key], whole);
            }
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| assert_kept(item, &theirs[index], whole))
        }
        _ => assert_eq!(ours, theirs, "in {whole}"),
    }
}

/// The fields that both versions require.
fn check_object(name: &str, object: &Value, old: bool) {
    let require = |keys: &[&str]| {
        for key in keys {
            assert!(object[key].as_str().is_some_and(|text| !text.is_empty()), "no {key} in {object}");
        }
    };
    let each = |key: &str, name: &str| {
        object[key].as_array().into_iter().flatten().for_each(|item| check_object(name, item, old));
    };
    assert!(object.get("metadata").is_none_or(Value::is_object), "{object}");
    match name {
        "task" => {
            require(&["id", "contextId"]);
            check_object("status", &object["status"], old);
            each("artifacts", "artifact");
            each("history", "message");
        }
        "statusUpdate" | "artifactUpdate" => {
            require(&["taskId", "contextId"]);
            let inner = name.trim_end_matches("Update");
            check_object(inner, &object[inner], old);
        }
        "status" => {
            let states = ["submitted", "working", "input-required", "completed", "canceled", "failed"];
            assert!(!old || states.iter().any(|state| object["state"] == *state), "{object}");
            object.get("message").into_iter().for_each(|message| check_object("message", message, old));
        }
        "message" | "artifact" => {
            require(if name == "message" { &["messageId", "role"] } else { &["artifactId"] });
            assert!(
                !old || name == "artifact"
                    || object["kind"] == "message" && ["user", "agent"].iter().any(|role| object["role"] == *role)
            );
            assert!(object["parts"].as_array().is_some_and(|parts| !parts.is_empty()), "no parts in {object}");
            each("parts", "part");
        }
        "part" => assert!(!old || object["kind"].as_str().is_some_and(|kind| object.get(kind).is_some()), "{object}"),
        other => panic!("{other} is no event"),
    }
}
