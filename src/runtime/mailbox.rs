//! How others reach the driver of a task on this replica.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::live_log::LiveLog;
use crate::driver::Input;
use crate::tasks::PostedCommand;

/// Commands past this many inputs are turned away; their senders try again.
const MAX_INPUTS: usize = 1024;

/// The inputs that wait for a driver.
#[derive(Default)]
pub(super) struct Mailbox {
    inputs: Mutex<Vec<Input>>,
    wakeup: Notify,
}

impl Mailbox {
    /// Leaves the answer to something that the driver asked for.
    pub fn put(&self, input: Input) {
        self.inputs.lock().push(input);
        self.wake_driver();
    }

    /// Leaves a command, unless too many are waiting.
    pub fn offer(&self, command: PostedCommand) {
        if self.inputs.lock().len() < MAX_INPUTS {
            self.put(Input::Command(command));
        }
    }

    pub fn take(&self) -> Vec<Input> {
        std::mem::take(&mut self.inputs.lock())
    }

    pub fn wake_driver(&self) {
        self.wakeup.notify_one();
    }

    pub async fn woken(&self) {
        self.wakeup.notified().await;
    }
}

/// A task that this replica drives.
#[derive(Clone)]
pub(super) struct DrivenTask {
    pub live_log: Arc<LiveLog>,
    pub mailbox: Arc<Mailbox>,
}

impl DrivenTask {
    /// Stops the driver, and has its readers look elsewhere.
    pub fn stop(&self) {
        self.live_log.retire();
        self.mailbox.wake_driver();
    }
}
