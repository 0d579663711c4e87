//! What a stored task's agent is called and where it is, which reloads may have changed since the task began.

use std::sync::Arc;

use super::{Runtime, is_unreadable};
use crate::a2a::{Error, Text};
use crate::directory::Listing;
use crate::tasks::{Summary, TaskHeader};
use crate::views::View;

impl Runtime {
    /// A remote task's agent, with the settings and the address at which the task began.
    pub(super) async fn listing_of(&self, task: &TaskHeader) -> Result<Option<Arc<Listing>>, Error> {
        Ok(self.directory().load_revision(&task.agent, task.revision).await?)
    }

    /// What cuts a later message of a task: the view that it began with, and the agent's present one.
    pub(super) fn request_views(&self, listing: &Listing) -> Vec<View> {
        let present = self.directory().in_force_for(listing);
        let mut views: Vec<_> = listing.settings.request_view.iter().cloned().collect();
        views.extend(present.and_then(|present| present.settings.request_view.clone()));
        views.dedup();
        views
    }

    /// The name of the agent that was called `name`.
    pub(super) fn current_name(&self, name: &Text) -> Text {
        self.directory().renamed_to(name).unwrap_or_else(|| name.clone())
    }

    /// The name that a task's agent has by now.
    pub(super) fn current_name_of(&self, task: &TaskHeader) -> Text {
        let renamed = self.directory().task_agent_renamed_to(&task.agent, self.directory().revision_of(task));
        renamed.unwrap_or_else(|| task.agent.clone())
    }

    /// Every name that a task's agent has had, the task's own first.
    pub(super) fn names_of(&self, task: &TaskHeader) -> Vec<Text> {
        let current = self.current_name_of(task);
        let others = self.directory().former_names(&current).into_iter().chain([current]);
        std::iter::once(task.agent.clone()).chain(others.filter(|name| *name != task.agent)).collect()
    }

    /// Whether `other` went to the same name as `task`, or to the same agent under another name.
    pub(super) async fn has_same_agent(&self, task: &TaskHeader, other: &Summary) -> Result<bool, Error> {
        if other.agent == task.agent || !self.names_of(task).contains(&other.agent) {
            return Ok(other.agent == task.agent);
        }
        // That name may have had several agents, and only the other task's revision tells which it was.
        match self.record(other.id).await {
            Ok(other) => Ok(other.is_some_and(|it| self.current_name_of(it.header()) == self.current_name_of(task))),
            Err(error) if is_unreadable(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Whether a task's owner may still hear of it.
    pub(super) fn owner_may_read(&self, task: &TaskHeader) -> bool {
        let access = self.access();
        access.principal_of(&task.owner).is_some_and(|owner| access.may_use_task(&owner, task))
    }
}
