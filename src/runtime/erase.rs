//! Erasing a task, from the store and from memory.

use super::Runtime;
use super::reader::stopping;
use crate::a2a::{Error, ErrorKind};
use crate::store::StoreError;
use crate::tasks::TaskId;

impl Runtime {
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
            self.wake_follower(*id);
            // One that still owes a webhook or a cancel has a driver.
            if let Some(task) = self.driven(*id) {
                task.stop();
            }
        }
        if erased.is_empty() { Err(Error::task_not_found()) } else { Ok(erased.len()) }
    }
}
