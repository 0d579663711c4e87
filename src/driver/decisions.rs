//! What a driver has decided since its last commit: entries, charges and effects.

use std::sync::Arc;

use super::{Effect, Environment};
use crate::store::Charge;
use crate::tasks::{Change, Checkpoint, Draft, Entry};
use crate::units::Timestamp;

/// Entries and charges are stored together, and only then are the effects carried out.
pub(super) struct Decisions {
    pub draft: Box<Draft>,
    pub effects: Vec<Effect>,
    charges: Vec<Charge>,
    proposal: Option<Box<Proposal>>,
}

/// An entry that stands only if its charges fit their limits. It is the last of its commit, so that it alone can be
/// taken back.
#[expect(clippy::large_enum_variant, reason = "the whole is boxed")]
enum Proposal {
    Made { change: Change, charges: Vec<Charge> },
    Written { draft_before: Checkpoint, charges_before: usize },
}

impl Decisions {
    pub fn new(draft: Box<Draft>) -> Self {
        Self { draft, effects: Vec::new(), charges: Vec::new(), proposal: None }
    }

    /// Whether the task has yet to be stored.
    pub fn is_new_task(&self) -> bool {
        self.draft.pending().first().is_some_and(|entry| entry.seq == 1)
    }

    /// The log after `seq`, with the entries that await the commit.
    pub fn entries_after(&self, seq: u64, environment: &impl Environment) -> impl Iterator<Item = Arc<Entry>> {
        let pending = self.draft.pending();
        let after = move |seq: u64| match pending.first() {
            Some(first) if seq + 1 >= first.seq => pending.get(usize::try_from(seq + 1 - first.seq).ok()?).cloned(),
            _ => environment.entry_after(seq),
        };
        std::iter::successors(after(seq), move |entry| after(entry.seq))
    }

    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    /// Adds charges that have no limit.
    pub fn charge(&mut self, charges: impl IntoIterator<Item = Charge>) {
        self.charges.extend(charges);
    }

    /// Has the next commit end with `change`, if `charges` fit. A commit has one proposal at most.
    pub fn propose(&mut self, change: Change, charges: Vec<Charge>) {
        debug_assert!(self.proposal.is_none());
        self.proposal = Some(Box::new(Proposal::Made { change, charges }));
    }

    /// Drops a proposal that has not been written.
    pub fn drop_proposal(&mut self) {
        self.proposal = None;
    }

    /// Writes the proposal, once all else has been decided.
    pub fn write_proposal(&mut self, now: Timestamp) {
        let Some(proposal) = &mut self.proposal else { return };
        let written = Proposal::Written { draft_before: self.draft.checkpoint(), charges_before: self.charges.len() };
        if let Proposal::Made { change, charges } = std::mem::replace(&mut **proposal, written) {
            self.draft.write(change, now);
            self.charges.extend(charges);
        }
    }

    /// The commit is stored. Says whether it had a proposal.
    pub fn accept_proposal(&mut self) -> bool {
        self.proposal.take().is_some()
    }

    /// Takes the proposal back, and gives the charge that did not fit.
    pub fn withdraw_proposal(&mut self, refused: usize) -> Charge {
        let charge = self.charges[refused].clone();
        if let Some(Proposal::Written { draft_before, charges_before }) = self.proposal.take().map(|boxed| *boxed) {
            self.draft.roll_back(draft_before);
            self.charges.truncate(charges_before);
        }
        charge
    }

    /// Hands over the entries, now that they are stored with the charges.
    pub fn committed(&mut self) -> impl Iterator<Item = Arc<Entry>> {
        self.charges.clear();
        self.draft.committed()
    }
}
