//! The `send` command.

use a2a_gateway::internals::a2a::{Operation, Part};
use a2a_gateway::internals::samples::Job;
use serde_json::{Value, json};

use crate::support::*;

async fn send(agent: &Running, args: &[&str]) -> Output {
    run(command(&["send", agent.url()]).args(args)).await
}

#[tokio::test]
async fn it_shows_the_progress_of_an_agent_in_any_dialect() {
    for dialect in Dialect::ALL {
        let agent = Agent::new("a", |job| async move {
            job.working("thinking\x1b[2J");
            job.chunk("poem", Part::text("Roses "), false, false);
            job.chunk("poem", Part::text(job.text()), true, true);
        });
        let agent = agent.dialects(&[dialect]).run().await;
        let output = send(&agent, &["are red"]).await;
        assert_eq!(output.code, 0, "{output:?}");
        assert!(output.stdout.starts_with(&format!("[task] {}", agent.tasks()[0].id)), "{output:?}");
        assert!(
            output.stdout.ends_with("[working] thinking\\u{1b}[2J\n[artifact] poem\nRoses are red\n[completed]\n"),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn it_polls_when_a_stream_is_refused_or_breaks() {
    let script = |job: Job| async move {
        job.chunk("result", Part::text("one "), false, false);
        job.break_streams();
        job.hold().await;
        job.chunk("result", Part::text("two"), true, true);
    };
    let liar = Agent::new("a", script).poll_only().card(|card| card["capabilities"]["streaming"] = json!(true));
    for agent in [liar, Agent::new("a", script)] {
        let agent = agent.run().await;
        let release = async {
            until("a poll", || agent.count(Operation::GetTask) > 0).await;
            agent.release();
        };
        let (output, ()) = tokio::join!(send(&agent, &["hi"]), release);
        assert_eq!((output.code, agent.tasks().len()), (0, 1), "{output:?}");
        assert_eq!((output.stdout.matches("one ").count(), output.stdout.matches("two").count()), (1, 1), "{output:?}");
    }
}

#[tokio::test]
async fn a_question_can_be_answered() {
    let script =
        |job: Job| async move { job.complete(Part::text(format!("size {}", job.ask("Which size?").await.text()))) };
    for agent in [Agent::new("a", script), Agent::new("a", script).poll_only()] {
        let agent = agent.run().await;
        let asked = send(&agent, &["a shirt"]).await;
        let id = agent.tasks()[0].id.to_string();
        assert!(
            asked.code == 3 && asked.stdout.contains("[input-required] Which size?") && asked.stderr.contains(&id),
            "{asked:?}"
        );
        let answered = send(&agent, &["M", "--task", &id]).await;
        assert!(answered.code == 0 && answered.stdout.contains("size M"), "{answered:?}");
    }
}

#[tokio::test]
async fn options_reach_the_agent_and_json_comes_back() {
    let agent =
        Agent::new("a", |job| async move { job.reply(job.message().parts.clone()) }).bearer("token").run().await;
    let output =
        send(&agent, &["hi\u{9b}", "--bearer", "token", "--data", r#"{"n":1}"#, "--skill", "s", "--json"]).await;
    let reply: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(reply["message"]["parts"], json!([{"text": "hi\u{9b}"}, {"data": {"n": 1}}]));
    assert!(!output.stdout.contains('\u{9b}'));
    assert_eq!(agent.messages()[0].metadata.as_ref().unwrap().get(), r#"{"skillId":"s"}"#);
}

#[tokio::test]
async fn failures_exit_with_their_cause() {
    let cases = [
        (Agent::new("a", |job| async move { job.fail("no") }), "1h", "the task ended as failed"),
        (Agent::echo("a").bearer("token"), "1h", "HTTP 401"),
        (Agent::holding("a"), "200ms", "did not end within 200ms"),
    ];
    for (agent, timeout, cause) in cases {
        let output = send(&agent.run().await, &["hi", "--timeout", timeout]).await;
        assert!(output.code == 1 && output.stderr.contains(cause), "{output:?}");
    }
}
