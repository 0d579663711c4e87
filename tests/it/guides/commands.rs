//! What the runbook says of `tasks`, `agents` and `callers`: their output, and their exit codes.

use a2a_gateway::internals::a2a::{Content, Message, TaskState};
use serde_json::Value;
use tokio::process::Command;

use crate::support::*;

fn admin(gateway: &Gateway, line: &str) -> Command {
    let mut command = command(&line.split(' ').collect::<Vec<_>>());
    command.env("A2A_ADMIN_URL", gateway.admin_url("")).env("A2A_ADMIN_TOKEN", ADMIN_TOKEN);
    command
}

/// What a command prints that has to exit with `code`: its output, or failing that its error.
async fn printed(gateway: &Gateway, line: &str, code: i32) -> String {
    let output = run(&mut admin(gateway, line)).await;
    assert_eq!(output.code, code, "{line}: {output:?}");
    if output.stdout.is_empty() { output.stderr } else { output.stdout }
}

async fn json(gateway: &Gateway, line: &str) -> Value {
    serde_json::from_str(&printed(gateway, &format!("{line} --json"), 0).await).unwrap()
}

#[tokio::test]
async fn tasks_are_found_by_filter_and_by_any_id() {
    let agent = Agent::echo("echo").run().await;
    let gateway = Setup::new()
        .agent(&agent)
        .toml("flows.twice.stages = [{ branches = [{ agent = 'echo', repeat = 2 }] }]")
        .start()
        .await;
    let task =
        gateway.client("echo").send(Message { message_id: "order-7".into(), .."the payload".into_message() }).await;
    let flow = gateway.client("twice").send("again").await;

    let table = printed(&gateway, "tasks list --agent twice", 0).await;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().take(4).collect();
    assert_eq!(row, [&*flow.id, "twice", "tester", "completed"]);
    assert_eq!(printed(&gateway, "tasks list --state live", 0).await, "No task matches.\n");
    let first = printed(&gateway, "tasks list --limit 3", 0).await;
    let last = json(&gateway, &format!("tasks list --cursor {}", first.split_whitespace().last().unwrap())).await;
    assert_eq!((last["tasks"][0]["id"].as_str(), &last["next"]), (Some(&*task.id), &Value::Null));

    for id in [&*task.id, &agent.tasks()[0].id, "order-7"] {
        let shown = printed(&gateway, &format!("tasks show {id}"), 0).await;
        assert!(shown.contains(&*task.id) && shown.contains("attempt") && !shown.contains("the payload"), "{shown}");
    }
    assert!(printed(&gateway, "tasks show order-7 --payloads", 0).await.contains("the payload"));
    assert!(printed(&gateway, &format!("tasks show {}", flow.id), 0).await.contains("BRANCH"));
}

#[tokio::test]
async fn a_bulk_cancel_has_a_dry_run_and_reports_refusals() {
    let (meek, stubborn) = (Agent::holding("meek").run().await, Agent::holding("stubborn").refuse_cancel().run().await);
    let gateway = Setup::new().agent(&meek).agent(&stubborn).start().await;
    for name in ["meek", "stubborn"] {
        let client = gateway.client(name);
        client.wait_for(&client.start("work").await.id, TaskState::Working).await;
    }
    assert!(printed(&gateway, "tasks cancel --state live --dry-run", 0).await.contains("Matched: 2. Nothing"));
    assert_eq!(meek.tasks()[0].state(), TaskState::Working);
    assert_eq!(printed(&gateway, "tasks cancel --state live", 1).await, "Matched: 2. Cancelled: 1. Refused: 1.\n");
    assert_eq!(meek.tasks()[0].state(), TaskState::Canceled);
}

#[tokio::test]
async fn watch_follows_a_task_to_its_end_and_the_feed_through_a_restart() {
    let agent = Agent::holding("busy").run().await;
    let (addr, _port) = super::reserve_port();
    let gateway = Setup::new().agent(&agent).toml(&format!("admin.listen = '{addr}'")).start().await;
    let client = gateway.client("busy");
    let (doomed, lucky) = (client.start("one").await, client.start("two").await);
    client.wait_for(&lucky.id, TaskState::Working).await;
    let mut one = Process::spawn(&mut admin(&gateway, &format!("tasks watch {}", doomed.id)));
    let mut all = Process::spawn(&mut admin(&gateway, "tasks watch --state completed --json"));
    one.line_with(&doomed.id).await;
    all.line_with("Waiting").await;

    client.cancel(&doomed.id).await.unwrap();
    assert_eq!(one.wait().await.code(), Some(1));
    assert!(one.printed().ends_with("canceled\n"), "{}", one.printed());

    let setup = gateway.stop().await;
    agent.release();
    let gateway = setup.start().await;
    let change: Value = serde_json::from_str(&all.line_with("{").await).unwrap();
    assert_eq!((&change["id"], &change["state"]), (&lucky.id.as_str().into(), &"completed".into()));
    printed(&gateway, &format!("tasks watch {}", lucky.id), 0).await;
}

#[tokio::test]
async fn exit_codes_tell_a_refusal_from_no_answer() {
    let liar = Agent::echo("liar").poll_only().card(|card| card["capabilities"]["streaming"] = true.into()).run().await;
    let gateway = Setup::new().agent(&liar).toml("admin.read_token = 'read-token-0123456789abcdef'").start().await;
    for (line, code, cause) in [
        ("agents verify liar", 1, "contradicted"),
        ("agents show nobody", 1, "no such agent"),
        ("agents approve liar", 1, "awaits approval"),
        ("callers suspend a/../b?c", 1, "no such caller"),
        ("tasks show absent", 1, "no task has the id"),
        ("tasks list --idle soon", 1, "idle"),
        ("callers suspend tester --token read-token-0123456789abcdef", 1, "token"),
        ("tasks cancel --dry-run", 1, "filter"),
        ("tasks cancel an-id --agent liar", 2, "cannot be used with"),
        ("tasks list --token wrong", 2, "token"),
        (&format!("tasks list --admin-url {}", gateway.url("")), 2, "is it the admin listener?"),
    ] {
        let said = printed(&gateway, line, code).await;
        assert!(said.contains(cause), "{line}: {said}");
    }
    liar.stop().await.unwrap();
    assert!(printed(&gateway, &format!("tasks list --admin-url {}", liar.url()), 2).await.contains("cannot reach"));

    // The config in the working directory must not lend its token to an address from elsewhere.
    let unnamed =
        run(admin(&gateway, "tasks list").env_remove("A2A_ADMIN_TOKEN").current_dir(gateway.setup.dir())).await;
    assert!(unnamed.code == 2 && unnamed.stderr.contains("no admin token"), "{unnamed:?}");
}

#[tokio::test]
async fn terminal_escapes_in_cards_and_messages_show_as_text() {
    const NASTY: &str = "red\u{1b}[31m\u{9b}2J\u{202e}";
    let agent = Agent::echo("echo").card(|card| card["name"] = NASTY.into()).run().await;
    let gateway = Setup::new().agent_with(&agent, "refresh = '1s'").start().await;
    let task = gateway.client("echo").send(NASTY).await;
    agent.edit_card(|card| card["description"] = NASTY.into());
    gateway.admin_until("/admin/agents/echo", |agent| agent["standing"] == "held").await;
    for line in ["agents show echo".into(), format!("tasks show {} --payloads", task.id)] {
        for form in ["", " --json"] {
            let shown = printed(&gateway, &format!("{line}{form}"), 0).await;
            assert!(shown.contains("[31m") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{shown:?}");
        }
    }
    assert_eq!(json(&gateway, "agents show echo").await["card"]["name"], NASTY);
}

#[tokio::test]
async fn show_keeps_every_digit_and_takes_no_empty_id() {
    const DATA: &str = r#"{"order":123456789012345678901234567890,"price":1.10}"#;
    let agent = Agent::echo("echo").run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    let task = gateway.client("echo").send(vec![Content::Data(DATA.parse().unwrap()).into()]).await;
    assert!(printed(&gateway, &format!("tasks show {} --payloads", task.id), 0).await.contains(DATA));
    assert!(printed(&gateway, "tasks show ", 1).await.contains("empty"));
}

#[tokio::test]
async fn backup_names_the_secret_that_its_store_needs() {
    let setup = Setup::new().toml("store.url = 'sqlite://${UNSET_DIRECTORY}/gateway.db'");
    setup.write().await;
    let output = run(command(&["backup", "copy.db"]).current_dir(setup.dir())).await;
    assert!(output.code == 1 && output.stderr.contains("UNSET_DIRECTORY is not set"), "{output:?}");
}

#[tokio::test]
async fn a_command_needs_the_admin_token_and_no_other_secret() {
    let gateway = Setup::new().start().await;
    let listen = format!("admin = {{ listen = '{}', token = '${{TOKEN}}' }}", gateway.admin_addr);
    let setup = Setup::new().toml(&listen).toml("callers.other.api_key = '${UNSET_KEY}'");
    setup.write().await;
    let mut list = command(&["callers", "list"]);
    let output = run(list.current_dir(setup.dir()).env_remove("TOKEN")).await;
    assert!(output.code == 2 && output.stderr.contains("TOKEN is not set"), "{output:?}");
    assert!(run(list.env("TOKEN", ADMIN_TOKEN)).await.stdout.contains("tester"));
}
