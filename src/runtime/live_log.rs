//! An open task's log in memory, shared by its driver and its readers.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::tasks::{Entry, PostedCommand};

/// Commands past this many are turned away; their senders try again.
const MAX_COMMANDS: usize = 256;

/// The committed log of one task, and the commands that wait for its driver.
///
/// Readers keep their own place in the log, so a slow one holds no buffer and delays nobody.
#[derive(Default)]
pub(super) struct LiveLog {
    state: Mutex<State>,
    /// Wakes the readers.
    grew: Notify,
    /// Wakes the driver or, if another replica drives the task, the loop that copies its entries from the store.
    driver_wakeup: Notify,
}

#[derive(Default)]
struct State {
    entries: Vec<Arc<Entry>>,
    commands: Vec<PostedCommand>,
    retired: bool,
}

impl LiveLog {
    pub fn new(entries: Vec<Arc<Entry>>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(State { entries, ..State::default() }), ..Self::default() })
    }

    /// The entry after `seq`.
    pub fn after(&self, seq: u64) -> Option<Arc<Entry>> {
        self.state.lock().entries.get(usize::try_from(seq).ok()?).cloned()
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.state.lock().entries.clone()
    }

    pub fn version(&self) -> u64 {
        self.state.lock().entries.len() as u64
    }

    /// Shows entries to readers. They must be on disk.
    pub fn publish(&self, entries: impl IntoIterator<Item = Arc<Entry>>) {
        self.state.lock().entries.extend(entries);
        self.grew.notify_waiters();
    }

    /// Waits for an entry after `seq`. False if the live log retired without one.
    pub async fn grown_past(&self, seq: u64) -> bool {
        loop {
            let grew = self.grew.notified();
            {
                let state = self.state.lock();
                let grown = state.entries.len() as u64 > seq;
                if grown || state.retired {
                    return grown;
                }
            }
            grew.await;
        }
    }

    /// Leaves a command. False if the live log has retired or is full.
    pub fn offer(&self, command: impl Into<PostedCommand>) -> bool {
        let mut state = self.state.lock();
        let taken = !state.retired && state.commands.len() < MAX_COMMANDS;
        if taken {
            state.commands.push(command.into());
            self.wake_driver();
        }
        taken
    }

    pub fn take_commands(&self) -> Vec<PostedCommand> {
        std::mem::take(&mut self.state.lock().commands)
    }

    pub fn wake_driver(&self) {
        self.driver_wakeup.notify_one();
    }

    pub async fn woken(&self) {
        self.driver_wakeup.notified().await;
    }

    /// Nothing more will be published here: readers look elsewhere, and the driver stops.
    pub fn retire(&self) {
        self.state.lock().retired = true;
        self.grew.notify_waiters();
        self.wake_driver();
    }

    pub fn is_retired(&self) -> bool {
        self.state.lock().retired
    }
}
