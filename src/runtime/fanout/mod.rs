//! Drives a flow's task: runs a [`Run`], and makes the child tasks that it asks for.

mod branch;
mod start;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;

use self::branch::{BranchEvent, Branches};
use super::Runtime;
use super::budget::BudgetReservation;
use super::builtin::{self, BuiltinRequest};
use super::journal::{Halt, Journal};
use crate::a2a::{Message, TaskState};
use crate::config::BUILT_IN;
use crate::flows::{Action, Flow, Run, Step};
use crate::tasks::{Cancel, Change, Reason, Summary, TaskId, TaskRecord};
use crate::units::{Amount, Timestamp};

/// The pause before asking again while the store is down.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Returns once the task has ended, which is after every branch has.
pub(super) async fn drive(journal: &mut Journal) -> Result<(), Halt> {
    if journal.draft.state().is_terminal() {
        return Ok(());
    }
    let steps = stored_steps(journal).await?;
    let stored = steps.iter().find_map(|(_, step)| if let Step::Began { flow } = step { flow.clone() } else { None });
    let (runtime, record) = (journal.runtime().clone(), journal.record());
    let (agent, request) = (&record.header().agent, &record.turns()[0].turn().request.message);

    let (flow, request) = if agent == BUILT_IN {
        // A stored order was checked when it came, and each branch is checked again as it starts.
        let order = BuiltinRequest::read(request)
            .and_then(|order| if steps.is_empty() { order.checked(&runtime, record) } else { Ok(order) });
        match order {
            Ok(BuiltinRequest::FanOut(flow, request)) => (Some(flow), *request),
            Ok(BuiltinRequest::Discover(query)) => return builtin::discover(journal, &query).await,
            Err(error) if !journal.is_stored() => return Err(journal.abort(Err(error))),
            Err(_) => (None, request.clone()),
        }
    } else {
        (stored.or_else(|| runtime.config().flows.get(agent).cloned()), request.clone())
    };
    let Some(flow) = flow else {
        journal.draft.end(Reason::AgentUnavailable, "The flow is no longer in the gateway's config.", Timestamp::now());
        return journal.commit().await;
    };

    let mut driver = Driver::new(journal, flow.clone(), &request);
    if steps.is_empty() {
        driver.begin(flow);
    } else {
        driver.recover(&steps).await?;
    }
    driver.run().await
}

async fn stored_steps(journal: &Journal) -> Result<Vec<(Timestamp, Step)>, Halt> {
    if !journal.is_stored() {
        return Ok(Vec::new());
    }
    let mut reader = journal.runtime().follow(journal.record().summary().id).await.ok().flatten().ok_or(Halt)?;
    let step =
        |at, change: &Change| if let Change::Step(step) = change { Some((at, step.parse().ok()?)) } else { None };
    Ok(std::iter::from_fn(|| reader.step()).filter_map(|entry| step(entry.at, &entry.change)).collect())
}

/// The entry that takes the caller's oldest pending message.
pub(super) fn delivered() -> Change {
    Change::Delivered { remote: Default::default(), extensions: Vec::new(), bare: false }
}

struct Driver<'a> {
    runtime: Runtime,
    journal: &'a mut Journal,
    run: Run,
    branches: Branches,
    /// The budgets of this run and of those above it.
    budgets: Vec<(TaskId, Amount)>,
    /// Ended branches whose reservation is not what they cost, with that cost.
    costs_to_correct: Vec<(BudgetReservation, Amount)>,
    /// Ended branches that made their own reservation, if any.
    tasks_to_charge: Vec<(BudgetReservation, Summary)>,
}

impl<'a> Driver<'a> {
    fn new(journal: &'a mut Journal, flow: Arc<Flow>, request: &Message) -> Self {
        let (runtime, header) = (journal.runtime().clone(), journal.record().header());
        let above = header.lineage.iter().flat_map(|lineage| lineage.budgets.iter().copied());
        let budgets = flow.budget.map(|budget| (header.id, budget)).into_iter().chain(above).collect();
        let run = Run::new(header.agent.clone(), flow, request, journal.record().summary().created_at);
        let branches = Branches::new(runtime.clone(), header.clone());
        Self { runtime, journal, run, branches, budgets, costs_to_correct: Vec::new(), tasks_to_charge: Vec::new() }
    }

    fn begin(&mut self, flow: Arc<Flow>) {
        let now = Timestamp::now();
        self.journal.draft.write(delivered(), now);
        self.journal.draft.set_status(TaskState::Working, None, now);
        self.record(&Step::Began { flow: (!self.is_ad_hoc()).then_some(flow) }, None);
    }

    async fn recover(&mut self, steps: &[(Timestamp, Step)]) -> Result<(), Halt> {
        for (at, step) in steps {
            let mut reader = match step.reads().and_then(|branch| self.run.child(branch)) {
                Some(child) => match self.runtime.follow(child.task).await {
                    Err(error) if super::is_unreadable(&error) => None,
                    read => read.map_err(|_| Halt)?,
                },
                None => None,
            };
            reader.iter_mut().for_each(|reader| reader.catch_up());
            if !self.run.replay(*at, step, reader.as_ref().map(|reader| reader.record())) {
                let cause = "its record no longer matches those of its branches".to_owned();
                self.record(&Step::Halted { reason: Some(Reason::TaskLost), cause }, None);
                break;
            }
        }
        Ok(())
    }

    async fn run(mut self) -> Result<(), Halt> {
        loop {
            self.handle_caller_requests();
            while let Some(event) = self.branches.ready() {
                self.on_branch_event(event);
            }
            for (reservation, cost) in std::mem::take(&mut self.costs_to_correct) {
                reservation.settle(cost).await;
            }
            for (reservation, task) in std::mem::take(&mut self.tasks_to_charge) {
                reservation.close(&self.runtime.config(), &task, true).await;
            }
            while let Some(action) = self.run.next(Timestamp::now()) {
                let step = match action {
                    Action::Open { stage, width } => self.open(stage, width).await?,
                    Action::Start { branch } => self.start(branch).await?,
                    Action::Record(step) => Some(step),
                    Action::Finish => return self.finish().await,
                };
                match step {
                    Some(step) => self.record(&step, None),
                    None => {
                        self.journal.ensure_running()?;
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                }
            }
            self.commit().await?;
            self.journal.ensure_running()?;
            self.apply_desired_states();

            let alarm = self.run.wake_at().map(|at| tokio::time::sleep(at.since(Timestamp::now())));
            tokio::select! {
                biased;
                commands = self.journal.commands() => commands?,
                event = self.branches.next() => self.on_branch_event(event),
                Some(()) = OptionFuture::from(alarm) => {}
            }
        }
    }

    /// Acts on the caller's cancel and follow-ups, which are already in the draft.
    fn handle_caller_requests(&mut self) {
        if *self.journal.record().cancel() != Cancel::No && !self.run.is_decided() {
            self.record(&Step::Halted { reason: None, cause: String::new() }, None);
        }
        let (turns, pending) = (self.journal.record().turns().len(), self.journal.record().pending_turns().len());
        for turn in turns - pending..turns {
            let now = Timestamp::now();
            self.journal.draft.write(self.run.answer(now, turn).map_or_else(Change::Refused, |_| delivered()), now);
        }
    }

    fn on_branch_event(&mut self, (branch, event): (usize, BranchEvent)) {
        match event {
            BranchEvent::Changed(task) => {
                while let Some(step) = self.run.observe(branch, &task) {
                    self.record(&step, Some(&task));
                }
            }
            BranchEvent::Lost(reason, cause) => self.record(&Step::Lost { branch, reason, cause }, None),
        }
    }

    fn record(&mut self, step: &Step, task: Option<&TaskRecord>) {
        self.run.record(Timestamp::now(), step, task);
        let (branch, cost) = match *step {
            Step::Ended { branch, cost, .. } => (branch, cost),
            Step::Lost { branch, .. } => (branch, Amount::default()),
            _ => return,
        };
        self.branches.forget(branch);
        if let Some(task) = task.map(TaskRecord::summary)
            && self.run.child(branch).is_some_and(|child| child.reserved.is_none())
        {
            self.tasks_to_charge.extend(
                BudgetReservation::for_task(&self.runtime, task).map(|reservation| (reservation, task.clone())),
            );
        }
        let misjudged = self.run.child(branch).filter(|child| child.reserved.is_some_and(|reserved| reserved != cost));
        let reservation = misjudged.and_then(|child| self.reservation(branch, child.task));
        self.costs_to_correct.extend(reservation.map(|reservation| (reservation, cost)));
    }

    async fn commit(&mut self) -> Result<(), Halt> {
        write(self.journal, self.run.take_changes());
        self.journal.commit().await?;
        self.report_votes();
        Ok(())
    }

    async fn finish(mut self) -> Result<(), Halt> {
        self.report_votes();
        write(self.journal, self.run.finish());
        self.journal.commit().await
    }

    fn report_votes(&mut self) {
        for (agent, agreed) in self.run.take_votes() {
            self.runtime.verifier().vote(&agent, agreed);
        }
    }

    /// A branch is known to budgets by its number, which is the same after a crash.
    fn reservation(&self, branch: usize, task: TaskId) -> Option<BudgetReservation> {
        let header = self.journal.record().header();
        BudgetReservation::new(&self.runtime, &header.owner, &self.budgets, task, || format!("{}/{branch}", header.id))
    }

    fn is_ad_hoc(&self) -> bool {
        self.journal.record().header().agent == BUILT_IN
    }
}

fn write(journal: &mut Journal, changes: Vec<Change>) {
    let now = Timestamp::now();
    for change in changes {
        journal.draft.write(change, now);
    }
}
