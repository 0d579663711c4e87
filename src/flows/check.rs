//! Finds what is wrong with flows before any of them runs.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::spec::{Branch, Flow, Kind, MAX_DEPTH, MAX_DESCENDANTS, MAX_WIDTH, Stage};
use super::template::{Expression, Template};
use crate::a2a::Text;

/// A fault in a flow, and where it is.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    /// The flow's name.
    pub flow: Text,
    /// The index of the stage at fault, if it is one stage.
    pub stage: Option<usize>,
    /// The index of the branch at fault, if it is one branch.
    pub branch: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

/// Checks every flow: its own shape, the agents and names that it uses, cycles, and the limits that are known in advance.
pub fn check(flows: &IndexMap<Text, Arc<Flow>>, agents: &[&str]) -> Result<(), Problem> {
    let known = |branch: &Branch| match &branch.agent {
        Some(name) if agents.contains(&name.as_str()) || flows.contains_key(name) => Ok(()),
        Some(name) => Err(format!("there is no agent or flow named `{name}`")),
        None if agents.iter().any(|agent| branch.admits(agent)) => Ok(()),
        None => Err("`among` matches no agent".to_owned()),
    };
    let mut sizes = Sizes { flows, measured: HashMap::default(), stack: Vec::new() };
    for (name, flow) in flows {
        let problem = |stage, branch, cause| Problem { flow: name.clone(), stage, branch, cause };
        if flow.stages.is_empty() {
            return Err(problem(None, None, "a flow needs at least one stage".to_owned()));
        }
        for (index, stage) in flow.stages.iter().enumerate() {
            let at = |(branch, cause)| problem(Some(index), branch, cause);
            check_stage(stage, &flow.stages[..index]).map_err(at)?;
            for (index, branch) in stage.branches.iter().enumerate() {
                known(branch).map_err(|cause| at((Some(index), cause)))?;
            }
        }
        sizes.measure(name).map_err(|cause| problem(None, None, cause))?;
    }
    Ok(())
}

/// Checks one stage on its own. An error carries the index of the branch at fault.
pub(super) fn check_stage(stage: &Stage, earlier: &[Stage]) -> Result<(), (Option<usize>, String)> {
    for (index, branch) in stage.branches.iter().enumerate() {
        check_branch(branch, earlier).map_err(|cause| (Some(index), cause))?;
    }
    check_shape(stage, earlier).map_err(|cause| (None, cause))
}

fn check_shape(stage: &Stage, earlier: &[Stage]) -> Result<(), String> {
    let reduce = &stage.reduce;
    let width = stage.branches.iter().map(Branch::copies).fold(0, usize::saturating_add);
    let grows = stage.branches.iter().any(|branch| branch.for_each.is_some());
    let most = if grows { MAX_WIDTH } else { width };
    let needed = stage.min_success.max(reduce.count.map(usize::from)).unwrap_or(0);
    ensure(width > 0, "a stage needs at least one branch")?;
    ensure(width <= MAX_WIDTH, &format!("a stage may have at most {MAX_WIDTH} branches"))?;
    ensure(needed <= most, &format!("the stage needs {needed} successes, but has at most {most} branches"))?;
    ensure((reduce.kind == Kind::Quorum) == reduce.count.is_some(), "`quorum` needs `count`, and only it takes one")?;
    ensure(
        (reduce.kind == Kind::Expr) == reduce.expr.is_some(),
        "the `expr` reducer needs `expr`, and only it takes one",
    )?;
    if let Some(name) = &stage.name {
        ensure(!named(earlier, name), &format!("two stages are named `{name}`"))?;
    }
    reduce.expr.iter().try_for_each(Expression::check_callables)?;
    check_names(reduce.expr.iter().flat_map(Expression::names), Some("results"), earlier)
}

fn check_branch(branch: &Branch, earlier: &[Stage]) -> Result<(), String> {
    ensure(branch.agent.is_some() != branch.skill.is_some(), "a branch needs `agent` or `skill`, and not both")?;
    let chooses = !branch.among.is_empty() || branch.require.is_some();
    ensure(branch.skill.is_some() || !chooses, "`among` and `require` need `skill`")?;
    branch.text.iter().try_for_each(Template::check_callables)?;
    branch.when.iter().try_for_each(Expression::check_callables)?;
    let names = branch.text.iter().flat_map(Template::names).chain(branch.when.iter().flat_map(Expression::names));
    check_names(names, branch.for_each.as_ref().map(|_| "item"), earlier)
}

fn check_names(names: impl Iterator<Item = String>, local: Option<&str>, earlier: &[Stage]) -> Result<(), String> {
    for name in names {
        let mut segments = name.split('.');
        match (segments.next().unwrap_or_default(), segments.next()) {
            ("stages", Some(stage)) => ensure(named(earlier, stage), &format!("no earlier stage is named `{stage}`"))?,
            ("request" | "input" | "stages", _) => {}
            (root, _) => ensure(local == Some(root), &format!("`{root}` is not defined here"))?,
        }
    }
    Ok(())
}

fn named(stages: &[Stage], name: &str) -> bool {
    stages.iter().any(|stage| stage.name.as_deref() == Some(name))
}

fn ensure(holds: bool, cause: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(cause.to_owned()) }
}

/// How deep a flow nests, and how many tasks it starts whatever its input.
#[derive(Clone, Copy, Default)]
struct Size {
    depth: usize,
    descendants: usize,
}

struct Sizes<'a> {
    flows: &'a IndexMap<Text, Arc<Flow>>,
    measured: HashMap<&'a str, Size>,
    /// The flows being measured, outermost first.
    stack: Vec<&'a str>,
}

impl<'a> Sizes<'a> {
    fn measure(&mut self, name: &'a str) -> Result<Size, String> {
        let Some(flow) = self.flows.get(name) else { return Ok(Size::default()) };
        if let Some(start) = self.stack.iter().position(|&outer| outer == name) {
            return Err(format!("flows call each other in a cycle: {} -> {name}", self.stack[start..].join(" -> ")));
        }
        let known = self.measured.get(name).copied();
        let depth = self.stack.len() + known.map_or(1, |size| size.depth);
        ensure(depth <= MAX_DEPTH, &format!("flows may nest at most {MAX_DEPTH} deep"))?;
        if let Some(size) = known {
            return Ok(size);
        }
        self.stack.push(name);
        let mut size = Size { depth: 1, descendants: 0 };
        for branch in flow.stages.iter().flat_map(|stage| &stage.branches) {
            let inner = self.measure(branch.agent.as_deref().unwrap_or_default())?;
            size.depth = size.depth.max(inner.depth + 1);
            if branch.when.is_none() && branch.for_each.is_none() {
                size.descendants =
                    size.descendants.saturating_add(branch.copies().saturating_mul(inner.descendants + 1));
            }
        }
        self.stack.pop();
        ensure(size.descendants <= MAX_DESCENDANTS, &format!("one run may start at most {MAX_DESCENDANTS} tasks"))?;
        self.measured.insert(name, size);
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(toml: &str) -> Result<(), String> {
        let flows = toml::from_str(toml).map_err(|error| error.message().to_owned())?;
        check(&flows, &["a", "b"]).map_err(|problem| problem.cause)
    }

    fn chain(length: usize, repeat: usize) -> String {
        let target = |n: usize| if n == length { "a".to_owned() } else { format!("f{}", n + 1) };
        (1..=length)
            .map(|n| format!("f{n}.stages = [{{ branches = [{{ agent = '{}', repeat = {repeat} }}] }}]\n", target(n)))
            .collect()
    }

    #[test]
    fn faults_in_a_stage_are_named() {
        for (stage, cause) in [
            ("branches = []", "at least one branch"),
            ("branches = [{ agent = 'c' }]", "no agent or flow named `c`"),
            ("branches = [{ agent = 'f' }]", "cycle: f -> f"),
            ("branches = [{}]", "`agent` or `skill`"),
            ("branches = [{ agent = 'a', among = ['b'] }]", "need `skill`"),
            ("branches = [{ skill = 's', among = ['c*'] }]", "matches no agent"),
            ("branches = [{ agent = 'a', repeat = 257 }]", "at most 256"),
            ("branches = [{ agent = 'a', text = '{{ input' }]", "broken template"),
            ("branches = [{ agent = 'a', when = 'input ==' }]", "broken expression"),
            ("branches = [{ agent = 'a', text = '{{ input | uper }}' }]", "no filter named `uper`"),
            ("branches = [{ agent = 'a', when = 'false and input is not evn' }]", "no test named `evn`"),
            (
                "branches = [{ agent = 'a' }], reduce = { kind = 'expr', expr = 'results | avg' }",
                "no filter named `avg`",
            ),
            ("branches = [{ agent = 'a', for_each = 'items' }]", "not a JSONPath"),
            ("branches = [{ agent = 'a', text = '{{ item }}' }]", "`item` is not defined"),
            ("name = 's', branches = [{ agent = 'a', text = '{{ stages.s }}' }]", "no earlier stage is named `s`"),
            ("branches = [{ agent = 'a' }], min_success = 2", "needs 2 successes"),
            ("branches = [{ agent = 'a' }], reduce.kind = 'quorum'", "needs `count`"),
            ("branches = [{ agent = 'a' }], reduce = { kind = 'expr', expr = 'result' }", "`result` is not defined"),
        ] {
            let error = checked(&format!("f.stages = [{{ {stage} }}]")).unwrap_err();
            assert!(error.contains(cause), "{stage}: {error}");
        }
    }

    #[test]
    fn templates_may_use_locals_builtins_and_earlier_stages() {
        let text = "{% for n in range(2) %}{{ n }} {{ item.x }} {{ stages.plan.y }} {{ request }}{% endfor %}";
        let first = "{ name = 'plan', branches = [{ agent = 'a' }] }";
        let second = format!("{{ branches = [{{ agent = 'b', for_each = '$[*]', text = '{text}' }}] }}");
        assert_eq!(checked(&format!("f.stages = [{first}, {second}]")), Ok(()));
    }

    #[test]
    fn depth_and_descendants_are_limited() {
        assert_eq!(checked(&chain(8, 1)), Ok(()));
        assert!(checked(&chain(9, 1)).unwrap_err().contains("8 deep"));
        assert_eq!(checked(&chain(2, 63)), Ok(()));
        assert!(checked(&chain(2, 64)).unwrap_err().contains("4096 tasks"));
    }
}
