//! Flows, through the gateway's own listener and against real agents.

mod answers;
mod budgets;
mod builtin;
mod conversation;
mod durability;
mod examples;
mod failover;
mod refusals;
mod stages;

use a2a_gateway::internals::a2a::{Event, Part, Task, TaskState};
use serde_json::Value;

use crate::support::*;

/// An agent that completes each task with this JSON, written as given.
async fn says(name: &str, json: &'static str) -> Running {
    Agent::new(name, move |job| async move { job.complete(data(json)) }).run().await
}

fn data(json: &str) -> Part {
    a2a_gateway::internals::a2a::Content::Data(json.parse().unwrap()).into()
}

fn with(agents: &[&Running], flows: &str) -> Setup {
    agents.iter().fold(Setup::new(), |setup, agent| setup.agent(agent)).toml(flows)
}

/// A second gateway, whose agent `far` is `agent` of the first.
fn behind(gateway: &Gateway, agent: &str) -> Setup {
    let url = gateway.url(&format!("/agents/{agent}"));
    Setup::new().toml(&format!("agents.far = {{ url = '{url}', auth.bearer = '{API_KEY}', probe_every = 'off' }}"))
}

/// The branch that a status is about, and its state.
fn progress(event: &Event) -> Option<String> {
    let Event::StatusUpdate(update) = event else { return None };
    let metadata: Value = update.metadata.as_ref()?.parse().unwrap();
    let branch = &metadata["gateway"]["branch"];
    Some(format!("{}: {}", branch["name"].as_str()?, branch["state"].as_str()?))
}

/// The value of a flow that has to have completed.
fn value(task: &Task) -> Value {
    assert_eq!(task.state(), TaskState::Completed, "{task:#?}");
    task.data("result")["value"].take()
}

/// One field of each line of the `branches` artifact.
fn column(task: &Task, field: &str) -> Vec<Value> {
    task.data("branches")["branches"].as_array().unwrap().iter().map(|line| line[field].clone()).collect()
}

/// Waits until `agent` has exactly `count` tasks, all in `state`.
async fn all_in(agent: &Running, count: usize, state: TaskState) {
    until(&format!("{count} {state} tasks at {}", agent.name()), || {
        let tasks = agent.tasks();
        tasks.len() == count && tasks.iter().all(|task| task.state() == state)
    })
    .await;
}
