//! A reload that needs the store.

use super::database::Database;
use crate::support::*;

#[tokio::test]
async fn a_reload_that_meets_an_outage_of_the_store_takes_effect_after_it() {
    let Some(mut database) = Database::start(&[]).await else { return };
    let (old, new) = (Agent::echo("a").run().await, Agent::echo("a").run().await);
    let mut gateway = database.setup().agent(&old).spawn().await;
    database.crash();
    gateway.reload(|setup| setup.agent(&new)).await;
    gateway.process().line_with("the reload waits for the store").await;
    database.resume().await;
    gateway.process().line_with("config reloaded").await;
    eventually("a task", async || gateway.client("a").try_send("hello").await.ok()).await;
    assert_eq!((old.messages().len(), new.messages().len()), (0, 1));
}
