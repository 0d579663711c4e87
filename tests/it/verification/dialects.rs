//! A card that gives the wrong version, for an agent that answers unknown methods without an A2A error.

use futures_util::future::join_all;

use super::*;

/// Its card says 1.0. It speaks 0.3, and once `upgraded` only 1.0. Other methods get a bare `status`.
async fn misdescribed(status: u16, upgraded: &Switch) -> Wire {
    let upgraded = upgraded.clone();
    scripted("1.0", move |method, params| {
        let artifact = json!({"artifactId": "a", "parts": [{"kind": "text", "text": "done"}]});
        let old = json!({"kind": "task", "id": "t", "status": {"state": "completed"}, "artifacts": [artifact]});
        match (upgraded.is_on(), method) {
            (false, "message/stream") => event_stream(&[old]),
            (true, "SendStreamingMessage") => {
                event_stream(&[wire::task("TASK_STATE_COMPLETED", "done")["result"].take()])
            }
            (false, "tasks/get") if params["id"] == "t" => json_reply(200, &rpc_result(&old)),
            (false, "tasks/get" | "tasks/resubscribe") | (true, "GetTask" | "SubscribeToTask") => {
                json_reply(200, &rpc_error(-32001, "Task not found"))
            }
            _ => reply(status, &[], "Internal Server Error"),
        }
    })
    .await
}

fn setup_for(agent: &Wire, probe_every: &str) -> Setup {
    Setup::new().toml(&format!("agents.a = {{ url = '{}', probe_every = '{probe_every}' }}", agent.url))
}

fn calls(agent: &Wire) -> Vec<Value> {
    agent.seen().iter().filter(|request| request.method == "POST").map(wire::Seen::json).collect()
}

/// The methods by which messages came.
fn sends(agent: &Wire) -> Vec<Value> {
    let sends = calls(agent).into_iter().filter(|call| call["params"]["message"].is_object());
    sends.map(|mut call| call["method"].take()).collect()
}

#[tokio::test]
async fn the_harmless_probes_find_the_dialect() {
    let agent = misdescribed(500, &Switch::default()).await;
    let gateway = setup_for(&agent, "24h").start().await;
    verdict_becomes(&gateway, "a", "streaming", "verified").await;
    let interface = claim(&report(&gateway, "a").await, "interface:JSONRPC@1.0").clone();
    assert!(interface["verdict"] == "contradicted" && interface.to_string().contains("answers in 0.3"), "{interface}");

    let probes = calls(&agent).len();
    assert_eq!(gateway.client("a").send("hello").await.output(), "done");
    assert_eq!(calls(&agent)[probes]["method"], "message/stream");
}

#[tokio::test]
async fn the_first_tasks_work_and_each_message_is_sent_once() {
    for status in [500, 400] {
        let agent = misdescribed(status, &Switch::default()).await;
        let gateway = setup_for(&agent, "24h").start().await;
        let client = gateway.client("a");
        for task in join_all((0..8).map(|_| client.send("hello"))).await {
            assert_eq!(task.output(), "done", "{status}: {task:?}");
        }
        assert_eq!(sends(&agent), ["message/stream"; 8]);
    }
}

#[tokio::test]
async fn the_send_command_finds_it_too() {
    let agent = misdescribed(500, &Switch::default()).await;
    let output = run(&mut command(&["send", &agent.url, "hello"])).await;
    assert!(output.code == 0 && output.stdout.contains("done"), "{output:?}");
}

#[tokio::test]
async fn a_healthy_agent_is_not_checked_again_after_a_restart() {
    let agent = Agent::echo("a").dialects(&[Dialect::JsonRpc]).poll_only().run().await;
    // In this mode no task is read back.
    let gateway = Setup::new().agent_with(&agent, "mode = 'blocking'\nprobe_every = '24h'").start().await;
    act(&gateway, "a", "verify").await;
    let setup = gateway.stop().await;
    let before = agent.received().len();
    let gateway = setup.start().await;
    for _ in 0..3 {
        gateway.client("a").send("hello").await;
    }
    assert_eq!(agent.received().len(), before + 3);
}

#[tokio::test]
async fn the_dialect_holds_across_a_restart_until_it_stops_being_true() {
    let upgraded = Switch::default();
    let agent = misdescribed(500, &upgraded).await;
    let gateway = setup_for(&agent, "24h").start().await;
    gateway.client("a").send("hello").await;

    let setup = gateway.stop().await;
    let before = calls(&agent).len();
    let gateway = setup.start().await;
    assert_eq!(gateway.client("a").send("hello").await.output(), "done");
    assert!(calls(&agent)[before..].iter().all(|call| call["method"].as_str().unwrap().contains('/')));

    let setup = gateway.stop().await;
    upgraded.set(true);
    let gateway = setup.start().await;
    assert_eq!(gateway.client("a").send("hello").await.output(), "done");
    assert_eq!(sends(&agent), ["message/stream", "message/stream", "SendStreamingMessage"]);
    verdict_becomes(&gateway, "a", "interface:JSONRPC@1.0", "verified").await;

    // With no restart and no probe, the change costs one task at most.
    upgraded.set(false);
    gateway.client("a").send("hello").await;
    assert_eq!(gateway.client("a").send("hello").await.output(), "done");
    assert_eq!(sends(&agent).len(), 5);

    upgraded.set(true);
    act(&gateway, "a", "verify").await;
    assert_eq!(gateway.client("a").send("hello").await.output(), "done");
}

#[tokio::test]
async fn a_wrong_dialect_is_a_departure_that_stays_with_its_address() {
    let agent = misdescribed(500, &Switch::default()).await;
    let mut gateway = setup_for(&agent, "24h").start().await;
    let task = gateway.client("a").send("hello").await;
    let departures = report(&gateway, "a").await["departures"].take();
    let wrong = departures.as_array().unwrap().iter().find(|it| it["kind"] == "wrong-dialect").unwrap();
    assert_eq!((&wrong["count"], &wrong["task"]), (&json!(1), &json!(task.id)));

    let mut show = command(&["agents", "show", "a"]);
    let shown = run(show.env("A2A_ADMIN_URL", gateway.admin_url("")).env("A2A_ADMIN_TOKEN", ADMIN_TOKEN)).await;
    let row = shown.stdout.lines().find(|line| line.starts_with("wrong-dialect"));
    assert!(row.is_some_and(|row| row.contains(task.id.as_str())), "{shown:?}");

    let moved = Agent::echo("a").dialects(&[Dialect::JsonRpc]).run().await;
    gateway.reload(|setup| setup.agent(&moved)).await;
    assert_eq!(gateway.client("a").send("hello").await.output(), "hello");
    assert_eq!(report(&gateway, "a").await["departures"], json!([]));
}

#[tokio::test]
async fn replicas_share_the_dialect() {
    let agent = misdescribed(500, &Switch::default()).await;
    let Some(setup) = setup_for(&agent, "24h").postgres() else { return };
    let replicas = [setup.clone().start().await, setup.start().await];
    act(&replicas[0], "a", "verify").await;
    verdict_becomes(&replicas[1], "a", "interface:JSONRPC@1.0", "contradicted").await;

    let before = calls(&agent).len();
    assert_eq!(replicas[1].client("a").send("hello").await.output(), "done");
    assert!(calls(&agent)[before..].iter().all(|call| call["method"].as_str().unwrap().contains('/')));
}
