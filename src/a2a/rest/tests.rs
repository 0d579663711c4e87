//! Round trips, and the paths and errors of the specification.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::a2a::arbitrary::{self, Carries, seeded};

fn read(method: &Method, target: &str, body: &[u8]) -> Result<Request, Error> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    Route::parse(method, path)?.request(query, body)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn requests_round_trip(request in arbitrary::request(Carries::Everything)) {
        let Call { method, target, body } = Call::of(&request);
        prop_assert!(target.parse::<http::uri::PathAndQuery>().is_ok());
        prop_assert_eq!(read(&method, &target, &body), Ok(request));
    }
}

#[test]
fn paths_name_operations_and_parameters() {
    let cases = [
        (
            "GET /tasks/a%2Fb?historyLength=2&A2A-Version=1.0",
            Operation::GetTask,
            json!({"id": "a/b", "historyLength": 2}),
        ),
        ("GET /acme/tasks/urn:a", Operation::GetTask, json!({"tenant": "acme", "id": "urn:a"})),
        ("GET /tasks/t:subscribe", Operation::Subscribe, json!({"id": "t"})),
        ("POST /tasks/t:cancel", Operation::CancelTask, json!({"id": "t"})),
        ("DELETE /tasks/t/pushNotificationConfigs/w", Operation::DeletePushConfig, json!({"taskId": "t", "id": "w"})),
        (
            "GET /tasks/?context_id=7&status=TASK_STATE_WORKING&includeArtifacts=true&pageToken=",
            Operation::ListTasks,
            json!({"contextId": "7", "status": "TASK_STATE_WORKING", "includeArtifacts": true}),
        ),
    ];
    for (line, operation, params) in cases {
        let (method, target) = line.split_once(' ').unwrap();
        let request = read(&method.parse().unwrap(), target, b"").unwrap();
        assert_eq!((request.operation(), json!(request)), (operation, params), "{line}");
    }
    let cancel = read(&Method::POST, "/tasks/t:cancel", br#"{"id":"other"}"#).unwrap();
    assert_eq!(json!(cancel), json!({"id": "t"}));
}

#[test]
fn bad_requests_get_their_own_errors() {
    let cases = [
        (Method::GET, "/message:send", "", ErrorKind::MethodNotFound),
        (Method::POST, "/a/b/message:send", "", ErrorKind::MethodNotFound),
        (Method::GET, "/tasks?pageSize=many", "", ErrorKind::InvalidParams),
        (Method::GET, "/tasks/%FF", "", ErrorKind::InvalidParams),
        (Method::POST, "/message:send", r#"{"message":1}"#, ErrorKind::InvalidParams),
        (Method::POST, "/message:send", "{} {}", ErrorKind::Parse),
        (Method::POST, "/message:send", r#"{"message":{"parts":["#, ErrorKind::Parse),
    ];
    for (method, target, body, kind) in cases {
        assert_eq!(read(&method, target, body.as_bytes()).unwrap_err().kind, kind, "{target} {body}");
    }
}

#[test]
fn errors_are_read_back_by_reason() {
    for &kind in ErrorKind::ALL {
        let status = Status::read(error_body(&Error::new(kind, "why")).get().as_bytes()).unwrap();
        assert_eq!(status.kind(), Some(kind).filter(|kind| !kind.is_refusal()));
        assert_eq!((status.code, status.message.as_str()), (kind.grpc_code(), "why"));
    }
}

#[test]
fn an_agents_details_follow_one_error_info() {
    let details =
        |theirs: Value| json!(error_details(&Error { details: Some(Json::of(&theirs)), ..Error::task_not_found() }));
    let info = json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "TASK_NOT_FOUND", "domain": "a2a-protocol.org"});
    let help = json!({"@type": "type.googleapis.com/google.rpc.Help"});
    assert_eq!(details(json!([help, info])), json!([info, help]));
    assert_eq!(
        details(json!("free")),
        json!([info, {"@type": "type.googleapis.com/google.protobuf.Value", "value": "free"}])
    );
}
