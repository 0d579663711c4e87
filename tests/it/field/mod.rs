//! Agents as people really run them: each strays from A2A in its own way, and callers get their answers all the same.

mod agent;
mod habits;
mod inputs;
mod mixes;
mod valid;

use a2a_gateway::internals::a2a::Task;
use a2a_gateway::internals::tasks::TaskAnswer;
use serde_json::Value;

use self::agent::ScriptedAgent;
use crate::support::*;

/// A gateway that knows only the URL of the agent `a`, and has the one-branch flow `f` over it.
fn setup(agent: &ScriptedAgent) -> Setup {
    Setup::new().toml(&format!(
        "agents.a.url = '{}'\nflows.f.stages = [{{ branches = [{{ agent = 'a' }}], reduce = {{ kind = 'first' }} }}]",
        agent.url
    ))
}

fn answer(task: &Task) -> String {
    TaskAnswer::of(task).map(|answer| answer.text()).unwrap_or_default()
}

/// What the agent said, as the history has it.
fn agents_words(task: &Task) -> Vec<String> {
    let own = task.history.iter().filter(|message| message.role == a2a_gateway::internals::a2a::Role::Agent);
    own.map(a2a_gateway::internals::a2a::Message::text).collect()
}

async fn flow_value(gateway: &Gateway, flow: &str) -> Value {
    gateway.client(flow).send("ping").await.data("result")["value"].clone()
}

/// Waits until the admin API shows this departure of the agent `a`, and gives it.
async fn departure(gateway: &Gateway, kind: &str) -> Value {
    let find = |agent: &Value| agent["departures"].as_array().unwrap().iter().find(|it| it["kind"] == kind).cloned();
    find(&gateway.admin_until("/admin/agents/a", |agent| find(agent).is_some()).await).unwrap()
}
