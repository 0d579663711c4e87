//! The built-in agent: `discover`, and the reading of a `fanOut`.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::Runtime;
use crate::a2a::card::{AgentCard, Skill};
use crate::a2a::{Artifact, ArtifactUpdate, Error, Message, Part, TaskState, Text};
use crate::config::BUILT_IN;
use crate::flows::Flow;
use crate::tasks::{Change, Draft, TaskRecord};
use crate::trust::{Claim, Verdict};
use crate::units::Timestamp;
use crate::views::Value;

/// The longest `text` that `discover` searches for.
const MAX_QUERY: usize = 1024;

/// What a caller asks of the built-in agent.
pub(super) enum BuiltinRequest {
    Discover(Query),
    /// A flow of one stage, and the message that it runs on.
    FanOut(Arc<Flow>, Box<Message>),
}

/// Which skills to list. Every field that is set must match.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Query {
    tag: Option<Text>,
    skill: Option<Text>,
    text: Text,
}

impl BuiltinRequest {
    /// The request in the first part that holds one, as data or as JSON text.
    pub fn read(message: &Message) -> Result<Self, Error> {
        for (index, part) in message.parts.iter().enumerate() {
            let Some(value) = Value::of_parts(std::slice::from_ref(part)).map(|value| value.decoded()) else {
                continue;
            };
            if let Some(query) = value.get("discover") {
                return Query::read(query)
                    .map(Self::Discover)
                    .map_err(|cause| Error::invalid(format!("discover: {cause}")));
            }
            if let Some(stage) = value.get("fanOut") {
                let mut rest = Box::new(message.clone());
                rest.parts.remove(index);
                return Ok(Self::FanOut(Arc::new(Flow::ad_hoc(stage, &rest).map_err(bad_fan_out)?), rest));
            }
        }
        Err(Error::invalid("The built-in agent takes a data part that holds `discover` or `fanOut`"))
    }

    /// The request, unless it names an agent that the owner of `task` may not call.
    pub fn checked(self, runtime: &Runtime, task: &TaskRecord) -> Result<Self, Error> {
        let Self::FanOut(flow, _) = &self else { return Ok(self) };
        let (access, config) = (runtime.access(), runtime.config());
        let caller =
            access.principal_of(&task.summary().owner).ok_or_else(|| bad_fan_out("the caller is not known"))?;
        let is_callable =
            |agent: &Text| agent != BUILT_IN && config.is_callable(agent) && access.may_call(&caller, agent);
        let forbidden = flow.named_agents().find(|agent| !is_callable(agent)).cloned();
        match forbidden {
            Some(agent) => {
                let error = bad_fan_out(format!("there is no agent named `{agent}` that the caller may call"));
                Err(access.deny(&caller, Some(BUILT_IN), error))
            }
            None => Ok(self),
        }
    }
}

fn bad_fan_out(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("fanOut: {cause}"))
}

impl Query {
    fn read(query: &Value) -> Result<Self, String> {
        let query: Option<Self> = query.to_json().parse().map_err(|error| error.to_string())?;
        let query = query.unwrap_or_default();
        if query.text.len() > MAX_QUERY {
            return Err(format!("`text` is longer than {MAX_QUERY} bytes"));
        }
        Ok(query)
    }

    fn is_empty(&self) -> bool {
        self.tag.is_none() && self.skill.is_none() && self.text.trim().is_empty()
    }

    fn matches(&self, agent: &str, card: &AgentCard, skill: &Skill) -> bool {
        let has_words = || {
            let about = [
                agent,
                &card.name,
                &card.description,
                &skill.id,
                &skill.name,
                &skill.description,
                &skill.tags.join(" "),
            ];
            let about = about.join(" ").to_lowercase();
            self.text.to_lowercase().split_whitespace().all(|word| about.contains(word))
        };
        self.skill.as_ref().is_none_or(|id| *id == skill.id)
            && self.tag.as_ref().is_none_or(|wanted| skill.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted)))
            && (self.text.is_empty() || has_words())
    }
}

/// Completes the task with the matching agents that its owner may call.
pub(super) fn discover(runtime: &Runtime, draft: &mut Draft, query: &Query, now: Timestamp) {
    let (config, caller) = (runtime.config(), runtime.access().principal_of(&draft.record().summary().owner));
    let granted =
        config.names().filter(|name| caller.as_ref().is_some_and(|caller| runtime.access().may_call(caller, name)));
    let agents: Vec<_> = granted.filter_map(|name| describe(runtime, name, query)).collect();

    let found = json!({ "agents": agents });
    let parts = vec![Part::data(&found), Part::text(found.to_string())];
    let artifact = Artifact { artifact_id: "result".into(), name: "result".into(), parts, ..Artifact::default() };
    draft.write(Change::taken_by_gateway(), now);
    draft.write(Change::Artifact(ArtifactUpdate { artifact, last_chunk: true, ..ArtifactUpdate::default() }), now);
    draft.set_status(TaskState::Completed, None, now);
}

/// An agent as its published card has it, with the skills that match and have not been shown false.
fn describe(runtime: &Runtime, name: &str, query: &Query) -> Option<serde_json::Value> {
    let verifier = runtime.verifier();
    let card = runtime.directory().published(name).filter(|_| !verifier.quarantined(name))?.card;
    let describe_skill = |skill: &Skill| {
        let verdict = verifier.verdict(name, &Claim::Skill(skill.id.clone()));
        let Skill { id, name, description, tags, .. } = skill;
        (verdict != Verdict::Contradicted)
            .then(|| json!({ "id": id, "name": name, "description": description, "tags": tags, "verdict": verdict }))
    };
    let skills: Vec<_> =
        card.skills.iter().filter(|skill| query.matches(name, &card, skill)).filter_map(describe_skill).collect();
    let url = card.supported_interfaces.first().map(|interface| &interface.url);
    (query.is_empty() || !skills.is_empty())
        .then(|| json!({ "name": name, "description": card.description, "url": url, "skills": skills }))
}
