//! A gateway as a process: its signals and its reloads.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::Gateway;
use super::watcher::Watcher;
use crate::store::StoreError;
use crate::telemetry;

/// How often the config's files are read.
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// How long a start waits for a writer of the config.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs a gateway until SIGTERM or SIGINT, reloading on SIGHUP and when a file of its config changes.
/// A second signal cuts the stop short.
pub async fn serve(path: &Path) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let mut hang_up = signal(SignalKind::hangup())?;
    let (mut watcher, config) = tokio::select! {
        started = Watcher::start(path, START_TIMEOUT) => started?,
        () = stop_signal() => return Ok(()),
    };
    let _telemetry = telemetry::init(&config.telemetry)?;
    watcher.warn_if_writes_undetectable();
    let gateway = Gateway::start(config).await?;
    // A config that could not be put in force because the store was down.
    let mut awaiting_store = None;
    loop {
        tokio::select! {
            () = stop_signal() => break,
            _ = hang_up.recv() => watcher.ask(),
            () = tokio::time::sleep(WATCH_EVERY) => {}
        }
        let in_force = gateway.runtime.config();
        let loaded;
        (loaded, watcher) = tokio::task::spawn_blocking(move || (watcher.load_if_due(&in_force), watcher)).await?;
        let is_retry = loaded.is_none();
        let Some(loaded) = loaded.or(awaiting_store.take().map(Ok)) else { continue };
        let config = loaded.as_ref().ok().cloned();
        match async { gateway.reload(loaded?).await }.await {
            Ok(()) => {
                watcher.applied(&gateway.runtime.config());
                tracing::info!("config reloaded");
            }
            Err(error) if error.is::<StoreError>() => {
                if !is_retry {
                    let cause = format!("{error:#}");
                    tracing::warn!(cause, "the reload waits for the store; the old config stays in force");
                }
                awaiting_store = config;
            }
            Err(error) => {
                tracing::error!(cause = format!("{error:#}"), "config not reloaded; the old one stays in force");
            }
        }
    }
    tracing::info!("stopping");
    gateway.stop_unless(stop_signal()).await;
    Ok(())
}
