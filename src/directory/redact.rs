//! Keeps an agent's address out of the card that callers get, wherever in it the address appears.

use std::net::IpAddr;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use serde_json::{Map, Value};

use crate::a2a::card::Finding;
use crate::a2a::{AgentCard, Text};
use crate::egress::guard;

const WITHHELD: &str = "[address withheld]";

/// Top-level names that resolve only inside somebody's network.
const PRIVATE_NAMES: [&str; 6] = ["localhost", "local", "internal", "svc", "lan", "corp"];

/// A stretch of text that may be one whole URL, without the punctuation that ends a sentence.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[^\s"'`<>(){}|,]*[^\s"'`<>(){}|,.;:!?]"#));
/// Anything in a word that may be a host, with the signs that it is used as one.
static HOST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?<url>//(?:[^/@]*@)?)?(?<host>\[[0-9a-f:.]+\]|[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)(?<port>:[0-9]+)?")
});

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Finds an agent's hosts, and URLs of any private host, in text.
pub(super) struct Redactor<'a> {
    hosts: Vec<&'a str>,
}

impl<'a> Redactor<'a> {
    pub fn new(hosts: impl Iterator<Item = &'a str>) -> Self {
        Self { hosts: hosts.map(|host| host.trim_end_matches('.')).collect() }
    }

    /// Redacts everything but the interfaces and schemes, which are replaced anyway, and [`Self::unavoidable`].
    pub fn card(&self, card: &mut AgentCard, configured_name: &str) {
        if self.finds(&card.name) {
            configured_name.clone_into(&mut card.name);
        }
        self.text(&mut card.description);
        self.text(&mut card.version);
        card.documentation_url.take_if(|url| self.finds(url));
        card.icon_url.take_if(|url| self.finds(url));
        if let Some(provider) = &mut card.provider {
            self.text(&mut provider.organization);
            if self.finds(&provider.url) {
                provider.url.clear();
            }
        }
        for extension in &mut card.capabilities.extensions {
            self.text(&mut extension.description);
            self.object(&mut extension.params);
        }
        let drop_addresses = |list: &mut Vec<Text>| list.retain(|item| !self.finds(item));
        [&mut card.default_input_modes, &mut card.default_output_modes].into_iter().for_each(drop_addresses);
        for skill in &mut card.skills {
            [&mut skill.name, &mut skill.description]
                .into_iter()
                .chain(&mut skill.examples)
                .for_each(|text| self.text(text));
            [&mut skill.tags, &mut skill.input_modes, &mut skill.output_modes].into_iter().for_each(drop_addresses);
        }
    }

    /// The identifiers that hold an address. Callers must send them back exactly, so they are published as they are.
    pub fn unavoidable(&self, card: &AgentCard) -> Vec<Finding> {
        let extensions = card.capabilities.extensions.iter().any(|extension| self.finds(&extension.uri));
        let skills = card.skills.iter().any(|skill| self.finds(&skill.id));
        let fields =
            [(extensions, "capabilities.extensions"), (skills, "skills")].into_iter().filter(|(found, _)| *found);
        let message = "an identifier holds the agent's address, and is published because callers need it";
        fields.map(|(_, field)| Finding::new(field, message)).collect()
    }

    fn object(&self, object: &mut Map<String, Value>) {
        object.retain(|key, _| !self.finds(key));
        object.values_mut().for_each(|value| self.value(value));
    }

    fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(object) => self.object(object),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn text(&self, text: &mut String) {
        if self.finds(text) {
            *text = WORD
                .replace_all(text, |word: &Captures| if self.finds(&word[0]) { WITHHELD } else { &word[0] }.to_owned())
                .into();
        }
    }

    fn finds(&self, text: &str) -> bool {
        // Most words have none of these, and are no address.
        text.split_whitespace().filter(|word| word.contains(['.', ':', '/', '%'])).any(|word| {
            let word = percent_decode_str(word).decode_utf8_lossy().to_lowercase();
            HOST.captures_iter(&word).any(|found| {
                let used_as_address = found.name("url").is_some() || found.name("port").is_some();
                self.is_agents(&found["host"], used_as_address) || (used_as_address && is_private(&found["host"]))
            })
        })
    }

    /// A host of one label, such as `billing`, is also a plain word.
    fn is_agents(&self, host: &str, used_as_address: bool) -> bool {
        self.hosts.iter().any(|hidden| match host.strip_suffix(hidden) {
            Some(prefix) if hidden.contains(['.', ':']) => prefix.is_empty() || prefix.ends_with(['.', '_', '-']),
            Some(prefix) => prefix.is_empty() && used_as_address,
            None => false,
        })
    }
}

/// Whether a host, in lower case, is an address or a name that the public cannot reach.
pub(crate) fn is_private(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => guard::check(address, true, &[]).is_err(),
        Err(_) => {
            (host == "localhost" || host.contains('.'))
                && host.rsplit('.').next().is_some_and(|top| PRIVATE_NAMES.contains(&top))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(text: &str) -> String {
        let mut text = text.to_owned();
        Redactor::new(["api.partner.example", "billing", "[2001:4860::1]"].into_iter()).text(&mut text);
        text.replace(WITHHELD, "#")
    }

    #[test]
    fn an_address_goes_with_its_whole_url() {
        for (text, expected) in [
            ("See https://API.partner.example/docs?key=1.", "See #."),
            ("Mail ops@api.partner.example, or eu.api.partner.example!", "Mail #, or #!"),
            ("[docs](http://billing/docs) on billing:8080", "[docs](#) on #"),
            ("https://login.example/?next=https%3A%2F%2Fapi.partner.example", "#"),
            (r#"{"url":"http://[2001:4860::1]/a"}"#, r##"{"url":"#"}"##),
            ("http://10.1.2.3/a http://u:p@localhost/ db.svc.cluster.local:5432 192.168.0.1:80", "# # # #"),
        ] {
            assert_eq!(redacted(text), expected);
        }
    }

    #[test]
    fn other_text_stays() {
        for text in [
            "Ask billing about billing/refunds at 10:30.",
            "https://partner.example and https://myapi.partner.example/billing",
            "Version 10.0.0.1 reads settings.local, 100% of the time",
        ] {
            assert_eq!(redacted(text), text);
        }
    }
}
