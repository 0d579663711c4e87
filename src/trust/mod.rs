//! What an agent claims, against what it does: claims, evidence, verdicts, and which probes are
//! due. No I/O, and no clock.
//!
//! A card and its contracts give a [`Profile`]. A [`Watch`] over a task, or a probe, gives
//! [`Finding`]s about the profile's claims, and a [`TrustRecord`] adds those up to verdicts.

mod avoidance;
mod breaches;
mod claim;
mod claim_record;
mod contract;
mod cusum;
mod departures;
mod dialect;
mod evidence;
mod modes;
mod probe;
mod profile;
mod readback;
mod schedule;
#[cfg(test)]
mod tests;
mod trust_record;
mod watch;

pub use claim::Claim;
pub use claim_record::{Report, Verdict};
pub use contract::Contract;
pub use cusum::Tolerance;
pub use departures::{DepartureCounts, DepartureReport};
pub use dialect::StoredDialect;
pub use evidence::{Evidence, Finding, Origin, Outcome};
pub use probe::{Probe, Question};
pub use profile::Profile;
pub use readback::Readback;
pub use schedule::Due;
pub use trust_record::{Backlog, TrustRecord, Votes};
pub use watch::Watch;
