//! Finds the agents that a new config moves, removes or renames.

use std::collections::BTreeMap;

use super::Catalog;
use super::connection::ConfigAge;
use super::entry::Entry;
use super::histories::Histories;
use super::revision::{AddressId, ConnectionIds};
use crate::a2a::Text;
use crate::store::{Filter, Store};

/// How an agent or a flow left the address or the name that its live tasks began with.
pub(super) enum AgentChange {
    Removed,
    Renamed(AddressId, Text),
    Moved,
}

struct Comparison<'a> {
    histories: &'a Histories,
    /// Each name of the old config, with its address if it was an agent.
    before: BTreeMap<Text, Option<AddressId>>,
    new: &'a Catalog,
    config_age: ConfigAge,
}

/// What changes when `new` replaces `old`, which is `None` at start-up.
pub(super) fn find(
    histories: &Histories,
    old: Option<&Catalog>,
    new: &Catalog,
    config_age: ConfigAge,
) -> Vec<(Text, AgentChange)> {
    let before = match old {
        Some(old) => old.publisher.config().names().map(|name| (name.into(), old.address_of(name))).collect(),
        None => {
            let present = histories.all().into_iter().filter(|(_, history)| !history.removed);
            present.map(|(name, history)| (name, history.latest_address())).collect()
        }
    };
    let comparison = Comparison { histories, before, new, config_age };
    let change =
        |(name, address): (&Text, &Option<AddressId>)| Some((name.clone(), comparison.change(name, *address)?));
    let found = comparison.before.iter().filter_map(change);
    // Only a rename to a name that the store has never seen proves that a starting replica's config is the newer one.
    found.filter(|(_, change)| config_age == ConfigAge::Newest || matches!(change, AgentChange::Renamed(..))).collect()
}

impl Comparison<'_> {
    fn change(&self, name: &str, address: Option<AddressId>) -> Option<AgentChange> {
        match self.new.address_of(name) {
            Some(current) => address.is_some_and(|address| address != current).then_some(AgentChange::Moved),
            None if self.new.publisher.config().is_callable(name) => address.map(|_| AgentChange::Moved),
            None => {
                let renamed =
                    |address| Some(AgentChange::Renamed(address, self.successor(name, address)?.name.clone()));
                address.and_then(renamed).or(Some(AgentChange::Removed))
            }
        }
    }

    /// The agent that the removed `name` has become. Its tasks will use that agent's credential, so in doubt there is
    /// none.
    fn successor(&self, name: &str, address: AddressId) -> Option<&Entry> {
        let ours = self.stored_ids(name, address)?;
        // A query may select one of several agents at an address, so the whole URLs must be the same.
        let others = self.before.iter().filter(|(other, at)| *other != name && **at == Some(address));
        let others = others.filter_map(|(other, _)| self.stored_ids(other, address));
        let others: Vec<_> = others.filter(|other| other.urls == ours.urls).collect();
        let (added, kept): (Vec<&Entry>, Vec<&Entry>) = (self.new.agents.values().map(AsRef::as_ref))
            .filter(|entry| entry.ids.address == address && entry.ids.connection.urls == ours.urls)
            .partition(|entry| self.is_added(&entry.name));

        if others.is_empty()
            && let Some(entry) = sole(&added, |_| true)
        {
            return Some(entry);
        }
        if others.iter().all(|other| other.credential != ours.credential)
            && let Some(entry) = sole(&added, |entry| entry.ids.connection.credential == ours.credential)
        {
            return Some(entry);
        }
        let is_copy = |entry: &Entry| entry.ids.connection == ours && self.has_same_use(name, entry);
        match self.config_age {
            // A name that is kept may have been added earlier, as the first step of the rename.
            ConfigAge::Newest => sole(&added, is_copy).or_else(|| sole(&kept, is_copy)),
            ConfigAge::MayBeOutdated => sole(&added, is_copy),
        }
    }

    /// Whether `entry` has the task settings of `name`, and every caller that is granted `name` is granted it too.
    fn has_same_use(&self, name: &str, entry: &Entry) -> bool {
        let Some(history) = self.histories.get(name) else { return false };
        let mut callers = self.new.publisher.config().callers.values();
        history.latest == Some(entry.ids.revision)
            && callers.all(|caller| {
                !caller.reaches(name, history.internal) || caller.reaches(&entry.name, entry.source.settings.internal)
            })
    }

    fn is_added(&self, name: &str) -> bool {
        match self.config_age {
            ConfigAge::Newest => !self.before.contains_key(name),
            ConfigAge::MayBeOutdated => self.histories.get(name).is_none(),
        }
    }

    fn stored_ids(&self, name: &str, address: AddressId) -> Option<ConnectionIds> {
        Some(self.histories.get(name)?.connection(address)?.latest.ids)
    }
}

/// The entry that passes `test`, if exactly one does.
fn sole<'a>(entries: &[&'a Entry], test: impl Fn(&Entry) -> bool) -> Option<&'a Entry> {
    let mut passed = entries.iter().copied().filter(|entry| test(entry));
    passed.next().filter(|_| passed.next().is_none())
}

/// Logs each change, with the number of live tasks that it affects.
pub(super) async fn log(store: Store, agent_changes: Vec<(Text, AgentChange)>) {
    for (agent, agent_change) in agent_changes {
        let filter = Filter { agent: Some(agent.clone()), live: true, ..Filter::default() };
        let live_tasks = store.count(&filter).await.ok();
        let change = match agent_change {
            AgentChange::Removed => "was removed".into(),
            AgentChange::Renamed(_, name) => format!("was renamed to {name}"),
            AgentChange::Moved => "has a new address".into(),
        };
        tracing::info!(%agent, live_tasks, "the agent {change}; its live tasks finish where they began");
    }
}
