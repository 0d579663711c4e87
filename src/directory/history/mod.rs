//! What the store records about one name: the revisions of its settings, its addresses, and what became of it. No I/O.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::connection::{ConfigAge, EncryptedConnection, Occasion, StoredConnection};
use super::revision::{AddressId, SettingsIds};
use crate::a2a::Text;
use crate::tasks::Revision;
use crate::units::Timestamp;

/// How far apart the clocks that date a task and a revision may be.
const CLOCK_SKEW: Duration = Duration::from_mins(5);
/// How many revisions stay listed after their settings are deleted, so that finished tasks can follow a rename.
const MAX_DELETED: usize = 256;

/// The history of an agent's or a flow's name. A flow has no revisions.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct History {
    /// The name has left the config.
    pub removed: bool,
    /// Whether it was last for internal callers only.
    pub internal: bool,
    /// The revision that was stored first. Tasks from store format 1, which name none, have this one.
    pub first: Option<Revision>,
    /// The revision that was last put in force.
    pub latest: Option<Revision>,
    revisions: Vec<StoredRevision>,
    addresses: Vec<StoredAddress>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredRevision {
    id: Revision,
    pub address: AddressId,
    /// No task begins with it after this time, unless a replica that still runs it clears this first.
    used_until: Option<Timestamp>,
    /// Its encrypted `TaskSettings`, until no task needs them.
    pub settings: Option<Text>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredAddress {
    pub id: AddressId,
    /// The `origin` of the pin that holds its card.
    pub origin: Text,
    /// The name that took this address over.
    pub renamed_to: Option<Text>,
    /// Its latest settings, until no task needs them.
    pub connection: Option<StoredConnection>,
}

/// An agent's settings, ready to be stored.
pub(super) struct EncryptedSettings {
    pub ids: SettingsIds,
    pub origin: Text,
    pub task_settings: Text,
    pub connection: EncryptedConnection,
}

impl History {
    pub fn revision(&self, id: Revision) -> Option<&StoredRevision> {
        self.revisions.iter().find(|revision| revision.id == id)
    }

    pub fn address(&self, id: AddressId) -> Option<&StoredAddress> {
        self.addresses.iter().find(|address| address.id == id)
    }

    pub fn connection(&self, id: AddressId) -> Option<&StoredConnection> {
        self.address(id)?.connection.as_ref()
    }

    fn address_mut(&mut self, id: AddressId) -> Option<&mut StoredAddress> {
        self.addresses.iter_mut().find(|address| address.id == id)
    }

    fn connection_mut(&mut self, id: AddressId) -> Option<&mut StoredConnection> {
        self.address_mut(id)?.connection.as_mut()
    }

    /// The addresses that another name took over.
    pub fn renamed_addresses(&self) -> impl Iterator<Item = AddressId> {
        self.addresses.iter().filter(|address| address.renamed_to.is_some()).map(|address| address.id)
    }

    /// The name's address, unless it has left the config.
    fn current_address(&self) -> Option<AddressId> {
        if self.removed { None } else { self.latest_address() }
    }

    pub fn latest_address(&self) -> Option<AddressId> {
        Some(self.revision(self.latest?)?.address)
    }

    /// The addresses that tasks may still need.
    pub fn addresses_in_use(&self) -> impl Iterator<Item = &StoredAddress> {
        self.addresses.iter().filter(|address| address.connection.is_some())
    }

    /// Whether a task with this revision can be finished from what is stored.
    pub fn holds(&self, id: Revision) -> bool {
        self.revision(id).is_some_and(|revision| revision.settings.is_some())
    }

    /// Records that the name is in the config: as an agent with these settings, or else as a flow.
    pub fn put_in_force(&mut self, agent: Option<&EncryptedSettings>, internal: bool, occasion: Occasion) {
        // A name that is back at its address is no longer renamed. A config that may be outdated does not prove that,
        // but a later one that takes the name from there to another address does.
        let address = agent.map(|agent| agent.ids.address);
        if let Some(left) = self.current_address().filter(|current| Some(*current) != address) {
            self.forget_rename(left);
        }
        if let (Some(address), ConfigAge::Newest) = (address, occasion.config_age) {
            self.forget_rename(address);
        }
        self.removed = false;
        self.internal = internal;
        self.latest = agent.map(|agent| agent.ids.revision);
        if let Some(agent) = agent {
            self.add(agent, occasion.now);
            self.set_own_connection(agent, occasion);
        }
        for revision in &mut self.revisions {
            if Some(revision.id) == self.latest {
                revision.used_until = None;
            } else {
                revision.used_until.get_or_insert(occasion.now + occasion.grace_period);
            }
        }
    }

    /// Records that the name has left the config.
    pub fn remove(&mut self, renamed: Option<(AddressId, &Text)>, occasion: Occasion) {
        self.removed = true;
        let last_address = renamed.map(|(address, _)| address).or(self.latest_address());
        if let Some(address) = last_address.and_then(|id| self.address_mut(id)) {
            address.renamed_to = renamed.map(|(_, name)| name.clone());
        }
        for revision in &mut self.revisions {
            revision.used_until.get_or_insert(occasion.now + occasion.grace_period);
        }
    }

    pub fn forget_rename(&mut self, id: AddressId) {
        if let Some(address) = self.address_mut(id) {
            address.renamed_to = None;
        }
    }

    /// Stores what is missing of these settings, and replaces nothing.
    pub fn add(&mut self, agent: &EncryptedSettings, now: Timestamp) {
        let SettingsIds { revision: id, address, .. } = agent.ids;
        self.first.get_or_insert(id);
        if !self.holds(id) {
            self.revisions.retain(|revision| revision.id != id);
            let settings = Some(agent.task_settings.clone());
            self.revisions.push(StoredRevision { id, address, used_until: None, settings });
        }
        let connection = StoredConnection::new(agent.connection.clone(), now);
        match self.address_mut(address) {
            Some(stored) => _ = stored.connection.get_or_insert(connection),
            None => self.addresses.push(StoredAddress {
                id: address,
                origin: agent.origin.clone(),
                renamed_to: None,
                connection: Some(connection),
            }),
        }
    }

    /// Replaces the settings of the agent's address, if that is still in use.
    pub fn set_connection(&mut self, agent: &EncryptedSettings, occasion: Occasion) {
        if let Some(connection) = self.connection_mut(agent.ids.address) {
            connection.replace(&agent.connection, occasion);
        }
    }

    /// [`Self::set_connection`] for an agent of this name, whose card is pinned anew if the query of its `url` changed.
    fn set_own_connection(&mut self, agent: &EncryptedSettings, occasion: Occasion) {
        self.set_connection(agent, occasion);
        if let Some(address) = self.address_mut(agent.ids.address)
            && address.connection.as_ref().is_some_and(|stored| stored.latest.ids == agent.ids.connection)
        {
            address.origin = agent.origin.clone();
        }
    }

    /// Stores the settings with which the name leaves its address. Only the first replica to record that does so: a
    /// later one may have skipped a config.
    pub fn set_departing_connection(&mut self, agent: &EncryptedSettings, occasion: Occasion) {
        if self.current_address() == Some(agent.ids.address) {
            self.set_own_connection(agent, occasion);
        }
    }

    /// Records that this replica runs the settings with these `ids`. They replace stored ones that no replica runs.
    pub fn review_connection(
        &mut self,
        ids: SettingsIds,
        encrypt: impl FnOnce() -> EncryptedSettings,
        now: Timestamp,
        grace_period: Duration,
    ) {
        let Some(connection) = self.connection_mut(ids.address) else { return };
        connection.review(ids.connection, now, grace_period);
        if connection.is_expired(now) && self.current_address() == Some(ids.address) {
            self.set_own_connection(&encrypt(), Occasion { now, grace_period, config_age: ConfigAge::Newest });
        }
    }

    /// Sets an expiry on each revision that this replica does not run, and clears an approaching expiry on the one that
    /// it does. So a revision expires once no replica has run it for `grace_period`.
    pub fn review(&mut self, running: Option<Revision>, now: Timestamp, grace_period: Duration) {
        for revision in &mut self.revisions {
            if Some(revision.id) == running {
                revision.used_until.take_if(|until| *until < now + grace_period / 2);
            } else {
                revision.used_until.get_or_insert(now + grace_period);
            }
        }
    }

    /// Whether some revision that no replica runs still has its settings.
    pub fn has_expired_settings(&self, now: Timestamp) -> bool {
        self.revisions.iter().any(|revision| revision.settings.is_some() && revision.is_expired(now))
    }

    /// Deletes the settings of expired revisions that are older than every open task.
    pub fn delete_unneeded(&mut self, now: Timestamp, oldest_open_task: Option<Timestamp>) {
        // On a shared store, an agent that was dropped by restarting every replica is noticed only here.
        self.removed |= self.latest.is_some() && self.revisions.iter().all(|revision| revision.is_expired(now));
        for revision in &mut self.revisions {
            let may_have_begun = |created| revision.used_until.is_none_or(|until| created <= until + CLOCK_SKEW);
            if revision.is_expired(now) && !oldest_open_task.is_some_and(may_have_begun) {
                revision.settings = None;
            }
        }
        let deleted = self.revisions.iter().filter(|revision| revision.settings.is_none()).count();
        let excess = self.revisions.extract_if(.., |revision| revision.settings.is_none());
        excess.take(deleted.saturating_sub(MAX_DELETED)).for_each(drop);

        self.addresses.retain(|address| self.revisions.iter().any(|revision| revision.address == address.id));
        for address in &mut self.addresses {
            if !self.revisions.iter().any(|revision| revision.address == address.id && revision.settings.is_some()) {
                address.connection = None;
            }
        }
    }
}

impl StoredRevision {
    fn is_expired(&self, now: Timestamp) -> bool {
        self.used_until.is_some_and(|until| until <= now)
    }
}

#[cfg(test)]
mod tests;
