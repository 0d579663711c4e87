//! Flows across kill -9, restarts and reloads.

use serde_json::json;

use super::*;

const PIPELINE: &str = "flows.inner.stages = [{ branches = [{ agent = 'slow', repeat = 2 }] }]
    flows.f.stages = [
        { name = 'one', branches = [{ agent = 'quick' }], reduce.kind = 'first' },
        { branches = [{ agent = 'inner' }, { agent = 'quick', text = 'second' }] },
        { branches = [{ agent = 'quick', text = '{{ stages.one }} {{ input }}' }], reduce.kind = 'first' },
    ]";

const OUTPUT: &str = r#"go [["go","go"],"second"]"#;

/// Waits until the store knows that agents have acknowledged `count` tasks in `state`.
async fn recorded(gateway: &Gateway, agent: &str, state: &str, count: usize) {
    let path = format!("/admin/tasks?agent={agent}&state={state}");
    gateway.admin_until(&path, |page| page["tasks"].as_array().unwrap().len() == count).await;
}

#[tokio::test]
async fn a_killed_flow_resumes_under_its_old_definition_and_repeats_nothing() {
    let (quick, slow) = (Agent::echo("quick").run().await, Agent::holding("slow").run().await);
    let gateway = with(&[&quick, &slow], PIPELINE).spawn().await;
    let task = gateway.client("f").start("go").await;
    recorded(&gateway, "slow", "working", 2).await;
    recorded(&gateway, "quick", "completed", 2).await;

    // Replicas would leave a flow that is not in their config to each other for a minute, so both names stay.
    let setup = gateway.kill().await.toml(
        "flows.f.stages = [{ branches = [{ agent = 'quick' }] }]
        flows.inner.stages = [{ branches = [{ agent = 'quick' }] }]",
    );
    slow.release();
    let gateway = setup.spawn().await;
    assert_eq!(value(&gateway.client("f").wait_for(&task.id, TaskState::Completed).await), OUTPUT);
    assert_eq!((quick.messages().len(), slow.messages().len()), (3, 2));
}

#[tokio::test]
async fn a_reload_changes_only_later_runs() {
    let (quick, slow) = (Agent::echo("quick").run().await, Agent::holding("slow").run().await);
    let mut gateway = with(&[&quick, &slow], PIPELINE).start().await;
    let task = gateway.client("f").start("go").await;
    all_in(&slow, 2, TaskState::Working).await;

    gateway.reload(|setup| setup.toml("flows.f.stages = [{ branches = [{ agent = 'quick' }] }]")).await;
    assert_eq!(value(&gateway.client("f").send("new").await), json!(["new"]));
    slow.release();
    assert_eq!(value(&gateway.client("f").wait_for(&task.id, TaskState::Completed).await), OUTPUT);
}

#[tokio::test]
async fn an_open_question_and_a_later_cancel_survive_a_kill() {
    let asker = Agent::new("asker", |job| async move {
        job.ask("Which size?").await;
        job.ask("Which colour?").await;
    });
    let asker = asker.run().await;
    let gateway = with(&[&asker], "").spawn().await;
    let fan_out = Part::data(&json!({ "fanOut": { "branches": [{ "agent": "asker" }] } }));
    let task = gateway.client("gateway").send(vec![Part::text("a shirt"), fan_out]).await;
    assert_eq!(task.said(), "Which size?");

    let gateway = gateway.kill().await.spawn().await;
    assert_eq!(gateway.client("gateway").send(task.follow_up("M")).await.said(), "Which colour?");

    let gateway = gateway.kill().await.spawn().await;
    gateway.client("gateway").cancel(&task.id).await.unwrap();
    all_in(&asker, 1, TaskState::Canceled).await;
    assert_eq!(asker.messages().len(), 2);
}

#[tokio::test]
async fn kills_at_arbitrary_moments_never_repeat_a_branch() {
    let echo = Agent::echo("echo").run().await;
    let flow =
        "flows.f.stages = [{ branches = [{ agent = 'echo', for_each = '$[*]' }], max_parallel = 3, min_success = 0 }]";
    let mut gateway = with(&[&echo], flow).spawn().await;
    let items = Vec::from_iter((0..60).map(|n| n.to_string()));
    let task = gateway.client("f").start(json!(items)).await;
    for sent in [1, 15, 30] {
        until("more branches", || echo.messages().len() >= sent).await;
        gateway = gateway.kill().await.spawn().await;
    }

    let task = gateway.client("f").wait_for(&task.id, TaskState::Completed).await;
    let sent: Vec<_> = echo.messages().iter().map(|message| message.text()).collect();
    for (item, reason) in items.iter().zip(column(&task, "reason")) {
        // A send that the kill cut short is the only kind that may be missing.
        let times = sent.iter().filter(|text| *text == item).count();
        assert!(times == 1 || (times == 0 && reason == "outcome-unknown"), "{item} was sent {times} times: {reason}");
    }
}

#[tokio::test]
async fn replicas_share_a_conversation_and_take_over_from_each_other() {
    let asker = Agent::new("asker", |job| async move {
        let answers = [job.ask("Which size?").await.text(), job.ask("Which colour?").await.text()];
        job.complete(Part::text(answers.join(" ")));
    });
    let asker = asker.run().await;
    let flows = "flows.inner.stages = [{ branches = [{ agent = 'asker' }] }]
        flows.f.stages = [{ branches = [{ agent = 'inner' }], reduce.kind = 'concat' }]";
    let Some(setup) = with(&[&asker], flows).postgres() else { return };
    let (first, second) = (setup.clone().start().await, setup.start().await);

    let task = first.client("f").send("a shirt").await;
    assert_eq!(second.client("f").send(task.follow_up("M")).await.said(), "Which colour?");
    first.stop().await;
    assert_eq!(value(&second.client("f").send(task.follow_up("red")).await), json!(["M red"]));
    assert_eq!(asker.messages().len(), 3);
}
