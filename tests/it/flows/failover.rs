//! Failover never has work done twice by accident.

use axum::response::IntoResponse;
use http::{Method, StatusCode};
use serde_json::json;

use super::*;

/// An agent whose every call gets this HTTP status, and no A2A.
async fn answers_with(name: &str, status: StatusCode) -> Running {
    let respond = move |request: &http::request::Parts| {
        (request.method == Method::POST).then(|| (status, "<html>").into_response())
    };
    Agent::echo(name).intercept_http(respond).run().await
}

fn failover(flow: &str, first: &str) -> String {
    let branches = format!("[{{ agent = '{first}' }}, {{ agent = 'spare' }}]");
    format!("flows.{flow}.stages = [{{ branches = {branches}, max_parallel = 1, reduce.kind = 'first' }}]\n")
}

#[tokio::test]
async fn failover_stops_at_a_branch_that_may_have_done_the_work() {
    let (unsure, garbled) =
        (answers_with("unsure", StatusCode::GATEWAY_TIMEOUT).await, answers_with("garbled", StatusCode::OK).await);
    let (silent, spare) = (Agent::holding("silent").run().await, Agent::echo("spare").run().await);
    let firsts = ["unsure", "garbled", "inner"];
    let flows =
        firsts.map(|first| failover(&format!("via-{first}"), first)).concat() + &failover("via-silent", "silent");
    let inner = "flows.inner.stages = [{ branches = [{ agent = 'unsure' }] }]";
    let gateway = with(&[&unsure, &garbled, &silent, &spare], &flows).toml(inner);
    let gateway = gateway.toml("agents.unsure.start_timeout = '1s'").start().await;

    let mut tasks = Vec::new();
    for first in firsts {
        tasks.push(gateway.client(&format!("via-{first}")).send("pay").await);
    }
    let stage = json!({ "branches": [{ "agent": "unsure", "text": "pay" }, { "agent": "spare", "text": "pay" }],
        "max_parallel": 1, "reduce": { "kind": "first" } });
    tasks.push(gateway.client("gateway").send(json!({ "fanOut": stage })).await);
    for far in ["unsure", "inner"] {
        let front = behind(&gateway, far).agent(&spare).toml(&failover("f", "far")).start().await;
        tasks.push(front.client("f").send("pay").await);
    }
    let lost = gateway.client("via-silent").start("pay").await;
    gateway.admin_until("/admin/tasks?agent=silent", |page| page["tasks"][0]["state"] == "working").await;
    silent.forget();
    silent.break_streams();
    tasks.push(gateway.client("via-silent").wait_for(&lost.id, TaskState::Failed).await);

    for task in tasks {
        assert_eq!(task.reason(), "outcome-unknown", "{task:#?}");
        assert_eq!(column(&task, "state"), ["failed", "skipped"]);
    }
    assert!(spare.messages().is_empty());
}

#[tokio::test]
async fn failover_moves_on_from_an_agent_that_never_got_the_message() {
    let (locked, spare) = (answers_with("locked", StatusCode::UNAUTHORIZED).await, Agent::echo("spare").run().await);
    let task = with(&[&locked, &spare], &failover("f", "locked")).start().await.client("f").send("pay").await;
    assert_eq!(value(&task), "pay");
    assert_eq!(task.data("result")["leftOut"], json!([{ "agent": "locked", "reason": "unreachable" }]));
}

#[tokio::test]
async fn failover_stops_at_a_branch_that_completed_with_nothing_to_say() {
    let mute = Agent::new("mute", |job| async move { job.emit(job.status_event(TaskState::Completed, Vec::new())) });
    let (mute, spare) = (mute.run().await, Agent::echo("spare").run().await);
    let races = "flows.mixed.stages = [{ branches = [{ agent = 'mute', repeat = 2 }, { agent = 'spare' }], max_parallel = 2, reduce.kind = 'first' }]
        flows.empty.stages = [{ branches = [{ agent = 'mute', repeat = 2 }], reduce.kind = 'first' }]";
    let gateway = with(&[&mute, &spare], &failover("f", "mute")).toml(races).start().await;
    assert_eq!(value(&gateway.client("f").send("pay").await), json!(null));
    assert!(spare.messages().is_empty());

    assert_eq!(value(&gateway.client("mixed").send("quote").await), "quote");
    assert_eq!(value(&gateway.client("empty").send("quote").await), json!(null));
}
