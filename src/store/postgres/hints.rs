//! Waking other replicas, by LISTEN and NOTIFY. The tables are the truth; a hint can be lost.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::broadcast;
use tokio_postgres::AsyncMessage;

use super::server::Server;
use crate::store::Wake;
use crate::store::sql::{Sql, sql};
use crate::tasks::TaskId;

/// As many ids as fit a notification, which holds 8,000 bytes.
const IDS_PER_HINT: usize = 200;

fn notify(replica: i64, kind: &str, subject: &str) -> Sql {
    sql!("SELECT pg_notify('a2a_gateway', ?)", format!("{replica} {kind} {subject}").as_str())
}

/// A statement that gives this hint to the other replicas when its transaction commits.
pub(super) fn send(replica: i64, wake: &Wake) -> Sql {
    match wake {
        Wake::Task(id) => notify(replica, "tasks", &id.text()),
        Wake::Inbox => notify(replica, "inbox", ""),
        Wake::Documents(kind) => notify(replica, "documents", kind),
        Wake::Orphans => notify(replica, "orphans", ""),
    }
}

/// Like [`send`], for many tasks.
pub(super) fn send_tasks(replica: i64, ids: &[TaskId]) -> impl Iterator<Item = Sql> {
    ids.chunks(IDS_PER_HINT)
        .map(move |ids| notify(replica, "tasks", &ids.iter().map(|id| id.text()).collect::<Vec<_>>().join(" ")))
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

/// Passes hints on for ever, connecting again whenever it must.
pub(super) async fn listen(server: Server, replica: i64, wakes: broadcast::Sender<Wake>) {
    loop {
        if let Err(error) = listen_once(&server, replica, &wakes).await {
            tracing::debug!(%error, "not listening to other replicas");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn listen_once(
    server: &Server,
    replica: i64,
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
    tokio::try_join!(client.batch_execute("LISTEN a2a_gateway"), receive).map(drop)
}
