//! Gives every open task one driver: takes up those that nobody drives, and stops those that another replica took.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout};

use super::mailbox::DrivenTask;
use super::reader::stopping;
use super::runner::{self, Origin, Prepared};
use super::{Runtime, is_unreadable};
use crate::a2a::{Error, ErrorKind, TaskState, Text};
use crate::store::{Adoption, Store};
use crate::tasks::{Entry, Kind, PostedCommand, TaskId, TaskRecord};

/// How often the store is asked for tasks without a driver when no hint comes.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Recovery takes a tenth of its rate in each of these.
const RECOVERY_STEP: Duration = Duration::from_millis(100);
/// How long a lease that was let go may take to be free in the store.
const RELEASE_TAKES: Duration = Duration::from_secs(2);
/// How long the tasks of an agent that this replica has never known are left for a replica that does. If none has
/// taken them by then, they are finished here, with the settings that they began with.
const LEAVE_ALONE_FOR: Duration = Duration::from_secs(60);

/// What came of trying to take up a task.
enum TakenUp {
    Here,
    /// Another replica drives it, or nobody can.
    Elsewhere,
    /// It is a task of this agent, and is left for a replica with a newer config.
    LeftAlone(Text),
    /// The store failed, and the task will be claimed again.
    Postponed,
}

/// The agents whose tasks are left for other replicas, each with when that ends.
#[derive(Default)]
struct LeftAlone(Vec<(Text, Instant)>);

impl LeftAlone {
    /// The agents whose tasks are still skipped, and those whose tasks no other replica has taken in time.
    fn split(&self, now: Instant) -> (Vec<Text>, Vec<Text>) {
        let names = |is_up: bool| {
            self.0.iter().filter(|(_, until)| (*until <= now) == is_up).map(|(name, _)| name.clone()).collect()
        };
        (names(false), names(true))
    }

    fn add(&mut self, agent: Text) {
        if !self.0.iter().any(|(name, _)| *name == agent) {
            tracing::warn!(%agent, "leaving tasks to other replicas: this one's config lacks an agent that they need");
            self.0.push((agent, Instant::now() + LEAVE_ALONE_FOR));
        }
    }
}

/// How many stored tasks may be at work at their agents with no driver here. Other replicas' tasks do not count.
pub(super) async fn count_unrecovered(store: &Store) -> usize {
    if store.is_shared() {
        return 0;
    }
    let counts = store.count_by_state().await.unwrap_or_default().into_iter();
    let at_work = counts.filter(|(state, _)| matches!(state, TaskState::Submitted | TaskState::Working));
    at_work.map(|(_, count)| count as usize).sum()
}

impl Runtime {
    /// Takes up open tasks that nobody drives, those at work first, no faster than `limits.recovery_rate`.
    /// Until it has, `unrecovered` of them count against each agent's `concurrency`.
    pub(super) async fn recover(self, mut unrecovered: usize) {
        let (mut left_alone, mut config) = (LeftAlone::default(), self.config());
        // When the tasks that were postponed can all be claimed again.
        let mut claimable_at = Instant::now();
        loop {
            let step_ends = Instant::now() + RECOVERY_STEP;
            if !Arc::ptr_eq(&config, &self.config()) {
                (left_alone, config) = (LeftAlone::default(), self.config());
            }
            let (skipped, overdue) = left_alone.split(Instant::now());
            let batch = config.limits.recovery_rate.div_ceil(10) as usize;
            match self.store().claim(batch, &skipped).await {
                Ok(claimed) if !claimed.is_empty() => {
                    tracing::info!(tasks = claimed.len(), "recovering tasks");
                    // A task that waits for a permit must not get one ahead of a task that is at work.
                    self.set_unrecovered(unrecovered.max(claimed.len()));
                    unrecovered = if claimed.len() < batch { 0 } else { unrecovered.saturating_sub(batch) };
                    let taken_up = stream::iter(claimed).map(|id| self.recover_task(id, &overdue)).buffered(8);
                    for outcome in taken_up.collect::<Vec<_>>().await {
                        match outcome {
                            TakenUp::LeftAlone(agent) => left_alone.add(agent),
                            TakenUp::Postponed => {
                                unrecovered += 1;
                                claimable_at = Instant::now() + RELEASE_TAKES;
                            }
                            TakenUp::Here | TakenUp::Elsewhere => {}
                        }
                    }
                    self.set_unrecovered(unrecovered);
                }
                outcome => {
                    if outcome.is_ok() {
                        left_alone.0.retain(|(name, _)| !overdue.contains(name));
                        if Instant::now() >= claimable_at && std::mem::take(&mut unrecovered) > 0 {
                            self.set_unrecovered(0);
                        }
                    }
                    timeout(LOOK_EVERY, self.0.orphans.notified()).await.ok();
                }
            }
            sleep_until(step_ends).await;
        }
    }

    pub(super) fn set_unrecovered(&self, tasks: usize) {
        self.0.settings.load().limiters.values().for_each(|limiter| limiter.set_unrecovered(tasks));
    }

    /// Takes up a task that has been claimed. One of an agent in `overdue` is not left alone.
    async fn recover_task(&self, id: TaskId, overdue: &[Text]) -> TakenUp {
        let may_leave = |agent: &Text| self.store().is_shared() && !overdue.contains(agent);
        match self.take_up(id, None, may_leave).await {
            Ok(taken_up) => taken_up,
            Err(error) if error.kind == ErrorKind::Unavailable => {
                self.release_unless_driven(id);
                TakenUp::Postponed
            }
            // A task that is unreadable or gone must not be claimed again.
            Err(_) => TakenUp::Elsewhere,
        }
    }

    fn release_unless_driven(&self, id: TaskId) {
        let driven = self.0.driven.lock();
        if !driven.contains_key(&id) {
            self.store().release(id);
        }
    }

    /// Takes up a stored task, with a command for it if given. False if another replica drives it.
    pub(super) async fn adopt(&self, id: TaskId, command: Option<PostedCommand>) -> Result<bool, Error> {
        let runtime = self.clone();
        // Spawned, so that a caller who hangs up cannot leave a lease without a driver.
        let adoption = tokio::spawn(async move { runtime.take_up(id, command, |_| false).await });
        Ok(matches!(adoption.await.map_err(|_| stopping())??, TakenUp::Here))
    }

    /// `may_leave` says whether a task of an agent may be left for a replica with a newer config.
    async fn take_up(
        &self,
        id: TaskId,
        command: Option<PostedCommand>,
        may_leave: impl Fn(&Text) -> bool,
    ) -> Result<TakenUp, Error> {
        let _only_one = self.0.adopting[usize::from(id.0.as_bytes()[15]) % self.0.adopting.len()].lock().await;
        if let Some(task) = self.driven(id) {
            command.into_iter().for_each(|command| task.mailbox.offer(command));
            return Ok(TakenUp::Here);
        }
        let entries = match self.store().adopt(id).await? {
            Adoption::Ours(entries) => entries,
            Adoption::Elsewhere => return Ok(TakenUp::Elsewhere),
            Adoption::Missing => return Err(Error::task_not_found()),
        };
        let record = TaskRecord::fold(&entries).ok_or_else(Error::task_not_found)?;
        let header = record.header();
        if may_leave(&header.agent) && !self.knows_agents_of(&record, &entries) {
            self.store().release(id);
            return Ok(TakenUp::LeftAlone(header.agent.clone()));
        }
        let caller =
            if record.summary().state.is_terminal() { None } else { self.access().principal_of(&header.owner) };
        let callers_permit = caller.and_then(|caller| self.access().task_permit(&caller).ok());
        let prepared = Prepared::stored_task(self, record, &entries).await.inspect_err(|error| {
            if !is_unreadable(error) {
                self.store().release(id);
            }
        })?;
        runner::spawn(self, prepared, Origin::Stored(entries), callers_permit, command);
        self.wake_follower(id);
        Ok(TakenUp::Here)
    }

    /// Whether this replica has known the task's agent and, for a live flow, every agent that it names.
    fn knows_agents_of(&self, record: &TaskRecord, entries: &[Arc<Entry>]) -> bool {
        let directory = self.directory();
        let knows = |name: &Text| directory.target(name).is_some() || directory.has_known(name);
        let is_live_flow = record.header().kind == Kind::Flow && !record.summary().state.is_terminal();
        let flow = if is_live_flow { runner::stored_flow(record, entries) } else { None };
        knows(&record.header().agent) && flow.is_none_or(|(flow, _)| flow.named_agents().all(knows))
    }

    /// Stops those of these drivers whose tasks were erased or taken over, so that their readers
    /// turn to the store. Hints can be late, so only the store can say.
    pub(super) async fn check_leases(self, tasks: Vec<(TaskId, DrivenTask)>) {
        let stored = tasks.iter().map(|(id, task)| (*id, task.live_log.version())).filter(|(_, seen)| *seen > 0);
        let mut overtaken = self.store().overtaken(&stored.collect::<Vec<_>>()).await.unwrap_or_default();
        overtaken.sort_unstable();
        tasks.iter().filter(|(id, _)| overtaken.binary_search(id).is_ok()).for_each(|(_, task)| task.stop());
    }
}
