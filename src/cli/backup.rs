//! `backup`: copies the SQLite store while the gateway runs.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use crate::config::{Config, StoreUrl};
use crate::store;

/// Copy the SQLite store, even while the gateway runs
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The config file
    #[arg(long, short, value_name = "FILE", default_value = "gateway.toml")]
    config: PathBuf,
    /// Where to put the copy; it must not exist yet
    #[arg(value_name = "COPY")]
    copy: PathBuf,
}

/// Needs no secret but those in `store.url`, so that a timer can run it.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load_without_secrets(&args.config, &["store.url"])?;
    let StoreUrl::Sqlite(path) = config.store.url else { bail!("the store is PostgreSQL: back it up with pg_dump") };
    let copy = args.copy.clone();
    tokio::task::spawn_blocking(move || store::backup(&path, &copy)).await??;
    // Its path may be a stand-in for a secret.
    let key = Some(config.server.signing_key).filter(|key| key.exists()).unwrap_or("server.signing_key".into());
    writeln!(stdout(), "Wrote {}. Keep {} with it.", args.copy.display(), key.display())?;
    Ok(ExitCode::SUCCESS)
}
