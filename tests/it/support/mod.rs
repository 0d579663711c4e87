//! Starts gateways and agents on loopback, and calls them as their users would.
//!
//! ```ignore
//! let agent = Agent::echo("echo").run().await;
//! let gateway = Setup::new().agent(&agent).start().await;
//! let task = gateway.client("echo").send("hello").await;
//! assert_eq!(task.output(), "hello");
//! ```

mod client;
mod events;
mod gateway;
mod plain;
mod process;
mod setup;

use std::io::Write;
use std::time::Duration;

use a2a_gateway::internals::a2a::{Message, Part, Role, Task, TaskState};
pub use a2a_gateway::internals::samples::{Agent, Dialect, Running};
use serde_json::Value;

pub use self::client::Client;
pub use self::events::Events;
pub use self::gateway::Gateway;
pub use self::plain::{Reply, fetch, http};
pub use self::process::{Output, Process, command, run};
pub use self::setup::{ADMIN_TOKEN, API_KEY, Setup};

/// How long a test waits for anything. It bounds a failure, and is never the reason for a pass.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Awaits `future`, and fails the test if it takes longer than [`TIMEOUT`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Asks again and again until `probe` gives a value: `eventually("x", async || find().await).await`.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        let mut pause = Duration::from_millis(5);
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    };
    within(what, polling).await
}

/// Waits until `condition` holds: `until("the send", || agent.messages().len() == 1).await`.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, async || condition().then_some(())).await;
}

/// Says that this test is skipped, and why. The harness would swallow an `eprintln!`.
pub fn skip(cause: &str) {
    writeln!(std::io::stderr(), "skipped {}: {cause}", std::thread::current().name().unwrap_or_default()).ok();
}

/// Starts a sample agent, or fails the test.
pub trait Run {
    async fn run(self) -> Running;
}

impl Run for Agent {
    async fn run(self) -> Running {
        self.start().await.expect("the agent starts")
    }
}

/// Whatever a test may send: text, JSON (as a data part), parts, or a whole message.
pub trait IntoMessage {
    fn into_message(self) -> Message;
}

impl IntoMessage for Message {
    fn into_message(self) -> Message {
        self
    }
}

impl IntoMessage for Vec<Part> {
    fn into_message(self) -> Message {
        Message::new(Role::User, self)
    }
}

impl IntoMessage for &str {
    fn into_message(self) -> Message {
        vec![Part::text(self)].into_message()
    }
}

impl IntoMessage for Value {
    fn into_message(self) -> Message {
        vec![Part::data(&self)].into_message()
    }
}

/// Shortcuts into a task.
pub trait TaskExt {
    fn state(&self) -> TaskState;
    /// The text parts of all artifacts, run together.
    fn output(&self) -> String;
    /// The last data part of the artifact with this name.
    fn data(&self, artifact: &str) -> Value;
    /// The text of the status message.
    fn said(&self) -> String;
    /// `metadata.gateway.reason`, or nothing.
    fn reason(&self) -> String;
    /// A message that continues this task.
    fn follow_up(&self, message: impl IntoMessage) -> Message;
}

impl TaskExt for Task {
    fn state(&self) -> TaskState {
        self.status.state
    }

    fn output(&self) -> String {
        self.artifacts.iter().flat_map(|artifact| &artifact.parts).filter_map(Part::as_text).collect()
    }

    fn data(&self, artifact: &str) -> Value {
        let parts = self.artifacts.iter().filter(|it| it.name == artifact).flat_map(|it| &it.parts);
        let data = parts.filter_map(Part::as_data).next_back();
        data.unwrap_or_else(|| panic!("no data in an artifact named {artifact}: {self:#?}")).parse().unwrap()
    }

    fn said(&self) -> String {
        self.status.message.as_ref().map(Message::text).unwrap_or_default()
    }

    fn reason(&self) -> String {
        let metadata: Value = self.metadata.as_ref().map(|json| json.parse().unwrap()).unwrap_or_default();
        metadata["gateway"]["reason"].as_str().unwrap_or_default().to_owned()
    }

    fn follow_up(&self, message: impl IntoMessage) -> Message {
        Message { task_id: self.id.clone(), context_id: self.context_id.clone(), ..message.into_message() }
    }
}
