//! A store that is down or full, and what leaves a store: by retention, erasure and backup.

use std::path::Path;
use std::process::Command;

use a2a_gateway::internals::a2a::{ErrorKind, Task, TaskState};
use futures_util::future::select_all;
use http::Method;

use super::Database;
use crate::support::*;

async fn working(gateway: &Gateway) -> Task {
    let client = gateway.client("agent");
    client.wait_for(&client.start("before").await.id, TaskState::Working).await
}

async fn readiness_becomes(gateway: &Gateway, status: u16) {
    let reached = async || (gateway.admin(Method::GET, "/readyz").await.status == status).then_some(());
    eventually(&format!("readiness to be {status}"), reached).await;
}

async fn assert_refuses_work(gateway: &Gateway) {
    readiness_becomes(gateway, 503).await;
    let mut refused = gateway.client("agent").stream("during").await;
    assert_eq!(refused.try_next().await.unwrap().unwrap_err().kind, ErrorKind::Unavailable);
    assert_eq!(refused.status, 503);
    assert_eq!(gateway.admin(Method::GET, "/healthz").await.status, 200);
}

async fn assert_recovers(gateway: &Gateway, agent: &Running, task: &Task) {
    readiness_becomes(gateway, 200).await;
    let client = gateway.client("agent");
    let ended = async || client.try_get(&task.id).await.ok().filter(|task| task.state().is_terminal());
    assert_eq!(eventually("the task to end", ended).await.output(), "before");
    assert_eq!(client.send("after").await.output(), "after");
    let sent: Vec<_> = agent.messages().iter().map(|message| message.text()).collect();
    assert_eq!(sent, ["before", "after"], "nothing unrecorded reached the agent");
}

#[tokio::test]
async fn while_the_database_is_down_work_is_refused_and_afterwards_it_resumes() {
    let Some(mut database) = Database::start(&[]).await else { return };
    let agent = Agent::holding("agent").run().await;
    let gateway = database.setup().agent(&agent).start().await;
    let task = working(&gateway).await;

    database.crash();
    agent.release();
    assert_refuses_work(&gateway).await;
    let read = gateway.client("agent").try_get(&task.id).await;
    assert_eq!(read.unwrap_err().kind, ErrorKind::Unavailable, "another replica may know more of it");
    database.resume().await;
    assert_recovers(&gateway, &agent, &task).await;
}

#[tokio::test]
async fn while_the_file_cannot_be_written_work_is_refused_and_afterwards_it_resumes() {
    let agent = Agent::holding("agent").run().await;
    let gateway = Setup::new().sqlite().agent(&agent).start().await;
    let task = working(&gateway).await;

    let intruder = rusqlite::Connection::open(gateway.setup.dir().join("gateway.db")).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    agent.release();
    assert_refuses_work(&gateway).await;
    assert_eq!(gateway.client("agent").get(&task.id).await.state(), TaskState::Working, "its end is not on record");
    drop(intruder);
    assert_recovers(&gateway, &agent, &task).await;
}

#[tokio::test]
async fn past_the_admission_limit_new_tasks_are_shed_unrecorded() {
    sheds_one_of_two(1, 10).await;
    sheds_one_of_two(3, 300 << 10).await;
}

async fn sheds_one_of_two(places: usize, size: usize) {
    let agent = Agent::echo("agent").run().await;
    let gateway = Setup::new().sqlite().agent(&agent).toml(&format!("limits.admitting = {places}")).start().await;
    let client = gateway.client("agent");

    // One send is let in and waits for the file, for longer than the other waits to be let in.
    let intruder = rusqlite::Connection::open(gateway.setup.dir().join("gateway.db")).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let text = "x".repeat(size);
    let sends = [(); 2].map(|()| Box::pin(client.try_send(text.as_str())));
    let (shed, _, admitted) = select_all(sends).await;
    drop(intruder);

    let shed = shed.unwrap_err();
    assert_eq!((shed.kind, &*shed.message), (ErrorKind::Unavailable, "The gateway is overloaded; try again"));
    select_all(admitted).await.0.unwrap();
    assert_eq!(agent.messages().len(), 1);
}

/// A small file system, for those who may mount one.
struct Disk(tempfile::TempDir);

impl Disk {
    fn mount() -> Option<Self> {
        let dir = tempfile::tempdir().unwrap();
        let mount = Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"]).arg(dir.path()).output();
        mount.is_ok_and(|output| output.status.success()).then(|| Self(dir))
    }

    fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.path()).status();
    }
}

#[tokio::test]
async fn while_the_disk_is_full_work_is_refused_and_afterwards_it_resumes() {
    let Some(disk) = Disk::mount() else { return skip("only root may mount a disk to fill") };
    let agent = Agent::holding("agent").run().await;
    let store = format!("store.url = 'sqlite://{}/gateway.db'", disk.path().display());
    let gateway = Setup::new().toml(&store).agent(&agent).start().await;
    let task = working(&gateway).await;

    let filler = disk.path().join("filler");
    std::fs::write(&filler, vec![1; 8 << 20]).unwrap_err();
    agent.release();
    assert_refuses_work(&gateway).await;
    std::fs::remove_file(filler).unwrap();
    assert_recovers(&gateway, &agent, &task).await;
}

#[tokio::test]
async fn finished_tasks_expire_and_live_ones_do_not() {
    let (agent, echo) = (Agent::holding("agent").run().await, Agent::echo("echo").run().await);
    let gateway = Setup::new().toml("store.retention = '1s'").agent(&agent).agent(&echo).start().await;
    let live = working(&gateway).await;
    let client = gateway.client("echo");
    let finished = client.send("hello").await;

    let error = eventually("the task to expire", async || client.try_get(&finished.id).await.err()).await;
    assert_eq!(error.kind, ErrorKind::TaskNotFound);
    let tasks = gateway.admin_get("/admin/tasks").await;
    assert_eq!(tasks["tasks"].as_array().unwrap().iter().map(|task| &task["id"]).collect::<Vec<_>>(), [&*live.id]);
}

#[tokio::test]
async fn erasing_a_flow_removes_its_branches_and_every_copy_of_its_payload() {
    let agent = Agent::echo("echo").run().await;
    let flow = "flows.twice.stages = [{ branches = [{ agent = 'echo', repeat = 2 }] }]";
    let gateway = Setup::new().sqlite().agent(&agent).toml(flow).spawn().await;
    let doomed = gateway.client("twice").send("a-secret-to-erase").await;
    gateway.client("twice").send("a-secret-to-keep").await;
    gateway.client("twice").get(&doomed.id).await;

    assert!(gateway.admin(Method::DELETE, &format!("/admin/tasks/{}", doomed.id)).await.status < 300);
    assert_eq!(gateway.client("twice").try_get(&doomed.id).await.unwrap_err().kind, ErrorKind::TaskNotFound);
    assert_eq!(gateway.admin_get("/admin/tasks").await["tasks"].as_array().unwrap().len(), 3);
    let files = std::fs::read_dir(gateway.setup.dir()).unwrap();
    let bytes: Vec<u8> = files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(memchr::memmem::find(&bytes, b"a-secret-to-erase").is_none());
    assert!(memchr::memmem::find(&bytes, b"a-secret-to-keep").is_some());
}

#[tokio::test]
async fn a_gateway_restored_from_a_dump_finishes_the_tasks_that_were_live() {
    let Some(setup) = Setup::new().postgres() else { return };
    let agent = Agent::holding("agent").run().await;
    let gateway = setup.agent(&agent).start().await;
    let task = working(&gateway).await;
    let (dump, original) = (gateway.setup.dir().join("gateway.dump"), gateway.setup.store_url().await);
    let dumped = run(Database::client("pg_dump").args(["--format=custom", &original, "--file"]).arg(&dump)).await;
    assert_eq!(dumped.code, 0, "{dumped:?}");
    let setup = gateway.stop().await;

    let copy = Setup::new().postgres().unwrap().store_url().await;
    let restored = run(Database::client("pg_restore").args(["--dbname", &copy]).arg(&dump)).await;
    assert_eq!(restored.code, 0, "{restored:?}");
    let gateway = setup.toml(&format!("store.url = '{copy}'")).start().await;
    agent.release();
    assert_recovers(&gateway, &agent, &task).await;
}

#[tokio::test]
async fn tls_to_the_database_is_verified_and_never_dropped() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (ours, other) = (certify(), certify());
    let (certificate, key) = (ours.cert.pem(), ours.signing_key.serialize_pem());
    let files = [
        ("server.crt", &*certificate),
        ("server.key", &key),
        ("postgresql.auto.conf", "ssl = on"),
        ("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust"),
    ];
    let Some(database) = Database::start(&files).await else { return };
    let open = async |setup: Setup, ca: &str| {
        crate::store::try_open(&setup.file("ca.pem", ca).toml("store.ca = 'ca.pem'")).await
    };

    assert_eq!(open(database.setup(), &certificate).await.unwrap().count(&Default::default()).await, Ok(0));
    let error = open(database.setup(), &other.cert.pem()).await.unwrap_err().to_string();
    assert!(error.contains("invalid peer certificate"), "{error}");
    let error = open(Setup::new().postgres().unwrap(), &certificate).await.unwrap_err().to_string();
    assert!(error.contains("TLS"), "{error}");
}
