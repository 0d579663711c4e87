//! Messages that left, and got no answer.

use super::cases::*;
use super::*;
use crate::a2a::{ListTasks, Request, Text};

const LISTED: Habits = Habits { lists: true, ..POLLED };
const REPEATED: Habits = Habits { detects_repeats: true, ..POLLED };
const LOST_ANSWER: [Move; 2] = [Move::Arrive(Lane::Primary), Move::Crash];

impl World {
    fn attempts(&self) -> usize {
        self.log.iter().filter(|entry| entry.change == Change::Sending).count()
    }

    fn listing(&mut self, context_id: &str) -> ListTasks {
        assert_eq!(self.control_call.as_ref().map(|call| call.kind), Some(CallKind::List));
        match self.relay.request(self.draft.record(), CallKind::List, &context_id.into()) {
            Request::ListTasks(request) => request,
            other => panic!("{other:?}"),
        }
    }

    fn answer_listing(&mut self, tasks: Vec<Task>, next_page_token: &str) {
        self.control_call = None;
        self.list(tasks, next_page_token);
        self.settle();
    }

    fn task(&self) -> Task {
        let Ok(Event::Task(task)) = self.snapshot() else { unreachable!() };
        task
    }

    fn last_refusal(&self) -> Option<&str> {
        Some(&self.draft.record().turns().last()?.refusal()?.message)
    }
}

fn strangers(times: &[Timestamp]) -> Vec<Task> {
    let status = |time: &Timestamp| TaskStatus { timestamp: time.to_string().into(), ..TaskStatus::default() };
    times.iter().map(|time| Task { id: "other".into(), status: status(time), ..Task::default() }).collect()
}

#[test]
fn a_listed_task_is_adopted_after_an_outage_or_when_it_is_stored_late() {
    let mut world = after(LISTED, &LOST_ANSWER);
    world.run_for(20, Some(&Failure::NoRoute("404".into())));
    let status = world.status.take();
    world.run_for(10, None);
    world.status = status;
    world.finish(true);
    assert_eq!((world.outcome(), world.attempts()), ((TaskState::Completed, None), 1));
}

#[test]
fn a_search_ends_when_the_task_is_not_listed_or_the_agent_stays_away() {
    for (failure, seconds) in [(None, 15), (Some(Failure::not_sent("refused")), 30)] {
        let mut world = after(LISTED, &[Move::Crash]);
        let start = world.now;
        world.run_for(60, failure.as_ref());
        assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::OutcomeUnknown)));
        assert_eq!((world.now.since(start).as_secs(), world.attempts()), (seconds, 1));
    }
}

#[test]
fn a_search_narrows_by_context_then_by_time_and_asks_for_less_when_refused() {
    let mut world = after(LISTED, &LOST_ANSWER);
    let request = world.listing("talk");
    assert_eq!((request.context_id.as_str(), request.history_length), ("talk", Some(1000)));
    world.refuse(Lane::Control, ErrorKind::InvalidParams);
    assert_eq!(world.listing("talk").history_length, Some(10));
    world.answer_listing(Vec::new(), "");
    while let Ok(after) = world.listing("talk").status_timestamp_after.parse::<Timestamp>() {
        assert!(after < world.now);
        world.refuse(Lane::Control, ErrorKind::InvalidParams);
    }

    // The agent's clock is ten minutes behind.
    let behind = world.now - Duration::from_mins(10);
    world.answer_listing(strangers(&[behind, behind - Duration::from_secs(1)]), "second");
    assert_eq!(world.listing("talk").page_token, "second");
    world.answer_listing(vec![world.task()], "");
    assert_eq!(world.draft.record().remote().task_id, REMOTE);
}

#[test]
fn paging_stops_at_old_tasks_and_has_a_bound() {
    let pages = |times: fn(Timestamp) -> Vec<Timestamp>| {
        let (mut world, mut pages) = (after(LISTED, &[Move::Crash]), 0);
        while !world.draft.state().is_terminal() {
            if world.control_call.is_some() {
                pages += 1;
                world.listing("");
                world.answer_listing(strangers(&times(world.now)), &pages.to_string());
            } else {
                world.play(&Move::Wait(500));
            }
        }
        pages
    };
    assert_eq!(pages(|now| vec![now, now - Duration::from_mins(1)]), 18);
    assert_eq!(pages(|_| Vec::new()), 300);
}

#[test]
fn another_task_that_holds_the_messages_id_is_not_adopted() {
    let is_adopted = |change: fn(&mut Task, Timestamp)| {
        let mut world = after(LISTED, &[&[Move::Wait(1_000)], &LOST_ANSWER[..]].concat());
        let mut task = world.task();
        task.history[0].parts.clone_from(&world.draft.record().turns()[0].turn().request.message.parts);
        change(&mut task, world.now);
        world.answer_listing(vec![task], "");
        is_named(world.draft.record())
    };
    assert!(is_adopted(|_, _| {}));
    assert!(is_adopted(|task, _| task.history[0].parts = vec![Part::text("...")]));
    assert!(!is_adopted(|task, _| task.history[0].parts = vec![Part::text("something else")]));
    assert!(!is_adopted(|task, _| task.history[0].task_id = "earlier".into()));
    assert!(!is_adopted(|task, _| task.history.push(Message::new(Role::User, vec![Part::text("later")]))));
    assert!(!is_adopted(|task, now| task.status.timestamp = (now - Duration::from_hours(1)).to_string().into()));
}

#[test]
fn a_cancel_or_an_end_during_the_search_reaches_the_task() {
    for command in [Command::Cancel(None), Command::End { reason: Reason::Deadline, text: "late".into() }] {
        let mut world = after(LISTED, &LOST_ANSWER);
        world.draft.apply_command(command, world.now);
        world.play_all(&[Move::Wait(1), Move::Crash]);
        world.finish(false);
        assert_eq!(world.agent_state(), Some(TaskState::Canceled));
    }
}

#[test]
fn a_task_in_doubt_that_ended_during_downtime_keeps_its_end() {
    for (habits, seconds) in [(LISTED, 7200), (Habits { lists: true, ..REPEATED }, 7200), (REPEATED, 600)] {
        let mut world = after(habits, &[Move::Arrive(Lane::Primary), Move::Status(TaskState::Completed)]);
        world.restart_after(seconds);
        world.finish(false);
        assert_eq!(world.outcome(), (TaskState::Completed, None));
        assert_eq!(world.attempts(), if habits.lists { 1 } else { 2 });
    }
}

#[test]
fn a_repeat_that_waits_until_the_window_closes_is_not_sent() {
    let mut world = after(Habits { lists: true, ..REPEATED }, &LOST_ANSWER);
    world.restart_after(3500);
    world.finish(true);
    assert_eq!((world.outcome(), world.attempts()), ((TaskState::Completed, None), 1));
}

#[test]
fn a_message_in_doubt_is_repeated_through_an_outage_until_the_window_closes() {
    for failure in [Failure::not_sent("refused"), Failure::Interrupted("502".into()), Failure::NoRoute("404".into())] {
        for (seconds, reason) in [(3000, None), (3550, Some(Reason::OutcomeUnknown))] {
            let mut world = after(REPEATED, &LOST_ANSWER);
            world.run_for(seconds, Some(&failure));
            world.finish(true);
            assert_eq!((world.outcome().1, world.received.len()), (reason, 1), "{failure:?}");
        }
    }
}

#[test]
fn without_a_window_or_a_doubt_attempts_end_at_the_start_timeout() {
    let mut idempotent = World::new(POLLED);
    idempotent.relay.policy.idempotent = true;
    idempotent.play_all(&[Move::Arrive(Lane::Primary), Move::Break(Lane::Primary)]);
    for (mut world, reason) in [(idempotent, Reason::OutcomeUnknown), (World::new(REPEATED), Reason::Unreachable)] {
        world.run_for(31, Some(&Failure::not_sent("refused")));
        assert_eq!(world.outcome().1, Some(reason));
    }
}

#[test]
fn a_message_that_may_come_out_differently_is_not_repeated() {
    let attempts = |opens_context, is_named, references: &[Text]| {
        let mut world = World::new(REPEATED);
        let (mut header, mut turn) = (world.draft.record().header().clone(), turn());
        header.opens_context = opens_context;
        turn.request.message.reference_task_ids = references.to_vec();
        let mut draft = Draft::create(header, turn, world.now);
        if is_named {
            draft.write(crate::tasks::Change::ContextNamed("talk".into()), world.now);
        }
        world.log = draft.committed().collect();
        world.play(&Move::Crash);
        world.play_all(&[Move::Arrive(Lane::Primary), Move::Crash]);
        world.finish(true);
        world.attempts()
    };
    assert_eq!(attempts(true, false, &[]), 2);
    assert_eq!(attempts(false, true, &[]), 2);
    assert_eq!(attempts(false, false, &[]), 1);
    assert_eq!(attempts(true, false, &["other".into()]), 1);
}

#[test]
fn a_follow_up_in_doubt_is_repeated_within_the_window() {
    let mut world = after(REPEATED, &[&SENT[..], &[Move::Status(TaskState::InputRequired)], &POLL].concat());
    world.play_all(&[Move::FollowUp, Move::Crash]);
    world.finish(true);
    assert_eq!((world.outcome(), world.received.len()), ((TaskState::Completed, None), 2));
}

#[test]
fn a_follow_up_that_never_arrived_leaves_the_question_standing() {
    for (keeps_history, seconds, text) in [(true, 15, "did not reach"), (false, 35, "may not have")] {
        let mut world = asked();
        let question = world.draft.record().status_message().cloned();
        world.play(&Move::FollowUp);
        world.run_for(60, Some(&Failure::Interrupted("502".into())));
        world.received.retain(|_| keeps_history);
        world.run_for(seconds - 6, None);
        assert_eq!(world.draft.state(), TaskState::Working);
        world.run_for(11, None);
        assert!(world.last_refusal().unwrap().contains(text));
        assert_eq!(world.draft.record().status_message(), question.as_ref());

        world.play(&Move::FollowUp);
        world.finish(true);
        assert_eq!(world.outcome(), (TaskState::Completed, None));
    }
}

#[test]
fn an_agent_that_shows_a_follow_up_late_is_followed() {
    for (seconds, is_refused) in [(8, false), (20, true)] {
        let mut world = asked();
        world.play_all(&[Move::FollowUp, Move::Crash]);
        world.run_for(seconds, None);
        world.set_status(TaskState::Working);
        world.run_for(10, None);
        assert_eq!((world.draft.state(), world.last_refusal().is_some()), (TaskState::Working, is_refused));
        assert_eq!(world.attempts(), 2);
    }
}

#[test]
fn downtime_does_not_fail_a_task_whose_agent_still_waits_for_the_answer() {
    for last in [Move::Wait(0), Move::Break(Lane::Primary)] {
        let mut world = asked();
        world.play_all(&[Move::FollowUp, last]);
        world.restart_after(7200);
        world.run_for(1, None);
        assert_eq!(world.outcome(), (TaskState::InputRequired, None));
    }
}
