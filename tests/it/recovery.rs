//! What holds across questions, restarts and takeovers: limits, budgets, deadlines of flows, and the order of webhooks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use a2a_gateway::internals::a2a::{ErrorKind, Message, Operation, Part, TaskState};
use a2a_gateway::internals::samples::Job;
use axum::routing::post;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

fn at_work(agent: &Running) -> usize {
    agent.tasks().iter().filter(|task| task.state() == TaskState::Working).count()
}

async fn queued(gateway: &Gateway, tasks: usize) {
    let line = format!("queued_tasks{{agent=\"asker\"}} {tasks}");
    let metrics = async || fetch(gateway.admin_request(http::Method::GET, "/metrics")).await.text;
    eventually(&line, async || metrics().await.contains(&line).then_some(())).await;
}

#[tokio::test]
async fn concurrency_holds_after_a_question_and_after_a_restart() {
    let script = |job: Job| async move {
        job.ask("Go on?").await;
        job.hold().await;
        job.complete(Part::text("done"));
    };
    let asker = Agent::new("asker", script).run().await;
    // On replicas the limit is each one's own, and a dead one's tasks count only once they are taken over.
    let gateway = Setup::new().sqlite().agent_with(&asker, "concurrency = 1").spawn().await;
    let mut tasks = Vec::new();
    for _ in 0..4 {
        tasks.push(gateway.client("asker").send("hello").await);
    }
    // The youngest is answered first, so that recovery meets the queued ones before it.
    for task in tasks.iter().rev() {
        gateway.client("asker").start(task.follow_up("yes")).await;
    }
    queued(&gateway, 3).await;
    let path = format!("/admin/tasks/{}", tasks[3].id);
    let deliveries =
        |task: &Value| task["events"].as_array().unwrap().iter().filter(|it| it["kind"] == "delivered").count();
    gateway.admin_until(&path, |task| deliveries(task) == 2).await;
    assert_eq!((at_work(&asker), asker.messages().len()), (1, 5));

    let gateway = gateway.kill().await.spawn().await;
    let late = gateway.client("asker").start("hello").await;
    queued(&gateway, 4).await;
    assert_eq!((at_work(&asker), asker.messages().len()), (1, 5));

    asker.release();
    for task in &tasks {
        gateway.client("asker").wait_for(&task.id, TaskState::Completed).await;
    }
    gateway.client("asker").wait_for(&late.id, TaskState::InputRequired).await;
}

#[tokio::test]
async fn a_cost_that_a_view_hides_is_still_charged_after_a_restart() {
    let script = |job: Job| async move {
        job.emit_unrecorded(job.status_event(TaskState::Working, vec![Part::data(&json!({ "cost": 5 }))]));
        job.ask("Go on?").await;
        job.complete(Part::text("done"));
    };
    let metered = Agent::new("metered", script).run().await;
    let settings = "cost = 0.5\nusage_path = '$.cost'\nview.keep = ['$.other']";
    let mut gateway = Setup::new().agent_with(&metered, settings).toml("callers.tester.budget = 10").start().await;
    for _ in 0..2 {
        let task = gateway.client("metered").send("go").await;
        gateway = gateway.stop().await.start().await;
        assert_eq!(gateway.client("metered").send(task.follow_up("yes")).await.state(), TaskState::Completed);
    }
    assert_eq!(gateway.client("metered").try_send("go").await.unwrap_err().kind, ErrorKind::RateLimited);
}

#[tokio::test]
async fn after_downtime_a_flow_asks_its_agents_before_it_applies_a_deadline() {
    let (quick, slow) =
        (Agent::holding("quick").poll_only().run().await, Agent::holding("slow").poll_only().run().await);
    let flows = "flows.inner.stages = [{ branches = [{ agent = 'quick', timeout = '3s' }] }]
        flows.done = { deadline = '3s', stages = [{ branches = [{ agent = 'inner' }, { agent = 'quick' }] }] }
        flows.late = { deadline = '3s', stages = [{ branches = [{ agent = 'slow' }] }] }";
    let gateway = Setup::new().agent(&quick).agent(&slow).toml(flows).start().await;
    let (done, late) = (gateway.client("done").start("go").await, gateway.client("late").start("go").await);
    until("every branch at work", || (at_work(&quick), at_work(&slow)) == (2, 1)).await;
    let setup = gateway.stop().await;
    quick.release();
    tokio::time::sleep(Duration::from_secs(3)).await;

    let gateway = setup.start().await;
    let done = gateway.client("done").wait_for(&done.id, TaskState::Completed).await;
    assert_eq!(done.data("result")["value"], json!([["go"], "go"]));
    assert_eq!(gateway.client("late").wait_for(&late.id, TaskState::Failed).await.reason(), "deadline");
}

#[tokio::test]
async fn tasks_at_work_are_taken_up_before_those_that_wait() {
    let asker = Agent::new("asker", |job| async move { drop(job.ask("Which?").await) }).run().await;
    let worker = Agent::holding("worker").poll_only().run().await;
    let gateway = Setup::new().agent(&asker).agent(&worker).toml("limits.recovery_rate = 1").start().await;
    for _ in 0..30 {
        gateway.client("asker").send("hello").await;
    }
    let task = gateway.client("worker").start("go").await;
    until("the task at work", || at_work(&worker) == 1).await;
    let setup = gateway.stop().await;
    worker.release();
    let waiting_polls = || asker.count(Operation::GetTask);
    let polls_before = waiting_polls();

    setup.start().await.client("worker").wait_for(&task.id, TaskState::Completed).await;
    assert!(waiting_polls() - polls_before < 30);
}

#[tokio::test]
async fn a_replica_leaves_alone_the_tasks_of_an_agent_that_it_has_never_known() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (known, added) = (Agent::echo("known").run().await, Agent::holding("added").poll_only().run().await);
    let mut old = setup.clone().agent(&known).spawn().await;
    let flow = "flows.f.stages = [{ branches = [{ agent = 'added' }] }, { branches = [{ agent = 'added' }] }]";
    let new = setup.agent(&known).agent(&added).toml(flow).start().await;
    let (task, run) = (new.client("added").start("go").await, new.client("f").start("go").await);
    until("both at work", || at_work(&added) == 2).await;

    let setup = new.stop().await;
    old.process().line_with("leaving tasks to other replicas").await;
    added.release();
    let new = setup.start().await;
    new.client("added").wait_for(&task.id, TaskState::Completed).await;
    new.client("f").wait_for(&run.id, TaskState::Completed).await;
}

#[tokio::test]
async fn a_replica_that_lost_its_lease_sends_no_webhook() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (heard, is_down) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(true)));
    let receive = {
        let (heard, is_down) = (heard.clone(), is_down.clone());
        async move |body: String| {
            let event: Value = serde_json::from_str(&body).unwrap();
            heard.lock().extend(event["statusUpdate"]["status"]["state"].as_str().map(str::to_owned));
            if is_down.load(Ordering::SeqCst) { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", post(receive))).into_future());

    let agent = Agent::holding("agent").poll_only().run().await;
    let setup = setup.agent(&agent).toml("egress.allow = ['127.0.0.1/32']");
    let (mut stalled, other) = (setup.clone().spawn().await, setup.start().await);
    let configuration = json!({ "returnImmediately": true, "taskPushNotificationConfig": { "url": url } });
    let send = json!({ "message": "go".into_message(), "configuration": configuration });
    let id = stalled.client("agent").rpc("SendMessage", send).await.json["result"]["task"]["id"].take();
    let failures = |task: &Value| {
        task["events"].as_array().unwrap().iter().any(|it| it["kind"] == "webhook-failed" && it["count"] == 3)
    };
    stalled.admin_until(&format!("/admin/tasks/{}", id.as_str().unwrap()), failures).await;

    stalled.process().signal("STOP");
    is_down.store(false, Ordering::SeqCst);
    agent.release();
    until("the end", || heard.lock().last().is_some_and(|state| state == "TASK_STATE_COMPLETED")).await;
    stalled.process().signal("CONT");
    stalled.client("agent").send("another").await;
    stalled.stop().await;
    assert_eq!(heard.lock().last().unwrap(), "TASK_STATE_COMPLETED");
    other.stop().await;
}

#[tokio::test]
async fn a_tasks_log_lines_carry_it_and_its_context_as_span_fields() {
    let agent = Agent::new("agent", |job| async move { job.fail("No.") }).run().await;
    let mut gateway = Setup::new().agent(&agent).toml("telemetry = { log = 'json', level = 'info' }").spawn().await;
    let task = gateway.client("agent").send("go").await;
    let line: Value = serde_json::from_str(&gateway.process().line_with("task ended").await).unwrap();
    assert_eq!(line["span"], json!({ "name": "task", "task": task.id, "context": task.context_id }));
}

#[tokio::test]
async fn tasks_that_wait_for_their_context_hold_nothing_that_its_first_task_needs() {
    for limit in ["concurrency = 1", "usage_path = '$.cost'"] {
        let agent = Agent::holding("agent").poll_only().run().await;
        let gateway = Setup::new().agent_with(&agent, limit).toml("callers.tester.budget = 10").start().await;
        let client = gateway.client("agent");
        client.wait_for(&client.start("blocks").await.id, TaskState::Working).await;
        let mut tasks = vec![client.start("opens").await];
        for _ in 0..12 {
            tasks.push(
                client.start(Message { context_id: tasks[0].context_id.clone(), .."joins".into_message() }).await,
            );
        }
        let gateway = gateway.stop().await.start().await;
        agent.release();
        for task in &tasks {
            gateway.client("agent").wait_for(&task.id, TaskState::Completed).await;
        }
    }
}

#[tokio::test]
async fn doubts_that_a_crash_leaves_do_not_open_the_agents_breaker() {
    let agent = Agent::holding("agent").refuse(Operation::ListTasks, ErrorKind::UnsupportedOperation).run().await;
    let gateway =
        Setup::new().agent_with(&agent, "mode = 'blocking'\nbreaker = { failures = 1, cooldown = '1h' }").spawn().await;
    let task = gateway.client("agent").start("go").await;
    until("the send", || at_work(&agent) == 1).await;
    let gateway = gateway.kill().await.spawn().await;
    assert_eq!(gateway.client("agent").wait_for(&task.id, TaskState::Failed).await.reason(), "outcome-unknown");
    agent.release();
    assert_eq!(gateway.client("agent").send("again").await.state(), TaskState::Completed);
}

#[tokio::test]
async fn a_stopping_replica_takes_a_cancel_that_comes_through_another() {
    let Some(setup) = Setup::new().postgres() else { return };
    let agent = Agent::holding("agent").run().await;
    let setup = setup.agent(&agent);
    let (mut stopping, other) = (setup.clone().spawn().await, setup.start().await);
    let task = stopping.client("agent").start("go").await;
    other.client("agent").wait_for(&task.id, TaskState::Working).await;
    stopping.process().signal("TERM");
    stopping.process().line_with("the stop waits").await;
    other.client("agent").cancel(&task.id).await.unwrap();
    other.client("agent").wait_for(&task.id, TaskState::Canceled).await;
    assert!(stopping.process().wait().await.success());
}
