//! Right answers, no waste, and the limits.

use a2a_gateway::internals::a2a::{Content, ErrorKind, Json, Message};
use serde_json::json;

use super::*;
use crate::upstream::send_headers;

#[tokio::test]
async fn values_come_in_branch_order_with_every_digit() {
    let slow = Agent::holding("slow").poll_only().run().await;
    let bare = Agent::new("bare", |job| async move { job.reply(vec![Part::text("hi")]) }).run().await;
    let flow = "flows.f.stages = [{ branches = [{ agent = 'slow' }, { agent = 'bare' }] }]";
    let gateway = with(&[&slow, &bare], flow).start().await;
    let exact = r#"{"id":123456789012345678901234567890,"price":0.10}"#;

    let mut events = gateway.client("f").stream(vec![data(exact)]).await;
    while progress(&events.next().await).as_deref() != Some("bare: completed") {}
    slow.release();

    let task = events.finish().await;
    let text = format!(r#"[{exact},"hi"]"#);
    assert_eq!(task.artifacts[0].parts, [data(&format!(r#"{{"value":{text}}}"#)), Part::text(text)]);
    let lines = Vec::from_iter(events.seen.iter().filter_map(progress));
    assert_eq!(lines, ["slow: working", "bare: working", "bare: completed", "slow: completed"]);
    assert_eq!(gateway.client("f").get(&task.id).await.history.len(), 2, "progress stays out of the history");
    let children = &gateway.admin_get(&format!("/admin/tasks/{}", task.id)).await["children"];
    assert_eq!(children.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_decided_vote_cancels_the_rest_upstream() {
    let (voter, idler) = (Agent::holding("voter").run().await, Agent::holding("idler").run().await);
    let flow = "[[flows.f.stages]]
        branches = [{ agent = 'idler' }, { agent = 'voter', repeat = 2 }]
        reduce.kind = 'majority'";
    let gateway = with(&[&voter, &idler], flow).start().await;
    let task = gateway.client("f").start("yes").await;
    all_in(&idler, 1, TaskState::Working).await;
    voter.release();

    let task = gateway.client("f").wait_for(&task.id, TaskState::Completed).await;
    assert_eq!(value(&task), "yes");
    assert_eq!(column(&task, "state"), ["canceled", "completed", "completed"]);
    assert_eq!(column(&task, "agreed"), [json!(null), json!(true), json!(true)]);
    all_in(&idler, 1, TaskState::Canceled).await;
    let [first, second] = &voter.messages()[..] else { panic!("two sends") };
    assert_ne!(first.message_id, second.message_id);
    assert_ne!(voter.tasks()[0].context_id, voter.tasks()[1].context_id);
}

#[tokio::test]
async fn failures_name_the_tally_and_the_branch_at_fault() {
    let (yes, no) = (says("yes", r#"{"v":"yes"}"#).await, says("no", r#"{"v":"no"}"#).await);
    let flows = "flows.tie.stages = [{ branches = [{ agent = 'yes' }, { agent = 'no' }], reduce = { kind = 'majority', path = '$.v' } }]
        flows.sum.stages = [{ branches = [{ agent = 'yes' }], reduce = { kind = 'sum', path = '$.v' } }]
        flows.text.stages = [{ branches = [{ agent = 'yes', text = '{{ input.missing }}' }] }]";
    let gateway = with(&[&yes, &no], flows).start().await;
    for (flow, reason, cause) in [
        ("tie", "no-agreement", r#"[{"value":"yes","votes":1},{"value":"no","votes":1}]"#),
        ("sum", "branches-failed", "yes: `$.v` is not a number"),
        ("text", "flow-error", "undefined value"),
    ] {
        let task = gateway.client(flow).send(json!({})).await;
        assert_eq!((task.state(), task.reason().as_str()), (TaskState::Failed, reason));
        assert!(task.said().contains(cause), "{}", task.said());
    }
}

#[tokio::test]
async fn failover_asks_one_at_a_time_and_the_winner_can_be_carried_on() {
    let broken = Agent::new("broken", |job| async move { job.fail("out of stock") }).run().await;
    let (stuck, good) = (Agent::holding("stuck").run().await, Agent::echo("good").run().await);
    let flow = "[[flows.f.stages]]
        branches = [{ agent = 'broken' }, { agent = 'stuck', timeout = '300ms' }, { agent = 'good', repeat = 2 }]
        max_parallel = 1
        reduce.kind = 'first'";
    let gateway = with(&[&broken, &stuck, &good], flow).start().await;

    let task = gateway.client("f").send("quote").await;
    assert_eq!(column(&task, "state"), ["failed", "failed", "completed", "skipped"]);
    assert_eq!(column(&task, "error")[..2], ["out of stock", "it ran past its timeout"]);
    until("the cancel", || stuck.tasks().iter().all(|task| task.state() == TaskState::Canceled)).await;

    let winner = &task.data("result")["winner"];
    assert_eq!(gateway.client("good").get(winner["taskId"].as_str().unwrap()).await.output(), "quote");
    let context_id = winner["contextId"].as_str().unwrap().into();
    gateway.client("good").send(Message { context_id, .."accept".into_message() }).await;
    let [quote, acceptance] = &good.tasks()[..] else { panic!("two tasks") };
    assert_eq!(quote.context_id, acceptance.context_id);
}

const NESTED: &str = "flows.outer.stages = [{ branches = [{ agent = 'inner', repeat = 2 }] }]
    flows.inner.stages = [{ branches = [{ agent = 'leaf', repeat = 2 }] }]";

#[tokio::test]
async fn cancel_cascades_through_every_level() {
    let leaf = Agent::holding("leaf").run().await;
    let gateway = with(&[&leaf], NESTED).start().await;
    let task = gateway.client("outer").start("go").await;
    all_in(&leaf, 4, TaskState::Working).await;

    gateway.client("outer").cancel(&task.id).await.unwrap();
    gateway.client("outer").wait_for(&task.id, TaskState::Canceled).await;
    all_in(&leaf, 4, TaskState::Canceled).await;
    let canceled = gateway.admin_get("/admin/tasks?state=canceled").await;
    assert_eq!(canceled["tasks"].as_array().unwrap().len(), 7);
}

#[tokio::test]
async fn a_deadline_cascades_through_every_level() {
    let leaf = Agent::holding("leaf").run().await;
    let gateway = with(&[&leaf], NESTED).toml("flows.outer.deadline = '1s'").start().await;
    let task = gateway.client("outer").send("go").await;
    assert_eq!((task.state(), task.reason().as_str()), (TaskState::Failed, "deadline"));
    let ended = |tasks: &Value| {
        tasks["tasks"].as_array().unwrap().iter().all(|task| task["state"] == "failed" || task["state"] == "canceled")
    };
    assert!(ended(&gateway.admin_get("/admin/tasks").await));
    until("the cancels", || leaf.tasks().iter().all(|task| task.state() == TaskState::Canceled)).await;
}

#[tokio::test]
async fn at_the_deadline_the_quotes_so_far_decide() {
    let (prompt, late) = (says("prompt", r#"{"price":7}"#).await, Agent::holding("late").run().await);
    let flow = "flows.f.deadline = '4s'
        flows.f.stages = [{ branches = [{ agent = 'late' }, { agent = 'prompt' }], min_success = 1, reduce = { kind = 'min', path = '$.price' } }]";
    let gateway = with(&[&prompt, &late], flow).start().await;
    // A loaded machine may miss the deadline altogether, which proves nothing.
    let answered = async || Some(gateway.client("f").send("quote").await).filter(|task| task.reason() != "deadline");
    let task = eventually("a run in which one carrier answers", answered).await;
    assert_eq!(value(&task), json!({ "price": 7 }));
    assert_eq!(column(&task, "reason"), [json!("deadline"), json!(null)]);
    until("the cancel", || late.tasks().iter().all(|task| task.state() == TaskState::Canceled)).await;
}

#[tokio::test]
async fn branches_get_the_metadata_extensions_and_headers_that_a_direct_call_would() {
    const EXTENSION: &str = "https://example.com/ext/v1";
    let asker = Agent::new("asker", |job| async move { drop(job.ask("Sure?").await) })
        .card(|card| card["capabilities"]["extensions"] = json!([{ "uri": EXTENSION, "required": true }]));
    let (asker, partner) = (asker.run().await, Agent::echo("partner").run().await);
    let config = "agents.asker.forward_headers = ['x-user']
        agents.partner.request_view.text = true
        flows.inner.stages = [{ branches = [{ agent = 'asker' }] }]
        flows.f.stages = [{ branches = [{ agent = 'partner' }] }, { branches = [{ agent = 'inner' }] }]";
    let gateway = with(&[&asker, &partner], config).start().await;
    let client = gateway.client("f").header("a2a-extensions", EXTENSION);
    let metadata = Some(Json::of(&json!({ "skillId": "f", "locale": "nb" })));

    let task = client.clone().header("x-user", "ada").send(Message { metadata, .."go".into_message() }).await;
    assert_eq!(client.header("x-user", "bob").send(task.follow_up("yes")).await.state(), TaskState::Completed);
    assert_eq!(asker.messages()[0].metadata.as_ref().unwrap().get(), r#"{"locale":"nb"}"#);
    let seen =
        |agent: &Running, name: &str| Vec::from_iter(send_headers(agent).iter().flat_map(|it| it.get(name).cloned()));
    assert_eq!(seen(&asker, "x-user"), ["ada", "bob"]);
    assert_eq!(seen(&asker, "a2a-extensions"), [EXTENSION; 2]);
    assert!(seen(&partner, "x-user").is_empty() && partner.messages()[0].metadata.is_none());
}

#[tokio::test]
async fn files_pass_through_stages_and_nested_flows() {
    let echo = Agent::echo("echo").run().await;
    let flows = "flows.inner.stages = [{ branches = [{ agent = 'echo' }], reduce.kind = 'first' }]
        flows.f.stages = [{ branches = [{ agent = 'inner' }] }, { branches = [{ agent = 'echo', text = 'Read {{ input[0] }}' }] }]";
    let gateway = with(&[&echo], flows).start().await;
    let file = Part { filename: "a.pdf".into(), ..Content::Raw("JVBERg==".into()).into() };

    let task = gateway.client("f").send(vec![Part::text("{{ this }}"), file.clone()]).await;
    assert_eq!(value(&task), json!(["Read {{ this }}"]));
    assert_eq!((task.artifacts[1].name.as_str(), &task.artifacts[1].parts[..]), ("files", &[file][..]));
}

#[tokio::test]
async fn a_grant_on_the_flow_reaches_its_agents_but_not_their_tasks() {
    let supplier = Agent::echo("supplier").run().await;
    let key = "partner-key-0123456789abcdef01234";
    let config = format!(
        "agents.supplier.internal = true
         callers.partner = {{ api_key = '{key}', agents = ['f'] }}
         flows.f.stages = [{{ branches = [{{ agent = 'supplier' }}] }}]"
    );
    let gateway = with(&[&supplier], &config).start().await;
    let task = gateway.client("f").bearer(key).send("hi").await;
    assert_eq!(value(&task), json!(["hi"]));

    let child = column(&task, "taskId").remove(0);
    for (agent, kind) in [("supplier", ErrorKind::AgentNotFound), ("f", ErrorKind::TaskNotFound)] {
        assert_eq!(gateway.client(agent).bearer(key).try_get(child.as_str().unwrap()).await.unwrap_err().kind, kind);
    }
}

#[tokio::test]
async fn a_skill_branch_picks_an_agent_that_offers_it() {
    let offering = |name| Agent::echo(name).card(|card| card["skills"][0]["id"] = "quote".into()).run();
    let (other, outside, carrier) =
        (Agent::echo("carrier-a").run().await, offering("broker").await, offering("carrier-b").await);
    let flows = "flows.f.stages = [{ branches = [{ skill = 'quote', among = ['carrier-*'] }] }]
        flows.none.stages = [{ branches = [{ skill = 'unknown' }] }]";
    let gateway = with(&[&other, &outside, &carrier], flows).start().await;

    assert_eq!(column(&gateway.client("f").send("hi").await, "agent"), ["carrier-b"]);
    assert_eq!(carrier.messages()[0].metadata.as_ref().unwrap().get(), r#"{"skillId":"quote"}"#);
    assert!(gateway.client("none").send("hi").await.said().contains("no agent offers the skill `unknown`"));
}

#[tokio::test]
async fn a_stage_may_be_empty_or_256_wide_and_no_wider() {
    let echo = Agent::echo("echo").run().await;
    let gateway =
        with(&[&echo], "flows.f.stages = [{ branches = [{ agent = 'echo', for_each = '$.items[*]' }] }]").start().await;
    let items = |count| Value::from_iter((0..count).map(|n| json!({ "n": n })));
    let client = gateway.client("f");
    assert_eq!(value(&client.send(json!({ "items": items(0) })).await), items(0));
    assert_eq!(client.send(json!({ "items": items(257) })).await.reason(), "too-large");
    assert!(echo.messages().is_empty());
    assert_eq!(value(&client.send(json!({ "items": items(256) })).await), items(256));
}

#[tokio::test]
async fn descendants_are_counted_across_nested_flows() {
    // Each inner flow counts all of its 256 branches, though the first is enough.
    let echo = Agent::echo("echo").run().await;
    let flows = "flows.outer.stages = [{ branches = [{ agent = 'inner', for_each = '$[*]' }] }]
        flows.inner.stages = [{ branches = [{ agent = 'echo', repeat = 256 }], max_parallel = 1, reduce.kind = 'first' }]";
    let gateway = with(&[&echo], flows).start().await;
    assert_eq!(gateway.client("outer").send(json!(vec!["x"; 15])).await.state(), TaskState::Completed);
    assert_eq!(gateway.client("outer").send(json!(vec!["x"; 16])).await.reason(), "too-large");
}
