//! What a round of load measured, and how rounds become a table.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::Bench;
use crate::server::Server;

/// One round, or the medians of several. Times are in seconds.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Checked replies per second.
    pub rate: f64,
    /// The server's CPU time per checked reply.
    pub cpu: f64,
    pub p50: f64,
    pub p99: f64,
}

impl Sample {
    pub fn median(rounds: &[Self]) -> Self {
        let of = |field: fn(&Self) -> f64| quantile(&mut rounds.iter().map(field).collect::<Vec<_>>(), 0.5);
        Self { rate: of(|it| it.rate), cpu: of(|it| it.cpu), p50: of(|it| it.p50), p99: of(|it| it.p99) }
    }
}

pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
}

/// Runs `load`, and gives the CPU seconds that `server` spent on it, work left for afterwards included.
pub async fn with_cpu<T>(server: &Server, load: impl Future<Output = Result<T>>) -> Result<(T, f64)> {
    let before = server.cpu()?;
    let outcome = load.await?;
    tokio::time::sleep(Duration::from_millis(250)).await;
    Ok((outcome, (server.cpu()? - before).as_secs_f64()))
}

/// Keeps `callers` operations going for each round, and gives the medians.
pub async fn measure(
    bench: &Bench,
    server: &Server,
    callers: usize,
    operation: impl AsyncFn() -> Result<()>,
) -> Result<Sample> {
    try_join_all((0..callers).map(|_| operation())).await?;
    let mut rounds = Vec::new();
    for _ in 0..bench.options.rounds {
        let started = Instant::now();
        let caller = async |_| {
            let mut latencies = Vec::new();
            while started.elapsed().as_secs() < bench.options.seconds {
                let began = Instant::now();
                operation().await?;
                latencies.push(began.elapsed().as_secs_f64());
            }
            anyhow::Ok(latencies)
        };
        let load = async { Ok((try_join_all((0..callers).map(caller)).await?.concat(), started.elapsed())) };
        let ((mut latencies, took), cpu) = with_cpu(server, load).await?;
        ensure!(!latencies.is_empty(), "nothing finished");
        let count = latencies.len() as f64;
        let [p50, p99] = [0.5, 0.99].map(|share| quantile(&mut latencies, share));
        rounds.push(Sample { rate: count / took.as_secs_f64(), cpu: cpu / count, p50, p99 });
    }
    Ok(Sample::median(&rounds))
}

/// Prints the head of a Markdown table. Rows follow as they are measured.
pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    row(&vec!["---"; columns.len()]);
}

pub fn row(cells: &[&str]) {
    let padded = |(n, cell)| if n == 0 { format!("{cell:<34}") } else { format!("{cell:>12}") };
    println!("| {} |", cells.iter().enumerate().map(padded).collect::<Vec<_>>().join(" | "));
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.1} µs", seconds * 1e6),
        0.001..2.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).to_string()
}

pub fn ratio(of: f64, to: f64) -> String {
    format!("{:.2}x", of / to)
}

/// A table of samples, in which each row's CPU time is compared with the first row's.
pub struct Series {
    first_cost: Option<f64>,
}

impl Series {
    /// `unit` is what a cost is counted per: a call, a chunk, a byte.
    pub fn new(title: &str, unit: &str) -> Self {
        heading(title, &["", "per second", "p50", "p99", "CPU each", &format!("CPU per {unit}, to the first row")]);
        Self { first_cost: None }
    }

    /// Adds a case whose operation is `units` units large.
    pub fn add(&mut self, case: &str, units: usize, sample: Sample) {
        let cost = sample.cpu / units as f64;
        let relative = ratio(cost, *self.first_cost.get_or_insert(cost));
        let rate = format!("{:.*}", if sample.rate < 100.0 { 1 } else { 0 }, sample.rate);
        row(&[case, &rate, &time(sample.p50), &time(sample.p99), &time(sample.cpu), &relative]);
    }
}
