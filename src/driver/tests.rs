//! Drivers on a clock that the test moves, with no store and no agent. Whole replicas are in `simulation`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::a2a::{Departures, Event, Json, StatusUpdate, Task, TaskState, TaskStatus, Text, Version};
use crate::config::Agent;
use crate::flows::{Branch, Flow};
use crate::store::Charge;
use crate::tasks::fixtures::{header, turn};
use crate::tasks::{Action, Kind, KnownHabits, Mode, Policy, Reason, Relay, TaskHeader, TaskId};
use crate::units::Amount;

const START: Timestamp = Timestamp(1_800_000_000_000);

/// A replica with one task.
#[derive(Default)]
struct Replica {
    log: Vec<Arc<Entry>>,
    daily_budget: Option<Amount>,
    /// The items of all accounts.
    charged: BTreeMap<(Text, Text), Amount>,
    store_failed_at: Timestamp,
    agent_is_full: bool,
    permit: Option<PermitNeed>,
    branch_cost: Option<Amount>,
}

impl Environment for Replica {
    fn is_stopping(&self) -> bool {
        false
    }

    fn last_store_failure(&self) -> Timestamp {
        self.store_failed_at
    }

    fn max_task_size(&self) -> usize {
        1 << 20
    }

    fn daily_budget(&self, _: &str) -> Option<Amount> {
        self.daily_budget
    }

    fn entry_after(&self, seq: u64) -> Option<Arc<Entry>> {
        self.log.get(seq as usize).cloned()
    }

    fn agent_state(&mut self) -> AgentState {
        AgentState::Callable { may_stream: false, is_quarantined: false, repeatable_since: None }
    }

    fn acquire_permit(&mut self, need: PermitNeed) -> bool {
        self.permit = Some(need);
        need == PermitNeed::AtWork || !self.agent_is_full
    }

    fn has_claim_to_permit(&self) -> bool {
        self.permit.is_some()
    }

    fn is_flow(&self, _: &str) -> bool {
        false
    }

    fn choose_agent(&self, _: &TaskHeader, branch: &Branch) -> Result<ChosenAgent, (Reason, String)> {
        Ok(ChosenAgent { name: branch.agent.clone().unwrap(), cost: self.branch_cost })
    }

    fn new_task_id(&self, now: Timestamp) -> TaskId {
        TaskId::generate(now)
    }
}

impl Replica {
    /// Advances and commits until the driver waits. Each commit `takes` this long.
    fn run_slowly(&mut self, driver: &mut Driver, now: Timestamp, takes: Duration) -> Vec<Effect> {
        let mut effects = Vec::new();
        loop {
            driver.advance(now, self);
            if let Some(commit) = driver.commit(now) {
                if let Err(refused) = self.charge(commit.charges) {
                    driver.on_over_budget(refused, now).unwrap();
                    continue;
                }
                self.log.extend(driver.on_committed(now + takes));
            }
            effects.extend(driver.take_effects());
            if effects.iter().any(|effect| matches!(effect, Effect::ReleasePermit(_))) {
                self.permit = None;
            }
            if !matches!(driver.next(now, false), Next::Wait(at) if at <= now) {
                return effects;
            }
        }
    }

    fn run(&mut self, driver: &mut Driver, now: Timestamp) -> Vec<Effect> {
        self.run_slowly(driver, now, Duration::ZERO)
    }

    fn charge(&mut self, charges: &[Charge]) -> Result<(), usize> {
        let mut charged = self.charged.clone();
        for (index, charge) in charges.iter().enumerate() {
            let Charge::Item { account, item, amount, limit } = charge else { continue };
            charged.insert((account.clone(), item.clone()), *amount);
            let total: i64 = charged.iter().filter(|((name, _), _)| name == account).map(|(_, amount)| amount.0).sum();
            if limit.is_some_and(|limit| total > limit.0) {
                return Err(index);
            }
        }
        self.charged = charged;
        Ok(())
    }

    fn spent(&self) -> Amount {
        Amount(self.charged.values().map(|amount| amount.0).sum())
    }

    fn remote_driver(&self, mut draft: Draft, agent: &Arc<Agent>, now: Timestamp) -> Driver {
        let policy = Policy {
            mode: Mode::Poll,
            start_timeout: agent.start_timeout,
            deadline: agent.deadline,
            input_timeout: agent.input_timeout,
            idempotent: false,
            repeat_window: None,
            max_size: 1 << 20,
            hides_ids: true,
        };
        let relay = Relay::new(&mut draft, policy, KnownHabits::default(), None, now);
        let budgets = Budgets::of(draft.record().header(), self.daily_budget);
        let work = RemoteWork::new(draft.record(), relay, agent.clone(), budgets, None, None);
        Driver::new(draft.into(), Work::Remote(work.into()))
    }

    /// A task whose first message the agent has answered with `event`.
    fn started(&mut self, agent: &Arc<Agent>, event: Event) -> Driver {
        let mut driver =
            self.remote_driver(Draft::create(header(TaskId::generate(START), "a"), turn(), START), agent, START);
        assert!(sends(&self.run(&mut driver, START)));
        driver.on_call_event(CallKind::Send, call_event(event), START);
        self.run(&mut driver, START);
        driver
    }

    fn restarted(&mut self, agent: &Arc<Agent>, now: Timestamp) -> Driver {
        self.permit = None;
        self.remote_driver(Draft::resume(TaskRecord::fold(&self.log).unwrap()), agent, now)
    }

    fn post(&self, driver: &mut Driver, id: u64, seen: u64, command: Command) {
        let posted = PostedCommand { id: CommandId(id), command, seen, expires: after(20) };
        driver.on_input(Input::Command(posted), START, self);
    }
}

fn after(seconds: u64) -> Timestamp {
    START + Duration::from_secs(seconds)
}

fn task(state: TaskState, metadata: Option<Json>) -> Event {
    Event::Task(Task { id: "theirs".into(), status: TaskStatus::new(state, None), metadata, ..Task::default() })
}

fn call_event(event: Event) -> CallEvent {
    CallEvent::Event { event, extensions: Vec::new(), departures: Departures::default(), plain: true }
}

fn sends(effects: &[Effect]) -> bool {
    effects.iter().any(|effect| matches!(effect, Effect::Agent(Action::Call(CallKind::Send))))
}

/// The webhook and the state of each attempt.
fn attempts(effects: &[Effect]) -> Vec<(u64, TaskState)> {
    let attempt = |effect: &Effect| match effect {
        Effect::PostWebhook(post) => Some((post.0.set_at, post.1.status()?.state)),
        _ => None,
    };
    effects.iter().filter_map(attempt).collect()
}

fn set_webhook() -> Command {
    Command::SetWebhook { id: "w".into(), sealed: "config".into(), version: Version::V1 }
}

#[test]
fn a_late_copy_of_a_command_does_nothing_even_if_the_first_was_undone() {
    let (mut replica, agent) = (Replica::default(), Arc::default());
    let mut driver = replica.started(&agent, task(TaskState::Working, None));
    let seen = replica.log.len() as u64;
    replica.post(&mut driver, 1, seen, set_webhook());
    replica.post(&mut driver, 1, seen, set_webhook());
    replica.post(&mut driver, 2, seen, Command::DeleteWebhook("w".into()));
    replica.run(&mut driver, START);
    assert_eq!(replica.log.len() as u64, seen + 4, "two changes, each with its outcome");

    let mut driver = replica.restarted(&agent, START);
    replica.post(&mut driver, 1, seen, set_webhook());
    assert!(driver.record().webhooks().is_empty());

    let expired = PostedCommand { id: CommandId(3), command: set_webhook(), seen, expires: START };
    driver.on_input(Input::Command(expired), START, &replica);
    assert!(driver.record().webhooks().is_empty());
}

#[test]
fn a_task_has_a_permit_only_while_its_agent_works() {
    let (mut replica, agent) = (Replica::default(), Arc::default());
    let mut driver = replica.started(&agent, task(TaskState::InputRequired, None));
    assert_eq!(replica.permit, None);

    replica.agent_is_full = true;
    replica.post(&mut driver, 1, 0, Command::FollowUp(Box::new(turn())));
    assert!(!sends(&replica.run(&mut driver, START)));
    let mut driver = replica.restarted(&agent, START);
    assert!(!sends(&replica.run(&mut driver, START)));
    assert_eq!(replica.permit, Some(PermitNeed::ToSend));

    replica.agent_is_full = false;
    assert!(sends(&replica.run(&mut driver, START)));
    driver.on_call_event(CallKind::Send, call_event(task(TaskState::Working, None)), START);
    replica.run(&mut driver, START);
    let mut driver = replica.restarted(&agent, START);
    replica.run(&mut driver, START);
    assert_eq!(replica.permit, Some(PermitNeed::AtWork));
}

#[test]
fn a_reported_cost_is_charged_at_once_and_outlives_a_restart() {
    let amount = |text: &str| text.parse::<Amount>().unwrap();
    let agent = Arc::new(Agent { cost: amount("0.5"), usage_path: "$.cost".parse().ok(), ..Agent::default() });
    let mut replica = Replica { daily_budget: Some(amount("10")), ..Replica::default() };
    replica.started(&agent, task(TaskState::Working, Some(Json::of(&json!({ "cost": 5 })))));
    assert_eq!(replica.spent(), amount("5"));

    let mut driver = replica.restarted(&agent, START);
    replica.post(&mut driver, 1, 0, Command::End { reason: Reason::NotNeeded, text: "Stop.".into() });
    replica.run(&mut driver, START);
    assert_eq!((driver.record().summary().usage.cost, replica.spent()), (amount("5"), amount("5")));
}

#[test]
fn a_task_that_is_ended_before_its_report_costs_what_it_reserved() {
    let agent = Arc::new(Agent { usage_path: "$.cost".parse().ok(), ..Agent::default() });
    let mut replica = Replica { daily_budget: Some(Amount(10)), ..Replica::default() };
    let draft = Draft::create(header(TaskId::generate(START), "a"), turn(), START);
    let mut driver = replica.remote_driver(draft, &agent, START);
    replica.run(&mut driver, START);
    driver.on_input(Input::Estimated(Estimate::Highest(Amount(4))), START, &replica);
    assert!(sends(&replica.run(&mut driver, START)));

    replica.post(&mut driver, 1, 0, Command::End { reason: Reason::NotNeeded, text: "Stop.".into() });
    replica.run(&mut driver, START);
    assert_eq!((driver.record().summary().usage.cost, replica.spent()), (Amount(4), Amount(4)));
}

#[test]
fn a_webhook_is_tried_again_only_after_a_prompt_commit_and_keeps_its_pause_across_a_restart() {
    let (mut replica, agent) = (Replica::default(), Arc::default());
    let mut driver = replica.started(&agent, task(TaskState::Working, None));
    replica.post(&mut driver, 1, 0, set_webhook());
    let completed = StatusUpdate { status: TaskStatus::new(TaskState::Completed, None), ..StatusUpdate::default() };
    driver.decisions.draft.write(Change::Status { update: completed, reason: None }, START);
    let [(set_at, TaskState::Completed)] = attempts(&replica.run(&mut driver, START))[..] else { panic!() };
    let answer = |answer| Input::WebhookAnswered { set_at, answer };
    driver.on_input(answer(WebhookAnswer::Failed("503".into())), START, &replica);
    assert_eq!(attempts(&replica.run(&mut driver, START)), []);

    let mut driver = Driver::new(Draft::resume(TaskRecord::fold(&replica.log).unwrap()).into(), Work::Ended);
    assert_eq!(attempts(&replica.run(&mut driver, START)), []);
    driver.advance(after(1), &mut replica);
    assert!(driver.commit(after(1)).is_some(), "a replica that lost its lease has to find out first");
    assert_eq!(attempts(&replica.run_slowly(&mut driver, after(1), Duration::from_secs(15))), []);
    assert_eq!(attempts(&replica.run(&mut driver, after(16))), [(set_at, TaskState::Completed)]);

    driver.on_input(answer(WebhookAnswer::Delivered), after(16), &replica);
    replica.run(&mut driver, after(16));
    assert_eq!(driver.next(after(16), false), Next::LetGo);
}

fn flow_driver(flow: &str) -> Driver {
    let flow: Arc<Flow> = toml::from_str(flow).unwrap();
    let header = TaskHeader { kind: Kind::Flow, ..header(TaskId::generate(START), "f") };
    let mut draft = Draft::create(header, turn(), START);
    let work = FlowWork::begin(&mut draft, flow, &turn().request.message, START);
    Driver::new(draft.into(), Work::Flow(work))
}

fn started_branches(effects: &[Effect]) -> usize {
    let is_wanted = |start: &BranchStart| matches!(start.desired, DesiredTask::Exists);
    effects.iter().filter(|effect| matches!(effect, Effect::StartBranch(start) if is_wanted(start))).count()
}

#[test]
fn a_branch_is_started_in_the_commit_that_reserves_its_cost_or_not_at_all() {
    let cost = "1".parse().ok();
    let mut replica = Replica { branch_cost: cost, ..Replica::default() };
    let mut driver =
        flow_driver("budget = 2\nstages = [{ branches = [{ agent = 'a', repeat = 3 }], min_success = 1 }]");
    assert_eq!(started_branches(&replica.run(&mut driver, START)), 2);
    let steps = |name: &str| {
        replica
            .log
            .iter()
            .filter(|entry| matches!(&entry.change, Change::Step(step) if step.get().contains(name)))
            .count()
    };
    assert_eq!((steps("started"), steps("over-budget"), replica.spent()), (2, 1, "2".parse().unwrap()));
    assert!(replica.log.iter().zip(1..).all(|(entry, seq)| entry.seq == seq));

    driver.on_input(Input::Branch(0, BranchEvent::Lost(Reason::AgentUnavailable, String::new())), START, &replica);
    replica.run(&mut driver, START);
    assert_eq!(Some(replica.spent()), cost);
}

#[test]
fn a_flow_asks_its_branches_before_it_applies_its_deadline_and_waits_longer_after_downtime() {
    let ends_branch = |effects: &[Effect]| {
        effects.iter().any(|effect| matches!(effect, Effect::UpdateBranch(0, DesiredTask::Ended(Reason::Deadline))))
    };
    for (woken_at, store_failed_at, waits) in [(5, Timestamp(0), false), (5, after(3), true), (60, Timestamp(0), true)]
    {
        let mut replica = Replica { store_failed_at, ..Replica::default() };
        let mut driver = flow_driver("deadline = '5s'\nstages = [{ branches = [{ agent = 'a' }] }]");
        replica.run(&mut driver, START);
        assert!(matches!(replica.run(&mut driver, after(woken_at))[..], [Effect::RefreshBranch(0)]));
        let later = after(woken_at + 1);
        assert_eq!(ends_branch(&replica.run(&mut driver, later)), !waits);
        driver.on_input(Input::Branch(0, BranchEvent::Refreshed), later, &replica);
        assert_eq!(ends_branch(&replica.run(&mut driver, later)), waits);
    }
}

#[test]
fn a_flow_whose_deadline_passes_in_an_outage_of_the_store_asks_its_branches_first() {
    let mut replica = Replica::default();
    let mut driver = flow_driver("deadline = '5s'\nstages = [{ branches = [{ agent = 'a' }] }]");
    replica.run(&mut driver, START);
    driver.advance(after(5), &mut replica);
    replica.log.extend(driver.on_committed(after(30)));
    assert!(driver.take_effects().is_empty());
    assert!(matches!(replica.run(&mut driver, after(30))[..], [Effect::RefreshBranch(0)]));
}
