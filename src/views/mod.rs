//! Allow-list filters over what agents say. No I/O.
//!
//! A view fails closed: whatever it cannot read as JSON is withheld unless the operator allows it.

mod path;
mod step;
mod text;
mod value;

use foldhash::HashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use path::Path;
use text::Piece;
pub use value::{Fields, Value};

use crate::a2a::{Artifact, Content, Error, Extra, Json, Message, Part, SendConfiguration, SendRequest};
use crate::tasks::{DATA_WITHHELD, FILE_WITHHELD, TEXT_WITHHELD};

/// The fields that may pass. Everything else is cut.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct View {
    /// JSONPaths of what to keep in data parts, JSON in text, metadata and error details.
    pub keep: Vec<Path>,
    /// Let text that is not JSON pass.
    pub text: bool,
    /// Let files pass, unread.
    pub files: bool,
    /// Let text pass in ask-backs alone; in a `request_view`, in the answers to them.
    pub questions: bool,
}

impl View {
    /// Cuts a whole artifact. Its id, name and extensions stay.
    pub fn artifact(&self, artifact: Artifact) -> Artifact {
        Artifact {
            description: self.sentence(&artifact.description).unwrap_or_default().into(),
            parts: self.parts(&artifact.parts, self.text),
            metadata: self.metadata(artifact.metadata),
            extra: Extra::default(),
            ..artifact
        }
    }

    /// Cuts a message; `asking` if it is an ask-back. Its ids, role and extensions stay.
    pub fn message(&self, message: Message, asking: bool) -> Message {
        Message {
            parts: self.parts(&message.parts, self.text || (asking && self.questions)),
            metadata: self.metadata(message.metadata),
            extra: Extra::default(),
            ..message
        }
    }

    /// Cuts metadata; `None` if nothing is left.
    pub fn metadata(&self, metadata: Option<Json>) -> Option<Json> {
        path::retain(&self.keep, &Value::parse(metadata?.get())?).as_ref().map(Value::to_json)
    }

    /// Cuts an agent's error. Its kind stays.
    pub fn error(&self, error: Error) -> Error {
        let message = self.sentence(&error.message).unwrap_or_else(|| TEXT_WITHHELD.to_owned());
        Error { message, details: self.metadata(error.details), ..error }
    }

    /// Cuts what leaves for an agent. A message that names a task counts as an answer, and `skillId` stays.
    pub fn request(&self, request: SendRequest) -> SendRequest {
        let read = |metadata: &Option<Json>| Value::parse(metadata.as_ref()?.get());
        let skill = read(&request.message.metadata).and_then(|metadata| metadata.get("skillId").cloned());
        let answering = !request.message.task_id.is_empty();
        let mut message = self.message(request.message, answering);
        if let Some(skill @ Value::String(_)) = skill {
            message.metadata = Some(read(&message.metadata).unwrap_or_default().with("skillId", skill).to_json());
        }
        SendRequest {
            message,
            configuration: SendConfiguration { extra: Extra::default(), ..request.configuration },
            metadata: self.metadata(request.metadata),
            extra: Extra::default(),
            ..request
        }
    }

    /// Cuts a flow's result, `{"value": ..}`. Unless some path starts with `$.value`, paths start at the value.
    pub fn result(&self, whole: Value) -> Value {
        let value = whole.get("value").map(|value| value.opened(Value::decoded)).unwrap_or_default();
        let shown = self.cut(&whole.with("value", value.clone())).unwrap_or_default();
        let names_value = self.keep.iter().any(|path| path.starts_with("value"));
        let cut = |value: &Value| {
            if !names_value {
                return self.cut(value);
            }
            self.cut(&whole.with("value", value.clone()))?.get("value").cloned().or_else(|| emptied(value))
        };
        let value = match &value {
            Value::String(text) if self.text && shown.get("value").is_none() => {
                Some(cut_text(text, true, cut).0.as_str().into())
            }
            _ => {
                // A string that a path keeps whole stays text. In any other, the paths apply to the JSON inside it.
                let kept = cut(&value);
                let kept = kept.iter().chain(shown.get("value")).flat_map(|kept| kept.items().iter().chain([kept]));
                let sentences: HashSet<_> = kept.filter_map(as_text).collect();
                let is_kept = |item: &Value| as_text(item).is_some_and(|text| sentences.contains(text));
                cut(&value.opened(|item| if is_kept(item) { item.clone() } else { item.embedded() }))
            }
        };
        value.map_or_else(|| shown.clone(), |value| shown.with("value", value))
    }

    /// A sentence for a published card, saying what comes back.
    pub fn describe(&self) -> String {
        let fields: Vec<_> = self.keep.iter().map(Path::to_string).collect();
        let fields = if fields.is_empty() { "none".to_owned() } else { fields.join(", ") };
        let text = match (self.text, self.questions) {
            (true, _) => "passes",
            (false, true) => "is withheld, except in questions",
            (false, false) => "is withheld",
        };
        let files = if self.files { "pass" } else { "are withheld" };
        format!("Only these JSON fields come back: {fields}. Other text {text}. Files {files}.")
    }

    fn parts(&self, parts: &[Part], prose: bool) -> Vec<Part> {
        let mut shown = Vec::new();
        // Neighbouring text parts are read as one, because a stream may split JSON anywhere.
        for run in parts.chunk_by(|a, b| a.as_text().is_some() && b.as_text().is_some()) {
            let part = &run[0];
            match &part.content {
                Content::Text(_) => self.text_run(run, prose, &mut shown),
                Content::Data(data) => shown.push(match Value::parse(data.get()).and_then(|data| self.cut(&data)) {
                    Some(data) => self.refill(part, Content::Data(data.to_json())),
                    None => Part::text(DATA_WITHHELD),
                }),
                file if self.files => shown.push(self.refill(part, file.clone())),
                _ => shown.push(Part::text(FILE_WITHHELD)),
            }
        }
        shown
    }

    fn text_run(&self, run: &[Part], prose: bool, shown: &mut Vec<Part>) {
        let joined: String = run.iter().filter_map(Part::as_text).collect();
        let (text, withheld) = cut_text(&joined, prose, |json| self.cut(json));
        if text == joined {
            shown.extend(run.iter().map(|part| self.refill(part, part.content.clone())));
        } else if !text.is_empty() || !withheld {
            shown.push(self.refill(&run[0], Content::Text(text.into())));
        }
        if withheld {
            shown.push(Part::text(TEXT_WITHHELD));
        }
    }

    /// What may be shown of a description or an error's message.
    fn sentence(&self, text: &str) -> Option<String> {
        self.text.then(|| cut_text(text, true, |json| self.cut(json)).0)
    }

    fn cut(&self, value: &Value) -> Option<Value> {
        path::retain(&self.keep, value).or_else(|| emptied(value))
    }

    /// A copy of `part` with `content`, and with the view applied to its filename and metadata.
    fn refill(&self, part: &Part, content: Content) -> Part {
        Part {
            content,
            filename: if self.files { part.filename.clone() } else { Default::default() },
            media_type: part.media_type.clone(),
            metadata: self.metadata(part.metadata.clone()),
            extra: Extra::default(),
        }
    }
}

/// What may be shown of `text`, with its JSON `cut`, and whether any of it was withheld unread.
fn cut_text(text: &str, prose: bool, cut: impl Fn(&Value) -> Option<Value>) -> (String, bool) {
    let (mut shown, mut withheld) = (String::new(), false);
    for piece in text::split(text) {
        match piece {
            Piece::Prose(words) if prose => shown.push_str(words),
            Piece::Prose(words) => withheld |= !words.trim().is_empty(),
            Piece::Json(json) => {
                shown.extend((!prose && !shown.is_empty()).then_some('\n'));
                shown.push_str(&cut(&json).unwrap_or_default().to_string());
            }
            Piece::Broken => withheld = true,
        }
    }
    (shown, withheld)
}

/// An empty object or list in place of one of which nothing is kept. `None` for a scalar, which has no field to keep.
fn emptied(value: &Value) -> Option<Value> {
    match value {
        Value::Object(_) => Some(Value::Object(Default::default())),
        Value::List(_) => Some(Value::List(Default::default())),
        _ => None,
    }
}

fn as_text(value: &Value) -> Option<&str> {
    if let Value::String(text) = value { Some(text) } else { None }
}

#[cfg(test)]
mod tests;
