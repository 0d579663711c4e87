//! Makes text from agents, callers and cards safe to show in a terminal.

use std::borrow::Cow;

/// `text` on one line, with control characters and direction overrides written as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, acts_on_terminal)
}

/// Like [`printable`], but line feeds and tabs stay, for text that is shown as a block.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    escape(text, |c| acts_on_terminal(c) && !matches!(c, '\n' | '\t'))
}

fn acts_on_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, unsafe_char: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&unsafe_char) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if unsafe_char(c) {
            shown.extend(c.escape_default());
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
        assert_eq!(printable("Grüße, \"世界\""), "Grüße, \"世界\"");
    }
}
