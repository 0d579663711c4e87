//! Stores that a gateway of format 1 wrote. `format1/write.py` made them, and shows what is in them.
//!
//! One task in them is dated far ahead, which would move the ids of every test in this process. So
//! only the real binary opens them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use a2a_gateway::internals::a2a::{ErrorKind, Message, Part, Role, Task, TaskState};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{database, execute, file, is_sqlite, number, try_open};
use crate::support::{Agent, Process, Run, Setup, TaskExt, command, eventually, until};

/// A store of format 1, and its tasks as their callers last saw them.
async fn old_store(setup: Setup) -> (Setup, HashMap<String, Task>) {
    let setup = setup.toml(include_str!("format1/gateway.toml")).file("key.pem", include_str!("format1/key.pem"));
    let setup = setup.toml("callers.suspended = { api_key = 'other-key-0123456789abcdef0123456789', agents = ['*'] }");
    let (dump, tasks) = if is_sqlite(&setup).await {
        (include_str!("format1/sqlite.sql"), include_str!("format1/sqlite.json"))
    } else {
        (include_str!("format1/postgres.sql"), include_str!("format1/postgres.json"))
    };
    execute(&setup, dump).await;
    (setup, serde_json::from_str(tasks).unwrap())
}

/// The same with no open task and no agent, since only one test at a time can listen at the stores' address.
async fn old_store_offline(setup: Setup) -> (Setup, HashMap<String, Task>) {
    let (setup, tasks) = old_store(setup).await;
    if is_sqlite(&setup).await {
        execute(&setup, "DELETE FROM log WHERE pos > (SELECT filed FROM meta)").await;
    }
    execute(&setup, "UPDATE tasks SET open = 0").await;
    (setup.without("agents.a").without("flows.f"), tasks)
}

fn key(task: &Task) -> i64 {
    task.id.parse::<a2a_gateway::internals::tasks::TaskId>().unwrap().key()
}

/// The agent and the webhook, at the address that the stores hold.
#[derive(Default)]
struct Partner {
    has_finished: AtomicBool,
    sends: Mutex<Vec<Value>>,
    notifications: Mutex<Vec<Value>>,
    /// The tasks that a message or a cancel has ended, with their states.
    ended: Mutex<HashMap<String, &'static str>>,
}

impl Partner {
    async fn start() -> (Arc<Self>, AbortOnDropHandle<()>) {
        let listener = eventually("the port", async || TcpListener::bind("127.0.0.1:9714").await.ok()).await;
        let partner = Arc::new(Self::default());
        let (agent, webhook) = (partner.clone(), partner.clone());
        let card = Json(serde_json::from_str::<Value>(include_str!("format1/card.json")).unwrap());
        let app = Router::new()
            .route("/", post(async move |Json(call)| Json(agent.answer(&call))))
            .route("/hook", post(async move |Json(event)| webhook.notifications.lock().push(event)))
            .fallback(get(async move || card.clone()));
        (partner, AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, app).await.unwrap() })))
    }

    fn answer(&self, call: &Value) -> Value {
        let (method, params) = (call["method"].as_str().unwrap(), &call["params"]);
        let id = params["id"].as_str().or(params["message"]["taskId"].as_str()).unwrap_or("new");
        if method == "SendMessage" {
            self.sends.lock().push(params["message"]["parts"].clone());
            self.ended.lock().insert(id.into(), "COMPLETED");
        } else if method == "CancelTask" {
            self.ended.lock().insert(id.into(), "CANCELED");
        }
        let state = match self.ended.lock().get(id) {
            Some(state) => state,
            None if id.starts_with("ask") => "INPUT_REQUIRED",
            None if id.starts_with("work") && self.has_finished.load(Ordering::Relaxed) => "COMPLETED",
            None => "WORKING",
        };
        let mut task = json!({"id": id, "contextId": "theirs", "status": {"state": format!("TASK_STATE_{state}")}});
        if state == "COMPLETED" {
            task["artifacts"] = json!([{"artifactId": "out", "parts": [{"text": "at last"}]}]);
        }
        json!({"jsonrpc": "2.0", "id": call["id"], "result": if method == "SendMessage" { json!({"task": task}) } else { task }})
    }
}

#[tokio::test]
async fn an_old_store_opens_whole_and_its_live_tasks_come_to_their_end() {
    let (partner, _server) = Partner::start().await;
    let (setup, tasks) = old_store(Setup::new()).await;
    let count = async |query: &str| number(&setup, query).await;
    let (totals, documents) = ("SELECT SUM(total) FROM accounts", "SELECT COUNT(*) FROM documents");
    let (totals_before, documents_before) = (count(totals).await, count(documents).await);
    let by_number = "SELECT COUNT(*) FROM charges WHERE item LIKE '%/%'";
    assert_eq!(count(by_number).await, 4, "two branches, each in two budgets");

    let gateway = setup.clone().spawn().await;
    let client = gateway.client("a");
    assert_eq!((count(totals).await, count(by_number).await), (totals_before, 0));
    let flow = gateway.admin_get(&format!("/admin/tasks/{}", tasks["flow"].id)).await;
    for branch in [0, 1] {
        let id = flow["children"][branch]["id"].as_str().unwrap();
        assert_eq!(count(&format!("SELECT COUNT(*) FROM charges WHERE item = '{id}' AND amount > 0")).await, 2);
    }
    let waits = format!("SELECT COUNT(*) FROM tasks WHERE wake_at = status_at AND key = {}", key(&tasks["asked"]));
    assert_eq!(count(&waits).await, 1);
    assert!(count(documents).await >= documents_before);
    assert_eq!(count("SELECT COUNT(*) FROM documents WHERE kind = 'ledger'").await, 0);
    let suspended = client.clone().bearer("other-key-0123456789abcdef0123456789").try_send("x").await;
    assert_eq!(suspended.unwrap_err().kind, ErrorKind::Forbidden);

    for name in ["repeated", "done", "owes_webhook", "asked"] {
        assert_eq!(client.get(&tasks[name].id).await, tasks[name], "{name}");
    }
    let message = |text: &str| Message { message_id: text.into(), ..Message::new(Role::User, vec![Part::text(text)]) };
    assert_eq!(client.send(message("done once")).await.id, tasks["repeated"].id);
    let answer = Message { task_id: tasks["asked"].id.clone(), ..message("this one") };
    assert_eq!(client.send(answer).await.output(), "at last");
    client.wait_for(&tasks["canceling"].id, TaskState::Canceled).await;
    partner.has_finished.store(true, Ordering::Relaxed);
    assert_eq!(client.wait_for(&tasks["working"].id, TaskState::Completed).await.output(), "at last");
    gateway.client("f").wait_for(&tasks["flow"].id, TaskState::Completed).await;
    until("the webhook", || json!(*partner.notifications.lock()).to_string().contains("TASK_STATE_COMPLETED")).await;
    assert_eq!(*partner.sends.lock(), [json!([{"text": "this one"}])], "no message is sent again");
    assert_eq!(gateway.admin_get("/admin/overview").await["unreadable"], 0);
}

#[tokio::test]
async fn an_old_task_keeps_the_settings_that_the_upgrade_found() {
    let (partner, _server) = Partner::start().await;
    let (setup, tasks) = old_store(Setup::new()).await;
    let new = Agent::echo("new").run().await;
    let mut gateway = setup.spawn().await;
    gateway.reload(|setup| setup.toml(&format!("agents.a.url = '{}'", new.url()))).await;
    let gateway = gateway.stop().await.spawn().await;
    assert_eq!(gateway.client("a").send(tasks["asked"].follow_up("this one")).await.output(), "at last");
    assert_eq!((partner.sends.lock().len(), new.received().len()), (1, 0));
}

/// Adds commits of format 1 to a task: many small ones, then one with this text as an artifact.
async fn lengthen(setup: &Setup, task: &Task, commits: i64, text: &str) {
    let key = key(task);
    let version = number(setup, &format!("SELECT version FROM tasks WHERE key = {key}")).await;
    let artifact = json!({"artifact": {"artifact": {"artifactId": "large", "parts": [{"text": text}]}}});
    let (seqs, last) = (Vec::from_iter(version + 1..=version + commits), version + commits);
    let body = |seq: &i64| {
        let change = if *seq == last { artifact.clone() } else { json!({"note": "n"}) };
        json!([{"seq": seq, "at": 1, "change": change}]).to_string().into_bytes()
    };
    let bodies: Vec<_> = seqs.iter().map(body).collect();
    if is_sqlite(setup).await {
        let mut db = file(setup);
        let db = db.transaction().unwrap();
        for (seq, body) in seqs.iter().zip(&bodies) {
            let insert = "INSERT INTO log (key, prev, seq, body) SELECT key, head, ?, ? FROM tasks WHERE key = ?";
            db.execute(insert, (seq, body, key)).unwrap();
            db.execute("UPDATE tasks SET head = last_insert_rowid() WHERE key = ?", [key]).unwrap();
        }
        db.execute("UPDATE meta SET filed = last_insert_rowid()", []).unwrap();
        db.commit().unwrap();
    } else {
        let insert = "INSERT INTO log SELECT key, tail, seq, 1, body
                      FROM tasks, unnest($1::bigint[], $2::bytea[]) added (seq, body) WHERE key = $3";
        database(setup).await.execute(insert, &[&seqs, &bodies, &key]).await.unwrap();
    }
    execute(setup, &format!("UPDATE tasks SET version = {last} WHERE key = {key}")).await;
}

#[tokio::test]
async fn a_migration_that_is_killed_goes_on_and_two_may_run_at_once() {
    let (setup, tasks) = old_store_offline(Setup::new()).await;
    let text = "large ".repeat(100_000);
    lengthen(&setup, &tasks["done"], 20_000, &text).await;
    let config = setup.write().await;
    let batches = async || number(&setup, "SELECT MAX(number) FROM migration_batches").await;
    for _ in 0..3 {
        let mut process = Process::spawn(command(&["serve", "--config"]).arg(&config));
        process.line_with("migrating the store's commits").await;
        let before = batches().await;
        eventually("a batch", async || (batches().await > before).then_some(())).await;
        process.signal("KILL");
        process.wait().await;
    }
    let unconverted =
        "SELECT COUNT(*) FROM log WHERE substr(body, 1, 1) <> (SELECT substr(body, 1, 1) FROM log ORDER BY 1 LIMIT 1)";
    assert!(number(&setup, unconverted).await > 0, "the migration was cut short");

    let replicas = if is_sqlite(&setup).await { 1 } else { 2 };
    for gateway in futures_util::future::join_all((0..replicas).map(|_| setup.clone().spawn())).await {
        let page = gateway.admin_get(&format!("/admin/tasks/{}?payloads=true", tasks["done"].id)).await;
        assert!(page["task"]["artifacts"][1]["parts"][0]["text"] == text, "{}", page["unreadable"]);
    }
    assert_eq!(number(&setup, unconverted).await, 0);
    assert_eq!(number(&setup, "SELECT SUM(length(body)) FROM parts").await, text.len() as i64);
}

#[tokio::test]
async fn a_damaged_task_keeps_its_bytes_and_is_set_aside() {
    let (setup, tasks) = old_store_offline(Setup::new()).await;
    let first_commit = format!("key = {} AND seq = 1", key(&tasks["done"]));
    execute(&setup, &format!("UPDATE log SET body = substr(body, 1, 300) WHERE {first_commit}")).await;
    execute(&setup, &format!("CREATE TABLE kept AS SELECT body FROM log WHERE {first_commit}")).await;

    let gateway = setup.clone().spawn().await;
    let overview = gateway.admin_get("/admin/overview").await;
    assert_eq!((&overview["unreadable"], &overview["unreadableTasks"][0]["id"]), (&json!(1), &json!(tasks["done"].id)));
    assert_eq!(number(&setup, "SELECT COUNT(*) FROM log WHERE body = (SELECT body FROM kept)").await, 1);
    assert_eq!(gateway.admin_get(&format!("/admin/tasks/{}", tasks["asked"].id)).await["unreadable"], Value::Null);
}

#[tokio::test]
async fn nothing_is_migrated_while_an_old_replica_renews_its_lease() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (setup, _) = old_store_offline(setup).await;
    let renew = "INSERT INTO replicas AS r VALUES (1, now() + interval '3 s', NULL, 0)
                 ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, given_up = r.given_up";
    let old_replica = database(&setup).await;
    old_replica.batch_execute(renew).await.unwrap();
    let keep_renewing = async {
        while old_replica.batch_execute(renew).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        refused = try_open(&setup) => assert!(refused.unwrap_err().to_string().contains("stop every replica")),
        () = keep_renewing => panic!("the store was migrated"),
    }
    assert_eq!(number(&setup, "SELECT MAX(version) FROM migrations").await, 1);

    // Once it has fallen silent, its lease is waited out.
    let _gateway = setup.clone().spawn().await;
    assert!(old_replica.batch_execute(renew).await.is_err(), "if it wakes, it is fenced off");
}
