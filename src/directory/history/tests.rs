use super::super::connection::tests::{GRACE_PERIOD, minute, occasion, with_secret};
use super::*;

fn settings(revision: u64, address: u64, secret: u64) -> EncryptedSettings {
    let connection = with_secret(secret);
    EncryptedSettings {
        ids: SettingsIds { revision: Revision(revision), address: AddressId(address), connection: connection.ids },
        origin: Text::default(),
        task_settings: "encrypted".into(),
        connection,
    }
}

fn secrets(history: &History) -> Vec<u64> {
    history.addresses_in_use().flat_map(|address| &address.connection).map(|it| it.latest.ids.fingerprint).collect()
}

/// Revision 1 at address 1, with a secret that was rotated; then revision 2 at address 2.
fn moved() -> History {
    let mut history = History::default();
    for agent in [settings(1, 1, 10), settings(1, 1, 11), settings(2, 2, 20)] {
        history.put_in_force(Some(&agent), false, occasion(0, ConfigAge::Newest));
    }
    history
}

#[test]
fn an_old_address_keeps_its_last_secret_until_its_tasks_are_closed() {
    let mut history = moved();
    history.delete_unneeded(minute(59), None);
    history.delete_unneeded(minute(9000), Some(minute(30)));
    assert_eq!((secrets(&history), history.holds(Revision(1))), (vec![11, 20], true));
    history.delete_unneeded(minute(9000), Some(minute(100)));
    assert_eq!((secrets(&history), history.holds(Revision(1)), history.removed), (vec![20], false, false));
}

#[test]
fn a_secret_that_was_rolled_back_by_restarts_is_stored_after_the_grace_period_or_on_departure() {
    let mut history = History::default();
    for secret in [10, 11, 10] {
        history.put_in_force(Some(&settings(1, 1, secret)), false, occasion(0, ConfigAge::MayBeOutdated));
    }
    let (running, mut departed) = (|| settings(1, 1, 10), history.clone());
    for (now, secret) in [(1, 11), (60, 11), (61, 10)] {
        history.review_connection(running().ids, running, minute(now), GRACE_PERIOD);
        assert_eq!(secrets(&history), [secret]);
    }
    for replica in [running(), settings(1, 1, 11)] {
        departed.set_departing_connection(&replica, occasion(1, ConfigAge::Newest));
        departed.remove(None, occasion(1, ConfigAge::Newest));
        assert_eq!(secrets(&departed), [10]);
    }
}

#[test]
fn a_revision_stays_while_any_replica_runs_it() {
    let mut history = moved();
    let mut run = |minutes: std::ops::Range<u64>, replicas: &[Option<Revision>]| {
        for now in minutes.map(minute) {
            for running in replicas {
                history.review(*running, now, GRACE_PERIOD);
                history.delete_unneeded(now, None);
            }
        }
        (secrets(&history), history.removed)
    };
    assert_eq!(run(0..300, &[Some(Revision(1)), Some(Revision(2)), None]), (vec![11, 20], false));
    assert_eq!(run(300..400, &[Some(Revision(2)), None]), (vec![20], false));
    assert_eq!(run(400..500, &[None]), (vec![], true));
}
