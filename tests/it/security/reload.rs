//! The real binary follows its config, and the files that the config names.

use std::fs;

use a2a_gateway::internals::a2a::{ErrorKind, TaskState};

use super::{log, logged};
use crate::support::*;

async fn admitted(client: &Client) {
    eventually("the new config", async || client.try_send("hi").await.ok()).await;
}

#[tokio::test]
async fn callers_agents_and_flows_change_under_an_open_stream() {
    let (slow, echo) = (Agent::holding("slow").run().await, Agent::echo("echo").run().await);
    let mut gateway = Setup::new().agent(&slow).spawn().await;
    let mut events = gateway.client("slow").stream("hold").await;
    events.until(TaskState::Working).await;

    // No signal: the changed file is enough.
    let setup = gateway.setup.clone().agent(&echo).toml(
        "callers.new = { api_key = 'new', agents = ['twice'] }
         flows.twice.stages = [{ branches = [{ agent = 'echo', repeat = 2 }] }]
         agents.slow.deadline = '2h'",
    );
    setup.write().await;
    admitted(&gateway.client("twice").bearer("new")).await;
    assert_eq!(echo.messages().len(), 2);

    gateway.reload(|_| setup.without("agents.slow")).await;
    eventually("the agent to go", async || (gateway.card("slow").await.status == 404).then_some(())).await;
    slow.release();
    assert_eq!(events.finish().await.output(), "hold");
    assert_eq!(slow.messages().len(), 1);
}

#[tokio::test]
async fn sighup_reloads_even_an_unchanged_file() {
    let mut gateway = Setup::new().spawn().await;
    assert!(!log(&mut gateway).iter().any(|line| line.to_string().contains("reloaded")));
    gateway.process().signal("HUP");
    logged(&mut gateway, &["reloaded"]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_mounted_secret_is_followed_when_its_link_is_swapped() {
    let (echo, setup) = (Agent::echo("echo").run().await, Setup::new());
    let dir = setup.dir().to_owned();
    // As Kubernetes does it: the file is a link through `..data`, which is replaced in one step.
    let mount = |key: &str| {
        fs::create_dir(dir.join(key)).unwrap();
        fs::write(dir.join(key).join("key"), format!("{key}\n")).unwrap();
        std::os::unix::fs::symlink(key, dir.join("..next")).unwrap();
        fs::rename(dir.join("..next"), dir.join("..data")).unwrap();
    };
    mount("old");
    std::os::unix::fs::symlink("..data/key", dir.join("key")).unwrap();
    let gateway = setup.agent(&echo).toml("callers.tester.api_key = '${file:key}'").spawn().await;
    let old = gateway.client("echo").bearer("old");
    old.send("hi").await;

    mount("new");
    admitted(&gateway.client("echo").bearer("new")).await;
    assert_eq!(old.try_send("hi").await.unwrap_err().kind, ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_config_running_and_says_why() {
    let echo = Agent::echo("echo").run().await;
    let mut gateway = Setup::new().agent(&echo).spawn().await;
    let good = gateway.setup.clone();
    gateway.reload(|setup| setup.without("callers.tester").toml("agents.echo.dedline = '1h'")).await;
    logged(&mut gateway, &["gateway.toml:", "unknown key `dedline`"]).await;
    assert_eq!(gateway.client("echo").send("hi").await.output(), "hi");

    // A secret may be mounted only after the config that names it.
    gateway.reload(|_| good.toml("callers.late = { api_key = '${file:late}', agents = ['*'] }")).await;
    logged(&mut gateway, &["cannot read", "late"]).await;
    fs::write(gateway.setup.dir().join("late"), "arrived").unwrap();
    admitted(&gateway.client("echo").bearer("arrived")).await;
}
