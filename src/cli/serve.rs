//! `serve`: runs the gateway.

use std::path::PathBuf;
use std::process::ExitCode;

/// Run the gateway
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The config file; it is reloaded when it changes, and on SIGHUP
    #[arg(long, short, value_name = "FILE", default_value = "gateway.toml")]
    config: PathBuf,
}

/// Serves until SIGTERM or SIGINT.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    crate::gateway::serve(&args.config).await.map(|()| ExitCode::SUCCESS)
}
