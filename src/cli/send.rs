//! `send`: calls any agent directly, and shows its task until that ends or asks back.

mod progress;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context as _, anyhow, bail};
use serde_json::json;

use self::progress::Progress;
use super::remote::Remote;
use super::text::{printable, printable_json};
use crate::a2a::{Content, Event, GetTask, Json, Message, Part, Request, Response, Role, Task, TaskState, Text};
use crate::config::Config;
use crate::directory::{self, Listing};
use crate::tasks::Mode;
use crate::units::Span;
use crate::upstream::{Client, Context, DirectTask};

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
    let mut progress = Progress::new(out);

    let turn = take_turn(client, context, args.message(), card.capabilities.streaming, &mut progress);
    let finished = tokio::time::timeout(*args.timeout, turn).await;
    progress.finish()?;
    let outcome = finished.map_err(|_| anyhow!("the task did not end within {}", args.timeout))??;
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

/// Sends `message`, and gives the agent's reply, or the task once it has ended or asks back.
async fn take_turn(
    client: Client,
    context: Context,
    message: Message,
    streams: bool,
    progress: &mut Progress<impl Write>,
) -> anyhow::Result<Event> {
    let asked = match message.task_id.is_empty() {
        true => None,
        false => Some(read_open_task(&client, &context, &message.task_id).await.context("cannot answer the task")?),
    };
    let mode = match (streams, &asked) {
        (true, _) => Mode::Stream,
        // Polling after an answer could not at once tell the old question from a new one.
        (false, Some(_)) => Mode::Blocking,
        (false, None) => Mode::Poll,
    };
    let mut unnamed = asked.is_none();
    let mut task = DirectTask::new(client, context, message.into(), asked, mode);
    while !task.is_settled() {
        task.step(|_, _| ()).await;
        let remote = task.record().remote();
        if unnamed && !remote.task_id.is_empty() {
            unnamed = false;
            progress.line("task", &format!("{} in context {}", remote.task_id, remote.context_id))?;
        }
        let events = task.take_events();
        if task.reply().is_none() && task.outcome().is_ok() {
            events.iter().try_for_each(|event| progress.show(event))?;
        }
    }
    task.outcome()?;
    let Some(reply) = task.reply().cloned() else { return Ok(Event::Task(task.task())) };
    let reply = Event::Message(Message { context_id: task.task().context_id, ..reply });
    progress.show(&reply)?;
    Ok(reply)
}

async fn read_open_task(client: &Client, context: &Context, id: &Text) -> anyhow::Result<Task> {
    let request = Request::GetTask(GetTask { id: id.clone(), ..GetTask::default() });
    match client.call(&request, context).await?.response {
        Response::Task(task) if task.status.state.is_terminal() => bail!("it has ended as {}", task.status.state),
        Response::Task(task) => Ok(task),
        _ => bail!("the agent did not answer with a task"),
    }
}
