//! What the gateway learns about an agent, and what it then does differently.

use a2a_gateway::internals::a2a::TaskState::{Completed, Failed, Working};
use serde_json::json;

use super::agent::*;
use super::*;

fn streams_one_and_keeps(kept: &[Value]) -> Script {
    let stream = [status("WORKING", None), chunk(&["one"], false, true), status("COMPLETED", None)];
    script(stream, Some(task("COMPLETED", json!({ "artifacts": kept }))))
}

#[tokio::test]
async fn an_agent_whose_streams_are_whole_is_soon_not_asked_again() {
    let agent = ScriptedAgent::start(Style::default(), streams_one_and_keeps(&[artifact(&["one"])])).await;
    let gateway = setup(&agent).start().await;
    let client = gateway.client("a");
    eventually("ten tasks in a row without a read", async || {
        let reads = agent.reads();
        for _ in 0..10 {
            assert_eq!(client.send("ping").await.output(), "one");
        }
        (agent.reads() == reads).then_some(())
    })
    .await;

    // A stream with no answer at all is checked, whatever the habit.
    let record = task("COMPLETED", json!({"artifacts": [artifact(&["kept"])]}));
    agent.play(script([status("WORKING", None), status("COMPLETED", None)], Some(record)));
    assert_eq!(client.send("ping").await.output(), "kept");
}

#[tokio::test]
async fn an_agent_that_once_left_output_out_is_always_asked_even_after_a_restart() {
    let second = json!({"artifactId": "second", "parts": [{"text": "two"}]});
    let partial = streams_one_and_keeps(&[artifact(&["one"]), second]);
    let agent = ScriptedAgent::start(Style::default(), partial.clone()).await;
    let gateway = setup(&agent).start().await;
    assert_eq!(gateway.client("a").send("ping").await.output(), "onetwo");

    let gateway = gateway.stop().await.start().await;
    agent.play(streams_one_and_keeps(&[artifact(&["one"])]));
    for _ in 0..20 {
        gateway.client("a").send("ping").await;
    }
    agent.play(partial);
    assert_eq!(gateway.client("a").send("ping").await.output(), "onetwo");
    assert_eq!(departure(&gateway, "unstreamed-output").await["count"], 2);
}

#[tokio::test]
async fn a_stop_waits_for_a_task_that_would_end_with_its_stream() {
    let tokens = (0..5).flat_map(|_| [Step::Pause(200), chunk(&["x"], true, false)]);
    let stream: Vec<_> =
        [status("WORKING", None)].into_iter().chain(tokens).chain([status("COMPLETED", None)]).collect();
    let stops =
        Script { after_hang_up: Some(task("CANCELED", json!({}))), ..script(stream, Some(task("WORKING", json!({})))) };
    let agent = ScriptedAgent::start(Style::V03, stops.clone()).await;
    let gateway = setup(&agent).toml("server.shutdown_timeout = '50s'").start().await;
    let id = gateway.client("a").stream("ping").await.until(Working).await.id;
    let gateway = gateway.stop().await.start().await;
    let task = gateway.client("a").get(&id).await;
    assert_eq!((task.state(), task.output().as_str()), (Completed, "xxxxx"));

    // A silent one is waited for too.
    agent.play(Script {
        stream: vec![
            status("WORKING", None),
            Step::Pause(6500),
            chunk(&["late"], false, true),
            status("COMPLETED", None),
        ],
        ..stops
    });
    let id = gateway.client("a").stream("ping").await.until(Working).await.id;
    let gateway = gateway.stop().await.start().await;
    assert_eq!(gateway.client("a").get(&id).await.output(), "late");
}

#[tokio::test]
async fn a_task_that_cannot_be_read_back_fails_with_the_cause_when_its_stream_is_lost() {
    let agent = ScriptedAgent::start(Style::V03, script([status("WORKING", None), Step::Hang], None)).await;
    let gateway = setup(&agent).spawn().await;
    let id = gateway.client("a").stream("ping").await.until(Working).await.id;
    let gateway = gateway.kill().await.start().await;
    let task = gateway.client("a").wait_for(&id, Failed).await;
    assert_eq!(task.reason(), "task-lost");
    assert!(task.said().contains("cannot be read back"), "{}", task.said());
}
