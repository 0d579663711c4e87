//! A gateway under test, in this process or in one of its own.

use std::net::SocketAddr;

use a2a_gateway::internals::config::Config;
use http::Method;
use serde_json::Value;

use super::{ADMIN_TOKEN, API_KEY, Client, Process, Reply, Setup, command, eventually, fetch, http};

pub struct Gateway {
    // Before `setup`, so that it ends before its directory is removed.
    host: Host,
    pub setup: Setup,
    pub addr: SocketAddr,
    pub admin_addr: SocketAddr,
    http: reqwest::Client,
}

enum Host {
    Here(a2a_gateway::internals::gateway::Gateway),
    Apart(Box<Process>),
}

impl Gateway {
    pub(super) async fn start(setup: Setup) -> Self {
        let config = Config::load(&setup.write().await).unwrap_or_else(|error| panic!("{error}"));
        let gateway = a2a_gateway::internals::gateway::Gateway::start(config).await.expect("the gateway starts");
        let (addr, admin_addr) = (gateway.addr(), gateway.admin_addr());
        Self { host: Host::Here(gateway), setup, addr, admin_addr, http: http() }.ready().await
    }

    pub(super) async fn spawn(setup: Setup) -> Self {
        let path = setup.write().await;
        let mut process = Process::spawn(command(&["serve", "--config"]).arg(path).envs(setup.variables()));
        let line = process.line_with("admin_addr").await;
        let addr = |field: &str| {
            let pattern = regex::Regex::new(&format!(r#"\b{field}"?[=:]"?([^\s"]+)"#)).unwrap();
            pattern.captures(&line).unwrap()[1].parse().unwrap()
        };
        Self {
            host: Host::Apart(process.into()),
            setup,
            addr: addr("addr"),
            admin_addr: addr("admin_addr"),
            http: http(),
        }
        .ready()
        .await
    }

    /// Waits for `/readyz`, unless only the test itself has the certificates to ask.
    async fn ready(self) -> Self {
        if !self.setup.has_tls("admin") {
            let ready = async || self.http.get(self.admin_url("/readyz")).send().await.ok()?.error_for_status().ok();
            eventually("the gateway to be ready", ready).await;
        }
        self
    }

    /// The URL of `path` on the A2A listener.
    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme("server"), self.addr)
    }

    /// The URL of `path` on the admin listener.
    pub fn admin_url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme("admin"), self.admin_addr)
    }

    fn scheme(&self, section: &str) -> &str {
        if self.setup.has_tls(section) { "https" } else { "http" }
    }

    /// A 1.0 JSON-RPC client of `agent`, calling as `tester`.
    pub fn client(&self, agent: &str) -> Client {
        Client::new(&self.url(&format!("/agents/{agent}"))).bearer(API_KEY)
    }

    /// Fetches the card of `agent`, with no credentials.
    pub async fn card(&self, agent: &str) -> Reply {
        fetch(self.http.get(self.url(&format!("/agents/{agent}/.well-known/agent-card.json")))).await
    }

    /// An admin request that carries the full token, to add to.
    pub fn admin_request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, self.admin_url(path)).bearer_auth(ADMIN_TOKEN)
    }

    /// Makes an admin call with no body.
    pub async fn admin(&self, method: Method, path: &str) -> Reply {
        fetch(self.admin_request(method, path)).await
    }

    /// The JSON of an admin GET that has to succeed.
    pub async fn admin_get(&self, path: &str) -> Value {
        let reply = self.admin(Method::GET, path).await;
        assert_eq!(reply.status, 200, "GET {path}: {}", reply.text);
        reply.json
    }

    /// Repeats an admin GET until its JSON passes `test`.
    pub async fn admin_until(&self, path: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("a change in {path}"), async || {
            Some(self.admin(Method::GET, path).await.json).filter(&test)
        })
        .await
    }

    /// The process of a gateway from [`Setup::spawn`].
    pub fn process(&mut self) -> &mut Process {
        match &mut self.host {
            Host::Here(_) => panic!("only Setup::spawn starts a process"),
            Host::Apart(process) => process,
        }
    }

    /// Changes the config. In this process it is in force on return; the binary is sent SIGHUP.
    pub async fn reload(&mut self, change: impl FnOnce(Setup) -> Setup) {
        self.setup = change(self.setup.clone());
        let path = self.setup.write().await;
        match &self.host {
            Host::Here(gateway) => gateway.reload(Config::load(&path).unwrap()).await.expect("the reload succeeds"),
            Host::Apart(process) => process.signal("HUP"),
        }
    }

    /// Stops in good order. What it gives starts the gateway again, on other ports.
    pub async fn stop(self) -> Setup {
        match self.host {
            Host::Here(gateway) => gateway.stop().await,
            Host::Apart(mut process) => {
                process.signal("TERM");
                assert!(process.wait().await.success(), "the gateway did not stop cleanly");
            }
        }
        self.setup
    }

    /// Like [`Gateway::stop`], by SIGKILL, for a gateway from [`Setup::spawn`].
    pub async fn kill(mut self) -> Setup {
        self.process().signal("KILL");
        self.process().wait().await;
        self.setup
    }
}
