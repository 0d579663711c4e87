//! Giving every open task one driver, and getting commands to it.

use std::sync::Arc;
use std::time::Duration;

use super::budget::BudgetReservation;
use super::journal::{Halt, Journal};
use super::limiter::AgentPermit;
use super::live_log::LiveLog;
use super::reader::Reader;
use super::{Runtime, fanout, remote};
use crate::a2a::{Error, ErrorKind, Json};
use crate::store::Adoption;
use crate::tasks::{Command, Draft, Kind, PostedCommand, TaskId, TaskRecord};
use crate::units::Timestamp;

/// How long a command may go unanswered before it is sent again: a driver can end or move at any time.
const RESEND: Duration = Duration::from_millis(500);
/// How long its sender waits in all. A lease takes up to 15 s to pass to another replica.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);

/// Drives a task for as long as it is open here.
pub(super) fn spawn(mut journal: Box<Journal>, agent_permit: Option<AgentPermit>) {
    tokio::spawn(async move {
        if work(&mut journal, agent_permit).await.is_ok() {
            journal.close().await.ok();
        }
    });
}

async fn work(journal: &mut Journal, mut agent_permit: Option<AgentPermit>) -> Result<(), Halt> {
    let reservation = BudgetReservation::if_task_reserves(journal.runtime(), journal.record().summary()).map(Box::new);
    if let Some(reservation) = &reservation {
        Box::pin(reservation.admit(journal, &mut agent_permit)).await?;
    }

    let outcome = match journal.record().header().kind {
        Kind::Remote => remote::drive(journal, agent_permit).await,
        Kind::Flow if journal.record().summary().open => Box::pin(fanout::drive(journal)).await,
        Kind::Flow => Ok(()),
    };

    // A flow settles its branches, before it starts the next.
    let (task, made) = (journal.record().summary(), journal.is_stored());
    if let Some(reservation) = reservation
        && task.lineage.is_none()
        && (outcome.is_ok() || !made)
    {
        Box::pin(reservation.close(&journal.runtime().config(), task, made)).await;
    }
    outcome
}

impl Runtime {
    /// Takes up a stored task, with a command for it if given. False if another replica drives it.
    pub(super) async fn adopt(&self, id: TaskId, command: Option<PostedCommand>) -> Result<bool, Error> {
        let runtime = self.clone();
        // Spawned, so that a caller who hangs up cannot leave a lease without a driver.
        let adoption = tokio::spawn(async move {
            let _only_one =
                runtime.0.adopting[usize::from(id.0.as_bytes()[15]) % runtime.0.adopting.len()].lock().await;
            if let Some(live_log) = runtime.driven(id) {
                command.map(|command| live_log.offer(command));
                return Ok(true);
            }
            let entries = match runtime.store().adopt(id).await? {
                Adoption::Ours(entries) => entries,
                Adoption::Elsewhere => return Ok(false),
                Adoption::Missing => return Err(Error::task_not_found()),
            };
            let draft = Draft::resume(TaskRecord::fold(&entries).ok_or_else(Error::task_not_found)?);
            let access = runtime.access();
            let principal = access.principal_of(&draft.record().summary().owner);
            let permit = principal.and_then(|principal| access.task_permit(&principal).ok());
            let mut journal = Journal::open(&runtime, draft, LiveLog::new(entries), None, permit);
            if let Some(command) = command {
                journal.apply_command(command);
            }
            spawn(journal, None);
            runtime.wake_follower(id);
            Ok(true)
        });
        adoption.await.unwrap_or_else(|_| Err(super::reader::stopping()))
    }

    /// Hands a command to the task's driver, wherever that is. It may be lost on the way.
    async fn post(&self, id: TaskId, command: PostedCommand) -> Result<(), Error> {
        if self.driven(id).is_some_and(|live_log| live_log.offer(command.clone())) {
            return Ok(());
        }
        if self.is_stopping() {
            return Err(super::reader::stopping());
        }
        if !self.adopt(id, Some(command.clone())).await? {
            self.store().post(id, Json::of(&command)).await?;
        }
        Ok(())
    }

    /// Sends a command until `outcome` sees, in the committed log, what came of it. Sends nothing
    /// if that is clear from the start.
    ///
    /// `outcome` is asked only while no copy of the command can still be carried out, so a refusal is final.
    pub(super) async fn command<T>(
        &self,
        reader: &mut Reader,
        command: Command,
        mut outcome: impl FnMut(&TaskRecord) -> Option<T>,
    ) -> Result<T, Error> {
        let expires = Timestamp::now() + COMMAND_TIMEOUT;
        reader.catch_up();
        loop {
            if let Some(known) = outcome(reader.record()) {
                return Ok(known);
            }
            self.check_store()?;
            let posted = PostedCommand { command: command.clone(), seen: reader.record().summary().version, expires };
            self.post_until_settled(reader, posted).await?;
        }
    }

    /// Posts copies of a command, and reads up to the entry that settles it: its own, or that of one like it.
    async fn post_until_settled(&self, reader: &mut Reader, posted: PostedCommand) -> Result<(), Error> {
        let id = reader.record().summary().id;
        while Timestamp::now() < posted.expires {
            // A failure says nothing of the copies before this one, so only the log can end the wait.
            if self.store().is_healthy() {
                self.post(id, posted.clone()).await.ok();
            }
            let settled = reader.until_entry(|entry| posted.command.is_settled_by(&entry.change));
            match tokio::time::timeout(RESEND, settled).await {
                Ok(Err(error)) if error.kind == ErrorKind::Unavailable => break,
                Ok(settled) => return settled,
                Err(_) => {}
            }
        }
        let message = "The gateway could not confirm the request, which may still take effect; read the task, or send the same request again";
        Err(Error::new(ErrorKind::Unavailable, message).retry_after(Duration::from_secs(1)))
    }

    pub(super) fn driven(&self, id: TaskId) -> Option<Arc<LiveLog>> {
        self.0.driven.lock().get(&id).cloned()
    }

    /// Has the readers of a task that is not driven here look at the store.
    pub(super) fn wake_follower(&self, id: TaskId) {
        if let Some(live_log) = self.0.followed.lock().get(&id) {
            live_log.wake_driver();
        }
    }
}
