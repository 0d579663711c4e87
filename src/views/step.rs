//! Plain paths: names, indexes and wildcards. They are followed through a [`Value`] itself, where
//! the JSONPath library would need a second tree.

use std::sync::LazyLock;

use regex::Regex;

use super::value::{Key, Value};
use crate::a2a::Text;

static STEP: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"[A-Za-z_[:^ascii:]][[:word:][:^ascii:]]*";
    Regex::new(&format!(r#"^(?:\.\*|\[\*\]|\[(-?[0-9]{{1,15}})\]|\.({name})|\['([^'\\]*)'\]|\["([^"\\]*)"\])"#))
        .expect("the pattern is valid")
});

/// One segment of a plain path.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Name(Text),
    /// From the end, if negative.
    Index(i64),
    Every,
}

/// The plain steps that `path` starts with, and whether they are all of it.
pub(super) fn read(path: &str) -> (Vec<Step>, bool) {
    let mut steps = Vec::new();
    let Some(mut rest) = path.strip_prefix('$') else { return (steps, false) };
    while let Some(found) = STEP.captures(rest) {
        let index = found.get(1).and_then(|index| index.as_str().parse().ok()).map(Step::Index);
        let name = (2..=4).find_map(|group| found.get(group)).map(|name| Step::Name(name.as_str().into()));
        steps.push(index.or(name).unwrap_or(Step::Every));
        rest = &rest[found[0].len()..];
    }
    (steps, rest.is_empty())
}

impl Step {
    fn leads_to(&self, key: Key) -> bool {
        match (self, key) {
            (Self::Every, _) => true,
            (Self::Name(wanted), Key::Field(name)) => wanted == name,
            (Self::Index(wanted), Key::Item { index, of }) => position(*wanted, of) == Some(index),
            _ => false,
        }
    }
}

fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { length.checked_sub(distance) } else { Some(distance) }
}

/// Adds what `steps` select in `value` to `found`, until that holds `most`.
pub(super) fn select<'a>(steps: &[Step], value: &'a Value, most: usize, found: &mut Vec<&'a Value>) {
    if found.len() >= most {
        return;
    }
    let Some((step, rest)) = steps.split_first() else { return found.push(value) };
    let visit = |child| select(rest, child, most, found);
    let items = value.items();
    match (step, value) {
        (Step::Every, Value::Object(fields)) => fields.values().for_each(visit),
        (Step::Every, _) => items.iter().for_each(visit),
        (Step::Name(name), _) => value.get(name).into_iter().for_each(visit),
        (Step::Index(index), _) => {
            position(*index, items.len()).and_then(|at| items.get(at)).into_iter().for_each(visit)
        }
    }
}

/// Whether `steps` lead to nothing from `value`, or from any item that a wildcard picks. An empty list misses nothing.
pub(super) fn misses_some(steps: &[Step], value: &Value) -> bool {
    let Some((step, rest)) = steps.split_first() else { return false };
    let mut children = Vec::new();
    select(std::slice::from_ref(step), value, usize::MAX, &mut children);
    let may_be_empty = *step == Step::Every && matches!(value, Value::List(_) | Value::Object(_));
    (children.is_empty() && !may_be_empty) || children.into_iter().any(|child| misses_some(rest, child))
}

/// `value` reduced to what `paths[from..]` select. `paths` doubles as a stack of the remaining steps at each level.
pub(super) fn retain(paths: &mut Vec<&[Step]>, from: usize, value: &Value) -> Option<Value> {
    let end = paths.len();
    if from == end {
        return None;
    }
    if paths[from..].iter().any(|steps| steps.is_empty()) {
        return Some(value.clone());
    }
    value.pruned(|key, child| {
        for at in from..end {
            let steps = paths[at];
            paths.extend(steps[0].leads_to(key).then_some(&steps[1..]));
        }
        let kept = retain(paths, end, child);
        paths.truncate(end);
        kept
    })
}
