//! Gets a command to a task's driver, wherever that is, and waits for its outcome.

use std::time::Duration;

use super::Runtime;
use super::reader::{Reader, stopping};
use crate::a2a::{Error, ErrorKind, Json};
use crate::tasks::{Change, Command, CommandId, CommandOutcome, Entry, PostedCommand, TaskId};
use crate::units::Timestamp;

/// How long a command may go unanswered before it is posted again: a driver can end or move at any time.
const RESEND: Duration = Duration::from_millis(500);
/// How long its sender waits in all. A lease takes up to 15 s to pass to another replica.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);

impl Runtime {
    /// Has a command carried out, and reads up to its outcome. Posts nothing if that is clear from the start.
    /// A refusal is final, and is given as the error. Gives the turn's number for a follow-up.
    pub(super) async fn command(&self, reader: &mut Reader, command: Command) -> Result<Option<usize>, Error> {
        match self.outcome_without_change(reader, &command) {
            Some(outcome) => into_result(outcome),
            None => into_result(self.post_until_done(reader, command).await?),
        }
    }

    /// The refusal that a command would meet as the task stands, if any.
    pub(super) fn check_command(&self, reader: &mut Reader, command: &Command) -> Result<(), Error> {
        self.outcome_without_change(reader, command).map_or(Ok(()), |outcome| into_result(outcome).map(drop))
    }

    fn outcome_without_change(&self, reader: &mut Reader, command: &Command) -> Option<CommandOutcome> {
        reader.catch_up();
        command.outcome_without_change(reader.record(), self.config().limits.task, Timestamp::now())
    }

    async fn post_until_done(&self, reader: &mut Reader, command: Command) -> Result<CommandOutcome, Error> {
        self.check_store()?;
        let (task, seen) = (reader.record().summary().id, reader.record().summary().version);
        if self.is_stopping() && self.driven(task).is_none() {
            return Err(stopping());
        }
        let posted = PostedCommand {
            id: CommandId(fastrand::u64(..)),
            command,
            seen,
            expires: Timestamp::now() + COMMAND_TIMEOUT,
        };
        let outcome_in = |entry: &Entry| match &entry.change {
            Change::CommandDone(id, outcome) if *id == posted.id => Some(outcome.clone()),
            _ => None,
        };
        while Timestamp::now() < posted.expires {
            // A failure says nothing of the copies before this one, so only the log can end the wait.
            if self.store().is_healthy() {
                self.post(task, posted.clone()).await.ok();
            }
            match tokio::time::timeout(RESEND, reader.until_entry(outcome_in)).await {
                Ok(Err(error)) if error.kind == ErrorKind::Unavailable => break,
                Ok(outcome) => return outcome,
                Err(_) => {}
            }
        }
        let message = "The gateway could not confirm the request, which may still take effect; read the task, or send the same request again";
        Err(Error::new(ErrorKind::Unavailable, message).retry_after(Duration::from_secs(1)))
    }

    /// Posts one copy, which may be lost on the way.
    async fn post(&self, id: TaskId, command: PostedCommand) -> Result<(), Error> {
        if let Some(task) = self.driven(id) {
            task.mailbox.offer(command);
        } else if self.is_stopping() {
            return Err(stopping());
        } else if !self.adopt(id, Some(command.clone())).await? {
            self.store().post(id, Json::of(&command)).await?;
        }
        Ok(())
    }
}

fn into_result(outcome: CommandOutcome) -> Result<Option<usize>, Error> {
    match outcome {
        CommandOutcome::Done => Ok(None),
        CommandOutcome::Turn(number) => Ok(Some(number)),
        CommandOutcome::Refused(error) if error.kind == ErrorKind::RateLimited => {
            Err(error.retry_after(Duration::from_secs(1)))
        }
        CommandOutcome::Refused(error) => Err(error),
    }
}
