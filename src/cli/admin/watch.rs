//! `tasks watch`: follows changes of state, through restarts of the gateway.

use std::time::Duration;

use anyhow::Result;
use http::Method;
use reqwest::Response;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::client::{Admin, Answer, NO_QUERY, READ_TIMEOUT, Unasked};
use super::print::cell;
use super::tasks;
use crate::a2a::{TaskState, Text, sse};

const MAX_EVENT: usize = 1 << 20;
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// About a minute, which covers a restart.
const RECONNECTS: usize = 60;

/// Follow changes of state as they happen
///
/// With an id, follows that task and its branches until it ends, and exits with 1 unless it completed.
#[derive(clap::Args)]
pub struct Args {
    /// The gateway's id of a task, the agent's own, or the id of its first message
    #[arg(conflicts_with_all = ["state", "agent", "caller"])]
    id: Option<String>,
    /// Only changes into this state
    #[arg(long)]
    state: Option<TaskState>,
    /// Only the tasks of this agent or flow
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only the tasks of this caller
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
}

pub(super) async fn run(admin: &Admin, mut args: Args) -> Result<bool> {
    if let Some(id) = &mut args.id {
        *id = tasks::resolve(admin, id).await?;
    }
    // The feed comes first, so that nothing falls between it and the reading of the task.
    let mut feed = Feed::open(admin, None).await?;
    if let Some(id) = &args.id {
        let task = admin.get(&["tasks", id], NO_QUERY).await?;
        admin.print(&task, line)?;
        if let Some(completed) = ending(&task.value) {
            return Ok(completed);
        }
    } else {
        eprintln!("Waiting for changes. Ctrl-C stops.");
    }
    loop {
        let change = feed.next(admin).await?;
        if args.selects(&change.value) {
            admin.print(&change, line)?;
        }
        if let Some(completed) = ending(&change.value).filter(|_| args.id.as_deref() == change.value["id"].as_str()) {
            return Ok(completed);
        }
    }
}

impl Args {
    fn selects(&self, task: &Value) -> bool {
        let has = |field: &str, wanted: Option<&str>| wanted.is_none_or(|wanted| task[field] == wanted);
        (has("id", self.id.as_deref()) || has("parent", self.id.as_deref()))
            && has("state", self.state.map(TaskState::name))
            && has("agent", self.agent.as_deref())
            && has("caller", self.caller.as_deref())
    }
}

/// If the task has ended, whether it completed.
fn ending(task: &Value) -> Option<bool> {
    let state: TaskState = task["state"].as_str()?.parse().ok()?;
    state.is_terminal().then_some(state == TaskState::Completed)
}

fn line(task: &Value) -> String {
    let [at, id, agent, caller] =
        [task.get("at").unwrap_or(&task["updatedAt"]), &task["id"], &task["agent"], &task["caller"]].map(cell);
    // An event's other fields are as of its reading, so the reason may belong to a later state.
    let state = if ending(task).is_some() { tasks::state(task) } else { cell(&task["state"]) };
    format!("{at}  {id}  {agent:<16}  {caller:<12}  {state}")
}

struct Feed {
    response: Response,
    parser: sse::Parser,
    unread: bytes::Bytes,
    last_id: Option<Text>,
}

impl Feed {
    async fn open(admin: &Admin, after: Option<Text>) -> Result<Self> {
        let mut response = admin.send(admin.request(Method::GET, &["events"]).query(&[("after", &after)])).await?;
        // The feed opens with an id that has no event, and which the parser would therefore skip.
        let unread = chunk(&mut response).await.unwrap_or_default();
        let opening = str::from_utf8(&unread).ok().and_then(|text| text.strip_prefix("id:")?.split_once('\n'));
        let last_id = opening.map(|(id, _)| id.trim().into()).or(after);
        Ok(Self { response, parser: sse::Parser::new(MAX_EVENT), unread, last_id })
    }

    async fn next(&mut self, admin: &Admin) -> Result<Answer> {
        loop {
            if let Some(frame) = self.parser.read(&mut self.unread)? {
                self.last_id = frame.id.or(self.last_id.take());
                return Answer::read(String::from_utf8(frame.data)?);
            }
            match chunk(&mut self.response).await {
                Some(chunk) => self.unread = chunk,
                None => *self = Self::reopen(admin, self.last_id.take()).await?,
            }
        }
    }

    async fn reopen(admin: &Admin, after: Option<Text>) -> Result<Self> {
        eprintln!("The feed broke. Reconnecting.");
        let mut tries = 1..RECONNECTS;
        loop {
            sleep(RECONNECT_PAUSE).await;
            match Self::open(admin, after.clone()).await {
                Err(error) if error.is::<Unasked>() && tries.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }
}

/// Nothing once the feed has ended, broken, or missed its keep-alives.
async fn chunk(response: &mut Response) -> Option<bytes::Bytes> {
    timeout(READ_TIMEOUT, response.chunk()).await.ok()?.ok()?
}
