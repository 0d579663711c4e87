//! Finding and counting tasks.
//!
//! Every filter has an index. An id in it leads straight to a few tasks. Otherwise the filter
//! picks task groups, whose tasks lie in one index in the order of lists, and are already counted.

use std::cmp::Reverse;

use super::backend::Alias;
use super::catalog::{self, SUMMARY, TASKS, context_key, fingerprint, id_low};
use super::sql::{Sql, scalar, sql};
use super::{Cursor, Filter, Result, Store};
use crate::a2a::TaskState;
use crate::tasks::{Reason, Summary, TaskId};
use crate::units::Timestamp;

impl Store {
    /// A task's summary.
    pub async fn summary(&self, id: TaskId) -> Result<Option<Summary>> {
        self.flush_catalog_for(|task| task.id == id).await?;
        Ok(self.summaries(catalog::select(id)).await?.pop())
    }

    /// Up to `limit` matching tasks after `cursor`. Sees every commit that has returned.
    pub async fn list(&self, filter: &Filter, cursor: Option<Cursor>, limit: usize) -> Result<Vec<Summary>> {
        let mut on_task = filter.on_task();
        if let Some((at, id)) = cursor {
            let before = "AND t.status_at <= ? AND (t.status_at < ? OR t.key < ? OR (t.key = ? AND t.id_low < ?))";
            on_task = on_task.then(sql!(before, at, at, id.key(), id.key(), id_low(id)));
        }
        let routes = match self.routes(filter).await? {
            Some(routes) => {
                routes.into_iter().map(|route| route.then(filter.on_group()).then(on_task.clone())).collect()
            }
            None => vec![self.backend().newest(filter.on_group(), on_task, limit)],
        };
        let mut tasks = Vec::new();
        for route in routes {
            let order = sql!("ORDER BY t.status_at DESC, t.key DESC, t.id_low DESC LIMIT ?", limit);
            tasks.extend(
                self.summaries(sql!(format!("SELECT {SUMMARY} FROM {TASKS} AND")).then(route).then(order)).await?,
            );
        }
        tasks.sort_by_key(|task| Reverse((task.status_at, task.id)));
        tasks.truncate(limit);
        Ok(tasks)
    }

    /// How many tasks match.
    pub async fn count(&self, filter: &Filter) -> Result<u64> {
        let conditions = filter.on_group().then(filter.on_task());
        let counts = match self.routes(filter).await? {
            Some(routes) => {
                let count =
                    |route| sql!(format!("SELECT COUNT(*) FROM {TASKS} AND")).then(route).then(conditions.clone());
                routes.into_iter().map(count).collect()
            }
            None => {
                // Group by group: given a join, PostgreSQL reads every task if most are of one task group.
                let in_group = match filter.idle_since {
                    Some(_) => sql!("(SELECT COUNT(*) FROM tasks t WHERE group_id = c.id")
                        .then(filter.on_task())
                        .then(sql!(")")),
                    None => self.backend().population(filter.since, filter.until),
                };
                let sum = sql!("SELECT CAST(SUM(").then(in_group);
                vec![sum.then(sql!(") AS BIGINT) FROM task_groups c WHERE TRUE")).then(filter.on_group())]
            }
        };
        let mut count = 0;
        for sql in counts {
            count += scalar::<u64>(self.query(sql).await?)?;
        }
        Ok(count)
    }

    /// When the oldest open task of `agent` was made. Of those that have ended, only the ones since `ended_since` count.
    pub(crate) async fn oldest_open_task(&self, agent: &str, ended_since: Timestamp) -> Result<Option<Timestamp>> {
        self.flush_catalog_for(|task| task.agent == agent).await?;
        let mut created = Vec::new();
        for (states, since) in [(LIVE, Timestamp(0)), (TERMINAL, ended_since)] {
            let select = format!("SELECT MIN(t.created_at) FROM {TASKS} AND {states}");
            let open = sql!("AND c.agent = ? AND t.status_at >= ? AND t.open = 1", agent, since);
            created.push(scalar::<i64>(self.query(sql!(select).then(open)).await?)?);
        }
        Ok(created.into_iter().filter(|at| *at != 0).min().map(Timestamp))
    }

    /// If the filter names an id: indexed conditions, of which each matching task meets exactly one.
    async fn routes(&self, filter: &Filter) -> Result<Option<Vec<Sql>>> {
        self.flush_catalog_for(|task| filter.may_concern(task)).await?;
        let aliases = [(Alias::RemoteTask, &filter.remote_task_id), (Alias::Message, &filter.message_id)];
        Ok(if let Some(parent) = filter.parent {
            Some(vec![sql!("t.parent_key = ?", parent.key())])
        } else if let Some(context) = &filter.context_id {
            let opener = context_key(context).map(|key| sql!("t.key = ?", key));
            Some(opener.into_iter().chain([sql!("t.context_hash = ?", fingerprint(context))]).collect())
        } else if let Some((alias, value)) = aliases.iter().find_map(|(alias, value)| Some((*alias, value.as_ref()?))) {
            Some(vec![self.call(self.backend().locate(alias, value)).await?])
        } else {
            None
        })
    }

    pub(super) async fn flush_catalog_for(&self, matters: impl Fn(&Summary) -> bool + Sync) -> Result<()> {
        self.call(self.backend().flush_catalog_for(&matters)).await
    }

    pub(super) async fn summaries(&self, sql: Sql) -> Result<Vec<Summary>> {
        self.0.core.failures.note(self.query(sql).await?.into_iter().map(catalog::decode).collect())
    }
}

/// Conditions on a task group `c`, in a form that an index serves.
const LIVE: &str = "c.state IN ('submitted', 'working', 'input-required', 'auth-required')";
pub(super) const TERMINAL: &str = "c.state IN ('completed', 'failed', 'canceled', 'rejected')";

impl Filter {
    fn on_group(&self) -> Sql {
        let live = self.live || self.idle_since.is_some();
        sql!(if live { format!("AND {LIVE}") } else { String::new() })
            .and("c.principal = ?", self.principal.as_ref())
            .and("c.caller = ?", self.caller.as_ref())
            .and("c.agent = ?", self.agent.as_ref())
            .and("c.state = ?", self.state.map(TaskState::name))
            .and("c.reason = ?", self.reason.map(Reason::code))
    }

    fn on_task(&self) -> Sql {
        Sql::default()
            .and("t.context_id = ?", self.context_id.as_ref())
            .and("t.parent_id_low = ?", self.parent.map(id_low))
            .and("t.remote_task_id = ?", self.remote_task_id.as_ref())
            .and("t.message_id = ?", self.message_id.as_ref())
            .and("t.status_at >= ?", self.since)
            .and("t.status_at < ?", self.until)
            .and("t.progress_at <= ?", self.idle_since)
    }

    /// False if the task cannot match, and never did.
    fn may_concern(&self, task: &Summary) -> bool {
        self.principal.as_ref().is_none_or(|principal| *principal == task.owner.principal)
            && self.context_id.as_ref().is_none_or(|context| *context == task.context_id)
            && self.parent.is_none_or(|parent| task.lineage.as_ref().is_some_and(|lineage| lineage.parent == parent))
    }
}
