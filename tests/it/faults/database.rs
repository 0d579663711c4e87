//! A PostgreSQL server of a test's own, which the test may crash.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::{Setup, eventually};

pub struct Database {
    dir: TempDir,
    port: u16,
    server: Option<Child>,
}

impl Database {
    /// Starts a server, with these files in its data directory. It needs PostgreSQL's programs, on
    /// the path or where Debian puts them, and like every test on PostgreSQL, `TEST_POSTGRES_URL`.
    pub async fn start(files: &[(&str, &str)]) -> Option<Self> {
        Setup::new().postgres()?;
        // Below the range of ports that others are given by chance while this server is down.
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..30_000))
            .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())?;
        let mut database = Self { dir: TempDir::new().unwrap(), port, server: None };
        let owner = database.owner();
        chown(database.dir.path(), Some(owner), None).unwrap();
        let mut initdb = database.command("initdb");
        initdb.args(["--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync"]);
        assert!(tokio::process::Command::from(initdb).status().await.unwrap().success(), "initdb failed");
        for (name, contents) in files {
            let path = database.dir.path().join("data").join(name);
            fs::write(&path, contents).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            chown(path, Some(owner), None).unwrap();
        }
        database.resume().await;
        Some(database)
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// A config whose store is this server.
    pub fn setup(&self) -> Setup {
        Setup::new().toml(&format!("store.url = '{}'", self.url()))
    }

    /// Ends the server with no checkpoint, so that it has to recover.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            Command::new("sh").args(["-c", &format!("kill -s QUIT {}", server.id())]).status().unwrap();
            server.wait().unwrap();
        }
    }

    /// Starts the server again, and waits until it takes connections.
    pub async fn resume(&mut self) {
        let log = File::create(self.dir.path().join("log")).unwrap();
        let options = ["-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()];
        self.server = Some(self.command("postgres").args(options).stderr(log).spawn().unwrap());
        let is_ready = async || {
            let mut ask = Self::client("pg_isready");
            ask.args(["--quiet", "--dbname", &self.url()]).status().await.unwrap().success().then_some(())
        };
        eventually("PostgreSQL to start", is_ready).await;
    }

    /// One of PostgreSQL's client programs.
    pub fn client(name: &str) -> tokio::process::Command {
        tokio::process::Command::new(program(name))
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.current_dir(self.dir.path()).env("PGDATA", "data").uid(self.owner()).stdout(Stdio::null());
        command
    }

    /// PostgreSQL refuses to run as root.
    fn owner(&self) -> u32 {
        const NOBODY: u32 = 65_534;
        Some(self.dir.path().metadata().unwrap().uid()).filter(|uid| *uid != 0).unwrap_or(NOBODY)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.crash();
    }
}

fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}
