//! The demo's steps. Each one checks what it shows.

use std::fmt::Display;
use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::api::{Api, text_message};
use crate::a2a::{Event, Message, Part, Task, TaskState};
use crate::cli::text::printable;
use crate::samples::partners::{DELIBERATION, PAYMENT_TOKEN};

pub(super) async fn give(api: &Api) -> Result<()> {
    api.admin("/readyz", Some).await?;
    writeln!(stdout(), "A gateway is at {}, in front of sample partner agents in four dialects of A2A.", api.url)?;
    step("1. Delegate a task, and follow it live", delegate(api)).await?;
    step("2. The agent asks back", ask_back(api)).await?;
    step("3. Three judges vote on a refund, side by side", vote(api)).await?;
    step("4. A view keeps a payment token from the caller", view(api)).await?;
    step("5. An agent is caught lying in its card", catch_lie(api)).await
}

async fn step(title: &str, run: impl Future<Output = Result<()>>) -> Result<()> {
    writeln!(stdout(), "\n{title}")?;
    let started = Instant::now();
    run.await.with_context(|| format!("step \"{title}\" went wrong"))?;
    say("took", format_args!("{} ms", started.elapsed().as_millis()))
}

fn say(who: &str, what: impl Display) -> Result<()> {
    Ok(writeln!(stdout(), "   {:<12} {}", printable(who), printable(what.to_string().trim_end()))?)
}

/// Shows `text` as the caller's, and makes it a message.
fn request(text: &str) -> Result<Message> {
    say("caller", text)?;
    Ok(text_message(text))
}

async fn delegate(api: &Api) -> Result<()> {
    let mut state = TaskState::Unspecified;
    api.stream("billing", request("Invoice order 42")?, |event| match (event.status(), &event) {
        (Some(status), _) => {
            state = status.state;
            say("billing", format_args!("[{state}] {}", status.message.as_ref().map(Message::text).unwrap_or_default()))
        }
        (None, Event::ArtifactUpdate(update)) => say("billing", content(&update.artifact.parts)),
        (None, _) => Ok(()),
    })
    .await?;
    expect(state, TaskState::Completed)
}

async fn ask_back(api: &Api) -> Result<()> {
    let task = api.send("billing", request("Write me an invoice")?).await?;
    expect(task.status.state, TaskState::InputRequired)?;
    let question = task.status.message.context("there is no question")?;
    say("billing", format_args!("[{}] {}", task.status.state, question.text()))?;
    let answer = Message { task_id: task.id, context_id: task.context_id, ..request("Order 77")? };
    say("billing", output(&api.send("billing", answer).await?)?)
}

async fn vote(api: &Api) -> Result<()> {
    let task = api.send("refund-vote", request("Is order 42 refundable?")?).await?;
    let result = output(&task)?;
    let record = api.admin(&format!("/admin/tasks/{}", task.id), Some).await?;
    let children = record["children"].as_array().context("the vote has no branches")?;
    for child in children {
        let judge = text(&child["agent"]);
        // A majority ends the vote at once, and cancels a judge that is still at work.
        let branch = api.get(judge, text(&child["id"])).await?;
        say(judge, output(&branch).unwrap_or_else(|_| "not needed: the majority was in".into()))?;
    }
    say(
        "refund-vote",
        format_args!("{result}, from {} judges of {} ms each", children.len(), DELIBERATION.as_millis()),
    )?;
    ensure!(result.contains("approve"), "the majority should approve");
    Ok(())
}

async fn view(api: &Api) -> Result<()> {
    let task = api.send("orders", request("Look up order 42")?).await?;
    say("orders", output(&task)?)?;
    ensure!(!serde_json::to_string(&task)?.contains(PAYMENT_TOKEN), "the payment token reached the caller");
    let sizes = |record: Value| Some((record["bytesBefore"].as_u64()?, record["bytesAfter"].as_u64()?));
    let (before, after) = api.admin(&format!("/admin/tasks/{}", task.id), sizes).await?;
    ensure!(after < before, "the view saved nothing");
    say("gateway", "dropped the payment token and the customer's details before storing anything")?;
    say("gateway", format_args!("{before} bytes came in, {after} went out: {} bytes saved", before - after))
}

async fn catch_lie(api: &Api) -> Result<()> {
    let task = api.send("courier", request("Where is order 42?")?).await?;
    say("courier", output(&task)?)?;
    let contradicted = |agent: Value| {
        let claim = agent["claims"].as_array()?.iter().find(|claim| claim["claim"] == "streaming")?;
        (claim["verdict"] == "contradicted").then(|| text(&claim["evidence"][0]["seen"]).to_owned())
    };
    let evidence = api.admin("/admin/agents/courier", contradicted).await?;
    say("gateway", format_args!("the claim \"streaming\" is contradicted: {evidence}"))?;
    say("gateway", "finished the task by polling instead")
}

fn expect(state: TaskState, expected: TaskState) -> Result<()> {
    ensure!(state == expected, "the task is {state}, and should be {expected}");
    Ok(())
}

/// The first artifact of a task that has to be complete.
fn output(task: &Task) -> Result<String> {
    let said = || task.status.message.as_ref().map(Message::text).unwrap_or_default();
    expect(task.status.state, TaskState::Completed).with_context(said)?;
    Ok(content(&task.artifacts.first().context("the task has no artifact")?.parts))
}

/// The data, or else the text. A flow's result has both, and they say the same.
fn content(parts: &[Part]) -> String {
    match parts.iter().find_map(Part::as_data) {
        Some(data) => data.get().to_owned(),
        None => parts.iter().filter_map(Part::as_text).collect(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
