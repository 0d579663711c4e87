//! The parts together: a card's profile, a watched task, the trust record and the schedule.

mod recovery;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::*;
use crate::a2a::card::{Capabilities, Skill};
use crate::a2a::{AgentCard, Error, ErrorKind, Event, Failure, Json, Message, Part, Role, SendRequest, TaskState};
use crate::tasks::CallKind::{self, *};
use crate::tasks::{Reason, TaskId};
use crate::units::Timestamp;

const DAY: Option<Duration> = Some(Duration::from_hours(24));
const LIVE: Origin = Origin::Task(TaskId(uuid::Uuid::nil()));

fn card(skills: &[&str]) -> AgentCard {
    AgentCard {
        capabilities: Capabilities { streaming: true, ..Capabilities::default() },
        default_input_modes: vec!["text/plain".into()],
        default_output_modes: vec!["text/plain".into()],
        skills: skills.iter().map(|id| Skill { id: (*id).into(), ..Skill::default() }).collect(),
        ..AgentCard::default()
    }
}

fn profile_of(card: &AgentCard) -> Profile {
    let contract = toml::from_str("max_latency = '1s'\nprobes = [{ text = 'q', equals = 1 }]").unwrap();
    Profile::new("here", card, &IndexMap::from([("a".into(), Arc::new(contract))]), Tolerance::default())
}

fn trust_record_of(profile: &Profile) -> TrustRecord {
    let mut trust_record = TrustRecord::default();
    trust_record.align(profile);
    trust_record
}

fn skill(id: &str) -> Claim {
    Claim::Skill(id.into())
}

fn evidence(outcome: Outcome, origin: Origin) -> Evidence {
    Evidence::new(Timestamp(0), outcome, origin, "expected".into(), "seen".into())
}

fn trial(outcome: Outcome) -> Evidence {
    evidence(outcome, Origin::Trial("probe 1".into()))
}

fn request() -> SendRequest {
    Message::new(Role::User, vec![Part::text("hello")]).into()
}

fn watch() -> Watch {
    let mut watch = Watch::new(&profile_of(&card(&["a"])), LIVE, &request(), true);
    watch.sent(Timestamp(0));
    watch
}

fn event(json: &Value) -> Event {
    serde_json::from_str(&json.to_string()).unwrap()
}

fn status(state: &str) -> Value {
    json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": state}}})
}

fn chunk(text: &str, append: bool) -> Value {
    json!({"artifactUpdate": {"taskId": "t", "append": append, "artifact": {"artifactId": "x", "parts": [{"text": text}]}}})
}

fn broken(watch: &mut Watch) -> Vec<Claim> {
    watch.faults(Timestamp(0)).map(|(claim, _)| claim).collect()
}

fn after(events: &[(CallKind, Value)]) -> Watch {
    let mut watch = watch();
    events.iter().for_each(|(call_kind, json)| watch.event(*call_kind, &event(json)));
    watch
}

#[test]
fn the_habits_of_real_sdks_are_no_faults() {
    let tool_call =
        json!({"statusUpdate": {"taskId": "t", "status": {"state": "working", "message": {"parts": [{"data": {}}]}}}});
    for events in [
        vec![(SendStream, tool_call), (SendStream, chunk("a", true)), (SendStream, status("completed"))],
        vec![(SendStream, status("completed")), (SendStream, status("completed"))],
        vec![(Cancel, status("canceled")), (SendStream, status("working"))],
        vec![(SendStream, status("working")), (Poll, status("submitted"))],
        vec![(Subscription, status("working")), (Subscription, status("submitted"))],
        vec![
            (SendStream, status("working")),
            (SendStream, json!({"message": {"taskId": "u", "parts": [{"data": 1}]}})),
        ],
    ] {
        assert_eq!(broken(&mut after(&events)), [], "{events:?}");
    }

    let mut asked = after(&[(SendStream, status("input-required"))]);
    asked.sent(Timestamp(1));
    ["working", "submitted"].iter().for_each(|state| asked.event(SendStream, &event(&status(state))));
    assert_eq!(broken(&mut asked), []);
}

#[test]
fn a_refused_stream_counts_only_once_the_message_is_taken_without_one() {
    let mut watch = watch();
    watch.streaming_refused();
    assert_eq!(broken(&mut watch), []);
    watch.sent(Timestamp(0));
    watch.event(Send, &event(&status("completed")));
    assert_eq!(broken(&mut watch), [Claim::Streaming]);
    assert!(watch.passes(TaskState::Completed, Timestamp(0)).all(|(claim, _)| claim != Claim::Streaming));
}

#[test]
fn a_refused_media_type_counts_only_if_the_card_promised_it() {
    let refusal = Failure::Refused(Error::new(ErrorKind::ContentTypeNotSupported, "no"));
    let mut picky = request();
    picky.configuration.accepted_output_modes = vec!["image/png".into()];
    let data = Message::new(Role::User, vec![Part::text("a"), Part::data(&1)]).into();
    for (request, faults) in [(request(), vec![Claim::InputModes]), (picky, vec![]), (data, vec![])] {
        let mut watch = Watch::new(&profile_of(&card(&["a"])), LIVE, &request, false);
        watch.failure(Send, &refusal);
        assert_eq!(broken(&mut watch), faults);
        assert_eq!(watch.skill(TaskState::Failed, Some(Reason::AgentError), Timestamp(0)), None);
    }
}

#[test]
fn undeclared_output_counts_unless_the_input_was_undeclared_too() {
    let data = Message::new(Role::User, vec![Part::text("a"), Part::data(&1)]).into();
    for (request, faults) in [(request(), vec![Claim::OutputModes]), (data, vec![])] {
        let mut watch = Watch::new(&profile_of(&card(&["a"])), LIVE, &request, false);
        watch.event(Send, &event(&json!({"message": {"parts": [{"data": 1}]}})));
        assert_eq!(broken(&mut watch), faults);
    }
}

#[test]
fn neither_a_pause_between_polls_nor_a_wait_for_the_caller_makes_a_task_late() {
    for (call_kind, state, millis, late) in [
        (Poll, "working", 900, false),
        (Poll, "working", 1100, true),
        (SendStream, "working", 900, true),
        (SendStream, "auth-required", 900, false),
    ] {
        let mut watch = watch();
        for (state, millis) in [(state, millis), ("completed", 1500)] {
            watch.event(call_kind, &event(&status(state)));
            watch.heard_at(Timestamp(millis));
        }
        assert_eq!(watch.too_slow(Timestamp(1500)).is_some(), late, "{call_kind:?}, {state} at {millis}");
    }
}

#[test]
fn a_readback_minds_the_text_and_not_how_it_was_cut() {
    let stored = |text: &str| {
        let task = json!({"id": "t", "status": {"state": "completed"}, "artifacts": [{"artifactId": "x", "parts": [{"text": text}]}]});
        serde_json::from_str(&task.to_string()).unwrap()
    };
    let check = |first: Value, end: CallKind, text: &str| {
        let events = [(SendStream, first), (SendStream, chunk("ghijklmnopq", true)), (end, status("completed"))];
        after(&events).readback().unwrap().check(&stored(text)).is_ok()
    };
    assert!(check(chunk("abc", false), SendStream, "abcghijklmnopq"));
    assert!(check(chunk(" abc ", false), SendStream, "abc\nghijklmnopq"));
    assert!(!check(chunk("abc", false), SendStream, "abc"));
    assert!(check(chunk("abc", true), SendStream, "never stored"));
    assert!(check(chunk("abc", false), Poll, "the stream was cut"));
}

#[test]
fn a_task_counts_against_the_skill_that_it_names_or_the_only_one() {
    for (skills, named, counted) in [
        (&["a"][..], None, Some("a")),
        (&["a"], Some("other"), Some("a")),
        (&["a", "b"], Some("b"), Some("b")),
        (&["a", "b"], None, None),
    ] {
        let mut request = request();
        request.message.metadata = named.map(|id| Json::of(&json!({"skillId": id})));
        let watch = Watch::new(&profile_of(&card(skills)), LIVE, &request, false);
        let claim = watch.skill(TaskState::Completed, None, Timestamp(0)).map(|(claim, _)| claim);
        assert_eq!((claim, watch.contract().is_some()), (counted.map(skill), counted == Some("a")));
    }
}

#[test]
fn outages_are_inconclusive_and_slow_answers_fail() {
    for (state, reason, millis, outcome) in [
        (TaskState::Completed, None, 1000, Some(Outcome::Pass)),
        (TaskState::Completed, None, 1001, Some(Outcome::Fail)),
        (TaskState::Failed, Some(Reason::ContractViolated), 0, Some(Outcome::Fail)),
        (TaskState::Failed, Some(Reason::Unreachable), 0, Some(Outcome::Inconclusive)),
        (TaskState::Failed, Some(Reason::Deadline), 9000, Some(Outcome::Inconclusive)),
        (TaskState::Rejected, None, 0, None),
        (TaskState::Canceled, Some(Reason::NotNeeded), 0, None),
    ] {
        assert_eq!(watch().skill(state, reason, Timestamp(millis)).map(|(_, it)| it.outcome), outcome, "{reason:?}");
    }
}

#[test]
fn a_change_resets_only_the_claim_that_changed() {
    let mut card = card(&["a", "b"]);
    let mut trust_record = trust_record_of(&profile_of(&card));
    for claim in [skill("a"), skill("b"), Claim::Streaming] {
        trust_record.add(&profile_of(&card), &(claim, trial(Outcome::Pass)));
    }
    trust_record = Json::of(&trust_record).parse().unwrap();
    card.skills[1].description = "Something else.".into();
    trust_record.align(&Profile::default());
    trust_record.align(&profile_of(&card));
    let verdicts = [skill("a"), skill("b"), Claim::Streaming].map(|claim| trust_record.verdict(&claim));
    assert_eq!(verdicts, [Verdict::Verified, Verdict::Untested, Verdict::Verified]);
}

#[test]
fn a_backlog_adds_up_to_the_same_as_its_findings() {
    let profile = profile_of(&card(&["a"]));
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut direct, mut merged) = (trust_record_of(&profile), trust_record_of(&profile));
    for _ in 0..50 {
        let mut backlog = Backlog::default();
        for _ in 0..100 {
            let outcome = if rng.u8(..8) == 0 { Outcome::Fail } else { Outcome::Pass };
            let origin = if rng.u8(..50) == 0 { Origin::Trial("probe 1".into()) } else { LIVE };
            let finding = (if rng.bool() { skill("a") } else { Claim::Lifecycle }, evidence(outcome, origin));
            direct.add(&profile, &finding);
            backlog.push(finding);
        }
        merged.merge(&profile, &backlog);
        assert_eq!(direct.reports(), merged.reports());
    }
    assert!(direct.reports().iter().any(|report| report.counts.alarms > 0));
}

#[test]
fn verified_beats_reliable_and_reliable_beats_fast() {
    let profile = profile_of(&card(&["a"]));
    let rank_key = |verified: bool, failures: usize, millis: u64| {
        let mut trust_record = trust_record_of(&profile);
        let pass = if verified { trial(Outcome::Pass) } else { evidence(Outcome::Pass, LIVE) };
        trust_record.add(&profile, &(skill("a"), Evidence { millis: Some(millis), ..pass }));
        (0..failures)
            .for_each(|_| _ = trust_record.add(&profile, &(skill("a"), evidence(Outcome::Inconclusive, LIVE))));
        trust_record.rank_key(&skill("a"), Timestamp(0)).unwrap()
    };
    assert!([rank_key(true, 1, 10), rank_key(true, 0, 900), rank_key(true, 8, 5), rank_key(false, 0, 1)].is_sorted());
}

#[test]
fn probes_are_due_at_first_on_schedule_on_a_change_and_after_a_miss() {
    let profile = profile_of(&card(&["a"]));
    let mut trust_record = trust_record_of(&profile);
    let due =
        |trust_record: &TrustRecord, seconds: i64| trust_record.due(&profile, DAY, Timestamp(seconds * 1000)).is_some();
    assert!(due(&trust_record, 0));
    assert_eq!(trust_record.due(&profile, None, Timestamp(0)), None);

    trust_record.begin(&profile, &Due::Everything, Timestamp(0));
    assert_eq!([899, 900].map(|at| due(&trust_record, at)), [false, true]);
    (0..3).for_each(|_| trust_record.end(&Due::Everything, false, Timestamp(0)));
    assert_eq!([7, 8].map(|at| due(&trust_record, at)), [false, true]);
    trust_record.end(&Due::Everything, true, Timestamp(0));
    assert_eq!([86_399, 86_400].map(|at| due(&trust_record, at)), [false, true]);
    assert_eq!(trust_record.due(&profile_of(&card(&["a", "b"])), DAY, Timestamp(0)), Some(Due::Everything));

    trust_record.quarantined = true;
    assert!(!due(&trust_record, 86_400));
}

#[test]
fn alarms_call_for_probes_but_not_in_quick_succession() {
    let profile = profile_of(&card(&["a"]));
    let mut trust_record = trust_record_of(&profile);
    let alarm = |trust_record: &mut TrustRecord| {
        (0..10).for_each(|_| _ = trust_record.add(&profile, &(skill("a"), evidence(Outcome::Fail, LIVE))))
    };
    let owed = Due::Skills(vec!["a".into()]);
    alarm(&mut trust_record);
    assert_eq!(trust_record.due(&profile, None, Timestamp(60_000)), Some(owed.clone()));
    trust_record.begin(&profile, &owed, Timestamp(60_000));
    assert_eq!(trust_record.due(&profile, None, Timestamp(90_000)), None);
    alarm(&mut trust_record);
    assert_eq!([69_999, 70_000].map(|at| trust_record.due(&profile, None, Timestamp(at))), [None, Some(owed)]);
}

#[test]
fn a_round_asks_until_it_can_decide() {
    let profile = profile_of(&card(&["a"]));
    let mut trust_record = trust_record_of(&profile);
    let mut run = |probes: usize, answers: &str| {
        let (mut round, mut asked) = (trust_record.round(&Due::Everything, &"a".into(), probes), String::new());
        let mut answers = answers.chars().cycle();
        while let Some(index) = round.next_probe() {
            let answer = trial(match answers.next() {
                Some('P') => Outcome::Pass,
                Some('F') => Outcome::Fail,
                _ => Outcome::Inconclusive,
            });
            round.answered(&answer);
            trust_record.add(&profile, &(skill("a"), answer));
            asked += &index.to_string();
        }
        (asked, trust_record.verdict(&skill("a")))
    };
    assert_eq!(run(2, "I"), ("01".into(), Verdict::Untested));
    assert_eq!(run(2, "FFPP"), ("0001".into(), Verdict::Verified));
    assert_eq!(run(3, "PFFFFFF"), ("0111111".into(), Verdict::Contradicted));
    assert_eq!(run(1, "I"), ("0".into(), Verdict::Contradicted));
    assert_eq!(run(1, "PF"), ("0".repeat(31), Verdict::Contradicted));
    assert_eq!(run(2, "FPPPPP"), ("001010".into(), Verdict::Verified));
}
