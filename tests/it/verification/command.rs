//! The `verify` command's output and exit codes. What it catches is in the zoo.

use a2a_gateway::internals::a2a::{Request, Response, Task, TaskStatus};

use super::*;

/// Reports a cancel that an update then overwrites, as the Python 0.3 SDK sometimes does.
fn loses_its_first_cancel() -> Agent {
    let lost = Switch::default();
    Agent::new("racing", |job| async move { drop(job.ask("Which?").await) }).intercept(move |received| {
        let answer = match received.request {
            Request::CancelTask(cancel) if !lost.0.swap(true, Relaxed) => {
                let status = TaskStatus::new(TaskState::Canceled, None);
                Some(Ok(Response::Task(Task { id: cancel.id, status, ..Task::default() })))
            }
            _ => None,
        };
        async { answer }
    })
}

#[tokio::test]
async fn the_table_names_the_lie_and_keeps_a_cards_text_from_the_terminal() {
    let agent =
        animals::does_not_stream(true).card(|card| card["skills"][0]["id"] = "a\u{1b}[2J\u{9b}".into()).run().await;
    let output = run(&mut command(&["verify", agent.url()])).await;
    let row = output.stdout.lines().find(|line| line.trim().starts_with("streaming")).expect(&output.stdout);
    assert!(row.contains("contradicted") && row.contains("UNSUPPORTED_OPERATION"), "{row}");
    assert_eq!((output.code, output.stdout.contains('\u{1b}')), (1, false));
    let json = run(&mut command(&["verify", agent.url(), "--json"])).await.stdout;
    assert!(json.contains(r"\u009b") && !json.contains('\u{9b}'), "{json}");
}

#[tokio::test]
async fn honest_agents_of_every_kind_pass_a_full_exercise() {
    let mut agents = Vec::from(Dialect::ALL.map(|dialect| Agent::echo("one-dialect").dialects(&[dialect])));
    agents.extend([
        Agent::echo("polled").poll_only(),
        loses_its_first_cancel(),
        Agent::echo("stubborn").refuse_cancel(),
        Agent::new("asking", |job| async move { drop(job.ask("Which?").await) }),
        Agent::new("taskless", |job| async move { job.reply(vec![Part::text("Hello")]) }),
        Agent::new("failing", |job| async move { job.fail("Not today") }),
        Agent::new("hanging-up", |job| async move {
            job.chunk("result", Part::text("a"), false, false);
            job.break_streams();
            job.chunk("result", Part::text("b"), true, true);
        }),
    ]);
    for agent in agents {
        let agent = agent.run().await;
        let output = run(&mut command(&["verify", agent.url(), "--send", "hello"])).await;
        assert_eq!(output.code, 0, "{}: {}{}", agent.name(), output.stdout, output.stderr);
        assert!(agent.tasks().iter().all(|task| task.state().is_terminal()), "{} was left working", agent.name());
    }
}

#[tokio::test]
async fn an_old_agent_need_not_know_the_method_for_its_extended_card() {
    let agent = Agent::echo("old").dialects(&[Dialect::V03]).extended_card(|_| {});
    let agent = agent.card(|card| card["protocolVersion"] = "0.2.5".into());
    let agent = agent.refuse(Operation::GetExtendedCard, ErrorKind::MethodNotFound).run().await;
    let output = run(&mut command(&["verify", agent.url(), "--json"])).await;
    let report = serde_json::from_str(&output.stdout).expect(&output.stderr);
    assert_eq!((output.code, &claim(&report, "extended-card")["counts"]["inconclusive"]), (0, &json!(1)), "{report:#}");
}

#[tokio::test]
async fn one_internal_error_is_no_false_version() {
    let erred = Switch::default();
    let agent = Agent::echo("both").dialects(&[Dialect::JsonRpc, Dialect::V03]).intercept(move |received| {
        let errs = received.dialect == Dialect::JsonRpc && !erred.0.swap(true, Relaxed);
        async move { errs.then(|| Err(Error::new(ErrorKind::Internal, "Try again"))) }
    });
    let agent = agent.run().await;
    let output = run(&mut command(&["verify", agent.url()])).await;
    assert!(output.code == 0 && output.stdout.contains("inconclusive"), "{}{}", output.stdout, output.stderr);
}

#[tokio::test]
async fn a_contract_without_probes_is_said_to_test_nothing() {
    let agent = Agent::echo("echo").run().await;
    let files = Setup::new().file("contract.toml", "[skills.echo]\nmax_latency = '1s'");
    let output = run(command(&["verify", agent.url(), "--contract", "contract.toml"]).current_dir(files.dir())).await;
    assert!(output.code == 0 && output.stderr.contains("has no probes"), "{}", output.stderr);
}

#[tokio::test]
async fn what_cannot_be_checked_exits_2_with_the_cause() {
    let (guarded, gone) = (Agent::echo("guarded").bearer(TOKEN).run().await, Agent::echo("gone").run().await);
    let busy = Agent::echo("busy").intercept_http(|call| {
        (!call.uri.path().contains("well-known")).then(|| StatusCode::SERVICE_UNAVAILABLE.into_response())
    });
    let busy = busy.run().await;
    gone.stop().await.unwrap();
    let files = Setup::new()
        .file("typo.toml", "[skills.guarded]\nprobe = []")
        .file("other.toml", "[skills.other]\nmax_latency = '1s'")
        .file("schema.toml", "[skills.guarded]\noutput_schema = 'missing.json'");

    for (args, cause) in [
        (&[gone.url()][..], "card"),
        (&[busy.url()], "503"),
        (&[guarded.url(), "--bearer", "wrong"], "401"),
        (&[guarded.url(), "--send", "hello"], "401"),
        (&[guarded.url(), "--contract", "typo.toml"], "unknown field `probe`"),
        (&[guarded.url(), "--contract", "other.toml"], "no skill"),
        (&[guarded.url(), "--contract", "schema.toml"], "missing.json"),
    ] {
        let output = run(command(&["verify"]).args(args).current_dir(files.dir())).await;
        assert!(output.code == 2 && output.stderr.contains(cause), "{args:?}: {} {}", output.code, output.stderr);
    }
}
