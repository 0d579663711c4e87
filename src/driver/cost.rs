//! Reads what an agent says that its task has cost, before a view can cut that.

use crate::a2a::{Artifact, Event, Json, Message, Part};
use crate::units::Amount;
use crate::views::{Path, Value};

/// The last amount at `path` in the event's metadata and data parts.
pub(super) fn reported_in(event: &Event, path: &Path) -> Option<Amount> {
    let (artifacts, metadata) = match event {
        Event::Task(task) => (task.artifacts.as_slice(), &task.metadata),
        Event::ArtifactUpdate(update) => (std::slice::from_ref(&update.artifact), &update.metadata),
        Event::StatusUpdate(update) => (&[][..], &update.metadata),
        Event::Message(_) => (&[][..], &None),
    };
    let message = match event {
        Event::Message(message) => Some(message),
        _ => event.status().and_then(|status| status.message.as_ref()),
    };
    let in_artifacts = artifacts.iter().flat_map(|Artifact { parts, metadata, .. }| documents(parts, metadata));
    let in_message = message.into_iter().flat_map(|Message { parts, metadata, .. }| documents(parts, metadata));
    in_artifacts.chain(in_message).chain(metadata).rev().find_map(|json| amount_at(path, json))
}

fn documents<'a>(parts: &'a [Part], metadata: &'a Option<Json>) -> impl DoubleEndedIterator<Item = &'a Json> {
    parts.iter().filter_map(Part::as_data).chain(metadata)
}

fn amount_at(path: &Path, json: &Json) -> Option<Amount> {
    match path.select(&Value::parse(json.get())?).last()? {
        Value::Number(amount) | Value::String(amount) => amount.parse().ok(),
        _ => None,
    }
}
