//! ListTasks at a sample agent: newest status first, in pages.

use super::backend::SharedTask;
use crate::a2a::{Error, ListTasks, TaskPage, TaskState};
use crate::units::Timestamp;

pub(super) fn list(tasks: Vec<SharedTask>, params: &ListTasks) -> Result<TaskPage, Error> {
    let after = match params.status_timestamp_after.as_str() {
        "" => String::new(),
        time => time.parse::<Timestamp>().map_err(|_| Error::invalid("The time is not RFC 3339"))?.to_string(),
    };
    // A task's key is its place in the list, and the token of the page that follows it.
    let mut matching = Vec::new();
    for (number, shared) in tasks.iter().enumerate() {
        let task = shared.lock();
        if task.is_announced()
            && (params.context_id.is_empty() || *task.context_id() == params.context_id)
            && (params.status == TaskState::Unspecified || task.state() == params.status)
            && task.status_time().as_str() >= after.as_str()
        {
            matching.push((format!("{} {number:010}", task.status_time()), shared));
        }
    }
    let total_size = i32::try_from(matching.len()).unwrap_or(i32::MAX);
    matching.retain(|(key, _)| params.page_token.is_empty() || key.as_str() < params.page_token.as_str());
    matching.sort_unstable_by(|(a, _), (b, _)| b.cmp(a));

    let page_size = params.page_size.unwrap_or(50).clamp(1, 100);
    let (page, rest) = matching.split_at(matching.len().min(page_size.unsigned_abs() as usize));
    let next_page_token = match page.last() {
        Some((key, _)) if !rest.is_empty() => key.into(),
        _ => Default::default(),
    };
    let tasks = page.iter().map(|(_, task)| task.lock().snapshot()).collect();
    Ok(TaskPage { tasks, next_page_token, page_size, total_size, ..TaskPage::default() })
}
