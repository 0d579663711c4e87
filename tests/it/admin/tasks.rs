//! Finding, reading, cancelling and erasing tasks.

use a2a_gateway::internals::a2a::{PushConfig, Request};

use super::*;

async fn ids(gateway: &Gateway, query: &str) -> Vec<String> {
    let page = gateway.admin_get(&format!("/admin/tasks?{query}")).await;
    let mut ids: Vec<String> = column(&page["tasks"], "id").iter().map(|id| id.as_str().unwrap().into()).collect();
    ids.sort();
    ids
}

#[tokio::test]
async fn each_filter_and_each_id_finds_its_tasks() {
    let (echo, slow) = (Agent::echo("echo").run().await, Agent::holding("slow").run().await);
    let setup = Setup::new().agent(&echo).agent(&slow).toml("callers.acme = { api_key = 'acme', agents = ['*'] }");
    let gateway = setup.toml(&format!("agents.late = {{ url = '{}', deadline = '200ms' }}", slow.url())).start().await;
    let done = gateway.client("echo").send("one").await;
    let late = gateway.client("late").send("two").await;
    let acme = gateway.client("slow").bearer("acme");
    let live = acme.wait_for(&acme.start("three").await.id, TaskState::Working).await;
    let created = gateway.admin_get(&format!("/admin/tasks/{}", late.id)).await["createdAt"].take();

    for (query, expected) in [
        ("state=&agent=&caller=&limit=&cursor=", vec![&done, &late, &live]),
        ("state=completed", vec![&done]),
        ("state=live", vec![&live]),
        ("agent=echo", vec![&done]),
        ("caller=acme", vec![&live]),
        ("caller=acme&agent=echo", vec![]),
        ("reason=deadline", vec![&late]),
        (&format!("context={}", live.context_id), vec![&live]),
        ("since=1h", vec![&done, &late, &live]),
        ("until=1h", vec![]),
        (&format!("since={}&agent=late", created.as_str().unwrap()), vec![&late]),
        ("since=2999-01-01T00:00:00+01:00", vec![]),
        ("idle=1h", vec![]),
        (&format!("q={}", done.id), vec![&done]),
        (&format!("q={}", echo.tasks()[0].id), vec![&done]),
        (&format!("q={}", done.history[0].message_id), vec![&done]),
        ("q=%27%20OR%201%3D1%00", vec![]),
    ] {
        let expected: Vec<_> = expected.iter().map(|task| task.id.to_string()).collect();
        assert_eq!(ids(&gateway, query).await, expected, "{query}");
    }
    let overview = gateway.admin_until("/admin/overview?idle=100ms", |overview| overview["stuck"] == 1).await;
    assert_eq!((&overview["stuckTasks"][0]["waitingOn"], &overview["states"]["failed"]), (&json!("agent"), &json!(1)));
    assert_eq!(ids(&gateway, "idle=100ms").await, [live.id.as_str()]);
}

#[tokio::test]
async fn pages_cover_every_task_once_and_the_last_has_no_next() {
    let agent = Agent::echo("a").run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    for _ in 0..4 {
        gateway.client("a").send("hello").await;
    }
    let first = gateway.admin_get("/admin/tasks?limit=2").await;
    let last = gateway.admin_get(&format!("/admin/tasks?limit=2&cursor={}", first["next"].as_str().unwrap())).await;
    assert_eq!(last["next"], Value::Null);
    let all = gateway.admin_get("/admin/tasks").await;
    assert_eq!([column(&first["tasks"], "id"), column(&last["tasks"], "id")].concat(), column(&all["tasks"], "id"));
}

#[tokio::test]
async fn a_bad_request_names_its_cause() {
    let gateway = Setup::new().start().await;
    for (path, status, cause) in [
        ("tasks?state=done", 400, "state: \"done\" is not one of"),
        ("tasks?agnet=a", 400, "agnet"),
        ("tasks?limit=many", 400, "limit"),
        ("tasks?cursor=x", 400, "cursor"),
        ("tasks?since=yesterday", 400, "since"),
        ("tasks?idle=5", 400, "idle"),
        ("summary?step=10s", 400, "whole minutes"),
        ("summary?by=day", 400, "agent or caller"),
        ("tasks/nonsense", 404, "no such task"),
        ("agents/nobody", 404, "no such agent"),
        ("nothing", 404, "nothing at this path"),
    ] {
        let reply = gateway.admin(Method::GET, &format!("/admin/{path}")).await;
        assert!(reply.status == status && reply.json["error"].as_str().unwrap().contains(cause), "{path}: {reply:?}");
    }
    for path in ["agents/nobody/verify", "agents/nobody/quarantine", "callers/nobody/suspend"] {
        assert_eq!(gateway.admin(Method::POST, &format!("/admin/{path}")).await.status, 404, "{path}");
    }
}

#[tokio::test]
async fn the_timeline_has_states_attempts_and_webhooks() {
    let agent = Agent::new("a", |job| async move {
        job.working("");
        job.ask("Which?").await;
        (0..50).for_each(|n| job.chunk("out", Part::text("x"), n > 0, n == 49));
    });
    // An agent answers a webhook's POST with an error.
    let (agent, sink) = (agent.run().await, Agent::echo("sink").bearer("other").run().await);
    let gateway = Setup::new().agent(&agent).toml("egress.allow = ['127.0.0.1/32']").start().await;
    let client = gateway.client("a");
    agent.stop().await.unwrap();
    let task = client.start("hello").await;
    let path = format!("/admin/tasks/{}", task.id);
    let has = |kind: &'static str| move |task: &Value| column(&task["events"], "kind").contains(&&json!(kind));
    gateway.admin_until(&path, has("attempt-failed")).await;

    agent.restart().await.unwrap();
    client.wait_for(&task.id, TaskState::InputRequired).await;
    assert_eq!(gateway.admin_get(&path).await["waitingOn"], "caller");
    let webhook = PushConfig { task_id: task.id.clone(), url: sink.url().into(), ..PushConfig::default() };
    client.call(Request::CreatePushConfig(webhook)).await.unwrap();
    client.send(task.follow_up("this")).await;

    let shown = gateway.admin_until(&path, has("webhook-failed")).await;
    let mut states = column(&shown["events"], "state");
    states.dedup();
    assert_eq!(json!(states), json!(["submitted", "working", "input-required", "working", "completed"]));
    assert!(column(&shown["events"], "seq").is_sorted_by_key(|seq| seq.as_u64()));
    let chunks = shown["events"].as_array().unwrap().iter().filter(|event| event["kind"] == "artifact");
    assert_eq!(chunks.map(|event| event["count"].as_u64().unwrap()).sum::<u64>(), 50);
    let spent = shown["timeInState"].as_object().unwrap();
    assert_eq!(
        (spent.len(), json!(spent.values().filter_map(Value::as_u64).sum::<u64>())),
        (3, shown["durationMs"].clone())
    );
}

#[tokio::test]
async fn a_flow_shows_its_branches_and_is_erased_with_them() {
    let (yes, no) = (
        Agent::holding("yes").run().await,
        Agent::new("no", |job| async move { job.complete(Part::text("no")) }).run().await,
    );
    let flow = "flows.vote.stages = [{ branches = [{ agent = 'no' }, { agent = 'yes', repeat = 2 }], reduce.kind = 'majority' }]";
    let gateway = Setup::new().agent(&yes).agent(&no).toml(flow).start().await;
    let task = gateway.client("vote").start("yes").await;
    let path = format!("/admin/tasks/{}", task.id);
    gateway.admin_until(&path, |flow| flow["events"].to_string().contains("ends as completed")).await;
    assert_eq!(gateway.admin(Method::DELETE, &path).await.status, 409);

    yes.release();
    gateway.client("vote").wait_for(&task.id, TaskState::Completed).await;
    let children = gateway.admin_get(&format!("{path}?payloads=true")).await["children"].take();
    let mut votes: Vec<_> =
        children.as_array().unwrap().iter().map(|it| json!([it["agent"], it["answer"], it["agreed"]])).collect();
    votes.sort_by_key(Value::to_string);
    assert_eq!(json!(votes), json!([["no", "no", false], ["yes", "yes", true], ["yes", "yes", true]]));
    assert_eq!(ids(&gateway, &format!("parent={}", task.id)).await.len(), 3);

    assert_eq!(gateway.admin(Method::POST, &format!("{path}/cancel")).await.status, 409);
    assert_eq!(gateway.admin(Method::DELETE, &path).await.json, json!({"erased": 4}));
    assert_eq!(gateway.admin(Method::GET, &path).await.status, 404);
    assert!(ids(&gateway, "").await.is_empty());
}

#[tokio::test]
async fn a_bulk_cancel_takes_exactly_what_its_dry_run_named() {
    let (doomed, spared) = (Agent::holding("doomed").run().await, Agent::holding("spared").run().await);
    let gateway = Setup::new().agent(&doomed).agent(&spared).start().await;
    for agent in ["doomed", "doomed", "doomed", "spared"] {
        let client = gateway.client(agent);
        client.wait_for(&client.start("hello").await.id, TaskState::Working).await;
    }
    let cancel = async |query: &str| gateway.admin(Method::POST, &format!("/admin/tasks/cancel?{query}")).await;
    for careless in [
        "",
        "agent=&state=live",
        "state=live&dry_run=",
        "agnet=doomed",
        "agent=doomed&limit=1",
        "dry_run=false",
        "agent=doomed&dry_run",
    ] {
        assert_eq!(cancel(careless).await.status, 400, "{careless}");
    }
    let plan = cancel("agent=doomed&dry_run=true").await.json;
    assert_eq!(
        (&plan["matched"], &plan["canceled"], ids(&gateway, "state=live").await.len()),
        (&json!(3), &json!(0), 4)
    );

    let done = cancel("agent=doomed").await.json;
    assert_eq!((&done["canceled"], column(&done["tasks"], "id")), (&json!(3), column(&plan["tasks"], "id")));
    until("the agent to stop", || doomed.tasks().iter().all(|task| task.state() == TaskState::Canceled)).await;
    assert_eq!(spared.tasks()[0].state(), TaskState::Working);
}
