//! Runs against scripted branches and a clock that the test moves.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::a2a::{Content, Role, StatusUpdate, TaskState, TaskStatus};
use crate::tasks::fixtures::{header, turn};
use crate::tasks::{Change, Entry, TaskId};

/// A driver with no I/O: it applies every desired state at once.
struct Bench {
    run: Run,
    request: Message,
    now: Timestamp,
    log: Vec<(Timestamp, Change)>,
    tasks: BTreeMap<usize, TaskRecord>,
    sent: BTreeMap<usize, Vec<Part>>,
}

fn push(task: &mut TaskRecord, change: Change) {
    task.apply(&Arc::new(Entry { seq: task.summary().version + 1, at: Timestamp(0), change }));
}

fn status(state: TaskState, parts: Vec<Part>, reason: Option<Reason>) -> Change {
    let status = TaskStatus::new(state, Some(Message::new(Role::Agent, parts)));
    Change::Status { update: StatusUpdate { status, ..StatusUpdate::default() }, reason }
}

fn add_turn(task: &mut TaskRecord) {
    push(task, Change::Turn(turn()));
    push(task, Change::Delivered { remote: Default::default(), extensions: Vec::new(), bare: false });
    push(task, status(TaskState::Working, Vec::new(), None));
}

fn new_task(child: &Child) -> TaskRecord {
    let change = Change::Created(header(child.task, &child.agent));
    let mut task = TaskRecord::fold([&Arc::new(Entry { seq: 1, at: Timestamp(0), change })]).unwrap();
    add_turn(&mut task);
    task
}

impl Bench {
    fn new(flow: &str, parts: Vec<Part>) -> Self {
        let (request, now) = (Message::new(Role::User, parts), Timestamp(0));
        let run = Run::new("f".into(), toml::from_str(flow).unwrap(), &request, now);
        let mut bench = Self { run, request, now, log: Vec::new(), tasks: BTreeMap::new(), sent: BTreeMap::new() };
        bench.settle();
        bench
    }

    fn of(flow: &str) -> Self {
        Self::new(flow, vec![Part::text("go")])
    }

    /// Works until the run has to wait.
    fn settle(&mut self) {
        loop {
            let step = match self.run.next(self.now) {
                Some(Action::Open { stage, .. }) => Step::Opened { stage },
                Some(Action::Start { branch }) => {
                    self.sent.insert(branch, self.run.parts(branch).unwrap());
                    let agent = self.run.branch(branch).0.agent.clone().unwrap();
                    Step::Started { branch, child: Child { task: TaskId::generate(self.now), agent, reserved: None } }
                }
                Some(Action::Record(step)) => step,
                Some(Action::Finish) | None if self.commit() => continue,
                Some(Action::Finish) | None => return,
            };
            self.run.record(self.now, &step, None);
        }
    }

    /// Commits, then applies the desired states. True if there were any.
    fn commit(&mut self) -> bool {
        self.log.extend(self.run.take_changes().into_iter().map(|change| (self.now, change)));
        let desired_states = self.run.take_desired_states();
        for (branch, child, desired) in &desired_states {
            let task = self.tasks.entry(*branch).or_insert_with(|| new_task(child));
            match desired {
                DesiredState::HasTurns { turns, .. } if task.turns().len() < *turns => add_turn(task),
                DesiredState::Ended(reason) => push(task, status(TaskState::Canceled, Vec::new(), Some(*reason))),
                DesiredState::Exists | DesiredState::HasTurns { .. } => {}
            }
            self.look_at(*branch);
        }
        !desired_states.is_empty()
    }

    fn look_at(&mut self, branch: usize) {
        while let Some(step) = self.run.observe(branch, &self.tasks[&branch]) {
            self.run.record(self.now, &step, self.tasks.get(&branch));
        }
    }

    fn reply(&mut self, branch: usize, state: TaskState, parts: Vec<Part>) {
        push(self.tasks.get_mut(&branch).unwrap(), status(state, parts, None));
        self.look_at(branch);
        self.settle();
    }

    fn says(&mut self, branch: usize, text: &str) {
        self.reply(branch, TaskState::Completed, vec![Part::text(text)]);
    }

    fn asks(&mut self, branch: usize, text: &str) {
        self.reply(branch, TaskState::InputRequired, vec![Part::text(text)]);
    }

    fn answer(&mut self) -> Option<usize> {
        self.log.push((self.now, status(TaskState::Working, Vec::new(), None)));
        let branch = self.run.answer(self.now, 1).ok();
        self.settle();
        branch
    }

    fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.settle();
    }

    /// Forgets all but the log and the branches' tasks.
    fn crash(&mut self) {
        self.run = Run::new("f".into(), self.run.flow.clone(), &self.request, Timestamp(0));
        for (at, change) in &self.log {
            if let Change::Step(step) = change {
                let step: Step = step.parse().unwrap();
                assert!(
                    self.run.replay(*at, &step, step.reads().and_then(|branch| self.tasks.get(&branch))),
                    "{step:?}"
                );
            }
        }
        self.settle();
    }

    fn live(&self) -> Vec<usize> {
        self.tasks.iter().filter(|(_, task)| !task.summary().state.is_terminal()).map(|(&branch, _)| branch).collect()
    }

    /// The state that the caller sees, and the text that goes with it.
    fn shown(&self) -> (TaskState, String) {
        let last = self.log.iter().rev().find_map(|(_, change)| match change {
            Change::Status { update, .. } => Some(&update.status),
            _ => None,
        });
        last.map(|status| (status.state, status.message.as_ref().map(Message::text).unwrap_or_default())).unwrap()
    }

    /// The result's value, or why there is none.
    fn finish(mut self) -> Result<serde_json::Value, Option<Reason>> {
        assert_eq!((self.run.next(self.now), self.live()), (Some(Action::Finish), vec![]));
        let outcome = self.run.finish().into_iter().find_map(|change| match change {
            Change::Artifact(update) if update.artifact.name == "result" => {
                Some(Ok(update.artifact.parts[0].as_data()?.parse::<serde_json::Value>().ok()?["value"].take()))
            }
            Change::Status { update, reason } if update.status.state.is_terminal() => Some(Err(reason)),
            _ => None,
        });
        outcome.unwrap()
    }
}

fn stage(settings: &str, branches: &str) -> String {
    format!("[[stages]]\nbranches = [{branches}]\n{settings}\n")
}

#[test]
fn first_with_one_at_a_time_is_failover() {
    let mut bench =
        Bench::of(&stage("max_parallel = 1\nreduce.kind = 'first'", "{ agent = 'a', repeat = 4, timeout = '5s' }"));
    assert_eq!(bench.live(), [0]);
    bench.reply(0, TaskState::Failed, Vec::new());
    bench.wait(5);
    assert_eq!(bench.live(), [2]);
    bench.says(2, "third");
    assert_eq!(bench.tasks.len(), 3);
    assert_eq!(bench.finish(), Ok(json!("third")));
}

#[test]
fn failover_stops_after_an_ending_that_hides_the_outcome_also_across_a_crash() {
    use Reason::*;
    let hidden = [OutcomeUnknown, TaskLost, InvalidResponse, TooLarge, Deadline, AgentUnavailable];
    for reason in hidden.into_iter().chain([Unreachable, AgentError, ContractViolated, OverBudget]) {
        let mut bench = Bench::of(&stage("max_parallel = 1\nreduce.kind = 'first'", "{ agent = 'a', repeat = 2 }"));
        push(bench.tasks.get_mut(&0).unwrap(), status(TaskState::Failed, Vec::new(), Some(reason)));
        bench.look_at(0);
        bench.commit();
        bench.crash();
        if hidden.contains(&reason) {
            assert_eq!(bench.finish(), Err(Some(OutcomeUnknown)), "{reason}");
        } else {
            assert_eq!(bench.live(), [1], "{reason}");
        }
    }
}

#[test]
fn files_alone_are_an_answer() {
    let mut bench = Bench::of(&stage("reduce.kind = 'first'", "{ agent = 'a', repeat = 2 }"));
    bench.reply(0, TaskState::Completed, vec![Content::Url("chart".into()).into()]);
    assert_eq!(bench.finish(), Ok(json!(null)));
}

#[test]
fn those_that_asked_back_or_came_too_late_are_left_out() {
    let settings = "on_ask = 'fail'\nmin_success = 1\nmax_parallel = 1";
    let mut bench = Bench::of(&format!("deadline = '9s'\n{}", stage(settings, "{ agent = 'a', repeat = 4 }")));
    bench.asks(0, "?");
    bench.says(1, "b");
    bench.wait(9);
    let result = bench.run.result(Reduced { value: Default::default(), winner: None });
    let reasons = result.get("leftOut").unwrap().items().iter().map(|entry| entry.get("reason").unwrap().clone());
    assert_eq!(Vec::from_iter(reasons), ["asked-back", "deadline", "deadline"].map(Into::into));
}

#[test]
fn a_stage_that_cannot_succeed_stops_its_branches() {
    let mut bench = Bench::of(&stage("", "{ agent = 'a', repeat = 3 }"));
    bench.reply(1, TaskState::Rejected, Vec::new());
    assert_eq!(bench.tasks[&2].summary().reason, Some(Reason::NotNeeded));
    assert_eq!(bench.finish(), Err(Some(Reason::BranchesFailed)));
}

#[test]
fn the_deadline_reduces_what_has_arrived() {
    let quotes = stage("min_success = 2\nmax_parallel = 2\nreduce.kind = 'min'", "{ agent = 'a', repeat = 5 }");
    for (answers, stages, outcome) in
        [(2, 1, Ok(json!(1))), (1, 1, Err(Some(Reason::Deadline))), (2, 2, Err(Some(Reason::Deadline)))]
    {
        let mut bench = Bench::of(&format!("deadline = '9s'\n{}", quotes.repeat(stages)));
        (1..=answers).for_each(|branch| bench.says(branch, &branch.to_string()));
        assert_eq!(bench.run.wake_at(), Some(Timestamp(9_000)));
        bench.wait(9);
        assert_eq!(bench.finish(), outcome);
    }
}

#[test]
fn questions_come_one_at_a_time_and_answers_go_to_the_asker() {
    let mut bench = Bench::of(&stage("", "{ agent = 'a', repeat = 3 }"));
    assert_eq!(bench.answer(), None);
    bench.asks(2, "Which colour?");
    bench.asks(0, "Which size?");
    bench.says(1, "b");
    assert_eq!(bench.shown(), (TaskState::InputRequired, "Which colour?".into()));
    assert_eq!(bench.answer(), Some(2));
    assert_eq!(bench.shown(), (TaskState::InputRequired, "Which size?".into()));
    assert_eq!(bench.answer(), Some(0));
    assert_eq!(bench.shown().0, TaskState::Working);
    bench.says(2, "c");
    bench.says(0, "a");
    assert_eq!(bench.finish(), Ok(json!(["a", "b", "c"])));
}

#[test]
fn the_clock_stops_only_while_every_live_branch_waits() {
    let mut bench =
        Bench::of(&format!("deadline = '10s'\n{}", stage("", "{ agent = 'a', timeout = '9s' }, { agent = 'b' }")));
    bench.asks(0, "?");
    bench.wait(4);
    assert_eq!(bench.run.wake_at(), Some(Timestamp(10_000)));
    bench.says(1, "b");
    assert_eq!(bench.run.wake_at(), None);
    bench.wait(1000);
    bench.answer();
    assert_eq!(bench.run.wake_at(), Some(Timestamp(1_010_000)));
}

#[test]
fn a_question_is_withdrawn_when_its_branch_goes_on_or_is_not_needed() {
    let mut bench = Bench::of(&stage("reduce.kind = 'first'", "{ agent = 'a', repeat = 2 }"));
    bench.reply(0, TaskState::AuthRequired, vec![Part::text("Sign in")]);
    assert_eq!(bench.shown(), (TaskState::AuthRequired, "Sign in".into()));
    bench.reply(0, TaskState::Working, Vec::new());
    assert_eq!(bench.shown().0, TaskState::Working);
    bench.asks(0, "?");
    bench.says(1, "b");
    assert_eq!(bench.finish(), Ok(json!("b")));
}

#[test]
fn an_answer_that_may_be_for_a_withdrawn_question_goes_to_no_other_branch() {
    let mut bench = Bench::of(&stage("reduce.kind = 'first'", "{ agent = 'a', repeat = 2 }").repeat(2));
    bench.asks(0, "May I round up?");
    bench.says(1, "b");
    bench.asks(2, "Pay now?");
    bench.crash();
    assert_eq!(bench.answer(), None);
    assert_eq!(bench.shown(), (TaskState::InputRequired, "Pay now?".into()));
    bench.crash();
    assert_eq!(bench.answer(), Some(2));
}

#[test]
fn a_branch_that_changes_its_question_keeps_its_place() {
    let mut bench = Bench::of(&stage("", "{ agent = 'a', repeat = 2 }"));
    bench.asks(0, "Which size?");
    bench.asks(1, "Which colour?");
    bench.asks(0, "Which size, in inches?");
    assert_eq!(bench.shown(), (TaskState::InputRequired, "Which size, in inches?".into()));
    assert_eq!((bench.answer(), bench.answer()), (Some(0), Some(1)));
}

#[test]
fn a_stage_holds_no_more_than_its_limit() {
    let half = "x".repeat(33 << 20);
    let mut bench = Bench::of(&stage("", "{ agent = 'a', repeat = 3 }"));
    bench.says(0, &half);
    assert_eq!(bench.live(), [1, 2]);
    bench.says(1, &half);
    assert_eq!(bench.finish(), Err(Some(Reason::TooLarge)));
}

#[test]
fn each_for_each_gets_its_own_items() {
    let branches =
        "{ agent = 'a', for_each = '$.b[*]' }, { agent = 'a', data = 0 }, { agent = 'a', for_each = '$.a[*]' }";
    let bench = Bench::new(&stage("", branches), vec![Part::data(&json!({ "a": [1], "b": [2, 3] }))]);
    assert_eq!(Vec::from_iter(bench.sent.into_values().flatten()), [2, 3, 0, 1].map(|n| Part::data(&n)));
}

#[test]
fn on_ask_fail_drops_the_branch() {
    let mut bench = Bench::of(&stage("on_ask = 'fail'\nmin_success = 1", "{ agent = 'a', repeat = 2 }"));
    bench.asks(0, "?");
    assert_eq!((bench.shown().0, bench.live()), (TaskState::Working, vec![1]));
    bench.says(1, "b");
    assert_eq!(bench.finish(), Ok(json!(["b"])));
}

#[test]
fn values_and_files_reach_later_stages() {
    let file = |name: &str| Part::from(Content::Url(name.into()));
    let flow = [
        stage("name = 'plan'\nreduce.kind = 'first'", "{ agent = 'a' }"),
        stage("", "{ agent = 'b', for_each = '$.jobs[*]', when = 'item != \"skip\"' }"),
        stage(
            "",
            "{ agent = 'c', text = '{{ request }} {{ (stages.plan | fromjson).jobs[0] }} {{ input }}', data = { n = 1 } }",
        ),
    ];
    let mut bench = Bench::new(&flow.concat(), vec![Part::text("go"), file("brief")]);
    bench.says(0, r#"{"jobs": ["x", "skip", {"y": 1}]}"#);
    assert_eq!(bench.sent[&1], [Part::text("x"), file("brief")]);
    assert_eq!(bench.sent[&2], [Part::data(&json!({ "y": 1 })), file("brief")]);
    bench.reply(2, TaskState::Completed, vec![file("chart")]);
    bench.says(1, "X");
    assert_eq!(bench.sent[&3], [Part::text(r#"go x ["X",null]"#), Part::data(&json!({ "n": 1 })), file("chart")]);
}

#[test]
fn for_each_may_be_empty_but_not_too_wide() {
    let over =
        |count: usize| Bench::new(&stage("", "{ agent = 'a', for_each = '$[*]' }"), vec![Part::data(&vec![0; count])]);
    assert_eq!(over(0).finish(), Ok(json!([])));
    assert_eq!(over(256).live().len(), 256);
    assert_eq!(over(257).finish(), Err(Some(Reason::TooLarge)));
}

#[test]
fn agents_whose_text_a_view_withheld_do_not_agree() {
    let notice = crate::views::View::default().message(Message::new(Role::Agent, vec![Part::text("yes")]), false).parts;
    let mut bench = Bench::of(&stage("reduce.kind = 'majority'", "{ agent = 'a' }"));
    bench.reply(0, TaskState::Completed, notice);
    assert_eq!(bench.finish(), Err(Some(Reason::NoAgreement)));
}

/// Plays `events` on whichever branches are live, then lets time run out.
fn play(flow: &str, events: &[(u8, Index)], crashes: bool) -> (Result<serde_json::Value, Option<Reason>>, usize) {
    let mut bench = Bench::of(flow);
    for (event, which) in events {
        let live = bench.live();
        assert!(live.len() <= 3);
        if live.is_empty() {
            break;
        }
        match (event, *which.get(&live)) {
            (0..=3, branch) => bench.says(branch, "1"),
            (4, branch) => bench.says(branch, "2"),
            (5, branch) => bench.reply(branch, TaskState::Failed, Vec::new()),
            (6, branch) => bench.asks(branch, "?"),
            (7, _) => drop(bench.answer()),
            _ => bench.wait(3),
        }
        if crashes {
            bench.crash();
        }
    }
    while bench.run.question().is_some() {
        bench.answer();
    }
    bench.wait(60);
    let started = bench
        .log
        .iter()
        .filter(|(_, change)| matches!(change, Change::Step(step) if step.get().starts_with(r#"{"started""#)));
    assert_eq!(started.count(), bench.tasks.len());
    let tasks = bench.tasks.len();
    (bench.finish(), tasks)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_crash_after_every_event_changes_nothing(
        kinds in prop::collection::vec(select(&["collect", "majority", "first", "sum"][..]), 1..3),
        events in prop::collection::vec((0..9_u8, any::<Index>()), 0..24),
    ) {
        let settings = |kind| format!("max_parallel = 3\nmin_success = 2\nreduce.kind = '{kind}'");
        let stages: String = kinds.iter().map(|kind| stage(&settings(kind), "{ agent = 'a', repeat = 5, timeout = '5s' }")).collect();
        let flow = format!("deadline = '11s'\n{stages}");
        prop_assert_eq!(play(&flow, &events, true), play(&flow, &events, false));
    }
}
