//! The runtime's standing jobs: hearing other replicas, and retention.

use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;
use tokio::time::{sleep, timeout};

use super::Runtime;
use crate::store::{EXPIRY_BATCH, Wake};
use crate::tasks::PostedCommand;
use crate::units::Timestamp;

/// How often the inbox is read when no hint comes.
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Runtime {
    /// Acts on hints from the store.
    pub(super) async fn listen(self) {
        let mut wakes = self.store().wakes();
        loop {
            match wakes.recv().await {
                Ok(Wake::Task(id)) => {
                    self.wake_follower(id);
                    if let Some(task) = self.driven(id) {
                        tokio::spawn(self.clone().check_leases(vec![(id, task)]));
                    }
                }
                Ok(Wake::Lapsed) => {
                    tokio::spawn(self.clone().check_leases(self.driven_tasks()));
                }
                Ok(Wake::Inbox) | Err(RecvError::Lagged(_)) => self.0.inbox.notify_one(),
                Ok(Wake::Orphans) => self.0.orphans.notify_one(),
                Ok(Wake::Documents(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    /// Passes on the commands that other replicas have left for tasks driven here.
    pub(super) async fn read_inbox(self) {
        while self.store().is_shared() {
            timeout(LOOK_EVERY, self.0.inbox.notified()).await.ok();
            for (id, command) in self.store().take_commands().await.unwrap_or_default() {
                if let (Some(task), Ok(command)) = (self.driven(id), command.parse::<PostedCommand>()) {
                    task.mailbox.offer(command);
                }
            }
        }
    }

    /// Removes finished tasks once they are older than `store.retention`.
    pub(super) async fn expire(self) {
        loop {
            let retention = self.config().store.retention;
            if !matches!(self.store().expire(Timestamp::now() - retention).await, Ok(EXPIRY_BATCH..)) {
                sleep((retention / 10).clamp(Duration::from_millis(100), Duration::from_secs(5))).await;
            }
        }
    }
}
