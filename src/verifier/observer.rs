//! Watches a caller's task on behalf of the runtime.

use std::sync::Arc;

use super::Verifier;
use super::subject::Subject;
use super::tracked_agent::TrackedAgent;
use super::trial::drain;
use crate::a2a::{Departure, Departures, Event, Failure, SendRequest};
use crate::config::Mode;
use crate::directory::Listing;
use crate::tasks::{CallKind, Habits, Observation, Summary, TaskId};
use crate::trust::{Contract, Origin, Profile, Watch};
use crate::units::Timestamp;
use crate::upstream::Events;

/// Turns what happens in one task into evidence. A broken rule is on record at once, and the
/// passes when the task ends.
pub struct Observer {
    tracked: Arc<TrackedAgent>,
    profile: Arc<Profile>,
    watch: Watch,
    task: TaskId,
    habits: Habits,
    /// The departures that have been counted for this task.
    counted: Departures,
    /// No send is known to have streamed, so one that does is reported at once, without waiting for the task's end.
    awaits_stream: bool,
    /// What is needed to read the task back, if it was sampled for that.
    sample: Option<(Verifier, Arc<Listing>)>,
}

impl Observer {
    pub(super) fn new(verifier: &Verifier, listing: &Arc<Listing>, task: TaskId, request: &SendRequest) -> Self {
        // A task that waited in a queue may hold an older card, which must not come back into force.
        let listing = verifier.0.directory.agent(&listing.name).unwrap_or_else(|| listing.clone());
        let tracked = verifier.tracked(&listing.name);
        let now = (listing.settings.mode != Mode::Blocking).then(Timestamp::now);
        let (profile, habits, awaits_stream, sampled) = {
            let mut state = tracked.following(&listing);
            let sampled = now.is_some_and(|now| state.draw_readback(now));
            (
                state.profile.clone(),
                state.trust_record.habits_of(&state.profile),
                !state.trust_record.has_streamed(),
                sampled,
            )
        };
        let watch = Watch::new(&profile, Origin::Task(task), request, sampled);
        let sample = sampled.then(|| (verifier.clone(), listing));
        Self { tracked, profile, watch, task, habits, counted: Departures::default(), awaits_stream, sample }
    }

    /// The contract that the task's output must keep.
    pub fn contract(&self) -> Option<Arc<Contract>> {
        self.watch.contract().cloned()
    }

    /// What was known of the agent's habits when the task was taken up.
    pub fn habits(&self) -> Habits {
        self.habits
    }

    /// Whether the task is one of the sample that is checked against the agent's own record.
    pub fn is_sampled(&self) -> bool {
        self.sample.is_some()
    }

    /// The task showed a habit.
    pub fn learn(&self, observation: Observation) {
        self.tracked.state().learn(&self.profile, observation);
    }

    /// The task showed these departures. Each counts once per task.
    pub fn departed(&mut self, departures: Departures) {
        let new = departures.without(self.counted);
        if !new.is_empty() {
            self.counted |= new;
            self.tracked.state().count_departures(&self.profile, new, self.task);
        }
    }

    /// A message is leaving for the agent: the first, another try of it, or a follow-up.
    pub fn sent(&mut self) {
        self.watch.sent(Timestamp::now());
    }

    /// The agent reported something. It must be as the agent wrote it, before any view.
    pub fn event(&mut self, call_kind: CallKind, event: &Event) {
        self.watch.event(call_kind, event);
        let now = Timestamp::now();
        self.watch.heard_at(now);
        if self.awaits_stream
            && let Some(pass) = self.watch.streaming_pass(now)
        {
            self.tracked.record(&self.profile, [pass]);
        }
        self.report_faults();
    }

    /// A call to the agent failed.
    pub fn failure(&mut self, call_kind: CallKind, failure: &Failure) {
        self.watch.failure(call_kind, failure);
        self.report_faults();
    }

    /// A streaming send was refused, or answered with one plain result.
    pub fn streaming_refused(&mut self) {
        self.watch.streaming_refused();
        self.report_faults();
    }

    /// The task has ended. For a sample of tasks, the verifier goes on to read what is left of the
    /// stream that reported the end, if given one, and to fetch the task once more.
    pub fn finish(mut self, summary: &Summary, rest: Option<(CallKind, Events)>) {
        let (state, now) = (summary.state, summary.status_at);
        let skill = self.watch.skill(state, summary.reason, now);
        let wrong_card = {
            let known = &mut *self.tracked.state();
            self.tracked.record_in(known, &self.profile, self.watch.passes(state, now).chain(skill));
            known.has_wrong_card()
        };
        if wrong_card && self.watch.was_heard() {
            let mut departures = Departures::default();
            departures.insert(Departure::WrongDialect);
            self.departed(departures);
        }

        let Some((Verifier(shared), listing)) = self.sample.take() else { return };
        // Skip canceled tasks: telling a lost race from a false report takes a second cancel, which the caller did not
        // ask for.
        let Some(readback) = self.watch.readback().filter(|readback| !readback.is_canceled()) else { return };
        let Some(subject) = Subject::listed(&listing, self.profile.clone()) else { return };
        let subject = subject.on_behalf_of(summary.owner.principal.clone());
        let origin = Origin::Task(summary.id);
        shared.jobs.spawn(shared.stopping.clone().run_until_cancelled_owned(async move {
            if let Some((call_kind, events)) = rest {
                drain(&mut self.watch, call_kind, events).await;
                self.report_faults();
            }
            self.tracked.record(&self.profile, subject.read_back(&readback, origin).await);
        }));
    }

    fn report_faults(&mut self) {
        if self.watch.has_faults() {
            self.tracked.record(&self.profile, self.watch.faults(Timestamp::now()));
        }
    }
}
