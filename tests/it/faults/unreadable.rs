//! What the gateway accepts, it can read again. A task that is damaged all the same harms no other.

use a2a_gateway::a2a::{ErrorKind, Json, ListTasks, MAX_ITEMS, Message, Part, TaskState};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// The most unknown fields that 0.3 allows a part. As 1.0, the one inside `file` is one too many.
fn crowded_part() -> Value {
    let mut part = json!({"kind": "file", "file": {"uri": "https://files.example/x", "note": 1}});
    (0..256).for_each(|n| part[format!("u{n}")] = n.into());
    part
}

#[tokio::test]
async fn a_part_that_only_one_dialect_accepts_reads_back_after_a_crash() {
    let agent = Agent::echo("echo").dialects(&[Dialect::V03]).run().await;
    let gateway = Setup::new().agent(&agent).spawn().await;
    let message = json!({"messageId": "m", "role": "user", "parts": [crowded_part()]});
    let sent = gateway.client("echo").dialect(Dialect::V03).rpc("message/send", json!({"message": message})).await;
    let task = &sent.json["result"];
    // Once as the caller's, and once as the agent's.
    assert_eq!([&task["history"][0]["parts"][0], &task["artifacts"][0]["parts"][0]], [&crowded_part(); 2]);

    let gateway = gateway.kill().await.start().await;
    let read = gateway.client("echo").dialect(Dialect::V03).rpc("tasks/get", json!({"id": task["id"]})).await;
    assert_eq!(&read.json["result"], task);
}

#[test]
fn no_limit_on_counts_applies_to_commands_between_replicas() {
    use a2a_gateway::tasks::{Command, IdempotencyKey, Turn};

    let mut message = Message { extensions: vec!["e".into(); MAX_ITEMS + 1], .."hi".into_message() };
    message.extra.0.extend((0..300).map(|n| (format!("u{n}").into(), Json::of(&n))));
    assert!(Json::of(&message).parse::<Message>().is_err(), "a peer may not send this");
    let turn = Turn {
        idempotency_key: IdempotencyKey::unique(),
        request: message.into(),
        extensions: Vec::new(),
        sealed_headers: Default::default(),
    };
    let command = Json::of(&Command::FollowUp(Box::new(turn.clone()))).parse().unwrap();
    assert!(matches!(command, Command::FollowUp(read) if *read == turn));
}

#[tokio::test]
async fn damaged_tasks_block_neither_the_start_nor_the_recovery_of_others() {
    let agent = Agent::holding("a").run().await;
    let flow = "flows.f.stages = [{ branches = [{ agent = 'a', text = 'broken' }] }]";
    // One task is recovered at a time, oldest first, so one that came back would be in the way for good.
    let gateway = Setup::new().sqlite().agent(&agent).toml(flow).toml("limits.recovery_rate = 1").start().await;
    let mut tasks = Vec::new();
    for (name, text) in [("a", "broken"), ("a", "shredded"), ("f", "flow"), ("a", "healthy")] {
        tasks.push(gateway.client(name).start(vec![Part::text(text)]).await.id);
        until("the send", || agent.messages().len() == tasks.len()).await;
    }
    gateway.client("a").wait_for(&tasks[3], TaskState::Working).await;
    let setup = gateway.stop().await;

    let db = rusqlite::Connection::open(setup.dir().join("gateway.db")).unwrap();
    // With `flushed_pos` at 0 the whole log is read at the start, as its end is after a crash.
    let damage = r#"
        UPDATE log SET body = substr(body, 1, length(body) - 1) WHERE instr(body, CAST('broken' AS BLOB))
            AND key NOT IN (SELECT parent_key FROM tasks WHERE parent_key IS NOT NULL);
        UPDATE log SET body = x'00' WHERE instr(body, CAST('shredded' AS BLOB));
        UPDATE meta SET flushed_pos = 0"#;
    db.execute_batch(damage).unwrap();
    drop(db);

    let mut gateway = setup.spawn().await;
    let client = gateway.client("a");
    gateway.client("f").wait_for(&tasks[2], TaskState::Failed).await;
    agent.release();
    assert_eq!(client.wait_for(&tasks[3], TaskState::Completed).await.output(), "healthy");
    for damaged in &tasks[..2] {
        assert!(gateway.process().line_with(damaged).await.contains("cannot be read"));
        assert_eq!(client.try_get(damaged).await.unwrap_err().kind, ErrorKind::Internal);
    }
    let listed = client.list(ListTasks::default()).await.unwrap().tasks;
    assert_eq!(Vec::from_iter(listed.iter().map(|task| &task.id)), [&tasks[3]]);
    assert_eq!(agent.messages().len(), 4);

    // The flow's branch is the third.
    let overview = gateway.admin_until("/admin/overview", |overview| overview["unreadable"] == 3).await;
    assert_eq!(overview["unreadableTasks"][1], json!({"id": tasks[1], "cause": "a commit has the unknown format 0"}));
    let page = gateway.admin_get(&format!("/admin/tasks/{}", tasks[1])).await;
    assert_eq!((&page["unreadable"], &page["agent"]), (&overview["unreadableTasks"][1]["cause"], &json!("a")));
    gateway.admin_get(&format!("/admin/tasks/{}?payloads=true", tasks[2])).await;
    let metrics = gateway.admin_request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(metrics.contains("a2a_gateway_unreadable_tasks 3"));

    let cli = async |args: &[&str]| {
        let mut command = command(&["tasks"]);
        command.args(args).env("A2A_ADMIN_URL", gateway.admin_url("")).env("A2A_ADMIN_TOKEN", ADMIN_TOKEN);
        let output = run(&mut command).await;
        assert_eq!(output.code, 0, "{output:?}");
        output.stdout
    };
    assert!(cli(&["unreadable"]).await.contains(tasks[1].as_str()));
    assert!(cli(&["show", &tasks[1]]).await.contains("unknown format 0"));
    for erased in &tasks[..3] {
        cli(&["erase", erased]).await;
    }
    assert_eq!(cli(&["unreadable"]).await.trim(), "No task is set aside.");
}
