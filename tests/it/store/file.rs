//! What only SQLite has: a file that is locked, scrubbed, copied, and read back after a crash.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use a2a_gateway::internals::store::{Committed, Filter};
use a2a_gateway::internals::units::Timestamp;
use futures_util::future::join_all;

use super::{Script, open, try_open};
use crate::support::{Setup, command, eventually, run};

const FILES: [&str; 2] = ["gateway.db", "gateway.db-wal"];

/// The files' bytes, read by another process: closing a handle here would drop SQLite's locks.
async fn contents(setup: &Setup) -> Vec<u8> {
    tokio::process::Command::new("cat").args(FILES).current_dir(setup.dir()).output().await.unwrap().stdout
}

#[tokio::test]
async fn the_file_is_private_and_takes_one_gateway_of_a_known_version() {
    let setup = Setup::new().sqlite();
    let store = open(&setup).await;
    Script::new("hello").commit(&store).await;
    for name in FILES {
        assert_eq!(fs::metadata(setup.dir().join(name)).unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    let refusal = async || try_open(&setup).await.unwrap_err().to_string();
    assert!(refusal().await.contains("in use by another gateway"));
    store.close().await;

    let edit = |sql| rusqlite::Connection::open(setup.dir().join(FILES[0])).unwrap().execute_batch(sql).unwrap();
    edit("PRAGMA user_version = 99");
    assert!(refusal().await.contains("schema is version 99"));
    edit("PRAGMA application_id = 1");
    assert!(refusal().await.contains("another program"));
    fs::write(setup.dir().join(FILES[0]), "not a database, though long enough for a header".repeat(20)).unwrap();
    assert!(refusal().await.contains("gateway.db: file is not a database"));
}

#[tokio::test]
async fn erasing_leaves_none_of_the_bytes_in_the_files() {
    let setup = Setup::new().sqlite();
    let store = open(&setup).await;
    let mut rng = fastrand::Rng::with_seed(3);
    let secret = |number: usize| format!("secret-{number:04}-");
    let mut tasks = join_all((0..400).map(|number| Script::new(&secret(number)).commit(&store))).await;
    store.count_by_state().await.unwrap();
    let finish = |(number, task): (usize, Script)| {
        let task = task.delivered(&secret(number)).artifact(&secret(number).repeat(1 << rng.u8(..11)));
        task.state(a2a_gateway::internals::a2a::TaskState::Completed).commit(&store)
    };
    tasks = join_all(tasks.into_iter().enumerate().map(finish)).await;

    // Deleting makes SQLite move the neighbours from page to page, and those are erased later.
    let mut doomed: Vec<_> = (0..400).collect();
    rng.shuffle(&mut doomed);
    let kept = doomed.split_off(300);
    for number in &doomed {
        store.erase(tasks[*number].id()).await.unwrap();
    }
    let bytes = contents(&setup).await;
    let found: std::collections::HashSet<_> =
        memchr::memmem::find_iter(&bytes, "secret-").map(|at| &bytes[at..at + secret(0).len()]).collect();
    let on_disk = |number: &&usize| found.contains(secret(**number).as_bytes());
    assert_eq!(doomed.iter().filter(on_disk).collect::<Vec<_>>(), [&0; 0]);
    assert_eq!(kept.iter().filter(on_disk).count(), kept.len());
}

#[tokio::test]
async fn an_erasure_during_a_backup_says_so_and_is_finished_afterwards() {
    let setup = Setup::new().sqlite();
    let store = open(&setup).await;
    let task = Script::new("a-secret").finished().commit(&store).await;
    let backup = rusqlite::Connection::open(setup.dir().join(FILES[0])).unwrap();
    backup.execute_batch("BEGIN; SELECT * FROM log").unwrap();
    assert!(store.erase(task.id()).await.unwrap_err().to_string().contains("until a backup has ended"));
    assert_eq!(store.entries(task.id(), 0).await, Ok(None));

    drop(backup);
    let gone = async || memchr::memmem::find(&contents(&setup).await, b"a-secret").is_none().then_some(());
    eventually("the bytes to go", gone).await;
}

#[tokio::test]
async fn the_file_stops_growing_under_steady_load() {
    let setup = Setup::new().sqlite();
    let mut sizes = Vec::new();
    for round in 0..8 {
        let store = open(&setup).await;
        let now = Timestamp::now() - Duration::from_secs(100 - round);
        join_all((0..500).map(|_| Script::with(now, "x", |_| {}).finished().commit(&store))).await;
        while store.expire(now).await.unwrap() > 0 {}
        store.close().await;
        sizes.push(fs::metadata(setup.dir().join(FILES[0])).unwrap().len());
    }
    // Without expiry it would have grown threefold. A few pages come and go by chance.
    assert!(sizes[7] <= sizes[2] + sizes[2] / 4, "{sizes:?}");
}

#[tokio::test]
async fn a_backup_of_a_running_store_restores_all_that_was_committed() {
    let setup = Setup::new().sqlite();
    let store = open(&setup).await;
    let done = Script::new("done").idempotency_key("done").finished().commit(&store).await;
    let ending = Script::new("ending").commit(&store).await;
    store.count_by_state().await.unwrap();
    let ending = ending.finished().commit(&store).await;
    let live =
        Script::new("live").idempotency_key("live").commit(&store).await.delivered("theirs").commit(&store).await;

    // A copy made in process holds commits that the catalog lacks, as the file does after a crash.
    let (early, late) = (Setup::new().sqlite(), Setup::new().sqlite());
    a2a_gateway::internals::store::backup(&setup.dir().join(FILES[0]), &early.dir().join(FILES[0])).unwrap();
    let backup = async || run(command(&["backup"]).arg(late.dir().join(FILES[0])).current_dir(setup.dir())).await;
    assert_eq!(backup().await.code, 0);
    let again = backup().await;
    assert!(again.stderr.contains("exists already"), "{again:?}");
    Script::new("afterwards").commit(&store).await;

    for copy in [early, late] {
        let restored = open(&copy).await;
        assert_eq!(restored.claim(10, &[]).await, Ok(vec![live.id()]));
        for (idempotency_key, task) in [("done", &done), ("live", &live)] {
            assert_eq!(
                Script::new("x").idempotency_key(idempotency_key).try_commit(&restored).await,
                Ok(Committed::Repeat(task.id()))
            );
        }
        let listed = restored.list(&Filter::default(), None, 10).await.unwrap();
        assert_eq!(listed, [live.summary(), ending.summary(), done.summary()]);
        assert_eq!(restored.count(&Filter { live: true, ..Filter::default() }).await, Ok(1));
        assert_eq!(restored.entries(live.id(), 0).await, Ok(Some(live.log.clone())));
    }
}
