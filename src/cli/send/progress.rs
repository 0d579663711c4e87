//! Puts a task together from its events and snapshots, and prints what is new in each.

use std::io::{self, Write};

use indexmap::IndexMap;

use crate::a2a::{Artifact, Content, Event, Json, Message, Part, Task, TaskStatus, Text};
use crate::cli::text::{printable, printable_lines};

pub(super) struct Progress<W> {
    out: W,
    /// Without its artifacts.
    task: Task,
    artifacts: IndexMap<Text, Artifact>,
    reply: Option<Message>,
    /// The status is the question that is being answered, and so is no reason to stop.
    stale: bool,
    /// The artifact whose text the current line holds.
    open_line: Option<Text>,
}

impl<W: Write> Progress<W> {
    pub fn new(out: W) -> Self {
        Self { out, task: Task::default(), artifacts: IndexMap::new(), reply: None, stale: false, open_line: None }
    }

    /// Starts from a task that the user has seen already.
    pub fn resume(&mut self, snapshot: Event) {
        if let Event::Task(mut task) = snapshot {
            self.artifacts =
                task.artifacts.drain(..).map(|artifact| (artifact.artifact_id.clone(), artifact)).collect();
            (self.task, self.stale) = (task, true);
        }
    }

    pub fn task_id(&self) -> Option<&Text> {
        Some(&self.task.id).filter(|id| !id.is_empty())
    }

    /// Whether the agent has replied, ended the task, or asked back.
    pub fn is_settled(&self) -> bool {
        self.reply.is_some() || (!self.stale && self.task.status.state.is_settled())
    }

    /// Takes in an event, which `is_result` if it is the one answer to the send.
    pub fn show(&mut self, event: Event, is_result: bool) -> io::Result<()> {
        self.stale &= !is_result;
        let (id, context_id) = event.ids();
        if self.task.id.is_empty() && !id.is_empty() && !matches!(event, Event::Message(_)) {
            (self.task.id, self.task.context_id) = (id.clone(), context_id.clone());
            self.line("task", &format!("{id} in context {context_id}"))?;
        }
        match event {
            Event::Message(message) => {
                self.line("reply", &describe(&message.parts))?;
                if self.task.id.is_empty() || self.stale || is_result {
                    self.reply = Some(message);
                }
            }
            Event::StatusUpdate(update) => {
                self.stale = false;
                match update.metadata.as_ref().and_then(branch_line) {
                    Some(line) if update.status.message.is_none() => {
                        self.line(update.status.state.name(), &line)?;
                        self.task.status = update.status;
                    }
                    _ => self.status(update.status)?,
                }
            }
            Event::ArtifactUpdate(update) => {
                self.parts(&update.artifact, 0, update.append)?;
                update.apply_to(&mut self.artifacts);
            }
            Event::Task(Task { artifacts, status, history, metadata, .. }) => {
                for artifact in artifacts {
                    let known = self.artifacts.get(&artifact.artifact_id).map(|known| known.parts.as_slice());
                    let shown = known.filter(|known| artifact.parts.starts_with(known)).map_or(0, <[Part]>::len);
                    self.parts(&artifact, shown, shown > 0)?;
                    self.artifacts.insert(artifact.artifact_id.clone(), artifact);
                }
                (self.task.history, self.task.metadata) = (history, metadata);
                self.status(status)?;
            }
        }
        self.out.flush()
    }

    /// The reply, or the task as it stands.
    pub fn finish(mut self) -> io::Result<Event> {
        self.end_line()?;
        let task = Task { artifacts: self.artifacts.into_values().collect(), ..self.task };
        Ok(self.reply.map_or(Event::Task(task), Event::Message))
    }

    fn status(&mut self, status: TaskStatus) -> io::Result<()> {
        if (status.state, &status.message) != (self.task.status.state, &self.task.status.message) {
            self.stale = false;
            let said = status.message.as_ref().map(|message| describe(&message.parts));
            self.line(status.state.name(), &said.unwrap_or_default())?;
        }
        self.task.status = status;
        Ok(())
    }

    /// Prints an artifact's parts after the first `skip`. Appended text runs on, as it was written.
    fn parts(&mut self, artifact: &Artifact, skip: usize, append: bool) -> io::Result<()> {
        let new = &artifact.parts[skip..];
        if new.is_empty() {
            return Ok(());
        }
        if !append || self.open_line.as_ref() != Some(&artifact.artifact_id) {
            self.line("artifact", if artifact.name.is_empty() { &artifact.artifact_id } else { &artifact.name })?;
            self.open_line = Some(artifact.artifact_id.clone());
        }
        write!(self.out, "{}", printable_lines(&describe(new)))
    }

    fn line(&mut self, label: &str, text: &str) -> io::Result<()> {
        self.end_line()?;
        writeln!(self.out, "{}", format!("[{}] {}", printable(label), printable_lines(text)).trim_end())
    }

    fn end_line(&mut self) -> io::Result<()> {
        self.open_line.take().map_or(Ok(()), |_| writeln!(self.out))
    }
}

/// The progress of a flow, which is in the metadata of its statuses.
fn branch_line(metadata: &Json) -> Option<String> {
    let metadata: serde_json::Value = metadata.parse().ok()?;
    let branch = &metadata["gateway"]["branch"];
    Some(format!("{}: {}", branch["name"].as_str()?, branch["state"].as_str()?))
}

/// Text as it is, and each other part on a line of its own.
fn describe(parts: &[Part]) -> String {
    let mut text = String::new();
    for (index, part) in parts.iter().enumerate() {
        if index > 0 && (part.as_text().is_none() || parts[index - 1].as_text().is_none()) {
            text.push('\n');
        }
        let file = |place: &str| {
            let words: Vec<_> =
                [&*part.filename, &*part.media_type, place].into_iter().filter(|word| !word.is_empty()).collect();
            format!("(file: {})", words.join(", "))
        };
        match &part.content {
            Content::Text(words) => text.push_str(words),
            Content::Data(data) => text.push_str(data.get()),
            Content::Url(url) => text.push_str(&file(url)),
            Content::Raw(base64) => {
                text.push_str(&file(&format!("{} bytes", base64.trim_end_matches('=').len() * 3 / 4)))
            }
        }
    }
    text
}
