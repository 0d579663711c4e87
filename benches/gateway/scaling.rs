//! How cost grows with size. Per unit, no row should cost more than the one above it.

use std::sync::Arc;
use std::time::Duration;

use a2a_gateway::internals::a2a::Part;
use a2a_gateway::internals::samples::Agent;
use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::sync::Semaphore;

use crate::caller::{CALLERS, Caller, Reader, prose, sending, small};
use crate::sample::{Series, bytes, heading, measure, ratio, row, time};
use crate::server::Server;
use crate::{Bench, agents};

/// A flow named `flow` that asks each of `agents` `repeat` times.
fn flow(agents: &[&str], repeat: usize) -> String {
    let branches: Vec<_> = agents.iter().map(|agent| format!("{{ agent = \"{agent}\", repeat = {repeat} }}")).collect();
    format!("flows.flow.stages = [{{ branches = [{}] }}]\n", branches.join(", "))
}

pub async fn fan_out(bench: &Bench) -> Result<()> {
    heading("Fan-out, one at a time", &["", "p50", "p99", "p50, to one branch"]);
    for (names, repeat, millis) in [(&["a", "b", "c", "d", "e"][..], 1, 1000), (&["a"], 100, 200)] {
        let each = Duration::from_millis(millis);
        let agents = try_join_all(names.iter().map(|name| agents::start(agents::taking(name, each)))).await?;
        let config = agents.iter().map(agents::configured).collect::<String>() + &flow(names, repeat);
        let server = Server::gateway(bench, &config).await?;
        let caller = Caller::of(bench, &server, "flow")?;
        let it = measure(bench, &server, 1, async || caller.send_small().await).await?;
        let case = format!("{} branches of {millis} ms", names.len() * repeat);
        row(&[&case, &time(it.p50), &time(it.p99), &ratio(it.p50, each.as_secs_f64())]);
    }
    Ok(())
}

pub async fn branches(bench: &Bench) -> Result<()> {
    let mut series = Series::new("A flow over an agent that answers at once, 4 at a time", "branch");
    for count in [1, 16, 100, 256] {
        let server = Server::gateway(bench, &(bench.instant.as_agent("instant") + &flow(&["instant"], count))).await?;
        let caller = Caller::of(bench, &server, "flow")?;
        let sample = measure(bench, &server, 4, async || caller.send_small().await).await?;
        series.add(&format!("{count} branches"), count, sample);
    }
    Ok(())
}

pub async fn payloads(bench: &Bench) -> Result<()> {
    let mut series = Series::new("A text that is echoed, 8 at a time", "byte");
    for size in [200, 3 << 10, 50 << 10, 800 << 10, 8 << 20] {
        let server = Server::gateway(bench, &bench.instant.as_agent("instant")).await?;
        let caller = Caller::of(bench, &server, "instant")?;
        let text = Part::text(prose(size));
        let send = async || caller.send(sending(text.clone())).await.map(drop);
        series.add(&bytes(size as u64), size, measure(bench, &server, 8, send).await?);
    }
    Ok(())
}

pub async fn chunks(bench: &Bench) -> Result<()> {
    let mut series = Series::new("One streamed task at a time", "chunk");
    for count in [10, 100, 1_000, 10_000] {
        let writer = Agent::new("writer", move |job| async move { agents::write_chunks(&job, count).await });
        let writer = agents::start(writer).await?;
        let server = Server::gateway(bench, &agents::configured(&writer)).await?;
        let caller = Caller::of(bench, &server, "writer")?;
        let stream = async || caller.stream(small()).await?.finish(count).await;
        series.add(&format!("{count} chunks"), count, measure(bench, &server, 1, stream).await?);
    }
    Ok(())
}

pub async fn subscribers(bench: &Bench) -> Result<()> {
    const CHUNKS: usize = 100;
    let everyone_listens = Arc::new(Semaphore::new(0));
    let gate = everyone_listens.clone();
    let writer = Agent::new("writer", move |job| {
        let gate = gate.clone();
        async move {
            job.working("");
            if let Ok(permit) = gate.acquire().await {
                permit.forget();
                agents::write_chunks(&job, CHUNKS).await;
            }
        }
    });
    let writer = agents::start(writer).await?;
    let server = Server::gateway(bench, &agents::configured(&writer)).await?;
    let caller = Caller::of(bench, &server, "writer")?;
    let mut series = Series::new("One task of 100 chunks at a time", "subscriber");
    for count in [1, 10, 100, 1_000] {
        let broadcast = async || {
            let task = caller.start(small()).await?;
            let streams = try_join_all((0..count).map(|_| caller.subscribe(task.id.clone()))).await?;
            everyone_listens.add_permits(1);
            try_join_all(streams.into_iter().map(|stream| stream.finish(CHUNKS))).await.map(drop)
        };
        series.add(&format!("{count} subscribers"), count, measure(bench, &server, 1, broadcast).await?);
    }
    Ok(())
}

pub async fn agents(bench: &Bench) -> Result<()> {
    let columns = ["", "start-up", "memory", "CPU per send", "CPU per card", "/admin/agents"];
    heading("By the number of configured agents", &columns);
    let reader = Reader::new()?;
    for count in [1, 30, 1_000] {
        let config: String = (0..count).map(|n| bench.instant.as_agent(&format!("agent-{n}"))).collect();
        let mut server = Server::gateway(bench, &config).await?;
        server.kill()?;
        let start_up = server.revive().await?.as_secs_f64();
        server.settle().await?;
        let memory = server.memory()?;
        let last = format!("agent-{}", count - 1);
        let caller = Caller::of(bench, &server, &last)?;
        let send = measure(bench, &server, CALLERS, async || caller.send_small().await).await?;
        let card = measure(bench, &server, CALLERS, async || reader.card(&server, &last).await).await?;
        let list = measure(bench, &server, 1, async || reader.admin(&server, "/admin/agents").await).await?;
        let case = format!("{count} agents");
        row(&[&case, &time(start_up), &bytes(memory), &time(send.cpu), &time(card.cpu), &time(list.p50)]);
    }
    Ok(())
}
