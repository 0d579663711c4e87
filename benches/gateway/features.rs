//! What each way of calling costs, beside the plainest one.

use std::time::Duration;

use a2a_gateway::internals::a2a::{Part, PushConfig, TaskState};
use a2a_gateway::internals::samples::{Agent, Dialect};
use anyhow::{Result, ensure};
use serde_json::json;

use crate::caller::{CALLERS, Caller, sending, small};
use crate::identity::API_KEY;
use crate::sample::{Series, measure};
use crate::server::Server;
use crate::{Bench, agents};

pub async fn dialects(bench: &Bench) -> Result<()> {
    let server = Server::gateway(bench, &bench.instant.as_agent("instant")).await?;
    let mut series = Series::new("Blocking send, by the caller's dialect", "task");
    for dialect in Dialect::ALL {
        let caller = Caller::new(bench, &server.url("instant"), dialect, Some(&bench.identity.token))?;
        series.add(
            &dialect.to_string(),
            1,
            measure(bench, &server, CALLERS, async || caller.send_small().await).await?,
        );
    }

    let mut series = Series::new("Blocking send to an agent that streams, by the agent's dialect", "task");
    for dialect in Dialect::ALL {
        let agent = Agent::echo("echo").dialects(&[dialect]).start().await?;
        let server = Server::gateway(bench, &agents::configured(&agent)).await?;
        let caller = Caller::of(bench, &server, "echo")?;
        series.add(
            &dialect.to_string(),
            1,
            measure(bench, &server, CALLERS, async || caller.send_small().await).await?,
        );
    }
    Ok(())
}

pub async fn delivery(bench: &Bench) -> Result<()> {
    let streamed = agents::start(Agent::echo("streamed")).await?;
    let polled = agents::start(Agent::echo("polled").poll_only()).await?;
    let config = [bench.instant.as_agent("instant"), agents::configured(&streamed), agents::configured(&polled)];
    let server = Server::gateway(bench, &config.concat()).await?;
    let caller = Caller::of(bench, &server, "instant")?;
    let mut series = Series::new("One small task, by how its result is delivered", "task");
    series.add("blocking", 1, measure(bench, &server, CALLERS, async || caller.send_small().await).await?);

    let poll = async || {
        let mut task = caller.start(small()).await?;
        while !task.status.state.is_terminal() {
            tokio::time::sleep(Duration::from_millis(5)).await;
            task = caller.get(task.id).await?;
        }
        ensure!(task.status.state == TaskState::Completed, "ended as {:?}", task.status);
        Ok(())
    };
    series.add("polling every 5 ms", 1, measure(bench, &server, CALLERS, poll).await?);

    let stream = async || caller.stream(small()).await?.finish(1).await;
    series.add("streaming", 1, measure(bench, &server, CALLERS, stream).await?);

    let webhook = PushConfig { url: format!("http://{}/hook", bench.instant.addr).into(), ..PushConfig::default() };
    let push = async || {
        let mut request = small();
        request.configuration.task_push_notification_config = Some(webhook.clone().into());
        caller.start(request).await?;
        tokio::time::timeout(Duration::from_mins(1), bench.instant.completions.acquire()).await??.forget();
        Ok(())
    };
    series.add("push", 1, measure(bench, &server, CALLERS, push).await?);

    for agent in ["streamed", "polled"] {
        let caller = Caller::of(bench, &server, agent)?;
        let sample = measure(bench, &server, CALLERS, async || caller.send_small().await).await?;
        series.add(&format!("blocking, from a {agent} agent"), 1, sample);
    }
    Ok(())
}

pub async fn credentials(bench: &Bench) -> Result<()> {
    let agent = bench.instant.as_agent("instant");
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| bench.identity.file(name));
    let plain = Server::gateway(bench, &agent).await?;
    let tls = Server::gateway(bench, &format!("{agent}server.tls = {{ cert = {cert}, key = {key} }}")).await?;
    let token = Some(bench.identity.token.as_str());
    let mut series = Series::new("Blocking send, by the caller's credentials", "task");
    for (case, server, scheme, bearer) in [
        ("address", &plain, "http", None),
        ("API key", &plain, "http", Some(API_KEY)),
        ("JWT", &plain, "http", token),
        ("JWT over TLS", &tls, "https", token),
    ] {
        let url = server.url("instant").replacen("http", scheme, 1);
        let caller = Caller::new(bench, &url, Dialect::JsonRpc, bearer)?;
        series.add(case, 1, measure(bench, server, CALLERS, async || caller.send_small().await).await?);
    }
    Ok(())
}

pub async fn filters(bench: &Bench) -> Result<()> {
    let item =
        json!({"type": "object", "required": ["sku"], "properties": {"price": {"type": "number", "minimum": 0}}});
    let schema = json!({"type": "object", "properties": {"items": {"type": "array", "items": item}}});
    std::fs::write(bench.identity.directory().join("schema.json"), schema.to_string())?;
    let cases = ["plain", "view", "schema"];
    let config = format!(
        r#"{}agents.view.view.keep = ["$.order", "$.items[*].sku"]
        agents.schema.skills.echo.output_schema = {}"#,
        cases.map(|name| bench.instant.as_agent(name)).concat(),
        bench.identity.file("schema.json"),
    );
    let server = Server::gateway(bench, &config).await?;
    for count in [10, 1_000, 10_000] {
        let items: Vec<_> =
            (0..count).map(|n| json!({"sku": format!("sku-{n}"), "price": 9.5, "note": "gift"})).collect();
        let order = Part::data(&json!({"order": 42, "card": "4111", "items": items}));
        let mut series = Series::new(&format!("An order of {count} items, by what checks it"), "task");
        for case in cases {
            let caller = Caller::of(bench, &server, case)?;
            let send = async || caller.send(sending(order.clone())).await.map(drop);
            series.add(case, 1, measure(bench, &server, 16, send).await?);
        }
    }
    Ok(())
}
