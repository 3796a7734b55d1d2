// SPDX-License-Identifier: GPL-2.0

//! The states of a QP, and the events that go with them.

use crate::{post, post_with_receive, psn, same, OURS, SEND, WRITE};
use roce::{Changes, Count, Event, Qp, ResponderResource, SendSlot, State, Status};
use simulator::{settings, Buffer, Engine, World, MS};

#[test]
fn a_qp_in_rtr_receives_and_says_so_once_but_does_not_send() {
    let mut world = World::rc();
    world.ends[1].bring_up(&settings(), State::Rtr);
    world.ends[1]
        .node
        .post(roce::Request::new(WRITE, 0), Buffer::default());
    let buffers = post(&mut world, WRITE, 5000);
    world.run_for(MS, |_| {});
    assert!(same(&world, buffers) && world.ends[1].node.sent.is_empty());
    assert_eq!(world.ends[1].node.events, [Event::Established]);
    world.ends[1].enter(State::Rts);
    world.kick(1);
    world.finish();
    assert_eq!(world.ends[1].node.sent, [Status::Success]);
}

#[test]
fn packets_that_are_not_for_this_qp_are_counted() {
    let pkey = |pkey| Changes {
        pkey: Some(pkey),
        ..settings()
    };
    for (sender, receiver, state, dropped) in [
        (0xffff, 0xffff, State::Init, Some(Count::WrongState)),
        (0xffff, 0x8001, State::Rts, Some(Count::BadPkey)),
        (0x7fff, 0x7fff, State::Rts, Some(Count::BadPkey)),
        (0x8000, 0x8000, State::Rts, Some(Count::BadPkey)),
        (0x7fff, 0xffff, State::Rts, None),
    ] {
        let mut world = World::new(0, [OURS; 2], &pkey(sender));
        world.ends[1].bring_up(&pkey(receiver), state);
        let buffers = post(&mut world, WRITE, 8);
        world.run_for(MS, |_| {});
        assert_eq!(same(&world, buffers), dropped.is_none());
        assert_eq!(
            world.ends[1].node.counters(),
            Vec::from_iter(dropped.map(|count| (count.name(), 1)))
        );
    }
    let mut world = World::new(0, [OURS, Engine::Ours(roce::QpType::Uc)], &settings());
    post(&mut world, WRITE, 8);
    world.run_for(MS, |_| {});
    assert_eq!(world.ends[1].node.counted(Count::WrongService), 1);
}

#[test]
fn draining_finishes_what_has_begun_and_begins_nothing() {
    let mut world = World::rc();
    world.forward.drop_first(1, psn(200));
    let [first, second] = [(); 2].map(|()| post(&mut world, WRITE, 300_000));
    world.step(u64::MAX);
    world.ends[0].enter(State::Sqd);
    assert!(world.ends[0].qp.snapshot().draining);
    world.run_for(100 * MS, |_| {});
    assert!(same(&world, first) && !same(&world, second) && !world.ends[0].qp.snapshot().draining);
    assert_eq!(world.ends[0].node.events, [Event::SqDrained]);
    world.ends[0].enter(State::Rts);
    world.kick(0);
    world.finish();
    assert!(same(&world, second));
}

#[test]
fn the_error_state_flushes_all_work_however_late() {
    let mut world = World::rc();
    world.forward.drop_first(u32::MAX, psn(1));
    for _ in 0..200 {
        post_with_receive(&mut world, SEND, 2000, 2000);
    }
    world.run_for(MS, |_| {});
    for end in 0..2 {
        world.ends[end].enter(State::Error);
        world.kick(end);
    }
    world.finish();
    post_with_receive(&mut world, SEND, 8, 8);
    world.kick(1);
    world.finish();
    assert_eq!(world.ends[0].node.sent, [Status::Flushed; 201]);
    assert_eq!(world.ends[1].node.received, [Err(Status::Flushed); 201]);
    assert!(world
        .ends
        .iter()
        .all(|end| end.node.events.is_empty() && end.node.failures.is_empty()));
}

#[test]
fn a_qp_that_stops_receiving_first_acknowledges_what_it_has_executed() {
    for state in [State::Error, State::Reset] {
        let mut world = World::rc();
        let request = roce::Request {
            ack_optional: true,
            ..roce::Request::new(WRITE, 0)
        };
        // Only the first of a stream asks for an ACK.
        for _ in 0..2 {
            world.ends[0].node.post(request, Buffer::default());
            world.run_for(MS / 2, |_| {});
        }
        assert_eq!(world.ends[0].node.sent, [Status::Success]);
        world.ends[1].enter(state);
        world.kick(1);
        world.finish();
        assert_eq!(world.ends[0].node.sent, [Status::Success; 2]);
    }
}

#[test]
fn a_shared_receive_queue_loses_only_the_receive_in_use() {
    let mut world = World::new(0, [OURS, Engine::Shared], &settings());
    world.forward.drop_first(u32::MAX, psn(1));
    for _ in 0..3 {
        post_with_receive(&mut world, SEND, 2000, 2000);
    }
    world.run_for(MS, |_| {});
    world.ends[1].enter(State::Error);
    world.kick(1);
    world.finish();
    let node = &world.ends[1].node;
    assert_eq!(
        (&node.received[..], node.unused_receives()),
        (&[Err(Status::Flushed)][..], 2)
    );
    assert_eq!(node.events, [Event::LastWqeReached]);
}

#[test]
fn a_reset_qp_starts_afresh() {
    let mut world = World::rc();
    world.forward.drop_first(2, psn(0));
    post(&mut world, WRITE, 5000);
    while world.ends[1].node.kept() == 0 {
        world.step(u64::MAX);
    }
    for end in &mut world.ends {
        end.enter(State::Reset);
    }
    world.finish();
    for end in &mut world.ends {
        end.bring_up(&settings(), State::Rts);
    }
    let buffers = post(&mut world, WRITE, 3000);
    world.finish();
    assert!(same(&world, buffers));
    assert_eq!(world.ends[0].node.sent, [Status::Success]);
}

#[test]
fn the_state_is_small() {
    assert!(
        size_of::<Qp>() <= 1024
            && size_of::<SendSlot>() <= 56
            && size_of::<ResponderResource>() <= 40
    );
}
