//! Who is calling, and what they may do.

mod certificates;
mod grants;
mod keys;
pub mod pki;
mod provider;
mod tokens;

use a2a_gateway::internals::a2a::{ErrorKind, TaskState};

use crate::support::*;

/// The caller that the admin API names for a new task of `client`, or why there is no task.
async fn caller_of(gateway: &Gateway, client: &Client) -> Result<String, ErrorKind> {
    let event = client.try_send("who am I?").await.map_err(|error| error.kind)?;
    assert_eq!(event.status().unwrap().state, TaskState::Completed);
    let a2a_gateway::internals::a2a::Event::Task(task) = event else { unreachable!() };
    Ok(gateway.admin_get(&format!("/admin/tasks/{}", task.id)).await["caller"].as_str().unwrap().into())
}

/// Reads `events` up to the error that has to end them.
pub async fn ending(events: &mut Events) -> ErrorKind {
    loop {
        if let Err(error) = events.try_next().await.expect("the stream ends with an error") {
            assert!(events.try_next().await.is_none());
            return error.kind;
        }
    }
}
