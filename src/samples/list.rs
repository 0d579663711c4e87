//! ListTasks at a sample agent: newest status first, in pages.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;

use super::backend::SharedTask;
use crate::a2a::{Error, ListTasks, TaskPage, TaskState, Text};
use crate::units::Timestamp;

/// Finds a listing's tasks without visiting all that have ended. It has to be reset when tasks are removed.
#[derive(Default)]
pub(super) struct TaskIndex {
    /// How many tasks it has taken in. It knows each by its number among them.
    known: usize,
    by_context: HashMap<Text, Vec<usize>>,
    live: Vec<usize>,
    /// By their keys, which no longer change.
    ended: BTreeMap<String, usize>,
}

/// A task's place in the list, and the token of the page that follows it.
fn key(status_time: &str, number: usize) -> String {
    format!("{status_time} {number:010}")
}

impl TaskIndex {
    fn update(&mut self, tasks: &IndexMap<Text, SharedTask>) {
        for number in std::mem::replace(&mut self.known, tasks.len())..tasks.len() {
            self.by_context.entry(tasks[number].lock().context_id().clone()).or_default().push(number);
            self.live.push(number);
        }
        self.live.retain(|number| {
            let task = tasks[*number].lock();
            let has_ended = task.is_announced() && task.state().is_terminal();
            if has_ended {
                self.ended.insert(key(task.status_time(), *number), *number);
            }
            !has_ended
        });
    }

    pub fn list(&mut self, tasks: &IndexMap<Text, SharedTask>, params: &ListTasks) -> Result<TaskPage, Error> {
        let after = match params.status_timestamp_after.as_str() {
            "" => String::new(),
            time => time.parse::<Timestamp>().map_err(|_| Error::invalid("The time is not RFC 3339"))?.to_string(),
        };
        self.update(tasks);
        let matching_key = |number: &usize| {
            let task = tasks[*number].lock();
            let matches = task.is_announced()
                && (params.status == TaskState::Unspecified || task.state() == params.status)
                && task.status_time().as_str() >= after.as_str();
            matches.then(|| (key(task.status_time(), *number), *number))
        };
        let is_due = |key: &str| params.page_token.is_empty() || key < params.page_token.as_str();
        let page_size = params.page_size.unwrap_or(50).clamp(1, 100);
        let wanted = page_size.unsigned_abs() as usize;

        let (mut matching, total_size): (Vec<_>, _);
        if !params.context_id.is_empty() {
            matching = self.by_context.get(&params.context_id).into_iter().flatten().filter_map(matching_key).collect();
            total_size = matching.len();
        } else if params.status != TaskState::Unspecified {
            matching = self.live.iter().chain(self.ended.values()).filter_map(matching_key).collect();
            total_size = matching.len();
        } else {
            matching = self.live.iter().filter_map(matching_key).collect();
            let ended = self.ended.range(after.clone()..);
            total_size = matching.len() + if after.is_empty() { self.ended.len() } else { ended.clone().count() };
            let newest = ended.rev().filter(|(key, _)| is_due(key)).take(wanted + 1);
            matching.extend(newest.map(|(key, number)| (key.clone(), *number)));
        }
        matching.retain(|(key, _)| is_due(key));
        matching.sort_unstable_by(|a, b| b.cmp(a));

        let (page, rest) = matching.split_at(matching.len().min(wanted));
        let next_page_token = match page.last() {
            Some((key, _)) if !rest.is_empty() => key.into(),
            _ => Text::default(),
        };
        let tasks = page.iter().map(|(_, number)| tasks[*number].lock().snapshot()).collect();
        let total_size = i32::try_from(total_size).unwrap_or(i32::MAX);
        Ok(TaskPage { tasks, next_page_token, page_size, total_size, ..TaskPage::default() })
    }
}
