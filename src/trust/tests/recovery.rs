//! How an agent gets work back as time passes, and what is kept of a stored trust record.

use super::*;
use crate::a2a::{Departure, Departures, Version};
use crate::tasks::Observation;

fn at(seconds: i64) -> Timestamp {
    Timestamp(seconds * 1000)
}

fn add(trust_record: &mut TrustRecord, claim: Claim, evidence: Evidence, seconds: i64) {
    trust_record.add(&profile_of(&card(&["a"])), &(claim, Evidence { at: at(seconds), ..evidence }));
}

/// Runs the round that is due at `start`, with one probe that is right when `right` says so.
/// Gives the seconds at which it was asked.
fn run_round(trust_record: &mut TrustRecord, start: i64, right: impl Fn(i64) -> bool) -> Vec<i64> {
    let profile = profile_of(&card(&["a"]));
    let Some(due) = trust_record.due(&profile, None, at(start)) else { return Vec::new() };
    trust_record.begin(&profile, &due, at(start));
    let (mut round, mut now, mut asked) = (trust_record.round(&due, &"a".into(), 1), start, Vec::new());
    while round.next_probe().is_some() {
        now += round.pause().as_secs() as i64;
        let answer = trial(if right(now) { Outcome::Pass } else { Outcome::Fail });
        round.answered(&answer);
        add(trust_record, skill("a"), answer, now);
        asked.push(now);
    }
    trust_record.end(&due, true, at(now));
    asked
}

fn alarmed() -> TrustRecord {
    let mut trust_record = trust_record_of(&profile_of(&card(&["a"])));
    (0..10).for_each(|_| add(&mut trust_record, skill("a"), evidence(Outcome::Fail, LIVE), 90));
    trust_record
}

/// Its skill is contradicted at second 100.
fn contradicted() -> TrustRecord {
    let mut trust_record = alarmed();
    assert_eq!(run_round(&mut trust_record, 90, |_| false), [90, 92, 94, 96, 98, 100]);
    assert_eq!(trust_record.verdict(&skill("a")), Verdict::Contradicted);
    trust_record
}

#[test]
fn the_probes_of_an_alarm_outlast_a_short_outage_and_an_operators_do_not_wait() {
    let mut trust_record = alarmed();
    assert_eq!(run_round(&mut trust_record, 90, |now| now > 93), [90, 92, 94]);
    assert_eq!(trust_record.verdict(&skill("a")), Verdict::Verified);

    let mut round = trust_record.round(&Due::Everything, &"a".into(), 1);
    round.answered(&trial(Outcome::Fail));
    assert_eq!((round.next_probe(), round.pause()), (Some(0), Duration::ZERO));
}

#[test]
fn a_contradicted_skill_is_asked_once_at_growing_intervals_until_it_is_restored() {
    let mut trust_record = contradicted();
    let mut asked = Vec::new();
    for now in (100..12_500).step_by(10) {
        // Failing tasks raise alarms, which must not bring the probes forward.
        add(&mut trust_record, skill("a"), evidence(Outcome::Fail, LIVE), now);
        asked.extend(run_round(&mut trust_record, now, |_| false));
    }
    assert_eq!(asked, [110, 130, 170, 250, 410, 730, 1370, 2650, 5210, 8810, 12_410]);
    assert_eq!(run_round(&mut trust_record, 16_010, |_| true), [16_010; 5]);
    assert_eq!(trust_record.verdict(&skill("a")), Verdict::Verified);

    (0..6).for_each(|_| add(&mut trust_record, skill("a"), trial(Outcome::Fail), 20_000));
    assert_eq!(run_round(&mut trust_record, 20_010, |_| false), [20_010], "the intervals start afresh");
}

#[test]
fn a_task_that_passes_brings_the_probes_forward_but_not_without_limit() {
    let mut trust_record = contradicted();
    let mut asked = Vec::new();
    for now in 100..1000 {
        add(&mut trust_record, skill("a"), evidence(Outcome::Pass, LIVE), now);
        asked.extend(run_round(&mut trust_record, now, |_| false));
    }
    assert_eq!(asked, [101, 103, 106, 111, 121, 141, 181, 261, 421, 646, 871]);
}

#[test]
fn a_skill_that_keeps_breaking_its_schema_comes_last_for_a_while() {
    let profile = profile_of(&card(&["a"]));
    let untested = trust_record_of(&profile).rank_key(&skill("a"), at(0));
    let comes_last = |trust_record: &TrustRecord, seconds| trust_record.rank_key(&skill("a"), at(seconds)) > untested;
    let play = |history: &str| {
        let mut trust_record = trust_record_of(&profile);
        for step in history.chars() {
            let (state, reason) = match step {
                's' => (TaskState::Failed, Some(Reason::ContractViolated)),
                'f' => (TaskState::Failed, None),
                _ => (TaskState::Completed, None),
            };
            trust_record.add(&profile, &watch().skill(state, reason, at(0)).unwrap());
            add(&mut trust_record, skill("a"), trial(Outcome::Pass), 0);
        }
        trust_record
    };
    for (history, last) in
        [("sssss", false), ("ssssss", true), ("ffffffff", false), (&"ps".repeat(12), true), (&"spp".repeat(50), false)]
    {
        assert_eq!(comes_last(&play(history), 0), last, "{history}");
    }

    let mut trust_record = play("ssssssss");
    assert_eq!([59, 60].map(|at| comes_last(&trust_record, at)), [true, false]);
    add(&mut trust_record, skill("a"), Evidence { broke_schema: true, ..evidence(Outcome::Fail, LIVE) }, 60);
    assert_eq!([179, 180].map(|at| comes_last(&trust_record, at)), [true, false]);
    add(&mut trust_record, skill("a"), evidence(Outcome::Pass, LIVE), 61);
    assert!(!comes_last(&trust_record, 61));
}

#[test]
fn only_a_refused_send_stops_streams_and_only_for_a_while() {
    let mut trust_record = trust_record_of(&profile_of(&card(&["a"])));
    let probe = |outcome| evidence(outcome, Origin::Probe("subscribe".into()));
    add(&mut trust_record, Claim::Streaming, probe(Outcome::Fail), 0);
    assert_eq!(
        (trust_record.verdict(&Claim::Streaming), trust_record.may_stream(at(0))),
        (Verdict::Contradicted, true)
    );

    let mut now = 0;
    for minutes in [1, 2, 4, 8, 16, 32, 60, 60] {
        (0..3).for_each(|_| add(&mut trust_record, Claim::Streaming, evidence(Outcome::Fail, LIVE), now));
        now += minutes * 60;
        assert_eq!([now - 1, now].map(|now| trust_record.may_stream(at(now))), [false, true], "{minutes}");
    }
    add(&mut trust_record, Claim::Streaming, evidence(Outcome::Fail, LIVE), now);
    add(&mut trust_record, Claim::Streaming, probe(Outcome::Pass), now);
    assert_eq!(
        (trust_record.verdict(&Claim::Streaming), trust_record.may_stream(at(now))),
        (Verdict::Contradicted, true)
    );
}

#[test]
fn habits_start_afresh_at_another_address() {
    let profile_at = |address: &str, url: &str, skills: &[&str]| {
        let (url, binding) = (url.parse().unwrap(), crate::a2a::Binding::JsonRpc);
        let interface = crate::a2a::Interface { url, binding, version: Version::V1, tenant: "".into() };
        let card = AgentCard { supported_interfaces: vec![interface.clone()], ..card(skills) };
        (Profile::new(address, &card, &IndexMap::new(), Tolerance::default()), StoredDialect::of(&interface, &card))
    };
    let (here, dialect) = profile_at("here", "https://a.example", &["a"]);
    let learned = || {
        let (mut backlog, mut departures) = (Backlog::default(), Departures::default());
        departures.insert(Departure::WrongDialect);
        backlog.departures.count(departures, TaskId(uuid::Uuid::nil()));
        backlog.observations.push(Observation::OutlivedStream);
        backlog.dialect = dialect;
        backlog
    };
    for (address, url, kept) in [
        ("here", "https://a.example", true),
        ("there", "https://a.example", false),
        ("here", "https://b.example", false),
    ] {
        let (next, _) = profile_at(address, url, &["a", "b"]);
        let (mut trust_record, mut late) = (trust_record_of(&here), learned());
        trust_record.merge(&here, &learned());
        trust_record.add(&here, &(Claim::Streaming, evidence(Outcome::Fail, LIVE)));
        assert_eq!(trust_record.habits_of(&Profile::default()).outlives_stream(), None);

        trust_record = Json::of(&trust_record).parse().unwrap();
        trust_record.align(&next);
        late.carry_over(&here, &next);
        let known = [
            trust_record.habits_of(&next).outlives_stream().is_some(),
            trust_record.dialect.is_some(),
            !trust_record.departures.reports().is_empty(),
            !trust_record.may_stream(at(0)),
            !late.is_empty(),
        ];
        assert_eq!(known, [kept; 5], "{address} {url}");
    }
}

#[test]
fn what_the_first_release_stored_as_contradicted_heals() {
    let profile = profile_of(&card(&["a"]));
    let record = |claim: Claim, passes_needed: u64| {
        json!({
            "terms": profile.claims[&claim], "counts": {"passed": 0, "failed": 6, "inconclusive": 0, "alarms": 1},
            "evidence": [], "proven": false, "refuted": true, "debt": passes_needed, "second_chance": false, "cusum": 0,
            "probes_owed": false, "probes_passed": 0, "probes_failed": 6, "unreliability": 0.1, "millis": null,
        })
    };
    let stored = json!({
        "quarantined": false, "votes": {"cast": 0, "disagreed": 0},
        "claims": {"streaming": record(Claim::Streaming, 1), "skill:a": record(skill("a"), 100)},
        "last_round": {"digest": profile.digest, "at": 0, "running": false, "misses": 0, "alarmed_at": 0},
    });
    let mut trust_record = TrustRecord::default();
    assert!(trust_record.replace_with(&Json::of(&stored)));
    trust_record.align(&profile);
    let verdicts =
        |trust_record: &TrustRecord| [Claim::Streaming, skill("a")].map(|claim| trust_record.verdict(&claim));
    assert_eq!((verdicts(&trust_record), trust_record.may_stream(at(60))), ([Verdict::Contradicted; 2], true));

    add(&mut trust_record, Claim::Streaming, evidence(Outcome::Pass, LIVE), 60);
    run_round(&mut trust_record, 60, |_| true);
    assert_eq!(verdicts(&trust_record), [Verdict::Verified; 2]);
}

#[test]
fn an_unreadable_document_lifts_no_quarantine_and_sets_one_if_it_could_have_held_one() {
    for (stored, sets_one) in [
        (json!(null), true),
        (json!([false]), true),
        (json!({}), true),
        (json!({"quarantined": "no"}), true),
        (json!({"quarantined": true, "claims": 7}), true),
        (json!({"quarantined": false, "claims": {"no such claim": {}}}), false),
    ] {
        for before in [false, true] {
            let mut trust_record = contradicted();
            trust_record.quarantined = before;
            assert!(!trust_record.replace_with(&Json::of(&stored)), "{stored}");
            assert_eq!(trust_record.quarantined, before || sets_one, "{stored}");
            assert_eq!(trust_record.verdict(&skill("a")), Verdict::Contradicted);
        }
    }
}
