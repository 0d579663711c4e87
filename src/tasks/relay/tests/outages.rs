//! Time in which the agent, or the gateway, is away.

use super::cases::*;
use super::*;

const HOURS: Move = Move::Wait(3 * 3_600_000);

impl World {
    pub fn play_all(&mut self, moves: &[Move]) {
        moves.iter().for_each(|step| self.play(step));
    }

    /// Lets up to `seconds` pass on time. Every call but an open stream fails with `failure`, or is answered.
    pub fn run_for(&mut self, seconds: u64, failure: Option<&Failure>) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end && !self.relay.is_done(self.draft.record()) {
            let is_busy = |call: &Call| !call.listening || !call.sent.is_empty();
            match (LANES.into_iter().find(|lane| self.lane(*lane).as_ref().is_some_and(is_busy)), failure) {
                (Some(lane), Some(failure)) => self.answer(lane, Err(failure.clone())),
                (Some(lane), None) => self.play_all(&[Move::Arrive(lane), Move::Deliver(lane)]),
                (None, _) => {
                    self.now = self.relay.wake_at(self.draft.record(), self.now).min(end);
                    self.settle();
                }
            }
        }
    }

    /// The gateway is down for so long, and then takes the task up again.
    pub fn restart_after(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.play(&Move::Crash);
    }
}

fn outages() -> [Failure; 6] {
    [
        Failure::not_sent("refused"),
        Failure::Interrupted("502".into()),
        Failure::NoRoute("404".into()),
        Failure::Denied("403".into()),
        Failure::Invalid("an HTML page".into()),
        Failure::Refused(Error::task_not_found()),
    ]
}

const NEW_STREAMED: Habits = Habits { trusted: false, ..STREAMED };

#[test]
fn a_task_that_ended_during_downtime_keeps_its_end() {
    for habits in [POLLED, STREAMED] {
        let mut restarted = after(habits, &[&SENT[..], &[Move::Status(TaskState::Completed)]].concat());
        restarted.restart_after(7200);
        restarted.run_for(10, Some(&Failure::not_sent("refused")));
        restarted.run_for(5, None);
        assert_eq!(restarted.outcome(), (TaskState::Completed, None));
    }
}

#[test]
fn an_old_event_after_a_pause_does_not_stand_in_for_a_read() {
    let chunk = Move::Chunk { artifact: 0, append: false, last: true };
    let mut world = after(STREAMED, &[&SENT[..], &[chunk, Move::Status(TaskState::Completed)]].concat());
    world.now = world.now + Duration::from_hours(2);
    world.play(&Move::Deliver(Lane::Primary));
    world.run_for(1, None);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn an_answer_that_came_during_a_pause_is_read_before_the_deadline_applies() {
    let mut world = after(BLOCKING, &[Move::Arrive(Lane::Primary), Move::Status(TaskState::Completed), HOURS]);
    world.play(&Move::Deliver(Lane::Primary));
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn a_question_that_is_read_after_the_deadline_can_be_answered() {
    let mut world = after(POLLED, &[&SENT[..], &[Move::Status(TaskState::InputRequired), HOURS]].concat());
    world.run_for(1, None);
    assert_eq!(world.outcome(), (TaskState::InputRequired, None));
    world.play(&Move::FollowUp);
    world.run_for(60, None);
    world.finish(true);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn a_waiting_task_that_has_moved_on_does_not_time_out() {
    for state in [TaskState::Working, TaskState::InputRequired, TaskState::Completed] {
        let mut world = asked();
        world.status = Some(TaskStatus::new(state, Some(Message::new(Role::Agent, vec![Part::text("and now?")]))));
        world.restart_after(10_000);
        world.run_for(1, None);
        assert_eq!(world.draft.state(), state);
    }
}

#[test]
fn an_agent_that_cannot_be_asked_delays_a_deadline_by_15_seconds() {
    let mut world = after(POLLED, &SENT);
    world.restart_after(7200);
    let restarted = world.now;
    world.run_for(20, Some(&Failure::not_sent("refused")));
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::Deadline)));
    assert_eq!(world.draft.record().summary().status_at.since(restarted).as_secs(), 15);
}

#[test]
fn a_refresh_reads_a_task_whose_stream_is_open() {
    let mut world = after(STREAMED, &SENT);
    let is_current = |world: &World| world.relay.is_current(world.draft.record());
    for (failure, seconds) in [(None, 0), (Some(Failure::Interrupted("502".into())), 14)] {
        world.relay.refresh(world.now);
        world.settle();
        world.run_for(seconds, failure.as_ref());
        assert!(!is_current(&world));
        world.run_for(1, failure.as_ref());
        assert!(is_current(&world));
    }
    assert_eq!(world.outcome().1, None);

    let mut unnamed = World::new(POLLED);
    unnamed.relay.refresh(unnamed.now);
    assert!(is_current(&unnamed));
}

#[test]
fn a_pause_does_not_use_up_the_start_timeout() {
    let mut world = after(POLLED, &[Move::Break(Lane::Primary), Move::Wait(60_000), Move::Break(Lane::Primary)]);
    world.finish(true);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn a_short_outage_of_any_kind_fails_no_task_and_drops_no_cancel() {
    for (failure, habits) in outages().iter().flat_map(|it| [POLLED, STREAMED, NEW_STREAMED].map(|habits| (it, habits)))
    {
        let mut at_work = after(habits, &[&SENT[..], &[Move::Break(Lane::Primary)]].concat());
        at_work.run_for(8, Some(failure));
        at_work.finish(true);
        assert_eq!(at_work.outcome(), (TaskState::Completed, None), "{failure:?}");

        for command in [Command::Cancel(None), Command::End { reason: Reason::Deadline, text: "late".into() }] {
            let mut world = after(habits, &SENT);
            world.draft.apply_command(command, world.now);
            world.settle();
            world.run_for(8, Some(failure));
            world.run_for(10, None);
            assert_eq!(world.agent_state(), Some(TaskState::Canceled), "{failure:?}");
        }
    }
}

#[test]
fn an_agent_that_has_lost_its_task_fails_it_within_15_seconds() {
    let mut world = after(POLLED, &SENT);
    world.run_for(15, Some(&Failure::Refused(Error::task_not_found())));
    assert_eq!(world.outcome(), (TaskState::Failed, Some(Reason::TaskLost)));
}

#[test]
fn a_message_outlasts_a_short_outage_at_an_agent_that_has_worked() {
    for failure in [Failure::NoRoute("404".into()), Failure::Denied("401".into())] {
        let mut unknown = World::new(STREAMED);
        unknown.run_for(1, Some(&failure));
        assert_eq!(unknown.outcome().1, matches!(failure, Failure::Denied(_)).then_some(Reason::Unreachable));

        for (seconds, reason) in [(8, None), (25, Some(Reason::Unreachable))] {
            let mut world = World::new(STREAMED);
            world.relay.habits.learn(Observation::MessageTaken);
            world.run_for(seconds, Some(&failure));
            assert_eq!(world.relay.mode(), Mode::Stream);
            world.finish(true);
            assert_eq!(world.outcome().1, reason);
        }
    }
}

#[test]
fn refused_connections_do_not_use_up_the_time_for_a_404() {
    let mut world = World::new(STREAMED);
    world.relay.habits.learn(Observation::MessageTaken);
    world.run_for(16, Some(&Failure::not_sent("refused")));
    world.run_for(10, Some(&Failure::NoRoute("404".into())));
    world.finish(true);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn a_poll_obeys_retry_after_for_a_minute_at_most() {
    let mut world = after(POLLED, &[&SENT[..], &[Move::Wait(1000), Move::Status(TaskState::Completed)]].concat());
    let asked_at = world.now;
    world.answer(
        Lane::Control,
        Err(Failure::NotSent { cause: "429".into(), retry_after: Some(Duration::from_mins(50)) }),
    );
    world.finish(false);
    assert_eq!((world.draft.state(), world.now.since(asked_at).as_secs()), (TaskState::Completed, 60));
}

#[test]
fn a_closing_read_that_meets_an_outage_teaches_nothing() {
    for failure in &outages()[..5] {
        let end = [Move::Status(TaskState::Completed), Move::Deliver(Lane::Primary), Move::Deliver(Lane::Primary)];
        let mut world = after(NEW_STREAMED, &[&SENT[..], &end].concat());
        world.run_for(6, Some(failure));
        assert_eq!((world.draft.state(), world.relay.habits.keeps_tasks()), (TaskState::Completed, None));
    }
}

#[test]
fn only_misses_that_last_change_what_is_known_of_an_agents_record() {
    let at = |seconds: i64| Timestamp(seconds * 1000);
    let keeps = |observations: &[Observation]| {
        let mut habits = crate::tasks::Habits::default();
        for observation in observations {
            habits.learn(*observation);
        }
        habits.keeps_tasks()
    };
    use Observation::{ReadUnanswered, TaskKept, TaskNotKept};
    assert_eq!(keeps(&[TaskNotKept(at(0))]), Some(false));
    assert_eq!(keeps(&[TaskKept, TaskNotKept(at(0)), TaskNotKept(at(9)), TaskKept, TaskNotKept(at(60))]), Some(true));
    assert_eq!(keeps(&[TaskKept, TaskNotKept(at(0)), TaskNotKept(at(20))]), Some(false));
    assert_eq!(keeps(&[ReadUnanswered(at(0)), ReadUnanswered(at(20))]), Some(false));
    assert_eq!(keeps(&[TaskKept, ReadUnanswered(at(0)), ReadUnanswered(at(20))]), Some(true));
}

#[test]
fn a_stop_waits_for_a_stream_until_tasks_are_known_to_outlive_theirs() {
    let is_needed = |world: &World| world.relay.needed_until(world.draft.record()).is_some_and(|at| at > world.now);
    let mut silent = after(STREAMED, &SENT);
    silent.run_for(600, None);
    assert!(is_needed(&silent));
    silent.relay.habits.learn(Observation::OutlivedStream);
    assert!(!is_needed(&silent));
    assert!(!is_needed(&after(POLLED, &SENT)));
    assert!(!is_needed(&after(
        STREAMED,
        &[&SENT[..], &[Move::Status(TaskState::InputRequired), SENT[1].clone()]].concat()
    )));
}

#[test]
fn only_work_after_a_stream_has_closed_shows_that_tasks_outlive_it() {
    let learnt = |seconds, state| {
        let mut world = after(STREAMED, &[&SENT[..], &[Move::Break(Lane::Primary)]].concat());
        world.run_for(seconds, None);
        world.play(&Move::Status(state));
        world.finish(false);
        world.relay.habits.outlives_stream()
    };
    assert_eq!(learnt(0, TaskState::Completed), None);
    assert_eq!(learnt(2, TaskState::Completed), Some(true));
    assert_eq!(learnt(0, TaskState::Canceled), Some(false));
}
