//! Real gateways under mixed load, while they are killed, frozen and restarted, their agents'
//! connections are cut, and their database crashes. A checker then compares what callers were told
//! with what the agents saw.
//!
//! `CRASH_TASKS`, `CRASH_KILLS` and `CRASH_SEED` set the run. The seed fixes the work and the order
//! of faults; timing still varies.

mod agents;
mod callers;
mod checker;
mod cluster;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use a2a_gateway::internals::a2a::TaskState;
use fastrand::Rng;
use futures_util::{StreamExt, stream};

use self::agents::{FLOW, Partners, UNLISTED};
use self::callers::{Caller, Job, Style, Told};
use self::checker::{History, Rule, check};
use self::cluster::{Cluster, Fault};
use crate::faults::Database;
use crate::support::Setup;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

struct Run {
    partners: Partners,
    cluster: Cluster,
    jobs: Vec<Job>,
}

impl Run {
    /// Does the work, with the faults spread evenly over it.
    async fn start(database: Option<Database>, seed: u64, tasks: u64, faults: &[Fault]) -> Self {
        let partners = Partners::start().await;
        let setup = database.as_ref().map_or_else(|| Setup::new().sqlite(), Database::setup);
        let cluster = Cluster::start(partners.configure(setup), database).await;
        let (begun, struck) = (Cell::new(0), Cell::new(0));
        let due = |begun: u64| (begun * (faults.len() as u64 + 1) / tasks).min(faults.len() as u64);

        let work = stream::iter(0..tasks).map(async |number| {
            // Work waits for the faults, so that none of them strikes an idle cluster.
            while struck.get() + 1 < due(number) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            begun.set(begun.get() + 1);
            Caller::new(&cluster, &partners, seed, number).work().await
        });
        let work = work.buffer_unordered((tasks as usize / 6).clamp(1, 256)).collect();

        let rng = RefCell::new(Rng::with_seed(seed));
        let strike = stream::iter(faults.iter().zip(1..)).for_each_concurrent(3, async |(fault, number)| {
            let rng = rng.borrow_mut().fork();
            while due(begun.get()) < number {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            cluster.strike(*fault, rng, &partners).await;
            struck.set(struck.get() + 1);
        });
        let (jobs, ()) = tokio::join!(work, strike);
        Self { partners, cluster, jobs }
    }

    /// Waits for the cluster to come to rest, and reads every task once more.
    async fn history(&self) -> History {
        let deadline = Instant::now() + callers::TIMEOUT;
        let at_rest = async || {
            let owed = |job: &Job| job.style == Style::Webhook && self.partners.pushed(&job.name).is_none();
            self.cluster.live_tasks().await.is_empty() && !self.jobs.iter().any(owed)
        };
        while !at_rest().await && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let read = |job: &Job| Caller::resume(&self.cluster, &self.partners, job.clone()).read_again();
        let jobs = stream::iter(&self.jobs).map(read).buffered(32).collect().await;
        History { jobs, seen: self.partners.seen(), live: self.cluster.live_tasks().await }
    }
}

/// So many kills, shuffled among the other faults.
fn faults(seed: u64, kills: u64) -> Vec<Fault> {
    let share = |fault, one_in: u64| std::iter::repeat_n(fault, kills.div_ceil(one_in) as usize);
    let mut faults: Vec<_> = share(Fault::Kill, 1)
        .chain(share(Fault::Stop, 10))
        .chain(share(Fault::Freeze, 10))
        .chain(share(Fault::CutAgent, 5))
        .chain(share(Fault::CrashDatabase, 20))
        .collect();
    Rng::with_seed(seed).shuffle(&mut faults);
    faults
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_whatever_dies() {
    let database = match std::env::var("TEST_STORE").as_deref() {
        Ok("postgres") => Database::start(&[]).await,
        _ => None,
    };
    let (seed, began) = (setting("CRASH_SEED", 1), Instant::now());
    let mut faults = faults(seed, setting("CRASH_KILLS", 3));
    faults.retain(|fault| *fault != Fault::CrashDatabase || database.is_some());
    let run = Run::start(database, seed, setting("CRASH_TASKS", 240), &faults).await;
    let history = run.history().await;

    println!("seed {seed}, {} s", began.elapsed().as_secs());
    println!("faults: {:?}", tally(faults.iter().map(|fault| format!("{fault:?}"))));
    println!("callers' tasks: {:?}", tally(history.jobs.iter().map(Job::outcome)));
    println!("stored tasks, branches included: {:?}", tally(run.cluster.outcomes().await));
    let violations = check(&history);
    for (rule, evidence) in violations.iter().take(20) {
        println!("{rule:?}: {evidence}");
    }
    if let Some(job) =
        history.jobs.iter().find(|job| violations.iter().any(|(_, it)| it.starts_with(&format!("{} ", job.name))))
    {
        println!("the first one's timeline: {:#}", run.cluster.timeline(&job.id).await);
    }
    assert_eq!(violations.len(), 0, "{:?}", tally(violations.iter().map(|(rule, _)| format!("{rule:?}"))));
    assert!(history.jobs.iter().any(|job| job.outcome() == "completed"));
}

fn tally(items: impl IntoIterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_each_broken_invariant() {
    let run = Run::start(None, 1, 28, &[]).await;
    let honest = run.history().await;
    assert_eq!(check(&honest), []);

    let broken_by = |tamper: fn(&mut History, usize)| {
        let mut history = honest.clone();
        let plain = history.jobs.iter().position(|job| job.agent == "streamer" && job.outcome() == "completed");
        tamper(&mut history, plain.unwrap());
        check(&history).into_iter().map(|(rule, _)| rule).collect::<Vec<_>>()
    };
    assert_eq!(broken_by(|it, job| it.jobs[job].told[0].state = TaskState::Failed)[0], Rule::NothingTakenBack);
    assert_eq!(broken_by(|it, job| it.jobs[job].told[0].output = "other".into()), [Rule::NothingTakenBack]);
    assert_eq!(
        broken_by(|it, job| it.jobs[job].told.last_mut().unwrap().output.push('!')).last(),
        Some(&Rule::TrueOutput)
    );
    assert_eq!(broken_by(|it, job| *it.seen.sends.get_mut(&it.jobs[job].key()).unwrap() += 1), [Rule::NeverTwice]);
    assert_eq!(broken_by(|it, job| it.live.push(it.jobs[job].id.to_string())), [Rule::AllEnd]);
    assert!(broken_by(|it, _| it.seen.pushed.clear()).contains(&Rule::WebhooksTold));

    // A task fails, and its message has or has not started work.
    let failing = |agent: &str, style: Style, reason: &str, branches: &[&str], arrived: bool| {
        let mut history = honest.clone();
        let job = history.jobs.iter_mut().find(|job| job.agent == agent && job.style == style).unwrap();
        let branches = agents::BRANCHES.iter().zip(branches).map(|(agent, it)| (agent.to_string(), it.to_string()));
        let (reason, output, values) = (reason.into(), String::new(), Vec::new());
        let failed = Told { state: TaskState::Failed, reason, output, values, branches: branches.collect() };
        job.told.retain(|told| told.state == TaskState::InputRequired);
        job.told.iter_mut().for_each(|told| told.output.clear());
        job.told.push(failed);
        history.seen.outputs.retain(|(_, text), _| arrived || *text != job.name);
        check(&history).into_iter().map(|(rule, _)| rule).collect::<Vec<_>>()
    };
    let (unknown, needless) = ("outcome-unknown", [Rule::NoNeedlessFailure]);
    assert_eq!(failing("streamer", Style::Poll, unknown, &[], false), []);
    assert_eq!(failing("streamer", Style::Poll, unknown, &[], true), [Rule::ListedTasksFound]);
    assert_eq!(failing(UNLISTED, Style::Poll, unknown, &[], true), []);
    assert_eq!(failing(UNLISTED, Style::Ask, unknown, &[], true), needless);
    let flow = |branches: [&str; 2], arrived| failing(FLOW, Style::Flow, "branches-failed", &branches, arrived);
    assert_eq!(flow([unknown, "completed"], false), []);
    assert_eq!(flow([unknown, "completed"], true), [Rule::ListedTasksFound]);
    assert_eq!(flow(["completed", "not-needed"], true), needless);
    assert_eq!(flow([unknown, "task-lost"], false), needless);

    // And for real: a store that forgets what it has acknowledged.
    run.cluster.lose_the_store().await;
    let violations = check(&run.history().await);
    assert_eq!(violations.iter().filter(|(rule, _)| *rule == Rule::NothingLost).count(), run.jobs.len());
}
