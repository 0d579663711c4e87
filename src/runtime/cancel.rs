//! Cancelling tasks.

use std::time::Duration;

use super::reader::Reader;
use super::{Call, Runtime, validity};
use crate::a2a::{CancelTask, Error, ErrorKind, Json, Task};
use crate::tasks::{Cancel, Change, Command, TaskId, TaskRecord};

/// How long a caller waits for the agent's word: less than the 5 s at which SDK clients give up.
const CANCEL_REPLY_TIMEOUT: Duration = Duration::from_secs(2);

impl Runtime {
    pub(super) async fn cancel_task(&self, call: &Call, request: CancelTask) -> Result<Task, Error> {
        validity::check_metadata(&request.metadata, format_args!("metadata"))?;
        let mut reader = self.own_reader(call, &request.id).await?;
        // What the operator keeps from a partner in a message does not leave with a cancel either.
        let header = reader.record().header().clone();
        let metadata = match self.listing_of(&header).await {
            Ok(Some(listing)) => {
                self.request_views(&listing).fold(request.metadata, |metadata, view| view.metadata(metadata))
            }
            // A flow passes none on.
            Ok(None) | Err(_) => None,
        };
        self.cancel_and_wait(&mut reader, metadata).await?;
        Ok(reader.record().task(None))
    }

    /// Cancels any task, for an operator. The request is on record when this returns.
    pub async fn cancel(&self, id: TaskId) -> Result<(), Error> {
        let mut reader = self.follow(id).await?.ok_or_else(Error::task_not_found)?;
        self.cancel_and_wait(&mut reader, None).await
    }

    /// Records the request to cancel a task, and does not wait for the agent.
    pub(super) async fn request_cancel(&self, reader: &mut Reader, metadata: Option<Json>) -> Result<(), Error> {
        let recorded = |record: &TaskRecord| {
            (record.summary().state.is_terminal() || *record.cancel() != Cancel::No).then_some(())
        };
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
        self.request_cancel(reader, metadata).await?;
        let word = async {
            while !reader.record().summary().state.is_terminal() && reader.cursor.wait().await.is_ok() {
                if let Some(Change::CancelRefused(error)) = reader.step().as_ref().map(|entry| &entry.change) {
                    return Err(error.clone());
                }
            }
            Ok(())
        };
        tokio::time::timeout(CANCEL_REPLY_TIMEOUT, word).await.unwrap_or(Ok(()))
    }
}
