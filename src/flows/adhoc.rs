//! A stage that a caller writes, for the built-in agent's `fanOut`. Nothing in it is evaluated as code.

use super::check::check_stage;
use super::number;
use super::spec::{Flow, MAX_WIDTH, Stage};
use crate::a2a::Message;
use crate::views::{Path, Value};

/// The size limit of a stage without its `text` and `data`. It bounds names, patterns and paths.
const MAX_SETTINGS: usize = 64 << 10;
const MAX_SETTING: usize = 256;
/// Each `for_each` may walk the whole message and match nothing.
const MAX_LOOPS: usize = 16;

impl Flow {
    /// The flow of the one stage that a caller wrote to run on `request`, or what is wrong with it.
    pub fn ad_hoc(stage: &Value, request: &Message) -> Result<Self, String> {
        let branches = stage.get("branches").map(Value::items).unwrap_or_default();
        if branches.len() > MAX_WIDTH {
            return Err(format!("a stage may have at most {MAX_WIDTH} branches"));
        }
        if branches.iter().filter(|branch| branch.get("for_each").is_some()).count() > MAX_LOOPS {
            return Err(format!("at most {MAX_LOOPS} branches may have `for_each`"));
        }
        let settings = match stage.get("branches") {
            Some(Value::List(branches)) => stage.with("branches", branches.iter().map(without_content).collect()),
            _ => stage.clone(),
        };
        check_setting("", &settings)?;
        // gRPC has only floats, so a count may arrive as `2.0`.
        let settings = number::canonical(&settings).to_string();
        if settings.len() > MAX_SETTINGS {
            return Err(format!("the stage is longer than {} KiB, without `text` and `data`", MAX_SETTINGS >> 10));
        }
        let mut reader = serde_json::Deserializer::from_str(&settings);
        let mut stage: Stage = serde_path_to_error::deserialize(&mut reader).map_err(|error| error.to_string())?;
        for (branch, written) in stage.branches.iter_mut().zip(branches) {
            branch.data = written.get("data").cloned();
            branch.literal = match written.get("text") {
                None => None,
                Some(Value::String(text)) => Some(text.clone()),
                Some(_) => return Err("a branch's `text` must be a string".to_owned()),
            };
            if request.parts.is_empty() && branch.literal.is_none() && branch.data.is_none() {
                return Err("there is nothing to send: add a part to the message, or `text` or `data` to each branch"
                    .to_owned());
            }
        }
        check_stage(&stage, &[]).map_err(|(_, cause)| cause)?;
        Ok(Self { stages: vec![stage], ..Self::default() })
    }
}

fn without_content(branch: &Value) -> Value {
    let Value::Object(fields) = branch else { return branch.clone() };
    let settings = fields.iter().filter(|(key, _)| !matches!(key.as_str(), "text" | "data"));
    Value::object(settings.map(|(key, value)| (key.clone(), value.clone())))
}

/// Refuses code and costly paths before any parser sees them.
fn check_setting(key: &str, setting: &Value) -> Result<(), String> {
    match (key, setting) {
        ("when" | "expr", _) => Err(format!("`{key}` is only for configured flows")),
        (_, Value::String(text)) if text.len() > MAX_SETTING => {
            Err(format!("`{key}` is longer than {MAX_SETTING} bytes"))
        }
        // Filters, unions and `..` can take far more than linear time.
        ("path" | "for_each", Value::String(path)) if !Path::is_plain(path) => {
            Err(format!("`{key}` must be a JSONPath of names, indexes and wildcards"))
        }
        (_, Value::Object(fields)) => fields.iter().try_for_each(|(key, field)| check_setting(key, field)),
        // serde would read a list as a struct's fields in order, which have no keys to check.
        ("branches", Value::List(items)) => items.iter().try_for_each(|item| check_setting("branch", item)),
        ("among", Value::List(items)) => items.iter().try_for_each(|item| check_setting("pattern", item)),
        (_, Value::List(_)) => Err("only `branches` and `among` are lists".to_owned()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::{Part, Role};

    fn read(json: &str) -> Result<Flow, String> {
        Flow::ad_hoc(&Value::parse(json).unwrap(), &Message::new(Role::User, vec![Part::text("go")]))
    }

    #[test]
    fn text_and_data_are_taken_as_written() {
        let stage = r#"{"branches":[{"agent":"a","repeat":2.0,"text":"{{ 7 * 7","data":{"when":12345678901234567890123}}],
            "reduce":{"kind":"sum","path":"$.lines[*]['unit price']"}}"#;
        let branch = read(stage).unwrap().stages.remove(0).branches.remove(0);
        assert_eq!((branch.copies(), branch.text, branch.literal.as_deref()), (2, None, Some("{{ 7 * 7")));
        assert_eq!(branch.data.unwrap().to_string(), r#"{"when":12345678901234567890123}"#);
    }

    #[test]
    fn code_and_costly_paths_are_refused() {
        let loops =
            format!(r#"{{"branches":[{}]}}"#, [r#"{"agent":"a","for_each":"$[*].x"}"#; MAX_LOOPS + 1].join(","));
        for (stage, cause) in [
            (loops.as_str(), "at most 16 branches"),
            (r#"{"branches":[{"agent":"a","when":"true"}]}"#, "`when` is only for configured flows"),
            (r#"{"branches":[{"agent":"a"}],"reduce":{"kind":"expr","expr":"1"}}"#, "`expr` is only"),
            (r#"{"branches":[{"agent":"a"}],"reduce":["expr",null,null,"1"]}"#, "are lists"),
            (r#"{"branches":[[null,"a"]]}"#, "are lists"),
            (r#"{"branches":[{"agent":"a","for_each":"$..*..*"}]}"#, "names, indexes and wildcards"),
            (r#"{"branches":[{"agent":"a"}],"reduce":{"path":"$[?@.a]"}}"#, "names, indexes and wildcards"),
            (r#"{"branches":[{"agent":"a","repeat":1000}]}"#, "at most 256"),
            (r#"{"branches":[{"agnet":"a"}]}"#, "branches[0].agnet: unknown field"),
            ("7", "invalid type"),
        ] {
            let error = read(stage).unwrap_err();
            assert!(error.contains(cause), "{stage}: {error}");
        }
    }
}
