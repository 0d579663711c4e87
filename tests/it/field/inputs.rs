//! One small input for each way in which real agents stray.

use a2a_gateway::internals::a2a::TaskState::{Completed, Failed, InputRequired};
use a2a_gateway::internals::a2a::{Event, Part};
use serde_json::json;

use super::agent::*;
use super::*;

async fn behind_gateway(style: Style, script: Script) -> (ScriptedAgent, Gateway) {
    let agent = ScriptedAgent::start(style, script).await;
    let gateway = setup(&agent).start().await;
    (agent, gateway)
}

/// Checks that a blocking caller, a streaming caller, a flow and `send` each get the artifact `pong`, and that
/// the agent shows this departure with the last of their tasks.
async fn gives_pong(style: Style, script: Script, kind: &str) -> Task {
    let (agent, gateway) = behind_gateway(style, script).await;
    assert_eq!(flow_value(&gateway, "f").await, "pong");
    let streamed = gateway.client("a").stream("ping").await.finish().await;
    assert_eq!((streamed.state(), streamed.output().as_str()), (Completed, "pong"));
    let task = gateway.client("a").send("ping").await;
    assert_eq!((task.state(), task.output().as_str()), (Completed, "pong"));
    let shown = departure(&gateway, kind).await;
    assert_eq!((&shown["count"], &shown["task"]), (&json!(3), &json!(task.id)));

    let output = run(&mut command(&["send", &agent.url, "ping"])).await;
    assert!(output.code == 0 && output.stdout.contains("\npong\n[completed]"), "{output:?}");
    task
}

fn pong() -> Value {
    json!({"artifacts": [artifact(&["pong"])]})
}

#[tokio::test]
async fn an_artifact_that_is_only_in_the_record_is_fetched() {
    let stream = [snapshot("SUBMITTED", json!({})), status("COMPLETED", None)];
    gives_pong(Style::default(), script(stream, Some(task("COMPLETED", pong()))), "unstreamed-output").await;
}

#[tokio::test]
async fn messages_under_one_id_are_one_answer() {
    let stream =
        [status("WORKING", None), message("m", "po"), message("m", "n"), message("m", "g"), status("COMPLETED", None)];
    let task = gives_pong(Style::V03, script(stream, None), "message-chunks").await;
    assert_eq!(
        (agents_words(&task), &task.artifacts[0].parts[..]),
        (vec!["pong".to_owned()], &[Part::text("pong")][..])
    );
}

#[tokio::test]
async fn a_task_that_follows_the_final_status_is_read() {
    let stream = [status("WORKING", None), status("COMPLETED", None), Step::Pause(100), snapshot("COMPLETED", pong())];
    gives_pong(Style::V03, script(stream, None), "event-after-end").await;
}

#[tokio::test]
async fn an_answer_in_the_history_alone_is_the_answer() {
    let reply = [snapshot("COMPLETED", json!({"history": [asked(), said("m", "pong")]}))];
    let task = gives_pong(Style { cannot_stream: true, ..Style::V03 }, script(reply, None), "answer-in-history").await;
    assert_eq!(agents_words(&task), ["pong"]);
}

#[tokio::test]
async fn a_last_chunk_without_parts_stays_behind() {
    let stream = [
        snapshot("WORKING", json!({})),
        chunk(&["pong"], false, false),
        chunk(&[], true, true),
        status("COMPLETED", None),
    ];
    let task = gives_pong(Style::V03, script(stream.clone(), None), "empty-content").await;
    assert_eq!(task.artifacts[0].parts, [Part::text("pong")]);

    let (_agent, gateway) = behind_gateway(Style::V03, script(stream, None)).await;
    let mut events = gateway.client("a").stream("ping").await;
    events.finish().await;
    assert!(
        events
            .seen
            .iter()
            .all(|event| !matches!(event, Event::ArtifactUpdate(update) if update.artifact.parts.is_empty()))
    );
}

#[tokio::test]
async fn a_wrapped_task_in_the_old_version_is_read() {
    let style = Style { unwrapped: false, cannot_stream: true, ..Style::V03 };
    gives_pong(style, script([snapshot("COMPLETED", pong())], None), "mixed-versions").await;
}

#[tokio::test]
async fn a_stream_of_json_lines_is_read() {
    let stream = [snapshot("WORKING", json!({})), chunk(&["pong"], false, true), status("COMPLETED", None)];
    gives_pong(Style { json_lines: true, ..Style::V03 }, script(stream, None), "wrong-framing").await;
}

#[tokio::test]
async fn an_error_in_the_stream_fails_a_task_that_the_agent_leaves_working() {
    for style in [Style::V03, Style { rest: true, ..Style::default() }] {
        let stream = [status("WORKING", None), Step::Error(-32603, "model key refused")];
        let (_agent, gateway) = behind_gateway(style, script(stream, Some(task("WORKING", json!({}))))).await;
        let task = gateway.client("a").send("ping").await;
        assert_eq!((task.state(), task.reason().as_str()), (Failed, "agent-error"));
        assert!(task.said().contains("model key refused"), "{}", task.said());
        assert!(!departure(&gateway, "error-in-task").await.to_string().contains("model key"));
    }
}

#[tokio::test]
async fn an_error_in_the_stream_does_not_fail_a_task_that_completes() {
    let stream = [status("WORKING", None), Step::Error(-32603, "the stream timed out")];
    let (_agent, gateway) = behind_gateway(Style::default(), script(stream, Some(task("COMPLETED", pong())))).await;
    assert_eq!(gateway.client("a").send("ping").await.output(), "pong");
}

#[tokio::test]
async fn an_error_after_a_failed_status_is_its_cause() {
    let stream =
        [status("WORKING", None), status("FAILED", None), Step::Pause(100), Step::Error(-32603, "model exploded")];
    let (_agent, gateway) = behind_gateway(Style::default(), script(stream, Some(task("FAILED", json!({}))))).await;
    let task = gateway.client("a").send("ping").await;
    assert_eq!((task.state(), task.said().as_str(), task.reason().as_str()), (Failed, "model exploded", ""));
}

fn asks(record: Option<Value>) -> Script {
    let answered = script([status("WORKING", None), chunk(&["pong"], false, true), status("COMPLETED", None)], None);
    let stream = [status("WORKING", None), status("INPUT_REQUIRED", Some(said("q", "sure?")))];
    Script { follow_up: Some(Box::new(answered)), ..script(stream, record) }
}

#[tokio::test]
async fn a_question_stands_while_the_record_says_working() {
    let (agent, gateway) = behind_gateway(Style::default(), asks(Some(task("WORKING", json!({}))))).await;
    let asked = gateway.client("a").send("ping").await;
    departure(&gateway, "stale-record").await;
    assert!(agent.reads() >= 2);
    let asked = gateway.client("a").get(&asked.id).await;
    assert_eq!((asked.state(), asked.said().as_str()), (InputRequired, "sure?"));
    let done = gateway.client("a").send(asked.follow_up("yes")).await;
    assert_eq!((done.output().as_str(), agents_words(&done)), ("pong", vec!["sure?".to_owned()]));
}

#[tokio::test]
async fn a_follow_up_may_be_answered_under_another_task_id() {
    let mut script = asks(None);
    let renamed = json!({"task": {"id": "another-task", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact(&["pong"])]}});
    script.follow_up.as_mut().unwrap().stream = vec![Step::Event(renamed)];
    let (_agent, gateway) = behind_gateway(Style::default(), script).await;
    let asked = gateway.client("a").send("ping").await;
    let done = gateway.client("a").send(asked.follow_up("yes")).await;
    assert_eq!((done.id.clone(), done.output().as_str()), (asked.id, "pong"));
    departure(&gateway, "new-task-id").await;
}

#[tokio::test]
async fn the_history_has_this_tasks_words_once_and_no_earlier_tasks() {
    let so_far = ["po", "pon", "pong", "pong"].iter().enumerate();
    let mut stream = vec![snapshot("SUBMITTED", json!({"message": asked()}))];
    stream.extend(so_far.map(|(n, text)| status("WORKING", Some(said(&format!("s{n}"), text)))));
    stream.extend([chunk(&["pong"], false, true), status("COMPLETED", None)]);
    let earlier = json!({"messageId": "old", "role": "ROLE_USER", "parts": [{"text": "before"}]});
    let history = json!([earlier, said("e", "an earlier answer"), asked(), said("kept", "pong")]);
    let record = task("COMPLETED", json!({"history": history, "message": said("c", "Task completed successfully")}));
    let task = gives_pong(
        Style { unwrapped: true, old_shapes: true, ..Style::default() },
        script(stream, Some(record)),
        "foreign-history",
    )
    .await;
    assert_eq!((task.history.len(), agents_words(&task), task.said()), (2, vec!["pong".to_owned()], String::new()));
}

#[tokio::test]
async fn statuses_that_each_hold_all_the_text_take_no_quadratic_room() {
    let text = "word ".repeat(1500);
    let mut stream: Vec<_> =
        (1..=1500).map(|n| status("WORKING", Some(said(&format!("s{n}"), &text[..5 * n])))).collect();
    stream.push(status("COMPLETED", None));
    let (_agent, gateway) = behind_gateway(Style::default(), script(stream, None)).await;
    let mut events = gateway.client("a").stream("ping").await;
    let id = events.finish().await.id;
    assert!(events.seen.len() < 500, "{} events", events.seen.len());
    assert_eq!(agents_words(&gateway.client("a").get(&id).await), [text]);
}

#[tokio::test]
async fn a_blocking_caller_gets_tokens_as_one_text_and_a_stream_gets_them_once() {
    // The agent's record joins the first, and the second are cut at spaces.
    for (tokens, kept) in [(["po", "ng"], &["pong"][..]), (["it is ", "pong"], &["it is ", "pong"])] {
        let stream = [
            status("WORKING", None),
            chunk(&tokens[..1], false, false),
            chunk(&tokens[1..], true, true),
            status("COMPLETED", None),
        ];
        let record = task("COMPLETED", json!({"artifacts": [artifact(kept)]}));
        let (_agent, gateway) = behind_gateway(Style::V03, script(stream, Some(record))).await;
        assert_eq!(gateway.client("a").send("ping").await.artifacts[0].parts, [Part::text(tokens.concat())]);
        let mut events = gateway.client("a").stream("ping").await;
        events.finish().await;
        assert_eq!(events.seen.iter().filter(|event| matches!(event, Event::ArtifactUpdate(_))).count(), 2);
    }
}

#[tokio::test]
async fn a_bare_reply_in_chunks_is_one_message() {
    let bare =
        |text| Step::Event(json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": text}]}}));
    let (agent, gateway) = behind_gateway(Style::default(), script([bare("ok")], None)).await;
    // Replies that came whole say nothing about the next.
    for _ in 0..8 {
        gateway.client("a").try_send("ping").await.unwrap();
    }
    agent.play(script([bare("po"), Step::Pause(500), bare("ng")], None));
    let Ok(Event::Message(reply)) = gateway.client("a").try_send("ping").await else { panic!("no message") };
    assert_eq!(reply.parts, [Part::text("pong")]);
}

#[tokio::test]
async fn a_schema_and_a_view_judge_an_answer_that_came_as_messages() {
    let told = |json: &str| {
        let (head, tail) = json.split_at(5);
        script([status("WORKING", None), message("m", head), message("m", tail), status("COMPLETED", None)], None)
    };
    let agent = ScriptedAgent::start(Style::V03, told(r#"{"total":4,"card":"4111"}"#)).await;
    let lines = "[agents.a]\nview.keep = ['$.total']\nskills.work.output_schema = 'schema.json'";
    let gateway =
        setup(&agent).file("schema.json", r#"{"type": "object", "required": ["card"]}"#).toml(lines).start().await;
    let task = gateway.client("a").send("ping").await;
    assert_eq!((task.state(), task.output().as_str()), (Completed, r#"{"total":4}"#));
    assert!(!serde_json::to_string(&task).unwrap().contains("4111"));
    agent.play(told(r#"{"total":4}"#));
    assert_eq!(gateway.client("a").send("ping").await.reason(), "contract-violated");
}

#[tokio::test]
async fn a_probe_reads_an_answer_as_a_caller_would() {
    let stream = [status("WORKING", None), message("m", "po"), message("m", "ng"), status("COMPLETED", None)];
    let agent = ScriptedAgent::start(Style::V03, script(stream, None)).await;
    let gateway =
        setup(&agent).toml("agents.a.skills.work.probes = [{ text = 'ping', equals = 'pong' }]").start().await;
    let shown = gateway.admin(http::Method::POST, "/admin/agents/a/verify").await.json;
    let skill = shown["claims"].as_array().unwrap().iter().find(|claim| claim["claim"] == "skill:work").unwrap();
    assert_eq!(skill["verdict"], "verified", "{skill}");
}

#[tokio::test]
async fn a_progress_note_does_not_take_the_place_of_an_answer() {
    let note = |id, text| status("WORKING", Some(said(id, text)));
    let file = json!({"artifactId": "picture", "parts": [{"url": "https://files.example/cat.png"}]});
    let file = Step::Event(json!({"artifactUpdate": {"taskId": TASK, "contextId": CONTEXT, "artifact": file}}));
    let end = |text: Option<&str>| status("COMPLETED", text.map(|text| said("end", text)));
    let (agent, gateway) = behind_gateway(Style::default(), Script::default()).await;
    for (stream, value) in [
        (vec![note("a", "Sending the email"), end(Some("Done."))], json!("Done.")),
        (vec![note("a", "Half drawn"), file, end(None)], Value::Null),
        (vec![note("m", "Step 1"), note("m", "Step 2"), note("m", "42"), end(None)], json!("42")),
        (vec![note("a", "Ищу"), note("b", "Считаю"), note("c", "Москва"), end(None)], json!("Москва")),
        (vec![note("a", "1"), note("b", "1"), note("c", " apples"), end(None)], json!("11 apples")),
    ] {
        agent.play(script(stream, None));
        assert_eq!(flow_value(&gateway, "f").await, value);
    }
}

#[tokio::test]
async fn streamed_messages_give_way_to_the_agents_own_answer() {
    let begun = [status("WORKING", None), message("m", "p"), message("m", "o")];
    let (agent, gateway) = behind_gateway(Style::default(), Script::default()).await;
    for (rest, record) in [
        (vec![chunk(&["pong"], false, true), status("COMPLETED", None)], None),
        (vec![status("COMPLETED", Some(said("other", "pong")))], None),
        (vec![], Some(pong())),
        (vec![], Some(json!({"message": said("other", "pong")}))),
        (vec![], Some(json!({"history": [asked(), said("other", "pong")]}))),
    ] {
        agent.play(script([&begun[..], &rest].concat(), record.map(|more| task("COMPLETED", more))));
        let task = gateway.client("a").send("ping").await;
        assert_eq!(task.output(), "pong", "{task:#?}");
        assert!(agents_words(&task).len() <= 1, "{task:#?}");
        assert_eq!(gateway.client("a").stream("ping").await.finish().await.output(), "pong");
    }

    let question = [&begun[..], &[status("INPUT_REQUIRED", None)]].concat();
    let answered = script([status("WORKING", None), status("COMPLETED", Some(said("other", "ordered")))], None);
    agent.play(Script { follow_up: Some(Box::new(answered)), ..script(question, None) });
    let asked = gateway.client("a").send("ping").await;
    assert_eq!(agents_words(&asked), ["po"]);
    assert_eq!(answer(&gateway.client("a").send(asked.follow_up("yes")).await), "ordered");
}

#[tokio::test]
async fn the_agents_record_neither_repeats_nor_reorders_the_history() {
    let notes: Vec<_> = ["Working", "Working", "Step 1", "Step 10"]
        .iter()
        .zip(["a", "b", "c", "d"])
        .map(|(text, id)| said(id, text))
        .collect();
    let mut stream: Vec<_> = notes.iter().map(|note| status("WORKING", Some(note.clone()))).collect();
    stream.extend([chunk(&["pong"], false, true), status("COMPLETED", None)]);
    let record = task("COMPLETED", json!({"history": notes, "artifacts": [artifact(&["pong"])]}));
    let (_agent, gateway) = behind_gateway(Style::default(), script(stream, Some(record))).await;
    assert_eq!(agents_words(&gateway.client("a").send("ping").await), ["Working", "Step 1", "Step 10"]);
}
