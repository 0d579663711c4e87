//! One agent's trust record on this replica: the stored record, what was learned since, and how they are merged.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use super::state::State;
use crate::a2a::{Json, Text};
use crate::directory::Listing;
use crate::store::{self, Document, Store, StoreError};
use crate::trust::{Backlog, Finding, Profile, TrustRecord, Verdict};

/// The kind of the documents that hold trust records.
pub const TRUST_RECORDS: &str = "trust";

pub struct TrackedAgent {
    pub name: Text,
    state: Mutex<State>,
    /// A copy of the trust record's flag, so that sends can check it without locking `state`.
    quarantined: AtomicBool,
    /// The trust record as last read or written. Held for the length of a write.
    stored: tokio::sync::Mutex<Stored>,
    /// Held for the length of a round of probes.
    pub probing: Arc<tokio::sync::Mutex<()>>,
    /// An operator is waiting for the current round to end, so the round skips its pauses.
    pub operator_waits: watch::Sender<bool>,
    /// Asks for the backlog to be stored and acted on now, rather than at the next tick.
    urgent: Arc<Notify>,
}

#[derive(Default)]
struct Stored {
    version: u64,
    trust_record: TrustRecord,
}

/// A trust record on its way to the store, and the backlog that went into it.
struct Attempt<T> {
    profile: Arc<Profile>,
    backlog: Backlog,
    trust_record: TrustRecord,
    outcome: T,
}

impl TrackedAgent {
    pub fn new(name: Text, urgent: Arc<Notify>) -> Self {
        let (state, quarantined, stored, probing, operator_waits) = Default::default();
        Self { name, state, quarantined, stored, probing, operator_waits, urgent }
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

    /// Records findings made under `profile`, except those whose claim has changed since.
    pub fn record(&self, profile: &Profile, findings: impl IntoIterator<Item = Finding>) {
        self.record_in(&mut self.state(), profile, findings);
    }

    /// Like [`record`](Self::record), for code that has already locked the state.
    pub fn record_in(&self, state: &mut State, profile: &Profile, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if profile.agrees_on(&finding.0, &state.profile) {
                if state.trust_record.add(&state.profile, &finding) {
                    self.urgent.notify_one();
                }
                state.backlog.push(finding);
            }
        }
    }

    /// Takes in the stored trust record, if it is newer than the one last seen.
    pub async fn load(&self, document: &Document) {
        self.adopt(&mut *self.stored.lock().await, document);
    }

    fn adopt(&self, stored: &mut Stored, document: &Document) {
        if document.version <= stored.version {
            return;
        }
        stored.version = document.version;
        let readable = stored.trust_record.replace_with(&document.body);
        if !readable && stored.trust_record.quarantined {
            tracing::error!(agent = %self.name, "stored verdicts are unreadable; the agent is quarantined until it is released");
        } else if !readable {
            tracing::warn!(agent = %self.name, "stored verdicts are unreadable, and are replaced; they hold no quarantine");
        }
        self.rebuild(&stored.trust_record);
    }

    fn rebuild(&self, stored: &TrustRecord) {
        // Clone before taking the lock, which every task of the agent needs.
        let mut trust_record = stored.clone();
        let state = &mut *self.state();
        trust_record.align(&state.profile);
        trust_record.merge(&state.profile, &state.backlog);
        self.quarantined.store(trust_record.quarantined, Ordering::Relaxed);
        state.trust_record = trust_record;
        state.share_dialect();
    }

    /// Stores the backlog, if there is one.
    pub async fn flush(&self, store: &Store) -> store::Result<()> {
        let idle = self.state().backlog.is_empty();
        if idle { Ok(()) } else { self.save(store, |_, _| ()).await }
    }

    /// Stores the backlog and what `edit` does, on top of whatever other replicas have stored.
    pub async fn save<T>(&self, store: &Store, edit: impl Fn(&mut TrustRecord, &Profile) -> T) -> store::Result<T> {
        let stored = &mut *self.stored.lock().await;
        let mut attempt = None;
        let change = |document: Option<&Document>| {
            attempt.take().into_iter().for_each(|lost| self.restore_backlog(lost));
            document.into_iter().for_each(|document| self.adopt(stored, document));
            let (profile, backlog) = {
                let mut state = self.state();
                (state.profile.clone(), mem::take(&mut state.backlog))
            };
            let mut trust_record = stored.trust_record.clone();
            trust_record.align(&profile);
            trust_record.merge(&profile, &backlog);
            let outcome = edit(&mut trust_record, &profile);
            let body = Json::of(&trust_record);
            attempt = Some(Attempt { profile, backlog, trust_record, outcome });
            Ok::<_, StoreError>(Some(body))
        };
        match (store.update_document(TRUST_RECORDS, &self.name, change).await, attempt) {
            (Ok(Some(Document { version, .. })), Some(Attempt { trust_record, outcome, .. })) => {
                log_changes(&self.name, &stored.trust_record, &trust_record);
                *stored = Stored { version, trust_record };
                self.rebuild(&stored.trust_record);
                Ok(outcome)
            }
            (written, attempt) => {
                attempt.into_iter().for_each(|failed| self.restore_backlog(failed));
                Err(written.err().unwrap_or(StoreError::Conflict))
            }
        }
    }

    /// Puts back the backlog of a write that did not happen, ahead of what was learned since.
    fn restore_backlog<T>(&self, Attempt { profile, mut backlog, .. }: Attempt<T>) {
        let mut state = self.state();
        backlog.carry_over(&profile, &state.profile);
        let later = mem::replace(&mut state.backlog, backlog);
        state.backlog.append(later);
    }
}

fn log_changes(agent: &str, before: &TrustRecord, after: &TrustRecord) {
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
