//! Costs, and the budgets of runs and callers.

use a2a_gateway::internals::a2a::{Error, ErrorKind};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_flow_reports_the_exact_total_of_all_levels() {
    let (flat, metered) = (Agent::echo("flat").run().await, says("metered", r#"{"ok":1,"usage":{"cost":0.07}}"#).await);
    let config = "agents.flat.cost = 0.1
        agents.metered = { cost = 5, usage_path = '$.usage.cost', view.keep = ['$.ok'] }
        flows.inner.stages = [{ branches = [{ agent = 'flat', repeat = 2 }] }]
        flows.f.stages = [{ branches = [{ agent = 'inner' }, { agent = 'metered' }] }]";
    let task = with(&[&flat, &metered], config).start().await.client("f").send("go").await;
    assert_eq!(value(&task), json!([["go", "go"], { "ok": 1 }]));
    assert_eq!(column(&task, "cost"), ["0.2", "0.07"]);
    assert_eq!(task.data("branches")["cost"], "0.27");
}

#[tokio::test]
async fn a_stage_that_its_budget_cannot_pay_for_starts_nothing() {
    let echo = Agent::echo("echo").run().await;
    let config = "agents.echo.cost = 1
        flows.f = { budget = 3, stages = [{ branches = [{ agent = 'echo', repeat = 4 }] }] }";
    let task = with(&[&echo], config).start().await.client("f").send("go").await;
    assert_eq!((task.reason().as_str(), &task.data("branches")["cost"]), ("over-budget", &json!("0")));
    assert!(echo.messages().is_empty());
}

#[tokio::test]
async fn parallel_nested_flows_share_the_budget_of_their_run() {
    let echo = Agent::echo("echo").run().await;
    let config = "agents.echo.cost = 1
        flows.inner.stages = [{ branches = [{ agent = 'echo', repeat = 4 }], min_success = 0 }]
        flows.f = { budget = 5, stages = [{ branches = [{ agent = 'inner', repeat = 3 }], reduce.kind = 'concat' }] }";
    let gateway = with(&[&echo], config).start().await;
    for runs in 1..=2 {
        assert_eq!(value(&gateway.client("f").send("go").await), json!(vec!["go"; 5]));
        assert_eq!(echo.messages().len(), 5 * runs);
    }
}

#[tokio::test]
async fn what_a_branch_did_not_use_pays_for_the_next() {
    let metered = says("metered", r#"{"cost":"1"}"#).await;
    let config = "agents.metered = { cost = 3, usage_path = '$.cost' }
        flows.f = { budget = 5, stages = [{ branches = [{ agent = 'metered', repeat = 4 }], max_parallel = 1, min_success = 1 }] }";
    let task = with(&[&metered], config).start().await.client("f").send("go").await;
    assert_eq!(column(&task, "cost"), ["1", "1", "1", "0"]);
    assert_eq!(column(&task, "reason")[3], "over-budget");
}

#[tokio::test]
async fn a_callers_day_covers_calls_and_branches_and_outlives_a_restart() {
    let (paid, free) = (Agent::echo("paid").run().await, Agent::echo("free").run().await);
    let config = "agents.paid.cost = 1
        callers.tester.budget = 5
        flows.f.stages = [{ branches = [{ agent = 'paid', repeat = 2 }] }]";
    let gateway = with(&[&paid, &free], config).start().await;
    assert_eq!(value(&gateway.client("f").send("go").await), json!(["go", "go"]));
    let (client, repeated) = (gateway.client("paid"), "once".into_message());
    assert_eq!(client.send(repeated.clone()).await.id, client.send(repeated).await.id);
    let racing = futures_util::future::join_all((0..6).map(|_| client.try_send("go"))).await;
    assert!(racing.iter().flatten().count() <= 2);
    // The repeat's own reservation is given back just after it is answered.
    eventually("the rest of the budget", async || {
        client.try_send("go").await.ok();
        (paid.messages().len() >= 5).then_some(())
    })
    .await;

    let gateway = gateway.stop().await.start().await;
    for agent in ["paid", "f"] {
        let refusal = gateway.client(agent).try_send("go").await;
        assert!(matches!(refusal, Err(Error { kind: ErrorKind::RateLimited, .. })), "{refusal:?}");
    }
    assert_eq!(gateway.client("free").send("go").await.state(), TaskState::Completed);
    assert_eq!(paid.messages().len(), 5);
}

#[tokio::test]
async fn a_repeat_gets_its_task_after_the_budget_is_used_up() {
    let paid = Agent::echo("paid").run().await;
    let config = "agents.paid.cost = 1
        callers.tester.budget = 2
        flows.f.stages = [{ branches = [{ agent = 'paid' }] }]";
    let gateway = with(&[&paid], config).start().await;
    let (clients, message) = (["paid", "f"].map(|agent| gateway.client(agent)), "once".into_message());
    let firsts = [clients[0].send(message.clone()).await.id, clients[1].send(message.clone()).await.id];
    for (client, first) in clients.iter().zip(firsts) {
        assert_eq!(client.try_send("more").await.unwrap_err().kind, ErrorKind::RateLimited);
        assert_eq!(client.send(message.clone()).await.id, first);
    }
    assert_eq!(paid.messages().len(), 2);
}

/// Says that each task cost what its message says, once it is released.
async fn metered() -> Running {
    let script = |job: a2a_gateway::internals::samples::Job| async move {
        job.hold().await;
        job.complete(Part::data(&json!({ "cost": job.text() })));
    };
    Agent::new("metered", script).run().await
}

const USAGE_ONLY: &str = "agents.metered.usage_path = '$.cost'";

#[tokio::test]
async fn branches_wait_for_the_first_report_of_a_cost() {
    let metered = metered().await;
    let flows = "flows.inner.stages = [{ branches = [{ agent = 'metered', repeat = 4 }], min_success = 0 }]
        flows.f = { budget = 3, stages = [{ branches = [{ agent = 'inner', repeat = 2 }], reduce.kind = 'concat' }] }";
    let gateway = with(&[&metered], USAGE_ONLY).toml(flows).start().await;
    let task = gateway.client("f").start("1").await;
    gateway.admin_until("/admin/tasks?agent=metered", |page| page["tasks"].as_array().unwrap().len() == 8).await;
    all_in(&metered, 1, TaskState::Working).await;
    metered.release();

    for task in
        [gateway.client("f").wait_for(&task.id, TaskState::Completed).await, gateway.client("f").send("1").await]
    {
        assert_eq!(task.data("branches")["cost"], "3");
        assert_eq!(
            task.data("result")["leftOut"],
            json!(vec![json!({ "agent": "metered", "reason": "over-budget" }); 5])
        );
    }
    assert_eq!(metered.messages().len(), 6);
}

#[tokio::test]
async fn calls_wait_for_the_first_report_across_a_restart_and_can_be_cancelled() {
    let metered = metered().await;
    let gateway = with(&[&metered], USAGE_ONLY).toml("callers.tester.budget = 6").start().await;
    let client = gateway.client("metered");
    let first = client.wait_for(&client.start("2").await.id, TaskState::Working).await;
    let mut waiting = futures_util::future::join_all((0..5).map(|_| client.start("2"))).await;
    let unwanted = waiting.pop().unwrap();
    client.cancel(&unwanted.id).await.unwrap();
    client.wait_for(&unwanted.id, TaskState::Canceled).await;

    let gateway = gateway.stop().await.start().await;
    let client = gateway.client("metered");
    assert_eq!(metered.messages().len(), 1);
    metered.release();
    let mut reasons = Vec::new();
    for task in waiting.iter().chain([&first]) {
        let ended = async || Some(client.get(&task.id).await).filter(|task| task.state().is_terminal());
        reasons.push(eventually("the task to end", ended).await.reason());
    }
    reasons.sort();
    assert_eq!(reasons, ["", "", "", "over-budget", "over-budget"]);
    assert_eq!(client.try_send("2").await.unwrap_err().kind, ErrorKind::RateLimited);
    assert_eq!(metered.messages().len(), 3);
}

#[tokio::test]
async fn the_highest_cost_seen_is_reserved_also_after_a_restart() {
    let metered = metered().await;
    let flows = "flows.f = { budget = 7, stages = [{ branches = [{ agent = 'metered', for_each = '$[*]' }], min_success = 1 }] }";
    let gateway = with(&[&metered], USAGE_ONLY).toml(flows).start().await;
    metered.release();
    for cost in ["1", "3", "2"] {
        value(&gateway.client("f").send(json!([cost])).await);
    }

    let gateway = gateway.stop().await.start().await;
    metered.hold();
    let task = gateway.client("f").start(json!(["1", "1", "1"])).await;
    let refused = |page: &Value| page["tasks"][0]["reason"] == "over-budget";
    gateway.admin_until("/admin/tasks?agent=metered&state=failed", refused).await;
    until("two tasks at once", || metered.messages().len() == 5).await;
    metered.release();
    assert_eq!(gateway.client("f").wait_for(&task.id, TaskState::Completed).await.data("branches")["cost"], "2");
}

#[tokio::test]
async fn a_task_that_reports_no_cost_lets_the_next_one_start() {
    let metered = Agent::echo("metered").run().await;
    let flows = "agents.metered.concurrency = 1
        flows.f = { budget = 1, stages = [{ branches = [{ agent = 'metered', repeat = 3 }] }] }";
    let gateway = with(&[&metered], USAGE_ONLY).toml(flows).start().await;
    assert_eq!(value(&gateway.client("f").send("go").await), json!(["go", "go", "go"]));
}

#[tokio::test]
async fn a_first_task_that_reports_a_cost_and_asks_back_pays_and_lets_others_start() {
    let script = |job: a2a_gateway::internals::samples::Job| async move {
        job.artifact("usage", vec![Part::data(&json!({ "cost": 1 }))]);
        job.ask("Which?").await;
    };
    let metered = Agent::new("metered", script).run().await;
    let gateway = with(&[&metered], USAGE_ONLY).toml("callers.tester.budget = 2").start().await;
    let client = gateway.client("metered");
    for _ in 0..2 {
        assert_eq!(client.send("go").await.state(), TaskState::InputRequired);
    }
    assert_eq!(client.try_send("go").await.unwrap_err().kind, ErrorKind::RateLimited);
}

#[tokio::test]
async fn a_reported_cost_of_zero_is_known() {
    let metered = metered().await;
    let gateway = with(&[&metered], USAGE_ONLY).toml("callers.tester.budget = 1").start().await;
    let client = gateway.client("metered");
    metered.release();
    client.send("0").await;
    metered.hold();
    futures_util::future::join_all((0..3).map(|_| client.start("0"))).await;
    until("three tasks at once", || metered.messages().len() == 4).await;
}

#[tokio::test]
async fn one_costly_task_locks_out_neither_other_callers_nor_smaller_budgets() {
    let metered = metered().await;
    let config = "callers.tester.budget = 10
        callers.globex = { api_key = 'globex', agents = ['*'], budget = 1000 }
        flows.f = { budget = 5, stages = [{ branches = [{ agent = 'metered' }] }] }";
    let gateway = with(&[&metered], USAGE_ONLY).toml(config).start().await;
    metered.release();
    gateway.client("metered").bearer("globex").send("50").await;
    assert_eq!(value(&gateway.client("f").bearer("globex").send("1").await), json!([{ "cost": "1" }]));
    for _ in 0..2 {
        assert_eq!(gateway.client("metered").send("4").await.state(), TaskState::Completed);
    }
    let refusal = gateway.client("metered").try_send("4").await.unwrap_err();
    assert!(refusal.message.contains("Too little is left"), "{refusal:?}");
}
