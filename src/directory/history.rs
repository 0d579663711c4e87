//! What the store records about one name: the revisions of its settings, its addresses, and what became of it. No I/O.

use std::time::Duration;

use serde::{Deserialize, Serialize};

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
    pub connection: Option<SealedConnection>,
}

/// Encrypted `ConnectionSettings`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SealedConnection {
    /// Equal for equal settings, unlike the ciphertext in `settings`.
    pub fingerprint: u64,
    pub settings: Text,
}

/// An agent's settings, ready to be stored.
pub(super) struct Sealed {
    pub ids: SettingsIds,
    pub origin: Text,
    pub task_settings: Text,
    pub connection: SealedConnection,
}

impl History {
    pub fn revision(&self, id: Revision) -> Option<&StoredRevision> {
        self.revisions.iter().find(|revision| revision.id == id)
    }

    pub fn address(&self, id: AddressId) -> Option<&StoredAddress> {
        self.addresses.iter().find(|address| address.id == id)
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
    pub fn put_in_force(&mut self, agent: Option<&Sealed>, internal: bool, others_used_until: Timestamp) {
        self.removed = false;
        self.internal = internal;
        self.latest = agent.map(|agent| agent.ids.revision);
        if let Some(agent) = agent {
            self.add(agent);
            self.set_connection(agent.ids.address, &agent.connection);
        }
        for revision in &mut self.revisions {
            if Some(revision.id) == self.latest {
                revision.used_until = None;
            } else {
                revision.used_until.get_or_insert(others_used_until);
            }
        }
    }

    /// Records that the name has left the config.
    pub fn remove(&mut self, renamed: Option<(AddressId, &Text)>, used_until: Timestamp) {
        self.removed = true;
        let last_address = renamed.map(|(address, _)| address).or(self.latest_address());
        if let Some(address) = self.addresses.iter_mut().find(|address| Some(address.id) == last_address) {
            address.renamed_to = renamed.map(|(_, name)| name.clone());
        }
        for revision in &mut self.revisions {
            revision.used_until.get_or_insert(used_until);
        }
    }

    /// Stores what is missing of these settings, and replaces nothing.
    pub fn add(&mut self, agent: &Sealed) {
        let SettingsIds { revision: id, address, .. } = agent.ids;
        if !self.holds(id) {
            self.revisions.retain(|revision| revision.id != id);
            let settings = Some(agent.task_settings.clone());
            self.revisions.push(StoredRevision { id, address, used_until: None, settings });
        }
        let connection = agent.connection.clone();
        match self.addresses.iter_mut().find(|stored| stored.id == address) {
            Some(stored) => _ = stored.connection.get_or_insert(connection),
            None => self.addresses.push(StoredAddress {
                id: address,
                origin: agent.origin.clone(),
                renamed_to: None,
                connection: Some(connection),
            }),
        }
    }

    /// Replaces the settings of an address that is still in use, and so forgets its old secret.
    pub fn set_connection(&mut self, id: AddressId, latest: &SealedConnection) {
        let address = self.addresses.iter_mut().find(|address| address.id == id);
        if let Some(connection) = address.and_then(|address| address.connection.as_mut())
            && connection.fingerprint != latest.fingerprint
        {
            connection.clone_from(latest);
        }
    }

    /// Sets an expiry on each revision that this replica does not run, and clears an approaching expiry on the one that
    /// it does. So a revision expires once no replica has run it for `notice`.
    pub fn review(&mut self, running: Option<Revision>, now: Timestamp, notice: Duration) {
        for revision in &mut self.revisions {
            if Some(revision.id) == running {
                revision.used_until.take_if(|until| *until < now + notice / 2);
            } else {
                revision.used_until.get_or_insert(now + notice);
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
mod tests {
    use super::*;

    const NOTICE: Duration = Duration::from_hours(1);

    fn minute(count: u64) -> Timestamp {
        Timestamp(0) + Duration::from_mins(count)
    }

    fn sealed(revision: u64, address: u64, secret: u64) -> Sealed {
        Sealed {
            ids: SettingsIds { revision: Revision(revision), address: AddressId(address), connection: secret },
            origin: Text::default(),
            task_settings: "sealed".into(),
            connection: SealedConnection { fingerprint: secret, settings: "sealed".into() },
        }
    }

    fn secrets(history: &History) -> Vec<u64> {
        history.addresses_in_use().flat_map(|address| &address.connection).map(|it| it.fingerprint).collect()
    }

    /// Revision 1 at address 1, with a secret that was rotated; then revision 2 at address 2.
    fn moved() -> History {
        let mut history = History::default();
        for agent in [sealed(1, 1, 10), sealed(1, 1, 11), sealed(2, 2, 20)] {
            history.put_in_force(Some(&agent), false, minute(60));
        }
        history
    }

    #[test]
    fn an_old_address_keeps_its_last_secret_until_its_tasks_are_closed() {
        let mut history = moved();
        history.delete_unneeded(minute(59), None);
        history.delete_unneeded(minute(9000), Some(minute(30)));
        assert_eq!((secrets(&history), history.holds(Revision(1))), (vec![11, 20], true));
        history.delete_unneeded(minute(9000), Some(minute(100)));
        assert_eq!((secrets(&history), history.holds(Revision(1)), history.removed), (vec![20], false, false));
    }

    #[test]
    fn a_revision_stays_while_any_replica_runs_it() {
        let mut history = moved();
        let mut run = |minutes: std::ops::Range<u64>, replicas: &[Option<Revision>]| {
            for now in minutes.map(minute) {
                for running in replicas {
                    history.review(*running, now, NOTICE);
                    history.delete_unneeded(now, None);
                }
            }
            (secrets(&history), history.removed)
        };
        assert_eq!(run(0..300, &[Some(Revision(1)), Some(Revision(2)), None]), (vec![11, 20], false));
        assert_eq!(run(300..400, &[Some(Revision(2)), None]), (vec![20], false));
        assert_eq!(run(400..500, &[None]), (vec![], true));
    }
}
