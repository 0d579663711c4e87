//! Which open tasks have a driver.
//!
//! A task's `holder` reaches the catalog with the next flush, like the rest of its row. So taking a
//! lease writes nothing at once, a start reads nothing, and no task takes memory for being open.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use super::connection::run;
use super::writer::Writer;
use crate::a2a::Text;
use crate::store::sql::sql;
use crate::store::{Result, catalog};
use crate::tasks::TaskId;
use crate::units::Timestamp;

/// The first tasks in order of `wake_at` and id, of all that are offered.
struct Earliest {
    limit: usize,
    tasks: BTreeSet<(Timestamp, TaskId)>,
}

impl Earliest {
    /// Says whether the task is among the first so far.
    fn offer(&mut self, wake_at: Timestamp, id: TaskId) -> bool {
        self.tasks.insert((wake_at, id));
        self.tasks.len() <= self.limit || self.tasks.pop_last() != Some((wake_at, id))
    }
}

impl Writer {
    /// Merges the ranges of `tasks_by_wake`: one for each holder and agent. Tasks that are held or left out cost nothing.
    pub fn orphans(&self, limit: usize, except_agents: &[Text]) -> Result<Vec<TaskId>> {
        let (mut earliest, dirty) = (Earliest { limit, tasks: BTreeSet::new() }, self.dirty.read());
        let mut set_aside = self.db.prepare_cached("SELECT 1 FROM unreadable_tasks WHERE key = ?")?;
        for (key, head) in dirty.iter() {
            let is_orphan = head.summary.open && head.holder != self.process;
            if is_orphan && !except_agents.contains(&head.summary.agent) && !set_aside.exists([key])? {
                earliest.offer(head.wake_at, head.summary.id);
            }
        }
        let mut select = self.db.prepare_cached(
            "SELECT wake_at, key, id_low FROM tasks INDEXED BY tasks_by_wake
             WHERE holder = ? AND agent = ? AND wake_at IS NOT NULL
             AND NOT EXISTS (SELECT 1 FROM unreadable_tasks u WHERE u.key = tasks.key) ORDER BY wake_at, key",
        )?;
        for (holder, agent) in self.unheld_ranges()? {
            if except_agents.contains(&agent) {
                continue;
            }
            for task in select.query_map((holder, agent.as_str()), |row| <(i64, i64, i64)>::try_from(row))? {
                let (wake_at, key, id_low) = task?;
                if !dirty.contains_key(&key) && !earliest.offer(Timestamp(wake_at), catalog::join_id(key, id_low)) {
                    break;
                }
            }
        }
        Ok(earliest.tasks.into_iter().map(|(_, id)| id).collect())
    }

    /// Each pair of a former holder and an agent that has open tasks in the catalog.
    fn unheld_ranges(&self) -> Result<Vec<(i64, Text)>> {
        const NEXT_HOLDER: &str = "SELECT holder, agent FROM tasks INDEXED BY tasks_by_wake
            WHERE holder > ? AND wake_at IS NOT NULL ORDER BY holder, agent LIMIT 1";
        const NEXT_AGENT: &str = "SELECT holder, agent FROM tasks INDEXED BY tasks_by_wake
            WHERE holder = ? AND agent > ? AND wake_at IS NOT NULL ORDER BY agent LIMIT 1";
        let mut ranges = Vec::new();
        let mut next = run(&self.db, &sql!(NEXT_HOLDER, -1_i64))?.pop();
        while let Some(mut row) = next.take() {
            let (holder, agent) = (row.int::<i64>()?, row.text()?);
            if holder != self.process {
                next = run(&self.db, &sql!(NEXT_AGENT, holder, &agent))?.pop();
                ranges.push((holder, agent));
            }
            if next.is_none() {
                next = run(&self.db, &sql!(NEXT_HOLDER, holder))?.pop();
            }
        }
        Ok(ranges)
    }

    /// Gives those of these tasks that are open to `holder`.
    pub fn set_holder(&mut self, ids: &[TaskId], holder: i64) -> Result<()> {
        for id in ids {
            match self.dirty.write().entry(id.key()) {
                Entry::Occupied(mut head) if head.get().summary.id == *id => head.get_mut().holder = holder,
                Entry::Occupied(_) => {}
                Entry::Vacant(vacant) => {
                    let Some(head) = self.catalog_head(id.key())? else { continue };
                    if head.summary.id == *id && head.summary.open && head.holder != holder {
                        vacant.insert(head).holder = holder;
                    }
                }
            }
        }
        Ok(())
    }
}
