//! What the operator requires of a skill.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jsonschema::Validator;
use jsonschema::json::JsonText;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Probe;
use crate::a2a::{Json, Part};
use crate::units::Span;
use crate::views::Value;

/// The operator's terms for one advertised skill.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Contract {
    /// A file with the JSON Schema that every output must satisfy.
    pub output_schema: Option<PathBuf>,
    /// Questions with known answers. Each starts a real task.
    pub probes: Vec<Probe>,
    /// How long a task may take and still count as a pass.
    pub max_latency: Option<Span>,
    #[serde(skip)]
    schema: Option<Schema>,
}

#[derive(Clone, Debug)]
struct Schema {
    source: serde_json::Value,
    validator: Arc<Validator<JsonText>>,
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Contract {
    /// Compiles the schema, whose file `read` supplies, and tries out every probe's templates.
    pub fn load(&mut self, mut read: impl FnMut(&Path) -> Result<String, String>) -> Result<(), String> {
        if let Some(path) = &self.output_schema {
            let name = path.display();
            let source = serde_json::from_str(&read(path)?).map_err(|error| format!("{name} is not JSON: {error}"))?;
            // The library is built without resolvers, so a `$ref` to a URL or a file is an error here.
            let validator = jsonschema::options_for()
                .build(&source)
                .map_err(|error| format!("{name} is not a usable JSON Schema: {error}"))?;
            self.schema = Some(Schema { source, validator: Arc::new(validator) });
        }
        for (number, probe) in (1..).zip(&self.probes) {
            probe.validate(self.has_schema()).map_err(|cause| format!("probe {number}: {cause}"))?;
        }
        Ok(())
    }

    /// The JSON Schema, as it was read.
    pub(crate) fn schema(&self) -> Option<&serde_json::Value> {
        self.schema.as_ref().map(|schema| &schema.source)
    }

    /// Whether output must be seen whole, and pass [`check`](Self::check), before anyone gets it.
    pub fn has_schema(&self) -> bool {
        self.schema.is_some()
    }

    /// Judges one whole artifact or reply: each of its data parts, or without any, its text.
    ///
    /// The error names the rule that was broken, and never quotes the output.
    pub fn check(&self, parts: &[Part]) -> Result<(), String> {
        let Some(schema) = &self.schema else { return Ok(()) };
        let mut data = parts.iter().filter_map(Part::as_data).peekable();
        if data.peek().is_some() {
            return data.try_for_each(|json| schema.check(json));
        }
        let text = Value::of_parts(parts).ok_or("the output has no data or text for the schema to judge")?;
        // Text is checked as the JSON that it holds, then as a string: the schema may want `42` as a string.
        schema.check(&text.decoded().to_json()).or_else(|cause| schema.check(&text.to_json()).or(Err(cause)))
    }

    /// Everything that decides a verdict, so that a change to it can be noticed.
    pub(super) fn terms(&self) -> serde_json::Value {
        serde_json::json!([self.schema.as_ref().map(|schema| &schema.source), self.probes, self.max_latency])
    }
}

impl Schema {
    fn check(&self, output: &Json) -> Result<(), String> {
        let output =
            JsonText::parse(output.get().as_bytes()).map_err(|_| "the output holds a number too large to check")?;
        // The error leaves out the path in the output too, since its keys are payload.
        self.validator
            .validate(output.root())
            .map_err(|error| format!("the output breaks the schema at #{}", error.schema_path()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn load(schema: &str) -> Result<Contract, String> {
        let mut contract = Contract { output_schema: Some("s.json".into()), ..Contract::default() };
        contract.load(|_| Ok(schema.into())).map(|()| contract)
    }

    #[test]
    fn every_data_part_is_judged_and_text_stands_in_for_data() {
        let contract = load(r#"{"type":"object","required":["n"]}"#).unwrap();
        let (good, bad) = (Part::data(&json!({"n": 1})), Part::data(&json!({})));
        assert_eq!(contract.check(&[Part::text("Here:"), good.clone()]), Ok(()));
        assert_eq!(contract.check(&[Part::text("```json\n{\"n\""), Part::text(": 1}\n```")]), Ok(()));
        for parts in [&[bad, good][..], &[Part::text("no")], &[]] {
            assert!(contract.check(parts).is_err(), "{parts:?}");
        }
        assert_eq!(load(r#"{"type":"string"}"#).unwrap().check(&[Part::text("42")]), Ok(()));
    }

    #[test]
    fn a_violation_quotes_neither_keys_nor_values() {
        let contract = load(r#"{"additionalProperties":{"type":"number"}}"#).unwrap();
        let cause = contract.check(&[Part::data(&json!({"secret": "secret"}))]).unwrap_err();
        assert_eq!(cause, "the output breaks the schema at #/additionalProperties/type");
    }

    #[test]
    fn unusable_schemas_are_refused() {
        for schema in ["{", r#"{"type":7}"#, r#"{"$ref":"http://127.0.0.1:1/s.json"}"#] {
            assert!(load(schema).unwrap_err().starts_with("s.json is not"), "{schema}");
        }
    }
}
