//! From text to a [`Config`]: parse, expand references, give types, validate, and say where it failed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::expand::{Reference, expand};
use super::{Config, ConfigError, Problem, validate};

/// The most that is read of the config or of a file that it names.
const MAX_FILE: u64 = 16 << 20;

/// The most problems that are reported at once.
const MAX_PROBLEMS: usize = 50;

/// Placeholder values, one of each type, that are tried in turn in place of a missing secret.
const STAND_INS: [&str; 8] =
    ["https://secret.invalid", "1s", "127.0.0.1:0", "127.0.0.1", "1/s", "1", "sqlite://-", "$"];

impl Config {
    /// Reads the file at `path`. Relative paths in it start at its directory.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::read(path, None)
    }

    /// Like [`Self::load`], but variables, `${file:}` secrets and TLS files may be missing, except in the strings at
    /// the `needed` keys. Placeholders stand in for them, so the result can be inspected but not run.
    pub fn load_without_secrets(path: &Path, needed: &[&str]) -> Result<Self, ConfigError> {
        Self::read(path, Some(needed))
    }

    /// Reads `text` as if it were a file in `base_dir`.
    pub fn parse(text: &str, base_dir: &Path) -> Result<Self, ConfigError> {
        Loader::new(text, base_dir, None).load(Path::new("config"))
    }

    fn read(path: &Path, needed: Option<&[&str]>) -> Result<Self, ConfigError> {
        let text = read_text(path).map_err(|error| {
            let problems = vec![Problem { line: None, message: format!("cannot be read: {error}") }];
            ConfigError { file: path.into(), problems, files: Vec::new() }
        })?;
        let mut config = Loader::new(&text, path.parent().unwrap_or(Path::new("")), needed).load(path)?;
        config.files.insert(0, path.into());
        Ok(config)
    }
}

/// Reads the config, or a file that it names.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    if std::fs::File::open(path)?.take(MAX_FILE + 1).read_to_string(&mut text)? as u64 > MAX_FILE {
        return Err(std::io::Error::other("it is larger than 16 MiB"));
    }
    Ok(text.strip_prefix('\u{feff}').map(Into::into).unwrap_or(text))
}

/// One attempt at loading a config, which collects the files read and the problems found.
pub(super) struct Loader<'a> {
    text: &'a str,
    base_dir: &'a Path,
    /// The only keys whose secrets must be available. `None` if all must be.
    needed: Option<&'a [&'a str]>,
    document: Spanned<DeValue<'a>>,
    /// For each string with a missing secret, by offset: the stand-ins still to try.
    missing: BTreeMap<usize, VecDeque<String>>,
    /// The values that references expanded to, so that they can be redacted from messages.
    secrets: Vec<String>,
    files: BTreeSet<PathBuf>,
    problems: Vec<(usize, String)>,
}

impl<'a> Loader<'a> {
    fn new(text: &'a str, base_dir: &'a Path, needed: Option<&'a [&'a str]>) -> Self {
        Self {
            text,
            base_dir,
            needed,
            document: Spanned::new(0..0, DeValue::Table(DeTable::new())),
            missing: BTreeMap::new(),
            secrets: Vec::new(),
            files: BTreeSet::new(),
            problems: Vec::new(),
        }
    }

    fn load(mut self, file: &Path) -> Result<Config, ConfigError> {
        if let Some(mut config) = self.parse() {
            validate::config(&mut config, &mut self);
            if self.problems.is_empty() {
                return Ok(Config { files: Vec::from_iter(self.files), ..config });
            }
        }
        self.problems.sort();
        let line = |offset| self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        let located = |(offset, message)| Problem { line: Some(line(offset)), message };
        let problems = self.problems.into_iter().take(MAX_PROBLEMS).map(located).collect();
        Err(ConfigError { file: file.into(), problems, files: Vec::from_iter(self.files) })
    }

    fn parse(&mut self) -> Option<Config> {
        let mut document = match DeTable::parse(self.text) {
            Ok(table) => Spanned::new(table.span(), DeValue::Table(table.into_inner())),
            Err(error) => {
                let cause = format!("not valid TOML: {}", error.message());
                self.problems.push((error.span().map_or(0, |span| span.start), cause));
                return None;
            }
        };
        self.document = document.clone();
        each_string(&mut document, &mut |offset, text| self.expand(offset, text));
        while self.problems.is_empty() {
            each_string(&mut document, &mut |offset, text| {
                if let Some(stand_in) = self.missing.get(&offset).and_then(VecDeque::front) {
                    *text = stand_in.clone().into();
                }
            });
            match Config::deserialize(ValueDeserializer::from(document.clone())) {
                Ok(config) => return Some(config),
                Err(error) => self.mistyped(&error.span().unwrap_or_default(), error.message()),
            }
        }
        None
    }

    /// Notes a value of the wrong type, unless it is a stand-in and there is another to try.
    fn mistyped(&mut self, span: &Range<usize>, message: &str) {
        // An error in a list item may carry the span of the whole list.
        let end = if self.text[span.clone()].starts_with('[') { span.end } else { span.start + 1 };
        let mut another = false;
        for (_, stand_ins) in self.missing.range_mut(span.start..end) {
            stand_ins.pop_front();
            // "unknown variant `given`, expected one of `first`, ..."
            if let Some(word) = message.strip_prefix("unknown variant").and_then(|rest| rest.split('`').nth(3)) {
                stand_ins.push_front(word.into());
            }
            another |= !stand_ins.is_empty();
        }
        if another {
            return;
        }
        let key = key_at(&self.document, span).unwrap_or_default().join(".");
        let cause = self.redact(&reworded(&key, message));
        self.problems.push((span.start, if key.is_empty() { cause } else { format!("{key}: {cause}") }));
    }

    fn expand(&mut self, offset: usize, text: &mut Cow<'_, str>) {
        let expanded = expand(text, |reference| {
            let found = match reference {
                Reference::Variable(name) => {
                    (std::env::var(name).ok()).ok_or_else(|| format!("the environment variable {name} is not set"))
                }
                Reference::File(path) => {
                    let text = self.read(&self.resolve(Path::new(path)));
                    text.map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                }
            };
            match &found {
                Ok(value) => self.secrets.push(value.clone()),
                Err(_) if self.needs_secret_at(offset) => {}
                Err(_) => {
                    self.missing.insert(offset, STAND_INS.map(Into::into).into());
                    return Ok(String::new());
                }
            }
            found
        });
        match expanded {
            Ok(expanded) => *text = expanded.into(),
            Err(cause) => self.problems.push((offset, cause)),
        }
    }

    /// Whether every secret and TLS file must be available.
    pub fn needs_secrets(&self) -> bool {
        self.needed.is_none()
    }

    fn needs_secret_at(&self, offset: usize) -> bool {
        self.needed.is_none_or(|keys| keys.iter().any(|key| self.offset(&Vec::from_iter(key.split('.'))) == offset))
    }

    /// Where a path in the config leads.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.base_dir.join(path)
    }

    /// Reads a file, and notes that the config depends on it.
    pub fn read(&mut self, path: &Path) -> Result<String, String> {
        self.files.insert(path.into());
        read_text(path).map_err(|error| {
            // A key pasted where its path belongs must not end up in a log.
            if path.to_string_lossy().contains(['\n', '{']) {
                return "expected the path of a file, not its content".into();
            }
            format!("cannot read {}: {error}", path.display())
        })
    }

    /// Where the value at `key` starts, or else the nearest table above it.
    fn offset(&self, key: &[&str]) -> usize {
        let mut value = &self.document;
        for part in key {
            let parent = value.get_ref();
            match parent.get(*part).or_else(|| parent.get(part.parse::<usize>().ok()?)) {
                Some(child) => value = child,
                None => break,
            }
        }
        value.span().start
    }

    /// Notes a problem with the value at `key`.
    pub fn report(&mut self, key: &[&str], cause: impl AsRef<str>) {
        let offset = self.offset(key);
        // A problem with a placeholder says nothing about the real secret, so it is not reported.
        if !self.missing.contains_key(&offset) {
            self.problems.push((offset, format!("{}: {}", key.join("."), cause.as_ref())));
        }
    }

    /// Whether placeholders replaced any secret. If so, values may be equal where the real secrets differ.
    pub fn has_stand_ins(&self) -> bool {
        !self.missing.is_empty()
    }

    fn redact(&self, message: &str) -> String {
        self.secrets.iter().fold(message.to_owned(), |message, secret| {
            let quoted = [format!("`{secret}`"), format!("{secret:?}")];
            quoted.iter().fold(message, |message, quoted| message.replace(quoted, "[secret]"))
        })
    }
}

/// Serde's message in the words of TOML, and without the value where that could be a secret.
fn reworded(key: &str, message: &str) -> String {
    let sensitive = ["auth", "oauth2", "api_key", "jwt", "admin", "store"];
    let last = key.rsplit('.').next().unwrap_or(key);
    let quotes_value = message.starts_with("invalid type") || message.starts_with("unknown variant");
    let is_caller = key.strip_prefix("callers.") == Some(last) || key == "callers";
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if expected.starts_with("struct ") => "expected a table".into(),
        Some((_, expected)) if quotes_value && (is_caller || sensitive.contains(&last)) => {
            format!("expected {expected}")
        }
        _ => (message.replacen("unknown field", "unknown key", 1))
            .replacen("missing field", "missing key", 1)
            .replacen("unknown variant", "unknown value", 1),
    }
}

/// The key of the value at `span`, or of the table that has a key there.
fn key_at(value: &Spanned<DeValue<'_>>, span: &Range<usize>) -> Option<Vec<String>> {
    let below = |name: String, item| Some([vec![name], key_at(item, span)?].concat());
    let inner = match value.get_ref() {
        DeValue::Array(items) => items.iter().enumerate().find_map(|(index, item)| below(index.to_string(), item)),
        DeValue::Table(table) => (table.iter())
            .find_map(|(key, item)| below(key.get_ref().to_string(), item).or((key.span() == *span).then(Vec::new))),
        _ => None,
    };
    inner.or((value.span() == *span).then(Vec::new))
}

fn each_string(value: &mut Spanned<DeValue<'_>>, visit: &mut impl FnMut(usize, &mut Cow<'_, str>)) {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(text) => visit(offset, text),
        DeValue::Array(items) => items.iter_mut().for_each(|item| each_string(item, visit)),
        DeValue::Table(table) => table.iter_mut().for_each(|(_, item)| each_string(item, visit)),
        _ => {}
    }
}
