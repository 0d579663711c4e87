//! MiniJinja templates and expressions: the operator writes them, and payloads only ever enter as data.

use std::collections::HashSet;
use std::fmt;
use std::io;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::number;
use crate::views::Value;

/// Instructions that one template or expression may run.
const FUEL: u64 = 1_000_000;
/// The longest text that a template may produce.
const MAX_OUTPUT: usize = 16 << 20;
/// The deepest value that an expression may produce.
const MAX_NESTING: usize = 120;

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
    jinja.add_filter("fromjson", |value: &minijinja::Value| export(value, 0).map(|text| import(&text.decoded())));
    jinja
});

/// A MiniJinja template.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Template(String);

impl Template {
    /// The text for the names in `scope`, an object.
    pub(crate) fn render(&self, scope: &Value) -> Result<String, String> {
        let mut text = Bounded(Vec::new());
        let template = JINJA.template_from_str(&self.0).map_err(cause)?;
        template.render_captured_to(import(scope), &mut text).map_err(cause)?;
        String::from_utf8(text.0).map_err(|error| error.to_string())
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
    pub(super) fn value(&self, scope: &Value) -> Result<Value, String> {
        self.evaluate(scope).and_then(|value| export(&value, 0)).map_err(cause)
    }

    /// Whether it holds for the names in `scope`.
    pub(super) fn holds(&self, scope: &Value) -> Result<bool, String> {
        self.evaluate(scope).map(|value| value.is_true()).map_err(cause)
    }

    /// The dotted names that it reads.
    pub(super) fn names(&self) -> Vec<String> {
        let expression = JINJA.compile_expression(&self.0);
        free_names(expression.map(|expression| expression.undeclared_variables(true)).unwrap_or_default())
    }

    fn evaluate(&self, scope: &Value) -> Result<minijinja::Value, Error> {
        let value = JINJA.compile_expression(&self.0)?.eval(import(scope))?;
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

/// The kind of an error and its line. The detail may quote a payload.
fn cause(error: Error) -> String {
    let kind = match error.kind() {
        ErrorKind::WriteFailure => format!("more than {} MiB of text", MAX_OUTPUT >> 20),
        kind => kind.to_string(),
    };
    error.line().map_or_else(|| kind.clone(), |line| format!("{kind} on line {line}"))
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
struct Lent(Value);

impl Object for Lent {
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
    let lent = || minijinja::Value::from_object(Lent(value.clone()));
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
    if let Some(Lent(value)) = value.downcast_object_ref() {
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
mod tests {
    use super::*;

    fn render(source: &str, input: &str) -> Result<String, String> {
        let scope = Value::object([("input", Value::parse(input).unwrap())]);
        Template::try_from(source.to_owned())?.render(&scope)
    }

    #[test]
    fn values_are_never_evaluated() {
        assert_eq!(render("<{{ input }}>", r#""{{ 7 * 7 }} & {% raw %}""#).unwrap(), "<{{ 7 * 7 }} & {% raw %}>");
    }

    #[test]
    fn values_print_as_json_with_every_digit() {
        let json =
            r#"{"z":[true,null,19.90],"id":123456789012345678901234567890123456789012345,"pi":3.14159265358979323846}"#;
        assert_eq!(render("{{ input }}", json).unwrap(), json);
        assert_eq!(render("{{ input | tojson }}", json).unwrap(), json);
        assert_eq!(
            render("{{ input.id }} {{ [input.pi, input.z[0]] }} {{ input.z[2] > 19 }}", json).unwrap(),
            "123456789012345678901234567890123456789012345 [3.14159265358979323846,true] true"
        );
        assert_eq!(render("{{ (input | fromjson).a }}", r#""```json\n{\"a\": 2}\n```""#).unwrap(), "2");
    }

    #[test]
    fn an_undefined_name_is_an_error() {
        assert_eq!(render("{{ input.missing }}", "{}").unwrap_err(), "undefined value on line 1");
        let scope = Value::object([("input", Value::parse("{}").unwrap())]);
        for condition in ["input.missing", "input.missing == 1"] {
            assert!(Expression::try_from(condition.to_owned()).unwrap().holds(&scope).is_err(), "{condition}");
        }
    }

    #[test]
    fn work_and_output_are_bounded() {
        let spin = "{% for a in range(input) %}{% for b in range(input) %}{% endfor %}{% endfor %}";
        assert!(render(spin, "9999").unwrap_err().contains("fuel"));
        let long = format!("\"{}\"", "x".repeat(1 << 20));
        assert!(render("{% for a in range(99) %}{{ input }}{% endfor %}", &long).is_err());
    }
}
