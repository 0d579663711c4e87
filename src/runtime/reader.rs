//! Reading a task as it grows, whichever replica drives it.

use std::collections::hash_map;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::Runtime;
use super::live_log::LiveLog;
use crate::a2a::{Error, ErrorKind};
use crate::tasks::{Entry, TaskId, TaskRecord};

/// How often a task that is driven elsewhere is read when no hint comes.
const FOLLOW_PAUSE: Duration = Duration::from_secs(1);

/// A task that is read here and driven elsewhere, or not yet again.
pub(super) struct FollowedTask {
    pub live_log: Arc<LiveLog>,
    /// Says that the store may have new entries.
    hint: Arc<Notify>,
}

/// A place in a task's committed log.
pub(super) struct LogCursor {
    runtime: Runtime,
    id: TaskId,
    live_log: Arc<LiveLog>,
    seq: u64,
}

impl LogCursor {
    pub fn new(runtime: Runtime, id: TaskId, live_log: Arc<LiveLog>, seq: u64) -> Self {
        Self { runtime, id, live_log, seq }
    }

    /// The next entry, if it is there, without moving past it.
    pub fn peek(&self) -> Option<Arc<Entry>> {
        self.live_log.after(self.seq)
    }

    /// The next entry, if it is there.
    pub fn take(&mut self) -> Option<Arc<Entry>> {
        self.peek().inspect(|entry| self.seq = entry.seq)
    }

    /// Waits until there is a next entry. Fails if the task is erased or the gateway stops.
    pub async fn wait(&mut self) -> Result<(), Error> {
        while !self.live_log.grown_past(self.seq).await {
            if self.runtime.is_stopping() {
                return Err(stopping());
            }
            // Rare, and every open stream holds this future.
            self.live_log = Box::pin(self.runtime.find_live_log(self.id, &self.live_log)).await?;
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
    pub(super) cursor: LogCursor,
    record: TaskRecord,
}

impl Reader {
    /// A reader that has read the first entry. `None` if the task is not committed yet.
    pub(super) fn new(runtime: Runtime, id: TaskId, live_log: Arc<LiveLog>) -> Option<Box<Self>> {
        let mut cursor = LogCursor::new(runtime, id, live_log, 0);
        let record = TaskRecord::fold(&cursor.take())?;
        Some(Box::new(Self { cursor, record }))
    }

    /// The task as far as it has been read.
    pub fn record(&self) -> &TaskRecord {
        &self.record
    }

    /// Reads one entry, if there is one.
    pub fn step(&mut self) -> Option<Arc<Entry>> {
        self.cursor.take().inspect(|entry| self.record.apply(entry))
    }

    /// Reads all that is committed.
    pub fn catch_up(&mut self) {
        while self.step().is_some() {}
    }

    /// Reads entry by entry until `found` gives something. Safe to cancel.
    pub async fn until<T>(&mut self, mut found: impl FnMut(&TaskRecord) -> Option<T>) -> Result<T, Error> {
        loop {
            if let Some(value) = found(&self.record) {
                return Ok(value);
            }
            while self.step().is_none() {
                self.cursor.wait().await?;
            }
        }
    }

    /// Reads up to and including the next entry in which `found` finds something. Safe to cancel.
    pub async fn until_entry<T>(&mut self, found: impl Fn(&Entry) -> Option<T>) -> Result<T, Error> {
        loop {
            match self.step().map(|entry| found(&entry)) {
                Some(Some(value)) => return Ok(value),
                Some(None) => {}
                None => self.cursor.wait().await?,
            }
        }
    }
}

impl Runtime {
    /// A reader at the start of a task; `None` if there is no such task.
    pub(super) async fn follow(&self, id: TaskId) -> Result<Option<Box<Reader>>, Error> {
        // An idle driver learns that it was replaced only when the lease is next renewed.
        if self.store().is_shared()
            && let Some(task) = self.driven(id)
        {
            Box::pin(self.clone().check_leases(vec![(id, task)])).await;
        }
        if let Some(reader) = self.live_log(id).and_then(|live_log| Reader::new(self.clone(), id, live_log)) {
            return Ok(Some(reader));
        }
        let Some(entries) = self.store().entries(id, 0).await? else { return Ok(None) };
        let live_log = LiveLog::new(entries);
        live_log.retire();
        Ok(Reader::new(self.clone(), id, live_log))
    }

    /// A live log that will get the task's next entries: its driver's, or one fed from the store that
    /// all of the task's readers on this replica share.
    async fn find_live_log(&self, id: TaskId, known: &LiveLog) -> Result<Arc<LiveLog>, Error> {
        if let Some(live_log) = self.live_log(id) {
            return Ok(live_log);
        }
        // A store that is down may come back; only its word that the task is gone ends the reading.
        if let Ok(None) = self.store().summary(id).await {
            return Err(Error::task_not_found());
        }
        Ok(match self.0.followed.lock().entry(id) {
            hash_map::Entry::Occupied(followed) => followed.get().live_log.clone(),
            hash_map::Entry::Vacant(place) => {
                let followed =
                    place.insert(FollowedTask { live_log: LiveLog::new(known.entries()), hint: Arc::default() });
                tokio::spawn(self.clone().feed(id, followed.live_log.clone(), followed.hint.clone()));
                followed.live_log.clone()
            }
        })
    }

    /// The live log of a task that is driven here.
    pub(super) fn live_log(&self, id: TaskId) -> Option<Arc<LiveLog>> {
        self.driven(id).map(|task| task.live_log).filter(|live_log| !live_log.is_retired())
    }

    /// Has the readers of a task that is not driven here look at the store.
    pub(super) fn wake_follower(&self, id: TaskId) {
        if let Some(followed) = self.0.followed.lock().get(&id) {
            followed.hint.notify_one();
        }
    }

    /// Copies a task's new entries from the store, for as long as it has readers here and no driver.
    async fn feed(self, id: TaskId, live_log: Arc<LiveLog>, hint: Arc<Notify>) {
        let mut watched = false;
        loop {
            // Before reading, so that every later commit brings a hint.
            watched = watched || self.store().watch(id).await.is_ok();
            match self.store().entries(id, live_log.version()).await {
                Ok(Some(entries)) => live_log.publish(entries),
                Ok(None) => break,
                Err(_) => {}
            }
            tokio::time::timeout(FOLLOW_PAUSE, hint.notified()).await.ok();
            // The map and this task hold the live log; any other holder is a reader.
            if Arc::strong_count(&live_log) <= 2 || self.is_stopping() || self.driven(id).is_some() {
                break;
            }
        }
        self.0.followed.lock().remove(&id);
        live_log.retire();
    }
}
