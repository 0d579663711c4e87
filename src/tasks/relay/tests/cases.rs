//! Orders of events that chance would seldom find.

use super::*;

pub const POLLED: Habits = Habits {
    mode: Mode::Poll,
    streams: false,
    cancels: true,
    snapshots: true,
    filtered: false,
    lists: false,
    detects_repeats: false,
    trusted: false,
};
pub const STREAMED: Habits = Habits { mode: Mode::Stream, streams: true, trusted: true, ..POLLED };
pub const BLOCKING: Habits = Habits { mode: Mode::Blocking, ..POLLED };

pub fn after(habits: Habits, moves: &[Move]) -> World {
    let mut world = World::new(habits);
    moves.iter().for_each(|step| world.play(step));
    world
}

pub const SENT: [Move; 2] = [Move::Arrive(Lane::Primary), Move::Deliver(Lane::Primary)];
pub const POLL: [Move; 3] = [Move::Wait(3000), Move::Arrive(Lane::Control), Move::Deliver(Lane::Control)];

pub fn asked() -> World {
    after(POLLED, &[&SENT[..], &[Move::Status(TaskState::InputRequired)], &POLL].concat())
}

impl World {
    /// Answers the call in flight in the agent's place.
    pub fn answer(&mut self, lane: Lane, answer: Result<Event, Failure>) {
        let call = self.lane(lane).as_mut().expect("a call is in flight");
        (call.arrived, call.sent) = (true, [answer].into());
        self.play(&Move::Deliver(lane));
    }

    pub fn refuse(&mut self, lane: Lane, kind: ErrorKind) {
        self.answer(lane, Err(Failure::Refused(Error::new(kind, "no"))));
    }

    /// Lets time pass at an agent that keeps no tasks, and so refuses every poll and cancel.
    fn refuse_control_calls(&mut self, kind: ErrorKind) {
        for _ in 0..20 {
            if self.control_call.is_some() {
                self.refuse(Lane::Control, kind);
            }
            self.play(&Move::Wait(1000));
        }
    }
}

/// A blocking send that has come back in `state`.
fn blocked_until(state: TaskState) -> World {
    after(BLOCKING, &[Move::Arrive(Lane::Primary), Move::Status(state), Move::Deliver(Lane::Primary)])
}

/// The same, after a bare reply to the answer to its question.
fn replied(text: &str) -> World {
    let mut world = blocked_until(TaskState::InputRequired);
    world.play(&Move::FollowUp);
    world.answer(Lane::Primary, Ok(Event::Message(Message::new(Role::Agent, vec![Part::text(text)]))));
    world
}

#[test]
fn an_unreachable_agent_is_tried_until_the_start_timeout() {
    let mut world = World::new(POLLED);
    let start = world.now;
    while !world.draft.state().is_terminal() {
        world.play(&Move::Break(Lane::Primary));
        world.play(&Move::Wait(500));
    }
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::Unreachable)));
    assert_eq!(world.now.since(start).as_secs(), 30);
    assert!(world.draft.record().summary().undelivered);
}

#[test]
fn a_crash_during_a_send_to_an_agent_without_a_list_leaves_its_outcome_unknown_at_once() {
    let mut world = after(POLLED, &[Move::Arrive(Lane::Primary), Move::Crash]);
    world.refuse(Lane::Control, ErrorKind::MethodNotFound);
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::OutcomeUnknown)));
    assert!(world.primary_call.is_none());
}

#[test]
fn the_deadline_stops_while_the_caller_is_asked() {
    let mut world = asked();
    world.play(&Move::Wait(7_000_000));
    assert_eq!(world.outcome(), (TaskState::InputRequired, None));
    world.play(&Move::FollowUp);
    let answered = world.now;
    world.finish(false);
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::Deadline)));
    assert_eq!(world.draft.record().summary().status_at.since(answered).as_secs(), 3597);
    assert_eq!(world.agent_state(), Some(TaskState::Canceled));
    assert_eq!(world.log.last().unwrap().change, Change::LateOutcome(Some(TaskState::Canceled)));
}

#[test]
fn a_question_nobody_answers_times_out() {
    let mut world = after(POLLED, &[&SENT[..], &[Move::Status(TaskState::InputRequired)]].concat());
    world.finish(false);
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::InputTimeout)));
    assert_eq!(world.agent_state(), Some(TaskState::Canceled));
}

#[test]
fn a_question_just_answered_counts_again_only_after_the_grace_period() {
    let mut world = asked();
    let question = world.status.clone();
    [&[Move::FollowUp], &SENT[..]].concat().iter().for_each(|step| world.play(step));
    world.status = question;
    let states = [0; 4].map(|_| {
        POLL.iter().for_each(|step| world.play(step));
        world.draft.state()
    });
    assert_eq!(states, [TaskState::Working, TaskState::Working, TaskState::Working, TaskState::InputRequired]);
}

#[test]
fn a_question_without_words_is_new_if_its_time_is() {
    let at =
        |time: &str| Some(TaskStatus { timestamp: time.into(), ..TaskStatus::new(TaskState::InputRequired, None) });
    let mut world = after(POLLED, &SENT);
    world.status = at("noon");
    [&POLL[..], &[Move::FollowUp], &SENT].concat().iter().for_each(|step| world.play(step));
    let states = ["noon", "later"].map(|time| {
        world.status = at(time);
        POLL.iter().for_each(|step| world.play(step));
        world.draft.state()
    });
    assert_eq!(states, [TaskState::Working, TaskState::InputRequired]);
}

#[test]
fn a_poll_that_the_stream_overtook_takes_no_state_back() {
    let ask = [Move::Status(TaskState::InputRequired), Move::Deliver(Lane::Primary), Move::Deliver(Lane::Primary)];
    let mut world = after(STREAMED, &[&SENT[..], &[Move::Wait(21_000), Move::Arrive(Lane::Control)], &ask].concat());
    assert!(world.primary_call.is_none() && world.control_call.is_some());
    world.play(&Move::Deliver(Lane::Control));
    assert_eq!(world.draft.state(), TaskState::InputRequired);
}

#[test]
fn a_snapshot_that_is_too_large_does_not_end_a_task_that_streams() {
    let mut world = after(STREAMED, &[&SENT[..], &[Move::Wait(21_000)]].concat());
    world.answer(Lane::Control, Err(Failure::TooLarge("past the limit".into())));
    world.finish(true);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn a_refused_turn_does_not_reopen_a_question_that_another_answered() {
    let mut world = asked();
    [&[Move::FollowUp, Move::FollowUp], &SENT[..]].concat().iter().for_each(|step| world.play(step));
    world.refuse(Lane::Primary, ErrorKind::InvalidParams);
    assert_eq!(world.draft.state(), TaskState::Working);
}

#[test]
fn output_that_a_second_follow_up_cuts_off_is_read_back() {
    let chunk = Move::Chunk { artifact: 0, append: false, last: false };
    let ask = [Move::Status(TaskState::InputRequired), Move::Deliver(Lane::Primary)];
    let answer = [Move::FollowUp, Move::Arrive(Lane::Primary), chunk.clone(), Move::FollowUp, chunk];
    let moves = [&SENT[..], &ask, &answer, &[Move::Deliver(Lane::Primary)]].concat();
    let mut world = after(Habits { snapshots: false, ..STREAMED }, &moves);
    world.finish(true);
    assert!(world.draft.record().artifacts().eq(world.artifacts.values()));
}

#[test]
fn a_cancel_that_comes_before_the_agent_has_stored_its_task_is_tried_again() {
    let mut world = after(POLLED, &[&[Move::Cancel], &SENT[..]].concat());
    world.refuse(Lane::Control, ErrorKind::TaskNotFound);
    world.finish(false);
    assert_eq!(world.outcome(), (TaskState::Canceled, None));
}

#[test]
fn an_agent_that_took_a_cancel_and_worked_on_is_told_again_at_the_deadline() {
    let mut world = after(POLLED, &[&SENT[..], &[Move::Cancel]].concat());
    world.answer(Lane::Control, world.snapshot());
    world.finish(false);
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::Deadline)));
    assert_eq!(world.agent_state(), Some(TaskState::Canceled));
}

#[test]
fn refusals_cannot_grow_a_task_past_its_limit() {
    let mut world = asked();
    for _ in 0..5_000 {
        if !world.draft.state().is_terminal() {
            world.play(&Move::Cancel);
            world.refuse(Lane::Control, ErrorKind::TaskNotCancelable);
        }
    }
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::TooLarge)));
}

#[test]
fn attempts_at_a_follow_up_thin_out_while_the_agent_is_down() {
    let mut world = asked();
    world.play(&Move::FollowUp);
    while !world.draft.state().is_terminal() {
        [Move::Break(Lane::Primary), Move::Break(Lane::Control), Move::Wait(1000)]
            .iter()
            .for_each(|step| world.play(step));
    }
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::Deadline)));
    let attempts = world.log.iter().filter(|entry| entry.change == Change::Sending).count();
    assert!((60..120).contains(&attempts), "{attempts} attempts in an hour");
}

#[test]
fn a_bare_reply_to_a_follow_up_completes_a_task_that_the_agent_does_not_keep() {
    for kind in [ErrorKind::TaskNotFound, ErrorKind::UnsupportedOperation] {
        let mut world = replied("Ordered");
        world.refuse_control_calls(kind);
        assert_eq!(world.outcome(), (TaskState::Completed, None), "{kind:?}");
        let record = world.draft.record();
        assert_eq!(record.status_message().unwrap().text(), "Ordered");
        assert_eq!(record.turns()[1].reply().unwrap().text(), "Ordered");
    }
}

#[test]
fn a_bare_reply_does_not_complete_a_task_that_the_agent_showed_and_then_lost() {
    let mut world = replied("On it");
    world.status = Some(TaskStatus::new(TaskState::Working, None));
    POLL.iter().for_each(|step| world.play(step));
    world.refuse_control_calls(ErrorKind::TaskNotFound);
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::TaskLost)));
}

#[test]
fn a_task_that_the_agent_does_not_keep_can_wait_for_authorisation() {
    let mut world = blocked_until(TaskState::AuthRequired);
    world.refuse_control_calls(ErrorKind::TaskNotFound);
    assert_eq!(world.outcome(), (TaskState::AuthRequired, None));
    world.play(&Move::FollowUp);
    world.finish(true);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn a_task_that_the_agent_does_not_keep_outlasts_a_follow_up_that_has_to_wait() {
    let mut world = blocked_until(TaskState::InputRequired);
    world.play(&Move::FollowUp);
    let busy = Failure::NotSent { cause: "429".into(), retry_after: Some(Duration::from_secs(30)) };
    world.answer(Lane::Primary, Err(busy));
    world.refuse_control_calls(ErrorKind::TaskNotFound);
    world.finish(true);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn a_waiting_task_that_the_agent_does_not_keep_can_be_canceled() {
    let mut world = blocked_until(TaskState::InputRequired);
    world.play(&Move::Cancel);
    world.refuse_control_calls(ErrorKind::TaskNotFound);
    assert_eq!(world.outcome(), (TaskState::Canceled, None));
}

#[test]
fn a_task_that_the_agent_does_not_keep_can_be_canceled_while_its_follow_up_waits() {
    let mut world = blocked_until(TaskState::InputRequired);
    world.play(&Move::FollowUp);
    world.answer(
        Lane::Primary,
        Err(Failure::NotSent { cause: "429".into(), retry_after: Some(Duration::from_secs(30)) }),
    );
    world.play(&Move::Cancel);
    world.refuse_control_calls(ErrorKind::TaskNotFound);
    assert_eq!(world.outcome(), (TaskState::Canceled, None));
}

#[test]
fn a_bare_reply_completes_its_task_after_a_crash_too() {
    let mut world = replied("Ordered");
    world.play(&Move::Crash);
    world.refuse_control_calls(ErrorKind::TaskNotFound);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn one_missed_poll_does_not_let_a_bare_reply_complete_a_task() {
    let mut world = replied("On it");
    world.play(&Move::Wait(1000));
    world.refuse(Lane::Control, ErrorKind::TaskNotFound);
    assert_eq!(world.outcome(), (TaskState::Working, None));
}

#[test]
fn a_bare_reply_that_breaks_the_contract_is_not_stored_even_after_good_output() {
    let (chunk, ask) = (Move::Chunk { artifact: 0, append: false, last: true }, Move::Status(TaskState::InputRequired));
    let moves = [Move::Arrive(Lane::Primary), chunk, ask, Move::Deliver(Lane::Primary), Move::FollowUp];
    let mut world = after(Habits { filtered: true, ..BLOCKING }, &moves);
    let reply = Message::new(Role::Agent, vec![Part::text("forbidden")]);
    world.answer(Lane::Primary, Ok(Event::Message(reply.clone())));
    world.refuse_control_calls(ErrorKind::TaskNotFound);
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::ContractViolated)));
    assert!(world.log.iter().all(|entry| entry.change.message() != Some(&reply)));
}

/// A task at work whose stream has just ended in an error. Its agent takes no subscription.
fn after_stream_error() -> World {
    let mut world = after(STREAMED, &SENT);
    world.habits.streams = false;
    world.refuse(Lane::Primary, ErrorKind::Internal);
    world
}

#[test]
fn an_error_in_a_stream_fails_a_task_only_if_that_stands_still() {
    let mut still = after_stream_error();
    let start = still.now;
    still.finish(false);
    assert_eq!(still.outcome(), (TaskState::Failed, Some(Reason::AgentError)));
    assert_eq!(still.draft.record().summary().status_at.since(start).as_secs(), 3);

    let mut moving = after_stream_error();
    for step in 0..10 {
        let note = Message::new(Role::Agent, vec![Part::text(format!("{step} of 10"))]);
        moving.status = Some(TaskStatus::new(TaskState::Working, Some(note)));
        let round =
            [Lane::Control, Lane::Primary].into_iter().flat_map(|lane| [Move::Arrive(lane), Move::Deliver(lane)]);
        round.chain([Move::Wait(1000)]).for_each(|step| moving.play(&step));
    }
    moving.finish(true);
    assert_eq!(moving.outcome(), (TaskState::Completed, None));
}

#[test]
fn a_late_error_gives_away_no_id() {
    let moves = [&SENT[..], &[Move::Status(TaskState::Failed)]].concat();
    let mut world = after(STREAMED, &moves);
    world
        .primary_call
        .as_mut()
        .unwrap()
        .sent
        .push_back(Err(Failure::Refused(Error::invalid(format!("{REMOTE} broke")))));
    world.finish(false);
    let expected = format!("{} broke", world.draft.record().summary().id);
    assert_eq!(world.draft.record().status_message().unwrap().text(), expected);
}
