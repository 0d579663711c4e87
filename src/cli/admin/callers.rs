//! `callers`: who may call, and shutting one out.

use anyhow::Result;
use http::Method;
use serde_json::Value;

use super::Action;
use super::client::{Admin, NO_QUERY};
use super::print::{Column, cell, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the callers, with what they have open on this replica
    List,
    /// Refuse a caller on every replica, and end its streams. Its tasks run on
    Suspend { name: String },
    /// Lift a suspension
    Resume { name: String },
}

const COLUMNS: &[Column<'_>] = &[
    ("NAME", |caller| cell(&caller["name"])),
    ("STANDING", standing),
    ("KNOWN BY", |caller| cell(&caller["credentials"])),
    ("INTERNAL", |caller| cell(&caller["internal"])),
    ("TASKS", |caller| cell(&caller["tasks"])),
    ("STREAMS", |caller| cell(&caller["streams"])),
    ("BUDGET", |caller| cell(&caller["budget"])),
    ("AGENTS", |caller| cell(&caller["agents"])),
];

impl Action for Command {
    async fn perform(self, admin: &Admin) -> Result<bool> {
        let act = async |name: &str, verb: &str| {
            let caller = admin.act(Method::POST, &["callers", name, verb], NO_QUERY).await?;
            admin.print(&caller, |caller| format!("{} is {}", cell(&caller["name"]), standing(caller)))
        };
        match self {
            Self::List => admin.print(&admin.get(&["callers"], NO_QUERY).await?, |it| table(&it["callers"], COLUMNS)),
            Self::Suspend { name } => act(&name, "suspend").await,
            Self::Resume { name } => act(&name, "resume").await,
        }
        .map(|()| true)
    }
}

fn standing(caller: &Value) -> String {
    if caller["suspended"] == true { "suspended" } else { "active" }.into()
}
