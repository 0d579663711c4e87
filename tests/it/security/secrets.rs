//! Secrets stay where they were put, and refusals leave a trace.

use std::fs;

use a2a_gateway::internals::a2a::{
    Authentication, Hidden, Json, Operation, PushConfig, Request, SendRequest, TaskState,
};
use http::Method;

use super::{log, logged};
use crate::support::*;

#[tokio::test]
async fn no_secret_reaches_logs_errors_admin_replies_or_the_store() {
    const HIDDEN: [&str; 8] = [
        "agent-s3cret",
        "stale-s3cret",
        "wrong-s3cret",
        "hook-s3cret",
        "auth-s3cret",
        "read-s3cret",
        API_KEY,
        ADMIN_TOKEN,
    ];
    let echo = Agent::echo("echo").bearer("agent-s3cret").run().await;
    let locked = Agent::echo("locked").bearer("another").run().await;
    let (sender, mut deliveries) = tokio::sync::mpsc::unbounded_channel();
    let hook = Agent::echo("hook")
        .intercept_http(move |head| sender.send(head.headers.clone()).ok().map(|()| Default::default()));
    let hook = hook.run().await;
    let mut gateway = Setup::new()
        .sqlite()
        .agent_with(&echo, "auth.bearer = '${AGENT_TOKEN}'")
        .agent_with(&locked, "auth.bearer = 'stale-s3cret'\nstart_timeout = '200ms'")
        .env("AGENT_TOKEN", "agent-s3cret")
        .toml("telemetry.level = 'trace'\negress.allow = ['127.0.0.1']\nadmin.read_token = 'read-s3cret'")
        .spawn()
        .await;

    let mut send = SendRequest::from("a private payload".into_message());
    send.configuration.task_push_notification_config = Some(Box::new(PushConfig {
        url: hook.url().into(),
        token: Hidden("hook-s3cret".into()),
        authentication: Some(Authentication {
            scheme: "Bearer".into(),
            credentials: Hidden("auth-s3cret".into()),
            ..Default::default()
        }),
        ..Default::default()
    }));
    gateway.client("echo").call(Request::Send(send)).await.unwrap();
    assert_eq!(within("the webhook", deliveries.recv()).await.unwrap()["authorization"], "Bearer auth-s3cret");
    let mut shown = String::new();
    for dialect in Dialect::ALL {
        shown += &format!("{:?}", gateway.client("locked").dialect(dialect).try_send("a private payload").await);
        shown += &format!("{:?}", gateway.client("echo").dialect(dialect).bearer("wrong-s3cret").try_send("hi").await);
    }
    let tasks = gateway.admin_get("/admin/tasks").await;
    let details =
        tasks["tasks"].as_array().unwrap().iter().map(|task| format!("/admin/tasks/{}", task["id"].as_str().unwrap()));
    let pages =
        ["/admin/tasks", "/admin/agents", "/admin/agents/locked", "/admin/callers", "/metrics"].map(String::from);
    for path in details.flat_map(|path| [format!("{path}?payloads=true"), path]).chain(pages) {
        let reply = gateway.admin(Method::GET, &path).await;
        assert_eq!(reply.status, 200, "{path}");
        shown += &reply.text;
    }
    shown += &gateway.card("echo").await.text;
    let sent = format!("{:?}", echo.received().iter().map(|call| &call.request).collect::<Vec<_>>());
    assert!(
        echo.received()
            .iter()
            .flat_map(|call| call.headers.values())
            .all(|value| !value.to_str().unwrap().contains(API_KEY))
    );
    assert!(
        !sent.contains(hook.url()) && echo.count(Operation::CreatePushConfig) == 0,
        "webhooks stay with the gateway"
    );

    gateway.process().signal("TERM");
    gateway.process().wait().await;
    let printed = gateway.process().printed();
    let files = fs::read_dir(gateway.setup.dir()).unwrap().map(|entry| entry.unwrap().path());
    let stored: Vec<u8> = files
        .filter(|path| path.to_string_lossy().contains("gateway.db"))
        .flat_map(|path| fs::read(path).unwrap())
        .collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("a private payload") && !printed.contains("a private payload"));
    for secret in HIDDEN {
        assert_eq!([&shown, &printed, &*stored].map(|text| text.contains(secret)), [false; 3], "{secret}");
    }
}

#[tokio::test]
async fn callers_never_learn_an_agents_address() {
    let down = Agent::echo("down").run().await;
    let blabbing = Agent::new("blabbing", |job| async move {
        let host = job.headers().get("host").map_or("", |host| host.to_str().unwrap());
        job.error(a2a_gateway::internals::a2a::Error::invalid(format!("No handler at http://{host}/rpc")));
    });
    let blabbing = blabbing.dialects(&[Dialect::JsonRpc]).run().await;
    let gateway = Setup::new().agent_with(&down, "start_timeout = '100ms'").agent(&blabbing).start().await;
    down.stop().await.unwrap();

    let task = gateway.client("down").send("hi").await;
    assert_eq!((task.state(), task.reason().as_str()), (TaskState::Failed, "unreachable"));
    assert!(!Json::of(&task).get().contains("127.0.0.1"), "{task:?}");
    let error = gateway.client("blabbing").try_send("hi").await.unwrap_err();
    assert!(error.message.contains("No handler") && !error.message.contains("127.0.0.1"), "{error:?}");
}

#[tokio::test]
async fn denials_and_admin_actions_are_audited() {
    let echo = Agent::echo("echo").run().await;
    let setup = Setup::new().agent(&echo).toml("callers.acme = { api_key = 'acme', rate = '1/h' }");
    let mut gateway = setup.spawn().await;
    for key in ["unknown", "acme", "acme"] {
        gateway.client("echo").bearer(key).try_send("hi").await.unwrap_err();
    }
    gateway.admin(Method::POST, "/admin/callers/acme/suspend").await;
    gateway.client("echo").bearer("acme").try_send("hi").await.unwrap_err();
    fetch(http().get(gateway.admin_url("/admin/tasks")).bearer_auth(API_KEY)).await;

    for words in [
        &["denied", "127.0.0.1:", "not known"][..],
        &["denied", "acme", "echo", "no grant"],
        &["denied", "acme", "rate"],
        &["/admin/callers/acme/suspend"],
        &["denied", "acme", "suspended"],
        &["denied", "/admin/tasks"],
    ] {
        assert_eq!(logged(&mut gateway, words).await["target"], "audit");
    }
}

#[tokio::test]
async fn a_flood_of_denials_does_not_hide_those_of_a_known_caller() {
    let mut gateway = Setup::new().toml("callers.acme.api_key = 'acme'").spawn().await;
    let stranger = gateway.client("any").bearer("unknown");
    let mut denials = 0;
    eventually("lines to be left out", async || {
        denials += futures_util::future::join_all((0..100).map(|_| stranger.try_get("any"))).await.len();
        gateway.process().printed().contains("omitted").then_some(())
    })
    .await;
    gateway.client("any").bearer("acme").try_get("any").await.unwrap_err();
    logged(&mut gateway, &["denied", "acme"]).await;
    assert!(log(&mut gateway).iter().filter(|line| line["target"] == "audit").count() <= denials);
}
