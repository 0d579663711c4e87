//! Known-answer probes: a question with fresh random values, and the test of its answer.

use std::collections::BTreeMap;
use std::iter;

use bigdecimal::BigDecimal;
use fastrand::Rng;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::a2a::Part;
use crate::flows::Template;
use crate::flows::number::{canonical, decimal};
use crate::views::{Path, Value};

/// How many characters of a value go into evidence.
const EXCERPT: usize = 120;

/// A question whose answer the operator knows. Every string in it but `path` is a MiniJinja template over `vars`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    /// Values that are drawn afresh for every attempt.
    vars: BTreeMap<String, Variable>,
    /// The text to send.
    text: Option<String>,
    /// The data to send. A string that is one `{{ expression }}` becomes that expression's value.
    #[schemars(with = "Option<serde_json::Value>")]
    data: Option<Value>,
    /// The part of the output to test; all of it by default.
    path: Option<Path>,
    /// The answer is this value. Text ignores case and surrounding space.
    #[schemars(with = "Option<serde_json::Value>")]
    equals: Option<Value>,
    /// With `equals`: the answer is a number at most this far from it.
    tolerance: Option<f64>,
    /// The answer is a list with this item, or has this text in it, in any case.
    #[schemars(with = "Option<serde_json::Value>")]
    contains: Option<Value>,
    /// The answer has a match of this regular expression.
    pattern: Option<String>,
}

/// Where a random value comes from.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected { min, max }, { one_of } or { letters }")]
enum Variable {
    /// A whole number in this range, both ends included.
    Integer { min: i64, max: i64 },
    /// One of these values.
    Choice {
        #[schemars(with = "Vec<serde_json::Value>")]
        one_of: Vec<Value>,
    },
    /// A word of this many lower-case letters.
    Word { letters: u8 },
}

impl Variable {
    fn draw(&self, rng: &mut Rng) -> Option<Value> {
        match self {
            Self::Integer { min, max } => (min <= max).then(|| Value::Number(rng.i64(min..=max).to_string().into())),
            Self::Choice { one_of } => rng.choice(one_of).cloned(),
            Self::Word { letters } => {
                Some(Value::String(iter::repeat_with(|| rng.lowercase()).take((*letters).into()).collect()))
            }
        }
    }
}

/// One attempt of a probe, with its values drawn.
#[derive(Debug)]
pub struct Question {
    /// What to send.
    pub parts: Vec<Part>,
    path: Option<Path>,
    tests: Vec<Test>,
}

#[derive(Debug)]
enum Test {
    Equals(Value),
    Near { target: BigDecimal, tolerance: BigDecimal },
    Contains(Value),
    Matches(Regex),
}

impl Probe {
    /// Draws values and fills in the templates.
    pub fn ask(&self, rng: &mut Rng) -> Result<Question, String> {
        let draws = self.vars.iter().map(|(name, variable)| {
            Ok((name.as_str(), variable.draw(rng).ok_or_else(|| format!("`{name}` has no values to draw from"))?))
        });
        let scope = Value::object(draws.collect::<Result<Vec<_>, String>>()?);

        let mut parts = Vec::new();
        if let Some(text) = &self.text {
            parts.push(Part::text(render(text, &scope)?));
        }
        if let Some(data) = &self.data {
            parts.push(Part::data(&fill(data, &scope)?));
        }

        let mut tests = Vec::new();
        match (self.equals.as_ref().map(|value| fill(value, &scope)).transpose()?, self.tolerance) {
            (None, None) => {}
            (Some(value), None) => tests.push(Test::Equals(value)),
            (value, Some(tolerance)) => tests.push(Test::Near {
                target: value.as_ref().and_then(decimal).ok_or("`tolerance` needs a number in `equals`")?,
                tolerance: (tolerance.to_string().parse().ok().filter(|_| tolerance >= 0.0))
                    .ok_or("`tolerance` must be zero or more")?,
            }),
        }
        if let Some(value) = &self.contains {
            tests.push(Test::Contains(fill(value, &scope)?));
        }
        if let Some(pattern) = &self.pattern {
            let regex = Regex::new(&render(pattern, &scope)?).map_err(|error| format!("broken `pattern`: {error}"))?;
            tests.push(Test::Matches(regex));
        }
        Ok(Question { parts, path: self.path.clone(), tests })
    }

    /// Refuses a probe that cannot be asked, or that any answer would pass.
    pub(super) fn validate(&self, has_schema: bool) -> Result<(), String> {
        let question = self.ask(&mut Rng::with_seed(0))?;
        if question.parts.is_empty() {
            return Err("needs `text` or `data` to send".into());
        }
        if question.tests.is_empty() && !has_schema {
            return Err("needs `equals`, `contains` or `pattern`, unless the skill has an `output_schema`".into());
        }
        Ok(())
    }
}

fn render(source: &str, scope: &Value) -> Result<String, String> {
    Template::try_from(source.to_owned())?.render(scope).map_err(|error| error.to_string())
}

/// `value` with each of its strings rendered.
fn fill(value: &Value, scope: &Value) -> Result<Value, String> {
    match value {
        Value::String(source) => {
            let inner = source.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
            match inner.filter(|inner| !inner.contains("{{")) {
                Some(expression) => Value::parse(&render(&format!("{{{{ ({expression}) | tojson }}}}"), scope)?)
                    .ok_or_else(|| "the value is nested too deeply".into()),
                None => Ok(render(source, scope)?.as_str().into()),
            }
        }
        Value::List(items) => items.iter().map(|item| fill(item, scope)).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| Ok((key.clone(), fill(field, scope)?)));
            fields.collect::<Result<Vec<_>, String>>().map(Value::object)
        }
        other => Ok(other.clone()),
    }
}

impl Question {
    /// The right answer, in words.
    pub fn expected(&self) -> String {
        let tests = self.tests.iter().map(|test| match test {
            Test::Equals(value) => format!("equal to {}", excerpt(value)),
            Test::Near { target, tolerance } => format!("within {tolerance} of {target}"),
            Test::Contains(value) => format!("containing {}", excerpt(value)),
            Test::Matches(regex) => format!("matching /{regex}/"),
        });
        let tests: Vec<_> = tests.collect();
        match &self.path {
            _ if tests.is_empty() => "output that satisfies the schema".into(),
            Some(path) => format!("{path} {}", tests.join(" and ")),
            None => format!("an answer {}", tests.join(" and ")),
        }
    }

    /// Tests an output. The error says what was there instead, and quotes it only if `quote`.
    pub fn judge(&self, output: &[Part], quote: bool) -> Result<(), String> {
        let mut answer = Value::of_parts(output).ok_or("no data or text")?;
        if let Some(path) = &self.path {
            answer = match path.select(&answer.decoded())[..] {
                [] => return Err(format!("nothing at {path}")),
                [one] => one.clone(),
                ref many => many.iter().copied().cloned().collect(),
            };
        }
        if self.tests.iter().all(|test| test.passes(&answer)) {
            return Ok(());
        }
        Err(if quote { excerpt(&answer) } else { "another answer, which the view hides".into() })
    }
}

impl Test {
    fn passes(&self, answer: &Value) -> bool {
        match self {
            Self::Equals(wanted) => same(answer, wanted) || same(&answer.decoded(), wanted),
            Self::Near { target, tolerance } => decimal(answer).is_some_and(|seen| (seen - target).abs() <= *tolerance),
            Self::Contains(wanted) => match answer.decoded() {
                Value::List(items) => items.iter().any(|item| same(item, wanted)),
                _ => plain(answer).to_lowercase().contains(&plain(wanted).to_lowercase()),
            },
            Self::Matches(regex) => regex.is_match(&plain(answer)),
        }
    }
}

fn same(a: &Value, b: &Value) -> bool {
    match (a, b, decimal(a).zip(decimal(b))) {
        (Value::String(a), Value::String(b), _) => a.trim().to_lowercase() == b.trim().to_lowercase(),
        (_, _, Some((a, b))) => a == b,
        _ => canonical(a) == canonical(b),
    }
}

/// A string's text, or any other value's JSON.
fn plain(value: &Value) -> String {
    if let Value::String(text) = value { text.to_string() } else { value.to_string() }
}

fn excerpt(value: &Value) -> String {
    let json = value.to_string();
    json.char_indices().nth(EXCERPT).map_or_else(|| json.clone(), |(end, _)| format!("{}…", &json[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(toml: &str) -> Probe {
        toml::from_str(toml).unwrap()
    }

    #[test]
    fn each_test_accepts_its_answers_and_no_others() {
        for (test, right, wrong) in [
            ("equals = 'approve'", " Approve\n", "disapprove"),
            ("equals = 42", "42.0", "421"),
            ("equals = { a = 1, b = [2] }", r#"{"b":[2.0],"a":1}"#, r#"{"a":1}"#),
            ("path = '$.v'\nequals = true", "```json\n{\"v\":true}\n```", r#"{"w":true}"#),
            ("equals = 3.14\ntolerance = 0.01", "3.15", "3.151"),
            ("contains = 'Paris'", "It is PARIS.", "Lyon"),
            ("path = '$[*].n'\ncontains = 2", r#"[{"n":1},{"n":2}]"#, r#"[{"n":1},{"n":22}]"#),
            ("pattern = '^A-\\d+$'", "A-17", "A-17b"),
        ] {
            let question = probe(test).ask(&mut Rng::with_seed(1)).unwrap();
            assert_eq!(question.judge(&[Part::text(right)], true), Ok(()), "{test}");
            assert!(question.judge(&[Part::text(wrong)], true).is_err(), "{test}");
        }
    }

    #[test]
    fn every_attempt_has_fresh_values_of_the_right_type() {
        let probe = probe(
            "vars = { a = { min = 1, max = 1000000 }, w = { letters = 6 }, c = { one_of = [{ n = '7' }] } }
             data = { a = '{{ a }}', w = 'x{{ w }}', n = '{{ c.n }}' }
             equals = '{{ a * 2 }}'",
        );
        let mut rng = Rng::with_seed(1);
        let (first, second) = (probe.ask(&mut rng).unwrap(), probe.ask(&mut rng).unwrap());
        let sent: serde_json::Value = first.parts[0].as_data().unwrap().parse().unwrap();
        assert_eq!((sent["w"].as_str().unwrap().len(), sent["n"].as_str()), (7, Some("7")));
        let answer = [Part::data(&(sent["a"].as_i64().unwrap() * 2))];
        assert_eq!(first.judge(&answer, true), Ok(()));
        assert_eq!(second.judge(&answer, false).unwrap_err(), "another answer, which the view hides");
    }

    #[test]
    fn unusable_probes_are_refused_with_the_cause() {
        for (toml, cause) in [
            ("equals = 1", "needs `text` or `data`"),
            ("text = 'q'", "needs `equals`"),
            ("text = '{{ a }}'\nequals = 1", "undefined"),
            ("text = 'q'\npattern = '('", "broken `pattern`"),
            ("text = 'q'\nequals = 'x'\ntolerance = 1", "needs a number"),
            ("text = 'q'\nequals = 1\ntolerance = -1", "zero or more"),
            ("vars.a = { min = 2, max = 1 }", "no values"),
            ("vars.a = { one_of = [] }", "no values"),
        ] {
            let error = probe(toml).validate(false).unwrap_err();
            assert!(error.contains(cause), "{toml}: {error}");
        }
    }
}
