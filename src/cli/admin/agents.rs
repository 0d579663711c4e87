//! `agents`: standings, claims and held cards, and what an operator can do about them.

use anyhow::Result;
use http::Method;
use serde::Deserialize;
use serde_json::Value;

use super::Action;
use super::client::{Admin, NO_QUERY};
use super::print::{Column, cell, fields, items, table};
use crate::cli::text::printable_lines;
use crate::cli::verify;
use crate::trust::Report;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the agents, with their standing
    List,
    /// Show an agent's claims beside the evidence, where it strays from A2A, and any change to its card that is held
    Show { name: String },
    /// Probe an agent now. Exits with 1 if a claim is contradicted
    Verify { name: String },
    /// Put an agent's held card into use
    Approve {
        name: String,
        /// Approve only if the held card is still the one with this digest
        #[arg(long)]
        digest: Option<String>,
    },
    /// Bar an agent from new tasks
    Quarantine { name: String },
    /// Lift a quarantine
    Release { name: String },
}

const COLUMNS: &[Column<'_>] = &[
    ("NAME", |agent| cell(&agent["name"])),
    ("STANDING", |agent| cell(&agent["standing"])),
    ("VERIFIED", |agent| format!("{} of {}", claims(agent, "verified").len(), items(&agent["claims"]).len())),
    ("CONTRADICTED", |agent| cell(&claims(agent, "contradicted").into())),
    ("PROBLEM", |agent| cell(&agent["problem"])),
];

const FIELDS: &[Column<'_>] = &[
    ("Agent", |agent| cell(&agent["name"])),
    ("Standing", |agent| cell(&agent["standing"])),
    ("Problem", |agent| cell(&agent["problem"])),
    ("Internal", |agent| cell(&agent["internal"])),
    ("Card", |agent| cell(&agent["card"]["name"])),
    ("Version", |agent| cell(&agent["card"]["version"])),
    ("Description", |agent| cell(&agent["card"]["description"])),
    ("Votes", |agent| match &agent["votes"] {
        votes if votes["cast"] == 0 => "-".into(),
        votes => format!("{} of {} against the majority", cell(&votes["disagreed"]), cell(&votes["cast"])),
    }),
];

const FINDINGS: &[Column<'_>] = &[("FIELD", |it| cell(&it["field"])), ("FINDING", |it| cell(&it["message"]))];

const DEPARTURES: &[Column<'_>] = &[
    ("DEPARTURE", |it| cell(&it["kind"])),
    ("TASKS", |it| cell(&it["count"])),
    ("LATEST TASK", |it| cell(&it["task"])),
    ("MEANING", |it| cell(&it["meaning"])),
];

impl Action for Command {
    async fn perform(self, admin: &Admin) -> Result<bool> {
        let act = async |name: &str, verb: &str, digest: Option<String>| {
            admin.act(Method::POST, &["agents", name, verb], &[("digest", digest)]).await
        };
        let standing = |agent: &Value| format!("{} is {}", cell(&agent["name"]), cell(&agent["standing"]));
        match self {
            Self::List => admin.print(&admin.get(&["agents"], NO_QUERY).await?, |it| table(&it["agents"], COLUMNS)),
            Self::Show { name } => admin.print(&admin.get(&["agents", &name], NO_QUERY).await?, detail),
            Self::Verify { name } => {
                let agent = act(&name, "verify", None).await?;
                admin.print(&agent, detail)?;
                return Ok(claims(&agent.value, "contradicted").is_empty());
            }
            Self::Approve { name, digest } => admin.print(&act(&name, "approve", digest).await?, standing),
            Self::Quarantine { name } => admin.print(&act(&name, "quarantine", None).await?, standing),
            Self::Release { name } => admin.print(&act(&name, "release", None).await?, standing),
        }
        .map(|()| true)
    }
}

/// The names of the agent's claims that have this verdict.
fn claims(agent: &Value, verdict: &str) -> Vec<Value> {
    items(&agent["claims"]).iter().filter(|it| it["verdict"] == verdict).map(|it| it["claim"].clone()).collect()
}

fn detail(agent: &Value) -> String {
    let mut sections = vec![fields(agent, FIELDS)];
    let reports = Vec::<Report>::deserialize(&agent["claims"]).ok().filter(|reports| !reports.is_empty());
    sections.extend(reports.as_deref().map(verify::table));
    if !items(&agent["departures"]).is_empty() {
        sections.push(table(&agent["departures"], DEPARTURES));
    }
    if !items(&agent["findings"]).is_empty() {
        sections.push(table(&agent["findings"], FINDINGS));
    }
    if let Some(diff) = agent["held"]["diff"].as_str() {
        let (name, digest) = (cell(&agent["name"]), cell(&agent["held"]["digest"]));
        sections.push(format!("A changed card is held:\n\n{}", printable_lines(diff.trim_end())));
        sections.push(format!("To put it into use: a2a-gateway agents approve {name} --digest {digest}"));
    }
    sections.join("\n\n")
}
