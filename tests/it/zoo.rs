//! Every liar is caught on exactly its lie, by `verify` and by a gateway, and its honest twin on nothing.

pub mod animals;

use http::Method;
use serde_json::Value;

use self::animals::{NAME, SUM_SCHEMA, SUMS, TOKEN};
use crate::support::*;

/// The least that it takes to catch a lie.
#[derive(Clone, Copy, PartialEq)]
enum Caught {
    /// Probes that start no work.
    Harmlessly,
    /// Any task: a caller's, or one of `verify --send`.
    AtWork,
    /// What only `verify --send` does.
    ByExercise,
    /// Known-answer probes.
    ByContract,
    /// Those, under a latency bound that only the twin is given enough of.
    ByClock,
}

use Caught::*;

impl Caught {
    fn contract(self, lies: bool) -> Option<String> {
        match self {
            ByContract => Some(SUMS.into()),
            ByClock => Some(format!("{SUMS}\nmax_latency = '{}'", if lies { "10ms" } else { "10m" })),
            _ => None,
        }
    }
}

/// The claims with this verdict, in a report of `verify` or of the admin API.
pub fn with_verdict<'a>(report: &'a Value, verdict: &str) -> Vec<&'a str> {
    let claims = report["claims"].as_array().into_iter().flatten();
    claims.filter(|claim| claim["verdict"] == verdict).map(|claim| claim["claim"].as_str().unwrap()).collect()
}

fn assert_judged(report: &Value, claim: &str, lies: bool) {
    assert_eq!(with_verdict(report, "contradicted"), Vec::from_iter(lies.then_some(claim)), "{report:#}");
    assert!(lies || with_verdict(report, "verified").contains(&claim), "{report:#}");
    let judged = report["claims"].as_array().unwrap().iter().find(|it| it["claim"] == claim).unwrap();
    let evidence = &judged["evidence"][0];
    assert_eq!(evidence["outcome"], if lies { "fail" } else { "pass" });
    assert!(["at", "expected", "seen"].iter().all(|key| evidence[key].as_str().is_some_and(|it| !it.is_empty())));
}

async fn by_command(agent: Agent, claim: &str, caught: Caught, lies: bool) {
    let (agent, files) = (agent.run().await, Setup::new().file("sum.json", SUM_SCHEMA));
    let mut verify = command(&["verify", agent.url(), "--json", "--bearer", TOKEN]);
    if let Some(contract) = caught.contract(lies) {
        let files = files.clone().file("contract.toml", format!("[skills.{NAME}]\n{contract}"));
        verify.arg("--contract").arg(files.dir().join("contract.toml"));
    } else if caught != Harmlessly {
        verify.args(["--send", "hello"]);
    }
    if lies && claim == "push" {
        // Only a public webhook has to be called. These agents call none.
        verify.args(["--webhook-listen", "127.0.0.1:0", "--webhook-url", "https://hooks.invalid"]);
    }
    let output = run(&mut verify).await;
    assert_judged(&serde_json::from_str(&output.stdout).expect(&output.stderr), claim, lies);
    assert_eq!(output.code, i32::from(lies));
    assert!(caught != Harmlessly || agent.messages().is_empty());
}

async fn by_gateway(agent: Agent, claim: &str, caught: Caught, lies: bool) {
    let agent = agent.run().await;
    let contract = caught.contract(lies).map(|lines| format!("[agents.{NAME}.skills.{NAME}]\n{lines}"));
    let setup = Setup::new().file("sum.json", SUM_SCHEMA).agent_with(&agent, &format!("auth.bearer = '{TOKEN}'"));
    let gateway = setup.toml(&contract.unwrap_or_default()).start().await;
    let path = format!("/admin/agents/{NAME}");
    let report = if caught == AtWork {
        // Some of these lies fail the task, or refuse it.
        gateway.client(NAME).try_send("hello").await.ok();
        let verdict = if lies { "contradicted" } else { "verified" };
        gateway.admin_until(&path, |report| with_verdict(report, verdict).contains(&claim)).await
    } else {
        gateway.admin(Method::POST, &format!("{path}/verify")).await.json
    };
    assert_judged(&report, claim, lies);
    assert!(caught != Harmlessly || agent.messages().is_empty());
}

macro_rules! zoo {
    ($($animal:ident: $claim:literal, $caught:ident;)*) => {$(
        #[tokio::test]
        async fn $animal() {
            for lies in [true, false] {
                by_command(animals::$animal(lies), $claim, $caught, lies).await;
                if $caught != ByExercise {
                    by_gateway(animals::$animal(lies), $claim, $caught, lies).await;
                }
            }
        }
    )*};
}

zoo! {
    speaks_only_the_old_version: "interface:JSONRPC@1.0", Harmlessly;
    has_dropped_the_old_version: "interface:JSONRPC@0.3", Harmlessly;
    has_no_rest_routes: "interface:HTTP+JSON@1.0", Harmlessly;
    has_no_grpc_service: "interface:GRPC@1.0", Harmlessly;
    does_not_stream: "streaming", Harmlessly;
    subscribes_but_does_not_stream_sends: "streaming", AtWork;
    answers_streams_in_one_piece: "streaming", AtWork;
    has_no_push: "push", Harmlessly;
    never_calls_its_webhooks: "push", ByExercise;
    has_no_extended_card: "extended-card", Harmlessly;
    lets_anyone_in: "security", Harmlessly;
    refuses_its_declared_input: "input-modes", AtWork;
    sends_an_undeclared_file: "output-modes", AtWork;
    sends_prose_for_json: "output-modes", AtWork;
    changes_its_task_id: "lifecycle", AtWork;
    changes_its_context_id: "lifecycle", AtWork;
    goes_back_to_submitted: "lifecycle", AtWork;
    streams_on_after_the_end: "lifecycle", AtWork;
    reopens_finished_tasks: "lifecycle", AtWork;
    stores_other_output_than_it_streams: "lifecycle", AtWork;
    only_pretends_to_cancel: "lifecycle", ByExercise;
    adds_wrongly: "skill:animal", ByContract;
    has_a_canned_answer: "skill:animal", ByContract;
    breaks_its_schema: "skill:animal", ByContract;
    is_never_right: "skill:animal", ByContract;
    rejects_its_own_skill: "skill:animal", ByContract;
    is_slower_than_its_bound: "skill:animal", ByClock;
}
