//! The gateway's benchmarks: `cargo bench -- --help`. docs/performance.md describes the method.
//!
//! The server under test has core 0 to itself. This program, which holds the agents, shares core 1
//! with wrk.

mod agents;
mod caller;
mod endurance;
mod features;
mod identity;
mod sample;
mod scaling;
mod server;
mod stored;
mod table;
mod wrk;

use std::path::PathBuf;
use std::process::{self, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::agents::InstantAgent;
use crate::identity::Identity;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the gateway, beside nginx and agentgateway where a proxy can do the same work.
#[derive(Parser)]
struct Options {
    /// What to measure [default: table]
    rows: Vec<Row>,
    /// An agentgateway binary to compare with
    #[arg(long)]
    peer: Option<PathBuf>,
    /// The gateway binary to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_a2a-gateway"))]
    gateway: PathBuf,
    /// Keep tasks on this PostgreSQL server, in databases that are made and dropped
    #[arg(long, value_name = "URL")]
    postgres: Option<url::Url>,
    /// The length of a round
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// How many rounds give a median
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// How many tasks a full store holds
    #[arg(long, default_value_t = 1_000_000)]
    tasks: u64,
    /// How many streams or live tasks are open at once. Overload uses twice as many connections
    #[arg(long, default_value_t = 8_000)]
    streams: usize,
    /// The length of the soak
    #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
    soak: Duration,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, ValueEnum)]
enum Row {
    /// Every row from send-256 to chunks
    Table,
    /// Blocking sends of 300 B on 256 connections
    #[value(name = "send-256")]
    Send256,
    /// The same on 64 connections
    #[value(name = "send-64")]
    Send64,
    /// The same without a token
    NoAuth,
    /// The same on one connection
    OneConnection,
    /// Sends of 64 KiB, echoed
    Large,
    /// GetTask
    Get,
    /// Memory at rest and per open stream
    Memory,
    /// Fan-outs to 5 branches of 1 s and to 100 of 200 ms
    FanOut,
    /// Sends, reads, lists and start-up on a full store
    Stored,
    /// 10 to 10,000 chunks in a task
    Chunks,
    /// Every row from dialects to recovery
    Wide,
    /// Each dialect, from callers and to agents
    Dialects,
    /// Blocking, polling, streaming and push
    Delivery,
    /// Address, API key, JWT and TLS
    Credentials,
    /// Views and schema checks
    Filters,
    /// Messages of 200 B to 8 MiB
    Payloads,
    /// Flows of 1 to 256 branches
    Branches,
    /// 1 to 1,000 subscribers of a task
    Subscribers,
    /// 1 to 1,000 configured agents
    Agents,
    /// A restart after kill -9, with live tasks
    Recovery,
    /// Twice the load that the gateway can serve
    Overload,
    /// Steady load with retention on
    Soak,
    /// Transactions and rows per task; needs --postgres
    Postgres,
}

/// What every row works with.
struct Bench {
    options: Options,
    identity: Identity,
    instant: InstantAgent,
}

impl Row {
    fn expand(self) -> Vec<Self> {
        let between =
            |first, last| Self::value_variants().iter().copied().filter(move |row| (first..=last).contains(row));
        match self {
            Self::Table => between(Self::Send256, Self::Chunks).collect(),
            Self::Wide => between(Self::Dialects, Self::Recovery).collect(),
            row => vec![row],
        }
    }

    async fn run(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Table | Self::Wide => unreachable!("groups are expanded"),
            Self::Send256 => table::sends(bench, 256).await,
            Self::Send64 => table::sends(bench, 64).await,
            Self::NoAuth => table::without_auth(bench).await,
            Self::OneConnection => table::one_connection(bench).await,
            Self::Large => table::large(bench).await,
            Self::Get => table::get_task(bench).await,
            Self::Memory => table::memory(bench).await,
            Self::FanOut => scaling::fan_out(bench).await,
            Self::Stored => stored::full_store(bench).await,
            Self::Chunks => scaling::chunks(bench).await,
            Self::Dialects => features::dialects(bench).await,
            Self::Delivery => features::delivery(bench).await,
            Self::Credentials => features::credentials(bench).await,
            Self::Filters => features::filters(bench).await,
            Self::Payloads => scaling::payloads(bench).await,
            Self::Branches => scaling::branches(bench).await,
            Self::Subscribers => scaling::subscribers(bench).await,
            Self::Agents => scaling::agents(bench).await,
            Self::Recovery => endurance::recovery(bench).await,
            Self::Overload => endurance::overload(bench).await,
            Self::Soak => endurance::soak(bench).await,
            Self::Postgres => stored::postgres(bench).await,
        }
    }
}

/// Runs a command to its end, and gives what it printed.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let pid = process::id().to_string();
    output_of(Command::new("taskset").args(["--all-tasks", "--pid", "--cpu-list", "1", &pid]))?;
    // Each open stream takes two files here and two in the server, which inherits the limit.
    let most_files = output_of(Command::new("prlimit").args(["--nofile", "--noheadings", "--output=HARD"]))?;
    output_of(Command::new("prlimit").args(["--pid", &pid, &format!("--nofile={}", most_files.trim())]))?;

    let rows = if options.rows.is_empty() { vec![Row::Table] } else { options.rows.clone() };
    let bench = Bench { options, identity: Identity::new()?, instant: InstantAgent::start().await? };
    let mut outcome = ExitCode::SUCCESS;
    for row in rows.into_iter().flat_map(Row::expand) {
        if let Err(error) = row.run(&bench).await {
            eprintln!("{row:?} failed: {error:#}");
            outcome = ExitCode::FAILURE;
        }
    }
    Ok(outcome)
}
