//! What a stored task's agent is called and where it is, which reloads may have changed since the task began.

use std::sync::Arc;

use super::Runtime;
use crate::a2a::{Error, Text};
use crate::directory::Listing;
use crate::tasks::TaskHeader;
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

    /// Whether a task's owner may still hear of it.
    pub(super) fn owner_may_read(&self, task: &TaskHeader) -> bool {
        let access = self.access();
        access.principal_of(&task.owner).is_some_and(|owner| access.may_use_task(&owner, task))
    }
}
