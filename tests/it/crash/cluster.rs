//! The gateways under test, and what is done to them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use a2a_gateway::internals::a2a::TaskState;
use fastrand::Rng;
use serde_json::Value;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, RwLock};
use tokio::time::sleep;

use super::agents::{AGENTS, FLOW, Partners};
use crate::faults::Database;
use crate::support::{Client, Gateway, Setup};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// SIGKILL, and a new process.
    Kill,
    /// SIGTERM, and a new process.
    Stop,
    /// SIGSTOP, and SIGCONT later: on PostgreSQL, mostly after the leases have run out.
    Freeze,
    /// An agent drops its connections and is away for a moment.
    CutAgent,
    CrashDatabase,
}

/// One gateway on SQLite, or three on PostgreSQL.
pub struct Cluster {
    members: Vec<Member>,
    /// Shared while a gateway starts or stops, which it cannot do without its store.
    database: RwLock<Option<Database>>,
}

struct Member {
    /// Locked for as long as a fault lasts.
    gateway: Mutex<Option<Gateway>>,
    /// A client of each agent, at the gateway's last known address.
    clients: RefCell<HashMap<&'static str, Client>>,
}

impl Member {
    async fn start(&self, setup: Setup) -> Option<Gateway> {
        let gateway = setup.spawn().await;
        self.clients.replace(AGENTS.into_iter().chain([FLOW]).map(|agent| (agent, gateway.client(agent))).collect());
        Some(gateway)
    }
}

impl Cluster {
    pub async fn start(setup: Setup, database: Option<Database>) -> Self {
        let mut members = Vec::new();
        for _ in 0..if database.is_some() { 3 } else { 1 } {
            let member = Member { gateway: Mutex::default(), clients: RefCell::default() };
            *member.gateway.lock().await = member.start(setup.clone()).await;
            members.push(member);
        }
        Self { members, database: RwLock::new(database) }
    }

    /// A client of one of the gateways, which may be dead.
    pub fn client(&self, choice: usize, agent: &str) -> Client {
        self.members[choice % self.members.len()].clients.borrow()[agent].clone()
    }

    pub async fn strike(&self, fault: Fault, mut rng: Rng, partners: &Partners) {
        let member = &self.members[rng.usize(..self.members.len())];
        let moment = Duration::from_millis(rng.u64(..1000));
        match fault {
            Fault::Kill | Fault::Stop => {
                let mut slot = member.gateway.lock().await;
                let _store = self.database.read().await;
                let gateway = slot.take().unwrap();
                *slot =
                    member.start(if fault == Fault::Kill { gateway.kill().await } else { gateway.stop().await }).await;
                // Time to take on work, so that the next fault has something to hit.
                sleep(Duration::from_millis(200) + moment / 2).await;
            }
            Fault::Freeze => {
                let mut slot = member.gateway.lock().await;
                let process = slot.as_mut().unwrap().process();
                let outlasts_leases = self.members.len() > 1 && rng.u8(..4) > 0;
                process.signal("STOP");
                sleep(moment + Duration::from_secs(if outlasts_leases { 13 } else { 0 })).await;
                process.signal("CONT");
            }
            Fault::CutAgent => {
                let agent = &partners.agents[rng.usize(..partners.agents.len())];
                agent.stop().await.unwrap();
                sleep(moment / 4).await;
                agent.restart().await.unwrap();
            }
            Fault::CrashDatabase => {
                let mut database = self.database.write().await;
                let database = database.as_mut().unwrap();
                database.crash();
                sleep(moment).await;
                database.resume().await;
            }
        }
    }

    /// Restarts the SQLite gateway on an empty file.
    pub async fn lose_the_store(&self) {
        let mut slot = self.members[0].gateway.lock().await;
        let setup = slot.take().unwrap().stop().await;
        *slot = self.members[0].start(setup.toml("store.url = 'sqlite://empty.db'")).await;
    }

    async fn any(&self) -> MappedMutexGuard<'_, Gateway> {
        MutexGuard::map(self.members[0].gateway.lock().await, |slot| slot.as_mut().unwrap())
    }

    async fn tasks(&self, filter: &str) -> Vec<Value> {
        let (gateway, mut tasks, mut cursor) = (self.any().await, Vec::new(), String::new());
        loop {
            let mut page = gateway
                .admin_until(&format!("/admin/tasks?limit=200{filter}{cursor}"), |page| page["tasks"].is_array())
                .await;
            tasks.append(page["tasks"].as_array_mut().unwrap());
            let Some(next) = page["next"].as_str() else { return tasks };
            cursor = format!("&cursor={next}");
        }
    }

    pub async fn live_tasks(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for state in TaskState::ALL.into_iter().filter(|state| !state.is_terminal()) {
            ids.extend(self.tasks(&format!("&state={state}")).await.iter().map(|task| task["id"].to_string()));
        }
        ids
    }

    /// How each stored task ended.
    pub async fn outcomes(&self) -> Vec<String> {
        let outcome = |task: &Value| task["reason"].as_str().or(task["state"].as_str()).unwrap().to_owned();
        self.tasks("").await.iter().map(outcome).collect()
    }

    pub async fn timeline(&self, id: &str) -> Value {
        self.any().await.admin(http::Method::GET, &format!("/admin/tasks/{id}")).await.json
    }
}
