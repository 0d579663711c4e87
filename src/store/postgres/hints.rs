//! Waking other replicas, by LISTEN and NOTIFY. The tables are the truth; a hint can be lost.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::{broadcast, mpsc};
use tokio_postgres::AsyncMessage;
use tokio_postgres::types::Type;
use tokio_util::task::AbortOnDropHandle;

use super::server::Server;
use crate::store::Wake;
use crate::store::sql::{Sql, sql};
use crate::tasks::TaskId;

/// As many ids as fit a notification, which holds 8,000 bytes.
const IDS_PER_HINT: usize = 200;

/// Hints about tasks past this many are dropped.
const MAX_WAITING: usize = 4096;

/// The connection that hears other replicas, and tells them of tasks.
///
/// Transactions that notify end one at a time, sync included. So commits leave that to this
/// connection, whose transactions have nothing to sync.
pub(super) struct Hints {
    changed: mpsc::Sender<TaskId>,
    connection: AbortOnDropHandle<()>,
}

impl Hints {
    /// Passes hints on until stopped, connecting again whenever it must.
    pub fn start(server: Server, replica: i64, wakes: broadcast::Sender<Wake>) -> Self {
        let (changed, mut waiting) = mpsc::channel(MAX_WAITING);
        let connection = tokio::spawn(async move {
            loop {
                if let Err(error) = exchange(&server, replica, &mut waiting, &wakes).await {
                    tracing::debug!(%error, "not listening to other replicas");
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        Self { changed, connection: AbortOnDropHandle::new(connection) }
    }

    pub fn task_changed(&self, id: TaskId) {
        let _ = self.changed.try_send(id);
    }

    pub fn stop(&self) {
        self.connection.abort();
    }
}

/// A statement that gives a hint to the other replicas when its transaction commits. [`read`] has the topics.
pub(super) fn send(replica: i64, topic: &str, subject: &str) -> Sql {
    sql!("SELECT pg_notify('a2a_gateway', ?)", format!("{replica} {topic} {subject}").as_str())
}

/// The same for tasks that have changed.
pub(super) fn send_tasks(replica: i64, ids: &[TaskId]) -> impl Iterator<Item = Sql> {
    ids.chunks(IDS_PER_HINT).map(move |ids| send(replica, "tasks", &listed(ids)))
}

fn listed(ids: &[TaskId]) -> String {
    ids.iter().map(|id| id.text()).collect::<Vec<_>>().join(" ")
}

fn read(replica: i64, payload: &str) -> Vec<Wake> {
    match payload.splitn(3, ' ').collect::<Vec<_>>()[..] {
        // A task may have come to the very replica that posted to it.
        [_, "inbox", _] => vec![Wake::Inbox],
        [sender, ..] if sender.parse() == Ok(replica) => Vec::new(),
        [_, "tasks", ids] => ids.split(' ').filter_map(|id| id.parse().ok()).map(Wake::Task).collect(),
        [_, "documents", kind] => vec![Wake::Documents(kind.into())],
        [_, "orphans", _] => vec![Wake::Orphans],
        _ => Vec::new(),
    }
}

async fn exchange(
    server: &Server,
    replica: i64,
    changed: &mut mpsc::Receiver<TaskId>,
    wakes: &broadcast::Sender<Wake>,
) -> Result<(), tokio_postgres::Error> {
    let (client, mut connection) = server.config.connect(server.tls.clone()).await?;
    let receive = async {
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));
        while let Some(message) = messages.next().await {
            if let AsyncMessage::Notification(hint) = message? {
                read(replica, hint.payload()).into_iter().for_each(|wake| drop(wakes.send(wake)));
            }
        }
        Ok(())
    };
    let tell = async {
        client.batch_execute("LISTEN a2a_gateway").await?;
        let mut ids = Vec::new();
        while changed.recv_many(&mut ids, IDS_PER_HINT).await > 0 {
            let hint = format!("{replica} tasks {}", listed(&std::mem::take(&mut ids)));
            client.query_typed("SELECT pg_notify('a2a_gateway', $1)", &[(&hint, Type::TEXT)]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = receive => ended,
        ended = tell => ended,
    }
}
