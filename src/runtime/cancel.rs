//! Cancelling and erasing tasks.

use std::time::Duration;

use super::reader::{Reader, stopping};
use super::{Call, Runtime};
use crate::a2a::{CancelTask, Error, ErrorKind, Json, Task};
use crate::store::StoreError;
use crate::tasks::{Cancel, Change, Command, Record, TaskId};

/// How long a caller waits for the agent's word: less than the 5 s at which SDK clients give up.
const PATIENCE: Duration = Duration::from_secs(2);

impl Runtime {
    pub(super) async fn cancel_task(&self, call: &Call, request: CancelTask) -> Result<Task, Error> {
        let mut reader = self.own_reader(call, &request.id).await?;
        // What the operator keeps from a partner in a message does not leave with a cancel either.
        let view = self.directory().agent(&call.agent).and_then(|listing| listing.settings.request_view.clone());
        let metadata = match view {
            Some(view) => view.metadata(request.metadata),
            None => request.metadata,
        };
        self.cancel_and_wait(&mut reader, metadata).await?;
        Ok(reader.record().task(None))
    }

    /// Cancels any task, for an operator. The wish is on record when this returns.
    pub async fn cancel(&self, id: TaskId) -> Result<(), Error> {
        let mut reader = self.follow(id).await?.ok_or_else(Error::task_not_found)?;
        self.cancel_and_wait(&mut reader, None).await
    }

    /// Records the wish to cancel a task, and does not wait for the agent.
    pub(super) async fn wish_cancel(&self, reader: &mut Reader, metadata: Option<Json>) -> Result<(), Error> {
        let recorded =
            |record: &Record| (record.summary().state.is_terminal() || *record.cancel() != Cancel::No).then_some(());
        self.command(reader, Command::Cancel(metadata), recorded).await
    }

    async fn cancel_and_wait(&self, reader: &mut Reader, metadata: Option<Json>) -> Result<(), Error> {
        reader.catch_up();
        let state = reader.record().summary().state;
        if state.is_terminal() {
            return Err(Error::new(ErrorKind::TaskNotCancelable, format!("The task is already {state}")));
        }
        if let Some(metadata) = &metadata {
            self.check_room(reader.record(), metadata.get().len())?;
        }
        self.wish_cancel(reader, metadata).await?;
        let word = async {
            while !reader.record().summary().state.is_terminal() && reader.tail.wait().await.is_ok() {
                if let Some(Change::CancelRefused(error)) = reader.step().as_ref().map(|entry| &entry.change) {
                    return Err(error.clone());
                }
            }
            Ok(())
        };
        tokio::time::timeout(PATIENCE, word).await.unwrap_or(Ok(()))
    }

    /// Removes a finished task with its descendants, and says how many tasks that was.
    pub async fn erase(&self, id: TaskId) -> Result<usize, Error> {
        let runtime = self.clone();
        // Spawned, so that an operator who hangs up cannot leave the task readable from memory.
        tokio::spawn(async move { runtime.erase_everywhere(id).await }).await.unwrap_or_else(|_| Err(stopping()))
    }

    async fn erase_everywhere(&self, id: TaskId) -> Result<usize, Error> {
        let erased = self.store().erase(id).await.map_err(|error| match error {
            StoreError::Conflict => {
                Error::new(ErrorKind::UnsupportedOperation, "The task, or its flow, is still live; cancel it first")
            }
            other => {
                // The rows may be gone all the same.
                self.forget_all();
                other.into()
            }
        })?;
        for id in &erased {
            self.forget(*id);
            self.poke_follower(*id);
            // One that still owes a webhook or a cancel has a driver.
            if let Some(slot) = self.driven(*id) {
                slot.retire();
            }
        }
        if erased.is_empty() { Err(Error::task_not_found()) } else { Ok(erased.len()) }
    }
}
