//! Runs a [`Driver`]: stores what it decides, carries out its effects, and brings it inputs.

mod agent;
mod branch;
mod environment;
mod jobs;
mod journal;
mod output_filter;
mod remote_ids;
mod start;

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::agent::AgentLink;
use self::branch::BranchHandle;
use self::journal::Journal;
pub(super) use self::journal::{FirstCommit, Origin};
pub(super) use self::start::{Lookups, Prepared, stored_flow};
use super::Runtime;
use super::live_log::LiveLog;
use crate::access::Permit;
use crate::driver::{Driver, Effect, Input, Next};
use crate::store::Committed;
use crate::tasks::{CallKind, PostedCommand};
use crate::telemetry::{self, Counted};
use crate::units::Timestamp;
use crate::upstream::CallEvent;

/// How many events that are already there may share one commit.
const BATCH: usize = 512;

struct Runner {
    driver: Driver,
    io: Io,
    /// The time that the driver last advanced to.
    now: Timestamp,
}

/// All that a task has outside its driver. Dropping it ends every call and job.
struct Io {
    agent: Option<Box<AgentLink>>,
    branches: BTreeMap<usize, BranchHandle>,
    jobs: Vec<AbortOnDropHandle<()>>,
    pending_webhooks: Vec<Counted>,
    /// Last, so that the task is let go only once nothing more is done for it.
    journal: Journal,
}

/// Drives a task for as long as it is open here, beginning with `command` if there is one. Gives its live log.
pub(super) fn spawn(
    runtime: &Runtime,
    Prepared { driver, agent }: Prepared,
    origin: Origin,
    callers_permit: Option<Permit>,
    command: Option<PostedCommand>,
) -> Arc<LiveLog> {
    let span = telemetry::task_span(driver.record().header());
    let journal = Journal::open(runtime, driver.record().header().id, origin, callers_permit);
    let live_log = journal.task.live_log.clone();
    let io = Io { agent, branches: BTreeMap::default(), jobs: Vec::new(), pending_webhooks: Vec::new(), journal };
    let mut runner = Box::new(Runner { driver, io, now: Timestamp::now() });
    if let Some(command) = command {
        runner.driver.on_input(Input::Command(command), runner.now, &runner.io);
    }
    // Here, so that a recovered task counts against its agent's limit by the time that this returns.
    runner.advance();
    tokio::spawn(runner.run().instrument(span));
    live_log
}

impl Runner {
    async fn run(mut self: Box<Self>) {
        loop {
            match self.commit().await {
                Some(Stored::Yes) => {}
                Some(Stored::No) => {
                    self.advance();
                    continue;
                }
                None => return,
            }
            let Next::Wait(wake_at) = self.driver.next(self.now, self.io.runtime().is_stopping()) else { return };
            let call_event = self.io.wait(wake_at).await;
            if self.io.journal.task.live_log.is_retired() {
                return;
            }
            self.take_inputs(call_event);
            self.advance();
        }
    }

    fn advance(&mut self) {
        self.driver.advance(self.now, &mut self.io);
        if let Some((agent, (remote, record))) = self.io.agent.as_mut().zip(self.driver.remote()) {
            agent.report_to_verifier(&mut remote.relay, record);
        }
    }

    /// Stores what has been decided, and then acts on it. `None` if the task is not to be driven here.
    async fn commit(&mut self) -> Option<Stored> {
        let Some(commit) = self.driver.commit(self.now) else {
            self.carry_out_effects();
            return Some(Stored::Yes);
        };
        let Io { journal, agent, .. } = &mut self.io;
        let read_ahead = async {
            match agent {
                Some(agent) => agent.calls.read_ahead().await,
                None => pending().await,
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = journal.store(commit, self.driver.record()) => outcome,
            never = read_ahead => match never {},
        };
        let refusal = match outcome {
            Ok(Committed::Done) => {
                let entries = self.driver.on_committed(Timestamp::now()).collect();
                // First, so that a caller who sees the task end finds its permit free.
                self.carry_out_effects();
                self.io.journal.publish(entries);
                return Some(Stored::Yes);
            }
            Ok(Committed::OverBudget { charge }) => match self.driver.on_over_budget(charge, self.now) {
                Ok(()) => return Some(Stored::No),
                Err(error) => Err(self.io.runtime().deny(self.driver.record().header(), error)),
            },
            Ok(Committed::Repeat(first)) => Ok(first),
            Err(error) => Err(error.into()),
        };
        self.io.journal.answer_caller(refusal);
        None
    }

    fn carry_out_effects(&mut self) {
        for effect in self.driver.take_effects() {
            match (effect, &mut self.io.agent) {
                (Effect::Agent(action), Some(agent)) => {
                    if let Some((remote, record)) = self.driver.remote() {
                        agent.act(&self.io.journal.runtime, remote, record, action);
                    }
                }
                (Effect::ReleasePermit(reason), Some(agent)) => agent.release_permit(&self.io.journal.runtime, reason),
                (Effect::Agent(_) | Effect::ReleasePermit(_), None) => unreachable!("a remote task has its agent"),
                (Effect::LookUpContext, _) => self.io.look_up_context(self.driver.record().header()),
                (Effect::Estimate(budgets), _) => self.io.estimate(*budgets),
                (Effect::PostWebhook(post), _) => self.io.post_webhook(self.driver.record().header(), *post),
                (Effect::StartBranch(start), _) => self.io.start_branch(self.driver.record(), *start),
                (Effect::UpdateBranch(branch, desired), _) => {
                    self.io.branches[&branch].update(self.driver.record(), desired)
                }
                (Effect::RefreshBranch(branch), _) => self.io.branches[&branch].refresh(),
                (Effect::Vote { agent, agreed }, _) => self.io.runtime().verifier().vote(&agent, agreed),
            }
        }
        self.io.pending_webhooks.resize_with(self.driver.pending_webhooks(), telemetry::webhook_pending);
    }

    /// Hands the driver all that has arrived, so that no timer overtakes it.
    fn take_inputs(&mut self, mut call_event: Option<(CallKind, CallEvent)>) {
        self.now = Timestamp::now();
        if let Some(agent) = &mut self.io.agent {
            for _ in 0..BATCH {
                let Some((call_kind, event)) = call_event.take().or_else(|| agent.calls.next_event().now_or_never())
                else {
                    break;
                };
                if let Some((remote, _)) = self.driver.remote() {
                    agent.observe(&remote.relay, call_kind, &event);
                }
                self.driver.on_call_event(call_kind, event, self.now);
                if self.driver.record().summary().state.is_terminal() {
                    break;
                }
            }
        }
        for input in self.io.journal.task.mailbox.take() {
            self.driver.on_input(input, self.now, &self.io);
        }
    }
}

/// Whether what the driver decided is on disk. If not, it has to decide again.
enum Stored {
    Yes,
    No,
}

impl Io {
    fn runtime(&self) -> &Runtime {
        &self.journal.runtime
    }

    /// Waits until there is something for the driver, or until `wake_at`. Gives the event of a call, if it was that.
    async fn wait(&mut self, wake_at: Timestamp) -> Option<(CallKind, CallEvent)> {
        let pause = wake_at.since(Timestamp::now());
        let agent = async {
            match &mut self.agent {
                Some(agent) => agent.next_event().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.journal.task.mailbox.woken() => None,
            call_event = agent => call_event,
            // Not a sleep of no length, which would last until the timer's next tick.
            () = async { if pause.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(pause).await } } => None,
        }
    }
}
