//! Stops a gateway without losing work.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::Gateway;
use crate::units::{Backoff, Span};

/// How long the last replies may take to be sent, once the runtime has stopped.
const FLUSH: Duration = Duration::from_secs(2);
/// The pauses between the lines that say what a stop waits for.
const REPORTS: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

impl Gateway {
    /// Refuses new tasks, and waits up to `server.shutdown_timeout` for work that would be lost. Both listeners serve
    /// meanwhile. Then it ends streams, and closes the store.
    pub async fn stop(self) {
        self.stop_unless(pending()).await;
    }

    /// [`Self::stop`], which waits no longer once `interrupt` resolves.
    pub(super) async fn stop_unless(mut self, interrupt: impl Future<Output = ()>) {
        let time_limit = self.runtime.config().server.shutdown_timeout;
        self.draining.cancel();
        tokio::select! {
            biased;
            () = self.runtime.stop(time_limit) => {}
            () = interrupt => self.runtime.stop(Duration::ZERO).await,
            never = self.report_wait(Instant::now() + time_limit) => match never {},
        }
        self.closing.cancel();
        timeout(FLUSH, async { while self.listeners.join_next().await.is_some() {} }).await.ok();
        self.listeners.shutdown().await;
        self.runtime.directory().stop();
        self.runtime.verifier().stop().await;
        self.runtime.store().close().await;
    }

    async fn report_wait(&self, deadline: Instant) -> Infallible {
        let mut reports = 0;
        loop {
            sleep(REPORTS.pause(reports)).await;
            reports += 1;
            let mut by_agent = BTreeMap::<_, usize>::new();
            for agent in self.runtime.agents_of_held_tasks() {
                *by_agent.entry(agent).or_default() += 1;
            }
            let tasks = Vec::from_iter(by_agent.iter().map(|(agent, count)| format!("{count} at {agent}"))).join(", ");
            let time_left = Span::secs(deadline.duration_since(Instant::now()).as_secs());
            tracing::info!(tasks, %time_left, "the stop waits for work that would be lost; a second signal ends it");
        }
    }
}
