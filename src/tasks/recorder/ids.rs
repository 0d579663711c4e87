//! Keeps the ids that only the agent should know out of what callers see.
//!
//! Agents put them inside the ids of artifacts and messages, in names, metadata and errors. Parts are
//! payload, and stay as they are.

use crate::a2a::{Json, Message, Text};
use crate::tasks::TaskRecord;

/// A shorter id would match ordinary words, and gives nothing away.
const SHORTEST_IN_NAMES: usize = 4;
/// Metadata has numbers and keys, which a short id could match by chance.
const SHORTEST_IN_METADATA: usize = 8;
/// An agent that names a new context in each event must not slow down its task.
const MOST_IDS: usize = 16;

/// Pairs of an id at the agent and the id that callers know for the same thing.
pub(super) struct PrivateIds {
    /// If false, the ids are recognised but not translated.
    are_hidden: bool,
    /// The task first, since its id may hold the context's.
    task_and_context: Vec<(Text, Text)>,
    /// One for each turn.
    messages: Vec<(Text, Text)>,
    /// The numbers of turns and of pending turns at the last `follow`. The ids change only when these do.
    followed: (usize, usize),
}

impl PrivateIds {
    pub fn new(are_hidden: bool) -> Self {
        Self { are_hidden, task_and_context: Vec::new(), messages: Vec::new(), followed: (0, 0) }
    }

    /// Adds the ids that the record has gained since the last call.
    pub fn follow(&mut self, record: &TaskRecord) {
        let turns = (record.turns().len(), record.pending_turns().len());
        if std::mem::replace(&mut self.followed, turns) == turns {
            return;
        }
        let summary = record.summary();
        for remote in [&summary.remote, record.remote()] {
            if self.is_new(&remote.task_id) {
                self.task_and_context.insert(0, (remote.task_id.clone(), summary.id.text()));
            }
            self.add_context(record, &remote.context_id);
        }
        for turn in record.turns()[self.messages.len()..].iter().map(|turn| turn.turn()) {
            self.messages.push((record.upstream_message_id(turn), turn.request.message.message_id.clone()));
        }
    }

    /// Learns the agent's id for the context, which it may name only in a later event.
    pub fn add_context(&mut self, record: &TaskRecord, id: &Text) {
        if self.is_new(id) && self.task_and_context.len() < MOST_IDS {
            self.task_and_context.push((id.clone(), record.summary().context_id.clone()));
        }
    }

    fn is_new(&self, id: &Text) -> bool {
        !id.is_empty() && self.task_and_context.iter().all(|(known, _)| known != id)
    }

    /// The id under which the agent sees the oldest pending turn.
    pub fn of_next_turn(&mut self, record: &TaskRecord) -> Text {
        self.follow(record);
        self.messages[record.turns().len() - record.pending_turns().len()].0.clone()
    }

    /// The number of the turn that the agent knows by this message id.
    pub fn turn_of(&self, message_id: &str) -> Option<usize> {
        self.messages.iter().position(|(theirs, _)| theirs == message_id)
    }

    /// Whether `message` only repeats one of the caller's.
    pub fn is_echo(&self, record: &TaskRecord, message: &Message) -> bool {
        let turn = self.turn_of(&message.message_id).map(|turn| record.turns()[turn].turn());
        turn.is_some_and(|turn| turn.request.message.parts == message.parts)
    }

    fn replace(&self, text: &str, shortest: usize) -> Option<String> {
        if !self.are_hidden || text.len() < shortest {
            return None;
        }
        let mut replaced: Option<String> = None;
        for (theirs, ours) in self.task_and_context.iter().chain(&self.messages) {
            let current = replaced.as_deref().unwrap_or(text);
            if theirs.len() >= shortest && current.contains(theirs.as_str()) {
                replaced = Some(current.replace(theirs.as_str(), ours));
            }
        }
        replaced
    }

    /// Translates the ids in an id, a name or a sentence.
    pub fn in_text(&self, text: &mut Text) {
        if let Some(replaced) = self.replace(text, SHORTEST_IN_NAMES) {
            *text = replaced.into();
        }
    }

    /// Translates a message's id, and keeps it distinct from the id of the caller's own message.
    pub fn in_message_id(&self, id: &mut Text) {
        match self.turn_of(id) {
            Some(turn) => *id = smol_str::format_smolstr!("{}-reply", self.messages[turn].1),
            None => self.in_text(id),
        }
    }

    /// Translates the ids in metadata. A caller's id may need escaping there, so each string is done on its own.
    pub fn in_json(&self, json: &mut Option<Json>) {
        let Some(text) = json.as_ref().map(Json::get).filter(|text| self.replace(text, SHORTEST_IN_METADATA).is_some())
        else {
            return;
        };
        let replaced = STRING.replace_all(text, |literal: &regex::Captures<'_>| {
            let string = serde_json::from_str::<String>(&literal[0]).ok();
            let replaced = string.and_then(|string| self.replace(&string, SHORTEST_IN_METADATA));
            replaced.map_or_else(|| literal[0].to_owned(), |string| Json::of(&string).get().to_owned())
        });
        *json = replaced.parse().ok();
    }
}

static STRING: std::sync::LazyLock<regex::Regex> =
    std::sync::LazyLock::new(|| regex::Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("the pattern is valid"));
