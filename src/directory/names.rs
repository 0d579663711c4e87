//! What a name means: to a new task, and to one that began under another config.

use std::sync::Arc;

use super::{Directory, Listing};
use crate::a2a::Text;
use crate::config::BUILT_IN;
use crate::flows::Flow;
use crate::store::StoreError;
use crate::tasks::{Kind, Revision, TaskHeader};
use crate::units::Timestamp;

/// What a name in the config stands for.
#[derive(Clone)]
pub enum Target {
    Agent(Arc<Listing>),
    Flow(Arc<Flow>),
    BuiltIn,
}

impl Directory {
    /// What a new task under this name goes to.
    pub fn target(&self, name: &str) -> Option<Target> {
        let catalog = self.0.catalog.load();
        match catalog.agents.get(name) {
            Some(entry) => Some(Target::Agent(entry.listing())),
            None if name == BUILT_IN => Some(Target::BuiltIn),
            None => catalog.publisher.config().flows.get(name).cloned().map(Target::Flow),
        }
    }

    /// The listing for a task that began at `name` with `revision`, if it is in memory.
    ///
    /// Its `settings` are the task's own. Its card and client reach the address at which the task began, with the
    /// latest credential that belonged to that address. A task without a revision gets the name's first.
    pub fn listing_for(&self, name: &str, revision: Option<Revision>) -> Option<Arc<Listing>> {
        let catalog = self.0.catalog.load();
        let revision = revision.or_else(|| self.first_revision(name));
        match catalog.agents.get(name) {
            Some(entry) if revision.is_none_or(|revision| revision == entry.ids.revision) => Some(entry.listing()),
            _ => self.0.earlier_listing(&catalog, name, revision?),
        }
    }

    /// Like [`Self::listing_for`], but loads the revision from the store if needed. While the returned listing is held,
    /// `listing_for` finds the revision too.
    pub async fn load_revision(
        &self,
        name: &str,
        revision: Option<Revision>,
    ) -> Result<Option<Arc<Listing>>, StoreError> {
        match (self.listing_for(name, revision), revision.or_else(|| self.first_revision(name))) {
            (None, Some(revision)) => self.0.load_earlier(name, revision).await,
            (listing, _) => Ok(listing),
        }
    }

    /// The revision that a task runs with. A flow has none.
    pub(crate) fn revision_of(&self, task: &TaskHeader) -> Option<Revision> {
        match task.kind {
            Kind::Remote => task.revision.or_else(|| self.first_revision(&task.agent)),
            Kind::Flow => None,
        }
    }

    /// The earliest first attempt that `listing` may repeat, if its agent detects repeats. The agent does so for each
    /// principal apart, and an earlier attempt may have carried another credential.
    pub(crate) fn repeatable_since(&self, listing: &Listing) -> Option<Timestamp> {
        listing.repeat_window?;
        let history = self.0.histories.get(&listing.name)?;
        let stored = history.connection(listing.address)?;
        (listing.credential == Some(stored.latest.ids.credential)).then_some(stored.credential_since)
    }

    /// The current listing of the agent that a task's `listing` reaches, following renames. `None` if that agent was
    /// removed, or its name now has another address.
    pub fn in_force_for(&self, listing: &Listing) -> Option<Arc<Listing>> {
        let catalog = self.0.catalog.load();
        let name = self.0.histories.follow_renames(&catalog, &listing.name, listing.address);
        catalog.agent_at(&name, listing.address).map(|entry| entry.listing())
    }

    /// Whether this replica has had the name in a config, or the store records it as removed or renamed.
    pub fn has_known(&self, name: &str) -> bool {
        name == BUILT_IN
            || self.0.configured.read().contains(name)
            || self.0.histories.get(name).is_some_and(|history| history.removed)
    }

    /// The latest name of the agent that was called `name`, if it was renamed and `name` is not in use again.
    pub fn renamed_to(&self, name: &str) -> Option<Text> {
        let catalog = self.0.catalog.load();
        if catalog.publisher.config().is_callable(name) {
            return None;
        }
        let address = self.0.histories.get(name)?.latest_address()?;
        Some(self.0.histories.follow_renames(&catalog, name, address)).filter(|latest| latest != name)
    }

    /// [`Self::renamed_to`] for the agent of one task, even if its old name has since gone to another.
    pub(crate) fn task_agent_renamed_to(&self, name: &str, revision: Option<Revision>) -> Option<Text> {
        let catalog = self.0.catalog.load();
        if catalog.agents.get(name).is_some_and(|entry| Some(entry.ids.revision) == revision) {
            return None;
        }
        match revision.and_then(|id| Some(self.0.histories.get(name)?.revision(id)?.address)) {
            Some(address) => Some(self.0.histories.follow_renames(&catalog, name, address)).filter(|it| it != name),
            None => self.renamed_to(name),
        }
    }

    /// The other names of the agent that is now called `name`. They may since have gone to other agents.
    pub(crate) fn former_names(&self, name: &str) -> Vec<Text> {
        self.0.histories.former_names(&self.0.catalog.load(), name)
    }

    /// Whether the name was for internal callers only when a config last had it.
    pub(crate) fn was_internal(&self, name: &str) -> bool {
        self.0.histories.get(name).is_some_and(|history| history.internal)
    }

    fn first_revision(&self, name: &str) -> Option<Revision> {
        self.0.histories.get(name)?.first
    }
}
