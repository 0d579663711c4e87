//! The gateway under strain: after a crash, past its capacity, and over a long time.

use std::time::{Duration, Instant};

use a2a_gateway::internals::samples::Agent;
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::try_join;

use crate::caller::{Caller, small};
use crate::sample::{bytes, heading, ratio, row, time};
use crate::server::Server;
use crate::wrk::{AGENT, Load, interleave};
use crate::{Bench, agents};

pub async fn recovery(bench: &Bench) -> Result<()> {
    heading("A restart after kill -9", &["", "ready", "all followed", "CPU per task"]);
    for count in [bench.options.streams.div_ceil(10), bench.options.streams] {
        let agent = agents::start(Agent::holding("holding")).await?;
        let mut server = Server::gateway(bench, &agents::configured(&agent)).await?;
        drop(Caller::of(bench, &server, "holding")?.stream_many(count).await?);
        server.kill()?;
        agent.break_streams();

        let started = Instant::now();
        let ready = server.revive().await?.as_secs_f64();
        while agent.open_streams() < count {
            ensure!(started.elapsed() < Duration::from_mins(5), "only {} tasks were picked up", agent.open_streams());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let (followed, cpu) = (started.elapsed().as_secs_f64(), server.cpu()?.as_secs_f64() / count as f64);
        row(&[&format!("{count} live tasks"), &time(ready), &time(followed), &time(cpu)]);
    }
    Ok(())
}

/// Sends on a schedule, whatever the replies. A gateway that queued instead of shedding would use up
/// the connections, and "offered" would fall short. In the last row, refused callers retry at once.
pub async fn overload(bench: &Bench) -> Result<()> {
    overload_with(bench, 300).await?;
    overload_with(bench, 16 << 10).await
}

async fn overload_with(bench: &Bench, size: usize) -> Result<()> {
    let server = Server::gateway(bench, &bench.instant.as_agent(AGENT)).await?;
    let capacity = interleave(bench, &[(&server, Load::sends(size, 256))]).await?[0].rate;
    let connections = 2 * bench.options.streams;
    let title = format!("{connections} connections, against a capacity of {capacity:.0} sends of {size} B a second");
    heading(&title, &["aimed at", "offered", "served", "503 or 429", "p50", "p99", "memory"]);
    for (aim, times) in [("half", Some(0.5)), ("twice", Some(2.0)), ("no limit", None)] {
        let mut load = Load::sends(size, connections);
        load.rate = times.map(|times| times * capacity);
        let totals = load.run(bench, &server, bench.options.seconds * bench.options.rounds).await?;
        let [offered, served, shed] = [totals.served + totals.shed, totals.served, totals.shed]
            .map(|count| ratio(count as f64 / totals.seconds, capacity));
        row(&[aim, &offered, &served, &shed, &time(totals.p50), &time(totals.p99), &bytes(server.memory()?)]);
    }
    Ok(())
}

/// Sends at full speed beside a steady turnover of streams, while finished tasks expire.
pub async fn soak(bench: &Bench) -> Result<()> {
    const READINGS: u64 = 20;
    let seconds = (bench.options.soak.as_secs() / READINGS).max(1);
    let slow = agents::start(agents::taking("slow", Duration::from_millis(500))).await?;
    let config =
        [bench.instant.as_agent(AGENT), agents::configured(&slow), format!("store.retention = \"{seconds}s\"")];
    let server = Server::gateway(bench, &config.concat()).await?;
    let (caller, load) = (Caller::of(bench, &server, "slow")?, Load::sends(300, 64));
    heading(
        &format!("Soak, with a retention of {seconds} s"),
        &["after", "per second", "p99", "memory", "open files", "store"],
    );
    for reading in 1..=READINGS {
        let started = Instant::now();
        let streamer = async |_| {
            while started.elapsed().as_secs() < seconds {
                caller.stream(small()).await?.finish(1).await?;
            }
            anyhow::Ok(())
        };
        let (it, _) = try_join!(load.round(bench, &server, seconds), try_join_all((0..100).map(streamer)))?;
        let (memory, files, store) = (bytes(server.memory()?), server.open_files()?, bytes(server.store_size()?));
        let after = format!("{} s", reading * seconds);
        row(&[&after, &format!("{:.0}", it.rate), &time(it.p99), &memory, &files.to_string(), &store]);
    }
    Ok(())
}
