//! Who drives a task, on one store and on replicas of one database.

use a2a_gateway::internals::a2a::Json;
use a2a_gateway::internals::store::{Adoption, Committed, Filter, StoreError, Wake};
use a2a_gateway::internals::tasks::TaskId;
use a2a_gateway::internals::units::Timestamp;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::{Script, database, open, try_open};
use crate::support::{Setup, eventually, within};

#[tokio::test]
async fn open_tasks_are_claimed_once_after_a_restart_or_a_release() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let tasks = join_all((0..5).map(|_| Script::new("open").commit(&store))).await;
    let ids: Vec<_> = tasks.iter().map(Script::id).collect();
    let closed = Script::new("closed").finished().commit(&store).await;
    assert_eq!(store.claim(10, &[]).await, Ok(Vec::new()));
    store.close().await;

    let store = open(&setup).await;
    assert!(matches!(store.adopt(ids[0]).await, Ok(Adoption::Ours(log)) if log == tasks[0].log));
    assert_eq!(store.claim(2, &[]).await.unwrap(), ids[1..3]);
    assert_eq!(store.claim(10, &[]).await.unwrap(), ids[3..]);
    assert!(matches!(store.adopt(closed.id()).await, Ok(Adoption::Ours(_))));
    let missing = TaskId::generate(Timestamp::now());
    assert!(matches!(store.adopt(missing).await, Ok(Adoption::Missing)));

    [closed.id(), missing, ids[2]].into_iter().for_each(|id| store.release(id));
    let claimed =
        eventually("the release", async || store.claim(10, &[]).await.ok().filter(|ids| !ids.is_empty())).await;
    assert_eq!(claimed, [ids[2]]);
}

#[tokio::test]
async fn tasks_are_claimed_by_wake_time_across_agents_and_former_holders() {
    let setup = Setup::new();
    let mut ids = Vec::new();
    for tasks in [[("a", 30), ("b", 0), ("c", 0)], [("b", 20), ("a", 0), ("a", 10)]] {
        let store = open(&setup).await;
        for (agent, wake_at) in tasks {
            let task = Script::with(Timestamp::now(), "x", |header| header.agent = agent.into()).commit(&store).await;
            ids.push(Script { wake_at: Timestamp(wake_at), ..task.delivered("theirs") }.commit(&store).await.id());
        }
        store.close().await;
    }
    let store = open(&setup).await;
    let except = ["c".into()];
    assert_eq!(store.claim(3, &except).await.unwrap(), [ids[1], ids[4], ids[5]]);
    let mut wakes = store.wakes();
    store.release(ids[5]);
    while within("the release", wakes.recv()).await.unwrap() != Wake::Orphans {}
    // On SQLite, this moves the leases from memory to the catalog.
    store.count_by_state().await.unwrap();
    assert_eq!(store.claim(10, &except).await.unwrap(), [ids[5], ids[3], ids[0]]);
    assert_eq!(store.claim(10, &[]).await.unwrap(), [ids[2]]);
}

#[tokio::test]
async fn only_the_holder_writes_and_others_reach_it_through_the_inbox() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (first, second) = (open(&setup).await, open(&setup).await);
    let task = Script::new("hello").commit(&first).await;
    assert!(matches!(second.adopt(task.id()).await, Ok(Adoption::Elsewhere)));
    assert_eq!(task.clone().artifact("intruder").try_commit(&second).await, Err(StoreError::Conflict));

    let commands = [Json::of("one"), Json::of("two")].map(|command| (task.id(), command));
    for (id, command) in commands.clone() {
        second.post(id, command).await.unwrap();
    }
    assert_eq!(second.take_commands().await, Ok(Vec::new()));
    assert_eq!(first.take_commands().await.unwrap(), commands);
    assert_eq!(first.take_commands().await, Ok(Vec::new()));

    first.release(task.id());
    eventually("the release", async || second.claim(1, &[]).await.unwrap().pop()).await;
    let same = task.artifact("the very same entry");
    same.clone().commit(&second).await;
    assert_eq!(same.try_commit(&first).await, Err(StoreError::Conflict), "the former holder is fenced off");
}

#[tokio::test]
async fn a_replica_whose_lease_ran_out_learns_which_tasks_it_lost() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (first, second) = (open(&setup).await, open(&setup).await);
    let mut wakes = first.wakes();
    let tasks = join_all((0..5).map(|_| Script::new("hello").commit(&first))).await;
    let seen: Vec<_> = tasks.iter().map(|task| (task.id(), task.stored as u64)).collect();
    let [_kept, ended_here, taken, ended_there, erased] = &tasks[..] else { panic!() };
    ended_here.clone().finished().commit(&first).await;
    assert_eq!(first.overtaken(&seen).await, Ok(Vec::new()));

    let database = database(&setup).await;
    for task in [taken, ended_there, erased] {
        let take = async || {
            database.batch_execute("DELETE FROM replicas").await.unwrap();
            matches!(second.adopt(task.id()).await, Ok(Adoption::Ours(_))).then_some(())
        };
        eventually("the takeover", take).await;
    }
    ended_there.clone().finished().commit(&second).await;
    second.erase(erased.clone().finished().commit(&second).await.id()).await.unwrap();

    while within("word of the lapse", wakes.recv()).await.unwrap() != Wake::Lapsed {}
    assert_eq!(first.overtaken(&seen).await, Ok(vec![taken.id(), ended_there.id(), erased.id()]));
}

#[tokio::test]
async fn a_commit_that_reaches_the_database_after_its_release_is_refused() {
    let Some(setup) = Setup::new().postgres() else { return };
    let mut url = url::Url::parse(&setup.store_url().await).unwrap();
    let server = url.socket_addrs(|| Some(5432)).unwrap();
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_ip_host(relay.local_addr().unwrap().ip()).unwrap();
    url.set_port(Some(relay.local_addr().unwrap().port())).unwrap();
    // It keeps back the commit, and hangs up on the store.
    let (keep, mut kept) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((client, _)) = relay.accept().await {
            let (mut server, keep) = (TcpStream::connect(&server[..]).await.unwrap(), keep.clone());
            tokio::spawn(async move {
                let ((mut asks, mut client), (mut answers, mut to_server)) = (client.into_split(), server.split());
                let until_the_commit = async {
                    loop {
                        let mut bytes = Vec::with_capacity(1 << 16);
                        asks.read_buf(&mut bytes).await.ok().filter(|read| *read > 0)?;
                        if bytes.windows(7).any(|word| word == b"delayed") {
                            return Some(bytes);
                        }
                        to_server.write_all(&bytes).await.ok()?;
                    }
                };
                let commit =
                    tokio::select! { bytes = until_the_commit => bytes, _ = copy(&mut answers, &mut client) => None };
                commit.map(|commit| keep.send((server, commit)))
            });
        }
    });

    let store = open(&setup.toml(&format!("store.url = '{url}'"))).await;
    let (task, mut wakes) = (Script::new("delayed"), store.wakes());
    assert!(matches!(task.try_commit(&store).await, Err(StoreError::Unavailable(_))));
    store.release(task.id());
    while within("the release", wakes.recv()).await.unwrap() != Wake::Orphans {}

    let (mut server, commit) = kept.recv().await.unwrap();
    server.write_all(&commit).await.unwrap();
    server.shutdown().await.unwrap();
    server.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(store.entries(task.id(), 0).await, Ok(None), "it would be held, with no driver");
}

#[tokio::test]
async fn replicas_hear_of_each_others_writes() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (first, second) = (open(&setup).await, open(&setup).await);
    let mut wakes = second.wakes();
    // Hints are lost until the listener has connected.
    let mut version = 0;
    eventually("a hint", async || {
        version = first.put_document("card", "a", version, Json::of(&version)).await.unwrap();
        (wakes.try_recv() == Ok(Wake::Documents("card".into()))).then_some(())
    })
    .await;

    Script::new("not watched").commit(&first).await.finished().commit(&first).await;
    let task = Script::new("hello").commit(&first).await;
    second.watch(task.id()).await.unwrap();
    let task = task.artifact("more").commit(&first).await;
    let mut next = async || loop {
        match within("a hint", wakes.recv()).await.unwrap() {
            Wake::Documents(_) => {}
            wake => return wake,
        }
    };
    assert_eq!(next().await, Wake::Task(task.id()));
    first.close().await;
    assert_eq!(next().await, Wake::Orphans);
    assert_eq!(second.claim(10, &[]).await, Ok(vec![task.id()]));
}

#[tokio::test]
async fn replicas_that_race_agree_on_the_schema_on_repeats_and_on_claims() {
    let Some(setup) = Setup::new().postgres() else { return };
    setup.write().await;
    let replicas = join_all((0..4).map(|_| open(&setup))).await;
    let send = async |(number, store)| Script::new("x").idempotency_key(&format!("{number}")).try_commit(store).await;
    let outcomes =
        join_all((0..100).flat_map(|number| replicas.iter().map(move |store| (number, store))).map(send)).await;
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Ok(Committed::Done)).count(), 100);
    assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Ok(Committed::Repeat(_)))).count(), 300);
    assert_eq!(replicas[0].count(&Filter::default()).await, Ok(100));
    assert_eq!(replicas[1].transitions(0, 1000).await.unwrap().len(), 100);

    join_all(replicas.iter().map(|store| store.close())).await;
    let replicas = join_all((0..4).map(|_| open(&setup))).await;
    let claims = join_all(replicas.iter().map(|store| store.claim(100, &[]))).await;
    assert_eq!(claims.into_iter().map(|ids| ids.unwrap().len()).sum::<usize>(), 100);
}

#[tokio::test]
async fn a_newer_database_is_refused() {
    let Some(setup) = Setup::new().postgres() else { return };
    open(&setup).await.close().await;
    database(&setup).await.batch_execute("INSERT INTO migrations VALUES (99)").await.unwrap();
    let error = try_open(&setup).await.unwrap_err().to_string();
    assert!(error.contains("schema is version 99") && error.contains("newer gateway"), "{error}");
}
