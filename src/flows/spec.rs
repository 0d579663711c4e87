//! What the operator writes: a flow, its stages and their branches.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::template::{Expression, Template};
use crate::a2a::Text;
use crate::units::{Amount, Span};
use crate::views::{Path, Value, View};

/// The most branches in one stage, after `repeat` and `for_each`.
pub const MAX_WIDTH: usize = 256;
/// The most flows nested in one another.
pub const MAX_DEPTH: usize = 8;
/// The most tasks that one call may start, at all levels together.
pub const MAX_DESCENDANTS: usize = 4096;

/// Stages that run one after another, published as an agent.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Flow {
    /// What the flow's card says it does.
    #[serde(default)]
    #[schemars(with = "String")]
    pub description: Text,
    /// Tags for the skill on the flow's card.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub tags: Vec<Text>,
    /// Only internal callers may call it or read its card.
    #[serde(default)]
    pub internal: bool,
    /// The time for all stages, not counting time when every live branch waits for the caller. Default: one hour.
    pub deadline: Option<Span>,
    /// The most that one run may cost, nested flows included.
    pub budget: Option<Amount>,
    /// Cuts what the flow shows. In its result, `$.price` and `$.value.price` keep the same field.
    pub view: Option<View>,
    /// The stages, in order.
    pub stages: Vec<Stage>,
}

/// Branches that run side by side, and how their values become one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    /// Later templates read this stage's value as `stages.<name>`.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// Who is asked.
    pub branches: Vec<Branch>,
    /// How the branches' values become the stage's.
    #[serde(default)]
    pub reduce: Reduce,
    /// The fewest branches that must succeed. Default: all, or what a vote or `first` needs.
    pub min_success: Option<usize>,
    /// The most branches that are live at once.
    pub max_parallel: Option<NonZeroUsize>,
    /// What happens when a branch asks back.
    #[serde(default)]
    pub on_ask: OnAsk,
}

impl Stage {
    /// Whether each branch is asked only because the one before it failed.
    pub(super) fn is_failover(&self) -> bool {
        self.reduce.kind == Kind::First && self.max_parallel == Some(NonZeroUsize::MIN)
    }
}

/// What a stage does with a branch that asks back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnAsk {
    /// Put the question to the flow's caller.
    #[default]
    Relay,
    /// Cancel the branch and count it as failed.
    Fail,
}

/// One agent to ask, or one for each `repeat` and `for_each` match.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Branch {
    /// A label for progress messages and the `branches` artifact.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// The agent or flow to ask.
    #[schemars(with = "Option<String>")]
    pub agent: Option<Text>,
    /// Instead of `agent`: ask the best agent that offers this skill.
    #[schemars(with = "Option<String>")]
    pub skill: Option<Text>,
    /// Name patterns of the agents that `skill` chooses among. Default: all.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub among: Vec<Text>,
    /// Narrows the agents that `skill` chooses among.
    pub require: Option<Require>,
    /// Ask this many times, each in a fresh context.
    pub repeat: Option<NonZeroUsize>,
    /// The time for this branch, not counting time spent waiting for the caller.
    pub timeout: Option<Span>,
    /// Send this text instead of the input: a template over `request`, `input`, `item` and `stages`.
    pub text: Option<Template>,
    /// Send this data instead of the input, as written.
    #[schemars(with = "Option<serde_json::Value>")]
    pub data: Option<Value>,
    /// Run only if this condition holds.
    pub when: Option<Expression>,
    /// Run once for each match of this path in the input.
    pub for_each: Option<Path>,
    /// A caller's own `text`, which is never a template.
    #[serde(skip)]
    pub(super) literal: Option<Text>,
}

impl Branch {
    /// Whether `among` lets `skill` choose this agent.
    pub fn admits(&self, agent: &str) -> bool {
        self.among.is_empty() || self.among.iter().any(|pattern| WildMatch::new(pattern).matches(agent))
    }

    pub(super) fn copies(&self) -> usize {
        self.repeat.map_or(1, NonZeroUsize::get)
    }
}

/// What an agent must have shown to be chosen for a skill.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Require {
    /// The skill's verdict is `verified`.
    Verified,
}

/// How the values of a stage's branches become one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reduce {
    /// The reducer.
    #[serde(default)]
    pub kind: Kind,
    /// The part of each branch's value that counts. Default: all of it.
    pub path: Option<Path>,
    /// For `quorum`: how many must agree.
    pub count: Option<NonZeroUsize>,
    /// For `expr`: an expression over `results`.
    pub expr: Option<Expression>,
}

/// A reducer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The values, in branch order.
    #[default]
    Collect,
    /// The lists, joined.
    Concat,
    /// The objects, merged. A conflict fails the task.
    Merge,
    /// What more than half of the branches asked agree on.
    Majority,
    /// What `count` branches agree on, unless as many agree on something else.
    Quorum,
    /// The first success.
    First,
    /// The whole value with the lowest number.
    Min,
    /// The whole value with the highest number.
    Max,
    /// The exact sum of the numbers.
    Sum,
    /// The mean of the numbers.
    Mean,
    /// The median of the numbers.
    Median,
    /// The value of `expr`.
    Expr,
}

impl Flow {
    /// The agents and flows that its branches name, as opposed to those that they find by a skill.
    pub fn named_agents(&self) -> impl Iterator<Item = &Text> {
        self.stages.iter().flat_map(|stage| &stage.branches).filter_map(|branch| branch.agent.as_ref())
    }
}
