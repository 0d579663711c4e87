//! MiniJinja templates and expressions: the operator writes them, and payloads only ever enter as data.

mod source;
mod strict;

use std::collections::HashSet;
use std::error::Error as _;
use std::fmt;
use std::io;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::source::{Callable, Syntax, TokenizedSource};
use super::number;
use crate::views::Value;

/// Instructions that one template or expression may run.
const FUEL: u64 = 1_000_000;
/// The longest text that a template may produce.
const MAX_OUTPUT: usize = 16 << 20;
/// The deepest value that an expression may produce.
const MAX_NESTING: usize = 120;
/// How much of its source an error quotes.
const QUOTED_CHARS: usize = 200;

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_fuel(Some(FUEL));
    jinja.set_debug(false);
    jinja.set_formatter(|out, _, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(write!(out, "{}", export(value, 0)?)?),
    });
    // The stock filter would round big numbers and escape for HTML.
    jinja.add_filter("tojson", |value: &minijinja::Value| export(value, 0).map(|json| json.to_string()));
    jinja.add_filter("fromjson", |value: &minijinja::Value| export(value, 0).map(|text| import(&text.embedded())));
    strict::install(&mut jinja);
    jinja
});

/// Why a template or an expression failed. It quotes no payload.
#[derive(Debug)]
pub(crate) struct TemplateError {
    cause: String,
    /// The expression, or the line of the template, that failed.
    pub(super) source: String,
}

impl fmt::Display for TemplateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl TemplateError {
    fn new(error: &Error, source: &str, syntax: Syntax) -> Self {
        // The library's own detail may quote a payload.
        let mut cause = match (error.source().and_then(|inner| inner.downcast_ref::<Fault>()), error.kind()) {
            (Some(fault), _) => fault.to_string(),
            (None, ErrorKind::WriteFailure) => format!("more than {} MiB of text", MAX_OUTPUT >> 20),
            (None, kind) => kind.to_string(),
        };
        let mut source = source;
        if let (Syntax::Template, Some(line)) = (syntax, error.line()) {
            cause = format!("{cause} on line {line}");
            source = source.lines().nth(line.saturating_sub(1)).unwrap_or(source);
        }
        Self { cause, source: source.trim().chars().take(QUOTED_CHARS).collect() }
    }
}

/// A cause in the gateway's own words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Fault(String);

fn fault(cause: impl Into<String>) -> Error {
    Error::from(ErrorKind::InvalidOperation).with_source(Fault(cause.into()))
}

/// A MiniJinja template.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Template(String);

impl Template {
    /// The text for the names in `scope`, an object.
    pub(crate) fn render(&self, scope: &Value) -> Result<String, TemplateError> {
        let mut text = Bounded(Vec::new());
        let rendered = compilable(&self.0, Syntax::Template).and_then(|source| {
            JINJA.template_from_str(&source)?.render_captured_to(import(scope), &mut text)?;
            String::from_utf8(text.0).map_err(|_| fault("the text is not UTF-8"))
        });
        rendered.map_err(|error| TemplateError::new(&error, &self.0, Syntax::Template))
    }

    /// Fails if it names a filter or a test that does not exist.
    pub(super) fn check_callables(&self) -> Result<(), String> {
        check_callables(&self.0, Syntax::Template)
    }

    /// The dotted names that it reads.
    pub(super) fn names(&self) -> Vec<String> {
        let template = JINJA.template_from_str(&self.0);
        free_names(template.map(|template| template.undeclared_variables(true)).unwrap_or_default())
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        JINJA.template_from_str(&source).map_err(|error| format!("broken template: {error}"))?;
        Ok(Self(source))
    }
}

/// A MiniJinja expression.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Expression(String);

impl Expression {
    /// Its value for the names in `scope`, an object.
    pub(super) fn value(&self, scope: &Value) -> Result<Value, TemplateError> {
        self.evaluate(scope).and_then(|value| export(&value, 0)).map_err(|error| self.failed(&error))
    }

    /// Whether it holds for the names in `scope`.
    pub(super) fn holds(&self, scope: &Value) -> Result<bool, TemplateError> {
        self.evaluate(scope).map(|value| value.is_true()).map_err(|error| self.failed(&error))
    }

    /// Fails if it names a filter or a test that does not exist.
    pub(super) fn check_callables(&self) -> Result<(), String> {
        check_callables(&self.0, Syntax::Expression)
    }

    /// The dotted names that it reads.
    pub(super) fn names(&self) -> Vec<String> {
        let expression = JINJA.compile_expression(&self.0);
        free_names(expression.map(|expression| expression.undeclared_variables(true)).unwrap_or_default())
    }

    fn failed(&self, error: &Error) -> TemplateError {
        TemplateError::new(error, &self.0, Syntax::Expression)
    }

    fn evaluate(&self, scope: &Value) -> Result<minijinja::Value, Error> {
        let source = compilable(&self.0, Syntax::Expression)?;
        let value = JINJA.compile_expression(&source)?.eval(import(scope))?;
        if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        JINJA.compile_expression(&source).map_err(|error| format!("broken expression: {error}"))?;
        Ok(Self(source))
    }
}

fn free_names(names: HashSet<String>) -> Vec<String> {
    let builtin = |name: &str| JINJA.globals().any(|(global, _)| global == name);
    let mut names: Vec<_> = names.into_iter().filter(|name| !builtin(name)).collect();
    names.sort();
    names
}

/// What is compiled in place of `source`.
fn compilable(source: &str, syntax: Syntax) -> Result<String, Error> {
    if !source.contains(['<', '>']) {
        return Ok(source.to_owned());
    }
    Ok(TokenizedSource::read(source, syntax)?.with_strict_comparisons())
}

/// MiniJinja looks up a filter or a test only when it reaches it.
fn check_callables(source: &str, syntax: Syntax) -> Result<(), String> {
    let mut state = JINJA.empty_state();
    for (callable, name) in TokenizedSource::read(source, syntax).map_err(|error| error.to_string())?.callables() {
        let kind = if callable == Callable::Filter { "filter" } else { "test" };
        if !state.perform_test(kind, &[name.into()]).unwrap_or(false) {
            return Err(format!("there is no {kind} named `{name}`"));
        }
    }
    Ok(())
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A list or an object, lent to a template without copying; or a number too precise to compute with.
#[derive(Debug)]
struct SharedValue(Value);

impl Object for SharedValue {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match self.0 {
            Value::Object(_) => ObjectRepr::Map,
            Value::List(_) => ObjectRepr::Seq,
            _ => ObjectRepr::Plain,
        }
    }

    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        match &self.0 {
            Value::List(items) => items.get(key.as_usize()?).map(import),
            value => value.get(key.as_str()?).map(import),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match &self.0 {
            Value::Object(fields) => Enumerator::Values(fields.keys().map(|key| key.as_str().into()).collect()),
            Value::List(items) => Enumerator::Seq(items.len()),
            _ => Enumerator::NonEnumerable,
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

fn import(value: &Value) -> minijinja::Value {
    let lent = || minijinja::Value::from_object(SharedValue(value.clone()));
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.as_str().into(),
        Value::Number(literal) => {
            let unrounded = |float: &f64| float.to_string().parse().ok() == number::decimal(value);
            let integer = literal.parse::<i128>().ok().map(Into::into);
            integer.or_else(|| literal.parse().ok().filter(unrounded).map(Into::into)).unwrap_or_else(lent)
        }
        Value::List(_) | Value::Object(_) => lent(),
    }
}

fn export(value: &minijinja::Value, depth: usize) -> Result<Value, Error> {
    if let Some(SharedValue(value)) = value.downcast_object_ref() {
        return Ok(value.clone());
    }
    let inner = |value: &minijinja::Value| export(value, depth + 1);
    match value.kind() {
        _ if depth > MAX_NESTING => Err(ErrorKind::InvalidOperation.into()),
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => Ok(Value::Null),
        ValueKind::Bool => Ok(Value::Bool(value.is_true())),
        ValueKind::String => Ok(value.as_str().unwrap_or_default().into()),
        ValueKind::Number => Value::parse(&value.to_string()).ok_or_else(|| ErrorKind::InvalidOperation.into()),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.map(|item| inner(&item)).collect(),
        ValueKind::Map => {
            let fields = value.try_iter()?.map(|key| Ok((key.to_string(), inner(&value.get_item(&key)?)?)));
            fields.collect::<Result<Vec<_>, Error>>().map(Value::object)
        }
        _ => Err(ErrorKind::InvalidOperation.into()),
    }
}

#[cfg(test)]
mod tests;
