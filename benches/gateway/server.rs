//! The server under test, as a process on core 0: the gateway, nginx or agentgateway.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::net::TcpStream;
use url::Url;
use uuid::Uuid;

use crate::identity::{ADMIN_TOKEN, API_KEY, AUDIENCE, ISSUER};
use crate::{Bench, output_of};

/// A running server. Dropping it kills it and removes its files.
pub struct Server {
    pub name: &'static str,
    pub addr: SocketAddr,
    /// The gateway's admin listener. A proxy has none.
    pub admin: Option<SocketAddr>,
    pub database: Option<Database>,
    command: Command,
    child: Child,
    directory: TempDir,
}

impl Server {
    /// The gateway with its default, durable settings, and `config`. Callers are known by token,
    /// by API key and by address.
    pub async fn gateway(bench: &Bench, config: &str) -> Result<Self> {
        let (directory, [addr, admin]) = (scratch()?, free_addresses()?);
        let database = bench.options.postgres.as_ref().map(Database::create).transpose()?;
        let store = database.as_ref().map_or("sqlite://gateway.db", |database| database.url.as_str());
        let jwks = bench.identity.file("jwks.json");
        let config = format!(
            r#"server.listen = "{addr}"
            admin = {{ listen = "{admin}", token = "{ADMIN_TOKEN}" }}
            store.url = "{store}"
            egress.allow = ["127.0.0.1/32"]
            callers.token = {{ jwt = {{ issuer = "{ISSUER}", audience = "{AUDIENCE}", jwks_file = {jwks} }}, agents = ["*"] }}
            callers.key = {{ api_key = "{API_KEY}", agents = ["*"] }}
            callers.address = {{ from = ["127.0.0.1/32"], agents = ["*"] }}
            {config}"#
        );
        let path = directory.path().join("gateway.toml");
        fs::write(&path, config)?;
        output_of(Command::new(&bench.options.gateway).args(["check", "--config"]).arg(&path))?;
        let mut command = pinned(&bench.options.gateway);
        command.args(["serve", "--config"]).arg(path);
        let child = command.spawn()?;
        Self { name: "a2a-gateway", addr, admin: Some(admin), database, command, child, directory }.ready().await
    }

    /// nginx as a plain proxy. It checks no token.
    pub async fn nginx(upstream: SocketAddr) -> Result<Self> {
        let (directory, [addr]) = (scratch()?, free_addresses()?);
        let config = format!(
            r#"daemon off; master_process off; pid nginx.pid;
            events {{ worker_connections 19000; }}
            http {{
                access_log off; keepalive_requests 100000000; client_body_buffer_size 128k;
                client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
                upstream agent {{ server {upstream}; keepalive 512; keepalive_requests 100000000; }}
                server {{
                    listen {addr} backlog=4096;
                    location / {{
                        proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection "";
                        proxy_buffering off; proxy_read_timeout 1h;
                    }}
                }}
            }}"#
        );
        fs::write(directory.path().join("nginx.conf"), config)?;
        let mut command = pinned(Path::new("nginx"));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
        let child = command.spawn()?;
        Self { name: "nginx", addr, admin: None, database: None, command, child, directory }.ready().await
    }

    /// agentgateway with its A2A policy, and its token check if `authenticates`. Like nginx, it
    /// writes no access log.
    pub async fn peer(bench: &Bench, binary: &Path, upstream: SocketAddr, authenticates: bool) -> Result<Self> {
        let (directory, [addr, admin, stats, readiness]) = (scratch()?, free_addresses()?);
        let jwks = bench.identity.file("jwks.json");
        let jwt = format!(
            r#"jwtAuth: {{mode: strict, issuer: "{ISSUER}", audiences: [{AUDIENCE}], jwks: {{file: {jwks}}}}}"#
        );
        let (jwt, port) = (if authenticates { &jwt } else { "" }, addr.port());
        let config = format!(
            r#"{{config: {{
                adminAddr: "{admin}", statsAddr: "{stats}", readinessAddr: "{readiness}",
                enableIpv6: false, workerThreads: 1, logging: {{level: warn}}
            }},
            binds: [{{port: {port}, listeners: [{{routes: [
                {{backends: [{{host: "{upstream}"}}], policies: {{a2a: {{}}, {jwt}}}}}
            ]}}]}}]}}"#
        );
        let path = directory.path().join("config.yaml");
        fs::write(&path, config)?;
        let mut command = pinned(binary);
        command.arg("--file").arg(path);
        let child = command.spawn()?;
        Self { name: "agentgateway", addr, admin: None, database: None, command, child, directory }.ready().await
    }

    async fn ready(mut self) -> Result<Self> {
        self.await_ready().await?;
        Ok(self)
    }

    async fn await_ready(&mut self) -> Result<()> {
        let (http, started) = (reqwest::Client::builder().no_proxy().build()?, Instant::now());
        while started.elapsed() < Duration::from_mins(5) {
            let ready = match self.admin {
                Some(admin) => {
                    let reply = http.get(format!("http://{admin}/readyz")).send().await;
                    reply.is_ok_and(|reply| reply.status().is_success())
                }
                None => TcpStream::connect(self.addr).await.is_ok(),
            };
            if ready {
                return Ok(());
            }
            ensure!(self.child.try_wait()?.is_none(), "{} exited at start: {:?}", self.name, self.command);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        bail!("{} did not become ready", self.name)
    }

    /// Ends the process as a crash would.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Starts the process again on the same files, and gives the time until it is ready.
    pub async fn revive(&mut self) -> Result<Duration> {
        let started = Instant::now();
        self.child = self.command.spawn()?;
        self.await_ready().await?;
        Ok(started.elapsed())
    }

    /// Where `agent` is called. A proxy has only the one agent.
    pub fn url(&self, agent: &str) -> String {
        match self.admin {
            Some(_) => format!("http://{}/agents/{agent}", self.addr),
            None => format!("http://{}/", self.addr),
        }
    }

    /// The URL of `path` on the admin listener.
    pub fn admin_url(&self, path: &str) -> Result<String> {
        Ok(format!("http://{}{path}", self.admin.context("only the gateway has an admin listener")?))
    }

    /// The CPU time that all of its threads have used, in user and kernel mode.
    pub fn cpu(&self) -> Result<Duration> {
        const TICK: Duration = Duration::from_millis(10);
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        Ok(TICK * fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    /// Waits until it has done the work that follows a start, such as the first probes.
    pub async fn settle(&self) -> Result<()> {
        loop {
            let before = self.cpu()?;
            tokio::time::sleep(Duration::from_secs(2)).await;
            if self.cpu()? - before < Duration::from_millis(100) {
                return Ok(());
            }
        }
    }

    /// Its resident memory, in bytes.
    pub fn memory(&self) -> Result<u64> {
        Ok(self.counter("status", "VmRSS:")? * 1024)
    }

    /// The part of its memory that is not mapped from files, such as its own binary.
    pub fn heap(&self) -> Result<u64> {
        Ok(self.counter("status", "RssAnon:")? * 1024)
    }

    /// The bytes that it has sent to the disk.
    pub fn written(&self) -> Result<u64> {
        self.counter("io", "write_bytes:")
    }

    fn counter(&self, file: &str, name: &str) -> Result<u64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.child.id()))?;
        let line = text.lines().find_map(|line| line.strip_prefix(name)).context("it is not running")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count())
    }

    /// The bytes that its store takes on disk.
    pub fn store_size(&self) -> Result<u64> {
        match &self.database {
            Some(database) => Ok(database.query("select pg_database_size(current_database())")?.trim().parse()?),
            None => fs::read_dir(self.directory.path())?.map(|file| Ok(file?.metadata()?.len())).sum(),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It fails only if the process has gone already.
        let _ = self.kill();
    }
}

/// A PostgreSQL database that lasts as long as this value.
pub struct Database {
    server: Url,
    url: Url,
}

impl Database {
    fn create(server: &Url) -> Result<Self> {
        let name = format!("benchmark_{}", Uuid::new_v4().simple());
        psql(server, &format!("create database {name}"))?;
        let mut url = server.clone();
        url.set_path(&name);
        Ok(Self { server: server.clone(), url })
    }

    pub fn query(&self, sql: &str) -> Result<String> {
        psql(&self.url, sql)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Err(error) = psql(&self.server, &format!("drop database {} with (force)", &self.url.path()[1..])) {
            eprintln!("{error:#}");
        }
    }
}

fn psql(url: &Url, sql: &str) -> Result<String> {
    output_of(Command::new("psql").args([url.as_str(), "--no-align", "--tuples-only", "--command", sql]))
}

/// A directory under `target`: /tmp may be held in memory, where a sync costs nothing.
pub fn scratch() -> Result<TempDir> {
    fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
    Ok(TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?)
}

fn pinned(program: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0"]).arg(program).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let mut addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); N];
    let mut held = Vec::new();
    for address in &mut addresses {
        let listener = TcpListener::bind(*address)?;
        *address = listener.local_addr()?;
        held.push(listener);
    }
    Ok(addresses)
}
