//! Lists, counts, the feed of transitions, and totals over time.

use std::cmp::Reverse;
use std::time::Duration;

use a2a_gateway::internals::a2a::{StatusUpdate, TaskState, TaskStatus, Text};
use a2a_gateway::internals::store::{ActivityQuery, Dimension, Filter, Store};
use a2a_gateway::internals::tasks::{Change, Kind, Reason, Summary, Usage};
use a2a_gateway::internals::units::{Amount, Timestamp};
use fastrand::Rng;
use futures_util::future::join_all;

use super::{Script, open};
use crate::support::Setup;

fn random_task(rng: &mut Rng, earlier: &[Script]) -> Script {
    let message_id = format!("message-{}", rng.u8(..40));
    let other = rng.choice(earlier).filter(|_| rng.bool());
    if let Some(parent) = other.filter(|_| rng.bool()) {
        return Script::branch_of(parent, &message_id);
    }
    // Few distinct times, so that pages end among ties.
    Script::with(Timestamp(rng.i64(0..20)), &message_id, |header| {
        header.owner.caller = rng.choice(["acme", "globex"]).unwrap().into();
        header.owner.principal = format!("{}{}", header.owner.caller, rng.choice(["", ":ann", ":\0"]).unwrap()).into();
        header.agent = rng.choice(["a", "b", "c"]).unwrap().into();
        match other {
            Some(other) => header.context_id = other.summary().context_id,
            None if rng.bool() => header.context_id = format!("chosen-{}", rng.u8(..5)).into(),
            None => {}
        }
    })
}

fn random_step(rng: &mut Rng, task: Script) -> Script {
    let later = task.now + Duration::from_millis(rng.u64(..10));
    let task = task.at(later).delivered(&format!("remote-{}", rng.u8(..100)));
    if task.summary().state.is_terminal() {
        return task;
    }
    let state = rng.choice(TaskState::ALL).unwrap();
    let update = StatusUpdate { status: TaskStatus::new(state, None), ..Default::default() };
    task.then(Change::Status { update, reason: (state == TaskState::Failed).then_some(Reason::Deadline) })
}

/// Takes a few fields from a task, so that most filters match something.
fn random_filter(rng: &mut Rng, like: &Summary) -> Filter {
    let mut seldom = || rng.u8(..6) == 0;
    Filter {
        principal: seldom().then(|| like.owner.principal.clone()),
        caller: seldom().then(|| like.owner.caller.clone()),
        agent: seldom().then(|| like.agent.clone()),
        context_id: seldom().then(|| like.context_id.clone()),
        state: seldom().then_some(like.state),
        reason: like.reason.filter(|_| seldom()),
        parent: like.lineage.as_ref().map(|lineage| lineage.parent).filter(|_| seldom()),
        remote_task_id: seldom().then(|| like.remote.task_id.clone()),
        message_id: seldom().then(|| like.message_id.clone()),
        since: seldom().then_some(like.status_at),
        until: seldom().then_some(like.status_at),
        live: seldom(),
        idle_since: seldom().then_some(like.progress_at),
    }
}

fn matches(filter: &Filter, task: &Summary) -> bool {
    let is = |wanted: &Option<Text>, actual: &Text| wanted.as_ref().is_none_or(|wanted| wanted == actual);
    is(&filter.principal, &task.owner.principal)
        && is(&filter.caller, &task.owner.caller)
        && is(&filter.agent, &task.agent)
        && is(&filter.context_id, &task.context_id)
        && is(&filter.remote_task_id, &task.remote.task_id)
        && is(&filter.message_id, &task.message_id)
        && filter.state.is_none_or(|state| state == task.state)
        && filter.reason.is_none_or(|reason| Some(reason) == task.reason)
        && filter.parent.is_none_or(|parent| task.lineage.as_ref().is_some_and(|it| it.parent == parent))
        && filter.since.is_none_or(|since| task.status_at >= since)
        && filter.until.is_none_or(|until| task.status_at < until)
        && filter.idle_since.is_none_or(|since| task.progress_at <= since)
        && !((filter.live || filter.idle_since.is_some()) && task.state.is_terminal())
}

async fn all_pages(store: &Store, filter: &Filter, limit: usize) -> Vec<Summary> {
    let mut tasks: Vec<Summary> = Vec::new();
    loop {
        let page = store.list(filter, tasks.last().map(|last| (last.status_at, last.id)), limit).await.unwrap();
        let full = page.len() == limit;
        tasks.extend(page);
        if !full {
            return tasks;
        }
    }
}

#[tokio::test]
async fn lists_and_counts_agree_with_a_plain_scan_as_tasks_move_on() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let mut rng = Rng::with_seed(7);
    let mut tasks = Vec::new();
    for _ in 0..3 {
        let mut round: Vec<_> = tasks.into_iter().map(|task| random_step(&mut rng, task)).collect();
        for _ in 0..70 {
            round.push(random_task(&mut rng, &round).delivered(&format!("remote-{}", rng.u8(..100))));
        }
        tasks = join_all(round.into_iter().map(|task| task.commit(&store))).await;

        let mut all: Vec<_> = tasks.iter().map(Script::summary).collect();
        all.sort_by_key(|task| Reverse((task.status_at, task.id)));
        for _ in 0..50 {
            let like = rng.choice(&all).unwrap();
            let filter = random_filter(&mut rng, like);
            let expected: Vec<_> = all.iter().filter(|task| matches(&filter, task)).cloned().collect();
            assert_eq!(all_pages(&store, &filter, rng.usize(2..40)).await, expected, "{filter:?}");
            assert_eq!(store.count(&filter).await, Ok(expected.len() as u64), "{filter:?}");
        }
        let counts = TaskState::ALL.map(|state| (state, all.iter().filter(|task| task.state == state).count() as u64));
        assert_eq!(store.count_by_state().await.unwrap(), counts);
    }
}

#[tokio::test]
async fn counts_by_time_are_exact_as_tasks_move_on_and_expire() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let mut rng = Rng::with_seed(7);
    // On and beside the edges of seconds, minutes and hours.
    let mut moment = || Timestamp(rng.i64(1..4) * 3_600_000 + rng.i64(-3..4) * 10_000 + rng.i64(-1..2));
    let mut tasks = join_all((0..200).map(|_| Script::with(moment(), "x", |_| {}).commit(&store))).await;
    for round in 0..6 {
        match round {
            // The totals catch up, which must change no count.
            1 | 3 | 5 => drop(store.last_transition().await.unwrap()),
            2 => {
                let states = [TaskState::Submitted, TaskState::Working, TaskState::Completed].into_iter().cycle();
                let moved = tasks.into_iter().zip(states).map(|(task, state)| task.at(moment()).state(state));
                tasks = join_all(moved.map(|task| task.commit(&store))).await;
            }
            4 => {
                let cutoff = Timestamp(2 * 3_600_000);
                tasks.retain(|task| task.summary().open || task.summary().status_at >= cutoff);
                assert_eq!(store.expire(cutoff).await, Ok(200 - tasks.len()));
            }
            _ => {}
        }
        let all: Vec<_> = tasks.iter().map(Script::summary).collect();
        let far = [i64::MIN, 0, i64::MAX].map(|time| Some(Timestamp(time)));
        let sinces: Vec<_> = (0..20).map(|_| Some(moment())).chain(far).chain([None]).collect();
        for since in sinces {
            for (until, live) in [(None, false), (Some(moment()), false), (None, true)] {
                let filter = Filter { since, until, live, ..Filter::default() };
                let expected = all.iter().filter(|task| matches(&filter, task)).count() as u64;
                assert_eq!(store.count(&filter).await, Ok(expected), "round {round}: {filter:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_remote_id_that_comes_late_is_found() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let filter = Filter { remote_task_id: Some("theirs".into()), ..Filter::default() };
    let task = Script::new("hello").commit(&store).await;
    assert_eq!(store.list(&filter, None, 10).await, Ok(Vec::new()));
    let task = task.delivered("theirs").commit(&store).await;
    assert_eq!(store.list(&filter, None, 10).await, Ok(vec![task.summary()]));
}

#[tokio::test]
async fn the_feed_has_each_change_of_state_and_resumes_after_a_restart() {
    use TaskState::*;
    let setup = Setup::new();
    let store = open(&setup).await;
    let before = Script::new("before").finished().commit(&store).await;
    let start = store.last_transition().await.unwrap();
    let mut task = Script::new("hello").commit(&store).await;
    for state in [Working, Working, InputRequired, Completed] {
        task = task.state(state).commit(&store).await;
    }
    store.close().await;

    let store = open(&setup).await;
    let mut feed = store.transitions(start, 2).await.unwrap();
    feed.extend(store.transitions(feed[1].cursor, 10).await.unwrap());
    assert_eq!(feed.iter().map(|it| it.state).collect::<Vec<_>>(), [Submitted, Working, InputRequired, Completed]);
    assert!(feed.iter().all(|it| it.task == task.summary()));
    assert_eq!(store.last_transition().await, Ok(feed[3].cursor));

    store.erase(task.id()).await.unwrap();
    store.erase(before.id()).await.unwrap();
    let next = Script::new("next").commit(&store).await;
    let resumed = store.transitions(feed[3].cursor, 10).await.unwrap();
    assert_eq!(resumed.iter().map(|it| it.task.id).collect::<Vec<_>>(), [next.id()], "cursors are not used twice");
}

#[tokio::test]
async fn the_feed_keeps_its_order_over_many_commits() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let mut ids = Vec::new();
    for _ in 0..600 {
        ids.push(Script::new("x").commit(&store).await.id());
    }
    let (mut feed, mut after) = (Vec::new(), 0);
    while let page @ [.., last] = &store.transitions(after, 100).await.unwrap()[..] {
        feed.extend(page.iter().map(|it| it.task.id));
        after = last.cursor;
    }
    assert_eq!(feed, ids);
}

#[tokio::test]
async fn finished_tasks_are_totalled_once_by_agent_caller_and_time() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let minute = Duration::from_secs(60);
    let start = Timestamp(Timestamp::now().0 / 60_000 * 60_000) - 10 * minute;
    let usage = Usage { cost: Amount(3), bytes_before: 10, bytes_after: 4 };
    let end = async |agent: &str, kind, took, state| {
        let task = Script::with(start, "x", |header| (header.agent, header.kind) = (agent.into(), kind));
        let task = task.commit(&store).await.at(start + took).then(Change::Usage(usage)).state(state);
        task.commit(&store).await
    };
    let quick = (1..=99).map(|step| end("a", Kind::Remote, Duration::from_millis(step * 10), TaskState::Completed));
    join_all(quick).await;
    let slow = end("a", Kind::Remote, 2 * minute, TaskState::Failed).await;
    store.count_by_state().await.unwrap();
    slow.then(Change::Note("afterwards".into())).commit(&store).await;
    end("vote", Kind::Flow, minute, TaskState::Canceled).await;
    Script::new("live").commit(&store).await;
    store.expire(Timestamp::now()).await.unwrap();

    let query = |by, step| ActivityQuery { since: start, by, step, ..ActivityQuery::default() };
    let [a, vote] = &store.activity(&query(Some(Dimension::Agent), None)).await.unwrap()[..] else { panic!() };
    assert_eq!((a.completed, a.failed, a.cost, a.bytes_before, a.bytes_after), (99, 1, Amount(300), 1000, 400));
    assert_eq!((vote.name.as_str(), vote.canceled, vote.cost), ("vote", 1, Amount(3)));
    assert!((450..=550).contains(&a.latency(0.5).unwrap().as_millis()));
    assert!((109..=131).contains(&a.latency(1.0).unwrap().as_secs()));

    let [acme] = &store.activity(&query(Some(Dimension::Caller), None)).await.unwrap()[..] else { panic!() };
    assert_eq!((acme.total(), acme.cost), (101, Amount(300)), "a flow's cost is that of its branches");
    let steps = store.activity(&query(None, Some(minute))).await.unwrap();
    let steps: Vec<_> = steps.iter().map(|step| (step.start, step.total())).collect();
    assert_eq!(steps, [(start, 99), (start + minute, 1), (start + 2 * minute, 1)]);
    let days = store.activity(&query(None, Some(1440 * minute))).await.unwrap();
    assert_eq!(days.iter().map(|day| day.total()).sum::<u64>(), 101);
}
