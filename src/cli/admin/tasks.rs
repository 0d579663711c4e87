//! `tasks`: find, read, follow, cancel and erase.

use anyhow::{Result, bail, ensure};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::{Admin, NO_QUERY};
use super::print::{Column, age, cell, fields, items, millis, table};
use super::{Action, watch};
use crate::a2a::Task;
use crate::cli::text::printable_lines;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List tasks, newest status first
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        page: Page,
    },
    /// Show one task, with its timeline and branches
    Show {
        /// The gateway's id of the task, the agent's own, or the id of its first message
        id: String,
        /// Show messages and artifacts too. This takes the full token, and is audited
        #[arg(long)]
        payloads: bool,
    },
    Watch(watch::Args),
    /// Cancel one task, or every live task that matches. Exits with 1 if any cancel is refused
    #[command(arg_required_else_help = true)]
    Cancel {
        /// The gateway's id of the task
        #[arg(conflicts_with_all = ["Filter", "dry_run"])]
        id: Option<String>,
        #[command(flatten)]
        filter: Filter,
        /// Only say what would be cancelled
        #[arg(long)]
        dry_run: bool,
    },
    /// List the tasks that are set aside because their logs cannot be read
    Unreadable,
    /// Erase a task that is finished or cannot be read, with its branches and payloads
    Erase {
        /// The gateway's id of the task
        id: String,
    },
}

#[derive(clap::Args, Serialize)]
pub struct Filter {
    /// Such as working or input-required, or live for any state that is not final
    #[arg(long)]
    state: Option<String>,
    /// Only the tasks of this agent or flow
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only the tasks of this caller
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only the tasks of this context
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Why the gateway ended the task, such as outcome-unknown
    #[arg(long)]
    reason: Option<String>,
    /// Only the branches of this task
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// The status was set since this RFC 3339 time, or within this duration
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// The status was set before this time, or longer ago than this duration
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The task is live, and has made no progress for this long
    #[arg(long, value_name = "DURATION")]
    idle: Option<String>,
}

#[derive(clap::Args, Serialize)]
pub struct Page {
    /// The gateway's id of a task, the agent's own, or the id of its first message
    #[arg(long = "id", value_name = "ID")]
    q: Option<String>,
    /// How many tasks to list, up to 1000 [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Go on where an earlier list ended
    #[arg(long)]
    cursor: Option<String>,
}

/// Two sets of query parameters as one.
#[derive(Serialize)]
struct Both<A, B> {
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

const COLUMNS: &[Column<'_>] = &[
    ("ID", |task| cell(&task["id"])),
    ("AGENT", |task| cell(&task["agent"])),
    ("CALLER", |task| cell(&task["caller"])),
    ("STATE", state),
    ("WAITS FOR", |task| cell(&task["waitingOn"])),
    ("IDLE", |task| if task["waitingOn"].is_null() { "-".into() } else { age(&task["progressAt"]) }),
    ("TOOK", |task| millis(&task["durationMs"])),
    ("AGE", |task| age(&task["createdAt"])),
];

const FIELDS: &[Column<'_>] = &[
    ("Task", |task| cell(&task["id"])),
    ("State", state),
    ("Unreadable", |task| cell(&task["unreadable"])),
    ("Waits for", |task| cell(&task["waitingOn"])),
    ("Agent", |task| cell(&task["agent"])),
    ("Agent's id", |task| cell(&task["remoteTaskId"])),
    ("Caller", |task| cell(&task["principal"])),
    ("Message", |task| cell(&task["messageId"])),
    ("Context", |task| cell(&task["contextId"])),
    ("Branch of", |task| cell(&task["parent"])),
    ("Trace", |task| cell(&task["traceId"])),
    ("Last progress", |task| format!("{} ago", age(&task["progressAt"]))),
    ("Time", time_in_states),
    ("Cost", |task| if task["cost"] == "0" { "-".into() } else { cell(&task["cost"]) }),
    ("View", bytes_kept),
];

const TIMELINE: &[Column<'_>] = &[
    ("AT", |event| cell(&event["at"])),
    ("STATE", |event| cell(&event["state"])),
    ("EVENT", |event| match event["count"].as_u64() {
        Some(count @ 2..) => format!("{} x{count}", cell(&event["kind"])),
        _ => cell(&event["kind"]),
    }),
    ("DETAIL", |event| cell(&event["detail"])),
];

const BRANCHES: &[Column<'_>] = &[
    ("BRANCH", |child| cell(&child["id"])),
    ("AGENT", |child| cell(&child["agent"])),
    ("STATE", state),
    ("TOOK", |child| millis(&child["durationMs"])),
    ("AGREED", |child| cell(&child["agreed"])),
];

impl Action for Command {
    async fn perform(self, admin: &Admin) -> Result<bool> {
        match self {
            Self::List { filter, page } => {
                admin.print(&admin.get(&["tasks"], &Both { first: filter, second: page }).await?, list)?;
            }
            Self::Show { id, payloads } => {
                let id = resolve(admin, &id).await?;
                let answer = admin.get(&["tasks", &id], &[("payloads", payloads)]).await?;
                let payloads = exact_payloads(&answer.text)?;
                admin.print(&answer, |task| detail(task, payloads))?;
            }
            Self::Watch(args) => return watch::run(admin, args).await,
            Self::Cancel { id: Some(id), .. } => {
                let task = admin.act(Method::POST, &["tasks", &id, "cancel"], NO_QUERY).await?;
                admin.print(&task, |task| format!("{} is {}", cell(&task["id"]), state(task)))?;
            }
            Self::Cancel { id: None, filter, dry_run } => {
                let query = Both { first: filter, second: serde_json::json!({"dry_run": dry_run}) };
                let outcome = admin.act(Method::POST, &["tasks", "cancel"], &query).await?;
                admin.print(&outcome, cancellations)?;
                return Ok(outcome.value["refused"] == 0);
            }
            Self::Unreadable => admin.print(&admin.get(&["overview"], NO_QUERY).await?, unreadable)?,
            Self::Erase { id } => {
                let outcome = admin.act(Method::DELETE, &["tasks", &id], NO_QUERY).await?;
                admin.print(&outcome, |outcome| format!("Tasks erased: {}", cell(&outcome["erased"])))?;
            }
        }
        Ok(true)
    }
}

/// The gateway's id of the one task that anyone knows by `id`.
pub(super) async fn resolve(admin: &Admin, id: &str) -> Result<String> {
    // The API takes an empty parameter for none, and would list every task.
    ensure!(!id.is_empty(), "the task's id is empty");
    let found = admin.get(&["tasks"], &[("q", id)]).await?.value;
    match items(&found["tasks"]) {
        [] => bail!("no task has the id {id}; it may have expired or been erased"),
        [task] => Ok(cell(&task["id"])),
        _ => bail!("several tasks have the id {id}:\n{}", table(&found["tasks"], COLUMNS)),
    }
}

/// The state, with the reason if the gateway itself ended the task.
pub(super) fn state(task: &Value) -> String {
    match &task["reason"] {
        Value::Null => cell(&task["state"]),
        reason => format!("{} ({})", cell(&task["state"]), cell(reason)),
    }
}

fn list(page: &Value) -> String {
    match (items(&page["tasks"]), &page["next"]) {
        ([], _) => "No task matches.".into(),
        (_, Value::Null) => table(&page["tasks"], COLUMNS),
        (_, next) => format!("{}\n\nThere are more: add --cursor {}", table(&page["tasks"], COLUMNS), cell(next)),
    }
}

fn unreadable(overview: &Value) -> String {
    const CAUSES: &[Column<'_>] = &[("ID", |task| cell(&task["id"])), ("CAUSE", |task| cell(&task["cause"]))];
    match items(&overview["unreadableTasks"]) {
        [] => "No task is set aside.".into(),
        _ => format!("{}\n\nSet aside: {}", table(&overview["unreadableTasks"], CAUSES), cell(&overview["unreadable"])),
    }
}

/// Read from the answer's text, because a [`Value`] rounds numbers.
fn exact_payloads(answer: &str) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Detail {
        task: Option<Task>,
    }
    let Detail { task } = serde_json::from_str(answer)?;
    Ok(task.as_ref().map(serde_json::to_string_pretty).transpose()?)
}

fn detail(task: &Value, payloads: Option<String>) -> String {
    let mut sections = vec![fields(task, FIELDS), table(&task["events"], TIMELINE)];
    if !items(&task["children"]).is_empty() {
        sections.push(table(&task["children"], BRANCHES));
    }
    sections.extend(payloads.map(|payloads| printable_lines(&payloads).into_owned()));
    sections.join("\n\n")
}

fn time_in_states(task: &Value) -> String {
    let states = task["timeInState"].as_object().into_iter().flatten();
    cell(&states.map(|(state, spent)| format!("{} {state}", millis(spent))).collect())
}

fn bytes_kept(task: &Value) -> String {
    match &task["bytesBefore"] {
        before if *before == 0 => "-".into(),
        before => format!("kept {} of {} bytes", cell(&task["bytesAfter"]), cell(before)),
    }
}

fn cancellations(outcome: &Value) -> String {
    let [matched, canceled, refused] = ["matched", "canceled", "refused"].map(|count| cell(&outcome[count]));
    match items(&outcome["tasks"]) {
        [] => "No live task matches.".into(),
        _ if outcome["dryRun"] == true => {
            format!("{}\n\nMatched: {matched}. Nothing was cancelled.", table(&outcome["tasks"], COLUMNS))
        }
        _ => format!("Matched: {matched}. Cancelled: {canceled}. Refused: {refused}."),
    }
}
