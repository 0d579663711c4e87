//! Makes text from agents, callers and cards safe to show in a terminal.

use std::borrow::Cow;
use std::fmt::Display;

/// `text` on one line, with control characters and direction overrides written as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, acts_on_terminal, char::escape_default)
}

/// Like [`printable`], but line feeds and tabs stay, for text that is shown as a block.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    escape(text, |c| acts_on_terminal(c) && !matches!(c, '\n' | '\t'), char::escape_default)
}

/// The same JSON value, with the characters escaped that JSON allows in a string and a terminal obeys.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, |c| acts_on_terminal(c) && !c.is_ascii_whitespace(), |c| format!("\\u{:04x}", u32::from(c)))
}

fn acts_on_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape<E: Display>(text: &str, unsafe_char: impl Fn(char) -> bool, escaped: impl Fn(char) -> E) -> Cow<'_, str> {
    if !text.contains(&unsafe_char) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if unsafe_char(c) {
            shown += &escaped(c).to_string();
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(printable("a\x1b[2Jb\r\n\u{9b}\u{202e}"), r"a\u{1b}[2Jb\r\n\u{9b}\u{202e}");
        assert_eq!(printable_lines("a\n\tb\r"), "a\n\tb\\r");
        assert_eq!(printable_json("[\"\u{9b}\",\t1]"), "[\"\\u009b\",\t1]");
        assert_eq!(printable("Grüße, \"世界\""), "Grüße, \"世界\"");
    }
}
