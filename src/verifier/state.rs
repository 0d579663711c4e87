//! What this replica knows about one agent now: the stored trust record, and what was learned since.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::profile;
use crate::a2a::Departures;
use crate::directory::Listing;
use crate::tasks::{Observation, TaskId};
use crate::trust::{Backlog, Claim, Outcome, Profile, StoredDialect, TrustRecord};
use crate::units::Timestamp;
use crate::upstream::Client;

/// An agent's first tasks are all read back, and after those one in each interval.
const FIRST_READBACKS: u32 = 5;
const READBACK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct State {
    listing: Option<Arc<Listing>>,
    pub profile: Arc<Profile>,
    /// The stored trust record with the backlog merged in.
    pub trust_record: TrustRecord,
    pub backlog: Backlog,
    readbacks: u32,
    last_readback: Timestamp,
    /// What live traffic was last recorded to show about each interface.
    pub interfaces: BTreeMap<Claim, Outcome>,
    /// The dialect on which the trust record and the listing's client last agreed.
    agreed_dialect: Option<StoredDialect>,
}

impl State {
    /// Judges by this listing's card and contracts from now on.
    pub fn follow(&mut self, listing: &Arc<Listing>) {
        if self.listing.as_ref().is_some_and(|known| Arc::ptr_eq(known, listing)) {
            return;
        }
        let next = listing.card.as_ref().map(|card| profile(card, &listing.settings)).unwrap_or_default();
        self.backlog.carry_over(&self.profile, &next);
        self.interfaces.retain(|claim, _| self.profile.agrees_on(claim, &next));
        self.trust_record.align(&next);
        (self.profile, self.listing, self.agreed_dialect) = (Arc::new(next), Some(listing.clone()), None);
        self.share_dialect();
    }

    /// Syncs the dialect: records one that the client has newly found, or else passes a newly recorded one to the
    /// client.
    pub fn share_dialect(&mut self) {
        let Some(Listing { card: Some(card), client: Some(client), .. }) = self.listing.as_deref() else { return };
        let found = client.dialect().and_then(|interface| StoredDialect::of(interface, card));
        if found.is_some() && found != self.agreed_dialect {
            if found != self.trust_record.dialect {
                (self.trust_record.dialect, self.backlog.dialect) = (found, found);
            }
        } else if self.trust_record.dialect != self.agreed_dialect
            && let Some(interface) = self.trust_record.dialect.and_then(|dialect| dialect.interface(card))
        {
            client.adopt_dialect(&interface);
        }
        self.agreed_dialect = self.trust_record.dialect;
    }

    /// Whether calls have to go by another dialect than the card's.
    pub fn has_wrong_card(&self) -> bool {
        self.listing.as_ref().and_then(|listing| listing.client.as_ref()).is_some_and(Client::avoids_refusal)
    }

    /// Counts a vote.
    pub fn vote(&mut self, agreed: bool) {
        self.trust_record.votes.count(agreed);
        self.backlog.votes.count(agreed);
    }

    /// Counts the departures that a task showed under `profile`, unless the agent has moved since.
    pub fn count_departures(&mut self, profile: &Profile, departures: Departures, task: TaskId) {
        if profile.shares_habits_with(&self.profile) {
            self.trust_record.departures.count(departures, task);
            self.backlog.departures.count(departures, task);
        }
    }

    /// Takes in a habit that a task showed under `profile`, unless the agent has moved since.
    pub fn learn(&mut self, profile: &Profile, observation: Observation) {
        if profile.shares_habits_with(&self.profile) && self.trust_record.habits.learn(observation) {
            self.backlog.observations.push(observation);
        }
    }

    /// Whether a task that starts now is one of the sample that is read back after its end.
    pub fn draw_readback(&mut self, now: Timestamp) -> bool {
        let drawn = self.readbacks < FIRST_READBACKS || now.since(self.last_readback) >= READBACK_INTERVAL;
        if drawn {
            (self.readbacks, self.last_readback) = (self.readbacks.saturating_add(1), now);
        }
        drawn
    }
}
