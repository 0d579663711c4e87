//! The far side of the gateway: agents and a webhook that note all that reaches them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_gateway::internals::a2a::{ErrorKind, Event, Operation, Part, Request, TaskState};
use axum::extract::Path;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Agent, Run, Running, Setup};

/// The one agent that may be sent a message twice.
pub const IDEMPOTENT: &str = "idempotent";
/// The one agent that has no ListTasks.
pub const UNLISTED: &str = "unlisted";
pub const AGENTS: [&str; 4] = ["streamer", "poller", IDEMPOTENT, UNLISTED];

pub const FLOW: &str = "both";
pub const BRANCHES: [&str; 2] = ["streamer", "poller"];

/// An agent's name, and the text of a message.
pub type Key = (&'static str, String);

#[derive(Clone, Default)]
pub struct Seen {
    /// How often each message arrived.
    pub sends: HashMap<Key, u32>,
    /// The output of each task that a message started.
    pub outputs: HashMap<Key, Vec<Output>>,
    /// The end states that each job's webhook was told.
    pub pushed: HashMap<String, Vec<TaskState>>,
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub text: String,
    pub whole: bool,
}

pub struct Partners {
    pub agents: Vec<Running>,
    pub webhook: String,
    seen: Arc<Mutex<Seen>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Partners {
    pub async fn start() -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let mut agents = Vec::new();
        for name in AGENTS {
            let agent = agent(name, seen.clone());
            let agent = match name {
                "poller" => agent.poll_only(),
                UNLISTED => agent.refuse(Operation::ListTasks, ErrorKind::MethodNotFound),
                _ => agent,
            };
            agents.push(agent.run().await);
        }
        let notes = seen.clone();
        let receive = async move |Path(job): Path<String>, body: String| {
            let event: Event = serde_json::from_str(&body).unwrap();
            if let Some(status) = event.status().filter(|status| status.state.is_terminal()) {
                notes.lock().pushed.entry(job).or_default().push(status.state);
            }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let webhook = format!("http://{}", listener.local_addr().unwrap());
        let server = axum::serve(listener, axum::Router::new().route("/{job}", axum::routing::post(receive)));
        Self { agents, webhook, seen, _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())) }
    }

    /// No timeout is short enough to end a task, so every failure is the faults' doing.
    pub fn configure(&self, setup: Setup) -> Setup {
        let add = |setup: Setup, agent: &Running| {
            setup.agent_with(agent, &format!("start_timeout = '1h'\nidempotent = {}", agent.name() == IDEMPOTENT))
        };
        let [first, second] = BRANCHES;
        self.agents.iter().fold(setup, add).toml(&format!(
            "egress.allow = ['127.0.0.1/32']
             flows.{FLOW} = {{ deadline = '1h', stages = [{{ branches = [{{ agent = '{first}' }}, {{ agent = '{second}' }}] }}] }}"
        ))
    }

    pub fn seen(&self) -> Seen {
        self.seen.lock().clone()
    }

    pub fn pushed(&self, job: &str) -> Option<TaskState> {
        self.seen.lock().pushed.get(job)?.last().copied()
    }
}

/// Writes three chunks that no other run would, and asks before the last if the message says so.
fn agent(name: &'static str, seen: Arc<Mutex<Seen>>) -> Agent {
    let notes = seen.clone();
    let script = move |job: a2a_gateway::internals::samples::Job| {
        let (seen, key) = (seen.clone(), (name, job.text()));
        async move {
            let run = {
                let mut seen = seen.lock();
                let outputs = seen.outputs.entry(key.clone()).or_default();
                outputs.push(Output::default());
                outputs.len() - 1
            };
            job.working("");
            for chunk in 0..3 {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
                if chunk == 2 && key.1.ends_with("Ask") {
                    job.ask("Go on?").await;
                }
                let text = format!("<{:x}>", fastrand::u32(..));
                if let Some(output) = seen.lock().outputs.get_mut(&key).and_then(|runs| runs.get_mut(run)) {
                    output.text.push_str(&text);
                    output.whole = chunk == 2;
                }
                job.chunk("text", Part::text(text), chunk > 0, chunk == 2);
            }
        }
    };
    Agent::new(name, script).intercept(move |received| {
        if let Request::Send(send) | Request::SendStreaming(send) = &received.request {
            *notes.lock().sends.entry((name, send.message.text())).or_default() += 1;
        }
        std::future::ready(None)
    })
}
