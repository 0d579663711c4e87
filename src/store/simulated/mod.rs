//! A database in memory for the simulation, behind the real front of [`Store`].
//!
//! Shared, it has PostgreSQL's leases, fencing, inbox and hints. Lone, it serves one process at a time, as SQLite does.
//! Every call takes simulated time, and has its effect at one instant in between.

mod connection;
mod database;
mod tables;
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast;

use self::connection::Connection;
use self::database::State;
use super::Store;
use crate::tasks::{Entry, Summary};
use crate::units::Timestamp;

/// The chance of each fault, for each call that it can strike.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub slow_call: f64,
    /// The call fails, and has no effect.
    pub failed_call: f64,
    /// The call has its effect, and fails.
    pub lost_answer: f64,
    pub lost_hint: f64,
    /// A command in the inbox is lost, late or doubled.
    pub mishandled_command: f64,
}

/// How a process gets through to the database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// Calls fail at once.
    Refused,
    /// Calls hang until the link changes.
    Silent,
}

/// All that the database knows of a task, with when it came to be so.
#[derive(Clone)]
pub struct StoredTask {
    pub summary: Summary,
    pub entries: Vec<StoredEntry>,
    /// Each change of the process that holds the lease.
    pub holders: Vec<(Timestamp, Option<usize>)>,
}

/// An entry, and the commit that stored it.
#[derive(Clone)]
pub struct StoredEntry {
    pub entry: Arc<Entry>,
    pub stored_at: Timestamp,
    pub process: usize,
    /// The process was told that the commit had failed.
    pub answer_lost: bool,
}

/// One database, which outlives the processes that connect to it. Clones share it.
#[derive(Clone)]
pub struct Database(Arc<Mutex<State>>);

impl Database {
    pub fn new(shared: bool) -> Self {
        Self(Arc::new(Mutex::new(State::new(shared))))
    }

    /// Opens the store for a process, whose number no other has had.
    pub fn connect(&self, process: usize) -> Store {
        let wakes = broadcast::Sender::new(1024);
        self.0.lock().join(process, wakes.clone());
        super::start(Box::new(Connection { state: self.0.clone(), process }), wakes)
    }

    pub fn set_faults(&self, faults: Faults) {
        self.0.lock().faults = faults;
    }

    pub fn set_link(&self, process: usize, link: Link) {
        self.0.lock().client(process).link = link;
    }

    /// How many tasks are live, or owe a webhook or a cancel.
    pub fn open_tasks(&self) -> usize {
        self.0.lock().open.len()
    }

    /// Every task, oldest first.
    pub fn tasks(&self) -> Vec<StoredTask> {
        self.0.lock().tasks.values().map(|task| task.stored.clone()).collect()
    }
}
