//! `card`: reads an Agent Card as the gateway would, and says whether its agent can be called.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use super::text::{printable, printable_json};
use crate::a2a::card::Reading;
use crate::a2a::{AgentCard, Text};
use crate::config::{self, Config};
use crate::directory;

/// Read an Agent Card, without contacting anything in it
///
/// Exits with 0 if the agent can be called, and otherwise with 1 and the cause.
#[derive(clap::Args)]
pub struct Args {
    /// An agent's base URL, its card's URL, or a file
    #[arg(value_name = "URL|FILE")]
    source: String,
    /// Print the card in its 1.0 form, and the findings, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::default();
    let reading = if args.source.contains("://") {
        let url = args.source.parse().context("not a valid URL")?;
        directory::read(config::Agent::at(url), &config).await.map_err(|cause| anyhow!(cause))?
    } else {
        read_file(&args.source, config.limits.card).with_context(|| args.source.clone())?
    };
    let mut out = io::stdout().lock();
    if args.json {
        let json = format!("{:#}", json!({"card": reading.card, "findings": reading.findings}));
        writeln!(out, "{}", printable_json(&json))?;
    } else {
        let findings = reading.findings.iter().map(|finding| ("finding", finding.to_string()));
        for (label, value) in rows(&reading.card).into_iter().chain(findings).filter(|(_, value)| !value.is_empty()) {
            writeln!(out, "{label:<13}{}", printable(&value))?;
        }
    }
    reading.callable().map_err(|cause| anyhow!(cause))?;
    Ok(ExitCode::SUCCESS)
}

fn read_file(path: &str, limit: usize) -> anyhow::Result<Reading> {
    let mut bytes = Vec::new();
    let file = File::open(path).context("cannot open it as a file, and a URL starts with http:// or https://")?;
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, "the card is larger than {limit} bytes");
    Ok(Reading::of(&Reading::parse(&bytes)?, None)?)
}

fn rows(card: &AgentCard) -> Vec<(&'static str, String)> {
    let modes = |modes: &[Text]| if modes.is_empty() { "any".into() } else { modes.join(", ") };
    let claims = &card.capabilities;
    let claims = [
        (claims.streaming, "streaming"),
        (claims.push_notifications, "push"),
        (claims.extended_agent_card, "extended card"),
    ];
    let claims: Vec<_> = claims.into_iter().filter_map(|(claimed, name)| claimed.then_some(name)).collect();

    let mut rows = vec![
        ("name", card.name.clone()),
        ("version", card.version.clone()),
        ("description", card.description.clone()),
        ("provider", card.provider.as_ref().map(|provider| provider.organization.clone()).unwrap_or_default()),
    ];
    rows.extend(
        card.supported_interfaces.iter().map(|interface| ("interface", format!("{interface} {}", interface.address()))),
    );
    rows.extend([
        ("claims", claims.join(", ")),
        ("input", modes(&card.default_input_modes)),
        ("output", modes(&card.default_output_modes)),
    ]);
    rows.extend(card.capabilities.extensions.iter().map(|extension| {
        ("extension", format!("{}{}", extension.uri, if extension.required { " (required)" } else { "" }))
    }));
    rows.extend(card.security_schemes.iter().map(|(name, scheme)| ("security", format!("{name} ({:?})", scheme.kind))));
    rows.extend(card.skills.iter().map(|skill| ("skill", format!("{}: {}", skill.id, skill.name))));
    rows
}
