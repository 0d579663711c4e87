//! Rules about notifications.

use super::{Facts, Findings};
use crate::a2a::Event;
use crate::simulation::trace::seconds;
use crate::tasks::{Change, WebhookChange};

/// A webhook gets every event, each after the one before it. It may get one again.
pub(super) fn in_order(facts: &Facts<'_>, found: &mut Findings) {
    for task in &facts.tasks {
        let is_set = |change: &Change| matches!(change, Change::Webhook(_, WebhookChange::Set { .. }));
        let Some(set) = task.entries(is_set).next() else { continue };
        let later = task.stored.entries.iter().filter(|stored| stored.entry.seq > set.entry.seq);
        let events: Vec<_> = later.filter_map(|stored| task.record.event(&stored.entry)).collect();
        let mut received = 0;
        // A whole task answers a repeated send, and has no place in the order.
        for notification in task.notifications.iter().filter(|it| !matches!(it.event, Event::Task(_))) {
            if events.get(received) == Some(&notification.event) {
                received += usize::from(notification.received);
            } else if !events[..received].contains(&notification.event) {
                found.of_task(
                    task,
                    format!("at {} its webhook was sent an event out of turn", seconds(notification.at)),
                );
            }
        }
        if received < events.len() && !task.summary.open {
            found.of_task(task, format!("its webhook got {received} of {} events", events.len()));
        }
    }
}

/// A replica sends nothing for a task that another has taken over, since that could follow a newer event.
pub(super) fn from_holder(facts: &Facts<'_>, found: &mut Findings) {
    for task in &facts.tasks {
        for notification in &task.notifications {
            let mut earlier = task.stored.holders.iter().filter(|(since, _)| *since < notification.at);
            let last_holder = earlier.rfind(|(_, holder)| holder.is_some()).and_then(|(_, holder)| *holder);
            if last_holder != Some(notification.process) {
                let (at, process) = (seconds(notification.at), notification.process);
                found.of_task(
                    task,
                    format!("at {at} process {process} sent a notification, after it had lost the lease"),
                );
            }
        }
    }
}
