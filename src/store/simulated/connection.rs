//! One process's way to the simulated database, where calls are delayed and fail.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::Link;
use super::database::State;
use crate::a2a::{Json, Text};
use crate::store::backend::{Alias, Appended, Backend, Chunk, Durability, Removal, Write};
use crate::store::sql::{Row, Sql, sql};
use crate::store::{Result, StoreError, Wake};
use crate::tasks::{IdempotencyKey, Summary, TaskId};

pub(super) struct Connection {
    pub state: Arc<Mutex<State>>,
    pub process: usize,
}

fn unavailable<T>(cause: &'static str) -> Result<T> {
    Err(StoreError::unavailable(anyhow::anyhow!(cause)))
}

impl Connection {
    async fn call<T>(&self, work: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.call_knowing_fate(|state, _| work(state)).await
    }

    /// Does `work` between a delay each way. It is told whether its answer will be lost.
    async fn call_knowing_fate<T>(&self, work: impl FnOnce(&mut State, bool) -> T) -> Result<T> {
        let faults = self.state.lock().faults;
        self.travel(faults.slow_call).await?;
        if fastrand::f64() < faults.failed_call {
            return unavailable("the call failed");
        }
        // A file in the same process gives no error for a write that it has made.
        let answer_lost = self.is_shared() && fastrand::f64() < faults.lost_answer;
        let answer = work(&mut self.state.lock(), answer_lost);
        self.travel(faults.slow_call).await?;
        if answer_lost { unavailable("the answer was lost") } else { Ok(answer) }
    }

    async fn travel(&self, slow_chance: f64) -> Result<()> {
        let longest = if fastrand::f64() < slow_chance { 1500 } else { 2 };
        sleep(Duration::from_millis(fastrand::u64(1..=longest))).await;
        loop {
            let link = self.state.lock().client(self.process).link;
            match link {
                Link::Up => return Ok(()),
                Link::Refused => return unavailable("the connection was refused"),
                Link::Silent => sleep(Duration::from_millis(250)).await,
            }
        }
    }
}

#[async_trait]
impl Backend for Connection {
    fn is_shared(&self) -> bool {
        self.state.lock().shared
    }

    async fn query(&self, sql: Sql) -> Result<Vec<Row>> {
        self.call(|state| state.tables.query(&sql)).await?
    }

    async fn execute(&self, statements: Vec<Sql>, _: Durability) -> Result<Vec<Row>> {
        self.call(|state| state.tables.transact(&statements)).await?
    }

    async fn append(&self, group: Vec<Write>) -> Result<Vec<Appended>> {
        self.call_knowing_fate(|state, answer_lost| {
            group.into_iter().map(|write| state.append(self.process, write, answer_lost)).collect()
        })
        .await
    }

    async fn log(&self, id: TaskId, from: u64) -> Result<Vec<Chunk>> {
        self.call(|state| state.log(self.process, id, from)).await
    }

    async fn repeated(&self, idempotency_key: IdempotencyKey) -> Result<Option<TaskId>> {
        self.call(|state| state.repeated(idempotency_key)).await
    }

    async fn flush_catalog_for(&self, matters: &(dyn for<'a> Fn(&'a Summary) -> bool + Sync)) -> Result<()> {
        self.state.lock().flush_catalog_for(matters)
    }

    async fn locate(&self, _: Alias, _: &str) -> Result<Sql> {
        Ok(sql!("TRUE"))
    }

    fn newest(&self, groups: Sql, tasks: Sql, _: usize) -> Sql {
        sql!("TRUE").then(groups).then(tasks)
    }

    async fn orphans(&self, limit: usize, except_agents: &[Text]) -> Result<Vec<TaskId>> {
        self.call(|state| state.orphans(self.process, limit, except_agents)).await
    }

    async fn lease(&self, ids: Vec<TaskId>) -> Result<Vec<TaskId>> {
        self.call(|state| state.lease(self.process, ids)).await
    }

    async fn release(&self, ids: Vec<TaskId>) -> Result<()> {
        self.call(|state| state.release(self.process, &ids)).await
    }

    async fn overtaken(&self, tasks: &[(TaskId, u64)]) -> Result<Vec<TaskId>> {
        if !self.is_shared() {
            return Ok(Vec::new());
        }
        self.call(|state| {
            tasks.iter().filter(|(id, seen)| state.is_overtaken(self.process, *id, *seen)).map(|(id, _)| *id).collect()
        })
        .await
    }

    async fn watch(&self, id: TaskId) -> Result<()> {
        self.call(|state| _ = state.tasks.entry(id).and_modify(|task| task.watched = true)).await
    }

    async fn post(&self, id: TaskId, command: Json) -> Result<()> {
        self.call(|state| state.post(id, &command)).await
    }

    async fn take_commands(&self) -> Result<Vec<(TaskId, Json)>> {
        self.call(|state| state.take_commands(self.process)).await
    }

    async fn announce(&self, kind: &str) -> Result<()> {
        self.call(|state| state.hint(Some(self.process), &Wake::Documents(kind.into()))).await
    }

    async fn remove(&self, ids: Vec<TaskId>, _: Removal, _: Vec<Sql>) -> Result<()> {
        assert!(ids.is_empty(), "nothing is erased in a simulation, and none lasts until a task expires");
        Ok(())
    }

    async fn maintain(&self, _: bool) -> Result<()> {
        self.call(|state| {
            if state.shared {
                state.renew(self.process);
            }
        })
        .await
    }

    async fn close(&self) -> Result<()> {
        self.call(|state| state.leave(self.process)).await
    }
}
