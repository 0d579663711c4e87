//! The whole gateway: puts the parts together, reloads them, and stops them in order.

mod serve;
mod shortened;
mod stop;
mod watcher;
mod writers;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::serve::serve;
use crate::access::Access;
use crate::access::tls::Acceptor;
use crate::config::{Config, local_url};
use crate::directory::Directory;
use crate::keys::{GatewayKey, seed_randomness};
use crate::runtime::{Runtime, Services};
use crate::server::Listener;
use crate::verifier::Verifier;
use crate::{admin, server, store};

/// A running gateway.
pub struct Gateway {
    runtime: Runtime,
    addr: SocketAddr,
    admin_addr: SocketAddr,
    /// Of the A2A listener and of the admin listener.
    tls: [Option<Acceptor>; 2],
    /// Cancelled when a stop begins.
    draining: CancellationToken,
    /// Cancelled when a stop has no task left to wait for.
    closing: CancellationToken,
    listeners: JoinSet<()>,
}

impl Gateway {
    /// Opens the store and both listeners. It does not wait for agents that are down.
    pub async fn start(config: Config) -> Result<Self> {
        let config = Arc::new(config);
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let store = store::open(&config.store).await?;
        seed_randomness()?;
        let key = GatewayKey::load_or_create(&config.server.signing_key)?;
        let [server_tls, admin_tls] =
            [&config.server.tls, &config.admin.tls].map(|tls| tls.as_ref().map(Acceptor::new).transpose());
        let tls = [server_tls?, admin_tls?];
        let bind = async |addr, tls: &Option<Acceptor>, setting| {
            let listener = Listener::bind(addr, tls.clone())
                .await
                .with_context(|| format!("cannot listen on {addr} ({setting})"))?;
            anyhow::Ok(listener.header_timeout(config.limits.header_timeout))
        };
        let listener = bind(config.server.listen, &tls[0], "server.listen").await?;
        let admin_listener = bind(config.admin.listen, &tls[1], "admin.listen").await?;
        let (addr, admin_addr) = (listener.local_addr(), admin_listener.local_addr());

        let bound = local_url(addr, config.server.tls.as_ref())?;
        let directory = Directory::start(config.clone(), bound, store.clone(), key.clone()).await?;
        let access = Access::start(&config, store.clone(), directory.clone()).await?;
        let verifier = Verifier::start(directory.clone(), store.clone()).await?;
        let runtime = Runtime::start(config, Services { store, key, directory, access, verifier }).await;

        let (closing, mut listeners) = (CancellationToken::new(), JoinSet::new());
        let draining = closing.child_token();
        listeners.spawn(listener.drain_on(draining.clone()).serve(server::service(runtime.clone()), closing.clone()));
        listeners.spawn(admin_listener.serve(admin::service(runtime.clone(), closing.clone()), closing.clone()));
        tracing::info!(%addr, %admin_addr, "listening");
        Ok(Self { runtime, addr, admin_addr, tls, draining, closing, listeners })
    }

    /// Where callers reach it.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Where operators reach it.
    pub fn admin_addr(&self) -> SocketAddr {
        self.admin_addr
    }

    /// Applies a new config without dropping a task or a stream. After an error the old one runs on.
    pub async fn reload(&self, config: Config) -> Result<()> {
        let (old, config) = (self.runtime.config(), Arc::new(config));
        let fixed = [
            ("server.listen", old.server.listen != config.server.listen),
            ("admin.listen", old.admin.listen != config.admin.listen),
            ("server.signing_key", old.server.signing_key != config.server.signing_key),
            ("store.url", old.store.url != config.store.url),
            ("whether server.tls is set", old.server.tls.is_some() != config.server.tls.is_some()),
            ("whether admin.tls is set", old.admin.tls.is_some() != config.admin.tls.is_some()),
        ];
        if let Some((setting, _)) = fixed.iter().find(|(_, changed)| *changed) {
            bail!("{setting} can change only with a restart");
        }
        let certificates = self.tls.iter().flatten().zip([&config.server.tls, &config.admin.tls].into_iter().flatten());
        for (_, tls) in certificates.clone() {
            Acceptor::new(tls)?;
        }
        let apply_callers = self.runtime.access().prepare_reload(&config)?;
        self.runtime.directory().reload(config.clone()).await?;
        apply_callers();
        self.runtime.reload(config.clone());
        for (acceptor, tls) in certificates {
            acceptor.reload(tls)?;
        }
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(())
    }
}
