//! Prints a task's events as they come.

use std::io::{self, Write};

use crate::a2a::{ArtifactUpdate, Content, Event, Json, Part, Text};
use crate::cli::text::{printable, printable_lines};

pub(super) struct Progress<W> {
    out: W,
    /// The artifact whose text the current line holds.
    open_line: Option<Text>,
}

impl<W: Write> Progress<W> {
    pub fn new(out: W) -> Self {
        Self { out, open_line: None }
    }

    pub fn show(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Message(reply) => self.line("reply", &describe(&reply.parts))?,
            Event::StatusUpdate(update) => {
                let said = update.status.message.as_ref().map(|message| describe(&message.parts));
                let said = said.or_else(|| branch_line(update.metadata.as_ref()?));
                self.line(update.status.state.name(), &said.unwrap_or_default())?;
            }
            Event::ArtifactUpdate(update) => self.chunk(update)?,
            Event::Task(_) => {}
        }
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_line()
    }

    /// Appended text runs on, as it was written.
    fn chunk(&mut self, ArtifactUpdate { artifact, append, .. }: &ArtifactUpdate) -> io::Result<()> {
        if !append || self.open_line.as_ref() != Some(&artifact.artifact_id) {
            self.line("artifact", if artifact.name.is_empty() { &artifact.artifact_id } else { &artifact.name })?;
            self.open_line = Some(artifact.artifact_id.clone());
        }
        write!(self.out, "{}", printable_lines(&describe(&artifact.parts)))
    }

    pub fn line(&mut self, label: &str, text: &str) -> io::Result<()> {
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
