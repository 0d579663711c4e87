//! Follow-ups to a task that is at work in a stream.

use super::cases::*;
use super::*;

const UNKNOWN: Habits = Habits { trusted: false, ..STREAMED };
const CHUNK: [Move; 2] = [Move::Chunk { artifact: 0, append: true, last: false }, Move::Deliver(Lane::Primary)];
const TAKEN: [Move; 2] = [Move::Arrive(Lane::Side), Move::Deliver(Lane::Side)];
const NO_GET_TASK: Failure = Failure::Unsupported(String::new());

fn followed_up(habits: Habits) -> World {
    after(habits, &[&SENT[..], &CHUNK, &[Move::FollowUp]].concat())
}

impl World {
    fn has_first_stream(&self) -> bool {
        self.primary_call.as_ref().is_some_and(|call| call.kind == CallKind::SendStream && call.listening)
    }

    fn follow_up_delivery(&self) -> Delivery {
        self.draft.record().turns()[1].delivery
    }

    fn chunks(&self) -> usize {
        self.log.iter().filter(|entry| matches!(entry.change, Change::Artifact(_))).count()
    }
}

#[test]
fn the_first_stream_brings_the_whole_task_however_a_follow_up_is_answered() {
    let answers: [(fn(&mut World), _); 3] = [
        (|world| world.refuse(Lane::Side, ErrorKind::InvalidParams), Delivery::Refused),
        (|world| world.play(&Move::Deliver(Lane::Side)), Delivery::Delivered),
        (
            |world| world.answer(Lane::Side, Ok(Event::Message(Message::new(Role::Agent, vec![Part::text("ok")])))),
            Delivery::Delivered,
        ),
    ];
    for (answer, delivery) in answers {
        let mut world = followed_up(UNKNOWN);
        // The answer's snapshot holds a chunk that the stream has yet to bring.
        world.play_all(&[CHUNK[0].clone(), Move::Arrive(Lane::Side)]);
        answer(&mut world);
        world.play(&Move::Deliver(Lane::Primary));
        world.run_for(60, Some(&NO_GET_TASK));
        assert!(world.has_first_stream());
        world.play_all(&CHUNK);
        world.play_all(&[Move::Status(TaskState::Completed), Move::Deliver(Lane::Primary)]);
        world.run_for(5, Some(&NO_GET_TASK));
        assert_eq!((world.outcome(), world.follow_up_delivery()), ((TaskState::Completed, None), delivery));
        assert_eq!((world.chunks(), world.draft.record().artifacts().next()), (3, world.artifacts.values().next()));
    }
}

#[test]
fn a_stream_that_the_task_is_known_to_outlive_is_replaced() {
    let mut world = after(STREAMED, &SENT);
    world.relay.habits.learn(Observation::OutlivedStream);
    world.play(&Move::FollowUp);
    assert!(world.side_send.is_none() && world.primary_call.is_some_and(|call| !call.arrived));
}

#[test]
fn output_that_the_first_stream_leaves_out_is_polled_for() {
    let mut world = followed_up(STREAMED);
    world.play_all(&TAKEN);
    world.status = Some(TaskStatus::new(TaskState::Completed, None));
    world.run_for(2, None);
    assert_eq!(world.outcome(), (TaskState::Completed, None));
}

#[test]
fn an_end_in_the_stream_waits_for_the_answer_to_a_follow_up() {
    let mut world = followed_up(STREAMED);
    world.play_all(&[Move::Arrive(Lane::Side), Move::Status(TaskState::Completed), Move::Deliver(Lane::Primary)]);
    world.play_all(&POLL);
    assert!(!world.draft.state().is_terminal());
    world.play(&Move::Deliver(Lane::Side));
    assert_eq!((world.draft.state(), world.follow_up_delivery()), (TaskState::Completed, Delivery::Delivered));
}

#[test]
fn a_question_that_a_follow_up_has_overtaken_is_not_asked() {
    let mut world = followed_up(STREAMED);
    world.play_all(&[Move::Status(TaskState::InputRequired), Move::Arrive(Lane::Side)]);
    world.side_send.as_mut().unwrap().sent = [world.snapshot()].into();
    world.play_all(&[Move::Deliver(Lane::Side), Move::Deliver(Lane::Primary)]);
    world.run_for(5, None);
    assert!(!world.draft.state().is_settled());
    world.finish(true);
    assert_eq!(world.relay.habits.outlives_stream(), None);
}

#[test]
fn a_stop_waits_for_a_follow_up_after_its_stream_has_broken() {
    let mut world = followed_up(STREAMED);
    world.play(&Move::Break(Lane::Primary));
    assert!(world.relay.needed_until(world.draft.record()).is_some());
    world.play_all(&TAKEN);
    assert!(world.relay.needed_until(world.draft.record()).is_none());
}

#[test]
fn a_follow_up_in_doubt_is_settled_beside_a_busy_stream() {
    for (arrives, failure, delivery) in [
        (true, None, Delivery::Delivered),
        (false, None, Delivery::Refused),
        (true, Some(NO_GET_TASK), Delivery::Refused),
    ] {
        let mut world = followed_up(UNKNOWN);
        if arrives {
            world.play(&Move::Arrive(Lane::Side));
        }
        world.answer(Lane::Side, Err(Failure::Interrupted("reset".into())));
        for _ in 0..15 {
            world.play_all(&CHUNK);
            world.run_for(1, failure.as_ref());
        }
        assert_eq!((world.follow_up_delivery(), world.has_first_stream(), world.chunks()), (delivery, true, 16));
    }
}
