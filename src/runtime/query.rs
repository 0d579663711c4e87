//! Finding a caller's tasks. Someone else's task is answered exactly as one that does not exist.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::reader::Reader;
use super::{Call, Runtime, is_unreadable};
use crate::a2a::{Error, GetTask, ListTasks, Task, TaskPage, TaskState, Text};
use crate::store::{Cursor, Filter};
use crate::tasks::{Summary, TaskHeader, TaskId, TaskRecord};
use crate::units::Timestamp;

/// A page ends early once its tasks add up to this.
const MAX_PAGE_BYTES: usize = 16 << 20;

/// Weighs finished tasks by their size, for the cache in front of the store.
#[derive(Clone)]
pub(super) struct BySize;

impl quick_cache::Weighter<TaskId, Arc<TaskRecord>> for BySize {
    fn weight(&self, _: &TaskId, record: &Arc<TaskRecord>) -> u64 {
        (record.size() + 4096) as u64
    }
}

/// The number of messages asked for; `None` for all.
pub(super) fn history_length(asked: Option<i32>) -> Result<Option<usize>, Error> {
    asked.map(usize::try_from).transpose().map_err(|_| Error::invalid("historyLength must not be negative"))
}

/// A place in a list, as callers and operators hold it. It grants nothing: the filter decides.
pub fn page_token(last: &Summary) -> Text {
    smol_str::format_smolstr!("{}_{}", last.status_at.0, last.id)
}

/// Reads what [`page_token`] gave.
pub fn read_page_token(token: &str) -> Option<Cursor> {
    let (time, id) = token.split_once('_')?;
    Some((Timestamp(time.parse().ok()?), id.parse().ok()?))
}

impl Runtime {
    /// A task as it is committed now.
    pub async fn record(&self, id: TaskId) -> Result<Option<Arc<TaskRecord>>, Error> {
        // With replicas only the store knows for sure: this one may have lost the lease, or missed an erasure.
        let alone = !self.store().is_shared();
        if alone {
            if let Some(live_log) = self.live_log(id) {
                return Ok(TaskRecord::fold(&live_log.entries()).map(Arc::new));
            }
            let kept = |record: &Arc<TaskRecord>| {
                Timestamp::now().since(record.summary().status_at) < self.config().store.retention
            };
            if let Some(record) = self.0.finished.get(&id).filter(kept) {
                return Ok(Some(record));
            }
        }
        let changes = self.0.finished_changes.load(Ordering::SeqCst);
        let record = self.store().entries(id, 0).await?.and_then(|entries| TaskRecord::fold(&entries)).map(Arc::new);
        if let Some(record) = record.as_ref().filter(|record| alone && !record.summary().open) {
            self.0.finished.insert(id, record.clone());
            if self.0.finished_changes.load(Ordering::SeqCst) != changes {
                self.0.finished.remove(&id);
            }
        }
        Ok(record)
    }

    /// Drops a finished task from the cache, after it has changed in the store.
    pub(super) fn forget(&self, id: TaskId) {
        self.0.finished_changes.fetch_add(1, Ordering::SeqCst);
        self.0.finished.remove(&id);
    }

    /// Empties the cache, after a change whose extent is not known.
    pub(super) fn forget_all(&self) {
        self.0.finished_changes.fetch_add(1, Ordering::SeqCst);
        self.0.finished.clear();
    }

    fn check_owner(&self, call: &Call, task: &TaskHeader) -> Result<(), Error> {
        if task.owner != *call.principal.owner() {
            return Err(self.access().deny(&call.principal, Some(&call.agent), Error::task_not_found()));
        }
        if self.access().finds_task(&call.principal, &call.agent, task) { Ok(()) } else { Err(Error::task_not_found()) }
    }

    pub(super) async fn own_record(&self, call: &Call, id: &str) -> Result<Arc<TaskRecord>, Error> {
        let record = self.record(task_id(id)?).await?.ok_or_else(Error::task_not_found)?;
        self.check_owner(call, record.header()).map(|()| record)
    }

    pub(super) async fn own_reader(&self, call: &Call, id: &str) -> Result<Box<Reader>, Error> {
        let reader = self.follow(task_id(id)?).await?.ok_or_else(Error::task_not_found)?;
        self.check_owner(call, reader.record().header()).map(|()| reader)
    }

    pub(super) async fn get_task(&self, call: &Call, request: &GetTask) -> Result<Task, Error> {
        let history = history_length(request.history_length)?;
        Ok(self.own_record(call, &request.id).await?.task(history))
    }

    pub(super) async fn list_tasks(&self, call: &Call, request: &ListTasks) -> Result<TaskPage, Error> {
        let history = history_length(request.history_length)?;
        let page_size = request.page_size.unwrap_or(50);
        let Ok(size @ 1..=100) = usize::try_from(page_size) else {
            return Err(Error::invalid("pageSize must be from 1 to 100"));
        };
        let cursor = given(&request.page_token)
            .map(|token| {
                read_page_token(&token).ok_or_else(|| Error::invalid("pageToken is not one that the gateway gave out"))
            })
            .transpose()?;
        let filter = filter(call, request)?;
        let (rows, total) =
            tokio::try_join!(self.store().list(&filter, cursor, size + 1), self.store().count(&filter))?;

        let mut page = TaskPage { page_size, total_size: total.try_into().unwrap_or(i32::MAX), ..TaskPage::default() };
        let ids: Vec<_> = rows.iter().take(size).map(|row| row.id).collect();
        let readable = |id| async move {
            match self.record(id).await {
                Err(error) if is_unreadable(&error) => Ok(None),
                read => read,
            }
        };
        let mut records = stream::iter(ids).map(readable).buffered(8);
        let (mut read, mut bytes) = (0, 0);
        while bytes < MAX_PAGE_BYTES
            && let Some(record) = records.try_next().await?
        {
            read += 1;
            // A task may have been erased, or have left the state asked for, since it was listed.
            let record = record.filter(|record| self.access().may_use_task(&call.principal, record.header()));
            if let Some(record) =
                record.filter(|record| filter.state.is_none_or(|state| state == record.summary().state))
            {
                bytes += record.size();
                let task = record.task(history);
                page.tasks.push(if request.include_artifacts { task } else { Task { artifacts: Vec::new(), ..task } });
            }
        }
        if read < rows.len() {
            page.next_page_token = page_token(&rows[read - 1]);
        }
        Ok(page)
    }
}

fn task_id(text: &str) -> Result<TaskId, Error> {
    if text.is_empty() {
        return Err(Error::invalid("The task's id is required"));
    }
    text.parse().map_err(|_| Error::task_not_found())
}

fn given(text: &Text) -> Option<Text> {
    (!text.is_empty()).then(|| text.clone())
}

fn filter(call: &Call, request: &ListTasks) -> Result<Filter, Error> {
    let owner = call.principal.owner();
    if owner.anonymous && request.context_id.is_empty() {
        return Err(Error::invalid("Without a credential, ListTasks needs a contextId"));
    }
    if !crate::tasks::is_usable_id(&request.context_id) {
        return Err(Error::invalid("contextId may have at most 1024 bytes, and no control characters"));
    }
    let since = given(&request.status_timestamp_after).map(|time| time.parse()).transpose();
    Ok(Filter {
        principal: Some(owner.principal.clone()),
        agent: Some(call.agent.clone()),
        context_id: given(&request.context_id),
        state: Some(request.status).filter(|state| *state != TaskState::Unspecified),
        since: since.map_err(|_| Error::invalid("statusTimestampAfter must be a time such as 2030-01-31T12:00:00Z"))?,
        ..Filter::default()
    })
}
