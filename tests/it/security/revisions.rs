//! A task keeps its settings and its address through reloads, restarts and rollouts, and a secret keeps to its address.

use std::sync::Arc;

use a2a_gateway::internals::a2a::{ErrorKind, Message, Operation, Part, Task, TaskState};
use a2a_gateway::internals::config::Config;
use a2a_gateway::internals::store;
use axum::response::IntoResponse;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

const OTHER_KEY: &str = "other-key-0123456789abcdef0123456";

/// Asks back, and gives the answer as its result.
async fn asking(name: &str) -> Running {
    let agent = Agent::new(name, |job| async move {
        let answer = job.ask("Which order?").await;
        job.artifact("result", answer.parts);
    });
    agent.run().await
}

fn at(name: &str, agent: &Running, token: &str) -> String {
    format!("agents.{name} = {{ url = '{}', probe_every = 'off', auth.bearer = '{token}' }}", agent.url())
}

/// The tokens that came with messages and cancels for `agent`, in order, without repeats.
fn tokens(agent: &Running) -> Vec<String> {
    let calls = agent.received().into_iter().filter(|call| call.request.operation() != Operation::GetTask);
    let shown = calls.filter_map(|call| call.headers.get("authorization").cloned());
    let mut tokens: Vec<_> = shown.map(|value| value.to_str().unwrap().replace("Bearer ", "")).collect();
    tokens.dedup();
    tokens
}

async fn finish(client: Client, task: &Task) {
    let done = client.send(task.follow_up("order 1")).await;
    assert_eq!(done.state(), TaskState::Completed, "{done:#?}");
}

/// The documents in which a stopped gateway's store keeps settings.
async fn histories(setup: &Setup) -> String {
    let store = store::open(&Config::load(&setup.write().await).unwrap().store).await.unwrap();
    let documents = store.documents("history").await.unwrap();
    store.close().await;
    documents.iter().map(|document| document.body.get()).collect()
}

#[tokio::test]
async fn a_task_keeps_its_view_and_its_contract_through_a_restart() {
    let agent = asking("a").await;
    let agent_skill = agent.card()["skills"][0]["id"].as_str().unwrap().to_owned();
    let settings = format!("view.keep = ['$.ok']\nskills.{agent_skill}.output_schema = 'schema.json'");
    let setup = Setup::new().file("schema.json", r#"{"required": ["ok"]}"#).agent_with(&agent, &settings);
    let gateway = setup.start().await;
    let (viewed, broken) = (gateway.client("a").send("hi").await, gateway.client("a").send("hi").await);

    let setup = gateway.stop().await.file("schema.json", "").without("agents.a.view").without("agents.a.skills");
    let gateway = setup.start().await;
    let (client, whole) = (gateway.client("a"), json!({"ok": 1, "more": 2}));
    assert_eq!(client.send(viewed.follow_up(whole.clone())).await.data("result"), json!({"ok": 1}));
    assert_eq!(client.send(broken.follow_up(json!({"more": 2}))).await.state(), TaskState::Failed);
    let new = client.send("hi").await;
    assert_eq!(client.send(new.follow_up(whole.clone())).await.data("result"), whole);
}

#[tokio::test]
async fn a_request_view_that_was_added_also_cuts_for_older_tasks() {
    let agent = asking("a").await;
    let mut gateway = Setup::new().agent(&agent).start().await;
    let task = gateway.client("a").send("hi").await;
    gateway.reload(|setup| setup.toml("agents.a.request_view.keep = ['$.order']")).await;
    gateway.client("a").send(task.follow_up(json!({"order": 1, "card": 2}))).await;
    assert_eq!(agent.messages()[1].parts, [Part::data(&json!({"order": 1}))]);
}

#[tokio::test]
async fn a_task_ends_at_its_old_address_with_the_last_secret_of_that_address() {
    for by_restart in [false, true] {
        let (old, new) = (asking("old").await, asking("new").await);
        let mut gateway = Setup::new().toml(&at("a", &old, "first")).start().await;
        let (answered, canceled) = (gateway.client("a").send("hi").await, gateway.client("a").send("hi").await);
        for change in [at("a", &old, "rotated"), at("a", &new, "moved")] {
            if by_restart {
                gateway = gateway.stop().await.toml(&change).start().await;
            } else {
                gateway.reload(|setup| setup.toml(&change)).await;
            }
        }
        gateway.client("a").send("a new task").await;
        finish(gateway.client("a"), &answered).await;
        gateway.client("a").cancel(&canceled.id).await.unwrap();
        until("the cancel", || old.tasks().iter().any(|task| task.state() == TaskState::Canceled)).await;
        assert_eq!((tokens(&old), tokens(&new)), (vec!["first".into(), "rotated".into()], vec!["moved".into()]));
        assert_eq!((old.messages().len(), new.messages().len()), (3, 1));
    }
}

#[tokio::test]
async fn a_task_that_began_before_any_card_was_read_finds_it_at_the_old_address() {
    let (old, new) = (Agent::echo("old").run().await, Agent::echo("new").run().await);
    old.stop().await.unwrap();
    let mut gateway = Setup::new().toml(&at("a", &old, "first")).start().await;
    let task = gateway.client("a").start("hi").await;
    gateway.reload(|setup| setup.toml(&at("a", &new, "moved"))).await;
    old.restart().await.unwrap();
    gateway.client("a").wait_for(&task.id, TaskState::Completed).await;
    assert_eq!((old.messages().len(), new.messages().len()), (1, 0));
}

#[tokio::test]
async fn after_a_rename_tasks_answer_to_both_names_and_use_the_new_secret() {
    for by_restart in [false, true] {
        let agent = asking("a").await;
        let mut gateway =
            Setup::new().toml(&at("a", &agent, "first")).toml("callers.tester.agents = 'a'").start().await;
        let (one, two) = (gateway.client("a").send("hi").await, gateway.client("a").send("hi").await);
        let rename = |setup: Setup| setup.without("agents.a").toml(&at("b", &agent, "first"));
        if by_restart {
            gateway = rename(gateway.stop().await).toml("callers.tester.agents = 'b'").start().await;
        } else {
            let mut events = gateway.client("a").subscribe(&one.id).await;
            gateway.reload(|setup| rename(setup).toml("callers.tester.agents = 'b'")).await;
            gateway.client("b").cancel(&one.id).await.unwrap();
            assert_eq!(events.finish().await.state(), TaskState::Canceled, "the stream stays open");
        }
        gateway.reload(|setup| setup.toml(&at("b", &agent, "rotated"))).await;
        assert_eq!(gateway.client("a").try_send("new").await.unwrap_err().kind, ErrorKind::AgentNotFound);
        assert_eq!(gateway.client("b").get(&one.id).await.id, one.id);

        // The secret is the address's, also once no name in the config leads there.
        gateway.reload(|setup| setup.without("agents.b")).await;
        let gateway = gateway.stop().await.start().await;
        finish(gateway.client("a"), &two).await;
        assert_eq!(tokens(&agent), ["first", "rotated"]);
    }
}

#[tokio::test]
async fn an_old_name_lets_no_caller_back_in() {
    let (agent, stranger) = (asking("a").await, asking("stranger").await);
    let (renamed, reused) = (at("b", &agent, "t"), at("a", &stranger, "u"));
    let withdrawals: [&[&str]; 4] = [
        &["agents.a.internal = true", ""],
        &["callers.other.agents = 'c'", ""],
        &["", &renamed, "callers.other.agents = 'a'"],
        &["", &renamed, "agents.b.internal = true", &reused],
    ];
    for changes in withdrawals {
        let caller = format!("callers.other = {{ api_key = '{OTHER_KEY}', agents = '*' }}");
        let mut gateway = Setup::new().toml(&caller).toml(&at("a", &agent, "t")).start().await;
        let task = gateway.client("a").bearer(OTHER_KEY).send("hi").await;
        gateway.reload(|setup| setup.toml(changes[0])).await;
        gateway.reload(|setup| setup.without("agents.a").toml(changes[1])).await;
        for change in &changes[2..] {
            gateway.reload(|setup| setup.toml(change)).await;
        }
        let gateway = gateway.stop().await.start().await;
        for name in ["a", "b"] {
            let client = gateway.client(name).bearer(OTHER_KEY);
            assert!(client.try_get(&task.id).await.is_err(), "under {name} after {changes:?}");
            assert!(client.list(Default::default()).await.ok().is_none_or(|page| page.tasks.is_empty()));
        }
    }
}

#[tokio::test]
async fn tasks_of_an_agent_that_took_over_an_old_name_are_not_found_under_the_new_one() {
    let (agent, stranger) = (asking("a").await, asking("stranger").await);
    let mut gateway = Setup::new().toml(&at("a", &agent, "t")).start().await;
    let old = gateway.client("a").send("hi").await;
    gateway.reload(|setup| setup.without("agents.a").toml(&at("b", &agent, "t"))).await;
    gateway.reload(|setup| setup.toml(&at("a", &stranger, "u"))).await;
    let new = gateway.client("a").send("hi").await;
    assert_eq!(gateway.client("b").try_get(&new.id).await.unwrap_err().kind, ErrorKind::TaskNotFound);
    finish(gateway.client("b"), &old).await;
    assert_eq!((tokens(&agent), stranger.messages().len()), (vec!["t".into()], 1));
}

#[tokio::test]
async fn a_replica_with_an_older_config_finishes_a_task_by_its_newer_settings() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (old, new) = (asking("old").await, asking("new").await);
    let setup = setup.toml(&at("a", &old, "first"));
    let outdated = setup.clone().start().await;
    let newer = setup.toml(&at("a", &new, "moved")).toml(&at("added", &new, "moved"));
    let newer = newer.toml("agents.a.view.keep = ['$.ok']").start().await;
    let (moved, added) = (newer.client("a").send("hi").await, newer.client("added").send("hi").await);
    newer.stop().await;

    let done = outdated.client("a").send(moved.follow_up(json!({"ok": 1, "more": 2}))).await;
    assert_eq!(done.data("result"), json!({"ok": 1}));
    finish(outdated.client("added"), &added).await;
    assert_eq!((tokens(&old), tokens(&new)), (vec![], vec!["moved".into()]));
}

#[tokio::test]
async fn a_reload_says_how_many_live_tasks_it_leaves_behind() {
    let (a, b, c) = (asking("a").await, asking("b").await, asking("c").await);
    let mut gateway = Setup::new().agent(&a).agent(&b).agent(&c).spawn().await;
    for name in ["a", "b", "b", "c", "c", "c"] {
        gateway.client(name).send("hi").await;
    }
    let change = |setup: Setup| setup.without("agents.a").without("agents.b").toml(&at("d", &b, "t"));
    gateway.reload(|setup| change(setup).toml(&at("c", &a, "t"))).await;
    for (change, tasks) in [("was removed", 1), ("was renamed to d", 2), ("has a new address", 3)] {
        let line = eventually(change, async || {
            gateway.process().printed().lines().find(|line| line.contains(change)).map(str::to_owned)
        });
        let line = line.await;
        assert!(line.contains(&format!(r#""live_tasks":{tasks}"#)), "{line}");
    }
}

#[tokio::test]
async fn settings_are_stored_encrypted_and_only_while_a_task_needs_them() {
    let agent = asking("a").await;
    let gateway = Setup::new().sqlite().toml(&at("a", &agent, "SECRET")).start().await;
    let task = gateway.client("a").send("hi").await;
    let setup = gateway.stop().await.without("agents.a").start().await.stop().await;
    let stored = histories(&setup).await;
    assert!(stored.contains("fingerprint") && !stored.contains("SECRET") && !stored.contains("127.0.0.1"), "{stored}");

    let gateway = setup.start().await;
    finish(gateway.client("a"), &task).await;
    let setup = gateway.stop().await;
    let deleted = async || {
        setup.clone().start().await.stop().await;
        (!histories(&setup).await.contains("fingerprint")).then_some(())
    };
    eventually("the secret to be deleted", deleted).await;
}

#[tokio::test]
async fn a_cancel_that_is_still_owed_keeps_the_settings_of_a_removed_agent() {
    let agent = Agent::holding("a").run().await;
    // A replica would first leave the task to others for a minute.
    let gateway = Setup::new().sqlite().toml(&at("a", &agent, "first")).toml("agents.a.deadline = '2s'").start().await;
    let task = gateway.client("a").start("hi").await;
    gateway.client("a").wait_for(&task.id, TaskState::Working).await;
    agent.stop().await.unwrap();
    gateway.client("a").wait_for(&task.id, TaskState::Failed).await;

    let setup = gateway.stop().await.without("agents.a").start().await.stop().await;
    agent.restart().await.unwrap();
    let _gateway = setup.start().await;
    until("the cancel", || agent.count(Operation::CancelTask) > 0).await;
    assert_eq!(tokens(&agent), ["first"]);
}

#[tokio::test]
async fn a_card_file_is_not_needed_once_its_agent_is_removed() {
    let agent = asking("a").await;
    let setup = Setup::new().file("a.json", agent.card().to_string());
    let gateway = setup.toml("agents.a = { card = 'a.json', probe_every = 'off', auth.bearer = 't' }").start().await;
    let task = gateway.client("a").send("hi").await;
    let gateway = gateway.stop().await.file("a.json", "").without("agents.a").start().await;
    finish(gateway.client("a"), &task).await;
    assert_eq!(tokens(&agent), ["t"]);
}

#[tokio::test]
async fn a_new_signing_key_fails_no_task_of_an_agent_that_stays() {
    let agent = asking("a").await;
    let gateway = Setup::new().toml(&at("a", &agent, "t")).start().await;
    let task = gateway.client("a").send("hi").await;
    let gateway = gateway.stop().await.toml("server.signing_key = 'new-key.pem'").start().await;
    finish(gateway.client("a"), &task).await;
}

#[tokio::test]
async fn of_two_names_at_one_address_only_the_one_with_the_same_secret_is_renamed() {
    let agent = asking("a").await;
    let mut gateway = Setup::new().toml(&at("eu", &agent, "eu")).toml(&at("us", &agent, "us")).start().await;
    let (eu, us) = (gateway.client("eu").send("hi").await, gateway.client("us").send("hi").await);
    gateway.reload(|setup| setup.without("agents.eu").without("agents.us").toml(&at("europe", &agent, "eu"))).await;
    finish(gateway.client("us"), &us).await;
    finish(gateway.client("europe"), &eu).await;
    assert_eq!(tokens(&agent), ["eu", "us", "eu"]);
}

#[tokio::test]
async fn a_rename_in_two_steps_follows_later_secrets() {
    let agent = asking("a").await;
    let mut gateway = Setup::new().toml(&at("a", &agent, "first")).start().await;
    let task = gateway.client("a").send("hi").await;
    gateway.reload(|setup| setup.toml(&at("b", &agent, "first"))).await;
    gateway.reload(|setup| setup.without("agents.a")).await;
    gateway.reload(|setup| setup.toml(&at("b", &agent, "rotated"))).await;
    finish(gateway.client("a"), &task).await;
    assert_eq!(tokens(&agent), ["first", "rotated"]);
}

#[tokio::test]
async fn a_name_that_stays_for_other_callers_or_with_another_view_takes_over_no_tasks() {
    for difference in ["callers.tester.agents = 'a'", "agents.b.request_view.keep = ['$.order']"] {
        let agent = asking("a").await;
        let setup = Setup::new().toml(&at("a", &agent, "t")).toml(&at("b", &agent, "t"));
        let mut gateway = setup.toml(difference).start().await;
        let task = gateway.client("a").send("hi").await;
        gateway.reload(|setup| setup.without("agents.a")).await;
        assert!(gateway.client("b").try_get(&task.id).await.is_err(), "{difference}");
        finish(gateway.client("a"), &task).await;
    }
}

#[tokio::test]
async fn a_name_that_came_back_to_its_address_keeps_its_tasks_when_it_moves() {
    for (setup, by_restart) in [(Some(Setup::new()), false), (Setup::new().postgres(), true)] {
        let Some(setup) = setup else { continue };
        let (old, new) = (asking("old").await, asking("new").await);
        let mut gateway = setup.toml(&at("a", &old, "t")).toml("callers.tester.agents = 'a'").start().await;
        let mut task = None;
        for (removed, added) in [("a", at("b", &old, "t")), ("b", at("a", &old, "t")), ("a", at("a", &new, "u"))] {
            if removed == "a" {
                task = Some(gateway.client("a").send("hi").await);
            }
            let change = |setup: Setup| setup.without(&format!("agents.{removed}")).toml(&added);
            if by_restart {
                gateway = change(gateway.stop().await).start().await;
            } else {
                gateway.reload(change).await;
            }
        }
        finish(gateway.client("a"), &task.unwrap()).await;
    }
}

#[tokio::test]
async fn a_new_query_is_a_new_secret_under_the_same_name_and_another_agent_under_a_new_one() {
    let queries = Arc::<Mutex<Vec<String>>>::default();
    let seen = queries.clone();
    let script = |job: a2a_gateway::internals::samples::Job| async move { _ = job.ask("Which order?").await };
    let agent = Agent::new("a", script).dialects(&[Dialect::Rest]).intercept_http(move |head| {
        if head.uri.path().contains("message:") {
            seen.lock().push(head.uri.query().unwrap_or_default().to_owned());
        }
        None
    });
    let agent = agent.run().await;
    let endpoint = agent.card()["supportedInterfaces"][0]["url"].as_str().unwrap().to_owned();
    let with = |name, query| {
        format!("agents.{name} = {{ url = '{}', endpoint = '{endpoint}?{query}', probe_every = 'off' }}", agent.url())
    };
    let mut gateway = Setup::new().toml(&with("a", "code=1")).start().await;
    let (one, two) = (gateway.client("a").send("hi").await, gateway.client("a").send("hi").await);

    gateway.reload(|setup| setup.toml(&with("a", "code=2"))).await;
    finish(gateway.client("a"), &one).await;
    gateway.reload(|setup| setup.without("agents.a").toml(&with("b", "agent=other"))).await;
    finish(gateway.client("a"), &two).await;
    assert_eq!(*queries.lock(), ["code=1", "code=1", "code=2", "code=2"]);
}

#[tokio::test]
async fn a_replica_that_starts_with_an_old_config_does_not_restore_its_secret() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (old, new) = (asking("old").await, asking("new").await);
    let outdated = setup.toml(&at("a", &old, "revoked"));
    let mut gateway = outdated.clone().start().await;
    gateway.reload(|setup| setup.toml(&at("a", &old, "rotated"))).await;
    let task = gateway.client("a").send("hi").await;
    let setup = gateway.stop().await;
    outdated.toml(&at("a", &old, "revoked")).start().await.stop().await;
    let gateway = setup.toml(&at("a", &new, "moved")).start().await;
    finish(gateway.client("a"), &task).await;
    assert_eq!(tokens(&old), ["rotated"]);
}

#[tokio::test]
async fn a_send_in_doubt_is_not_repeated_with_another_credential() {
    for by_restart in [false, true] {
        let promise = json!([{
            "uri": "urn:a2a-gateway:extension:repeat-detection:v1",
            "params": {"callers": "all", "windowSeconds": 3600},
        }]);
        let sends = Arc::<Mutex<Vec<http::HeaderValue>>>::default();
        let seen = sends.clone();
        let agent = Agent::echo("a").dialects(&[Dialect::Rest]).refuse(Operation::ListTasks, ErrorKind::MethodNotFound);
        let agent = agent.card(move |card| card["capabilities"]["extensions"] = promise.clone());
        let agent = agent.intercept_http(move |head| {
            head.uri.path().contains("message:").then(|| {
                seen.lock().push(head.headers["authorization"].clone());
                StatusCode::BAD_GATEWAY.into_response()
            })
        });
        let agent = agent.run().await;
        let mut gateway = Setup::new().toml(&at("a", &agent, "first")).start().await;
        let task = gateway.client("a").start("pay").await;
        until("a repeat", || sends.lock().len() > 1).await;
        if by_restart {
            gateway = gateway.stop().await.toml(&at("a", &agent, "other")).start().await;
        } else {
            gateway.reload(|setup| setup.toml(&at("a", &agent, "other"))).await;
        }
        assert_eq!(gateway.client("a").wait_for(&task.id, TaskState::Failed).await.reason(), "outcome-unknown");
        assert!(sends.lock().iter().all(|token| token == "Bearer first"), "{sends:?}");
    }
}

#[tokio::test]
async fn contexts_and_references_follow_a_rename_and_not_the_old_name() {
    let (agent, stranger) = (Agent::echo("a").run().await, Agent::echo("stranger").run().await);
    let in_context = |references: &[&Task]| Message {
        context_id: "talk".into(),
        reference_task_ids: references.iter().map(|task| task.id.clone()).collect(),
        .."hi".into_message()
    };
    let mut gateway = Setup::new().toml(&at("a", &agent, "t")).start().await;
    let first = gateway.client("a").send(in_context(&[])).await;
    gateway.reload(|setup| setup.without("agents.a").toml(&at("b", &agent, "t"))).await;
    gateway.reload(|setup| setup.toml(&at("a", &stranger, "u"))).await;
    let foreign = gateway.client("a").send("hi").await;
    gateway.client("b").send(in_context(&[&first, &foreign])).await;

    let (theirs, sent) = (agent.tasks().remove(0), agent.messages().remove(1));
    assert_eq!((sent.context_id, sent.reference_task_ids), (theirs.context_id, vec![theirs.id]));
}
