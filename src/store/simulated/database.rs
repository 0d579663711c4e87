//! What the simulated database holds, and its rules for commits and leases. Nothing here waits or fails.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::sync::broadcast;

use super::tables::Tables;
use super::{Faults, Link, StoredEntry, StoredTask};
use crate::a2a::{Json, Text};
use crate::store::backend::{Appended, Chunk, Write};
use crate::store::{Result, Wake, format};
use crate::tasks::{IdempotencyKey, REPEAT_WINDOW, Summary, TaskId};
use crate::units::Timestamp;

/// How long a replica may be silent before it loses its tasks, as on PostgreSQL.
const LEASE: Duration = Duration::from_secs(10);
/// How long a replica must have been in touch before it judges others, as on PostgreSQL.
const STEADY: Duration = Duration::from_secs(3);

pub(super) struct State {
    pub shared: bool,
    pub faults: Faults,
    pub tasks: BTreeMap<TaskId, Task>,
    pub open: BTreeSet<TaskId>,
    pub tables: Tables,
    /// The tasks whose rows in `tables` are behind their logs.
    dirty: BTreeSet<TaskId>,
    idempotency_keys: HashMap<IdempotencyKey, TaskId>,
    clients: BTreeMap<usize, Client>,
    inbox: Vec<Posted>,
}

pub(super) struct Task {
    pub stored: StoredTask,
    commits: Vec<StoredCommit>,
    wake_at: Timestamp,
    /// Another replica wants a hint for each commit.
    pub watched: bool,
}

struct StoredCommit {
    seq: u64,
    body: Vec<u8>,
    process: usize,
}

/// A process that has connected.
pub(super) struct Client {
    pub link: Link,
    wakes: broadcast::Sender<Wake>,
    /// `None` once it has left, or another replica has found its lease expired.
    expires_at: Option<Timestamp>,
    lapsed_at: Option<Timestamp>,
    /// The first and the last renewal of an unbroken run.
    renewals: (Timestamp, Timestamp),
}

struct Posted {
    id: TaskId,
    command: Json,
    visible_at: Timestamp,
}

impl Task {
    fn holder(&self) -> Option<usize> {
        self.stored.holders.last().and_then(|(_, holder)| *holder)
    }

    fn set_holder(&mut self, holder: Option<usize>) {
        if self.holder() != holder {
            self.stored.holders.push((Timestamp::now(), holder));
        }
    }
}

impl State {
    pub fn new(shared: bool) -> Self {
        Self {
            shared,
            faults: Faults::default(),
            tasks: BTreeMap::new(),
            open: BTreeSet::new(),
            tables: Tables::new(),
            dirty: BTreeSet::new(),
            idempotency_keys: HashMap::new(),
            clients: BTreeMap::new(),
            inbox: Vec::new(),
        }
    }

    pub fn client(&mut self, process: usize) -> &mut Client {
        self.clients.get_mut(&process).expect("the process has connected")
    }

    pub fn join(&mut self, process: usize, wakes: broadcast::Sender<Wake>) {
        if !self.shared {
            self.clients.values_mut().for_each(|client| client.expires_at = None);
            self.tasks.values_mut().for_each(|task| task.set_holder(None));
        }
        let now = Timestamp::now();
        let client =
            Client { link: Link::Up, wakes, expires_at: Some(now + LEASE), lapsed_at: None, renewals: (now, now) };
        self.clients.insert(process, client);
    }

    pub fn leave(&mut self, process: usize) {
        self.client(process).expires_at = None;
        self.hint(Some(process), &Wake::Orphans);
    }

    /// Sends a hint to the processes that can hear it.
    pub fn hint(&self, except: Option<usize>, wake: &Wake) {
        for (process, client) in &self.clients {
            let listens = self.shared && Some(*process) != except && client.link == Link::Up;
            if listens && fastrand::f64() >= self.faults.lost_hint {
                client.wakes.send(wake.clone()).ok();
            }
        }
    }

    /// Keeps a replica's leases, and ends those of replicas that have fallen silent.
    pub fn renew(&mut self, process: usize) {
        let now = Timestamp::now();
        let client = self.client(process);
        let (first, last) = client.renewals;
        let first = if now.since(last) < STEADY { first } else { now };
        let judges = now.since(first) >= STEADY && client.expires_at.is_some_and(|at| at > now + (LEASE - STEADY));
        if client.expires_at.is_none_or(|at| at < now) {
            client.lapsed_at = Some(now);
        }
        client.expires_at = Some(now + LEASE);
        client.renewals = (first, now);
        if client.lapsed_at.is_some_and(|at| now.since(at) < LEASE) {
            client.wakes.send(Wake::Lapsed).ok();
        }
        if judges {
            self.clients.values_mut().for_each(|other| _ = other.expires_at.take_if(|at| *at < now));
        }
    }

    /// Stores a commit if its version, its lease and its idempotency key allow, and its charges fit.
    pub fn append(&mut self, process: usize, write: Write, answer_lost: bool) -> Appended {
        let Write { summary, seq, body, parts, idempotency_key, wake_at, charges } = write;
        assert!(parts.is_empty(), "no part in a simulation is large enough to be stored apart");
        let id = summary.id;
        let fits = match self.tasks.get(&id) {
            Some(task) => task.stored.summary.version + 1 == seq && task.holder().is_none_or(|it| it == process),
            None => seq == 1 && idempotency_key.is_none_or(|key| self.repeated(key).is_none()),
        };
        if !fits {
            return Appended::Refused;
        }
        if let Err(charge) = self.tables.charge(&charges) {
            return Appended::OverBudget(charge);
        }
        let task = self.tasks.entry(id).or_insert_with(|| Task {
            stored: StoredTask { summary: Summary::clone(&summary), entries: Vec::new(), holders: Vec::new() },
            commits: Vec::new(),
            wake_at,
            watched: false,
        });

        let entries = format::StoredCommit::parse(&body).and_then(|commit| commit.into_entries(&[]));
        let (entries, stored_at) = (entries.expect("a commit can be read back"), Timestamp::now());
        task.stored.entries.extend(entries.into_iter().map(|entry| StoredEntry {
            entry,
            stored_at,
            process,
            answer_lost,
        }));
        task.commits.push(StoredCommit { seq, body, process });
        task.set_holder(Some(process));
        if summary.open {
            self.open.insert(id);
        } else {
            task.set_holder(None);
            self.open.remove(&id);
        }
        task.stored.summary = *summary;
        task.wake_at = wake_at;
        if task.watched {
            self.hint(Some(process), &Wake::Task(id));
        }
        self.idempotency_keys.extend(idempotency_key.map(|key| (key, id)));
        self.dirty.insert(id);
        Appended::Stored
    }

    pub fn repeated(&self, idempotency_key: IdempotencyKey) -> Option<TaskId> {
        let task = &self.tasks[self.idempotency_keys.get(&idempotency_key)?].stored.summary;
        (!task.undelivered && Timestamp::now().since(task.created_at) <= REPEAT_WINDOW).then_some(task.id)
    }

    pub fn log(&self, process: usize, id: TaskId, from: u64) -> Vec<Chunk> {
        let Some(Task { commits, .. }) = self.tasks.get(&id) else { return Vec::new() };
        let first = commits.partition_point(|commit| commit.seq <= from.max(1)) - 1;
        let ours = |commit: &StoredCommit| !self.shared || commit.process == process;
        commits[first..].iter().map(|commit| Chunk { body: commit.body.clone(), ours: ours(commit) }).collect()
    }

    /// Brings the rows of the tasks that matter up to date.
    pub fn flush_catalog_for(&mut self, matters: &dyn Fn(&Summary) -> bool) -> Result<()> {
        let due: Vec<_> = self.dirty.extract_if(.., |id| matters(&self.tasks[id].stored.summary)).collect();
        due.iter().try_for_each(|id| self.tables.put_task(&self.tasks[id].stored.summary, self.tasks[id].wake_at))
    }

    /// Whether a replica other than `process` holds the task, and counts as alive.
    fn is_held_elsewhere(&self, process: usize, task: &Task) -> bool {
        task.holder().is_some_and(|holder| holder != process && self.clients[&holder].expires_at.is_some())
    }

    pub fn orphans(&self, process: usize, limit: usize, except_agents: &[Text]) -> Vec<TaskId> {
        let is_orphan = |task: &Task| task.holder() != Some(process) && !self.is_held_elsewhere(process, task);
        let open = self.open.iter().map(|id| &self.tasks[id]);
        let wanted = open.filter(|task| is_orphan(task) && !except_agents.contains(&task.stored.summary.agent));
        let by_wake: BTreeSet<_> = wanted.map(|task| (task.wake_at, task.stored.summary.id)).collect();
        by_wake.into_iter().take(limit).map(|(_, id)| id).collect()
    }

    pub fn lease(&mut self, process: usize, mut ids: Vec<TaskId>) -> Vec<TaskId> {
        ids.retain(|id| self.tasks.get(id).is_some_and(|task| !self.is_held_elsewhere(process, task)));
        for id in &ids {
            self.tasks.entry(*id).and_modify(|task| task.set_holder(Some(process)));
        }
        ids
    }

    pub fn release(&mut self, process: usize, ids: &[TaskId]) {
        for id in ids {
            if let Some(task) = self.tasks.get_mut(id).filter(|task| task.holder() == Some(process)) {
                task.set_holder(None);
            }
        }
        self.hint(Some(process), &Wake::Orphans);
    }

    pub fn is_overtaken(&self, process: usize, id: TaskId, seen: u64) -> bool {
        self.tasks.get(&id).is_none_or(|task| {
            // An open task that was let go may be taken at any moment.
            let lost = task.holder().map_or(task.stored.summary.open, |holder| holder != process);
            lost || task.commits.iter().any(|commit| commit.seq > seen && commit.process != process)
        })
    }

    pub fn post(&mut self, id: TaskId, command: &Json) {
        let late = Duration::from_millis(fastrand::u64(..30_000));
        let delays: &[Duration] = match (fastrand::f64() < self.faults.mishandled_command, fastrand::u8(..3)) {
            (false, _) => &[Duration::ZERO],
            (true, 0) => &[],
            (true, 1) => &[late],
            (true, _) => &[Duration::ZERO, late],
        };
        let copy = |delay: &Duration| Posted { id, command: command.clone(), visible_at: Timestamp::now() + *delay };
        self.inbox.extend(delays.iter().map(copy));
        self.hint(None, &Wake::Inbox);
    }

    pub fn take_commands(&mut self, process: usize) -> Vec<(TaskId, Json)> {
        let now = Timestamp::now();
        let is_ours = |posted: &mut Posted| {
            posted.visible_at <= now && self.tasks.get(&posted.id).is_some_and(|task| task.holder() == Some(process))
        };
        self.inbox.extract_if(.., is_ours).map(|posted| (posted.id, posted.command)).collect()
    }
}
