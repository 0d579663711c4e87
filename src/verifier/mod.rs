//! Gathers evidence about agents, keeps their verdicts in the store, and acts on them.
//!
//! The rules are in [`crate::trust`]. This module makes the calls and runs the timers.

mod harmless;
mod inspect;
mod observer;
mod skills;
mod state;
mod subject;
mod tracked_agent;
mod trial;
mod upkeep;
mod webhook;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use inspect::{Exercise, inspect};
pub use observer::Observer;
pub use webhook::Webhook;

use self::state::State;
use self::tracked_agent::{TRUST_RECORDS, TrackedAgent};
use crate::a2a::{AgentCard, Error, ErrorKind, SendRequest, Text};
use crate::config;
use crate::directory::{Directory, Listing};
use crate::store::{self, Store};
use crate::tasks::TaskId;
use crate::trust::{Claim, DepartureReport, Due, Profile, Report, Tolerance, Verdict, Votes};
use crate::units::Timestamp;

/// Agents that the schedule probes at the same time.
const PARALLEL_ROUNDS: usize = 16;

/// Whether an agent can be given work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// Nothing is amiss.
    Active,
    /// Its card cannot be had.
    Unreachable,
    /// A changed card awaits approval, and the pinned one stays in use.
    Held,
    /// An operator has barred it from new tasks.
    Quarantined,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Active => "active",
            Self::Unreachable => "unreachable",
            Self::Held => "held",
            Self::Quarantined => "quarantined",
        })
    }
}

/// What the gateway knows about its agents' claims. Cheap to clone.
///
/// Questions about a name that is no remote agent get the answer for an agent that claims nothing.
#[derive(Clone)]
pub struct Verifier(Arc<Shared>);

struct Shared {
    directory: Directory,
    store: Store,
    /// Includes agents that are no longer configured: a quarantine must hold if one comes back.
    tracked_agents: RwLock<BTreeMap<Text, Arc<TrackedAgent>>>,
    urgent: Arc<Notify>,
    rounds: Semaphore,
    jobs: TaskTracker,
    stopping: CancellationToken,
}

impl Verifier {
    /// Reads the stored verdicts, and starts following the directory and probing its agents.
    pub async fn start(directory: Directory, store: Store) -> store::Result<Self> {
        let hints = store.hints(tracked_agent::TRUST_RECORDS);
        let verifier = Self(Arc::new(Shared {
            directory,
            store,
            tracked_agents: RwLock::default(),
            urgent: Arc::default(),
            rounds: Semaphore::new(PARALLEL_ROUNDS),
            jobs: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }));
        verifier.load().await?;
        verifier.0.directory.agents().iter().for_each(|listing| verifier.withdraw(listing));
        verifier.0.jobs.spawn(verifier.clone().upkeep(hints));
        Ok(verifier)
    }

    /// Ends probing, and stores what has been learned.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.jobs.close();
        self.0.jobs.wait().await;
        self.0.directory.agents().iter().for_each(|listing| self.note_interfaces(listing));
        self.flush().await;
    }

    /// Starts watching the task that `request`, as the agent will get it, opens.
    pub fn observe(&self, listing: &Arc<Listing>, task: TaskId, request: &SendRequest) -> Observer {
        Observer::new(self, listing, task, request)
    }

    /// Whether the agent claims to stream, and has not refused a streaming send of late.
    pub fn may_stream(&self, agent: &str) -> bool {
        self.read(agent, |state| state.trust_record.may_stream(Timestamp::now()))
    }

    /// Whether an operator has barred the agent from new tasks.
    pub fn quarantined(&self, agent: &str) -> bool {
        self.0.tracked_agents.read().get(agent).is_some_and(|tracked| tracked.is_quarantined())
    }

    /// The verdict on one claim.
    pub fn verdict(&self, agent: &str, claim: &Claim) -> Verdict {
        self.read(agent, |state| state.trust_record.verdict(claim))
    }

    /// Every claim of the agent's card, with its verdict and evidence.
    pub fn claims(&self, agent: &str) -> Vec<Report> {
        self.read(agent, |state| state.trust_record.reports())
    }

    /// Where the agent has strayed from the specification.
    pub fn departures(&self, agent: &str) -> Vec<DepartureReport> {
        self.read(agent, |state| state.trust_record.departures.reports())
    }

    /// How often the agent has disagreed with a majority.
    pub fn votes(&self, agent: &str) -> Votes {
        self.read(agent, |state| state.trust_record.votes)
    }

    /// Records whether the agent's vote went with the result.
    pub fn vote(&self, agent: &str, agreed: bool) {
        self.read(agent, |state| state.vote(agreed));
    }

    /// The agent's standing. If several apply, the most serious.
    pub fn standing(&self, agent: &str) -> Standing {
        match self.0.directory.agent(agent) {
            Some(_) if self.quarantined(agent) => Standing::Quarantined,
            Some(listing) if listing.held.is_some() => Standing::Held,
            Some(listing) if listing.card.is_none() || listing.problem.is_some() => Standing::Unreachable,
            _ => Standing::Active,
        }
    }

    /// The candidates that may be chosen for a skill, best first by their [`RankKey`](crate::trust::RankKey).
    /// Those that cannot be reached come last, and equals keep their order.
    pub fn rank(&self, skill: &str, candidates: impl IntoIterator<Item = Text>, require_verified: bool) -> Vec<Text> {
        let (claim, now) = (Claim::Skill(skill.into()), Timestamp::now());
        let eligible = candidates.into_iter().filter_map(|agent| {
            let rank_key = self.read(&agent, |state| state.trust_record.rank_key(&claim, now))?;
            let down = self.standing(&agent) == Standing::Unreachable;
            (!(require_verified && rank_key.unverified)).then_some(((down, rank_key), agent))
        });
        let mut ranked: Vec<_> = eligible.collect();
        ranked.sort_by_key(|(rank_key, _)| *rank_key);
        ranked.into_iter().map(|(_, agent)| agent).collect()
    }

    /// Probes the agent now, the call without credentials included, until every skill with probes is decided.
    pub async fn verify(&self, agent: &str) -> Result<(), Error> {
        self.act(agent, |verifier, tracked| async move {
            tracked.operator_waits.send_replace(true);
            let _probing = tracked.probing.lock().await;
            tracked.operator_waits.send_replace(false);
            let due = Due::Everything;
            tracked
                .save(&verifier.0.store, |trust_record, profile| trust_record.begin(profile, &due, Timestamp::now()))
                .await?;
            verifier.probe(&tracked, &due, true).await
        })
        .await
    }

    /// Bars the agent from new tasks, on every replica, until [`release`](Self::release).
    pub async fn quarantine(&self, agent: &str) -> Result<(), Error> {
        self.set_quarantine(agent, true).await
    }

    /// Lifts a quarantine. Verdicts stay as they are.
    pub async fn release(&self, agent: &str) -> Result<(), Error> {
        self.set_quarantine(agent, false).await
    }

    async fn set_quarantine(&self, agent: &str, on: bool) -> Result<(), Error> {
        self.act(agent, move |verifier, tracked| async move {
            tracked.save(&verifier.0.store, |trust_record, _| trust_record.quarantined = on).await
        })
        .await
    }

    /// Carries out an operator's request to its end, even if the operator hangs up.
    async fn act<F>(&self, agent: &str, action: impl FnOnce(Self, Arc<TrackedAgent>) -> F) -> Result<(), Error>
    where
        F: Future<Output = store::Result<()>> + Send + 'static,
    {
        let listing = self.0.directory.agent(agent);
        let listing = listing.ok_or_else(|| Error::new(ErrorKind::AgentNotFound, "No such remote agent"))?;
        let tracked = self.tracked(&listing.name);
        drop(tracked.following(&listing));
        let unavailable = |cause: String| Error::new(ErrorKind::Unavailable, cause);
        let outcome = self.0.jobs.spawn(action(self.clone(), tracked)).await;
        outcome.map_err(|error| unavailable(error.to_string()))?.map_err(|error| unavailable(error.to_string()))
    }

    fn tracked(&self, agent: &str) -> Arc<TrackedAgent> {
        let known = self.0.tracked_agents.read().get(agent).cloned();
        known.unwrap_or_else(|| {
            let open = || Arc::new(TrackedAgent::new(agent.into(), self.0.urgent.clone()));
            self.0.tracked_agents.write().entry(agent.into()).or_insert_with(open).clone()
        })
    }

    /// Looks at an agent's state as of the directory's present card.
    fn read<T: Default>(&self, agent: &str, look: impl FnOnce(&mut State) -> T) -> T {
        let Some(listing) = self.0.directory.agent(agent) else { return T::default() };
        look(&mut self.tracked(agent).following(&listing))
    }

    async fn load(&self) -> store::Result<()> {
        for document in self.0.store.documents_or_null(TRUST_RECORDS).await? {
            self.tracked(&document.name).load(&document).await;
        }
        Ok(())
    }
}

fn profile(card: &AgentCard, settings: &config::Agent) -> Profile {
    let address = [&settings.url, &settings.endpoint].map(|url| url.as_ref().map_or("", url::Url::as_str)).join(" ");
    Profile::new(&address, card, &settings.skills, Tolerance::new(settings.tolerance))
}
