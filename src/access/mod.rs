//! Credentials to a principal; grants, rates and other limits of each caller.

mod audit;
mod certificate;
mod issuer;
mod limits;
mod policy;
mod principal;
mod suspension;
pub mod tls;
mod token;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::HeaderMap;
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::audit::stranger as audit_unidentified;
pub use self::limits::Permit;
use self::policy::{CallerState, Policy};
pub use self::principal::{Peer, Principal};
use self::suspension::Suspensions;
use crate::a2a::{Error, ErrorKind, Text};
use crate::config::{Caller, Config};
use crate::directory::Directory;
use crate::store::{Store, StoreError};
use crate::tasks::{Owner, Revision, TaskHeader};
use crate::units::Timestamp;

/// Decides who is calling and what they may do, and audits each refusal. Cheap to clone.
#[derive(Clone)]
pub struct Access(Arc<Inner>);

struct Inner {
    policy: ArcSwap<Policy>,
    suspensions: Arc<Suspensions>,
    /// Says which names that have left the config were renamed, and which were internal.
    directory: Directory,
    /// Signalled whenever someone may have lost access.
    changes: watch::Sender<()>,
}

/// A caller as operators see it. The counts are this replica's.
#[derive(Debug, Clone)]
pub struct CallerStatus {
    /// Its name in the config.
    pub name: Text,
    /// Its settings.
    pub settings: Arc<Caller>,
    /// Whether an operator has suspended it.
    pub suspended: bool,
    /// How many streams it has open.
    pub streams: usize,
    /// How many unfinished tasks it has.
    pub tasks: usize,
}

impl Access {
    /// Reads the suspensions, and starts to fetch the keys of identity providers.
    pub async fn start(config: &Config, store: Store, directory: Directory) -> anyhow::Result<Self> {
        let changes = watch::Sender::new(());
        let suspensions = Suspensions::start(store, changes.clone()).await?;
        let policy = ArcSwap::from_pointee(Policy::new(config, None, &changes)?);
        Ok(Self(Arc::new(Inner { policy, suspensions, directory, changes })))
    }

    /// Reads the callers of `config`, and returns a closure that puts them in force, for open streams too.
    pub fn prepare_reload(&self, config: &Config) -> anyhow::Result<impl FnOnce() + use<'_>> {
        let policy = Policy::new(config, Some(&self.0.policy.load()), &self.0.changes)?;
        Ok(move || {
            self.0.policy.store(policy.into());
            self.0.changes.send_replace(());
        })
    }

    /// Who sent a request with these headers. A suspended caller is refused.
    pub async fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<Principal, Error> {
        let identified = self.0.policy.load_full().identify(peer, headers).await;
        let principal = identified.inspect_err(|error| audit::stranger(peer.addr, &error.message))?;
        if self.is_suspended(&principal) {
            return Err(self.deny(&principal, None, suspended()));
        }
        Ok(principal)
    }

    /// Counts one request against the caller's rate.
    pub fn admit(&self, principal: &Principal) -> Result<(), Error> {
        let taken = self.caller_state(principal, |caller_state| Some(caller_state.limiter.as_ref()?.take()));
        taken.unwrap_or(Ok(())).map_err(|wait| self.used_up(principal, "rate", wait))
    }

    /// Whether the caller's current grants reach `agent`, which need not exist.
    ///
    /// After a rename, only a grant for the new name counts. A removed agent stays internal if it was.
    pub fn may_call(&self, principal: &Principal, agent: &str) -> bool {
        let (policy, directory) = (self.0.policy.load(), &self.0.directory);
        let Some(CallerState { settings, .. }) = policy.caller_states.get(&principal.owner().caller) else {
            return false;
        };
        let granted = match policy.internal.get(agent) {
            Some(internal) => settings.reaches(agent, *internal),
            None => {
                let name = directory.renamed_to(agent).unwrap_or_else(|| agent.into());
                let internal = policy.internal.get(&name).copied().unwrap_or_else(|| directory.was_internal(&name));
                settings.reaches(&name, internal)
            }
        };
        granted && !self.is_suspended(principal)
    }

    /// Whether the caller's current grants reach the agent of `task`, whatever that is called by now.
    pub fn may_use_task(&self, principal: &Principal, task: &TaskHeader) -> bool {
        let renamed = self.renamed_agent(&task.agent, self.0.directory.revision_of(task));
        self.may_call(principal, renamed.as_ref().unwrap_or(&task.agent))
    }

    /// Whether a caller that is [authorized](Self::authorize) for `agent` can reach its own `task` under that name. The
    /// name must be the one that the task began with, or a later name of the same agent.
    pub fn finds_task(&self, principal: &Principal, agent: &str, task: &TaskHeader) -> bool {
        let Some(renamed) = self.renamed_agent(&task.agent, self.0.directory.revision_of(task)) else {
            return agent == task.agent;
        };
        let is_named = agent == task.agent
            || agent == renamed
            || self.0.directory.renamed_to(agent).is_some_and(|latest| latest == renamed);
        is_named && self.may_call(principal, &renamed)
    }

    fn renamed_agent(&self, agent: &str, revision: Option<Revision>) -> Option<Text> {
        let renamed = self.0.directory.task_agent_renamed_to(agent, revision)?;
        // A reload reaches the directory a moment before the grants for the new name are in force.
        let is_reloading =
            self.0.policy.load().internal.contains_key(agent) && self.0.directory.target(agent).is_none();
        (!is_reloading).then_some(renamed)
    }

    /// [`Self::may_call`], with the error to return. An internal agent gets the same error as an unknown one.
    pub fn authorize(&self, principal: &Principal, agent: &str) -> Result<(), Error> {
        if self.may_call(principal, agent) {
            return Ok(());
        }
        let error = if self.is_suspended(principal) {
            suspended()
        } else if self.0.policy.load().internal.get(agent) == Some(&false) {
            Error::new(ErrorKind::Forbidden, "the caller has no grant for this agent")
        } else {
            Error::new(ErrorKind::AgentNotFound, "Agent not found")
        };
        Err(self.deny(principal, Some(agent), error))
    }

    /// Whether a send that repeats an earlier one of this principal should get the first task.
    pub fn detects_repeats(&self, principal: &Principal) -> bool {
        !principal.owner().anonymous
            && self.caller_state(principal, |caller_state| Some(caller_state.settings.detect_repeats)) == Some(true)
    }

    /// The principal behind a task on record, unless its caller has left the config.
    pub fn principal_of(&self, owner: &Owner) -> Option<Principal> {
        self.0.policy.load().caller_states.contains_key(&owner.caller).then(|| Principal::recorded(owner))
    }

    /// Counts one open stream against the caller's `max_streams`.
    pub fn stream_permit(&self, principal: &Principal) -> Result<Permit, Error> {
        let permit = self
            .caller_state(principal, |caller_state| caller_state.usage.streams.take(caller_state.settings.max_streams));
        permit.ok_or_else(|| self.used_up(principal, "limit of open streams", Duration::from_secs(1)))
    }

    /// Counts one unfinished task against the caller's `max_tasks`.
    pub fn task_permit(&self, principal: &Principal) -> Result<Permit, Error> {
        let permit =
            self.caller_state(principal, |caller_state| caller_state.usage.tasks.take(caller_state.settings.max_tasks));
        permit.ok_or_else(|| self.used_up(principal, "limit of unfinished tasks", Duration::from_secs(1)))
    }

    /// Resolves, with the error to end a stream with, once the principal's credential has expired
    /// or been withdrawn, its caller is suspended, or its grant is gone for a task that began at `agent`
    /// with `revision`.
    pub async fn revoked(&self, principal: &Principal, agent: &str, revision: Option<Revision>) -> Error {
        let mut changes = self.0.changes.subscribe();
        loop {
            if !self.0.policy.load().still_accepts(principal) {
                let error = Error::new(ErrorKind::Unauthenticated, "the credential has expired or was withdrawn");
                return self.deny(principal, Some(agent), error);
            }
            if let Err(error) =
                self.authorize(principal, self.renamed_agent(agent, revision).as_deref().unwrap_or(agent))
            {
                return error;
            }
            match principal.expires() {
                // The wall clock can jump, so it is read again now and then.
                Some(at) => {
                    drop(timeout(at.since(Timestamp::now()).min(Duration::from_mins(10)), changes.changed()).await)
                }
                None => drop(changes.changed().await),
            }
        }
    }

    /// Refuses the caller `name` on every replica, and ends its streams. Its tasks run on.
    /// False if there is no such caller.
    pub async fn suspend(&self, name: &str) -> Result<bool, StoreError> {
        self.set_suspended(name, true).await
    }

    /// Lifts a suspension. False if there is no such caller.
    pub async fn resume(&self, name: &str) -> Result<bool, StoreError> {
        self.set_suspended(name, false).await
    }

    /// Every caller, in file order.
    pub fn callers(&self) -> Vec<CallerStatus> {
        let status = |(name, caller_state): (&Text, &CallerState)| CallerStatus {
            name: name.clone(),
            settings: caller_state.settings.clone(),
            suspended: self.0.suspensions.contains(name),
            streams: caller_state.usage.streams.in_use(),
            tasks: caller_state.usage.tasks.in_use(),
        };
        self.0.policy.load().caller_states.iter().map(status).collect()
    }

    /// Writes a refusal to the audit log, at a rate that a flood cannot exceed, and gives it back.
    pub fn deny(&self, principal: &Principal, agent: Option<&str>, error: Error) -> Error {
        let usage = self.caller_state(principal, |caller_state| Some(caller_state.usage.clone())).unwrap_or_default();
        usage.denials.denied(principal.owner(), agent, &error.message);
        error
    }

    async fn set_suspended(&self, name: &str, suspended: bool) -> Result<bool, StoreError> {
        let known = self.0.policy.load().caller_states.contains_key(name);
        if known {
            self.0.suspensions.set(name, suspended).await?;
        }
        Ok(known)
    }

    fn is_suspended(&self, principal: &Principal) -> bool {
        self.0.suspensions.contains(&principal.owner().caller)
    }

    fn caller_state<T>(&self, principal: &Principal, read: impl FnOnce(&CallerState) -> Option<T>) -> Option<T> {
        self.0.policy.load().caller_states.get(&principal.owner().caller).and_then(read)
    }

    fn used_up(&self, principal: &Principal, allowance: &str, wait: Duration) -> Error {
        let error = Error::new(ErrorKind::RateLimited, format!("the caller has reached its {allowance}"));
        self.deny(principal, None, error.retry_after(wait))
    }
}

fn suspended() -> Error {
    Error::new(ErrorKind::Forbidden, "the caller is suspended")
}
