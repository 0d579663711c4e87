//! Media types against the modes that a card declares.

use crate::a2a::{Content, Part, Text};

const TEXT: &str = "text/plain";
const JSON: &str = "application/json";
const ANY: &str = "*/*";

/// A longer list counts as any type, so that a card cannot make every part costly to judge.
const MAX_MODES: usize = 64;

/// A list of declared modes, each as a media type or a range such as `image/*`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Modes(Vec<Text>);

/// How a part relates to the declared modes, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Declared,
    /// Nothing is declared, or the part does not say enough about itself.
    Unknown,
    Undeclared,
}

impl Modes {
    /// These modes and some more.
    pub fn and<'a>(&self, more: impl IntoIterator<Item = &'a Text>) -> Self {
        let mut modes = self.0.clone();
        for mode in more {
            // A word that is no media type could mean anything, so it restricts nothing.
            let mode = if mode.contains('/') { essence(mode).to_ascii_lowercase().into() } else { Text::from(ANY) };
            if !modes.contains(&mode) {
                modes.push(mode);
            }
            if modes.len() > MAX_MODES {
                return Self(vec![ANY.into()]);
            }
        }
        Self(modes)
    }

    pub fn new(modes: &[Text]) -> Self {
        Self::default().and(modes)
    }

    /// The first few, in words.
    pub fn summary(&self) -> Text {
        let shown: Vec<_> = self.0.iter().take(8).map(|mode| mode.chars().take(100).collect::<String>()).collect();
        format!("{}{}", shown.join(" or "), if self.0.len() > shown.len() { " or others" } else { "" }).into()
    }

    /// Judges a part against the modes. A doubtful case is `Unknown`, not `Undeclared`.
    pub fn fit(&self, part: &Part) -> Fit {
        let Some(media_type) = media_type(part).filter(|_| !self.0.is_empty()) else { return Fit::Unknown };
        if self.0.iter().any(|mode| covers(mode, media_type)) {
            return Fit::Declared;
        }
        // In 0.3, text and data cannot be labelled: bare text may well be the Markdown that was declared.
        let related = |mode: &Text| part.media_type.is_empty() && family(mode) == family(media_type);
        if self.0.iter().any(related) { Fit::Unknown } else { Fit::Undeclared }
    }

    /// Whether the card clearly promises to accept this input. Strict, so that a caller cannot get an agent blamed with
    /// an odd media type: no agent takes every type under `image/*`, every charset, or text labelled as an image.
    pub fn promises(&self, part: &Part) -> bool {
        let kind = match part.content {
            Content::Text(_) => Family::Text,
            Content::Data(_) => Family::Json,
            Content::Raw(_) | Content::Url(_) => Family::File,
        };
        let Some(media_type) = media_type(part).filter(|media_type| family(media_type) == kind) else { return false };
        self.0.iter().any(|mode| match part.media_type.as_str() {
            "" => mode != ANY && covers(mode, media_type),
            label => !mode.ends_with('*') && mode.eq_ignore_ascii_case(label),
        })
    }

    /// Whether a caller that accepts these modes can be served at all.
    pub fn serves(&self, accepted: &[Text]) -> bool {
        accepted.is_empty() || accepted.iter().any(|wanted| self.0.iter().any(|mode| mode == wanted))
    }
}

/// A part's type in a form that is safe as evidence, since the label is the agent's own text.
pub(super) fn label(part: &Part) -> Text {
    let token = |byte: u8| byte.is_ascii_alphanumeric() || b"/.+-_".contains(&byte);
    media_type(part).filter(|name| name.len() <= 100 && name.bytes().all(token)).unwrap_or("a malformed type").into()
}

fn media_type(part: &Part) -> Option<&str> {
    match (essence(&part.media_type), &part.content) {
        (labelled, _) if labelled.contains('/') => Some(labelled),
        (_, Content::Text(_)) => Some(TEXT),
        (_, Content::Data(_)) => Some(JSON),
        (_, Content::Raw(_) | Content::Url(_)) => None,
    }
}

/// Without parameters such as `charset`.
fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

fn covers(mode: &str, media_type: &str) -> bool {
    match mode.strip_suffix('*') {
        Some("*/") => true,
        Some(prefix) => media_type.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)),
        None => mode.eq_ignore_ascii_case(media_type),
    }
}

#[derive(PartialEq)]
enum Family {
    Text,
    Json,
    File,
}

fn family(media_type: &str) -> Family {
    match media_type {
        _ if covers("text/*", media_type) => Family::Text,
        _ if covers(JSON, media_type) || media_type.ends_with("+json") => Family::Json,
        _ => Family::File,
    }
}

#[cfg(test)]
mod tests {
    use super::Fit::*;
    use super::*;

    fn modes(list: &str) -> Modes {
        Modes::new(&list.split_whitespace().map(Text::from).collect::<Vec<_>>())
    }

    fn file(media_type: &str) -> Part {
        Part { media_type: media_type.into(), ..Content::Raw("AA==".into()).into() }
    }

    #[test]
    fn modes_are_read_leniently() {
        for (declared, part, fit) in [
            ("text/plain", Part::text("a"), Declared),
            ("application/json", Part::data(&1), Declared),
            ("documents", file("application/pdf"), Declared),
            ("image/*", file("IMAGE/PNG"), Declared),
            ("Text/Plain;charset=utf-8", file("text/plain; charset=ascii"), Declared),
            (&(0..65).map(|n| format!("x/{n} ")).collect::<String>(), Part::text("a"), Declared),
            ("", file("image/png"), Unknown),
            ("text/plain", file(""), Unknown),
            ("text/markdown", Part::text("a"), Unknown),
            ("application/ld+json", Part::data(&1), Unknown),
            ("application/json image/*", Part::text("a"), Undeclared),
            ("text/plain", Part::data(&1), Undeclared),
            ("image/png", file("image/jpeg"), Undeclared),
        ] {
            assert_eq!(modes(declared).fit(&part), fit, "{declared}: {part:?}");
        }
    }

    #[test]
    fn only_plainly_declared_input_is_promised() {
        let text = |label: &str| Part { media_type: label.into(), ..Part::text("a") };
        for (declared, part, promised) in [
            ("text/plain image/png", file("Image/PNG"), true),
            ("text/*", text(""), true),
            ("*/*", text(""), false),
            ("image/*", file("image/x-made-up"), false),
            ("image/*", file("image/*"), false),
            ("image/png", text("image/png"), false),
            ("text/plain", text("nonsense"), false),
            ("text/plain", text("text/plain; charset=utf-7"), false),
        ] {
            assert_eq!(modes(declared).promises(&part), promised, "{declared}: {part:?}");
        }
        assert_eq!(label(&file("x/<b>secret</b>")), "a malformed type");
    }
}
