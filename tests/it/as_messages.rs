//! Clients that post 0.3 JSON-RPC to `/v1/message:send` and `/v1/message:stream`, and read only messages.

use a2a_gateway::internals::a2a::{Error, ErrorKind, Part, TaskState};
use http::Method;
use serde_json::{Value, json};

use crate::support::*;

/// Says "pong" in the way that its message names.
async fn start() -> (Running, Gateway) {
    let agent = Agent::new("a", |job| async move {
        let text = Part::text;
        match job.text().as_str() {
            "bare" => return job.reply(vec![text("pong")]),
            "error" => return job.error(Error::new(ErrorKind::ContentTypeNotSupported, "Only poems")),
            _ => job.working("Thinking..."),
        }
        match job.text().as_str() {
            "chunks" => ["po", "n", "g"].iter().for_each(|it| job.chunk("r", text(it), *it != "po", *it == "g")),
            "parts" => job.artifact("r", vec![text("po"), text("ng")]),
            "replaced" => ["po", "pong"].iter().for_each(|it| job.chunk("r", text(it), false, *it == "pong")),
            "status" => job.complete(text("pong")),
            "question" => drop(job.ask("pong").await),
            "failure" => job.status(TaskState::Failed, "pong"),
            _ => job.artifact("r", vec![Part::data(&json!({"n": 1}))]),
        }
    });
    let agent = agent.run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    (agent, gateway)
}

const CASES: [(&str, &str, &str); 8] = [
    ("chunks", "completed", "pong"),
    ("parts", "completed", "pong"),
    ("replaced", "completed", "pong"),
    ("status", "completed", "pong"),
    ("bare", "completed", "pong"),
    ("question", "input-required", "pong"),
    ("failure", "failed", "pong"),
    ("data", "completed", r#"{"n":1}"#),
];

async fn post(gateway: &Gateway, verb: &str, text: &str) -> Reply {
    let id = uuid::Uuid::new_v4();
    let message = json!({"messageId": id, "role": "user", "parts": [{"kind": "text", "text": text}]});
    let body = json!({"jsonrpc": "2.0", "method": format!("message/{verb}"), "id": id, "params": {"message": message}});
    let request = gateway.client("a").dialect(Dialect::V03).raw(Method::POST, &format!("/v1/message:{verb}"));
    fetch(request.body(body.to_string())).await
}

/// The state of a task, and the text of all the agent's messages in its history.
fn read(task: &Value) -> (&str, String) {
    let said = task["history"].as_array().unwrap().iter().filter(|message| message["role"] == "agent");
    let parts = said.flat_map(|message| message["parts"].as_array().unwrap());
    (task["status"]["state"].as_str().unwrap(), parts.filter_map(|part| part["text"].as_str()).collect())
}

#[tokio::test]
async fn a_blocking_send_has_its_answer_in_the_history_once() {
    let (_agent, gateway) = start().await;
    for (way, state, answer) in CASES {
        let reply = post(&gateway, "send", way).await;
        assert_eq!(read(&reply.json["result"]), (state, answer.into()), "{way}");
    }
}

#[tokio::test]
async fn a_stream_has_its_answer_in_messages_and_ends_with_its_only_task() {
    let (_agent, gateway) = start().await;
    for (way, state, answer) in CASES {
        let reply = post(&gateway, "stream", way).await;
        let data = reply.text.lines().filter_map(|line| line.strip_prefix("data: "));
        let mut events: Vec<_> =
            data.map(|data| serde_json::from_str::<Value>(data).unwrap()["result"].take()).collect();
        assert_eq!(read(&events.pop().unwrap()), (state, answer.into()), "{way}");
        assert!(events.iter().all(|event| event["kind"] != "task" && event["final"] != true), "{way}: {events:#?}");
        let pieces: Vec<_> = events.iter().filter_map(|event| event["parts"][0]["text"].as_str()).collect();
        assert_eq!(pieces.concat(), answer, "{way}");
        assert!(way != "chunks" || pieces.len() == 3, "chunks are passed on as they come");
    }
}

#[tokio::test]
async fn an_error_shows_in_the_http_status() {
    let (_agent, gateway) = start().await;
    for verb in ["send", "stream"] {
        let reply = post(&gateway, verb, "error").await;
        assert_eq!((reply.status, &reply.json["error"]["message"]), (400, &json!("Only poems")));
    }
}

#[tokio::test]
async fn the_protojson_of_0_3_is_refused_with_what_to_send_instead() {
    let (agent, gateway) = start().await;
    let body = json!({"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "hi"}]}});
    let request = gateway.client("a").dialect(Dialect::V03).raw(Method::POST, "/v1/message:send");
    let reply = fetch(request.body(body.to_string())).await;
    assert_eq!((reply.status, &reply.json["error"]["code"]), (400, &json!(-32009)));
    assert!(reply.text.contains("A2A-Version: 1.0") && agent.messages().is_empty(), "{}", reply.text);
}

#[tokio::test]
async fn in_1_0_the_same_path_names_the_tenant_v1() {
    let agent = Agent::echo("v1").run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    let client = Client::new(&gateway.url("/v1")).bearer(API_KEY).dialect(Dialect::Rest);
    assert_eq!(client.send("hi").await.output(), "hi");
}
