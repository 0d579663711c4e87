//! Load from wrk, for the rows in which the cost of making it matters.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::Bench;
use crate::caller::prose;
use crate::sample::{Sample, with_cpu};
use crate::server::Server;

/// The agent that wrk calls.
pub const AGENT: &str = "instant";

/// What wrk sends, and how.
#[derive(Clone)]
pub struct Load {
    /// The call, with `@ID@` for each of `ids` in turn, or else for a new id.
    call: Value,
    ids: Vec<String>,
    pub connections: usize,
    pub authenticated: bool,
    /// Requests a second. Without it, each connection sends again as soon as it is answered.
    pub rate: Option<f64>,
}

/// What wrk.lua counted. Times are in seconds.
#[derive(Deserialize)]
pub struct Totals {
    pub served: u64,
    /// Answered with 503 or 429.
    pub shed: u64,
    wrong: u64,
    pub seconds: f64,
    pub p50: f64,
    pub p99: f64,
}

impl Load {
    /// Blocking sends whose body is about `size` bytes long.
    pub fn sends(size: usize, connections: usize) -> Self {
        const ENVELOPE: usize = 162;
        let message = json!({"messageId": "@ID@", "role": "ROLE_USER", "parts": [{"text": prose(size - ENVELOPE)}]});
        Self::of("SendMessage", json!({"message": message}), connections)
    }

    /// GetTask, for each of `ids` in turn.
    pub fn reads(ids: Vec<String>, connections: usize) -> Self {
        Self { ids, ..Self::of("GetTask", json!({"id": "@ID@"}), connections) }
    }

    fn of(method: &str, params: Value, connections: usize) -> Self {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        Self { call, ids: Vec::new(), connections, authenticated: true, rate: None }
    }

    /// Runs for `seconds`. It fails on any reply that is neither a completed task nor a 503 or 429.
    pub async fn run(&self, bench: &Bench, server: &Server, seconds: u64) -> Result<Totals> {
        let [script, input] = ["wrk.lua", "wrk.input"].map(|name| bench.identity.directory().join(name));
        std::fs::write(&script, include_str!("wrk.lua"))?;
        std::fs::write(&input, format!("{}\n{}", self.call, self.ids.join("\n")))?;
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", &format!("-c{}", self.connections), &format!("-d{seconds}"), "--timeout=60"]);
        wrk.args(["-H", "Content-Type: application/json", "-H", "A2A-Version: 1.0"]);
        if self.authenticated {
            wrk.args(["-H", &format!("Authorization: Bearer {}", bench.identity.token)]);
        }
        wrk.envs(self.rate.map(|rate| ("RATE", rate.to_string()))).arg("-s").arg(script).arg(server.url(AGENT));
        let output =
            wrk.arg("--").arg(input).arg(fastrand::u32(..).to_string()).output().await.context("cannot run wrk")?;
        let [printed, complaint] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        let totals: Totals = serde_json::from_str(printed.lines().last().unwrap_or_default())
            .with_context(|| format!("wrk failed: {complaint}"))?;
        ensure!(totals.wrong == 0, "{} failed {} requests: {complaint}\n{printed}", server.name, totals.wrong);
        Ok(totals)
    }

    /// One round, in which nothing may be shed.
    pub async fn round(&self, bench: &Bench, server: &Server, seconds: u64) -> Result<Sample> {
        let (totals, cpu) = with_cpu(server, self.run(bench, server, seconds)).await?;
        ensure!(
            totals.served > 0 && totals.shed == 0,
            "{} served {} and shed {}",
            server.name,
            totals.served,
            totals.shed
        );
        let served = totals.served as f64;
        Ok(Sample { rate: served / totals.seconds, cpu: cpu / served, p50: totals.p50, p99: totals.p99 })
    }
}

/// Warms each server up, then gives it its load in interleaved rounds, and gives its medians.
pub async fn interleave(bench: &Bench, cases: &[(&Server, Load)]) -> Result<Vec<Sample>> {
    for (server, load) in cases {
        load.run(bench, server, 1).await?;
    }
    let mut rounds = vec![Vec::new(); cases.len()];
    for _ in 0..bench.options.rounds {
        for ((server, load), samples) in cases.iter().zip(&mut rounds) {
            samples.push(load.round(bench, server, bench.options.seconds).await?);
        }
    }
    Ok(rounds.iter().map(|samples| Sample::median(samples)).collect())
}
