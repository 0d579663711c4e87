//! Metrics, traces and logs, and the monitoring files that rest on them.

use std::path::Path;

use a2a_gateway::internals::a2a::{Part, TaskState};
use bytes::Bytes;
use http::Method;
use prost::Message;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;
use crate::upstream::send_headers;
use crate::upstream::wire::{Wire, reply};

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/monitoring");
const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";

/// A gateway in a process of its own, since metrics are the process's, that has seen a bit of everything.
async fn busy_gateway() -> (Gateway, [Running; 3]) {
    let good = Agent::echo("good").run().await;
    let liar = Agent::echo("liar").poll_only().card(|card| card["capabilities"]["streaming"] = json!(true)).run().await;
    let slow = Agent::holding("slow").run().await;
    let setup = Setup::new().agent(&good).agent(&liar).agent_with(&slow, "concurrency = 1");
    let gateway = setup
        .toml(&format!("[agents.late]\nurl = '{}'\ndeadline = '100ms'\nprobe_every = 'off'", slow.url()))
        .spawn()
        .await;
    for agent in ["good", "good", "liar", "late"] {
        gateway.client(agent).send("hi").await;
    }
    for _ in 0..3 {
        gateway.client("slow").start("hi").await;
    }
    (gateway, [good, liar, slow])
}

async fn metrics(gateway: &Gateway) -> String {
    gateway.admin(Method::GET, "/metrics").await.text
}

async fn wait_for_samples(gateway: &Gateway, samples: &[&str]) {
    for sample in samples {
        let line = format!("a2a_gateway_{sample}");
        eventually(&line, async || metrics(gateway).await.lines().any(|it| it == line).then_some(())).await;
    }
}

#[tokio::test]
async fn metrics_count_tasks_by_outcome() {
    let (gateway, [.., slow]) = busy_gateway().await;
    let samples = [
        r#"tasks_started_total{agent="slow"} 3"#,
        r#"tasks_ended_total{agent="good",state="completed"} 2"#,
        r#"tasks_ended_total{agent="late",state="failed"} 1"#,
        r#"task_reasons_total{agent="late",reason="deadline"} 1"#,
        r#"task_reasons_total{agent="good",reason="outcome-unknown"} 0"#,
        r#"first_event_seconds_count{agent="good"} 2"#,
        r#"task_duration_seconds_count{agent="good",state="completed"} 2"#,
        r#"overhead_seconds_count 4"#,
        r#"queued_tasks{agent="slow"} 2"#,
        r#"stored_tasks{state="completed"} 3"#,
        r#"claims{agent="liar",verdict="contradicted"} 1"#,
        r#"agent_standing{agent="good",standing="active"} 1"#,
    ];
    wait_for_samples(&gateway, &samples).await;
    slow.release();
    wait_for_samples(&gateway, &[r#"queued_tasks{agent="slow"} 0"#]).await;

    gateway.client("made-up").try_send("hi").await.unwrap_err();
    assert!(!metrics(&gateway).await.contains("made-up"));
}

#[tokio::test]
async fn a_failing_webhook_shows_as_backlog() {
    let (agent, sink) = (Agent::echo("a").run().await, Wire::always(reply(500, &[], "")).await);
    let gateway = Setup::new().agent(&agent).toml("egress.allow = ['127.0.0.1/32']").spawn().await;
    let configuration = json!({"taskPushNotificationConfig": {"url": sink.url}});
    gateway
        .client("a")
        .rpc("SendMessage", json!({"message": "hi".into_message(), "configuration": configuration}))
        .await;
    wait_for_samples(&gateway, &["webhook_backlog 1"]).await;
    let none_failed = r#"a2a_gateway_webhook_attempts_total{outcome="failed"} 0"#;
    eventually("a failed attempt", async || (!metrics(&gateway).await.contains(none_failed)).then_some(())).await;
}

/// The program, if it is installed.
fn installed(name: &str) -> Option<Command> {
    if std::process::Command::new(name).arg("--version").output().is_err() {
        skip(&format!("{name} is not installed"));
        return None;
    }
    let mut command = Command::new(name);
    command.kill_on_drop(true);
    Some(command)
}

#[tokio::test]
async fn promtool_accepts_the_metrics_and_the_rules() {
    let Some(mut lint) = installed("promtool") else { return };
    let (gateway, _agents) = busy_gateway().await;
    let scrape = gateway.setup.dir().join("metrics.txt");
    std::fs::write(&scrape, metrics(&gateway).await).unwrap();
    let linted = run(lint.args(["check", "metrics"]).stdin(std::fs::File::open(scrape).unwrap())).await;
    assert_eq!(linted.code, 0, "{linted:?}");
    for args in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]] {
        let output = run(Command::new("promtool").args(args).current_dir(MONITORING)).await;
        assert_eq!(output.code, 0, "{output:?}");
    }
}

#[tokio::test]
async fn prometheus_scrapes_every_metric_that_the_dashboard_and_the_rules_use() {
    let Some(mut prometheus) = installed("prometheus") else { return };
    let (gateway, _agents) = busy_gateway().await;
    let job = json!({
        "job_name": "a2a-gateway",
        "scrape_interval": "1s",
        "authorization": {"credentials": ADMIN_TOKEN},
        "static_configs": [{"targets": [gateway.admin_addr]}],
    });
    let setup = gateway.setup.clone().file("prometheus.yml", json!({"scrape_configs": [job]}).to_string());
    let args = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"];
    let mut prometheus = Process::spawn(prometheus.args(args).current_dir(setup.dir()));
    let line = prometheus.line_with("Listening on").await;
    let url = format!("http://{}/api/v1/query", line.split("address=").last().unwrap().trim());
    let query = async |expression: &str| fetch(http().get(&url).query(&[("query", expression)])).await.json;
    let has_series = async |expression: &str| query(expression).await["data"]["result"].get(0).is_some();
    eventually("a scrape", async || has_series("up == 1").await.then_some(())).await;

    let [dashboard, rules] =
        ["dashboard.json", "alerts.yml"].map(|name| std::fs::read_to_string(Path::new(MONITORING).join(name)).unwrap());
    for name in regex::Regex::new(r"a2a_gateway_\w+").unwrap().find_iter(&format!("{dashboard}{rules}")) {
        assert!(has_series(name.as_str()).await, "{} has no series", name.as_str());
    }
    let dashboard = dashboard.replace("$agent", ".*").replace("$__rate_interval", "1m").replace("$__range", "1h");
    for panel in serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            assert_eq!(query(target["expr"].as_str().unwrap()).await["status"], "success", "{target}");
        }
    }
}

/// Any of OTLP's three wrappers around spans. Each holds the next as field 1 or 2.
#[derive(Clone, PartialEq, Message)]
struct Wrapper {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    first: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    second: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
struct Span {
    #[prost(bytes, tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    id: Vec<u8>,
    #[prost(bytes, tag = "4")]
    parent: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
}

fn spans(export: Bytes) -> impl Iterator<Item = Span> {
    let open = |bytes| Wrapper::decode(bytes).unwrap();
    let scopes = open(export).first.into_iter().flat_map(move |resource| open(resource).second);
    scopes.flat_map(move |scope| open(scope).second).map(|span| Span::decode(span).unwrap())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn a_flow_and_its_branches_are_one_trace_under_the_callers_span() {
    let (agent, collector) = (Agent::echo("a").run().await, Wire::always(reply(200, &[], "")).await);
    let flow = "flows.pair.stages = [{ branches = [{ agent = 'a', repeat = 2 }] }]";
    let setup = Setup::new().agent(&agent).toml(flow).toml(&format!("telemetry.otlp_endpoint = '{}'", collector.url));
    let gateway = setup.env("OTEL_BSP_SCHEDULE_DELAY", "20").spawn().await;
    let traced =
        |flags| gateway.client("pair").header("traceparent", &format!("00-{TRACE_ID}-b7ad6b7169203331-{flags}"));
    assert_eq!(traced("01").send("private words").await.state(), TaskState::Completed);
    let told: Vec<_> = send_headers(&agent).iter().map(|headers| headers["traceparent"].clone()).collect();
    traced("00").send("not sampled").await;
    until("the spans", || collector.seen().into_iter().flat_map(|export| spans(export.body)).count() >= 3).await;
    gateway.stop().await;

    let exports = collector.seen();
    assert!(exports.iter().all(|export| export.target == "/v1/traces" && !export.text().contains("private words")));
    let spans: Vec<_> = exports.into_iter().flat_map(|export| spans(export.body)).collect();
    let [first, second, flow] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!((flow.name.as_str(), hex(&flow.parent).as_str()), ("invoke_agent pair", "b7ad6b7169203331"));
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE_ID));
    for branch in [first, second] {
        assert_eq!((branch.name.as_str(), &branch.parent), ("invoke_agent a", &flow.id));
        assert!(told.iter().any(|header| *header == format!("00-{TRACE_ID}-{}-01", hex(&branch.id))));
    }
}

#[tokio::test]
async fn agents_get_a_traceparent_without_an_exporter() {
    let agent = Agent::echo("a").run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    gateway.client("a").header("traceparent", "nonsense").send("hi").await;
    let valid = regex::Regex::new("^00-[0-9a-f]{32}-[0-9a-f]{16}-01$").unwrap();
    assert!(valid.is_match(agent.received()[0].headers["traceparent"].to_str().unwrap()));
}

#[tokio::test]
async fn a_collector_that_refuses_costs_one_warning() {
    let (agent, collector) = (Agent::echo("a").run().await, Wire::always(reply(400, &[], "")).await);
    let setup = Setup::new().agent(&agent).toml(&format!("telemetry.otlp_endpoint = '{}'", collector.url));
    let mut gateway = setup.env("OTEL_BSP_SCHEDULE_DELAY", "20").spawn().await;
    for exports in 1..=3 {
        assert_eq!(gateway.client("a").send("hi").await.output(), "hi");
        until("an export", || collector.seen().len() >= exports).await;
    }
    gateway.process().line_with("takes no spans").await;
    assert_eq!(gateway.process().printed().matches("takes no spans").count(), 1);
}

#[tokio::test]
async fn logs_are_json_that_names_the_task_and_holds_no_payload_at_any_level() {
    let agent = Agent::new("a", |job| async move {
        job.artifact("result", vec![Part::text("private answer")]);
        job.fail("private excuse");
    });
    let agent = agent.dialects(&[Dialect::Grpc]).run().await;
    let setup = Setup::new().agent_with(&agent, "auth.bearer = 'private-token'").toml("telemetry.level = 'trace'");
    let mut gateway = setup.spawn().await;
    let task = gateway.client("a").send("private question").await;
    let ended: Value = serde_json::from_str(&gateway.process().line_with("task ended").await).unwrap();
    assert_eq!(
        ["level", "task", "agent", "caller", "state"].map(|field| &ended[field]),
        ["INFO", &task.id, "a", "tester", "failed"]
    );

    let printed = gateway.process().printed();
    assert!(printed.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{printed}");
    assert!(!printed.contains("private") && !printed.contains(API_KEY), "{printed}");
}
