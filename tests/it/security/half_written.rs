//! Half a config can be a valid one. It is not loaded, and the whole one is.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use serde_json::json;

use super::{log, logged};
use crate::support::*;

const VIEW: &str = "view = { keep = ['$.ok'] }\n";

/// A gateway whose config ends with the view of the agent `echo`.
struct World {
    _echo: Running,
    gateway: Gateway,
    path: PathBuf,
    /// The config up to that view.
    start: String,
}

impl World {
    async fn new(setup: Setup) -> Self {
        let echo = Agent::echo("echo").run().await;
        let mut gateway = setup.spawn().await;
        let path = gateway.setup.dir().join("gateway.toml");
        let start = fs::read_to_string(&path).unwrap();
        let start = format!("{start}\n[agents.echo]\nurl = '{}'\nprobe_every = 'off'\n", echo.url());
        fs::write(&path, format!("{start}{VIEW}")).unwrap();
        logged(&mut gateway, &["config reloaded"]).await;
        Self { _echo: echo, gateway, path, start }
    }

    async fn has_view(&self) -> bool {
        self.gateway.client("echo").send(json!({"ok": 1, "secret": 2})).await.data("result") == json!({"ok": 1})
    }

    fn reloads(&mut self) -> usize {
        log(&mut self.gateway).iter().filter(|line| line.to_string().contains("config reloaded")).count()
    }

    async fn reloaded(&mut self, times: usize) {
        until("the reload", || self.reloads() == times).await;
    }

    async fn waits(&mut self, cause: &str) {
        logged(&mut self.gateway, &["the reload waits", cause]).await;
        assert_eq!(self.reloads(), 1);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_that_is_open_for_writing_waits_for_its_close_even_at_sighup() {
    for (removed_first, sighup) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = World::new(Setup::new()).await;
        if removed_first {
            fs::remove_file(&world.path).unwrap();
        }
        let mut file = File::create(&world.path).unwrap();
        // It differs from the old text, so only the open file gives it away.
        write!(file, "# Rendered again\n{}", world.start).unwrap();
        if sighup {
            world.gateway.process().signal("HUP");
        }
        world.waits("open for writing").await;
        assert!(world.has_view().await);

        file.write_all(VIEW.as_bytes()).unwrap();
        drop(file);
        world.reloaded(2).await;
        assert!(world.has_view().await);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_start_waits_for_a_writer_but_not_for_the_descriptor_that_it_inherited() {
    let World { _echo, gateway, path, start } = World::new(Setup::new()).await;
    let _setup = gateway.stop().await;
    let mut file = File::create(&path).unwrap();
    file.write_all(start.as_bytes()).unwrap();
    let mut process = Process::spawn(command(&["serve", "--config"]).arg(&path).stdin(file.try_clone().unwrap()));
    process.line_with("the start waits").await;

    file.write_all(VIEW.as_bytes()).unwrap();
    drop(file);
    let listening: serde_json::Value = process.line_with("admin_addr").await.parse().unwrap();
    let client = Client::new(&format!("http://{}/agents/echo", listening["addr"].as_str().unwrap())).bearer(API_KEY);
    assert_eq!(client.send(json!({"ok": 1, "secret": 2})).await.data("result"), json!({"ok": 1}));
}

#[tokio::test]
async fn a_file_that_is_written_in_pieces_does_not_lose_its_view() {
    let mut world = World::new(Setup::new()).await;
    fs::write(&world.path, format!("# Rendered again\n{}", world.start)).unwrap();
    world.waits("agents.echo.view").await;
    assert!(world.has_view().await);

    File::options().append(true).open(&world.path).unwrap().write_all(VIEW.as_bytes()).unwrap();
    world.reloaded(2).await;
    assert!(world.has_view().await);
}

#[tokio::test]
async fn a_view_is_removed_by_a_rename_or_with_sighup() {
    for by_rename in [false, true] {
        let mut world = World::new(Setup::new()).await;
        if by_rename {
            let draft = world.path.with_extension("new");
            fs::write(&draft, &world.start).unwrap();
            fs::rename(draft, &world.path).unwrap();
        } else {
            fs::write(&world.path, &world.start).unwrap();
            world.gateway.process().signal("HUP");
        }
        world.reloaded(2).await;
        assert!(!world.has_view().await);
    }
}

#[tokio::test]
async fn an_edit_in_place_that_is_plainly_whole_does_not_wait() {
    let mut world = World::new(Setup::new()).await;
    let (start, caller) = (world.start.clone(), "[callers.last]\napi_key = 'last'\n");
    // A caller is added, a view before the last table is removed, and the last table is removed.
    for (edit, text) in [format!("{start}{VIEW}{caller}"), format!("{start}{caller}"), start].iter().enumerate() {
        fs::write(&world.path, text).unwrap();
        world.reloaded(2 + edit).await;
    }
    assert!(!world.gateway.process().printed().contains("the reload waits"));
}

#[tokio::test]
async fn half_a_key_lets_nobody_in() {
    let setup = Setup::new().file("key", "old-and-long\n");
    let mut world = World::new(setup.toml("callers.b = { api_key = '${file:key}', agents = ['*'] }")).await;
    let key = world.path.with_file_name("key");
    let admits = async |world: &World, key| world.gateway.client("echo").bearer(key).try_send("hi").await.is_ok();

    fs::write(&key, "old").unwrap();
    world.waits("only the start").await;
    assert!(admits(&world, "old-and-long").await && !admits(&world, "old").await);

    let mut file = File::create(&key).unwrap();
    if cfg!(target_os = "linux") {
        file.write_all(b"new").unwrap();
        world.waits("open for writing").await;
        assert!(!admits(&world, "new").await);
        file.write_all(b"-and-long").unwrap();
    } else {
        file.write_all(b"new-and-long").unwrap();
    }
    drop(file);
    world.reloaded(2).await;
    assert!(admits(&world, "new-and-long").await);
}

#[tokio::test]
async fn a_swapped_link_counts_as_whole() {
    let mut world = World::new(Setup::new()).await;
    let dir = world.gateway.setup.dir().to_owned();
    // As Kubernetes does it: the file is a link through `..data`, which is replaced in one step.
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(target, dir.join("..next")).unwrap();
        fs::rename(dir.join("..next"), dir.join(name)).unwrap();
    };
    for (version, text) in [("v1", format!("# Mounted\n{}{VIEW}", world.start)), ("v2", world.start.clone())] {
        fs::create_dir(dir.join(version)).unwrap();
        fs::write(dir.join(version).join("gateway.toml"), text).unwrap();
    }
    link("v1", "..data");
    link("..data/gateway.toml", "gateway.toml");
    world.reloaded(2).await;
    link("v2", "..data");
    world.reloaded(3).await;
    assert!(!world.has_view().await);
}
