//! An agent under examination, and how it is called.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use crate::a2a::{AgentCard, CancelTask, Failure, GetTask, Request, Response, Task, TaskState, Text};
use crate::config::{self, Mode};
use crate::directory::Listing;
use crate::tasks::Trace;
use crate::trust::{Claim, Evidence, Finding, Origin, Outcome, Profile, Readback};
use crate::units::{Span, Timestamp};
use crate::upstream::{Client, Context};

/// How long a call that starts no work may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a task of our own may take, unless the agent's deadline is shorter.
const PROBE_TIMEOUT: Duration = Duration::from_mins(2);
/// How far an agent's store may lag behind its stream.
const STORE_LAG: Duration = Duration::from_secs(1);

/// The principal of calls that the gateway makes for itself.
const PRINCIPAL: &str = "gateway";

pub(super) struct Subject {
    pub client: Client,
    pub card: Arc<AgentCard>,
    pub profile: Arc<Profile>,
    pub mode: Mode,
    /// Whether evidence may quote the agent's answers: no view would hide them.
    pub quote: bool,
    pub time_limit: Duration,
    pub principal: Text,
}

impl Subject {
    pub fn new(client: Client, card: Arc<AgentCard>, profile: Arc<Profile>, settings: &config::Agent) -> Self {
        let (quote, time_limit) = (settings.view.is_none(), settings.deadline.min(PROBE_TIMEOUT));
        Self { client, card, profile, mode: settings.mode, quote, time_limit, principal: PRINCIPAL.into() }
    }

    /// `None` while the agent has no card.
    pub fn listed(listing: &Listing, profile: Arc<Profile>) -> Option<Self> {
        Some(Self::new(listing.client.clone()?, listing.card.clone()?, profile, &listing.settings))
    }

    /// Calls as a caller's task did, since an agent may show a task only to whoever started it.
    pub fn on_behalf_of(self, principal: Text) -> Self {
        Self { principal, ..self }
    }

    /// What goes with a call. Like a caller's, it has a trace of its own, and the extensions that the agent demands.
    pub fn context(&self) -> Context {
        let required = self.card.capabilities.extensions.iter().filter(|extension| extension.required);
        Context {
            principal: Some(self.principal.clone()),
            extensions: required.map(|extension| extension.uri.clone()).collect(),
            headers: Trace::root(Uuid::new_v4()).child().headers(0).into(),
        }
    }

    /// Makes one call that starts no work.
    pub async fn call(&self, client: &Client, request: Request) -> Result<Response, Failure> {
        with_call_timeout(client.call(&request, &self.context())).await.map(|answer| answer.response)
    }

    /// Makes a call whose result is a task.
    pub async fn task(&self, request: Request) -> Result<Task, Failure> {
        match self.call(&self.client, request).await? {
            Response::Task(task) => Ok(task),
            _ => Err(Failure::Invalid("the answer is not a task".into())),
        }
    }

    /// Fetches a task that has ended. An agent may forget those, so a failed call shows nothing.
    pub async fn read_back(&self, readback: &Readback, origin: Origin) -> Option<Finding> {
        let look = async || self.task(get_task(readback.task_id.clone())).await.ok().map(|task| readback.check(&task));
        look().await?.err()?;
        tokio::time::sleep(STORE_LAG).await;
        if readback.is_canceled() {
            // If the first cancel only lost a race, a second one either sticks or is refused as too late.
            let again = self.task(cancel_task(readback.task_id.clone())).await;
            again.ok().filter(|task| task.status.state == TaskState::Canceled)?;
            tokio::time::sleep(STORE_LAG).await;
        }
        let seen = look().await?.err()?;
        Some((Claim::Lifecycle, Evidence::new(Timestamp::now(), Outcome::Fail, origin, readback.expected(), seen)))
    }
}

pub(super) fn get_task(id: Text) -> Request {
    Request::GetTask(GetTask { id, ..GetTask::default() })
}

pub(super) fn cancel_task(id: Text) -> Request {
    Request::CancelTask(CancelTask { id, ..CancelTask::default() })
}

/// An id like those of ordinary traffic, which names nothing yet.
pub(super) fn fresh_id() -> Text {
    Uuid::new_v4().to_string().into()
}

/// Puts a timeout on a call that starts no work. A timeout counts as not sent.
pub(super) async fn with_call_timeout<T>(call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = || Failure::not_sent(format!("no answer within {}", Span(CALL_TIMEOUT)));
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| late())?
}

/// Puts a timeout on a call that starts work. A timeout counts as interrupted.
pub(super) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = || Failure::Interrupted(format!("no result within {}", Span(limit)));
    tokio::time::timeout(limit, call).await.map_err(|_| late())?
}
