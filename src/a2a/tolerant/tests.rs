use serde_json::{Value, json};

use super::*;
use crate::a2a::Json;

/// The event in its 1.0 form, and the codes of its departures.
fn read(version: Version, written: Value) -> (Value, String) {
    let envelope = json!({"jsonrpc": "2.0", "id": 1, "result": written}).to_string();
    let Reading { mut event, mut departures, .. } = read_event(&envelope, Place::Result, version).unwrap();
    departures |= repair(&mut event);
    (Json::of(&event).parse().unwrap(), departures.iter().map(Departure::code).collect::<Vec<_>>().join(" "))
}

fn part(written: Value) -> (Value, String) {
    let (event, departures) =
        read(Version::V1, json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [written]}}));
    (event["message"]["parts"].clone(), departures)
}

#[test]
fn each_version_is_read_inside_the_other() {
    let new = json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING",
        "message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}}}});
    let old = json!({"kind": "status-update", "taskId": "t", "contextId": "c", "final": false, "status": {"state": "working",
        "message": {"kind": "message", "messageId": "m", "role": "agent", "parts": [{"kind": "text", "text": "hi"}]}}});
    assert_eq!(read(Version::V1, new.clone()), (new.clone(), String::new()));
    assert_eq!(read(Version::V03, old.clone()), (new.clone(), String::new()));
    assert_eq!(read(Version::V1, old.clone()), (new.clone(), "mixed-versions".into()));
    assert_eq!(read(Version::V1, json!({"statusUpdate": old})), (new.clone(), "mixed-versions".into()));
    assert_eq!(read(Version::V1, new["statusUpdate"].clone()), (new.clone(), "mixed-versions".into()));
    assert_eq!(read(Version::V03, new.clone()), (new, "mixed-versions missing-field".into()));
}

#[test]
fn a_task_is_read_with_or_without_its_wrapper() {
    let task = json!({"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}});
    for written in [task.clone(), json!({"task": task})] {
        assert_eq!(read_task(&written.to_string(), Place::Top, Version::V1).unwrap().0.id, "t");
    }
    let with_own_field = json!({"id": "t", "status": {"state": "completed"}, "message": {"parts": [{"text": "x"}]}});
    assert!(read(Version::V1, with_own_field).0["task"].is_object());
}

#[test]
fn states_are_read_as_people_spell_them_but_never_guessed() {
    let state = |name: Value| {
        let json = json!({"id": 7, "status": {"state": name, "timestamp": 1.5}}).to_string();
        read_task(&json, Place::Top, Version::V1).map(|(task, _)| task.status.state.name())
    };
    for (written, name) in [
        (json!("TASK_STATE_CANCELLED"), "canceled"),
        (json!("input_required"), "input-required"),
        (json!("TaskState.completed"), "completed"),
        (json!("FAILED"), "failed"),
        (json!(3), "completed"),
    ] {
        assert_eq!(state(written).unwrap(), name);
    }
    assert!(state(json!("almost-completed")).unwrap_err().to_string().starts_with("status: state: expected"));
}

#[test]
fn parts_keep_all_that_they_hold() {
    for (written, parts, departures) in [
        (json!({"data": null}), json!([{"data": null}]), ""),
        (json!({"text": "a", "data": null, "x": 1}), json!([{"text": "a", "x": 1}]), ""),
        (json!({"url": "u", "file": {"x": 1}}), json!([{"url": "u", "file": {"x": 1}}]), ""),
        (
            json!({"kind": "file", "file": {"uri": "u", "name": "n"}}),
            json!([{"url": "u", "filename": "n"}]),
            "mixed-versions",
        ),
        (json!({"text": "a", "data": [1]}), json!([{"text": "a"}, {"data": [1]}]), "invalid-field"),
        (json!({"text": "", "url": "", "data": [1]}), json!([{"data": [1]}]), "invalid-field"),
        (json!({"tool": "search"}), json!([{"data": {"tool": "search"}}]), "invalid-field"),
        (
            json!({"text": "a", "metadata": "note"}),
            json!([{"text": "a", "metadata": {"value": "note"}}]),
            "invalid-field",
        ),
        (json!({"raw": "aGk"}), json!([{"raw": "aGk"}]), ""),
        (json!({"raw": "data:text/plain;base64,aG\nk="}), json!([{"raw": "aGk="}]), "invalid-field"),
        (json!({"raw": "hi there"}), json!([{"raw": "aGkgdGhlcmU="}]), "invalid-field"),
        (json!({}), json!([]), "empty-content"),
    ] {
        assert_eq!(part(written.clone()), (parts, departures.into()), "{written}");
    }
}

#[test]
fn a_message_without_a_known_role_is_the_agents() {
    for (role, departure) in [(json!(null), "missing-field"), (json!("assistant"), "invalid-field")] {
        let (event, departures) =
            read(Version::V1, json!({"message": {"messageId": "m", "role": role, "parts": [{"text": "a"}]}}));
        assert_eq!((&event["message"]["role"], departures.as_str()), (&json!("ROLE_AGENT"), departure));
    }
}
