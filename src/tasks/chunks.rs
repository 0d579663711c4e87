//! Puts together text that an agent sent in chunks.

use crate::a2a::{Content, Message, Part, Text};

/// The text of `parts`, if they hold nothing else.
pub(super) fn only_text(parts: &[Part]) -> Option<String> {
    parts.iter().map(Part::as_text).collect()
}

/// Roughly the memory that parts take while they wait to be written.
pub(super) fn held_size(parts: &[Part]) -> usize {
    parts.iter().map(Part::size).sum::<usize>() + 64 * (parts.len() + 1)
}

/// The same parts, with adjacent text parts merged where their other fields are equal.
pub(super) fn join(parts: &[Part]) -> Vec<Part> {
    let alike = |a: &Part, b: &Part| {
        let described_alike =
            (&a.media_type, &a.filename, &a.metadata, &a.extra) == (&b.media_type, &b.filename, &b.metadata, &b.extra);
        a.as_text().is_some() && b.as_text().is_some() && described_alike
    };
    let one = |run: &[Part]| match only_text(run) {
        Some(text) if run.len() > 1 => Part { content: Content::Text(text.into()), ..run[0].clone() },
        _ => run[0].clone(),
    };
    parts.chunk_by(alike).map(one).collect()
}

/// Whether `texts` are a model's tokens, and not lines or notes: most are cut at a space, or are many and
/// very short in a script that has no spaces.
pub(super) fn are_tokens<'a>(texts: impl Iterator<Item = &'a str>) -> bool {
    let texts: Vec<_> = texts.filter(|text| !text.is_empty()).collect();
    let is_unspaced = |c: char| matches!(c, '\u{e00}'..='\u{eff}' | '\u{3000}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}');
    let unspaced = |text: &str| texts.len() >= 4 && text.chars().count() <= 3 && text.chars().all(is_unspaced);
    let cuts =
        texts.array_windows().filter(|[a, b]| a.ends_with(' ') || b.starts_with(' ') || unspaced(a) && unspaced(b));
    texts.len() > 1 && cuts.count() * 2 >= texts.len() - 1
}

/// Whether messages that share an id are separate notes, such as "Step 1" and "Thinking", rather than chunks of one
/// text.
pub(super) fn are_notes<'a>(messages: impl DoubleEndedIterator<Item = &'a Message>) -> bool {
    let is_note = |text: String| {
        text.starts_with(char::is_uppercase) && text.trim() == text && (text.contains(' ') || text.len() >= 7)
    };
    let mut texts = messages.map(Message::text);
    texts.next_back().is_some_and(|last| !last.starts_with(|c: char| c.is_lowercase() || c == ' '))
        && texts.all(is_note)
}

/// Whether a second message with this `text` is a duplicate. A single character may well be the next token, as in "1",
/// "1".
pub(super) fn can_be_repeated(text: &str) -> bool {
    text.chars().nth(1).is_some()
}

/// One message that came in several events under the same id.
#[derive(Debug)]
pub(super) struct ChunkedMessage {
    /// The first event, with the parts of all.
    message: Message,
    /// Its text so far.
    text: String,
    chunks: usize,
    /// Each event holds all the text so far.
    cumulative: bool,
    /// Copies of the first chunk. They count as chunks only if another follows.
    repeats: usize,
}

impl ChunkedMessage {
    pub fn new(first: Message) -> Self {
        let text = first.parts.iter().filter_map(Part::as_text).collect();
        Self { message: first, text, chunks: 1, cumulative: false, repeats: 0 }
    }

    /// Undoes a wrong guess that the events are cumulative, and says whether it did. In "1", "10", "0" the second chunk
    /// only happens to begin with the first. After a correction, the parts that `push` returned earlier are invalid.
    pub fn correct(&mut self, next: &Message) -> bool {
        let was_chunk = self.cumulative
            && self.chunks == 2
            && only_text(&next.parts).is_some_and(|text| !text.starts_with(&self.text));
        if was_chunk {
            let first = self.message.parts[..self.message.parts.len() - 1].to_vec();
            self.text.insert_str(0, &first.iter().filter_map(Part::as_text).collect::<String>());
            self.message.parts.splice(..0, first);
            self.cumulative = false;
        }
        was_chunk
    }

    /// Takes in the next event, and gives the parts that it adds.
    pub fn push(&mut self, next: Message) -> Vec<Part> {
        self.correct(&next);
        let text = only_text(&next.parts);
        if next.metadata.is_some() {
            self.message.metadata = next.metadata;
        }
        let rest = text.as_deref().and_then(|text| text.strip_prefix(&self.text)).filter(|_| !self.text.is_empty());
        let rest = rest.filter(|rest| !rest.is_empty() || can_be_repeated(&self.text));
        if rest == Some("") || text.is_none() && next.parts == self.message.parts {
            self.repeats += usize::from(self.chunks == 1);
            return Vec::new();
        }
        let added = match rest {
            Some(rest) if self.cumulative || self.chunks == 1 => {
                self.cumulative = true;
                vec![Part { content: Content::Text(rest.into()), ..next.parts[0].clone() }]
            }
            _ => {
                self.cumulative = false;
                let copies = std::iter::repeat_n(&self.message.parts, self.repeats).flatten().cloned();
                copies.chain(next.parts).collect()
            }
        };
        (self.chunks, self.repeats) = (self.chunks + 1, 0);
        self.text.extend(added.iter().filter_map(Part::as_text));
        self.message.parts.extend_from_slice(&added);
        added
    }

    /// Whether more than one event has added to it.
    pub fn is_chunked(&self) -> bool {
        self.chunks > 1
    }

    /// The id that its events share.
    pub fn id(&self) -> &Text {
        &self.message.message_id
    }

    /// Its text so far.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The parts so far, a chunk each.
    pub fn parts(&self) -> &[Part] {
        &self.message.parts
    }

    /// The message as one.
    pub fn whole(mut self) -> Message {
        if self.is_chunked() {
            self.message.parts = join(&self.message.parts);
        }
        self.message
    }

    /// Joins the chunks of one message.
    pub fn join(messages: impl IntoIterator<Item = Message>) -> Option<Message> {
        let mut messages = messages.into_iter();
        let mut chunked = Self::new(messages.next()?);
        messages.for_each(|message| drop(chunked.push(message)));
        Some(chunked.whole())
    }

    /// Combines several whole messages into one. Their parts stay separate, unless they are a model's tokens.
    pub fn join_all(mut wholes: Vec<Message>) -> Option<Message> {
        let last = wholes.pop()?;
        if wholes.is_empty() {
            return Some(last);
        }
        let mut parts: Vec<_> = wholes.into_iter().flat_map(|message| message.parts).chain(last.parts).collect();
        if are_tokens(parts.iter().filter_map(Part::as_text)) {
            parts = join(&parts);
        }
        Some(Message { parts, ..last })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::Role;

    #[test]
    fn chunks_add_up_however_they_are_told() {
        for (chunks, whole) in [
            (&["po", "n", "g"][..], "pong"),
            (&["po", "pon", "pong", "pong"], "pong"),
            (&["po", "n", "g", "pong"], "pong"),
            (&["pong", "pong"], "pong"),
            (&["1", "1"], "11"),
            (&["1", "10", "0"], "1100"),
            (&["ha", "ha", "!"], "haha!"),
            (&["", "b", "o", "o", "k"], "book"),
        ] {
            let messages = chunks.iter().map(|text| Message::new(Role::Agent, vec![Part::text(*text)]));
            assert_eq!(ChunkedMessage::join(messages).unwrap().parts, [Part::text(whole)], "{chunks:?}");
        }
    }

    #[test]
    fn tokens_are_told_from_lines() {
        assert!(are_tokens(["Hel", "lo", " wor", "ld", " again"].into_iter()));
        assert!(are_tokens(["你好", "，", "世界", "。"].into_iter()));
        assert!(
            !are_tokens(["正在查询", "正在计算"].into_iter()) && !are_tokens(["Ищу", "Жду", "Ищу", "Уфа"].into_iter())
        );
        assert!(!are_tokens(["Reading the order", "Pricing it", "Total: 42"].into_iter()));
        assert!(!are_tokens(["one "].into_iter()));
    }
}
