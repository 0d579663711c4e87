//! One agent's ledger on this replica: what is stored, what was learned since, and how the two meet.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::profile;
use crate::a2a::{Departures, Json, Text};
use crate::directory::Listing;
use crate::store::{self, Document, Store, StoreError};
use crate::tasks::{Observation, TaskId};
use crate::trust::{Backlog, Claim, Finding, Ledger, Outcome, Profile, Verdict};
use crate::units::Timestamp;

/// The kind of the documents that hold ledgers.
pub const LEDGERS: &str = "ledger";

/// Writes that may lose to other replicas before one gives up until next time.
const ATTEMPTS: usize = 16;
/// An agent's first tasks are all read back, and after those one in each interval.
const FIRST_READBACKS: u32 = 5;
const READBACK_INTERVAL: Duration = Duration::from_secs(5);

pub struct Account {
    pub name: Text,
    state: Mutex<State>,
    /// As in the ledger. Every send asks, and need not wait for the state.
    quarantined: AtomicBool,
    /// The ledger as last read or written. Held for the length of a write.
    stored: tokio::sync::Mutex<Stored>,
    /// Held for the length of a round of probes.
    pub probing: Arc<tokio::sync::Mutex<()>>,
    /// Asks for the backlog to be stored and acted on now, rather than at the next tick.
    urgent: Arc<Notify>,
}

#[derive(Default)]
struct Stored {
    version: u64,
    ledger: Ledger,
}

#[derive(Default)]
pub struct State {
    listing: Option<Arc<Listing>>,
    pub profile: Arc<Profile>,
    /// The stored ledger with the backlog merged in.
    pub ledger: Ledger,
    backlog: Backlog,
    readbacks: u32,
    last_readback: Timestamp,
    /// What live traffic was last recorded to show about each interface.
    pub interfaces: BTreeMap<Claim, Outcome>,
}

impl State {
    fn follow(&mut self, listing: &Arc<Listing>) {
        if self.listing.as_ref().is_some_and(|known| Arc::ptr_eq(known, listing)) {
            return;
        }
        let next = listing.card.as_ref().map(|card| profile(card, &listing.settings)).unwrap_or_default();
        self.backlog.carry_over(&self.profile, &next);
        self.interfaces.retain(|claim, _| self.profile.agrees_on(claim, &next));
        self.ledger.align(&next);
        (self.profile, self.listing) = (Arc::new(next), Some(listing.clone()));
    }

    /// Counts a vote.
    pub fn vote(&mut self, agreed: bool) {
        self.ledger.votes.count(agreed);
        self.backlog.votes.count(agreed);
    }

    /// Counts the departures that a task showed.
    pub fn count_departures(&mut self, departures: Departures, task: TaskId) {
        self.ledger.departures.count(departures, task);
        self.backlog.departures.count(departures, task);
    }

    /// Takes in what a task showed about the agent's habits.
    pub fn learn(&mut self, observation: Observation) {
        if self.ledger.habits.learn(observation) {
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

impl Account {
    pub fn new(name: Text, urgent: Arc<Notify>) -> Self {
        let (state, quarantined, stored, probing) = Default::default();
        Self { name, state, quarantined, stored, probing, urgent }
    }

    pub fn is_quarantined(&self) -> bool {
        self.quarantined.load(Ordering::Relaxed)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The state, judging by this listing's card and contracts from now on.
    pub fn following(&self, listing: &Arc<Listing>) -> MutexGuard<'_, State> {
        let mut state = self.state();
        state.follow(listing);
        state
    }

    /// Takes in findings made under `profile`, but for those whose claim has changed since.
    pub fn record(&self, profile: &Profile, findings: impl IntoIterator<Item = Finding>) {
        let state = &mut *self.state();
        for finding in findings {
            if profile.agrees_on(&finding.0, &state.profile) {
                if state.ledger.add(&state.profile, &finding) {
                    self.urgent.notify_one();
                }
                state.backlog.push(finding);
            }
        }
    }

    /// Takes in the stored ledger, if it is newer than the one last seen.
    pub async fn load(&self, document: &Document) {
        self.adopt(&mut *self.stored.lock().await, document);
    }

    fn adopt(&self, stored: &mut Stored, document: &Document) {
        if document.version <= stored.version {
            return;
        }
        stored.version = document.version;
        match document.body.parse() {
            Ok(ledger) => stored.ledger = ledger,
            Err(error) => {
                tracing::warn!(agent = %self.name, %error, "stored verdicts are unreadable, and are replaced")
            }
        }
        self.rebuild(&stored.ledger);
    }

    fn rebuild(&self, stored: &Ledger) {
        // Copied before the lock is taken, which every task of the agent needs.
        let mut ledger = stored.clone();
        let state = &mut *self.state();
        ledger.align(&state.profile);
        ledger.merge(&state.profile, &state.backlog);
        self.quarantined.store(ledger.quarantined, Ordering::Relaxed);
        state.ledger = ledger;
    }

    /// Stores the backlog, if there is one.
    pub async fn flush(&self, store: &Store) -> store::Result<()> {
        let idle = self.state().backlog.is_empty();
        if idle { Ok(()) } else { self.save(store, |_, _| ()).await }
    }

    /// Stores the backlog and what `edit` does, on top of whatever other replicas have stored.
    pub async fn save<T>(&self, store: &Store, edit: impl Fn(&mut Ledger, &Profile) -> T) -> store::Result<T> {
        let stored = &mut *self.stored.lock().await;
        for _ in 0..ATTEMPTS {
            let (profile, mut backlog) = {
                let mut state = self.state();
                (state.profile.clone(), mem::take(&mut state.backlog))
            };
            let mut next = stored.ledger.clone();
            next.align(&profile);
            next.merge(&profile, &backlog);
            let outcome = edit(&mut next, &profile);

            let error = match store.put_document(LEDGERS, &self.name, stored.version, Json::of(&next)).await {
                Ok(version) => {
                    log_changes(&self.name, &stored.ledger, &next);
                    *stored = Stored { version, ledger: next };
                    self.rebuild(&stored.ledger);
                    return Ok(outcome);
                }
                Err(error) => error,
            };
            {
                let mut state = self.state();
                backlog.carry_over(&profile, &state.profile);
                let later = mem::replace(&mut state.backlog, backlog);
                state.backlog.append(later);
            }
            if error != StoreError::Conflict {
                return Err(error);
            }
            if let Some(document) = store.documents(LEDGERS).await?.iter().find(|document| document.name == self.name) {
                self.adopt(stored, document);
            }
        }
        Err(StoreError::Conflict)
    }
}

fn log_changes(agent: &str, before: &Ledger, after: &Ledger) {
    for (report, alarmed) in after.changes_since(before) {
        let (claim, verdict) = (report.claim.to_string(), report.verdict);
        if alarmed {
            tracing::warn!(agent, ?claim, "a skill fails too often in live traffic");
        } else if let (Verdict::Contradicted, Some(evidence)) = (verdict, report.evidence.first()) {
            // What was seen may be an answer to a probe, which is for the admin API only.
            tracing::warn!(agent, ?claim, by = %evidence.origin, "a claim is contradicted");
        } else {
            tracing::debug!(agent, ?claim, %verdict, "a claim has a new verdict");
        }
    }
}
