//! Does the I/O for drivers, and answers callers from what those commit.
//!
//! Each open task has one [`Driver`](crate::driver::Driver), which a `runner` runs. Everyone else reads the committed
//! log through a `Reader`, and asks for changes with a [`Command`](crate::tasks::Command).

mod admission;
mod answer;
mod builtin;
mod call;
mod cancel;
mod commands;
mod erase;
mod headers;
mod intake;
mod limiter;
mod live_log;
mod mailbox;
mod query;
mod reader;
mod recovery;
mod runner;
mod targets;
mod upkeep;
mod validity;
mod viewer;
mod webhooks;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use indexmap::IndexMap;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;

pub use self::call::{Call, Frame, Reply};
use self::limiter::AgentLimiter;
use self::mailbox::DrivenTask;
pub use self::query::{page_token, read_page_token};
use self::reader::FollowedTask;
use crate::a2a::{Error, ErrorKind, Request, Response, Text, extensions};
use crate::access::Access;
use crate::config::{self, Config};
use crate::directory::Directory;
use crate::keys::GatewayKey;
use crate::store::{Store, StoreError};
use crate::tasks::{Digest, TaskHeader, TaskId, TaskRecord};
use crate::units::Amount;
use crate::verifier::Verifier;
use crate::{push, upstream};

/// The memory for finished tasks that callers are reading.
const FINISHED_CACHE_BYTES: u64 = 32 << 20;
/// How many contexts have their name at the agent kept in memory.
const CONTEXT_CACHE_ITEMS: usize = 16 * 1024;

/// The running gateway, without its listeners. Cheap to clone.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

/// What the runtime stands on.
pub struct Services {
    pub store: Store,
    pub key: GatewayKey,
    pub directory: Directory,
    pub access: Access,
    pub verifier: Verifier,
}

struct Inner {
    services: Services,
    settings: ArcSwap<Settings>,
    /// The tasks that this replica drives.
    driven: Mutex<HashMap<TaskId, DrivenTask>>,
    followed: Mutex<HashMap<TaskId, FollowedTask>>,
    /// Locks, picked by id, under which a stored task gets its one driver.
    adopting: [tokio::sync::Mutex<()>; 64],
    finished: Cache<TaskId, Arc<TaskRecord>, query::BySize>,
    /// Counts changes to finished tasks, so that a read which raced one is not cached.
    finished_changes: AtomicU64,
    contexts: Cache<Digest, Text>,
    stopping: AtomicBool,
    /// No task is driven any more.
    idle: Notify,
    orphans: Notify,
    inbox: Notify,
    /// Recovery and expiry, which end when a stop begins.
    upkeep: Mutex<JoinSet<()>>,
    /// The loops that hear other replicas, which go on for as long as a stop holds tasks.
    listening: Mutex<JoinSet<()>>,
}

/// A config, and what is built from it. It is swapped whole on a reload.
struct Settings {
    config: Arc<Config>,
    limiters: IndexMap<Text, Arc<AgentLimiter>, foldhash::fast::RandomState>,
    admitting: Arc<Semaphore>,
    sender: push::Sender,
}

impl Settings {
    fn new(config: Arc<Config>, old: Option<&Self>) -> Self {
        let limiter = |name: &Text, agent: &Arc<config::Agent>| match old.and_then(|old| old.limiters.get(name)) {
            Some(limiter) => {
                limiter.reload(agent.clone());
                limiter.clone()
            }
            None => AgentLimiter::new(name.clone(), agent.clone()),
        };
        Self {
            limiters: config.agents.iter().map(|(name, agent)| (name.clone(), limiter(name, agent))).collect(),
            admitting: Arc::new(Semaphore::new(config.limits.admitting.min(Semaphore::MAX_PERMITS))),
            sender: push::Sender::new(&config),
            config,
        }
    }
}

impl Runtime {
    /// Starts the runtime, which at once begins to take up the tasks that the store holds open.
    pub async fn start(config: Arc<Config>, services: Services) -> Self {
        let unrecovered = recovery::count_unrecovered(&services.store).await;
        let runtime = Self(Arc::new(Inner {
            services,
            settings: ArcSwap::from_pointee(Settings::new(config, None)),
            driven: Mutex::default(),
            followed: Mutex::default(),
            adopting: std::array::from_fn(|_| tokio::sync::Mutex::default()),
            finished: Cache::with_weighter(4096, FINISHED_CACHE_BYTES, query::BySize),
            finished_changes: AtomicU64::default(),
            contexts: Cache::new(CONTEXT_CACHE_ITEMS),
            stopping: AtomicBool::default(),
            idle: Notify::new(),
            orphans: Notify::new(),
            inbox: Notify::new(),
            upkeep: Mutex::default(),
            listening: Mutex::default(),
        }));
        runtime.set_unrecovered(unrecovered);
        runtime.0.upkeep.lock().spawn(runtime.clone().recover(unrecovered));
        runtime.0.upkeep.lock().spawn(runtime.clone().expire());
        runtime.0.listening.lock().spawn(runtime.clone().listen());
        runtime.0.listening.lock().spawn(runtime.clone().read_inbox());
        runtime
    }

    /// Applies a new config to tasks from now on. Running tasks keep their timeouts and views.
    pub fn reload(&self, config: Arc<Config>) {
        let settings = Settings::new(config, Some(&self.0.settings.load()));
        self.0.settings.store(Arc::new(settings));
        // The tasks that were left to other replicas may be ours now.
        self.0.orphans.notify_one();
    }

    /// Lets go of every task. It waits up to `time_limit` for those that would be lost: sends in flight, and streams
    /// that their tasks may need.
    pub async fn stop(&self, time_limit: Duration) {
        self.0.stopping.store(true, Ordering::SeqCst);
        self.0.upkeep.lock().abort_all();
        let mut followed: Vec<_> =
            self.0.followed.lock().iter().map(|(id, task)| (*id, task.live_log.clone())).collect();
        followed.sort_unstable_by_key(|(id, _)| *id);
        followed.iter().for_each(|(_, live_log)| live_log.retire());
        self.driven_tasks().iter().for_each(|(_, task)| task.mailbox.wake_driver());
        let idle = async {
            loop {
                let idle = self.0.idle.notified();
                if self.0.driven.lock().is_empty() {
                    return;
                }
                idle.await;
            }
        };
        if tokio::time::timeout(time_limit, idle).await.is_err() {
            let driven = self.driven_tasks();
            tracing::warn!(tasks = driven.len(), "stopping with sends or streams still in flight");
            driven.iter().for_each(|(_, task)| task.stop());
        }
        self.0.listening.lock().abort_all();
    }

    /// The agent of each task that this replica still drives.
    pub(crate) fn agents_of_held_tasks(&self) -> Vec<Text> {
        let agent =
            |(_, task): (TaskId, DrivenTask)| Some(TaskRecord::fold(&task.live_log.after(0))?.header().agent.clone());
        self.driven_tasks().into_iter().filter_map(agent).collect()
    }

    /// Carries out one operation for a caller. Every binding comes through here.
    pub async fn call(&self, call: Call, request: Request) -> Result<Reply, Error> {
        self.access().authorize(&call.principal, &call.agent)?;
        // The rarer operations are boxed, so that the common ones need only a small future.
        let response = match request {
            Request::Send(request) => return self.send(call, request).await,
            Request::SendStreaming(request) => return self.send_streaming(call, request).await,
            Request::GetTask(request) => Response::Task(self.get_task(&call, &request).await?),
            Request::Subscribe(request) => return Box::pin(self.subscribe(call, request)).await,
            Request::ListTasks(request) => Response::Tasks(Box::pin(self.list_tasks(&call, &request)).await?),
            Request::CancelTask(request) => Response::Task(Box::pin(self.cancel_task(&call, request)).await?),
            Request::CreatePushConfig(config) => {
                Response::PushConfig(Box::pin(self.create_webhook(&call, config)).await?)
            }
            Request::GetPushConfig(id) => Response::PushConfig(Box::pin(self.get_webhook(&call, &id)).await?),
            Request::ListPushConfigs(list) => Response::PushConfigs(Box::pin(self.list_webhooks(&call, &list)).await?),
            Request::DeletePushConfig(id) => {
                Box::pin(self.delete_webhook(&call, &id)).await.map(|()| Response::Empty)?
            }
            // It is fetched with the gateway's credentials, for callers whom the gateway knows.
            Request::GetExtendedCard(_) if call.principal.owner().anonymous => {
                return Err(Error::new(ErrorKind::Unauthenticated, "The extended card needs a credential"));
            }
            Request::GetExtendedCard(_) => {
                let context = upstream::Context {
                    principal: Some(call.principal.owner().principal.clone()),
                    extensions: extensions::listed(&call.headers).collect(),
                    headers: headers::trace(&call.headers).headers(self.hops(&call)?).into(),
                };
                Response::Card(Box::pin(self.directory().extended_card(&call.agent, &context, call.version)).await?)
            }
        };
        Ok(Reply::Ready(response.into()))
    }

    /// The config in force.
    pub fn config(&self) -> Arc<Config> {
        self.0.settings.load().config.clone()
    }

    /// The store.
    pub fn store(&self) -> &Store {
        &self.0.services.store
    }

    /// The agents' cards.
    pub fn directory(&self) -> &Directory {
        &self.0.services.directory
    }

    /// The callers.
    pub fn access(&self) -> &Access {
        &self.0.services.access
    }

    /// The agents' claims and standing.
    pub fn verifier(&self) -> &Verifier {
        &self.0.services.verifier
    }

    /// The gateway's own key.
    pub fn key(&self) -> &GatewayKey {
        &self.0.services.key
    }

    /// Whether new work is welcome: the store takes writes, and every card has been tried once.
    pub fn ready(&self) -> bool {
        !self.is_stopping() && self.store().is_healthy() && self.directory().ready()
    }

    /// How many tasks are in memory, for a driver or for readers.
    #[cfg(test)]
    pub(crate) fn resident_tasks(&self) -> usize {
        self.0.driven.lock().len() + self.0.followed.lock().len()
    }

    fn is_stopping(&self) -> bool {
        self.0.stopping.load(Ordering::SeqCst)
    }

    fn driven(&self, id: TaskId) -> Option<DrivenTask> {
        self.0.driven.lock().get(&id).cloned()
    }

    /// The tasks that are driven here, oldest first.
    fn driven_tasks(&self) -> Vec<(TaskId, DrivenTask)> {
        let mut tasks: Vec<_> = self.0.driven.lock().iter().map(|(id, task)| (*id, task.clone())).collect();
        tasks.sort_unstable_by_key(|(id, _)| *id);
        tasks
    }

    fn daily_budget(&self, caller: &str) -> Option<Amount> {
        self.0.settings.load().config.callers.get(caller)?.budget
    }

    /// Writes the refusal of a new task to the audit log, and gives it back.
    fn deny(&self, task: &TaskHeader, error: Error) -> Error {
        match self.access().principal_of(&task.owner) {
            Some(caller) => self.access().deny(&caller, Some(&task.agent), error),
            None => error,
        }
    }

    fn limiter(&self, agent: &str) -> Option<Arc<AgentLimiter>> {
        self.0.settings.load().limiters.get(agent).cloned()
    }

    fn check_store(&self) -> Result<(), Error> {
        if self.store().is_healthy() { Ok(()) } else { Err(store_down()) }
    }
}

fn store_down() -> Error {
    Error::new(ErrorKind::Unavailable, "The gateway cannot reach its store; try again")
        .retry_after(Duration::from_secs(1))
}

/// Whether reading a task failed because its log is damaged, and so will fail again.
fn is_unreadable(error: &Error) -> bool {
    error.kind == ErrorKind::Internal
}

/// The store logs its own faults; callers learn nothing of their causes.
impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unreadable(_) | StoreError::Damaged(_) => {
                Self::new(ErrorKind::Internal, "The task's record cannot be read")
            }
            StoreError::Conflict | StoreError::Unavailable(_) => store_down(),
        }
    }
}
