//! A gateway's config and files, in a directory of their own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use toml::{Table, Value};

use super::{Gateway, Running};

/// The key of `tester`, an internal caller that is granted every agent.
pub const API_KEY: &str = "tester-key-0123456789abcdef012345";
pub const ADMIN_TOKEN: &str = "admin-token-0123456789abcdef01234";

/// Builds a config on top of: free ports, an admin token, a fresh store, and the caller `tester`.
///
/// Clones share the directory and the store, so a clone starts a replica or a restart.
#[derive(Clone)]
pub struct Setup {
    dir: Arc<TempDir>,
    config: Table,
    env: Vec<(String, String)>,
    database: Arc<tokio::sync::OnceCell<String>>,
    postgres: bool,
}

impl Setup {
    pub fn new() -> Self {
        let dir = Arc::new(TempDir::new().unwrap());
        let postgres = std::env::var("TEST_STORE").is_ok_and(|store| store == "postgres");
        Self { dir, config: Table::new(), env: Vec::new(), database: Arc::default(), postgres }.toml(&format!(
            "server = {{ listen = '127.0.0.1:0', shutdown_timeout = '5s' }}
             admin = {{ listen = '127.0.0.1:0', token = '{ADMIN_TOKEN}' }}
             telemetry.log = 'json'
             callers.tester = {{ api_key = '{API_KEY}', agents = ['*'], internal = true }}"
        ))
    }

    /// Merges `text` into the config, table by table.
    pub fn toml(mut self, text: &str) -> Self {
        merge(&mut self.config, text.parse().unwrap_or_else(|error| panic!("{error}\nin:\n{text}")));
        self
    }

    /// Removes a dotted key, such as `callers.tester` or `admin.token`.
    pub fn without(mut self, key: &str) -> Self {
        let mut names: Vec<_> = key.split('.').collect();
        let last = names.pop().unwrap();
        let table = names.into_iter().fold(&mut self.config, |table, name| table[name].as_table_mut().unwrap());
        table.remove(last).unwrap_or_else(|| panic!("{key} is not set"));
        self
    }

    /// Adds `agent` under its own name, with probes off so that it gets only what the test sends.
    pub fn agent(self, agent: &Running) -> Self {
        self.agent_with(agent, "")
    }

    /// Like [`Setup::agent`], with more lines for its table, such as `deadline = '1s'`.
    pub fn agent_with(self, agent: &Running, lines: &str) -> Self {
        let table = format!("[agents.{}]", agent.name());
        self.toml(&format!("{table}\nurl = '{}'\nprobe_every = 'off'", agent.url())).toml(&format!("{table}\n{lines}"))
    }

    /// Writes a file beside the config, at once.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.dir().join(name), contents).unwrap();
        self
    }

    /// Sets a variable for [`Setup::spawn`].
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Uses a fresh PostgreSQL database. Without `TEST_POSTGRES_URL` it says so, and gives nothing.
    pub fn postgres(self) -> Option<Self> {
        if std::env::var_os("TEST_POSTGRES_URL").is_none() {
            super::skip("TEST_POSTGRES_URL is not set");
            return None;
        }
        Some(Self { postgres: true, ..self })
    }

    /// Uses SQLite, whatever `TEST_STORE` says.
    pub fn sqlite(self) -> Self {
        Self { postgres: false, ..self }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The store's URL: the config's own if it has one.
    pub async fn store_url(&self) -> String {
        match self.config.get("store").and_then(|store| store.get("url")?.as_str()) {
            Some(url) => url.into(),
            None if self.postgres => self.database.get_or_init(create_database).await.clone(),
            None => "sqlite://gateway.db".into(),
        }
    }

    /// Writes `gateway.toml`, in one step, and gives its path.
    pub async fn write(&self) -> PathBuf {
        let config = self.clone().toml(&format!("store.url = '{}'", self.store_url().await)).config;
        let (draft, path) = (self.dir().join("draft.toml"), self.dir().join("gateway.toml"));
        std::fs::write(&draft, config.to_string()).unwrap();
        std::fs::rename(draft, &path).unwrap();
        path
    }

    /// Starts a gateway inside the test's process, and waits until it is ready.
    pub async fn start(self) -> Gateway {
        Gateway::start(self).await
    }

    /// Starts the real binary, which has logs and takes signals, and waits until it is ready.
    pub async fn spawn(self) -> Gateway {
        Gateway::spawn(self).await
    }

    pub(super) fn variables(&self) -> Vec<(String, String)> {
        self.env.clone()
    }

    /// Whether the listener of the section `server` or `admin` serves TLS.
    pub(super) fn has_tls(&self, section: &str) -> bool {
        self.config[section].get("tls").is_some()
    }
}

fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(ours)), Value::Table(theirs)) => merge(ours, theirs),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

async fn create_database() -> String {
    let server = std::env::var("TEST_POSTGRES_URL").expect("TEST_POSTGRES_URL names a server for tests");
    let (client, connection) = tokio_postgres::connect(&server, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    client.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    let mut url = url::Url::parse(&server).unwrap();
    url.set_path(&name);
    url.into()
}
