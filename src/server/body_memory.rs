//! Bounds the memory of large request bodies that are still arriving, in the whole process.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::a2a::{Error, ErrorKind, Text};

/// The memory that such bodies may hold together. It is raised if four bodies of the largest size need more.
const CAPACITY: usize = 256 << 20;

/// The bytes held, by caller.
static HELD: Mutex<BTreeMap<Text, usize>> = Mutex::new(BTreeMap::new());

/// One body's part of that memory, given back when dropped.
pub(super) struct BodyMemory<'a> {
    caller: &'a Text,
    capacity: usize,
    taken: usize,
}

impl<'a> BodyMemory<'a> {
    /// An empty reservation for a body from `caller` of at most `largest` bytes.
    pub fn new(caller: &'a Text, largest: usize) -> Self {
        Self { caller, capacity: CAPACITY.max(largest.saturating_mul(4)), taken: 0 }
    }

    /// Takes `bytes` more. One caller always leaves a quarter to the others.
    pub fn take(&mut self, bytes: usize) -> Result<(), Error> {
        let mut held = HELD.lock();
        let by_all: usize = held.values().sum();
        let by_caller = held.entry(self.caller.clone()).or_default();
        if by_all + bytes > self.capacity || *by_caller + bytes > self.capacity / 4 * 3 {
            let error = Error::new(ErrorKind::Unavailable, "Too many large requests are arriving at once");
            return Err(error.retry_after(Duration::from_secs(1)));
        }
        *by_caller += bytes;
        self.taken += bytes;
        Ok(())
    }
}

impl Drop for BodyMemory<'_> {
    fn drop(&mut self) {
        if self.taken > 0 {
            HELD.lock().entry(self.caller.clone()).and_modify(|held| *held -= self.taken);
        }
    }
}
