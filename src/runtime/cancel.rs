//! Cancelling tasks.

use std::time::Duration;

use super::reader::Reader;
use super::{Call, Runtime, validity};
use crate::a2a::{CancelTask, Error, ErrorKind, Json, Task};
use crate::tasks::{Change, Command, Kind, TaskId};

/// How long a caller waits for the agent's answer: less than the 5 s at which SDK clients give up.
const CANCEL_REPLY_TIMEOUT: Duration = Duration::from_secs(2);

impl Runtime {
    pub(super) async fn cancel_task(&self, call: &Call, request: CancelTask) -> Result<Task, Error> {
        validity::check_metadata(&request.metadata, format_args!("metadata"))?;
        let mut reader = self.own_reader(call, &request.id).await?;
        // What the operator keeps from a partner in a message does not leave with a cancel either.
        let task = reader.record().header();
        let listing = if task.kind == Kind::Remote { self.listing_of(task).await? } else { None };
        // A flow passes none on.
        let metadata = listing.and_then(|listing| {
            self.request_views(&listing).iter().fold(request.metadata, |metadata, view| view.metadata(metadata))
        });
        self.cancel_and_wait(&mut reader, metadata).await?;
        Ok(reader.record().task(None))
    }

    /// Cancels any task, for an operator. The request is on record when this returns.
    pub async fn cancel(&self, id: TaskId) -> Result<(), Error> {
        let mut reader = self.follow(id).await?.ok_or_else(Error::task_not_found)?;
        self.cancel_and_wait(&mut reader, None).await
    }

    async fn cancel_and_wait(&self, reader: &mut Reader, metadata: Option<Json>) -> Result<(), Error> {
        reader.catch_up();
        let state = reader.record().summary().state;
        if state.is_terminal() {
            return Err(Error::new(ErrorKind::TaskNotCancelable, format!("The task is already {state}")));
        }
        self.command(reader, Command::Cancel(metadata)).await?;
        let answer = async {
            while !reader.record().summary().state.is_terminal() && reader.cursor.wait().await.is_ok() {
                if let Some(Change::CancelRefused(error)) = reader.step().as_ref().map(|entry| &entry.change) {
                    return Err(error.clone());
                }
            }
            Ok(())
        };
        tokio::time::timeout(CANCEL_REPLY_TIMEOUT, answer).await.unwrap_or(Ok(()))
    }
}
