//! `send`: calls any agent directly, and shows its task until that ends or asks back.

mod progress;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use futures_util::StreamExt;
use serde_json::json;

use self::progress::Progress;
use super::remote::Remote;
use super::text::{printable, printable_json};
use crate::a2a::{
    Content, Event, Failure, GetTask, Json, Message, Part, Request, Response, Role, SendRequest, TaskState, Text,
};
use crate::config::Config;
use crate::directory::{self, Listing};
use crate::units::Span;
use crate::upstream::{Client, Context};

const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// How many polls in a row may fail.
const POLL_TRIES: usize = 5;
/// The exit code when the task waits for an answer. clap uses 2 for bad arguments.
const ASKED: u8 = 3;

/// Send a message to any agent, and show its progress
///
/// Exits with 0 if the task completes or the agent just replies, with 3 if the agent asks back,
/// and otherwise with 1.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
    /// What to say
    text: String,
    /// Add this JSON as a data part
    #[arg(long, value_name = "JSON")]
    data: Option<Json>,
    /// Ask for this skill
    #[arg(long, value_name = "ID")]
    skill: Option<String>,
    /// Answer this task, which asked back
    #[arg(long, value_name = "ID")]
    task: Option<Text>,
    /// Continue this conversation
    #[arg(long, value_name = "ID")]
    context: Option<Text>,
    /// Ask for this extension
    #[arg(long = "extension", value_name = "URI")]
    extensions: Vec<Text>,
    /// Stop waiting after this long. The task goes on
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Span,
    /// Print only the last task or the reply, in its 1.0 JSON form
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let listing =
        directory::fetch("agent", args.remote.agent(), &Config::default()).await.map_err(|cause| anyhow!(cause))?;
    let Listing { card: Some(card), client: Some(client), .. } = listing else { bail!("the agent cannot be called") };
    let out: Box<dyn Write> = if args.json { Box::new(io::sink()) } else { Box::new(io::stdout()) };
    let context = Context { extensions: args.extensions.clone(), ..Context::default() };
    let mut call = Call { client, context, progress: Progress::new(out) };

    let finished =
        tokio::time::timeout(*args.timeout, call.run(args.message().into(), card.capabilities.streaming)).await;
    let outcome = call.progress.finish()?;
    finished.map_err(|_| anyhow!("the task did not end within {}", args.timeout))??;
    if args.json {
        writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string_pretty(&outcome)?))?;
    }
    match outcome {
        Event::Task(task) if task.status.state.is_interrupted() => {
            eprintln!("To answer, send again with --task {}", printable(&task.id));
            Ok(ExitCode::from(ASKED))
        }
        Event::Task(task) if task.status.state != TaskState::Completed => {
            bail!("the task ended as {}", task.status.state)
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl Args {
    fn message(&self) -> Message {
        let data = self.data.clone().map(|data| Content::Data(data).into());
        Message {
            task_id: self.task.clone().unwrap_or_default(),
            context_id: self.context.clone().unwrap_or_default(),
            metadata: self.skill.as_ref().map(|skill| Json::of(&json!({"skillId": skill}))),
            ..Message::new(Role::User, [Part::text(&self.text)].into_iter().chain(data).collect())
        }
    }
}

struct Call {
    client: Client,
    context: Context,
    progress: Progress<Box<dyn Write>>,
}

impl Call {
    async fn run(&mut self, mut send: SendRequest, streaming: bool) -> anyhow::Result<()> {
        let answering = !send.message.task_id.is_empty();
        if answering {
            let asked = self.get(&send.message.task_id).await.context("cannot read the task")?;
            // Some agents start a new context unless told the task's own.
            send.message.context_id.clone_from(asked.ids().1);
            self.progress.resume(asked);
        }
        if !(streaming && self.stream(&send).await?) {
            // Polling after an answer could not tell the old question from a new one, so that blocks.
            send.configuration.return_immediately = !answering;
            match self.client.call(&Request::Send(send), &self.context).await?.response {
                Response::Event(event) => self.progress.show(event, true)?,
                _ => bail!("the agent answered with neither a task nor a message"),
            }
        }
        self.poll().await
    }

    /// Sends as a stream, and reads it for as long as it lasts. False if the agent will not stream.
    async fn stream(&mut self, send: &SendRequest) -> anyhow::Result<bool> {
        let mut events = match self.client.stream(&Request::SendStreaming(send.clone()), &self.context).await {
            Err(failure) if failure.is_unsupported() => return Ok(false),
            opened => opened?,
        };
        while !self.progress.is_settled() {
            match events.next().await {
                Some(Ok(event)) => self.progress.show(event, events.is_plain())?,
                // The task outlives its stream.
                Some(Err(Failure::Interrupted(_))) | None => break,
                Some(Err(failure)) => return Err(failure.into()),
            }
        }
        Ok(true)
    }

    async fn poll(&mut self) -> anyhow::Result<()> {
        let (mut pause, mut failures) = (FIRST_POLL, 0);
        while !self.progress.is_settled() {
            let id = self.progress.task_id().context("the agent hung up before it named a task")?.clone();
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(SLOWEST_POLL);
            match self.get(&id).await {
                Ok(snapshot) => {
                    failures = 0;
                    self.progress.show(snapshot, false)?;
                }
                Err(Failure::NotSent { .. } | Failure::Interrupted(_)) if failures < POLL_TRIES => failures += 1,
                Err(failure) => return Err(failure).context("cannot follow the task"),
            }
        }
        Ok(())
    }

    async fn get(&self, id: &Text) -> Result<Event, Failure> {
        let request = Request::GetTask(GetTask { id: id.clone(), ..GetTask::default() });
        match self.client.call(&request, &self.context).await?.response {
            Response::Task(task) => Ok(Event::Task(task)),
            _ => Err(Failure::Invalid("the agent did not answer with a task".into())),
        }
    }
}
