//! What agent frameworks do in the field is no lie: nothing that works for them is contradicted.

use a2a_gateway::internals::a2a::{Request, Response};

use super::*;

fn status(state: &str) -> Value {
    json!({"kind": "status-update", "taskId": "t", "contextId": "c", "status": {"state": state}, "final": state != "working"})
}

fn artifact(id: &str, text: &str) -> Value {
    json!({"artifactId": id, "parts": [{"kind": "text", "text": text}]})
}

fn chunk(text: &str, append: bool) -> Value {
    json!({"kind": "artifact-update", "taskId": "t", "contextId": "c", "append": append, "artifact": artifact("a", text)})
}

fn task(state: &str, artifacts: &[Value]) -> Value {
    json!({"kind": "task", "id": "t", "contextId": "c", "status": {"state": state}, "artifacts": artifacts})
}

/// Streams "po ng ", has no SubscribeToTask, and answers other calls about its task with `record`.
async fn keeping(record: Value) -> Wire {
    scripted("0.3", move |method, params| match method {
        "message/stream" => {
            event_stream(&[task("working", &[]), chunk("po ", false), chunk("ng ", true), status("completed")])
        }
        "tasks/resubscribe" => json_reply(200, &rpc_error(-32601, "Method not found")),
        "tasks/get" if params["id"] != "t" => json_reply(200, &rpc_error(-32001, "Task not found")),
        _ => json_reply(200, &rpc_result(&record)),
    })
    .await
}

/// Takes nothing but streaming sends. Its answer comes in messages, and again in a task after the end.
async fn only_streaming() -> Wire {
    scripted("0.3", |method, _| {
        if method != "message/stream" {
            return json_reply(400, &json!({"detail": "Invalid A2A request"}));
        }
        let parts = json!([{"kind": "text", "text": "pong"}]);
        let message = json!({"kind": "message", "messageId": "m", "role": "agent", "taskId": "t", "parts": parts});
        event_stream(&[status("working"), message, status("completed"), task("completed", &[artifact("a", "pong")])])
    })
    .await
}

async fn verify(url: &str) -> (Output, Value) {
    let output = run(&mut command(&["verify", url, "--json", "--send", "ping"])).await;
    let report = serde_json::from_str(&output.stdout).expect(&output.stderr);
    (output, report)
}

#[tokio::test]
async fn a_record_may_hold_less_or_more_than_the_stream() {
    for (habit, agent) in [
        ("keeps no artifacts", keeping(task("completed", &[])).await),
        ("keeps one that it never streamed", keeping(task("completed", &[artifact("b", "other")])).await),
        ("joins and trims its chunks", keeping(task("completed", &[artifact("a", "po ng")])).await),
        ("ends the stream of a canceled task as completed", keeping(task("canceled", &[])).await),
        ("only streams", only_streaming().await),
    ] {
        let (output, report) = verify(&agent.url).await;
        assert_eq!((output.code, with_verdict(&report, "contradicted")), (0, vec![]), "{habit}: {report:#}");
        let verified = with_verdict(&report, "verified");
        assert!(verified.contains(&"streaming") && verified.contains(&"lifecycle"), "{habit}: {report:#}");
    }
}

#[tokio::test]
async fn a_task_that_is_left_working_after_an_error_contradicts_nothing() {
    let agent = scripted("0.3", |method, _| match method {
        "message/stream" => {
            let error = format!("data: {}\n\n", rpc_error(-32603, "model key refused"));
            [event_stream(&[task("working", &[])]), error.into()].concat()
        }
        "tasks/resubscribe" => json_reply(200, &rpc_error(-32001, "Task not found")),
        _ => json_reply(200, &rpc_result(&task("working", &[]))),
    })
    .await;
    let output = run(&mut command(&["verify", &agent.url, "--json", "--send", "ping", "--timeout", "1s"])).await;
    let report = serde_json::from_str(&output.stdout).expect(&output.stderr);
    assert_eq!(with_verdict(&report, "contradicted"), [""; 0], "{report:#}");
}

#[tokio::test]
async fn a_loopback_webhook_that_is_refused_or_never_called_is_inconclusive() {
    let refusing = animals::never_calls_its_webhooks(true).intercept(|received| async move {
        let Request::Send(send) = received.request else { return None };
        let refusal = Err::<Response, _>(Error::new(ErrorKind::PushNotSupported, "No private addresses"));
        send.configuration.task_push_notification_config.map(|_| refusal)
    });
    for agent in [refusing, animals::never_calls_its_webhooks(true)] {
        let agent = agent.run().await;
        let (output, report) = verify(agent.url()).await;
        assert_eq!((output.code, &claim(&report, "push")["counts"]["inconclusive"]), (0, &json!(1)), "{report:#}");
        assert!(output.stderr.contains("address is private"), "{}", output.stderr);
    }
}
