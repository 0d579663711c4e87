//! A stage's input: which branches it makes, and what each is sent.

use std::cell::LazyCell;

use smol_str::format_smolstr;

use super::payload::{self, Payload};
use super::reduce::Failure;
use super::spec::{Branch, MAX_WIDTH, Stage};
use super::stage_ref::StageRef;
use super::template::TemplateError;
use crate::a2a::{Message, Part, Text};
use crate::tasks::Reason;
use crate::views::Value;

/// What a stage works on.
#[derive(Default)]
pub(super) struct Input {
    /// `request`, `input` and `stages`, as templates see them.
    pub scope: Value,
    /// The input as it is sent, files included. Branches share it.
    parts: Vec<Part>,
    files: Vec<Part>,
}

/// One branch, after `for_each`, `when` and `repeat`.
pub(super) struct Planned {
    /// The index of its definition in the stage.
    pub spec: usize,
    pub item: Option<Value>,
    pub name: Text,
}

impl Input {
    /// The first stage's input, whose parts pass on as the caller wrote them.
    pub fn first(request: &Message) -> Result<Self, Failure> {
        let Payload { value, files, .. } = Payload::of_message(request);
        let too_large = |_| Failure::new(Reason::TooLarge, "the message's data is too large to read");
        let value = value.transpose().map_err(too_large)?.unwrap_or_default();
        let stages = Value::Object(Default::default());
        let scope = Value::object([("request", value.clone()), ("input", value), ("stages", stages)]);
        Ok(Self { scope, parts: request.parts.clone(), files })
    }

    /// The next stage's input, after `stage` gave `value` and `files`. If it gave no files, the current ones are passed
    /// on.
    pub fn next(&self, stage: &Stage, value: &Value, files: &[Part]) -> Self {
        let mut scope = self.scope.with("input", value.clone());
        if let (Some(name), Some(stages)) = (&stage.name, self.scope.get("stages")) {
            scope = scope.with("stages", stages.with(name, value.clone()));
        }
        let only_files = *value == Value::Null && !files.is_empty();
        let files = if files.is_empty() { self.files.clone() } else { files.to_vec() };
        let parts = (!only_files).then(|| payload::part(value)).into_iter().chain(files.clone()).collect();
        Self { scope, parts, files }
    }

    /// The branches of a stage, in order.
    pub fn plan(&self, stage_ref: StageRef) -> Result<Vec<Planned>, Failure> {
        let too_wide = || Failure::new(Reason::TooLarge, format!("a stage may have at most {MAX_WIDTH} branches"));
        let mut planned = Vec::new();
        let input = LazyCell::new(|| self.scope.get("input").map(Value::embedded).unwrap_or_default());
        for (spec, branch) in stage_ref.stage.branches.iter().enumerate() {
            let items = match &branch.for_each {
                Some(path) => path.first(MAX_WIDTH + 1, &input).into_iter().cloned().map(Some).collect(),
                None => vec![None],
            };
            if items.len() > MAX_WIDTH {
                return Err(too_wide());
            }
            let name =
                [&branch.name, &branch.agent, &branch.skill].into_iter().find_map(Clone::clone).unwrap_or_default();
            let numbered = branch.for_each.is_some() || branch.copies() > 1;
            let mut count = 0;
            for item in items {
                let chosen = branch.when.as_ref().map_or(Ok(true), |when| when.holds(&self.scope_for(item.as_ref())));
                if !chosen.map_err(|error| stage_ref.failure(Some(&name), "when", &error))? {
                    continue;
                }
                if planned.len() + branch.copies() > MAX_WIDTH {
                    return Err(too_wide());
                }
                for _ in 0..branch.copies() {
                    count += 1;
                    let name = if numbered { format_smolstr!("{name}#{count}") } else { name.clone() };
                    planned.push(Planned { spec, item: item.clone(), name });
                }
            }
        }
        Ok(planned)
    }

    /// What `branch` is sent.
    pub fn parts_for(&self, branch: &Branch, item: Option<&Value>) -> Result<Vec<Part>, TemplateError> {
        let rendered = branch.text.as_ref().map(|text| text.render(&self.scope_for(item))).transpose()?;
        let text = rendered.map(Text::from).or_else(|| branch.literal.clone());
        let mut parts = Vec::from_iter(text.map(Part::text).into_iter().chain(branch.data.as_ref().map(Part::data)));
        if parts.is_empty() {
            let Some(item) = item else { return Ok(self.parts.clone()) };
            parts.push(payload::part(item));
        }
        parts.extend_from_slice(&self.files);
        Ok(parts)
    }

    fn scope_for(&self, item: Option<&Value>) -> Value {
        item.map_or_else(|| self.scope.clone(), |item| self.scope.with("item", item.clone()))
    }
}
