//! What the gateway accepts, it can read again. A task that is damaged all the same harms no other.

use a2a_gateway::a2a::{ErrorKind, Json, ListTasks, MAX_ITEMS, Message, Part, TaskState};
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
fn no_limit_on_counts_applies_to_entries_or_to_commands_between_replicas() {
    use a2a_gateway::tasks::{Change, Command, Entry, IdempotencyKey, Turn};

    let mut message = Message { extensions: vec!["e".into(); MAX_ITEMS + 1], .."hi".into_message() };
    message.extra.0.extend((0..300).map(|n| (format!("u{n}").into(), Json::of(&n))));
    assert!(Json::of(&message).parse::<Message>().is_err(), "a peer may not send this");
    let turn = Turn {
        idempotency_key: IdempotencyKey::unique(),
        request: message.into(),
        extensions: Vec::new(),
        sealed_headers: Default::default(),
    };
    let entry = Entry { seq: 2, at: Default::default(), change: Change::Turn(turn.clone()) };
    assert!(Json::of(&entry).parse::<Entry>().unwrap() == entry);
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
        UPDATE log SET body = CAST(replace(CAST(body AS TEXT), '{"text":"broken"}', '{"text":0}') AS BLOB);
        UPDATE log SET body = x'00' WHERE instr(CAST(body AS TEXT), 'shredded');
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
}
