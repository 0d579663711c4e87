//! What callers of a running gateway see when its agents misbehave.

use std::sync::atomic::{AtomicUsize, Ordering};

use a2a_gateway::internals::a2a::{Error, ErrorKind, Part, TaskState};
use axum::response::{Html, IntoResponse, Response};
use http::{Method, StatusCode};
use serde_json::json;

use crate::support::*;

/// An echo agent whose first `times` calls get `answer`.
fn answering(name: &str, times: usize, answer: fn() -> Response) -> Agent {
    let calls = AtomicUsize::new(0);
    Agent::echo(name).intercept_http(move |head| {
        (head.method == Method::POST && calls.fetch_add(1, Ordering::Relaxed) < times).then(answer)
    })
}

#[tokio::test]
async fn a_bad_answer_fails_the_task_with_its_cause_and_is_not_sent_again() {
    let cases = [
        (answering("html", 1, || Html("<h1>Sign in</h1>").into_response()), "invalid-response", "HTML"),
        (answering("busy", 1, || StatusCode::SERVICE_UNAVAILABLE.into_response()), "outcome-unknown", "503"),
        (answering("shut", usize::MAX, || StatusCode::UNAUTHORIZED.into_response()), "unreachable", "401"),
        (Agent::new("hung", |job| async move { job.hang().await }), "deadline", "deadline"),
    ];
    for (agent, reason, cause) in cases {
        let agent = agent.run().await;
        let settings = if reason == "deadline" { "deadline = '1s'" } else { "start_timeout = '2s'" };
        let gateway = Setup::new().agent_with(&agent, settings).start().await;
        let task = gateway.client(agent.name()).send("hi").await;
        assert_eq!((task.state(), task.reason().as_str()), (TaskState::Failed, reason), "{task:#?}");
        assert!(task.said().contains(cause) && !task.said().contains("127.0.0.1"), "{}", task.said());
        assert!(agent.messages().len() <= usize::from(reason == "deadline"));
    }
}

#[tokio::test]
async fn a_429_is_waited_out_and_so_is_a_503_from_an_idempotent_agent() {
    let limited =
        answering("limited", 2, || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response()).run().await;
    let busy = answering("busy", 1, || StatusCode::SERVICE_UNAVAILABLE.into_response()).run().await;
    let gateway = Setup::new().agent(&limited).agent_with(&busy, "idempotent = true").start().await;
    for agent in [limited, busy] {
        assert_eq!(gateway.client(agent.name()).send("hi").await.output(), "hi");
        assert_eq!(agent.messages().len(), 1);
    }
}

#[tokio::test]
async fn an_agents_error_reaches_the_caller_without_its_addresses() {
    let agent =
        Agent::new("a", |job| async move { job.error(Error::new(ErrorKind::Internal, "db at 10.1.2.3:5432 is down")) });
    let agent = agent.run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    for dialect in Dialect::ALL {
        let error = gateway.client("a").dialect(dialect).try_send("hi").await.unwrap_err();
        assert_eq!((error.kind, error.message.as_str()), (ErrorKind::Internal, "db at [redacted] is down"));
    }
}

#[tokio::test]
async fn only_listed_headers_are_forwarded_between_any_two_dialects() {
    let mut agents = Vec::new();
    for (index, dialect) in Dialect::ALL.into_iter().enumerate() {
        agents.push(Agent::echo(&format!("a{index}")).dialects(&[dialect]).run().await);
    }
    let settings = "forward_headers = ['X-Request-Id']";
    let gateway = agents.iter().fold(Setup::new(), |setup, agent| setup.agent_with(agent, settings)).start().await;
    for agent in &agents {
        for dialect in Dialect::ALL {
            let id = format!("{dialect:?}");
            let client =
                gateway.client(agent.name()).dialect(dialect).header("x-request-id", &id).header("x-private", "p");
            client.send("hi").await;
            let headers = super::send_headers(agent).pop().unwrap();
            assert_eq!(headers["x-request-id"], id);
            assert!(!headers.contains_key("x-private") && !headers.contains_key("authorization"), "{headers:?}");
        }
    }
}

#[tokio::test]
async fn a_card_that_claims_1_0_for_a_0_3_endpoint_works_and_is_contradicted() {
    let agent = Agent::echo("a").dialects(&[Dialect::V03]).run().await;
    let claimed = json!([{"url": agent.url(), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]);
    agent.edit_card(|card| {
        card.as_object_mut()
            .unwrap()
            .retain(|key, _| !["url", "protocolVersion", "additionalInterfaces"].contains(&key.as_str()));
        card["supportedInterfaces"] = claimed;
    });
    let gateway = Setup::new().agent(&agent).start().await;
    assert_eq!(gateway.client("a").send("hi").await.output(), "hi");
    let contradicted =
        |claim: &serde_json::Value| claim["claim"] == "interface:JSONRPC@1.0" && claim["verdict"] == "contradicted";
    gateway.admin_until("/admin/agents/a", |agent| agent["claims"].as_array().unwrap().iter().any(contradicted)).await;
}

#[tokio::test]
async fn an_event_of_several_mebibytes_reaches_the_caller() {
    let large = "x".repeat(5 << 20);
    let text = large.clone();
    let agent = Agent::new("a", move |job| {
        job.complete(Part::text(&text));
        async {}
    });
    let agent = agent.run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    assert!(gateway.client("a").stream("hi").await.finish().await.output() == large);
}
