//! Push notifications, from a caller's config to its webhook.

mod repeats;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use a2a_gateway::internals::a2a::{
    Authentication, Error, ErrorKind, Event, Hidden, ListPushConfigs, Part, PushConfig, PushConfigId, Request,
    Response, SendRequest, Task, TaskState,
};
use serde_json::Value;

use crate::support::*;
use crate::upstream::wire::{Seen, Wire, reply};

const ALLOW: &str = "egress.allow = ['127.0.0.1/32']";
const TOKEN: &str = "webhook-token-4f9a1c";
const CREDENTIALS: &str = "webhook-credentials-7be2";

fn webhook(url: &str) -> PushConfig {
    let authentication =
        Authentication { scheme: "Bearer".into(), credentials: Hidden(CREDENTIALS.into()), ..Default::default() };
    PushConfig {
        url: url.into(),
        token: Hidden(TOKEN.into()),
        authentication: Some(authentication),
        ..Default::default()
    }
}

async fn start_with(client: &Client, webhook: PushConfig) -> Result<Task, Error> {
    let mut send = SendRequest::from("hi".into_message());
    send.configuration.return_immediately = true;
    send.configuration.task_push_notification_config = Some(Box::new(webhook));
    match client.call(Request::Send(send)).await? {
        Response::Event(Event::Task(task)) => Ok(task),
        other => panic!("expected a task, got {other:?}"),
    }
}

fn counting() -> Agent {
    Agent::new(
        "a",
        |job| async move { (0..5).for_each(|n| job.chunk("count", Part::text(n.to_string()), n > 0, n == 4)) },
    )
}

async fn sink() -> Wire {
    Wire::always(reply(204, &[], "")).await
}

/// Waits until `sink` has been told of the task's completion, and gives all that it was sent.
async fn deliveries(sink: &Wire) -> Vec<Seen> {
    let completed = |request: &Seen| request.text().to_lowercase().contains("completed\"");
    eventually("the last notification", async || Some(sink.seen()).filter(|seen| seen.iter().any(completed))).await
}

/// The text of the artifact chunks in 1.0 notifications, run together.
fn chunks(requests: &[Seen]) -> String {
    let text =
        |request: &Seen| Some(request.json()["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str()?.to_owned());
    requests.iter().filter_map(text).collect()
}

#[tokio::test]
async fn events_arrive_in_order_with_the_callers_credentials_on_every_binding() {
    let agent = counting().run().await;
    let gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    for dialect in [Dialect::JsonRpc, Dialect::Rest, Dialect::Grpc] {
        let sink = sink().await;
        let task = start_with(&gateway.client("a").dialect(dialect), webhook(&format!("{}/hook?x=1", sink.url)))
            .await
            .unwrap();
        let seen = deliveries(&sink).await;
        assert_eq!(chunks(&seen), "01234");
        assert_eq!(seen.last().unwrap().json()["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED");
        for request in seen {
            assert_eq!(serde_json::from_slice::<Event>(&request.body).unwrap().ids().0, &task.id);
            assert_eq!((request.method.as_str(), request.target.as_str()), ("POST", "/hook?x=1"));
            assert_eq!(request.header("content-type"), "application/a2a+json");
            assert_eq!(request.header("x-a2a-notification-token"), TOKEN);
            assert_eq!(request.header("authorization"), format!("Bearer {CREDENTIALS}"));
        }
    }
    assert!(
        !serde_json::to_string(&agent.received().iter().map(|call| &call.request).collect::<Vec<_>>())
            .unwrap()
            .contains("/hook")
    );
}

#[tokio::test]
async fn a_0_3_caller_gets_whole_tasks_even_from_an_agent_that_only_polls() {
    let (agent, sink) = (counting().poll_only().run().await, sink().await);
    let gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    let task = start_with(&gateway.client("a").dialect(Dialect::V03), webhook(&sink.url)).await.unwrap();
    let last = deliveries(&sink).await.pop().unwrap();
    let body = last.json();
    assert_eq!([&body["kind"], &body["id"], &body["status"]["state"]], ["task", &task.id, "completed"]);
    assert_eq!(body["artifacts"][0]["parts"][4], serde_json::json!({"kind": "text", "text": "4"}));
    assert_eq!((last.header("content-type"), last.header("x-a2a-notification-token")), ("application/json", TOKEN));
}

#[tokio::test]
async fn a_failed_delivery_is_repeated_before_later_ones_and_shows_in_the_timeline() {
    let (agent, elsewhere) = (counting().run().await, sink().await);
    let location = format!("location: {}", elsewhere.url);
    let flaky = Wire::answering(move |request| match request.index {
        0 => reply(500, &[], ""),
        1 => reply(307, &[&location], ""),
        _ => reply(200, &[], "ok"),
    })
    .await;
    let gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    let task = start_with(&gateway.client("a"), webhook(&flaky.url)).await.unwrap();
    let seen = deliveries(&flaky).await;
    assert_eq!([&seen[1].body, &seen[2].body], [&seen[0].body; 2]);
    assert_eq!((chunks(&seen[2..]).as_str(), elsewhere.seen().len()), ("01234", 0));

    let shown = |task: &Value| task["events"].to_string();
    let timeline =
        gateway.admin_until(&format!("/admin/tasks/{}", task.id), |task| shown(task).contains("HTTP 307")).await;
    assert!(
        shown(&timeline).contains("the webhook answered HTTP 500") && !timeline.to_string().contains(TOKEN),
        "{timeline:#}"
    );
}

#[tokio::test]
async fn a_silent_webhook_delays_neither_the_task_nor_another_webhook() {
    let (agent, sink) = (Agent::holding("a").run().await, sink().await);
    let silent = Wire::start(|_, socket| async move { (socket, std::future::pending::<()>().await) }).await;
    let gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    let client = gateway.client("a");
    let task = start_with(&client, webhook(&silent.url)).await.unwrap();
    client
        .call(Request::CreatePushConfig(PushConfig { task_id: task.id.clone(), ..webhook(&sink.url) }))
        .await
        .unwrap();
    agent.release();
    assert_eq!(chunks(&deliveries(&sink).await), "hi");
    assert_eq!(client.get(&task.id).await.state(), TaskState::Completed);
    assert_eq!(chunks(&silent.seen()), "");
}

#[tokio::test]
async fn what_is_owed_survives_a_crash_and_its_credentials_are_not_readable_at_rest() {
    let (agent, open) = (counting().run().await, Arc::new(AtomicBool::new(false)));
    let accepted = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let sink = Wire::answering({
        let (open, accepted) = (open.clone(), accepted.clone());
        move |request| {
            let open = open.load(Ordering::Relaxed);
            accepted.lock().extend(open.then(|| request.clone()));
            reply(if open { 200 } else { 503 }, &[], "")
        }
    })
    .await;
    let mut gateway = Setup::new().sqlite().agent(&agent).toml(ALLOW).toml("telemetry.level = 'debug'").spawn().await;
    let task = start_with(&gateway.client("a"), webhook(&format!("{}/secret-path", sink.url))).await.unwrap();
    gateway.client("a").wait_for(&task.id, TaskState::Completed).await;
    gateway.process().line_with("webhook failed").await;
    let mut at_rest = gateway.process().printed();
    let setup = gateway.kill().await;
    for file in std::fs::read_dir(setup.dir()).unwrap() {
        at_rest += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap());
    }
    // The id of the artifact, after its length.
    assert!(at_rest.contains("\u{5}count"), "the task itself is readable, so this looks in the right place");
    assert!([TOKEN, CREDENTIALS, "secret-path"].iter().all(|secret| !at_rest.contains(secret)));

    open.store(true, Ordering::Relaxed);
    let _restarted = setup.spawn().await;
    let last = deliveries(&sink).await.pop().unwrap();
    assert_eq!((chunks(&accepted.lock()).as_str(), last.header("x-a2a-notification-token")), ("01234", TOKEN));
    assert_eq!(agent.messages().len(), 1);
}

#[tokio::test]
async fn configs_are_kept_in_every_dialect_and_a_deleted_one_gets_nothing_more() {
    let agent = Agent::holding("a").run().await;
    let gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    for dialect in Dialect::ALL {
        agent.hold();
        let (client, kept, deleted) = (gateway.client("a").dialect(dialect), sink().await, sink().await);
        let task_id = client.start("hi").await.id;
        let config =
            |id: &str, sink: &Wire| PushConfig { id: id.into(), task_id: task_id.clone(), ..webhook(&sink.url) };
        for config in [config("kept", &kept), config("deleted", &deleted)] {
            assert_eq!(client.call(Request::CreatePushConfig(config.clone())).await, Ok(Response::PushConfig(config)));
        }
        let name = PushConfigId { id: "deleted".into(), task_id: task_id.clone(), ..Default::default() };
        assert_eq!(
            client.call(Request::GetPushConfig(name.clone())).await,
            Ok(Response::PushConfig(config("deleted", &deleted)))
        );
        assert_eq!(client.call(Request::DeletePushConfig(name)).await, Ok(Response::Empty));
        let listed = client
            .call(Request::ListPushConfigs(ListPushConfigs { task_id: task_id.clone(), ..Default::default() }))
            .await;
        assert!(matches!(listed, Ok(Response::PushConfigs(page)) if page.configs == [config("kept", &kept)]));
        agent.release();
        deliveries(&kept).await;
        assert!(deleted.seen().iter().all(|request| !request.text().contains("artifact")));
    }
}

#[tokio::test]
async fn a_webhook_that_cannot_be_served_is_refused_before_any_work() {
    let (agent, sink) = (counting().run().await, sink().await);
    let gateway = Setup::new().agent(&agent).start().await;
    let port = sink.addr.port();
    let cases = [
        // The agent's host is named in the config, which does nothing for a webhook.
        (webhook(&sink.url), "not public"),
        (webhook(&format!("https://localhost:{port}")), "not public"),
        (webhook(&format!("https://[::ffff:127.0.0.1]:{port}")), "not public"),
        (webhook(&format!("ftp://127.0.0.1:{port}")), "not an http or https URL"),
        (webhook(&format!("https://user:pass@127.0.0.1:{port}")), "holds credentials"),
        (
            PushConfig { token: Hidden("a\r\nx-more: b".into()), ..webhook(&sink.url) },
            "token cannot go in an HTTP header",
        ),
    ];
    for (webhook, cause) in cases {
        let error = start_with(&gateway.client("a"), webhook).await.unwrap_err();
        assert!(error.kind == ErrorKind::InvalidParams && error.message.contains(cause), "{error:?}");
    }
    assert_eq!((agent.messages().len(), sink.seen().len()), (0, 0));
}

#[tokio::test]
async fn the_guard_is_asked_again_at_delivery() {
    let (agent, sink) = (Agent::holding("a").run().await, sink().await);
    let mut gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    let task = start_with(&gateway.client("a"), webhook(&sink.url)).await.unwrap();
    gateway.reload(|setup| setup.without("egress.allow")).await;
    agent.release();
    gateway.admin_until(&format!("/admin/tasks/{}", task.id), |task| task.to_string().contains("egress guard")).await;
    assert_eq!(chunks(&sink.seen()), "");
}
