//! What counts as a branch's answer, and what a caller can read in a result.

use a2a_gateway::internals::a2a::{Event, Message, Role};
use serde_json::json;

use super::*;

/// Makes an artifact of each item in the list that it is sent, and completes.
async fn scripted() -> Running {
    let script = |job: a2a_gateway::internals::samples::Job| async move {
        for (id, item) in job.data().as_array().unwrap().iter().enumerate() {
            job.artifact(&id.to_string(), vec![item.as_str().map_or_else(|| Part::data(item), Part::text)]);
        }
        job.emit(job.status_event(TaskState::Completed, Vec::new()));
    };
    Agent::new("scripted", script).run().await
}

async fn broken() -> Running {
    Agent::new("broken", |job| async move { job.fail("out of stock") }).run().await
}

#[tokio::test]
async fn a_fan_out_gives_the_right_value_or_fails() {
    let agent = scripted().await;
    let gateway = with(&[&agent], "").start().await;
    let (majority, first) = (json!({ "kind": "majority" }), json!({ "kind": "first" }));
    for (reduce, answers, expected) in [
        (&majority, json!([["approve", "Done."], ["deny", "Done."], ["Deny.", "Done."]]), Ok(json!("deny"))),
        (&majority, json!([[""], [" "], ["approve"]]), Err("it gave no value")),
        (&first, json!([["real"], []]), Ok(json!("real"))),
        (&first, json!([[]]), Ok(json!(null))),
        (&json!({ "kind": "sum", "path": "$.n" }), json!([[r#"I count {"n": "2"}."#], [{ "n": 3 }]]), Ok(json!(5))),
        (&json!({ "kind": "sum", "path": "$.a[*].n" }), json!([[{ "a": [{ "n": 1 }, {}] }]]), Err("an item of its")),
    ] {
        let branch = |answer| json!({ "agent": "scripted", "data": answer });
        let branches = Value::from_iter(answers.as_array().unwrap().iter().map(branch));
        let stage = json!({ "branches": branches, "reduce": reduce, "max_parallel": 1 });
        let task = gateway.client("gateway").send(json!({ "fanOut": stage })).await;
        match expected {
            Ok(expected) => assert_eq!(value(&task), expected, "{stage}"),
            Err(cause) => assert!(task.state() == TaskState::Failed && task.said().contains(cause), "{task:#?}"),
        }
    }
}

#[tokio::test]
async fn an_answer_in_the_history_alone_is_the_value() {
    let agent = Agent::new("agent", |job| async move {
        job.working("pong");
        job.status(TaskState::Completed, "Task completed successfully");
    });
    let agent = agent.run().await;
    let gateway = with(&[&agent], "flows.f.stages = [{ branches = [{ agent = 'agent' }] }]").start().await;
    assert_eq!(value(&gateway.client("f").send("ping").await), json!(["pong"]));
}

#[tokio::test]
async fn a_client_that_reads_only_text_gets_the_result_once() {
    let echo = Agent::echo("echo").run().await;
    let flow = "flows.f.stages = [{ branches = [{ agent = 'echo' }], reduce.kind = 'first' }]";
    let gateway = with(&[&echo], flow).start().await;
    for (part, text) in [(Part::text("say \"hi\""), "say \"hi\""), (data(r#"{"p":0.10}"#), r#"{"p":0.10}"#)] {
        let task = gateway.client("f").send(vec![part.clone()]).await;
        assert!(task.artifacts[0].parts[0].as_data().is_some());
        assert_eq!(task.output() + &task.said(), text);
        let said = task.history.iter().filter(|message| message.role == Role::Agent);
        assert_eq!(Vec::from_iter(said.map(Message::text)), [text]);

        let mut events = gateway.client("f").stream(vec![part]).await;
        events.finish().await;
        let parts = events.seen.iter().filter_map(|event| match event {
            Event::ArtifactUpdate(update) => Some(&update.artifact.parts),
            _ => Some(&event.status()?.message.as_ref()?.parts),
        });
        assert_eq!(parts.flatten().filter_map(Part::as_text).collect::<String>(), text);
    }
}

#[tokio::test]
async fn the_result_says_who_was_left_out_at_every_level_and_behind_another_gateway() {
    let (two, wordy, broken) = (says("two", "2").await, says("wordy", r#""many""#).await, broken().await);
    let flows = "flows.whole.stages = [{ branches = [{ agent = 'two', repeat = 2 }], reduce.kind = 'first' }]
        flows.inner.stages = [{ branches = [{ agent = 'two' }, { agent = 'broken' }], min_success = 1, reduce.kind = 'sum' }]
        flows.f.stages = [{ branches = [{ agent = 'inner' }, { agent = 'wordy' }], min_success = 1, reduce.kind = 'sum' }]";
    let gateway = with(&[&two, &wordy, &broken], flows).start().await;
    let left_out =
        json!([{ "agent": "broken", "reason": "failed" }, { "agent": "wordy", "reason": "unusable-answer" }]);
    let expected = json!({ "value": 2, "leftOut": left_out });
    assert_eq!(gateway.client("f").send("go").await.data("result"), expected);
    assert_eq!(gateway.client("whole").send("go").await.data("result").get("leftOut"), None);

    let front =
        behind(&gateway, "f").toml("flows.f.stages = [{ branches = [{ agent = 'far' }], reduce.kind = 'sum' }]");
    assert_eq!(front.start().await.client("f").send("go").await.data("result"), expected);
}

#[tokio::test]
async fn the_text_and_who_was_left_out_obey_the_view() {
    let (supplier, broken) = (says("supplier", r#"{"price":96,"margin":"secret"}"#).await, broken().await);
    let stages = "stages = [{ branches = [{ agent = 'broken' }, { agent = 'supplier' }], max_parallel = 1, reduce.kind = 'first' }]";
    let flows = format!(
        "flows.cut = {{ view.keep = ['$.price'], {stages} }}
         flows.told = {{ view.keep = ['$.price', '$.leftOut[*].reason'], {stages} }}"
    );
    let gateway = with(&[&supplier, &broken], &flows).start().await;
    let task = gateway.client("cut").send("go").await;
    assert_eq!((task.data("result"), task.output()), (json!({ "value": { "price": 96 } }), r#"{"price":96}"#.into()));
    let shown = format!("{task:?}");
    assert!(!["secret", "broken", "supplier"].iter().any(|word| shown.contains(word)), "{shown}");
    assert_eq!(gateway.client("told").send("go").await.data("result")["leftOut"], json!([{ "reason": "failed" }]));
}

#[tokio::test]
async fn a_template_that_fails_is_named_with_its_place() {
    let echo = Agent::echo("echo").run().await;
    let when =
        "stages = [{ name = 'buy', branches = [{ agent = 'echo', name = 'cheap', when = 'input.price <= 1000' }] }]";
    let flows = format!(
        "flows.when = {{ {when} }}
         flows.hidden = {{ view.text = true, {when} }}
         flows.cut = {{ view.keep = ['$.price'], stages = [{{ branches = [{{ agent = 'echo', text = '{{{{ input.nope }}}}' }}] }}] }}
         flows.text.stages = [{{ branches = [{{ agent = 'echo', text = '{{{{ input.price > 1 }}}}' }}] }}]
         flows.expr.stages = [{{ branches = [{{ agent = 'echo' }}], reduce = {{ kind = 'expr', expr = 'results[0].price > 1' }} }}]"
    );
    let gateway = with(&[&echo], &flows).start().await;
    assert_eq!(value(&gateway.client("when").send(json!({ "price": "96.10" })).await), json!([{ "price": "96.10" }]));
    for (flow, cause) in [
        ("when", "stage 0 (`buy`), branch `cheap`: `when` failed: cannot compare null, in `input.price <= 1000`"),
        ("text", "stage 0, branch `echo`: `text` failed: cannot compare null on line 1, in `{{ input.price > 1 }}`"),
        ("expr", "stage 0: `expr` failed: cannot compare null, in `results[0].price > 1`"),
        ("hidden", "stage 0: `when` failed: cannot compare null."),
    ] {
        let task = gateway.client(flow).send(json!({ "price": null })).await;
        assert_eq!(task.reason(), "flow-error");
        assert!(task.said().contains(&format!("flow `{flow}`, {cause}")), "{}", task.said());
        if flow == "hidden" {
            let shown = gateway.admin_get(&format!("/admin/tasks/{}", task.id)).await.to_string();
            assert!(shown.contains("input.price <= 1000"), "{shown}");
        }
    }

    let task = gateway.client("cut").send(json!({})).await;
    assert!(task.reason() == "flow-error" && !format!("{task:?}").contains("nope"), "{task:#?}");
    let shown = gateway.admin_get(&format!("/admin/tasks/{}", task.id)).await["events"].to_string();
    let cause = "flow `cut`, stage 0, branch `echo`: `text` failed: undefined value on line 1, in `{{ input.nope }}`";
    assert!(shown.contains("Stage 0 begins") && shown.contains(cause), "{shown}");
}
