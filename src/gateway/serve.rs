//! A gateway as a process: its signals, and the files that it watches.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::Gateway;
use crate::config::{Config, ConfigError};
use crate::keys::{Sha256, sha256};
use crate::telemetry;

/// How often the config's files are read. Their content is compared, not their times, because
/// mounted secrets change by swapping links.
const WATCH_EVERY: Duration = Duration::from_secs(1);

/// Runs a gateway until SIGTERM or SIGINT, reloading on SIGHUP and when a file of its config changes.
pub async fn serve(path: &Path) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let config = Config::load(path)?;
    let _telemetry = telemetry::init(&config.telemetry)?;
    let mut files = config.files.clone();
    let mut applied = fingerprint(&files).await;
    let mut seen = applied.clone();
    let gateway = Gateway::start(config).await?;
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => seen = fingerprint(&files).await,
            () = tokio::time::sleep(WATCH_EVERY) => {
                // A file counts once it has stopped changing: half a config can be a valid one.
                let before = std::mem::replace(&mut seen, fingerprint(&files).await);
                if seen == applied || seen != before {
                    continue;
                }
            }
        }
        applied.clone_from(&seen);
        let read = reload(&gateway, path).await.unwrap_or_else(|error| {
            tracing::error!(cause = format!("{error:#}"), "config not reloaded; the old one stays in force");
            // The cure may be in a file that only the refused config names.
            let named = error.downcast_ref::<ConfigError>().into_iter().flat_map(|error| &error.files);
            files.iter().chain(named.filter(|file| !files.contains(file))).cloned().collect()
        });
        if read != files {
            // The new files were not fingerprinted before they were read, so one more reload follows.
            applied.clear();
            files = read;
        }
    }
    tracing::info!("stopping");
    gateway.stop().await;
    Ok(())
}

/// Returns the files that the new config read.
async fn reload(gateway: &Gateway, path: &Path) -> Result<Vec<PathBuf>> {
    let path = path.to_owned();
    let config = tokio::task::spawn_blocking(move || Config::load(&path)).await??;
    let files = config.files.clone();
    gateway.reload(config).await?;
    tracing::info!("config reloaded");
    Ok(files)
}

async fn fingerprint(files: &[PathBuf]) -> Vec<Option<Sha256>> {
    let files = files.to_vec();
    let read = move || files.iter().map(|file| std::fs::read(file).ok().map(|bytes| sha256(&bytes))).collect();
    tokio::task::spawn_blocking(read).await.unwrap_or_default()
}
