//! Verdicts in a running gateway: how they come about, where they are kept, and what follows from them.

mod command;
mod consequences;
mod contracts;
mod dialects;
mod frameworks;
mod replicas;
mod unreadable;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use a2a_gateway::internals::a2a::{Error, ErrorKind, Operation, Part, TaskState};
use axum::response::IntoResponse;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::*;
use crate::upstream::wire::{self, Wire, json_reply, reply, rpc_error};
use crate::zoo::animals::{self, NAME, SUM_SCHEMA, SUMS, TOKEN, sum};
use crate::zoo::with_verdict;

/// Something that a test turns on and off while an agent runs.
#[derive(Clone, Default)]
struct Switch(Arc<AtomicBool>);

impl Switch {
    fn set(&self, on: bool) {
        self.0.store(on, Relaxed);
    }

    fn is_on(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// An agent with the one skill `add`. It breaks its schema while `broken`, and on a message that says "trap".
fn adder(name: &str, broken: &Switch) -> Agent {
    let broken = broken.clone();
    let agent = Agent::new(name, move |job| {
        let wrong = broken.is_on() || job.text() == "trap";
        job.complete(Part::data(&if wrong { json!({"sum": "LEAK"}) } else { json!({"sum": sum(&job)}) }));
        async {}
    });
    agent.card(|card| card["skills"][0]["id"] = "add".into())
}

/// Adds `agent`, with the contract for `add`.
fn contracted(setup: Setup, agent: &Running, lines: &str) -> Setup {
    let contract = format!("[agents.{}.skills.add]\n{SUMS}", agent.name());
    setup.file("sum.json", SUM_SCHEMA).agent_with(agent, lines).toml(&contract)
}

/// An agent that answers each JSON-RPC call with the bytes that `answer` gives. Its card says `version`, and offers streams.
async fn scripted(version: &'static str, answer: impl Fn(&str, &Value) -> Vec<u8> + Send + Sync + 'static) -> Wire {
    Wire::answering(move |request| {
        if request.method == "POST" {
            let call = request.json();
            return answer(call["method"].as_str().unwrap(), &call["params"]);
        }
        let url = format!("http://{}/", request.header("host"));
        let card = json!({
            "name": "scripted", "skills": [], "capabilities": {"streaming": true},
            "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}],
            "defaultInputModes": ["text"], "defaultOutputModes": ["text"],
        });
        json_reply(200, &card)
    })
    .await
}

fn rpc_result(result: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "result": result})
}

fn event_stream(results: &[Value]) -> Vec<u8> {
    let events: String = results.iter().map(|result| format!("data: {}\n\n", rpc_result(result))).collect();
    format!("{}{events}", wire::EVENT_STREAM).into()
}

fn claim<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["claims"].as_array().into_iter().flatten().find(|claim| claim["claim"] == name).unwrap_or(&Value::Null)
}

async fn report(gateway: &Gateway, agent: &str) -> Value {
    gateway.admin_get(&format!("/admin/agents/{agent}")).await
}

/// Waits until a claim passes `test`, and gives the claim.
async fn claim_until(gateway: &Gateway, agent: &str, name: &str, test: impl Fn(&Value) -> bool) -> Value {
    let report = gateway.admin_until(&format!("/admin/agents/{agent}"), |report| test(claim(report, name))).await;
    claim(&report, name).clone()
}

async fn verdict_becomes(gateway: &Gateway, agent: &str, name: &str, verdict: &str) -> Value {
    claim_until(gateway, agent, name, |claim| claim["verdict"] == verdict).await
}

async fn act(gateway: &Gateway, agent: &str, action: &str) -> Value {
    let reply = gateway.admin(Method::POST, &format!("/admin/agents/{agent}/{action}")).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.json
}

#[tokio::test]
async fn live_traffic_verifies_the_protocol_but_no_skill_without_a_contract() {
    let agent = Agent::echo("echo").run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    assert_eq!(with_verdict(&report(&gateway, "echo").await, "verified"), [""; 0]);

    let task = gateway.client("echo").send("private words").await;
    verdict_becomes(&gateway, "echo", "interface:JSONRPC@1.0", "verified").await;
    let skill = claim_until(&gateway, "echo", "skill:echo", |claim| claim["counts"]["passed"] == 1).await;
    assert_eq!(skill["evidence"][0]["task"], task.id.as_str());
    let report = report(&gateway, "echo").await;
    let verified = ["interface:JSONRPC@1.0", "streaming", "input-modes", "output-modes", "lifecycle"];
    assert_eq!(with_verdict(&report, "verified"), verified);
    assert!(!report.to_string().contains("private words"));
}

#[tokio::test]
async fn a_false_claim_to_stream_is_routed_around_until_it_comes_true() {
    let streams = Switch::default();
    let can = streams.clone();
    let agent = Agent::echo("echo").intercept(move |received| {
        let refused = received.request.operation().streams() && !can.is_on();
        async move { refused.then(|| Err(Error::new(ErrorKind::UnsupportedOperation, "No streams"))) }
    });
    let agent = agent.run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    for _ in 0..3 {
        assert_eq!(gateway.client("echo").stream("hello").await.finish().await.output(), "hello");
        verdict_becomes(&gateway, "echo", "streaming", "contradicted").await;
    }
    assert_eq!((agent.count(Operation::SendStreaming), agent.tasks().len()), (1, 3));

    streams.set(true);
    assert_eq!(claim(&act(&gateway, "echo", "verify").await, "streaming")["verdict"], "contradicted");
    gateway.client("echo").send("hello").await;
    verdict_becomes(&gateway, "echo", "streaming", "verified").await;
}

#[tokio::test]
async fn a_refused_subscription_contradicts_streaming_only_until_a_send_streams() {
    let agent = Agent::holding("a").refuse(Operation::Subscribe, ErrorKind::MethodNotFound);
    let agent = agent.refuse(Operation::GetTask, ErrorKind::TaskNotFound).run().await;
    let gateway = Setup::new().agent_with(&agent, "probe_every = '24h'").start().await;
    verdict_becomes(&gateway, "a", "streaming", "contradicted").await;

    let task = gateway.client("a").start("hello").await;
    verdict_becomes(&gateway, "a", "streaming", "verified").await;
    agent.release();
    assert_eq!(gateway.client("a").wait_for(&task.id, TaskState::Completed).await.output(), "hello");

    let gateway = gateway.stop().await.start().await;
    let streaming = claim(&act(&gateway, "a", "verify").await, "streaming").clone();
    assert_eq!((&streaming["verdict"], &streaming["counts"]["passed"]), (&json!("verified"), &json!(1)));
}

#[tokio::test]
async fn a_false_version_is_caught_in_live_traffic_and_the_task_still_completes() {
    let agent = animals::speaks_only_the_old_version(true).run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    assert_eq!(gateway.client(NAME).send("hello").await.output(), "hello");
    verdict_becomes(&gateway, NAME, "interface:JSONRPC@1.0", "contradicted").await;
    assert_eq!(with_verdict(&report(&gateway, NAME).await, "contradicted").len(), 1);
}

#[tokio::test]
async fn scheduled_probes_start_no_work_and_drop_credentials_only_if_asked() {
    let agent = animals::lets_anyone_in(true).card(|card| card["skills"][0]["examples"] = json!(["Buy a ton"]));
    let agent = agent.run().await;
    let lines = format!("probe_every = '1s'\nauth.bearer = '{TOKEN}'");
    let mut gateway = Setup::new().agent_with(&agent, &lines).start().await;
    claim_until(&gateway, NAME, "streaming", |claim| claim["counts"]["passed"].as_u64() >= Some(2)).await;
    assert!(agent.received().iter().all(|call| call.headers.contains_key("authorization")));
    assert_eq!(claim(&report(&gateway, NAME).await, "security")["verdict"], "untested");

    gateway.reload(|setup| setup.toml(&format!("agents.{NAME}.probe_security = true"))).await;
    verdict_becomes(&gateway, NAME, "security", "contradicted").await;
    let reads = [Operation::GetTask, Operation::Subscribe];
    assert!(agent.received().iter().all(|call| reads.contains(&call.request.operation())));
}

#[tokio::test]
async fn a_changed_card_is_probed_again_and_only_what_changed_is_reset() {
    let agent = animals::sends_prose_for_json(true).run().await;
    let lines = "probe_every = '24h'\nrefresh = '1s'\ncard_changes = 'accept'";
    let gateway = Setup::new().agent_with(&agent, lines).start().await;
    verdict_becomes(&gateway, NAME, "streaming", "verified").await;
    gateway.client(NAME).send("hello").await;
    verdict_becomes(&gateway, NAME, "output-modes", "contradicted").await;

    agent.edit_card(|card| {
        card["defaultOutputModes"] = json!(["text/plain"]);
        card["capabilities"]["pushNotifications"] = true.into();
    });
    verdict_becomes(&gateway, NAME, "push", "contradicted").await;
    let report = report(&gateway, NAME).await;
    assert_eq!(claim(&report, "output-modes")["evidence"], json!([]));
    assert_eq!(claim(&report, "lifecycle")["verdict"], "verified");
}

#[tokio::test]
async fn outages_rate_limits_and_timeouts_are_no_lies() {
    let statuses = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE, StatusCode::NOT_FOUND];
    let mut agents = Vec::new();
    for status in statuses {
        let agent = adder(&format!("status-{}", status.as_u16()), &Switch::default());
        agents.push(
            agent.intercept_http(move |call| (!call.uri.path().contains("well-known")).then(|| status.into_response())),
        );
    }
    agents.push(adder("crashing", &Switch::default()).refuse(Operation::SendStreaming, ErrorKind::Internal));
    agents.push(Agent::holding("slow").card(|card| card["skills"][0]["id"] = "add".into()));
    let agents = futures_util::future::join_all(agents.into_iter().map(Run::run)).await;
    let gateway =
        agents.iter().fold(Setup::new(), |setup, agent| contracted(setup, agent, "deadline = '3s'")).start().await;

    for agent in &agents {
        let report = act(&gateway, agent.name(), "verify").await;
        assert_eq!(with_verdict(&report, "contradicted"), [""; 0], "{report:#}");
        assert_eq!(claim(&report, "skill:add")["verdict"], "untested");
        assert!(report.to_string().contains(r#""outcome":"inconclusive""#), "{report:#}");
    }
    assert!(agents[4].tasks().iter().all(|task| task.state() == TaskState::Canceled), "a probe was left running");
}

#[tokio::test]
async fn an_agent_that_was_down_at_first_is_probed_when_it_is_back() {
    let agent = animals::does_not_stream(true).run().await;
    agent.stop().await.unwrap();
    let setup = Setup::new().file("card.json", agent.card().to_string());
    let gateway = setup.toml("agents.late.card = 'card.json'").start().await;
    claim_until(&gateway, "late", "interface:JSONRPC@1.0", |claim| claim["counts"]["inconclusive"].as_u64() > Some(0))
        .await;
    agent.restart().await.unwrap();
    verdict_becomes(&gateway, "late", "streaming", "contradicted").await;
}

#[tokio::test]
async fn verdicts_quarantine_and_the_schedule_survive_a_crash() {
    let broken = Switch::default();
    broken.set(true);
    let agent = adder("adder", &broken).run().await;
    let gateway = contracted(Setup::new(), &agent, "probe_every = '24h'").spawn().await;
    verdict_becomes(&gateway, "adder", "skill:add", "contradicted").await;
    let before = act(&gateway, "adder", "quarantine").await;

    let gateway = gateway.kill().await.spawn().await;
    let after = report(&gateway, "adder").await;
    assert_eq!((&after["standing"], claim(&after, "skill:add")), (&json!("quarantined"), claim(&before, "skill:add")));
    assert_eq!(gateway.card("adder").await.json["skills"], json!([]));
    assert_eq!(agent.messages().len(), 6);
}

#[tokio::test]
async fn a_skill_is_probed_even_if_unknown_tasks_make_its_agent_crash() {
    let agent = adder("adder", &Switch::default()).dialects(&[Dialect::Rest]).intercept_http(|call| {
        call.uri.path().starts_with("/tasks").then(|| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    });
    let agent = agent.run().await;
    let gateway = contracted(Setup::new(), &agent, "").start().await;
    assert_eq!(claim(&act(&gateway, "adder", "verify").await, "skill:add")["verdict"], "verified");
}
