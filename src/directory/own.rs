//! The card content that the gateway writes itself: for flows, the built-in agent and views.

use crate::a2a::card::Skill;
use crate::a2a::{AgentCard, Text};
use crate::config::{BUILT_IN, Config};
use crate::flows::Flow;
use crate::views::View;

const JSON: Text = Text::new_static("application/json");
const TEXT: Text = Text::new_static("text/plain");

/// The card of the flow or the built-in agent `name`.
pub(super) fn named(name: &str, config: &Config) -> Option<AgentCard> {
    if name == BUILT_IN { Some(built_in()) } else { config.flows.get_key_value(name).map(|(name, it)| flow(name, it)) }
}

/// A flow is an agent with one skill. Its card does not say which agents it calls.
fn flow(name: &Text, flow: &Flow) -> AgentCard {
    let description = match flow.description.as_str() {
        "" => "Asks several agents and combines their answers.",
        description => description,
    };
    let tags = if flow.tags.is_empty() { vec!["flow".into()] } else { flow.tags.clone() };
    let skill =
        Skill { id: name.clone(), name: name.to_string(), description: description.into(), tags, ..Skill::default() };
    let mut card = card(name, description, vec![skill]);
    describe_view(&mut card, flow.view.as_ref());
    card
}

/// This card is public, so it names no other agent.
fn built_in() -> AgentCard {
    let skill = |id: &str, name: &str, description: &str, example: &str| Skill {
        id: id.into(),
        name: name.into(),
        description: description.into(),
        tags: vec![BUILT_IN.into()],
        examples: vec![example.into()],
        ..Skill::default()
    };
    let discover = skill(
        "discover",
        "Discover agents",
        "Lists the agents that you may call, with their skills and what is known of their claims. \
         Send a data part with `discover`, and narrow it by `tag`, `skill` or `text`.",
        r#"{"discover": {"tag": "refunds"}}"#,
    );
    let fan_out = skill(
        "fanOut",
        "Ask several agents",
        "Sends the message's other parts to several agents at once and combines their answers. \
         Send a data part with `fanOut`: its `branches`, and optionally how to `reduce` them.",
        r#"{"fanOut": {"branches": [{"agent": "judge-a"}, {"agent": "judge-b"}], "reduce": {"kind": "majority"}}}"#,
    );
    card(BUILT_IN, "Finds the agents behind this gateway, and asks several of them at once.", vec![discover, fan_out])
}

fn card(name: &str, description: &str, skills: Vec<Skill>) -> AgentCard {
    AgentCard {
        name: name.into(),
        description: description.into(),
        version: env!("CARGO_PKG_VERSION").into(),
        // Questions and failures are text.
        default_output_modes: vec![JSON, TEXT],
        skills,
        ..AgentCard::default()
    }
}

/// Says which fields come back, and stops promising media types that the view withholds.
pub(super) fn describe_view(card: &mut AgentCard, view: Option<&View>) {
    let Some(view) = view else { return };
    card.description = format!("{}\n\n{}", card.description, view.describe()).trim_start().to_owned();
    let skills = card.skills.iter_mut().map(|skill| &mut skill.output_modes).filter(|modes| !modes.is_empty());
    for modes in skills.chain([&mut card.default_output_modes]).filter(|modes| !(view.files && modes.is_empty())) {
        modes.retain(|mode| view.files || (view.text && mode.starts_with("text/")));
        // A view gives JSON, and its notices are text.
        let missing: Vec<_> = [JSON, TEXT].into_iter().filter(|mode| !modes.contains(mode)).collect();
        modes.extend(missing);
    }
}
