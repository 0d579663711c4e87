//! What a caller can rely on, from the first send to the end of its task.

mod answers;
mod content;
mod contexts;
mod endings;
mod lists;
mod record;
mod turns;

use a2a_gateway::internals::a2a::{Event, Message, TaskState};

use crate::support::*;

/// An agent with a gateway in front of it.
struct Stage {
    agent: Running,
    gateway: Gateway,
    client: Client,
}

/// `settings` are lines for the agent's table.
async fn stage(agent: Agent, settings: &str) -> Stage {
    let agent = agent.run().await;
    let gateway = Setup::new().agent_with(&agent, settings).start().await;
    Stage { client: gateway.client(agent.name()), agent, gateway }
}

/// How the gateway drives an agent.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Stream,
    /// The agent refuses to stream.
    Poll,
    Blocking,
}

impl Way {
    const ALL: [Self; 3] = [Self::Stream, Self::Poll, Self::Blocking];
    /// The ways in which the gateway hears of a task that is still at work.
    const WATCHED: [Self; 2] = [Self::Stream, Self::Poll];

    async fn stage(self, agent: Agent, settings: &str) -> Stage {
        eprintln!("driven by {self:?}");
        match self {
            Self::Stream => stage(agent, settings).await,
            Self::Poll => stage(agent.poll_only(), settings).await,
            Self::Blocking => stage(agent, &format!("mode = 'blocking'\n{settings}")).await,
        }
    }
}

impl Stage {
    /// Waits until the agent's own first task is in `state`.
    async fn agent_is(&self, state: TaskState) {
        until("the agent's task", || self.agent.tasks().first().is_some_and(|task| task.state() == state)).await;
    }
}

fn texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(Message::text).collect()
}

/// The states that a stream went through.
fn states(events: &Events) -> Vec<TaskState> {
    let mut states: Vec<_> = events.seen.iter().filter_map(Event::status).map(|status| status.state).collect();
    states.dedup();
    states
}

fn in_context(context: &str, text: &str) -> Message {
    Message { context_id: context.into(), ..text.into_message() }
}
