//! The built-in agent.

use a2a_gateway::internals::a2a::ErrorKind;
use serde_json::json;

use super::*;

const KEY: &str = "partner-key-0123456789abcdef01234";

/// A partner that is granted `judge-*`, of which one is internal, and the flow `panel`.
async fn court() -> (Gateway, Client, [Running; 3]) {
    let judge = Agent::echo("judge-a").card(|card| {
        card["skills"] =
            json!([{ "id": "refund", "name": "Refund", "description": "Rules on claims.", "tags": ["Refunds"] }]);
    });
    let agents = [judge.run().await, Agent::echo("judge-b").run().await, Agent::echo("vault").run().await];
    let config = format!(
        "callers.partner = {{ api_key = '{KEY}', agents = ['judge-*', 'panel'] }}
         agents.judge-b.internal = true
         flows.panel = {{ tags = ['votes'], stages = [{{ branches = [{{ agent = 'vault' }}] }}] }}"
    );
    let gateway = with(&agents.each_ref(), &config).start().await;
    let partner = gateway.client("gateway").bearer(KEY);
    (gateway, partner, agents)
}

#[tokio::test]
async fn discover_shows_what_the_caller_may_call() {
    let (gateway, partner, agents) = court().await;
    let found = async |query: Value| partner.send(json!({ "discover": query })).await.data("result")["agents"].take();
    for (query, names) in [
        (json!({}), &["judge-a", "panel"][..]),
        (json!({ "tag": "refunds" }), &["judge-a"]),
        (json!({ "tag": "votes" }), &["panel"]),
        (json!({ "text": "CLAIMS rules" }), &["judge-a"]),
        (json!({ "skill": "vault" }), &[]),
    ] {
        assert_eq!(Vec::from_iter(found(query).await.as_array().unwrap().iter().map(|agent| &agent["name"])), names);
    }
    let judge = found(json!({ "skill": "refund" })).await[0].take();
    assert_eq!(judge["url"], gateway.url("/agents/judge-a"));
    assert_eq!((&judge["skills"][0]["id"], &judge["skills"][0]["verdict"]), (&json!("refund"), &json!("untested")));
    assert!(!judge.to_string().contains(agents[0].url()));
}

#[tokio::test]
async fn fan_out_runs_a_stage_on_the_other_parts() {
    let (_gateway, partner, _agents) = court().await;
    let branches = json!([{ "agent": "judge-a", "repeat": 2 }, { "skill": "refund", "text": "{{ 7 * 7 }}" }, { "agent": "panel" }]);
    let parts = vec![Part::text("claim"), Part::data(&json!({ "fanOut": { "branches": branches } }))];
    for dialect in Dialect::ALL {
        let task = partner.clone().dialect(dialect).send(parts.clone()).await;
        assert_eq!(value(&task), json!(["claim", "claim", "{{ 7 * 7 }}", ["claim"]]));
    }
}

#[tokio::test]
async fn fan_out_reaches_nothing_beyond_the_callers_grants() {
    let (_gateway, partner, [judge, internal, vault]) = court().await;
    let ask = |branch: Value| {
        vec![Part::text("hi"), Part::data(&json!({ "fanOut": { "branches": [{ "agent": "judge-a" }, branch] } }))]
    };
    for agent in ["vault", "judge-b", "nobody", "gateway"] {
        let error = partner.try_send(ask(json!({ "agent": agent }))).await.unwrap_err();
        assert_eq!(error.message, format!("fanOut: there is no agent named `{agent}` that the caller may call"));
    }
    assert_eq!(partner.send(ask(json!({ "skill": "vault" }))).await.reason(), "branches-failed");
    assert!([judge, internal, vault].iter().all(|agent| agent.messages().is_empty()));
}

#[tokio::test]
async fn a_request_that_makes_no_sense_is_refused_with_its_cause() {
    let (_gateway, partner, _agents) = court().await;
    for (request, cause) in [
        (json!({ "hello": 1 }), "`discover` or `fanOut`"),
        (json!({ "discover": { "tags": "x" } }), "unknown field `tags`"),
        (json!({ "fanOut": { "branches": [{ "agent": "judge-a", "when": "true" }] } }), "only for configured flows"),
        (json!({ "fanOut": { "branches": [{ "agent": "judge-a" }] } }), "nothing to send"),
    ] {
        let error = partner.try_send(request).await.unwrap_err();
        assert!(error.kind == ErrorKind::InvalidParams && error.message.contains(cause), "{error:?}");
    }
}

#[tokio::test]
async fn each_branch_of_a_fan_out_counts_against_the_callers_rate() {
    let echo = Agent::echo("echo").run().await;
    let gateway = with(&[&echo], "callers.tester.rate = '3/h'").start().await;
    let stage = json!({ "branches": [{ "agent": "echo", "repeat": 4, "text": "hi" }], "min_success": 1 });
    let task = gateway.client("gateway").send(json!({ "fanOut": stage })).await;
    assert_eq!(column(&task, "state"), ["completed", "completed", "failed", "failed"]);
    assert_eq!(column(&task, "reason")[3], "over-budget");
    assert_eq!(echo.messages().len(), 2);
}

#[tokio::test]
async fn a_fan_out_counts_towards_the_depth() {
    let echo = Agent::echo("f9").run().await;
    let link =
        |n| format!("flows.f{n}.stages = [{{ branches = [{{ agent = 'f{}' }}], reduce.kind = 'first' }}]\n", n + 1);
    let gateway = with(&[&echo], &(1..=8).map(link).collect::<String>()).start().await;
    let through = async |flow: &str| {
        gateway.client("gateway").send(json!({ "fanOut": { "branches": [{ "agent": flow, "text": "hi" }] } })).await
    };
    assert_eq!(through("f1").await.reason(), "too-large");
    assert!(echo.messages().is_empty());
    assert_eq!(value(&through("f2").await), json!(["hi"]));
    assert_eq!(value(&gateway.client("f1").send("hi").await), "hi");
}
