//! The rows in which a plain proxy does the same work: the gateway beside nginx and agentgateway.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use a2a_gateway::internals::samples::Agent;
use anyhow::Result;
use futures_util::future::try_join_all;

use crate::caller::Caller;
use crate::sample::{Sample, bytes, heading, quantile, ratio, row, time};
use crate::server::{Server, scratch};
use crate::wrk::{AGENT, Load, interleave};
use crate::{Bench, agents};

pub async fn sends(bench: &Bench, connections: usize) -> Result<()> {
    compare(bench, &format!("Blocking send of 300 B, {connections} connections"), Load::sends(300, connections))
        .await?;
    Ok(())
}

pub async fn without_auth(bench: &Bench) -> Result<()> {
    let mut load = Load::sends(300, 64);
    load.authenticated = false;
    compare(bench, "Blocking send of 300 B, 64 connections, no token", load).await?;
    Ok(())
}

pub async fn one_connection(bench: &Bench) -> Result<()> {
    let samples = compare(bench, "Blocking send of 300 B, one connection", Load::sends(300, 1)).await?;
    let sync = synced_write(4096)?;
    // The last server is agentgateway if there is one, else nginx.
    let bound = samples[samples.len() - 1].p50 + 2.0 * sync;
    println!("\nA disk sync takes {}. The last proxy plus two syncs makes {}.", time(sync), time(bound));
    Ok(())
}

pub async fn large(bench: &Bench) -> Result<()> {
    const SIZE: usize = 64 << 10;
    const BLOCK: usize = 4 << 20;
    let (servers, load) = (contenders(bench, bench.instant.addr, true).await?, Load::sends(SIZE, 64));
    let rate = race(bench, "Blocking send of 64 KiB, echoed, 64 connections", &servers, load.clone()).await?[0].rate;
    let before = servers[0].written()?;
    let served = load.run(bench, &servers[0], bench.options.seconds).await?.served;
    let written = (servers[0].written()? - before) / served;
    let disk = BLOCK as f64 / synced_write(BLOCK)?;
    // A task holds the payload twice: as the message and as the artifact.
    let [stored, all] = [2 * SIZE as u64, written].map(|each| 100.0 * rate * each as f64 / disk);
    println!("\nThe disk syncs {}/s. Payloads are stored at {stored:.0}% of that.", bytes(disk as u64));
    if servers[0].database.is_none() {
        println!("SQLite writes {} a task, which is {all:.0}%.", bytes(written));
    }
    Ok(())
}

pub async fn get_task(bench: &Bench) -> Result<()> {
    let servers = contenders(bench, bench.instant.addr, true).await?;
    let ids = Caller::of(bench, &servers[0], AGENT)?.send_many(1000).await?;
    race(bench, "GetTask over 1,000 finished tasks, 64 connections", &servers, Load::reads(ids, 64)).await?;
    Ok(())
}

/// Holds streams open through each server, then checks that every one of them finishes.
pub async fn memory(bench: &Bench) -> Result<()> {
    let count = bench.options.streams;
    let columns = ["", "at rest", "of it heap", "per stream", "open files", "ours at rest", "ours per stream"];
    heading(&format!("Memory, with {count} open streaming tasks"), &columns);
    let agent = agents::start(Agent::holding(AGENT)).await?;
    let mut ours = None;
    for server in contenders(bench, agent.addr(), true).await? {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (at_rest, heap) = (server.memory()?, server.heap()?);
        agent.hold();
        let streams = Caller::of(bench, &server, AGENT)?.stream_many(count).await?;
        tokio::time::sleep(Duration::from_secs(bench.options.seconds)).await;
        let per_stream = server.memory()?.saturating_sub(at_rest) / count as u64;
        let files = server.open_files()?.to_string();
        agent.release();
        try_join_all(streams.into_iter().map(|stream| stream.finish(1))).await?;
        let (our_rest, our_stream) = *ours.get_or_insert((at_rest as f64, per_stream as f64));
        let (rest_ratio, stream_ratio) = (ratio(our_rest, at_rest as f64), ratio(our_stream, per_stream as f64));
        row(&[server.name, &bytes(at_rest), &bytes(heap), &bytes(per_stream), &files, &rest_ratio, &stream_ratio]);
    }
    Ok(())
}

/// The gateway, nginx and, if its path is given, agentgateway, in front of one agent.
async fn contenders(bench: &Bench, agent: SocketAddr, authenticate: bool) -> Result<Vec<Server>> {
    let config = format!("agents.{AGENT}.url = \"http://{agent}\"");
    let mut servers = vec![Server::gateway(bench, &config).await?, Server::nginx(agent).await?];
    if let Some(binary) = &bench.options.peer {
        servers.push(Server::peer(bench, binary, agent, authenticate).await?);
    }
    Ok(servers)
}

async fn compare(bench: &Bench, title: &str, load: Load) -> Result<Vec<Sample>> {
    race(bench, title, &contenders(bench, bench.instant.addr, load.authenticated).await?, load).await
}

async fn race(bench: &Bench, title: &str, servers: &[Server], load: Load) -> Result<Vec<Sample>> {
    heading(title, &["", "per second", "p50", "p99", "CPU each", "our rate", "our CPU"]);
    let cases: Vec<_> = servers.iter().map(|server| (server, load.clone())).collect();
    let samples = interleave(bench, &cases).await?;
    for (server, it) in servers.iter().zip(&samples) {
        let (rate, cpu) = (ratio(samples[0].rate, it.rate), ratio(samples[0].cpu, it.cpu));
        row(&[server.name, &format!("{:.0}", it.rate), &time(it.p50), &time(it.p99), &time(it.cpu), &rate, &cpu]);
    }
    Ok(samples)
}

/// The median seconds that it takes to append `size` bytes and sync them, on the store's disk.
fn synced_write(size: usize) -> Result<f64> {
    let directory = scratch()?;
    let file = File::create(directory.path().join("probe"))?;
    let block: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
    let mut times = Vec::new();
    for n in 0..100 {
        let started = Instant::now();
        file.write_all_at(&block, (n * size) as u64)?;
        file.sync_data()?;
        times.push(started.elapsed().as_secs_f64());
    }
    Ok(quantile(&mut times, 0.5))
}
