//! Heuristics that tell from a config file's text whether it is only partly written.

use crate::config::Config;

/// Whether `new` is the start of `old`, and not merely `old` without its last agents, callers or flows.
pub(super) fn is_cut_off(old: &str, new: &str) -> bool {
    let Some(missing) = old.strip_prefix(new) else { return false };
    let mut lines = missing.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let Some(first) = lines.next() else { return false };
    // `[agents.a]` begins a new entry. `[agents.a.view]` and `[[flows.f.stages]]` continue the one before.
    let begins_another = first.starts_with('[') && !first.starts_with("[[") && first.matches('.').count() <= 1;
    new.trim().is_empty() || !begins_another
}

/// Whether `new` ends with the whole last table of `old`, which shows that it was written to its end.
pub(super) fn ends_alike(old: &str, new: &str) -> bool {
    // Look for a `[table]` header, which is unique. A `[[table]]` header may repeat.
    let header = old.rmatch_indices("\n[").find(|(at, _)| !old[at + 2..].starts_with('['));
    new.trim_end().ends_with(old[header.map_or(0, |(at, _)| at)..].trim_end())
}

/// The key of a view that `old` has and `new` lacks, on an agent or a flow that both have.
pub(super) fn lost_view(old: &Config, new: &Config) -> Option<String> {
    for (name, before) in &old.agents {
        let Some(after) = new.agents.get(name) else { continue };
        if before.view.is_some() && after.view.is_none() {
            return Some(format!("agents.{name}.view"));
        }
        if before.request_view.is_some() && after.request_view.is_none() {
            return Some(format!("agents.{name}.request_view"));
        }
    }
    let mut with_views = old.flows.iter().filter(|(_, flow)| flow.view.is_some());
    let (name, _) = with_views.find(|(name, _)| new.flows.get(*name).is_some_and(|flow| flow.view.is_none()))?;
    Some(format!("flows.{name}.view"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "[agents.a]\nurl = 'u'\ninternal = true\n[agents.a.view]\ntext = true\n\n\
                       # Two steps\n[flows.f]\n[[flows.f.stages]]\nname = 'x'\n[[flows.f.stages]]\nname = 'y'\n# End\n";

    #[test]
    fn a_text_is_cut_off_unless_it_ends_between_two_things() {
        for (before, cut_off) in [
            ("[agents.a]", true),
            ("internal", true),
            ("[agents.a.view]", true),
            ("[[flows.f.stages]]\nname = 'y'", true),
            ("# Two steps", false),
            ("# End", false),
        ] {
            assert_eq!(is_cut_off(OLD, &OLD[..OLD.find(before).unwrap()]), cut_off, "before {before}");
        }
        assert!(is_cut_off("secret-key\n", "secret"));
        assert!(!is_cut_off("secret-key\n", "secret-key") && !is_cut_off("secret-key\n", "other"));
    }

    #[test]
    fn only_a_text_with_the_whole_last_table_ends_alike() {
        assert!(ends_alike(OLD, &OLD.replace("[agents.a.view]\ntext = true\n", "")));
        assert!((0..OLD.trim_end().len()).all(|length| !ends_alike(OLD, &OLD[..length])));
    }
}
