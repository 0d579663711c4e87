//! Reading a task as it grows, whichever replica drives it.

use std::collections::hash_map;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Runtime;
use super::slot::Slot;
use crate::a2a::{Error, ErrorKind};
use crate::tasks::{Entry, Record, TaskId};

/// How often a task that is driven elsewhere is read when no hint comes.
const FOLLOW_PAUSE: Duration = Duration::from_secs(1);

/// A place in a task's committed log.
pub(super) struct Tail {
    runtime: Runtime,
    id: TaskId,
    slot: Arc<Slot>,
    seq: u64,
}

impl Tail {
    pub fn new(runtime: Runtime, id: TaskId, slot: Arc<Slot>, seq: u64) -> Self {
        Self { runtime, id, slot, seq }
    }

    /// The next entry, if it is there, without moving past it.
    pub fn peek(&self) -> Option<Arc<Entry>> {
        self.slot.after(self.seq)
    }

    /// The next entry, if it is there.
    pub fn take(&mut self) -> Option<Arc<Entry>> {
        self.peek().inspect(|entry| self.seq = entry.seq)
    }

    /// Waits until there is a next entry. Fails if the task is erased or the gateway stops.
    pub async fn wait(&mut self) -> Result<(), Error> {
        while !self.slot.grown_past(self.seq).await {
            if self.runtime.is_stopping() {
                return Err(stopping());
            }
            // Rare, and every open stream holds this future.
            self.slot = Box::pin(self.runtime.live_slot(self.id, &self.slot)).await?;
        }
        Ok(())
    }
}

/// The error of whatever cannot go on because this replica is stopping.
pub(super) fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "The gateway is restarting; try again").retry_after(Duration::from_secs(1))
}

/// A task's record, which follows the committed log.
pub(super) struct Reader {
    pub(super) tail: Tail,
    record: Record,
}

impl Reader {
    /// A reader that has read the first entry. `None` if the task is not committed yet.
    pub(super) fn new(runtime: Runtime, id: TaskId, slot: Arc<Slot>) -> Option<Box<Self>> {
        let mut tail = Tail::new(runtime, id, slot, 0);
        let record = Record::fold(&tail.take())?;
        Some(Box::new(Self { tail, record }))
    }

    /// The task as far as it has been read.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Reads one entry, if there is one.
    pub fn step(&mut self) -> Option<Arc<Entry>> {
        self.tail.take().inspect(|entry| self.record.apply(entry))
    }

    /// Reads all that is committed.
    pub fn catch_up(&mut self) {
        while self.step().is_some() {}
    }

    /// Reads entry by entry until `found` gives something. Safe to cancel.
    pub async fn until<T>(&mut self, mut found: impl FnMut(&Record) -> Option<T>) -> Result<T, Error> {
        loop {
            if let Some(value) = found(&self.record) {
                return Ok(value);
            }
            while self.step().is_none() {
                self.tail.wait().await?;
            }
        }
    }

    /// Reads up to and including the next entry that is `wanted`. Safe to cancel.
    pub async fn until_entry(&mut self, wanted: impl Fn(&Entry) -> bool) -> Result<(), Error> {
        loop {
            match self.step() {
                Some(entry) if wanted(&entry) => return Ok(()),
                Some(_) => {}
                None => self.tail.wait().await?,
            }
        }
    }
}

impl Runtime {
    /// A reader at the start of a task; `None` if there is no such task.
    pub(super) async fn follow(&self, id: TaskId) -> Result<Option<Box<Reader>>, Error> {
        // An idle driver learns that it was replaced only when the lease is next renewed.
        if let Some(slot) = self.driven(id).filter(|_| self.store().is_shared()) {
            Box::pin(self.clone().check_leases(HashMap::from_iter([(id, slot)]))).await;
        }
        let driven = self.driven(id).filter(|slot| !slot.is_retired());
        if let Some(reader) = driven.and_then(|slot| Reader::new(self.clone(), id, slot)) {
            return Ok(Some(reader));
        }
        let Some(entries) = self.store().entries(id, 0).await? else { return Ok(None) };
        let slot = Slot::new(entries);
        slot.retire();
        Ok(Reader::new(self.clone(), id, slot))
    }

    /// A slot that will get the task's next entries: its driver's, or one fed from the store that
    /// all of the task's readers on this replica share.
    async fn live_slot(&self, id: TaskId, known: &Slot) -> Result<Arc<Slot>, Error> {
        if let Some(slot) = self.driven(id).filter(|slot| !slot.is_retired()) {
            return Ok(slot);
        }
        // A store that is down may come back; only its word that the task is gone ends the reading.
        if let Ok(None) = self.store().summary(id).await {
            return Err(Error::task_not_found());
        }
        Ok(match self.0.followed.lock().entry(id) {
            hash_map::Entry::Occupied(slot) => slot.get().clone(),
            hash_map::Entry::Vacant(place) => {
                let slot = place.insert(Slot::new(known.entries()));
                tokio::spawn(self.clone().feed(id, slot.clone()));
                slot.clone()
            }
        })
    }

    async fn feed(self, id: TaskId, slot: Arc<Slot>) {
        let mut watched = false;
        loop {
            // Before reading, so that every later commit brings a hint.
            watched = watched || self.store().watch(id).await.is_ok();
            match self.store().entries(id, slot.version()).await {
                Ok(Some(entries)) => slot.publish(entries),
                Ok(None) => break,
                Err(_) => {}
            }
            tokio::time::timeout(FOLLOW_PAUSE, slot.rung()).await.ok();
            // The map and this task hold the slot; any other holder is a reader.
            if Arc::strong_count(&slot) <= 2 || self.is_stopping() || self.driven(id).is_some() {
                break;
            }
        }
        self.0.followed.lock().remove(&id);
        slot.retire();
    }
}
