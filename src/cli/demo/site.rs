//! Sets up the demo: the partners, a directory with the config and the store, and the gateway.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::Context;
use minijinja::{Environment, context};
use uuid::Uuid;

use super::api::Api;
use crate::config::Config;
use crate::gateway::Gateway;
use crate::samples::{Running, partners};

/// Everything that the demo runs.
pub(super) struct Site {
    pub api: Api,
    gateway: Gateway,
    _partners: Vec<Running>,
    _dir: Scratch,
}

impl Site {
    pub async fn open() -> anyhow::Result<Self> {
        let mut running = Vec::new();
        for partner in partners::all() {
            running.push(partner.start().await.context("cannot start a sample agent")?);
        }
        let urls: BTreeMap<_, _> =
            running.iter().map(|agent| (agent.name().to_owned(), agent.url().to_owned())).collect();
        let [api_key, admin_token] = [(); 2].map(|()| Uuid::new_v4().simple().to_string());
        let values = context! { urls, api_key => api_key.clone(), admin_token => admin_token.clone() };
        let config = Environment::new().render_str(include_str!("gateway.toml"), values)?;

        let dir = Scratch::with_cards().context("cannot create a temporary directory")?;
        let gateway = Gateway::start(Config::parse(&config, &dir.0)?).await?;
        let api = Api::new(gateway.addr(), gateway.admin_addr(), api_key, admin_token)?;
        Ok(Self { api, gateway, _partners: running, _dir: dir })
    }

    pub async fn close(self) {
        drop(self.api);
        self.gateway.stop().await;
    }
}

/// A private temporary directory, removed when dropped.
struct Scratch(PathBuf);

impl Scratch {
    fn with_cards() -> std::io::Result<Self> {
        let path = std::env::temp_dir().join(format!("a2a-gateway-demo-{}", Uuid::new_v4().simple()));
        fs::DirBuilder::new().mode(0o700).create(&path)?;
        let dir = Self(path);
        fs::create_dir(dir.0.join("agent-cards"))?;
        partners::FILES.iter().try_for_each(|(name, text)| fs::write(dir.0.join(name), text))?;
        Ok(dir)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The system clears what is left in its temporary directory.
        let _ = fs::remove_dir_all(&self.0);
    }
}
