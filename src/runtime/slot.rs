//! Where the driver of a task and its readers meet.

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
pub(super) struct Slot {
    state: Mutex<State>,
    /// Wakes the readers.
    grew: Notify,
    /// Wakes whoever feeds the slot.
    bell: Notify,
}

#[derive(Default)]
struct State {
    entries: Vec<Arc<Entry>>,
    commands: Vec<PostedCommand>,
    retired: bool,
}

impl Slot {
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

    /// Waits for an entry after `seq`. False if the slot retired without one.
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

    /// Leaves a command. False if the slot has retired or is full.
    pub fn offer(&self, command: impl Into<PostedCommand>) -> bool {
        let mut state = self.state.lock();
        let taken = !state.retired && state.commands.len() < MAX_COMMANDS;
        if taken {
            state.commands.push(command.into());
            self.ring();
        }
        taken
    }

    pub fn take_commands(&self) -> Vec<PostedCommand> {
        std::mem::take(&mut self.state.lock().commands)
    }

    pub fn ring(&self) {
        self.bell.notify_one();
    }

    pub async fn rung(&self) {
        self.bell.notified().await;
    }

    /// Nothing more will be published here: readers look elsewhere, and the driver stops.
    pub fn retire(&self) {
        self.state.lock().retired = true;
        self.grew.notify_waiters();
        self.ring();
    }

    pub fn is_retired(&self) -> bool {
        self.state.lock().retired
    }
}
