//! The plan of a run: rounds of callers, each disturbed by a restart, a reload or an outage.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::agents::{Manner, PROFILES};
use super::network::{Outage, WEBHOOK_HOST};
use super::process::Process;
use super::settings::{FLOWS, Settings};
use super::{World, callers, pause};
use crate::store::simulated::{Faults, Link};
use crate::units::Timestamp;

const ROUNDS: usize = 8;
const JOBS_PER_ROUND: usize = 24;
/// The jobs of a round begin within this many milliseconds.
const ROUND_MILLIS: u64 = 1500;
/// How long the tasks get to end, once nothing is disturbed any more.
const CALM_SECONDS: u64 = 600;

#[derive(Clone, Copy)]
enum Disturbance {
    Stop,
    Crash,
    Reload,
    AgentOutage,
    WebhookOutage,
    StoreOutage,
}

/// A replica, which one disturbance at a time stops, starts or reloads.
struct Replica {
    number: usize,
    process: Arc<Process>,
    /// Its config file.
    settings: Settings,
}

struct Operator {
    world: Arc<World>,
    replicas: Vec<Arc<Mutex<Replica>>>,
    /// The newest config, which may not have reached every replica.
    settings: Arc<parking_lot::Mutex<Settings>>,
    disturbances: JoinSet<()>,
    rng: Rng,
}

/// Plays a whole run, up to the last stop.
pub async fn play(world: &Arc<World>, mut rng: Rng) {
    let (settings, mut replicas) = (Settings::first(&mut rng), Vec::new());
    let count = if world.history.lock().shared { rng.usize(2..=3) } else { 1 };
    for number in 0..count {
        let process = Process::start(world, number, &settings).await;
        replicas.push(Arc::new(Mutex::new(Replica { number, process, settings: settings.clone() })));
    }
    // Each run leaves some faults out, so that the others can be told from them.
    let mut chance = |chance: f64| if rng.u8(..3) == 0 { chance } else { 0.0 };
    let faults = Faults {
        slow_call: chance(0.02),
        failed_call: chance(0.01),
        lost_answer: chance(0.02),
        lost_hint: chance(0.5),
        mishandled_command: chance(0.5),
    };
    world.database.set_faults(faults);
    world.history.lock().store_faults = faults;
    use Disturbance::*;
    let mut kinds = vec![Stop, Crash, Reload, Reload, AgentOutage, AgentOutage, WebhookOutage, StoreOutage];
    rng.shuffle(&mut kinds);
    kinds.truncate(rng.usize(1..=kinds.len()));

    let settings = Arc::new(settings.into());
    let mut operator = Operator { world: world.clone(), replicas, settings, disturbances: JoinSet::new(), rng };
    let mut jobs = JoinSet::new();
    for _ in 0..ROUNDS {
        operator.play_round(&kinds, &mut jobs).await;
    }
    operator.finish(jobs).await;
}

impl Operator {
    /// A round's jobs go to one agent and two other targets, so that what disturbs that agent meets many tasks.
    async fn play_round(&mut self, kinds: &[Disturbance], jobs: &mut JoinSet<()>) {
        let agent = self.pick_agent();
        let targets = [agent, self.pick_agent(), PROFILES.len() + self.rng.usize(..FLOWS.len())];
        for _ in 0..JOBS_PER_ROUND {
            let (target, delay) = (targets[self.rng.usize(..5) / 2], self.rng.u64(..ROUND_MILLIS));
            let (world, settings, rng) = (self.world.clone(), self.settings.clone(), self.rng.fork());
            jobs.spawn(async move {
                pause(delay).await;
                let name = match settings.lock().agents.get(target) {
                    Some(agent) => agent.name.clone(),
                    None => Some(FLOWS[target - PROFILES.len()].name.into()),
                };
                if let Some(name) = name {
                    callers::run(&world, name, rng).await;
                }
            });
        }
        for _ in 0..self.rng.usize(1..=2) {
            pause(self.rng.u64(..ROUND_MILLIS)).await;
            let kind = kinds[self.rng.usize(..kinds.len())];
            self.disturb(kind, agent);
        }
        pause(self.rng.u64(..8000)).await;
    }

    fn pick_agent(&mut self) -> usize {
        loop {
            // The guest comes up more often, since most kinds of reload need it. Floods cost the most time.
            let place = self.rng.usize(..PROFILES.len() + 2).min(PROFILES.len() - 1);
            if PROFILES[place].manner != Manner::Floods || self.rng.u8(..8) == 0 {
                return place;
            }
        }
    }

    /// How long something stays down: mostly a moment, and sometimes longer than a lease or a timeout.
    fn downtime(&mut self) -> u64 {
        let longest = [300, 5000, 5000, 20_000, 70_000][self.rng.usize(..5)];
        self.rng.u64(1..longest)
    }

    fn disturb(&mut self, kind: Disturbance, agent: usize) {
        let (world, downtime) = (self.world.clone(), self.downtime());
        let replica = self.replicas[self.rng.usize(..self.replicas.len())].clone();
        match kind {
            Disturbance::Stop | Disturbance::Crash => {
                let Ok(mut replica) = replica.try_lock_owned() else { return };
                self.disturbances.spawn(async move {
                    match kind {
                        Disturbance::Stop => replica.process.stop(&world).await,
                        _ => replica.process.clone().crash(&world),
                    }
                    pause(downtime).await;
                    replica.process = Process::start(&world, replica.number, &replica.settings).await;
                });
            }
            Disturbance::Reload => self.roll_out(agent),
            Disturbance::AgentOutage | Disturbance::WebhookOutage => {
                let host = match kind {
                    Disturbance::AgentOutage => self.settings.lock().agents[agent].host(),
                    _ => WEBHOOK_HOST.into(),
                };
                let outages = [
                    Outage::Refused,
                    Outage::Status(502),
                    Outage::Status(404),
                    Outage::LostReplies,
                    Outage::CutStreams,
                ];
                let outage = outages[self.rng.usize(..outages.len())];
                let (now, mut hosts) = (Timestamp::now(), world.hosts.lock());
                if hosts.outage(&host).is_none() {
                    let until = now + Duration::from_millis(downtime);
                    hosts.take_down(&host, outage, until);
                    world.history.lock().outages.push((host, outage, now..=until));
                }
            }
            Disturbance::StoreOutage => {
                let link = if self.rng.bool() { Link::Refused } else { Link::Silent };
                let mut processes: Vec<_> = world.serving.lock().iter().map(|process| process.number).collect();
                self.rng.shuffle(&mut processes);
                // Mostly one replica is cut off, and still reaches agents and webhooks.
                processes.truncate(if self.rng.u8(..3) == 0 { usize::MAX } else { 1 });
                for process in processes {
                    self.disturbances.spawn(cut_off(world.clone(), process, link, downtime));
                }
            }
        }
    }

    /// Changes the config, and brings it to each replica in its own time.
    fn roll_out(&mut self, agent: usize) {
        self.settings.lock().change(agent, &mut self.rng);
        let first = self.rng.usize(..self.replicas.len());
        for (number, replica) in self.replicas.iter().enumerate() {
            let delay = if number == first { 0 } else { self.rng.u64(..30_000) };
            let (world, replica, settings) = (self.world.clone(), replica.clone(), self.settings.clone());
            self.disturbances.spawn(async move {
                pause(delay).await;
                let mut replica = replica.lock().await;
                replica.settings = settings.lock().clone();
                replica.process.reload(&world, &replica.settings).await;
            });
        }
    }

    /// Lets everything end in peace, notes what is left over, and stops the replicas.
    async fn finish(mut self, mut jobs: JoinSet<()>) {
        let world = &self.world;
        while self.disturbances.join_next().await.is_some() {}
        world.database.set_faults(Faults::default());
        for _ in 0..CALM_SECONDS {
            while jobs.try_join_next().is_some() {}
            if jobs.is_empty() && world.database.open_tasks() == 0 {
                break;
            }
            pause(1000).await;
        }
        jobs.shutdown().await;
        // Readers of the store notice within a second or two that nobody needs them.
        pause(3000).await;
        for replica in std::mem::take(&mut self.replicas) {
            let process = replica.lock().await.process.clone();
            world.history.lock().resident_tasks += process.runtime.resident_tasks();
            process.stop(world).await;
        }
        pause(60_000).await;
        world.history.lock().leftover_tokio_tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    }
}

/// Keeps a process from the store for `millis`, unless that is so already.
async fn cut_off(world: Arc<World>, process: usize, link: Link, millis: u64) {
    let now = Timestamp::now();
    {
        let record = &mut world.history.lock().processes[process];
        if record.has_ended() || record.store_outages.last().is_some_and(|last| last.contains(&now)) {
            return;
        }
        record.store_outages.push(now..=now + Duration::from_millis(millis));
    }
    world.database.set_link(process, link);
    pause(millis).await;
    if !world.history.lock().processes[process].has_ended() {
        world.database.set_link(process, Link::Up);
    }
}
