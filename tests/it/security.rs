//! The trust boundary under strain: limits, secrets, reloads, and hostile input from either side.

mod floods;
mod half_written;
mod limits;
mod reload;
mod removed_agents;
mod revisions;
mod secrets;

use serde_json::Value;

use crate::support::{Gateway, eventually};

/// The lines that a spawned gateway has logged.
fn log(gateway: &mut Gateway) -> Vec<Value> {
    gateway.process().printed().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Waits for a log line that holds every one of `words`.
async fn logged(gateway: &mut Gateway, words: &[&str]) -> Value {
    let holds_all = |line: &Value| words.iter().all(|word| line.to_string().contains(word));
    eventually(&format!("a log line with {words:?}"), async || log(gateway).into_iter().find(holds_all)).await
}
