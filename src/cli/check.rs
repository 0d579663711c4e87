//! `check`: validates a config without starting anything.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use super::text::{printable, printable_lines};
use crate::config::{self, Config};
use crate::keys::GatewayKey;

/// Validate a config file
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The config file
    #[arg(long, short, value_name = "FILE", default_value = "gateway.toml")]
    config: PathBuf,
    /// Accept unset variables and missing secret files, as in CI
    #[arg(long)]
    no_secrets: bool,
    /// Print the JSON Schema of config files instead, for editors
    #[arg(long, conflicts_with_all = ["config", "no_secrets"])]
    schema: bool,
}

/// Exits 1 if the config has a problem. Warnings alone do not fail it.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.schema {
        writeln!(stdout(), "{:#}", config::schema().as_value())?;
        return Ok(ExitCode::SUCCESS);
    }
    let path = &args.config;
    let loaded = if args.no_secrets { Config::load_without_secrets(path, &[]) } else { Config::load(path) };
    let config = match loaded {
        Ok(config) => config,
        Err(error) => {
            // With no prefix, so that editors and CI can link to each line.
            eprintln!("{}", printable_lines(&error.to_string()));
            return Ok(ExitCode::FAILURE);
        }
    };
    if !args.no_secrets && config.server.signing_key.exists() {
        GatewayKey::load_or_create(&config.server.signing_key)?;
    }
    let file = path.display();
    for warning in config.warnings() {
        eprintln!("{file}: warning: {}", printable(&warning));
    }
    let (callers, agents, flows) = (config.callers.len(), config.agents.len(), config.flows.len());
    writeln!(stdout(), "{file} is valid (callers: {callers}, agents: {agents}, flows: {flows})")?;
    Ok(ExitCode::SUCCESS)
}
