//! Makes the driver of a new task, or of one from the store.

use std::sync::Arc;

use super::agent::AgentLink;
use super::{jobs, output_filter, remote_ids};
use crate::a2a::{Error, Message, Text};
use crate::config::{self, BUILT_IN};
use crate::directory::{Listing, Target};
use crate::driver::{self, Budgets, Driver, Estimate, FlowWork, RemoteWork, StoredStep, Work};
use crate::flows::{Flow, Step};
use crate::runtime::builtin::{self, BuiltinRequest};
use crate::runtime::limiter::AgentPermit;
use crate::runtime::{Runtime, is_unreadable};
use crate::tasks::{Cancel, Change, Draft, Entry, Kind, KnownHabits, Mode, Policy, Reason, Relay, TaskRecord};
use crate::units::Timestamp;

/// A driver that is ready to be run.
pub(in crate::runtime) struct Prepared {
    pub(super) driver: Driver,
    pub(super) agent: Option<Box<AgentLink>>,
}

/// What a new task reads before its first commit, so that its message can be in that commit too.
#[derive(Default)]
pub(in crate::runtime) struct Lookups {
    context: Option<Text>,
    estimate: Option<Estimate>,
}

impl Lookups {
    pub async fn read(runtime: &Runtime, record: &TaskRecord, target: &Target) -> Result<Self, Error> {
        let mut lookups = Self::default();
        let Target::Agent(listing) = target else { return Ok(lookups) };
        if driver::needs_context(record) {
            lookups.context = Box::pin(remote_ids::context(runtime, record.header())).await;
        }
        if driver::learns_cost(&listing.settings)
            && let Some(budgets) = budgets(runtime, record)
        {
            lookups.estimate = Some(Box::pin(jobs::estimate(runtime.store(), &budgets)).await?);
        }
        Ok(lookups)
    }
}

impl Prepared {
    /// For a task that is not stored yet. An error is for its caller.
    pub fn new_task(
        runtime: &Runtime,
        mut draft: Box<Draft>,
        target: Target,
        permit: Option<AgentPermit>,
        lookups: Lookups,
    ) -> Result<Self, Error> {
        let (flow, request) = match target {
            Target::Agent(listing) => return Ok(Self::remote(runtime, draft, listing, permit, lookups)),
            Target::Flow(flow) => (flow, first_message(draft.record()).clone()),
            Target::BuiltIn => {
                match BuiltinRequest::read(first_message(draft.record()))?.checked(runtime, draft.record())? {
                    BuiltinRequest::FanOut(flow, request) => (flow, *request),
                    BuiltinRequest::Discover(query) => {
                        builtin::discover(runtime, &mut draft, &query, Timestamp::now());
                        return Ok(Self::local(draft, Work::Ended));
                    }
                }
            }
        };
        let work = FlowWork::begin(&mut draft, flow, &request, Timestamp::now());
        Ok(Self::local(draft, Work::Flow(work)))
    }

    /// For a task from the store, whose log is `entries`.
    pub async fn stored_task(runtime: &Runtime, record: TaskRecord, entries: &[Arc<Entry>]) -> Result<Self, Error> {
        let (mut draft, now) = (Box::new(Draft::resume(record)), Timestamp::now());
        let record = draft.record();
        if record.summary().state.is_terminal() && *record.cancel() != Cancel::Owed {
            return Ok(Self::local(draft, Work::Ended));
        }
        let cause = match record.header().kind {
            Kind::Remote => match runtime.listing_of(record.header()).await? {
                Some(listing) => return Ok(Self::remote(runtime, draft, listing, None, Lookups::default())),
                None => "The agent is no longer in the gateway's config.",
            },
            Kind::Flow => match stored_flow(record, entries) {
                Some((flow, request)) => {
                    let work = resume_flow(runtime, FlowWork::resume(record, flow, &request), entries).await?;
                    return Ok(Self::local(draft, Work::Flow(work)));
                }
                None => "The flow's stored definition cannot be read.",
            },
        };
        draft.end(Reason::AgentUnavailable, cause, now);
        draft.write(Change::LateOutcome(None), now);
        Ok(Self::local(draft, Work::Ended))
    }

    fn local(draft: Box<Draft>, work: Work) -> Self {
        Self { driver: Driver::new(draft, work), agent: None }
    }

    fn remote(
        runtime: &Runtime,
        mut draft: Box<Draft>,
        listing: Arc<Listing>,
        permit: Option<AgentPermit>,
        Lookups { context, estimate }: Lookups,
    ) -> Self {
        let (record, settings) = (draft.record(), &listing.settings);
        let had_ended = record.summary().state.is_terminal();
        let request = &record.turns()[0].turn().request;
        // What is known of the agent, and what the task shows of it, hold only for the address in force.
        let is_new = !draft.pending().is_empty();
        let in_force = if is_new { Some(listing.clone()) } else { runtime.directory().in_force_for(&listing) };
        let observer = in_force.as_ref().map(|agent| runtime.verifier().observe(agent, record.summary().id, request));
        let contract = match &observer {
            Some(observer) if in_force.as_ref().is_some_and(|agent| agent.revision == listing.revision) => {
                observer.contract()
            }
            _ => listing.contract_for(&request.message),
        };
        let output_filter = output_filter::of(settings, contract);
        let habits = observer.as_ref().map_or_else(KnownHabits::default, |observer| KnownHabits {
            habits: observer.habits(),
            sampled: observer.is_sampled(),
        });
        let observer = if had_ended { None } else { observer };
        let name = in_force.as_ref().unwrap_or(&listing).name.clone();

        let budgets = budgets(runtime, record);
        let relay = Relay::new(&mut draft, policy(runtime, &listing), habits, output_filter, Timestamp::now());
        let work = RemoteWork::new(draft.record(), relay, settings.clone(), budgets, context, estimate);
        let work = if had_ended { work.already_billed() } else { work };
        let agent = AgentLink::new(listing, name, permit, observer);
        Self { driver: Driver::new(draft, Work::Remote(Box::new(work))), agent: Some(Box::new(agent)) }
    }
}

fn policy(runtime: &Runtime, listing: &Listing) -> Policy {
    let settings = &listing.settings;
    Policy {
        mode: match settings.mode {
            config::Mode::Blocking => Mode::Blocking,
            config::Mode::Poll => Mode::Poll,
            config::Mode::Auto => Mode::Stream,
        },
        start_timeout: settings.start_timeout,
        deadline: settings.deadline,
        input_timeout: settings.input_timeout,
        idempotent: settings.idempotent,
        repeat_window: listing.repeat_window(),
        max_size: runtime.config().limits.task,
        hides_ids: true,
    }
}

fn budgets(runtime: &Runtime, record: &TaskRecord) -> Option<Budgets> {
    Budgets::of(record.header(), runtime.daily_budget(&record.header().owner.caller))
}

fn first_message(record: &TaskRecord) -> &Message {
    &record.turns()[0].turn().request.message
}

fn steps(entries: &[Arc<Entry>]) -> impl Iterator<Item = (Timestamp, Step)> {
    entries.iter().filter_map(|entry| match &entry.change {
        Change::Step(step) => Some((entry.at, step.parse().ok()?)),
        _ => None,
    })
}

/// The definition that a stored run follows, and the message that it runs on.
pub(in crate::runtime) fn stored_flow(record: &TaskRecord, entries: &[Arc<Entry>]) -> Option<(Arc<Flow>, Message)> {
    if record.header().agent == BUILT_IN {
        // It was checked when it came, and each branch is checked again as it starts.
        let BuiltinRequest::FanOut(flow, request) = BuiltinRequest::read(first_message(record)).ok()? else {
            return None;
        };
        return Some((flow, *request));
    }
    match steps(entries).next()? {
        (_, Step::Began { flow }) => Some((flow?, first_message(record).clone())),
        _ => None,
    }
}

/// Replays a run's steps, each with the task of the branch that it tells of.
async fn resume_flow(
    runtime: &Runtime,
    mut work: Box<FlowWork>,
    entries: &[Arc<Entry>],
) -> Result<Box<FlowWork>, Error> {
    for (at, step) in steps(entries) {
        let task = match work.task_for(&step) {
            Some(id) => {
                runtime.record(id).await.or_else(|error| if is_unreadable(&error) { Ok(None) } else { Err(error) })?
            }
            None => None,
        };
        if !work.replay(&StoredStep { at, step, task }, Timestamp::now()) {
            break;
        }
    }
    Ok(work)
}
