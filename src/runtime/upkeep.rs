//! The runtime's standing jobs: recovering tasks, hearing other replicas, and retention.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Runtime;
use super::live_log::LiveLog;
use crate::a2a::ErrorKind;
use crate::store::{EXPIRY_BATCH, Wake};
use crate::tasks::{PostedCommand, TaskId};
use crate::units::Timestamp;

/// How often the tables are read when no hint comes.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Recovery takes a tenth of its rate in each of these.
const RECOVERY_STEP: Duration = Duration::from_millis(100);

impl Runtime {
    /// Takes up open tasks that nobody drives, no faster than `limits.recovery_rate`.
    pub(super) async fn recover(self) {
        loop {
            let (step, batch) =
                (Instant::now() + RECOVERY_STEP, self.config().limits.recovery_rate.div_ceil(10) as usize);
            let claimed = self.store().claim(batch, &[]).await.unwrap_or_default();
            if claimed.is_empty() {
                timeout(LOOK_EVERY, self.0.orphans.notified()).await.ok();
            } else {
                tracing::info!(tasks = claimed.len(), "recovering tasks");
            }
            let runtime = &self;
            let adopt = |id| async move {
                // A task that is unreadable or gone stays leased, so that it is not claimed again.
                if runtime.adopt(id, None).await.is_err_and(|error| error.kind == ErrorKind::Unavailable) {
                    runtime.store().release(id);
                }
            };
            stream::iter(claimed).for_each_concurrent(8, adopt).await;
            sleep_until(step).await;
        }
    }

    /// Acts on hints from the store.
    pub(super) async fn listen(self) {
        let mut wakes = self.store().wakes();
        loop {
            match wakes.recv().await {
                Ok(Wake::Task(id)) => {
                    self.wake_follower(id);
                    if let Some(live_log) = self.driven(id) {
                        tokio::spawn(self.clone().check_leases(HashMap::from_iter([(id, live_log)])));
                    }
                }
                Ok(Wake::Lapsed) => {
                    tokio::spawn(self.clone().check_leases(self.0.driven.lock().clone()));
                }
                Ok(Wake::Inbox) | Err(RecvError::Lagged(_)) => self.0.inbox.notify_one(),
                Ok(Wake::Orphans) => self.0.orphans.notify_one(),
                Ok(Wake::Documents(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    /// Stops those of these drivers whose tasks were erased or taken over, so that their readers
    /// turn to the store. Hints can be late, so only the store can say.
    pub(super) async fn check_leases(self, live_logs: HashMap<TaskId, Arc<LiveLog>>) {
        let stored = live_logs.iter().map(|(id, live_log)| (*id, live_log.version())).filter(|(_, seen)| *seen > 0);
        for id in self.store().overtaken(&stored.collect::<Vec<_>>()).await.unwrap_or_default() {
            live_logs[&id].retire();
        }
    }

    /// Passes on the commands that other replicas have left for tasks driven here.
    pub(super) async fn read_inbox(self) {
        while self.store().is_shared() {
            timeout(LOOK_EVERY, self.0.inbox.notified()).await.ok();
            for (id, command) in self.store().take_commands().await.unwrap_or_default() {
                if let (Some(live_log), Ok(command)) = (self.driven(id), command.parse::<PostedCommand>()) {
                    live_log.offer(command);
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
