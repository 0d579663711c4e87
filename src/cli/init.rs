//! `init`: writes a starter config with fresh keys.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::keys::write_private;

/// Write a starter config with fresh keys
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to write; it must not exist
    #[arg(long, short, value_name = "FILE", default_value = "gateway.toml")]
    config: PathBuf,
}

/// Writes the file, readable by its owner alone, and says what to do next.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = args.config.display();
    write_private(&args.config, &starter(&fresh_key("admin")?, &fresh_key("key")?))
        .with_context(|| format!("cannot create {file}"))?;
    writeln!(
        stdout(),
        "Wrote {file}, with an admin token and an API key for the caller `first`.\n\
         Add an agent to it, then run: a2a-gateway serve --config {file}"
    )?;
    Ok(ExitCode::SUCCESS)
}

/// 256 random bits, behind a prefix that secret scanners can look for.
fn fresh_key(kind: &str) -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).context("the system has no source of randomness")?;
    Ok(format!("a2a_{kind}_{}", URL_SAFE_NO_PAD.encode(bytes)))
}

fn starter(admin_token: &str, api_key: &str) -> String {
    format!(
        r#"# This file holds secrets. Before you commit it, replace them with "${{NAME}}" (read from the
# environment) or "${{file:PATH}}". Check it with `a2a-gateway check`. A running gateway reloads it.

[server]
listen = "127.0.0.1:8080"
# public_url = "https://agents.example.com"   # the address that published cards name

[admin]
listen = "127.0.0.1:9090"
token = "{admin_token}"

[store]
url = "sqlite://gateway.db"

# A caller shows its key as `Authorization: Bearer` or `X-API-Key`, and reaches the agents listed.
[callers.first]
api_key = "{api_key}"
agents = ["*"]

# Callers reach this agent at /agents/billing.
# [agents.billing]
# url = "https://billing.partner.example"
# auth = {{ bearer = "${{BILLING_TOKEN}}" }}
"#
    )
}
