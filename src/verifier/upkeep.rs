//! The verifier's own work: storing what was learned, acting on it, and probing when that is due.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, MissedTickBehavior};

use super::Verifier;
use super::harmless::Contact;
use super::subject::Subject;
use super::tracked_agent::TrackedAgent;
use crate::directory::Listing;
use crate::store::{self, DocumentHints};
use crate::trust::{Claim, Due, Evidence, Origin, Outcome, Profile, TrustRecord, Verdict};
use crate::units::Timestamp;

/// How often counts are stored, and how late another replica's changes can be seen.
const TICK: Duration = Duration::from_secs(1);
/// After a pass over the agents, upkeep sleeps for this multiple of the time that the pass took.
const REST_FACTOR: u32 = 20;

impl Verifier {
    pub(super) async fn upkeep(self, mut hints: DocumentHints) {
        let mut changes = self.0.directory.changes();
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Busy replicas send a hint per agent per second, so only the first hint in each tick causes a read.
        let mut hinted = false;
        loop {
            // Never write in response to another replica's change, or two replicas would trigger each other for ever.
            let (reload, flush) = tokio::select! {
                biased;
                () = self.0.stopping.cancelled() => return,
                () = self.0.urgent.notified() => (false, true),
                Ok(()) = changes.changed() => (false, false),
                () = hints.next() => {
                    if mem::replace(&mut hinted, true) {
                        continue;
                    }
                    (true, false)
                }
                _ = tick.tick() => {
                    hinted = false;
                    (self.0.store.is_shared(), true)
                }
            };
            if reload && let Err(error) = self.load().await {
                tracing::debug!(%error, "verdicts could not be read");
            }
            let began = Instant::now();
            for listing in self.0.directory.agents() {
                self.note_interfaces(&listing);
                self.withdraw(&listing);
                self.schedule(&listing);
            }
            // A change to any agent starts a pass over all, so without this pause the work would be quadratic in their
            // number.
            let rest = (began.elapsed() * REST_FACTOR).min(TICK);
            if flush {
                self.flush().await;
            }
            tokio::time::sleep(rest).await;
        }
    }

    pub(super) async fn flush(&self) {
        let tracked_agents: Vec<_> = self.0.tracked_agents.read().values().cloned().collect();
        let written = join_all(tracked_agents.iter().map(|tracked| tracked.flush(&self.0.store))).await;
        if let Some(error) = written.into_iter().find_map(Result::err) {
            tracing::debug!(%error, "verdicts could not be stored, and wait in memory");
        }
    }

    /// Keeps contradicted skills out of the agent's published card.
    pub(super) fn withdraw(&self, listing: &Arc<Listing>) {
        let tracked = self.tracked(&listing.name);
        // The lock is kept while the directory is told, so that an older change cannot overtake a newer one.
        let state = tracked.following(listing);
        self.0.directory.withdraw_skills(&listing.name, state.trust_record.contradicted_skills().cloned());
    }

    /// Records which interface live traffic goes to, and which it had to route around, when that has changed.
    pub(super) fn note_interfaces(&self, listing: &Arc<Listing>) {
        let (tracked, Some(client)) = (self.tracked(&listing.name), &listing.client) else { return };
        tracked.following(listing).share_dialect();
        let answering = client.current().map(|it| (Claim::from(it), (Outcome::Pass, "an answer")));
        let refusing = client.refusals().into_iter().map(|it| (Claim::from(&it), (Outcome::Fail, "a refusal")));
        // Of two addresses for one claim, the one that answers counts.
        for (claim, (outcome, seen)) in refusing.chain(answering).collect::<BTreeMap<_, _>>() {
            let mut state = tracked.following(listing);
            // The client also knows the refusals that probes and other replicas have met.
            let on_record = outcome == Outcome::Fail && state.trust_record.verdict(&claim) == Verdict::Contradicted;
            if state.interfaces.insert(claim.clone(), outcome) == Some(outcome) || on_record {
                continue;
            }
            let profile = state.profile.clone();
            drop(state);
            // This is about the dialect and not the work, so it weighs the same as a harmless probe.
            let (origin, expected) =
                (Origin::Probe("a call in live traffic".into()), "an answer in this dialect".into());
            tracked
                .record(&profile, [(claim, Evidence::new(Timestamp::now(), outcome, origin, expected, seen.into()))]);
        }
    }

    /// Starts the probes that are due, unless another replica does so first.
    fn schedule(&self, listing: &Arc<Listing>) {
        let (tracked, every) = (self.tracked(&listing.name), listing.settings.probe_every);
        let due =
            move |trust_record: &TrustRecord, profile: &Profile| trust_record.due(profile, every, Timestamp::now());
        let idle = {
            let state = tracked.following(listing);
            listing.client.is_none() || due(&state.trust_record, &state.profile).is_none()
        };
        let Some(probing) = (!idle).then(|| tracked.probing.clone().try_lock_owned().ok()).flatten() else { return };
        let (verifier, security) = (self.clone(), listing.settings.probe_security);
        self.0.jobs.spawn(async move {
            let _probing = probing;
            let Some(_permit) = verifier.0.stopping.run_until_cancelled(verifier.0.rounds.acquire()).await else {
                return;
            };
            let claimed = tracked.save(&verifier.0.store, |trust_record, profile| {
                due(trust_record, profile).inspect(|due| trust_record.begin(profile, due, Timestamp::now()))
            });
            let outcome = match claimed.await {
                Ok(Some(due)) => verifier.probe(&tracked, &due, security).await,
                other => other.map(drop),
            };
            if let Err(error) = outcome {
                tracing::debug!(agent = %tracked.name, %error, "a round of probes could not be stored");
            }
        });
    }

    /// Runs a round that has been begun, and stores how it went.
    pub(super) async fn probe(&self, tracked: &TrackedAgent, due: &Due, security: bool) -> store::Result<()> {
        let reached = self.0.stopping.run_until_cancelled(self.ask(tracked, due, security)).await.unwrap_or(false);
        let end = |trust_record: &mut TrustRecord, _: &Profile| trust_record.end(due, reached, Timestamp::now());
        let saved = tracked.save(&self.0.store, end).await;
        self.0.directory.agent(&tracked.name).inspect(|listing| self.withdraw(listing));
        saved
    }

    /// Whether the agent could be reached.
    async fn ask(&self, tracked: &TrackedAgent, due: &Due, security: bool) -> bool {
        let Some(listing) = self.0.directory.agent(&tracked.name) else { return false };
        let profile = tracked.following(&listing).profile.clone();
        let Some(subject) = Subject::listed(&listing, profile.clone()) else { return false };
        let mut reached = false;
        if *due == Due::Everything {
            let (findings, contact) = subject.probe_harmlessly(security).await;
            tracked.record(&profile, findings);
            if contact == Contact::None {
                return false;
            }
            reached = contact == Contact::Good;
        }
        let pause = |length| async move {
            tokio::time::timeout(length, tracked.operator_waits.subscribe().wait_for(|waits| *waits)).await.ok();
        };
        for (id, contract) in profile.probed_skills().filter(|(id, _)| due.includes(id)) {
            let trust_record = tracked.state().trust_record.clone();
            let findings = subject.probe_skill(due, id, contract, &trust_record, pause).await;
            reached |= findings.iter().any(|(_, evidence)| evidence.outcome != Outcome::Inconclusive);
            // All at once, so that a skill is not restored by some probes only to be contradicted by the next.
            tracked.record(&profile, findings);
        }
        reached
    }
}
