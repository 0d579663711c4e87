//! Finds the version that a JSON-RPC URL really speaks, by calls that start no work.
//!
//! Some agents answer a method that they do not know with a bare 500 or 400. That does not prove that no work
//! started, so a message cannot be used to find out.

use std::mem::discriminant;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::{Answer, Choices, Client, Context, REVIEW, Route};
use crate::a2a::{Binding, Failure, GetTask, Interface, Operation, Request};
use crate::units::Timestamp;

/// How long a check may hold a call up. After that the card is believed.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// The least time between checks that are triggered by failed reads, since an outage fails the polls of every task.
const RECHECK_PAUSE: Duration = Duration::from_secs(10);
/// How long an inconclusive check is reused, so that checks add little load to an agent that fails every call.
const INCONCLUSIVE_PAUSE: Duration = Duration::from_secs(1);

impl Client {
    /// A client for the same interfaces that checks a URL's version before its first message there, and
    /// again after a call has failed without an A2A error.
    pub fn checking_versions(&self) -> Self {
        Self::over(self.0.connector.clone(), self.0.interfaces(), true)
    }

    /// Reads a task that does not exist, at exactly this interface.
    pub async fn read_unknown_task(&self, interface: &Interface, context: &Context) -> Result<(), Failure> {
        let index = self.0.position(interface).ok_or_else(|| Failure::not_sent("there is no such interface"))?;
        self.0.read_unknown_task(index, context).await
    }

    /// Calls an operation that an agent may lack, and that is safe to repeat. A bare 404 may be a
    /// proxy's, so it counts as [`Failure::Unsupported`] only if it comes again after the agent has served a read.
    pub(in crate::upstream) async fn call_optional(
        &self,
        request: &Request,
        context: &Context,
    ) -> Result<Answer, Failure> {
        let outcome = self.call(request, context).await;
        if !matches!(outcome, Err(Failure::NoRoute(_)))
            || !is_served(&self.0.read_unknown_task(self.0.preferred.load(Relaxed), context).await)
        {
            return outcome;
        }
        match self.call(request, context).await {
            Err(Failure::NoRoute(cause)) => Err(Failure::Unsupported(cause)),
            other => other,
        }
    }

    /// Given that reading an unknown task at `interface` has just ended in `failure`, finds out whether its URL speaks
    /// the other version instead. If so, calls use that version from now on.
    pub async fn speaks_other_version(&self, interface: &Interface, failure: &Failure, context: &Context) -> bool {
        match self.0.position(interface) {
            Some(index) => self.0.speaks_other_version(index, failure, context).await,
            None => false,
        }
    }

    /// The interface that the agent is known to speak. `None` if calls only avoid a better one that is out of reach.
    pub fn dialect(&self) -> Option<&Interface> {
        let preferred = self.0.preferred.load(Relaxed);
        let route = self.0.routes.get(preferred)?;
        let answered = route.proven.load(Relaxed) || route.reads_tasks.load(Relaxed);
        (answered && (preferred == 0 || self.avoids_refusal())).then_some(&route.endpoint.interface)
    }

    /// Whether calls go elsewhere than the card would have them, because that interface refuses them.
    pub fn avoids_refusal(&self) -> bool {
        self.0.routes.iter().take(self.0.preferred.load(Relaxed)).any(|route| route.refused.load(Relaxed))
    }

    /// Starts calls with the [`dialect`](Self::dialect) that another replica or an earlier run has found.
    pub fn adopt_dialect(&self, interface: &Interface) {
        let choices = &self.0;
        let Some(index) = choices.position(interface) else { return };
        let route = &choices.routes[index];
        // An undeclared version is still checked once, because the agent may have been upgraded to match its card.
        if !route.refused.swap(false, Relaxed) && route.declared {
            route.needs_check.store(false, Relaxed);
        }
        if let Some(other) = choices.other_version(index).filter(|other| *other < index) {
            choices.routes[other].refuse();
        }
        choices.preferred.store(index, Relaxed);
        choices.review_at.store((Timestamp::now() + REVIEW).0, Relaxed);
    }
}

impl Choices {
    /// Fails, with proof that nothing was sent, if a message must not go by this route.
    pub(super) async fn before_call(
        &self,
        index: usize,
        operation: Operation,
        context: &Context,
    ) -> Result<(), Failure> {
        if self.checks_versions && is_message(operation) && self.routes[index].needs_check.load(Relaxed) {
            return Box::pin(self.check(index, Duration::ZERO, context)).await;
        }
        Ok(())
    }

    /// A failure without an A2A error may mean that the agent has changed its version.
    pub(super) async fn after_failure(&self, index: usize, operation: Operation, failure: &Failure, context: &Context) {
        if !self.checks_versions || !matches!(failure, Failure::Interrupted(_) | Failure::Invalid(_)) {
            return;
        }
        let route = &self.routes[index];
        // An agent that takes messages and has never served a read just lacks GetTask.
        let should_read = route.reads_tasks.load(Relaxed) || !route.proven.load(Relaxed);
        if is_message(operation) {
            route.needs_check.store(true, Relaxed);
        } else if operation == Operation::GetTask && should_read {
            // This call has failed either way. The outcome is for the next one.
            Box::pin(self.check(index, RECHECK_PAUSE, context)).await.ok();
        }
    }

    /// Calls that wait together share one check, as do those within `pause` after it.
    async fn check(&self, index: usize, pause: Duration, context: &Context) -> Result<(), Failure> {
        let (route, arrived) = (&self.routes[index], Instant::now());
        if self.other_version(index).is_none() {
            route.needs_check.store(false, Relaxed);
            return Ok(());
        }
        let mut last = route.last_check.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(until, _)| *until + pause >= arrived) {
            return outcome.clone();
        }
        let check = async {
            match self.read_unknown_task(index, context).await {
                Err(failure @ Failure::NotSent { retry_after: None, .. }) => Err(failure),
                Err(failure) if self.speaks_other_version(index, &failure, context).await => {
                    Err(Failure::Unsupported("the agent does not speak this version".into()))
                }
                _ => Ok(()),
            }
        };
        let outcome = tokio::time::timeout(CHECK_TIMEOUT, check).await.unwrap_or(Ok(()));
        let inconclusive = outcome.is_ok() && route.needs_check.load(Relaxed);
        let stands = if inconclusive { INCONCLUSIVE_PAUSE } else { Duration::ZERO };
        *last = Some((Instant::now() + stands, outcome.clone()));
        outcome
    }

    async fn read_unknown_task(&self, index: usize, context: &Context) -> Result<(), Failure> {
        let (route, mut context) = (&self.routes[index], context.clone());
        if route.endpoint.interface.binding == Binding::JsonRpc {
            // Some servers close the connection soon after a 500, without warning. Do not let a message reuse it.
            context.headers.push(("connection".into(), "close".into()));
        }
        let request = Request::GetTask(GetTask { id: Uuid::new_v4().to_string().into(), ..GetTask::default() });
        let outcome = route.call(&request, &context).await.map(drop);
        if is_served(&outcome) {
            route.reads_tasks.store(true, Relaxed);
            route.needs_check.store(false, Relaxed);
            if route.refused.swap(false, Relaxed) {
                self.preferred.fetch_min(index, Relaxed);
            }
        }
        outcome
    }

    /// An agent may lack GetTask, and any call can fail once. So the other version must serve the same read, and this
    /// version must then fail again in the same way.
    async fn speaks_other_version(&self, index: usize, failure: &Failure, context: &Context) -> bool {
        let Some(other) = self.other_version(index) else { return false };
        let shows_nothing = matches!(failure, Failure::NotSent { .. } | Failure::Denied(_));
        if shows_nothing || failure.is_not_found() || !is_served(&self.read_unknown_task(other, context).await) {
            return false;
        }
        let again = self.read_unknown_task(index, context).await;
        let lasts = again.is_err_and(|again| !again.is_not_found() && discriminant(&again) == discriminant(failure));
        if lasts {
            self.routes[index].refuse();
            let _ = self.preferred.compare_exchange(index, other, Relaxed, Relaxed);
        }
        lasts
    }

    fn position(&self, interface: &Interface) -> Option<usize> {
        self.routes.iter().position(|route| route.endpoint.interface == *interface)
    }

    fn other_version(&self, index: usize) -> Option<usize> {
        self.position(&super::other_version(&self.routes[index].endpoint.interface)?)
    }
}

impl Route {
    /// Notes that the agent does not speak this dialect.
    pub(super) fn refuse(&self) {
        self.refused.store(true, Relaxed);
        self.needs_check.store(true, Relaxed);
        self.proven.store(false, Relaxed);
        self.reads_tasks.store(false, Relaxed);
    }
}

fn is_message(operation: Operation) -> bool {
    matches!(operation, Operation::Send | Operation::SendStreaming)
}

fn is_served(outcome: &Result<(), Failure>) -> bool {
    outcome.as_ref().err().is_none_or(Failure::is_not_found)
}
