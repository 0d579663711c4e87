//! What the store costs: when it is full, and per task on PostgreSQL.

use std::time::Duration;

use a2a_gateway::internals::a2a::TaskState;
use anyhow::{Context, Result, ensure};
use futures_util::future::OptionFuture;
use futures_util::{FutureExt, try_join};

use crate::Bench;
use crate::caller::{Caller, Reader};
use crate::sample::{Series, bytes, heading, measure, row, time};
use crate::server::Server;
use crate::wrk::{AGENT, Load, interleave};

const ADMIN_PAGES: [&str; 13] = [
    "/admin/tasks",
    "/admin/tasks?state=failed",
    "/admin/tasks?state=working",
    "/admin/tasks?agent=unused",
    "/admin/tasks?caller=key",
    "/admin/tasks?idle=5m",
    "/admin/tasks?q=no-such-id",
    "/admin/overview",
    "/admin/summary?since=15m&step=1m",
    "/admin/summary?by=agent",
    "/admin/agents",
    "/metrics",
    "/",
];

pub async fn full_store(bench: &Bench) -> Result<()> {
    let config = bench.instant.as_agent(AGENT) + &bench.instant.as_agent("unused");
    let (empty, mut full) = (Server::gateway(bench, &config).await?, Server::gateway(bench, &config).await?);
    let caller = Caller::of(bench, &full, AGENT)?;
    // The tasks that are read back are spread over the whole store.
    let (mut count, mut ids) = (0, Vec::new());
    while count < bench.options.tasks {
        ids.extend(caller.send_many(100).await?);
        count += 100 + Load::sends(300, 256).run(bench, &full, 1).await?.served;
    }
    let size = full.store_size()?;
    let few = Caller::of(bench, &empty, AGENT)?.send_many(ids.len()).await?;
    let oldest = format!("/admin/tasks/{}", ids.first().context("--tasks is zero")?);

    let reads = [(&empty, Load::reads(few, 64)), (&full, Load::reads(ids, 64))];
    let sends = [(&empty, Load::sends(300, 256)), (&full, Load::sends(300, 256))];
    for (title, cases) in [("GetTask, 64 connections", reads), ("Blocking send of 300 B, 256 connections", sends)] {
        let mut series = Series::new(&format!("{title}, by the size of the store"), "call");
        let samples = interleave(bench, &cases).await?;
        series.add("a new store", 1, samples[0]);
        series.add(&format!("{count} tasks"), 1, samples[1]);
    }

    for traffic in [None, Some(2000.0)] {
        lists(bench, &full, &oldest, traffic).await?;
    }

    let memory = bytes(full.memory()?);
    full.kill()?;
    let start_up = time(full.revive().await?.as_secs_f64());
    println!(
        "\nA task takes {} on disk. The gateway held {memory}, and was ready {start_up} after a kill.",
        bytes(size / count)
    );
    Ok(())
}

#[derive(Clone, Copy)]
enum Page<'a> {
    Tasks(TaskState),
    Admin(&'a str),
}

/// Reads each list and page over and over, alone or beside this many sends a second.
async fn lists(bench: &Bench, server: &Server, task: &str, traffic: Option<f64>) -> Result<()> {
    heading("Lists and pages of the full store, one at a time", &["", "p50", "p99", "sends a second"]);
    let (caller, reader, mut sends) = (Caller::of(bench, server, AGENT)?, Reader::new()?, Load::sends(300, 64));
    sends.rate = traffic;
    let a2a = [("ListTasks", TaskState::default()), ("ListTasks, completed", TaskState::Completed)];
    let admin = ADMIN_PAGES.map(|path| (path, path)).into_iter().chain([("/admin/tasks/{id}", task)]);
    let a2a = a2a.into_iter().map(|(case, state)| (case, Page::Tasks(state)));
    for (case, page) in a2a.chain(admin.map(|(case, path)| (case, Page::Admin(path)))) {
        let read = async || match page {
            Page::Tasks(state) => caller.list(state).await,
            Page::Admin(path) => reader.admin(server, path).await,
        };
        let seconds = bench.options.seconds * bench.options.rounds;
        let sends = OptionFuture::from(traffic.map(|_| sends.run(bench, server, seconds))).map(Option::transpose);
        let (it, sent) = try_join!(measure(bench, server, 1, read), sends)?;
        let served = sent.map_or(0.0, |sent| sent.served as f64 / sent.seconds);
        row(&[case, &time(it.p50), &time(it.p99), &format!("{served:.0}")]);
    }
    Ok(())
}

/// Counts what PostgreSQL did per task, by its own statistics.
pub async fn postgres(bench: &Bench) -> Result<()> {
    const COUNTS: &str = "select (select xact_commit from pg_stat_database where datname = current_database()), \
        sum(n_tup_ins), sum(n_tup_upd), sum(n_tup_del), pg_current_wal_lsn() - '0/0' from pg_stat_user_tables";
    ensure!(bench.options.postgres.is_some(), "this row needs --postgres");
    let columns = ["", "per second", "transactions", "rows added", "rows updated", "rows deleted", "WAL bytes"];
    heading("PostgreSQL's work per blocking send", &columns);
    for connections in [1, 256] {
        let mut server = Server::gateway(bench, &bench.instant.as_agent(AGENT)).await?;
        let counts = async |server: &mut Server| -> Result<Vec<f64>> {
            // A session reports its counts when it ends.
            server.kill()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            let line = server.database.as_ref().context("no database")?.query(COUNTS)?;
            line.trim().split('|').map(|count| Ok(count.parse()?)).collect()
        };
        let before = counts(&mut server).await?;
        server.revive().await?;
        let totals = Load::sends(300, connections).run(bench, &server, bench.options.seconds).await?;
        let (after, served) = (counts(&mut server).await?, totals.served as f64);
        let mut cells = vec![format!("{connections} connections"), format!("{:.0}", served / totals.seconds)];
        cells.extend(before.iter().zip(after).map(|(before, after)| format!("{:.2}", (after - before) / served)));
        row(&cells.iter().map(String::as_str).collect::<Vec<_>>());
    }
    Ok(())
}
