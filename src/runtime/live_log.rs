//! An open task's log in memory, shared by its driver and its readers.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::tasks::Entry;

/// The committed log of one task.
///
/// Readers keep their own place in the log, so a slow one holds no buffer and delays nobody.
#[derive(Default)]
pub(super) struct LiveLog {
    state: Mutex<State>,
    /// Wakes the readers.
    grew: Notify,
}

#[derive(Default)]
struct State {
    entries: Vec<Arc<Entry>>,
    retired: bool,
}

impl LiveLog {
    pub fn new(entries: Vec<Arc<Entry>>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(State { entries, retired: false }), ..Self::default() })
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

    /// Nothing more will be published here, so readers look elsewhere.
    pub fn retire(&self) {
        self.state.lock().retired = true;
        self.grew.notify_waiters();
    }

    pub fn is_retired(&self) -> bool {
        self.state.lock().retired
    }
}
